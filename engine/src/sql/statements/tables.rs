//! CREATE TABLE and TRUNCATE.

use datafusion::common::TableReference;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use penstock_storage::{Change, Shape};

use super::draft::Draft;
use super::reader::Reader;
use crate::plan::{Plan, TableRef};
use crate::sql::{Binder, Command, foreign};
use crate::table::{self, Options};
use crate::{Error, Result};

pub struct NewTable {
    pub shape: Shape,
    /// Its rows, if it is CREATE TABLE AS.
    pub plan: Option<Plan>,
    /// What must be done or hold before it is made.
    pub changes: Vec<Change>,
    pub notices: Vec<String>,
}

/// The words that may stand between CREATE and TABLE.
pub const KINDS: [&str; 7] =
    ["GLOBAL", "LOCAL", "TEMPORARY", "TEMP", "ROWSTORE", "COLUMNSTORE", "REFERENCE"];

pub fn create(
    binder: Binder,
    reader: &mut Reader,
    or_replace: bool,
    kinds: &[&str],
) -> Result<Command> {
    let if_not_exists = reader.eat("IF NOT EXISTS");
    let name = match (reader.table_name()?, kinds.iter().any(|kind| kind.starts_with("TEMP"))) {
        (TableReference::Bare { table }, true) => TableRef::temporary(&table),
        (_, true) => return Err(Error::invalid("a temporary table's name takes no schema")),
        (name, false) => binder.full_name(&name),
    };
    let mut changes = binder.schema_requirement(&name.schema)?;
    let old = binder.snapshot.table(&name.schema, &name.name);
    let defined = foreign::definition_name(&name);
    match binder.snapshot.definition(&defined) {
        Some(_) if if_not_exists => return Ok(Command::Change(Vec::new())),
        Some(_) if or_replace => changes.push(Change::Undefine { name: defined }),
        _ => {}
    }
    let mut draft = Draft::new(name);
    kinds
        .iter()
        .filter(|kind| ["ROWSTORE", "REFERENCE"].contains(kind))
        .for_each(|kind| draft.note_no_effect(kind));

    let mut names = Vec::new();
    if reader.sees("(") && matches!(reader.peek(2), Token::Comma | Token::RParen) {
        names = reader.column_names()?;
    } else if reader.eat("(") {
        reader.list(|reader| match reader.eat("LIKE") {
            true => copy_columns(binder, reader, &mut draft),
            false if draft.read_key(reader)? => Ok(()),
            false => draft.read_column(reader).map(drop),
        })?;
        reader.expect(")")?;
    } else if reader.eat("LIKE") {
        copy_columns(binder, reader, &mut draft)?;
    }
    if reader.eat_any(&["CLUSTER BY", "SORT KEY"]).is_some() {
        draft.cluster_by = Some(reader.column_names()?);
    }
    let query = reader.eat("AS").then(|| reader.parse(Parser::parse_query)).transpose()?;
    reader.end()?;
    match old {
        Some(_) if if_not_exists => return Ok(Command::Change(Vec::new())),
        Some(old) if or_replace => changes.push(Change::DropTable { table: old.id }),
        Some(old) => {
            let (schema, name) = (old.schema.clone(), old.name.clone());
            return Err(penstock_storage::Error::TableExists { schema, name }.into());
        }
        None => {}
    }
    if query.is_some() && !draft.shape.columns.is_empty() {
        return Err(Error::unsupported("CREATE TABLE AS with its columns' types"));
    }
    let plan = query.map(|query| binder.query(query, None)).transpose()?;
    let columns = plan.as_ref().map_or(&[][..], |plan| &plan.columns);
    if names.len() > columns.len() {
        return Err(Error::invalid(format!(
            "column \"{}\" needs a type, or a value in a query",
            names[columns.len()]
        )));
    }
    for (position, column) in columns.iter().enumerate() {
        draft.add_column_for(names.get(position).unwrap_or(&column.name), &column.data_type)?;
    }
    let (shape, notices) = draft.finish(binder)?;
    Ok(Command::CreateTable(NewTable { shape, plan, changes, notices }))
}

/// A table that holds values of these names and types.
pub fn for_columns<'a>(
    binder: Binder,
    name: TableRef,
    columns: impl IntoIterator<Item = (&'a str, &'a datafusion::arrow::datatypes::DataType)>,
) -> Result<NewTable> {
    if binder.snapshot.table(&name.schema, &name.name).is_some() {
        return Err(
            penstock_storage::Error::TableExists { schema: name.schema, name: name.name }.into()
        );
    }
    let (changes, mut draft) = (binder.schema_requirement(&name.schema)?, Draft::new(name));
    columns
        .into_iter()
        .try_for_each(|(name, data_type)| draft.add_column_for(name, data_type).map(drop))?;
    let (shape, notices) = draft.finish(binder)?;
    Ok(NewTable { shape, plan: None, changes, notices })
}

/// What follows LIKE. Keys and clustering are not copied.
fn copy_columns(binder: Binder, reader: &mut Reader, draft: &mut Draft) -> Result<()> {
    let name = binder.table_ref(&reader.table_name()?);
    binder.require_sight(&name)?;
    reader.eat_any(&["INCLUDE PERMISSIONS", "INCLUDING DEFAULTS"]);
    let Some(source) = binder.snapshot.table(&name.schema, &name.name) else {
        let plan = binder.all_rows(&name)?;
        return plan.columns.iter().try_for_each(|column| {
            draft.add_column_for(&column.name, &column.data_type).map(drop)
        });
    };
    let options = Options::of(source)?;
    for column in &source.columns {
        let copy = draft.add_column(column.name.clone(), column.column_type)?;
        copy.nullable = column.nullable;
        let id = copy.id;
        draft.options.columns.extend(options.columns.get(&column.id).map(|own| (id, own.clone())));
    }
    Ok(())
}

pub fn truncate(binder: Binder, reader: &mut Reader) -> Result<Command> {
    reader.eat("TABLE");
    let mut names = reader.list(|reader| Ok(binder.table_ref(&reader.table_name()?)))?;
    let restarts =
        reader.eat_any(&["RESTART IDENTITY", "CONTINUE IDENTITY"]) == Some("RESTART IDENTITY");
    reader.eat_any(&["CASCADE", "RESTRICT"]);
    reader.end()?;
    names.sort_by_cached_key(TableRef::to_string);
    names.dedup();
    let mut changes = Vec::new();
    for name in names {
        let stored = table::find(binder.snapshot, &name)?;
        let (table, old) = (stored.id, stored.chunks().cloned().collect());
        changes.push(Change::Replace { table, old, chunks: Vec::new() });
        let restarted = Options::of(stored)?
            .columns
            .into_iter()
            .filter(|(_, own)| restarts && own.identity.is_some());
        changes.extend(restarted.map(|(column, _)| Change::Count {
            table,
            column,
            count: 0,
            restarts,
        }));
    }
    Ok(Command::Change(changes))
}
