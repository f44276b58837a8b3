//! A bound statement: its turn in the queue, and its work.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc as blocking};

use datafusion::arrow::datatypes::{self as arrow, Schema, SchemaRef};
use futures::{StreamExt, TryStreamExt};
use penstock_storage::{Change, Snapshot, Store, TableId};

use super::database::Shared;
use super::devices::{Placement, timed};
use super::experience::Digest;
use super::queue::{Slot, paced};
use super::reuse::{Kept, Occasion};
use super::run::Request;
use super::session::Work;
use crate::access::Authority;
use crate::exec::{self, BatchStream, Statement, Wait, carrier};
use crate::monitor::{Activity, NodeTree, Sink, Status};
use crate::optimize::place::Cost;
use crate::plan::{Node, Op, Plan, ResultColumn};
use crate::settings::DeviceChoice;
use crate::sql::statements::{Way, schemas};
use crate::sql::watching::Intervention;
use crate::sql::{Binder, Command};
use crate::{CopyInput, Error, Result, Settings, gpu, optimize};

/// A query of constants and reports alone does not queue, unless they can combine to more rows.
const LIGHT_ROWS: u64 = 1_000_000;

/// What a statement has come to by the time its caller hears of it.
#[derive(Default)]
pub(super) struct Outcome {
    pub rows: Option<(SchemaRef, BatchStream)>,
    pub rows_written: u64,
    pub notices: Vec<String>,
    /// `None` if it is too light to queue.
    pub slot: Option<Slot>,
}

#[derive(Clone)]
pub(super) struct Job {
    pub shared: Arc<Shared>,
    pub settings: Settings,
    pub activity: Arc<Activity>,
    /// `None` for work that no one has asked for, whose nodes are not shown.
    pub id: Option<u64>,
    pub last_statement_id: Option<u64>,
    /// What its transaction began with, and the newest commit, which together give its rights.
    pub base: Arc<Snapshot>,
    pub newest: Arc<Snapshot>,
    /// Present if the plan of a query may be kept for reuse.
    pub occasion: Option<Arc<Occasion>>,
    pub constant_plan: Option<Arc<Kept>>,
    pub threads: usize,
    pub alive: blocking::Sender<()>,
}

impl Job {
    pub fn new(
        shared: Arc<Shared>,
        settings: Settings,
        activity: Arc<Activity>,
        alive: blocking::Sender<()>,
    ) -> Job {
        let newest = shared.tables.store().snapshot();
        let base = newest.clone();
        Job {
            shared,
            settings,
            activity,
            id: None,
            last_statement_id: None,
            base,
            newest,
            occasion: None,
            constant_plan: None,
            threads: 1,
            alive,
        }
    }

    pub fn store(&self) -> &Arc<Store> {
        self.shared.tables.store()
    }

    pub fn binder<'a>(&'a self, snapshot: &'a Snapshot) -> Binder<'a> {
        let binder = Binder::new(snapshot, &self.settings, &self.shared.monitor, &self.activity);
        let authority = Authority { base: &self.base, newest: &self.newest, ..binder.authority };
        Binder { authority, last_statement_id: self.last_statement_id, ..binder }
    }

    pub async fn admit_and_execute(
        &mut self,
        command: Command,
        request: &Request,
        work: &mut Work,
    ) -> Result<Outcome> {
        let is_light = match &command {
            Command::Query(plan) | Command::Intervene(_, plan) => {
                let is_small = constant_rows(&plan.root).is_some_and(|rows| rows <= LIGHT_ROWS);
                // Watching waits for no device, and neither does a plan with nothing to compute.
                if is_small
                    && (plan.root.inputs.is_empty() || self.activity.is_watching.load(Relaxed))
                {
                    self.settings.device = DeviceChoice::Cpu;
                }
                is_small && self.settings.device != DeviceChoice::Gpu
            }
            Command::Change(_) | Command::Administer(_) => true,
            Command::Explain(explain) => explain.way == Way::Plan,
            _ => false,
        };
        self.claim(command.executed(), work.transaction.view());
        self.enter_plan(&command);
        let mut slot = if is_light { None } else { Some(self.admitted().await?) };
        if let Some(input) = self.activity.bulletin.take_input() {
            // It can be read only once, and what fails on a GPU starts again.
            self.settings.device = DeviceChoice::Cpu;
            self.activity.bulletin.offer_input(match input {
                CopyInput::Text(pieces) => CopyInput::Text(paced(pieces, slot.take())),
                CopyInput::Batches(batches) => CopyInput::Batches(paced(batches, slot.take())),
            });
        }
        self.threads =
            if is_light && !matches!(command, Command::Explain(_)) { 1 } else { self.threads };
        self.shared.monitor.set_status(&self.activity, Status::Executing);
        let outcome = match self.execute(command, request, work).await {
            Err(Error::PastSample { .. }) => {
                self.activity.bulletin.clear();
                let command = self.bind(request, work, true)?;
                self.execute(command, request, work).await?
            }
            outcome => outcome?,
        };
        Ok(Outcome { slot, ..outcome })
    }

    /// Has a statement that reads or writes rows count toward its fingerprint, unless it only watches.
    fn enter_plan(&mut self, command: &Command) {
        let activity = &self.activity;
        if !command.executed().plans().is_empty()
            && !activity.is_watching.load(Relaxed)
            && let Some(fingerprint) = activity.fingerprint.get()
        {
            activity
                .plan_entry
                .get_or_init(|| self.shared.monitor.plan_cache.enter(activity, fingerprint));
            if self.settings.profiles_all && activity.tag.get().is_some_and(|tag| tag != "SHOW") {
                activity.profile_kind.get_or_init(|| self.settings.profile_kind);
            }
        }
        self.occasion
            .take_if(|_| !matches!(command, Command::Query(_)) || activity.bulletin.has_notices());
    }

    fn keep_plan(&self, plan: &Plan) -> Option<()> {
        let (occasion, activity) = (self.occasion.clone()?, &self.activity);
        let (tables, fingerprint, tag) =
            (activity.reliance.tables()?, activity.fingerprint.get()?, activity.tag.get()?);
        let kept = || Kept {
            occasion: occasion.clone(),
            tables,
            plan: plan.clone(),
            fingerprint: fingerprint.clone(),
            tag: tag.clone(),
        };
        self.shared.plans.keep(&occasion.key, plan, kept);
        Some(())
    }

    async fn admitted(&self) -> Result<Slot> {
        let place = match self.shared.queue.join() {
            Ok(slot) => return Ok(slot),
            Err(place) => place,
        };
        self.shared.monitor.set_status(&self.activity, Status::Queued);
        let _queued = self.activity.bulletin.clock.waiting(Wait::Queued);
        let slot = match self.settings.queue_timeout {
            Some(timeout) => tokio::time::timeout(timeout, place).await,
            None => Ok(place.await),
        };
        slot.map_err(|_| Error::TimedOut { setting: "queueTimeoutMinutes" })?
            .map_err(|_| Error::Cancelled)
    }

    /// Notes the tables that the command changes, as SQream names their locks.
    fn claim(&self, command: &Command, view: &Snapshot) {
        let named = |schema: &str, table: &str, part: &str| {
            let (database, schema) = schemas::split(schema);
            self.activity
                .claim(format!("table${database}${schema}${table}{part}"), part.is_empty());
        };
        let claim =
            |id: TableId, part| view.table_by_id(id).map(|it| named(&it.schema, &it.name, part));
        match command {
            Command::CreateTable(new) => named(&new.shape.schema, &new.shape.name, ""),
            Command::Staged(staged) => _ = claim(staged.target, "$Update"),
            Command::Write(write) | Command::Consume(write, _) => {
                claim(
                    write.table.id,
                    if command.may_remove_rows() { "$Update" } else { "$Insert" },
                );
            }
            Command::Alter(alteration) => _ = claim(alteration.table.id, ""),
            Command::Upkeep(table, _) => _ = claim(*table, "$Update"),
            Command::Change(changes) => {
                for change in changes {
                    if let Change::DropTable { table }
                    | Change::Redefine { table, .. }
                    | Change::Replace { table, .. } = change
                    {
                        claim(*table, "");
                    }
                }
            }
            _ => {}
        }
    }

    pub async fn execute(
        &self,
        command: Command,
        request: &Request,
        work: &mut Work,
    ) -> Result<Outcome> {
        let (view, mut outcome) = (work.transaction.view().clone(), Outcome::default());
        if let Command::Explain(explain) = command {
            return self.explain(*explain, request, work).await;
        }
        let (is_in_transaction, transaction) = (work.hold.is_some(), &mut work.transaction);
        match command {
            Command::Query(plan) => {
                // Until its first rows it can start again, and its notices can still be shown.
                let awaits_rows = plan.root.reads_files();
                let (schema, rows) = self.query(plan, &view)?;
                outcome.rows =
                    Some((schema, if awaits_rows { exec::started(rows).await? } else { rows }));
            }
            Command::Intervene(intervention, answer) => {
                outcome.rows = Some(self.query(answer, &view)?);
                let role = || self.activity.client.user.clone();
                match intervention {
                    Intervention::Stop(others) => others.iter().for_each(|other| {
                        other.cancellation.cancel_for(Error::Stopped { role: role() })
                    }),
                    Intervention::End(client) => {
                        self.shared.monitor.end(&client, Error::Terminated { role: role() })
                    }
                    Intervention::Shutdown(grace) => {
                        _ = self
                            .shared
                            .shutdown
                            .send_replace(Some((grace, self.activity.client.id)))
                    }
                }
            }
            Command::Export(export) => outcome.rows_written = self.export(*export, &view).await?,
            Command::BackUp(folder) => self.back_up(folder).await?,
            Command::Check => outcome.rows = Some(self.query(self.check(&view).await?, &view)?),
            _ if work.is_read_only => return Err(Error::ReadOnly),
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
                outcome = self.write(write, view, transaction).await?
            }
            Command::Staged(staged) => outcome = self.staged(staged, transaction).await?,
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
            Command::Analyze(tables) => self.analyze(&tables, transaction).await?,
            Command::Administer(changes) => self.store().apply(transaction, changes)?,
            Command::Control(_) | Command::Explain(_) => {
                return Err(Error::internal("a command was taken for work that it is not"));
            }
        }
        Ok(outcome)
    }

    /// Optimises and places a plan, and makes its nodes visible.
    pub fn prepare(
        &self,
        plan: Plan,
        snapshot: &Arc<Snapshot>,
        sink: Sink,
    ) -> Result<(Plan, Arc<Statement>)> {
        self.placed(plan, snapshot, sink).map(|(plan, statement, _)| (plan, statement))
    }

    /// Also returns the cost by which `auto` chose.
    fn placed(
        &self,
        mut plan: Plan,
        snapshot: &Arc<Snapshot>,
        sink: Sink,
    ) -> Result<(Plan, Arc<Statement>, Option<Cost>)> {
        let Job { shared, settings, activity, .. } = self;
        let temp_folder = settings.temp_path.clone().unwrap_or_else(|| self.store().temp_folder());
        let memory = shared.budget.allow(settings, temp_folder, self.alive.clone());
        let is_plan_reused = plan.is_optimized;
        let (Placement { gpu, cost }, mut plan) = activity.planning(|| {
            if settings.rewrites && !is_plan_reused {
                plan = optimize::optimize(plan, snapshot, &shared.tables, memory.holding_bytes())?;
                self.keep_plan(&plan);
            }
            let digest = self.digest().unwrap_or_default();
            Ok((shared.devices.place(&mut plan, &digest, settings, snapshot, self.threads)?, plan))
        })?;
        plan.root.describe_all();
        let mut nodes = NodeTree::new(&plan.root, sink, plan.columns.len());
        (nodes.is_plan_reused, nodes.memory_limit) = (is_plan_reused, memory.limit());
        let nodes = Arc::new(nodes);
        self.id.inspect(|_| activity.show_nodes(nodes.clone()));
        let statement = Statement {
            snapshot: snapshot.clone(),
            settings: settings.clone(),
            threads: self.threads,
            cancellation: activity.cancellation.clone(),
            bulletin: activity.bulletin.clone(),
            nodes,
            tables: shared.tables.clone(),
            shared: Arc::new(exec::SharedPlans::of(&plan.root)),
            memory,
            supply: Arc::default(),
            stretch: None,
            last_rounds: Default::default(),
            gpu,
        };
        Ok((plan, Arc::new(statement), cost))
    }

    fn digest(&self) -> Option<Digest> {
        Some(self.activity.fingerprint.get().filter(|_| self.id.is_some())?.digest.clone())
    }

    pub fn query(&self, plan: Plan, snapshot: &Arc<Snapshot>) -> Result<(SchemaRef, BatchStream)> {
        let (plan, statement, cost) = self.placed(plan, snapshot, Sink::Client)?;
        let counters = statement.nodes.sink().clone();
        let (schema, mut rows) = presented(plan, statement.clone())?;
        if let Some((digest, cost)) = self.digest().zip(cost) {
            rows = timed(rows, self.shared.clone(), statement, digest, cost);
        }
        Ok((
            schema,
            rows.inspect_ok(move |batch| counters.emit(batch.num_rows() as u64, 1)).boxed(),
        ))
    }

    /// The same job, for the queries that it asks itself over an excerpt of a table.
    pub fn quietly(&self) -> Job {
        let mut settings = self.settings.clone();
        settings.device = DeviceChoice::Cpu;
        Job { id: None, occasion: None, settings, ..self.clone() }
    }
}

/// A bound on the rows of a plan that reads only constants. `None` for any other.
fn constant_rows(node: &Node) -> Option<u64> {
    let mut inputs = node.inputs.iter().map(constant_rows);
    match &node.op {
        Op::Values(rows) | Op::Statistics { rows, .. } => Some(rows.len().max(1) as u64),
        Op::Unnest(_) | Op::Recursive { .. } => None,
        _ if node.inputs.is_empty() => None,
        Op::UnionAll(_) => inputs.try_fold(0, |sum: u64, rows| sum.checked_add(rows?)),
        _ => inputs.try_fold(1, |product: u64, rows| product.checked_mul(rows?)),
    }
}

pub(super) fn result_schema(plan: &Plan) -> SchemaRef {
    let column =
        |column: &ResultColumn| arrow::Field::new(&column.name, column.data_type.clone(), true);
    Arc::new(Schema::new(plan.columns.iter().map(column).collect::<Vec<_>>()))
}

/// The rows of a placed plan, as users see them.
pub(super) fn presented(plan: Plan, statement: Arc<Statement>) -> Result<(SchemaRef, BatchStream)> {
    let schema = result_schema(&plan);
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
