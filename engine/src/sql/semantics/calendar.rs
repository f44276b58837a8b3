//! Date parts and date arithmetic, as integer arithmetic that runs on both devices.

use datafusion::arrow::datatypes::DataType::{self, Date32, Int32, Int64, Timestamp};

use super::cast::{cast, time_of_day};
use super::function::library_call;
use super::{quoted, text};
use crate::plan::Arithmetic::{Add, Divide, FloorDivide, Multiply, Remainder, Subtract};
use crate::plan::types::{self, MICROS_PER_DAY};
use crate::plan::{Arithmetic, Comparison, DatePart, Expr, ExprOp, Range};
use crate::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    /// So many months.
    Months(i128),
    Week,
    Day,
    DayOfYear,
    /// Counted from Sunday, which is 1.
    Weekday,
    /// So many microseconds, and how many of it make the next unit.
    Clock(i128, i128),
}

const HOUR: Unit = Unit::Clock(3_600_000_000, 24);
const MINUTE: Unit = Unit::Clock(60_000_000, 60);
const SECOND: Unit = Unit::Clock(1_000_000, 60);

/// Each unit's name, and then SQream's abbreviations.
const UNITS: [(Unit, &[&str]); 11] = [
    (Unit::Months(12), &["year", "yyyy", "yy"]),
    (Unit::Months(3), &["quarter", "qq", "q"]),
    (Unit::Months(1), &["month", "mm", "m"]),
    (Unit::Week, &["week", "wk", "ww"]),
    (Unit::Day, &["day", "dd", "d"]),
    (Unit::DayOfYear, &["dayofyear", "doy", "dy", "y"]),
    (Unit::Weekday, &["weekday", "dw"]),
    (HOUR, &["hour", "hh"]),
    (MINUTE, &["minute", "mi", "n"]),
    (SECOND, &["second", "ss", "s"]),
    (Unit::Clock(1000, 1000), &["millisecond", "ms"]),
];

impl Unit {
    /// By any of SQream's spellings.
    pub fn named(word: &str) -> Option<Unit> {
        UNITS
            .iter()
            .find(|(_, names)| names.iter().any(|name| name.eq_ignore_ascii_case(word)))
            .map(|(unit, _)| *unit)
    }

    /// By its whole name, as PostgreSQL's functions take it.
    fn spelled_out(word: &str) -> Option<Unit> {
        let word = word.to_ascii_lowercase();
        UNITS
            .iter()
            .find(|(_, names)| names[0] == word.trim_end_matches('s'))
            .map(|(unit, _)| *unit)
    }

    pub fn of(argument: &Expr) -> Result<Unit> {
        let unknown = || Error::invalid("a date part is a word such as YEAR, MONTH, DAY or HOUR");
        quoted(argument).and_then(Unit::named).ok_or_else(unknown)
    }
}

fn step(value: Expr, op: Arithmetic, by: i128) -> Expr {
    value.arithmetic(op, Expr::integer(by), Int64)
}

/// A DATE or a TIMESTAMP, from one or from a quoted literal.
pub fn moment(value: Expr) -> Result<Expr> {
    match &value.data_type {
        Date32 | Timestamp(..) => Ok(value),
        _ if quoted(&value).is_some_and(|text| !text.contains(':')) => cast(value, &Date32),
        other if quoted(&value).is_some() || other.is_null() => cast(value, &types::TIMESTAMP),
        other => Err(Error::invalid(format!(
            "a date function takes a DATE or a TIMESTAMP, not {}",
            types::name(other)
        ))),
    }
}

fn days(moment: &Expr) -> Expr {
    match moment.data_type {
        Date32 => moment.clone(),
        _ => moment.clone().arithmetic(FloorDivide, Expr::integer(MICROS_PER_DAY), Date32),
    }
}

fn micros(moment: &Expr) -> Expr {
    match moment.data_type {
        Date32 => {
            moment.clone().arithmetic(Multiply, Expr::integer(MICROS_PER_DAY), types::TIMESTAMP)
        }
        _ => moment.clone(),
    }
}

fn field(part: DatePart, moment: &Expr) -> Expr {
    Expr::new(ExprOp::DatePart(part), vec![days(moment)], Int32)
}

/// Months since January of the year 0.
fn month_number(moment: &Expr) -> Expr {
    let whole_years = step(field(DatePart::Year, moment), Multiply, 12);
    step(whole_years.arithmetic(Add, field(DatePart::Month, moment), Int64), Subtract, 1)
}

/// The day number of a month's first day, from a table of the months that it can be.
fn month_start(month: Expr) -> Expr {
    // One month either side of what a DATE holds, so that all beyond still overflow.
    const MONTHS: Range = Range::new(11, 120_001);
    let range = month.range().clamp(MONTHS);
    let beyond = [(Comparison::Less, range.min), (Comparison::Greater, range.max)];
    let beyond = beyond.into_iter().filter(|_| !MONTHS.covers(month.range()));
    let clamps = beyond
        .map(|(side, end)| (month.clone().compare(side, Expr::integer(end)), Expr::integer(end)));
    let index = step(Expr::case(clamps.collect::<Vec<_>>(), month), Subtract, range.min);
    let first_day = |month: i128| {
        let date = chrono::NaiveDate::from_ymd_opt((month / 12) as i32, (month % 12) as u32 + 1, 1);
        date.map_or(0, |date| i64::from(date.to_epoch_days()))
    };
    Expr::new(ExprOp::Lookup((range.min..=range.max).map(first_day).collect()), vec![index], Int32)
}

/// Midnight of a day, in the type of `like`.
fn at_midnight(day: Expr, like: &Expr) -> Expr {
    match &like.data_type {
        Date32 => day.convert(Date32),
        stamp => {
            day.convert(Date32).arithmetic(Multiply, Expr::integer(MICROS_PER_DAY), stamp.clone())
        }
    }
}

pub fn part(unit: Unit, moment: &Expr) -> Result<Expr> {
    Ok(match unit {
        Unit::Months(12) => field(DatePart::Year, moment),
        Unit::Months(3) => field(DatePart::Quarter, moment),
        Unit::Months(_) => field(DatePart::Month, moment),
        Unit::Week => library_call("date_part", vec![text("week"), moment.clone()])?,
        Unit::Day => field(DatePart::Day, moment),
        Unit::DayOfYear => field(DatePart::DayOfYear, moment),
        Unit::Weekday => step(field(DatePart::DayOfWeek, moment), Add, 1).convert(Int32),
        Unit::Clock(size, count) => {
            step(step(time_of_day(micros(moment)), Divide, size), Remainder, count).convert(Int32)
        }
    })
}

/// PostgreSQL's `EXTRACT`, for the parts that are ours to compute.
pub fn extract(word: &str, moment: &Expr) -> Option<Expr> {
    match (word.to_ascii_lowercase().as_str(), Unit::spelled_out(word)) {
        _ if !matches!(moment.data_type, Date32 | Timestamp(..)) => None,
        ("dow", _) => Some(field(DatePart::DayOfWeek, moment)),
        ("doy", _) => Some(field(DatePart::DayOfYear, moment)),
        ("epoch", _) => Some(micros(moment).convert(DataType::Decimal128(18, 6))),
        // The seconds keep their fraction, also when counted in milliseconds.
        (_, Some(Unit::Clock(size @ ..=1_000_000, _))) => {
            let within_minute = step(time_of_day(micros(moment)), Remainder, 60_000_000);
            Some(within_minute.convert(DataType::Decimal128(8, size.ilog10() as i8)))
        }
        (_, Some(unit @ (Unit::Months(_) | Unit::Day | Unit::Clock(..)))) => {
            part(unit, moment).ok()
        }
        _ => None,
    }
}

/// PostgreSQL's `date_trunc`, likewise.
pub fn date_trunc(word: &str, moment: &Expr) -> Option<Expr> {
    let is_moment = matches!(moment.data_type, Date32 | Timestamp(..));
    Some(micros(&truncate(Unit::spelled_out(word).filter(|_| is_moment)?, moment).ok()?))
}

/// The start of the unit that holds `moment`, in its type. A week starts on Monday.
pub fn truncate(unit: Unit, moment: &Expr) -> Result<Expr> {
    let floor = |value: Expr, size: i128| step(step(value, FloorDivide, size), Multiply, size);
    Ok(match unit {
        Unit::Months(months) => {
            at_midnight(month_start(floor(month_number(moment), months)), moment)
        }
        // Day 0 was a Thursday.
        Unit::Week => at_midnight(step(floor(step(days(moment), Add, 3), 7), Subtract, 3), moment),
        Unit::Day => at_midnight(days(moment), moment),
        Unit::Clock(..) if moment.data_type == Date32 => moment.clone(),
        Unit::Clock(size, _) => floor(moment.clone(), size).convert(moment.data_type.clone()),
        Unit::DayOfYear | Unit::Weekday => {
            return Err(Error::invalid("a date cannot be cut to that part"));
        }
    })
}

/// `count` units later. A day that the month lacks becomes its last.
pub fn add(unit: Unit, count: Expr, moment: &Expr) -> Result<Expr> {
    let later = |start: Expr, size: i128| {
        let data_type = start.data_type.clone();
        start.arithmetic(Add, super::fold(step(count.clone(), Multiply, size)), data_type)
    };
    let day = if moment.data_type == Date32 { 1 } else { MICROS_PER_DAY };
    Ok(match unit {
        Unit::Months(months) => {
            let month = later(month_number(moment), months);
            let same_day = month_start(month.clone()).arithmetic(
                Add,
                step(field(DatePart::Day, moment), Subtract, 1),
                Int64,
            );
            let last_day = last_day_of(month);
            let is_past = same_day.clone().compare(Comparison::Greater, last_day.clone());
            let midnight = at_midnight(Expr::case([(is_past, last_day)], same_day), moment);
            match &moment.data_type {
                Date32 => midnight,
                stamp => midnight.arithmetic(Add, time_of_day(moment.clone()), stamp.clone()),
            }
        }
        Unit::Week => later(moment.clone(), 7 * day),
        Unit::Day | Unit::DayOfYear => later(moment.clone(), day),
        Unit::Clock(size, _) => later(micros(moment), size),
        Unit::Weekday => return Err(Error::invalid("WEEKDAY is a part for DATEPART only")),
    })
}

fn last_day_of(month: Expr) -> Expr {
    step(month_start(step(month, Add, 1)), Subtract, 1)
}

pub fn end_of_month(moment: &Expr) -> Expr {
    at_midnight(last_day_of(month_number(moment)), moment)
}

/// How many of the unit's boundaries lie between the two. A week starts on Sunday.
pub fn difference(unit: Unit, from: &Expr, to: &Expr) -> Result<Expr> {
    let count = |moment: &Expr| match unit {
        Unit::Months(months) => Ok(step(month_number(moment), FloorDivide, months)),
        Unit::Week => Ok(step(step(days(moment), Add, 4), FloorDivide, 7)),
        Unit::Day | Unit::DayOfYear => Ok(days(moment)),
        Unit::Clock(size, _) => Ok(step(micros(moment), FloorDivide, size)),
        Unit::Weekday => Err(Error::invalid("WEEKDAY is a part for DATEPART only")),
    };
    Ok(count(to)?.arithmetic(Subtract, count(from)?, Int32))
}

/// Whole units of `size` microseconds since 1970.
pub fn to_unix(moment: &Expr, size: i128) -> Expr {
    step(micros(moment), FloorDivide, size)
}
