//! Regular expressions: PostgreSQL's spelling of them, and the functions that count matches.

use std::cell::RefCell;
use std::rc::Rc;

use datafusion::common::ScalarValue;
use regex::{Captures, Match, Regex};

use super::{Row, bad_value, text_value};
use crate::{Error, Result};

/// `(pattern, flags)`: the same pattern as the `regex` crate spells it.
pub fn standard_regex(row: &Row) -> Result<ScalarValue> {
    let (pattern, flags) = (row.text(0), row.text(1));
    if let Some(flag) = flags.chars().find(|flag| !"gicnmsxq".contains(*flag)) {
        return Err(Error::unsupported(format!("the regular expression flag '{flag}'")));
    }
    let mut regex = String::new();
    let is_by_line = flags.contains(['n', 'm']);
    let modes = [
        (flags.rfind('i') > flags.rfind('c'), "(?i)"),
        (flags.contains('x'), "(?x)"),
        (is_by_line, "(?m)"),
        (!is_by_line && pattern.contains('.'), "(?s)"),
    ];
    regex.extend(modes.into_iter().filter_map(|(is_on, mode)| is_on.then_some(mode)));
    if flags.contains('q') {
        return text_value(regex + &regex::escape(pattern));
    }
    let (mut chars, mut class) = (pattern.chars().peekable(), None);
    while let Some(next) = chars.next() {
        match (next, class) {
            ('\\', _) => match chars.next() {
                Some('m') => regex += r"\b{start}",
                Some('M') => regex += r"\b{end}",
                Some('y') => regex += r"\b",
                Some('Y') => regex += r"\B",
                Some('Z') => regex += r"\z",
                Some('b') => regex += r"\x08",
                Some(plain) if !plain.is_ascii_alphanumeric() => regex += &escaped(plain),
                other => regex.extend([next].into_iter().chain(other)),
            },
            ('[', None) => {
                regex.extend([next].into_iter().chain(chars.next_if_eq(&'^')));
                class = Some(regex.len());
            }
            ('[', Some(_)) if chars.peek() == Some(&':') => {
                regex.push(next);
                regex.extend(chars.by_ref().take_while(|own| *own != ']').chain([']']));
            }
            (']', Some(start)) if start < regex.len() => {
                regex.push(next);
                class = None;
            }
            ('[' | ']' | '&' | '~', Some(_)) => regex += &escaped(next),
            ('{', None) if !chars.peek().is_some_and(char::is_ascii_digit) => regex += r"\{",
            _ => regex.push(next),
        }
    }
    compiled(&regex).and_then(|_| text_value(regex))
}

fn escaped(plain: char) -> String {
    regex::escape(&plain.to_string())
}

/// `(pattern, escape)`: a pattern of SIMILAR TO, as one of PostgreSQL's regular expressions.
pub fn similar_regex(row: &Row) -> Result<ScalarValue> {
    let (mut chars, escape) = (row.text(0).chars(), row.text(1).chars().next());
    let (mut regex, mut is_in_class) = (String::from("^(?:"), false);
    while let Some(next) = chars.next() {
        match (next, is_in_class) {
            _ if Some(next) == escape => {
                regex.extend(chars.next().into_iter().flat_map(|own| ['\\', own]))
            }
            ('%', false) => regex += ".*",
            ('_', false) => regex.push('.'),
            ('.' | '^' | '$', false) | ('\\', _) => regex += &escaped(next),
            _ => {
                is_in_class = next == '[' || is_in_class && next != ']';
                regex.push(next);
            }
        }
    }
    text_value(regex + ")$")
}

fn compiled(pattern: &str) -> Result<Rc<Regex>> {
    thread_local! {
        static LAST: RefCell<Option<Rc<Regex>>> = const { RefCell::new(None) };
    }
    LAST.with_borrow_mut(|last| {
        if let Some(known) = last.as_ref().filter(|known| known.as_str() == pattern) {
            return Ok(known.clone());
        }
        let regex = Regex::new(pattern).map_err(|error| {
            let printed = error.to_string();
            let reason = printed.rsplit("error: ").next().unwrap_or(&printed);
            bad_value(format!("invalid regular expression: {reason}"))
        })?;
        Ok(last.insert(Rc::new(regex)).clone())
    })
}

/// Gives `work` the matches of a call that starts `(text, regex, first character, ...)`.
fn with_matches<'r, T>(
    row: &'r Row,
    work: impl FnOnce(&mut dyn Iterator<Item = Captures<'r>>) -> T,
) -> Result<T> {
    let (text, regex) = (row.text(0), compiled(row.text(1))?);
    let mut boundaries = text.char_indices().map(|(at, _)| at).chain([text.len()]);
    let mut next = boundaries.nth(from_one(row, 2)?);
    Ok(work(&mut std::iter::from_fn(|| {
        let found = regex.captures_at(text, next?)?;
        let whole = found.get_match();
        next = match whole.is_empty() {
            true => text[whole.end()..].chars().next().map(|own| whole.end() + own.len_utf8()),
            false => Some(whole.end()),
        };
        Some(found)
    })))
}

/// An argument that counts from 1, as an index.
fn from_one(row: &Row, at: usize) -> Result<usize> {
    usize::try_from(row.integer(at).saturating_sub(1))
        .map_err(|_| bad_value("regular expressions count characters and matches from 1"))
}

/// `(text, regex, start, n, group)`. A negative group is the first, or the whole if there is none.
fn nth_match<'r>(row: &'r Row) -> Result<Option<Match<'r>>> {
    let nth = from_one(row, 3)?;
    let group = |found: Captures<'r>| match usize::try_from(row.integer(4)) {
        Ok(group @ (0 | 2..)) => found.get(group),
        _ => found.get(usize::from(found.len() > 1)),
    };
    with_matches(row, |matches| matches.nth(nth).and_then(group))
}

pub fn count(row: &Row) -> Result<ScalarValue> {
    with_matches(row, |matches| (matches.count() as i32).into())
}

pub fn text(row: &Row) -> Result<ScalarValue> {
    Ok(ScalarValue::Utf8View(nth_match(row)?.map(|found| found.as_str().to_owned())))
}

/// The sixth argument says whether to point past the match.
pub fn position(row: &Row) -> Result<ScalarValue> {
    let offset = |found: Match| if row.integer(5) > 0 { found.end() } else { found.start() };
    let chars = nth_match(row)?.map_or(0, |found| row.text(0)[..offset(found)].chars().count() + 1);
    Ok((chars as i32).into())
}

/// `(text, regex, start, n, replacement)`. An `n` of 0 replaces every match.
pub fn replace(row: &Row) -> Result<ScalarValue> {
    let (skipped, taken) =
        if row.integer(3) == 0 { (0, usize::MAX) } else { (from_one(row, 3)?, 1) };
    let (text, mut made, mut copied) = (row.text(0), String::new(), 0);
    with_matches(row, |matches| {
        for found in matches.skip(skipped).take(taken) {
            made += &text[copied..found.get_match().start()];
            copied = found.get_match().end();
            let group = |number| found.get(number).map_or("", |own| own.as_str());
            let mut replacement = row.text(4).chars().peekable();
            while let Some(next) = replacement.next() {
                match replacement
                    .next_if(|own| next == '\\' && matches!(own, '1'..='9' | '&' | '\\'))
                {
                    None | Some('\\') => made.push(next),
                    Some(digit) => made += group(digit.to_digit(10).unwrap_or(0) as usize),
                }
            }
        }
    })?;
    text_value(made + &text[copied..])
}
