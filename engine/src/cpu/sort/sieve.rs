//! Dropping rows from a top-k by their first key alone.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, Scalar, UInt64Array};
use datafusion::arrow::compute::kernels::cmp;
use datafusion::arrow::compute::{SortOptions, take};
use datafusion::arrow::datatypes::SchemaRef;
use futures::{StreamExt, TryStreamExt, future};
use parking_lot::RwLock;

use crate::exec::{self, BatchStream, LateBatch, Producer};
use crate::{Result, memory};

/// A first key that as many rows as the limit are known not to sort after. The workers share it.
#[derive(Default)]
pub struct Bound(RwLock<Option<ArrayRef>>);

impl Bound {
    /// Which of `keys` are not past it. `None` is all.
    pub fn admits(&self, keys: &ArrayRef, options: SortOptions) -> Result<Option<BooleanArray>> {
        let Some(bound) = self.0.read().clone() else { return Ok(None) };
        if keys.data_type().is_nested() || bound.logical_null_count() > 0 && !options.nulls_first {
            return Ok(None);
        }
        let compare = if options.descending { cmp::gt_eq } else { cmp::lt_eq };
        let (holds, nulls) = compare(keys, &Scalar::new(bound))?.into_parts();
        let mut kept = nulls.map_or(holds.clone(), |known| &holds & known.inner());
        if let Some(valid) = keys.logical_nulls().filter(|_| options.nulls_first) {
            kept = &kept | &!valid.inner();
        }
        Ok(Some(BooleanArray::new(kept, None)))
    }

    fn excludes(&self, keys: &ArrayRef, options: SortOptions) -> Result<bool> {
        Ok(self.admits(keys, options)?.is_some_and(|kept| !kept.has_true()))
    }

    /// Lowers it to the last of `keys`, unless another worker has taken it further.
    pub fn lower_to(&self, keys: &ArrayRef, options: SortOptions) -> Result<()> {
        let key = take(keys, &UInt64Array::from(vec![keys.len() as u64 - 1]), None)?;
        if !self.excludes(&key, options)? {
            *self.0.write() = Some(memory::compact(&key).unwrap_or(key));
        }
        Ok(())
    }
}

/// The input of a top-k, less the late batches that are wholly past the bound.
pub struct Sieve {
    pub input: Arc<dyn Producer>,
    pub schema: SchemaRef,
    pub key: (usize, SortOptions),
    pub bound: Arc<Bound>,
}

impl Producer for Sieve {
    fn partitions(&self) -> usize {
        self.input.partitions()
    }

    fn stream(self: Arc<Self>, partition: usize) -> BatchStream {
        let Some(batches) = self.input.clone().late_stream(partition) else {
            return self.input.clone().stream(partition);
        };
        let read = move |LateBatch { rows, columns }| {
            if self.bound.excludes(columns[self.key.0].values()?, self.key.1)? {
                return Ok(None);
            }
            let columns = columns.iter().map(|column| column.values().cloned());
            exec::batch(&self.schema, columns.collect::<Result<_>>()?, rows).map(Some)
        };
        batches.try_filter_map(move |batch| future::ready(read(batch))).boxed()
    }
}
