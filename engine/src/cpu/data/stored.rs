//! One column of one stored chunk, read a batch at a time or tested while still encoded.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use datafusion::arrow::array::{ArrayRef, BinaryViewArray, StringViewArray};
use datafusion::arrow::buffer::{self as arrow, NullBuffer};
use datafusion::arrow::datatypes::DataType;
use penstock_storage::{
    self as storage, BLOCK_ROWS, Bitmap, ByteStrings, ChunkId, ColumnData, EncodedColumn, Encoding,
};

use super::{Buffer, Lane, Mask, Values, Vector, loops, with_lane};
use crate::Result;
use crate::plan::{Class, Field, Range};
use crate::table::{ColumnDictionary, arrays};

pub struct StoredColumn {
    encoded: Arc<EncodedColumn>,
    class: Class,
    carrier: DataType,
    /// Where the chunk's own codes are not the column's: what translates them.
    remap: Option<(Arc<ColumnDictionary>, ChunkId)>,
    clock: Arc<DecodeClock>,
}

/// The time spent decoding. That happens inside whichever step first reads a column, and is
/// moved from that step's account to the scan's.
#[derive(Default)]
pub struct DecodeClock(AtomicU64);

impl DecodeClock {
    pub fn timed<T>(&self, decode: impl FnOnce() -> T) -> T {
        let (started, decoded) = (Instant::now(), decode());
        self.0.fetch_add(started.elapsed().as_nanos() as u64, Relaxed);
        decoded
    }

    pub fn take(&self) -> Duration {
        Duration::from_nanos(self.0.swap(0, Relaxed))
    }
}

impl StoredColumn {
    pub fn new(encoded: Arc<EncodedColumn>, field: &Field, clock: Arc<DecodeClock>) -> Self {
        StoredColumn { encoded, class: field.class(), carrier: field.carrier(), remap: None, clock }
    }

    /// Reads the text of `chunk` as codes of `dictionary`.
    pub fn with_codes(mut self, dictionary: &Arc<ColumnDictionary>, chunk: ChunkId) -> Self {
        self.remap = dictionary.remap(chunk).map(|_| (dictionary.clone(), chunk));
        self
    }

    /// `rows` rows: those from `first_row` on, or those at `picks`, counted from there.
    pub fn read(&self, first_row: usize, rows: usize, picks: Option<&[u32]>) -> Result<Vector> {
        self.clock.timed(|| self.vector(first_row, rows, picks))
    }

    fn vector(&self, first_row: usize, rows: usize, picks: Option<&[u32]>) -> Result<Vector> {
        let valid = self.valid(first_row, rows, picks);
        let values = match self.class {
            Class::Bool => {
                let flags = self.decode::<i32>(first_row, rows, picks);
                Values::Bool(loops::test(&flags, |flag| flag != 0))
            }
            Class::Text | Class::Opaque => Values::Arrow(match self.strings() {
                Some(strings) => self.views(strings, &self.decode(first_row, rows, picks), &valid),
                None => {
                    let values =
                        storage::Values::I128(self.decode(first_row, rows, picks).to_vec());
                    let bitmap = |valid: &Mask| Bitmap::from_words(valid.words().to_vec(), rows);
                    let data = ColumnData { values, validity: valid.as_ref().map(bitmap) };
                    arrays::to_array(&data, &self.carrier)?
                }
            }),
            _ if let Some(codes) = self.remap() => {
                let own = self.decode::<i32>(first_row, rows, picks);
                Values::I32(loops::take(codes, bytemuck::cast_slice(&own)))
            }
            class => with_lane!(class, T => T::wrap(self.decode::<T>(first_row, rows, picks))),
        };
        Ok(Vector { values, valid })
    }

    /// The rows that are not NULL, among the same rows as for [`Self::read`].
    pub fn valid(&self, first_row: usize, rows: usize, picks: Option<&[u32]>) -> Option<Mask> {
        let words = &self.encoded.validity.as_ref()?.words()[first_row / 64..];
        let taken = picks.map(|picks| Mask::take_from(words, picks));
        taken.unwrap_or_else(|| Mask::from_words(words, 0, rows)).unless_full()
    }

    /// Every row's text, end to end, if the column has no dictionary.
    pub fn plain_strings(&self) -> Option<&ByteStrings> {
        self.encoded.plain_strings()
    }

    /// Which of `rows` integers from `first_row` lie in `range`, which their class holds.
    /// A block whose base and width settle that is not unpacked.
    pub fn test_range(&self, first_row: usize, rows: usize, mut range: Range) -> Mask {
        if let Some(codes) = self.remap() {
            // Both dictionaries are sorted, so a range of one's codes is a range of the other's.
            let below =
                |bound: i128| codes.partition_point(|&code| i128::from(code) < bound) as i128;
            range = Range::new(below(range.min), below(range.max + 1) - 1);
            if range.min > range.max {
                return Mask::filled(rows, false);
            }
        }
        Mask::written(rows, |words| {
            with_lane!(self.class, T => self.test_blocks::<T>(first_row, rows, range, words));
        })
    }

    fn test_blocks<T: Lane>(&self, first_row: usize, rows: usize, range: Range, words: &mut [u64]) {
        let mut values = Buffer::<T>::stale(BLOCK_ROWS);
        let (min, max) = (T::saturate(range.min), T::saturate(range.max));
        for (words, start) in words.chunks_mut(BLOCK_ROWS / 64).zip((0..rows).step_by(BLOCK_ROWS)) {
            match self.bounds((first_row + start) / BLOCK_ROWS) {
                Some(bounds) if range.covers(bounds) => words.fill(u64::MAX),
                Some(bounds) if bounds.max < range.min || bounds.min > range.max => words.fill(0),
                _ => {
                    let values = &mut values[..BLOCK_ROWS.min(rows - start)];
                    self.encoded.decode(first_row + start, values);
                    loops::test_range_into(values, min, max, words);
                }
            }
        }
    }

    /// A range that holds what a block decodes to, where its encoding tells at no cost.
    fn bounds(&self, block: usize) -> Option<Range> {
        let packed = match &self.encoded.encoding {
            Encoding::Constant(constant) => return Some(Range::point(constant.decoded())),
            Encoding::Packed(packed) => packed,
            Encoding::Dictionary(text) if self.strings().is_some() => text.codes(),
            _ => return None,
        };
        let base = packed.bases()[block];
        let widest = u128::MAX.unbounded_shr(u128::BITS - packed.width());
        Some(Range::new(base, base.saturating_add_unsigned(widest)))
    }

    fn remap(&self) -> Option<&[i32]> {
        self.remap.as_ref().and_then(|(dictionary, chunk)| dictionary.remap(*chunk))
    }

    fn strings(&self) -> Option<&ByteStrings> {
        self.encoded.dictionary().or(self.encoded.plain_strings())
    }

    fn decode<T: Lane>(&self, first_row: usize, rows: usize, picks: Option<&[u32]>) -> Buffer<T> {
        let mut values = Buffer::stale(rows);
        match picks {
            Some(picks) => self.encoded.gather(first_row, picks, &mut values),
            None => self.encoded.decode(first_row, &mut values),
        }
        values
    }

    /// The entries of this column's `strings` at `indexes`, which point into the stored bytes.
    fn views(&self, strings: &ByteStrings, indexes: &[i32], valid: &Option<Mask>) -> ArrayRef {
        let views: Vec<u128> = indexes.iter().map(|&index| view(strings, index as usize)).collect();
        let (bytes, owner) = (strings.bytes.as_slice(), self.encoded.clone());
        // SAFETY: the bytes belong to `owner`, which never changes and which the buffer keeps.
        let buffer = unsafe {
            arrow::Buffer::from_custom_allocation(NonNull::from(bytes).cast(), bytes.len(), owner)
        };
        let nulls = valid.as_ref().map(|valid| NullBuffer::new(valid.to_arrow()));
        // SAFETY: each view was made from a string within this one buffer. Text was UTF-8 when it
        // was stored, and its checksums have been verified since.
        unsafe {
            match self.class {
                Class::Text => {
                    Arc::new(StringViewArray::new_unchecked(views.into(), [buffer].into(), nulls))
                }
                _ => Arc::new(BinaryViewArray::new_unchecked(views.into(), [buffer].into(), nulls)),
            }
        }
    }
}

/// Arrow's view of one string: its length, then either its bytes or its first four and its place.
#[inline]
fn view(strings: &ByteStrings, index: usize) -> u128 {
    const INLINE_BYTES: u32 = 12;
    let start = strings.offsets[index];
    let len = strings.offsets[index + 1] - start;
    // Loading a whole word, past the string's end, spares a copy of varying length.
    let Some(head) = strings.bytes[start as usize..].first_chunk() else {
        return datafusion::arrow::array::make_view(strings.get(index), 0, start);
    };
    let head = u128::from_le_bytes(*head);
    let inline = head & ((1 << (8 * len.min(INLINE_BYTES))) - 1);
    let placed = u128::from(head as u32) | u128::from(start) << 64;
    let rest = std::hint::select_unpredictable(len <= INLINE_BYTES, inline, placed);
    rest << 32 | u128::from(len)
}
