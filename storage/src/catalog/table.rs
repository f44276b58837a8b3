//! One table at one commit.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::chunk::{NO_STATS, fresh_id};
use crate::overlay::{LIVE_STATS, RowSet};
use crate::{
    Chunk, ChunkId, ColumnDef, ColumnId, ColumnStats, Error, Misfit, Scalar, Summary,
    TEMPORARY_SCHEMA, TableId,
};

/// All that defines a table, apart from its rows. The order of the fields is part of the format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub schema: String,
    pub name: String,
    pub columns: Vec<ColumnDef>,
    /// What an added column holds in the chunks that were written without it. `None` is NULL.
    pub fills: Vec<(ColumnId, Option<Scalar>)>,
    /// Above every id that a column has had.
    pub next_column: u32,
    /// What the engine keeps with the table, and storage does not read.
    pub options: String,
    /// Grows with each change, by which two that start from one shape find each other.
    pub revision: u32,
}

/// Reads as its [`Shape`] too.
#[derive(Clone, Debug)]
pub struct Table {
    pub id: TableId,
    shape: Arc<Shape>,
    /// How many values each identity column has handed out.
    counts: Vec<(ColumnId, u64)>,
    version: u64,
    stamp: u64,
    rows: u64,
    deleted_rows: u64,
    churn: u64,
    summary: Option<Arc<Summary>>,
    /// In the order of `columns`.
    stats: Arc<Vec<ColumnStats>>,
    /// The chunks in order, in groups that snapshots share. Each is at least twice as long as the
    /// next, so there are few to copy, and a chunk is regrouped a logarithmic number of times.
    groups: Vec<Arc<[Arc<Chunk>]>>,
}

impl std::ops::Deref for Table {
    type Target = Shape;

    fn deref(&self) -> &Shape {
        &self.shape
    }
}

impl Shape {
    pub fn new(schema: String, name: String, columns: Vec<ColumnDef>) -> Shape {
        let next_column = columns.iter().map(|def| def.id.0.saturating_add(1)).max().unwrap_or(0);
        Shape { schema, name, columns, next_column, ..Shape::default() }
    }

    pub fn is_temporary(&self) -> bool {
        self.schema == TEMPORARY_SCHEMA
    }

    fn check(&self) -> Result<(), Error> {
        let (mut ids, mut names) = (HashSet::new(), HashSet::new());
        let is_taken = |def: &&ColumnDef| {
            !def.id.is_own() || !ids.insert(def.id) || !names.insert(def.name.clone())
        };
        match self.columns.iter().find(is_taken) {
            Some(def) => {
                Err(Error::BadColumn { column: def.name.clone(), misfit: Misfit::Duplicate })
            }
            None => Ok(()),
        }
    }
}

impl Table {
    /// In all its chunks, deleted ones included. Row ids count these.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    pub fn deleted_rows(&self) -> u64 {
        self.deleted_rows
    }

    /// In order. Each has a row that is not deleted.
    pub fn chunks(&self) -> impl Iterator<Item = &Arc<Chunk>> + Clone {
        self.groups.iter().flat_map(|group| group.iter())
    }

    /// Merged over all chunks, deleted rows included; empty for a column that it does not have.
    pub fn stats(&self, column: ColumnId) -> &ColumnStats {
        let usual = column.0 as usize;
        let index = match self.columns.get(usual) {
            _ if column == ColumnId::LIVE => return &LIVE_STATS,
            Some(def) if def.id == column => Some(usual),
            _ => self.columns.iter().position(|def| def.id == column),
        };
        index.map_or(&NO_STATS, |index| &self.stats[index])
    }

    /// The commit that last changed it.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// Names its columns and its list of chunks within this process, committed or not, so it can
    /// key a cache. Deleting some of a chunk's rows leaves it as it is.
    pub fn stamp(&self) -> u64 {
        self.stamp
    }

    /// How many values an identity column has handed out.
    pub fn count(&self, column: ColumnId) -> u64 {
        self.counts.iter().find(|(known, _)| *known == column).map_or(0, |(_, count)| *count)
    }

    pub fn summary(&self) -> Option<&Arc<Summary>> {
        self.summary.as_ref()
    }

    /// Grows by one with each row that is added or deleted.
    pub fn churn(&self) -> u64 {
        self.churn
    }

    /// How many rows have been added or deleted since its summary was made, or ever.
    pub fn changed_rows(&self) -> u64 {
        self.churn - self.summary.as_ref().map_or(0, |summary| summary.churn)
    }

    pub(super) fn count_changes(&mut self, rows: u64) {
        self.churn += rows;
        // An emptied table keeps none of its old values.
        self.summary.take_if(|_| self.rows == 0);
    }

    pub(super) fn summarize(&mut self, summary: Arc<Summary>, churn: u64) {
        (self.churn, self.summary) = (self.churn.max(churn), Some(summary));
    }

    pub(super) fn counts(&self) -> &[(ColumnId, u64)] {
        &self.counts
    }

    pub(super) fn set_count(&mut self, column: ColumnId, count: u64) {
        self.counts.retain(|(known, _)| *known != column);
        self.counts.push((column, count));
    }

    pub(crate) fn new(id: TableId, shape: Shape, version: u64) -> Result<Self, Error> {
        shape.check()?;
        let (counts, stats, groups) = Default::default();
        let shape = Arc::new(shape);
        let mut table = Self {
            id,
            shape,
            counts,
            version,
            stamp: 0,
            rows: 0,
            deleted_rows: 0,
            churn: 0,
            summary: None,
            stats,
            groups,
        };
        table.rebuild(Vec::new(), version)?;
        Ok(table)
    }

    pub(crate) fn append(&mut self, chunks: Vec<Arc<Chunk>>, version: u64) -> Result<(), Error> {
        let fit = |chunk: Arc<Chunk>| {
            let (schema, name) = (self.schema.clone(), self.name.clone());
            chunk.fitted_to(&self.shape).ok_or(Error::ChunkMismatch {
                chunk: chunk.id,
                schema,
                name,
            })
        };
        let mut chunks: Vec<_> = chunks.into_iter().map(fit).collect::<Result<_, _>>()?;
        if chunks.is_empty() {
            return Ok(());
        }
        (self.version, self.stamp) = (version, fresh_id().0);
        for chunk in &chunks {
            self.rows += u64::from(chunk.rows);
            self.deleted_rows += u64::from(chunk.deleted_rows());
            for (stats, def) in Arc::make_mut(&mut self.stats).iter_mut().zip(&self.shape.columns) {
                stats.merge(chunk.stats(def.id));
            }
        }
        while let Some(last) = self.groups.pop_if(|last| last.len() < 2 * chunks.len()) {
            chunks.splice(0..0, last.iter().cloned());
        }
        self.groups.push(chunks.into());
        Ok(())
    }

    pub(super) fn redefine(&mut self, shape: Shape, version: u64) -> Result<(), Error> {
        if shape.revision <= self.revision {
            return Err(self.conflict());
        }
        shape.check()?;
        self.shape = Arc::new(shape);
        self.rebuild(self.chunks().cloned().collect(), version)
    }

    /// Returns the chunks that have no row left, which leave the table.
    pub(super) fn delete(
        &mut self,
        rows: &[(ChunkId, RowSet)],
        version: u64,
    ) -> Result<Vec<Arc<Chunk>>, Error> {
        let mut wanted: HashMap<ChunkId, &RowSet> =
            rows.iter().map(|(id, rows)| (*id, rows)).collect();
        let mut chunks: Vec<_> = self.chunks().cloned().collect();
        for chunk in &mut chunks {
            if let Some(rows) = wanted.remove(&chunk.id) {
                *chunk = chunk.without(rows).ok_or_else(|| self.conflict())?;
            }
        }
        if !wanted.is_empty() {
            return Err(self.conflict());
        }
        let emptied: Vec<_> =
            chunks.extract_if(.., |chunk| chunk.deleted_rows() == chunk.rows).collect();
        if emptied.is_empty() {
            self.deleted_rows = chunks.iter().map(|chunk| u64::from(chunk.deleted_rows())).sum();
            (self.version, self.groups) = (version, vec![chunks.into()]);
        } else {
            self.rebuild(chunks, version)?;
        }
        Ok(emptied)
    }

    /// Puts `new` where the first of `old` stood, and returns those. Each of `old` comes with how
    /// many deleted rows it had when it was read.
    pub(super) fn replace(
        &mut self,
        old: &[(ChunkId, u32)],
        new: Vec<Arc<Chunk>>,
        version: u64,
    ) -> Result<Vec<Arc<Chunk>>, Error> {
        let wanted: HashSet<&(ChunkId, u32)> = old.iter().collect();
        let is_old = |chunk: &Arc<Chunk>| wanted.contains(&(chunk.id, chunk.deleted_rows()));
        let mut chunks: Vec<_> = self.chunks().cloned().collect();
        let place = chunks.iter().position(is_old).unwrap_or(chunks.len());
        let removed: Vec<_> = chunks.extract_if(.., |chunk| is_old(chunk)).collect();
        if removed.len() < old.len() {
            return Err(self.conflict());
        }
        chunks.splice(place..place, new);
        self.rebuild(chunks, version).map(|()| removed)
    }

    fn rebuild(&mut self, chunks: Vec<Arc<Chunk>>, version: u64) -> Result<(), Error> {
        let stats = self.columns.iter().map(|def| ColumnStats {
            dictionary_len: def.column_type.is_bytes().then_some(0),
            ..ColumnStats::EMPTY
        });
        self.stats = Arc::new(stats.collect());
        (self.rows, self.deleted_rows, self.groups) = Default::default();
        (self.version, self.stamp) = (version, fresh_id().0);
        self.append(chunks, version)
    }

    fn conflict(&self) -> Error {
        Error::Conflict { name: self.name.clone() }
    }
}
