//! Scalar functions: those that lower to the plan's own operations, and calls of the rest.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::logical_expr::type_coercion::functions::{UDFCoercionExt, fields_with_udf};
use datafusion::logical_expr::{ReturnFieldArgs, ScalarUDF, Volatility};

use super::arithmetic::negative;
use super::cast::{self, canonical, cast, unify};
use super::compare::compare;
use super::{fold, quoted};
use crate::borrowed::call::scalar;
use crate::plan::types::{self, MAX_PRECISION, digits, power_of_ten};
use crate::plan::{Arithmetic, Callee, Comparison, DatePart, Expr, ExprOp};
use crate::{Error, Result};

pub fn call(function: &ScalarUDF, args: Vec<Expr>) -> Result<Expr> {
    let is_exact = |expr: &Expr| digits(&expr.data_type).is_some();
    match (function.name(), args.as_slice()) {
        ("coalesce" | "nvl", [_, ..]) => {
            let reversed = unify(args)?.into_iter().rev();
            let chained = reversed.reduce(|fallback, value| value.or_else(fallback));
            chained.ok_or_else(|| Error::internal("coalesce of nothing"))
        }
        ("nvl2", [test, present, absent]) => {
            let mut results = unify(vec![absent.clone(), present.clone()])?;
            let present = results.swap_remove(1);
            Ok(Expr::case([(test.clone().is_null(), results.swap_remove(0))], present))
        }
        ("nullif", [value, other]) => {
            let equal = fold(compare(Comparison::Equal, value.clone(), other.clone())?);
            Ok(Expr::case([(equal, Expr::null(value.data_type.clone()))], value.clone()))
        }
        ("abs", [value]) if is_exact(value) => {
            let is_negative = value.clone().compare(Comparison::Less, Expr::integer(0));
            let negated = negative(value.clone())?;
            let unchanged = cast(value.clone(), &negated.data_type)?;
            Ok(Expr::case([(is_negative, negated)], unchanged))
        }
        (name @ ("round" | "trunc" | "floor" | "ceil"), [value]) if is_exact(value) => {
            Ok(round(name, value.clone(), 0))
        }
        (name @ ("round" | "trunc"), [value, places])
            if is_exact(value) && let Some(places) = places.as_integer() =>
        {
            Ok(round(name, value.clone(), places))
        }
        ("date_part", [part, value])
            if let Some(part) = quoted(part).and_then(|part| date_part(part, value)) =>
        {
            Ok(part)
        }
        _ => borrowed_call(function, args),
    }
}

/// Rounds an exact number to `places` decimal places, as the function `name` does.
fn round(name: &str, value: Expr, places: i128) -> Expr {
    let Some((precision, scale)) = digits(&value.data_type) else { return value };
    if places >= scale.into() {
        return value;
    }
    let result = match value.data_type {
        DataType::Decimal128(..) => {
            let kept = places.max(0) as u8;
            DataType::Decimal128((precision - scale as u8 + 1 + kept).min(MAX_PRECISION), kept as i8)
        }
        DataType::Int64 => DataType::Int64,
        _ => DataType::Int32,
    };
    let Ok(cut @ ..=MAX_PRECISION) = u8::try_from(i128::from(scale) - places) else {
        return value.arithmetic(Arithmetic::Multiply, Expr::integer(0), result);
    };
    let unit = power_of_ten(cut);
    let divide = |op, value: Expr| value.arithmetic(op, Expr::integer(unit), result.clone());
    let opposite = |value: Expr| {
        let data_type = value.data_type.clone();
        Expr::integer(0).arithmetic(Arithmetic::Subtract, value, data_type)
    };
    let units = match name {
        "trunc" => divide(Arithmetic::Divide, value),
        "floor" => divide(Arithmetic::FloorDivide, value),
        "ceil" => opposite(divide(Arithmetic::FloorDivide, opposite(value))),
        _ => cast::rescale(value, -(cut as i8), result.clone()),
    };
    cast::rescale(units, (-places).max(0) as i8, result)
}

fn date_part(part: &str, value: &Expr) -> Option<Expr> {
    if !matches!(value.data_type, DataType::Date32 | DataType::Timestamp(..)) {
        return None;
    }
    let clock = |unit_micros: i128, units: i128| {
        let micros = cast::time_of_day(cast(value.clone(), &types::TIMESTAMP).ok()?);
        let whole = micros.arithmetic(Arithmetic::Divide, Expr::integer(unit_micros), DataType::Int64);
        Some(whole.arithmetic(Arithmetic::Remainder, Expr::integer(units), DataType::Int32))
    };
    let part = match part.to_ascii_lowercase().as_str() {
        "year" | "years" => DatePart::Year,
        "quarter" => DatePart::Quarter,
        "month" | "months" => DatePart::Month,
        "day" | "days" => DatePart::Day,
        "dow" => DatePart::DayOfWeek,
        "doy" => DatePart::DayOfYear,
        "hour" | "hours" => return clock(3_600_000_000, 24),
        "minute" | "minutes" => return clock(60_000_000, 60),
        "second" | "seconds" => return Some(clock(1, 60_000_000)?.convert(DataType::Decimal128(8, 6))),
        _ => return None,
    };
    let days = cast(value.clone(), &DataType::Date32).ok()?;
    Some(Expr::new(ExprOp::DatePart(part), vec![days], DataType::Int32))
}

pub fn like(text: Expr, pattern: Expr, escape: Option<char>, case_insensitive: bool) -> Result<Expr> {
    let operand = |expr: Expr| {
        if types::is_text(&expr.data_type) || expr.data_type.is_null() {
            return cast(expr, &types::TEXT);
        }
        Err(Error::invalid(format!("LIKE takes TEXT, not {}", types::name(&expr.data_type))))
    };
    let (text, mut pattern) = (operand(text)?, operand(pattern)?);
    let escape = escape.unwrap_or('\\');
    if let Some(written) = quoted(&pattern) {
        let standard = with_backslash_escape(written, escape)?;
        if !case_insensitive {
            return Ok(Expr::new(ExprOp::Like(standard), vec![text], DataType::Boolean));
        }
        pattern = Expr::literal(crate::plan::Value::Text(standard), types::TEXT);
    } else if escape != '\\' {
        return Err(Error::unsupported("ESCAPE with a pattern that is not a constant"));
    }
    let callee = Callee::Like { case_insensitive };
    Ok(Expr::new(ExprOp::Call(callee), vec![text, pattern], DataType::Boolean))
}

fn with_backslash_escape(pattern: &str, escape: char) -> Result<String> {
    let mut standard = String::with_capacity(pattern.len());
    let mut chars = pattern.chars();
    while let Some(mut next) = chars.next() {
        let is_escaped = next == escape;
        if is_escaped {
            let dangling = || Error::invalid("a LIKE pattern must not end with its escape character");
            next = chars.next().ok_or_else(dangling)?;
        }
        if next == '\\' || is_escaped && matches!(next, '%' | '_') {
            standard.push('\\');
        }
        standard.push(next);
    }
    Ok(standard)
}

fn borrowed_call(function: &ScalarUDF, args: Vec<Expr>) -> Result<Expr> {
    let args = coerce(function, args)?;
    let scalars = args.iter().map(|arg| arg.as_literal().map(|_| scalar(arg)).transpose());
    let scalars: Vec<_> = scalars.collect::<Result<_>>()?;
    let scalars: Vec<_> = scalars.iter().map(Option::as_ref).collect();
    let arg_fields = fields(&args);
    let result = function
        .return_field_from_args(ReturnFieldArgs { arg_fields: &arg_fields, scalar_arguments: &scalars })?;
    let volatile = function.signature().volatility == Volatility::Volatile;
    let callee = Callee::Function { name: function.name().to_owned(), volatile };
    canonical(Expr::new(ExprOp::Call(callee), args, result.data_type().clone()))
}

/// Casts `args` to the types that a function of DataFusion's takes.
pub fn coerce(function: &impl UDFCoercionExt, args: Vec<Expr>) -> Result<Vec<Expr>> {
    let wanted = fields_with_udf(&fields(&args), function).map_err(|_| {
        let found: Vec<String> = args.iter().map(|arg| types::name(&arg.data_type)).collect();
        Error::invalid(format!("there is no function {}({})", function.name(), found.join(", ")))
    })?;
    args.into_iter().zip(wanted).map(|(arg, field)| cast(arg, field.data_type()).map(fold)).collect()
}

pub fn fields(args: &[Expr]) -> Vec<FieldRef> {
    args.iter().map(|arg| Arc::new(Field::new("", arg.data_type.clone(), true))).collect()
}
