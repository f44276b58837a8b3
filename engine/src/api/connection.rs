//! One user's sequence of statements.

use std::net::IpAddr;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatchReader;
use parking_lot::Mutex;

use super::database::Open;
use super::describe::{Description, describe, examine};
use super::job::Job;
use super::load::Sources;
use super::run::{self, Request};
use super::session::{Choice, Session, State, Work};
use super::{Login, Rows};
use crate::access::Authority;
use crate::exec::FileProgress;
use crate::monitor::{Activity, Client};
use crate::sql::secrets::Redacted;
use crate::sql::statements::Reach;
use crate::sql::{Binder, outline};
use crate::{AdapterReport, CopyInput, Error, GpuStatistics, Parameter, Result, Settings};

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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TransactionState {
    #[default]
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
        let client = database.shared.monitor.connect(user, address, &settings.database);
        client.application.lock().clone_from(&settings.application_name);
        Connection {
            client,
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
    /// files, and runs as its rows are read. Any other statement returns once it has committed.
    pub fn query(&mut self, sql: &str) -> Result<Rows> {
        self.query_with(sql, &[])
    }

    /// The same, with values for `$1`, `$2` and so on.
    ///
    /// ```
    /// # let mut connection = penstock::Database::temporary(Default::default())?.connect();
    /// connection.execute("CREATE TABLE notes (id INT, note TEXT)")?;
    /// let values = [7.into(), "it's safe".into()];
    /// assert_eq!(connection.query_with("INSERT INTO notes VALUES ($1, $2)", &values)?.rows_written(), 1);
    /// # Ok::<(), penstock::Error>(())
    /// ```
    pub fn query_with(&mut self, sql: &str, parameters: &[Parameter]) -> Result<Rows> {
        self.start(Request::Sql(sql.to_owned(), parameters.to_vec()), None)
    }

    /// Runs `COPY ... FROM STDIN`.
    pub fn copy_in(&mut self, sql: &str, input: CopyInput) -> Result<Rows> {
        self.start(Request::Sql(sql.to_owned(), Vec::new()), Some(input))
    }

    /// The types of a statement's parameters and columns. A parameter without a text is one whose
    /// value is not yet known, and if it has no type either, the statement implies one.
    pub fn describe(&mut self, sql: &str, parameters: &[Parameter]) -> Result<Description> {
        let (sql, given) = (sql.to_owned(), parameters.to_vec());
        self.examine(move |job, work, has_failed| describe(job, &work, has_failed, &sql, &given))
    }

    /// The values that `EXECUTE name (...)` gives, as text.
    pub fn arguments(
        &mut self,
        sql: &str,
        parameters: &[Parameter],
    ) -> Result<Vec<Option<String>>> {
        let (sql, parameters, last_statement_id) =
            (sql.to_owned(), parameters.to_vec(), self.last_statement_id);
        self.examine(move |job, work, _| {
            let binder = job.binder(work.transaction.view());
            outline::arguments(
                Binder { parameters: &parameters, last_statement_id, ..binder },
                &sql,
            )
        })
    }

    fn examine<T: Send + 'static>(
        &mut self,
        bind: impl FnOnce(Job, Work, bool) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let activity = Arc::new(Activity::new(0, self.client.clone(), Redacted::default()));
        *self.current.lock() = activity.clone();
        examine(&self.database, &self.session.lock(), activity, bind)
    }

    /// Runs one statement to its end, and returns how many rows it wrote or returned.
    pub fn execute(&mut self, sql: &str) -> Result<u64> {
        let rows = self.query(sql)?;
        let written = if rows.schema().is_some() { 0 } else { rows.rows_written() };
        rows.into_iter().try_fold(written, |count, batch| Ok(count + batch?.num_rows() as u64))
    }

    /// Creates the table `name`, spelled as in SQL, from batches that share one schema. The
    /// sources are read in parallel, and their rows are stored in their order. Returns the
    /// number of rows.
    pub fn create_table_from(&mut self, name: &str, sources: Vec<BatchSource>) -> Result<u64> {
        Ok(self.start(Request::Load(name.to_owned(), Sources::new(sources)), None)?.rows_written())
    }

    fn start(&mut self, request: Request, input: Option<CopyInput>) -> Result<Rows> {
        let id = self.database.shared.next_statement_id()?;
        let shared = &self.database.shared;
        let settings = self.session.lock().settings(shared.settings());
        let text = match &request {
            Request::Sql(text, parameters) => Redacted::of(text, parameters),
            Request::Load(name, _) => {
                Redacted::of(&format!("CREATE TABLE {name} (from Arrow batches)"), &[])
            }
        };
        let mut activity = Activity::new(id, self.client.clone(), text);
        activity.slow_time = settings.slow_time;
        let activity = Arc::new(activity);
        *self.current.lock() = activity.clone();
        input.into_iter().for_each(|input| activity.bulletin.offer_input(input));
        let last_statement_id = self.last_statement_id.replace(id);
        let rows = run::start(
            &self.database,
            &self.session,
            settings,
            activity.clone(),
            last_statement_id,
            request,
        );
        // The statement is remembered long after it ends, and its input must not be.
        activity.bulletin.take_input();
        self.follow_session();
        rows
    }

    fn follow_session(&mut self) {
        *self.client.transaction.lock() = self.transaction_state();
        let session = &mut *self.session.lock();
        if matches!(session.state, State::Idle) {
            session.end_transaction();
            self.client.claims.lock().clear();
        }
        self.settings = session.settings(self.database.shared.settings());
        self.client.database.lock().clone_from(&self.settings.database);
        self.client.application.lock().clone_from(&self.settings.application_name);
    }

    /// Without it, a statement outside any transaction begins an implicit one, as those of one
    /// message do in PostgreSQL. That lasts until [`Self::end_implicit_transaction`], COMMIT or
    /// ROLLBACK, and BEGIN makes it an ordinary one.
    pub fn set_autocommit(&mut self, autocommits: bool) {
        self.session.lock().defers_commit = !autocommits;
    }

    pub fn autocommits(&self) -> bool {
        !self.session.lock().defers_commit
    }

    /// Commits an implicit transaction, or rolls it back if it has failed. Any other goes on.
    pub fn end_implicit_transaction(&mut self) -> Result<()> {
        if !self.session.lock().is_implicit {
            return Ok(());
        }
        let last_statement_id = self.last_statement_id;
        let is_open = self.transaction_state() == TransactionState::Open;
        let committed = if is_open { self.query("COMMIT").map(drop) } else { Ok(()) };
        (self.last_statement_id, self.session.lock().state) = (last_statement_id, State::Idle);
        self.follow_session();
        committed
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

    /// The id of the statement that made the newest savepoint. After `ROLLBACK TO`, the rows of any
    /// later statement may be ones that were rolled back.
    pub fn savepoint_statement_id(&self) -> Option<u64> {
        self.session.lock().savepoints.last().map(|savepoint| savepoint.statement_id)
    }

    /// Does to an open transaction what a failed statement would.
    pub fn fail_transaction(&mut self) {
        self.session.lock().fail_transaction();
        *self.client.transaction.lock() = self.transaction_state();
    }

    /// Waits until its role is dropped or `pg_terminate_backend` names it, and says which. From
    /// then on it runs nothing, and should be dropped.
    pub fn ended(&self) -> impl Future<Output = Error> + Send + use<> {
        let ending = self.client.ending.clone();
        async move {
            ending.cancelled().await;
            ending.reason().map_or(Error::Cancelled, |(reason, _)| reason)
        }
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
