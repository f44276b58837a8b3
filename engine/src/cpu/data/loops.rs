//! The loops that most vector operations are made of. Each is compiled for the baseline and for
//! AVX2, with the caller's closure inlined, and the processor picks at run time.

use bytemuck::Pod;

use super::{Buffer, Lane, Mask};

/// The rows in one turn of a loop with bounds checks, which the compiler does not unroll itself.
pub const UNROLL: usize = 8;

/// How many rows ahead a loop asks for the memory that it will need.
pub const PREFETCH_ROWS: usize = 16;

/// Compiles each function once for every instruction set that we tell apart.
macro_rules! vectorized {
    ($($function:item)*) => {$(
        #[multiversion::multiversion(targets("x86_64+avx2+bmi1+bmi2+popcnt"))]
        $function
    )*};
}
pub(crate) use vectorized;

vectorized! {
    pub fn map<A: Copy, R: Pod>(values: &[A], each: impl Fn(A) -> R) -> Buffer<R> {
        let mut results = Buffer::stale(values.len());
        for (result, &value) in results.iter_mut().zip(values) {
            *result = each(value);
        }
        results
    }

    pub fn zip<A: Copy, B: Copy, R: Pod>(
        left: &[A],
        right: &[B],
        each: impl Fn(A, B) -> R,
    ) -> Buffer<R> {
        let mut results = Buffer::stale(left.len());
        for ((result, &left), &right) in results.iter_mut().zip(left).zip(right) {
            *result = each(left, right);
        }
        results
    }

    /// Writes a bit for each pair of values.
    pub fn test_into<A: Copy, B: Copy>(
        left: &[A],
        right: &[B],
        words: &mut [u64],
        holds: impl Fn(A, B) -> bool,
    ) {
        let ((left, left_rest), (right, right_rest)) = (left.as_chunks::<64>(), right.as_chunks::<64>());
        for ((word, left), right) in words.iter_mut().zip(left).zip(right) {
            let mut flags = [0; 64];
            for row in 0..64 {
                flags[row] = if holds(left[row], right[row]) { u8::MAX } else { 0 };
            }
            *word = pack_flags(&flags);
        }
        if !left_rest.is_empty() {
            let rest = left_rest.iter().zip(right_rest).rev();
            words[left.len()] = rest.fold(0, |word, (&a, &b)| word << 1 | u64::from(holds(a, b)));
        }
    }

    /// Overwrites the `values` whose bit is set with those of `others`.
    pub fn blend<T: Copy>(values: &mut [T], others: &[T], bits: &[u64]) {
        let halves: &[u32] = bytemuck::cast_slice(bits);
        for ((values, others), &bits) in values.chunks_mut(32).zip(others.chunks(32)).zip(halves) {
            for (row, (value, &other)) in values.iter_mut().zip(others).enumerate() {
                *value = std::hint::select_unpredictable(bits >> row & 1 == 1, other, *value);
            }
        }
    }

    /// The least and the greatest value; `(MAX, MIN)` of none.
    pub fn min_max<T: Lane>(values: &[T]) -> (T, T) {
        let (mut min, mut max) = (T::MAX, T::MIN);
        for &value in values {
            (min, max) = (min.min(value), max.max(value));
        }
        (min, max)
    }
}

pub fn test<A: Copy>(values: &[A], holds: impl Fn(A) -> bool) -> Mask {
    test_pairs(values, values, move |value, _| holds(value))
}

pub fn test_pairs<A: Copy, B: Copy>(left: &[A], right: &[B], holds: impl Fn(A, B) -> bool) -> Mask {
    Mask::written(left.len(), |words| test_into(left, right, words, holds))
}

/// Writes a bit for each value from `min` to `max`.
pub fn test_range_into<T: Lane>(values: &[T], min: T, max: T, words: &mut [u64]) {
    // Shifting `min` to the least value of the type leaves one comparison.
    let shift = T::MIN.wrapping_sub(min);
    let last = max.wrapping_add(shift);
    test_into(values, values, words, move |value, _| value.wrapping_add(shift) <= last);
}

pub fn take<T: Pod>(values: &[T], rows: &[u32]) -> Buffer<T> {
    let mut taken = Buffer::stale(rows.len());
    let ((groups, rest), (row_groups, rest_rows)) =
        (taken.as_chunks_mut::<UNROLL>(), rows.as_chunks::<UNROLL>());
    for (group, rows) in groups.iter_mut().zip(row_groups) {
        for turn in 0..UNROLL {
            group[turn] = values[rows[turn] as usize];
        }
    }
    rest.iter_mut().zip(rest_rows).for_each(|(value, &row)| *value = values[row as usize]);
    taken
}

/// `len` numbers, counting from `first`.
pub fn count_from(first: u32, len: usize) -> Buffer<u32> {
    let mut numbers = Buffer::stale(len);
    for (offset, number) in numbers.iter_mut().enumerate() {
        *number = first + offset as u32;
    }
    numbers
}

/// Asks for the cache line where `value` starts, without waiting for it.
#[inline(always)]
pub fn prefetch<T: ?Sized>(value: &T) {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: every x86-64 processor has SSE, and a prefetch reads and writes nothing.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(value).cast()) }
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = value;
}

/// One bit for each byte, which is all ones or all zeros. Compilers do not find `movemask`.
#[inline(always)]
fn pack_flags(flags: &[u8; 64]) -> u64 {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{__m128i, _mm_movemask_epi8};
        let parts: [__m128i; 4] = bytemuck::cast(*flags);
        // SAFETY: every x86-64 processor has SSE2.
        let bits = parts.map(|part| unsafe { _mm_movemask_epi8(part) } as u16);
        bytemuck::cast(bits)
    }
    #[cfg(not(target_arch = "x86_64"))]
    {
        let parts: [u64; 8] = bytemuck::cast(*flags);
        let gather = |part: u64| (part & 0x8040_2010_0804_0201).wrapping_mul(u64::MAX / 255) >> 56;
        u64::from_le_bytes(parts.map(|part| gather(part) as u8))
    }
}
