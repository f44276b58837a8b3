//! What is left of a statement without its literals, by which its runs are counted together.

use std::fmt::Write;
use std::sync::Arc;

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::parse::keyword;
use super::secrets::redacted;
use super::statements::quoted;

/// A longer text is cut. The digest is of the whole.
const MAX_SHOWN_BYTES: usize = 16 << 10;

#[derive(Clone, Debug)]
pub struct Fingerprint {
    pub text: Arc<str>,
    /// The MD5 of the text, in hexadecimal.
    pub digest: Arc<str>,
}

impl Fingerprint {
    /// `tokens` have no spaces or comments among them.
    pub fn of(tokens: &[TokenWithSpan]) -> Fingerprint {
        let end =
            tokens.iter().rposition(|it| it.token != Token::SemiColon).map_or(0, |last| last + 1);
        // For each open parenthesis, whether the literals in it stay.
        let (mut text, mut open) = (String::new(), Vec::new());
        for (at, TokenWithSpan { token, .. }) in tokens[..end].iter().enumerate() {
            let keeps = open.last() == Some(&true);
            match token {
                Token::LParen => open.push(keeps || text.ends_with(" noparam")),
                Token::RParen => drop(open.pop()),
                _ => {}
            }
            let _ = match token {
                _ if !keeps && is_literal(&tokens[..at], token) => {
                    let is_signed = matches!(&tokens[..at], [before @ .., sign]
                        if matches!(sign.token, Token::Minus | Token::Plus) && before.last().is_some_and(awaits_operand));
                    text.truncate(text.len() - if is_signed { " -".len() } else { 0 });
                    text.write_str(" ?")
                }
                Token::Word(word) if word.quote_style.is_some() => {
                    write!(text, " {}", quoted(&word.value, '"'))
                }
                Token::Word(word) => write!(text, " {}", word.value.to_lowercase()),
                Token::SingleQuotedString(value) => write!(text, " {}", quoted(value, '\'')),
                other => write!(text, " {other}"),
            };
            if matches!(token, Token::RParen | Token::RBracket) {
                shorten_list(&mut text);
            }
        }
        // A secret may be a bare word, or stand in a NOPARAM.
        let text = redacted(text.trim_start());
        let digest = format!("{:x}", md5::compute(&text)).into();
        Fingerprint { text: text[..text.floor_char_boundary(MAX_SHOWN_BYTES)].into(), digest }
    }
}

fn is_literal(before: &[TokenWithSpan], token: &Token) -> bool {
    match token {
        Token::Number(..)
        | Token::Placeholder(_)
        | Token::SingleQuotedString(_)
        | Token::EscapedStringLiteral(_)
        | Token::UnicodeStringLiteral(_)
        | Token::NationalStringLiteral(_)
        | Token::HexStringLiteral(_)
        | Token::DollarQuotedString(_) => true,
        Token::Word(word)
            if matches!(word.keyword, Keyword::NULL | Keyword::TRUE | Keyword::FALSE) =>
        {
            before.last().is_some_and(|last| !matches!(keyword(last), Keyword::IS | Keyword::NOT))
        }
        _ => false,
    }
}

/// Whether a sign after `token` belongs to what follows.
fn awaits_operand(token: &TokenWithSpan) -> bool {
    use Keyword::{AND, BETWEEN, ELSE, HAVING, NOT, ON, OR, SELECT, THEN, WHEN, WHERE};
    match &token.token {
        Token::Word(word) => [AND, BETWEEN, ELSE, HAVING, NOT, ON, OR, SELECT, THEN, WHEN, WHERE]
            .contains(&word.keyword),
        other => !matches!(other, Token::RParen | Token::RBracket) && !is_literal(&[], other),
    }
}

/// `( ? , ? )` at the end of `text` becomes `( ? )`, and so does `( ? ) , ( ? )`.
fn shorten_list(text: &mut String) {
    let (inside, closing) = text.split_at(text.len() - " )".len());
    let Some(start) = inside.strip_suffix(" ?").map(|items| items.trim_end_matches(" ? ,")) else {
        return;
    };
    if start.ends_with(['(', '[']) {
        let is_later_row = start.ends_with(" ( ? ) , (");
        let (length, closing) = (start.len(), closing.to_owned());
        text.truncate(length - if is_later_row { " ? ) , (".len() } else { 0 });
        *text += " ?";
        *text += &closing;
    }
}
