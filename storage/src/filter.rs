//! An index's Bloom filter for one column of one chunk: blocks of eight words, where a value sets
//! one bit in each word of one block. So a lookup reads a single page.

use crate::sketch::{hash_bytes, hash_integer};
use crate::{ColumnData, Scalar, Values};

pub(crate) const BLOCK_WORDS: usize = 8;
/// About one lookup in a thousand for an absent value gets past this.
const BITS_PER_VALUE: usize = 16;

pub(crate) fn build(data: &ColumnData, distinct: u64) -> Vec<u32> {
    let blocks = (distinct as usize * BITS_PER_VALUE).div_ceil(32 * BLOCK_WORDS).max(1);
    let mut words = vec![0; blocks * BLOCK_WORDS];
    let is_valid = |row: &usize| data.validity.as_ref().is_none_or(|valid| valid.get(*row));
    for row in (0..data.len()).filter(is_valid) {
        let hash = match &data.values {
            Values::I32(values) => hash_integer(values[row].into()),
            Values::I64(values) => hash_integer(values[row].into()),
            Values::I128(values) => hash_integer(values[row]),
            Values::Bytes(strings) => hash_bytes(strings.get(row)),
        };
        let block = &mut words[block_of(hash, blocks) * BLOCK_WORDS..][..BLOCK_WORDS];
        block.iter_mut().zip(bits_of(hash)).for_each(|(word, bit)| *word |= bit);
    }
    words
}

pub(crate) fn hash(value: &Scalar) -> u64 {
    match value {
        Scalar::Integer(value) => hash_integer(*value),
        Scalar::Bytes(bytes) => hash_bytes(bytes),
    }
}

pub(crate) fn block_of(hash: u64, blocks: usize) -> usize {
    (((hash >> 32) * blocks as u64) >> 32) as usize
}

pub(crate) fn is_in(block: &[u32], hash: u64) -> bool {
    block.iter().zip(bits_of(hash)).all(|(word, bit)| word & bit != 0)
}

/// Five bits of the hash for each word, from its low 40.
fn bits_of(hash: u64) -> impl Iterator<Item = u32> {
    (0..BLOCK_WORDS).map(move |word| 1 << ((hash >> (5 * word)) & 31))
}
