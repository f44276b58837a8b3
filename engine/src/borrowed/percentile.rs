//! MEDIAN and PERCENTILE_CONT, which select the two values that matter and sort nothing. DataFusion's
//! interpolate to only six digits.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Float64Array, ListArray};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::datatypes::{DataType, Field, Float64Type};
use datafusion::error::Result;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};

use crate::Error;

pub struct Percentile {
    fraction: f64,
    descending: bool,
    groups: Vec<Vec<f64>>,
    values: usize,
}

impl Percentile {
    pub fn new(fraction: f64, descending: bool) -> Percentile {
        Percentile { fraction, descending, groups: Vec::new(), values: 0 }
    }

    fn take(&mut self, emitted: EmitTo) -> Vec<Vec<f64>> {
        let groups = emitted.take_needed(&mut self.groups);
        self.values -= groups.iter().map(Vec::len).sum::<usize>();
        groups
    }

    fn of(&self, values: &mut [f64]) -> Option<f64> {
        let order =
            |a: &f64, b: &f64| if self.descending { b.total_cmp(a) } else { a.total_cmp(b) };
        let place = self.fraction * values.len().checked_sub(1)? as f64;
        let (_, &mut below, later) = values.select_nth_unstable_by(place as usize, order);
        let above = later.iter().copied().filter(|_| place.fract() > 0.0).min_by(order);
        Some(
            above
                .filter(|&above| above != below)
                .map_or(below, |above| below + (above - below) * place.fract()),
        )
    }
}

impl GroupsAccumulator for Percentile {
    fn update_batch(
        &mut self,
        args: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        total: usize,
    ) -> Result<()> {
        self.groups.resize_with(total, Vec::new);
        let values = args[0].as_primitive::<Float64Type>();
        for (row, (&group, &value)) in groups.iter().zip(values.values()).enumerate() {
            if values.is_valid(row)
                && filter.is_none_or(|kept| kept.is_valid(row) && kept.value(row))
            {
                self.groups[group].push(value);
                self.values += 1;
            }
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        self.groups.resize_with(total, Vec::new);
        let lists = states[0].as_list::<i32>();
        let values = lists.values().as_primitive::<Float64Type>().values();
        for (&group, &[start, end]) in groups.iter().zip(lists.value_offsets().array_windows()) {
            self.groups[group].extend_from_slice(&values[start as usize..end as usize]);
            self.values += (end - start) as usize;
        }
        Ok(())
    }

    fn state(&mut self, emitted: EmitTo) -> Result<Vec<ArrayRef>> {
        if i32::try_from(self.values).is_err() {
            return Err(Error::unsupported(
                "a percentile of more than 2 billion values on one thread",
            )
            .into());
        }
        let groups = self.take(emitted);
        let item = Arc::new(Field::new_list_field(DataType::Float64, true));
        let offsets = OffsetBuffer::from_lengths(groups.iter().map(Vec::len));
        let values = Arc::new(Float64Array::from(groups.concat()));
        Ok(vec![Arc::new(ListArray::try_new(item, offsets, values, None)?)])
    }

    fn evaluate(&mut self, emitted: EmitTo) -> Result<ArrayRef> {
        let groups = self.take(emitted).into_iter();
        Ok(Arc::new(groups.map(|mut values| self.of(&mut values)).collect::<Float64Array>()))
    }

    fn convert_to_state(&self, _: &[ArrayRef], _: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        Err(Error::internal("rows are never made states one by one").into())
    }

    fn size(&self) -> usize {
        // A vector that has grown is up to half empty, and the shortest holds four.
        (size_of::<Vec<f64>>() + 4 * size_of::<f64>()) * self.groups.capacity()
            + 2 * size_of::<f64>() * self.values
    }
}
