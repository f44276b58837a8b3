//! SQL text in the pieces that an editor colours and completes.

use std::ops::Range;

use datafusion::sql::sqlparser::tokenizer::{Token, Whitespace};

use super::script::spanned_tokens;

/// What a part of SQL text is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Piece {
    /// A keyword, or a name with or without quotes.
    Word,
    Text,
    Number,
    Comment,
    Space,
    Sign,
    /// All that follows a quote or a comment that has not ended.
    Unfinished,
}

/// Every byte of `sql`, in order. The text need not be a valid statement.
pub fn pieces(sql: &str) -> Vec<(Piece, Range<usize>)> {
    let piece = |token: Token| match token {
        Token::Word(_) => Piece::Word,
        Token::Number(..) => Piece::Number,
        Token::Whitespace(
            Whitespace::SingleLineComment { .. } | Whitespace::MultiLineComment(_),
        ) => Piece::Comment,
        Token::Whitespace(_) => Piece::Space,
        Token::SingleQuotedString(_)
        | Token::DollarQuotedString(_)
        | Token::EscapedStringLiteral(_)
        | Token::UnicodeStringLiteral(_)
        | Token::NationalStringLiteral(_) => Piece::Text,
        _ => Piece::Sign,
    };
    let mut all: Vec<_> =
        spanned_tokens(sql).into_iter().map(|(token, span)| (piece(token), span)).collect();
    let end = all.last().map_or(0, |(_, span)| span.end);
    all.extend((end < sql.len()).then_some((Piece::Unfinished, end..sql.len())));
    all
}
