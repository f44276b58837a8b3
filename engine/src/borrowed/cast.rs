//! The casts that are not integer arithmetic. Arrow does those for which it has SQL's meaning.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewArray, Decimal128Array, FixedSizeBinaryArray, ListArray,
    ListBuilder, StringViewArray, StringViewBuilder, new_null_array,
};
use datafusion::arrow::compute::concat;
use datafusion::arrow::compute::kernels::cast_utils::string_to_datetime;
use datafusion::arrow::datatypes::{
    DataType, DurationMicrosecondType, Float64Type, Int64Type, IntervalMonthDayNano,
    IntervalMonthDayNanoType, TimeUnit,
};

use super::moments;
use crate::exec::carrier::{self, strict_cast};
use crate::exec::text::TextColumn;
use crate::plan::Class;
use crate::plan::types::{self, MICROS_PER_DAY};
use crate::{Error, Result};

/// `lenient` gives NULL for each value that would be an error.
pub fn cast(array: &ArrayRef, to: &DataType, lenient: bool) -> Result<ArrayRef> {
    let checked = |array: &ArrayRef| {
        let result = strict(array, to)?;
        carrier::check_limit(&result).map(|()| result)
    };
    match checked(array) {
        Err(_) if lenient && array.len() == 1 => Ok(new_null_array(to, 1)),
        Err(_) if lenient && array.len() > 1 => {
            let half = array.len() / 2;
            let first = cast(&array.slice(0, half), to, true)?;
            let second = cast(&array.slice(half, array.len() - half), to, true)?;
            Ok(concat(&[&first, &second])?)
        }
        result => result,
    }
}

fn strict(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    use DataType::{Duration, Time64, Timestamp};
    use TimeUnit::{Microsecond, Nanosecond};
    let from = array.data_type();
    match (from, to) {
        _ if from == to => Ok(array.clone()),
        _ if types::is_text(to)
            && !types::is_text(from)
            && types::canonical(from) != types::TEXT =>
        {
            strict_cast(&to_text(array)?, to)
        }
        _ if types::is_text(from) && !types::is_text(to) => {
            from_text(strict_cast(array, &types::TEXT)?.as_string_view(), to)
        }
        (_, DataType::List(item)) if let Some(own) = types::item_of(from) => {
            let lists = strict_cast(array, &DataType::new_list(own.clone(), true))?;
            let lists = lists.as_list::<i32>();
            let items = cast(lists.values(), item.data_type(), false)?;
            let (offsets, nulls) = (lists.offsets().clone(), lists.nulls().cloned());
            Ok(Arc::new(ListArray::try_new(item.clone(), offsets, items, nulls)?))
        }
        _ if from.is_floating() && types::digits(to).is_some() => from_float(array, to),
        (Timestamp(Nanosecond, _), Timestamp(Microsecond, _))
        | (Duration(Nanosecond), Duration(Microsecond))
        | (Time64(Nanosecond), Time64(Microsecond)) => {
            let nanos = strict_cast(array, &DataType::Int64)?;
            let rounded =
                |nanos: i64| nanos.div_euclid(1000) + i64::from(nanos.rem_euclid(1000) >= 500);
            let micros: ArrayRef =
                Arc::new(nanos.as_primitive::<Int64Type>().unary::<_, Int64Type>(rounded));
            carrier::to_sql(&micros, to)
        }
        (Duration(_), DataType::Interval(_)) => {
            let per_day = MICROS_PER_DAY as i64;
            let micros = strict(array, &Duration(Microsecond))?;
            let split = |micros: i64| {
                IntervalMonthDayNano::new(0, (micros / per_day) as i32, micros % per_day * 1000)
            };
            Ok(Arc::new(
                micros
                    .as_primitive::<DurationMicrosecondType>()
                    .unary::<_, IntervalMonthDayNanoType>(split),
            ))
        }
        _ => strict_cast(array, to),
    }
}

fn to_text(array: &ArrayRef) -> Result<StringViewArray> {
    let column = TextColumn::new(array.as_ref())?;
    let (mut texts, mut text) = (StringViewBuilder::with_capacity(array.len()), String::new());
    for row in 0..array.len() {
        text.clear();
        let is_valid = column.write(row, &mut text)?;
        texts.append_option(is_valid.then_some(&text));
    }
    Ok(texts.finish())
}

fn from_text<'a>(texts: &'a StringViewArray, to: &DataType) -> Result<ArrayRef> {
    let invalid = |text: &str| Error::BadValue {
        message: format!("'{text}' is not a valid {}", types::name(to)),
    };
    if let Some((_, scale)) = types::digits(to) {
        let number = |text: &str| {
            let is_whole = || !text.contains(['.', 'e', 'E']);
            let parsed =
                parse_decimal(text.trim(), scale).filter(|_| !to.is_integer() || is_whole());
            parsed.ok_or_else(|| invalid(text))
        };
        return exact_array(texts.iter().map(|text| text.map(number).transpose()), to);
    }
    if matches!(to, DataType::Date32 | DataType::Timestamp(..) | DataType::Time64(_)) {
        let read = |text: &str| read_moment(text.trim(), to).ok_or_else(|| invalid(text));
        return exact_array(texts.iter().map(|text| text.map(read).transpose()), to);
    }
    let bytes = |parse: &dyn Fn(&str) -> Option<Vec<u8>>| -> Result<Vec<Option<Vec<u8>>>> {
        texts
            .iter()
            .map(|text| text.map(|text| parse(text).ok_or_else(|| invalid(text))).transpose())
            .collect()
    };
    Ok(match to {
        DataType::List(_) => {
            let mut lists = ListBuilder::new(StringViewBuilder::new());
            for text in texts {
                lists.append_option(text.map(array_items).transpose()?);
            }
            strict(&(Arc::new(lists.finish()) as ArrayRef), to)?
        }
        DataType::BinaryView => {
            let parse = |text: &str| text.strip_prefix("\\x").map_or(Some(text.into()), parse_hex);
            Arc::new(BinaryViewArray::from_iter(bytes(&parse)?))
        }
        DataType::FixedSizeBinary(16) => {
            let parse =
                |text: &str| parse_hex(&text.replace('-', "")).filter(|uuid| uuid.len() == 16);
            Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(
                bytes(&parse)?.into_iter(),
                16,
            )?)
        }
        _ => {
            let tidy = |text: &'a str| match text.trim() {
                interval if *to == types::INTERVAL => {
                    Cow::from(moments::interval_in_words(interval))
                }
                other => Cow::from(other),
            };
            let trimmed: StringViewArray = texts.iter().map(|text| text.map(tidy)).collect();
            strict_cast(&trimmed, to).map_err(|error| {
                let fails = |row: &usize| strict_cast(&trimmed.slice(*row, 1), to).is_err();
                (0..texts.len()).find(fails).map_or(error, |row| invalid(texts.value(row)))
            })?
        }
    })
}

/// As in PostgreSQL, only a type with a zone heeds the one that is written.
pub fn read_moment(text: &str, to: &DataType) -> Option<i128> {
    let moment = moments::moment(text);
    let micros = match to {
        DataType::Date32 => moment?.days.into(),
        DataType::Time64(_) => {
            moments::clock(text).map(|own| own.0).or(moment.map(|own| own.micros))?
        }
        DataType::Timestamp(_, None) => moment?.local_micros(),
        _ if let Some(moment) = moment => moment.local_micros() - moment.zone_micros,
        // Arrow knows the zones that have names.
        _ => string_to_datetime(&chrono::Utc, text).ok()?.timestamp_micros(),
    };
    Some(micros.into())
}

fn from_float(floats: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let scale = types::digits(to).map_or(0, |(_, scale)| scale);
    let is_real = *floats.data_type() == DataType::Float32;
    let convert = |float: f64| match float {
        _ if !float.is_finite() => Err(Error::overflow(to)),
        // As in PostgreSQL: ties go to the even integer, but a NUMERIC is rounded from the digits
        // that the float prints as.
        _ if to.is_integer() => Ok(float.round_ties_even() as i128),
        _ => {
            let printed =
                if is_real { format!("{:e}", float as f32) } else { format!("{float:e}") };
            parse_decimal(&printed, scale).ok_or_else(|| Error::overflow(to))
        }
    };
    let doubles = strict_cast(floats, &DataType::Float64)?;
    exact_array(
        doubles.as_primitive::<Float64Type>().iter().map(|float| float.map(convert).transpose()),
        to,
    )
}

fn exact_array(
    values: impl Iterator<Item = Result<Option<i128>>>,
    to: &DataType,
) -> Result<ArrayRef> {
    let values: Decimal128Array = values.collect::<Result<_>>()?;
    if values
        .iter()
        .flatten()
        .any(|value| types::limit(to).is_some_and(|limit| !limit.contains(value)))
    {
        return Err(Error::overflow(to));
    }
    let values: ArrayRef = Arc::new(values.with_data_type(Class::I128.carrier(to)));
    carrier::to_sql(&values, to)
}

/// The number that `text` spells, times ten to the `scale`, rounded half away from zero. One too
/// large for 128 bits saturates, which puts it past every type's limit.
pub fn parse_decimal(text: &str, scale: i8) -> Option<i128> {
    let (is_negative, unsigned) = match text.strip_prefix('-') {
        Some(unsigned) => (true, unsigned),
        None => (false, text.strip_prefix('+').unwrap_or(text)),
    };
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let mut digits = whole.bytes().chain(fraction.bytes());
    if whole.len() + fraction.len() == 0 || !digits.clone().all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    let kept = whole.len() as i64 + i64::from(exponent.parse::<i16>().ok()?) + i64::from(scale);
    let mut magnitude: i128 = 0;
    for _ in 0..kept {
        let digit = digits.next().map_or(0, |digit| digit - b'0');
        magnitude = magnitude.saturating_mul(10).saturating_add(digit.into());
    }
    let rounds_up = kept >= 0 && digits.next().is_some_and(|digit| digit >= b'5');
    magnitude = magnitude.saturating_add(rounds_up.into());
    Some(if is_negative { -magnitude } else { magnitude })
}

fn parse_hex(text: &str) -> Option<Vec<u8>> {
    let (pairs, []) = text.as_bytes().as_chunks::<2>() else { return None };
    let digit = |digit: u8| char::from(digit).to_digit(16);
    pairs.iter().map(|&[high, low]| Some((digit(high)? << 4 | digit(low)?) as u8)).collect()
}

/// The items of `{1, "a,b", NULL}`.
pub fn array_items(written: &str) -> Result<Vec<Option<String>>> {
    parse_items(written).ok_or_else(|| Error::BadValue {
        message: format!("'{written}' is not an array of one dimension, such as '{{1,2}}'"),
    })
}

fn parse_items(written: &str) -> Option<Vec<Option<String>>> {
    let inner = written.trim().strip_prefix('{')?.strip_suffix('}')?.trim();
    let mut chars = inner.chars().peekable();
    let mut items = Vec::new();
    while !inner.is_empty() {
        while chars.next_if(|next| next.is_whitespace()).is_some() {}
        let is_quoted = chars.next_if_eq(&'"').is_some();
        let mut item = String::new();
        while let Some(next) = chars.next_if(|next| *next != if is_quoted { '"' } else { ',' }) {
            match next {
                '{' | '}' | '"' if !is_quoted => return None,
                '\\' => item.push(chars.next()?),
                _ => item.push(next),
            }
        }
        items.push(match item.trim_end() {
            _ if is_quoted => chars.next().map(|_| Some(item.clone()))?,
            "" => return None,
            null if null.eq_ignore_ascii_case("null") => None,
            bare => Some(bare.to_owned()),
        });
        match chars.find(|next| !next.is_whitespace()) {
            None => break,
            Some(',') => {}
            Some(_) => return None,
        }
    }
    Some(items)
}
