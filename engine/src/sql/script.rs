//! Cutting a script into statements, as it arrives.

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
        // An error is an unfinished quote, or for the parser to report. The tokens before it stand.
        let mut tokens = Vec::new();
        let mut tokenizer = Tokenizer::new(&PostgreSqlDialect {}, &self.pending);
        tokenizer.tokenize_with_location_into_buf(&mut tokens).ok();

        let mut offsets = located_offsets(&self.pending);
        let mut offset_of =
            |wanted: Location| offsets.find(|(at, _)| *at == wanted).map(|(_, at)| at);
        let (mut statements, mut start, mut consumed) = (Vec::new(), None, 0);
        for token in &tokens {
            match token.token {
                Token::Whitespace(_) => {}
                Token::SemiColon if let Some(end) = offset_of(token.span.start) => {
                    statements
                        .extend(start.take().map(|start| self.pending[start..end].to_owned()));
                    consumed = end + 1;
                }
                _ => start = start.or_else(|| offset_of(token.span.start)),
            }
        }
        drop(offsets);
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

/// Each character's byte offset, with its place as the tokenizer counts it.
fn located_offsets(text: &str) -> impl Iterator<Item = (Location, usize)> {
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
