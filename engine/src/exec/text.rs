//! Values as text, in PostgreSQL's forms: what a cast to TEXT gives and what a terminal prints.

use std::fmt::{Display, LowerExp};
use std::io::{self, Write};

use datafusion::arrow::array::{
    Array, AsArray, BinaryViewArray, BooleanArray, FixedSizeBinaryArray, ListArray, StringViewArray,
};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::{
    self as arrow, DataType, IntervalMonthDayNano, IntervalUnit, TimeUnit,
};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};

use crate::files::export::json;
use crate::plan::types::{self, DAYS, MICROS_PER_DAY};
use crate::{Error, Result, cpu};

/// Prints the values of one result column.
///
/// Booleans are `true` and `false`, timestamps `2024-02-29 13:05:00[.ffffff]`, and floats have
/// the fewest digits that read back as the same value.
pub struct TextColumn<'a> {
    data_type: &'a DataType,
    nulls: Option<NullBuffer>,
    values: Values<'a>,
}

enum Values<'a> {
    /// With the words for false and true.
    Bool(&'a BooleanArray, [&'static str; 2]),
    TinyInt(&'a [u8]),
    SmallInt(&'a [i16]),
    Int(&'a [i32]),
    BigInt(&'a [i64]),
    Numeric(&'a [i128], usize),
    Real(&'a [f32]),
    Double(&'a [f64]),
    Text(&'a StringViewArray),
    Date(&'a [i32]),
    Timestamp {
        micros: &'a [i64],
        is_zoned: bool,
    },
    Time(&'a [i64]),
    Interval(&'a [IntervalMonthDayNano]),
    Bytea(&'a BinaryViewArray),
    Uuid(&'a FixedSizeBinaryArray),
    List(&'a ListArray, Box<TextColumn<'a>>),
    Json(Box<json::Column<'a>>),
    Other(ArrayFormatter<'a>),
}

impl<'a> TextColumn<'a> {
    pub fn new(array: &'a dyn Array) -> Result<TextColumn<'a>> {
        const OPTIONS: FormatOptions = FormatOptions::new().with_null("NULL");
        macro_rules! values {
            ($primitive:ident) => {
                array.as_primitive::<arrow::$primitive>().values()
            };
        }
        let values = match array.data_type() {
            DataType::Boolean => Values::Bool(array.as_boolean(), ["false", "true"]),
            DataType::UInt8 => Values::TinyInt(values!(UInt8Type)),
            DataType::Int16 => Values::SmallInt(values!(Int16Type)),
            DataType::Int32 => Values::Int(values!(Int32Type)),
            DataType::Int64 => Values::BigInt(values!(Int64Type)),
            DataType::Decimal128(_, scale @ 0..=38) => {
                Values::Numeric(values!(Decimal128Type), *scale as usize)
            }
            DataType::Float32 => Values::Real(values!(Float32Type)),
            DataType::Float64 => Values::Double(values!(Float64Type)),
            DataType::Utf8View => Values::Text(array.as_string_view()),
            DataType::Date32 => Values::Date(values!(Date32Type)),
            DataType::Timestamp(TimeUnit::Microsecond, zone) => Values::Timestamp {
                micros: values!(TimestampMicrosecondType),
                is_zoned: zone.is_some(),
            },
            DataType::Time64(TimeUnit::Microsecond) => Values::Time(values!(Time64MicrosecondType)),
            DataType::Interval(IntervalUnit::MonthDayNano) => {
                Values::Interval(values!(IntervalMonthDayNanoType))
            }
            DataType::BinaryView => Values::Bytea(array.as_binary_view()),
            DataType::FixedSizeBinary(16) => Values::Uuid(array.as_fixed_size_binary()),
            nested @ (DataType::List(_) | DataType::Struct(_)) if types::is_json(nested) => {
                Values::Json(Box::new(json::Column::new(array)?))
            }
            DataType::List(_) => {
                let lists = array.as_list();
                Values::List(lists, Box::new(TextColumn::new(lists.values().as_ref())?))
            }
            _ => Values::Other(ArrayFormatter::try_new(array, &OPTIONS)?),
        };
        Ok(TextColumn { data_type: array.data_type(), nulls: array.logical_nulls(), values })
    }

    /// With `t` and `f`, as PostgreSQL sends them.
    pub fn with_short_booleans(mut self) -> TextColumn<'a> {
        self.values = match self.values {
            Values::Bool(values, _) => Values::Bool(values, ["f", "t"]),
            Values::List(lists, items) => {
                Values::List(lists, Box::new(items.with_short_booleans()))
            }
            other => other,
        };
        self
    }

    /// Appends the value in `row` to `out`. For a NULL it appends nothing and returns false.
    pub fn write(&self, row: usize, out: &mut String) -> Result<bool> {
        if self.is_null(row) {
            return Ok(false);
        }
        // SAFETY: `print` only appends, and only ASCII and whole `str`s.
        self.print(row, unsafe { out.as_mut_vec() }).map(|()| true)
    }

    #[inline]
    pub(crate) fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// The value itself, if it is text.
    #[inline]
    pub(crate) fn text(&self, row: usize) -> Option<&'a str> {
        if let Values::Text(texts) = self.values { Some(texts.value(row)) } else { None }
    }

    /// Appends a value that is not NULL, in UTF-8.
    pub fn print(&self, row: usize, out: &mut Vec<u8>) -> Result<()> {
        let printed = match &self.values {
            Values::Bool(values, words) => {
                out.write_all(words[usize::from(values.value(row))].as_bytes())
            }
            Values::TinyInt(values) => integer(values[row], out),
            Values::SmallInt(values) => integer(values[row], out),
            Values::Int(values) => integer(values[row], out),
            Values::BigInt(values) => integer(values[row], out),
            Values::Numeric(values, scale) => numeric(values[row], *scale, out),
            Values::Real(values) => float(values[row], out),
            Values::Double(values) => float(values[row], out),
            Values::Text(values) => out.write_all(values.value(row).as_bytes()),
            Values::Date(values) => date(values[row].into(), out),
            Values::Timestamp { micros, is_zoned } => timestamp(micros[row], *is_zoned, out),
            Values::Time(values) => clock(values[row], out),
            Values::Interval(values) => interval(values[row], out),
            Values::Bytea(values) => out.write_all(b"\\x").map(|()| hex(values.value(row), out)),
            Values::Uuid(values) => uuid(values.value(row), out),
            Values::List(lists, items) => {
                return items
                    .list(lists.offsets()[row] as usize..lists.offsets()[row + 1] as usize, out);
            }
            Values::Json(column) => return column.print(row, out),
            Values::Other(arrow) => out.write_all(arrow.value(row).try_to_string()?.as_bytes()),
        };
        printed.map_err(|_| Error::overflow(self.data_type))
    }

    fn list(&self, rows: std::ops::Range<usize>, out: &mut Vec<u8>) -> Result<()> {
        out.push(b'{');
        for row in rows.clone() {
            out.extend((row > rows.start).then_some(b','));
            let mut item = String::new();
            let is_special = |own: char| own.is_whitespace() || "{},\"\\".contains(own);
            if !self.write(row, &mut item)? {
                item += "NULL";
            } else if item.is_empty()
                || item.eq_ignore_ascii_case("null")
                || item.contains(is_special)
            {
                item = format!("\"{}\"", item.replace('\\', "\\\\").replace('"', "\\\""));
            }
            out.extend_from_slice(item.as_bytes());
        }
        out.push(b'}');
        Ok(())
    }
}

fn integer(value: impl itoa::Integer, out: &mut Vec<u8>) -> io::Result<()> {
    out.write_all(itoa::Buffer::new().format(value).as_bytes())
}

fn numeric(value: i128, scale: usize, out: &mut Vec<u8>) -> io::Result<()> {
    let mut buffer = itoa::Buffer::new();
    let digits = match u64::try_from(value.unsigned_abs()) {
        Ok(narrow) => buffer.format(narrow),
        Err(_) => buffer.format(value.unsigned_abs()),
    };
    let (whole, fraction) = digits.as_bytes().split_at(digits.len().saturating_sub(scale));
    out.extend((value < 0).then_some(b'-'));
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    out.extend((scale > 0).then_some(b'.'));
    out.extend(std::iter::repeat_n(b'0', scale - fraction.len()));
    out.write_all(fraction)
}

fn float<T>(value: T, out: &mut Vec<u8>) -> io::Result<()>
where
    T: Into<f64> + Copy + LowerExp + Display + serde::Serialize,
{
    let wide: f64 = value.into();
    if wide.is_infinite() {
        return out.write_all(if wide < 0.0 { b"-Infinity" } else { b"Infinity" });
    }
    if (1e-3..1e12).contains(&wide.abs()) {
        // Several times as fast as `Display`, and in this range it differs only by `.0`.
        serde_json::to_writer(&mut *out, &value)?;
        out.truncate(out.len() - if out.ends_with(b".0") { 2 } else { 0 });
        return Ok(());
    }
    if wide == 0.0 || wide.is_nan() || (0.99e-4..1e15).contains(&wide.abs()) {
        return write!(out, "{value}");
    }
    let scientific = format!("{value:e}");
    let (mantissa, exponent) = scientific.split_once('e').ok_or(io::ErrorKind::InvalidData)?;
    write!(out, "{mantissa}e{:+03}", exponent.parse::<i32>().map_err(io::Error::other)?)
}

/// The last `N` digits.
#[inline]
fn digits<const N: usize>(mut value: u32) -> [u8; N] {
    let mut digits = [b'0'; N];
    for digit in digits.iter_mut().rev() {
        *digit += (value % 10) as u8;
        value /= 10;
    }
    digits
}

fn date(days: i64, out: &mut Vec<u8>) -> io::Result<()> {
    if !DAYS.contains(days.into()) {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let (year, month, day) = cpu::civil(days as i32);
    let mut text = [b'-'; 10];
    text[..4].copy_from_slice(&digits::<4>(year));
    text[5..7].copy_from_slice(&digits::<2>(month));
    text[8..].copy_from_slice(&digits::<2>(day));
    out.write_all(&text)
}

fn timestamp(micros: i64, is_zoned: bool, out: &mut Vec<u8>) -> io::Result<()> {
    date(micros.div_euclid(MICROS_PER_DAY as i64), out)?;
    out.push(b' ');
    clock(micros.rem_euclid(MICROS_PER_DAY as i64), out)?;
    out.write_all(if is_zoned { b"+00" } else { b"" })
}

fn clock(micros: i64, out: &mut Vec<u8>) -> io::Result<()> {
    let (seconds, fraction) =
        (micros.unsigned_abs() / 1_000_000, micros.unsigned_abs() % 1_000_000);
    let (hours, in_hour) = (seconds / 3600, (seconds % 3600) as u32);
    out.extend((micros < 0).then_some(b'-'));
    if hours < 100 { out.write_all(&digits::<2>(hours as u32)) } else { integer(hours, out) }?;
    for part in [in_hour / 60, in_hour % 60] {
        out.push(b':');
        out.extend_from_slice(&digits::<2>(part));
    }
    if fraction > 0 {
        out.push(b'.');
        out.extend_from_slice(&digits::<6>(fraction as u32));
    }
    Ok(())
}

fn interval(value: IntervalMonthDayNano, out: &mut Vec<u8>) -> io::Result<()> {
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
    out.extend_from_slice(gap.as_bytes());
    if value.nanoseconds > 0 && (value.days < 0 || value.days == 0 && value.months < 0) {
        out.push(b'+');
    }
    clock(value.nanoseconds / 1000, out)
}

fn hex(bytes: &[u8], out: &mut Vec<u8>) {
    let digit = |value: u8| b"0123456789abcdef"[usize::from(value)];
    out.extend(bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]));
}

fn uuid(bytes: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    for group in [0..4, 4..6, 6..8, 8..10] {
        hex(&bytes[group], out);
        out.push(b'-');
    }
    hex(&bytes[10..], out);
    Ok(())
}
