//! ALTER TABLE, and the statements for indexes, which are the same thing.

use std::sync::Arc;

use penstock_storage::{Change, ColumnDef, Scalar, Shape, Table};

use super::draft::{Draft, named_twice};
use super::reader::Reader;
use crate::access::Right;
use crate::plan::TableRef;
use crate::sql::{Binder, Command, convert, foreign};
use crate::table::{self, KeyKind, Options};
use crate::{Error, Result};

pub struct Alteration {
    pub table: Arc<Table>,
    pub shape: Shape,
    /// What must hold for it.
    pub changes: Vec<Change>,
    pub notices: Vec<String>,
}

fn altered(binder: Binder, table: &Arc<Table>, draft: Draft) -> Result<Command> {
    let (shape, notices) = draft.finish(binder)?;
    let changes = binder.schema_requirement(&shape.schema)?;
    Ok(Command::Alter(Alteration { table: table.clone(), shape, changes, notices }))
}

pub fn alter_table(binder: Binder, reader: &mut Reader) -> Result<Command> {
    let if_exists = reader.eat("IF EXISTS");
    let name = binder.table_ref(&reader.table_name()?);
    binder.require(Right::Own, &name)?;
    if foreign::find(binder, &name)?.is_some() {
        return Err(Error::unsupported(
            "ALTER of a foreign table (write CREATE OR REPLACE FOREIGN TABLE)",
        ));
    }
    let table = match table::find(binder.snapshot, &name) {
        Err(Error::UnknownTable { .. }) if if_exists => return Ok(Command::Change(Vec::new())),
        found => found?,
    };
    let mut draft = Draft::of(table)?;
    reader.list(|reader| action(binder, reader, table, &mut draft))?;
    reader.end()?;
    altered(binder, table, draft)
}

fn action(binder: Binder, reader: &mut Reader, table: &Table, draft: &mut Draft) -> Result<()> {
    let actions = [
        "ADD COLUMN",
        "ADD",
        "DROP CLUSTERING KEY",
        "DROP CONSTRAINT",
        "DROP INDEX",
        "DROP KEY",
        "DROP PRIMARY KEY",
        "DROP COLUMN",
        "DROP",
        "RENAME TO",
        "RENAME COLUMN",
        "RENAME",
        "CLUSTER BY",
        "SET SCHEMA",
        "ALTER COLUMN",
        "ALTER",
    ];
    match reader
        .eat_any(&actions)
        .ok_or_else(|| reader.unexpected("ADD, DROP, RENAME, ALTER or CLUSTER BY"))?
    {
        "ADD" if draft.read_key(reader)? => {}
        "ADD" | "ADD COLUMN" => {
            if reader.eat("IF NOT EXISTS")
                && reader.peek_name().is_some_and(|name| draft.column(&name).is_ok())
            {
                return Draft::new(TableRef::of(table)).read_column(reader).map(drop);
            }
            let column = draft.read_column(reader)?;
            let fill = fill(binder, table, draft, &column)?;
            draft.shape.fills.extend(fill.map(|value| (column.id, value)));
        }
        "DROP CLUSTERING KEY" => draft.cluster_by = Some(Vec::new()),
        "CLUSTER BY" => draft.cluster_by = Some(reader.column_names()?),
        "DROP PRIMARY KEY" => draft.options.keys.retain(|key| key.kind != KeyKind::Primary),
        "DROP CONSTRAINT" | "DROP INDEX" | "DROP KEY" => {
            let (if_exists, name) = (reader.eat("IF EXISTS"), reader.name()?);
            if draft.options.keys.extract_if(.., |key| key.name == name).count() == 0 && !if_exists
            {
                return Err(Error::invalid(format!(
                    "table \"{}\" has no key \"{name}\"",
                    table.name
                )));
            }
        }
        "DROP" | "DROP COLUMN" => {
            let (if_exists, name) = (reader.eat("IF EXISTS"), reader.name()?);
            let id = match draft.column(&name) {
                Err(_) if if_exists => return Ok(()),
                found => found?.id,
            };
            let Draft { shape, options, .. } = draft;
            shape.columns.retain(|column| column.id != id);
            shape.fills.retain(|(column, _)| *column != id);
            options.columns.remove(&id);
            options.keys.retain(|key| !key.columns.contains(&id));
            options.cluster_by.retain(|column| *column != id);
        }
        "RENAME TO" => draft.shape.name = reader.name()?,
        "RENAME" | "RENAME COLUMN" => {
            let (old, (), new) = (reader.name()?, reader.expect("TO")?, reader.name()?);
            if draft.column(&new).is_ok() {
                return Err(named_twice(&new));
            }
            draft.column(&old)?.name = new;
        }
        "SET SCHEMA" => {
            draft.shape.schema = binder.schema_key(None, &reader.name()?);
            if table.is_temporary() || draft.shape.is_temporary() {
                return Err(Error::invalid(
                    "a table cannot move into or out of the temporary schema",
                ));
            }
        }
        _ => alter_column(reader, draft)?,
    }
    Ok(())
}

/// What a new column holds in the rows that are there, or in those that others are adding. `None`
/// if it has no one value for them.
fn fill(
    binder: Binder,
    table: &Table,
    draft: &Draft,
    column: &ColumnDef,
) -> Result<Option<Option<Scalar>>> {
    let own = draft.options.column(column.id);
    let value = match &own.default {
        _ if own.identity.is_some() => None,
        Some(default) => convert::default_value(binder, default, column)?,
        None => Some(None),
    };
    match value {
        None if table.rows() > 0 => Err(Error::unsupported(
            "adding a column whose default differs from row to row, or an identity, to a table that has rows",
        )),
        Some(None) if table.rows() > 0 && !column.nullable => Err(Error::invalid(format!(
            "column \"{}\" is NOT NULL, so the table's rows need a DEFAULT for it",
            column.name
        ))),
        value => Ok(value),
    }
}

fn alter_column(reader: &mut Reader, draft: &mut Draft) -> Result<()> {
    let column = draft.column(&reader.name()?)?;
    let id = column.id;
    match reader.eat_any(&[
        "SET NOT NULL",
        "DROP NOT NULL",
        "SET DEFAULT",
        "DROP DEFAULT",
        "SET GENERATED ALWAYS",
        "SET GENERATED BY DEFAULT",
        "SET DATA TYPE",
        "TYPE",
    ]) {
        Some("SET NOT NULL") => column.nullable = false,
        Some("DROP NOT NULL") => {
            column.nullable = true;
            let is_primary =
                |key: &table::Key| key.kind == KeyKind::Primary && key.columns.contains(&id);
            if draft.options.keys.iter().any(is_primary) {
                return Err(Error::invalid("a column of the primary key must be NOT NULL"));
            }
        }
        Some(words @ ("SET DEFAULT" | "DROP DEFAULT")) => {
            let own = draft.options.columns.entry(id).or_default();
            own.default = (words == "SET DEFAULT").then(|| reader.expression_text()).transpose()?;
            (own.identity, own.is_always_generated) = (None, false);
        }
        Some(words @ ("SET GENERATED ALWAYS" | "SET GENERATED BY DEFAULT")) => {
            let own = draft.options.columns.get_mut(&id).filter(|own| own.identity.is_some());
            let own = own.ok_or_else(|| Error::invalid("only an identity column is GENERATED"))?;
            own.is_always_generated = words == "SET GENERATED ALWAYS";
        }
        Some(_) => return Err(Error::unsupported("changing a column's type")),
        None => return Err(reader.unexpected("SET or DROP, and DEFAULT or NOT NULL")),
    }
    Ok(())
}

pub fn create_index(binder: Binder, reader: &mut Reader, is_unique: bool) -> Result<Command> {
    let if_not_exists = reader.eat("IF NOT EXISTS");
    let name = (!reader.sees("ON")).then(|| reader.name()).transpose()?;
    reader.expect("ON")?;
    let table = table::find(binder.snapshot, &binder.table_ref(&reader.table_name()?))?;
    binder.require_on(Right::Own, table)?;
    let methods = ["USING BTREE", "USING HASH", "USING BRIN", "USING BLOOM"];
    let (_, columns, _) =
        (reader.eat_any(&methods), reader.column_names()?, reader.eat_any(&methods));
    reader.eat("NULLS DISTINCT");
    if reader.sees("WHERE") {
        return Err(Error::unsupported("a partial index"));
    }
    reader.end()?;
    let mut draft = Draft::of(table)?;
    if if_not_exists && draft.options.keys.iter().any(|key| Some(&key.name) == name.as_ref()) {
        return Ok(Command::Change(Vec::new()));
    }
    draft.add_key(
        name,
        if is_unique { KeyKind::Unique } else { KeyKind::Index },
        columns,
        is_unique,
    );
    altered(binder, table, draft)
}

pub fn drop_index(binder: Binder, reader: &mut Reader) -> Result<Command> {
    let if_exists = reader.eat("IF EXISTS");
    let written = reader.table_name()?;
    let name = binder.full_name(&written);
    let on =
        reader.eat("ON").then(|| reader.table_name()).transpose()?.map(|on| binder.table_ref(&on));
    reader.end()?;
    let mut owners = Vec::new();
    for table in binder.snapshot.tables() {
        let is_meant = match &on {
            Some(on) => *on == TableRef::of(table),
            None => {
                table.schema == name.schema || table.is_temporary() && written.schema().is_none()
            }
        };
        owners.extend(
            (is_meant && Options::of(table)?.keys.iter().any(|key| key.name == name.name))
                .then_some(table),
        );
    }
    match owners[..] {
        [table] => {
            let mut draft = Draft::of(table)?;
            draft.options.keys.retain(|key| key.name != name.name);
            altered(binder, table, draft)
        }
        [] if if_exists => Ok(Command::Change(Vec::new())),
        [] => Err(Error::invalid(format!("index \"{}\" does not exist", name.name))),
        _ => Err(Error::invalid(format!(
            "several tables have an index \"{}\"; add ON and the table",
            name.name
        ))),
    }
}
