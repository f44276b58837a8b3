//! Values as text, in PostgreSQL's forms: what a cast to TEXT gives and what a terminal prints.

use std::fmt::{LowerExp, Write};

use datafusion::arrow::array::{Array, AsArray};
use datafusion::arrow::datatypes::{
    DataType, Float32Type, Float64Type, IntervalMonthDayNano, IntervalMonthDayNanoType,
    IntervalUnit, Time64MicrosecondType, TimeUnit, TimestampMicrosecondType,
};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};

use crate::plan::types::MICROS_PER_DAY;
use crate::{Error, Result};

/// Prints the values of one result column.
///
/// Booleans are `true` and `false`, timestamps `2024-02-29 13:05:00[.ffffff]`, and floats have
/// the fewest digits that read back as the same value.
pub struct TextColumn<'a> {
    array: &'a dyn Array,
    arrow: ArrayFormatter<'a>,
}

impl<'a> TextColumn<'a> {
    pub fn new(array: &'a dyn Array) -> Result<TextColumn<'a>> {
        const OPTIONS: FormatOptions = FormatOptions::new().with_null("NULL");
        Ok(TextColumn { array, arrow: ArrayFormatter::try_new(array, &OPTIONS)? })
    }

    /// Appends the value in `row` to `out`. For a NULL it appends nothing and returns false.
    pub fn write(&self, row: usize, out: &mut String) -> Result<bool> {
        let array = self.array;
        if array.data_type().is_null() || array.is_null(row) {
            return Ok(false);
        }
        let written = match array.data_type() {
            DataType::Float32 => float(array.as_primitive::<Float32Type>().value(row), out),
            DataType::Float64 => float(array.as_primitive::<Float64Type>().value(row), out),
            DataType::Timestamp(TimeUnit::Microsecond, zone) => timestamp(
                array.as_primitive::<TimestampMicrosecondType>().value(row),
                zone.is_some(),
                out,
            ),
            DataType::Time64(TimeUnit::Microsecond) => {
                clock(array.as_primitive::<Time64MicrosecondType>().value(row), out)
            }
            DataType::Interval(IntervalUnit::MonthDayNano) => {
                interval(array.as_primitive::<IntervalMonthDayNanoType>().value(row), out)
            }
            DataType::FixedSizeBinary(16) => uuid(array.as_fixed_size_binary().value(row), out),
            DataType::List(_) => return list(&array.as_list::<i32>().value(row), out),
            other => {
                if *other == DataType::BinaryView {
                    out.push_str("\\x");
                }
                Ok(self.arrow.value(row).write(out)?)
            }
        };
        written.map(|()| true).map_err(|_| Error::overflow(array.data_type()))
    }
}

fn list(items: &dyn Array, out: &mut String) -> Result<bool> {
    let (column, is_nested) = (TextColumn::new(items)?, items.data_type().is_nested());
    out.push('{');
    for at in 0..items.len() {
        out.push_str(if at > 0 { "," } else { "" });
        let mut item = String::new();
        let is_special = |own: char| own.is_whitespace() || "{},\"\\".contains(own);
        if !column.write(at, &mut item)? {
            item += "NULL";
        } else if !is_nested
            && (item.is_empty() || item.eq_ignore_ascii_case("null") || item.contains(is_special))
        {
            item = format!("\"{}\"", item.replace('\\', "\\\\").replace('"', "\\\""));
        }
        out.push_str(&item);
    }
    out.push('}');
    Ok(true)
}

fn float<T: Into<f64> + Copy + LowerExp + std::fmt::Display>(
    value: T,
    out: &mut String,
) -> std::fmt::Result {
    let wide: f64 = value.into();
    if wide.is_infinite() {
        return out.write_str(if wide < 0.0 { "-Infinity" } else { "Infinity" });
    }
    if wide == 0.0 || wide.is_nan() || (0.99e-4..1e15).contains(&wide.abs()) {
        return write!(out, "{value}");
    }
    let scientific = format!("{value:e}");
    let (mantissa, exponent) = scientific.split_once('e').ok_or(std::fmt::Error)?;
    write!(out, "{mantissa}e{:+03}", exponent.parse::<i32>().map_err(|_| std::fmt::Error)?)
}

fn timestamp(micros: i64, is_zoned: bool, out: &mut String) -> std::fmt::Result {
    let moment = chrono::DateTime::from_timestamp_micros(micros).ok_or(std::fmt::Error)?;
    write!(out, "{} ", moment.date_naive())?;
    clock(micros.rem_euclid(MICROS_PER_DAY as i64), out)?;
    out.write_str(if is_zoned { "+00" } else { "" })
}

fn clock(micros: i64, out: &mut String) -> std::fmt::Result {
    let (seconds, fraction) =
        (micros.unsigned_abs() / 1_000_000, micros.unsigned_abs() % 1_000_000);
    let sign = if micros < 0 { "-" } else { "" };
    write!(out, "{sign}{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)?;
    if fraction == 0 { Ok(()) } else { write!(out, ".{fraction:06}") }
}

fn interval(value: IntervalMonthDayNano, out: &mut String) -> std::fmt::Result {
    let mut gap = "";
    for (count, unit) in
        [(value.months / 12, "year"), (value.months % 12, "mon"), (value.days, "day")]
    {
        if count != 0 {
            write!(out, "{gap}{count} {unit}{}", if count == 1 { "" } else { "s" })?;
            gap = " ";
        }
    }
    if value.nanoseconds == 0 && !gap.is_empty() {
        return Ok(());
    }
    out.write_str(gap)?;
    if value.nanoseconds > 0 && (value.days < 0 || value.days == 0 && value.months < 0) {
        out.write_str("+")?;
    }
    clock(value.nanoseconds / 1000, out)
}

fn uuid(bytes: &[u8], out: &mut String) -> std::fmt::Result {
    bytes.iter().enumerate().try_for_each(|(index, byte)| {
        write!(out, "{}{byte:02x}", if matches!(index, 4 | 6 | 8 | 10) { "-" } else { "" })
    })
}
