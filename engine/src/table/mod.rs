//! Stored tables as the executors see them: cached columns, dictionaries, and loading.

pub mod arrays;
mod cache;
mod dictionary;
mod firsts;
mod options;
mod order;
mod removal;
pub mod upkeep;
pub mod write;

use std::sync::Arc;

use hashbrown::HashSet;
use penstock_storage::{Chunk, ChunkId, ColumnId, DefinitionKind, DefinitionName, Snapshot, Table};

pub use cache::{Fetched, TableCache};
pub use dictionary::ColumnDictionary;
pub use firsts::Firsts;
pub use options::{COMPRESSIONS, ColumnOptions, Key, KeyKind, Options, Unsigned};
pub use order::{ChunkOrder, rows_below};
pub use removal::Removal;
pub use upkeep::Chore;

use crate::plan::TableRef;
use crate::{Error, Result};

pub fn find<'a>(snapshot: &'a Snapshot, table: &TableRef) -> Result<&'a Arc<Table>> {
    let found = snapshot.table(&table.schema, &table.name);
    found.ok_or_else(|| {
        let (schema, name) = (table.schema.clone(), table.name.clone());
        match snapshot.definition(&DefinitionName { kind: DefinitionKind::View, schema, name }) {
            Some(_) => {
                Error::invalid(format!("\"{}\" is a view, and this needs a table", table.name))
            }
            None => Error::UnknownTable { name: table.name.clone() },
        }
    })
}

/// A chunk and its place in its table.
#[derive(Clone, Debug)]
pub struct PlacedChunk {
    pub chunk: Arc<Chunk>,
    /// The row id of the chunk's first row.
    pub first_row: u64,
}

/// Every chunk of `table`, in order.
pub fn placed_chunks(table: &Table) -> Vec<PlacedChunk> {
    let mut next_row = 0;
    let place = |chunk: &Arc<Chunk>| {
        let first_row = next_row;
        next_row += u64::from(chunk.rows);
        PlacedChunk { chunk: chunk.clone(), first_row }
    };
    table.chunks().map(place).collect()
}

/// The chunks that a scan lists, in order.
pub fn scanned_chunks(table: &Table, wanted: &[ChunkId]) -> Vec<PlacedChunk> {
    let wanted: HashSet<ChunkId> = wanted.iter().copied().collect();
    let mut chunks = placed_chunks(table);
    chunks.retain(|placed| wanted.contains(&placed.chunk.id));
    chunks
}

/// About what some columns of a chunk take once their pages are decompressed.
pub fn loaded_bytes(chunk: &Chunk, columns: impl Iterator<Item = ColumnId>) -> u64 {
    let of_column = |column| {
        let stats = chunk.stats(column);
        match stats.dictionary_len.is_none() && stats.total_bytes > 0 {
            true => stats.total_bytes + 4 * u64::from(chunk.rows),
            false => 2 * chunk.stored_bytes(column),
        }
    };
    columns.map(of_column).sum()
}
