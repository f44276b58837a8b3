//! ANALYZE, which MySQL and SingleStore write with TABLE and PostgreSQL without.

use datafusion::sql::sqlparser::tokenizer::Token;

use super::reader::Reader;
use super::schemas;
use crate::access::{Object, Right};
use crate::sql::{Binder, Command};
use crate::{Error, Result};

pub fn bind(binder: Binder, reader: &mut Reader) -> Result<Command> {
    reader.eat("VERBOSE");
    let names_tables =
        reader.eat("TABLE") || !matches!(reader.peek(0), Token::EOF | Token::SemiColon);
    let named = |reader: &mut Reader| {
        let name = binder.table_ref(&reader.table_name()?);
        let table = binder.require(Right::Own, &name).and_then(|()| binder.stored_table(&name))?;
        // Every column is analysed, so that all have the same rows in their samples.
        let columns = if reader.sees("(") { reader.column_names()? } else { Vec::new() };
        match columns.iter().find(|name| table.columns.iter().all(|it| it.name != **name)) {
            Some(column) => {
                Err(Error::invalid(format!("\"{}\" has no column \"{column}\"", name.name)))
            }
            None => Ok(table.id),
        }
    };
    let mut tables = if names_tables {
        reader.list(named)?
    } else {
        let own = binder.snapshot.tables().filter(|table| {
            table.is_temporary()
                || schemas::split(&table.schema).0 == binder.database
                    && binder.authority.has_any(&[], &Object::Table(table.id.0))
        });
        own.map(|table| table.id).collect()
    };
    tables.sort_unstable_by_key(|table| table.0);
    tables.dedup();
    reader.end().map(|()| Command::Analyze(tables))
}
