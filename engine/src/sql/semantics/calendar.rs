//! Date parts and date arithmetic, as integer arithmetic that runs on both devices.

use datafusion::arrow::datatypes::DataType::{self, Date32, Int32, Int64, Timestamp};

use super::cast::{cast, time_of_day};
use super::{intervals, quoted};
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

const SECONDS: DataType = DataType::Decimal128(18, 6);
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

pub fn step(value: Expr, op: Arithmetic, by: i128) -> Expr {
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
    // The calendar repeats every 400 years.
    const CYCLE_MONTHS: i128 = 4800;
    const CYCLE_DAYS: i128 = 146_097;
    let first_day = |month: i128| {
        let (year, month) = (month.div_euclid(12) as i32, month.rem_euclid(12) as u32 + 1);
        chrono::NaiveDate::from_ymd_opt(year, month, 1).map_or(0, |day| day.to_epoch_days().into())
    };
    let look_up = |month: Expr| {
        let Range { min, max } = month.range();
        let table = (min..=max).map(first_day).collect();
        Expr::new(ExprOp::Lookup(table), vec![step(month, Subtract, min)], Int32)
    };
    let range = month.range();
    if range.span() <= CYCLE_MONTHS as u128 && range.magnitude() <= 26 * CYCLE_MONTHS {
        return look_up(month);
    }
    let cycles = step(step(month.clone(), Divide, CYCLE_MONTHS), Multiply, CYCLE_DAYS);
    cycles.arithmetic(Add, look_up(step(month, Remainder, CYCLE_MONTHS)), Int64)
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
        Unit::Week => step(step(field(DatePart::DayOfYear, &thursday(moment)), Add, 6), Divide, 7)
            .convert(Int32),
        Unit::Day => field(DatePart::Day, moment),
        Unit::DayOfYear => field(DatePart::DayOfYear, moment),
        Unit::Weekday => step(field(DatePart::DayOfWeek, moment), Add, 1).convert(Int32),
        Unit::Clock(size, count) => {
            step(step(time_of_day(micros(moment)), Divide, size), Remainder, count).convert(Int32)
        }
    })
}

/// A part's name as PostgreSQL takes it, in the singular.
fn singular(word: &str) -> String {
    match word.to_ascii_lowercase().as_str() {
        "centuries" => "century",
        "millennia" => "millennium",
        other => other.trim_end_matches('s'),
    }
    .to_owned()
}

/// The Thursday of the moment's week, whose year is the week's.
fn thursday(moment: &Expr) -> Expr {
    step(step(step(days(moment), Add, 3), FloorDivide, 7), Multiply, 7).convert(Date32)
}

/// PostgreSQL's `EXTRACT`.
pub fn extract(word: &str, value: &Expr) -> Result<Expr> {
    let name = singular(word);
    let found = match value.data_type {
        DataType::Interval(_) => intervals::extract(&name, value)?,
        DataType::Time64(_) if name == "epoch" => Some(value.clone().convert(SECONDS)),
        DataType::Time64(_) => intervals::clock_part(&name, value.clone()),
        _ => moment_part(&name, &moment(value.clone())?),
    };
    let owner = types::name(&value.data_type);
    found.ok_or_else(|| Error::invalid(format!("{owner} has no part \"{}\"", word.to_lowercase())))
}

fn moment_part(name: &str, moment: &Expr) -> Option<Expr> {
    let years = |offset, size| step(step(field(DatePart::Year, moment), Add, offset), Divide, size);
    let number = match name {
        "epoch" => return Some(micros(moment).convert(SECONDS)),
        "millennium" => years(999, 1000),
        "century" => years(99, 100),
        "decade" => years(0, 10),
        "isoyear" => field(DatePart::Year, &thursday(moment)),
        "dow" => field(DatePart::DayOfWeek, moment),
        "isodow" => {
            step(step(step(field(DatePart::DayOfWeek, moment), Add, 6), Remainder, 7), Add, 1)
        }
        "doy" => field(DatePart::DayOfYear, moment),
        "year" | "quarter" | "month" | "week" | "day" => part(Unit::named(name)?, moment).ok()?,
        _ => return intervals::clock_part(name, time_of_day(micros(moment))),
    };
    Some(number.convert(Int32))
}

/// PostgreSQL's `date_trunc`, likewise.
pub fn date_trunc(word: &str, moment: &Expr) -> Option<Expr> {
    let is_moment = matches!(moment.data_type, Date32 | Timestamp(..));
    is_moment.then_some(())?;
    // A century starts with its year 1, and a decade with its year 0.
    let (years, first) = match singular(word).as_str() {
        "microsecond" => return Some(micros(moment)),
        "decade" => (10, 0),
        "century" => (100, 12),
        "millennium" => (1000, 12),
        _ => return Some(micros(&truncate(Unit::spelled_out(word)?, moment).ok()?)),
    };
    let periods = step(step(month_number(moment), Subtract, first), FloorDivide, years * 12);
    let month = step(step(periods, Multiply, years * 12), Add, first);
    Some(micros(&at_midnight(month_start(month), moment)))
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
