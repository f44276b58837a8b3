//! Conversion between Arrow arrays and the plain values that storage takes and gives.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewArray, BooleanArray, Decimal128Array, FixedSizeBinaryArray,
    Float32Array, Float64Array, Int32Array, Int64Array, IntervalMonthDayNanoArray,
};
use datafusion::arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use datafusion::arrow::datatypes::{
    DataType, Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type, IntervalMonthDayNano,
    IntervalMonthDayNanoType,
};
use penstock_storage::{Bitmap, ByteStrings, ColumnData, Values};

use crate::plan::types;
use crate::{Error, Result};

/// Stored values as an array of the type `carrier`.
pub fn to_array(data: &ColumnData, carrier: &DataType) -> Result<ArrayRef> {
    let nulls = data.validity.as_ref().map(to_nulls);
    fn each<T>(values: &Values, convert: impl Fn(i128) -> T) -> Vec<T> {
        match values {
            Values::I32(values) => values.iter().map(|&value| convert(value.into())).collect(),
            Values::I64(values) => values.iter().map(|&value| convert(value.into())).collect(),
            Values::I128(values) => values.iter().map(|&value| convert(value)).collect(),
            Values::Bytes(_) => Vec::new(),
        }
    }
    let values = &data.values;
    if let Values::Bytes(strings) = values {
        let (views, buffers, _) = BinaryViewArray::from_iter_values(strings.iter()).into_parts();
        let bytes = BinaryViewArray::try_new(views, buffers, nulls)?;
        let is_text = types::is_text(carrier);
        return Ok(if is_text { Arc::new(bytes.to_string_view()?) } else { Arc::new(bytes) });
    }
    Ok(match carrier {
        DataType::Boolean => Arc::new(BooleanArray::new(each(values, |v| v != 0).into(), nulls)),
        DataType::Int32 => Arc::new(Int32Array::new(each(values, |v| v as i32).into(), nulls)),
        DataType::Int64 => Arc::new(Int64Array::new(each(values, |v| v as i64).into(), nulls)),
        DataType::Decimal128(..) => Arc::new(
            Decimal128Array::new(each(values, |v| v).into(), nulls).with_data_type(carrier.clone()),
        ),
        DataType::Float32 => {
            Arc::new(Float32Array::new(each(values, |v| f32::from_bits(v as u32)).into(), nulls))
        }
        DataType::Float64 => {
            Arc::new(Float64Array::new(each(values, |v| f64::from_bits(v as u64)).into(), nulls))
        }
        DataType::Interval(_) => {
            let interval =
                |v: i128| IntervalMonthDayNano::new((v >> 96) as i32, (v >> 64) as i32, v as i64);
            Arc::new(IntervalMonthDayNanoArray::new(each(values, interval).into(), nulls))
        }
        DataType::FixedSizeBinary(16) => {
            let bytes = each(values, i128::to_be_bytes).into_flattened();
            Arc::new(FixedSizeBinaryArray::try_new(16, bytes.into(), nulls)?)
        }
        other => return Err(Error::internal(format!("{other} is not a stored type"))),
    })
}

fn to_nulls(validity: &Bitmap) -> NullBuffer {
    let words = Buffer::from_slice_ref(validity.words());
    NullBuffer::new(BooleanBuffer::new(words, 0, validity.len()))
}

/// No values yet, ready for arrays of the type `carrier`.
pub fn empty(carrier: &DataType) -> ColumnData {
    let values = match carrier {
        DataType::Boolean | DataType::Int32 | DataType::Float32 => Values::I32(Vec::new()),
        DataType::Int64 | DataType::Float64 => Values::I64(Vec::new()),
        DataType::Utf8View | DataType::BinaryView => Values::Bytes(ByteStrings::default()),
        _ => Values::I128(Vec::new()),
    };
    ColumnData { values, validity: None }
}

/// Appends an array of the carrier type that `data` was made for.
pub fn append(data: &mut ColumnData, array: &ArrayRef) -> Result<()> {
    if array.null_count() > 0 && data.validity.is_none() {
        let rows = data.len();
        let validity = data.validity.insert(Bitmap::default());
        (0..rows).for_each(|_| validity.push(true));
    }
    if let Some(validity) = &mut data.validity {
        (0..array.len()).for_each(|row| validity.push(array.is_valid(row)));
    }
    match (&mut data.values, array.data_type()) {
        (Values::I32(to), DataType::Boolean) => {
            to.extend(array.as_boolean().values().iter().map(i32::from));
        }
        (Values::I32(to), DataType::Int32) => {
            to.extend_from_slice(array.as_primitive::<Int32Type>().values());
        }
        (Values::I32(to), DataType::Float32) => {
            to.extend_from_slice(bytemuck::cast_slice(
                array.as_primitive::<Float32Type>().values(),
            ));
        }
        (Values::I64(to), DataType::Int64) => {
            to.extend_from_slice(array.as_primitive::<Int64Type>().values());
        }
        (Values::I64(to), DataType::Float64) => {
            to.extend_from_slice(bytemuck::cast_slice(
                array.as_primitive::<Float64Type>().values(),
            ));
        }
        (Values::I128(to), DataType::Decimal128(..)) => {
            to.extend_from_slice(array.as_primitive::<Decimal128Type>().values());
        }
        (Values::I128(to), DataType::Interval(_)) => {
            let intervals = array.as_primitive::<IntervalMonthDayNanoType>().values();
            to.extend(intervals.iter().map(|interval| {
                i128::from(interval.months) << 96
                    | i128::from(interval.days as u32) << 64
                    | i128::from(interval.nanoseconds as u64)
            }));
        }
        (Values::I128(to), DataType::FixedSizeBinary(16)) => {
            let (uuids, _) = array.as_fixed_size_binary().value_data().as_chunks::<16>();
            to.extend(uuids[..array.len()].iter().map(|uuid| i128::from_be_bytes(*uuid)));
        }
        (Values::Bytes(to), DataType::Utf8View) => {
            array.as_string_view().iter().for_each(|text| to.push(text.unwrap_or("").as_bytes()));
        }
        (Values::Bytes(to), DataType::BinaryView) => {
            array.as_binary_view().iter().for_each(|bytes| to.push(bytes.unwrap_or_default()));
        }
        (_, other) => return Err(Error::internal(format!("{other} is not this column's carrier"))),
    }
    Ok(())
}
