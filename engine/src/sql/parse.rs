//! SQL text to a syntax tree, with the spellings that the parser lacks and the limits that keep
//! its trees shallow enough to walk.

use datafusion::sql::sqlparser::ast::{ObjectName, Statement};
use datafusion::sql::sqlparser::dialect::PostgreSqlDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use crate::plan::types::MAX_PRECISION;
use crate::{Error, Result};

/// Operators in one expression, which each add a level to its tree.
const MAX_CHAIN: usize = 2_000;
/// Joins and set operations in one statement, which each add a level to its plan.
const MAX_RELATIONS: usize = 1_000;
const MAX_NESTING: usize = 200;

fn tokenize(sql: &str) -> Result<Vec<TokenWithSpan>> {
    let tokens = Tokenizer::new(&PostgreSqlDialect {}, sql).tokenize_with_location();
    tokens.map_err(|error| Error::Syntax { message: error.to_string() })
}

pub fn statement(sql: &str) -> Result<Statement> {
    let mut tokens = tokenize(sql)?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    check_depth(&tokens)?;
    let mut statements = Parser::new(&PostgreSqlDialect {})
        .with_recursion_limit(MAX_NESTING)
        .with_tokens_with_locations(respell(&tokens))
        .parse_statements()
        .map_err(syntax_error)?;
    match (statements.pop(), statements.len()) {
        (Some(statement), 0) => Ok(statement),
        (None, _) => Err(Error::Syntax { message: "the text holds no statement".to_owned() }),
        _ => Err(Error::invalid("a query takes one statement, and this text holds several")),
    }
}

pub fn object_name(text: &str) -> Result<ObjectName> {
    let mut parser = Parser::new(&PostgreSqlDialect {}).with_tokens_with_locations(tokenize(text)?);
    let name = parser.parse_object_name(false).map_err(syntax_error)?;
    parser.expect_token(&Token::EOF).map_err(syntax_error)?;
    Ok(name)
}

fn syntax_error(error: ParserError) -> Error {
    match error {
        ParserError::ParserError(message) | ParserError::TokenizerError(message) => {
            Error::Syntax { message }
        }
        ParserError::RecursionLimitExceeded => {
            Error::PastLimit { what: "the statement's nesting", limit: MAX_NESTING }
        }
    }
}

fn keyword(token: &TokenWithSpan) -> Keyword {
    match &token.token {
        Token::Word(word) => word.keyword,
        _ => Keyword::NoKeyword,
    }
}

fn check_depth(tokens: &[TokenWithSpan]) -> Result<()> {
    use Keyword::{EXCEPT, INTERSECT, JOIN, UNION};
    // The operators since the last comma, and the same for each enclosing parenthesis.
    let (mut chain, mut enclosing) = (0, Vec::new());
    let mut relations = 0;
    for token in tokens {
        match (&token.token, keyword(token)) {
            (Token::LParen, _) => enclosing.push(std::mem::take(&mut chain)),
            (Token::RParen, _) => chain = enclosing.pop().unwrap_or_default(),
            (Token::Comma, _) | (_, Keyword::WHEN | Keyword::SELECT) => chain = 0,
            (_, JOIN | UNION | INTERSECT | EXCEPT) => relations += 1,
            (_, Keyword::AND | Keyword::OR | Keyword::IS | Keyword::LIKE | Keyword::IN) => chain += 1,
            (Token::Word(_) | Token::Number(..) | Token::SingleQuotedString(_) | Token::Period, _) => {}
            _ => chain += 1,
        }
        if chain > MAX_CHAIN {
            return Err(Error::PastLimit { what: "a chain of operators", limit: MAX_CHAIN });
        }
    }
    if relations > MAX_RELATIONS {
        let what = "the number of joins and set operations";
        return Err(Error::PastLimit { what, limit: MAX_RELATIONS });
    }
    Ok(())
}

fn respell(tokens: &[TokenWithSpan]) -> Vec<TokenWithSpan> {
    let mut respelled = Vec::with_capacity(tokens.len());
    for (index, token) in tokens.iter().enumerate() {
        let next = |ahead: usize| tokens.get(index + ahead).map(|token| &token.token);
        let mut push = |spelling: Token| respelled.push(TokenWithSpan::new(spelling, token.span));
        match &token.token {
            Token::Word(word)
                if word.keyword == Keyword::TEXT
                    && matches!((next(1), next(2)), (Some(Token::LParen), Some(Token::Number(..)))) =>
            {
                push(Token::make_keyword("VARCHAR"));
            }
            Token::Number(number, _) if !fits_numeric(number) => {
                push(Token::SingleQuotedString(number.clone()));
                push(Token::DoubleColon);
                push(Token::make_keyword("FLOAT8"));
            }
            other => push(other.clone()),
        }
    }
    respelled
}

/// Whether NUMERIC holds the literal exactly. Any other is a DOUBLE.
fn fits_numeric(number: &str) -> bool {
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let count = |digits: &str| digits.bytes().filter(u8::is_ascii_digit).count() as i64;
    let Ok(exponent) = exponent.parse::<i32>().map(i64::from) else { return false };
    let whole = (count(whole.trim_start_matches('0')) + exponent).max(0);
    whole + (count(fraction) - exponent).max(0) <= i64::from(MAX_PRECISION)
}
