//! Comparisons, range tests and sets.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Datum, Scalar};
use datafusion::arrow::compute::kernels::cmp;
use hashbrown::HashSet;

use super::{Kernel, Program};
use crate::Result;
use crate::cpu::data::{Batch, Lane, Mask, Vector, loops, with_lane, with_lanes};
use crate::cpu::keys::KeyBits;
use crate::plan::{Class, Comparison, Expr, ExprOp, Range, Value};

/// A comparison of an integer with constants, as the integer, a part of its own range, and
/// whether the test is for being inside that part.
pub fn as_range_test(expr: &Expr) -> Option<(&Expr, Option<Range>, bool)> {
    let (subject, comparison, bound) = match (&expr.op, expr.args.as_slice()) {
        (ExprOp::Compare(comparison), [left, right]) => {
            match (left.as_integer(), right.as_integer()) {
                (_, Some(bound)) => (left, *comparison, bound),
                (Some(bound), _) => (right, comparison.swapped(), bound),
                _ => return None,
            }
        }
        _ => return None,
    };
    let (range, inside) = match comparison {
        Comparison::Equal => (Range::point(bound), true),
        Comparison::NotEqual => (Range::point(bound), false),
        Comparison::Less => (Range::new(i128::MIN, bound.checked_sub(1)?), true),
        Comparison::LessOrEqual => (Range::new(i128::MIN, bound), true),
        Comparison::Greater => (Range::new(bound.checked_add(1)?, i128::MAX), true),
        Comparison::GreaterOrEqual => (Range::new(bound, i128::MAX), true),
    };
    let whole = with_lane!(subject.class(), T => Range::new(T::MIN.cast(), T::MAX.cast()));
    subject.class().is_integer().then(|| (subject, overlap(range, whole), inside))
}

pub fn overlap(a: Range, b: Range) -> Option<Range> {
    Some(Range::new(a.min.max(b.min), a.max.min(b.max))).filter(|both| both.min <= both.max)
}

pub fn within(
    subject: &Program,
    range: Option<Range>,
    inside: bool,
    batch: &mut Batch,
) -> Result<Vector> {
    let rows = batch.rows();
    let (found, valid) = match (subject.as_column().and_then(|var| batch.encoded(var)), range) {
        (Some((column, first_row)), Some(range)) => {
            (column.test_range(first_row, rows, range), column.valid(first_row, rows, None))
        }
        _ => {
            let subject = subject.run(batch)?;
            let found = Mask::written(rows, |words| match range {
                Some(Range { min, max }) => with_lanes!(&subject.values, lanes => {
                    loops::test_range_into(lanes, min.cast(), max.cast(), words);
                }),
                None => words.fill(0),
            });
            (found, subject.valid.clone())
        }
    };
    Ok(Vector::of_bools(if inside { found } else { found.not() }, valid))
}

pub fn pair(comparison: Comparison, args: &[Program], batch: &mut Batch) -> Result<Vector> {
    let class = args[0].class.max(args[1].class);
    if matches!(class, Class::Text | Class::Opaque) {
        return texts(comparison, args, batch);
    }
    let class = class.max(Class::I32);
    let left = args[0].run(batch)?.into_class(class);
    let right = args[1].run(batch)?.into_class(class);
    let found = with_lane!(class, T => integers::<T>(comparison, left.lanes(), right.lanes()));
    Ok(Vector::of_bools(found, Mask::common([left.valid.as_ref(), right.valid.as_ref()])))
}

fn integers<T: Lane>(comparison: Comparison, left: &[T], right: &[T]) -> Mask {
    match comparison {
        Comparison::Equal => loops::test_pairs(left, right, |a, b| a == b),
        Comparison::Less => loops::test_pairs(left, right, |a, b| a < b),
        Comparison::Greater => integers(Comparison::Less, right, left),
        _ => integers(comparison.negated(), left, right).not(),
    }
}

fn texts(comparison: Comparison, args: &[Program], batch: &mut Batch) -> Result<Vector> {
    let left = args[0].run(batch)?.arrow().clone();
    let right: Box<dyn Datum> = match &args[1].kernel {
        Kernel::Entry(text) => Box::new(Scalar::new(text.clone())),
        _ => Box::new(args[1].run(batch)?.arrow().clone()),
    };
    let compare = match comparison {
        Comparison::Equal => cmp::eq,
        Comparison::NotEqual => cmp::neq,
        Comparison::Less => cmp::lt,
        Comparison::LessOrEqual => cmp::lt_eq,
        Comparison::Greater => cmp::gt,
        Comparison::GreaterOrEqual => cmp::gt_eq,
    };
    let found: ArrayRef = Arc::new(compare(&left, &*right)?);
    Ok(Vector::from_carrier(&found))
}

/// The constants of an IN list.
pub enum Set {
    Bits(KeyBits),
    Sorted(Vec<i128>),
    Texts(HashSet<Box<str>>),
}

/// A set of integers is a bitmap if that takes no more bits than this in all, or for each.
const BITMAP_BITS: u128 = 1 << 21;
const BITMAP_BITS_PER_MEMBER: u128 = 1 << 10;

impl Set {
    pub fn new(values: &[Value], class: Class) -> Set {
        if class == Class::Text {
            let text = |value: &Value| {
                if let Value::Text(text) = value { Some(text.as_str().into()) } else { None }
            };
            return Set::Texts(values.iter().filter_map(text).collect());
        }
        let integer =
            |value: &Value| if let Value::Int(integer) = value { Some(*integer) } else { None };
        let sorted = values.iter().filter_map(integer).collect();
        if class == Class::I128 { Set::Sorted(sorted) } else { Set::of_integers(sorted) }
    }

    /// For arguments of up to 64 bits.
    pub fn of_integers(sorted: Vec<i128>) -> Set {
        let bits =
            (BITMAP_BITS_PER_MEMBER * sorted.len() as u128).clamp(BITMAP_BITS, KeyBits::MAX_SPAN);
        match sorted.first().zip(sorted.last()).map(|(&min, &max)| Range::new(min, max)) {
            Some(range) if range.span() <= bits && range.class() <= Class::I64 => {
                let keys = Vector::of(loops::map(&sorted, Lane::cast::<i64>), None);
                Set::Bits(KeyBits::new(&keys, range))
            }
            _ => Set::Sorted(sorted),
        }
    }

    pub fn test(&self, subject: Arc<Vector>) -> Vector {
        let found = match self {
            Set::Bits(bits) => bits.test(&subject),
            Set::Sorted(sorted) => with_lanes!(&subject.values, lanes => {
                Mask::from_fn(lanes.len(), |row| sorted.binary_search(&lanes[row].cast()).is_ok())
            }),
            Set::Texts(set) => {
                let texts = subject.arrow().as_string_view();
                Mask::from_fn(subject.len(), |row| set.contains(texts.value(row)))
            }
        };
        Vector::of_bools(found, subject.valid.clone())
    }
}
