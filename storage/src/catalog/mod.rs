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
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Weak};

pub use definition::{DefinitionKind, DefinitionName};
pub use table::{Shape, Table};

use crate::{Bitmap, Chunk, ChunkId, ColumnId, Error, Summary, TableId};

const RELATIONS: [DefinitionKind; 2] = [DefinitionKind::View, DefinitionKind::ForeignTable];

/// One step of a transaction. Steps apply in order, so `[DropTable, CreateTable]` replaces a table.
/// Most that name a table by its id fail with [`Error::TableGone`] once that is dropped.
#[derive(Clone, Debug)]
pub enum Change {
    /// Fails with [`Error::TableExists`].
    CreateTable {
        shape: Shape,
        chunks: Vec<Arc<Chunk>>,
    },
    DropTable {
        table: TableId,
    },
    /// Appends conflict with nothing but a shape that their rows do not fit.
    Append {
        table: TableId,
        chunks: Vec<Arc<Chunk>>,
    },
    /// Fails with [`Error::DefinitionExists`] unless it `replaces`, or with [`Error::TableExists`].
    Define {
        name: DefinitionName,
        text: String,
        replaces: bool,
    },
    /// Fails with [`Error::NoDefinition`], or for a schema with [`Error::SchemaInUse`].
    Undefine {
        name: DefinitionName,
    },
    /// Changes nothing, and fails with [`Error::NoDefinition`], also at the commit.
    Require {
        name: DefinitionName,
    },
    /// `shape` is a changed copy of the table's. Conflicts with another change of its shape.
    Redefine {
        table: TableId,
        shape: Shape,
    },
    /// Conflicts with whatever deletes one of the rows, or replaces its chunk.
    Delete {
        table: TableId,
        rows: Vec<(ChunkId, Bitmap)>,
    },
    /// Conflicts with whatever deletes from the `old` chunks, or replaces one.
    Replace {
        table: TableId,
        old: Vec<Arc<Chunk>>,
        chunks: Vec<Arc<Chunk>>,
    },
    /// Raises [`Table::count`] to `count`, or sets it if it `restarts`.
    Count {
        table: TableId,
        column: ColumnId,
        count: u64,
        restarts: bool,
    },
    /// Conflicts with nothing, and does nothing if the table is gone by then.
    Summarize {
        table: TableId,
        summary: Arc<Summary>,
    },
}

/// The database as of one commit. Its chunks stay readable for as long as it is held.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    version: u64,
    /// Sorted by schema and name.
    tables: Vec<Arc<Table>>,
    definitions: Arc<BTreeMap<DefinitionName, String>>,
}

/// Equal for two snapshots that have the same definitions and the same tables' shapes, whatever their rows.
#[derive(Debug)]
pub struct Names {
    definitions: Weak<BTreeMap<DefinitionName, String>>,
    shapes_hash: u64,
}

impl PartialEq for Names {
    fn eq(&self, other: &Names) -> bool {
        self.definitions.ptr_eq(&other.definitions) && self.shapes_hash == other.shapes_hash
    }
}

impl Snapshot {
    /// Only for a commit, since two transactions can give one table different shapes of one revision.
    pub fn names(&self) -> Names {
        let mut hasher = DefaultHasher::new();
        self.tables.iter().for_each(|table| (table.id, table.revision).hash(&mut hasher));
        Names { definitions: Arc::downgrade(&self.definitions), shapes_hash: hasher.finish() }
    }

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

    /// Those of one kind and schema whose names start with that of `start`, in order.
    pub fn definitions_starting(
        &self,
        start: DefinitionName,
    ) -> impl Iterator<Item = (&DefinitionName, &String)> {
        self.definitions.range(start.clone()..).take_while(move |(it, _)| {
            it.kind == start.kind && it.schema == start.schema && it.name.starts_with(&start.name)
        })
    }

    fn define(&mut self, name: DefinitionName, text: String) -> Result<(), Error> {
        if RELATIONS.contains(&name.kind) {
            self.check_free(&name.schema, &name.name)?;
        }
        match Arc::make_mut(&mut self.definitions).insert(name.clone(), text) {
            Some(_) => Err(Error::DefinitionExists { name }),
            None => Ok(()),
        }
    }

    fn undefine(&mut self, name: DefinitionName) -> Result<(), Error> {
        if name.kind == DefinitionKind::Schema {
            let tables = self.tables.iter().map(|table| (&table.schema, &table.name));
            let others = self.definitions.keys().map(|other| (&other.schema, &other.name));
            if let Some((_, held)) = tables.chain(others).find(|(schema, _)| **schema == name.name)
            {
                return Err(Error::SchemaInUse { held: held.clone(), name });
            }
        }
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

    /// Where a table of that name would stand, if nothing that shares tables' names has it.
    fn check_free(&self, schema: &str, name: &str) -> Result<usize, Error> {
        let named =
            |kind| DefinitionName { kind, schema: schema.to_owned(), name: name.to_owned() };
        if let Some(name) =
            RELATIONS.map(named).into_iter().find(|it| self.definitions.contains_key(it))
        {
            return Err(Error::DefinitionExists { name });
        }
        let taken = || Error::TableExists { schema: schema.to_owned(), name: name.to_owned() };
        self.search(schema, name).err().ok_or_else(taken)
    }

    pub(crate) fn insert(&mut self, table: Arc<Table>) -> Result<(), Error> {
        let position = self.check_free(&table.schema, &table.name)?;
        self.tables.insert(position, table);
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
