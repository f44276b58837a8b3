//! Cuts a table into segments, from its statistics alone.
//!
//! Integers and codes share one cut. Each column that is read as text has its own, so that long
//! texts do not shorten every scan's dispatches.
//!
//! Invariant: where a cut falls depends only on the chunks before it, so appending to a table
//! changes only its last segment, and only by adding to it.

use std::sync::Arc;

use penstock_shaders::abi::BLOCK_ROWS;
use penstock_shaders::layout::{LENGTH_BITS, SlabFormat};
use penstock_storage::{Chunk, ChunkId, ColumnDef, ColumnId, Table};

/// Enough for the codes of the largest dictionary that a column can have.
const CODE_WIDTH: u32 = 22;

/// Consecutive rows of a table, few enough that their widest column fits one binding.
#[derive(Debug, Default)]
pub struct Segment {
    /// At least one, and at most one of each chunk.
    pub extents: Vec<Extent>,
    pub blocks: u32,
    pub rows: u64,
    /// The room for the bytes of the text that it was cut for, if it was.
    pub heap_words: Option<u32>,
    formats: Vec<(ColumnId, SlabFormat)>,
}

/// A chunk, or some whole blocks of one that is too large for a segment. It starts a block.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    pub chunk: ChunkId,
    /// Within the chunk.
    pub first_row: u32,
    pub rows: u32,
    /// Within the segment.
    pub first_block: u32,
    pub first_row_id: u64,
    /// Its words of the segment's heap.
    pub first_heap_word: u32,
    pub heap_words: u32,
}

impl Segment {
    /// What holds the column in every extent. The width of codes is the caller's to narrow.
    pub fn format(&self, column: ColumnId) -> SlabFormat {
        let found = self.formats.iter().find(|(id, _)| *id == column);
        found.map_or(SlabFormat::NARROWEST, |(_, format)| *format)
    }

    pub fn first_row_id(&self) -> u64 {
        self.extents[0].first_row_id
    }

    /// The index of the extent that has this row.
    pub fn extent_of(&self, row_id: u64) -> usize {
        self.extents.partition_point(|extent| extent.first_row_id <= row_id) - 1
    }

    pub fn block_of(&self, row_id: u64) -> u32 {
        let extent = &self.extents[self.extent_of(row_id)];
        extent.first_block + (row_id - extent.first_row_id) as u32 / BLOCK_ROWS
    }

    /// The formats that would hold `chunk` too.
    fn formats_with(&self, columns: &[&ColumnDef], chunk: &Chunk) -> Vec<(ColumnId, SlabFormat)> {
        let widened = |(index, column): (usize, &&ColumnDef)| {
            let stats = chunk.stats(column.id);
            let width = if self.heap_words.is_some() {
                width(u128::from(BLOCK_ROWS) * u128::from(stats.longest_bytes)) + LENGTH_BITS
            } else if column.column_type.is_bytes() {
                CODE_WIDTH
            } else {
                width(stats.range.map_or(0, |(min, max)| max.abs_diff(min)))
            };
            let so_far = self.formats.get(index).map_or(SlabFormat::NARROWEST, |known| known.1);
            (column.id, so_far.union(SlabFormat { width, nullable: stats.null_count > 0 }))
        };
        columns.iter().enumerate().map(widened).collect()
    }
}

/// The bits for offsets up to `span`.
pub fn width(span: u128) -> u32 {
    span.checked_ilog2().unwrap_or(0) + 1
}

/// The cut for the column `text`, or else for all the others.
pub fn cut(table: &Table, text: Option<ColumnId>, max_slab_words: u64) -> Vec<Arc<Segment>> {
    let columns: Vec<_> =
        table.columns.iter().filter(|def| text.is_none_or(|id| id == def.id)).collect();
    let empty = || Segment { heap_words: text.map(|_| 0), ..Segment::default() };
    let (mut segments, mut open, mut first_row_id) = (Vec::new(), empty(), 0);
    for chunk in table.chunks() {
        let heap_words = |rows: u32| {
            let bytes = text.map(|column| chunk.stats(column)).map_or(0, |stats| {
                stats.total_bytes.min(u64::from(rows) * u64::from(stats.longest_bytes))
            });
            bytes.div_ceil(4)
        };
        let mut first_row = 0;
        while first_row < chunk.rows {
            let formats = open.formats_with(&columns, chunk);
            let widest = formats.iter().map(|(_, format)| format.slab_words(1)).max().unwrap_or(1);
            let (mut rows, first_heap_word) =
                (chunk.rows - first_row, open.heap_words.unwrap_or(0));
            let blocks = u64::from(open.blocks + rows.div_ceil(BLOCK_ROWS));
            let fits =
                blocks * widest + u64::from(first_heap_word) + heap_words(rows) <= max_slab_words;
            if open.blocks > 0 && (!fits || first_row > 0) {
                segments.push(Arc::new(std::mem::replace(&mut open, empty())));
                continue;
            }
            if !fits {
                let blocks = max_slab_words / (widest + heap_words(BLOCK_ROWS));
                rows = u64::from(rows).min(blocks.max(1) * u64::from(BLOCK_ROWS)) as u32;
            }
            let (first_block, heap_words) = (open.blocks, heap_words(rows) as u32);
            open.extents.push(Extent {
                chunk: chunk.id,
                first_row,
                rows,
                first_block,
                first_row_id,
                first_heap_word,
                heap_words,
            });
            open.blocks += rows.div_ceil(BLOCK_ROWS);
            open.rows += u64::from(rows);
            open.heap_words = text.map(|_| first_heap_word + heap_words);
            open.formats = formats;
            first_row += rows;
            first_row_id += u64::from(rows);
        }
    }
    segments.extend((open.blocks > 0).then(|| Arc::new(open)));
    segments
}
