//! Intervals and times of day, from and to the integers that they are made of.

use datafusion::arrow::datatypes::DataType::{self, Float64, Int32, Int64};

use super::arithmetic::arithmetic;
use super::calendar::{moment, step};
use super::cast::{beside, cast, common_type, whole};
use super::compare::compare;
use super::fold;
use super::function::{call_named, own_call};
use crate::plan::Arithmetic::{Add, Divide, FloorDivide, Multiply, Remainder, Subtract};
use crate::plan::types::{self, INTERVAL, MICROS_PER_DAY, TIMESTAMP};
use crate::plan::{Callee, Comparison, Expr, ExprOp};
use crate::{Error, Result};

fn sum(left: Expr, right: Expr) -> Expr {
    left.arithmetic(Add, right, Int64)
}

pub fn interval_of(months: Expr, days: Expr, micros: Expr) -> Expr {
    own_call(
        "interval_of",
        [months, days, micros].map(|own| fold(own.convert(Int64))).into(),
        INTERVAL,
    )
}

fn interval(value: &Expr) -> Result<Expr> {
    let value = beside(value.clone(), &INTERVAL)?;
    common_type(&value.data_type, &INTERVAL).and_then(|_| cast(value, &INTERVAL))
}

/// Its months, days and microseconds.
pub fn fields(value: &Expr) -> Result<[Expr; 3]> {
    let value = interval(value)?;
    Ok([0, 1, 2]
        .map(|at| fold(own_call("interval_field", vec![value.clone(), Expr::integer(at)], Int64))))
}

pub fn scaled(value: Expr, factor: Expr, divisor: Expr) -> Result<Expr> {
    let args = vec![value, cast(factor, &Float64)?, cast(divisor, &Float64)?];
    Ok(own_call("scale_interval", args.into_iter().map(fold).collect(), INTERVAL))
}

pub fn justified(value: &Expr) -> Result<Expr> {
    Ok(own_call("justify_interval", vec![interval(value)?], INTERVAL))
}

/// Carries field `at` into the one before it, of which `size` make one, and gives both one sign.
pub fn carried(value: &Expr, at: usize, size: i128) -> Result<Expr> {
    let mut fields = fields(value)?;
    let wide = DataType::Decimal128(types::MAX_PRECISION, 0);
    let larger = fields[at - 1].clone().arithmetic(Multiply, Expr::integer(size), wide.clone());
    let total = larger.arithmetic(Add, fields[at].clone(), wide);
    (fields[at - 1], fields[at]) =
        (step(total.clone(), Divide, size), step(total, Remainder, size));
    let [months, days, micros] = fields;
    Ok(interval_of(months, days, micros))
}

/// `EXTRACT`. A year of the epoch has 365.25 days, and a month 30.
pub fn extract(part: &str, value: &Expr) -> Result<Option<Expr>> {
    let [months, days, micros] = fields(value)?;
    let int = |field: Expr| Some(field.convert(Int32));
    Ok(match part {
        "millennium" => int(step(months, Divide, 12_000)),
        "century" => int(step(months, Divide, 1200)),
        "decade" => int(step(months, Divide, 120)),
        "year" => int(step(months, Divide, 12)),
        "quarter" => int(step(step(step(months, Remainder, 12), Divide, 3), Add, 1)),
        "month" => int(step(months, Remainder, 12)),
        "day" => int(days),
        "epoch" => {
            let years = step(step(months.clone(), Divide, 12), Multiply, 1461);
            let days = sum(step(step(months, Remainder, 12), Multiply, 30), days);
            let quarter_days = sum(years, step(days, Multiply, 4));
            let seconds = DataType::Decimal128(28, 6);
            let whole = quarter_days.arithmetic(
                Multiply,
                Expr::integer(MICROS_PER_DAY / 4),
                seconds.clone(),
            );
            Some(whole.arithmetic(Add, micros, seconds))
        }
        _ => clock_part(part, micros),
    })
}

/// A part of so many microseconds. The seconds keep their fraction, in whatever unit.
pub fn clock_part(part: &str, micros: Expr) -> Option<Expr> {
    let places = match part {
        "hour" => return Some(step(micros, Divide, 3_600_000_000).convert(Int32)),
        "minute" => {
            return Some(step(step(micros, Divide, 60_000_000), Remainder, 60).convert(Int32));
        }
        "second" => 6,
        "millisecond" => 3,
        "microsecond" => 0,
        _ => return None,
    };
    Some(step(micros, Remainder, 60_000_000).convert(DataType::Decimal128(8, places)))
}

/// The microseconds of `(hours, minutes, seconds)`.
fn clock(args: &[Expr]) -> Result<Expr> {
    let minutes = sum(step(whole(&args[0])?, Multiply, 60), whole(&args[1])?);
    let seconds = cast(args[2].clone(), &DataType::Decimal128(18, 6))?;
    Ok(sum(step(minutes, Multiply, 60_000_000), seconds))
}

/// `(years, months, weeks, days, hours, minutes, seconds)`.
pub fn make_interval(args: &[Expr]) -> Result<Expr> {
    let pair = |at: usize, size| {
        Ok::<_, Error>(sum(step(whole(&args[at])?, Multiply, size), whole(&args[at + 1])?))
    };
    Ok(interval_of(pair(0, 12)?, pair(2, 7)?, clock(&args[4..])?))
}

pub fn make_time(args: &[Expr]) -> Result<Expr> {
    let mut faults = Vec::new();
    for (field, most) in args.iter().zip([24, 59, 60]) {
        faults.push(compare(Comparison::Less, field.clone(), Expr::integer(0))?);
        faults.push(compare(Comparison::Greater, field.clone(), Expr::integer(most))?);
    }
    let time = types::of_column(penstock_storage::ColumnType::Time);
    let message = "a field of a time is out of range".to_owned();
    let failure = Expr::new(ExprOp::Call(Callee::Fail(message)), Vec::new(), time.clone());
    Ok(Expr::case([(Expr::any_of(faults), failure)], clock(args)?.convert(time)))
}

pub fn make_timestamp(args: &[Expr]) -> Result<Expr> {
    arithmetic(Add, call_named("make_date", &args[..3])?, make_time(&args[3..])?)
}

fn timestamp(value: &Expr) -> Result<Expr> {
    cast(moment(value.clone())?, &TIMESTAMP)
}

pub fn age(args: &[Expr]) -> Result<Expr> {
    Ok(own_call("age", args.iter().map(timestamp).collect::<Result<_>>()?, INTERVAL))
}

/// `date_bin(stride, moment, origin)`.
pub fn bin(args: &[Expr]) -> Result<Expr> {
    let stride = match fields(&args[0])?.map(|field| field.as_integer()) {
        [Some(0), Some(days), Some(micros)] => days * MICROS_PER_DAY + micros,
        _ => 0,
    };
    if stride <= 0 {
        return Err(Error::invalid("date_bin takes a constant, positive interval without months"));
    }
    let origin = args.get(2).map_or(Ok(Expr::integer(0)), timestamp)?;
    let since = timestamp(&args[1])?.arithmetic(Subtract, origin.clone(), Int64);
    let result = common_type(&moment(args[1].clone())?.data_type, &TIMESTAMP)?;
    Ok(step(step(since, FloorDivide, stride), Multiply, stride).arithmetic(Add, origin, result))
}

/// `(start, end) OVERLAPS (start, end)`. An end may be a length, or come before its start.
pub fn overlaps(args: &[Expr]) -> Result<Expr> {
    let period = |ends: &[Expr]| {
        let (start, mut end) = (ends[0].clone(), ends[1].clone());
        if end.data_type == INTERVAL {
            end = arithmetic(Add, start.clone(), end)?;
        }
        let is_known = Expr::any_of([start.clone().is_null(), end.clone().is_null()]).negate();
        let [first, last] =
            ["least", "greatest"].map(|name| call_named(name, &[start.clone(), end.clone()]));
        let last = last?;
        Ok::<_, Error>((
            first?,
            Expr::case([(is_known.clone(), last.clone())], Expr::null(last.data_type)),
            is_known,
        ))
    };
    let (first, second) = (period(&args[..2])?, period(&args[2..])?);
    let before = |left: &Expr, right: &Expr| compare(Comparison::Less, left.clone(), right.clone());
    let starts_together = compare(Comparison::Equal, first.0.clone(), second.0.clone())?;
    let unknown = || Expr::null(DataType::Boolean);
    let if_known = |test: Expr, is_known: &Expr| {
        Expr::any_of([test, Expr::case([(is_known.clone(), Expr::boolean(false))], unknown())])
    };
    let both_known = Expr::all_of([first.2.clone(), second.2.clone()]);
    let branches = [
        (before(&second.0, &first.0)?, if_known(before(&first.0, &second.1)?, &first.2)),
        (before(&first.0, &second.0)?, if_known(before(&second.0, &first.1)?, &second.2)),
        (Expr::all_of([starts_together, both_known]), Expr::boolean(true)),
    ];
    Ok(Expr::case(branches, unknown()))
}
