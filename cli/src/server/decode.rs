//! Values from a client: parameters, and PostgreSQL's binary format.

use std::sync::Arc;

use bytes::Buf;
use penstock::arrow::array::{
    ArrayRef, BinaryViewArray, BooleanArray, FixedSizeBinaryArray, ListArray, PrimitiveArray,
    StringViewArray,
};
use penstock::arrow::buffer::OffsetBuffer;
use penstock::arrow::datatypes::{self as arrow, DataType, IntervalMonthDayNano};
use penstock::postgres::data_type;
use penstock::{Parameter, TextColumn};

use super::encode::{EPOCH_DAYS, EPOCH_MICROS, NUMERIC_NEGATIVE};
use super::failure::{Failure, Result, code};

pub const TEXT: u32 = 25;
const OID: u32 = 26;
pub const JSON: u32 = 114;
pub const UNKNOWN: u32 = 705;
const OID_ARRAY: u32 = 1028;

/// A text of a type that we lack, such as `json`, is left to the statement to type.
pub fn parameter(value: Option<&[u8]>, oid: u32, is_binary: bool) -> Result<Parameter> {
    let data_type = data_type(oid);
    let text = match value {
        None => None,
        Some(bytes) if !is_binary => Some(text(bytes).ok_or_else(Failure::not_text)?.to_owned()),
        Some(_) => {
            let mut text = String::new();
            TextColumn::new(binary(&[value], oid)?.as_ref())?.write(0, &mut text)?;
            Some(text)
        }
    };
    Ok(Parameter { text, data_type })
}

fn text(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'))
}

/// An array of binary values. NUMERIC comes as text, since each value has a scale of its own.
pub fn binary(values: &[Option<&[u8]>], oid: u32) -> Result<ArrayRef> {
    let wire_type = match oid {
        OID => DataType::UInt32,
        OID_ARRAY => DataType::new_list(DataType::UInt32, true),
        _ => data_type(oid).ok_or_else(|| {
            let message = format!("the type with the OID {oid} is not supported in binary");
            Failure::new(code::FEATURE_NOT_SUPPORTED, message)
        })?,
    };
    array(values, &wire_type).ok_or_else(|| {
        let message = format!(
            "a value is not in the binary format of its type (OID {oid}), or is out of our range"
        );
        Failure::new(code::INVALID_BINARY_REPRESENTATION, message)
    })
}

/// `None` if `read` refuses any value.
fn all<'a, T, A: FromIterator<Option<T>>>(
    values: &[Option<&'a [u8]>],
    mut read: impl FnMut(&'a [u8]) -> Option<T>,
) -> Option<A> {
    values.iter().map(|value| value.map_or(Some(None), |bytes| read(bytes).map(Some))).collect()
}

fn array(values: &[Option<&[u8]>], data_type: &DataType) -> Option<ArrayRef> {
    macro_rules! fixed {
        ($primitive:ident, $wire:ty, $ours:expr) => {{
            let read = |bytes: &[u8]| $ours(<$wire>::from_be_bytes(bytes.try_into().ok()?));
            let array: PrimitiveArray<arrow::$primitive> = all(values, read)?;
            Arc::new(array.with_data_type(data_type.clone()))
        }};
    }
    Some(match data_type {
        DataType::Boolean => {
            let read = |bytes: &[u8]| Some(<[u8; 1]>::try_from(bytes).ok()? != [0]);
            Arc::new(all::<_, BooleanArray>(values, read)?)
        }
        DataType::Int16 => fixed!(Int16Type, i16, Some),
        DataType::Int32 => fixed!(Int32Type, i32, Some),
        DataType::UInt32 => fixed!(UInt32Type, u32, Some),
        DataType::Int64 => fixed!(Int64Type, i64, Some),
        DataType::Float32 => fixed!(Float32Type, f32, Some),
        DataType::Float64 => fixed!(Float64Type, f64, Some),
        DataType::Date32 => fixed!(Date32Type, i32, |days: i32| days.checked_add(EPOCH_DAYS)),
        DataType::Time64(_) => fixed!(Time64MicrosecondType, i64, Some),
        DataType::Timestamp(..) => {
            fixed!(TimestampMicrosecondType, i64, |micros: i64| micros.checked_add(EPOCH_MICROS))
        }
        DataType::Interval(_) => fixed!(IntervalMonthDayNanoType, i128, |whole: i128| {
            let nanos = ((whole >> 64) as i64).checked_mul(1000)?;
            Some(IntervalMonthDayNano::new(whole as i32, (whole >> 32) as i32, nanos))
        }),
        DataType::Decimal128(..) => Arc::new(all::<_, StringViewArray>(values, numeric)?),
        DataType::Utf8View => Arc::new(all::<_, StringViewArray>(values, text)?),
        DataType::BinaryView => Arc::new(all::<_, BinaryViewArray>(values, Some)?),
        &DataType::FixedSizeBinary(size) => {
            let values = values.iter().copied();
            Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(values, size).ok()?)
        }
        DataType::List(item) => {
            let mut items = Vec::new();
            let lengths: Vec<Option<usize>> = all(values, |bytes| list(bytes, &mut items))?;
            let items = array(&items, item.data_type())?;
            let field = arrow::Field::new_list_field(items.data_type().clone(), true);
            let offsets = OffsetBuffer::from_lengths(lengths.iter().map(|own| own.unwrap_or(0)));
            let nulls = lengths.iter().map(Option::is_some).collect();
            Arc::new(ListArray::try_new(field.into(), offsets, items, Some(nulls)).ok()?)
        }
        _ => return None,
    })
}

/// Takes a length and the bytes that it counts, or NULL for -1. `None` if they are not all there.
pub fn take_value<'a>(bytes: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match bytes.try_get_i32().ok()? {
        -1 => Some(None),
        length => bytes.split_off(..usize::try_from(length).ok()?).map(Some),
    }
}

/// Adds the items of an array of at most one dimension, and returns their count.
fn list<'a>(mut bytes: &'a [u8], items: &mut Vec<Option<&'a [u8]>>) -> Option<usize> {
    let mut word = || bytes.try_get_u32().ok();
    let (dimensions, _has_nulls, _item_oid) = (word()?, word()?, word()?);
    let (count, _first_index) = match dimensions {
        0 => (0, 0),
        1 => (word()? as usize, word()?),
        _ => return None,
    };
    for _ in 0..count {
        items.push(take_value(&mut bytes)?);
    }
    bytes.is_empty().then_some(count)
}

/// As digits and an exponent, with as many decimal places as the value's scale.
fn numeric(bytes: &[u8]) -> Option<String> {
    let (words, []) = bytes.as_chunks() else { return None };
    let mut words = words.iter().map(|word| u16::from_be_bytes(*word));
    let (count, weight, sign, scale) = (words.next()?, words.next()?, words.next()?, words.next()?);
    if words.len() != usize::from(count) || words.clone().any(|digit| digit > 9999) {
        return None;
    }
    let sign = [(0, ""), (NUMERIC_NEGATIVE, "-")].iter().find(|(own, _)| *own == sign)?.1;
    let mut digits: String = words.map(|digit| format!("{digit:04}")).collect();
    let exponent = 4 * (i32::from(weight as i16) + 1 - i32::from(count));
    // No NUMERIC of ours has room for more zeros than this.
    let zeros = (exponent + i32::from(scale)).min(76);
    digits.truncate(digits.len().saturating_sub(zeros.min(0).unsigned_abs() as usize));
    Some(format!("{sign}0{digits}{}e{}", "0".repeat(zeros.max(0) as usize), exponent - zeros))
}
