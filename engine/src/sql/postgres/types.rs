//! PostgreSQL's types, by the numbers that its clients know them by.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, StringViewArray};
use datafusion::arrow::datatypes::DataType;
use penstock_storage::ColumnType as Ours;

use crate::Result;
use crate::borrowed::cast::cast;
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

/// A type, and the type of its arrays.
pub(super) struct Known {
    pub oid: u32,
    pub array_oid: u32,
    pub name: &'static str,
    /// As SQL spells it.
    pub spelling: &'static str,
    pub size: i16,
    pub category: char,
    /// The nearest of our types.
    pub ours: Ours,
}

const fn known(
    (oid, array_oid): (u32, u32),
    (name, spelling): (&'static str, &'static str),
    size: i16,
    category: char,
    ours: Ours,
) -> Known {
    Known { oid, array_oid, name, spelling, size, category, ours }
}

const TEXT: Ours = Ours::Text { max_chars: None };
/// A modifier counts the four bytes of PostgreSQL's length word.
const HEADER: i32 = 4;
pub const JSON: PgType = PgType { oid: 114, size: -1, modifier: -1 };

/// Where several stand for one of our types, the first is the one that it is shown as.
#[rustfmt::skip]
pub(super) static KNOWN: [Known; 23] = [
    known((16, 1000), ("bool", "boolean"), 1, 'B', Ours::Bool),
    known((17, 1001), ("bytea", "bytea"), -1, 'U', Ours::Bytea),
    known((20, 1016), ("int8", "bigint"), 8, 'N', Ours::BigInt),
    known((21, 1005), ("int2", "smallint"), 2, 'N', Ours::SmallInt),
    known((23, 1007), ("int4", "integer"), 4, 'N', Ours::Int),
    known((25, 1009), ("text", "text"), -1, 'S', TEXT),
    known((700, 1021), ("float4", "real"), 4, 'N', Ours::Real),
    known((701, 1022), ("float8", "double precision"), 8, 'N', Ours::Double),
    known((1043, 1015), ("varchar", "character varying"), -1, 'S', Ours::Text { max_chars: Some(u32::MAX) }),
    known((1082, 1182), ("date", "date"), 4, 'D', Ours::Date),
    known((1083, 1183), ("time", "time without time zone"), 8, 'D', Ours::Time),
    known((1114, 1115), ("timestamp", "timestamp without time zone"), 8, 'D', Ours::Timestamp),
    known((1184, 1185), ("timestamptz", "timestamp with time zone"), 8, 'D', Ours::TimestampTz),
    known((1186, 1187), ("interval", "interval"), 16, 'T', Ours::Interval),
    known((1700, 1231), ("numeric", "numeric"), -1, 'N', Ours::Numeric { precision: 38, scale: 10 }),
    known((2950, 2951), ("uuid", "uuid"), 16, 'U', Ours::Uuid),
    known((18, 1002), ("char", "\"char\""), 1, 'Z', TEXT),
    known((19, 1003), ("name", "name"), 64, 'S', TEXT),
    known((22, 1006), ("int2vector", "int2vector"), -1, 'A', TEXT),
    known((26, 1028), ("oid", "oid"), 4, 'N', Ours::BigInt),
    known((30, 1013), ("oidvector", "oidvector"), -1, 'A', TEXT),
    known((JSON.oid, 199), ("json", "json"), -1, 'U', TEXT),
    known((1042, 1014), ("bpchar", "character"), -1, 'S', TEXT),
];

pub(super) fn numbered(oid: u32) -> Option<&'static Known> {
    KNOWN.iter().find(|known| known.oid == oid || known.array_oid == oid)
}

/// Our type for those of the catalog's own that casts name.
pub(in crate::sql) fn catalog_type(name: &str) -> Option<Ours> {
    let is_taken = ["oid", "name", "char", "bpchar"].contains(&name);
    KNOWN.iter().find(|known| is_taken && known.name == name).map(|known| known.ours)
}

fn nearest(column_type: Ours) -> &'static Known {
    let is_it = |known: &&Known| match (known.ours, column_type) {
        (Ours::SmallInt, Ours::TinyInt) | (Ours::Numeric { .. }, Ours::Numeric { .. }) => true,
        (Ours::Text { max_chars: Some(_) }, Ours::Text { max_chars: Some(_) }) => true,
        (own, wanted) => own == wanted,
    };
    KNOWN.iter().find(is_it).expect("every column type is listed")
}

pub(in crate::sql) fn of_column(column_type: Ours) -> PgType {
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
/// array of structs or arrays, is `json`.
pub fn type_of(data_type: &DataType) -> PgType {
    match types::item_of(data_type).and_then(types::to_column) {
        Some(item) => PgType { oid: nearest(item).array_oid, size: -1, ..of_column(item) },
        None if types::is_json(data_type) => JSON,
        None => of_column(types::to_column(data_type).unwrap_or(TEXT)),
    }
}

/// Our type for values of one of PostgreSQL's. `numeric` is NUMERIC(38,10), and `oid` is BIGINT.
pub fn data_type(oid: u32) -> Option<DataType> {
    exact_type(oid, -1)
}

/// The digits of a `numeric`.
fn digits(modifier: i32) -> Option<(u8, u8)> {
    let both = modifier.checked_sub(HEADER)?;
    u8::try_from(both >> 16).ok().zip(u8::try_from(both & 0xffff).ok())
}

fn exact_type(oid: u32, modifier: i32) -> Option<DataType> {
    let known = numbered(oid)?;
    let item = types::of_column(match (known.ours, digits(modifier)) {
        (Ours::Numeric { .. }, Some((precision @ 1..=types::MAX_PRECISION, scale)))
            if scale <= precision =>
        {
            Ours::Numeric { precision, scale }
        }
        (ours, _) => ours,
    });
    Some(if known.oid == oid { item } else { DataType::new_list(item, true) })
}

/// Reads values in PostgreSQL's text format. Those of `json`, or of a type that we lack, stay text.
pub fn from_text(texts: &StringViewArray, of: PgType) -> Result<ArrayRef> {
    let to = exact_type(of.oid, of.modifier).unwrap_or(types::TEXT);
    cast(&(Arc::new(texts.clone()) as ArrayRef), &to, false)
}

/// As PostgreSQL's `format_type` has it.
pub(crate) fn spelling(oid: u32, modifier: i32) -> String {
    let Some(known) = numbered(oid) else { return if oid == 0 { "-" } else { "???" }.to_owned() };
    let details = match (known.name, digits(modifier)) {
        ("numeric", Some((precision, scale))) => format!("({precision},{scale})"),
        ("varchar" | "bpchar", _) if modifier > HEADER => format!("({})", modifier - HEADER),
        _ => String::new(),
    };
    format!("{}{details}{}", known.spelling, if known.oid == oid { "" } else { "[]" })
}
