//! Numbers, dates and truth values as people and spreadsheets write them.
//!
//! Each becomes the spelling that a cast reads, so what a value means is decided in one place.

use std::borrow::Cow;

use crate::plan::files::{DateOrder, Spelling};

pub fn boolean(text: &str) -> Option<bool> {
    let is_among =
        |words: [&str; 6]| words.iter().any(|word| word.eq_ignore_ascii_case(text.trim()));
    match () {
        _ if is_among(["true", "t", "1", "yes", "y", "on"]) => Some(true),
        _ if is_among(["false", "f", "0", "no", "n", "off"]) => Some(false),
        _ => None,
    }
}

/// Whether `text` stands for NULL in a column that is not text.
pub fn is_nothing(text: &str) -> bool {
    let text = text.trim();
    text.is_empty() || text == "\\N" || text.eq_ignore_ascii_case("null")
}

pub fn is_not_finite(text: &str) -> bool {
    let word = text.strip_prefix(['-', '+']).unwrap_or(text);
    ["nan", "inf", "infinity"].iter().any(|known| known.eq_ignore_ascii_case(word))
}

/// A number's parts, without the marks between its thousands.
#[derive(PartialEq, Eq)]
pub struct Number<'a> {
    pub is_negative: bool,
    pub whole: Cow<'a, str>,
    pub fraction: &'a str,
    pub exponent: Option<i16>,
    /// Whether it is written as codes and telephone numbers are too: `007`, `(12)`, `12E3`, `1 234 567`.
    pub may_be_code: bool,
}

impl<'a> Number<'a> {
    /// Reads `-1,234.5`, `(1 234.5)` or `1.2e3`, or with `has_decimal_comma` `1.234,5-`.
    pub fn read(text: &'a str, has_decimal_comma: bool) -> Option<Number<'a>> {
        let (point, thousands) = if has_decimal_comma { (',', '.') } else { ('.', ',') };
        let booked =
            text.strip_prefix('(').and_then(|own| own.strip_suffix(')')).or(text.strip_suffix('-'));
        let negative = booked.or(text.strip_prefix(['-', '\u{2212}']));
        let unsigned = negative.or(text.strip_prefix('+')).unwrap_or(text);
        let (mantissa, exponent) = match unsigned.split_once(['e', 'E']) {
            Some((mantissa, exponent)) => (mantissa, Some(exponent.parse().ok()?)),
            None => (unsigned, None),
        };
        let (whole, fraction) = mantissa.split_once(point).unwrap_or((mantissa, ""));
        let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
        let mark = whole.chars().find(|own| !own.is_ascii_digit());
        let digits = match mark {
            None => Cow::from(whole),
            Some(mark)
                if [thousands, ' ', '\u{a0}', '\u{202f}', '\'', '\u{2019}'].contains(&mark) =>
            {
                let mut groups = whole.split(mark);
                let leads = groups
                    .next()
                    .is_some_and(|first| (1..=3).contains(&first.len()) && !first.starts_with('0'));
                let is_grouped = leads && groups.all(|group| group.len() == 3 && is_digits(group));
                is_grouped.then(|| whole.replace(mark, ""))?.into()
            }
            Some(_) => return None,
        };
        let is_dialled = text.starts_with('+') && digits.len() >= 8;
        let has_bare_exponent = exponent.is_some() && !unsigned.contains(['-', '+']);
        let is_odd = booked.is_some() || is_dialled || has_bare_exponent || mark == Some(' ');
        let may_be_code =
            digits.len() > 1 && digits.starts_with('0') || is_odd && fraction.is_empty();
        let is_negative = negative.is_some();
        (is_digits(fraction) && digits.len() + fraction.len() > 0).then_some(Number {
            is_negative,
            whole: digits,
            fraction,
            exponent,
            may_be_code,
        })
    }

    pub fn plain(&self) -> String {
        let sign = if self.is_negative { "-" } else { "" };
        format!("{sign}{}.{}e{}", self.whole, self.fraction, self.exponent.unwrap_or(0))
    }

    /// The digits before the point, and those after it.
    pub fn places(&self) -> (usize, usize) {
        let shifted = |digits: usize, by: i16| digits.saturating_add_signed(by.into());
        let exponent = self.exponent.unwrap_or(0);
        let whole = self.whole.trim_start_matches('0').len();
        (shifted(whole, exponent), shifted(self.fraction.len(), exponent.saturating_neg()))
    }

    pub fn is_whole(&self) -> bool {
        let digits = self.whole.bytes().chain(self.fraction.bytes());
        digits.rev().take(self.places().1).all(|digit| digit == b'0')
    }

    /// Its digits from the first to the last that is not 0.
    pub fn significant(&self) -> String {
        format!("{}{}", self.whole, self.fraction).trim_matches('0').to_owned()
    }
}

/// A date in numbers, and what follows it.
pub struct Triple<'a> {
    parts: [&'a str; 3],
    rest: &'a str,
}

impl<'a> Triple<'a> {
    pub fn read(text: &'a str) -> Option<Triple<'a>> {
        let digits =
            |text: &'a str| text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
        let (first, rest) = digits(text);
        let mark = rest.chars().next().filter(|mark| "-/.".contains(*mark))?;
        let (second, rest) = digits(&rest[1..]);
        let (third, rest) = digits(rest.strip_prefix(mark)?);
        let parts = [first, second, third];
        parts.iter().all(|part| !part.is_empty()).then_some(Triple { parts, rest })
    }

    pub fn has_year_first(&self) -> bool {
        self.parts[0].len() > 2
    }

    pub fn has_whole_year(&self) -> bool {
        self.parts[0].len() == 4 || self.parts[2].len() == 4
    }
}

/// A date or a timestamp with its year first, or with its month in letters. `None` if its numbers
/// have no order under `spelling`.
pub fn ordered_moment(text: &str, spelling: Spelling) -> Option<String> {
    // PostgreSQL's rule for a year of two digits.
    let whole_year = |year: &str| match year.len() {
        4 => Some(year.to_owned()),
        2 if spelling.is_order_given => {
            Some(format!("{}{year}", if year < "70" { 20 } else { 19 }))
        }
        _ => None,
    };
    if let Some(triple @ Triple { parts: [first, second, third], rest }) = Triple::read(text) {
        let (year, month, day) = match spelling.date_order {
            _ if triple.has_year_first() => (first, second, third),
            Some(DateOrder::YearFirst) => (first, second, third),
            Some(DateOrder::DayFirst) => (third, second, first),
            Some(DateOrder::MonthFirst) => (third, first, second),
            None if first.trim_start_matches('0') == second.trim_start_matches('0') => {
                (third, first, second)
            }
            None => return None,
        };
        return Some(format!("{}-{month}-{day}{}", whole_year(year)?, clock(rest)));
    }
    if text.len() == 8
        && spelling.is_order_given
        && text.bytes().all(|byte| byte.is_ascii_digit())
        && spelling.date_order != Some(DateOrder::YearFirst)
    {
        return ordered_moment(&format!("{}-{}-{}", &text[..2], &text[2..4], &text[4..]), spelling);
    }
    if (10..=17).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit()) {
        let all = format!("{text:0<17}");
        let moment = format!(
            "{} {}:{}:{}.{}",
            &all[..8],
            &all[8..10],
            &all[10..12],
            &all[12..14],
            &all[14..]
        );
        return (spelling.has_bare_clock || text.len() >= 14).then_some(moment);
    }
    let (date, rest) = text.split_at(text.find(' ').unwrap_or(text.len()));
    Some(match date.split(['-', '/']).collect::<Vec<_>>()[..] {
        [day, month, year]
            if day.len() <= 2
                && year.len() == 2
                && spelling.date_order != Some(DateOrder::DayFirst) =>
        {
            return (spelling.date_order == Some(DateOrder::YearFirst)).then_some(format!(
                "{}-{month}-{year}{}",
                whole_year(day)?,
                clock(rest)
            ));
        }
        [day, month, year] if day.len() <= 2 => {
            format!("{day}-{month}-{}{}", whole_year(year)?, clock(rest))
        }
        [year, month, day] => format!("{year}-{month}-{day}{}", clock(rest)),
        _ => text.to_owned(),
    })
}

/// What follows a date, without a comma, and with SQream's `hh:mm:ss:SSS` as `hh:mm:ss.SSS`.
fn clock(rest: &str) -> String {
    let mut clock = rest.strip_prefix(',').unwrap_or(rest).replace('\u{202f}', " ");
    if let Some((at, _)) = clock.match_indices(':').nth(2).filter(|_| !clock.contains(['+', '-'])) {
        clock.replace_range(at..=at, ".");
    }
    clock
}

/// The integer that `-123` or `-123.45` is at `scale`, if it is no more than that: at most 18
/// digits, no digit past the scale, and no 0 in front.
#[inline]
pub fn simple_decimal(text: &[u8], scale: usize, point: u8) -> Option<i64> {
    const POWERS: [i64; 19] = {
        let (mut powers, mut at) = ([1; 19], 1);
        while at < 19 {
            powers[at] = powers[at - 1] * 10;
            at += 1;
        }
        powers
    };
    let (sign, digits) = if let [b'-', digits @ ..] = text { (-1, digits) } else { (1, text) };
    if !matches!(digits, [b'1'..=b'9', ..] | [b'0']) && !digits.starts_with(&[b'0', point])
        || digits.len() > 18
    {
        return None;
    }
    let (mut value, mut fraction_digits) = (0, None);
    for (at, byte) in digits.iter().enumerate() {
        match byte.wrapping_sub(b'0') {
            digit @ ..10 => value = value * 10 + i64::from(digit),
            _ if *byte == point && fraction_digits.is_none() => {
                fraction_digits = Some(digits.len() - at - 1)
            }
            _ => return None,
        }
    }
    POWERS.get(scale.checked_sub(fraction_digits.unwrap_or(0))?)?.checked_mul(sign * value)
}

/// The DOUBLE that prints as `text`, which therefore loses nothing to it.
#[inline]
pub fn printed_double(text: &str) -> Option<f64> {
    text.parse().ok().filter(|value: &f64| {
        value.is_finite() && zmij::Buffer::new().format_finite(*value) == text
    })
}

#[inline]
fn digits<const N: usize>(text: [u8; N]) -> Option<u32> {
    text.iter().try_fold(0, |value, byte| {
        byte.is_ascii_digit().then(|| value * 10 + u32::from(byte - b'0'))
    })
}

/// The days since 1970 of `2024-02-29`.
#[inline]
pub fn simple_date(text: &[u8]) -> Option<i32> {
    let &[y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2] = text else { return None };
    let (year, month, day) = (digits([y1, y2, y3, y4])?, digits([m1, m2])?, digits([d1, d2])?);
    Some(chrono::NaiveDate::from_ymd_opt(year as i32, month, day)?.to_epoch_days())
}

/// The microseconds since 1970 of `2024-02-29 13:05:00`, perhaps with a `T` and a fraction.
#[inline]
pub fn simple_timestamp(text: &[u8]) -> Option<i64> {
    let (date, time) = text.split_at_checked(10)?;
    let &[b' ' | b'T', h1, h2, b':', m1, m2, b':', s1, s2, ref fraction @ ..] = time else {
        return None;
    };
    let (hour, minute, second) = (digits([h1, h2])?, digits([m1, m2])?, digits([s1, s2])?);
    let mut micros = [b'0'; 6];
    if let [b'.', written @ ..] = fraction {
        micros.get_mut(..written.len())?.copy_from_slice(written);
    } else if !fraction.is_empty() {
        return None;
    }
    let seconds =
        i64::from(simple_date(date)?) * 86_400 + i64::from(hour * 3600 + minute * 60 + second);
    (hour < 24 && minute < 60 && second < 60)
        .then_some(seconds * 1_000_000 + i64::from(digits(micros)?))
}
