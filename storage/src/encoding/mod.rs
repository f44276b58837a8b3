//! Encodings: compact forms of a column that can be decoded at any row, by a shader too.
//!
//! Each module holds one encoding: how it is built, decoded, written to pages and read back.
//! Invariant: an encoding that was built or read without error decodes every row without a panic.
//! Page compression is not an encoding; it has been undone by the time these types exist.

mod choose;
mod constant;
mod dictionary;
mod lanes;
mod packed;
mod plain;
mod run_length;
mod stored;

pub use choose::Preference;
pub use constant::Constant;
pub use dictionary::{Dictionary, Entries};
pub use packed::Packed;
pub use plain::Plain;
pub use run_length::RunLength;
pub(crate) use stored::StoredEncoding;

use crate::{Bitmap, ByteStrings, ColumnData, ColumnStats, Integer, Values};

/// The rows that are packed together, and share a base.
pub const BLOCK_ROWS: usize = 1024;

/// One column of one chunk, ready to scan.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EncodedColumn {
    pub rows: usize,
    /// `None` when no row is NULL.
    pub validity: Option<Bitmap>,
    pub encoding: Encoding,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Encoding {
    Constant(Constant),
    Packed(Packed),
    RunLength(RunLength),
    Dictionary(Dictionary),
    Plain(Plain),
}

impl EncodedColumn {
    /// Encodes `data` in whichever way suits it.
    pub fn encode(data: &ColumnData) -> Self {
        choose::encode(data, None, None)
    }

    pub fn encode_with_stats(data: &ColumnData) -> (Self, ColumnStats) {
        Self::encode_as(data, None)
    }

    pub(crate) fn encode_as(
        data: &ColumnData,
        preference: Option<Preference>,
    ) -> (Self, ColumnStats) {
        let mut stats = ColumnStats::EMPTY;
        (choose::encode(data, preference, Some(&mut stats)), stats)
    }

    /// The memory that it holds.
    pub fn size_bytes(&self) -> usize {
        let validity = self.validity.as_ref().map_or(0, |v| size_of_val(v.words()));
        let encoding = match &self.encoding {
            Encoding::Constant(constant) => constant.size_bytes(),
            Encoding::Packed(packed) => packed.size_bytes(),
            Encoding::RunLength(runs) => runs.size_bytes(),
            Encoding::Dictionary(dictionary) => dictionary.size_bytes(),
            Encoding::Plain(plain) => plain.strings().size_bytes(),
        };
        size_of::<Self>() + validity + encoding
    }

    pub fn null_count(&self) -> usize {
        let validity = self.validity.as_ref();
        validity.map_or(0, |validity| self.rows - validity.count_ones())
    }

    /// Decodes `out.len()` rows from `first_row`, a multiple of [`BLOCK_ROWS`]. The caller knows
    /// from the statistics that they fit `T`.
    ///
    /// A NULL decodes as some other row's value, or 0 if there is none. Text decodes as indexes
    /// into [`Self::dictionary`] or, failing that, [`Self::plain_strings`].
    pub fn decode<T: Integer>(&self, first_row: usize, out: &mut [T]) {
        debug_assert!(first_row + out.len() <= self.rows);
        match &self.encoding {
            Encoding::Constant(constant) => out.fill(constant.decoded()),
            Encoding::Packed(packed) => packed.decode(first_row, out),
            Encoding::RunLength(runs) => runs.decode(first_row, out),
            Encoding::Dictionary(dictionary) => dictionary.decode(first_row, out),
            Encoding::Plain(_) => {
                for (out, row) in out.iter_mut().zip(first_row..) {
                    *out = T::truncate(row as i128);
                }
            }
        }
    }

    /// Like [`Self::decode`] for only `rows`, which ascend and count from `first_row`. Fills
    /// `out[..rows.len()]`.
    pub fn gather<T: Integer>(&self, first_row: usize, rows: &[u32], out: &mut [T]) {
        debug_assert!(rows.is_sorted());
        let out = &mut out[..rows.len()];
        match &self.encoding {
            Encoding::Constant(constant) => out.fill(constant.decoded()),
            Encoding::Packed(packed) => packed.gather(first_row, rows, out),
            Encoding::RunLength(runs) => runs.gather(first_row, rows, out),
            Encoding::Dictionary(dictionary) => dictionary.gather(first_row, rows, out),
            Encoding::Plain(_) => {
                for (out, &row) in out.iter_mut().zip(rows) {
                    *out = T::truncate((first_row + row as usize) as i128);
                }
            }
        }
    }

    /// The distinct values of dictionary-encoded or constant text, sorted by bytes. A column
    /// with no values has one empty entry.
    pub fn dictionary(&self) -> Option<&ByteStrings> {
        match &self.encoding {
            Encoding::Constant(Constant::Bytes(entry)) => Some(entry),
            Encoding::Dictionary(dictionary) => match dictionary.entries() {
                Entries::Bytes(entries) => Some(entries),
                Entries::Integers(_) => None,
            },
            _ => None,
        }
    }

    /// Every row of text that has no dictionary. A NULL is an empty string.
    pub fn plain_strings(&self) -> Option<&ByteStrings> {
        match &self.encoding {
            Encoding::Plain(plain) => Some(plain.strings()),
            _ => None,
        }
    }

    pub fn to_data(&self) -> ColumnData {
        let values = if let Some(strings) = self.plain_strings() {
            Values::Bytes(strings.clone())
        } else if let Some(entries) = self.dictionary() {
            let codes = self.decode_all::<i32>().into_iter().enumerate();
            let is_null = |row| self.validity.as_ref().is_some_and(|v| !v.get(row));
            let strings = codes.map(|(row, code)| match is_null(row) {
                true => &[],
                false => entries.get(code as usize),
            });
            Values::Bytes(strings.collect())
        } else {
            Values::narrowest(self.decode_all())
        };
        ColumnData { values, validity: self.validity.clone() }
    }

    fn decode_all<T: Integer>(&self) -> Vec<T> {
        let mut values = bytemuck::zeroed_vec(self.rows);
        self.decode(0, &mut values);
        values
    }
}
