//! `+`, `-`, `*`, `/` and `%`: their result types, and their lowering to integer arithmetic.

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::Operator;
use datafusion::logical_expr::type_coercion::binary::BinaryTypeCoercer;

use super::calendar::{self, Unit};
use super::cast::{self, beside, cast, common_type};
use super::{fold, intervals, quoted};
use crate::plan::types::{self, MAX_PRECISION, MICROS_PER_DAY, digits, power_of_ten};
use crate::plan::{Arithmetic, Callee, Expr, ExprOp, Value};
use crate::{Error, Result};

/// A quotient or a mean of exact numbers has at least this many decimal places.
pub const QUOTIENT_SCALE: i8 = 12;
/// A product keeps no more places than this, unless an operand has more.
const PRODUCT_SCALE: i8 = 18;

pub const OPERATORS: [(Operator, Arithmetic); 5] = [
    (Operator::Plus, Arithmetic::Add),
    (Operator::Minus, Arithmetic::Subtract),
    (Operator::Multiply, Arithmetic::Multiply),
    (Operator::Divide, Arithmetic::Divide),
    (Operator::Modulo, Arithmetic::Remainder),
];

pub fn arithmetic(op: Arithmetic, left: Expr, right: Expr) -> Result<Expr> {
    let operand = |expr: Expr, other: &DataType| match other {
        DataType::Timestamp(..) if op == Arithmetic::Add => beside(expr, &types::INTERVAL),
        _ if expr.data_type.is_null() && other.is_null() => cast(expr, &DataType::Int32),
        _ if expr.data_type.is_null() && other.is_numeric() => cast(expr, other),
        _ => beside(expr, other),
    };
    let left = operand(left, &right.data_type)?;
    let right = operand(right, &left.data_type)?;
    let (l, r) = (&left.data_type, &right.data_type);
    if l.is_null() || r.is_null() {
        return Ok(Expr::null(common_type(l, r)?));
    }
    if !(l.is_numeric() && r.is_numeric()) {
        return temporal(op, left, right);
    }
    if l.is_floating() || r.is_floating() {
        let both_real = *l == DataType::Float32 && l == r;
        let result = if both_real { DataType::Float32 } else { DataType::Float64 };
        let args = vec![cast(left, &result)?, cast(right, &result)?];
        return Ok(Expr::new(ExprOp::Arithmetic(op), args, result));
    }
    if l.is_integer() && r.is_integer() {
        let promoted = |narrow: &DataType| match narrow {
            DataType::UInt8 => DataType::Int32,
            other => other.clone(),
        };
        let result = common_type(&promoted(l), &promoted(r))?;
        return Ok(left.unconverted().arithmetic(op, right.unconverted(), result));
    }
    numeric(op, left, right)
}

/// The one place that gives NUMERIC results their types.
fn numeric(op: Arithmetic, left: Expr, right: Expr) -> Result<Expr> {
    let ((p1, s1), (p2, s2)) = digits(&left.data_type)
        .zip(digits(&right.data_type))
        .ok_or_else(|| Error::unsupported("arithmetic on more than 38 digits"))?;
    let (whole1, whole2) = (p1 - s1 as u8, p2 - s2 as u8);
    let typed = |whole: u8, scale: i8| {
        DataType::Decimal128((whole + scale as u8).min(MAX_PRECISION), scale)
    };
    let ten_to = |exponent: i8| Expr::integer(power_of_ten(exponent as u8));
    let (left, right) = (left.unconverted(), right.unconverted());
    Ok(match op {
        Arithmetic::Multiply => {
            let scale = (s1 + s2).min(PRODUCT_SCALE.max(s1).max(s2));
            let result = typed(whole1 + whole2 + u8::from(scale < s1 + s2), scale);
            match s1 + s2 - scale {
                0 => Expr::new(ExprOp::Arithmetic(op), vec![left, right], result),
                cut => Expr::new(ExprOp::RoundedRatio, vec![left, right, ten_to(cut)], result),
            }
        }
        Arithmetic::Divide => {
            let scale = QUOTIENT_SCALE.max(s1);
            let result = typed(MAX_PRECISION, scale);
            let shift = scale - s1 + s2;
            // If this first step overflows, so would the quotient.
            let early = (shift - MAX_PRECISION as i8).max(0);
            let dividend = cast::rescale(left, early, result.clone()).unconverted();
            Expr::new(ExprOp::RoundedRatio, vec![dividend, ten_to(shift - early), right], result)
        }
        _ => {
            let scale = s1.max(s2);
            let result = typed(whole1.max(whole2) + 1, scale);
            let aligned = |operand, from: i8| {
                fold(cast::rescale(operand, scale - from, result.clone())).unconverted()
            };
            let args = vec![aligned(left, s1), aligned(right, s2)];
            Expr::new(ExprOp::Arithmetic(op), args, result)
        }
    })
}

fn temporal(op: Arithmetic, left: Expr, right: Expr) -> Result<Expr> {
    use Arithmetic::{Add, Subtract};
    use DataType::{Date32, Interval, Timestamp};
    match (op, &left.data_type, &right.data_type) {
        (Add | Subtract, Date32, days) if days.is_integer() => {
            Ok(left.arithmetic(op, right, Date32))
        }
        (Add, days, Date32) if days.is_integer() => temporal(op, right, left),
        (Add, Interval(_), Date32 | Timestamp(..)) => temporal(op, right, left),
        (Arithmetic::Multiply, count, Interval(_)) if count.is_numeric() => {
            temporal(op, right, left)
        }
        (Arithmetic::Multiply, Interval(_), count) if count.is_numeric() => {
            intervals::scaled(left, right, Expr::integer(1))
        }
        (Arithmetic::Divide, Interval(_), count) if count.is_numeric() => {
            intervals::scaled(left, Expr::integer(1), right)
        }
        (Subtract, DataType::Time64(_), DataType::Time64(_)) => {
            let micros = left.arithmetic(op, right, DataType::Int64);
            Ok(intervals::interval_of(Expr::integer(0), Expr::integer(0), micros))
        }
        (Add, Date32, DataType::Time64(_)) => {
            Ok(cast(left, &types::TIMESTAMP)?.arithmetic(op, right, types::TIMESTAMP))
        }
        (Subtract, Date32, Date32) => Ok(left.arithmetic(op, right, DataType::Int32)),
        (Add | Subtract, Date32, Interval(_)) => {
            temporal(op, cast(left, &types::TIMESTAMP)?, right)
        }
        (Add | Subtract, Timestamp(..), Interval(_))
            if let Some(&Value::Interval { months, days, nanos }) = right.as_literal() =>
        {
            let months = Expr::integer(if op == Add { months.into() } else { -i128::from(months) });
            let is_moved = months.as_integer() != Some(0);
            let left = if is_moved { calendar::add(Unit::Months(1), months, &left)? } else { left };
            let micros = i128::from(days) * MICROS_PER_DAY + i128::from(nanos) / 1000;
            let result = left.data_type.clone();
            Ok(left.arithmetic(op, Expr::integer(micros), result))
        }
        (Subtract, l @ (Date32 | Timestamp(..)), r @ (Date32 | Timestamp(..))) if l != r => {
            let common = common_type(l, r)?;
            temporal(op, cast(left, &common)?, cast(right, &common)?)
        }
        (_, l, r) => {
            let (operator, _) = OPERATORS.into_iter().find(|(_, ours)| *ours == op).unzip();
            let operator = operator.ok_or_else(|| Error::internal("not one of SQL's operators"))?;
            if !l.is_temporal() && !r.is_temporal() || types::is_text(l) || types::is_text(r) {
                return Err(no_operator(operator, &left, &right));
            }
            borrowed_operator(operator, left, right)
        }
    }
}

pub fn negative(operand: Expr) -> Result<Expr> {
    let operand =
        if quoted(&operand).is_some() { cast(operand, &DataType::Float64)? } else { operand };
    match operand.data_type {
        DataType::Decimal128(..) => {
            let result = operand.data_type.clone();
            Ok(Expr::integer(0).arithmetic(Arithmetic::Subtract, operand, result))
        }
        // Subtracting from 0 would lose the sign of -0.
        DataType::Float32 | DataType::Float64 => {
            let minus_one = Expr::literal(Value::float(-1.0), operand.data_type.clone());
            arithmetic(Arithmetic::Multiply, operand, minus_one)
        }
        DataType::Interval(_) => {
            let zero = Value::Interval { months: 0, days: 0, nanos: 0 };
            borrowed_operator(Operator::Minus, Expr::literal(zero, types::INTERVAL), operand)
        }
        _ => {
            arithmetic(Arithmetic::Subtract, Expr::literal(Value::Int(0), DataType::Int16), operand)
        }
    }
}

/// An operator that DataFusion computes, under its own rules for types.
pub fn borrowed_operator(operator: Operator, left: Expr, right: Expr) -> Result<Expr> {
    let coercer = BinaryTypeCoercer::new(&left.data_type, &operator, &right.data_type);
    let (Ok((l, r)), Ok(result)) = (coercer.get_input_types(), coercer.get_result_type()) else {
        return Err(no_operator(operator, &left, &right));
    };
    let args = vec![fold(cast(left, &l)?), fold(cast(right, &r)?)];
    let result = if types::is_text(&result) { types::TEXT } else { result };
    cast::canonical(Expr::new(ExprOp::Call(Callee::Operator(operator.to_string())), args, result))
}

pub fn no_operator(operator: Operator, left: &Expr, right: &Expr) -> Error {
    let (left, right) = (types::name(&left.data_type), types::name(&right.data_type));
    Error::invalid(format!("there is no operator {left} {operator} {right}; add a cast"))
}
