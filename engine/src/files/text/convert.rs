//! A column's texts as an array of its type. Each value that does not fit is NULL, and is reported.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, BooleanArray, NullBufferBuilder, PrimitiveArray, StringViewBuilder,
};
use datafusion::arrow::datatypes::{self as arrow, ArrowPrimitiveType, DataType};

use super::infer::{self, Evidence};
use super::source::Fault;
use super::spellings::{self, Number, Triple};
use crate::Result;
use crate::borrowed::cast;
use crate::files::constraints;
use crate::files::rejects::shown;
use crate::plan::files::{DateOrder, FileColumn, Spelling};
use crate::plan::types;

/// A value that does not fit.
pub struct Misfit {
    pub row: usize,
    pub cause: String,
    pub fault: Fault,
}

/// What is wrong with a value, in words that follow it.
type Wrong = (Fault, String);

pub struct Converter<'a> {
    pub column: &'a FileColumn,
    /// Whether its type was inferred without these values, so that none may lose a digit to it.
    pub is_guessed: bool,
    pub misfits: Vec<Misfit>,
}

impl Converter<'_> {
    pub fn array<'t>(
        &mut self,
        texts: impl ExactSizeIterator<Item = Option<Cow<'t, str>>>,
    ) -> Result<ArrayRef> {
        let column = self.column;
        let point = if column.spelling.has_decimal_comma == Some(true) { b',' } else { b'.' };
        let scale = types::digits(&column.data_type).map_or(0, |(_, scale)| scale as usize);
        let number = move |text: &[u8]| spellings::simple_decimal(text, scale, point);
        let date = |text: &[u8]| spellings::simple_date(text).map(i64::from);
        let values = match column.data_type {
            DataType::Utf8View => text_array(texts),
            DataType::UInt8 => self.exact::<arrow::UInt8Type>(texts, number, |value| value as u8),
            DataType::Int16 => self.exact::<arrow::Int16Type>(texts, number, |value| value as i16),
            DataType::Int32 => self.exact::<arrow::Int32Type>(texts, number, |value| value as i32),
            DataType::Int64 => self.exact::<arrow::Int64Type>(texts, number, |value| value as i64),
            DataType::Decimal128(..) => {
                self.exact::<arrow::Decimal128Type>(texts, number, |value| value)
            }
            DataType::Date32 => self.exact::<arrow::Date32Type>(texts, date, |value| value as i32),
            DataType::Timestamp(..) => self.exact::<arrow::TimestampMicrosecondType>(
                texts,
                spellings::simple_timestamp,
                |value| value as i64,
            ),
            DataType::Time64(_) => {
                self.exact::<arrow::Time64MicrosecondType>(texts, |_| None, |value| value as i64)
            }
            DataType::Float32 => self.float::<arrow::Float32Type>(texts),
            DataType::Float64 => self.float::<arrow::Float64Type>(texts),
            DataType::Boolean => {
                let read = |text: &str| spellings::boolean(text).ok_or_else(|| invalid(column));
                let quick = |text: &str| {
                    ["false", "true"].iter().position(|word| *word == text).map(|at| at == 1)
                };
                let (values, mut nulls) = self.each(texts, quick, read);
                Arc::new(BooleanArray::new(values.into(), nulls.finish()))
            }
            _ => self.cast(texts)?,
        };
        let misfit = |(row, cause)| Misfit { row, cause, fault: Fault::Malformed };
        self.misfits.extend(constraints::violations(&values, column).into_iter().map(misfit));
        Ok(values)
    }

    fn is_nothing(&self, text: &str) -> bool {
        !self.column.spelling.is_plain && spellings::is_nothing(text)
    }

    fn refuse(&mut self, row: usize, text: &str, (fault, what): Wrong) {
        let fault = if self.is_guessed { fault.max(Fault::Unforeseen) } else { fault };
        self.misfits.push(Misfit { row, cause: format!("{} {what}", shown(text)), fault });
    }

    /// `quick` reads the usual spelling, and `careful` all that is left.
    #[inline]
    fn each<'t, T: Default>(
        &mut self,
        texts: impl ExactSizeIterator<Item = Option<Cow<'t, str>>>,
        quick: impl Fn(&str) -> Option<T>,
        careful: impl Fn(&str) -> Result<T, Wrong>,
    ) -> (Vec<T>, NullBufferBuilder) {
        let mut missing = Vec::new();
        let value = |(row, text): (usize, Option<Cow<str>>)| {
            let value = text
                .as_deref()
                .and_then(&quick)
                .or_else(|| self.unusual(row, text.as_deref(), &careful));
            value.unwrap_or_else(|| {
                missing.push(row);
                T::default()
            })
        };
        let values: Vec<T> = texts.enumerate().map(value).collect();
        let mut nulls = NullBufferBuilder::new_with_len(values.len());
        missing.into_iter().for_each(|row| nulls.set_bit(row, false));
        (values, nulls)
    }

    #[inline(never)]
    fn unusual<T>(
        &mut self,
        row: usize,
        text: Option<&str>,
        careful: &dyn Fn(&str) -> Result<T, Wrong>,
    ) -> Option<T> {
        let text = text.filter(|text| !self.is_nothing(text))?;
        let read = careful(text.trim()).and_then(|value| {
            match self.is_guessed && !Evidence::of(text).fits(self.column) {
                true => Err((
                    Fault::Unforeseen,
                    format!("would not be whole as {}", types::name(&self.column.data_type)),
                )),
                false => Ok(value),
            }
        });
        read.map_err(|wrong| self.refuse(row, text, wrong)).ok()
    }

    fn exact<'t, T: ArrowPrimitiveType>(
        &mut self,
        texts: impl ExactSizeIterator<Item = Option<Cow<'t, str>>>,
        quick: impl Fn(&[u8]) -> Option<i64>,
        narrow: impl Fn(i128) -> T::Native,
    ) -> ArrayRef {
        let (column, limit) = (self.column, types::limit(&self.column.data_type));
        let within =
            |value: i128| limit.is_none_or(|limit| limit.contains(value)).then(|| narrow(value));
        let careful = |text: &str| within(exact(text, column)?).ok_or_else(|| out_of_range(column));
        let (values, mut nulls) =
            self.each(texts, |text| within(quick(text.as_bytes())?.into()), careful);
        Arc::new(
            PrimitiveArray::<T>::new(values.into(), nulls.finish())
                .with_data_type(column.data_type.clone()),
        )
    }

    fn float<'t, T>(
        &mut self,
        texts: impl ExactSizeIterator<Item = Option<Cow<'t, str>>>,
    ) -> ArrayRef
    where
        T: ArrowPrimitiveType<Native: std::str::FromStr + Into<f64>>,
    {
        let (column, is_guessed) = (self.column, self.is_guessed);
        let has_point = column.spelling.has_decimal_comma != Some(true);
        let is_finite = |value: &T::Native| (*value).into().is_finite();
        let quick = |text: &str| {
            let is_whole = || match text.len() {
                ..=15 => matches!(
                    text.trim_start_matches('-').as_bytes(),
                    [b'1'..=b'9', ..] | [b'0', b'.', ..] | [b'0']
                ),
                _ => spellings::printed_double(text).is_some(),
            };
            text.parse()
                .ok()
                .filter(|value| has_point && is_finite(value) && (!is_guessed || is_whole()))
        };
        let careful = |text: &str| match spellings::is_not_finite(text) {
            true => text.parse().map_err(|_| invalid(column)),
            false => number(text, column)?
                .plain()
                .parse()
                .ok()
                .filter(is_finite)
                .ok_or_else(|| out_of_range(column)),
        };
        let (values, mut nulls) = self.each(texts, quick, careful);
        Arc::new(PrimitiveArray::<T>::new(values.into(), nulls.finish()))
    }

    /// For the types that have one spelling.
    fn cast<'t>(
        &mut self,
        texts: impl ExactSizeIterator<Item = Option<Cow<'t, str>>>,
    ) -> Result<ArrayRef> {
        let is_bytes = self.column.data_type == DataType::BinaryView;
        let texts: Vec<_> =
            texts.map(|text| text.filter(|text| is_bytes || !self.is_nothing(text))).collect();
        let written = text_array(texts.iter().map(|text| {
            text.as_deref().map(|text| Cow::from(if is_bytes { text } else { text.trim() }))
        }));
        let values = cast::cast(&written, &self.column.data_type, true)?;
        for (row, text) in texts.iter().enumerate().filter(|(row, _)| values.is_null(*row)) {
            text.iter().for_each(|text| self.refuse(row, text, invalid(self.column)));
        }
        Ok(values)
    }
}

fn text_array<'t>(texts: impl ExactSizeIterator<Item = Option<Cow<'t, str>>>) -> ArrayRef {
    let mut values = StringViewBuilder::with_capacity(texts.len());
    values.extend(texts);
    Arc::new(values.finish())
}

fn invalid(column: &FileColumn) -> Wrong {
    (Fault::Malformed, format!("is not a valid {}", types::name(&column.data_type)))
}

fn out_of_range(column: &FileColumn) -> Wrong {
    (Fault::Malformed, format!("is out of range for {}", types::name(&column.data_type)))
}

fn number<'a>(text: &'a str, column: &FileColumn) -> Result<Number<'a>, Wrong> {
    if column.spelling.is_plain && cast::parse_decimal(text, 0).is_none() {
        return Err(invalid(column));
    }
    let [with_point, with_comma] = [false, true].map(|has_comma| Number::read(text, has_comma));
    let mixed = |fault, mark| {
        (fault, format!("has a decimal {mark}, unlike the other numbers; set DECIMAL_SEPARATOR"))
    };
    match (column.spelling.has_decimal_comma, with_point, with_comma) {
        (Some(true), _, Some(number)) | (Some(false), Some(number), _) => Ok(number),
        (Some(true), Some(_), None) => Err(mixed(Fault::Malformed, "point")),
        (Some(false), None, Some(_)) if text.contains(',') => Err(mixed(Fault::Malformed, "comma")),
        (None, None, Some(_)) if text.contains(',') => Err(mixed(Fault::Unforeseen, "comma")),
        // `1.234` is plain SQL in a column that has fractions, and `1,234` is plain in one that has none.
        (None, Some(one), Some(other))
            if one != other && column.data_type.is_integer() != text.contains(',') =>
        {
            Err((
                Fault::Ambiguous,
                "may hold thousands or a fraction; set DECIMAL_SEPARATOR to '.' or ','".to_owned(),
            ))
        }
        (None, Some(number), _) => Ok(number),
        _ => Err(invalid(column)),
    }
}

/// The integer that stands for `text` in an exact type.
fn exact(text: &str, column: &FileColumn) -> Result<i128, Wrong> {
    let data_type = &column.data_type;
    if let Some((_, scale)) = types::digits(data_type) {
        let number = number(text, column)?;
        let value = cast::parse_decimal(&number.plain(), scale);
        return value
            .filter(|_| !data_type.is_integer() || number.is_whole())
            .ok_or_else(|| invalid(column));
    }
    let read = |spelling| cast::read_moment(&spellings::ordered_moment(text, spelling)?, data_type);
    read(column.spelling).ok_or_else(|| {
        let fits = |order| read(Spelling { date_order: Some(order), is_order_given: true, ..column.spelling }).is_some();
        let (fault, what) = invalid(column);
        let orders = [DateOrder::DayFirst, DateOrder::MonthFirst].map(fits);
        let has_whole_year = Triple::read(text).is_some_and(|triple| triple.has_whole_year());
        match (column.spelling, orders) {
            (_, [false, false]) if infer::may_be(text, &DataType::Int64) => {
                (fault, format!("{what}; a spreadsheet's serial number must be saved as a date"))
            }
            (_, [false, false]) => (fault, what),
            (Spelling { is_order_given: true, .. }, _) => (fault, format!("{what} in the DATETIME_FORMAT that is given")),
            _ if !has_whole_year => (Fault::Ambiguous, "has no year of four digits; set DATETIME_FORMAT to 'DMY', 'MDY' or 'YMD'".to_owned()),
            (Spelling { date_order: Some(_), .. }, _) => {
                (Fault::Ambiguous, "has its day and month in another order than other dates; set DATETIME_FORMAT to 'DMY' or 'MDY'".to_owned())
            }
            _ => (Fault::Ambiguous, "is in a column whose dates do not show whether the day or the month comes first; set DATETIME_FORMAT to 'DMY' or 'MDY'".to_owned()),
        }
    })
}
