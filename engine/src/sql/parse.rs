//! SQL text to a syntax tree, within the limits that keep it shallow enough to walk.

use datafusion::sql::sqlparser::ast::{Expr, ObjectName, Query, Statement};
use datafusion::sql::sqlparser::dialect::PostgreSqlDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use crate::{Error, MAX_STATEMENT_BYTES, Result};

/// Operators in one expression, which each add a level to its tree.
const MAX_CHAIN: usize = 2_000;
/// Joins and set operations in one statement, which each add a level to its plan.
const MAX_RELATIONS: usize = 1_000;
const MAX_NESTING: usize = 200;

pub fn tokenize(sql: &str) -> Result<Vec<TokenWithSpan>> {
    if sql.len() > MAX_STATEMENT_BYTES {
        return Err(Error::PastLimit {
            what: "the statement's length in bytes",
            limit: MAX_STATEMENT_BYTES,
        });
    }
    let tokens = Tokenizer::new(&PostgreSqlDialect {}, sql).tokenize_with_location();
    let mut tokens = tokens.map_err(|error| Error::Syntax { message: error.to_string() })?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    Ok(tokens)
}

/// The words that have no quotes, in lower case.
pub fn bare_names(sql: &str) -> Result<hashbrown::HashSet<String>> {
    let bare = |token: TokenWithSpan| match token.token {
        Token::Word(word) if word.quote_style.is_none() => Some(word.value.to_lowercase()),
        _ => None,
    };
    Ok(tokenize(sql)?.into_iter().filter_map(bare).collect())
}

pub fn statement(sql: &str) -> Result<Statement> {
    statement_of(tokenize(sql)?)
}

pub fn query(sql: &str) -> Result<Box<Query>> {
    query_of(tokenize(sql)?)
}

/// A query whose each `?` has become `$1`, `$2` and so on, and how many there were.
pub fn query_with_parameters(sql: &str) -> Result<(Box<Query>, usize)> {
    let (mut tokens, mut count) = (Vec::new(), 0);
    for token in tokenize(sql)? {
        match &token.token {
            // The tokenizer takes `>?` for one operator.
            Token::CustomBinaryOperator(signs) if signs.contains('?') => {
                tokens.extend(tokenize(&signs.replace('?', " ? "))?)
            }
            _ => tokens.push(token),
        }
    }
    for token in tokens.iter_mut().filter(|token| token.token == Token::Question) {
        count += 1;
        token.token = Token::Placeholder(format!("${count}"));
    }
    Ok((query_of(tokens)?, count))
}

fn query_of(tokens: Vec<TokenWithSpan>) -> Result<Box<Query>> {
    match statement_of(tokens)? {
        Statement::Query(query) => Ok(query),
        _ => Err(Error::invalid("a query is needed here, and this is another statement")),
    }
}

pub fn expression(sql: &str) -> Result<Expr> {
    parser(sql)?.parse_expr().map_err(syntax_error)
}

pub fn parser(sql: &str) -> Result<Parser<'static>> {
    parser_of(tokenize(sql)?)
}

pub fn parser_of(tokens: Vec<TokenWithSpan>) -> Result<Parser<'static>> {
    check_depth(&tokens)?;
    let parser = Parser::new(&PostgreSqlDialect {}).with_recursion_limit(MAX_NESTING);
    Ok(parser.with_tokens_with_locations(super::tokens::respell(tokens)))
}

fn statement_of(tokens: Vec<TokenWithSpan>) -> Result<Statement> {
    only_statement(&mut parser_of(tokens)?)
}

pub fn only_statement(parser: &mut Parser) -> Result<Statement> {
    let mut statements = parser.parse_statements().map_err(syntax_error)?;
    match (statements.pop(), statements.len()) {
        (Some(statement), 0) => Ok(statement),
        (None, _) => Err(Error::Syntax { message: "the text holds no statement".to_owned() }),
        _ => Err(several_statements()),
    }
}

pub fn several_statements() -> Error {
    Error::invalid("a query takes one statement, and this text holds several")
}

pub fn object_name(text: &str) -> Result<ObjectName> {
    let mut parser = Parser::new(&PostgreSqlDialect {}).with_tokens_with_locations(tokenize(text)?);
    let name = parser.parse_object_name(false).map_err(syntax_error)?;
    parser.expect_token(&Token::EOF).map_err(syntax_error)?;
    Ok(name)
}

pub fn syntax_error(error: ParserError) -> Error {
    match error {
        ParserError::ParserError(message) | ParserError::TokenizerError(message) => {
            Error::Syntax { message }
        }
        ParserError::RecursionLimitExceeded => {
            Error::PastLimit { what: "the statement's nesting", limit: MAX_NESTING }
        }
    }
}

pub fn keyword(token: &TokenWithSpan) -> Keyword {
    match &token.token {
        Token::Word(word) => word.keyword,
        _ => Keyword::NoKeyword,
    }
}

fn check_depth(tokens: &[TokenWithSpan]) -> Result<()> {
    use Keyword::{EXCEPT, INTERSECT, JOIN, UNION};
    // The operators since the last comma, and the same for each enclosing parenthesis.
    let (mut chain, mut enclosing) = (0, Vec::new());
    let (mut relations, mut cases, mut negations) = (0, 0_usize, 0);
    for token in tokens {
        match (&token.token, keyword(token)) {
            (Token::LParen, _) => enclosing.push(std::mem::take(&mut chain)),
            (Token::RParen, _) => chain = enclosing.pop().unwrap_or_default(),
            (Token::Comma, _) | (_, Keyword::WHEN | Keyword::SELECT) => chain = 0,
            (_, JOIN | UNION | INTERSECT | EXCEPT) => relations += 1,
            (_, Keyword::AND | Keyword::OR | Keyword::IS | Keyword::LIKE | Keyword::IN) => {
                chain += 1
            }
            (
                Token::Word(_) | Token::Number(..) | Token::SingleQuotedString(_) | Token::Period,
                _,
            ) => {}
            _ => chain += 1,
        }
        // The parser takes these words for names when it runs out of depth, and then fails oddly.
        negations = if keyword(token) == Keyword::NOT { negations + 1 } else { 0 };
        match keyword(token) {
            Keyword::CASE => cases += 1,
            Keyword::END => cases = cases.saturating_sub(1),
            _ => {}
        }
        if enclosing.len() + cases + negations > MAX_NESTING {
            return Err(syntax_error(ParserError::RecursionLimitExceeded));
        }
        if chain > MAX_CHAIN {
            return Err(Error::PastLimit { what: "a chain of operators", limit: MAX_CHAIN });
        }
    }
    check_relations(relations)
}

pub fn check_relations(count: usize) -> Result<()> {
    if count > MAX_RELATIONS {
        let what = "the number of joins, set operations or CTEs";
        return Err(Error::PastLimit { what, limit: MAX_RELATIONS });
    }
    Ok(())
}
