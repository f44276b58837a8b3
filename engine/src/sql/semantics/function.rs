//! Scalar functions: those that lower to the plan's own operations, and calls of the rest.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::logical_expr::type_coercion::functions::{UDFCoercionExt, fields_with_udf};
use datafusion::logical_expr::{ReturnFieldArgs, ScalarUDF, Volatility};

use super::arithmetic::negative;
use super::calendar::step;
use super::cast::{self, canonical, cast, unify};
use super::compare::{compare, normalized};
use super::{calendar, fold, patterns, quoted, text as constant_text};
use crate::borrowed::call::scalar;
use crate::plan::types::{self, MAX_PRECISION, digits, power_of_ten};
use crate::plan::{Arithmetic, Callee, Comparison, Expr, ExprOp};
use crate::sql::parameters;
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
            if is_exact(value)
                && let Some(places) = cast::whole(places).ok().and_then(|it| it.as_integer()) =>
        {
            Ok(round(name, value.clone(), places))
        }
        ("date_part", [part, value]) if let Some(part) = quoted(part) => {
            calendar::extract(part, value)
        }
        ("date_trunc", [part, value])
            if let Some(ours) = quoted(part).and_then(|part| calendar::date_trunc(part, value)) =>
        {
            Ok(ours)
        }
        // NULLs are passed over. More arguments would repeat the first ones too often.
        (name @ ("greatest" | "least"), [_, _]) => {
            let [first, second] = &unify(args)?[..] else {
                return Err(Error::internal("a pair is not two"));
            };
            let comparison = if name == "least" { Comparison::Less } else { Comparison::Greater };
            let wins = Expr::any_of([
                compare(comparison, first.clone(), second.clone())?,
                second.clone().is_null(),
            ]);
            Ok(Expr::case([(wins, first.clone())], second.clone()))
        }
        ("greatest" | "least", _) => {
            borrowed_call(function, unify(args)?.into_iter().map(normalized).collect())
        }
        ("to_char", [value, pattern]) if value.data_type.is_numeric() => {
            let pattern = quoted(pattern)
                .ok_or_else(|| Error::unsupported("a number pattern that is not a constant"))?
                .to_uppercase()
                .replace('D', ".")
                .replace('G', ",");
            let decimals = pattern.split_once('.').map_or("", |(_, decimals)| decimals);
            let places = decimals.bytes().filter(u8::is_ascii_digit).take(30).count();
            let rounded = cast(value.clone(), &DataType::Decimal128(MAX_PRECISION, places as i8))?;
            let args = vec![cast(rounded, &types::TEXT)?, constant_text(&pattern)];
            Ok(own_call("print_number", args, types::TEXT))
        }
        ("to_char", [value, pattern]) => {
            let moment = match value.data_type {
                DataType::Interval(_) => return Err(Error::unsupported("to_char of an INTERVAL")),
                DataType::Time64(_) => value.clone().convert(types::TIMESTAMP),
                _ => cast(calendar::moment(value.clone())?, &types::TIMESTAMP)?,
            };
            Ok(own_call("print_moment", vec![moment, text_argument(pattern)?], types::TEXT))
        }
        (name @ ("to_date" | "to_timestamp"), [value, pattern]) => {
            let args = vec![text_argument(value)?, text_argument(pattern)?];
            let moment = own_call("read_moment", args, types::TIMESTAMP);
            if name == "to_date" { cast(moment, &DataType::Date32) } else { Ok(moment) }
        }
        ("to_timestamp", [seconds]) if seconds.data_type.is_numeric() => {
            Ok(cast(seconds.clone(), &DataType::Decimal128(24, 6))?.convert(types::TIMESTAMP))
        }
        ("log", [_]) => library_call("log10", args),
        ("substr", [_, pattern]) if types::is_text(&pattern.data_type) => {
            patterns::first_group(&args)
        }
        ("concat" | "concat_ws", [_, ..]) => borrowed_call(function, printed(&args)?),
        ("character_length" | "octet_length", [bytes])
            if bytes.data_type == DataType::BinaryView =>
        {
            Ok(own_call("byte_count", args, DataType::Int32))
        }
        // The bits of the value's own type, not of a BIGINT.
        ("to_hex", [value]) if matches!(value.data_type, DataType::Int16 | DataType::Int32) => {
            let wrapped =
                step(step(value.clone(), Arithmetic::Add, 1 << 32), Arithmetic::Remainder, 1 << 32);
            borrowed_call(function, vec![wrapped])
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
            DataType::Decimal128(
                (precision - scale as u8 + 1 + kept).min(MAX_PRECISION),
                kept as i8,
            )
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

pub fn like(
    text: Expr,
    pattern: Expr,
    escape: Option<char>,
    case_insensitive: bool,
) -> Result<Expr> {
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
        pattern = constant_text(&standard);
    } else if escape != '\\' && !pattern.is_null_literal() {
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
            let dangling =
                || Error::invalid("a LIKE pattern must not end with its escape character");
            next = chars.next().ok_or_else(dangling)?;
        }
        if next == '\\' || is_escaped && matches!(next, '%' | '_') {
            standard.push('\\');
        }
        standard.push(next);
    }
    Ok(standard)
}

pub fn call_named(name: &str, args: &[Expr]) -> Result<Expr> {
    call(crate::borrowed::library::scalar(name)?, args.to_vec())
}

/// A call of one of `borrowed::scalars`, whose arguments have the types that it expects.
pub fn own_call(name: &str, args: Vec<Expr>, result: DataType) -> Expr {
    let callee = Callee::Function { name: name.to_owned(), volatile: false };
    Expr::new(ExprOp::Call(callee), args, result)
}

pub fn text_argument(value: &Expr) -> Result<Expr> {
    if !types::is_text(&value.data_type) && !value.data_type.is_null() {
        let found = types::name(&value.data_type);
        return Err(Error::invalid(format!("TEXT is needed here, not {found}")));
    }
    cast(value.clone(), &types::TEXT)
}

/// Values as `concat` and `format` print them, which differs from a cast only for BOOL.
pub fn printed(values: &[Expr]) -> Result<Vec<Expr>> {
    let print = |value: &Expr| {
        let text = cast(value.clone(), &types::TEXT)?;
        match value.data_type {
            DataType::Boolean => library_call("left", vec![text, Expr::integer(1)]),
            _ => Ok(text),
        }
    };
    values.iter().map(print).collect()
}

/// A call that is sure to be DataFusion's.
pub fn library_call(name: &str, args: Vec<Expr>) -> Result<Expr> {
    borrowed_call(crate::borrowed::library::scalar(name)?, args)
}

fn borrowed_call(function: &ScalarUDF, args: Vec<Expr>) -> Result<Expr> {
    let args = coerce(function, args)?;
    let scalars = args.iter().map(|arg| arg.as_literal().map(|_| scalar(arg)).transpose());
    let scalars: Vec<_> = scalars.collect::<Result<_>>()?;
    let scalars: Vec<_> = scalars.iter().map(Option::as_ref).collect();
    let arg_fields = fields(&args);
    let result = function.return_field_from_args(ReturnFieldArgs {
        arg_fields: &arg_fields,
        scalar_arguments: &scalars,
    })?;
    let volatile = function.signature().volatility == Volatility::Volatile;
    let callee = Callee::Function { name: function.name().to_owned(), volatile };
    canonical(Expr::new(ExprOp::Call(callee), args, result.data_type().clone()))
}

/// Casts `args` to the types that a function of DataFusion's takes.
pub fn coerce(function: &impl UDFCoercionExt, args: Vec<Expr>) -> Result<Vec<Expr>> {
    // What PostgreSQL casts unasked, and DataFusion's signatures may not.
    let loosely = |number: DataType| {
        let loosened = |arg: &Expr| match arg.data_type {
            DataType::UInt8 | DataType::Int16 => Expr::null(DataType::Int32),
            _ if quoted(arg).is_some_and(parameters::may_be_whole) => Expr::null(number.clone()),
            _ => arg.clone(),
        };
        fields_with_udf(&fields(&args.iter().map(loosened).collect::<Vec<_>>()), function)
    };
    let wanted = fields_with_udf(&fields(&args), function);
    let wanted =
        wanted.or_else(|_| loosely(DataType::Float64)).or_else(|_| loosely(DataType::Int64));
    let wanted = wanted.map_err(|_| {
        let found: Vec<String> = args.iter().map(|arg| types::name(&arg.data_type)).collect();
        Error::invalid(format!("there is no function {}({})", function.name(), found.join(", ")))
    })?;
    let reads_bytes_as_text = |(arg, field): (&Expr, &FieldRef)| {
        arg.data_type == DataType::BinaryView && types::is_text(field.data_type())
    };
    if args.iter().zip(&wanted).any(reads_bytes_as_text) {
        return Err(Error::unsupported(format!("{} of a BYTEA", function.name())));
    }
    args.into_iter()
        .zip(wanted)
        .map(|(arg, field)| cast(arg, field.data_type()).map(fold))
        .collect()
}

pub fn fields(args: &[Expr]) -> Vec<FieldRef> {
    args.iter().map(|arg| Arc::new(Field::new("", arg.data_type.clone(), true))).collect()
}
