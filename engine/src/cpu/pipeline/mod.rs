//! Pipelines, and how they run on the statement's runtime.
//!
//! Invariant: no task blocks on another, and none computes for more than a few milliseconds
//! without yielding and looking for cancellation. Dropping a future here aborts the tasks that it
//! spawned.

mod meter;
mod output;
mod source;
mod worker;

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::task::JoinSet;

pub use output::Output;
pub use source::{Read, Source};

use self::worker::{Crew, Worker};
use super::data::{Batch, Marked};
use super::keys::SLAB_ROWS;
use crate::Result;
use crate::exec::Statement;
use crate::monitor::{Counters, Stage};
use crate::plan::{Field, Node, Range, Var};

/// A pipeline that can run: its join tables are built, and the Reduce that it reads is complete.
pub struct Pipeline {
    source: Source,
    stages: Vec<PipelineStage>,
    /// About how many rows its joins make of each row of the source.
    pub fanout: usize,
}

struct PipelineStage {
    operator: Arc<dyn Operator>,
    /// The columns that it emits, sorted.
    output: Vec<Var>,
    /// Whether the plan knows more of them than of its input. That need not hold for the rows
    /// that it drops, so later steps must not see those.
    refines_facts: bool,
    counters: Arc<Counters>,
}

/// A pipeline before the pipelines that it depends on have run.
pub struct Planned {
    /// How many streams its rows come in, if they leave the executor.
    pub partitions: usize,
    /// Runs those pipelines.
    pub open: BoxFuture<'static, Result<Pipeline>>,
}

/// What the workers of a pipeline share of one streaming node.
pub trait Operator: Send + Sync {
    fn start(self: Arc<Self>) -> Box<dyn Step>;

    /// Whether each batch that it emits counts as a chunk, and not each that the source started.
    fn packs_chunks(&self) -> bool {
        false
    }

    /// Whether it emits more rows once every worker has passed it all of theirs.
    fn has_remainder(&self) -> bool {
        false
    }

    /// The next of those rows, for whichever worker asks.
    fn remainder(&self) -> Option<Batch> {
        None
    }
}

/// One worker's running state of an [`Operator`]. It takes batches of at least one row, and may
/// return empty ones.
pub trait Step: Send {
    fn push(&mut self, marked: Marked) -> Result<Marked>;

    /// Whether the last batch has more to give, so that [`Self::resume`] must come first.
    fn is_busy(&self) -> bool {
        false
    }

    fn resume(&mut self) -> Result<Marked> {
        Ok(Marked::default())
    }

    /// The rows that it has held back, once no more will come.
    fn flush(&mut self) -> Result<Marked> {
        Ok(Marked::default())
    }
}

/// Where one worker's rows end.
pub trait Sink: Send + 'static {
    fn push(&mut self, marked: Marked) -> Result<()>;

    /// Whether the worker should pause for its rows to be taken.
    fn is_full(&self) -> bool {
        false
    }

    /// Called after the worker's last batch.
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}

impl Planned {
    pub fn then(
        self,
        operator: impl Operator + 'static,
        node: &Node,
        statement: &Statement,
    ) -> Planned {
        let append = Pipeline::appender(node, statement);
        let open = async move { Ok(append(self.open.await?, Arc::new(operator))) };
        Planned { partitions: self.partitions, open: open.boxed() }
    }
}

impl Pipeline {
    pub fn new(source: Source) -> Pipeline {
        Pipeline { source, stages: Vec::new(), fanout: 1 }
    }

    /// Says that only the rows whose `var` lies in `wanted` matter. It may still emit others.
    pub fn restrict(&self, var: Var, wanted: Range) {
        // A row that is skipped could leave a build row of such a join unmatched.
        if let (Source::Scan(scan), false) =
            (&self.source, self.stages.iter().any(|it| it.operator.has_remainder()))
        {
            scan.skip_unless(var, wanted);
        }
    }

    /// As a plan that depends on nothing.
    pub fn ready(self) -> Planned {
        Planned { partitions: self.source.workers(1), open: async { Ok(self) }.boxed() }
    }

    /// A function that adds the operator of `node` to a pipeline, once both exist.
    pub fn appender(
        node: &Node,
        statement: &Statement,
    ) -> impl FnOnce(Pipeline, Arc<dyn Operator>) -> Pipeline + use<> {
        let mut output: Vec<Var> = node.output.iter().map(|field| field.var).collect();
        output.sort_unstable();
        let differs = |field: &Field| {
            node.inputs[0].field(field.var).is_some_and(|old| old.facts != field.facts)
        };
        let refines_facts = node.output.iter().any(differs);
        let counters = statement.nodes.counters(node.id, Stage::Main);
        move |mut pipeline, operator| {
            pipeline.stages.push(PipelineStage { operator, output, refines_facts, counters });
            pipeline
        }
    }

    /// Runs to the end on as many workers as it keeps busy, each with a sink of its own, whose
    /// time goes to `counters`.
    pub async fn drain<S: Sink>(
        self,
        statement: &Arc<Statement>,
        counters: &Arc<Counters>,
        new_sink: impl Fn() -> S,
    ) -> Result<Vec<S>> {
        let workers = self.source.workers(self.fanout);
        let crew = Crew::together(self, workers, statement);
        let work = |index| {
            let (mut worker, mut sink) = (Worker::new(&crew, index, counters.clone()), new_sink());
            async move {
                while worker.run_slice(&mut sink).await? {
                    tokio::task::yield_now().await;
                }
                Ok(sink)
            }
        };
        if workers == 1 {
            return Ok(vec![work(0).await?]);
        }
        let mut tasks: JoinSet<Result<S>> = (0..workers).map(work).collect();
        let mut sinks = Vec::with_capacity(workers);
        while let Some(finished) = tasks.join_next().await {
            sinks.push(finished??);
        }
        Ok(sinks)
    }
}

/// Does the `work` between two pipelines, which splits `rows` rows between threads with rayon, and
/// books its time. Waiting for those threads would block the runtime, so that happens elsewhere,
/// unless there are too few rows to split.
pub async fn between_pipelines<T: Send + 'static>(
    statement: &Arc<Statement>,
    counters: &Arc<Counters>,
    rows: usize,
    work: impl FnOnce(&Statement) -> Result<T> + Send + 'static,
) -> Result<T> {
    let (statement, counters) = (statement.clone(), counters.clone());
    let timed = move || counters.timed(|| work(&statement));
    if rows <= SLAB_ROWS { timed() } else { tokio::task::spawn_blocking(timed).await? }
}
