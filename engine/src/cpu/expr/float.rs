//! Float arithmetic, conversions to floats, and the integer keys that floats compare by.

use std::ops::{Add, Div, Mul, Rem, Sub};
use std::str::FromStr;
use std::sync::Arc;

use bytemuck::{Pod, cast, cast_slice};
use datafusion::arrow::datatypes::DataType;

use super::Program;
use crate::cpu::data::{Lane, Mask, Values, Vector, loops, with_lanes};
use crate::plan::{Arithmetic, Class};
use crate::{Error, Result};

trait Float:
    Pod
    + Default
    + PartialEq
    + FromStr
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Rem<Output = Self>
{
    type Bits: Lane;
    const QUIET_NAN: Self::Bits;

    fn is_finite(self) -> bool;
    fn is_nan(self) -> bool;

    fn of(vector: &Vector) -> &[Self] {
        cast_slice(vector.lanes::<Self::Bits>())
    }
}

macro_rules! float {
    ($type:ty, $bits:ty, $quiet_nan:expr) => {
        impl Float for $type {
            type Bits = $bits;
            const QUIET_NAN: $bits = $quiet_nan;

            #[inline(always)]
            fn is_finite(self) -> bool {
                <$type>::is_finite(self)
            }

            #[inline(always)]
            fn is_nan(self) -> bool {
                <$type>::is_nan(self)
            }
        }
    };
}

float!(f32, i32, 0x7fc0_0000);
float!(f64, i64, 0x7ff8 << 48);

pub fn arithmetic(
    op: Arithmetic,
    left: &Vector,
    right: &Vector,
    result: &DataType,
) -> Result<Vector> {
    match left.values {
        Values::I32(_) => compute::<f32>(op, left, right, result),
        _ => compute::<f64>(op, left, right, result),
    }
}

fn compute<F: Float>(
    op: Arithmetic,
    left: &Vector,
    right: &Vector,
    result: &DataType,
) -> Result<Vector> {
    let valid = Mask::common([left.valid.as_ref(), right.valid.as_ref()]);
    let (a, b) = (F::of(left), F::of(right));
    let (values, divides) = match op {
        Arithmetic::Add => (loops::zip(a, b, F::add), false),
        Arithmetic::Subtract => (loops::zip(a, b, F::sub), false),
        Arithmetic::Multiply => (loops::zip(a, b, F::mul), false),
        Arithmetic::Divide | Arithmetic::FloorDivide => (loops::zip(a, b, F::div), true),
        Arithmetic::Remainder => (loops::zip(a, b, F::rem), true),
    };
    // Both errors leave a result that is not finite, so only those rows need a second look.
    let suspects = loops::test(&values, |value| !value.is_finite()).within(valid.as_ref());
    for row in suspects.rows().iter().map(|&row| row as usize) {
        if divides && b[row] == F::default() {
            return Err(Error::DivisionByZero);
        } else if a[row].is_finite() && b[row].is_finite() {
            return Err(Error::overflow(result));
        }
    }
    Ok(Vector::of(values.cast::<F::Bits>(), valid))
}

pub fn key(floats: &Vector) -> Vector {
    fn keys<F: Float>(floats: &[F]) -> Values {
        // Adding zero turns -0 into 0 and changes nothing else.
        let bits =
            |value: F| if value.is_nan() { F::QUIET_NAN } else { cast(value + F::default()) };
        Lane::wrap(loops::map(floats, |value| flip_negative(bits(value))))
    }
    let values = match floats.values {
        Values::I32(_) => keys(f32::of(floats)),
        _ => keys(f64::of(floats)),
    };
    Vector { values, valid: floats.valid.clone() }
}

pub fn from_key(keys: Arc<Vector>, class: Class) -> Vector {
    let keys = keys.into_class(if class == Class::F32 { Class::I32 } else { Class::I64 });
    let values = with_lanes!(&keys.values, keys => Lane::wrap(loops::map(keys, flip_negative)));
    Vector { values, valid: keys.valid.clone() }
}

/// Inverts all but the sign of a negative number.
#[inline(always)]
fn flip_negative<T: Lane>(bits: T) -> T {
    if bits < T::default() { T::MAX.wrapping_sub(bits) } else { bits }
}

pub fn convert(program: &Program, value: Arc<Vector>, scale: i8) -> Result<Vector> {
    let valid = value.valid.clone();
    let unit = 10_f64.powi(scale.into());
    let doubles = match program.args[0].class {
        Class::F32 => loops::map(f32::of(&value), move |value| f64::from(value) / unit),
        Class::F64 => loops::map(f64::of(&value), move |value| value / unit),
        _ if program.class == Class::F32 => {
            let value = value.into_class(Class::I128);
            let singles = loops::map(value.lanes::<i128>(), |value| nearest_single(value, scale));
            return Ok(Vector::of(singles.cast::<i32>(), valid));
        }
        _ => with_lanes!(&value.values, values => {
            loops::map(values, move |value| nearest_double(value.cast(), scale))
        }),
    };
    if program.class == Class::F64 {
        return Ok(Vector::of(doubles.cast::<i64>(), valid));
    }
    let too_large = loops::test(&doubles, |value| value.is_finite() && !(value as f32).is_finite());
    if too_large.within(valid.as_ref()).any() {
        return Err(Error::overflow(&program.data_type));
    }
    Ok(Vector::of(loops::map(&doubles, |value| value as f32).cast::<i32>(), valid))
}

/// The powers of ten that a double holds exactly.
const EXACT_POWERS: [f64; 23] = {
    let (mut powers, mut exponent) = ([1.0; 23], 1);
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10.0;
        exponent += 1;
    }
    powers
};

#[inline(always)]
fn nearest_double(value: i128, scale: i8) -> f64 {
    match EXACT_POWERS.get(scale as usize) {
        // With both operands exact, the division rounds once.
        Some(unit) if value.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS => {
            value as i64 as f64 / unit
        }
        _ if scale == 0 => value as f64,
        _ => parse(value, scale),
    }
}

fn nearest_single(value: i128, scale: i8) -> f32 {
    const DROPPED_BITS: u32 = f64::MANTISSA_DIGITS - f32::MANTISSA_DIGITS;
    let double = nearest_double(value, scale);
    // Rounding twice errs only if the first rounding lands midway between two singles.
    let is_midway = double.to_bits().trailing_zeros() == DROPPED_BITS - 1;
    if is_midway || (double as f32).is_subnormal() { parse(value, scale) } else { double as f32 }
}

/// The standard library's parser rounds correctly however many digits there are.
#[cold]
fn parse<F: Float>(value: i128, scale: i8) -> F {
    format!("{value}e{}", -i32::from(scale)).parse().unwrap_or_default()
}
