//! A statement's result.

use std::sync::{Arc, Weak, mpsc as blocking};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use futures::StreamExt;
use futures::channel::mpsc;
use parking_lot::Mutex;

use super::Canceller;
use super::database::Open;
use super::session::Session;
use crate::files::client::{ClientCopy, CopyFormat};
use crate::monitor::Activity;
use crate::{Error, Result};

/// The rows of one statement, as Arrow batches. The statement runs only a little ahead of its
/// reader, and dropping this stops it. After an error there are no more batches.
pub struct Rows {
    pub(super) schema: Option<SchemaRef>,
    pub(super) rows_written: u64,
    pub(super) notices: Vec<String>,
    pub(super) batches: mpsc::Receiver<Result<RecordBatch>>,
    /// `None` once the statement has ended.
    pub(super) running: Option<Running>,
    pub(super) activity: Arc<Activity>,
}

/// Dropping it ends the statement, and waits until its work has stopped.
pub(super) struct Running {
    pub activity: Arc<Activity>,
    /// `None` if what is left of its work need not be waited for.
    pub alive: Option<blocking::Receiver<()>>,
    pub session: Weak<Mutex<Session>>,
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
        self.activity.id
    }

    /// PostgreSQL's name for this kind of statement, such as `SELECT` or `CREATE TABLE`.
    pub fn command(&self) -> &str {
        self.activity.tag.get().map_or("", String::as_str)
    }

    /// If these are the rows of `COPY ... TO STDOUT`, how it asks for them to be written.
    pub fn copy_format(&self) -> Option<&CopyFormat> {
        if let ClientCopy::Out(format) = self.activity.copy.get()? { Some(format) } else { None }
    }

    /// Stops this statement, whatever its connection runs later.
    pub fn canceller(&self) -> Canceller {
        Canceller::of(self.activity.clone())
    }
}

impl Iterator for Rows {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Result<RecordBatch>> {
        let (running, cancellation) = (self.running.as_ref()?, &self.activity.cancellation);
        // A stopped statement's channel ends early, which must not pass for the end of its rows.
        let next =
            cancellation.check().and_then(|()| match pollster::block_on(self.batches.next()) {
                None => cancellation.check().map(|()| None),
                batch => batch.transpose(),
            });
        let next = next.map_err(|error| running.fail(error)).transpose();
        if !matches!(next, Some(Ok(_))) {
            self.running = None;
        }
        next
    }
}

impl Running {
    /// Ends the statement and its transaction with `error`, and returns that as the user should see it.
    pub fn fail(&self, error: Error) -> Error {
        let error = self.activity.explain(error);
        self.activity.conclude(Err(error.clone()));
        self.session.upgrade().inspect(|session| session.lock().fail_transaction());
        error
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // A reader may lose interest.
        if self.activity.cancellation.check().is_ok() {
            self.activity.conclude(Ok(0));
        }
        self.activity.cancellation.cancel();
        // Nothing is ever sent: this returns when the last holder hangs up.
        self.alive.as_ref().map(blocking::Receiver::recv);
        let shared = &self.database.shared;
        shared.devices.log_losses(|| self.activity.origin());
        shared.monitor.finish(&self.activity);
    }
}
