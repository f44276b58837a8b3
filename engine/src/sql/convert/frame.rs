//! A window's frame, from how it was written to the bounds that executors find.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{self as logical, WindowFrame, WindowFrameBound, WindowFrameUnits};

use super::literal;
use crate::plan::types::{self, MAX_PRECISION, MICROS_PER_DAY, digits, power_of_ten};
use crate::plan::{Arithmetic, Exclusion, Expr, FrameBound, Value, Var};
use crate::sql::semantics::arithmetic::arithmetic;
use crate::sql::semantics::builtins::FRAME_EXCLUSION;
use crate::sql::semantics::cast::cast;
use crate::sql::semantics::compare::key;
use crate::sql::semantics::constant;
use crate::{Error, Result};

const WIDEST: DataType = DataType::Decimal128(MAX_PRECISION, 0);

/// The parser knows no EXCLUDE, so `sql::tokens` passes it on as a key of the partition.
pub fn exclusion_of(key: &logical::Expr) -> Option<Exclusion> {
    let logical::Expr::ScalarFunction(call) = key else { return None };
    let word = call
        .args
        .first()?
        .as_literal()?
        .try_as_str()?
        .filter(|_| call.name() == FRAME_EXCLUSION)?;
    Some(match word {
        "CURRENT" => Exclusion::CurrentRow,
        "GROUP" => Exclusion::Peers,
        "TIES" => Exclusion::Ties,
        _ => Exclusion::None,
    })
}

/// `order` is the first order key and whether it descends. A RANGE with an offset changes it to
/// the integer that its bounds are compared with, and makes a `column` of each.
pub fn bounds(
    frame: &WindowFrame,
    order: Option<(&mut Expr, bool)>,
    column: &mut dyn FnMut(Expr) -> Var,
) -> Result<[FrameBound; 2]> {
    let written_key = order.as_ref().map(|(key, descending)| ((**key).clone(), *descending));
    let mut bound = |bound: &WindowFrameBound, is_end: bool| {
        let (offset, sign) = match bound {
            _ if bound.is_unbounded() => return Ok(FrameBound::Partition),
            WindowFrameBound::Preceding(offset) => (Some(offset), -1),
            WindowFrameBound::CurrentRow => (None, 0),
            WindowFrameBound::Following(offset) => (Some(offset), 1),
        };
        let count = || {
            let count = offset.map_or(Ok(Value::Int(0)), |offset| value(offset, &WIDEST))?;
            let Value::Int(count) = count else { return Err(not_an_offset()) };
            Ok(sign * i64::try_from(count).unwrap_or(i64::MAX))
        };
        Ok::<_, Error>(match (frame.units, offset, &written_key) {
            (WindowFrameUnits::Rows, ..) => FrameBound::Rows(count()?),
            (WindowFrameUnits::Groups, ..) | (_, None, _) => FrameBound::Peers(count()?),
            (_, Some(offset), Some((key, descending))) => {
                let (is_up, rounds_up) = ((sign > 0) != *descending, is_end == *descending);
                FrameBound::Key(column(moved(key.clone(), offset, is_up, rounds_up)?))
            }
            _ => return Err(Error::invalid("RANGE with an offset needs one ORDER BY column")),
        })
    };
    let bounds = [bound(&frame.start_bound, false)?, bound(&frame.end_bound, true)?];
    if let Some((order, _)) =
        order.filter(|_| bounds.iter().any(|it| matches!(it, FrameBound::Key(_))))
    {
        let is_real = order.data_type == DataType::Float32;
        *order =
            key(if is_real { cast(order.clone(), &DataType::Float64)? } else { order.clone() });
    }
    Ok(bounds)
}

fn not_an_offset() -> Error {
    Error::invalid("a frame's offset must be neither NULL nor negative")
}

fn value(offset: &ScalarValue, data_type: &DataType) -> Result<Value> {
    constant(&cast(literal(offset)?, data_type)?)?.ok_or_else(not_an_offset)
}

/// `order` plus or minus `offset`, as a key in its own unit. Rounding goes into the frame.
fn moved(order: Expr, offset: &ScalarValue, is_up: bool, rounds_up: bool) -> Result<Expr> {
    let op = if is_up { Arithmetic::Add } else { Arithmetic::Subtract };
    let (data_type, text) = (order.data_type.clone(), offset.to_string());
    let unit_micros = if data_type == DataType::Date32 { MICROS_PER_DAY } else { 1 };
    // The offset, and how many of its units make one of the key's.
    let (amount, unit) = match digits(&data_type) {
        _ if data_type.is_floating() => {
            let offset = Expr::literal(value(offset, &DataType::Float64)?, DataType::Float64);
            let moved = arithmetic(op, cast(order, &DataType::Float64)?, offset)?;
            return Ok(key(moved));
        }
        Some((_, scale)) => {
            let places = text.split_once('.').map_or(0, |(_, places)| places.len());
            let finer = scale.max(places.min(MAX_PRECISION.into()) as i8);
            (
                value(offset, &DataType::Decimal128(MAX_PRECISION, finer))?,
                power_of_ten((finer - scale) as u8),
            )
        }
        None if types::limit(&data_type).is_none() => {
            return Err(Error::unsupported(format!(
                "RANGE with an offset over {}",
                types::name(&data_type)
            )));
        }
        // As in SQream, a bare number counts days.
        None if let Ok(days) = text.parse::<u32>() => {
            (Value::Int(i128::from(days) * MICROS_PER_DAY), unit_micros)
        }
        None => match value(offset, &types::INTERVAL)? {
            Value::Interval { months: 0, days, nanos } => (
                Value::Int(i128::from(days) * MICROS_PER_DAY + i128::from(nanos) / 1000),
                unit_micros,
            ),
            interval @ Value::Interval { months: 1.., .. } => {
                let moved = arithmetic(op, order, Expr::literal(interval, types::INTERVAL))?;
                let slack = Expr::integer(if rounds_up { unit_micros - 1 } else { 0 });
                let moved = cast(moved, &types::TIMESTAMP)?.arithmetic(
                    Arithmetic::Add,
                    slack,
                    DataType::Int64,
                );
                return Ok(moved.arithmetic(
                    Arithmetic::FloorDivide,
                    Expr::integer(unit_micros),
                    DataType::Int64,
                ));
            }
            _ => return Err(not_an_offset()),
        },
    };
    let Value::Int(amount @ 0..) = amount else { return Err(not_an_offset()) };
    let units = amount / unit + i128::from(amount % unit != 0 && is_up == rounds_up);
    Ok(order.arithmetic(op, Expr::integer(units), WIDEST))
}
