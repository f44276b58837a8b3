//! PostgreSQL's types, by the numbers that its clients know them by.

use datafusion::arrow::datatypes::DataType;
use penstock_storage::ColumnType as Ours;

use crate::plan::types;

/// A type as PostgreSQL's protocol describes a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PgType {
    pub oid: u32,
    /// Of one value in bytes, or -1 if that varies.
    pub size: i16,
    /// The length or the digits in PostgreSQL's encoding, or -1.
    pub modifier: i32,
}

/// A row of `pg_type`.
pub(super) struct Known {
    pub oid: u32,
    pub array_oid: u32,
    pub size: i16,
    /// The nearest of our types.
    pub ours: Ours,
}

const fn known(oid: u32, array_oid: u32, _name: &str, size: i16, ours: Ours) -> Known {
    Known { oid, array_oid, size, ours }
}

const TEXT: Ours = Ours::Text { max_chars: None };
/// A modifier counts the four bytes of PostgreSQL's length word.
const HEADER: i32 = 4;

/// Where several stand for one of our types, the first is the one that it is shown as.
pub(super) static KNOWN: [Known; 20] = [
    known(16, 1000, "bool", 1, Ours::Bool),
    known(17, 1001, "bytea", -1, Ours::Bytea),
    known(20, 1016, "int8", 8, Ours::BigInt),
    known(21, 1005, "int2", 2, Ours::SmallInt),
    known(23, 1007, "int4", 4, Ours::Int),
    known(25, 1009, "text", -1, TEXT),
    known(700, 1021, "float4", 4, Ours::Real),
    known(701, 1022, "float8", 8, Ours::Double),
    known(1043, 1015, "varchar", -1, Ours::Text { max_chars: Some(u32::MAX) }),
    known(1082, 1182, "date", 4, Ours::Date),
    known(1083, 1183, "time", 8, Ours::Time),
    known(1114, 1115, "timestamp", 8, Ours::Timestamp),
    known(1184, 1185, "timestamptz", 8, Ours::TimestampTz),
    known(1186, 1187, "interval", 16, Ours::Interval),
    known(1700, 1231, "numeric", -1, Ours::Numeric { precision: 38, scale: 10 }),
    known(2950, 2951, "uuid", 16, Ours::Uuid),
    known(18, 1002, "char", 1, TEXT),
    known(19, 1003, "name", 64, TEXT),
    known(26, 1028, "oid", 4, Ours::BigInt),
    known(1042, 1014, "bpchar", -1, TEXT),
];

fn nearest(column_type: Ours) -> &'static Known {
    let is_it = |known: &&Known| match (known.ours, column_type) {
        (Ours::SmallInt, Ours::TinyInt) | (Ours::Numeric { .. }, Ours::Numeric { .. }) => true,
        (Ours::Text { max_chars: Some(_) }, Ours::Text { max_chars: Some(_) }) => true,
        (own, wanted) => own == wanted,
    };
    KNOWN.iter().find(is_it).expect("every column type is listed")
}

pub(super) fn of_column(column_type: Ours) -> PgType {
    let modifier = match column_type {
        Ours::Numeric { precision, scale } => {
            (i32::from(precision) << 16 | i32::from(scale)) + HEADER
        }
        Ours::Text { max_chars: Some(chars) } => {
            i32::try_from(chars).ok().and_then(|chars| chars.checked_add(HEADER)).unwrap_or(-1)
        }
        _ => -1,
    };
    let Known { oid, size, .. } = *nearest(column_type);
    PgType { oid, size, modifier }
}

/// What a client is told that values of this type are. TINYINT is a `smallint`. A struct, or an
/// array of structs or arrays, is `text`.
pub fn type_of(data_type: &DataType) -> PgType {
    match types::item_of(data_type).and_then(types::to_column) {
        Some(item) => PgType { oid: nearest(item).array_oid, size: -1, ..of_column(item) },
        None => of_column(types::to_column(data_type).unwrap_or(TEXT)),
    }
}

/// Our type for values of one of PostgreSQL's. `numeric` is NUMERIC(38,10), and `oid` is BIGINT.
pub fn data_type(oid: u32) -> Option<DataType> {
    let known = KNOWN.iter().find(|known| known.oid == oid || known.array_oid == oid)?;
    let item = types::of_column(known.ours);
    Some(if known.oid == oid { item } else { DataType::new_list(item, true) })
}
