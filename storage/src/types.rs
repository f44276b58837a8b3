//! Ids, column types and column definitions.

use std::fmt;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

/// A table's permanent id. A table that replaces another of the same name has a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableId(pub u64);

/// A column's permanent id within its table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ColumnId(pub u32);

impl ColumnId {
    /// A column that every chunk has: 1 for each row, and 0 once it is deleted.
    pub const LIVE: ColumnId = ColumnId(u32::MAX);
    const FILTER: u32 = 1 << 31;

    /// Whether a table's own column can have it.
    pub(crate) fn is_own(self) -> bool {
        self.0 < Self::FILTER - 1
    }

    /// What a chunk stores this column's filter under.
    pub(crate) fn filter(self) -> ColumnId {
        ColumnId(self.0 | Self::FILTER)
    }
}

/// Names the same rows of a database for ever, so it can key a cache. A process never gives one
/// out twice, even for a chunk that was not committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ChunkId(pub u64);

/// What a column holds. Every type but `Text` and `Bytea` is stored as a signed integer.
///
/// A variant's position is its stored tag: add new ones at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ColumnType {
    /// 0 or 1.
    Bool,
    /// 0 to 255.
    TinyInt,
    SmallInt,
    Int,
    BigInt,
    /// The value times ten to the `scale`.
    Numeric {
        precision: u8,
        scale: u8,
    },
    /// `to_bits() as i32`.
    Real,
    /// `to_bits() as i64`.
    Double,
    Text {
        max_chars: Option<u32>,
    },
    /// Days since 1970.
    Date,
    /// Microseconds since 1970.
    Timestamp,
    /// Microseconds since 1970, in UTC.
    TimestampTz,
    /// Microseconds since midnight.
    Time,
    /// An opaque `i128`.
    Interval,
    Bytea,
    /// An opaque `i128`.
    Uuid,
}

impl ColumnType {
    /// Whether values are byte strings rather than integers.
    pub fn is_bytes(self) -> bool {
        self.integer_range().is_none()
    }

    /// The `n` of `TEXT(n)`.
    pub fn max_chars(self) -> Option<u32> {
        if let Self::Text { max_chars } = self { max_chars } else { None }
    }

    /// The integers that a column of this type can store; `None` for byte strings.
    pub fn integer_range(self) -> Option<RangeInclusive<i128>> {
        Some(match self {
            Self::Bool => 0..=1,
            Self::TinyInt => 0..=255,
            Self::SmallInt => i16::MIN.into()..=i16::MAX.into(),
            Self::Int | Self::Real | Self::Date => i32::MIN.into()..=i32::MAX.into(),
            Self::BigInt | Self::Double | Self::Timestamp | Self::TimestampTz | Self::Time => {
                i64::MIN.into()..=i64::MAX.into()
            }
            Self::Numeric { precision, .. } => {
                let largest = 10i128.saturating_pow(precision.into()) - 1;
                -largest..=largest
            }
            Self::Interval | Self::Uuid => i128::MIN..=i128::MAX,
            Self::Text { .. } | Self::Bytea => return None,
        })
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Bool => "BOOL",
            Self::TinyInt => "TINYINT",
            Self::SmallInt => "SMALLINT",
            Self::Int => "INT",
            Self::BigInt => "BIGINT",
            Self::Numeric { precision, scale } => return write!(f, "NUMERIC({precision},{scale})"),
            Self::Real => "REAL",
            Self::Double => "DOUBLE",
            Self::Text { max_chars: None } => "TEXT",
            Self::Text { max_chars: Some(n) } => return write!(f, "TEXT({n})"),
            Self::Date => "DATE",
            Self::Timestamp => "TIMESTAMP",
            Self::TimestampTz => "TIMESTAMPTZ",
            Self::Time => "TIME",
            Self::Interval => "INTERVAL",
            Self::Bytea => "BYTEA",
            Self::Uuid => "UUID",
        })
    }
}

/// One column of a table. The order of the fields is part of the stored format.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ColumnDef {
    pub id: ColumnId,
    pub name: String,
    pub column_type: ColumnType,
    pub nullable: bool,
}
