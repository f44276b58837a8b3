//! Sorting rows, as lists of dispatches of hand-written kernels. Only row numbers move.
//!
//! A merge sort cuts its runs to the rows that are wanted, so a top-k costs a few passes over its
//! input and then less each time. A radix sort takes a pass for each byte of the key that varies.
//! Both keep equal keys in the order of their rows.

use crate::abi::{RADIX, RADIX_TILE, WORKGROUP_SIZE};
use crate::kernel::{Dispatch, fixed};
use crate::link::Block;
use crate::{Access, Class, Expr, Items, Memory, Op, PrefixSum};

/// `count` rows, at least one. Each starts with its key: see [`crate::layout::sort_columns`].
#[derive(Clone, Debug)]
pub struct Sort {
    pub rows: Memory,
    pub count: u32,
    pub stride: u32,
    pub key_words: u32,
}

/// The numbers of sorted rows.
#[derive(Clone, Debug)]
pub struct Order {
    memory: Memory,
    stride: u32,
}

/// The working memory of a radix sort.
pub struct RadixMemory {
    /// Each of [`Sort::order_words`].
    pub entries: [Memory; 2],
    /// Over [`Sort::digit_counts`] words.
    pub counts: Memory,
    /// For the prefix sum of those.
    pub totals: Memory,
}

impl Order {
    /// The number of the row that comes at `place`.
    pub fn row(&self, place: Expr) -> Expr {
        let Order { memory, stride } = self.clone();
        Expr::new(Op::Load { memory, stride, offset: stride - 1 }, [place], Class::I32)
    }
}

impl Sort {
    pub fn order_words(&self) -> u64 {
        2 * u64::from(self.count)
    }

    /// Finds the first `keep` rows, at least one. Passes go back and forth between the halves of
    /// `order`.
    pub fn merge(&self, keep: u32, order: &Memory) -> (Vec<Dispatch>, Order) {
        let passes = self.count.next_power_of_two().ilog2().max(1);
        let dispatch = |pass: u32| {
            let (run_rows, output) = (1 << pass, (passes - 1 - pass) % 2 * self.count);
            let entries = self.count.div_ceil(run_rows) * keep.min(run_rows);
            fixed(
                Block::Merge,
                &[("rows", &self.rows, Access::Read), ("order", order, Access::Write)],
                &[
                    ("count", self.count),
                    ("stride", self.stride),
                    ("key_words", self.key_words),
                    ("keep", keep),
                    ("run_rows", run_rows),
                    ("input", self.count - output),
                    ("output", output),
                ],
                entries.min(self.count),
            )
        };
        ((0..passes).map(dispatch).collect(), Order { memory: order.clone(), stride: 1 })
    }

    /// Sets in `uneven`, which is zeros, the bits of each key word that are not the same in all rows.
    pub fn survey(&self, uneven: &Memory) -> Dispatch {
        fixed(
            Block::RadixSurvey,
            &[("rows", &self.rows, Access::Read), ("uneven", uneven, Access::Atomic)],
            &[("count", self.count), ("stride", self.stride), ("key_words", self.key_words)],
            self.count,
        )
    }

    fn tiles(&self) -> u32 {
        self.count.div_ceil(RADIX_TILE)
    }

    pub fn digit_counts(&self) -> u32 {
        RADIX * self.tiles()
    }

    /// Sorts by the bits that [`Self::survey`] found. Gives the dispatches of each key word apart.
    pub fn radix(&self, uneven: &[u32], memory: &RadixMemory) -> (Vec<Vec<Dispatch>>, Order) {
        let RadixMemory { entries: [first, second], counts, totals } = memory;
        let (mut entries, mut moved) = (first, second);
        let sum =
            PrefixSum { memory: counts.clone(), count: self.digit_counts(), items: Items::Words };
        let mut words = Vec::new();
        // The first word is gathered in any case, since that numbers the entries.
        for (word, mut bits) in
            (0..).zip(uneven.iter().copied()).filter(|&(word, bits)| word == 0 || bits != 0)
        {
            let mut dispatches = vec![fixed(
                Block::RadixGather,
                &[("rows", &self.rows, Access::Read), ("entries", entries, Access::Write)],
                &[
                    ("count", self.count),
                    ("stride", self.stride),
                    ("word", word),
                    ("is_first", (word == 0).into()),
                ],
                self.count,
            )];
            while bits != 0 {
                let shift = bits.trailing_zeros();
                bits &= !((RADIX - 1) << shift);
                let sizes = [("count", self.count), ("tiles", self.tiles()), ("shift", shift)];
                let pass = |block, memories: &[_]| {
                    fixed(block, memories, &sizes, self.tiles() * WORKGROUP_SIZE)
                };
                let read = ("entries", entries, Access::Read);
                dispatches
                    .push(pass(Block::RadixCount, &[read, ("counts", counts, Access::Write)]));
                dispatches.extend(sum.dispatches(totals));
                let memories =
                    [read, ("counts", counts, Access::Read), ("moved", moved, Access::Write)];
                dispatches.push(pass(Block::RadixScatter, &memories));
                (entries, moved) = (moved, entries);
            }
            words.push(dispatches);
        }
        (words, Order { memory: entries.clone(), stride: 2 })
    }
}
