//! Variance and covariance on the CPU. DataFusion's lose their digits where the values are large
//! and close together, so these measure every value from the first of its group.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Float64Array};
use datafusion::arrow::datatypes::Float64Type;
use datafusion::error::Result;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};

use crate::Error;

pub const STATE_COLUMNS: usize = 6;

/// Its arguments are one or two doubles. `sql::semantics::statistics` has applied any FILTER.
pub struct Covariance {
    is_sample: bool,
    groups: Vec<Moments>,
}

#[derive(Clone, Copy, Default)]
struct Moments {
    count: f64,
    origins: [f64; 2],
    /// From the origins.
    means: [f64; 2],
    /// The sum of the products of the deviations from the means.
    products: f64,
}

impl Covariance {
    pub fn named(function: &str) -> Option<Covariance> {
        let is_sample = ["var", "covar_samp"].contains(&function);
        (is_sample || ["var_pop", "covar_pop"].contains(&function))
            .then(|| Covariance { is_sample, groups: Vec::new() })
    }
}

impl Moments {
    fn merge(&mut self, other: Moments) {
        if self.count == 0.0 {
            *self = other;
        } else if other.count > 0.0 {
            let share = other.count / (self.count + other.count);
            let [x, y] = [0, 1].map(|side| {
                other.origins[side] - self.origins[side] + (other.means[side] - self.means[side])
            });
            self.means = [self.means[0] + x * share, self.means[1] + y * share];
            self.products += other.products + x * y * (self.count * share);
            self.count += other.count;
        }
    }
}

impl GroupsAccumulator for Covariance {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        _: Option<&BooleanArray>,
        total_groups: usize,
    ) -> Result<()> {
        self.groups.resize(total_groups, Moments::default());
        let [xs, ys] = [0, values.len() - 1].map(|side| values[side].as_primitive::<Float64Type>());
        for (row, &group) in
            groups.iter().enumerate().filter(|(row, _)| xs.is_valid(*row) && ys.is_valid(*row))
        {
            let origins = [xs.value(row), ys.value(row)];
            let products =
                if origins.iter().all(|value| value.is_finite()) { 0.0 } else { f64::NAN };
            self.groups[group].merge(Moments { count: 1.0, origins, means: [0.0; 2], products });
        }
        Ok(())
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        total_groups: usize,
    ) -> Result<()> {
        self.groups.resize(total_groups, Moments::default());
        let columns: [_; STATE_COLUMNS] =
            std::array::from_fn(|column| states[column].as_primitive::<Float64Type>());
        for (row, &group) in groups.iter().enumerate() {
            let [count, x, y, mean_x, mean_y, products] = columns.map(|column| column.value(row));
            self.groups[group].merge(Moments {
                count,
                origins: [x, y],
                means: [mean_x, mean_y],
                products,
            });
        }
        Ok(())
    }

    fn state(&mut self, emitted: EmitTo) -> Result<Vec<ArrayRef>> {
        let groups = emitted.take_needed(&mut self.groups);
        let flat = |it: &Moments| {
            [it.count, it.origins[0], it.origins[1], it.means[0], it.means[1], it.products]
        };
        let column = |column: usize| {
            Float64Array::from_iter_values(groups.iter().map(|it| flat(it)[column]))
        };
        Ok((0..STATE_COLUMNS).map(|index| Arc::new(column(index)) as ArrayRef).collect())
    }

    fn evaluate(&mut self, emitted: EmitTo) -> Result<ArrayRef> {
        let mean = |Moments { count, products, .. }| {
            let divisor = count - f64::from(u8::from(self.is_sample));
            (divisor > 0.0).then(|| products / divisor)
        };
        Ok(Arc::new(
            emitted.take_needed(&mut self.groups).into_iter().map(mean).collect::<Float64Array>(),
        ))
    }

    fn convert_to_state(&self, _: &[ArrayRef], _: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        Err(Error::internal("our Reduce saves no state for single rows").into())
    }

    fn size(&self) -> usize {
        self.groups.capacity() * size_of::<Moments>()
    }
}
