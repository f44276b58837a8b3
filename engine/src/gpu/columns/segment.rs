//! Cuts a table into segments, from its statistics alone.
//!
//! Invariant: where a cut falls depends only on the chunks before it, so appending to a table
//! changes only its last segment, and only by adding to it.

use std::sync::Arc;

use penstock_shaders::abi::BLOCK_ROWS;
use penstock_shaders::layout::SlabFormat;
use penstock_storage::{Chunk, ChunkId, ColumnDef, ColumnId, Table};

/// Enough for the codes of the largest dictionary that a column can have.
const CODE_WIDTH: u32 = 22;

/// Consecutive rows of a table, few enough that their widest column fits one binding.
#[derive(Debug, Default)]
pub struct Segment {
    /// At least one.
    pub extents: Vec<Extent>,
    pub blocks: u32,
    pub rows: u64,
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
}

impl Segment {
    /// What holds the column in every extent. The width of codes is the caller's to narrow.
    pub fn format(&self, column: ColumnId) -> SlabFormat {
        let found = self.formats.iter().find(|(id, _)| *id == column);
        found.map_or(SlabFormat::NARROWEST, |(_, format)| *format)
    }

    /// The formats that would hold `chunk` too.
    fn formats_with(&self, table: &Table, chunk: &Chunk) -> Vec<(ColumnId, SlabFormat)> {
        let widened = |(index, column): (usize, &ColumnDef)| {
            let stats = chunk.stats(column.id);
            let span = stats.range.map_or(0, |(min, max)| max.abs_diff(min));
            let width = if column.column_type.is_bytes() { CODE_WIDTH } else { width(span) };
            let so_far = self.formats.get(index).map_or(SlabFormat::NARROWEST, |known| known.1);
            (column.id, so_far.union(SlabFormat { width, nullable: stats.null_count > 0 }))
        };
        table.columns.iter().enumerate().map(widened).collect()
    }
}

/// The bits for offsets up to `span`.
pub fn width(span: u128) -> u32 {
    span.checked_ilog2().unwrap_or(0) + 1
}

pub fn cut(table: &Table, max_slab_words: u64) -> Vec<Arc<Segment>> {
    let (mut segments, mut open, mut first_row_id) = (Vec::new(), Segment::default(), 0);
    for chunk in table.chunks() {
        let mut first_row = 0;
        while first_row < chunk.rows {
            let formats = open.formats_with(table, chunk);
            let widest = formats.iter().map(|(_, format)| format.slab_words(1)).max().unwrap_or(1);
            let max_blocks = (max_slab_words / widest) as u32;
            let blocks = (chunk.rows - first_row).div_ceil(BLOCK_ROWS);
            if open.blocks > 0 && open.blocks + blocks > max_blocks {
                segments.push(Arc::new(std::mem::take(&mut open)));
                continue;
            }
            let blocks = blocks.min(max_blocks);
            let rows = (chunk.rows - first_row).min(blocks * BLOCK_ROWS);
            let first_block = open.blocks;
            open.extents.push(Extent {
                chunk: chunk.id,
                first_row,
                rows,
                first_block,
                first_row_id,
            });
            (open.blocks, open.rows, open.formats) =
                (first_block + blocks, open.rows + u64::from(rows), formats);
            first_row += rows;
            first_row_id += u64::from(rows);
        }
    }
    segments.extend((open.blocks > 0).then(|| Arc::new(open)));
    segments
}
