//! Running a placed plan.
//!
//! A connected run of nodes on one executor becomes one [`Producer`]. Its intermediates stay in
//! that executor's own form, and only what crosses to another producer becomes Arrow batches.

pub mod carrier;
pub mod flow;
mod shared;
mod statement;
pub mod text;

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;
use futures::channel::mpsc;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, SinkExt, StreamExt};
use tokio::task::JoinSet;

pub use shared::SharedPlans;
pub use statement::{Cancellation, Statement};

use crate::plan::{Device, Node, Op};
use crate::{Result, borrowed, cpu, gpu};

/// Batches with the node's [`Node::schema`]. Dropping the stream stops its work.
pub type BatchStream = BoxStream<'static, Result<RecordBatch>>;

/// Produces the rows of one node, split between partitions.
///
/// Each partition is streamed at most once, on the statement's CPU runtime, where computing
/// is welcome and waiting must be asynchronous. Partitions may be read together or one after
/// another, or be abandoned. A producer of one partition emits its rows in order.
pub trait Producer: Send + Sync {
    fn partitions(&self) -> usize;

    /// Does no work until the stream is polled.
    fn stream(self: Arc<Self>, partition: usize) -> BatchStream;
}

/// The producer of `node`. Each executor calls this again for the inputs that are not its own.
pub fn lower(node: &Node, statement: &Arc<Statement>) -> Result<Arc<dyn Producer>> {
    match &node.op {
        _ if node.device == Device::Gpu => gpu::lower(node, statement),
        Op::Scan(_)
        | Op::Filter(_)
        | Op::Transform(_)
        | Op::Join(_)
        | Op::Reduce(_)
        | Op::Gather(_) => cpu::lower(node, statement),
        Op::Sort { .. } | Op::Window(_) | Op::Files(_) => borrowed::lower(node, statement),
        Op::Values(_)
        | Op::Statistics { .. }
        | Op::Shared { .. }
        | Op::Series { .. }
        | Op::Top { .. }
        | Op::UnionAll(_) => flow::lower(node, statement),
    }
}

/// A batch that keeps its row count even with no columns.
pub fn batch(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

/// Batches computed one at a time, with a chance for other statements between them.
pub fn cooperative(
    batches: impl Iterator<Item = Result<RecordBatch>> + Send + 'static,
) -> BatchStream {
    stream::iter(batches).then(|batch| tokio::task::yield_now().map(|()| batch)).boxed()
}

/// All of a producer's partitions as one stream, computed in parallel.
pub fn merged(producer: Arc<dyn Producer>) -> BatchStream {
    if producer.partitions() == 1 {
        return producer.stream(0);
    }
    let start = async move {
        let (sender, batches) = mpsc::channel(1);
        let mut workers = JoinSet::new();
        for partition in 0..producer.partitions() {
            let (rows, sender) = (producer.clone().stream(partition), sender.clone());
            workers.spawn(rows.map(Ok).forward(sender.sink_map_err(drop)));
        }
        // A worker that panicked must not pass for one that ran out of rows.
        let failures = stream::unfold(workers, |mut workers| async move {
            Some((workers.join_next().await?, workers))
        });
        batches.chain(failures.filter_map(|ended| async move { Some(Err(ended.err()?.into())) }))
    };
    start.flatten_stream().boxed()
}
