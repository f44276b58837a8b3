//! A statement's text as the log and other users may see it: without passwords and keys.
//!
//! The text may be mistyped, so this goes by words and not by the grammar, and errs toward hiding.

use std::sync::{Arc, LazyLock};

use datafusion::sql::sqlparser::tokenizer::Token;
use regex::Regex;

use super::parameters::{self, Parameter};
use super::script::spanned_tokens;
use crate::files::options::is_secret;

/// A longer text is cut.
const MAX_SHOWN_BYTES: usize = 64 << 10;
const HIDDEN: &str = "'***'";

/// The words that a statement about a role shows, beside the role's name.
const ROLE_WORDS: &str = "with encrypted password null to login nologin superuser nosuperuser";

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is a valid constant")
}

/// In the name of an option or a column whose value is secret.
static NAME: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i-u)pas+w|secret|session_token|key_id|access_key|aws_[is]"));
/// In a comment or a literal that holds a statement's secret.
static WITHIN: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)password[ =]*'|secret[ =>]*'|aws_s|session_token"));
static ROLE: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i-u)\b(role|user)\b"));

#[derive(Debug, Default)]
pub struct Redacted {
    pub shown: Arc<str>,
    secrets: Vec<String>,
}

/// `sql` with each password and key replaced by `'***'`.
pub fn redacted(sql: &str) -> String {
    hide(sql, &[], &mut Vec::new())
}

impl Redacted {
    pub fn of(sql: &str, parameters: &[Parameter]) -> Redacted {
        let (start, mut secrets) = (&sql[..sql.floor_char_boundary(MAX_SHOWN_BYTES)], Vec::new());
        let shown = hide(start, parameters, &mut secrets)
            + if start.len() < sql.len() { "..." } else { "" };
        Redacted { shown: shown.into(), secrets }
    }

    /// An error's message may quote the statement.
    pub fn hide_in(&self, mut message: String) -> String {
        for secret in self.secrets.iter().filter(|secret| !secret.is_empty()) {
            message = message.replace(secret, "***").replace(&secret.to_lowercase(), "***");
        }
        message.truncate(message.floor_char_boundary(MAX_SHOWN_BYTES));
        message
    }
}

fn hide(sql: &str, parameters: &[Parameter], secrets: &mut Vec<String>) -> String {
    if !NAME.is_match(sql) && !ROLE.is_match(sql) {
        return sql.to_owned();
    }
    let (mut shown, mut end) = (String::new(), 0);
    // The first words, and the secret name that the next value belongs to.
    let (mut words, mut name) = (Vec::<String>::new(), None::<String>);
    let is_about_role = |words: &[String]| matches!(words, [verb, noun, _, ..] if ["create", "alter"].contains(&&**verb) && ["role", "user"].contains(&&**noun));
    for (token, span) in spanned_tokens(sql) {
        let written = &sql[span.clone()];
        let value = match &token {
            Token::Word(word) => Some(&word.value),
            Token::DollarQuotedString(text) => Some(&text.value),
            Token::SingleQuotedString(text)
            | Token::EscapedStringLiteral(text)
            | Token::UnicodeStringLiteral(text)
            | Token::NationalStringLiteral(text)
            | Token::Number(text, _) => Some(text),
            other => parameters::number(other)
                .and_then(|number| parameters.get(number.checked_sub(1)?)?.text.as_ref()),
        };
        let (is_word, lower) = (matches!(token, Token::Word(_)), written.to_lowercase());
        let is_blank = matches!(token, Token::Whitespace(_));
        let is_link = is_blank || ["=", "=>", ":=", "as", "(", "noparam"].contains(&&*lower);
        let is_hidden = match value {
            _ if is_blank => WITHIN.is_match(written),
            _ if is_about_role(&words) => {
                lower != ";" && !ROLE_WORDS.split(' ').any(|it| it == lower)
            }
            Some(_) if is_link => false,
            // Beside a column's name, a word is a keyword or another column.
            Some(_) if is_word => name
                .as_deref()
                .is_some_and(|name| is_secret(name) || words.len() == 2 && words[0] == "grant"),
            Some(text) => name.is_some() || WITHIN.is_match(text),
            None => false,
        };
        if is_hidden {
            secrets.extend(value.filter(|_| !is_blank).cloned());
        }
        shown += if !is_hidden {
            written
        } else if is_blank {
            "/* *** */ "
        } else {
            HIDDEN
        };
        let follows_option =
            lower == "," && shown.ends_with("'***',") && name.as_deref().is_some_and(is_secret);
        if !is_link && !follows_option {
            name =
                value.filter(|text| (is_word || is_secret(text)) && NAME.is_match(text)).cloned();
        }
        // What follows a role's statement may be the rest of a password that has a quote in it.
        if lower == ";" && !is_about_role(&words) {
            words.clear();
        } else if !is_blank && words.len() < 3 {
            words.push(lower);
        }
        end = span.end;
    }
    // The rest has an unfinished quote.
    let rest = &sql[end..];
    if !rest.is_empty() && (name.is_some() || is_about_role(&words) || NAME.is_match(rest)) {
        secrets.push(rest.to_owned());
        return shown + HIDDEN;
    }
    shown + rest
}

#[cfg(test)]
mod tests {
    #[test]
    fn secrets_are_hidden_however_they_are_written() {
        for sql in [
            "CREATE ROLE ana LOGIN PASSWORD 'hunter2'",
            "create user ana with pasword 'hunter2';",
            "/* new */ ALTER ROLE ana PASSWORD hunter2",
            "ALTER ROLE ana PASSWORD \"hunter2\"",
            "ALTER ROLE ana PASSWORD $x$hunter2$x$",
            "ALTER ROLE ana PASSWORD 'it's hunter2'",
            "ALTER ROLE ana PASSWORD 'hunter2",
            "CRATE ROLE ana PASSWORD E'hunter2'",
            "GRANT PASSWORD 'hunter2' TO ana",
            "GRANT PASSWORD hunter2 TO ana",
            "BEGIN; SELECT 1; ALTER ROLE ana PASSWORD hunter2;",
            "ALTER ROLE ana PASSWORD 'it's; hunter2'",
            r"COPY t FROM WRAPPER csv_fdw OPTIONS (AWS_ID = 'a\', AWS_SECRET = 'hunter2')",
            "COPY t FROM 's3://b/k' WITH AWS_SECRET hunter2",
            "COPY t FROM 's3://b/k' (aws_secert 'hunter2')",
            "SELECT * FROM read_csv('s3://b/k', aws_session_token => 'hunter2')",
            "SELECT * FROM read_csv('s3://b/k', aws_secret => NOPARAM('hunter2'))",
            "SELECT * FROM read_files('aws_secret', 'hunter2')",
            "SELECT SAVE_QUERY('q', 'SELECT * FROM read_csv(''k'', aws_secret = ''hunter2'')')",
            "SELECT 1 -- AWS_SECRET = 'hunter2'",
        ] {
            let shown = super::redacted(sql);
            assert!(!shown.contains("hunter2") && shown.contains("***"), "{shown}");
        }
    }

    #[test]
    fn other_text_is_kept() {
        for sql in [
            "SELECT password, secret FROM \"user\" WHERE role = 'top secret' -- é\r\n",
            "CREATE ROLE ana WITH LOGIN;",
            "GRANT SELECT ON secrets TO ana",
            "SELECT user, 'unfinished",
        ] {
            assert_eq!(super::redacted(sql), sql);
        }
    }
}
