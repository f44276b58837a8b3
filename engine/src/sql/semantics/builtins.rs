//! The functions that DataFusion's library lacks or would type wrongly: SQream's, a few of
//! PostgreSQL's, and the arithmetic operators.

use std::ops::RangeInclusive;

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::Operator;

use super::arithmetic::{arithmetic, borrowed_operator, negative};
use super::calendar::{self, Unit, moment};
use super::cast::{beside, cast, condition, unify};
use super::compare::{compare, not_distinct};
use super::function::{self, library_call};
use super::{quoted, text};
use crate::borrowed::library;
use crate::plan::Arithmetic::{Add, Divide, Multiply, Remainder, Subtract};
use crate::plan::{Comparison, Expr, types};
use crate::{Error, Result};

pub struct Builtin {
    pub names: &'static [&'static str],
    pub arguments: RangeInclusive<usize>,
    build: fn(&[Expr]) -> Result<Expr>,
}

pub const NEGATIVE: &str = "negative";
pub const BIT_NOT: &str = "bit_not";
/// `(value, label)`: the value, under a name that has the label in it.
pub const LABELLED: &str = "labelled";
/// `(word)`: stands for a frame's EXCLUDE among the keys of its partition.
pub const FRAME_EXCLUSION: &str = "frame_exclusion";
pub const HIGH_SELECTIVITY: &str = "high_selectivity";
const MANY: usize = usize::MAX;

const fn builtin(
    names: &'static [&'static str],
    arguments: RangeInclusive<usize>,
    build: fn(&[Expr]) -> Result<Expr>,
) -> Builtin {
    Builtin { names, arguments, build }
}

pub static BUILTINS: &[Builtin] = &[
    builtin(&["+"], 2..=2, |a| arithmetic(Add, a[0].clone(), a[1].clone())),
    builtin(&["-"], 2..=2, |a| arithmetic(Subtract, a[0].clone(), a[1].clone())),
    builtin(&["*"], 2..=2, |a| arithmetic(Multiply, a[0].clone(), a[1].clone())),
    builtin(&["/"], 2..=2, |a| arithmetic(Divide, a[0].clone(), a[1].clone())),
    builtin(&["%", "mod"], 2..=2, |a| arithmetic(Remainder, a[0].clone(), a[1].clone())),
    builtin(&[NEGATIVE], 1..=1, |a| negative(a[0].clone())),
    builtin(&[LABELLED], 2..=2, |a| Ok(a[0].clone())),
    builtin(&[BIT_NOT], 1..=1, |a| {
        let all_ones = if a[0].data_type == DataType::UInt8 { 255 } else { -1 };
        let operand = whole(&a[0])?;
        Ok(Expr::integer(all_ones).arithmetic(Subtract, operand.clone(), operand.data_type))
    }),
    builtin(&["xor"], 2..=2, |a| {
        borrowed_operator(Operator::BitwiseXor, whole(&a[0])?, whole(&a[1])?)
    }),
    builtin(&["sign"], 1..=1, sign),
    builtin(&["ceiling"], 1..=1, |a| call("ceil", a)),
    builtin(&["trunc"], 1..=2, |a| match a {
        [value, rest @ ..]
            if value.data_type.is_temporal()
                || rest.first().is_some_and(|part| quoted(part).is_some()) =>
        {
            calendar::truncate(
                rest.first().map_or(Ok(Unit::Day), Unit::of)?,
                &moment(value.clone())?,
            )
        }
        _ => call("trunc", a),
    }),
    builtin(&["square"], 1..=1, |a| {
        let float = cast(a[0].clone(), &DataType::Float64)?;
        arithmetic(Multiply, float.clone(), float)
    }),
    builtin(&["atn2"], 2..=2, |a| call("atan2", a)),
    builtin(&["isnull"], 2..=2, |a| call("coalesce", a)),
    builtin(&["decode"], 3..=MANY, decode),
    builtin(&[FRAME_EXCLUSION], 1..=1, |a| Ok(a[0].clone())),
    builtin(&[HIGH_SELECTIVITY], 1..=1, |a| condition(a[0].clone())),
    builtin(&["low_selectivity"], 1..=1, |a| condition(a[0].clone())),
    // The second argument is a TRY_CAST of the first, which `respell` supplies.
    builtin(&["iscastable"], 2..=2, |a| {
        let unknown = (a[0].clone().is_null(), Expr::null(DataType::Boolean));
        Ok(Expr::case([unknown], a[1].clone().is_null().negate()))
    }),
    builtin(&["len"], 1..=1, |a| call("character_length", &[call("rtrim", a)?])),
    builtin(&["is_ascii"], 1..=1, |a| {
        compare(Comparison::Equal, call("octet_length", a)?, call("character_length", a)?)
    }),
    builtin(&["isprefixof"], 2..=2, |a| call("starts_with", &[a[1].clone(), a[0].clone()])),
    builtin(&["charindex"], 2..=3, charindex),
    builtin(&["patindex"], 2..=2, |a| {
        let pattern = quoted(&a[0])
            .ok_or_else(|| Error::unsupported("PATINDEX with a pattern that is not a constant"))?;
        cast(
            call("regexp_instr", &[a[1].clone(), text(&like_as_regex(pattern))])?,
            &DataType::Int32,
        )
    }),
    builtin(&["regexp_substr"], 2..=4, |a| {
        let counts = (2..4).map(|position| a.get(position).cloned().unwrap_or(Expr::integer(1)));
        call("nth_match", &a[..2].iter().cloned().chain(counts).collect::<Vec<_>>())
    }),
    builtin(&["crc64_join"], 1..=1, |a| call("crc64", a)),
    builtin(&["datepart"], 2..=2, |a| calendar::part(Unit::of(&a[0])?, &moment(a[1].clone())?)),
    builtin(&["dateadd"], 3..=3, |a| {
        calendar::add(Unit::of(&a[0])?, whole(&a[1])?, &moment(a[2].clone())?)
    }),
    builtin(&["datediff"], 3..=3, |a| {
        calendar::difference(Unit::of(&a[0])?, &moment(a[1].clone())?, &moment(a[2].clone())?)
    }),
    builtin(&["eomonth"], 1..=1, |a| Ok(calendar::end_of_month(&moment(a[0].clone())?))),
    builtin(&["to_unixts"], 1..=1, |a| Ok(calendar::to_unix(&moment(a[0].clone())?, 1_000_000))),
    builtin(&["to_unixtsms"], 1..=1, |a| Ok(calendar::to_unix(&moment(a[0].clone())?, 1000))),
    builtin(&["from_unixts"], 1..=1, |a| {
        Ok(whole(&a[0])?.arithmetic(Multiply, Expr::integer(1_000_000), types::TIMESTAMP))
    }),
    builtin(&["from_unixtsms"], 1..=1, |a| {
        Ok(whole(&a[0])?.arithmetic(Multiply, Expr::integer(1000), types::TIMESTAMP))
    }),
];

impl Builtin {
    pub fn apply(&self, args: &[Expr]) -> Result<Expr> {
        if !self.arguments.contains(&args.len()) {
            return Err(Error::invalid(format!(
                "{} does not take {} arguments",
                self.names[0],
                args.len()
            )));
        }
        (self.build)(args)
    }
}

fn call(name: &str, args: &[Expr]) -> Result<Expr> {
    function::call(library::scalar(name)?, args.to_vec())
}

fn whole(value: &Expr) -> Result<Expr> {
    match beside(value.clone(), &DataType::Int64)? {
        null if null.data_type.is_null() => cast(null, &DataType::Int32),
        integer if integer.data_type.is_integer() => Ok(integer),
        other => Err(Error::invalid(format!(
            "a whole number is needed here, not {}",
            types::name(&other.data_type)
        ))),
    }
}

fn sign(args: &[Expr]) -> Result<Expr> {
    if args[0].class().is_float() {
        return library_call("signum", args.to_vec());
    }
    let is = |comparison| {
        Ok::<_, Error>(
            compare(comparison, args[0].clone(), Expr::integer(0))?.convert(DataType::Int32),
        )
    };
    arithmetic(Subtract, is(Comparison::Greater)?, is(Comparison::Less)?)
}

/// `DECODE(x, key, value, ... [, default])`, in which a NULL finds a NULL key, as in Oracle.
fn decode(args: &[Expr]) -> Result<Expr> {
    let (pairs, default) = args[1..].as_chunks::<2>();
    let default = default.first().cloned().unwrap_or(Expr::null(DataType::Null));
    let mut values =
        unify(pairs.iter().map(|[_, value]| value.clone()).chain([default]).collect())?;
    let default = values.swap_remove(pairs.len());
    let tests: Vec<Expr> = pairs
        .iter()
        .map(|[key, _]| not_distinct(args[0].clone(), key.clone()))
        .collect::<Result<_>>()?;
    Ok(Expr::case(tests.into_iter().zip(values), default))
}

/// `CHARINDEX(needle, text [, start])`: a position, or 0, which an empty needle always gives.
fn charindex(args: &[Expr]) -> Result<Expr> {
    let (needle, one) = (args[0].clone(), Expr::integer(1));
    let start = args.get(2).map_or(Ok(one.clone()), whole)?;
    let is_before = compare(Comparison::Less, start.clone(), one.clone())?;
    let start = super::fold(Expr::case([(is_before, cast(one.clone(), &start.data_type)?)], start));
    let found =
        call("strpos", &[call("substr", &[args[1].clone(), start.clone()])?, needle.clone()])?;
    let is_absent = compare(Comparison::Equal, found.clone(), Expr::integer(0))?;
    let is_empty = compare(Comparison::Equal, needle, text(""))?;
    let none = arithmetic(Multiply, found.clone(), Expr::integer(0))?;
    let position =
        cast(arithmetic(Add, found, arithmetic(Subtract, start, one)?)?, &DataType::Int32)?;
    Ok(Expr::case([(Expr::any_of([is_absent, is_empty]), none)], position))
}

/// A regular expression that finds where SQream's LIKE pattern, classes included, starts to match.
fn like_as_regex(pattern: &str) -> String {
    let unanchored = pattern.trim_start_matches('%');
    let mut regex = String::from(if unanchored.len() < pattern.len() { "(?s)" } else { "(?s)^" });
    let (mut chars, mut is_in_class) = (unanchored.chars(), false);
    while let Some(next) = chars.next() {
        match (next, is_in_class) {
            ('%', false) => regex.push_str(".*"),
            ('_', false) => regex.push('.'),
            ('[', false) | (']', true) => {
                is_in_class = !is_in_class;
                regex.push(next);
            }
            ('^' | '-', true) => regex.push(next),
            ('\\', _) => regex.push_str(&regex::escape(&chars.next().unwrap_or('\\').to_string())),
            _ => regex.push_str(&regex::escape(&next.to_string())),
        }
    }
    regex + "$"
}
