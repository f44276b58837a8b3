//! Reads the options of files, in each form that statements have for them.

use datafusion::sql::sqlparser::tokenizer::Token;

use super::reader::Reader;
use crate::{Error, Result};

/// Names with their values as text.
pub type Given = Vec<(String, String)>;

/// A text, a number or a word.
pub fn value(reader: &mut Reader) -> Result<String> {
    if let Some(text) = reader.text() {
        return Ok(text);
    }
    let sign = if reader.eat("-") { "-" } else { "" };
    let value = match reader.peek(0) {
        Token::Number(digits, _) => digits.clone(),
        Token::Word(word) => word.value.clone(),
        Token::Mul => "*".to_owned(),
        Token::LParen => return Err(Error::unsupported("a list of columns as an option's value")),
        _ => return Err(reader.unexpected("an option's value")),
    };
    reader.skip();
    Ok(format!("{sign}{value}"))
}

/// `(name [=] value, ...)`. A name alone is true.
pub fn list(reader: &mut Reader, given: &mut Given) -> Result<()> {
    reader.expect("(")?;
    while !reader.eat(")") {
        let name = reader.name()?;
        let is_bare = !reader.eat("=") && (reader.sees(",") || reader.sees(")"));
        given.push((name, if is_bare { "true".to_owned() } else { value(reader)? }));
        if !reader.eat(",") && !reader.sees(")") {
            return Err(reader.unexpected(", or )"));
        }
    }
    Ok(())
}

/// `[FOREIGN DATA] WRAPPER name [OPTIONS (...)]`, if that comes next.
pub fn wrapper(reader: &mut Reader) -> Result<Option<Given>> {
    if reader.eat_any(&["FOREIGN DATA WRAPPER", "WRAPPER"]).is_none() {
        return Ok(None);
    }
    let name = reader.name()?;
    let mut given = vec![("format".to_owned(), name.trim_end_matches("_fdw").to_owned())];
    if reader.eat("OPTIONS") {
        list(reader, &mut given)?;
    }
    Ok(Some(given))
}

/// The older forms of SQream and PostgreSQL, which have no parentheses and no commas.
pub fn words(reader: &mut Reader, given: &mut Given) -> Result<()> {
    let pair = |name: &str, value: &str| (name.to_owned(), value.to_owned());
    while matches!(reader.peek(0), Token::Word(_)) && !reader.sees("WHERE") {
        if let Some(format) = reader.eat_any(&["CSV", "BINARY"]) {
            given.push(pair("format", format));
        } else if reader.eat("HEADER") {
            given.push(pair("header", "true"));
        } else if reader.eat("STOP AFTER") {
            // The error that reaches the count is the one that stops the load.
            let tolerated = reader.integer()?.saturating_sub(1);
            reader.expect("ERRORS")?;
            given.push(pair("error_count", &tolerated.to_string()));
        } else {
            let name = match reader.eat_any(&["RECORD DELIMITER", "FIELD DELIMITER", "FORCE QUOTE"])
            {
                Some(words) => words.replace(' ', "_").to_lowercase(),
                None => reader.name()?,
            };
            reader.eat_any(&["AS", "="]);
            given.push((name, value(reader)?));
        }
    }
    // This form has no CONTINUE_ON_ERROR, and a log or a count of errors means it.
    let has = |names: &[&str]| given.iter().any(|(name, _)| names.contains(&name.as_str()));
    if has(&["error_log", "error_count"]) && !has(&["continue_on_error"]) {
        given.push(pair("continue_on_error", "true"));
    }
    Ok(())
}
