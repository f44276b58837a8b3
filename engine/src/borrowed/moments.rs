//! Dates, times and intervals from text.

use chrono::{NaiveDate, NaiveTime, Timelike};

use crate::plan::types::MICROS_PER_DAY;

/// A day and a time of day, as they were written.
pub struct Moment {
    pub days: i32,
    /// A whole day at `24:00`, or where the seconds round up to it.
    pub micros: i64,
    pub zone_micros: i64,
}

impl Moment {
    pub fn local_micros(&self) -> i64 {
        i64::from(self.days) * MICROS_PER_DAY as i64 + self.micros
    }
}

/// A date, then perhaps a time, then perhaps an offset from UTC.
pub fn moment(text: &str) -> Option<Moment> {
    if text.eq_ignore_ascii_case("epoch") {
        return Some(Moment { days: 0, micros: 0, zone_micros: 0 });
    }
    let (date, rest) = numeric_date(text).or_else(|| {
        let formats = ["%B %d, %Y", "%B %d %Y", "%d %B %Y", "%d-%B-%Y", "%Y-%B-%d"];
        let has_whole_year = |(date, _): &(NaiveDate, &str)| chrono::Datelike::year(date) >= 100;
        let read =
            |format| NaiveDate::parse_and_remainder(text, format).ok().filter(has_whole_year);
        formats.into_iter().find_map(read)
    })?;
    let (micros, zone_micros) = match rest {
        "" => (0, 0),
        // JDBC's driver sends a date so.
        _ if let Some(zone) = rest.strip_prefix(' ').and_then(zone_micros) => (0, zone),
        _ => clock(rest.strip_prefix([' ', 'T'])?.trim_start())?,
    };
    Some(Moment { days: date.to_epoch_days(), micros, zone_micros })
}

/// Takes the digits at the start of `text`: their value, and how many they are.
fn take_number(text: &mut &str) -> Option<(u32, usize)> {
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    let value = text[..digits].parse().ok()?;
    *text = &text[digits..];
    Some((value, digits))
}

fn take_field(text: &mut &str, separators: &[char]) -> Option<(u32, usize)> {
    let mut rest = text.strip_prefix(separators)?;
    take_number(&mut rest).inspect(|_| *text = rest)
}

fn numeric_date(mut text: &str) -> Option<(NaiveDate, &str)> {
    let (year, month, day) = match take_number(&mut text)? {
        (all, 8) => (all / 10_000, all / 100 % 100, all % 100),
        (first, digits) => {
            let (second, _) = take_field(&mut text, &['-', '/'])?;
            match take_field(&mut text, &['-', '/'])? {
                (year, 4) => (year, first, second),
                // A short first number that could be a month is not taken for a year.
                (day, ..=2) if digits > 2 || first > 12 => (first, second, day),
                _ => return None,
            }
        }
    };
    Some((NaiveDate::from_ymd_opt(year.try_into().ok()?, month, day)?, text))
}

/// The microseconds of a time of day, and of the offset from UTC that follows it.
pub fn clock(mut text: &str) -> Option<(i64, i64)> {
    let (mut hour, _) = take_number(&mut text)?;
    let (minute, _) = take_field(&mut text, &[':'])?;
    let (second, _) = take_field(&mut text, &[':']).unwrap_or_default();
    let mut fraction = 0;
    if let Some(rest) = text.strip_prefix('.') {
        let digits = 1 + rest.bytes().take_while(u8::is_ascii_digit).count();
        fraction = (text[..digits].parse::<f64>().ok()? * 1e6).round_ties_even() as i64;
        text = &text[digits..];
    }
    text = text.trim_start();
    if let Some(half) = ["am", "pm"].iter().position(|own| own.eq_ignore_ascii_case(text)) {
        (hour, text) = ((hour <= 12).then_some(hour % 12 + 12 * half as u32)?, "");
    }
    let seconds = match (hour, minute, second, fraction) {
        (24, 0, 0, 0) => 86_400,
        _ => NaiveTime::from_hms_opt(hour, minute, second)?.num_seconds_from_midnight(),
    };
    Some((i64::from(seconds) * 1_000_000 + fraction, zone_micros(text)?))
}

fn zone_micros(mut text: &str) -> Option<i64> {
    if ["", "z", "utc", "gmt"].iter().any(|own| own.eq_ignore_ascii_case(text)) {
        return Some(0);
    }
    let sign = if text.starts_with('-') { -1 } else { 1 };
    let (hours, minutes) = match take_field(&mut text, &['+', '-'])? {
        (both, 4) => (both / 100, both % 100),
        (hours, _) => (hours, take_field(&mut text, &[':']).unwrap_or_default().0),
    };
    let (seconds, _) = take_field(&mut text, &[':']).unwrap_or_default();
    (text.is_empty() && hours < 16 && minutes < 60 && seconds < 60)
        .then(|| sign * i64::from((hours * 60 + minutes) * 60 + seconds) * 1_000_000)
}

/// An interval in the words that Arrow reads, from one with a clock, with `ago`, with years and
/// months as `1-2`, or in the ISO form `P1DT2H`.
pub fn interval_in_words(text: &str) -> String {
    if let Some(iso) = text.strip_prefix('P') {
        let (date, time) = iso.split_once('T').unwrap_or((iso, ""));
        let date = [('Y', " years "), ('M', " months "), ('W', " weeks "), ('D', " days ")]
            .into_iter()
            .fold(date.to_owned(), |text, (letter, unit)| text.replace(letter, unit));
        let words =
            date + &time.replace('H', " hours ").replace('M', " minutes ").replace('S', " seconds");
        return words.trim_end().to_owned();
    }
    let text = text.trim_start_matches(['@', ' ']).to_lowercase();
    let (text, is_past) = text.strip_suffix(" ago").map_or((&*text, false), |own| (own, true));
    let mut words: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        let is_number = word.starts_with(|own: char| !own.is_alphabetic());
        let sign = if is_number && word.starts_with('-') != is_past { "-" } else { "" };
        let unsigned = word.strip_prefix(['-', '+']).unwrap_or(word);
        let units: &[&str] = match unsigned {
            _ if unsigned.contains(':') => &[" hours", " minutes", " seconds"],
            _ if unsigned.contains('-') => &[" years", " months"],
            _ => &[""],
        };
        // In `3 04:05` the 3 is days.
        if units.len() == 3 && words.last().is_some_and(|last| last.parse::<i32>().is_ok()) {
            words.push("days".to_owned());
        }
        let fields = unsigned.splitn(units.len(), [':', '-']).zip(units);
        words.extend(fields.map(|(field, unit)| format!("{sign}{field}{unit}")));
    }
    // A number alone is seconds.
    if words.last().is_some_and(|last| last.parse::<f64>().is_ok()) {
        words.push("seconds".to_owned());
    }
    words.join(" ")
}
