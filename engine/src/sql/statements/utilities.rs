//! SQream's utilities for tables, which are called as `SELECT name(arguments)`.

use std::path::PathBuf;

use datafusion::arrow::datatypes::DataType;
use datafusion::sql::sqlparser::ast;
use penstock_storage::{Change, DefinitionKind, Shape};

use super::schemas;
use super::written::table_ddl;
use crate::plan::{Plan, TableRef, Value, types};
use crate::sql::{Binder, Command, definitions, foreign, parameters, syntax};
use crate::table::Chore;
use crate::{Error, Result};

/// Each with what it takes.
const UTILITIES: [(&str, &str); 13] = [
    ("get_ddl", "a table's name"),
    ("get_view_ddl", "a view's name"),
    ("get_function_ddl", "a function's name"),
    ("dump_database_ddl", "no arguments"),
    ("recompile_view", "a view's name"),
    ("is_table_exists", "a schema and a table"),
    ("is_view_exists", "a schema and a view"),
    ("swap_table_names", "a schema and two tables"),
    ("cleanup_chunks", "a schema and a table"),
    ("cleanup_extents", "a schema and a table"),
    ("rechunk", "a schema and a table"),
    ("backup_database", "a folder"),
    ("check_database", "no arguments"),
];

pub fn bind(binder: Binder, query: &ast::Query) -> Result<Option<Command>> {
    let Some((name, mut args)) = query.body.as_select().and_then(syntax::lone_call) else {
        return Ok(None);
    };
    let Some((_, usage)) = UTILITIES.iter().find(|(known, _)| *known == name) else {
        return Ok(None);
    };
    // SQream's last argument about letter case. A name is tried as it is, and then in lower case.
    args.pop_if(
        |last| matches!(last, ast::Expr::Value(it) if matches!(it.value, ast::Value::Boolean(_))),
    );
    let misused =
        || Error::invalid(format!("{} takes {usage}, as quoted text", name.to_uppercase()));
    let args: Vec<String> =
        args.iter().map(syntax::text_of).collect::<Option<_>>().ok_or_else(misused)?;
    let within = |schema: &str, table: &str| {
        let as_written =
            TableRef { schema: binder.schema_key(None, schema), name: table.to_owned() };
        let lowered = TableRef {
            schema: binder.schema_key(None, &schema.to_lowercase()),
            name: table.to_lowercase(),
        };
        let is_known = binder.stored_table(&as_written).is_ok()
            || definitions::view_text(binder, &as_written).is_ok();
        if is_known { as_written } else { lowered }
    };
    let written = |name: &str| {
        let name = super::table_name(binder, crate::sql::parse::object_name(name)?)?;
        binder.require_sight(&name).map(|()| name)
    };
    let answer = |data_type, value| {
        Command::Query(Plan::of_rows([(name.as_str(), &data_type)], vec![vec![value]]))
    };
    let ddl = |text: &str| {
        Command::Query(Plan::of_rows(
            [("ddl", &types::TEXT)],
            vec![vec![Value::Text(text.to_owned())]],
        ))
    };
    let is_so = |holds: bool| answer(DataType::Int32, Value::Int(holds.into()));
    let upkeep = |schema, table, chore| {
        Ok::<_, Error>(Command::Upkeep(binder.stored_table(&within(schema, table))?.id, chore))
    };
    let is_unbound = args.iter().any(|arg| parameters::is_unbound(arg));
    Ok(Some(match (name.as_str(), &args[..]) {
        _ if is_unbound && name.ends_with("_ddl") => ddl(""),
        _ if is_unbound && !name.starts_with("is_") => Command::Change(Vec::new()),
        ("get_ddl", [table]) => {
            let table = written(table)?;
            match foreign::find(binder, &table)? {
                Some(found) => ddl(&found.statement(&foreign::definition_name(&table), false)),
                None => ddl(&table_ddl(binder.stored_table(&table)?)?),
            }
        }
        ("get_view_ddl", [view]) => ddl(definitions::view_text(binder, &written(view)?)?),
        ("get_function_ddl", [function]) => {
            ddl(definitions::callable(binder, DefinitionKind::Function, &function.to_lowercase())?)
        }
        ("dump_database_ddl", []) => ddl(&dump(binder)?),
        ("recompile_view", [view]) => {
            let view = written(view)?;
            definitions::view_text(binder, &view)?;
            binder.all_rows(&view)?;
            Command::Change(Vec::new())
        }
        ("is_table_exists", [schema, table]) => {
            let table = within(schema, table);
            is_so(binder.sees(&table) && definitions::view_text(binder, &table).is_err())
        }
        ("is_view_exists", [schema, view]) => {
            let view = within(schema, view);
            is_so(binder.sees(&view) && definitions::view_text(binder, &view).is_ok())
        }
        ("swap_table_names", [schema, first, second]) => {
            let (first, second) = (
                binder.stored_table(&within(schema, first))?,
                binder.stored_table(&within(schema, second))?,
            );
            let renames = [(first, super::EXCERPT), (second, &first.name), (first, &second.name)];
            Command::Change(
                renames
                    .map(|(table, name)| Change::Redefine {
                        table: table.id,
                        shape: Shape { name: name.to_owned(), ..Shape::clone(table) },
                    })
                    .into(),
            )
        }
        ("cleanup_chunks", [schema, table]) => upkeep(schema, table, Chore::Purge)?,
        ("rechunk", [schema, table]) => upkeep(schema, table, Chore::Everything)?,
        // A file goes by itself, as soon as no statement reads it.
        ("cleanup_extents", [schema, table]) => {
            upkeep(schema, table, Chore::Purge).map(|_| Command::Change(Vec::new()))?
        }
        ("backup_database", [folder]) => Command::BackUp(PathBuf::from(folder)),
        ("check_database", []) => Command::Check,
        _ => return Err(misused()),
    }))
}

/// Statements that make the current database again, without its rows.
fn dump(binder: Binder) -> Result<String> {
    binder.authority.require_superuser("dump a database")?;
    let is_here = |key: &str| {
        schemas::split(key).0 == binder.database && !schemas::SYSTEM_SCHEMAS.contains(&key)
    };
    let own =
        schemas::all(binder.snapshot).filter(|key| is_here(key)).map(|key| schemas::split(key).1);
    let mut statements: Vec<String> = own
        .filter(|name| *name != schemas::PUBLIC)
        .map(|name| format!("create schema {};", super::quoted(name, '"')))
        .collect();
    for table in binder.snapshot.tables().filter(|table| is_here(&table.schema)) {
        statements.push(table_ddl(table)?);
    }
    use DefinitionKind::{ForeignTable, Function, View};
    let mut defined: Vec<_> = binder
        .snapshot
        .definitions()
        .filter(|(name, _)| {
            is_here(&name.schema) && matches!(name.kind, ForeignTable | Function | View)
        })
        .collect();
    // Each comes after those whose names its text has, as far as that can be.
    while !defined.is_empty() {
        let is_ready = |(own, text): &(&penstock_storage::DefinitionName, &String)| {
            let text = text.to_lowercase();
            let mentions = |name: &str| {
                text.split(|it: char| !it.is_alphanumeric() && it != '_')
                    .any(|word| word == name.to_lowercase())
            };
            defined.iter().all(|(other, _)| other == own || !mentions(&other.name))
        };
        let (name, text) = defined.remove(defined.iter().position(is_ready).unwrap_or(0));
        statements.push(match name.kind {
            ForeignTable => foreign::ForeignTable::stored(text)?.statement(name, false),
            _ => format!("{}\n;", text.trim().trim_end_matches(';')),
        });
    }
    Ok(statements.join("\n"))
}
