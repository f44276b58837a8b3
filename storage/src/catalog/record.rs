//! What the log's records say, and the state that they add up to.
//!
//! Invariant: a commit and its replay change the state through the one function,
//! [`Catalog::apply`], so what is recovered is what was committed.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Change, DefinitionName, Snapshot, Table};
use crate::chunk::{ChunkRecord, State};
use crate::folder::Folder;
use crate::{Chunk, ChunkId, ColumnDef, Error, TableId};

/// A variant's position is its stored tag: add new ones at the end.
#[derive(Serialize, Deserialize)]
pub(crate) enum Record {
    /// The whole state, with the edits that build each table or definition, and its version.
    Checkpoint {
        version: u64,
        counters: Counters,
        objects: Vec<(u64, Vec<Edit<Arc<ChunkRecord>>>)>,
    },
    Commit {
        version: u64,
        edits: Vec<Edit<Arc<ChunkRecord>>>,
    },
    StatementIds {
        last: u64,
    },
}

/// A [`Change`] with its ids settled. `C` is a chunk, live or as stored.
///
/// A variant's position is its stored tag: add new ones at the end.
#[derive(Serialize, Deserialize)]
pub(crate) enum Edit<C> {
    CreateTable { table: TableId, schema: String, name: String, columns: Vec<ColumnDef> },
    DropTable { table: TableId },
    Append { table: TableId, chunks: Vec<C> },
    Define { name: DefinitionName, text: String },
    Undefine { name: DefinitionName },
}

impl<C> Edit<C> {
    fn map<D>(&self, convert: impl Fn(&C) -> D) -> Edit<D> {
        match self {
            Self::CreateTable { table, schema, name, columns } => Edit::CreateTable {
                table: *table,
                schema: schema.clone(),
                name: name.clone(),
                columns: columns.clone(),
            },
            Self::DropTable { table } => Edit::DropTable { table: *table },
            Self::Define { name, text } => Edit::Define { name: name.clone(), text: text.clone() },
            Self::Undefine { name } => Edit::Undefine { name: name.clone() },
            Self::Append { table, chunks } => {
                Edit::Append { table: *table, chunks: chunks.iter().map(convert).collect() }
            }
        }
    }
}

/// The highest ids ever used, which outlive the things they named.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Counters {
    table: u64,
    chunk: u64,
    pub statement: u64,
}

/// All that the log holds.
#[derive(Clone, Default)]
pub(crate) struct Catalog {
    pub snapshot: Arc<Snapshot>,
    pub counters: Counters,
}

/// A commit that has been checked, and is not yet durable.
pub(crate) struct Prepared {
    pub catalog: Catalog,
    pub record: Record,
    pub dropped: Vec<Arc<Table>>,
}

impl Catalog {
    pub fn last_chunk_id(&self) -> ChunkId {
        ChunkId(self.counters.chunk)
    }

    pub fn prepare(&self, changes: Vec<Change>) -> Result<Prepared, Error> {
        let mut catalog = self.clone();
        let version = self.snapshot.version + 1;
        Arc::make_mut(&mut catalog.snapshot).version = version;
        let (mut edits, mut dropped) = (Vec::new(), Vec::new());
        for change in changes {
            for edit in catalog.settle(change) {
                edits.push(edit.map(|chunk| chunk.record.clone()));
                dropped.extend(catalog.apply(edit, version)?);
            }
        }
        Ok(Prepared { catalog, record: Record::Commit { version, edits }, dropped })
    }

    fn settle(&self, change: Change) -> Vec<Edit<Arc<Chunk>>> {
        let append = |table, mut chunks: Vec<Arc<Chunk>>| {
            chunks.retain(|chunk| chunk.rows > 0);
            Edit::Append { table, chunks }
        };
        match change {
            Change::CreateTable { schema, name, columns, chunks } => {
                let table = TableId(self.counters.table + 1);
                let create = Edit::CreateTable { table, schema, name, columns };
                vec![create, append(table, chunks)]
            }
            Change::DropTable { table } => vec![Edit::DropTable { table }],
            Change::Append { table, chunks } => vec![append(table, chunks)],
            Change::Define { name, text, replaces } => {
                let is_replaced = replaces && self.snapshot.definition(&name).is_some();
                let undefine = is_replaced.then(|| Edit::Undefine { name: name.clone() });
                undefine.into_iter().chain([Edit::Define { name, text }]).collect()
            }
            Change::Undefine { name } => vec![Edit::Undefine { name }],
        }
    }

    /// Returns the table that the edit dropped, if any.
    fn apply(&mut self, edit: Edit<Arc<Chunk>>, version: u64) -> Result<Option<Arc<Table>>, Error> {
        let snapshot = Arc::make_mut(&mut self.snapshot);
        match edit {
            Edit::CreateTable { table, schema, name, columns } => {
                self.counters.table = self.counters.table.max(table.0);
                snapshot.insert(Table::new(table, schema, name, columns, version)?)?;
            }
            Edit::DropTable { table } => return snapshot.remove(table).map(Some),
            Edit::Define { name, text } => snapshot.define(name, text)?,
            Edit::Undefine { name } => snapshot.undefine(name)?,
            Edit::Append { table, chunks } => {
                let ids = chunks.iter().map(|chunk| chunk.id.0);
                self.counters.chunk = ids.fold(self.counters.chunk, u64::max);
                snapshot.table_mut(table)?.append(chunks, version)?;
            }
        }
        Ok(None)
    }

    /// `None` if the record cannot follow those before it.
    pub fn replay(&mut self, record: Record, folder: &Arc<Folder>) -> Option<()> {
        let (version, batches) = match record {
            Record::Checkpoint { version, counters, objects } => {
                *self = Self { counters, ..Self::default() };
                (version, objects)
            }
            Record::Commit { version, edits } => {
                (version.checked_sub(1)? == self.snapshot.version).then_some(())?;
                (version, vec![(version, edits)])
            }
            Record::StatementIds { last } => {
                self.counters.statement = last;
                return Some(());
            }
        };
        Arc::make_mut(&mut self.snapshot).version = version;
        // Even a chunk that a later record drops stays `Committed`: no file may go before the
        // whole log has proved sound.
        let revive = |record: &Arc<ChunkRecord>| {
            Arc::new(Chunk::new(record.clone(), folder, State::Committed))
        };
        for (version, edits) in batches {
            for edit in edits {
                self.apply(edit.map(revive), version).ok()?;
            }
        }
        Some(())
    }

    pub fn checkpoint(&self) -> Record {
        let tables = self.snapshot.tables().map(|table| {
            let create = Edit::CreateTable {
                table: table.id,
                schema: table.schema.clone(),
                name: table.name.clone(),
                columns: table.columns.clone(),
            };
            let append = Edit::Append {
                table: table.id,
                chunks: table.chunks().map(|chunk| chunk.record.clone()).collect(),
            };
            (table.version(), vec![create, append])
        });
        let definitions = self.snapshot.definitions().map(|(name, text)| {
            (self.snapshot.version, vec![Edit::Define { name: name.clone(), text: text.clone() }])
        });
        Record::Checkpoint {
            version: self.snapshot.version,
            counters: self.counters,
            objects: tables.chain(definitions).collect(),
        }
    }
}
