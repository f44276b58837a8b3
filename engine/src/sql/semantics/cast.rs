//! Casts, written and implied.

use datafusion::arrow::compute::can_cast_types;
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::logical_expr::type_coercion::binary::type_union_coercion;

use super::calendar::step;
use super::{constant, quoted};
use crate::plan::types::{self, MAX_PRECISION, MICROS_PER_DAY, digits, power_of_ten};
use crate::plan::{Arithmetic, Callee, Class, Comparison, Expr, ExprOp, Value};
use crate::sql::parameters;
use crate::table::Unsigned;
use crate::{Error, Result};

pub fn cast(expr: Expr, to: &DataType) -> Result<Expr> {
    use DataType::{Boolean, Date32, Float32, Float64, Null, Time64, Timestamp};
    use TimeUnit::Microsecond;
    let from = &expr.data_type;
    if from == to {
        return Ok(expr);
    }
    let per_day = || Expr::integer(MICROS_PER_DAY);
    Ok(match (from, to) {
        (Null, _) => Expr::null(to.clone()),
        _ if types::is_vector(from) && *to == types::TEXT => super::lists::printed_vector(expr)?,
        _ if let Some(((_, from_scale), (_, to_scale))) = digits(from).zip(digits(to)) => {
            rescale(expr, to_scale - from_scale, to.clone())
        }
        (_, Float32 | Float64) if digits(from).is_some() || expr.class().is_float() => {
            let scale = digits(from).map_or(0, |(_, scale)| scale);
            Expr::new(ExprOp::ToFloat { scale }, vec![expr], to.clone())
        }
        (Boolean, _) if to.is_integer() => expr.convert(to.clone()),
        (_, Boolean) if from.is_integer() => expr.compare(Comparison::NotEqual, Expr::integer(0)),
        (Date32, Timestamp(Microsecond, _)) => {
            expr.arithmetic(Arithmetic::Multiply, per_day(), to.clone())
        }
        (Timestamp(Microsecond, _), Date32) => {
            expr.arithmetic(Arithmetic::FloorDivide, per_day(), Date32)
        }
        (Timestamp(Microsecond, _), Timestamp(Microsecond, _)) => expr.convert(to.clone()),
        (Timestamp(Microsecond, _), Time64(Microsecond)) => time_of_day(expr).convert(to.clone()),
        (Time64(Microsecond), DataType::Interval(_)) => {
            super::intervals::interval_of(Expr::integer(0), Expr::integer(0), expr)
        }
        _ => borrowed_cast(expr, to, false)?,
    })
}

/// The microseconds since midnight, as a BIGINT.
pub fn time_of_day(timestamp: Expr) -> Expr {
    // Counted from the first midnight that a TIMESTAMP holds, so that none is negative.
    let first = Expr::integer(timestamp.limit().min);
    let since = timestamp.arithmetic(Arithmetic::Subtract, first, DataType::Int64);
    since.arithmetic(Arithmetic::Remainder, Expr::integer(MICROS_PER_DAY), DataType::Int64)
}

/// `TRY_CAST`: NULL where [`cast`] would fail.
pub fn lenient_cast(mut expr: Expr, to: &DataType) -> Result<Expr> {
    // Arrow would cut the digits that we round.
    if let Some(((_, from_scale), (_, to_scale))) = digits(&expr.data_type).zip(digits(to))
        && to_scale < from_scale
    {
        expr = cast(expr, &DataType::Decimal128(MAX_PRECISION, to_scale))?;
    }
    if expr.data_type == *to || expr.data_type.is_null() {
        return cast(expr, to);
    }
    borrowed_cast(expr, to, true)
}

fn borrowed_cast(expr: Expr, to: &DataType, lenient: bool) -> Result<Expr> {
    if let Some(sample) = quoted(&expr).and_then(|text| parameters::imply(text, to)) {
        return borrowed_cast(super::text(sample), to, lenient);
    }
    let from = &expr.data_type;
    let mixes_time_and_number =
        from.is_temporal() && to.is_numeric() || from.is_numeric() && to.is_temporal();
    let through_text = types::is_text(from) && *to == types::UUID || types::is_text(to);
    if mixes_time_and_number || !(through_text || can_cast_types(from, to)) {
        let (from, to) = (types::name(from), types::name(to));
        return Err(Error::invalid(format!("{from} cannot be cast to {to}")));
    }
    let is_quoted = quoted(&expr).is_some();
    let call = Expr::new(ExprOp::Call(Callee::Cast { lenient }), vec![expr], to.clone());
    // A malformed literal is an error in the statement, whether or not any row meets it.
    Ok(match is_quoted.then(|| constant(&call)).transpose()?.flatten() {
        Some(value) => Expr::literal(value, to.clone()),
        None => call,
    })
}

/// `expr` times ten to the `shift`, rounded half away from zero.
pub fn rescale(expr: Expr, shift: i8, to: DataType) -> Expr {
    let factor = Expr::integer(power_of_ten(shift.unsigned_abs()));
    if shift >= 0 {
        expr.arithmetic(Arithmetic::Multiply, factor, to)
    } else {
        Expr::new(ExprOp::RoundedRatio, vec![expr, Expr::integer(1), factor], to)
    }
}

pub fn limit_length(text: Expr, max_chars: Option<u32>) -> Expr {
    match max_chars {
        Some(max) => Expr::new(ExprOp::Call(Callee::LimitLength(max)), vec![text], types::TEXT),
        None => text,
    }
}

/// Fails where `value` is outside the `unsigned` type, or is NULL there if `is_lenient`.
pub fn limit_unsigned(value: Expr, unsigned: Option<Unsigned>, is_lenient: bool) -> Expr {
    let Some(unsigned) = unsigned else { return value };
    let is_outside = Expr::any_of([
        value.clone().compare(Comparison::Less, Expr::integer(0)),
        value.clone().compare(Comparison::Greater, Expr::integer(unsigned.limit().max)),
    ]);
    let outside = match is_lenient {
        true => ExprOp::Literal(Value::Null),
        false => ExprOp::Call(Callee::Fail(unsigned.overflow().to_string())),
    };
    Expr::case([(is_outside, Expr::new(outside, Vec::new(), value.data_type.clone()))], value)
}

/// The expression under the type that users meet, whatever a borrowed function returned.
pub fn canonical(expr: Expr) -> Result<Expr> {
    let wanted = match expr.data_type {
        DataType::Null => return Ok(expr),
        // DataFusion's counts and ranks.
        DataType::UInt64 => DataType::Int64,
        _ => types::canonical(&expr.data_type),
    };
    cast(expr, &wanted)
}

/// Gives a quoted literal the type that it takes beside a value of type `other`.
pub fn beside(expr: Expr, other: &DataType) -> Result<Expr> {
    match (quoted(&expr), other) {
        (None, _) | (_, DataType::Null) => Ok(expr),
        // Keeps every digit that was written, so that '1.234' does not equal 1.23.
        (Some(text), DataType::Decimal128(_, scale)) => {
            let written = text.trim().split_once('.').map_or(0, |(_, fraction)| fraction.len());
            let scale = (*scale).max(written.min(usize::from(MAX_PRECISION)) as i8);
            cast(expr, &DataType::Decimal128(MAX_PRECISION, scale))
        }
        (Some(_), DataType::UInt8) => cast(expr, &DataType::Int32),
        (Some(_), _) => cast(expr, other),
    }
}

/// Casts the branches of a CASE, or the like, to the type that holds them all.
pub fn unify(exprs: Vec<Expr>) -> Result<Vec<Expr>> {
    let mut typed = exprs.iter().filter(|expr| quoted(expr).is_none());
    let mut common =
        typed.try_fold(DataType::Null, |all, expr| common_type(&all, &expr.data_type))?;
    let exprs: Vec<Expr> =
        exprs.into_iter().map(|expr| beside(expr, &common)).collect::<Result<_>>()?;
    for expr in &exprs {
        common = common_type(&common, &expr.data_type)?;
    }
    exprs.into_iter().map(|expr| cast(expr, &common)).collect()
}

pub fn common_type(left: &DataType, right: &DataType) -> Result<DataType> {
    use DataType::{Date32, Decimal128, Float32, Float64, Null, Timestamp};
    Ok(match (left, right) {
        _ if left == right => left.clone(),
        (Null, other) | (other, Null) => other.clone(),
        (Float64, other) | (other, Float64) if other.is_numeric() => Float64,
        (Float32, other) | (other, Float32) if other.is_numeric() => Float32,
        _ if let Some(((p1, s1), (p2, s2))) = digits(left).zip(digits(right)) => {
            if left.is_integer() && right.is_integer() {
                return Ok(if p1 > p2 { left } else { right }.clone());
            }
            let scale = s1.max(s2);
            let whole = (p1 - s1 as u8).max(p2 - s2 as u8);
            Decimal128((whole + scale as u8).min(MAX_PRECISION), scale)
        }
        (Date32, stamp @ Timestamp(..)) | (stamp @ Timestamp(..), Date32) => stamp.clone(),
        (zoned @ Timestamp(_, Some(_)), Timestamp(..))
        | (Timestamp(..), zoned @ Timestamp(_, Some(_))) => zoned.clone(),
        _ if let Some((left, right)) = types::item_of(left).zip(types::item_of(right)) => {
            DataType::new_list(
                common_type(&types::canonical(left), &types::canonical(right))?,
                true,
            )
        }
        _ if left.is_nested()
            && let Some(common) = type_union_coercion(left, right) =>
        {
            common
        }
        _ => {
            let (left, right) = (types::name(left), types::name(right));
            return Err(Error::invalid(format!("types {left} and {right} cannot be matched")));
        }
    })
}

/// A condition: a BOOL, or what stands for one.
pub fn condition(expr: Expr) -> Result<Expr> {
    if expr.class() != Class::Bool && !expr.data_type.is_null() && quoted(&expr).is_none() {
        let found = types::name(&expr.data_type);
        return Err(Error::invalid(format!("a condition must be BOOL, and this one is {found}")));
    }
    cast(expr, &DataType::Boolean)
}

pub fn whole(value: &Expr) -> Result<Expr> {
    match beside(value.clone(), &DataType::Int64)? {
        null if null.data_type.is_null() => cast(null, &DataType::Int32),
        integer if integer.data_type.is_integer() => Ok(integer),
        other => Err(Error::invalid(format!(
            "a whole number is needed here, not {}",
            types::name(&other.data_type)
        ))),
    }
}

/// Rounds a time or a timestamp to so many digits of a second.
pub fn limit_fraction(moment: Expr, digits: Option<u8>) -> Expr {
    let Some(unit) = digits.map(|digits| power_of_ten(6 - digits)) else { return moment };
    let data_type = moment.data_type.clone();
    let units = step(step(moment, Arithmetic::Add, unit / 2), Arithmetic::FloorDivide, unit);
    units.arithmetic(Arithmetic::Multiply, Expr::integer(unit), data_type)
}
