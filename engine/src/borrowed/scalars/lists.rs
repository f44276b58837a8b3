//! Arrays, which Arrow calls lists. Their items count from 1.

use chrono::{Months, TimeDelta};
use datafusion::arrow::array::Array;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;

use super::{Row, bad_value, text_value};
use crate::{Error, Result};

/// A series that is made as an array is held in memory.
const MAX_SERIES_ITEMS: usize = 10_000_000;

/// `None` for a NULL.
fn items(list: &ScalarValue) -> Result<Option<Vec<ScalarValue>>> {
    let (ScalarValue::List(one), false) = (list, list.is_null()) else { return Ok(None) };
    let values = one.value(0);
    let items = (0..values.len()).map(|at| ScalarValue::try_from_array(&values, at));
    Ok(Some(items.collect::<Result<_, _>>()?))
}

fn list(row: &Row, items: Option<Vec<ScalarValue>>) -> Result<ScalarValue> {
    let (DataType::List(item), Some(items)) = (row.result, items) else {
        return Ok(ScalarValue::Null);
    };
    Ok(ScalarValue::List(ScalarValue::new_list_nullable(&items, item.data_type())))
}

pub fn list_of(row: &Row) -> Result<ScalarValue> {
    list(row, Some(row.args.clone()))
}

pub fn length(row: &Row) -> Result<ScalarValue> {
    let ScalarValue::List(one) = &row.args[0] else { return Ok(ScalarValue::Null) };
    Ok(one.value_length(0).into())
}

pub fn item(row: &Row) -> Result<ScalarValue> {
    let ScalarValue::List(one) = &row.args[0] else { return Ok(ScalarValue::Null) };
    let values = one.value(0);
    Ok(match usize::try_from(row.integer(1).saturating_sub(1)) {
        Ok(at) if at < values.len() => ScalarValue::try_from_array(&values, at)?,
        _ => ScalarValue::Null,
    })
}

/// `(list, first, last)`.
pub fn slice(row: &Row) -> Result<ScalarValue> {
    let kept = row.integer(1)..=row.integer(2);
    let numbered = (1..).zip(items(&row.args[0])?.unwrap_or_default());
    list(row, Some(numbered.filter(|(at, _)| kept.contains(at)).map(|(_, item)| item).collect()))
}

/// A NULL list adds nothing.
pub fn concat(row: &Row) -> Result<ScalarValue> {
    let both = [items(&row.args[0])?, items(&row.args[1])?].into_iter().flatten();
    list(row, both.reduce(|first, second| [first, second].concat()))
}

/// `(list, item)`, in which a NULL finds a NULL.
pub fn position(row: &Row) -> Result<ScalarValue> {
    let found = items(&row.args[0])?.and_then(|all| all.iter().position(|own| *own == row.args[1]));
    Ok(ScalarValue::Int32(found.map(|at| at as i32 + 1)))
}

/// `item = ANY(list)`, in three-valued logic.
pub fn has(row: &Row) -> Result<ScalarValue> {
    let wanted = &row.args[1];
    Ok(ScalarValue::Boolean(items(&row.args[0])?.and_then(|items| {
        let is_found = !wanted.is_null() && items.contains(wanted);
        let is_unknown = items.iter().any(|item| item.is_null() || wanted.is_null());
        (is_found || !is_unknown).then_some(is_found)
    })))
}

/// `(list, old [, new])`. Without a new item the old is removed.
pub fn replace(row: &Row) -> Result<ScalarValue> {
    let change = |item| if item == row.args[1] { row.args.get(2).cloned() } else { Some(item) };
    list(row, items(&row.args[0])?.map(|items| items.into_iter().filter_map(change).collect()))
}

/// `(texts, separator, what stands for a NULL)`.
pub fn join_texts(row: &Row) -> Result<ScalarValue> {
    let Some(items) = items(&row.args[0])?.filter(|_| !row.args[1].is_null()) else {
        return Ok(ScalarValue::Null);
    };
    let shown = items.iter().map(|item| if item.is_null() { &row.args[2] } else { item });
    let texts: Vec<&str> = shown.filter_map(|item| item.try_as_str().flatten()).collect();
    text_value(texts.join(row.text(1)))
}

/// `(text, separator)`.
pub fn split_text(row: &Row) -> Result<ScalarValue> {
    let parts: Vec<&str> = match (row.text(0), row.text(1)) {
        ("", _) => Vec::new(),
        (whole, "") => vec![whole],
        (whole, separator) => whole.split(separator).collect(),
    };
    list(row, Some(parts.into_iter().map(text_value).collect::<Result<_>>()?))
}

/// `(start, stop, step)`: exact numbers of one type, or two timestamps and an interval.
pub fn series(row: &Row) -> Result<ScalarValue> {
    let [start, stop, step] = &row.args[..] else { return Err(Error::internal("not a series")) };
    if row.args.iter().any(ScalarValue::is_null) {
        return Ok(ScalarValue::Null);
    }
    let after = |value: &ScalarValue| match value {
        ScalarValue::TimestampMicrosecond(micros, zone) => {
            let (moment, step) =
                (chrono::DateTime::from_timestamp_micros((*micros)?)?, row.interval(2));
            let months = Months::new(step.months.unsigned_abs());
            let moment = match step.months {
                ..0 => moment.checked_sub_months(months),
                _ => moment.checked_add_months(months),
            };
            let rest = TimeDelta::days(step.days.into()) + TimeDelta::nanoseconds(step.nanoseconds);
            let micros = moment?.checked_add_signed(rest)?.timestamp_micros();
            Some(ScalarValue::TimestampMicrosecond(Some(micros), zone.clone()))
        }
        ScalarValue::Decimal128(digits, precision, scale) => {
            let ScalarValue::Decimal128(Some(step), ..) = step else { return None };
            Some(ScalarValue::Decimal128(Some((*digits)?.checked_add(*step)?), *precision, *scale))
        }
        integer => integer.add_checked(step).ok(),
    };
    let rises = match after(start) {
        Some(next) if next == *start => {
            return Err(bad_value("the step of a series must not be 0"));
        }
        Some(next) => next > *start,
        None => *step > ScalarValue::new_zero(&step.data_type())?,
    };
    let values = std::iter::successors(Some(start.clone()), after);
    let values = values.take_while(|value| if rises { value <= stop } else { value >= stop });
    let values: Vec<_> = values.take(MAX_SERIES_ITEMS + 1).collect();
    if values.len() > MAX_SERIES_ITEMS {
        let what = "the length of a series whose ends are not whole constants";
        return Err(Error::PastLimit { what, limit: MAX_SERIES_ITEMS });
    }
    list(row, Some(values))
}
