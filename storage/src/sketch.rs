//! A mergeable estimate of how many distinct values there are (HyperLogLog).
//!
//! Invariant: the hashes here never change, since sketches written years apart are merged.

use serde::{Deserialize, Serialize};

use crate::Scalar;

/// 2,048 registers give a standard error of 2.3%.
const INDEX_BITS: u32 = 11;
const REGISTERS: usize = 1 << INDEX_BITS;
const RANK_BITS: u32 = 6;
const MAX_RANK: u32 = 39;
const MAX_TOKENS: usize = 256;
const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

/// Counts up to 256 distinct values almost exactly, in a few bytes each, and more in 2 KiB.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sketch(Form);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Form {
    /// Sorted and distinct; see [`token`].
    Tokens(Vec<u32>),
    /// The highest rank seen for each index.
    Registers(#[serde(with = "crate::format::bytes")] Vec<u8>),
}

impl Sketch {
    pub const fn new() -> Self {
        Self(Form::Tokens(Vec::new()))
    }

    pub(crate) fn of_integers(values: impl ExactSizeIterator<Item = i128>) -> Self {
        Self::of_tokens(values.map(|value| token(hash_integer(value))))
    }

    pub(crate) fn of_strings<'a>(strings: impl ExactSizeIterator<Item = &'a [u8]>) -> Self {
        Self::of_tokens(strings.map(|string| token(hash_bytes(string))))
    }

    pub(crate) fn of_scalars(values: impl Iterator<Item = Scalar>) -> Self {
        let hashes = values.map(|value| match value {
            Scalar::Integer(value) => hash_integer(value),
            Scalar::Bytes(bytes) => hash_bytes(&bytes),
        });
        Self::of_tokens(sorted_distinct(hashes.map(token).collect()).into_iter())
    }

    fn of_tokens(tokens: impl ExactSizeIterator<Item = u32>) -> Self {
        if tokens.len() > MAX_TOKENS {
            let mut registers = vec![0; REGISTERS];
            raise(&mut registers, tokens);
            return Self(Form::Registers(registers));
        }
        Self(Form::Tokens(sorted_distinct(tokens.collect())))
    }

    pub fn merge(&mut self, other: &Sketch) {
        match (&mut self.0, &other.0) {
            (Form::Tokens(ours), Form::Tokens(theirs)) if is_subset(theirs, ours) => {}
            (Form::Tokens(ours), Form::Tokens(theirs)) => {
                let all = sorted_distinct([&ours[..], theirs].concat());
                *self = Self::of_tokens(all.into_iter());
            }
            (Form::Registers(ours), Form::Tokens(theirs)) => raise(ours, theirs.iter().copied()),
            (Form::Tokens(ours), Form::Registers(theirs)) => {
                let mut registers = theirs.clone();
                raise(&mut registers, ours.iter().copied());
                self.0 = Form::Registers(registers);
            }
            (Form::Registers(ours), Form::Registers(theirs)) => {
                for (ours, &theirs) in ours.iter_mut().zip(theirs) {
                    *ours = theirs.max(*ours);
                }
            }
        }
    }

    /// The number of distinct values other than NULL.
    pub fn estimate(&self) -> u64 {
        let registers = match &self.0 {
            Form::Tokens(tokens) => return tokens.len() as u64,
            Form::Registers(registers) => registers,
        };
        // Ertl's improved raw estimator, which needs no table of biases.
        let m = REGISTERS as f64;
        let set = || registers.iter().filter(|&&rank| rank > 0);
        let sum: f64 = set().map(|&rank| 0.5f64.powi(rank.into())).sum();
        let empty = m * sigma(1.0 - set().count() as f64 / m);
        (m * m / (2.0 * std::f64::consts::LN_2 * (sum + empty))).round() as u64
    }
}

impl Default for Sketch {
    fn default() -> Self {
        Self::new()
    }
}

/// `x + x^2 + 2 x^4 + 4 x^8 + ...`, which has converged by 32 terms for any share of the registers.
fn sigma(mut x: f64) -> f64 {
    let mut sum = x;
    for doublings in 0..32 {
        x *= x;
        sum += x * 2f64.powi(doublings);
    }
    sum
}

/// Of sorted tokens. Most chunks of a column of few values bring none that is new.
fn is_subset(some: &[u32], all: &[u32]) -> bool {
    let mut rest = all.iter();
    some.iter().all(|token| rest.find(|own| *own >= token) == Some(token))
}

fn sorted_distinct(mut tokens: Vec<u32>) -> Vec<u32> {
    tokens.sort_unstable();
    tokens.dedup();
    tokens
}

/// The hash's top 26 bits, which begin with its register's index, then the rank of its low 38.
#[inline]
fn token(hash: u64) -> u32 {
    let rank = (hash | 1 << (MAX_RANK - 1)).trailing_zeros() + 1;
    ((hash >> (32 + RANK_BITS)) as u32) << RANK_BITS | rank
}

#[inline]
fn raise(registers: &mut [u8], tokens: impl Iterator<Item = u32>) {
    for token in tokens {
        let rank = (token % (1 << RANK_BITS)) as u8;
        if let Some(register) = registers.get_mut((token >> (32 - INDEX_BITS)) as usize)
            && *register < rank
        {
            *register = rank;
        }
    }
}

/// One step of SplitMix64.
#[inline]
fn mix(x: u64) -> u64 {
    let x = x.wrapping_add(GOLDEN_RATIO);
    let x = (x ^ x >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ x >> 31
}

#[inline]
pub(crate) fn hash_integer(value: i128) -> u64 {
    // Zero for a value that fits 64 bits, so narrow inputs compile to one `mix`.
    let excess = (value >> 64) as i64 ^ (value as i64 >> 63);
    mix(value as u64 ^ (excess as u64).wrapping_mul(GOLDEN_RATIO))
}

#[inline]
pub(crate) fn hash_bytes(bytes: &[u8]) -> u64 {
    let absorb = |state: u64, word: u64| {
        let product = u128::from(state ^ word) * u128::from(GOLDEN_RATIO);
        product as u64 ^ (product >> 64) as u64
    };
    let (words, rest) = bytes.as_chunks::<8>();
    let last = match bytes.last_chunk() {
        Some(&last) => u64::from_le_bytes(last),
        None => rest.iter().rfold(0, |word, &b| word << 8 | u64::from(b)),
    };
    let words = words.iter().map(|&word| u64::from_le_bytes(word));
    mix(absorb(words.fold(mix(bytes.len() as u64), absorb), last))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_range(range: std::ops::Range<i32>) -> Sketch {
        Sketch::of_integers(range.map(i128::from))
    }

    #[test]
    fn estimates_are_close_at_every_size() {
        for count in [0, 1, 256, 257, 1_000, 5_000, 20_000, 1_000_000] {
            let names: Vec<_> = (0..count).map(|i| format!("Customer#{i:09}")).collect();
            let strings = Sketch::of_strings(names.iter().map(|name| name.as_bytes()));
            for sketch in [of_range(0..count), strings] {
                let error = sketch.estimate().abs_diff(count as u64);
                assert!(error <= count as u64 / 14, "{count} is off by {error}");
            }
        }
    }

    #[test]
    fn merging_equals_sketching_the_union() {
        for (split, end) in [(10, 20), (200, 400), (10, 5_000), (4_990, 5_000), (999, 5_000)] {
            let mut merged = of_range(0..split);
            merged.merge(&of_range(split - 5..end));
            assert_eq!(merged, of_range(0..end));
        }
    }
}
