//! One statement from its text to its commit.

use std::sync::{Arc, mpsc as blocking};

use datafusion::arrow::datatypes::{self as arrow, Schema, SchemaRef};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use penstock_storage::{Change, Snapshot, Store, Transaction};

use super::database::Shared;
use super::run::Request;
use super::session::{Session, State, Work};
use crate::exec::{self, BatchStream, Bulletin, Cancellation, Statement, carrier};
use crate::monitor::{NodeTree, Sink};
use crate::plan::{Plan, ResultColumn, Value, types};
use crate::sql::{Binder, Command};
use crate::{Error, Result, Settings, files, gpu, memory, optimize};

/// What a statement has come to by the time its caller hears of it.
#[derive(Default)]
pub(super) struct Outcome {
    pub rows: Option<(SchemaRef, BatchStream)>,
    pub rows_written: u64,
    pub notices: Vec<String>,
}

#[derive(Clone)]
pub(super) struct Job {
    pub shared: Arc<Shared>,
    pub settings: Settings,
    /// `None` for work that no one has asked for, whose nodes are not shown.
    pub id: Option<u64>,
    pub last_statement_id: Option<u64>,
    pub started_at: chrono::DateTime<chrono::Utc>,
    pub threads: usize,
    pub cancellation: Cancellation,
    pub bulletin: Arc<Bulletin>,
    pub alive: blocking::Sender<()>,
}

impl Job {
    pub fn store(&self) -> &Arc<Store> {
        self.shared.tables.store()
    }

    pub fn binder<'a>(&'a self, snapshot: &'a Snapshot) -> Binder<'a> {
        Binder {
            snapshot,
            history: &self.shared.history,
            settings: &self.settings,
            database: &self.settings.database,
            last_statement_id: self.last_statement_id,
            started_at: self.started_at,
            rewrites: self.settings.rewrites,
            depth: 0,
            defining: None,
            copied: None,
            samples_all: false,
            bare_names: None,
            cancellation: &self.cancellation,
        }
    }

    pub async fn run(self, request: Request, session: &Mutex<Session>) -> Result<Outcome> {
        let outcome = self.run_in_transaction(request, session).await;
        // A transaction that ended without committing takes its SETs with it.
        let session = &mut *session.lock();
        let has_ended = matches!(session.state, State::Idle);
        if let Some(settings) = session.settings_to_restore.take_if(|_| has_ended) {
            self.switch_to(&settings);
            session.settings = settings;
        }
        outcome
    }

    async fn run_in_transaction(
        &self,
        request: Request,
        session: &Mutex<Session>,
    ) -> Result<Outcome> {
        let (state, temporary) = {
            let Session { state, temporary, .. } = &mut *session.lock();
            let meanwhile = if matches!(state, State::Idle) { State::Idle } else { State::Failed };
            (std::mem::replace(state, meanwhile), temporary.clone())
        };
        let (is_explicit, has_failed) =
            (!matches!(state, State::Idle), matches!(state, State::Failed));
        let begin = |hold| {
            Ok::<_, Error>(Work {
                transaction: self.store().begin(&temporary)?,
                is_read_only: false,
                hold,
            })
        };
        let mut work = if let State::Open(work) = state { work } else { begin(None)? };
        let bind = |work: &Work, samples_all| {
            let binder = Binder { samples_all, ..self.binder(work.transaction.view()) };
            match &request {
                Request::Sql(text) => binder.bind(text),
                Request::Load(name, sources) => {
                    binder.new_table(name, &*sources.schema()?).map(Command::CreateTable)
                }
            }
        };
        let mut command = bind(&work, false);
        if has_failed && !matches!(command, Ok(Command::Commit | Command::Rollback)) {
            return Err(Error::TransactionFailed);
        }
        if !is_explicit && command.as_ref().is_ok_and(Command::may_remove_rows) {
            let hold = Some(self.shared.upkeep.hold().await);
            if self.store().snapshot().version() == work.transaction.base().version() {
                work.hold = hold;
            } else {
                work = begin(hold)?;
                command = bind(&work, false);
            }
        }

        let mut stays_open = is_explicit;
        let notice = |text: &str| Outcome { notices: vec![text.to_owned()], ..Outcome::default() };
        let consumed = match &command {
            Ok(Command::Consume(..)) if is_explicit => {
                return Err(Error::invalid(
                    "DELETE_SOURCE_ON_SUCCESS cannot be rolled back, so it cannot run inside a transaction",
                ));
            }
            Ok(Command::Consume(_, files)) => Some(files.clone()),
            _ => None,
        };
        let mut outcome = match command? {
            Command::Begin { .. } if is_explicit => notice("a transaction is already in progress"),
            Command::Begin { is_read_only } => {
                (work.is_read_only, stays_open) = (is_read_only, true);
                work.hold.take_if(|_| is_read_only);
                Outcome::default()
            }
            Command::Commit | Command::Rollback if !is_explicit => {
                notice("no transaction is in progress")
            }
            Command::Rollback => {
                session.lock().state = State::Idle;
                return Ok(Outcome::default());
            }
            Command::Commit => {
                (session.lock().state, stays_open) = (State::Idle, false);
                if has_failed { Err(Error::RolledBack) } else { Ok(Outcome::default()) }?
            }
            Command::Set { name, value } => {
                let settings = self.set(&name, &value, work.transaction.view())?;
                let session = &mut *session.lock();
                session
                    .settings_to_restore
                    .get_or_insert(std::mem::replace(&mut session.settings, settings));
                Outcome::default()
            }
            command => match self.execute(command, &request, &mut work).await {
                Err(Error::PastSample { .. }) => {
                    self.bulletin.clear();
                    let command = bind(&work, true)?;
                    self.execute(command, &request, &mut work).await?
                }
                outcome => outcome?,
            },
        };
        if stays_open {
            session.lock().state = State::Open(work);
        } else {
            self.commit(&work.transaction).await?;
            let kept = work.transaction.temporary_tables();
            let dropped =
                temporary.iter().filter(|old| kept.iter().all(|table| table.id != old.id));
            dropped.for_each(|table| self.shared.forget(table));
            let session = &mut *session.lock();
            (session.temporary, session.settings_to_restore) = (kept, None);
        }
        outcome.notices.extend(self.bulletin.take_notices());
        outcome
            .notices
            .extend(consumed.as_ref().map(files::delete).transpose()?.into_iter().flatten());
        Ok(outcome)
    }

    async fn execute(
        &self,
        command: Command,
        request: &Request,
        work: &mut Work,
    ) -> Result<Outcome> {
        let (view, mut outcome) = (work.transaction.view().clone(), Outcome::default());
        let (is_in_transaction, transaction) = (work.hold.is_some(), &mut work.transaction);
        match command {
            Command::Query(plan) => {
                // Until its first rows it can start again, and its notices can still be shown.
                let awaits_rows = plan.root.reads_text_files();
                let (schema, rows) = self.query(plan, &view)?;
                outcome.rows =
                    Some((schema, if awaits_rows { exec::started(rows).await? } else { rows }));
            }
            Command::Export(export) => outcome.rows_written = self.export(*export, &view).await?,
            Command::Show(name) => outcome.rows = Some(self.query(self.show(name)?, &view)?),
            Command::BackUp(folder) => self.back_up(folder).await?,
            Command::Check => outcome.rows = Some(self.query(self.check(&view).await?, &view)?),
            _ if work.is_read_only => return Err(Error::invalid("the transaction is READ ONLY")),
            Command::CreateTable(mut new) => {
                outcome.notices = std::mem::take(&mut new.notices);
                let sources = if let Request::Load(_, sources) = request {
                    Some(sources.take())
                } else {
                    None
                };
                outcome.rows_written = self.create(new, sources, transaction).await?;
            }
            Command::Write(write) | Command::Consume(write, _) => {
                outcome.rows_written = self.write(write, view, transaction).await?
            }
            Command::Staged(staged) => {
                outcome.rows_written = self.staged(staged, transaction).await?
            }
            Command::Alter(mut alteration) => {
                outcome.notices = std::mem::take(&mut alteration.notices);
                self.alter(alteration, transaction).await?;
            }
            Command::Change(changes) => self.apply(changes, transaction)?,
            // Such a table, or such rows, may be there for this transaction alone.
            Command::Upkeep(table, chore)
                if is_in_transaction
                    || view.table_by_id(table).is_some_and(|it| it.is_temporary()) =>
            {
                while self.rewrite_some(table, chore, transaction).await? {}
            }
            Command::Upkeep(table, chore) => self.keep_up(table, chore).await?,
            Command::Begin { .. } | Command::Commit | Command::Rollback | Command::Set { .. } => {
                return Err(Error::internal("a command of the session was taken for work"));
            }
        }
        Ok(outcome)
    }

    pub fn apply(&self, changes: Vec<Change>, transaction: &mut Transaction) -> Result<()> {
        for change in &changes {
            if let Change::Count { table, column, restarts: true, .. } = change {
                self.shared.identities.lock().remove(&(*table, *column));
            }
        }
        Ok(self.store().apply(transaction, changes)?)
    }

    pub async fn commit(&self, transaction: &Transaction) -> Result<()> {
        if !transaction.has_changes() {
            return Ok(());
        }
        let turn = self.shared.commits.lock().await;
        self.check_keys_against_others(transaction).await?;
        self.cancellation.check()?;
        let before = self.store().snapshot();
        let after = self.store().commit_transaction(transaction)?;
        drop(turn);
        for id in transaction.changed_tables() {
            match (before.table_by_id(id), after.table_by_id(id)) {
                (Some(old), None) => self.shared.forget(old),
                (Some(old), Some(new)) if transaction.takes_chunks_from(id) => {
                    self.shared.forget_replaced(old, new)
                }
                _ => {}
            }
            if self.id.is_some() && self.settings.upkeep && after.table_by_id(id).is_some() {
                self.shared.upkeep.request(&self.shared, id, &self.settings);
            }
        }
        Ok(())
    }

    fn set(&self, name: &str, value: &str, snapshot: &Snapshot) -> Result<Settings> {
        let mut settings = self.settings.clone();
        settings.set(name, value)?;
        self.binder(snapshot).check_database(&settings.database)?;
        self.switch_to(&settings);
        Ok(settings)
    }

    /// Does what new settings mean beyond the connection.
    fn switch_to(&self, settings: &Settings) {
        if settings.spool_memory_bytes != self.settings.spool_memory_bytes {
            self.shared.budget.set_limit(settings.host_memory_bytes());
        }
        if settings.temp_path != self.settings.temp_path {
            settings.temp_path.iter().for_each(|folder| memory::remove_abandoned(folder));
        }
    }

    fn show(&self, name: Option<String>) -> Result<Plan> {
        let text = |text: &str| Value::Text(text.to_owned());
        Ok(match name.map(|name| self.settings.get(&name)).transpose()? {
            Some((name, value)) => Plan::of_rows([(name, &types::TEXT)], vec![vec![text(&value)]]),
            None => {
                let rows = self.settings.iter().map(|(name, value)| vec![text(name), text(&value)]);
                Plan::of_rows([("name", &types::TEXT), ("setting", &types::TEXT)], rows.collect())
            }
        })
    }

    /// Optimises and places a plan, and makes its nodes visible.
    pub fn prepare(
        &self,
        mut plan: Plan,
        snapshot: &Arc<Snapshot>,
        sink: Sink,
    ) -> Result<(Plan, Arc<Statement>)> {
        let temp_folder =
            self.settings.temp_path.clone().unwrap_or_else(|| self.store().temp_folder());
        let memory = self.shared.budget.allow(&self.settings, temp_folder, self.alive.clone());
        if self.settings.rewrites {
            plan = optimize::optimize(plan, snapshot, &self.shared.tables, memory.holding_bytes())?;
        }
        let gpu =
            self.shared.devices.place(&mut plan.root, &self.settings, snapshot, self.threads)?;
        let nodes = Arc::new(NodeTree::new(&plan.root, sink));
        self.id.inspect(|id| self.shared.history.start(*id, nodes.clone()));
        let statement = Statement {
            snapshot: snapshot.clone(),
            settings: self.settings.clone(),
            threads: self.threads,
            cancellation: self.cancellation.clone(),
            bulletin: self.bulletin.clone(),
            nodes,
            tables: self.shared.tables.clone(),
            shared: Arc::new(exec::SharedPlans::of(&plan.root)),
            memory,
            supply: Arc::default(),
            last_rounds: Default::default(),
            gpu,
        };
        Ok((plan, Arc::new(statement)))
    }

    pub fn query(&self, plan: Plan, snapshot: &Arc<Snapshot>) -> Result<(SchemaRef, BatchStream)> {
        let (plan, statement) = self.prepare(plan, snapshot, Sink::Client)?;
        let counters = statement.nodes.sink().clone();
        let (schema, rows) = presented(plan, statement)?;
        Ok((
            schema,
            rows.inspect_ok(move |batch| counters.emit(batch.num_rows() as u64, 1)).boxed(),
        ))
    }

    /// The same job, for the queries that it asks itself over an excerpt of a table.
    pub fn quietly(&self) -> Job {
        let mut settings = self.settings.clone();
        settings.device = crate::settings::DeviceChoice::Cpu;
        Job { id: None, settings, ..self.clone() }
    }
}

/// The rows of a placed plan, as users see them.
pub(super) fn presented(plan: Plan, statement: Arc<Statement>) -> Result<(SchemaRef, BatchStream)> {
    let column =
        |column: &ResultColumn| arrow::Field::new(&column.name, column.data_type.clone(), true);
    let schema = Arc::new(Schema::new(plan.columns.iter().map(column).collect::<Vec<_>>()));
    let (sources, shown) = (plan.sources()?, schema.clone());
    let batches = gpu::rows_or_on_cpu(plan.root, statement.clone())?.map(move |batch| {
        let (batch, counters) = (batch?, statement.nodes.sink());
        let columns = sources
            .iter()
            .map(|(position, field)| carrier::present(batch.column(*position), field));
        counters.timed(|| exec::batch(&shown, columns.collect::<Result<_>>()?, batch.num_rows()))
    });
    Ok((schema, batches.boxed()))
}
