//! The last pipeline of a run of nodes, whose rows leave the executor as Arrow batches.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use super::worker::{Crew, Worker};
use super::{Planned, Sink};
use crate::Result;
use crate::cpu::data::{Marked, Vector};
use crate::exec::{self, BatchStream, Producer, Statement};
use crate::monitor::Counters;
use crate::plan::{Class, Node, Var};

/// A batch leaves once it has this many rows, or at the end of a time slice.
const OUTPUT_ROWS: usize = 8192;

/// Each partition is one worker, which computes while its stream is polled.
pub struct Output {
    partitions: usize,
    /// Driven by whichever partitions are waiting for it.
    crew: Shared<BoxFuture<'static, Result<Arc<Crew>>>>,
    columns: Vec<(Var, Class)>,
    schema: SchemaRef,
    counters: Arc<Counters>,
}

impl Output {
    pub fn new(
        planned: Planned,
        node: &Node,
        statement: &Arc<Statement>,
        counters: Arc<Counters>,
    ) -> Output {
        let Planned { partitions, open } = planned;
        let statement = statement.clone();
        let crew = async move { Ok(Arc::new(Crew::apart(open.await?, partitions, &statement))) };
        let columns = node.output.iter().map(|field| (field.var, field.class())).collect();
        Output { partitions, crew: crew.boxed().shared(), columns, schema: node.schema(), counters }
    }
}

impl Producer for Output {
    fn partitions(&self) -> usize {
        self.partitions
    }

    fn stream(self: Arc<Self>, partition: usize) -> BatchStream {
        let started = async move {
            let worker = Worker::new(&self.crew.clone().await?, partition, self.counters.clone());
            let parts = vec![Vec::new(); self.columns.len()];
            let state = Some((worker, Outbox { output: self, parts, rows: 0 }));
            Ok::<_, crate::Error>(stream::try_unfold(state, next_batch))
        };
        stream::once(started).try_flatten().boxed()
    }
}

type Running = Option<(Worker, Outbox)>;

async fn next_batch(running: Running) -> Result<Option<(RecordBatch, Running)>> {
    let Some((mut worker, mut outbox)) = running else { return Ok(None) };
    loop {
        let has_more = worker.run_slice(&mut outbox).await?;
        if has_more && !outbox.is_full() {
            tokio::task::yield_now().await;
        } else {
            // A reader that is always ready would otherwise keep this thread.
            tokio::task::consume_budget().await;
        }
        if outbox.rows > 0 {
            return Ok(Some((outbox.take()?, has_more.then_some((worker, outbox)))));
        } else if !has_more {
            return Ok(None);
        }
    }
}

/// Gathers small batches into one.
struct Outbox {
    output: Arc<Output>,
    parts: Vec<Vec<Arc<Vector>>>,
    rows: usize,
}

impl Outbox {
    fn take(&mut self) -> Result<RecordBatch> {
        let Output { columns, schema, counters, .. } = &*self.output;
        let arrays = self.parts.iter_mut().zip(columns).map(|(parts, &(_, class))| {
            Ok(Vector::concat(&std::mem::take(parts))?.detached().to_array(class))
        });
        let arrays = counters.timed(|| arrays.collect::<Result<_>>())?;
        exec::batch(schema, arrays, std::mem::take(&mut self.rows))
    }
}

impl Sink for Outbox {
    fn push(&mut self, marked: Marked) -> Result<()> {
        let mut batch = marked.select();
        for (parts, &(var, class)) in self.parts.iter_mut().zip(&self.output.columns) {
            parts.push(batch.column(var)?.into_class(class));
        }
        self.rows += batch.rows();
        Ok(())
    }

    fn is_full(&self) -> bool {
        self.rows >= OUTPUT_ROWS
    }
}
