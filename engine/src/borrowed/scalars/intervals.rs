//! Making intervals and taking them apart. A month counts as 30 days wherever one must be split.

use chrono::{Datelike, NaiveDateTime};
use datafusion::arrow::datatypes::IntervalMonthDayNano;
use datafusion::common::ScalarValue;

use super::Row;
use crate::plan::types::{INTERVAL, MICROS_PER_DAY};
use crate::{Error, Result};

fn interval(months: i128, days: i128, micros: i128) -> Result<ScalarValue> {
    match (months.try_into(), days.try_into(), micros.saturating_mul(1000).try_into()) {
        (Ok(months), Ok(days), Ok(nanos)) => Ok(ScalarValue::new_interval_mdn(months, days, nanos)),
        _ => Err(Error::overflow(&INTERVAL)),
    }
}

fn fields(value: IntervalMonthDayNano) -> [i64; 3] {
    [value.months.into(), value.days.into(), value.nanoseconds / 1000]
}

/// `(months, days, microseconds)`.
pub fn interval_of(row: &Row) -> Result<ScalarValue> {
    interval(row.integer(0).into(), row.integer(1).into(), row.integer(2).into())
}

/// `(interval, n)`: the n-th argument of [`interval_of`], from 0.
pub fn field(row: &Row) -> Result<ScalarValue> {
    Ok(fields(row.interval(0))[row.integer(1) as usize].into())
}

/// Carries hours into days, and days into months, so that all fields have one sign.
pub fn justify(row: &Row) -> Result<ScalarValue> {
    let [months, days, micros] = fields(row.interval(0)).map(i128::from);
    let length = (months * 30 + days) * MICROS_PER_DAY + micros;
    let days = length / MICROS_PER_DAY;
    interval(days / 30, days % 30, length % MICROS_PER_DAY)
}

/// `(interval, factor, divisor)`. The fraction of each field passes to the next smaller.
pub fn scale(row: &Row) -> Result<ScalarValue> {
    let (factor, divisor) = (row.float(1), row.float(2));
    if divisor == 0.0 {
        return Err(Error::DivisionByZero);
    }
    if !(factor / divisor).is_finite() {
        return Err(Error::overflow(&INTERVAL));
    }
    let fields = fields(row.interval(0));
    if divisor == 1.0 && factor.fract() == 0.0 {
        let [months, days, micros] =
            fields.map(|own| i128::from(own).saturating_mul(factor as i128));
        return interval(months, days, micros);
    }
    let [months, days, micros] = fields.map(|field| field as f64 * factor / divisor);
    let more_days = (months.fract() * 30e6).round() / 1e6;
    let more_micros = ((days.fract() + more_days.fract()) * MICROS_PER_DAY as f64).round() as i128;
    interval(
        months as i128,
        (days.trunc() + more_days.trunc()) as i128 + more_micros / MICROS_PER_DAY,
        (micros.round_ties_even() as i128).saturating_add(more_micros % MICROS_PER_DAY),
    )
}

/// `(later, earlier)`: field by field, borrowing the days of the earlier one's month.
pub fn age(row: &Row) -> Result<ScalarValue> {
    let (first, second) = (row.moment(0)?, row.moment(1)?);
    let (sign, later, earlier) =
        if first < second { (-1, second, first) } else { (1, first, second) };
    let month = |moment: NaiveDateTime| i128::from(moment.year()) * 12 + i128::from(moment.month());
    let micros = i128::from((later.time() - earlier.time()).num_microseconds().unwrap_or(0));
    let days = i128::from(later.day()) - i128::from(earlier.day()) - i128::from(micros < 0);
    let months = month(later) - month(earlier) - i128::from(days < 0);
    let days = if days < 0 { days + i128::from(earlier.num_days_in_month()) } else { days };
    interval(sign * months, sign * days, sign * micros.rem_euclid(MICROS_PER_DAY))
}
