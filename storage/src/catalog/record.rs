//! What the log's records say, and the state that they add up to.
//!
//! Invariant: a transaction, its commit and its replay change a snapshot through the one function,
//! [`Snapshot::apply`], so what is recovered is what was committed.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{DefinitionName, Shape, Snapshot, Table};
use crate::chunk::{ChunkRecord, State};
use crate::folder::Folder;
use crate::overlay::RowSet;
use crate::{Chunk, ChunkId, ColumnDef, ColumnId, Error, Summary, TableId};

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

/// A [`super::Change`] with its ids settled. `C` is a chunk, live or as stored.
///
/// A variant's position is its stored tag: add new ones at the end.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Edit<C> {
    CreateTable { table: TableId, schema: String, name: String, columns: Vec<ColumnDef> },
    DropTable { table: TableId },
    Append { table: TableId, chunks: Vec<C> },
    Define { name: DefinitionName, text: String },
    Undefine { name: DefinitionName },
    Redefine { table: TableId, shape: Shape },
    Delete { table: TableId, rows: Vec<(ChunkId, RowSet)> },
    Replace { table: TableId, old: Vec<(ChunkId, u32)>, chunks: Vec<C> },
    Count { table: TableId, column: ColumnId, count: u64, restarts: bool },
    Summarize { table: TableId, summary: Arc<Summary>, churn: u64 },
}

impl<C> Edit<C> {
    pub fn map<D>(&self, convert: impl Fn(&C) -> D) -> Edit<D> {
        let chunks = self.chunks().iter().map(convert).collect();
        match *self {
            Self::CreateTable { table, ref schema, ref name, ref columns } => Edit::CreateTable {
                table,
                schema: schema.clone(),
                name: name.clone(),
                columns: columns.clone(),
            },
            Self::DropTable { table } => Edit::DropTable { table },
            Self::Append { table, .. } => Edit::Append { table, chunks },
            Self::Define { ref name, ref text } => {
                Edit::Define { name: name.clone(), text: text.clone() }
            }
            Self::Undefine { ref name } => Edit::Undefine { name: name.clone() },
            Self::Redefine { table, ref shape } => Edit::Redefine { table, shape: shape.clone() },
            Self::Delete { table, ref rows } => Edit::Delete { table, rows: rows.clone() },
            Self::Replace { table, ref old, .. } => {
                Edit::Replace { table, old: old.clone(), chunks }
            }
            Self::Count { table, column, count, restarts } => {
                Edit::Count { table, column, count, restarts }
            }
            Self::Summarize { table, ref summary, churn } => {
                Edit::Summarize { table, summary: summary.clone(), churn }
            }
        }
    }

    /// The chunks that it adds.
    pub fn chunks(&self) -> &[C] {
        match self {
            Self::Append { chunks, .. } | Self::Replace { chunks, .. } => chunks,
            _ => &[],
        }
    }

    pub fn table(&self) -> Option<TableId> {
        match *self {
            Self::Define { .. } | Self::Undefine { .. } => None,
            Self::CreateTable { table, .. }
            | Self::DropTable { table }
            | Self::Append { table, .. }
            | Self::Redefine { table, .. }
            | Self::Delete { table, .. }
            | Self::Replace { table, .. }
            | Self::Summarize { table, .. }
            | Self::Count { table, .. } => Some(table),
        }
    }

    /// The edits that make an empty table.
    pub fn creating(table: TableId, shape: &Shape) -> Vec<Self> {
        let Shape { schema, name, columns, .. } = shape.clone();
        let is_plain = *shape == Shape::new(schema.clone(), name.clone(), columns.clone());
        let redefine = || Self::Redefine {
            table,
            shape: Shape { revision: shape.revision.max(1), ..shape.clone() },
        };
        [Self::CreateTable { table, schema, name, columns }]
            .into_iter()
            .chain((!is_plain).then(redefine))
            .collect()
    }
}

impl Snapshot {
    /// Returns the chunks that the edit took out. After an error the snapshot is of no use.
    pub(crate) fn apply(
        &mut self,
        edit: Edit<Arc<Chunk>>,
        version: u64,
    ) -> Result<Vec<Arc<Chunk>>, Error> {
        let live_rows = |table: &Table| table.rows() - table.deleted_rows();
        let before = edit.table().and_then(|id| Some((id, live_rows(self.table_by_id(id)?))));
        let taken_out = self.edit(edit, version)?;
        if let Some((id, before)) = before
            && let Ok(table) = self.table_mut(id)
        {
            table.count_changes(before.abs_diff(live_rows(table)));
        }
        Ok(taken_out)
    }

    fn edit(&mut self, edit: Edit<Arc<Chunk>>, version: u64) -> Result<Vec<Arc<Chunk>>, Error> {
        match edit {
            Edit::Summarize { table, summary, churn } => {
                if let Ok(table) = self.table_mut(table) {
                    table.summarize(summary, churn);
                }
            }
            Edit::CreateTable { table, schema, name, columns } => {
                self.insert(Arc::new(Table::new(
                    table,
                    Shape::new(schema, name, columns),
                    version,
                )?))?;
            }
            Edit::DropTable { table } => {
                return Ok(self.remove(table)?.chunks().cloned().collect());
            }
            Edit::Append { table, chunks } => self.table_mut(table)?.append(chunks, version)?,
            Edit::Define { name, text } => self.define(name, text)?,
            Edit::Undefine { name } => self.undefine(name)?,
            Edit::Redefine { table, shape } => {
                let mut table = self.remove(table)?;
                Arc::make_mut(&mut table).redefine(shape, version)?;
                self.insert(table)?;
            }
            Edit::Delete { table, rows } => return self.table_mut(table)?.delete(&rows, version),
            Edit::Replace { table, old, chunks } => {
                return self.table_mut(table)?.replace(&old, chunks, version);
            }
            Edit::Count { table, column, count, restarts } => {
                let table = self.table_mut(table)?;
                table.set_count(
                    column,
                    if restarts { count } else { count.max(table.count(column)) },
                );
            }
        }
        Ok(Vec::new())
    }
}

/// The highest ids ever used, which outlive the things they named.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Counters {
    pub table: u64,
    pub chunk: u64,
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
    pub dropped: Vec<Arc<Chunk>>,
}

impl Catalog {
    pub fn prepare(&self, edits: &[Edit<Arc<Chunk>>]) -> Result<Prepared, Error> {
        let (mut catalog, mut dropped) = (self.clone(), Vec::new());
        let version = self.snapshot.version + 1;
        Arc::make_mut(&mut catalog.snapshot).version = version;
        for edit in edits {
            dropped.extend(catalog.apply(edit.map(Arc::clone), version)?);
        }
        let edits = edits.iter().map(|edit| edit.map(|chunk| chunk.record.clone())).collect();
        Ok(Prepared { catalog, record: Record::Commit { version, edits }, dropped })
    }

    fn apply(&mut self, edit: Edit<Arc<Chunk>>, version: u64) -> Result<Vec<Arc<Chunk>>, Error> {
        self.counters.table = self.counters.table.max(edit.table().map_or(0, |table| table.0));
        let ids = edit.chunks().iter().map(|chunk| chunk.id.0);
        self.counters.chunk = ids.fold(self.counters.chunk, u64::max);
        Arc::make_mut(&mut self.snapshot).apply(edit, version)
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
        let tables = self.snapshot.tables().map(|stored| {
            let (table, mut edits) = (stored.id, Edit::creating(stored.id, stored));
            edits.push(Edit::Append {
                table,
                chunks: stored.chunks().map(|chunk| chunk.record.clone()).collect(),
            });
            let deleted =
                stored.chunks().filter_map(|chunk| Some((chunk.id, RowSet::of(chunk.deleted()?))));
            edits.extend(
                (stored.deleted_rows() > 0)
                    .then(|| Edit::Delete { table, rows: deleted.collect() }),
            );
            let count = |&(column, count): &_| Edit::Count { table, column, count, restarts: true };
            edits.extend(stored.counts().iter().map(count));
            edits.extend(stored.summary().map(|summary| Edit::Summarize {
                table,
                summary: summary.clone(),
                churn: stored.churn(),
            }));
            (stored.version(), edits)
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
