//! A set of integers as one bit for each value of their range.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use rayon::prelude::*;

use super::SLAB_ROWS;
use super::membership::{self, WINDOW_WORDS};
use crate::cpu::data::loops::PREFETCH_ROWS;
use crate::cpu::data::{Buffer, Lane, Mask, Values, Vector, loops};
use crate::plan::{Class, Range};

pub struct KeyBits {
    range: Range,
    /// There is a clear bit just past the range, where every value outside it is sent.
    words: Vec<u32>,
    /// The members before each word. Empty until [`Self::count_ranks`], or if there are no gaps.
    ranks: Vec<u32>,
    members: usize,
}

/// Runs `$body` with `$lanes` as the integers of a key vector.
macro_rules! with_keys {
    ($keys:expr, $lanes:ident => $body:expr) => {
        match &$keys.values {
            $crate::cpu::data::Values::I32(narrow) => {
                let $lanes: &[i32] = narrow;
                $body
            }
            wide => {
                let $lanes = <i64 as $crate::cpu::data::Lane>::of(wide);
                $body
            }
        }
    };
}
pub(crate) use with_keys;

/// Cleared by all threads if there are many, since the first touch of a page is slow.
pub fn zeroed<T: Default + Send>(len: usize) -> Vec<T> {
    (0..len).into_par_iter().with_min_len(8 * SLAB_ROWS).map(|_| T::default()).collect()
}

/// The range of the keys, if they are integers and there are any.
pub fn integer_range(keys: &Vector) -> Option<Range> {
    fn of<T: Lane>(keys: &[T]) -> Option<Range> {
        let slabs = keys.par_chunks(8 * SLAB_ROWS);
        let ranges = slabs.map(loops::min_max).map(|(min, max)| Range::new(min.into(), max.into()));
        ranges.reduce_with(Range::union)
    }
    match keys.values {
        Values::Arrow(_) => None,
        _ => with_keys!(keys, lanes => of(lanes)),
    }
}

impl KeyBits {
    /// The widest range, so that every offset and the one past them fit 32 bits.
    pub const MAX_SPAN: u128 = u32::MAX as u128;

    /// The set of `keys`, which lie in `range`.
    pub fn new(keys: &Vector, range: Range) -> KeyBits {
        let len = WINDOW_WORDS.max(range.span() as usize / 32 + 1);
        let words = zeroed::<AtomicU32>(len);
        with_keys!(keys, lanes => {
            lanes.par_chunks(SLAB_ROWS).for_each(|keys| set_bits(&words, keys, range.min.cast()));
        });
        let words: Vec<u32> = words.into_iter().map(AtomicU32::into_inner).collect();
        let members = words.par_chunks(4 * SLAB_ROWS).map(count_ones).sum();
        KeyBits { range, words, ranks: Vec::new(), members }
    }

    pub fn members(&self) -> usize {
        self.members
    }

    fn has_gaps(&self) -> bool {
        (self.members as u128) < self.range.span()
    }

    /// Prepares [`Self::ranks`].
    pub fn count_ranks(&mut self) {
        const SLAB_WORDS: usize = 8 * SLAB_ROWS;
        if !self.has_gaps() {
            return;
        }
        let mut firsts: Vec<usize> = self.words.par_chunks(SLAB_WORDS).map(count_ones).collect();
        firsts.iter_mut().fold(0, |before, count| before + std::mem::replace(count, before));
        self.ranks = vec![0; self.words.len()];
        let slabs = self.ranks.par_chunks_mut(SLAB_WORDS).zip(self.words.par_chunks(SLAB_WORDS));
        slabs
            .zip(firsts)
            .for_each(|((ranks, words), first)| fill_ranks(ranks, words, first as u32));
    }

    /// Which of `keys` are members, whether NULL or not.
    pub fn test(&self, keys: &Vector) -> Mask {
        let (words, Range { min, max }) = (self.words.as_slice(), self.range);
        let past_end = self.range.span() as u32;
        match &keys.values {
            Values::I32(keys) if self.range.class() == Class::I32 && self.has_gaps() => {
                membership::test(words, bytemuck::cast_slice(keys), min as u32, past_end)
            }
            Values::I32(keys) if self.range.class() == Class::I32 => {
                Mask::written(keys.len(), |found| {
                    loops::test_range_into(keys, min as i32, max as i32, found);
                })
            }
            _ => {
                let offsets = with_keys!(keys, keys => loops::map(keys, move |key| {
                    (key.cast::<i64>().wrapping_sub(min as i64) as u64).min(past_end.into()) as u32
                }));
                membership::test(words, &offsets, 0, past_end)
            }
        }
    }

    /// How many members are less than each key, for the keys at `rows` or else for all. Those
    /// keys are members.
    pub fn ranks(&self, keys: &Vector, rows: Option<&[u32]>) -> Buffer<u32> {
        let min = self.range.min as i32;
        let offsets = with_keys!(keys, keys => {
            match rows {
                Some(rows) => loops::map(rows, move |row| offset_from(keys[row as usize], min)),
                None => loops::map(keys, move |key| offset_from(key, min)),
            }
        });
        if !self.has_gaps() {
            return offsets;
        }
        let (words, ranks) = (self.words.as_slice(), self.ranks.as_slice());
        loops::map(&offsets, move |offset| {
            let index = offset as usize / 32;
            ranks[index] + (words[index] & ((1 << (offset % 32)) - 1)).count_ones()
        })
    }
}

/// A member's offset fits 32 bits, so the low bits of both numbers give it.
#[inline(always)]
fn offset_from<T: Lane>(member: T, min: i32) -> u32 {
    member.cast::<i32>().wrapping_sub(min) as u32
}

fn set_bits<T: Lane>(words: &[AtomicU32], keys: &[T], min: i32) {
    let publish = |index: usize, bits: u32| {
        if words[index].load(Relaxed) & bits != bits {
            words[index].fetch_or(bits, Relaxed);
        }
    };
    // Keys often come in order, and then a word's bits are published together.
    let (mut index, mut bits) = (0, 0);
    for (row, &key) in keys.iter().enumerate() {
        if let Some(&ahead) = keys.get(row + PREFETCH_ROWS) {
            // An atomic operation waits for its own line before the next may start.
            loops::prefetch(&words[offset_from(ahead, min) as usize / 32]);
        }
        let offset = offset_from(key, min) as usize;
        if offset / 32 != index {
            publish(index, bits);
            (index, bits) = (offset / 32, 0);
        }
        bits |= 1 << (offset % 32);
    }
    publish(index, bits);
}

loops::vectorized! {
    fn count_ones(words: &[u32]) -> usize {
        let mut count = 0;
        for word in words {
            count += word.count_ones() as usize;
        }
        count
    }

    fn fill_ranks(ranks: &mut [u32], words: &[u32], first: u32) {
        let mut before = first;
        for (rank, word) in ranks.iter_mut().zip(words) {
            *rank = before;
            before += word.count_ones();
        }
    }
}
