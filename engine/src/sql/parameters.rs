//! The values of `$1`, `$2` and so on, and the types that a statement implies for them.
//!
//! Invariant: a value becomes one token, after the text has been cut into tokens. So nothing in it
//! is ever read as SQL.

use std::cell::RefCell;

use datafusion::arrow::datatypes::DataType;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::parse::{self, keyword};
use super::tokens::{digits_of, ends_with_fetch};
use crate::plan::types::{self, MAX_PRECISION};
use crate::{Error, MAX_STATEMENT_BYTES, Result};

/// As many as PostgreSQL's protocol can carry.
const MAX_PARAMETERS: usize = u16::MAX as usize;

/// The value of `$n`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Parameter {
    /// As a cast from text reads it. `None` is NULL.
    pub text: Option<String>,
    /// Without one, or as text, it takes its type from what stands beside it, as a quoted literal
    /// does. A NUMERIC keeps the digits of its text, whatever the precision and scale here.
    pub data_type: Option<DataType>,
}

macro_rules! from {
    ($($rust:ty => $sql:expr),*) => {$(
        impl From<$rust> for Parameter {
            fn from(value: $rust) -> Parameter {
                Parameter { text: Some(value.to_string()), data_type: Some($sql) }
            }
        }
    )*};
}
from!(bool => DataType::Boolean, i32 => DataType::Int32, i64 => DataType::Int64);
from!(f64 => DataType::Float64, &str => types::TEXT, String => types::TEXT);

impl<T: Into<Parameter>> From<Option<T>> for Parameter {
    fn from(value: Option<T>) -> Parameter {
        value.map(T::into).unwrap_or_default()
    }
}

impl Parameter {
    fn cast_to(&self) -> Option<&DataType> {
        self.data_type.as_ref().filter(|own| !types::is_text(own) && !own.is_null())
    }

    fn as_count(&self) -> Option<Token> {
        let text = self.text.as_deref()?;
        let count: u64 = imply(text, &DataType::Int64).unwrap_or(text).parse().ok()?;
        Some(Token::Number(count.to_string(), false))
    }

    fn tokens(&self) -> Result<Vec<Token>> {
        let word = Token::make_keyword;
        let value = self.text.clone().map_or_else(|| word("NULL"), Token::SingleQuotedString);
        let Some(data_type) = self.cast_to() else { return Ok(vec![value]) };
        let text = self.text.as_deref().unwrap_or_default();
        let name = match types::item_of(data_type) {
            Some(DataType::Decimal128(..)) => numeric(text.split(['{', ',', '}', '"'])) + "[]",
            _ if data_type.is_decimal() => numeric([text].into_iter()),
            _ => types::name(data_type),
        };
        let mut tokens = vec![word("CAST"), Token::LParen, value, word("AS")];
        tokens.extend(parse::tokenize(&name)?.into_iter().map(|own| own.token));
        tokens.push(Token::RParen);
        Ok(tokens)
    }
}

/// The narrowest NUMERIC for these numbers. Where none holds them, decimal places give way.
fn numeric<'a>(numbers: impl Iterator<Item = &'a str>) -> String {
    let digits = numbers.filter_map(digits_of);
    let (whole, scale) = digits.fold((0, 0), |all, own| (own.0.max(all.0), own.1.max(all.1)));
    let precision = (whole + scale).clamp(1, MAX_PRECISION.into());
    format!("NUMERIC({precision},{})", scale.min(precision - whole).max(0))
}

/// A view or a function is kept as its text, in which `$1` is not the statement's.
fn is_kept_as_text(tokens: &[TokenWithSpan]) -> bool {
    use Keyword::{CREATE, FUNCTION, OR, RECURSIVE, REPLACE, TEMP, TEMPORARY, VIEW};
    let mut words = tokens.iter().map(keyword);
    let is_adjective = |word: &Keyword| [OR, REPLACE, TEMP, TEMPORARY, RECURSIVE].contains(word);
    words.next() == Some(CREATE)
        && matches!(words.find(|it| !is_adjective(it)), Some(VIEW | FUNCTION))
}

pub(super) fn number(token: &Token) -> Option<usize> {
    let Token::Placeholder(mark) = token else { return None };
    mark.strip_prefix('$')?.parse().ok()
}

/// The highest `$n`.
pub(super) fn count(tokens: &[TokenWithSpan]) -> Result<usize> {
    let numbers = tokens.iter().filter_map(|own| number(&own.token));
    match numbers.max().filter(|_| !is_kept_as_text(tokens)).unwrap_or(0) {
        count @ ..=MAX_PARAMETERS => Ok(count),
        _ => Err(Error::PastLimit { what: "the number of parameters", limit: MAX_PARAMETERS }),
    }
}

pub(super) fn fill(tokens: Vec<TokenWithSpan>, values: &[Parameter]) -> Result<Vec<TokenWithSpan>> {
    use Keyword::{FOLLOWING, PRECEDING, TOP};
    if count(&tokens)? == 0 {
        return Ok(tokens);
    }
    let (mut filled, mut bytes) = (Vec::<TokenWithSpan>::with_capacity(tokens.len()), 0);
    let mut tokens = tokens.into_iter().peekable();
    while let Some(token) = tokens.next() {
        let Some(number) = number(&token.token) else {
            filled.push(token);
            continue;
        };
        let missing = || Error::invalid(format!("there is no parameter ${number}"));
        let value = number.checked_sub(1).and_then(|at| values.get(at)).ok_or_else(missing)?;
        bytes += value.text.as_ref().map_or(0, String::len);
        if bytes > MAX_STATEMENT_BYTES {
            let what = "the parameters' length in bytes, with each mention counted,";
            return Err(Error::PastLimit { what, limit: MAX_STATEMENT_BYTES });
        }
        // In these places the parser or the planner takes nothing but digits.
        let opened = filled.last().is_some_and(|last| last.token == Token::LParen);
        let needs_digits = ends_with_fetch(&filled[..filled.len() - usize::from(opened)])
            || filled.last().map(keyword) == Some(TOP)
            || matches!(tokens.peek().map(keyword), Some(PRECEDING | FOLLOWING));
        let digits = needs_digits.then(|| value.as_count()).flatten();
        let spelled = digits.map_or_else(|| value.tokens(), |digits| Ok(vec![digits]))?;
        filled.extend(spelled.into_iter().map(|own| TokenWithSpan::new(own, token.span)));
    }
    Ok(filled)
}

/// Starts the text that stands in for a parameter. Its index follows.
const WHOLE: &str = "\0$";
/// Likewise for an item of a parameter that must be an array.
const ITEM: &str = "\0[";

thread_local! {
    /// While [`infer`] binds, what each stand-in has been cast to. Typing is done by plain functions
    /// of expressions, which have no statement to tell.
    static IMPLIED: RefCell<Vec<Option<DataType>>> = const { RefCell::new(Vec::new()) };
}

/// Binds a statement whose parameters may have no values yet, and finds the types of those that
/// have none. A parameter gets the type that a quoted literal in its place would, and else TEXT.
pub fn infer<T>(
    given: &[Parameter],
    mut bind: impl FnMut(&[Parameter]) -> Result<T>,
) -> Result<(Vec<DataType>, T)> {
    let mut attempt = |parameters: &[Parameter]| {
        let stand_in = |(at, own): (usize, &Parameter)| {
            let made =
                || own.cast_to().map_or_else(|| format!("{WHOLE}{at}"), |it| sample(it).into());
            Parameter { text: own.text.clone().or_else(|| Some(made())), ..own.clone() }
        };
        IMPLIED.set(vec![None; parameters.len()]);
        let bound = bind(&parameters.iter().enumerate().map(stand_in).collect::<Vec<_>>());
        (IMPLIED.take(), bound)
    };
    let (implied, mut bound) = attempt(given);
    let settle = |(own, implied): (&Parameter, Option<DataType>)| Parameter {
        data_type: own.data_type.clone().or(implied.filter(|_| own.text.is_none())),
        text: own.text.clone(),
    };
    let settled: Vec<Parameter> = given.iter().zip(implied).map(settle).collect();
    if settled != given {
        bound = attempt(&settled).1;
    }
    // Some functions look into a text, such as a unit's name, and few of those refuse NULL.
    let bound = bound.or_else(|error| match error.to_string().contains('\0') {
        true => bind(&settled),
        false => bind(&settled).map_err(|_| error),
    })?;
    Ok((settled.into_iter().map(|own| own.data_type.unwrap_or(types::TEXT)).collect(), bound))
}

/// Whether `text` stands in for a parameter, so that the statement is only being described.
pub(super) fn is_unbound(text: &str) -> bool {
    imply(text, &types::TEXT).is_some()
}

/// Whether a quoted text spells a whole number, or stands in for a value that might.
pub(super) fn may_be_whole(text: &str) -> bool {
    text.starts_with(WHOLE) || text.parse::<i64>().is_ok()
}

/// If `text` is a stand-in, notes that it is being cast `to` that type, and gives a value of it.
pub(super) fn imply(text: &str, to: &DataType) -> Option<&'static str> {
    let (at, implied) = match text.strip_prefix(ITEM) {
        Some(at) => (at, DataType::new_list(to.clone(), true)),
        None => (text.strip_prefix(WHOLE)?, to.clone()),
    };
    IMPLIED.with_borrow_mut(|all| {
        *all.get_mut(at.parse::<usize>().ok()?)? = Some(implied);
        Some(sample(to))
    })
}

/// If `text` is a stand-in, notes that it is an array, and gives one for its items.
pub(super) fn imply_array(text: &str) -> Option<String> {
    let item = format!("{ITEM}{}", text.strip_prefix(WHOLE)?);
    imply(&item, &types::TEXT).map(|_| item)
}

fn sample(data_type: &DataType) -> &'static str {
    match data_type {
        DataType::Date32 | DataType::Timestamp(..) => "2000-01-01",
        DataType::Time64(_) => "00:00:00",
        DataType::Interval(_) => "1 day",
        DataType::FixedSizeBinary(_) => "00000000-0000-0000-0000-000000000000",
        DataType::List(_) => "{}",
        _ => "1",
    }
}
