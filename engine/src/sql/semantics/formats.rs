//! PostgreSQL's date patterns, as the `strftime` ones that DataFusion's functions take.

use crate::{Error, Result};

/// Longer patterns stand before those that they start with.
const PATTERNS: [(&str, &str); 22] = [
    ("YYYY", "%Y"),
    ("IYYY", "%G"),
    ("YY", "%y"),
    ("FMMonth", "%B"),
    ("FMDay", "%A"),
    ("Mon", "%b"),
    ("Dy", "%a"),
    ("FMMM", "%-m"),
    ("FMDD", "%-d"),
    ("MM", "%m"),
    ("DDD", "%j"),
    ("DD", "%d"),
    ("IW", "%V"),
    ("HH24", "%H"),
    ("HH12", "%I"),
    ("HH", "%I"),
    ("MI", "%M"),
    ("SS", "%S"),
    ("MS", "%3f"),
    ("US", "%6f"),
    ("AM", "%p"),
    ("PM", "%p"),
];

pub fn strftime(pattern: &str) -> Result<String> {
    let (mut format, mut rest, mut is_quoted) = (String::new(), pattern, false);
    while let Some(next) = rest.chars().next() {
        // In a pattern that prints words, the case decides theirs.
        let starts = |(known, code): &&(&str, &str)| {
            let prints_words = ["%B", "%A", "%b", "%a", "%p"].contains(code);
            rest.starts_with(known) || !prints_words && rest.starts_with(&known.to_lowercase())
        };
        let found =
            PATTERNS.iter().find(starts).filter(|_| !is_quoted && !rest.starts_with("SSSS"));
        match (found, next) {
            (Some((_, code)), _) => format.push_str(code),
            (None, '"') => is_quoted = !is_quoted,
            (None, '%') => format.push_str("%%"),
            (None, letter)
                if letter.is_ascii_alphabetic()
                    && !is_quoted
                    && (letter != 'T' || rest.starts_with("TZ")) =>
            {
                return Err(Error::unsupported(format!(
                    "the date pattern '{pattern}', at '{rest}',"
                )));
            }
            (None, other) => format.push(other),
        }
        rest = &rest[found.map_or(next.len_utf8(), |(known, _)| known.len())..];
    }
    Ok(format)
}
