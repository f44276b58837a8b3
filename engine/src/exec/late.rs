//! Batches whose columns are read only if someone asks for them.

use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::ArrayRef;
use futures::stream::BoxStream;

use crate::Result;

pub type LateStream = BoxStream<'static, Result<LateBatch>>;

/// At least one row of a node's output.
pub struct LateBatch {
    pub rows: usize,
    pub columns: Vec<Arc<LateColumn>>,
}

pub struct LateColumn {
    read: Box<dyn Fn() -> Result<ArrayRef> + Send + Sync>,
    values: OnceLock<ArrayRef>,
}

impl LateColumn {
    pub fn new(read: impl Fn() -> Result<ArrayRef> + Send + Sync + 'static) -> Arc<LateColumn> {
        Arc::new(LateColumn { read: Box::new(read), values: OnceLock::new() })
    }

    /// In the column's carrier. The producer books the time that reading takes.
    pub fn values(&self) -> Result<&ArrayRef> {
        if let Some(values) = self.values.get() {
            return Ok(values);
        }
        let values = (self.read)()?;
        Ok(self.values.get_or_init(|| values))
    }
}
