//! The kinds of value that settings take, from text and back. `None` refuses a text.

use std::path::PathBuf;
use std::time::Duration;

pub const GB: f64 = (1u64 << 30) as f64;
pub const MB: f64 = (1u64 << 20) as f64;

pub const MILLISECOND: f64 = 1e-3;
pub const SECOND: f64 = 1.0;
pub const MINUTE: f64 = 60.0;
pub const DAY: f64 = 86_400.0;

pub fn choose<T: Copy>(value: &str, choices: &[(&str, T)]) -> Option<T> {
    choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(value)).map(|(_, choice)| *choice)
}

pub fn switch(value: &str) -> Option<bool> {
    choose(
        value,
        &[
            ("on", true),
            ("true", true),
            ("1", true),
            ("off", false),
            ("false", false),
            ("0", false),
        ],
    )
}

pub fn show_switch(is_on: bool) -> String {
    if is_on { "on" } else { "off" }.to_owned()
}

pub fn or_auto<T>(value: &str, parse: impl Fn(&str) -> Option<T>) -> Option<Option<T>> {
    if value.eq_ignore_ascii_case("auto") { Some(None) } else { parse(value).map(Some) }
}

pub fn size(value: &str, unit_bytes: f64) -> Option<Option<u64>> {
    or_auto(value, |value| {
        let units: f64 = value.parse().ok()?;
        (units.is_finite() && units > 0.0).then_some((units * unit_bytes).ceil() as u64)
    })
}

pub fn limit(value: &str) -> Option<Option<u64>> {
    or_off(value, |value| size(value, GB)?)
}

pub fn show_limit(bytes: Option<u64>) -> String {
    if bytes.is_some() { show_size(bytes, GB) } else { "off".to_owned() }
}

pub fn show(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "auto".to_owned(), |value| value.to_string())
}

pub fn show_size(bytes: Option<u64>, unit_bytes: f64) -> String {
    // Rounding hides the part of a byte that `size` added.
    show(bytes.map(|bytes| (bytes as f64 / unit_bytes * 1e6).round() / 1e6))
}

pub fn or_off<T>(value: &str, parse: impl Fn(&str) -> Option<T>) -> Option<Option<T>> {
    if value.eq_ignore_ascii_case("off") { Some(None) } else { parse(value).map(Some) }
}

pub fn show_or_off(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "off".to_owned(), |value| value.to_string())
}

pub fn count(value: &str) -> Option<usize> {
    value.parse().ok().filter(|count| (1..=1_000_000).contains(count))
}

pub fn path(value: &str) -> Option<PathBuf> {
    std::path::absolute(value).ok()
}

/// A number of `unit_seconds`, or of one of PostgreSQL's units. Zero is off.
pub fn time(value: &str, unit_seconds: f64) -> Option<Option<Duration>> {
    let number = value.trim_end_matches(char::is_alphabetic);
    let units = [
        ("", unit_seconds),
        ("ms", MILLISECOND),
        ("s", SECOND),
        ("min", MINUTE),
        ("h", 60.0 * MINUTE),
        ("d", DAY),
    ];
    let time = or_off(value, |_| {
        let seconds = number.trim().parse::<f64>().ok()? * choose(&value[number.len()..], &units)?;
        Duration::try_from_secs_f64(seconds).ok().filter(|_| seconds <= 10_000.0 * DAY)
    });
    Some(time?.filter(|time| !time.is_zero()))
}

pub fn show_time(time: Option<Duration>, unit_seconds: f64) -> String {
    ((time.unwrap_or_default().as_secs_f64() / unit_seconds * 1e6).round() / 1e6).to_string()
}
