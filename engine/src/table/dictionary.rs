//! One dictionary for a whole text column, made from those of its chunks.

use std::sync::Arc;

use hashbrown::HashMap;
use penstock_storage::{ByteStrings, ChunkId, ColumnId, Store, Table};
use rayon::prelude::*;

use crate::plan::Dictionary;
use crate::{Error, Result};

/// Past this many values, computing a function once per entry stops being cheap.
const MAX_ENTRIES: u64 = 1 << 20;
/// Past this much text in all the chunks' dictionaries, merging them delays a query too long.
const MAX_MERGED_BYTES: u64 = 256 << 20;

pub struct ColumnDictionary {
    pub dictionary: Arc<Dictionary>,
    /// Only for chunks whose own codes are not already the column's.
    remaps: HashMap<ChunkId, Vec<i32>>,
}

impl ColumnDictionary {
    /// The column's code for each of a chunk's own codes, or `None` if they are the same.
    pub fn remap(&self, chunk: ChunkId) -> Option<&[i32]> {
        self.remaps.get(&chunk).map(Vec::as_slice)
    }

    pub(super) fn build(
        store: &Store,
        table: &Table,
        column: ColumnId,
    ) -> Result<Option<ColumnDictionary>> {
        let stats = table.stats(column);
        let Some(entries) = stats.dictionary_len else { return Ok(None) };
        let mean_bytes = stats.total_bytes / table.rows().max(1);
        if stats.distinct.estimate() > MAX_ENTRIES
            || u64::from(entries) * mean_bytes > MAX_MERGED_BYTES
        {
            return Ok(None);
        }
        let chunks: Vec<_> = table.chunks().collect();
        let parts: Vec<ByteStrings> = chunks
            .par_iter()
            .map(|chunk| Ok(store.read_dictionary(chunk, column)?.unwrap_or_default()))
            .collect::<Result<_>>()?;
        let texts: Vec<Vec<&str>> = parts
            .iter()
            .map(|part| part.iter().map(str::from_utf8).collect())
            .collect::<Result<_, _>>()
            .map_err(|_| Error::internal("a stored text is not UTF-8"))?;
        let dictionary = Dictionary::of(texts.iter().flatten().copied());
        let mut remaps = HashMap::new();
        for (chunk, own) in chunks.iter().zip(&texts) {
            if own.len() < dictionary.len() {
                let code = |text: &&str| dictionary.search(text).unwrap_or_default() as i32;
                remaps.insert(chunk.id, own.iter().map(code).collect());
            }
        }
        Ok(Some(ColumnDictionary { dictionary: Arc::new(dictionary), remaps }))
    }
}
