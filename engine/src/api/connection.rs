//! One user's sequence of statements.

use std::net::IpAddr;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatchReader;
use parking_lot::Mutex;

use super::database::Open;
use super::load::Sources;
use super::run::{self, Request};
use super::session::{Choice, Session, State};
use super::{Login, Rows};
use crate::access::Authority;
use crate::exec::FileProgress;
use crate::monitor::{Activity, Client};
use crate::sql::Binder;
use crate::sql::statements::Reach;
use crate::{AdapterReport, Error, GpuStatistics, Result, Settings};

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
    client: Arc<Client>,
    last_statement_id: Option<u64>,
    current: Current,
}

/// A connection's newest statement.
type Current = Arc<Mutex<Arc<Activity>>>;

/// Whether BEGIN has started a transaction that has not ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransactionState {
    Idle,
    Open,
    /// Nothing runs until `ROLLBACK`.
    Failed,
}

/// Follows a connection's current statement, from any thread.
#[derive(Clone, Debug, Default)]
pub struct Watcher(Current);

impl Watcher {
    pub fn file_progress(&self) -> FileProgress {
        self.0.lock().bulletin.progress()
    }

    /// The share of its input that the statement has read, from 0 to 1, if the size of that is known.
    pub fn progress(&self) -> Option<f64> {
        self.0.lock().progress()
    }
}

/// Stops a connection's current statement, from any thread.
#[derive(Clone, Debug, Default)]
pub struct Canceller(Current);

impl Canceller {
    pub(super) fn of(activity: Arc<Activity>) -> Canceller {
        Canceller(Arc::new(activity.into()))
    }

    /// The statement fails with [`Error::Cancelled`], unless it has already finished. Later
    /// statements are not affected.
    pub fn cancel(&self) {
        self.0.lock().cancellation.cancel();
    }

    /// Waits until the statement is stopped, by whatever means, and says why. It also returns once
    /// the statement's rows have been read to their end or dropped.
    pub async fn cancelled(&self) -> Error {
        let activity = self.0.lock().clone();
        activity.cancellation.cancelled().await;
        activity.explain(Error::Cancelled)
    }
}

impl Connection {
    pub(super) fn new(
        database: Arc<Open>,
        user: &str,
        address: Option<IpAddr>,
        session: Session,
    ) -> Connection {
        let settings = session.settings(database.shared.settings());
        Connection {
            client: database.shared.monitor.connect(user, address, &settings.database),
            session: Arc::new(session.into()),
            database,
            settings,
            last_statement_id: None,
            current: Current::default(),
        }
    }

    pub(super) fn log_in(database: Arc<Open>, login: &Login) -> Result<Connection> {
        let shared = &database.shared;
        let (snapshot, settings, activity) =
            (shared.tables.store().snapshot(), shared.settings(), Activity::default());
        let binder =
            Binder::new(&snapshot, &settings, &shared.monitor, &activity).as_role(&login.user);
        let start =
            ("database".to_owned(), login.database.clone().unwrap_or(settings.database.clone()));
        let mut session = Session::default();
        for (name, value) in login.settings.iter().chain([&start]) {
            match binder.assignment(Reach::Session, name, Some(value.clone())) {
                Ok(checked)
                    if let (Reach::Session, Some(setting)) = (checked.reach, checked.setting) =>
                {
                    session.first_choices.push(Choice {
                        setting,
                        value: value.clone(),
                        is_local: false,
                    })
                }
                Ok(_) => {
                    return Err(Error::invalid(format!(
                        "the setting {name} is the whole database's"
                    )));
                }
                // Drivers send their machine's zone unasked. They are told that it is UTC.
                Err(_) if name.eq_ignore_ascii_case("TimeZone") => {}
                Err(error) => return Err(error),
            }
        }
        Ok(Connection::new(database.clone(), &login.user, Some(login.address), session))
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
        let shared = &self.database.shared;
        let settings = self.session.lock().settings(shared.settings());
        let text = match &request {
            Request::Sql(text) => text,
            Request::Load(name, _) => &format!("CREATE TABLE {name} (from Arrow batches)"),
        };
        let activity = Arc::new(Activity::new(id, self.client.clone(), text));
        *self.current.lock() = activity.clone();
        let last_statement_id = self.last_statement_id.replace(id);
        let rows = run::start(
            &self.database,
            &self.session,
            settings,
            activity,
            last_statement_id,
            request,
        );
        let session = &mut *self.session.lock();
        if matches!(session.state, State::Idle) {
            session.end_transaction();
            self.client.claims.lock().clear();
        }
        self.settings = session.settings(shared.settings());
        self.client.database.lock().clone_from(&self.settings.database);
        rows
    }

    /// Whether BEGIN has started a transaction that has not ended. Dropping the connection rolls it back.
    pub fn is_in_transaction(&self) -> bool {
        self.transaction_state() != TransactionState::Idle
    }

    pub fn transaction_state(&self) -> TransactionState {
        match self.session.lock().state {
            State::Idle => TransactionState::Idle,
            State::Open(_) => TransactionState::Open,
            State::Failed => TransactionState::Failed,
        }
    }

    /// Does to an open transaction what a failed statement would.
    pub fn fail_transaction(&mut self) {
        self.session.lock().fail_transaction();
    }

    /// As `SHOW_CONNECTIONS` and the log have it.
    pub fn id(&self) -> u32 {
        self.client.id
    }

    pub fn user(&self) -> &str {
        &self.client.user
    }

    pub fn is_superuser(&self) -> bool {
        Authority::new(self.user(), &self.database.shared.tables.store().snapshot()).is_superuser()
    }

    pub fn canceller(&self) -> Canceller {
        Canceller(self.current.clone())
    }

    pub fn watcher(&self) -> Watcher {
        Watcher(self.current.clone())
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

impl Drop for Connection {
    fn drop(&mut self) {
        self.database.shared.monitor.disconnect(&self.client);
    }
}
