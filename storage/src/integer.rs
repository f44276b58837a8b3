//! The three integer widths that values are encoded from and decoded to.

use std::fmt::Debug;
use std::hash::Hash;

/// `i32`, `i64` or `i128`.
///
/// Decoding wraps at the type's width, which is exact whenever the true value fits the type,
/// however wide the stored base and offset are.
pub trait Integer:
    bytemuck::Pod + Default + Ord + Hash + Debug + Into<i128> + Send + Sync + sealed::Sealed
{
    /// How many 32-bit planes the type has.
    const PLANES: usize;

    /// The low bits of `value`.
    fn truncate(value: i128) -> Self;

    /// `self + (bits << 32 * plane)`, wrapping.
    fn add_plane(self, bits: u32, plane: usize) -> Self;

    /// One 32-bit plane of `self - base`, wrapping.
    fn plane_above(self, base: Self, plane: usize) -> u32;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! integer {
    ($($type:ty),*) => {$(
        impl sealed::Sealed for $type {}

        impl Integer for $type {
            const PLANES: usize = size_of::<Self>() / 4;

            #[inline(always)]
            fn truncate(value: i128) -> Self {
                value as Self
            }

            #[inline(always)]
            fn add_plane(self, bits: u32, plane: usize) -> Self {
                self.wrapping_add((bits as Self) << (32 * plane))
            }

            #[inline(always)]
            fn plane_above(self, base: Self, plane: usize) -> u32 {
                (self.wrapping_sub(base) >> (32 * plane)) as u32
            }
        }
    )*};
}

integer!(i32, i64, i128);

/// The least and the greatest of `values`.
#[multiversion::multiversion(targets("x86_64+avx2"))]
pub(crate) fn min_max<T: Integer>(values: &[T]) -> Option<(T, T)> {
    let (mut min, mut max) = (*values.first()?, *values.first()?);
    for &value in values {
        min = min.min(value);
        max = max.max(value);
    }
    Some((min, max))
}

/// `max - min`, which can exceed `i128::MAX`.
pub(crate) fn span<T: Integer>(min: T, max: T) -> u128 {
    max.into().abs_diff(min.into())
}
