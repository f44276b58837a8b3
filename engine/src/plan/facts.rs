//! What the plan knows about a value before it runs, and the machine type that follows.
//!
//! Invariant: facts are proofs, never estimates. Executors drop checks on their word.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};

use super::{Dictionary, types};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Facts {
    /// False only if the value is never NULL.
    pub nullable: bool,
    /// Holds every non-NULL value. Present exactly for exact types (see [`types::limit`]).
    pub range: Option<Range>,
    /// The value is a code: it stands for this dictionary's entry at that index.
    pub dictionary: Option<Arc<Dictionary>>,
}

impl Facts {
    /// All that the type alone proves.
    pub fn of_type(data_type: &DataType, nullable: bool) -> Facts {
        Facts { nullable, range: types::limit(data_type), dictionary: None }
    }

    /// What holds of a value that may be any of `all`.
    pub fn of_all<'a>(data_type: &DataType, all: impl Iterator<Item = &'a Facts> + Clone) -> Facts {
        let range = all.clone().filter_map(|facts| facts.range).reduce(Range::union);
        let range = types::limit(data_type).map(|_| range.unwrap_or(Range::point(0)));
        Facts { nullable: all.into_iter().any(|facts| facts.nullable), range, dictionary: None }
    }

    pub fn of_codes(dictionary: Arc<Dictionary>, nullable: bool) -> Facts {
        let last = dictionary.len().saturating_sub(1) as i128;
        Facts { nullable, range: Some(Range::new(0, last)), dictionary: Some(dictionary) }
    }

    pub fn class(&self, data_type: &DataType) -> Class {
        match (self.range, data_type) {
            (Some(range), _) => range.class(),
            (None, DataType::Boolean) => Class::Bool,
            (None, DataType::Float32) => Class::F32,
            (None, DataType::Float64) => Class::F64,
            (None, other) if types::is_text(other) => Class::Text,
            (None, _) => Class::Opaque,
        }
    }
}

/// How a value is held while a query runs. The integer classes are ordered by width.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Class {
    Bool,
    I32,
    I64,
    I128,
    F32,
    F64,
    Text,
    /// Any other Arrow type. It is carried along, and only DataFusion computes on it.
    Opaque,
}

impl Class {
    pub fn is_integer(self) -> bool {
        matches!(self, Class::I32 | Class::I64 | Class::I128)
    }

    pub fn is_float(self) -> bool {
        matches!(self, Class::F32 | Class::F64)
    }

    /// The Arrow type that carries this class between producers.
    pub fn carrier(self, data_type: &DataType) -> DataType {
        match self {
            Class::Bool => DataType::Boolean,
            Class::I32 => DataType::Int32,
            Class::I64 => DataType::Int64,
            Class::I128 => DataType::Decimal128(38, 0),
            Class::F32 => DataType::Float32,
            Class::F64 => DataType::Float64,
            Class::Text => DataType::Utf8View,
            Class::Opaque => data_type.clone(),
        }
    }
}

/// The integers from `min` to `max`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Range {
    pub min: i128,
    pub max: i128,
}

impl Range {
    pub const fn new(min: i128, max: i128) -> Range {
        Range { min, max }
    }

    pub const fn point(value: i128) -> Range {
        Range::new(value, value)
    }

    pub fn class(self) -> Class {
        if Range::new(i32::MIN.into(), i32::MAX.into()).covers(self) {
            Class::I32
        } else if Range::new(i64::MIN.into(), i64::MAX.into()).covers(self) {
            Class::I64
        } else {
            Class::I128
        }
    }

    pub fn contains(self, value: i128) -> bool {
        self.min <= value && value <= self.max
    }

    pub fn covers(self, other: Range) -> bool {
        self.min <= other.min && other.max <= self.max
    }

    /// How many integers the range holds, saturating.
    pub fn span(self) -> u128 {
        self.max.abs_diff(self.min).saturating_add(1)
    }

    /// The largest absolute value, saturating.
    pub fn magnitude(self) -> i128 {
        self.min.saturating_abs().max(self.max.saturating_abs())
    }

    pub fn union(self, other: Range) -> Range {
        Range::new(self.min.min(other.min), self.max.max(other.max))
    }

    /// The part inside `limit`, or its nearer end if there is none.
    pub fn clamp(self, limit: Range) -> Range {
        Range::new(self.min.clamp(limit.min, limit.max), self.max.clamp(limit.min, limit.max))
    }

    /// The range of `operation` over both ranges, for an operation whose extremes lie at the
    /// corners. `None` if it may pass 128 bits.
    pub fn combine(
        self,
        other: Range,
        operation: impl Fn(i128, i128) -> Option<i128>,
    ) -> Option<Range> {
        let mut result = Range::point(operation(self.min, other.min)?);
        for (left, right) in [(self.min, other.max), (self.max, other.min), (self.max, other.max)] {
            result = result.union(Range::point(operation(left, right)?));
        }
        Some(result)
    }
}
