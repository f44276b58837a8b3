//! Runs a connected part of a plan on the device.
//!
//! The plan is cut into pipelines at each join's build side, Reduce, Sort and Window. A [`Pipeline`] is a
//! source and the [`Stage`]s that follow it; `feed` fuses as many as it can into one kernel and
//! pushes the rows into a sink. All of it runs on threads of the statement's own, which block
//! while the device works, so the runtime's threads never do.

mod collect;
mod feed;
mod group_table;
mod join;
mod join_table;
mod launch;
mod null_aware;
mod part;
mod reduce;
mod room;
mod runs;
mod scan;
mod shared;
mod sort;
mod transfer;
mod translate;
mod window;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::thread;

use datafusion::arrow::array::RecordBatch;
use futures::StreamExt;
use hashbrown::{HashMap, HashSet};
use parking_lot::Mutex;
use penstock_shaders::{Class, Memory, Step};
use penstock_storage::{ColumnId, TableId};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use super::Gpu;
use super::device::Limits;
use super::error::panic_message;
use super::text::TextBounds;
use crate::exec::{BatchStream, Producer, Statement};
use crate::monitor::{self, Counters};
use crate::plan::{Device, Node, NodeId, Op, Var};
use crate::{Error, Result};
use feed::{Booking, Sink, Stage};
use launch::Launch;
use part::Part;
use shared::SharedRows;
use translate::Translator;

pub use room::part_rows;

/// Translating and generating recurse over expressions.
const STACK_BYTES: usize = 16 << 20;
/// How far the device may run ahead of the reader.
const OUTPUT_BATCHES: usize = 4;

/// One try at a connected run of GPU nodes.
pub struct Attempt {
    pub root: Node,
    pub statement: Arc<Statement>,
    /// The producer of each node on the CPU that one on the GPU reads.
    pub host_inputs: HashMap<NodeId, Arc<dyn Producer>>,
    /// How far it may pass the budget before it has sent a row.
    pub overdraft_bytes: u64,
    /// Is given the counters of the first node whose own table fails.
    pub culprit: Arc<OnceLock<Arc<Counters>>>,
}

/// What all the pipelines of one producer share.
struct Run<'a> {
    gpu: &'a Arc<Gpu>,
    statement: &'a Arc<Statement>,
    host_inputs: &'a HashMap<NodeId, Arc<dyn Producer>>,
    runtime: Handle,
    output: mpsc::Sender<Result<RecordBatch>>,
    translator: Translator,
    shared: SharedRows,
    /// Work that nothing has waited for yet. The next launch takes it along.
    deferred: Mutex<Vec<Launch>>,
    /// Each slab's first row that a kernel began at.
    scanned: Mutex<HashSet<(TableId, ColumnId, u64)>>,
    /// The first failure among pipelines that run together, which stops the others.
    failure: OnceLock<Error>,
    /// Has no bound once a row was sent: the run cannot start again, and now needs only batches.
    overdraft_bytes: AtomicU64,
    culprit: &'a OnceLock<Arc<Counters>>,
}

struct Pipeline<'a> {
    source: Source<'a>,
    stages: Vec<Stage>,
    /// Rows that enter at a later stage once the source is spent: an outer join's unmatched ones.
    tails: Vec<(usize, Vec<Part>)>,
    /// The source is a window's, whose order is kept.
    is_sorted: bool,
}

enum Source<'a> {
    Device(Vec<Part>),
    Host(&'a Node),
    /// The inputs of a union, one after another. Each is fused with the stages that follow.
    Union(Vec<Pipeline<'a>>),
}

impl Attempt {
    pub fn rows(self) -> BatchStream {
        let start = async move {
            let (output, mut batches) = mpsc::channel(OUTPUT_BATCHES);
            let (runtime, unstarted) = (Handle::current(), output.clone());
            if let Err(error) = worker().spawn(move || self.produce(runtime, output)) {
                drop(unstarted.try_send(Err(no_thread(error))));
            }
            futures::stream::poll_fn(move |context| batches.poll_recv(context))
        };
        futures::stream::once(start).flatten().boxed()
    }

    fn produce(self, runtime: Handle, output: mpsc::Sender<Result<RecordBatch>>) {
        let result = catch_unwind(AssertUnwindSafe(|| self.run(runtime, output.clone())));
        // Once the stream ends, its reader may close the database and expect it to be free.
        drop(self);
        if let Err(error) =
            result.unwrap_or_else(|panic| Err(Error::internal(panic_message(&*panic))))
        {
            drop(output.blocking_send(Err(error)));
        }
    }

    fn run(&self, runtime: Handle, output: mpsc::Sender<Result<RecordBatch>>) -> Result<()> {
        let (mut root, mut shared) = (self.root.clone(), SharedRows::default());
        null_aware::split(&mut root, &mut shared);
        shared.take_from(&mut root);
        let run = Run {
            shared,
            gpu: device_of(&self.statement)?,
            statement: &self.statement,
            host_inputs: &self.host_inputs,
            runtime,
            output,
            translator: Translator::new(TextBounds::within(&self.root, &self.statement)),
            deferred: Mutex::default(),
            scanned: Mutex::default(),
            failure: OnceLock::new(),
            overdraft_bytes: self.overdraft_bytes.into(),
            culprit: &self.culprit,
        };
        // The next attempt is sized by what is free.
        run.download(&root).inspect_err(|_| drop(run.gpu.device.wait_for_work()))
    }
}

fn device_of(statement: &Statement) -> Result<&Arc<Gpu>> {
    statement.gpu.as_ref().ok_or_else(|| Error::internal("a GPU node has no device"))
}

fn worker() -> thread::Builder {
    thread::Builder::new().name("penstock-gpu-run".into()).stack_size(STACK_BYTES)
}

fn no_thread(error: std::io::Error) -> Error {
    Error::internal(format!("cannot start a thread: {error}"))
}

impl Run<'_> {
    fn limits(&self) -> &Limits {
        self.gpu.device.limits()
    }

    fn counters(&self, node: &Node, stage: monitor::Stage) -> Arc<Counters> {
        self.statement.nodes.counters(node.id, stage)
    }

    fn allocate(&self, name: &str, words: u64) -> Result<Memory> {
        self.gpu.device.record(|totals| totals.working_bytes += 4 * words);
        Ok(self.gpu.allocate(name, words, self.overdraft_bytes.load(Relaxed))?)
    }

    /// If `result` is a failure, and the first, it is that of the node with these `counters`.
    fn blame<T>(&self, counters: &Arc<Counters>, result: Result<T>) -> Result<T> {
        result.inspect_err(|_| drop(self.culprit.set(counters.clone())))
    }

    fn check_wanted(&self) -> Result<()> {
        match self.failure.get() {
            Some(failure) => Err(failure.clone()),
            None if self.output.is_closed() => Err(Error::Cancelled),
            None => self.statement.cancellation.check(),
        }
    }

    /// The stage that emits the rows of `node`.
    fn main_stage(&self, node: &Node, step: Step) -> Stage {
        let booking = Booking::emitted(&self.counters(node, monitor::Stage::Main));
        Stage {
            booking,
            ..Stage::new(step, self.translator.fields(&node.output), node.estimated_rows)
        }
    }

    /// The stage that emits the `sources` among the columns of `input` as the columns of `node`.
    fn renaming(&self, title: &str, node: &Node, input: &Node, sources: &[Var]) -> Result<Stage> {
        let mut step = Step::new(title);
        let positions = input.positions(sources.iter().copied())?;
        for (field, position) in self.translator.fields(&node.output).into_iter().zip(positions) {
            let mut value = self.translator.field(&input.output[position]).expr();
            // A text is a view, whatever its bound.
            if !matches!(field.class, Class::Text(_)) {
                value = value.convert(field.class);
            }
            value.nullable &= field.nullable;
            step.defines.push((field, value));
        }
        Ok(self.main_stage(node, step))
    }

    /// The pipeline that ends in `node`. The pipelines that it depends on are run first.
    fn pipeline<'n>(&self, node: &'n Node) -> Result<Pipeline<'n>> {
        if node.device == Device::Cpu {
            return Ok(Pipeline::new(Source::Host(node)));
        }
        let counters = || self.counters(node, monitor::Stage::Main);
        let stage = match &node.op {
            Op::Scan(scan) => return Ok(Pipeline::new(Source::Device(self.scan(node, scan)?))),
            Op::Reduce(reduce) => {
                return Ok(Pipeline::new(Source::Device(self.reduce(node, reduce)?)));
            }
            // Placement gives the GPU no consumer that needs the runs merged.
            Op::Sort { keys, limit } => {
                let (columns, mut runs) = (self.translator.fields(&node.output), Vec::new());
                let sorted = self.sort(node, (keys, *limit), &columns, &mut |run, _| {
                    runs.push(run);
                    Ok(())
                });
                self.blame(&counters(), sorted)?;
                return Ok(Pipeline::new(Source::Device(runs)));
            }
            Op::Join(join) => return self.join(node, join),
            Op::Shared { id, sources } => {
                return self.shared(node, *id, (*id < null_aware::FIRST_BUILD).then_some(sources));
            }
            Op::UnionAll(sources) => {
                let branch = |(input, sources): (&'n Node, &Vec<Var>)| {
                    let mut branch = self.pipeline(input)?;
                    branch.stages.push(self.renaming("UnionAll", node, input, sources)?);
                    Ok(branch)
                };
                let branches = node.inputs.iter().zip(sources).map(branch);
                return Ok(Pipeline::new(Source::Union(branches.collect::<Result<_>>()?)));
            }
            Op::Window(window) => return self.blame(&counters(), self.window(node, window)),
            Op::Rechunk => Stage { compacts: true, ..self.main_stage(node, Step::new("Rechunk")) },
            Op::Filter(conditions) => {
                let conditions = conditions.iter().map(|test| self.translator.expr(test));
                let step =
                    Step { conditions: conditions.collect::<Result<_>>()?, ..Step::new("Filter") };
                let mut stage = self.main_stage(node, step);
                stage.booking.sees = Some(self.counters(node, monitor::Stage::Predicate));
                stage
            }
            Op::Transform(columns) => {
                let mut step = Step::new("Transform");
                for (var, expr) in columns {
                    let name = node.field(*var).map_or("value", |field| &field.name);
                    self.translator.define(&mut step, *var, name, expr)?;
                }
                self.main_stage(node, step)
            }
            _ => return Err(Error::internal("a node was placed on the GPU that cannot run there")),
        };
        let mut pipeline = self.pipeline(&node.inputs[0])?;
        pipeline.stages.push(stage);
        Ok(pipeline)
    }

    /// Pushes all the rows of `pipeline` into `sink`. No batch of the source has more than
    /// `max_rows`, if that is given.
    fn drive(&self, pipeline: &Pipeline, max_rows: Option<u64>, sink: &mut dyn Sink) -> Result<()> {
        self.drive_through(pipeline, &[], max_rows, sink)
    }

    fn drive_through(
        &self,
        pipeline: &Pipeline,
        later: &[&Stage],
        max_rows: Option<u64>,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        let stages: Vec<&Stage> = pipeline.stages.iter().chain(later.iter().copied()).collect();
        match (&pipeline.source, max_rows) {
            (Source::Union(branches), _) => branches
                .iter()
                .try_for_each(|it| self.drive_through(it, &stages, max_rows, sink))?,
            (Source::Device(parts), None) => self.feed(parts, &stages, sink)?,
            (Source::Device(parts), Some(rows)) => {
                self.feed(&part::split(parts, rows), &stages, sink)?
            }
            (Source::Host(node), _) => {
                self.upload(node, max_rows, &mut |rows| self.feed(&[rows.part()], &stages, sink))?;
            }
        }
        self.feed_tails(pipeline, &stages, sink)
    }

    /// Follows the source's last row. `stages` begin with those of `pipeline`.
    fn feed_tails(
        &self,
        pipeline: &Pipeline,
        stages: &[&Stage],
        sink: &mut dyn Sink,
    ) -> Result<()> {
        pipeline.tails.iter().try_for_each(|(from, parts)| self.feed(parts, &stages[*from..], sink))
    }

    /// Runs both at once, so that their kernels compile together and their waits overlap.
    fn both<A: Send, B>(
        &self,
        first: impl FnOnce() -> Result<A> + Send,
        second: impl FnOnce() -> Result<B>,
    ) -> Result<(A, B)> {
        let failed = |error: &Error| drop(self.failure.set(error.clone()));
        thread::scope(|scope| {
            let first =
                worker().spawn_scoped(scope, || first().inspect_err(failed)).map_err(no_thread)?;
            let second = second().inspect_err(failed);
            let first = first.join().map_err(|panic| Error::internal(panic_message(&*panic)))?;
            Ok((first?, second?))
        })
    }
}

impl<'a> Pipeline<'a> {
    fn new(source: Source<'a>) -> Pipeline<'a> {
        Pipeline { source, stages: Vec::new(), tails: Vec::new(), is_sorted: false }
    }

    /// No more rows than this reach its end.
    fn most_rows(&self) -> u64 {
        let rows = |parts: &[Part]| parts.iter().map(Part::rows).sum();
        let first = match &self.source {
            _ if self.stages.iter().any(|stage| stage.expansion.is_some()) => u64::MAX,
            Source::Device(parts) => rows(parts),
            Source::Host(_) => u64::MAX,
            Source::Union(branches) => {
                branches.iter().map(Pipeline::most_rows).fold(0, u64::saturating_add)
            }
        };
        self.tails.iter().map(|(_, parts)| rows(parts)).fold(first, u64::saturating_add)
    }
}
