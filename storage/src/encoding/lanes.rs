//! The bits of one packed block; [`super::Packed`] describes the layout.
//!
//! The `fastlanes` crate packs. Unpacking is ours, because that crate's is compiled for the
//! baseline instruction set and cannot widen values as it adds the base.

use fastlanes::BitPacking;

use super::BLOCK_ROWS;
use crate::Integer;

pub(super) const LANES: usize = 32;

/// The words in a block of `width`-bit values.
pub(super) const fn block_words(width: u32) -> usize {
    LANES * width as usize
}

/// Packs `values - base` into `words`, whose length gives the width. Missing rows pack as zero.
#[inline(always)]
pub(super) fn pack<T: Integer>(values: &[T], base: T, words: &mut [u32]) {
    let mut bits = [0; BLOCK_ROWS];
    for (plane, words) in words.chunks_mut(BLOCK_ROWS).enumerate().take(T::PLANES) {
        for (bits, value) in bits.iter_mut().zip(values) {
            *bits = value.plane_above(base, plane);
        }
        let width = words.len() / LANES;
        // SAFETY: the input is 1,024 values and the output is cut to `32 * width` words, the two
        // lengths required. `width` is at most 32, since `words` is at most 1,024 long.
        unsafe { u32::unchecked_pack(width, &bits, &mut words[..width * LANES]) };
    }
}

/// Unpacks a block, whose length gives the width. Planes beyond `T` cannot affect a value that
/// fits it, and are skipped.
#[inline(always)]
pub(super) fn unpack<T: Integer>(words: &[u32], base: T, out: &mut [T; BLOCK_ROWS]) {
    let mut planes = words.chunks(BLOCK_ROWS);
    match planes.next() {
        Some(low) => unpack_plane(low, out, |_, bits| base.add_plane(bits, 0)),
        None => out.fill(base),
    }
    for (plane, words) in (1..T::PLANES).zip(planes) {
        unpack_plane(words, out, |value, bits| value.add_plane(bits, plane));
    }
}

/// All 32 lanes of a slot share their shifts and hold consecutive rows, so each inner loop is a
/// few vector instructions even though the width is not a constant.
#[inline(always)]
fn unpack_plane<T: Integer>(words: &[u32], out: &mut [T; BLOCK_ROWS], add: impl Fn(T, u32) -> T) {
    let (words, _) = words.as_chunks::<LANES>();
    let (groups, _) = out.as_chunks_mut::<LANES>();
    let width = words.len();
    let mask = u32::MAX >> (32 - width);
    for (slot, &group) in GROUPS.iter().enumerate() {
        let (bit, out) = (slot * width, &mut groups[usize::from(group) % LANES]);
        prefetch(words[bit / 32].as_ptr().wrapping_add(PREFETCH_WORDS));
        let (low, shift) = (words[bit / 32], bit % 32);
        if shift + width <= 32 {
            for lane in 0..LANES {
                out[lane] = add(out[lane], low[lane] >> shift & mask);
            }
        } else {
            let high = words[bit / 32 + 1];
            for lane in 0..LANES {
                let bits = low[lane] >> shift | high[lane] << (32 - shift);
                out[lane] = add(out[lane], bits & mask);
            }
        }
    }
}

/// One row of a block.
#[inline(always)]
pub(super) fn unpack_one<T: Integer>(words: &[u32], base: T, row: usize) -> T {
    let planes = (0..T::PLANES).zip(words.chunks(BLOCK_ROWS));
    planes.fold(base, |value, (plane, words)| value.add_plane(plane_bits(words, row), plane))
}

/// One row of a plane that is at least one bit wide.
#[inline(always)]
pub(super) fn plane_bits(words: &[u32], row: usize) -> u32 {
    let (words, _) = words.as_chunks::<LANES>();
    let (width, lane) = (words.len(), row % LANES);
    let bit = usize::from(SLOTS[row / LANES % 32]) * width;
    // The word of the value's last bit: reading it even when it is the same saves a branch.
    let (low, high) = (words[bit / 32][lane], words[(bit + width - 1) / 32][lane]);
    let both = u64::from(high) << 32 | u64::from(low);
    (both >> (bit % 32)) as u32 & u32::MAX >> (32 - width)
}

/// The slot of each group of 32 consecutive rows.
const SLOTS: [u8; 32] = {
    let mut slots = [0; 32];
    let mut group = 0;
    while group < 32 {
        slots[group] = [0, 16, 8, 24][group % 4] + group as u8 / 4;
        group += 1;
    }
    slots
};

/// The group of rows in each slot. Unpacking goes in this order, which is that of the words.
const GROUPS: [u8; 32] = {
    let mut groups = [0; 32];
    let mut group = 0;
    while group < 32 {
        groups[SLOTS[group] as usize] = group as u8;
        group += 1;
    }
    groups
};

/// How far ahead unpacking asks for words. A scan takes turns between its columns, too often for
/// the processor to notice by itself that each is read in order.
const PREFETCH_WORDS: usize = 1024;

/// Asks for the two cache lines of one word of every lane, which need not exist.
#[inline(always)]
fn prefetch(words: *const u32) {
    #[cfg(target_arch = "x86_64")]
    for line in [words, words.wrapping_add(LANES / 2)] {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: every x86-64 processor has SSE, and a prefetch of any address is harmless.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(line.cast()) }
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = words;
}
