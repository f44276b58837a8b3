//! What a server must know of a statement before it hands it to the engine, or deals with it itself.

use datafusion::arrow::datatypes::DataType;
use datafusion::sql::sqlparser::ast::Expr;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::statements::Reader;
use super::{Binder, convert, parameters, parse, script, type_names};
use crate::plan::{Value, types};
use crate::{Error, Result};

const QUERY_STARTS: [&str; 5] = ["SELECT", "WITH", "VALUES", "TABLE", "("];

#[derive(Clone, Debug, PartialEq)]
pub struct Outline {
    pub kind: StatementKind,
    /// The highest `$n`.
    pub parameters: usize,
}

/// Cursors and prepared statements are kept by a server, so a connection does not run theirs.
#[derive(Clone, Debug, PartialEq)]
pub enum StatementKind {
    /// Nothing but space, comments and semicolons.
    Empty,
    /// For [`Connection::query`](crate::Connection::query).
    Ordinary,
    /// For [`Connection::copy_in`](crate::Connection::copy_in).
    CopyIn,
    /// The query is the text from the byte `query_start` on.
    Declare {
        cursor: String,
        is_binary: bool,
        is_held: bool,
        query_start: usize,
    },
    Fetch {
        cursor: String,
        motion: Motion,
    },
    Move {
        cursor: String,
        motion: Motion,
    },
    /// One cursor, or all.
    Close(Option<String>),
    /// Its statement is the text from the byte `statement_start` on.
    Prepare {
        name: String,
        types: Vec<DataType>,
        statement_start: usize,
    },
    /// With the name of a prepared statement. [`Connection::arguments`](crate::Connection::arguments)
    /// gives its values.
    Execute(String),
    /// One prepared statement, or all.
    Deallocate(Option<String>),
}

/// Where FETCH or MOVE goes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Motion {
    /// ALL is `u64::MAX`.
    Forward(u64),
    Absolute(u64),
    Relative(u64),
    /// Any that goes back, or counts from the end.
    Backward,
}

impl Outline {
    pub fn of(sql: &str) -> Result<Outline> {
        use Keyword::{CLOSE, COPY, DEALLOCATE, DECLARE, EXECUTE, FETCH, FROM, PREPARE, STDIN};
        let tokens = parse::tokenize(sql)?;
        let is_from_client = |two: &[TokenWithSpan]| {
            matches!([&two[0], &two[1]].map(parse::keyword), [FROM, STDIN | Keyword::STDOUT])
        };
        let kind = match tokens.first().map(|first| (parse::keyword(first), &first.token)) {
            _ if tokens.iter().all(|own| own.token == Token::SemiColon) => StatementKind::Empty,
            Some((COPY, _)) if tokens.get(1).is_some_and(|next| next.token == Token::LParen) => {
                StatementKind::Ordinary
            }
            Some((COPY, _)) if tokens.windows(2).any(is_from_client) => StatementKind::CopyIn,
            Some((CLOSE | DEALLOCATE | DECLARE | FETCH, _)) => of_server(sql)?,
            Some((EXECUTE, _)) => StatementKind::Execute(execution(&mut Reader::new(sql)?)?.0),
            // Its parameters are those of the statement within.
            Some((PREPARE, _)) => return Ok(Outline { kind: preparation(sql)?, parameters: 0 }),
            Some((_, Token::Word(word))) if word.value.eq_ignore_ascii_case("move") => {
                of_server(sql)?
            }
            _ => StatementKind::Ordinary,
        };
        Ok(Outline { kind, parameters: parameters::count(&tokens)? })
    }
}

fn of_server(sql: &str) -> Result<StatementKind> {
    let mut reader = Reader::new(sql)?;
    let one_or_all = |reader: &mut Reader| (!reader.eat("ALL")).then(|| reader.name()).transpose();
    let starts = ["DECLARE", "CLOSE", "DEALLOCATE PREPARE", "DEALLOCATE", "FETCH", "MOVE"];
    let kind = match reader.eat_any(&starts) {
        Some("DECLARE") => return declaration(&mut reader, sql),
        Some("CLOSE") => StatementKind::Close(one_or_all(&mut reader)?),
        Some(verb @ ("FETCH" | "MOVE")) => {
            let motion = motion(&mut reader)?;
            reader.eat_any(&["FROM", "IN"]);
            match (verb, reader.name()?) {
                ("FETCH", cursor) => StatementKind::Fetch { cursor, motion },
                (_, cursor) => StatementKind::Move { cursor, motion },
            }
        }
        Some(_) => StatementKind::Deallocate(one_or_all(&mut reader)?),
        None => return Ok(StatementKind::Ordinary),
    };
    reader.end().map(|()| kind)
}

fn declaration(reader: &mut Reader, sql: &str) -> Result<StatementKind> {
    let cursor = reader.name()?;
    let options = ["BINARY", "ASENSITIVE", "INSENSITIVE", "NO SCROLL", "SCROLL"];
    let options: Vec<&str> = std::iter::from_fn(|| reader.eat_any(&options)).collect();
    if options.contains(&"SCROLL") {
        return Err(Error::unsupported("a SCROLL cursor"));
    }
    reader.expect("CURSOR")?;
    let is_held = reader.eat_any(&["WITH HOLD", "WITHOUT HOLD"]) == Some("WITH HOLD");
    reader.expect("FOR")?;
    if !QUERY_STARTS.iter().any(|start| reader.sees(start)) {
        return Err(reader.unexpected("a query"));
    }
    let query_start = offset(reader, sql)?;
    Ok(StatementKind::Declare {
        cursor,
        is_binary: options.contains(&"BINARY"),
        is_held,
        query_start,
    })
}

fn preparation(sql: &str) -> Result<StatementKind> {
    let reader = &mut Reader::new(sql)?;
    let ((), name) = (reader.expect("PREPARE")?, reader.name()?);
    let types = enclosed(reader, |reader| {
        let written = reader.parse(|parser| parser.parse_data_type())?;
        type_names::column_type(&written).map(types::of_column)
    })?;
    reader.expect("AS")?;
    let mut starts = QUERY_STARTS.iter().chain(&["INSERT", "UPDATE", "DELETE", "MERGE"]);
    if !starts.any(|start| reader.sees(start)) {
        return Err(reader.unexpected("a query or a change of rows"));
    }
    Ok(StatementKind::Prepare { name, types, statement_start: offset(reader, sql)? })
}

fn execution(reader: &mut Reader) -> Result<(String, Vec<Expr>)> {
    let ((), name) = (reader.expect("EXECUTE")?, reader.name()?);
    let arguments = enclosed(reader, |reader| reader.parse(|parser| parser.parse_expr()))?;
    reader.end().map(|()| (name, arguments))
}

/// The values that an EXECUTE gives, as text.
pub fn arguments(binder: Binder, sql: &str) -> Result<Vec<Option<String>>> {
    let reader = &mut Reader::with_parameters(parse::tokenize(sql)?, binder.parameters)?;
    let value = |written| match convert::argument_value(binder, written, &types::TEXT)? {
        Value::Text(text) => Ok(Some(text)),
        _ => Ok(None),
    };
    execution(reader)?.1.iter().map(value).collect()
}

/// The items of a list in parentheses, if one comes next.
fn enclosed<T>(reader: &mut Reader, item: impl Fn(&mut Reader) -> Result<T>) -> Result<Vec<T>> {
    if !reader.eat("(") {
        return Ok(Vec::new());
    }
    let items = reader.list(item)?;
    reader.expect(")").map(|()| items)
}

/// The byte of `sql` at which the next token starts.
fn offset(reader: &mut Reader, sql: &str) -> Result<usize> {
    let start = reader.parse(|parser| Ok(parser.peek_token_ref().span.start))?;
    Ok(script::located_offsets(sql).find(|(at, _)| *at == start).map_or(0, |it| it.1))
}

fn motion(reader: &mut Reader) -> Result<Motion> {
    let words = ["NEXT", "PRIOR", "FIRST", "LAST", "ABSOLUTE", "RELATIVE", "FORWARD", "BACKWARD"];
    let word = reader.eat_any(&words);
    let has_number = matches!(reader.peek(0), Token::Number(..) | Token::Minus);
    let count = match word {
        Some("NEXT" | "PRIOR" | "FIRST" | "LAST") => Some(1),
        Some("ABSOLUTE" | "RELATIVE") => reader.integer()?.try_into().ok(),
        _ if has_number => reader.integer()?.try_into().ok(),
        _ => Some(if reader.eat("ALL") { u64::MAX } else { 1 }),
    };
    Ok(match (word, count) {
        (Some("PRIOR" | "LAST" | "BACKWARD"), _) | (_, None) => Motion::Backward,
        (Some("FIRST" | "ABSOLUTE"), Some(row)) => Motion::Absolute(row),
        (Some("RELATIVE"), Some(rows)) => Motion::Relative(rows),
        (_, Some(rows)) => Motion::Forward(rows),
    })
}
