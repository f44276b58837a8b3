//! The statements that are not queries. Any clause that we would not honour is refused.

mod alter;
mod analyze;
mod changes;
mod control;
mod copy;
mod describe;
mod draft;
mod explain;
mod grants;
mod merge;
pub mod options;
mod reader;
mod returning;
pub mod roles;
pub mod schemas;
mod tables;
mod tag;
mod utilities;
mod written;

use std::collections::BTreeSet;

use datafusion::arrow::datatypes::Schema;
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::ast::{self, SetExpr};
use penstock_storage::{Change, DefinitionKind};

pub use alter::Alteration;
pub use changes::{Step, Write, is_default};
pub use control::{Assignment, Control, Reach};
pub use copy::Export;
pub use explain::{Explain, Way};
pub use merge::{EXCERPT, Staged};
pub use reader::{Reader, quoted};
pub use returning::{RETURNED, Returning};
pub use tables::NewTable;

use super::fingerprint::Fingerprint;
use super::{Binder, Command, definitions, foreign, parse, watching};
use crate::plan::TableRef;
use crate::{Error, Result, table};

pub(super) fn bind(binder: Binder, sql: &str) -> Result<Command> {
    let tokens = parse::tokenize(sql)?;
    // A statement counts toward the same plan whether or not it is profiled.
    let is_profiled =
        tokens.first().is_some_and(|first| first.to_string().eq_ignore_ascii_case("profile"));
    binder
        .activity
        .fingerprint
        .get_or_init(|| Fingerprint::of(&tokens[usize::from(is_profiled)..]));
    let reader = &mut Reader::with_parameters(tokens, binder.parameters)?;
    reader.eat("PROFILE");
    binder.activity.tag.get_or_init(|| tag::of(reader));
    if is_profiled { explain::profile(binder, reader, sql) } else { read(binder, reader, sql) }
}

/// The statement that comes next.
fn read(binder: Binder, reader: &mut Reader, sql: &str) -> Result<Command> {
    if reader.eat("EXPLAIN") {
        return explain::explain(binder, reader, sql);
    }
    match ours(binder, reader)? {
        Some(command) => {
            binder.activity.reliance.on_the_moment();
            Ok(command)
        }
        None => {
            theirs(binder, reader.parse(|parser| Ok(parse::only_statement(parser)))??, None, sql)
        }
    }
}

/// The statements that [`Reader`] reads. For any other it leaves the reader at the start.
fn ours(binder: Binder, reader: &mut Reader) -> Result<Option<Command>> {
    if let Some(start) = reader.eat_any(&control::STARTS) {
        return control::bind(binder, reader, start).map(Some);
    }
    if grants::sees_handover(reader) {
        return grants::hand_over(binder, reader).map(Some);
    }
    let first = reader.position();
    let starts = [
        "CREATE ROLE",
        "CREATE USER",
        "ALTER ROLE",
        "ALTER USER",
        "DROP ROLE",
        "DROP USER",
        "REASSIGN OWNED BY",
        "GRANT",
        "REVOKE",
        "CREATE OR REPLACE",
        "CREATE SCHEMA",
        "CREATE DATABASE",
        "CREATE INDEX",
        "CREATE UNIQUE INDEX",
        "CREATE",
        "ALTER TABLE",
        "ALTER SCHEMA",
        "DROP SCHEMA",
        "DROP DATABASE",
        "DROP INDEX",
        "DROP FOREIGN TABLE",
        "DROP EXTERNAL TABLE",
        "COPY",
        "DESCRIBE",
        "DESC",
        "TRUNCATE",
        "ANALYZE",
        "ANALYSE",
        "SHOW PROFILE",
        "SHOW",
    ];
    let Some(start) = reader.eat_any(&starts) else { return Ok(None) };
    Ok(Some(match start {
        "CREATE" | "CREATE OR REPLACE"
            if reader.eat_any(&["FOREIGN TABLE", "EXTERNAL TABLE"]).is_some() =>
        {
            foreign::create(binder, reader, start != "CREATE")?
        }
        "DROP FOREIGN TABLE" | "DROP EXTERNAL TABLE" => {
            let if_exists = reader.eat("IF EXISTS");
            let name = |reader: &mut Reader| {
                Ok(foreign::definition_name(&binder.table_ref(&reader.table_name()?)))
            };
            let (names, ()) = (reader.list(name)?, reader.end()?);
            definitions::drop_all(binder, names, if_exists)
        }
        "COPY" => copy::copy(binder, reader)?,
        "DESCRIBE" | "DESC" => describe::describe(binder, reader)?,
        "CREATE" | "CREATE OR REPLACE" => {
            let kinds: Vec<&str> = std::iter::from_fn(|| reader.eat_any(&tables::KINDS)).collect();
            if !reader.eat("TABLE") {
                reader.rewind_to(first);
                return Ok(None);
            }
            tables::create(binder, reader, start != "CREATE", &kinds)?
        }
        "CREATE SCHEMA" | "CREATE DATABASE" => {
            schemas::create(binder, reader, start == "CREATE DATABASE")?
        }
        "DROP SCHEMA" | "DROP DATABASE" => schemas::drop(binder, reader, start == "DROP DATABASE")?,
        "ALTER SCHEMA" => schemas::rename(binder, reader)?,
        "CREATE INDEX" | "CREATE UNIQUE INDEX" => {
            alter::create_index(binder, reader, start != "CREATE INDEX")?
        }
        "DROP INDEX" => alter::drop_index(binder, reader)?,
        "ALTER TABLE" => alter::alter_table(binder, reader)?,
        "ANALYZE" | "ANALYSE" => analyze::bind(binder, reader)?,
        "TRUNCATE" => tables::truncate(binder, reader)?,
        "CREATE ROLE" | "CREATE USER" => roles::create(binder, reader, start == "CREATE USER")?,
        "ALTER ROLE" | "ALTER USER" => roles::alter(binder, reader)?,
        "DROP ROLE" | "DROP USER" => roles::drop(binder, reader)?,
        "REASSIGN OWNED BY" => roles::reassign(binder, reader)?,
        "GRANT" | "REVOKE" => grants::bind(binder, reader, start == "GRANT")?,
        "SHOW PROFILE" => explain::show_profile(binder, reader)?,
        _ => control::show(binder, reader)?,
    }))
}

/// The statements that the parser reads.
fn theirs(
    binder: Binder,
    statement: ast::Statement,
    with: Option<ast::With>,
    sql: &str,
) -> Result<Command> {
    match statement {
        ast::Statement::Query(query) => match *query.body {
            SetExpr::Insert(change)
            | SetExpr::Update(change)
            | SetExpr::Delete(change)
            | SetExpr::Merge(change) => theirs(binder, change, query.with, sql),
            _ => match definitions::saved_query_utility(binder, &query)?
                .or(utilities::bind(binder, &query)?)
                .or(watching::intervention(binder, &query)?)
                .or(explain::utility(binder, &query)?)
            {
                Some(_)
                    if let Some(select) = query.body.as_select()
                        && (select.selection.is_some() || select.having.is_some()) =>
                {
                    Err(Error::unsupported("a condition on the call of this utility"))
                }
                Some(command) => {
                    binder.activity.reliance.on_the_moment();
                    Ok(command)
                }
                None => Ok(Command::Query(binder.query(query, None)?)),
            },
        },
        ast::Statement::Insert(insert) => changes::insert(binder, insert, with),
        ast::Statement::Update(update) => changes::update(binder, update, with),
        ast::Statement::Delete(delete) => changes::delete(binder, delete, with),
        ast::Statement::Merge(written) => merge::merge(binder, written, with),
        ast::Statement::Drop { object_type: ast::ObjectType::Table, if_exists, names, .. } => {
            let (mut tables, mut definitions) = (BTreeSet::new(), BTreeSet::new());
            for name in names {
                let name = table_name(binder, name)?;
                let defined = foreign::definition_name(&name);
                match table::find(binder.snapshot, &name) {
                    Err(_) if binder.snapshot.definition(&defined).is_some() => {
                        _ = definitions.insert(defined)
                    }
                    Err(Error::UnknownTable { .. }) if if_exists => {}
                    found => _ = tables.insert(found?.id),
                }
            }
            let stored = tables.into_iter().map(|table| Change::DropTable { table });
            let defined = definitions.into_iter().map(|name| Change::Undefine { name });
            Ok(Command::Change(stored.chain(defined).collect()))
        }
        ast::Statement::CreateView(view) => {
            let name = binder.full_name(&object_name_to_table_reference(view.name.clone(), true)?);
            definitions::create_view(binder, &name, view, sql)
        }
        ast::Statement::Drop { object_type: ast::ObjectType::View, if_exists, names, .. } => {
            let view = |name| {
                Ok(definitions::view_name(
                    &binder.table_ref(&object_name_to_table_reference(name, true)?),
                ))
            };
            Ok(definitions::drop_all(
                binder,
                names.into_iter().map(view).collect::<Result<_>>()?,
                if_exists,
            ))
        }
        ast::Statement::CreateFunction(function) => {
            definitions::create_function(binder, function, sql)
        }
        ast::Statement::DropFunction(drop) => {
            let name = |function: &ast::FunctionDesc| {
                Ok(definitions::named(
                    binder,
                    DefinitionKind::Function,
                    &definitions::simple_name(&function.name)?,
                ))
            };
            Ok(definitions::drop_all(
                binder,
                drop.func_desc.iter().map(name).collect::<Result<_>>()?,
                drop.if_exists,
            ))
        }
        other => {
            let text = other.to_string();
            let is_keyword = |word: &&str| word.bytes().all(|byte| byte.is_ascii_uppercase());
            let keywords: Vec<&str> = text.split(' ').take_while(is_keyword).take(2).collect();
            Err(Error::unsupported(format!("the statement {}", keywords.join(" "))))
        }
    }
}

fn table_name(binder: Binder, name: ast::ObjectName) -> Result<TableRef> {
    Ok(binder.table_ref(&object_name_to_table_reference(name, true)?))
}

impl Binder<'_> {
    /// A table for rows of that schema. Its name is as SQL writes it: `sales` or `public."Sales"`.
    pub fn new_table(self, written: &str, schema: &Schema) -> Result<Command> {
        let name =
            self.full_name(&object_name_to_table_reference(parse::object_name(written)?, true)?);
        let columns =
            schema.fields().iter().map(|field| (field.name().as_str(), field.data_type()));
        let command = Command::CreateTable(tables::for_columns(self, name, columns)?);
        self.authorize(&command).map(|()| command)
    }
}
