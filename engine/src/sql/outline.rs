//! What a server must know of a statement before it hands it to the engine, or deals with it itself.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::statements::Reader;
use super::{parameters, parse, script};
use crate::{Error, Result};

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
        use Keyword::{CLOSE, COPY, DEALLOCATE, DECLARE, FETCH, FROM, STDIN};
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
    if !["SELECT", "WITH", "VALUES", "TABLE", "("].iter().any(|start| reader.sees(start)) {
        return Err(reader.unexpected("a query"));
    }
    let start = reader.parse(|parser| Ok(parser.peek_token_ref().span.start))?;
    let query_start =
        script::located_offsets(sql).find(|(at, _)| *at == start).map_or(0, |it| it.1);
    Ok(StatementKind::Declare {
        cursor,
        is_binary: options.contains(&"BINARY"),
        is_held,
        query_start,
    })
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
