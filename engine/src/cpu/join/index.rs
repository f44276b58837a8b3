//! From a key to the build rows that have it.
//!
//! The rows of each key have consecutive *places*, in the order of the keys' numbers. Both steps,
//! from number to places and from place to row, are left out where they would change nothing, as
//! for a table stored in the order of a unique key.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use rayon::prelude::*;

use super::Keys;
use super::directory::{Directory, Numbered, number_by_rank};
use crate::Result;
use crate::cpu::data::loops::PREFETCH_ROWS;
use crate::cpu::data::{Buffer, loops};
use crate::cpu::keys::{SLAB_ROWS, integer_range, with_keys, zeroed};
use crate::exec::Cancellation;

pub struct Index {
    pub directory: Directory,
    /// If the keys are integers.
    pub key_range: Option<crate::plan::Range>,
    /// Each key's first place, and the end of the last. `None` if every key has one row.
    starts: Option<Vec<u32>>,
    /// The row at each place.
    rows: Option<Vec<u32>>,
}

impl Index {
    /// Without `finds_rows`, it only tells whether it has a key.
    pub fn new(
        keys: Keys,
        finds_rows: bool,
        probe_rows: f64,
        cancellation: &Cancellation,
    ) -> Result<Index> {
        let usable = keys.usable.map(|usable| usable.rows());
        let keys = match &usable {
            Some(usable) => Arc::new(keys.values.take(usable)?),
            None => keys.values,
        };
        let key_range = integer_range(&keys);
        let (directory, mut numbered) = Directory::new(&keys, key_range, probe_rows, cancellation)?;
        let mut index = Index { directory, key_range, starts: None, rows: None };
        if !finds_rows {
            return Ok(index);
        }
        let is_unique = index.directory.distinct_keys() == keys.len();
        if let Directory::Bits(bits) = &mut index.directory {
            bits.count_ranks();
            if with_keys!(keys, keys => is_sorted(keys)) {
                index.starts = (!is_unique).then(|| with_keys!(keys, keys => run_starts(keys)));
                index.rows = usable.as_deref().map(<[u32]>::to_vec);
                return Ok(index);
            }
            numbered = number_by_rank(bits, &keys);
        }
        cancellation.check()?;
        let cursors =
            (!is_unique).then(|| first_places(&numbered, index.directory.distinct_keys()));
        cancellation.check()?;
        let rows = zeroed::<AtomicU32>(keys.len());
        numbered
            .par_iter()
            .for_each(|part| place_rows(part, cursors.as_deref(), usable.as_deref(), &rows));
        let settled =
            |shared: Vec<AtomicU32>| shared.into_iter().map(AtomicU32::into_inner).collect();
        (index.starts, index.rows) = (cursors.map(settled), Some(settled(rows)));
        Ok(index)
    }

    pub fn is_unique(&self) -> bool {
        self.starts.is_none()
    }

    pub fn rows_per_key(&self) -> usize {
        let places = self.starts.as_ref().and_then(|starts| starts.last());
        places.map_or(1, |&places| places as usize / self.directory.distinct_keys())
    }

    #[inline]
    pub fn places(&self, number: u32) -> Range<u32> {
        match &self.starts {
            Some(starts) => starts[number as usize]..starts[number as usize + 1],
            None => number..number + 1,
        }
    }

    #[inline]
    pub fn row_at(&self, place: u32) -> u32 {
        self.rows.as_ref().map_or(place, |rows| rows[place as usize])
    }

    pub fn rows_at(&self, places: Buffer<u32>) -> Buffer<u32> {
        self.rows.as_ref().map(|rows| loops::take(rows, &places)).unwrap_or(places)
    }
}

/// The first half of a counting sort on all threads. Key `n`'s first place is at `n + 1`, so that
/// once each has served as a cursor for its rows, they are the starts.
fn first_places(numbered: &[Numbered], distinct_keys: usize) -> Vec<AtomicU32> {
    let mut counts = zeroed(distinct_keys + 2);
    numbered.par_iter().for_each(|part| advance(&counts[2..], &part.numbers, |_, _| {}));
    counts.iter_mut().map(AtomicU32::get_mut).fold(0, |before, count| {
        *count += before;
        *count
    });
    counts
}

/// The second half. Without `cursors`, a row's place is its key's number.
fn place_rows(
    part: &Numbered,
    cursors: Option<&[AtomicU32]>,
    usable: Option<&[u32]>,
    placed: &[AtomicU32],
) {
    let mut places = part.numbers.clone();
    if let Some(cursors) = cursors {
        let places = &mut *places;
        advance(&cursors[1..], &part.numbers, |run, first| {
            places[run].iter_mut().zip(first..).for_each(|(place, next)| *place = next);
        });
    }
    for (&place, &row) in places.iter().zip(part.rows.iter()) {
        placed[place as usize].store(usable.map_or(row, |usable| usable[row as usize]), Relaxed);
    }
}

/// Adds each run of equal `numbers` to its counter, and passes on the run and the count before it.
fn advance(counters: &[AtomicU32], numbers: &[u32], mut visit: impl FnMut(Range<usize>, u32)) {
    let mut start = 0;
    for run in numbers.chunk_by(u32::eq) {
        if let Some(&ahead) = numbers.get(start + PREFETCH_ROWS) {
            loops::prefetch(&counters[ahead as usize]);
        }
        visit(
            start..start + run.len(),
            counters[run[0] as usize].fetch_add(run.len() as u32, Relaxed),
        );
        start += run.len();
    }
}

/// Long slabs of `keys`, each with the first key of the next.
fn overlapping<T: Sync>(keys: &[T]) -> impl IndexedParallelIterator<Item = (usize, &[T])> {
    const ROWS: usize = 8 * SLAB_ROWS;
    let firsts = (0..keys.len()).into_par_iter().step_by(ROWS);
    firsts.map(|first| (first, &keys[first..keys.len().min(first + ROWS + 1)]))
}

fn is_sorted<T: Ord + Sync>(keys: &[T]) -> bool {
    overlapping(keys).all(|(_, slab)| slab.is_sorted())
}

/// Where each run of equal keys starts, and the last ends.
fn run_starts<T: Copy + PartialEq + Sync>(keys: &[T]) -> Vec<u32> {
    let starts = |(first, slab): (usize, &[T])| {
        let last_rows =
            loops::test_pairs(&slab[1..], &slab[..slab.len() - 1], |a, b| a != b).rows();
        loops::map(&last_rows, move |last| first as u32 + last + 1)
    };
    let inner: Vec<_> = overlapping(keys).map(starts).collect();
    let parts: Vec<&[u32]> = inner.iter().map(|part| &**part).collect();
    [&[&[0][..]], &parts[..], &[&[keys.len() as u32]]].concat().concat()
}
