//! The three integer widths that vectors hold, and the choice between them at run time.

use penstock_storage::Integer;

use super::{Buffer, Values};

/// `i32`, `i64` or `i128`.
pub trait Lane: Integer {
    const MIN: Self;
    const MAX: Self;

    /// # Panics
    /// If the values have another width.
    fn of(values: &Values) -> &[Self];
    fn wrap(buffer: Buffer<Self>) -> Values;

    fn wrapping_add(self, other: Self) -> Self;
    fn wrapping_sub(self, other: Self) -> Self;
    fn wrapping_mul(self, other: Self) -> Self;
    fn wrapping_rem(self, other: Self) -> Self;
    fn checked_add(self, other: Self) -> Option<Self>;
    fn checked_sub(self, other: Self) -> Option<Self>;
    fn checked_mul(self, other: Self) -> Option<Self>;
    fn checked_div(self, other: Self) -> Option<Self>;
    fn checked_div_euclid(self, other: Self) -> Option<Self>;

    /// The low bits, or the same number in more of them.
    #[inline(always)]
    fn cast<T: Lane>(self) -> T {
        T::truncate(self.into())
    }

    /// The nearest value that the type holds.
    fn saturate(value: i128) -> Self {
        Self::truncate(value.clamp(Self::MIN.into(), Self::MAX.into()))
    }
}

macro_rules! lane {
    ($type:ty, $variant:ident) => {
        impl Lane for $type {
            const MIN: Self = <$type>::MIN;
            const MAX: Self = <$type>::MAX;

            #[inline]
            fn of(values: &Values) -> &[Self] {
                match values {
                    Values::$variant(values) => values,
                    _ => unreachable!("a vector is not of the class that the plan gives it"),
                }
            }

            fn wrap(buffer: Buffer<Self>) -> Values {
                Values::$variant(buffer)
            }

            lane!(Self: wrapping_add, wrapping_sub, wrapping_mul, wrapping_rem);
            lane!(Option<Self>: checked_add, checked_sub, checked_mul, checked_div);
            lane!(Option<Self>: checked_div_euclid);
        }
    };
    ($result:ty: $($method:ident),*) => {$(
        #[inline(always)]
        fn $method(self, other: Self) -> $result {
            Self::$method(self, other)
        }
    )*};
}

lane!(i32, I32);
lane!(i64, I64);
lane!(i128, I128);

/// Runs `$body` with `$T` as the lane that holds an integer or float class.
macro_rules! with_lane {
    ($class:expr, $T:ident => $body:expr) => {
        match $class {
            $crate::plan::Class::I32 | $crate::plan::Class::F32 => {
                type $T = i32;
                $body
            }
            $crate::plan::Class::I64 | $crate::plan::Class::F64 => {
                type $T = i64;
                $body
            }
            _ => {
                type $T = i128;
                $body
            }
        }
    };
}

/// Runs `$body` with `$lanes` as the buffer inside [`Values`], and any further arms otherwise.
macro_rules! with_lanes {
    ($values:expr, $lanes:ident => $body:expr) => {
        with_lanes!($values, $lanes => $body, _ => unreachable!("a vector does not hold numbers"))
    };
    ($values:expr, $lanes:ident => $body:expr, $($pattern:pat => $other:expr),+ $(,)?) => {
        match $values {
            $crate::cpu::data::Values::I32($lanes) => $body,
            $crate::cpu::data::Values::I64($lanes) => $body,
            $crate::cpu::data::Values::I128($lanes) => $body,
            $($pattern => $other),+
        }
    };
}

pub(crate) use {with_lane, with_lanes};
