//! One statement from start to end: bind, optimise, place, then stream or write.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, LazyLock, mpsc as blocking};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{self as arrow, Schema, SchemaRef};
use futures::channel::{mpsc, oneshot};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};
use parking_lot::Mutex;
use penstock_storage::{Change, Chunk, ColumnDef, Snapshot};
use tokio::runtime::Runtime;

use super::database::Shared;
use super::rows::Running;
use super::{BatchSource, Rows};
use crate::exec::{self, BatchStream, Cancellation, Producer, Statement, carrier};
use crate::monitor::{NodeTree, Sink};
use crate::plan::{Facts, Field, Node, Op, Plan, ResultColumn, TableRef, Value, Vars, types};
use crate::sql::{self, Binder, Command, NewTable};
use crate::table::write::{Destination, write_chunks};
use crate::{Error, Result, Settings, memory, optimize, table};

/// Planning recurses over expressions thousands deep. Only the pages that are touched cost memory.
const STACK_BYTES: usize = 256 << 20;

/// All CPU work of every database in the process, apart from any runtime that serves sockets.
static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.thread_name("penstock-cpu").thread_stack_size(STACK_BYTES).enable_time().build()
});

pub(super) enum Request {
    Sql(String),
    Load(String, Vec<BatchSource>),
}

/// What a statement has come to by the time its caller hears of it.
enum Outcome {
    Rows(SchemaRef),
    Written(u64),
    Settings(Settings),
}

struct Job {
    shared: Arc<Shared>,
    snapshot: Arc<Snapshot>,
    settings: Settings,
    id: u64,
    last_statement_id: Option<u64>,
    threads: usize,
    cancellation: Cancellation,
    alive: blocking::Sender<()>,
}

pub(super) fn start(
    shared: &Arc<Shared>,
    settings: &mut Settings,
    id: u64,
    last_statement_id: Option<u64>,
    cancellation: Cancellation,
    request: Request,
) -> Result<Rows> {
    let runtime =
        RUNTIME.as_ref().map_err(|error| Error::internal(format!("no threads: {error}")))?;
    let (alive, ended) = blocking::channel();
    let (outcome_sender, outcome) = oneshot::channel();
    let (batch_sender, batches) = mpsc::channel(2);
    let job = Job {
        shared: shared.clone(),
        snapshot: shared.tables.store().snapshot(),
        settings: settings.clone(),
        id,
        last_statement_id,
        threads: runtime.metrics().num_workers(),
        cancellation: cancellation.clone(),
        alive,
    };
    let task = runtime.spawn(async move {
        let ran = AssertUnwindSafe(job.run(request))
            .catch_unwind()
            .await
            .unwrap_or_else(|_| Err(panicked()));
        let (outcome, rows) =
            ran.map_or_else(|error| (Err(error), None), |(outcome, rows)| (Ok(outcome), rows));
        if let (Ok(()), Some(rows)) = (outcome_sender.send(outcome), rows) {
            send_all(rows, batch_sender).await;
        }
    });
    let running = Running {
        statement_id: id,
        cancellation,
        task: task.abort_handle(),
        alive: ended,
        shared: shared.clone(),
    };
    let mut rows = Rows { schema: None, rows_written: 0, batches, running: None, statement_id: id };
    match pollster::block_on(outcome).map_err(|_| panicked())?? {
        Outcome::Rows(schema) => (rows.schema, rows.running) = (Some(schema), Some(running)),
        Outcome::Written(count) => rows.rows_written = count,
        Outcome::Settings(changed) => *settings = changed,
    }
    Ok(rows)
}

/// Ends early if the reader hangs up.
fn send_all(
    rows: BatchStream,
    reader: mpsc::Sender<Result<RecordBatch>>,
) -> BoxFuture<'static, ()> {
    let rows = AssertUnwindSafe(rows)
        .catch_unwind()
        .map(|batch| Ok(batch.unwrap_or_else(|_| Err(panicked()))));
    rows.forward(reader).map(drop).boxed()
}

fn panicked() -> Error {
    Error::internal("the statement panicked")
}

impl Job {
    async fn run(self, request: Request) -> Result<(Outcome, Option<BatchStream>)> {
        let binder = Binder {
            snapshot: &self.snapshot,
            history: &self.shared.history,
            last_statement_id: self.last_statement_id,
            started_at: chrono::Utc::now(),
            rewrites: self.settings.rewrites,
            depth: 0,
            defining: None,
        };
        let command = match request {
            Request::Sql(text) => binder.bind(&text)?,
            Request::Load(name, sources) => {
                return Ok((Outcome::Written(self.load(&name, sources).await?), None));
            }
        };
        let written = match command {
            Command::Query(plan) => return self.query(plan),
            Command::Show(name) => return self.query(self.show(name)?),
            Command::Set { name, value } => {
                let mut settings = self.settings.clone();
                settings.set(&name, &value)?;
                if settings.spool_memory_bytes != self.settings.spool_memory_bytes {
                    self.shared.budget.set_limit(settings.host_memory_bytes());
                }
                if let Some(folder) = settings
                    .temp_path
                    .as_ref()
                    .filter(|_| settings.temp_path != self.settings.temp_path)
                {
                    memory::remove_abandoned(folder);
                }
                return Ok((Outcome::Settings(settings), None));
            }
            Command::CreateTable(new, plan) => {
                self.create(new, plan, Box::new(exec::lower)).await?
            }
            Command::Insert(table, plan) => {
                let name = TableRef { schema: table.schema.clone(), name: table.name.clone() };
                let chunks = self.write(&name, &table.columns, plan, Box::new(exec::lower)).await?;
                self.commit(vec![Change::Append { table: table.id, chunks }])?
            }
            Command::Change(changes) => self.commit(changes)?,
        };
        Ok((Outcome::Written(written), None))
    }

    /// Optimises and places a plan, and makes its nodes visible.
    fn prepare(&self, mut plan: Plan, sink: Sink) -> Result<(Plan, Arc<Statement>)> {
        let own_folder = || self.shared.tables.store().temp_folder();
        let temp_folder = self.settings.temp_path.clone().unwrap_or_else(own_folder);
        let memory = self.shared.budget.allow(&self.settings, temp_folder, self.alive.clone());
        if self.settings.rewrites {
            plan = optimize::optimize(
                plan,
                &self.snapshot,
                &self.shared.tables,
                memory.holding_bytes(),
            )?;
        }
        let gpu = self.shared.devices.place(
            &mut plan.root,
            &self.settings,
            &self.snapshot,
            self.threads,
        )?;
        let nodes = Arc::new(NodeTree::new(&plan.root, sink));
        self.shared.history.start(self.id, nodes.clone());
        let statement = Statement {
            snapshot: self.snapshot.clone(),
            settings: self.settings.clone(),
            threads: self.threads,
            cancellation: self.cancellation.clone(),
            nodes,
            tables: self.shared.tables.clone(),
            shared: Arc::new(exec::SharedPlans::of(&plan.root)),
            memory,
            supplied: Vec::new(),
            last_rounds: Default::default(),
            gpu,
        };
        Ok((plan, Arc::new(statement)))
    }

    fn query(&self, plan: Plan) -> Result<(Outcome, Option<BatchStream>)> {
        let (plan, statement) = self.prepare(plan, Sink::Client)?;
        let column =
            |column: &ResultColumn| arrow::Field::new(&column.name, column.data_type.clone(), true);
        let schema = Arc::new(Schema::new(plan.columns.iter().map(column).collect::<Vec<_>>()));
        let (sources, shown) = (result_sources(&plan)?, schema.clone());
        let batches = exec::merged(exec::lower(&plan.root, &statement)?).map(move |batch| {
            let (batch, counters) = (batch?, statement.nodes.sink());
            let columns = sources
                .iter()
                .map(|(position, field)| carrier::present(batch.column(*position), field));
            let result = counters
                .timed(|| exec::batch(&shown, columns.collect::<Result<_>>()?, batch.num_rows()))?;
            counters.emit(result.num_rows() as u64, 1);
            Ok(result)
        });
        Ok((Outcome::Rows(schema), Some(batches.boxed())))
    }

    fn show(&self, name: Option<String>) -> Result<Plan> {
        let text = |text: &str| Value::Text(text.to_owned());
        Ok(match name.map(|name| self.settings.get(&name)).transpose()? {
            Some((name, value)) => constant_plan([(name, &types::TEXT)], vec![vec![text(&value)]]),
            None => {
                let rows = self.settings.iter().map(|(name, value)| vec![text(name), text(&value)]);
                constant_plan([("name", &types::TEXT), ("setting", &types::TEXT)], rows.collect())
            }
        })
    }

    async fn create(&self, new: NewTable, plan: Option<Plan>, lower: Lower) -> Result<u64> {
        let NewTable { name, columns, if_not_exists, or_replace } = new;
        let mut changes = Vec::new();
        match table::find(&self.snapshot, &name) {
            Ok(_) if if_not_exists => return Ok(0),
            Ok(old) if or_replace => changes.push(Change::DropTable { table: old.id }),
            Ok(_) => {
                return Err(penstock_storage::Error::TableExists {
                    schema: name.schema,
                    name: name.name,
                }
                .into());
            }
            Err(_) => {}
        }
        let chunks = match plan {
            Some(plan) => self.write(&name, &columns, plan, lower).await?,
            None => Vec::new(),
        };
        changes.push(Change::CreateTable { schema: name.schema, name: name.name, columns, chunks });
        self.commit(changes)
    }

    async fn load(&self, name: &str, sources: Vec<BatchSource>) -> Result<u64> {
        let schema = sources
            .first()
            .ok_or_else(|| Error::invalid("a table needs at least one source"))?
            .schema();
        let columns = sql::stored_columns(
            schema.fields().iter().map(|field| (field.name().as_str(), field.data_type())),
        )?;
        let column_types: Vec<_> =
            columns.iter().map(|column| types::of_column(column.column_type)).collect();
        let plan = constant_plan(
            columns.iter().map(|column| column.name.as_str()).zip(&column_types),
            Vec::new(),
        );
        let new = NewTable {
            name: sql::new_table_name(name)?,
            columns,
            if_not_exists: false,
            or_replace: false,
        };
        let lower: Lower = Box::new(move |node, statement| {
            let (partitions, sources) =
                (sources.len(), Mutex::new(sources.into_iter().map(Some).collect::<Vec<_>>()));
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
                let (source, admit) = (sources.lock()[partition].take(), admit.clone());
                source.map_or_else(
                    || stream::empty().boxed(),
                    |source| exec::cooperative(source.map(move |batch| admit(batch?))),
                )
            }))
        });
        self.create(new, Some(plan), lower).await
    }

    async fn write(
        &self,
        name: &TableRef,
        columns: &[ColumnDef],
        plan: Plan,
        lower: Lower,
    ) -> Result<Vec<Arc<Chunk>>> {
        let (plan, statement) = self.prepare(plan, Sink::Table(name.to_string()))?;
        let destination = Destination {
            table_name: name.name.clone(),
            columns: columns.to_vec(),
            sources: result_sources(&plan)?,
        };
        write_chunks(lower(&plan.root, &statement)?, destination, &statement).await
    }

    /// Returns the number of rows added.
    fn commit(&self, changes: Vec<Change>) -> Result<u64> {
        self.cancellation.check()?;
        let rows = changes.iter().flat_map(Change::chunks).map(|chunk| u64::from(chunk.rows)).sum();
        let dropped = changes.iter().filter_map(|change| match change {
            Change::DropTable { table } => self.snapshot.table_by_id(*table),
            _ => None,
        });
        let dropped: Vec<_> = dropped.collect();
        self.shared.tables.store().commit(changes)?;
        for table in dropped {
            self.shared.tables.forget(table);
            self.shared.devices.forget(table);
        }
        Ok(rows)
    }
}

/// Makes the producer of a plan's root.
type Lower = Box<dyn FnOnce(&Node, &Arc<Statement>) -> Result<Arc<dyn Producer>> + Send>;

/// Where each result column is in the root's batches, and what is known of it.
fn result_sources(plan: &Plan) -> Result<Vec<(usize, Field)>> {
    let positions = plan.root.positions(plan.columns.iter().map(|column| column.var))?;
    Ok(positions
        .into_iter()
        .map(|position| (position, plan.root.output[position].clone()))
        .collect())
}

fn constant_plan<'a>(
    columns: impl IntoIterator<Item = (&'a str, &'a arrow::DataType)>,
    rows: Vec<Vec<Value>>,
) -> Plan {
    let mut vars = Vars::default();
    let field = |(name, data_type): (&str, &arrow::DataType)| Field {
        var: vars.fresh(),
        name: name.to_owned(),
        data_type: data_type.clone(),
        facts: Facts::of_type(data_type, true),
    };
    let output: Vec<Field> = columns.into_iter().map(field).collect();
    let column = |field: &Field| ResultColumn {
        name: field.name.clone(),
        var: field.var,
        data_type: field.data_type.clone(),
    };
    let columns = output.iter().map(column).collect();
    Plan::new(Node::new(Op::Values(rows), Vec::new(), output), columns, vars)
}
