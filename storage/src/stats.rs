//! What is known about a column without reading it. All but the sketch is exact.

use serde::{Deserialize, Serialize};

use crate::integer::{min_max, span};
use crate::{ByteStrings, EncodedColumn, Encoding, Entries, Integer, Sketch};

/// Of one chunk, or merged over a table. The order of the fields is part of the stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ColumnStats {
    /// The least and greatest integer; `None` for text, and when every row is NULL.
    pub range: Option<(i128, i128)>,
    pub null_count: u64,
    /// The longest text value.
    pub longest_bytes: u32,
    /// The lengths of all rows' text, added up.
    pub total_bytes: u64,
    pub distinct: Sketch,
    /// The length of [`EncodedColumn::dictionary`], if it has one. Merging adds them up.
    pub dictionary_len: Option<u32>,
    /// The prefixes of the least and greatest text; `None` for integers, and when every row is NULL.
    pub prefix_range: Option<(Prefix, Prefix)>,
}

/// A string's first 16 bytes, padded with zeros. `a <= b` implies `Prefix::of(a) <= Prefix::of(b)`,
/// so a chunk cannot hold a string whose prefix is outside its range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Prefix(pub [u8; 16]);

impl Prefix {
    pub fn of(string: &[u8]) -> Self {
        Self(Self::number(string, string.len()).to_be_bytes())
    }

    /// The prefix of `bytes[..len]`, as a number that sorts the same way. Bytes past `len` let
    /// it load a whole word rather than copy a varying length.
    #[inline]
    fn number(bytes: &[u8], len: usize) -> u128 {
        let word = bytes.first_chunk().copied().unwrap_or_else(|| {
            let mut padded = [0; 16];
            padded[..bytes.len()].copy_from_slice(bytes);
            padded
        });
        let unused = u128::MAX.unbounded_shr(8 * len.min(16) as u32);
        u128::from_be_bytes(word) & !unused
    }
}

impl ColumnStats {
    /// Of no rows: merging it changes nothing.
    pub const EMPTY: Self = Self {
        range: None,
        null_count: 0,
        longest_bytes: 0,
        total_bytes: 0,
        distinct: Sketch::new(),
        dictionary_len: Some(0),
        prefix_range: None,
    };

    pub fn merge(&mut self, other: &ColumnStats) {
        self.range = cover(self.range, other.range);
        self.null_count = self.null_count.saturating_add(other.null_count);
        self.longest_bytes = self.longest_bytes.max(other.longest_bytes);
        self.total_bytes = self.total_bytes.saturating_add(other.total_bytes);
        self.distinct.merge(&other.distinct);
        let lens = self.dictionary_len.zip(other.dictionary_len);
        self.dictionary_len = lens.map(|(ours, theirs)| ours.saturating_add(theirs));
        self.prefix_range = cover(self.prefix_range, other.prefix_range);
    }

    fn of_nulls(column: &EncodedColumn) -> Self {
        Self {
            null_count: column.null_count() as u64,
            dictionary_len: column.dictionary().map(|entries| entries.len() as u32),
            ..Self::EMPTY
        }
    }

    /// `filled` is the column's values, with a copy of some other row under each NULL.
    pub(crate) fn of_integers<T: Integer>(filled: &[T], column: &EncodedColumn) -> Self {
        let mut stats = Self::of_nulls(column);
        if column.null_count() == column.rows {
            return stats;
        }
        (stats.range, stats.distinct) = match &column.encoding {
            Encoding::Constant(_) => range_and_sketch(&filled[..1]),
            Encoding::RunLength(runs) => range_and_sketch(runs.values()),
            Encoding::Dictionary(dictionary) => match dictionary.entries() {
                Entries::Integers(entries) => range_and_sketch(entries),
                Entries::Bytes(_) => range_and_sketch(filled),
            },
            Encoding::Packed(_) | Encoding::Plain(_) => range_and_sketch(filled),
        };
        stats
    }

    /// `strings` is the column's values, with an empty string under each NULL.
    pub(crate) fn of_strings(strings: &ByteStrings, column: &EncodedColumn) -> Self {
        let mut stats = Self::of_nulls(column);
        if column.null_count() == column.rows {
            return stats;
        }
        stats.total_bytes = strings.offsets[strings.len()].into();
        match (column.dictionary(), &column.validity) {
            (Some(entries), _) => stats.describe(entries),
            (None, None) => stats.describe(strings),
            (None, Some(validity)) => {
                let valid = strings.iter().zip(validity.iter()).filter(|row| row.1);
                stats.describe(&valid.map(|row| row.0).collect());
            }
        }
        stats
    }

    fn describe(&mut self, strings: &ByteStrings) {
        let (mut min, mut max) = (u128::MAX, 0);
        for ends in strings.offsets.windows(2) {
            let len = ends[1] - ends[0];
            let prefix = Prefix::number(&strings.bytes[ends[0] as usize..], len as usize);
            (min, max) = (min.min(prefix), max.max(prefix));
            self.longest_bytes = self.longest_bytes.max(len);
        }
        self.prefix_range = Some((Prefix(min.to_be_bytes()), Prefix(max.to_be_bytes())));
        self.distinct = Sketch::of_strings(strings.iter());
    }
}

impl Default for ColumnStats {
    fn default() -> Self {
        Self::EMPTY
    }
}

fn cover<T: Ord + Copy>(a: Option<(T, T)>, b: Option<(T, T)>) -> Option<(T, T)> {
    match (a, b) {
        (Some(a), Some(b)) => Some((a.0.min(b.0), a.1.max(b.1))),
        _ => a.or(b),
    }
}

fn range_and_sketch<T: Integer>(values: &[T]) -> (Option<(i128, i128)>, Sketch) {
    let Some((min, max)) = min_max(values) else {
        return (None, Sketch::new());
    };
    let span = span(min, max);
    let sketch = if span < values.len() as u128 / 4 {
        // Marking values is cheaper than hashing them, and keeps a few of them exact.
        let mut seen = vec![false; span as usize + 1];
        for value in values {
            seen[value.plane_above(min, 0) as usize] = true;
        }
        let present = (0..).zip(seen).filter(|offset| offset.1);
        let present: Vec<i128> = present.map(|(offset, _)| min.into() + offset).collect();
        Sketch::of_integers(present.into_iter())
    } else {
        Sketch::of_integers(values.iter().map(|&value| value.into()))
    };
    (Some((min.into(), max.into())), sketch)
}
