//! What a table's definition says beyond its columns' names and types. Storage keeps it as JSON,
//! so a field's name is part of the stored format, and a new one needs a default.

use std::collections::BTreeMap;

use penstock_storage::{ColumnId, Layout, Preference, Shape};
use serde::{Deserialize, Serialize};

use crate::plan::Range;
use crate::{Error, Result};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Options {
    pub columns: BTreeMap<ColumnId, ColumnOptions>,
    pub cluster_by: Vec<ColumnId>,
    pub keys: Vec<Key>,
    /// Microseconds since 1970.
    pub created: Option<i64>,
    pub altered: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ColumnOptions {
    /// An expression, in SQL.
    pub default: Option<String>,
    /// The first value and the step.
    pub identity: Option<(i64, i64)>,
    /// Whether the identity is GENERATED ALWAYS, so that statements may give it no value.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_always_generated: bool,
    /// The type that the column was declared with, whose values a wider one holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unsigned: Option<Unsigned>,
    /// One of [`COMPRESSIONS`].
    pub compression: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Unsigned {
    SmallInt,
    Int,
    BigInt,
}

impl Unsigned {
    pub const ALL: [Unsigned; 3] = [Unsigned::SmallInt, Unsigned::Int, Unsigned::BigInt];

    pub fn name(self) -> &'static str {
        match self {
            Unsigned::SmallInt => "SMALLINT UNSIGNED",
            Unsigned::Int => "INT UNSIGNED",
            Unsigned::BigInt => "BIGINT UNSIGNED",
        }
    }

    pub fn limit(self) -> Range {
        let max = match self {
            Unsigned::SmallInt => u16::MAX.into(),
            Unsigned::Int => u32::MAX.into(),
            Unsigned::BigInt => u64::MAX.into(),
        };
        Range::new(0, max)
    }

    pub fn overflow(self) -> Error {
        Error::Overflow { type_name: self.name().to_owned() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Key {
    pub name: String,
    pub kind: KeyKind,
    pub columns: Vec<ColumnId>,
    /// False for an index, and for a key that says NOT ENFORCED.
    pub is_enforced: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum KeyKind {
    Primary,
    Unique,
    Index,
}

/// SQream's names, and the nearest of our encodings.
pub const COMPRESSIONS: [(&str, Option<Preference>); 8] = [
    ("default", None),
    ("flat", Some(Preference::Plain)),
    ("dict", Some(Preference::Dictionary)),
    ("rle", Some(Preference::RunLength)),
    ("p4d", Some(Preference::Plain)),
    ("sequence", Some(Preference::Plain)),
    ("lz4", Some(Preference::Plain)),
    ("snappy", Some(Preference::Plain)),
];

impl Options {
    pub fn of(shape: &Shape) -> Result<Options> {
        if shape.options.is_empty() {
            return Ok(Options::default());
        }
        serde_json::from_str(&shape.options).map_err(|error| {
            Error::internal(format!("the options of table {} are unreadable: {error}", shape.name))
        })
    }

    pub fn stored_in(&self, shape: Shape) -> Result<Shape> {
        let options = serde_json::to_string(self).map_err(|it| Error::internal(it.to_string()))?;
        Ok(Shape { options, ..shape })
    }

    pub fn column(&self, column: ColumnId) -> &ColumnOptions {
        static NONE: ColumnOptions = ColumnOptions {
            default: None,
            identity: None,
            is_always_generated: false,
            unsigned: None,
            compression: None,
        };
        self.columns.get(&column).unwrap_or(&NONE)
    }

    pub fn enforced_keys(&self) -> impl Iterator<Item = &Key> {
        self.keys.iter().filter(|key| key.is_enforced)
    }

    /// An index has a filter for each of its columns, and any other key for its first.
    pub fn filtered_columns(&self) -> impl Iterator<Item = ColumnId> {
        let of_key = |key: &Key| if key.kind == KeyKind::Index { usize::MAX } else { 1 };
        self.keys.iter().flat_map(move |key| key.columns.iter().copied().take(of_key(key)))
    }

    pub fn layout(&self, column: ColumnId) -> Layout {
        let wanted = self.column(column).compression.as_deref();
        let known = COMPRESSIONS.iter().find(|(name, _)| Some(*name) == wanted);
        Layout {
            preference: known.and_then(|(_, preference)| *preference),
            has_filter: self.filtered_columns().any(|filtered| filtered == column),
        }
    }
}
