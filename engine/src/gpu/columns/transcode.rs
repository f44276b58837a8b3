//! From any stored encoding to a slab's one: packed, at the slab's width.
//!
//! A chunk that is stored so is copied as it is. The others are repacked here, once, so that
//! kernels need no branch on the encoding and can have the width as a constant.

use penstock_shaders::layout::{LENGTH_BITS, SlabFormat};
use penstock_storage::{BLOCK_ROWS, EncodedColumn, Encoding, Entries, Integer, Packed};

use super::segment::Extent;
use crate::{Error, Result};

/// Repacking this many rows at a time stays in the CPU's cache.
const BATCH_ROWS: usize = 16 * BLOCK_ROWS;
const LANES: usize = 32;

/// Consecutive blocks of a slab, on the host.
pub struct Blocks {
    format: SlabFormat,
    pub words: Vec<u32>,
    pub bases: Vec<u32>,
    pub heap: Vec<u32>,
}

impl Blocks {
    pub fn new(format: SlabFormat) -> Blocks {
        Blocks { format, words: Vec::new(), bases: Vec::new(), heap: Vec::new() }
    }

    /// Adds the rows of `extent`. `remap` turns the chunk's codes into its column's.
    pub fn push(
        &mut self,
        column: &EncodedColumn,
        extent: &Extent,
        remap: Option<&[i32]>,
    ) -> Result<()> {
        let rows = extent.first_row as usize..(extent.first_row + extent.rows) as usize;
        let blocks = rows.start / BLOCK_ROWS..rows.end.div_ceil(BLOCK_ROWS);
        self.words.reserve(blocks.len() * self.format.block_words() as usize);
        let as_stored = match &column.encoding {
            Encoding::Packed(packed) => Some(packed),
            Encoding::Dictionary(text) if matches!(text.entries(), Entries::Bytes(_)) => {
                remap.is_none().then(|| text.codes())
            }
            _ => None,
        };
        if let Some(packed) = as_stored.filter(|packed| packed.width() == self.format.width) {
            blocks.for_each(|block| self.push_block(packed, block, column, block));
            return Ok(());
        }
        if let Some(remap) = remap {
            return self
                .repack(column, rows, |code: i32| remap.get(code as usize).copied().unwrap_or(0));
        }
        // A kernel adds offsets to a whole base, so the type must hold the values themselves.
        let first = {
            let mut first = [0_i128];
            column.decode(rows.start, &mut first);
            first[0]
        };
        let reach = 1_u128
            .checked_shl(self.format.width)
            .map(|span| span.saturating_add(first.unsigned_abs()));
        match reach {
            Some(..0x8000_0000) => self.repack(column, rows, |value: i32| value),
            Some(..0x8000_0000_0000_0000) => self.repack(column, rows, |value: i64| value),
            _ => self.repack(column, rows, |value: i128| value),
        }
    }

    /// Adds the rows of `extent` as texts, whether they are stored end to end or by codes.
    pub fn push_text(&mut self, column: &EncodedColumn, extent: &Extent) -> Result<()> {
        let strings = column.dictionary().or(column.plain_strings());
        let strings = strings.ok_or_else(|| Error::internal("a text column holds integers"))?;
        let mut heap = std::mem::take(&mut self.heap);
        let first_word = heap.len();
        heap.resize(first_word + extent.heap_words as usize, 0);
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut heap[first_word..]);
        let rows = extent.first_row as usize..(extent.first_row + extent.rows) as usize;
        let (mut row, mut used, mut fits) = (rows.start, 0, true);
        self.repack(column, rows, |index: i64| {
            let is_valid = column.validity.as_ref().is_none_or(|validity| validity.get(row));
            let text = if is_valid { strings.get(index as usize) } else { &[] };
            let room =
                bytes.get_mut(used..used + text.len()).filter(|_| text.len() >> LENGTH_BITS == 0);
            fits &= room.map(|room| room.copy_from_slice(text)).is_some();
            let start = 4 * i64::from(extent.first_heap_word) + used as i64;
            (row, used) = (row + 1, used + text.len());
            start << LENGTH_BITS | text.len() as i64
        })?;
        self.heap = heap;
        if fits { Ok(()) } else { Err(outside_statistics()) }
    }

    fn repack<T: Integer>(
        &mut self,
        column: &EncodedColumn,
        rows: std::ops::Range<usize>,
        mut change: impl FnMut(T) -> T,
    ) -> Result<()> {
        let mut values = vec![T::default(); BATCH_ROWS.min(rows.len())];
        for first_row in rows.clone().step_by(BATCH_ROWS) {
            let values = &mut values[..BATCH_ROWS.min(rows.end - first_row)];
            column.decode(first_row, values);
            values.iter_mut().for_each(|value| *value = change(*value));
            let packed = Packed::pack_with_width(values, self.format.width);
            if packed.width() != self.format.width {
                return Err(outside_statistics());
            }
            for block in 0..packed.bases().len() {
                self.push_block(&packed, block, column, first_row / BLOCK_ROWS + block);
            }
        }
        Ok(())
    }

    /// Adds block `block` of `packed`, which holds block `stored_block` of `column`.
    fn push_block(
        &mut self,
        packed: &Packed,
        block: usize,
        column: &EncodedColumn,
        stored_block: usize,
    ) {
        let size = LANES * self.format.width as usize;
        self.words.extend(&packed.words()[block * size..][..size]);
        self.bases.extend(bytemuck::cast::<i128, [u32; 4]>(packed.bases()[block]));
        if !self.format.nullable {
            return;
        }
        let mut lanes = [u32::MAX; LANES];
        let stored = column
            .validity
            .iter()
            .flat_map(|validity| validity.words().iter().skip(stored_block * BLOCK_ROWS / 64));
        for (first_row, valid) in (0..BLOCK_ROWS).step_by(64).zip(stored) {
            let mut nulls = !valid;
            while nulls != 0 {
                let (lane, slot) = SlabFormat::place(first_row + nulls.trailing_zeros() as usize);
                lanes[lane] &= !(1 << slot);
                nulls &= nulls - 1;
            }
        }
        self.words.extend(lanes);
    }
}

fn outside_statistics() -> Error {
    Error::internal("a chunk's values lie outside its statistics")
}
