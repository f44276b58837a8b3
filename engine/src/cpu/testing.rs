//! Seeded values for this executor's unit tests.

use std::sync::Arc;

use super::data::{Lane, Mask, Vector, loops, with_lane, with_lanes};
use crate::plan::{Class, Range};

/// SplitMix64.
pub struct Random(u64);

impl Random {
    /// Prints the seed, which a failing test then shows.
    pub fn new(seed: u64) -> Random {
        println!("seed {seed}");
        Random(seed)
    }

    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let bits = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        bits ^ bits >> 31
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.bits() as usize % bound
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    pub fn within(&mut self, range: Range) -> i128 {
        let bits = u128::from(self.bits()) << 64 | u128::from(self.bits());
        range.min.wrapping_add_unsigned(bits % range.span())
    }

    /// Often an end of the range or a small number, and otherwise of any magnitude.
    pub fn awkward(&mut self, range: Range) -> i128 {
        let value = match self.below(6) {
            0 => range.min,
            1 => range.max,
            2 => self.below(5) as i128 - 2,
            _ => self.within(range) >> self.below(range.span().ilog2() as usize + 1),
        };
        value.clamp(range.min, range.max)
    }
}

/// A vector of `class`, with the most harmful value under each NULL.
pub fn integers(values: &[Option<i128>], class: Class) -> Arc<Vector> {
    let valid = Mask::from_fn(values.len(), |row| values[row].is_some()).unless_full();
    Arc::new(with_lane!(class, T => {
        Vector::of(loops::map(values, |value| value.map_or(T::MIN, Lane::cast)), valid)
    }))
}

pub fn values_of(vector: &Vector) -> Vec<Option<i128>> {
    let value = |row: usize| with_lanes!(&vector.values, lanes => lanes[row].cast(), _ => vector.bools().get(row).into());
    (0..vector.len()).map(|row| vector.is_valid(row).then(|| value(row))).collect()
}
