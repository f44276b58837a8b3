//! Few distinct values: a sorted list of them, and a packed code for each row.
//!
//! Invariant: every row's code, a NULL's too, names an entry.

use std::hash::Hash;

use foldhash::fast::RandomState;
use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use super::choose::fill_nulls;
use super::packed::StoredPacked;
use super::plain::StoredStrings;
use super::{BLOCK_ROWS, Constant, Encoding, Packed};
use crate::integer::min_max;
use crate::page::{PageReader, PageWriter, Stream};
use crate::{Bitmap, ByteStrings, Error, Integer, Values};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dictionary {
    entries: Entries,
    codes: Packed,
}

/// Distinct and ascending, so codes compare as their values do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entries {
    Integers(Vec<i128>),
    Bytes(ByteStrings),
}

impl Dictionary {
    /// Gives up as soon as there are more than `max_entries`.
    pub fn of_integers<T: Integer>(values: &[T], max_entries: usize) -> Option<Self> {
        let (entries, codes) = assign_codes(values.iter().copied().map(Some), max_entries)?;
        Some(Self {
            entries: Entries::Integers(entries.into_iter().map(T::into).collect()),
            codes: Packed::pack(&codes),
        })
    }

    /// Gives up as soon as there are more than `max_entries`. NULLs add no entry, except an
    /// empty one where there is no other.
    pub fn of_strings(
        strings: &ByteStrings,
        validity: Option<&Bitmap>,
        max_entries: usize,
    ) -> Option<Self> {
        let rows = strings.iter().enumerate();
        let rows = rows.map(|(row, string)| validity.is_none_or(|v| v.get(row)).then_some(string));
        let (mut entries, mut codes) = assign_codes(rows, max_entries)?;
        if let Some(validity) = validity {
            fill_nulls(&mut codes, validity);
        }
        if entries.is_empty() {
            entries.push(&[]);
        }
        Some(Self {
            entries: Entries::Bytes(entries.into_iter().collect()),
            codes: Packed::pack(&codes),
        })
    }

    pub(super) fn or_constant(self) -> Encoding {
        match self.entries {
            Entries::Bytes(entry) if entry.len() == 1 => Encoding::Constant(Constant::Bytes(entry)),
            _ => Encoding::Dictionary(self),
        }
    }

    pub fn entries(&self) -> &Entries {
        &self.entries
    }

    pub fn codes(&self) -> &Packed {
        &self.codes
    }

    pub fn size_bytes(&self) -> usize {
        let entries = match &self.entries {
            Entries::Integers(entries) => size_of_val(&entries[..]),
            Entries::Bytes(entries) => entries.size_bytes(),
        };
        entries + self.codes.size_bytes()
    }

    pub(super) fn decode<T: Integer>(&self, first_row: usize, out: &mut [T]) {
        self.codes.decode(first_row, out);
        self.look_up(out);
    }

    pub(super) fn gather<T: Integer>(&self, first_row: usize, rows: &[u32], out: &mut [T]) {
        self.codes.gather(first_row, rows, out);
        self.look_up(out);
    }

    /// Integers decode to their values; text stays as codes.
    fn look_up<T: Integer>(&self, codes: &mut [T]) {
        if let Entries::Integers(entries) = &self.entries {
            for code in codes {
                *code = T::truncate(entries[(*code).into() as u32 as usize]);
            }
        }
    }

    pub(super) fn write(&self, pages: &mut PageWriter) -> StoredDictionary {
        StoredDictionary {
            entries: match &self.entries {
                Entries::Integers(entries) => StoredEntries::Integers(pages.write(entries)),
                Entries::Bytes(entries) => {
                    StoredEntries::Bytes(StoredStrings::write(entries, pages))
                }
            },
            codes: self.codes.write(pages),
        }
    }
}

/// The sorted distinct values, and each row's index among them. A NULL's index is arbitrary.
fn assign_codes<V: Copy + Ord + Hash>(
    rows: impl ExactSizeIterator<Item = Option<V>>,
    max_entries: usize,
) -> Option<(Vec<V>, Vec<i32>)> {
    let mut seen = HashMap::with_hasher(RandomState::default());
    let mut codes = Vec::with_capacity(rows.len());
    for row in rows {
        let next = seen.len() as i32;
        codes.push(row.map_or(0, |value| *seen.entry(value).or_insert(next)));
        if seen.len() > max_entries {
            return None;
        }
    }
    let mut entries: Vec<(V, i32)> = seen.into_iter().collect();
    entries.sort_unstable();
    let mut ranks = vec![0; entries.len().max(1)];
    for (rank, &(_, code)) in (0..).zip(&entries) {
        ranks[code as usize] = rank;
    }
    for code in &mut codes {
        *code = ranks[*code as usize];
    }
    Some((entries.into_iter().map(|entry| entry.0).collect(), codes))
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct StoredDictionary {
    entries: StoredEntries,
    codes: StoredPacked,
}

/// A variant's position is its stored tag: add new ones at the end.
#[derive(Debug, Serialize, Deserialize)]
enum StoredEntries {
    Integers(Stream),
    Bytes(StoredStrings),
}

impl StoredDictionary {
    pub(super) fn strings(&self) -> Option<&StoredStrings> {
        match &self.entries {
            StoredEntries::Bytes(stored) => Some(stored),
            StoredEntries::Integers(_) => None,
        }
    }

    pub(super) fn read(&self, pages: &mut PageReader, rows: usize) -> Result<Dictionary, Error> {
        let (entries, count, sorted) = match &self.entries {
            StoredEntries::Integers(stream) => {
                let entries: Vec<i128> = pages.read(stream)?;
                let (count, sorted) = (entries.len(), entries.is_sorted_by(|a, b| a < b));
                (Entries::Integers(entries), count, sorted)
            }
            StoredEntries::Bytes(stored) => {
                let entries = stored.read(pages)?;
                let sorted = entries.iter().is_sorted_by(|a, b| a < b);
                (Entries::Bytes(entries), stored.count(), sorted)
            }
        };
        let codes = self.codes.read(pages, rows)?;
        pages.require(sorted && all_below(&codes, count), "dictionary")?;
        Ok(Dictionary { entries, codes })
    }

    /// `valid` says which of `rows` are not NULL; the others' text is left empty.
    pub(super) fn read_rows(
        &self,
        pages: &mut PageReader,
        rows: &[u32],
        valid: Option<&Bitmap>,
    ) -> Result<Values, Error> {
        let codes = self.codes.read_rows(pages, rows)?;
        let codes: Vec<u32> = codes.into_iter().map(|code| code as u32).collect();
        // In ascending order, each page of entries is read once.
        let mut wanted = codes.clone();
        wanted.sort_unstable();
        wanted.dedup();
        let places = codes.iter().map(|code| wanted.partition_point(|other| other < code));
        Ok(match &self.entries {
            StoredEntries::Integers(stream) => {
                let entries = wanted.iter().map(|&code| pages.read_one(stream, code as usize));
                let entries = entries.collect::<Result<Vec<i128>, _>>()?;
                Values::narrowest(places.map(|place| entries[place]).collect())
            }
            StoredEntries::Bytes(stored) => {
                let entries = stored.read_rows(pages, &wanted)?;
                let strings = places.enumerate().map(|(index, place)| {
                    match valid.is_none_or(|valid| valid.get(index)) {
                        true => entries.get(place),
                        false => &[],
                    }
                });
                Values::Bytes(strings.collect())
            }
        })
    }
}

/// Whether every code is in `0..count`, at whichever width it is decoded.
fn all_below(codes: &Packed, count: usize) -> bool {
    let in_range = |code: i128| (0..count as i128).contains(&code);
    let mut block = [0i32; BLOCK_ROWS];
    codes.width() < 32
        && codes.bases().iter().all(|&base| in_range(base))
        && (0..codes.rows()).step_by(BLOCK_ROWS).all(|first_row| {
            let block = &mut block[..BLOCK_ROWS.min(codes.rows() - first_row)];
            codes.decode(first_row, block);
            min_max(block).is_some_and(|(min, max)| in_range(min.into()) && in_range(max.into()))
        })
}
