//! PostgreSQL's patterns, for `to_char`, `to_date` and `to_timestamp`.

use chrono::{Datelike, NaiveDate, NaiveDateTime, Timelike};
use datafusion::common::ScalarValue;

use super::{Row, bad_value, text_value};
use crate::{Error, Result};

const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
const DAYS: [&str; 7] =
    ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

/// Each field with its width. A longer name stands before those that it starts with. Those of no
/// width are refused.
#[rustfmt::skip]
const FIELDS: &[(&str, usize)] = &[
    ("Y,YYY", 0), ("YYYY", 4), ("YYY", 0), ("YY", 2), ("Y", 0), ("IYYY", 4), ("IDDD", 0), ("IW", 2),
    ("ID", 1), ("I", 0), ("Q", 1), ("MONTH", 9), ("MON", 3), ("MM", 2), ("WW", 2), ("W", 1),
    ("DAY", 9), ("DY", 3), ("DDD", 3), ("DD", 2), ("D", 1), ("HH24", 2), ("HH12", 2), ("HH", 2),
    ("MI", 2), ("SSSS", 0), ("SS", 2), ("MS", 3), ("US", 6), ("AM", 2), ("PM", 2), ("A.M.", 0),
    ("P.M.", 0), ("A.D.", 0), ("B.C.", 0), ("AD", 0), ("BC", 0), ("CC", 0), ("FF", 0), ("FX", 0),
    ("J", 0), ("OF", 0), ("RM", 0), ("TH", 0), ("TM", 0), ("TZ", 0),
];

enum Piece<'p> {
    Plain(char),
    /// `written` is the name in the pattern's own case. After `FM` it is not padded.
    Field {
        name: &'static str,
        written: &'p str,
        width: usize,
        is_padded: bool,
    },
}

fn pieces(pattern: &str) -> Result<Vec<Piece<'_>>> {
    let (mut pieces, mut rest, mut is_quoted) = (Vec::new(), pattern, false);
    while let Some(next) = rest.chars().next() {
        let unpadded = rest.strip_prefix("FM").or(rest.strip_prefix("fm"));
        let field = unpadded.unwrap_or(rest);
        let starts = |(name, _): &&(&str, usize)| {
            field.get(..name.len()).is_some_and(|own| own.eq_ignore_ascii_case(name))
        };
        match FIELDS.iter().find(starts).filter(|_| !is_quoted) {
            Some((name, 0)) => return Err(Error::unsupported(format!("{name} in a date pattern"))),
            Some(&(name, width)) => {
                let written;
                (written, rest) = field.split_at(name.len());
                pieces.push(Piece::Field { name, written, width, is_padded: unpadded.is_none() });
            }
            None => {
                is_quoted ^= next == '"';
                pieces.extend((next != '"').then_some(Piece::Plain(next)));
                rest = &rest[next.len_utf8()..];
            }
        }
    }
    Ok(pieces)
}

/// `(timestamp, pattern)`.
pub fn print_moment(row: &Row) -> Result<ScalarValue> {
    let (moment, mut made) = (row.moment(0)?, String::new());
    for piece in pieces(row.text(1))? {
        let (name, written, width, is_padded) = match piece {
            Piece::Field { name, written, width, is_padded } => (name, written, width, is_padded),
            Piece::Plain(plain) => {
                made.push(plain);
                continue;
            }
        };
        let padding = if is_padded || matches!(name, "MS" | "US") { width } else { 0 };
        let word = match name {
            "MONTH" | "MON" => MONTHS[moment.month0() as usize],
            "DAY" | "DY" => DAYS[moment.weekday().num_days_from_sunday() as usize],
            "AM" | "PM" => ["AM", "PM"][usize::from(moment.hour12().0)],
            _ => {
                made += &format!("{:0padding$}", number_of(name, moment));
                continue;
            }
        };
        let word = match written {
            _ if written == name => word.to_uppercase(),
            _ if written.starts_with(char::is_lowercase) => word.to_lowercase(),
            _ => word.to_owned(),
        };
        made += &format!("{word:padding$.width$}");
    }
    text_value(made)
}

fn number_of(field: &str, moment: NaiveDateTime) -> u32 {
    match field {
        "YYYY" => moment.year() as u32,
        "YY" => moment.year() as u32 % 100,
        "IYYY" => moment.iso_week().year() as u32,
        "IW" => moment.iso_week().week(),
        "ID" => moment.weekday().number_from_monday(),
        "Q" => moment.quarter(),
        "MM" => moment.month(),
        "WW" => moment.ordinal0() / 7 + 1,
        "W" => moment.day0() / 7 + 1,
        "DDD" => moment.ordinal(),
        "DD" => moment.day(),
        "D" => moment.weekday().number_from_sunday(),
        "HH24" => moment.hour(),
        "HH12" | "HH" => moment.hour12().1,
        "MI" => moment.minute(),
        "SS" => moment.second(),
        "MS" => moment.nanosecond() / 1_000_000,
        _ => moment.nanosecond() / 1000,
    }
}

/// `(text, pattern)`, as a TIMESTAMP. What the text leaves out is the least that it can be.
pub fn read_moment(row: &Row) -> Result<ScalarValue> {
    let (text, pattern) = (row.text(0), row.text(1));
    let mismatch = || bad_value(format!("'{text}' is not a valid date of the pattern '{pattern}'"));
    let [mut year, mut month, mut day, mut hour, mut minute, mut second, mut micros] =
        [1, 1, 1, 0, 0, 0, 0];
    let (mut ordinal, mut rest) = (None, text);
    let (mut is_on_dial, mut is_afternoon) = (false, false);
    for piece in pieces(pattern)? {
        let (name, width) = match piece {
            _ if rest.is_empty() => break,
            Piece::Field { name, width, .. } => (name, width),
            Piece::Plain(plain) => {
                let is_skipped = |own: char| {
                    !own.is_alphanumeric() || plain.is_alphabetic() && own.is_alphabetic()
                };
                rest = rest.strip_prefix(is_skipped).unwrap_or(rest);
                continue;
            }
        };
        rest = rest.trim_start();
        let words: &[&str] = match name {
            "MONTH" | "MON" => &MONTHS,
            "DAY" | "DY" => &DAYS,
            "AM" | "PM" => &["AM", "PM"],
            _ => &[],
        };
        let (value, length) = if words.is_empty() {
            let digits = rest.bytes().take(width).take_while(u8::is_ascii_digit).count();
            (rest[..digits].parse().map_err(|_| mismatch())?, digits)
        } else {
            let mut cut =
                (1..).zip(words).map(|(number, word)| (number, &word[..word.len().min(width)]));
            let starts = |word: &str| {
                rest.get(..word.len()).is_some_and(|own| own.eq_ignore_ascii_case(word))
            };
            let (number, word) = cut.find(|(_, word)| starts(word)).ok_or_else(mismatch)?;
            (number, word.len())
        };
        rest = &rest[length..];
        match name {
            "YYYY" => year = value,
            "YY" => year = value + if value < 70 { 2000 } else { 1900 },
            "MONTH" | "MON" | "MM" => month = value,
            "DD" => day = value,
            "DDD" => ordinal = Some(value),
            "HH24" => hour = value,
            "HH12" | "HH" if (1..=12).contains(&value) => (hour, is_on_dial) = (value, true),
            "HH12" | "HH" => return Err(mismatch()),
            "AM" | "PM" => (is_afternoon, is_on_dial) = (value == 2, true),
            "MI" => minute = value,
            "SS" => second = value,
            "MS" | "US" => micros = value * 10_u32.pow(6 - length as u32),
            "DAY" | "DY" | "D" | "Q" => {}
            _ => return Err(Error::unsupported(format!("reading a date by {name}"))),
        }
    }
    if is_on_dial {
        hour = hour % 12 + 12 * u32::from(is_afternoon);
    }
    let date = match ordinal {
        Some(ordinal) => NaiveDate::from_yo_opt(year as i32, ordinal),
        None => NaiveDate::from_ymd_opt(year as i32, month, day),
    };
    let moment = date.and_then(|date| date.and_hms_micro_opt(hour, minute, second, micros));
    Ok(ScalarValue::TimestampMicrosecond(
        Some(moment.ok_or_else(mismatch)?.and_utc().timestamp_micros()),
        None,
    ))
}

/// `(number, pattern)`. The number is text, with as many decimal places as the pattern has. The
/// pattern is made of `9`, `0`, `,` and `.`, perhaps after `FM`, and between plain characters.
pub fn print_number(row: &Row) -> Result<ScalarValue> {
    let (number, written) = (row.text(0), row.text(1));
    let (is_padded, pattern) =
        written.strip_prefix("FM").map_or((true, written), |own| (false, own));
    let is_plain = |own: char| !"90,.".contains(own);
    let body = pattern.trim_matches(is_plain);
    let (before, after) = pattern.split_once(body).unwrap_or_default();
    if body.is_empty()
        || body.contains(is_plain)
        || pattern.contains(|own: char| own.is_alphabetic() || own == '"')
    {
        return Err(Error::unsupported(format!("the number pattern '{written}'")));
    }
    let (sign, digits) = number.strip_prefix('-').map_or(("", number), |own| ("-", own));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let (places, decimals) =
        body.split_once('.').map_or((body, None), |(own, rest)| (own, Some(rest)));
    let kept = decimals.map_or(0, |own| own.rfind('0').map_or(0, |last| last + 1));
    let fraction = match is_padded {
        true => fraction,
        false => &fraction[..fraction.trim_end_matches('0').len().max(kept).min(fraction.len())],
    };
    let whole = if whole == "0" && !fraction.is_empty() { "" } else { whole };
    let count = |places: &str| places.bytes().filter(u8::is_ascii_digit).count();
    let least = places.find('0').map_or(0, |first| count(&places[first..]));
    let mut shown = String::new();
    if whole.len() > count(places) {
        shown = body.replace(['9', '0'], "#");
    } else {
        let whole = format!("{whole:0>least$}");
        let mut digits = whole.chars().rev().peekable();
        for place in places.chars().rev() {
            let next = if place == ',' { digits.peek().map(|_| place) } else { digits.next() };
            next.into_iter().for_each(|next| shown.insert(0, next));
        }
        shown += &decimals.map_or(String::new(), |_| format!(".{fraction}"));
    }
    let width = if is_padded { body.len() + 1 } else { 0 };
    text_value(format!("{before}{:>width$}{after}", format!("{sign}{shown}")))
}
