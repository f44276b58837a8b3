//! Which of a table's chunks are worth writing again.
//!
//! Left to itself it rewrites a chunk only together with a fair share of its size in other rows,
//! so a row is rewritten a logarithmic number of times.

use std::sync::Arc;

use penstock_storage::{Chunk, ColumnDef, MAX_CHUNK_BYTES, MAX_COLUMN_BYTES, Table};

use super::Options;
use crate::plan::types;

/// This many small neighbours are merged.
const SMALL_CHUNKS: usize = 8;
/// A chunk or a sorted run joins those that together are at least this part of it.
const TIER: u64 = 4;
/// Fewer rows than this take no time to rewrite.
const CHEAP_ROWS: u64 = 1 << 16;
/// A chunk is purged once one row in this many is deleted.
const DELETED_SHARE: u32 = 5;
/// One rewrite makes about this many chunks at most, unless it sorts.
const CHUNKS_AT_ONCE: u64 = 16;

/// What is asked for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Chore {
    /// Whatever repays its cost.
    Due,
    /// The filters of a new index.
    Filters,
    /// Every deleted row and dropped column.
    Purge,
    /// That, every small or oversized chunk, and the clustering.
    Everything,
}

type Chunks<'a> = Vec<&'a Arc<Chunk>>;

/// The next chunks to replace by their live rows. Once that is done they are not chosen again.
pub fn next_rewrite(
    table: &Table,
    options: &Options,
    chunk_rows: u64,
    chore: Chore,
) -> Vec<Arc<Chunk>> {
    let chunks: Chunks = table.chunks().collect();
    let merges = matches!(chore, Chore::Due | Chore::Everything);
    let chosen = (merges.then(|| overlapping(table, options, chore)).flatten())
        .or_else(|| merges.then(|| small(table, &chunks, chunk_rows, chore)).flatten())
        .or_else(|| stale(table, options, &chunks, chunk_rows, chore));
    chosen.into_iter().flatten().cloned().collect()
}

pub fn live_rows<'a>(chunks: impl IntoIterator<Item = &'a Arc<Chunk>>) -> u64 {
    chunks.into_iter().map(|chunk| u64::from(chunk.rows - chunk.deleted_rows())).sum()
}

/// As many of the first as make one rewrite.
fn first_few<'a>(chunks: &[&'a Arc<Chunk>], chunk_rows: u64) -> Chunks<'a> {
    let mut rows = 0;
    let has_room = |chunk: &&Arc<Chunk>| {
        let so_far = rows;
        rows += live_rows([*chunk]);
        so_far < CHUNKS_AT_ONCE * chunk_rows
    };
    chunks.iter().copied().take_while(has_room).collect()
}

fn stale<'a>(
    table: &Table,
    options: &Options,
    chunks: &[&'a Arc<Chunk>],
    chunk_rows: u64,
    chore: Chore,
) -> Option<Chunks<'a>> {
    let is_stale = |chunk: &Arc<Chunk>| {
        options.filtered_columns().any(|column| !chunk.has_filter(column))
            || chore == Chore::Everything && u64::from(chunk.rows) > chunk_rows
            || match chore {
                Chore::Filters => false,
                Chore::Due => chunk.deleted_rows() > (chunk.rows - 1) / DELETED_SHARE,
                Chore::Purge | Chore::Everything => {
                    let is_dropped = |id| table.columns.iter().all(|column| column.id != id);
                    chunk.deleted_rows() > 0 || chunk.stored_columns().any(is_dropped)
                }
            }
    };
    let run = chunks.split(|chunk| !is_stale(chunk)).find(|run| !run.is_empty())?;
    Some(first_few(run, chunk_rows))
}

fn small<'a>(
    table: &Table,
    chunks: &[&'a Arc<Chunk>],
    chunk_rows: u64,
    chore: Chore,
) -> Option<Chunks<'a>> {
    // Any two of them fit one chunk, by every limit at which a writer closes one.
    let is_small = |chunk: &Arc<Chunk>| {
        let plain_bytes = |column: &ColumnDef| {
            let width = if column.column_type.is_bytes() { 4 } else { size_of::<i128>() as u64 };
            chunk.stats(column.id).total_bytes + width * u64::from(chunk.rows)
        };
        let sizes = || table.columns.iter().map(plain_bytes);
        2 * live_rows([chunk]) <= chunk_rows
            && sizes().all(|bytes| 2 * bytes <= MAX_COLUMN_BYTES as u64)
            && 2 * sizes().sum::<u64>() <= MAX_CHUNK_BYTES as u64
    };
    chunks.split(|chunk| !is_small(chunk)).find_map(|mut run| {
        if chore == Chore::Due {
            let mut rows = live_rows(run.iter().copied());
            while let [first, rest @ ..] = run
                && let own = live_rows([*first])
                && own > CHEAP_ROWS.max(TIER * (rows - own))
            {
                (run, rows) = (rest, rows - own);
            }
        }
        let least = if chore == Chore::Due { SMALL_CHUNKS } else { 2 };
        (run.len() >= least).then(|| first_few(run, chunk_rows))
    })
}

/// Deals the chunks into runs that do not overlap in the first clustering key, and takes the
/// smallest runs that belong together.
fn overlapping<'a>(table: &'a Table, options: &Options, chore: Chore) -> Option<Chunks<'a>> {
    let key = table.columns.iter().find(|column| Some(&column.id) == options.cluster_by.first())?;
    let range = |chunk: &Arc<Chunk>| {
        let stats = chunk.stats(key.id);
        let ordered =
            |prefix: penstock_storage::Prefix| (u128::from_be_bytes(prefix.0) ^ (1 << 127)) as i128;
        let texts = stats.prefix_range.map(|(min, max)| (ordered(min), ordered(max)));
        // The stored integers of other types do not order as their values do.
        texts.or(types::limit(&types::of_column(key.column_type)).and(stats.range))
    };
    let mut ranged: Vec<_> =
        table.chunks().filter_map(|chunk| Some((range(chunk)?, chunk))).collect();
    ranged.sort_by_key(|(range, _)| *range);
    let mut runs: Vec<(i128, Chunks)> = Vec::new();
    for ((min, max), chunk) in ranged {
        match runs.iter_mut().filter(|(end, _)| *end <= min).max_by_key(|(end, _)| *end) {
            Some((end, run)) => {
                *end = max;
                run.push(chunk);
            }
            None => runs.push((max, vec![chunk])),
        }
    }
    runs.sort_by_cached_key(|(_, run)| std::cmp::Reverse(live_rows(run.iter().copied())));
    let mut rows = live_rows(runs.iter().flat_map(|(_, run)| run.iter().copied()));
    let stands_alone = |(_, run): &&(i128, Chunks)| {
        let own = live_rows(run.iter().copied());
        rows -= own;
        chore == Chore::Due && own > TIER * rows
    };
    let merged: Vec<_> = runs.iter().skip_while(stands_alone).collect();
    (merged.len() > 1)
        .then(|| merged.into_iter().flat_map(|(_, run)| run.iter().copied()).collect())
}
