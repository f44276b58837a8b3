//! Constants.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, AsArray, BinaryArray, BooleanArray, Decimal128Array, Float32Array, Float64Array,
    Int32Array, Int64Array, IntervalMonthDayNanoArray, StringViewArray, new_null_array,
};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{
    DataType, Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type, IntervalMonthDayNano,
    IntervalMonthDayNanoType,
};
use serde::{Deserialize, Serialize};

use super::types;
use crate::{Error, Result};

/// A constant of the class that its expression or column has.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Value {
    Null,
    Bool(bool),
    /// Any exact type, scaled.
    Int(i128),
    /// The bits of an f64, which also holds any F32 exactly.
    Float(u64),
    Text(String),
    Bytes(Vec<u8>),
    Interval {
        months: i32,
        days: i32,
        nanos: i64,
    },
}

impl Value {
    pub fn float(value: f64) -> Value {
        Value::Float(value.to_bits())
    }

    pub fn size_bytes(&self) -> usize {
        size_of::<Value>()
            + match self {
                Value::Text(text) => text.len(),
                Value::Bytes(bytes) => bytes.len(),
                _ => 0,
            }
    }

    /// Row `row` of an array in its carrier type. `None` if a constant cannot hold that type.
    pub fn from_array(array: &ArrayRef, row: usize) -> Option<Value> {
        if array.data_type().is_null() || array.is_null(row) {
            return Some(Value::Null);
        }
        Some(match array.data_type() {
            DataType::Boolean => Value::Bool(array.as_boolean().value(row)),
            DataType::Int32 => Value::Int(array.as_primitive::<Int32Type>().value(row).into()),
            DataType::Int64 => Value::Int(array.as_primitive::<Int64Type>().value(row).into()),
            DataType::Decimal128(..) => {
                Value::Int(array.as_primitive::<Decimal128Type>().value(row))
            }
            DataType::Float32 => {
                Value::float(array.as_primitive::<Float32Type>().value(row).into())
            }
            DataType::Float64 => Value::float(array.as_primitive::<Float64Type>().value(row)),
            DataType::Utf8View => Value::Text(array.as_string_view().value(row).to_owned()),
            DataType::Binary => Value::Bytes(array.as_binary::<i32>().value(row).to_vec()),
            DataType::BinaryView => Value::Bytes(array.as_binary_view().value(row).to_vec()),
            DataType::FixedSizeBinary(_) => {
                Value::Bytes(array.as_fixed_size_binary().value(row).to_vec())
            }
            interval if *interval == types::INTERVAL => {
                let value = array.as_primitive::<IntervalMonthDayNanoType>().value(row);
                Value::Interval { months: value.months, days: value.days, nanos: value.nanoseconds }
            }
            _ => return None,
        })
    }

    /// An array of `values` in the type `carrier`.
    pub fn to_array<'a>(
        values: impl ExactSizeIterator<Item = &'a Value> + Clone,
        carrier: &DataType,
    ) -> Result<ArrayRef> {
        macro_rules! collect {
            ($array:ty, $pattern:pat => $value:expr) => {
                values
                    .map(|value| if let $pattern = value { Some($value) } else { None })
                    .collect::<$array>()
            };
        }
        if values.clone().all(|value| *value == Value::Null) {
            return Ok(new_null_array(carrier, values.len()));
        }
        Ok(match carrier {
            DataType::Boolean => Arc::new(collect!(BooleanArray, Value::Bool(flag) => *flag)),
            DataType::Int32 => Arc::new(collect!(Int32Array, Value::Int(int) => *int as i32)),
            DataType::Int64 => Arc::new(collect!(Int64Array, Value::Int(int) => *int as i64)),
            DataType::Decimal128(..) => Arc::new(
                collect!(Decimal128Array, Value::Int(int) => *int).with_data_type(carrier.clone()),
            ),
            DataType::Float32 => {
                Arc::new(collect!(Float32Array, Value::Float(bits) => f64::from_bits(*bits) as f32))
            }
            DataType::Float64 => {
                Arc::new(collect!(Float64Array, Value::Float(bits) => f64::from_bits(*bits)))
            }
            DataType::Utf8View => Arc::new(collect!(StringViewArray, Value::Text(text) => text)),
            DataType::Binary | DataType::BinaryView | DataType::FixedSizeBinary(_) => {
                cast(&collect!(BinaryArray, Value::Bytes(bytes) => bytes), carrier)?
            }
            interval if *interval == types::INTERVAL => Arc::new(collect!(
                IntervalMonthDayNanoArray,
                Value::Interval { months, days, nanos } =>
                    IntervalMonthDayNano::new(*months, *days, *nanos)
            )),
            other => return Err(Error::unsupported(format!("a constant of type {other}"))),
        })
    }
}
