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
use super::directory::Directory;
use crate::Result;
use crate::cpu::data::{Buffer, Vector, loops};
use crate::cpu::keys::{SLAB_ROWS, with_keys};
use crate::exec::Cancellation;

pub struct Index {
    pub directory: Directory,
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
        let directory = Directory::new(&keys, probe_rows, cancellation)?;
        let mut index = Index { directory, starts: None, rows: None };
        if !finds_rows {
            return Ok(index);
        }
        let is_unique = index.directory.distinct_keys() == keys.len();
        if let Directory::Bits(bits) = &mut index.directory {
            bits.count_ranks();
            if with_keys!(keys, keys => keys.is_sorted()) {
                index.starts = (!is_unique).then(|| with_keys!(keys, keys => run_starts(keys)));
                index.rows = usable.as_deref().map(<[u32]>::to_vec);
                return Ok(index);
            }
        }
        index.place_rows(&keys, usable.as_deref(), is_unique, cancellation)?;
        Ok(index)
    }

    /// A counting sort of the rows by their keys' numbers, on all threads.
    fn place_rows(
        &mut self,
        keys: &Vector,
        usable: Option<&[u32]>,
        is_unique: bool,
        cancellation: &Cancellation,
    ) -> Result<()> {
        let numbers_of = |slab: usize| {
            cancellation.check()?;
            let part = keys.slice(slab * SLAB_ROWS..keys.len().min((slab + 1) * SLAB_ROWS));
            Ok(self.directory.find(&Keys { values: Arc::new(part), usable: None }).numbers)
        };
        let slabs = (0..keys.len().div_ceil(SLAB_ROWS)).into_par_iter().map(numbers_of);
        let slabs: Vec<Buffer<u32>> = slabs.collect::<Result<_>>()?;
        let cursors = (!is_unique).then(|| {
            // Counting two places up leaves each start right once its cursor has passed its rows.
            let mut counts = zeroed(self.directory.distinct_keys() + 2);
            slabs.par_iter().for_each(|numbers| {
                for run in numbers.chunk_by(u32::eq) {
                    counts[run[0] as usize + 2].fetch_add(run.len() as u32, Relaxed);
                }
            });
            counts.iter_mut().map(AtomicU32::get_mut).fold(0, |before, count| {
                *count += before;
                *count
            });
            counts
        });
        let rows = zeroed(keys.len());
        slabs.par_iter().enumerate().for_each(|(slab, numbers)| {
            let mut next = slab * SLAB_ROWS;
            for run in numbers.chunk_by(u32::eq) {
                let claim = |cursors: &Vec<AtomicU32>| {
                    cursors[run[0] as usize + 1].fetch_add(run.len() as u32, Relaxed)
                };
                for place in &rows[cursors.as_ref().map_or(run[0], claim) as usize..][..run.len()] {
                    place.store(usable.map_or(next as u32, |usable| usable[next]), Relaxed);
                    next += 1;
                }
            }
        });
        let settled =
            |shared: Vec<AtomicU32>| shared.into_iter().map(AtomicU32::into_inner).collect();
        (self.starts, self.rows) = (cursors.map(settled), Some(settled(rows)));
        Ok(())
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

fn zeroed(len: usize) -> Vec<AtomicU32> {
    (0..len).map(|_| AtomicU32::new(0)).collect()
}

/// Where each run of equal keys starts, and the last ends.
fn run_starts<T: Copy + PartialEq>(keys: &[T]) -> Vec<u32> {
    let last_rows = loops::test_pairs(&keys[1..], &keys[..keys.len() - 1], |a, b| a != b).rows();
    let inner = last_rows.iter().map(|last| last + 1);
    [0].into_iter().chain(inner).chain([keys.len() as u32]).collect()
}
