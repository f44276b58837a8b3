//! A caller's Arrow batches, as the rows of a new table.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use futures::{StreamExt, stream};
use parking_lot::Mutex;

use super::BatchSource;
use super::writes::Lower;
use crate::exec::{self, carrier};
use crate::{Error, Result};

/// Each is taken by the partition that reads it.
pub(super) struct Sources(Mutex<Vec<Option<BatchSource>>>);

impl Sources {
    pub fn new(sources: Vec<BatchSource>) -> Sources {
        Sources(Mutex::new(sources.into_iter().map(Some).collect()))
    }

    pub fn take(&self) -> Sources {
        Sources(Mutex::new(std::mem::take(&mut self.0.lock())))
    }

    pub fn schema(&self) -> Result<SchemaRef> {
        let first = self.0.lock().iter().flatten().next().map(|source| source.schema());
        first.ok_or_else(|| Error::invalid("a table needs at least one source"))
    }

    /// Stands in for a plan that has the table's columns and no rows.
    pub fn into_lower(self) -> Result<Lower> {
        let (schema, partitions) = (self.schema()?, self.0.lock().len());
        Ok(Box::new(move |node, statement| {
            let (output, carried) = (node.output.clone(), node.schema());
            let admit = Arc::new(move |batch: RecordBatch| {
                if batch.schema_ref().fields() != schema.fields() {
                    return Err(Error::invalid(
                        "a batch's columns differ from those of the first source",
                    ));
                }
                let columns = batch
                    .columns()
                    .iter()
                    .zip(&output)
                    .map(|(column, field)| carrier::admit(column, field));
                exec::batch(&carried, columns.collect::<Result<_>>()?, batch.num_rows())
            });
            Ok(exec::flow::flow(node, statement, partitions, move |partition| {
                let (source, admit) = (self.0.lock()[partition].take(), admit.clone());
                source.map_or_else(
                    || stream::empty().boxed(),
                    |source| exec::cooperative(source.map(move |batch| admit(batch?))),
                )
            }))
        }))
    }
}
