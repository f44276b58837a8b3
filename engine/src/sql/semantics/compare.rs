//! Comparisons, and the keys by which values group, join and sort.

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::Operator;

use super::arithmetic::{borrowed_operator, no_operator};
use super::cast::{beside, cast, common_type};
use super::fold;
use crate::Result;
use crate::plan::types::{self, MAX_PRECISION, MICROS_PER_DAY, digits, power_of_ten};
use crate::plan::{Arithmetic, Class, Comparison, Expr, ExprOp, Value};

pub const OPERATORS: [(Operator, Comparison); 6] = [
    (Operator::Eq, Comparison::Equal),
    (Operator::NotEq, Comparison::NotEqual),
    (Operator::Lt, Comparison::Less),
    (Operator::LtEq, Comparison::LessOrEqual),
    (Operator::Gt, Comparison::Greater),
    (Operator::GtEq, Comparison::GreaterOrEqual),
];

const WIDEST: DataType = DataType::Decimal128(MAX_PRECISION, 0);

/// Two operands, ready to compare: `left * left_unit` against `right * right_unit`.
struct Operands {
    left: Expr,
    right: Expr,
    /// At least one of the two is 1.
    units: (i128, i128),
}

fn operands(comparison: Comparison, left: Expr, right: Expr) -> Result<Operands> {
    let left = beside(left, &right.data_type)?;
    let right = beside(right, &left.data_type)?;
    let (l, r) = (&left.data_type, &right.data_type);
    let exact_units = match (l, r) {
        (DataType::Date32, DataType::Timestamp(..)) => Some((MICROS_PER_DAY, 1)),
        (DataType::Timestamp(..), DataType::Date32) => Some((1, MICROS_PER_DAY)),
        _ => digits(l).zip(digits(r)).map(|((_, s1), (_, s2))| {
            let unit = |own: i8| power_of_ten((s1.max(s2) - own) as u8);
            (unit(s1), unit(s2))
        }),
    };
    if let Some(units) = exact_units {
        return Ok(Operands { left: left.unconverted(), right: right.unconverted(), units });
    }
    let common = match common_type(l, r) {
        Ok(DataType::Float32) if l != r => DataType::Float64,
        Ok(common) => common,
        Err(_) => return Err(no_operator(operator(comparison), &left, &right)),
    };
    let side = |expr| Ok::<_, crate::Error>(fold(key(by_length(cast(expr, &common)?))));
    Ok(Operands { left: side(left)?, right: side(right)?, units: (1, 1) })
}

fn operator(comparison: Comparison) -> Operator {
    OPERATORS
        .iter()
        .find(|(_, ours)| *ours == comparison)
        .map_or(Operator::Eq, |(theirs, _)| *theirs)
}

fn scaled(expr: Expr, unit: i128) -> Expr {
    let unit = Expr::integer(unit);
    fold(expr.arithmetic(Arithmetic::Multiply, unit, WIDEST)).unconverted()
}

pub fn compare(comparison: Comparison, left: Expr, right: Expr) -> Result<Expr> {
    let Operands { left, right, units } = operands(comparison, left, right)?;
    Ok(match units {
        _ if left.is_null_literal() || right.is_null_literal() => Expr::null(DataType::Boolean),
        _ if left.class() == Class::Opaque => borrowed_operator(operator(comparison), left, right)?,
        (1, 1) if left.as_literal().is_some() => right.compare(comparison.swapped(), left),
        (1, 1) => left.compare(comparison, right),
        (1, unit) => compare_across_units(comparison.swapped(), right, unit, left),
        (unit, _) => compare_across_units(comparison, left, unit, right),
    })
}

/// `coarse * unit` against `fine`, exactly and without overflow.
fn compare_across_units(comparison: Comparison, coarse: Expr, unit: i128, fine: Expr) -> Expr {
    // A constant moves to the column's unit, so that the column is compared as it is stored.
    if let Some(value) = fine.as_integer() {
        let (floor, is_between) = (value.div_euclid(unit), value.rem_euclid(unit) != 0);
        let bound = match comparison {
            Comparison::Equal | Comparison::NotEqual if is_between => coarse.range().max + 1,
            Comparison::Less | Comparison::GreaterOrEqual => floor + i128::from(is_between),
            _ => floor,
        };
        return coarse.compare(comparison, Expr::integer(bound));
    }
    let widened = scaled(coarse.clone(), unit);
    if !widened.checked {
        return fine.compare(comparison.swapped(), widened);
    }
    let unit = || Expr::integer(unit);
    let floor = fine.clone().arithmetic(Arithmetic::FloorDivide, unit(), WIDEST);
    let remainder = fine.arithmetic(Arithmetic::Remainder, unit(), WIDEST);
    let is_between = remainder.compare(Comparison::NotEqual, Expr::integer(0));
    let on_tie = Expr::integer(0).compare(comparison, is_between.convert(DataType::Int32));
    let is_tie = coarse.clone().compare(Comparison::Equal, floor.clone());
    Expr::case([(is_tie, on_tie)], coarse.compare(comparison, floor))
}

/// Two values as keys that are equal exactly when the values are.
pub fn key_pair(left: Expr, right: Expr) -> Result<(Expr, Expr)> {
    let Operands { left, right, units } = operands(Comparison::Equal, left, right)?;
    Ok(if units == (1, 1) {
        (left, right)
    } else {
        (scaled(left, units.0), scaled(right, units.1))
    })
}

/// `IS NOT DISTINCT FROM`, as plain equalities, so that it can serve as a join's keys.
pub fn not_distinct(left: Expr, right: Expr) -> Result<Expr> {
    let (left, right) = key_pair(left, right)?;
    if !left.facts.nullable && !right.facts.nullable {
        return keys_equal(left, right);
    }
    let flag = |side: &Expr| fold(side.clone().is_null().convert(DataType::Int32));
    let same_nullness = flag(&left).compare(Comparison::Equal, flag(&right));
    if left.class() == Class::Opaque {
        let either_null = [left.clone().is_null(), right.clone().is_null()];
        let equal = Expr::any_of(either_null.into_iter().chain([keys_equal(left, right)?]));
        return Ok(Expr::all_of([same_nullness, equal]));
    }
    let filled = |side: Expr| {
        let filler =
            if side.class() == Class::Text { Value::Text(String::new()) } else { Value::Int(0) };
        let filler = Expr::literal(filler, side.data_type.clone());
        side.or_else(filler)
    };
    Ok(Expr::all_of([same_nullness, filled(left).compare(Comparison::Equal, filled(right))]))
}

/// The equality of a [`key_pair`], whose two keys are in one unit whatever their types say.
pub fn keys_equal(left: Expr, right: Expr) -> Result<Expr> {
    match left.class() {
        Class::Opaque => borrowed_operator(Operator::Eq, left, right),
        _ => Ok(left.compare(Comparison::Equal, right)),
    }
}

pub fn in_list(needle: Expr, list: Vec<Expr>) -> Result<Expr> {
    // Each equality that comes out as one key against a constant joins that key's set.
    let mut set: Option<(Expr, Vec<Value>)> = None;
    let mut others = Vec::new();
    for item in list {
        let equality = compare(Comparison::Equal, needle.clone(), item)?;
        match (&equality.op, equality.args.as_slice()) {
            (ExprOp::Compare(_), [key, constant])
                if let Some(value) = constant.as_literal()
                    && set.as_ref().is_none_or(|(known, _)| known == key) =>
            {
                let (_, values) = set.get_or_insert_with(|| (key.clone(), Vec::new()));
                if constant.as_integer().is_none_or(|value| key.range().contains(value)) {
                    values.push(value.clone());
                }
            }
            _ => others.push(equality),
        }
    }
    let in_set = set.map(|(key, mut values)| {
        values.sort_unstable();
        values.dedup();
        Expr::new(ExprOp::InList(values.into()), vec![key], DataType::Boolean)
    });
    Ok(Expr::any_of(in_set.into_iter().chain(others)))
}

/// The value as an integer, a text or an opaque value, which executors can hash and order.
pub fn key(expr: Expr) -> Expr {
    match expr.class() {
        Class::Bool => expr.convert(DataType::Int32),
        Class::F32 => Expr::new(ExprOp::FloatKey, vec![expr], DataType::Int32),
        Class::F64 => Expr::new(ExprOp::FloatKey, vec![expr], DataType::Int64),
        _ if expr.data_type.is_null() => Expr::null(DataType::Int32),
        _ => expr,
    }
}

/// The value of type `data_type` whose [`key`] this is.
pub fn from_key(key: Expr, data_type: &DataType) -> Expr {
    match data_type {
        DataType::Boolean => key.compare(Comparison::NotEqual, Expr::integer(0)),
        DataType::Float32 | DataType::Float64 => {
            Expr::new(ExprOp::FloatFromKey, vec![key], data_type.clone())
        }
        DataType::Null => Expr::null(types::TEXT),
        _ => key,
    }
}

/// An interval in the one spelling of its length, with months of 30 days, so that Arrow's order
/// by fields is SQL's. Any other value is left as it is.
pub fn by_length(expr: Expr) -> Expr {
    if expr.data_type != types::INTERVAL {
        return expr;
    }
    super::function::own_call("justify_interval", vec![expr], types::INTERVAL)
}

/// The value with -0 and NaN each in one form, so that Arrow's total order is SQL's.
pub fn normalized(expr: Expr) -> Expr {
    let data_type = expr.data_type.clone();
    if data_type.is_floating() || data_type.is_null() {
        from_key(key(expr), &data_type)
    } else {
        expr
    }
}
