//! Cutting a script into statements, as it arrives.

use std::ops::Range;

use datafusion::sql::sqlparser::dialect::PostgreSqlDialect;
use datafusion::sql::sqlparser::tokenizer::{Location, Token, Tokenizer};

/// Collects SQL text and hands back each statement once its `;` has come. A `;` inside quotes
/// or a comment ends nothing.
///
/// ```
/// let mut script = penstock::Script::default();
/// assert_eq!(script.push("SELECT ';'; SELECT"), ["SELECT ';'"]);
/// assert_eq!(script.finish().as_deref(), Some("SELECT"));
/// ```
#[derive(Debug, Default)]
pub struct Script {
    pending: String,
}

impl Script {
    /// Adds text, which should end at the end of a line, and returns the statements it completes.
    pub fn push(&mut self, text: &str) -> Vec<String> {
        self.pending.push_str(text);
        if !text.contains(';') {
            return Vec::new();
        }
        let (mut statements, mut start, mut consumed) = (Vec::new(), None, 0);
        for (token, span) in spanned_tokens(&self.pending) {
            match token {
                Token::Whitespace(_) => {}
                Token::SemiColon => {
                    let text = |start| self.pending[start..span.start].to_owned();
                    statements.extend(start.take().map(text));
                    consumed = span.end;
                }
                _ => start = start.or(Some(span.start)),
            }
        }
        self.pending.drain(..consumed);
        statements
    }

    /// Whether a statement has begun and not ended.
    pub fn is_open(&self) -> bool {
        let is_blank = |token: &_| matches!(token, Token::Whitespace(_));
        let tokens = Tokenizer::new(&PostgreSqlDialect {}, &self.pending).tokenize();
        !tokens.is_ok_and(|tokens| tokens.iter().all(is_blank))
    }

    /// The last statement, which needs no `;`.
    pub fn finish(self) -> Option<String> {
        self.is_open().then(|| self.pending.trim().to_owned())
    }
}

/// The tokens with their bytes. They end early at an unfinished quote, which is for the parser to report.
pub fn spanned_tokens(text: &str) -> Vec<(Token, Range<usize>)> {
    let mut tokens = Vec::new();
    Tokenizer::new(&PostgreSqlDialect {}, text).tokenize_with_location_into_buf(&mut tokens).ok();
    let (mut offsets, mut start) = (located_offsets(text), 0);
    let spanned = tokens.into_iter().map(|token| {
        let end = offsets.find(|(at, _)| *at >= token.span.end).map_or(text.len(), |(_, at)| at);
        (token.token, std::mem::replace(&mut start, end)..end)
    });
    spanned.collect()
}

/// Each character's byte offset, with its place as the tokenizer counts it.
pub(super) fn located_offsets(text: &str) -> impl Iterator<Item = (Location, usize)> {
    let mut next = Location::new(1, 1);
    text.char_indices().map(move |(offset, character)| {
        let here = next;
        next = match character {
            '\n' => Location::new(here.line + 1, 1),
            _ => Location::new(here.line, here.column + 1),
        };
        (here, offset)
    })
}
