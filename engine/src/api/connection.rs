//! One user's sequence of statements.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatchReader;
use parking_lot::Mutex;

use super::Rows;
use super::database::Shared;
use super::run::{self, Request};
use crate::exec::Cancellation;
use crate::{AdapterReport, GpuStatistics, Result, Settings};

/// A run of Arrow batches to load.
pub type BatchSource = Box<dyn RecordBatchReader + Send>;

/// Runs statements one after another, each committed by itself, and each on a snapshot of the
/// database as it began. Connections of one database run at the same time, on any threads.
///
/// Every call blocks its thread. From asynchronous code, make it on one that may block.
pub struct Connection {
    shared: Arc<Shared>,
    settings: Settings,
    last_statement_id: Option<u64>,
    canceller: Canceller,
}

/// Stops a connection's current statement, from any thread.
#[derive(Clone, Debug, Default)]
pub struct Canceller(Arc<Mutex<Cancellation>>);

impl Canceller {
    /// The statement fails with [`Error::Cancelled`](crate::Error::Cancelled), unless it has
    /// already finished. Later statements are not affected.
    pub fn cancel(&self) {
        self.0.lock().cancel();
    }
}

impl Connection {
    pub(super) fn new(shared: Arc<Shared>) -> Connection {
        let settings = shared.settings.clone();
        Connection { shared, settings, last_statement_id: None, canceller: Canceller::default() }
    }

    /// Starts one statement. A query returns once it is planned, and runs as its rows are read;
    /// any other statement returns once it has committed.
    pub fn query(&mut self, sql: &str) -> Result<Rows> {
        self.start(Request::Sql(sql.to_owned()))
    }

    /// Runs one statement to its end, and returns how many rows it wrote or returned.
    pub fn execute(&mut self, sql: &str) -> Result<u64> {
        let rows = self.query(sql)?;
        let written = rows.rows_written();
        rows.into_iter().try_fold(written, |count, batch| Ok(count + batch?.num_rows() as u64))
    }

    /// Creates the table `name`, spelled as in SQL, from batches that share one schema. The
    /// sources are read in parallel, and their rows are stored in their order. Returns the
    /// number of rows.
    pub fn create_table_from(&mut self, name: &str, sources: Vec<BatchSource>) -> Result<u64> {
        Ok(self.start(Request::Load(name.to_owned(), sources))?.rows_written())
    }

    fn start(&mut self, request: Request) -> Result<Rows> {
        let id = self.shared.next_statement_id()?;
        let cancellation = Cancellation::default();
        *self.canceller.0.lock() = cancellation.clone();
        let last_statement_id = self.last_statement_id.replace(id);
        run::start(&self.shared, &mut self.settings, id, last_statement_id, cancellation, request)
    }

    pub fn canceller(&self) -> Canceller {
        self.canceller.clone()
    }

    /// The id of the last statement begun, for `SHOW_NODE_INFO`.
    pub fn last_statement_id(&self) -> Option<u64> {
        self.last_statement_id
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The adapter that this connection's settings select, and what has been done on it, once a
    /// statement has opened it.
    pub fn gpu(&self) -> Option<(AdapterReport, GpuStatistics)> {
        self.shared
            .devices
            .opened(&self.settings.gpu)
            .map(|gpu| (gpu.report().clone(), gpu.statistics()))
    }

    /// The name and WGSL of each kernel compiled on that adapter so far.
    pub fn kernel_sources(&self) -> Vec<(String, Arc<str>)> {
        self.shared
            .devices
            .opened(&self.settings.gpu)
            .map(|gpu| gpu.kernel_sources())
            .unwrap_or_default()
    }
}
