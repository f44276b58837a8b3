//! One table at one commit.

use std::collections::HashSet;
use std::sync::Arc;

use crate::chunk::NO_STATS;
use crate::{Chunk, ColumnDef, ColumnId, ColumnStats, Error, Misfit, TableId};

#[derive(Clone, Debug)]
pub struct Table {
    pub id: TableId,
    pub schema: String,
    pub name: String,
    pub columns: Vec<ColumnDef>,
    version: u64,
    rows: u64,
    /// In the order of `columns`.
    stats: Vec<ColumnStats>,
    /// The chunks in order, in groups that snapshots share. Each is at least twice as long as the
    /// next, so there are few to copy, and a chunk is regrouped a logarithmic number of times.
    groups: Vec<Arc<[Arc<Chunk>]>>,
}

impl Table {
    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// In the order they were committed. None is empty.
    pub fn chunks(&self) -> impl Iterator<Item = &Arc<Chunk>> + Clone {
        self.groups.iter().flat_map(|group| group.iter())
    }

    /// Merged over all chunks; empty for a column that the table does not have.
    pub fn stats(&self, column: ColumnId) -> &ColumnStats {
        let usual = column.0 as usize;
        let index = match self.columns.get(usual) {
            Some(def) if def.id == column => Some(usual),
            _ => self.columns.iter().position(|def| def.id == column),
        };
        index.map_or(&NO_STATS, |index| &self.stats[index])
    }

    /// The commit that last changed it.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub(super) fn new(
        id: TableId,
        schema: String,
        name: String,
        columns: Vec<ColumnDef>,
        version: u64,
    ) -> Result<Self, Error> {
        let (mut ids, mut names) = (HashSet::new(), HashSet::new());
        let mut defs = columns.iter();
        if let Some(def) = defs.find(|def| !ids.insert(def.id) || !names.insert(&def.name)) {
            return Err(Error::BadColumn { column: def.name.clone(), misfit: Misfit::Duplicate });
        }
        let stats = columns.iter().map(|def| ColumnStats {
            dictionary_len: def.column_type.is_bytes().then_some(0),
            ..ColumnStats::EMPTY
        });
        Ok(Self {
            id,
            schema,
            name,
            stats: stats.collect(),
            columns,
            version,
            rows: 0,
            groups: Vec::new(),
        })
    }

    pub(super) fn append(
        &mut self,
        mut chunks: Vec<Arc<Chunk>>,
        version: u64,
    ) -> Result<(), Error> {
        if let Some(chunk) = chunks.iter().find(|chunk| !chunk.fits(&self.columns)) {
            return Err(Error::ChunkMismatch {
                chunk: chunk.id,
                schema: self.schema.clone(),
                name: self.name.clone(),
            });
        }
        if chunks.is_empty() {
            return Ok(());
        }
        self.version = version;
        for chunk in &chunks {
            self.rows += u64::from(chunk.rows);
            for (stats, def) in self.stats.iter_mut().zip(&self.columns) {
                stats.merge(chunk.stats(def.id));
            }
        }
        while let Some(last) = self.groups.pop_if(|last| last.len() < 2 * chunks.len()) {
            chunks.splice(0..0, last.iter().cloned());
        }
        self.groups.push(chunks.into());
        Ok(())
    }
}
