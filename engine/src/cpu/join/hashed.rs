//! The directory for keys that no bitmap suits: a hash table for each partition of the keys, behind
//! a Bloom filter.

use std::sync::Arc;

use datafusion::arrow::array::BinaryViewArray;
use rayon::prelude::*;

use super::Keys;
use super::directory::Numbered;
use crate::Result;
use crate::cpu::data::loops::PREFETCH_ROWS;
use crate::cpu::data::{Buffer, Lane, Vector, loops};
use crate::cpu::keys::{
    KeyBits, KeyTable, Partitions, SLAB_ROWS, byte_keys, digests, hash_keys, prefetch_string,
    with_keys,
};
use crate::exec::Cancellation;
use crate::plan::Range;

pub struct Hashed {
    /// Each with the number of its first key. There are 2 to the power of `partition_bits`.
    tables: Vec<(KeyTable, u32)>,
    partition_bits: u32,
    /// Has a member for each key. Few probes without a match get past it.
    filter: KeyBits,
    filter_bits: u32,
}

/// A partition of this many rows is built inside the second-level cache.
const PARTITION_ROWS: usize = 8 << 10;
const MAX_PARTITION_BITS: u32 = 10;
const FILTER_BITS_PER_KEY: usize = 16;

impl Hashed {
    /// Also returns the rows of each partition.
    pub fn new(keys: &Vector, cancellation: &Cancellation) -> Result<(Hashed, Vec<Numbered>)> {
        let rows = keys.len();
        let partitions = if rows <= SLAB_ROWS { 1 } else { rows / PARTITION_ROWS };
        let partition_bits = partitions.ilog2().min(MAX_PARTITION_BITS);
        let slab_rows = SLAB_ROWS.max(256 << partition_bits);
        let split = |slab: usize| {
            cancellation.check()?;
            let own = slab * slab_rows..rows.min((slab + 1) * slab_rows);
            let numbers =
                Vector::of(loops::count_from(own.start as u32, own.len()).cast::<i32>(), None);
            Partitions::by_hash(vec![Arc::new(keys.slice(own)), Arc::new(numbers)], partition_bits)
        };
        let slabs = (0..rows.div_ceil(slab_rows)).into_par_iter().map(split);
        let slabs: Vec<Partitions> = slabs.collect::<Result<_>>()?;
        let fill =
            |partition| fill_table(&slabs, partition, byte_keys(keys).is_none(), cancellation);
        let filled = (0..1 << partition_bits).into_par_iter().map(fill);
        let (mut tables, mut numbered, mut distinct) = (Vec::new(), Vec::new(), 0);
        for (table, own) in filled.collect::<Result<Vec<_>>>()? {
            let first = distinct as u32;
            distinct += table.len();
            tables.push((table, first));
            numbered.push(own);
        }
        numbered.par_iter_mut().zip(&tables).for_each(|(own, &(_, first))| {
            own.numbers.iter_mut().for_each(|number| *number += first);
        });
        let filter_bits =
            (distinct * FILTER_BITS_PER_KEY).next_power_of_two().ilog2().clamp(16, 31);
        Ok((
            Hashed { tables, partition_bits, filter: filter(keys, filter_bits), filter_bits },
            numbered,
        ))
    }

    pub fn distinct_keys(&self) -> usize {
        self.tables.last().map_or(0, |(table, first)| *first as usize + table.len())
    }

    #[inline(always)]
    fn table(&self, hash: u64) -> &(KeyTable, u32) {
        &self.tables[Partitions::of_hash(hash, self.partition_bits) as usize]
    }

    /// The rows whose keys are here. Each step is a loop of its own, so that the cache misses of
    /// many rows overlap.
    pub fn find(&self, keys: &Keys) -> Numbered {
        let digests = digests(keys.values.clone());
        let likely = self.filter.test(&filter_members(&digests, self.filter_bits));
        let mut rows = likely.within(keys.usable.as_ref()).rows();
        let hashes =
            with_keys!(digests, all => hash_keys(&Vector::of(loops::take(all, &rows), None)));
        let mut numbers = self.find_hashes(&hashes);
        if let Some(strings) = byte_keys(&keys.values) {
            self.verify(strings, &rows, &hashes, &mut numbers);
        }
        let (all_rows, all_numbers, mut found) = (&mut *rows, &mut *numbers, 0);
        for (position, &hash) in hashes.iter().enumerate() {
            let (row, number) = (all_rows[position], all_numbers[position]);
            (all_rows[found], all_numbers[found]) = (row, number.wrapping_add(self.table(hash).1));
            found += usize::from(number != ABSENT);
        }
        rows.set_len(found);
        numbers.set_len(found);
        Numbered { rows, numbers }
    }

    /// For each hash, the number in its table of the first key that has it.
    fn find_hashes(&self, hashes: &[u64]) -> Buffer<u32> {
        let mut numbers = Buffer::stale(hashes.len());
        for (position, (number, &hash)) in numbers.iter_mut().zip(hashes).enumerate() {
            if let Some(&ahead) = hashes.get(position + PREFETCH_ROWS) {
                self.table(ahead).0.prefetch(ahead);
            }
            *number = self.table(hash).0.find(hash, |_| true).unwrap_or(ABSENT);
        }
        numbers
    }

    /// Corrects the `numbers` of byte strings that share a hash with another.
    fn verify(&self, strings: &BinaryViewArray, rows: &[u32], hashes: &[u64], numbers: &mut [u32]) {
        let stored = |(&number, &hash): (&u32, &u64)| {
            (number != ABSENT).then(|| self.table(hash).0.bytes(number))
        };
        let stored: Vec<Option<&[u8]>> = numbers.iter().zip(hashes).map(stored).collect();
        for (position, number) in numbers.iter_mut().enumerate() {
            if let Some(Some(ahead)) = stored.get(position + PREFETCH_ROWS) {
                prefetch_string(ahead);
            }
            let (hash, wanted) = (hashes[position], strings.value(rows[position] as usize));
            if stored[position].is_some_and(|stored| stored != wanted) {
                let (table, _) = self.table(hash);
                *number = table.find(hash, |other| table.bytes(other) == wanted).unwrap_or(ABSENT);
            }
        }
    }
}

const ABSENT: u32 = u32::MAX;

/// The table of one partition of `slabs`, which hold keys and their rows.
fn fill_table(
    slabs: &[Partitions],
    partition: usize,
    of_integers: bool,
    cancellation: &Cancellation,
) -> Result<(KeyTable, Numbered)> {
    let total: usize = slabs.iter().map(|slab| slab.rows(partition).len()).sum();
    let mut table = KeyTable::new(of_integers, total.min(SLAB_ROWS));
    let (mut rows, mut numbers, mut done) = (Buffer::stale(total), Buffer::stale(total), 0);
    for slab in slabs {
        cancellation.check()?;
        let part = slab.slice(slab.rows(partition));
        let places = done..done + part[0].len();
        done = places.end;
        numbers[places.clone()].copy_from_slice(&table.add(&part[0]));
        rows[places].copy_from_slice(bytemuck::cast_slice(part[1].lanes::<i32>()));
    }
    Ok((table, Numbered { rows, numbers }))
}

fn filter(keys: &Vector, bits: u32) -> KeyBits {
    let mut members = Buffer::<i32>::stale(keys.len());
    members.par_chunks_mut(SLAB_ROWS).enumerate().for_each(|(slab, members)| {
        let part = keys.slice(slab * SLAB_ROWS..slab * SLAB_ROWS + members.len());
        members.copy_from_slice(filter_members(&digests(Arc::new(part)), bits).lanes());
    });
    KeyBits::new(&Vector::of(members, None), Range::new(0, (1 << bits) - 1))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_equal_hash_does_not_stand_for_an_equal_string() {
        let strings = |texts: &[&str]| BinaryViewArray::from_iter_values(texts);
        let keys = Vector::of_arrow(Arc::new(strings(&["one", "two"])));
        let (hashed, _) = Hashed::new(&keys, &Cancellation::default()).unwrap();
        let hashes = hash_keys(&keys);
        let mut numbers = hashed.find_hashes(&hashes);
        hashed.verify(&strings(&["one", "an impostor"]), &[0, 1], &hashes, &mut numbers);
        assert_eq!(*numbers, [0, ABSENT]);
    }
}
