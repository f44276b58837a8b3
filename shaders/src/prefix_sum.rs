//! Exclusive prefix sums in place, as a list of dispatches of one hand-written kernel.

use crate::abi::FAN_OUT;
use crate::kernel::{Dispatch, fixed};
use crate::link::Block;
use crate::{Access, Memory};

/// Replaces `count` items, at least one, by the sum of those before each.
#[derive(Clone, Debug)]
pub struct PrefixSum {
    pub memory: Memory,
    pub count: u32,
    pub items: Items,
}

#[derive(Clone, Copy, Debug)]
pub enum Items {
    /// The bits set in each word. The sums go to the words from `ranks_word` on.
    Bitmap { ranks_word: u32 },
    /// Each word. The total must fit one.
    Words,
    /// The low word of an I64 at `offset` in each row. The sums take both its words.
    Column { stride: u32, offset: u32 },
}

impl PrefixSum {
    /// The item count of each level, from the lowest up to the total's.
    fn levels(count: u32) -> Vec<u32> {
        let mut levels = vec![count];
        while levels.len() == 1 || levels[levels.len() - 1] > 1 {
            levels.push(levels[levels.len() - 1].div_ceil(FAN_OUT));
        }
        levels
    }

    /// The room that `totals` needs for `count` items. Its last two words end up as the sum of all items.
    pub fn totals_words(count: u32) -> u32 {
        2 * PrefixSum::levels(count)[1..].iter().sum::<u32>()
    }

    /// The kernels to dispatch, in order, with their grids. They share one program.
    pub fn dispatches(&self, totals: &Memory) -> Vec<Dispatch> {
        let levels = PrefixSum::levels(self.count);
        let start = |level: usize| 2 * levels[1..level].iter().sum::<u32>();
        let top = levels.len() - 2;
        let order = (0..top).map(|level| (level, false)).chain((0..=top).rev().map(|l| (l, true)));
        let dispatch = |(level, downward): (usize, bool)| {
            let (stride, input, output) = match self.items {
                _ if level > 0 => (2, start(level), start(level)),
                Items::Bitmap { ranks_word } => (1, 0, ranks_word),
                Items::Words => (1, 0, 0),
                Items::Column { stride, offset } => (stride, offset, offset),
            };
            let memories =
                [("items", &self.memory, Access::Write), ("totals", totals, Access::Write)];
            let parameters = [
                ("count", levels[level]),
                ("stride", stride),
                ("input", input),
                ("output", output),
                ("above", start(level + 1)),
                ("downward", downward.into()),
                ("lowest", (level == 0).into()),
                ("count_bits", matches!(self.items, Items::Bitmap { .. }).into()),
                ("two_words", matches!(self.items, Items::Column { .. }).into()),
            ];
            fixed(Block::PrefixSum, &memories, &parameters, levels[level + 1])
        };
        order.map(dispatch).collect()
    }
}
