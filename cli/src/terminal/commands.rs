//! The commands that start with a backslash.

use std::io::{self, Write};
use std::ops::ControlFlow;

use penstock::postgres::identifier;
use penstock::{Piece, TransactionState};

use super::link::{Link, literal};
use super::session::Session;
use super::{copy, watch};
use crate::error::{Error, Result};
use crate::output;

const MAX_SAVED_BYTES: usize = 256 << 20;

const HELP: &str = r"\d                  list tables, views and foreign tables
\d NAME             show the columns and keys of one
\dt \dv \di [NAME]  list tables, views or indexes; NAME may hold * and ?
\df \dn \du \l      list functions, schemas, roles or databases, likewise
\c DATABASE [ROLE]  go to another database or, on a server, log in as another role
\save FILE [SQL]    write a result's values to a file; without SQL, the last profile as a page
\copy ...           COPY, with a file on this machine
\watch ID           show a statement's nodes until it ends
\timing [on|off]    show each statement's time
\?                  show this
\q                  leave";

pub const NAMES: [&str; 15] = [
    "\\?", "\\c", "\\copy", "\\d", "\\df", "\\di", "\\dn", "\\dt", "\\du", "\\dv", "\\l", "\\q",
    "\\save", "\\timing", "\\watch",
];

const RELATIONS: &str = "SELECT nspname AS schema, relname AS name,
    CASE relkind WHEN 'r' THEN 'table' WHEN 'v' THEN 'view' WHEN 'f' THEN 'foreign table' ELSE 'index' END AS type,
    pg_get_userbyid(relowner) AS owner, CASE relkind WHEN 'r' THEN pg_size_pretty(pg_table_size(c.oid)) END AS size
    FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace WHERE nspname <> 'pg_catalog'";
const INDEXES: &str = "SELECT schemaname AS schema, indexname AS name, indexdef AS definition FROM pg_catalog.pg_indexes";
const FUNCTIONS: &str = "SELECT proname AS name, pg_get_function_arguments(oid) AS arguments,
    pg_get_function_result(oid) AS result FROM pg_catalog.pg_proc";
const SCHEMAS: &str =
    "SELECT nspname AS name, pg_get_userbyid(nspowner) AS owner FROM pg_catalog.pg_namespace
    WHERE nspname NOT IN ('pg_catalog', 'information_schema')";
const ROLES: &str = "SELECT rolname AS name, rolsuper AS superuser, rolcanlogin AS login,
    array_to_string(ARRAY(SELECT pg_get_userbyid(roleid) FROM pg_catalog.pg_auth_members WHERE member = r.oid ORDER BY 1), ', ') AS member_of
    FROM pg_catalog.pg_roles r";
const DATABASES: &str =
    "SELECT datname AS name, pg_get_userbyid(datdba) AS owner FROM pg_catalog.pg_database";

pub fn is_command(line: &str) -> bool {
    line.trim_start().starts_with('\\')
}

/// The words of a command, which spaces part unless they are within double quotes.
fn words(line: &str) -> Vec<&str> {
    let mut is_quoted = false;
    let words = line.trim().trim_end_matches(';').split(|next: char| {
        is_quoted ^= next == '"';
        next.is_whitespace() && !is_quoted
    });
    words.filter(|word| !word.is_empty()).collect()
}

/// A name as SQL reads it: in lower case, but for what is within double quotes.
pub fn unquoted(written: &str) -> String {
    let piece = |(piece, span): (Piece, std::ops::Range<usize>)| {
        let text = &written[span];
        match text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            Some(inner) if piece == Piece::Word => inner.replace("\"\"", "\""),
            _ => text.to_lowercase(),
        }
    };
    penstock::pieces(written).into_iter().map(piece).collect()
}

/// Breaks at `\q`.
pub fn run(session: &mut Session, line: &str) -> Result<ControlFlow<()>> {
    match words(line)[..] {
        ["\\q"] => return Ok(ControlFlow::Break(())),
        ["\\?"] => writeln!(io::stdout(), "{HELP}")?,
        ["\\d", name] if !name.contains(['*', '?']) => describe(session, name)?,
        [command] if let Some(all) = listing(command) => list(session, &all, "*")?,
        [command, pattern] if let Some(all) = listing(command) => list(session, &all, pattern)?,
        ["\\timing", ref choice @ ..] if matches!(choice, [] | ["on" | "off"]) => {
            session.timing = choice.first().map_or(!session.timing, |word| *word == "on");
            eprintln!("Timing is {}.", if session.timing { "on" } else { "off" });
        }
        ["\\c"] => eprintln!("This is database {}.", identifier(&session.link.setting("database"))),
        ["\\c", database] => session.show(&format!("USE {}", identifier(&unquoted(database))))?,
        ["\\c", database, role] => log_in(session, unquoted(database), unquoted(role))?,
        ["\\save", file, ..] => {
            // The statement is all that follows the file, as it was written.
            let rest = line
                .trim_start()
                .strip_prefix("\\save")
                .and_then(|it| it.trim_start().strip_prefix(file));
            let sql = rest.filter(|sql| !words(sql).is_empty()).unwrap_or("SHOW PROFILE HTML");
            save(session, file.trim_matches('"'), sql)?
        }
        [command @ "\\copy", ..] => copy::run(session, &line.trim()[command.len()..])?,
        ["\\watch", id] if let Ok(id) = id.parse() => watch::watch(session, id)?,
        [command, ..] if NAMES.contains(&command) => {
            return Err(Error::refusal(format!(
                "those are not the arguments of {command}; \\? shows them"
            )));
        }
        ref other => {
            let command = other.first().unwrap_or(&"\\");
            return Err(Error::refusal(format!("there is no command {command}; \\? lists them")));
        }
    }
    Ok(ControlFlow::Continue(()))
}

/// The query of all that a command lists, and whether those are in schemas.
fn listing(command: &str) -> Option<(String, bool)> {
    let of_kinds = |kinds: &str| format!("{RELATIONS} AND relkind IN ({kinds})");
    Some(match command {
        "\\d" => (of_kinds("'r', 'v', 'f'"), true),
        "\\dt" => (of_kinds("'r', 'f'"), true),
        "\\dv" => (of_kinds("'v'"), true),
        "\\di" => (INDEXES.to_owned(), true),
        "\\df" => (FUNCTIONS.to_owned(), false),
        "\\dn" => (SCHEMAS.to_owned(), false),
        "\\du" => (ROLES.to_owned(), false),
        "\\l" => (DATABASES.to_owned(), false),
        _ => return None,
    })
}

fn list(session: &mut Session, (all, has_schemas): &(String, bool), pattern: &str) -> Result<()> {
    let escaped = unquoted(pattern).replace('\\', "\\\\").replace('%', "\\%").replace('_', "\\_");
    let like = literal(&escaped.replace('*', "%").replace('?', "_"));
    let name = if *has_schemas && pattern.contains('.') { "schema || '.' || name" } else { "name" };
    session.show(&format!("SELECT * FROM ({all}) WHERE {name} LIKE {like} ORDER BY 1, 2"))
}

fn describe(session: &mut Session, name: &str) -> Result<()> {
    // Asked so that a mistyped name does not fail the transaction.
    let found = session.link.texts(&format!(
        "SELECT oid, relhasindex FROM pg_catalog.pg_class WHERE oid = to_regclass({})",
        literal(name)
    ))?;
    let number =
        |row: &Vec<String>| Some((row.first()?.parse::<u32>().ok()?, row.last()? == "true"));
    let Some((oid, has_keys)) = found.first().and_then(number) else {
        return Err(Error::refusal(format!("there is no table, view or index {name}")));
    };
    session.show(&format!(
        "SELECT attname AS \"column\", attowntype AS type, CASE WHEN attnotnull THEN 'not null' END AS nullable,
            CASE attidentity WHEN 'a' THEN 'identity, always' WHEN 'd' THEN 'identity' ELSE adbin END AS \"default\"
         FROM (SELECT * FROM pg_catalog.pg_attribute WHERE attrelid = {oid})
         LEFT JOIN pg_catalog.pg_attrdef ON adrelid = attrelid AND adnum = attnum ORDER BY attnum"
    ))?;
    if !has_keys {
        return Ok(());
    }
    session.show(&format!(
        "SELECT relname AS key, coalesce(pg_get_constraintdef(k.oid), pg_get_indexdef(c.oid)) AS definition
         FROM pg_catalog.pg_index JOIN pg_catalog.pg_class c ON c.oid = indexrelid
         LEFT JOIN pg_catalog.pg_constraint k ON conindid = c.oid WHERE indrelid = {oid} ORDER BY indisprimary DESC, 1"
    ))
}

/// The file is left as it was unless the statement has rows.
fn save(session: &mut Session, file: &str, sql: &str) -> Result<()> {
    let (answer, mut text) = (session.link.query(sql)?, String::new());
    for batch in answer.batches {
        output::for_each_row(&batch?, |row| {
            text.extend([&row.join("\t"), "\n"]);
            let is_short = text.len() <= MAX_SAVED_BYTES;
            is_short
                .then_some(())
                .ok_or_else(|| Error::refusal("that is too much for \\save; use COPY"))
        })?;
    }
    if text.is_empty() {
        let reason = answer.notices.first().map_or("the statement gave no rows", String::as_str);
        return Err(Error::refusal(format!("nothing was saved: {reason}")));
    }
    std::fs::write(file, text)
        .map_err(|cause| Error::refusal(format!("cannot write {file}: {cause}")))
}

/// The old connection stays if the new one cannot be made.
fn log_in(session: &mut Session, database: String, role: String) -> Result<()> {
    let Link::Remote(client) = &session.link else {
        return Err(Error::refusal(
            "an embedded database has no logins; \\c takes only a database",
        ));
    };
    if session.link.transaction() != TransactionState::Idle {
        return Err(Error::refusal("a transaction is open; end it before logging in again"));
    }
    let link = client.target.for_login(database, role).and_then(Link::remote);
    session.switch_to(link.map_err(|error| Error::refusal(error.to_string()))?);
    Ok(())
}
