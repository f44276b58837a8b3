//! The second phase of a Reduce: partials, split by key and merged a partition at a time.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rayon::prelude::*;

use super::Grouping;
use super::groups::{Groups, Numbering};
use super::partial::Partial;
use crate::Result;
use crate::cpu::data::{BATCH_ROWS, Slices};
use crate::cpu::keys::{KeyTable, Partitions, SLAB_ROWS, integer_range};
use crate::exec::{Cancellation, Statement};
use crate::memory::Reservation;
use crate::plan::Range;

pub struct Merge {
    grouping: Arc<Grouping>,
    partials: Vec<Partitions>,
    split: Split,
    partitions: usize,
    /// The first partition that no worker has taken.
    next: AtomicUsize,
    threads: usize,
    cancellation: Cancellation,
    _reservation: Reservation,
}

#[derive(Clone, Copy)]
enum Split {
    /// Dense integer keys, in stretches of 2 to the power of `shift`. Each is merged without
    /// hashing and comes out in key order, and partials that were in order are never copied.
    ByRange {
        range: Range,
        shift: u32,
    },
    ByHash {
        bits: u32,
    },
}

/// A partition of about this many rows is merged inside the second-level cache.
const PARTITION_ROWS: usize = 8 << 10;
const MAX_PARTITION_BITS: u32 = 10;
/// Keys count as dense if their range is at most this many times their number.
const SLOTS_PER_ROW: u128 = 8;

impl Merge {
    pub(super) fn new(
        grouping: Arc<Grouping>,
        partials: Vec<Partial>,
        reservation: Reservation,
        statement: &Statement,
    ) -> Result<Merge> {
        let rows: usize = partials.iter().map(|partial| partial[0].len()).sum();
        let wanted = if grouping.codec.is_empty() { 1 } else { (rows / PARTITION_ROWS).max(1) };
        let bits = wanted.next_power_of_two().ilog2().min(MAX_PARTITION_BITS);
        let together = if rows <= SLAB_ROWS { usize::MAX } else { 1 };
        let ranges =
            partials.par_iter().with_min_len(together).map(|partial| integer_range(&partial[0]));
        let is_dense = |range: &Range| {
            grouping.slot_bytes().is_some()
                && range.span() <= (SLOTS_PER_ROW * rows as u128).min(1 << 40)
        };
        let (split, partitions) =
            match ranges.flatten_iter().reduce_with(Range::union).filter(is_dense) {
                Some(range) => {
                    let shift = range.span().next_power_of_two().ilog2().saturating_sub(bits);
                    (Split::ByRange { range, shift }, range.span().div_ceil(1 << shift) as usize)
                }
                None => (Split::ByHash { bits }, 1 << bits),
            };
        let cancellation = statement.cancellation.clone();
        let partials = partials.into_par_iter().with_min_len(together).map(|partial| {
            cancellation.check()?;
            match split {
                Split::ByRange { range, shift } => {
                    Partitions::by_range(partial, range.min as i64, shift, partitions)
                }
                Split::ByHash { bits } => Partitions::by_hash(partial, bits),
            }
        });
        let (partials, threads) = (partials.collect::<Result<_>>()?, statement.threads);
        Ok(Merge {
            grouping,
            partials,
            split,
            partitions,
            next: 0.into(),
            threads,
            cancellation,
            _reservation: reservation,
        })
    }

    pub fn workers(&self) -> usize {
        self.partitions.min(self.threads)
    }

    /// The groups of a partition that no other worker has taken.
    pub fn next_partition(&self) -> Result<Option<Slices>> {
        let partition = self.next.fetch_add(1, Relaxed);
        if partition >= self.partitions {
            return Ok(None);
        }
        let mut groups = Groups::new(&self.grouping, self.numbering(partition))?;
        for partial in &self.partials {
            let rows = partial.rows(partition);
            for first in rows.clone().step_by(BATCH_ROWS) {
                self.cancellation.check()?;
                groups.merge(&partial.slice(first..rows.end.min(first + BATCH_ROWS)))?;
            }
        }
        if groups.len() == 0 {
            return Ok(Some(Slices::default()));
        }
        let columns = self.grouping.results(groups)?;
        let rows = columns[0].len();
        Ok(Some(Slices::new(self.grouping.vars().zip(columns).collect(), rows)))
    }

    fn numbering(&self, partition: usize) -> Numbering {
        match self.split {
            _ if self.grouping.codec.is_empty() => Numbering::Single,
            Split::ByRange { range, shift } => {
                let min = range.min + ((partition as i128) << shift);
                Numbering::direct(
                    min as i64,
                    Range::new(min, range.max).span().min(1 << shift) as usize,
                    0,
                )
            }
            Split::ByHash { .. } => {
                let rows: usize =
                    self.partials.iter().map(|partial| partial.rows(partition).len()).sum();
                let of_integers = self.grouping.codec.range().is_some();
                Numbering::Hashed(KeyTable::new(of_integers, rows.min(2 * PARTITION_ROWS)))
            }
        }
    }
}
