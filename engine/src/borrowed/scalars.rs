//! Scalar functions of our own that work value by value, for the library.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, AsArray, Int64Array, IntervalMonthDayNanoArray, StringViewBuilder,
};
use datafusion::arrow::datatypes::{
    DataType, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType,
};
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};
use regex::{Regex, RegexBuilder};

use crate::plan::types::{INTERVAL, MICROS_PER_DAY, TEXT};
use crate::{Error, Result};

pub fn all() -> [Arc<ScalarUDF>; 4] {
    let function = |name, args, result, body: fn(&[ArrayRef]) -> Result<ArrayRef>| {
        let invoke =
            move |args: &[ColumnarValue]| Ok(body(&ColumnarValue::values_to_arrays(args)?)?.into());
        Arc::new(create_udf(name, args, result, Volatility::Immutable, Arc::new(invoke)))
    };
    [
        function("justify_interval", vec![INTERVAL], INTERVAL, justify_interval),
        function("repeat_interval", vec![INTERVAL, DataType::Int64], INTERVAL, repeat_interval),
        function("crc64", vec![TEXT], DataType::Int64, crc64),
        function("nth_match", vec![TEXT, TEXT, DataType::Int64, DataType::Int64], TEXT, nth_match),
    ]
}

fn interval(months: i128, days: i128, nanos: i128) -> Result<IntervalMonthDayNano> {
    match (months.try_into(), days.try_into(), nanos.try_into()) {
        (Ok(months), Ok(days), Ok(nanos)) => Ok(IntervalMonthDayNano::new(months, days, nanos)),
        _ => Err(Error::overflow(&INTERVAL)),
    }
}

/// Carries hours into days, and days into months of 30, so that all fields have one sign.
fn justify_interval(args: &[ArrayRef]) -> Result<ArrayRef> {
    const DAY: i128 = MICROS_PER_DAY * 1000;
    let justify = |value: IntervalMonthDayNano| {
        let nanos = (i128::from(value.months) * 30 + i128::from(value.days)) * DAY
            + i128::from(value.nanoseconds);
        interval(nanos / DAY / 30, nanos / DAY % 30, nanos % DAY)
    };
    Ok(Arc::new(
        args[0]
            .as_primitive::<IntervalMonthDayNanoType>()
            .try_unary::<_, IntervalMonthDayNanoType, _>(justify)?,
    ))
}

fn repeat_interval(args: &[ArrayRef]) -> Result<ArrayRef> {
    let repeat = |(value, count): (IntervalMonthDayNano, i64)| {
        let times = |field: i64| i128::from(field) * i128::from(count);
        interval(times(value.months.into()), times(value.days.into()), times(value.nanoseconds))
    };
    let rows = args[0]
        .as_primitive::<IntervalMonthDayNanoType>()
        .iter()
        .zip(args[1].as_primitive::<Int64Type>());
    let repeated = rows.map(|(value, count)| value.zip(count).map(repeat).transpose());
    Ok(Arc::new(repeated.collect::<Result<IntervalMonthDayNanoArray>>()?))
}

/// SQream's: the reflected Jones polynomial, from a register of 1, with no final inversion.
fn crc64(args: &[ArrayRef]) -> Result<ArrayRef> {
    static TABLE: std::sync::LazyLock<[u64; 256]> = std::sync::LazyLock::new(|| {
        let shift = |register: u64, _| register >> 1 ^ ((register & 1) * 0x95AC_9329_AC4B_C9B5);
        std::array::from_fn(|byte| (0..8).fold(byte as u64, shift))
    });
    let hash = |text: &str| {
        text.bytes().fold(1, |register: u64, byte| {
            TABLE[usize::from(register as u8 ^ byte)] ^ register >> 8
        })
    };
    let hashes = args[0].as_string_view().iter().map(|text| text.map(|text| hash(text) as i64));
    Ok(Arc::new(hashes.collect::<Int64Array>()))
}

/// `(text, pattern, start, n)`: the n-th match from that character on, or NULL.
fn nth_match(args: &[ArrayRef]) -> Result<ArrayRef> {
    let texts = args[0].as_string_view().iter().zip(args[1].as_string_view());
    let counts =
        args[2].as_primitive::<Int64Type>().iter().zip(args[3].as_primitive::<Int64Type>());
    let (mut matches, mut compiled) = (StringViewBuilder::new(), None::<Regex>);
    for row in texts.zip(counts) {
        let ((Some(text), Some(pattern)), (Some(start), Some(nth))) = row else {
            matches.append_null();
            continue;
        };
        if start < 1 || nth < 1 {
            return Err(Error::BadValue {
                message: "REGEXP_SUBSTR counts characters and matches from 1".to_owned(),
            });
        }
        let regex = match compiled.take().filter(|known| known.as_str() == pattern) {
            Some(known) => known,
            None => RegexBuilder::new(pattern)
                .dot_matches_new_line(true)
                .build()
                .map_err(|error| Error::BadValue { message: error.to_string() })?,
        };
        let rest =
            text.char_indices().nth(start as usize - 1).map_or("", |(offset, _)| &text[offset..]);
        matches.append_option(
            compiled
                .insert(regex)
                .find_iter(rest)
                .nth(nth as usize - 1)
                .map(|found| found.as_str()),
        );
    }
    Ok(Arc::new(matches.finish()))
}
