//! One user's sequence of statements.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatchReader;
use parking_lot::Mutex;

use super::Rows;
use super::database::Open;
use super::load::Sources;
use super::run::{self, Request};
use super::session::{Session, State};
use crate::exec::{Bulletin, Cancellation, FileProgress};
use crate::{AdapterReport, GpuStatistics, Result, Settings};

/// A run of Arrow batches to load.
pub type BatchSource = Box<dyn RecordBatchReader + Send>;

/// Runs statements one after another. Each transaction reads a snapshot of the database as it
/// began, and without BEGIN each statement is one. Connections of one database run at the same time, on any threads.
///
/// Every call blocks its thread. From asynchronous code, make it on one that may block.
pub struct Connection {
    /// Before the database, whose folder must outlast its chunks.
    session: Arc<Mutex<Session>>,
    /// The session's, as of the last statement.
    settings: Settings,
    database: Arc<Open>,
    last_statement_id: Option<u64>,
    canceller: Canceller,
    watcher: Watcher,
}

/// Follows a connection's current statement, from any thread.
#[derive(Clone, Debug, Default)]
pub struct Watcher(Arc<Bulletin>);

impl Watcher {
    pub fn file_progress(&self) -> FileProgress {
        self.0.progress()
    }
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
    pub(super) fn new(database: Arc<Open>) -> Connection {
        let settings = database.shared.settings.clone();
        let session = Session {
            settings: settings.clone(),
            settings_to_restore: None,
            temporary: Vec::new(),
            state: State::Idle,
        };
        Connection {
            session: Arc::new(session.into()),
            database,
            settings,
            last_statement_id: None,
            canceller: Canceller::default(),
            watcher: Watcher::default(),
        }
    }

    /// Starts one statement. A query returns once it is planned, or has its first rows if it reads
    /// text files, and runs as its rows are read. Any other statement returns once it has committed.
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
        Ok(self.start(Request::Load(name.to_owned(), Sources::new(sources)))?.rows_written())
    }

    fn start(&mut self, request: Request) -> Result<Rows> {
        let id = self.database.shared.next_statement_id()?;
        let cancellation = Cancellation::default();
        *self.canceller.0.lock() = cancellation.clone();
        let last_statement_id = self.last_statement_id.replace(id);
        let bulletin = self.watcher.0.clone();
        bulletin.clear();
        let rows = run::start(
            &self.database,
            &self.session,
            id,
            last_statement_id,
            cancellation,
            bulletin,
            request,
        );
        self.settings = self.session.lock().settings.clone();
        rows
    }

    /// Whether BEGIN has started a transaction that has not ended. Dropping the connection rolls it back.
    pub fn is_in_transaction(&self) -> bool {
        !matches!(self.session.lock().state, State::Idle)
    }

    pub fn canceller(&self) -> Canceller {
        self.canceller.clone()
    }

    pub fn watcher(&self) -> Watcher {
        self.watcher.clone()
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
        self.database
            .shared
            .devices
            .opened(&self.settings.gpu)
            .map(|gpu| (gpu.report().clone(), gpu.statistics()))
    }

    /// For tests: sets the fault that will strike that adapter, and returns any that had yet to.
    #[doc(hidden)]
    pub fn inject_gpu_fault(&self, fault: Option<crate::GpuFault>) -> Option<crate::GpuFault> {
        self.database.shared.devices.opened(&self.settings.gpu)?.inject(fault)
    }

    /// The name and WGSL of each kernel compiled on that adapter so far.
    pub fn kernel_sources(&self) -> Vec<(String, Arc<str>)> {
        self.database
            .shared
            .devices
            .opened(&self.settings.gpu)
            .map(|gpu| gpu.kernel_sources())
            .unwrap_or_default()
    }
}
