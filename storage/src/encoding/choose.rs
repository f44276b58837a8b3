//! Picks a column's encoding. Nothing here is part of the format: any choice reads back.

use std::borrow::Cow;

use super::packed::Frame;
use super::{BLOCK_ROWS, Constant, Dictionary, EncodedColumn, Encoding, Plain, RunLength};
use crate::{Bitmap, ByteStrings, ColumnData, ColumnStats, Integer, Values};

/// Packed integers scan fastest, so another encoding must be this many times smaller.
const MIN_GAIN: usize = 3;
const MAX_ENTRIES: usize = 1 << 16;
/// Text in a chunk this small always has a dictionary, so that small tables have codes.
const SMALL_CHUNK_ROWS: usize = 2048;

/// An encoding that a user has asked for. It is used wherever it makes the column no larger.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Preference {
    /// Packed integers, or plain text.
    Plain,
    Dictionary,
    RunLength,
}

/// Also fills in `stats`, where asked, from what encoding has already worked out.
pub(super) fn encode(
    data: &ColumnData,
    preference: Option<Preference>,
    stats: Option<&mut ColumnStats>,
) -> EncodedColumn {
    let validity = data.validity.as_ref();
    let validity = validity.filter(|validity| validity.count_ones() < validity.len());
    match &data.values {
        Values::I32(values) => encode_integers(values, validity, preference, stats),
        Values::I64(values) => encode_integers(values, validity, preference, stats),
        Values::I128(values) => encode_integers(values, validity, preference, stats),
        Values::Bytes(strings) => encode_strings(strings, validity, preference, stats),
    }
}

fn encode_integers<T: Integer>(
    values: &[T],
    validity: Option<&Bitmap>,
    preference: Option<Preference>,
    stats: Option<&mut ColumnStats>,
) -> EncodedColumn {
    let mut values = Cow::Borrowed(values);
    if let Some(validity) = validity {
        fill_nulls(values.to_mut(), validity);
    }
    let column = EncodedColumn {
        rows: values.len(),
        validity: validity.cloned(),
        encoding: integer_encoding(&values, preference),
    };
    if let Some(stats) = stats {
        *stats = ColumnStats::of_integers(&values, &column);
    }
    column
}

fn integer_encoding<T: Integer>(values: &[T], preference: Option<Preference>) -> Encoding {
    let first = values.first().copied().unwrap_or_default();
    if values.iter().all(|&value| value == first) {
        return Encoding::Constant(Constant::Integer(first.into()));
    }
    let frame = Frame::of(values);
    let packed_bytes = values.len() * frame.width as usize / 8;
    let runs = |gain: usize| {
        RunLength::encode(values, packed_bytes / gain / RunLength::RUN_BYTES)
            .map(Encoding::RunLength)
    };
    let dictionary = |gain: usize| {
        let max_entries = MAX_ENTRIES
            .min(1 << (frame.width as usize / gain).min(16))
            .min(packed_bytes / gain / size_of::<i128>());
        let dictionary = Dictionary::of_integers(values, max_entries)?;
        (dictionary.size_bytes() <= packed_bytes / gain).then_some(Encoding::Dictionary(dictionary))
    };
    let preferred = match preference {
        Some(Preference::Plain) => return Encoding::Packed(frame.pack(values)),
        Some(Preference::Dictionary) => dictionary(1),
        Some(Preference::RunLength) => runs(1),
        None => None,
    };
    let chosen = preferred.or_else(|| runs(MIN_GAIN)).or_else(|| dictionary(MIN_GAIN));
    chosen.unwrap_or_else(|| Encoding::Packed(frame.pack(values)))
}

fn encode_strings(
    strings: &ByteStrings,
    validity: Option<&Bitmap>,
    preference: Option<Preference>,
    stats: Option<&mut ColumnStats>,
) -> EncodedColumn {
    let strings = empty_nulls(strings, validity);
    let rows = strings.len();
    let max_entries = match rows {
        _ if preference == Some(Preference::Plain) => 1,
        ..=SMALL_CHUNK_ROWS => rows,
        _ if preference == Some(Preference::Dictionary) => MAX_ENTRIES,
        _ => MAX_ENTRIES.min(rows / 2),
    };
    let encoding = match Dictionary::of_strings(&strings, validity, max_entries) {
        Some(dictionary) => dictionary.or_constant(),
        None => Encoding::Plain(Plain::new(&strings)),
    };
    let column = EncodedColumn { rows, validity: validity.cloned(), encoding };
    if let Some(stats) = stats {
        *stats = ColumnStats::of_strings(&strings, &column);
    }
    column
}

/// Puts a neighbour's value under each NULL, from the same block where it has one. A NULL then
/// widens no block, breaks no run, and changes neither the range nor the distinct values.
pub(super) fn fill_nulls<T: Integer>(values: &mut [T], validity: &Bitmap) {
    let first_valid = validity.iter().position(|valid| valid);
    let mut fill = first_valid.map_or(T::default(), |row| values[row]);
    for start in (0..values.len()).step_by(BLOCK_ROWS) {
        let rows = start..values.len().min(start + BLOCK_ROWS);
        if let Some(row) = rows.clone().find(|&row| validity.get(row)) {
            fill = values[row];
        }
        for row in rows {
            fill = std::hint::select_unpredictable(validity.get(row), values[row], fill);
            values[row] = fill;
        }
    }
}

/// Whatever lay under a NULL must not reach the disk.
fn empty_nulls<'a>(strings: &'a ByteStrings, validity: Option<&Bitmap>) -> Cow<'a, ByteStrings> {
    let Some(validity) = validity else {
        return Cow::Borrowed(strings);
    };
    let rows = || strings.iter().zip(validity.iter());
    if rows().all(|(string, valid)| valid || string.is_empty()) {
        return Cow::Borrowed(strings);
    }
    let emptied = rows().map(|(string, valid)| if valid { string } else { &[] });
    Cow::Owned(emptied.collect())
}
