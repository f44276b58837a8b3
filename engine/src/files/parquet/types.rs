//! Between the types of Parquet files and those of SQL, for reading and for writing.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, IntervalMonthDayNanoArray, ListArray, StructArray, new_null_array,
};
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::{
    DataType, Field, FieldRef, Float32Type, Float64Type, IntervalMonthDayNano,
};
use datafusion::parquet::basic::{LogicalType, Type as Physical};
use datafusion::parquet::errors::ParquetError;
use datafusion::parquet::schema::types::{Type, TypePtr};

use crate::borrowed::cast::cast;
use crate::exec::carrier::{carried, check_limit, strict_cast, to_sql};
use crate::plan::Class;
use crate::plan::types::{self, MAX_PRECISION};
use crate::{Error, Result};

/// Parquet's own intervals have neither a sign nor microseconds. We write ours as text, and list
/// those columns under this key.
pub const INTERVALS_KEY: &str = "penstock.intervals";
/// Months, days and milliseconds.
pub const INTERVAL_BYTES: i32 = 12;

/// `schema` with each leaf for which `fixed` says so as that many bytes of that logical type.
pub fn with_leaves(
    schema: &TypePtr,
    fixed: &impl Fn(&Type) -> Option<(i32, Option<LogicalType>)>,
) -> Result<TypePtr, ParquetError> {
    Ok(Arc::new(match schema.as_ref() {
        Type::GroupType { basic_info, fields } => {
            let fields = fields.iter().map(|field| with_leaves(field, fixed));
            Type::GroupType {
                basic_info: basic_info.clone(),
                fields: fields.collect::<Result<_, _>>()?,
            }
        }
        leaf if let Some((length, logical)) = fixed(leaf) => {
            Type::primitive_type_builder(leaf.name(), Physical::FIXED_LEN_BYTE_ARRAY)
                .with_repetition(leaf.get_basic_info().repetition())
                .with_length(length)
                .with_logical_type(logical)
                .build()?
        }
        _ => return Ok(schema.clone()),
    }))
}

/// The same nesting, with each leaf's type passed through `change` in the file's order.
pub fn field_with_leaves(
    field: &FieldRef,
    change: &mut dyn FnMut(&DataType) -> DataType,
) -> FieldRef {
    let mut inner = |field| field_with_leaves(field, change);
    let data_type = match field.data_type() {
        DataType::List(item) => DataType::List(inner(item)),
        DataType::LargeList(item) => DataType::LargeList(inner(item)),
        DataType::ListView(item) => DataType::ListView(inner(item)),
        DataType::LargeListView(item) => DataType::LargeListView(inner(item)),
        DataType::FixedSizeList(item, length) => DataType::FixedSizeList(inner(item), *length),
        DataType::Map(entries, is_sorted) => DataType::Map(inner(entries), *is_sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(inner).collect()),
        leaf => change(leaf),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}

/// One form for the nestings that writers name and size differently, with each leaf passed through
/// `change`. A map is a list of its entries.
pub fn in_sql(data_type: &DataType, change: &mut dyn FnMut(&DataType) -> DataType) -> DataType {
    match data_type {
        DataType::Struct(fields) => {
            let own = |field: &FieldRef| {
                Field::new(field.name(), in_sql(field.data_type(), change), true)
            };
            DataType::Struct(fields.iter().map(own).collect())
        }
        _ if let Some(item) = item_of(data_type) => DataType::new_list(in_sql(item, change), true),
        leaf => change(leaf),
    }
}

fn item_of(data_type: &DataType) -> Option<&DataType> {
    match data_type {
        DataType::Map(item, _) | DataType::ListView(item) | DataType::LargeListView(item) => {
            Some(item.data_type())
        }
        other => types::item_of(other),
    }
}

pub fn undictionaried(data_type: &DataType) -> &DataType {
    if let DataType::Dictionary(_, values) = data_type { values } else { data_type }
}

/// Whether a column of type `from` may be read as `to`. A number is never taken for a date.
pub fn is_convertible(from: &DataType, to: &DataType) -> bool {
    let kinds: [fn(&DataType) -> bool; 4] = [
        DataType::is_numeric,
        |own| own.is_integer() || *own == DataType::Boolean,
        |own| matches!(own, DataType::Date32 | DataType::Timestamp(..)),
        |own| matches!(*own, DataType::BinaryView | types::UUID),
    ];
    from == to
        || from.is_null()
        || [from, to].contains(&&types::TEXT)
        || item_of(from).zip(item_of(to)).is_some_and(|(from, to)| is_convertible(from, to))
        || kinds.iter().any(|is_of_kind| is_of_kind(from) && is_of_kind(to))
}

/// `array` as `to`, rounded as an INSERT would. One of that type already is not checked.
pub fn convert(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let from = array.data_type();
    // Nothing looks at the limits of what is nested later on.
    let inner = |array: &ArrayRef, to: &DataType| {
        convert(array, to).and_then(|converted| check_limit(&converted).map(|()| converted))
    };
    Ok(match (from, to) {
        _ if from == to && !to.is_nested() => array.clone(),
        (DataType::Decimal64(..), DataType::Decimal128(..))
            if types::digits(from) == types::digits(to) =>
        {
            to_sql(&carried(array, Class::I64)?, to)?
        }
        (DataType::Null, _) => new_null_array(to, array.len()),
        (DataType::Struct(_), DataType::Struct(fields)) => {
            let pairs = array.as_struct().columns().iter().zip(fields);
            let columns = pairs.map(|(column, field)| inner(column, field.data_type()));
            let (columns, nulls) = (columns.collect::<Result<_>>()?, array.nulls().cloned());
            Arc::new(StructArray::try_new_with_length(fields.clone(), columns, nulls, array.len())?)
        }
        (_, DataType::List(item)) if let Some(own) = item_of(from) => {
            let (offsets, items) = match array.as_map_opt() {
                Some(map) => (map.offsets().clone(), Arc::new(map.entries().clone()) as ArrayRef),
                None => {
                    let lists = strict_cast(array, &DataType::new_list(own.clone(), true))?;
                    (
                        lists.as_list::<i32>().offsets().clone(),
                        lists.as_list::<i32>().values().clone(),
                    )
                }
            };
            // A slice shares the items of all rows, and must not fail for those of another.
            let (first, end) = (offsets[0], offsets[offsets.len() - 1]);
            let items =
                inner(&items.slice(first as usize, (end - first) as usize), item.data_type())?;
            let offsets = datafusion::arrow::buffer::OffsetBuffer::from_lengths(offsets.lengths());
            Arc::new(ListArray::try_new(item.clone(), offsets, items, array.nulls().cloned())?)
        }
        (DataType::FixedSizeBinary(INTERVAL_BYTES), DataType::Interval(_)) => {
            let interval = |bytes: &[u8]| {
                let part = |at: usize| bytes.as_chunks().0[at];
                let millis = i64::from(u32::from_le_bytes(part(2)));
                let (months, days) = (i32::from_le_bytes(part(0)), i32::from_le_bytes(part(1)));
                IntervalMonthDayNano::new(months, days, millis * 1_000_000)
            };
            let values = array.as_fixed_size_binary().iter().map(|bytes| bytes.map(interval));
            Arc::new(values.collect::<IntervalMonthDayNanoArray>())
        }
        // Some writers do not mark their text as such.
        (DataType::BinaryView, DataType::Utf8View) => strict_cast(array, to)?,
        (DataType::BinaryView, DataType::FixedSizeBinary(_)) => {
            strict_cast(&strict_cast(array, &DataType::Binary)?, to)?
        }
        (DataType::Decimal128(_, 1..) | DataType::Decimal256(_, 1..), _) if to.is_integer() => {
            cast(&strict_cast(array, &DataType::Decimal128(MAX_PRECISION, 0))?, to, false)?
        }
        (DataType::Float64, DataType::Float32) => {
            let narrow = strict_cast(array, to)?;
            let pairs = array.as_primitive::<Float64Type>().iter();
            let mut pairs = pairs.zip(narrow.as_primitive::<Float32Type>().values());
            if pairs.any(|(wide, narrow)| wide.is_some_and(f64::is_finite) && narrow.is_infinite())
            {
                return Err(Error::overflow(to));
            }
            narrow
        }
        _ => cast(array, to, false)?,
    })
}

/// What `change` makes of `array`, with NULL in each row for which it fails, which joins `failed`.
pub fn leniently(
    array: &ArrayRef,
    to: &DataType,
    change: &impl Fn(&ArrayRef) -> Result<ArrayRef>,
    failed: &mut Vec<usize>,
) -> Result<ArrayRef> {
    let (mut pending, mut done) = (vec![(0, array.len())], Vec::new());
    while let Some((first, rows)) = pending.pop() {
        match change(&array.slice(first, rows)) {
            Ok(changed) => done.push(changed),
            Err(error) if rows == 0 => return Err(error),
            Err(_) if rows == 1 => {
                failed.push(first);
                done.push(new_null_array(to, 1));
            }
            Err(_) => pending.extend([(first + rows / 2, rows - rows / 2), (first, rows / 2)]),
        }
    }
    Ok(concat(&done.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
}
