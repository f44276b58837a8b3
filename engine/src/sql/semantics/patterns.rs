//! The functions over regular expressions, with the arguments that PostgreSQL and SQream give them.

use datafusion::arrow::datatypes::DataType::{Int32, Int64};

use super::cast::{cast, whole};
use super::function::{library_call, own_call, text_argument};
use super::{fold, quoted, text};
use crate::plan::{Comparison, Expr, types};
use crate::{Error, Result};

/// A pattern and its flags, in the spelling of the `regex` crate.
pub fn regex(pattern: &Expr, flags: Option<&Expr>) -> Result<Expr> {
    let flags = flags.map_or(Ok(text("")), text_argument)?;
    Ok(fold(own_call("standard_regex", vec![text_argument(pattern)?, flags], types::TEXT)))
}

fn count_or(args: &[Expr], at: usize, default: i128) -> Result<Expr> {
    cast(args.get(at).map_or(Ok(Expr::integer(default)), whole)?, &Int64).map(fold)
}

/// The subject, and the pattern under the flags that stand `at` that place.
fn search(args: &[Expr], flags_at: usize) -> Result<Vec<Expr>> {
    Ok(vec![text_argument(&args[0])?, regex(&args[1], args.get(flags_at))?])
}

/// `(text, pattern [, flags])`, for the functions that the library computes.
pub fn plain(name: &str, args: &[Expr]) -> Result<Expr> {
    library_call(name, search(args, 2)?)
}

/// `(text, pattern [, start [, flags]])`.
pub fn count(args: &[Expr]) -> Result<Expr> {
    Ok(own_call("count_matches", [search(args, 3)?, vec![count_or(args, 2, 1)?]].concat(), Int32))
}

/// `(text, pattern [, start [, n [, flags [, group]]]])`.
pub fn substring(args: &[Expr]) -> Result<Expr> {
    let counts = vec![count_or(args, 2, 1)?, count_or(args, 3, 1)?, count_or(args, 5, 0)?];
    Ok(own_call("match_text", [search(args, 4)?, counts].concat(), types::TEXT))
}

/// `substring(text FROM pattern)`: the first group, if the pattern has any.
pub fn first_group(args: &[Expr]) -> Result<Expr> {
    let one = Expr::integer(1);
    substring(&[args, &[one.clone(), one.clone(), text(""), one]].concat())
}

/// `(text, pattern [, start [, n [, whether past the match [, flags [, group]]]]])`.
pub fn position(args: &[Expr]) -> Result<Expr> {
    let counts = [(2, 1), (3, 1), (6, 0), (4, 0)].map(|(at, default)| count_or(args, at, default));
    let counts: Vec<Expr> = counts.into_iter().collect::<Result<_>>()?;
    Ok(own_call("match_position", [search(args, 5)?, counts].concat(), Int32))
}

/// `(text, pattern [, replacement [, start [, n]]] [, flags])`.
pub fn replace(args: &[Expr]) -> Result<Expr> {
    let has_flags =
        args.len() > 3 && args.last().is_some_and(|last| types::is_text(&last.data_type));
    let (counted, flags) = args.split_at(args.len() - usize::from(has_flags));
    let nth = match flags.first().filter(|_| counted.len() < 5) {
        Some(flags) => {
            let at = library_call("strpos", vec![flags.clone(), text("g")])?;
            fold(at.compare(Comparison::Equal, Expr::integer(0)).convert(Int32))
        }
        None => count_or(counted, 4, 1)?,
    };
    let replacement = args.get(2).map_or(Ok(text("")), text_argument)?;
    let rest = vec![count_or(counted, 3, 1)?, nth, replacement];
    Ok(own_call("replace_matches", [search(args, counted.len())?, rest].concat(), types::TEXT))
}

/// SQream's `PATINDEX(pattern, text)`.
pub fn like_position(args: &[Expr]) -> Result<Expr> {
    let pattern = quoted(&args[0])
        .ok_or_else(|| Error::unsupported("PATINDEX with a pattern that is not a constant"))?;
    position(&[args[1].clone(), text(&like_as_regex(pattern))])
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
