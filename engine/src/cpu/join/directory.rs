//! Numbers a build side's distinct keys from zero, and finds a probe key's number.

use rayon::prelude::*;

use super::Keys;
use super::hashed::Hashed;
use crate::Result;
use crate::cpu::data::{Buffer, Mask, Vector, loops};
use crate::cpu::keys::{KeyBits, SLAB_ROWS};
use crate::exec::Cancellation;
use crate::plan::Range;

pub enum Directory {
    /// A key's number is its rank in a bitmap, which is its offset if the keys have no gaps.
    Bits(KeyBits),
    Hashed(Hashed),
}

/// Some rows, and the numbers of their keys.
pub struct Numbered {
    pub rows: Buffer<u32>,
    pub numbers: Buffer<u32>,
}

/// The rows of a batch whose keys a directory has.
pub struct Found {
    /// Ascending; `None` stands for every row.
    pub rows: Option<Buffer<u32>>,
    pub numbers: Buffer<u32>,
}

impl Directory {
    /// A hashed one also returns all the rows, which it numbers as it is built.
    pub fn new(
        keys: &Vector,
        range: Option<Range>,
        probe_rows: f64,
        cancellation: &Cancellation,
    ) -> Result<(Directory, Vec<Numbered>)> {
        if let Some(range) = range.filter(|&range| suits_bitmap(range, keys.len(), probe_rows)) {
            return Ok((Directory::Bits(KeyBits::new(keys, range)), Vec::new()));
        }
        let (hashed, numbered) = Hashed::new(keys, cancellation)?;
        Ok((Directory::Hashed(hashed), numbered))
    }

    /// Of looking up one key, as an [`crate::cpu::expr::Effort`] counts.
    pub fn cost(&self) -> usize {
        match self {
            Directory::Bits(_) => 3,
            Directory::Hashed(_) => 30,
        }
    }

    pub fn distinct_keys(&self) -> usize {
        match self {
            Directory::Bits(bits) => bits.members(),
            Directory::Hashed(hashed) => hashed.distinct_keys(),
        }
    }

    pub fn contains(&self, keys: &Keys) -> Mask {
        match self {
            Directory::Bits(bits) => bits.test(&keys.values).within(keys.usable.as_ref()),
            Directory::Hashed(hashed) => {
                let mut found = Mask::filled(keys.values.len(), false);
                hashed.find(keys).rows.iter().for_each(|&row| found.set(row as usize, true));
                found
            }
        }
    }

    pub fn find(&self, keys: &Keys) -> Found {
        match self {
            Directory::Bits(bits) => {
                let rows = self.contains(keys).unless_full().map(|found| found.rows());
                Found { numbers: bits.ranks(&keys.values, rows.as_deref()), rows }
            }
            Directory::Hashed(hashed) => {
                let Numbered { rows, numbers } = hashed.find(keys);
                Found { rows: (rows.len() < keys.values.len()).then_some(rows), numbers }
            }
        }
    }
}

/// A bitmap is tested several times faster than a hash table. It is chosen when it is no larger
/// than one, or when it is small enough for the cache and there are probes to repay clearing it.
pub fn suits_bitmap(range: Range, rows: usize, probe_rows: f64) -> bool {
    const VALUES_PER_KEY: u128 = 64;
    const VALUES_PER_PROBE: f64 = 16.0;
    let repaid = ((probe_rows * VALUES_PER_PROBE) as u128).clamp(1 << 14, 1 << 26);
    range.span() <= repaid.max(VALUES_PER_KEY * rows as u128).min(KeyBits::MAX_SPAN)
}

/// All the rows of `keys`, which `bits` was made from.
pub fn number_by_rank(bits: &KeyBits, keys: &Vector) -> Vec<Numbered> {
    let number = |slab: usize| {
        let rows = loops::count_from(
            (slab * SLAB_ROWS) as u32,
            SLAB_ROWS.min(keys.len() - slab * SLAB_ROWS),
        );
        Numbered { numbers: bits.ranks(keys, Some(&rows)), rows }
    };
    (0..keys.len().div_ceil(SLAB_ROWS)).into_par_iter().map(number).collect()
}
