//! A slab: one column of one segment, bit-packed at one width.
//!
//! First come the blocks. Each is storage's packed block, of `32 * width` words, and then, if the
//! slab is nullable, a word for each lane with a bit set for each slot that is not NULL. After the
//! last block come the bases, four words for each block.
//!
//! A slab of text ends with a *heap* of its bytes. What it packs for a row is then the text's
//! first byte in the heap, above its length in the low [`LENGTH_BITS`].

use crate::Memory;
use crate::abi::LANES;

pub const BASE_WORDS: u32 = 4;
pub const LENGTH_BITS: u32 = 10;

#[derive(Clone, Debug)]
pub struct Slab {
    pub memory: Memory,
    pub format: SlabFormat,
    pub bases_word: u32,
    pub heap: Option<Heap>,
}

#[derive(Clone, Copy, Debug)]
pub struct Heap {
    pub first_word: u32,
    /// A slab of text need not start where the others of its scan do. This, wrapping, turns their
    /// blocks into its own.
    pub block_shift: u32,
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
