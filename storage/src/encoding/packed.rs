//! Bit-packed offsets from a base per block: the default for integers, codes and lengths.

use std::ops::Range;

use multiversion::multiversion;
use serde::{Deserialize, Serialize};

use super::BLOCK_ROWS;
use super::lanes::{self, block_words};
use crate::integer::{min_max, span};
use crate::page::{PageReader, PageWriter, Stream};
use crate::{Error, Integer};

const MAX_WIDTH: u32 = 128;
/// From this many wanted rows in a block, unpacking it whole beats picking them out (about
/// 150 ns against 25 ns a row, from memory, on an AMD EPYC).
const DENSE_ROWS: usize = 8;

/// Integers in blocks of 1,024, each stored as an unsigned `width`-bit offset from its block's
/// least value.
///
/// A block is `32 * width` words. It starts with the offsets' low 32 bits, as one *plane*; each
/// further 32 bits follow as another, and the last plane takes the bits that remain. A plane is
/// a FastLanes `u32` block: 32 interleaved *lanes*, each a stream of 32 *slots*. To find a row:
///
/// ```text
/// block = row / 1024
/// lane  = row % 32
/// slot  = [0, 16, 8, 24][row / 32 % 4] + row % 1024 / 128
/// for plane in 0 .. ceil(width / 32):
///     w     = min(32, width - 32 * plane)
///     word  = 32 * width * block + 1024 * plane + 32 * (slot * w / 32) + lane
///     shift = slot * w % 32
///     bits  = words[word] >> shift
///     if shift + w > 32: bits |= words[word + 32] << (32 - shift)
///     offset |= (bits & (2^w - 1)) << (32 * plane)
/// value = bases[block] + offset
/// ```
///
/// The last block is padded with offsets of zero. A width of 0 has no words.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Packed {
    rows: usize,
    width: u32,
    bases: Vec<i128>,
    words: Vec<u32>,
}

impl Packed {
    /// Packs at the least width that holds every block.
    pub fn pack<T: Integer>(values: &[T]) -> Self {
        Frame::of(values).pack(values)
    }

    /// Packs at `width` bits (up to 128), or wider if the values need it.
    pub fn pack_with_width<T: Integer>(values: &[T], width: u32) -> Self {
        let mut frame = Frame::of(values);
        frame.width = frame.width.max(width.min(MAX_WIDTH));
        frame.pack(values)
    }

    /// The width that [`Self::pack`] would use.
    pub fn width_for<T: Integer>(values: &[T]) -> u32 {
        Frame::of(values).width
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    /// Bits a row, from 0 to 128.
    pub fn width(&self) -> u32 {
        self.width
    }

    /// The least value of each block.
    pub fn bases(&self) -> &[i128] {
        &self.bases
    }

    pub fn words(&self) -> &[u32] {
        &self.words
    }

    pub fn size_bytes(&self) -> usize {
        size_of_val(self.bases()) + size_of_val(self.words())
    }

    #[inline]
    pub fn get<T: Integer>(&self, row: usize) -> T {
        let (words, base) = self.block(row / BLOCK_ROWS);
        lanes::unpack_one(words, base, row % BLOCK_ROWS)
    }

    /// See [`super::EncodedColumn::decode`].
    pub fn decode<T: Integer>(&self, first_row: usize, out: &mut [T]) {
        assert!(first_row.is_multiple_of(BLOCK_ROWS));
        decode_blocks(self, first_row / BLOCK_ROWS, out);
    }

    /// See [`super::EncodedColumn::gather`].
    pub fn gather<T: Integer>(&self, first_row: usize, rows: &[u32], out: &mut [T]) {
        let reach = rows.last().map_or(0, |last| (last - rows[0]) as usize);
        match self.width {
            1..=32 if rows.len() * BLOCK_ROWS < reach * DENSE_ROWS => {
                gather_sparse(self, first_row, rows, out);
            }
            1..=32 => gather_narrow(self, first_row, rows, out),
            _ => gather_wide(self, first_row, rows, out),
        }
    }

    #[inline(always)]
    fn block<T: Integer>(&self, block: usize) -> (&[u32], T) {
        let size = block_words(self.width);
        let words = &self.words[block * size..][..size];
        (words, T::truncate(self.bases[block]))
    }

    pub(super) fn write(&self, pages: &mut PageWriter) -> StoredPacked {
        StoredPacked {
            width: self.width,
            bases: pages.write(&self.bases),
            words: pages.write(&self.words),
        }
    }
}

/// The bases and width that some values need, known before paying to pack them.
pub(super) struct Frame {
    bases: Vec<i128>,
    pub width: u32,
}

impl Frame {
    pub fn of<T: Integer>(values: &[T]) -> Self {
        let mut widest = 0;
        let ranges = values.chunks(BLOCK_ROWS).filter_map(min_max);
        let bases = ranges.map(|(min, max)| {
            widest = widest.max(span(min, max));
            min.into()
        });
        Self { bases: bases.collect(), width: u128::BITS - widest.leading_zeros() }
    }

    pub fn pack<T: Integer>(self, values: &[T]) -> Packed {
        let size = block_words(self.width);
        let mut words = vec![0; self.bases.len() * size];
        for (block, values) in values.chunks(BLOCK_ROWS).enumerate() {
            let base = T::truncate(self.bases[block]);
            lanes::pack(values, base, &mut words[block * size..][..size]);
        }
        Packed { rows: values.len(), width: self.width, bases: self.bases, words }
    }
}

#[multiversion(targets("x86_64+avx2+bmi2"))]
fn decode_blocks<T: Integer>(packed: &Packed, first_block: usize, out: &mut [T]) {
    let (blocks, rest) = out.as_chunks_mut::<BLOCK_ROWS>();
    for (out, block) in blocks.iter_mut().zip(first_block..) {
        let (words, base) = packed.block(block);
        lanes::unpack(words, base, out);
    }
    if !rest.is_empty() {
        let mut whole = empty_block();
        let (words, base) = packed.block(first_block + blocks.len());
        lanes::unpack(words, base, &mut whole);
        rest.copy_from_slice(&whole[..rest.len()]);
    }
}

/// Gathers scattered rows from a column of one plane. Nearly every row misses the cache, and with
/// no branch between them the processor waits for many at once.
#[multiversion(targets("x86_64+avx2+bmi2"))]
fn gather_sparse<T: Integer>(packed: &Packed, first_row: usize, rows: &[u32], out: &mut [T]) {
    for (out, &row) in out.iter_mut().zip(rows) {
        let row = first_row + row as usize;
        let (words, base) = packed.block::<T>(row / BLOCK_ROWS);
        *out = base.add_plane(lanes::plane_bits(words, row % BLOCK_ROWS), 0);
    }
}

/// Gathers from a column of one plane, whose offsets are widened only for the rows wanted.
#[multiversion(targets("x86_64+avx2+bmi2"))]
fn gather_narrow<T: Integer>(packed: &Packed, first_row: usize, rows: &[u32], out: &mut [T]) {
    // Left unset until a block is dense, since clearing it costs more than a sparse gather.
    let mut unpacked = None;
    let within = |row: u32| (first_row + row as usize) % BLOCK_ROWS;
    for (block, wanted) in spans(first_row, rows) {
        let (words, base) = packed.block::<T>(block);
        let pairs = out[wanted.clone()].iter_mut().zip(&rows[wanted]);
        if pairs.len() >= DENSE_ROWS {
            let offsets = unpacked.get_or_insert_with(empty_block::<i32>);
            lanes::unpack(words, 0, offsets);
            for (out, &row) in pairs {
                *out = base.add_plane(offsets[within(row)] as u32, 0);
            }
        } else {
            for (out, &row) in pairs {
                *out = base.add_plane(lanes::plane_bits(words, within(row)), 0);
            }
        }
    }
}

#[multiversion(targets("x86_64+avx2+bmi2"))]
fn gather_wide<T: Integer>(packed: &Packed, first_row: usize, rows: &[u32], out: &mut [T]) {
    let mut unpacked = None;
    let within = |row: u32| (first_row + row as usize) % BLOCK_ROWS;
    for (block, wanted) in spans(first_row, rows) {
        let (words, base) = packed.block(block);
        let pairs = out[wanted.clone()].iter_mut().zip(&rows[wanted]);
        if pairs.len() >= DENSE_ROWS * T::PLANES {
            let values = unpacked.get_or_insert_with(empty_block);
            lanes::unpack(words, base, values);
            for (out, &row) in pairs {
                *out = values[within(row)];
            }
        } else {
            for (out, &row) in pairs {
                *out = lanes::unpack_one(words, base, within(row));
            }
        }
    }
}

#[inline(always)]
fn empty_block<T: Integer>() -> [T; BLOCK_ROWS] {
    [T::default(); BLOCK_ROWS]
}

/// Each block that ascending `rows` touch, and which of `rows` lie in it.
#[inline(always)]
fn spans(first_row: usize, rows: &[u32]) -> impl Iterator<Item = (usize, Range<usize>)> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = end;
        let block = (first_row + *rows.get(start)? as usize) / BLOCK_ROWS;
        let limit = (block + 1) * BLOCK_ROWS - first_row;
        // Doubling first keeps the search short when the block has few of many rows.
        let (rest, mut reach) = (&rows[start..], 16);
        while rest.get(reach).is_some_and(|&row| (row as usize) < limit) {
            reach *= 2;
        }
        end += rest[..reach.min(rest.len())].partition_point(|&row| (row as usize) < limit);
        Some((block, start..end))
    })
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct StoredPacked {
    width: u32,
    bases: Stream,
    words: Stream,
}

impl StoredPacked {
    pub(super) fn read(&self, pages: &mut PageReader, rows: usize) -> Result<Packed, Error> {
        let packed = Packed {
            rows,
            width: self.width,
            bases: pages.read(&self.bases)?,
            words: pages.read(&self.words)?,
        };
        let blocks = rows.div_ceil(BLOCK_ROWS);
        let sound = self.width <= MAX_WIDTH
            && packed.bases.len() == blocks
            && packed.words.len() == blocks * block_words(self.width);
        pages.require(sound, "bit packing")?;
        Ok(packed)
    }

    /// One block, as if it were the whole column.
    pub(super) fn read_block(&self, pages: &mut PageReader, block: usize) -> Result<Packed, Error> {
        pages.require(self.width <= MAX_WIDTH, "bit packing")?;
        let size = block_words(self.width);
        Ok(Packed {
            rows: BLOCK_ROWS,
            width: self.width,
            bases: pages.read_part(&self.bases, block..block + 1)?,
            words: pages.read_part(&self.words, block * size..(block + 1) * size)?,
        })
    }

    pub(super) fn read_rows(
        &self,
        pages: &mut PageReader,
        rows: &[u32],
    ) -> Result<Vec<i128>, Error> {
        let mut values = Vec::with_capacity(rows.len());
        for (block, rows) in by_block(rows) {
            let packed = self.read_block(pages, block)?;
            values.extend(rows.map(|row| packed.get::<i128>(row)));
        }
        Ok(values)
    }
}

/// Groups neighbouring rows by block, and numbers them within it.
pub(super) fn by_block(rows: &[u32]) -> impl Iterator<Item = (usize, impl Iterator<Item = usize>)> {
    let block = |row: u32| row as usize / BLOCK_ROWS;
    rows.chunk_by(move |&a, &b| block(a) == block(b)).map(move |rows| {
        let within = rows.iter().map(|&row| row as usize % BLOCK_ROWS);
        (block(rows[0]), within)
    })
}
