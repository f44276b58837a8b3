//! Rows as the protocol's messages. Text is the engine's own printing; binary is PostgreSQL's `send`.

use std::cell::Cell;

use penstock::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use penstock::arrow::buffer::NullBuffer;
use penstock::arrow::datatypes::{self as arrow, DataType, IntervalUnit, Schema, TimeUnit};
use penstock::postgres::type_of;
use penstock::{CsvLines, CsvPrinter, TextColumn};
use pgwire::messages::copy::MESSAGE_TYPE_BYTE_COPY_DATA as COPY_DATA;
use pgwire::messages::data::{
    FieldDescription, MESSAGE_TYPE_BYTE_DATA_ROW as DATA_ROW, RowDescription,
};

use super::decode::{JSON, TEXT};
use super::failure::{Failure, Result, code, without_nul};
use super::outbox::Outbox;

/// PostgreSQL counts from 2000, and Arrow from 1970.
pub const EPOCH_DAYS: i32 = 10_957;
pub const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * 86_400_000_000;
pub const NUMERIC_NEGATIVE: u16 = 0x4000;

/// Which values are binary: none, all alike, or each as it says.
#[derive(Clone, Default)]
pub struct Formats(Vec<bool>);

impl Formats {
    pub fn new(codes: &[i16]) -> Result<Formats> {
        let is_binary = |own: &i16| match own {
            0 | 1 => Ok(*own == 1),
            _ => Err(Failure::new(code::PROTOCOL_VIOLATION, format!("there is no format {own}"))),
        };
        codes.iter().map(is_binary).collect::<Result<_>>().map(Formats)
    }

    pub fn all(is_binary: bool) -> Formats {
        Formats(vec![is_binary])
    }

    pub fn for_count(&self, count: usize) -> Result<Vec<bool>> {
        let given = self.0.len();
        match self.0[..] {
            _ if count > u16::MAX.into() => {
                Err(Failure::new(code::PROGRAM_LIMIT_EXCEEDED, "a row can have 65,535 columns"))
            }
            [] => Ok(vec![false; count]),
            [is_binary] => Ok(vec![is_binary; count]),
            _ if given == count => Ok(self.0.clone()),
            _ => {
                let message = format!("{given} formats are given for {count} values");
                Err(Failure::new(code::PROTOCOL_VIOLATION, message))
            }
        }
    }
}

pub fn row_description(columns: &Schema, formats: &Formats) -> Result<RowDescription> {
    let fields = columns.fields().iter().zip(formats.for_count(columns.fields().len())?);
    let describe = |(field, is_binary): (&arrow::FieldRef, bool)| {
        let (name, own) = (without_nul(field.name()), type_of(field.data_type()));
        FieldDescription::new(name, 0, 0, own.oid, own.size, own.modifier, is_binary.into())
    };
    Ok(RowDescription::new(fields.map(describe).collect()))
}

pub enum Style<'a> {
    /// For each column, whether it is binary.
    Rows(Vec<bool>),
    CopyText(&'a CsvPrinter),
    /// With what has yet to go before the first row.
    CopyBinary(Cell<Vec<u8>>),
}

/// Makes a message of each row of one batch.
pub enum Encoder<'a> {
    Row(Vec<Column<'a>>),
    Tuple(&'a Cell<Vec<u8>>, Vec<Column<'a>>),
    Lines(CsvLines<'a>),
}

impl<'a> Encoder<'a> {
    pub fn new(batch: &'a RecordBatch, style: &'a Style) -> Result<Encoder<'a>> {
        let columns = |is_binary: &dyn Fn(usize) -> bool| {
            let column = |(at, array)| Column::new(array, is_binary(at));
            batch.columns().iter().enumerate().map(column).collect::<Result<_>>()
        };
        Ok(match style {
            Style::Rows(formats) => Encoder::Row(columns(&|at| formats[at])?),
            Style::CopyBinary(start) => Encoder::Tuple(start, columns(&|_| true)?),
            Style::CopyText(printer) => Encoder::Lines(printer.lines(batch)?),
        })
    }

    #[inline]
    pub fn push(&self, row: usize, outbox: &mut Outbox) -> Result<()> {
        let values = |columns: &[Column], out: &mut Vec<u8>| {
            out.extend_from_slice(&(columns.len() as u16).to_be_bytes());
            Ok(columns.iter().try_for_each(|column| column.write(row, out))?)
        };
        match self {
            Encoder::Row(columns) => outbox.frame(DATA_ROW, |out| values(columns, out)),
            Encoder::Lines(lines) => outbox.frame(COPY_DATA, |out| Ok(lines.print(row, out)?)),
            Encoder::Tuple(start, columns) => outbox.frame(COPY_DATA, |out| {
                out.extend(start.take());
                values(columns, out)
            }),
        }
    }
}

/// Appends the value of a row that is not NULL.
type Writer<'a> = Box<dyn Fn(usize, &mut Vec<u8>) -> penstock::Result<()> + 'a>;

pub struct Column<'a> {
    nulls: Option<NullBuffer>,
    value: Writer<'a>,
}

impl<'a> Column<'a> {
    fn new(array: &'a ArrayRef, is_binary: bool) -> Result<Column<'a>> {
        // Text is the same in both formats.
        let value = if is_binary && ![TEXT, JSON].contains(&type_of(array.data_type()).oid) {
            binary(array)?
        } else {
            let column = TextColumn::new(array.as_ref())?.with_short_booleans();
            Box::new(move |row, out: &mut Vec<u8>| column.print(row, out))
        };
        Ok(Column { nulls: array.logical_nulls(), value })
    }

    /// Appends a value after its length, which is -1 for NULL.
    #[inline]
    fn write(&self, row: usize, out: &mut Vec<u8>) -> penstock::Result<()> {
        out.extend_from_slice(&(-1_i32).to_be_bytes());
        if self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
            let start = out.len();
            (self.value)(row, out)?;
            // A value too long for this makes its message too long.
            let length = (out.len() - start) as u32;
            out[start - 4..start].copy_from_slice(&length.to_be_bytes());
        }
        Ok(())
    }
}

fn binary(array: &ArrayRef) -> Result<Writer<'_>> {
    fn each<'a>(write: impl Fn(usize, &mut Vec<u8>) + 'a) -> Writer<'a> {
        Box::new(move |row, out| {
            write(row, out);
            Ok(())
        })
    }
    macro_rules! fixed {
        ($primitive:ident, $wire:expr) => {{
            let values = array.as_primitive::<arrow::$primitive>().values();
            each(move |row, out| out.extend_from_slice(&$wire(values[row]).to_be_bytes()))
        }};
    }
    use std::convert::identity;
    Ok(match array.data_type() {
        DataType::Boolean => {
            let values = array.as_boolean();
            each(|row, out| out.push(values.value(row).into()))
        }
        DataType::UInt8 => fixed!(UInt8Type, i16::from),
        DataType::Int16 => fixed!(Int16Type, identity),
        DataType::Int32 => fixed!(Int32Type, identity),
        DataType::Int64 => fixed!(Int64Type, identity),
        DataType::Float32 => fixed!(Float32Type, identity),
        DataType::Float64 => fixed!(Float64Type, identity),
        DataType::Date32 => fixed!(Date32Type, |days: i32| days.saturating_sub(EPOCH_DAYS)),
        DataType::Time64(TimeUnit::Microsecond) => fixed!(Time64MicrosecondType, identity),
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            fixed!(TimestampMicrosecondType, |micros: i64| micros.saturating_sub(EPOCH_MICROS))
        }
        DataType::Interval(IntervalUnit::MonthDayNano) => {
            let values = array.as_primitive::<arrow::IntervalMonthDayNanoType>().values();
            each(|row, out| {
                out.extend_from_slice(&(values[row].nanoseconds / 1000).to_be_bytes());
                out.extend_from_slice(&values[row].days.to_be_bytes());
                out.extend_from_slice(&values[row].months.to_be_bytes());
            })
        }
        &DataType::Decimal128(_, scale @ 0..=38) => {
            let values = array.as_primitive::<arrow::Decimal128Type>().values();
            each(move |row, out| numeric(values[row], scale as u16, out))
        }
        DataType::BinaryView => {
            let values = array.as_binary_view();
            each(|row, out| out.extend_from_slice(values.value(row)))
        }
        DataType::FixedSizeBinary(_) => {
            let values = array.as_fixed_size_binary();
            each(|row, out| out.extend_from_slice(values.value(row)))
        }
        DataType::List(item) => {
            let (lists, oid) = (array.as_list::<i32>(), type_of(item.data_type()).oid);
            let items = Column::new(lists.values(), true)?;
            Box::new(move |row, out| {
                let mut rows = lists.offsets()[row] as usize..lists.offsets()[row + 1] as usize;
                let has_null = rows.clone().any(|row| lists.values().is_null(row));
                // Dimensions, and for each its length and first index. An empty array has none.
                let header =
                    [(!rows.is_empty()).into(), has_null.into(), oid, rows.len() as u32, 1];
                let header = &header[..if rows.is_empty() { 3 } else { 5 }];
                out.extend(header.iter().flat_map(|word| word.to_be_bytes()));
                rows.try_for_each(|row| items.write(row, out))
            })
        }
        other => {
            let message = format!("{other} has no binary format; ask for text, or cast it");
            return Err(Failure::new(code::FEATURE_NOT_SUPPORTED, message));
        }
    })
}

/// Digits of base 10,000, which meet the decimal point, without the zeros at either end.
fn numeric(value: i128, scale: u16, out: &mut Vec<u8>) {
    let (mut digits, mut count, mut rest) = ([0_u16; 11], 0, value.unsigned_abs());
    let mut unit = [10_000, 10, 100, 1000][usize::from(scale % 4)];
    while rest > 0 {
        let digit;
        (rest, digit) = match u64::try_from(rest) {
            Ok(narrow) => ((narrow / unit).into(), narrow % unit),
            Err(_) => (rest / u128::from(unit), (rest % u128::from(unit)) as u64),
        };
        digits[count] = (digit * (10_000 / unit)) as u16;
        (count, unit) = (count + 1, 10_000);
    }
    let weight = if value == 0 { 0 } else { count as i16 - 1 - scale.div_ceil(4) as i16 };
    let digits = &digits[digits.iter().take(count).take_while(|digit| **digit == 0).count()..count];
    let sign = if value < 0 { NUMERIC_NEGATIVE } else { 0 };
    for word in [digits.len() as u16, weight as u16, sign, scale].iter().chain(digits.iter().rev())
    {
        out.extend_from_slice(&word.to_be_bytes());
    }
}
