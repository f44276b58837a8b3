//! Conversion between the Arrow type of a SQL type and the carrier of its class.
//!
//! Inside a query a NUMERIC(15,2) may travel as `Int32`. Users, files and DataFusion's functions
//! see `Decimal128(15, 2)`.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, PrimitiveArray, new_null_array};
use datafusion::arrow::compute::{CastOptions, cast_with_options, max, min, take};
use datafusion::arrow::datatypes::{self as arrow, ArrowPrimitiveType, DataType};

use crate::plan::{Class, Field, Range, types};
use crate::{Error, Result};

/// Runs `$body` with `$T` as the Arrow primitive of an exact type, or else `$other`.
macro_rules! with_exact_type {
    ($data_type:expr, $T:ident => $body:expr, _ => $other:expr) => {
        with_exact_type!($data_type, $T, $body, $other,
            DataType::Int8 => Int8Type, DataType::Int16 => Int16Type,
            DataType::Int32 => Int32Type, DataType::Int64 => Int64Type,
            DataType::UInt8 => UInt8Type, DataType::UInt16 => UInt16Type,
            DataType::UInt32 => UInt32Type, DataType::UInt64 => UInt64Type,
            DataType::Decimal64(..) => Decimal64Type, DataType::Decimal128(..) => Decimal128Type,
            DataType::Date32 => Date32Type,
            DataType::Timestamp(arrow::TimeUnit::Microsecond, _) => TimestampMicrosecondType,
            DataType::Time64(arrow::TimeUnit::Microsecond) => Time64MicrosecondType)
    };
    ($data_type:expr, $T:ident, $body:expr, $other:expr, $($pattern:pat => $primitive:ident),*) => {
        match $data_type {
            $($pattern => {
                type $T = arrow::$primitive;
                $body
            })*
            _ => $other,
        }
    };
}

/// Converts between exact types without looking at scale or range.
macro_rules! reinterpret {
    ($array:expr, $From:ty, $To:ty, $data_type:expr) => {{
        type Native = <$To as ArrowPrimitiveType>::Native;
        let array = $array.as_primitive::<$From>();
        #[allow(clippy::unnecessary_cast, reason = "some pairs of types are the same")]
        let converted: PrimitiveArray<$To> =
            match size_of::<<$From as ArrowPrimitiveType>::Native>() == size_of::<Native>() {
                true => PrimitiveArray::new(
                    array.values().inner().clone().into(),
                    array.nulls().cloned(),
                ),
                false => array.unary(|value| value as Native),
            };
        Arc::new(converted.with_data_type($data_type)) as ArrayRef
    }};
}

/// An array in a carrier type, as `data_type`.
pub fn to_sql(array: &ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
    if array.data_type() == data_type {
        return Ok(array.clone());
    }
    let wanted = data_type.clone();
    Ok(with_exact_type!(data_type, To => match array.data_type() {
        DataType::Int32 => reinterpret!(array, arrow::Int32Type, To, wanted),
        DataType::Int64 => reinterpret!(array, arrow::Int64Type, To, wanted),
        _ => reinterpret!(array, arrow::Decimal128Type, To, wanted),
    }, _ => strict_cast(array, data_type)?))
}

/// The plan relies on the limit of an exact type, which Arrow does not enforce.
pub fn check_limit(array: &ArrayRef) -> Result<()> {
    let data_type = array.data_type();
    let is_exceeded = |limit: Range| range(array).is_some_and(|found| !limit.covers(found));
    // A plain integer cannot pass its limit.
    if !data_type.is_integer() && types::limit(data_type).is_some_and(is_exceeded) {
        return Err(Error::overflow(data_type));
    }
    Ok(())
}

/// An array from outside the executors, checked, in the carrier of `class`.
pub fn from_sql(array: &ArrayRef, class: Class) -> Result<ArrayRef> {
    check_limit(array).and_then(|()| carried(array, class))
}

/// The same for the values of `field`. `None` if its facts do not hold of them.
pub fn if_true_to(array: &ArrayRef, field: &Field) -> Result<Option<ArrayRef>> {
    let passes = |known: Range| {
        let cannot =
            array.data_type().is_integer() && types::limit(array.data_type()) == Some(known);
        !cannot && range(array).is_some_and(|found| !known.covers(found))
    };
    let is_false =
        !field.facts.nullable && array.null_count() > 0 || field.facts.range.is_some_and(passes);
    (!is_false).then(|| carried(array, field.class())).transpose()
}

/// Unchecked.
pub fn carried(array: &ArrayRef, class: Class) -> Result<ArrayRef> {
    let data_type = array.data_type();
    let carrier = class.carrier(data_type);
    if *data_type == carrier {
        return Ok(array.clone());
    }
    Ok(with_exact_type!(data_type, From => match class {
        Class::I32 => reinterpret!(array, From, arrow::Int32Type, carrier),
        Class::I64 => reinterpret!(array, From, arrow::Int64Type, carrier),
        _ => reinterpret!(array, From, arrow::Decimal128Type, carrier),
    }, _ => strict_cast(array, &carrier)?))
}

/// An array of any type that `field` can hold, in the field's carrier.
pub fn admit(array: &ArrayRef, field: &Field) -> Result<ArrayRef> {
    if *array.data_type() == field.data_type {
        return from_sql(array, field.class());
    }
    from_sql(&crate::borrowed::cast::cast(array, &field.data_type, false)?, field.class())
}

/// A column in its carrier as users see it: in its SQL type, and as text if it is codes.
pub fn present(array: &ArrayRef, field: &Field) -> Result<ArrayRef> {
    match &field.facts.dictionary {
        Some(_) if array.null_count() == array.len() => {
            Ok(new_null_array(&types::TEXT, array.len()))
        }
        Some(dictionary) => Ok(take(dictionary.entries(), array, None)?),
        None => to_sql(array, &field.data_type),
    }
}

pub fn range(array: &ArrayRef) -> Option<Range> {
    with_exact_type!(array.data_type(), T => {
        let values = array.as_primitive::<T>();
        let (least, greatest) = match values.null_count() {
            0 => extremes(values.values())?,
            _ => min(values).zip(max(values))?,
        };
        #[allow(clippy::useless_conversion, reason = "one of the types is i128 already")]
        Some(Range::new(least.into(), greatest.into()))
    }, _ => None)
}

#[multiversion::multiversion(targets("x86_64+avx2"))]
fn extremes<T: Copy + Ord>(values: &[T]) -> Option<(T, T)> {
    let (mut least, mut greatest) = (*values.first()?, values[0]);
    for &value in values {
        (least, greatest) = (least.min(value), greatest.max(value));
    }
    Some((least, greatest))
}

/// Arrow's cast, with an error where it would give NULL.
pub fn strict_cast(array: &dyn Array, data_type: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(array, data_type, &CastOptions { safe: false, ..Default::default() })?)
}
