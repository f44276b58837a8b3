//! Reads the statements whose grammar is ours, a word at a time. Types, expressions and queries are
//! left to the parser.

use datafusion::common::TableReference;
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::dialect::{Dialect, PostgreSqlDialect, Precedence};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Span, Token, TokenWithSpan};

use crate::sql::names::identifier;
use crate::sql::parameters::{self, Parameter};
use crate::sql::parse::{self, syntax_error};
use crate::{Error, Result};

pub struct Reader(Parser<'static>);

impl Reader {
    pub fn new(sql: &str) -> Result<Reader> {
        parse::parser(sql).map(Reader)
    }

    pub fn with_parameters(tokens: Vec<TokenWithSpan>, values: &[Parameter]) -> Result<Reader> {
        parse::parser_of(parameters::fill(tokens, values)?).map(Reader)
    }

    /// Has the parser read something.
    pub fn parse<T>(
        &mut self,
        read: impl FnOnce(&mut Parser<'static>) -> Result<T, ParserError>,
    ) -> Result<T> {
        read(&mut self.0).map_err(syntax_error)
    }

    pub fn peek(&self, ahead: usize) -> &Token {
        &self.0.peek_nth_token_ref(ahead).token
    }

    /// Whether `words` come next, in any case and without quotes. Signs count as words.
    pub fn sees(&self, words: &str) -> bool {
        words.split(' ').enumerate().all(|(ahead, wanted)| match self.peek(ahead) {
            Token::Word(word) => {
                word.quote_style.is_none() && word.value.eq_ignore_ascii_case(wanted)
            }
            sign @ (Token::LParen
            | Token::RParen
            | Token::Comma
            | Token::SemiColon
            | Token::Eq
            | Token::Minus) => sign.to_string() == wanted,
            _ => false,
        })
    }

    /// Passes over `words` if they come next.
    pub fn eat(&mut self, words: &str) -> bool {
        let is_next = self.sees(words);
        words.split(' ').filter(|_| is_next).for_each(|_| self.0.advance_token());
        is_next
    }

    pub fn eat_any<'a>(&mut self, choices: &[&'a str]) -> Option<&'a str> {
        choices.iter().copied().find(|words| self.eat(words))
    }

    pub fn expect(&mut self, words: &str) -> Result<()> {
        if self.eat(words) { Ok(()) } else { Err(self.unexpected(words)) }
    }

    pub fn unexpected(&self, expected: &str) -> Error {
        let found = self.0.peek_token_ref();
        Error::Syntax {
            message: format!("Expected: {expected}, found: {found}{}", found.span.start),
        }
    }

    pub fn end(&mut self) -> Result<()> {
        let is_closed = std::iter::from_fn(|| self.eat(";").then_some(())).count() > 0;
        match self.peek(0) {
            Token::EOF => Ok(()),
            _ if is_closed => Err(parse::several_statements()),
            _ => Err(self.unexpected("end of statement")),
        }
    }

    pub fn peek_name(&self) -> Option<String> {
        let Token::Word(word) = self.peek(0) else { return None };
        Some(identifier(&word.to_ident(Span::empty())))
    }

    pub fn name(&mut self) -> Result<String> {
        self.peek_name()
            .ok_or_else(|| self.unexpected("a name"))
            .inspect(|_| self.0.advance_token())
    }

    /// Passes over a quoted text, if one comes next.
    pub fn text(&mut self) -> Option<String> {
        let text = match self.peek(0) {
            Token::SingleQuotedString(text)
            | Token::EscapedStringLiteral(text)
            | Token::UnicodeStringLiteral(text) => text.clone(),
            Token::DollarQuotedString(text) => text.value.clone(),
            _ => return None,
        };
        self.0.advance_token();
        Some(text)
    }

    /// Passes over a token, and returns whether there was one.
    pub fn skip(&mut self) -> bool {
        self.0.next_token().token != Token::EOF
    }

    pub fn position(&self) -> usize {
        self.0.index()
    }

    pub fn rewind_to(&mut self, position: usize) {
        (position..self.0.index()).for_each(|_| self.0.prev_token());
    }

    pub fn table_name(&mut self) -> Result<TableReference> {
        Ok(object_name_to_table_reference(
            self.parse(|parser| parser.parse_object_name(false))?,
            true,
        )?)
    }

    /// One or more, between commas.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Reader) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Columns, perhaps in parentheses and each perhaps with a direction, which changes nothing.
    pub fn column_names(&mut self) -> Result<Vec<String>> {
        let is_enclosed = self.eat("(");
        if is_enclosed && self.eat(")") {
            return Ok(Vec::new());
        }
        let names =
            self.list(|reader| reader.name().inspect(|_| _ = reader.eat_any(&["ASC", "DESC"])))?;
        if is_enclosed {
            self.expect(")")?;
        }
        Ok(names)
    }

    pub fn integer(&mut self) -> Result<i64> {
        let sign = if self.eat("-") { "-" } else { "" };
        let number = match self.peek(0) {
            Token::Number(digits, _) => format!("{sign}{digits}").parse().ok(),
            _ => None,
        };
        number.ok_or_else(|| self.unexpected("a whole number")).inspect(|_| self.0.advance_token())
    }

    /// An expression that ends before NOT NULL, as SQL that reads the same again.
    pub fn expression_text(&mut self) -> Result<String> {
        let first = self.0.index();
        self.parse(|parser| {
            parser.parse_subexpr(PostgreSqlDialect {}.prec_value(Precedence::Between))
        })?;
        let mut text = String::new();
        for index in first..self.0.index() {
            let token = self.0.token_at(index);
            let is_apart = index > first && self.0.token_at(index - 1).span.end != token.span.start;
            let is_respelled = index > first && self.0.token_at(index - 1).span == token.span;
            text.extend((is_apart || is_respelled).then_some(' '));
            // The tokens' own printing does not double quotes.
            text += &match &token.token {
                Token::Word(word) if word.quote_style.is_some() => quoted(&word.value, '"'),
                Token::SingleQuotedString(value)
                | Token::EscapedStringLiteral(value)
                | Token::NationalStringLiteral(value)
                | Token::UnicodeStringLiteral(value) => quoted(value, '\''),
                other => other.to_string(),
            };
        }
        Ok(text)
    }
}

/// A name or a text as SQL writes it.
pub fn quoted(value: &str, quote: char) -> String {
    format!("{quote}{}{quote}", value.replace(quote, &format!("{quote}{quote}")))
}
