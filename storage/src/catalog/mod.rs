//! The catalog: the tables, and the chunks that make up each, at one commit.
//!
//! A commit changes a copy of the newest [`Snapshot`]. The copy shares every table that it leaves
//! alone, and the chunks of those it changes. [`record`] turns changes into bytes and back, and
//! [`log`] keeps those bytes.

mod definition;
pub(crate) mod log;
pub(crate) mod record;
mod table;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use definition::{DefinitionKind, DefinitionName};
pub use table::Table;

use crate::{Chunk, ColumnDef, Error, TableId};

/// One step of a commit. Steps apply in order, so `[DropTable, CreateTable]` replaces a table.
#[derive(Clone, Debug)]
pub enum Change {
    /// Fails with [`Error::TableExists`].
    CreateTable { schema: String, name: String, columns: Vec<ColumnDef>, chunks: Vec<Arc<Chunk>> },
    /// Fails with [`Error::TableGone`].
    DropTable { table: TableId },
    /// Fails with [`Error::TableGone`]. Appends never conflict with each other.
    Append { table: TableId, chunks: Vec<Arc<Chunk>> },
    /// Fails with [`Error::DefinitionExists`] unless it `replaces`, or with [`Error::TableExists`].
    Define { name: DefinitionName, text: String, replaces: bool },
    /// Fails with [`Error::NoDefinition`].
    Undefine { name: DefinitionName },
}

impl Change {
    /// The chunks that it adds.
    pub fn chunks(&self) -> &[Arc<Chunk>] {
        match self {
            Self::CreateTable { chunks, .. } | Self::Append { chunks, .. } => chunks,
            Self::DropTable { .. } | Self::Define { .. } | Self::Undefine { .. } => &[],
        }
    }
}

/// The database as of one commit. Its chunks stay readable for as long as it is held.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    version: u64,
    /// Sorted by schema and name.
    tables: Vec<Arc<Table>>,
    definitions: Arc<BTreeMap<DefinitionName, String>>,
}

impl Snapshot {
    /// How many commits there have been.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn table(&self, schema: &str, name: &str) -> Option<&Arc<Table>> {
        Some(&self.tables[self.search(schema, name).ok()?])
    }

    pub fn table_by_id(&self, table: TableId) -> Option<&Arc<Table>> {
        Some(&self.tables[self.position(table).ok()?])
    }

    /// In order of schema and name.
    pub fn tables(&self) -> impl ExactSizeIterator<Item = &Arc<Table>> {
        self.tables.iter()
    }

    pub fn definition(&self, name: &DefinitionName) -> Option<&str> {
        self.definitions.get(name).map(String::as_str)
    }

    /// In order of kind, schema and name.
    pub fn definitions(&self) -> impl Iterator<Item = (&DefinitionName, &String)> {
        self.definitions.iter()
    }

    fn define(&mut self, name: DefinitionName, text: String) -> Result<(), Error> {
        if name.kind == DefinitionKind::View && self.table(&name.schema, &name.name).is_some() {
            return Err(Error::TableExists { schema: name.schema, name: name.name });
        }
        match Arc::make_mut(&mut self.definitions).insert(name.clone(), text) {
            Some(_) => Err(Error::DefinitionExists { name }),
            None => Ok(()),
        }
    }

    fn undefine(&mut self, name: DefinitionName) -> Result<(), Error> {
        Arc::make_mut(&mut self.definitions)
            .remove(&name)
            .map(drop)
            .ok_or(Error::NoDefinition { name })
    }

    fn search(&self, schema: &str, name: &str) -> Result<usize, usize> {
        self.tables.binary_search_by_key(&(schema, name), |table| (&table.schema, &table.name))
    }

    fn position(&self, table: TableId) -> Result<usize, Error> {
        let position = self.tables.iter().position(|other| other.id == table);
        position.ok_or(Error::TableGone { table })
    }

    fn insert(&mut self, table: Table) -> Result<(), Error> {
        let (schema, name) = (table.schema.clone(), table.name.clone());
        let view = DefinitionName { kind: DefinitionKind::View, schema, name };
        if self.definitions.contains_key(&view) {
            return Err(Error::DefinitionExists { name: view });
        }
        let Err(position) = self.search(&table.schema, &table.name) else {
            let Table { schema, name, .. } = table;
            return Err(Error::TableExists { schema, name });
        };
        self.tables.insert(position, Arc::new(table));
        Ok(())
    }

    fn remove(&mut self, table: TableId) -> Result<Arc<Table>, Error> {
        Ok(self.tables.remove(self.position(table)?))
    }

    fn table_mut(&mut self, table: TableId) -> Result<&mut Table, Error> {
        let position = self.position(table)?;
        Ok(Arc::make_mut(&mut self.tables[position]))
    }
}
