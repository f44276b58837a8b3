//! What a table's rows were like when they were last sampled. It is for guessing, and proves nothing.
//!
//! The order of the fields here is part of the stored format. [`crate::sample`] makes them.

use serde::{Deserialize, Serialize};

use crate::{ColumnData, ColumnId, ColumnType, Scalar};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    /// Deleted ones aside.
    pub rows: u64,
    /// The table's [`crate::Table::churn`] at the time.
    pub churn: u64,
    pub columns: Vec<ColumnSummary>,
}

/// Every share is of all the rows, those with a NULL included.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ColumnSummary {
    pub id: ColumnId,
    pub column_type: ColumnType,
    pub distinct: u64,
    pub null_share: f64,
    /// The most common values with their shares, in order of value.
    pub common: Vec<(Scalar, f64)>,
    /// The share of the other values.
    pub rest_share: f64,
    /// Of integers: they cut the other values into parts of as many rows, from the least to the greatest.
    pub histogram: Vec<i128>,
    /// The same few rows of each column, with long texts cut short.
    pub sample: ColumnData,
}

impl ColumnSummary {
    pub fn common_share(&self, value: &Scalar) -> Option<f64> {
        let found = self.common.binary_search_by(|(known, _)| known.cmp(value));
        found.ok().map(|index| self.common[index].1)
    }

    /// How many values are not among the common ones.
    pub fn rest_distinct(&self) -> f64 {
        self.distinct.saturating_sub(self.common.len() as u64).max(1) as f64
    }

    /// The share of the rows whose integer is from `min` to `max`.
    pub fn share_between(&self, min: i128, max: i128) -> f64 {
        let is_within =
            |value: &Scalar| matches!(value, Scalar::Integer(it) if (min..=max).contains(it));
        let common: f64 = self.common.iter().filter(|it| is_within(&it.0)).map(|it| it.1).sum();
        let width =
            |from: i128, to: i128| if from > to { 0.0 } else { to.abs_diff(from) as f64 + 1.0 };
        let covered = self.histogram.windows(2).map(|part| {
            // A bound belongs to the part below it, if that has any other value.
            let least = part[0].saturating_add((part[0] > self.histogram[0]).into()).min(part[1]);
            width(least.max(min), part[1].min(max)) / width(least, part[1])
        });
        common + self.rest_share * covered.sum::<f64>() / (self.histogram.len().max(2) - 1) as f64
    }
}
