//! Numbers a build side's distinct keys from zero, and finds a probe key's number.

use std::sync::Arc;

use rayon::prelude::*;

use super::Keys;
use crate::Result;
use crate::cpu::data::{Buffer, Lane, Mask, Vector, loops};
use crate::cpu::keys::{
    KeyBits, KeyTable, Partitions, SLAB_ROWS, byte_keys, digests, hash_keys, integer_range,
    with_keys,
};
use crate::exec::Cancellation;
use crate::plan::Range;

pub enum Directory {
    /// A key's number is its rank in a bitmap, which is its offset if the keys have no gaps.
    Bits(KeyBits),
    Hashed(Hashed),
}

/// One hash table for each partition of the keys, behind a Bloom filter.
pub struct Hashed {
    /// Each with the number of its first key.
    tables: Vec<(KeyTable, u32)>,
    /// Has a member for each key. Few probes without a match get past it.
    filter: KeyBits,
    filter_bits: u32,
}

/// The rows of a batch whose keys a directory has.
pub struct Found {
    /// Ascending; `None` stands for every row.
    pub rows: Option<Buffer<u32>>,
    pub numbers: Buffer<u32>,
}

impl Directory {
    pub fn new(keys: &Vector, probe_rows: f64, cancellation: &Cancellation) -> Result<Directory> {
        Ok(match integer_range(keys).filter(|&range| suits_bitmap(range, keys.len(), probe_rows)) {
            Some(range) => Directory::Bits(KeyBits::new(keys, range)),
            None => Directory::Hashed(Hashed::new(keys, cancellation)?),
        })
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
            Directory::Hashed(hashed) => hashed.tables.iter().map(|(table, _)| table.len()).sum(),
        }
    }

    pub fn contains(&self, keys: &Keys) -> Mask {
        match self {
            Directory::Bits(bits) => bits.test(&keys.values).within(keys.usable.as_ref()),
            Directory::Hashed(hashed) => {
                let mut found = Mask::filled(keys.values.len(), false);
                hashed.find(keys).0.iter().for_each(|&row| found.set(row as usize, true));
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
                let (rows, numbers) = hashed.find(keys);
                Found { rows: (rows.len() < keys.values.len()).then_some(rows), numbers }
            }
        }
    }
}

/// A bitmap is tested several times faster than a hash table. It is chosen when it is no larger
/// than one, or when it is small enough for the cache and there are probes to repay clearing it.
fn suits_bitmap(range: Range, rows: usize, probe_rows: f64) -> bool {
    const VALUES_PER_KEY: u128 = 256;
    const VALUES_PER_PROBE: f64 = 16.0;
    let repaid = ((probe_rows * VALUES_PER_PROBE) as u128).clamp(1 << 14, 1 << 26);
    range.span() <= repaid.max(VALUES_PER_KEY * rows as u128).min(KeyBits::MAX_SPAN)
}

impl Hashed {
    /// A partition of this many rows is built inside the second-level cache.
    const PARTITION_ROWS: usize = 8 << 10;
    const MAX_PARTITION_BITS: u32 = 10;
    const FILTER_BITS_PER_KEY: usize = 16;

    fn new(keys: &Vector, cancellation: &Cancellation) -> Result<Hashed> {
        let rows = keys.len();
        let partitions = if rows <= SLAB_ROWS { 1 } else { rows / Hashed::PARTITION_ROWS };
        let bits = partitions.ilog2().min(Hashed::MAX_PARTITION_BITS);
        let slab_rows = SLAB_ROWS.max(256 << bits);
        let split = |slab: usize| {
            let part = keys.slice(slab * slab_rows..rows.min((slab + 1) * slab_rows));
            cancellation.check().and_then(|()| Partitions::by_hash(vec![Arc::new(part)], bits))
        };
        let slabs = (0..rows.div_ceil(slab_rows)).into_par_iter().map(split);
        let slabs: Vec<Partitions> = slabs.collect::<Result<_>>()?;
        let fill = |partition: usize| {
            let expected: usize = slabs.iter().map(|slab| slab.rows(partition).len()).sum();
            let mut table = KeyTable::new(byte_keys(keys).is_none(), expected.min(SLAB_ROWS));
            for slab in &slabs {
                cancellation.check()?;
                table.add(&slab.slice(slab.rows(partition))[0]);
            }
            Ok((table, 0))
        };
        let mut tables: Vec<_> = (0..1 << bits).into_par_iter().map(fill).collect::<Result<_>>()?;
        let mut distinct = 0;
        for (table, first) in &mut tables {
            *first = distinct as u32;
            distinct += table.len();
        }
        let filter_bits =
            (distinct * Hashed::FILTER_BITS_PER_KEY).next_power_of_two().ilog2().clamp(16, 31);
        let mut members = Buffer::<i32>::stale(rows);
        members.par_chunks_mut(SLAB_ROWS).enumerate().for_each(|(slab, members)| {
            let part = keys.slice(slab * SLAB_ROWS..slab * SLAB_ROWS + members.len());
            members.copy_from_slice(filter_members(&digests(Arc::new(part)), filter_bits).lanes());
        });
        let filter =
            KeyBits::new(&Vector::of(members, None), Range::new(0, (1 << filter_bits) - 1));
        Ok(Hashed { tables, filter, filter_bits })
    }

    /// The rows whose keys are here, and the keys' numbers.
    fn find(&self, keys: &Keys) -> (Buffer<u32>, Buffer<u32>) {
        const PREFETCH_ROWS: usize = 16;
        let digests = digests(keys.values.clone());
        let likely = self.filter.test(&filter_members(&digests, self.filter_bits));
        let candidates = likely.within(keys.usable.as_ref()).rows();
        let hashes =
            with_keys!(digests, all => hash_keys(&Vector::of(loops::take(all, &candidates), None)));
        let (candidates, hashes) = (&*candidates, &*hashes);
        let (strings, bits) = (byte_keys(&keys.values), self.tables.len().ilog2());
        let table_of = |hash| &self.tables[Partitions::of_hash(hash, bits) as usize];
        let mut found = [(); 2].map(|()| Buffer::<u32>::stale(candidates.len()));
        let ([rows, numbers], mut count) = (found.each_mut().map(|list| &mut **list), 0);
        for (position, (&row, &hash)) in candidates.iter().zip(hashes).enumerate() {
            if let Some(&ahead) = hashes.get(position + PREFETCH_ROWS) {
                table_of(ahead).0.prefetch(ahead);
            }
            let (table, first) = table_of(hash);
            let bytes = strings.map_or(&[][..], |strings| strings.value(row as usize));
            if let Some(number) = table.find(hash, bytes) {
                (rows[count], numbers[count]) = (row, first + number);
                count += 1;
            }
        }
        found.iter_mut().for_each(|list| list.set_len(count));
        found.into()
    }
}

/// A hash of `bits` bits, in 32-bit arithmetic, which vector instructions have.
fn filter_members(digests: &Vector, bits: u32) -> Vector {
    let members = with_keys!(digests, digests => loops::map(digests, move |digest| {
        let digest = digest.cast::<i64>();
        let folded = (digest as u32).wrapping_add(((digest >> 32) as u32).wrapping_mul(0x85eb_ca6b));
        (folded.wrapping_mul(0x9e37_79b1) >> (32 - bits)) as i32
    }));
    Vector::of(members, None)
}
