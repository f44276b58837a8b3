//! Exact integer arithmetic. What the plan proves safe runs as plain wrapping vector code; the
//! rest goes row by row, and fails at the first row that is neither right nor NULL.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, i256};

use super::Program;
use crate::cpu::data::{Batch, Buffer, Lane, Mask, Values, Vector, loops, with_lane, with_lanes};
use crate::plan::{Arithmetic, Class, Range};
use crate::{Error, Result};

pub(super) fn binary(program: &Program, op: Arithmetic, batch: &mut Batch) -> Result<Vector> {
    let (left, right) = (&program.args[0], &program.args[1]);
    let wraps = matches!(op, Arithmetic::Add | Arithmetic::Subtract | Arithmetic::Multiply);
    if !wraps || program.limit.is_some() {
        // A result that this class cannot hold is outside the result's range as well.
        let class = program.class.max(left.class).max(right.class);
        let (left, right) =
            (left.run(batch)?.into_class(class), right.run(batch)?.into_class(class));
        return with_lane!(class, T => checked::<T>(program, op, &left, &right));
    }
    // The low bits of a sum or a product depend only on the low bits of its operands.
    let class = program.class;
    let (operand, factor, term) = match (op, left.as_number(), right.as_number()) {
        (Arithmetic::Add, _, Some(number)) => (left, 1, number),
        (Arithmetic::Add, Some(number), _) => (right, 1, number),
        (Arithmetic::Subtract, _, Some(number)) => (left, 1, number.wrapping_neg()),
        (Arithmetic::Subtract, Some(number), _) => (right, -1, number),
        (Arithmetic::Multiply, _, Some(number)) => (left, number, 0),
        (Arithmetic::Multiply, Some(number), _) => (right, number, 0),
        _ => return Ok(wrapping(op, left.run(batch)?, right.run(batch)?, class)),
    };
    let operand = operand.run(batch)?.into_class(class);
    let values = with_lane!(class, T => affine::<T>(operand.lanes(), factor.cast(), term.cast()));
    Ok(Vector { values, valid: operand.valid.clone() })
}

fn affine<T: Lane>(values: &[T], factor: T, term: T) -> Values {
    T::wrap(match factor.into() {
        1 => loops::map(values, move |value| term.wrapping_add(value)),
        -1 => loops::map(values, move |value| term.wrapping_sub(value)),
        _ => loops::map(values, move |value| value.wrapping_mul(factor).wrapping_add(term)),
    })
}

fn wrapping(op: Arithmetic, left: Arc<Vector>, right: Arc<Vector>, class: Class) -> Vector {
    fn product<A: Lane, B: Lane, R: Lane>(left: &[A], right: &[B]) -> Values {
        R::wrap(loops::zip(left, right, |a, b| a.cast::<R>().wrapping_mul(b.cast())))
    }
    let valid = Mask::common([left.valid.as_ref(), right.valid.as_ref()]);
    let values = match (op, &left.values, &right.values, class) {
        // Processors multiply and widen in one instruction.
        (Arithmetic::Multiply, Values::I32(a), Values::I32(b), Class::I64) => {
            product::<_, _, i64>(a, b)
        }
        (Arithmetic::Multiply, Values::I64(a), Values::I32(b), Class::I64)
        | (Arithmetic::Multiply, Values::I32(b), Values::I64(a), Class::I64) => {
            product::<_, _, i64>(a, b)
        }
        (Arithmetic::Multiply, Values::I64(a), Values::I64(b), Class::I128) => {
            product::<_, _, i128>(a, b)
        }
        _ => with_lane!(class, T => {
            let (left, right) = (left.into_class(class), right.into_class(class));
            let (left, right) = (left.lanes::<T>(), right.lanes::<T>());
            match op {
                Arithmetic::Add => T::wrap(loops::zip(left, right, T::wrapping_add)),
                Arithmetic::Subtract => T::wrap(loops::zip(left, right, T::wrapping_sub)),
                _ => product::<T, T, T>(left, right),
            }
        }),
    };
    Vector { values, valid }
}

fn checked<T: Lane>(
    program: &Program,
    op: Arithmetic,
    left: &Vector,
    right: &Vector,
) -> Result<Vector> {
    let valid = Mask::common([left.valid.as_ref(), right.valid.as_ref()]);
    let (a, b, zero) = (left.lanes::<T>(), right.lanes::<T>(), T::default());
    let (rows, guard) = (a.len(), valid.as_ref());
    let values = match op {
        Arithmetic::Add => each_row(rows, guard, |row| a[row].checked_add(b[row])),
        Arithmetic::Subtract => each_row(rows, guard, |row| a[row].checked_sub(b[row])),
        Arithmetic::Multiply => each_row(rows, guard, |row| a[row].checked_mul(b[row])),
        Arithmetic::Divide => each_row(rows, guard, |row| a[row].checked_div(b[row])),
        Arithmetic::FloorDivide => each_row(rows, guard, |row| a[row].checked_div_euclid(b[row])),
        Arithmetic::Remainder => {
            each_row(rows, guard, |row| (b[row] != zero).then(|| a[row].wrapping_rem(b[row])))
        }
    };
    // No sum or product overflows with a zero on its right.
    finish(program, values, valid, |row| b[row] == zero)
}

/// The results, or the first row that is not NULL and has none.
#[inline]
fn each_row<T: Lane>(
    rows: usize,
    valid: Option<&Mask>,
    compute: impl Fn(usize) -> Option<T>,
) -> Result<Buffer<T>, usize> {
    let mut results = Buffer::stale(rows);
    for (row, result) in results.iter_mut().enumerate() {
        match compute(row) {
            Some(value) => *result = value,
            None if valid.is_none_or(|valid| valid.get(row)) => return Err(row),
            None => {}
        }
    }
    Ok(results)
}

fn finish<T: Lane>(
    program: &Program,
    values: Result<Buffer<T>, usize>,
    valid: Option<Mask>,
    divides_by_zero: impl Fn(usize) -> bool,
) -> Result<Vector> {
    let result = match values {
        Ok(values) => Vector::of(values, valid),
        Err(row) if divides_by_zero(row) => return Err(Error::DivisionByZero),
        Err(_) => return Err(Error::overflow(&program.data_type)),
    };
    if let Some(limit) = program.limit {
        check_range(&result, limit, &program.data_type)?;
    }
    Ok(result)
}

/// An overflow of `data_type` if any integer is outside `limit`, which holds zero.
pub fn check_range(vector: &Vector, limit: Range, data_type: &DataType) -> Result<()> {
    let inside = with_lanes!(&vector.values, lanes => Mask::written(lanes.len(), |words| {
        loops::test_range_into(lanes, Lane::saturate(limit.min), Lane::saturate(limit.max), words);
    }), _ => return Ok(()));
    let is_outside = inside.not().within(vector.valid.as_ref()).any();
    if is_outside { Err(Error::overflow(data_type)) } else { Ok(()) }
}

pub(super) fn rounded_ratio(program: &Program, args: [Arc<Vector>; 3]) -> Result<Vector> {
    fn in_class<T: Lane>(program: &Program, args: [Arc<Vector>; 3]) -> Result<Vector> {
        let valid = Mask::common(args.iter().map(|arg| arg.valid.as_ref()));
        let [a, b, divisor] = args.each_ref().map(|arg| arg.lanes::<T>());
        let values = each_row(a.len(), valid.as_ref(), |row| {
            ratio(a[row].into(), b[row].into(), divisor[row].into())
        });
        finish(program, values, valid, |row| divisor[row] == T::default())
    }
    if program.args.iter().all(|arg| arg.class <= Class::I64) {
        in_class::<i64>(program, args.map(|arg| arg.into_class(Class::I64)))
    } else {
        in_class::<i128>(program, args.map(|arg| arg.into_class(Class::I128)))
    }
}

/// `a * b / divisor`, rounded half away from zero, in as few bits as these values need.
#[inline(always)]
fn ratio(a: i128, b: i128, divisor: i128) -> Option<i128> {
    let size = divisor.unsigned_abs();
    let product = a.unsigned_abs().checked_mul(b.unsigned_abs());
    let Some(raised) = product.and_then(|product| product.checked_add(size / 2)) else {
        return rounded_quotient(i256::from_i128(a).wrapping_mul(i256::from_i128(b)), divisor);
    };
    let quotient = match (u64::try_from(raised), u64::try_from(size)) {
        (Ok(raised), Ok(size)) => raised.checked_div(size)?.into(),
        _ => i128::try_from(raised.checked_div(size)?).ok()?,
    };
    Some(if a ^ b ^ divisor < 0 { -quotient } else { quotient })
}

/// `dividend / divisor`, rounded half away from zero, if that fits 128 bits.
pub fn rounded_quotient(dividend: i256, divisor: i128) -> Option<i128> {
    let half = i256::from_parts(divisor.unsigned_abs() / 2, 0);
    let raised = dividend.checked_add(if dividend.is_negative() { -half } else { half })?;
    raised.checked_div(i256::from_i128(divisor))?.to_i128()
}
