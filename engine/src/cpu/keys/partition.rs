//! Splits rows by key, so that threads can each build or merge a part that fits their cache.

use std::ops::Range;
use std::sync::Arc;

use super::bits::with_keys;
use super::hash_keys;
use crate::Result;
use crate::cpu::data::{Buffer, Lane, Vector, loops};

/// Vectors of equal length whose rows are grouped by partition, in their old order within each.
pub struct Partitions {
    vectors: Vec<Arc<Vector>>,
    /// Where each partition starts, and the last ends.
    starts: Vec<u32>,
}

impl Partitions {
    /// The partition of a hash, among 2 to the power of `bits`.
    #[inline(always)]
    pub fn of_hash(hash: u64, bits: u32) -> u32 {
        (hash >> 32 >> (32 - bits)) as u32
    }

    /// By the hash of the first vector, into 2 to the power of `bits` partitions.
    pub fn by_hash(vectors: Vec<Arc<Vector>>, bits: u32) -> Result<Partitions> {
        if bits == 0 {
            return Ok(Partitions { starts: vec![0, vectors[0].len() as u32], vectors });
        }
        let numbers =
            loops::map(&hash_keys(&vectors[0]), move |hash| Partitions::of_hash(hash, bits));
        Partitions::new(vectors, &numbers, 1 << bits)
    }

    /// By the integers of the first vector, into `count` ranges of 2 to the power of `shift`
    /// values, starting at `min`.
    pub fn by_range(vectors: Vec<Arc<Vector>>, min: i64, shift: u32, count: usize) -> Result<Self> {
        let numbers = with_keys!(vectors[0], keys => {
            loops::map(keys, move |key| (key.cast::<i64>().wrapping_sub(min) as u64 >> shift) as u32)
        });
        Partitions::new(vectors, &numbers, count)
    }

    fn new(mut vectors: Vec<Arc<Vector>>, numbers: &[u32], count: usize) -> Result<Partitions> {
        if numbers.is_sorted() {
            let start = |partition| numbers.partition_point(|&number| number < partition) as u32;
            return Ok(Partitions { vectors, starts: (0..=count as u32).map(start).collect() });
        }
        // Counting two places up leaves each start right once its cursor has moved past its rows.
        let mut starts = vec![0; count + 2];
        numbers.iter().for_each(|&number| starts[number as usize + 2] += 1);
        (2..starts.len()).for_each(|index| starts[index] += starts[index - 1]);
        let mut buffer = Buffer::<u32>::stale(numbers.len());
        let order = &mut *buffer;
        for (row, &number) in (0..).zip(numbers) {
            let cursor = &mut starts[number as usize + 1];
            order[*cursor as usize] = row;
            *cursor += 1;
        }
        for vector in &mut vectors {
            *vector = Arc::new(vector.take(order)?);
        }
        Ok(Partitions { vectors, starts })
    }

    pub fn rows(&self, partition: usize) -> Range<usize> {
        self.starts[partition] as usize..self.starts[partition + 1] as usize
    }

    /// Some of [`Self::rows`], from every vector.
    pub fn slice(&self, rows: Range<usize>) -> Vec<Arc<Vector>> {
        self.vectors.iter().map(|vector| Arc::new(vector.slice(rows.clone()))).collect()
    }
}
