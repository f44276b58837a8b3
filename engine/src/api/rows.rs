//! A statement's result.

use std::sync::{Arc, mpsc as blocking};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use futures::StreamExt;
use futures::channel::mpsc;
use tokio::task::AbortHandle;

use super::database::Open;
use crate::Result;
use crate::exec::Cancellation;

/// The rows of one statement, as Arrow batches. The statement runs only a little ahead of its
/// reader, and dropping this stops it. After an error there are no more batches.
pub struct Rows {
    pub(super) schema: Option<SchemaRef>,
    pub(super) rows_written: u64,
    pub(super) notices: Vec<String>,
    pub(super) batches: mpsc::Receiver<Result<RecordBatch>>,
    /// `None` once the statement has ended.
    pub(super) running: Option<Running>,
    pub(super) statement_id: u64,
}

/// Dropping it ends the statement, and waits until its work has stopped.
pub(super) struct Running {
    pub statement_id: u64,
    pub cancellation: Cancellation,
    pub task: AbortHandle,
    pub alive: blocking::Receiver<()>,
    pub database: Arc<Open>,
}

impl Rows {
    /// The result's columns. `None` for a statement that has no result, such as `INSERT`.
    ///
    /// Text is `Utf8View`, NUMERIC is `Decimal128`, and timestamps count microseconds. Two
    /// columns may share a name.
    pub fn schema(&self) -> Option<&SchemaRef> {
        self.schema.as_ref()
    }

    /// What the user should be told although the statement succeeded.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    /// How many rows the statement added, changed or deleted.
    pub fn rows_written(&self) -> u64 {
        self.rows_written
    }

    /// For `SHOW_NODE_INFO`, which another connection can call while the rows are being read.
    pub fn statement_id(&self) -> u64 {
        self.statement_id
    }
}

impl Iterator for Rows {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Result<RecordBatch>> {
        let next = match self.running.as_ref()?.cancellation.check() {
            Ok(()) => pollster::block_on(self.batches.next()),
            Err(cancelled) => Some(Err(cancelled)),
        };
        if !matches!(next, Some(Ok(_))) {
            self.running = None;
        }
        next
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.cancellation.cancel();
        self.task.abort();
        // Nothing is ever sent: this returns when the last holder hangs up.
        self.alive.recv().ok();
        self.database.shared.history.finish(self.statement_id);
    }
}
