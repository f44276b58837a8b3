//! A slab: one column of one segment, bit-packed at one width.
//!
//! First come the blocks. Each is storage's packed block, of `32 * width` words, and then, if the
//! slab is nullable, a word for each lane with a bit set for each slot that is not NULL. After the
//! last block come the bases, four words for each block.

use crate::Memory;
use crate::abi::LANES;

pub const BASE_WORDS: u32 = 4;

#[derive(Clone, Debug)]
pub struct Slab {
    pub memory: Memory,
    pub format: SlabFormat,
    pub bases_word: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SlabFormat {
    /// Bits a row, from 1 to 128.
    pub width: u32,
    pub nullable: bool,
}

impl SlabFormat {
    /// Holds no less than any other.
    pub const NARROWEST: SlabFormat = SlabFormat { width: 1, nullable: false };

    /// The words of a block, apart from its base.
    pub fn block_words(self) -> u32 {
        LANES * (self.width + u32::from(self.nullable))
    }

    pub fn slab_words(self, blocks: u32) -> u64 {
        u64::from(blocks) * u64::from(self.block_words() + BASE_WORDS)
    }

    /// The narrowest format that holds all that either does.
    pub fn union(self, other: SlabFormat) -> SlabFormat {
        SlabFormat { width: self.width.max(other.width), nullable: self.nullable | other.nullable }
    }

    /// The lane and the slot of a block's row.
    pub fn place(row: usize) -> (usize, u32) {
        (row % 32, [0, 16, 8, 24][row / 32 % 4] + row as u32 / 128)
    }
}
