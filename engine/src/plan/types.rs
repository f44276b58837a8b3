//! SQL's types, as the Arrow types that stand for them.

use datafusion::arrow::datatypes::{DataType, Field, IntervalUnit, TimeUnit};
use penstock_storage::ColumnType;

use super::Range;

pub const MAX_PRECISION: u8 = 38;
pub const MICROS_PER_DAY: i128 = 86_400_000_000;
pub const TEXT: DataType = DataType::Utf8View;
pub const TIMESTAMP: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);
pub const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);
pub const UUID: DataType = DataType::FixedSizeBinary(16);
/// The years 1 to 9999, in days since 1970.
pub const DAYS: Range = Range::new(-719_162, 2_932_896);

/// The values that an exact type holds, as the integers that stand for them. A type is exact if
/// it has a limit.
pub fn limit(data_type: &DataType) -> Option<Range> {
    let signed = |bits: u32| Range::new(-(1 << (bits - 1)), (1 << (bits - 1)) - 1);
    let unsigned = |bits: u32| Range::new(0, (1 << bits) - 1);
    Some(match data_type {
        DataType::Int8 => signed(8),
        DataType::Int16 => signed(16),
        DataType::Int32 => signed(32),
        DataType::Int64 => signed(64),
        DataType::UInt8 => unsigned(8),
        DataType::UInt16 => unsigned(16),
        DataType::UInt32 => unsigned(32),
        DataType::UInt64 => unsigned(64),
        DataType::Decimal128(precision, _) => {
            let largest = power_of_ten(*precision) - 1;
            Range::new(-largest, largest)
        }
        DataType::Date32 => DAYS,
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            Range::new(DAYS.min * MICROS_PER_DAY, (DAYS.max + 1) * MICROS_PER_DAY - 1)
        }
        DataType::Time64(TimeUnit::Microsecond) => Range::new(0, MICROS_PER_DAY),
        _ => return None,
    })
}

/// For exponents up to 38.
pub fn power_of_ten(exponent: u8) -> i128 {
    10_i128.pow(exponent.into())
}

/// The precision and scale of an integer or a NUMERIC.
pub fn digits(data_type: &DataType) -> Option<(u8, i8)> {
    Some(match data_type {
        DataType::Int8 | DataType::UInt8 => (3, 0),
        DataType::Int16 | DataType::UInt16 => (5, 0),
        DataType::Int32 | DataType::UInt32 => (10, 0),
        DataType::Int64 => (19, 0),
        DataType::UInt64 => (20, 0),
        DataType::Decimal64(precision, scale) | DataType::Decimal128(precision, scale) => {
            (*precision, *scale)
        }
        _ => return None,
    })
}

pub fn is_text(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View)
}

/// The type of an array's items.
pub fn item_of(data_type: &DataType) -> Option<&DataType> {
    match data_type {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            Some(item.data_type())
        }
        _ => None,
    }
}

/// The name of the items of PostgreSQL's `int2vector` and `oidvector`: arrays that count from 0,
/// and print as `1 2`.
const FROM_ZERO: &str = "from_zero";

pub fn vector_of(item: DataType) -> DataType {
    DataType::List(Field::new(FROM_ZERO, item, true).into())
}

pub fn is_vector(data_type: &DataType) -> bool {
    matches!(data_type, DataType::List(item) if item.name() == FROM_ZERO)
}

/// Whether values print as JSON: structs, and arrays of structs or of arrays.
pub fn is_json(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Struct(_)) || item_of(data_type).is_some_and(DataType::is_nested)
}

pub fn of_column(column_type: ColumnType) -> DataType {
    match column_type {
        ColumnType::Bool => DataType::Boolean,
        ColumnType::TinyInt => DataType::UInt8,
        ColumnType::SmallInt => DataType::Int16,
        ColumnType::Int => DataType::Int32,
        ColumnType::BigInt => DataType::Int64,
        ColumnType::Numeric { precision, scale } => DataType::Decimal128(precision, scale as i8),
        ColumnType::Real => DataType::Float32,
        ColumnType::Double => DataType::Float64,
        ColumnType::Text { .. } => TEXT,
        ColumnType::Date => DataType::Date32,
        ColumnType::Timestamp => TIMESTAMP,
        ColumnType::TimestampTz => {
            DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into()))
        }
        ColumnType::Time => DataType::Time64(TimeUnit::Microsecond),
        ColumnType::Interval => INTERVAL,
        ColumnType::Bytea => DataType::BinaryView,
        ColumnType::Uuid => UUID,
    }
}

/// The column type that holds every value of `data_type`, if there is one.
pub fn to_column(data_type: &DataType) -> Option<ColumnType> {
    Some(match data_type {
        DataType::Boolean => ColumnType::Bool,
        DataType::UInt8 => ColumnType::TinyInt,
        DataType::Int8 | DataType::Int16 => ColumnType::SmallInt,
        DataType::UInt16 | DataType::Int32 => ColumnType::Int,
        DataType::UInt32 | DataType::Int64 => ColumnType::BigInt,
        DataType::UInt64 => ColumnType::Numeric { precision: 20, scale: 0 },
        DataType::Decimal32(precision, scale)
        | DataType::Decimal64(precision, scale)
        | DataType::Decimal128(precision, scale)
        | DataType::Decimal256(precision, scale) => {
            let precision = precision.checked_add(scale.min(&0).unsigned_abs())?;
            let scale = scale.max(&0).unsigned_abs();
            (precision <= MAX_PRECISION).then_some(ColumnType::Numeric { precision, scale })?
        }
        DataType::Float16 | DataType::Float32 => ColumnType::Real,
        DataType::Float64 => ColumnType::Double,
        DataType::Null | DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => {
            ColumnType::Text { max_chars: None }
        }
        DataType::Date32 | DataType::Date64 => ColumnType::Date,
        DataType::Timestamp(_, None) => ColumnType::Timestamp,
        DataType::Timestamp(_, Some(_)) => ColumnType::TimestampTz,
        DataType::Time32(_) | DataType::Time64(_) => ColumnType::Time,
        DataType::Interval(_) | DataType::Duration(_) => ColumnType::Interval,
        DataType::FixedSizeBinary(16) => ColumnType::Uuid,
        DataType::Binary
        | DataType::LargeBinary
        | DataType::BinaryView
        | DataType::FixedSizeBinary(_) => ColumnType::Bytea,
        DataType::Dictionary(_, values) => to_column(values)?,
        _ => return None,
    })
}

/// The type under which users meet values of `data_type`.
pub fn canonical(data_type: &DataType) -> DataType {
    to_column(data_type).map_or_else(|| data_type.clone(), of_column)
}

/// The type's name in SQL, for messages.
pub fn name(data_type: &DataType) -> String {
    match (to_column(data_type), item_of(data_type)) {
        (Some(column), _) => column.to_string(),
        (_, Some(item)) => format!("{}[]", name(item)),
        _ if let DataType::Struct(fields) = data_type => {
            let fields =
                fields.iter().map(|field| format!("{} {}", field.name(), name(field.data_type())));
            format!("STRUCT({})", fields.collect::<Vec<_>>().join(", "))
        }
        _ => data_type.to_string(),
    }
}

/// Serialises an Arrow type as the text that Arrow prints and parses.
pub(super) mod as_text {
    use super::DataType;
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(data_type: &DataType, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(data_type)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<DataType, D::Error> {
        String::deserialize(from)?.parse().map_err(D::Error::custom)
    }
}
