//! Running a placed plan.
//!
//! A connected run of nodes on one executor becomes one [`Producer`]. Its intermediates stay in
//! that executor's own form, and only what crosses to another producer becomes Arrow batches.

mod bulletin;
mod cancellation;
pub mod carrier;
mod clock;
pub mod flow;
mod late;
pub mod part;
mod recursive;
mod seen;
mod shared;
mod statement;
mod stretches;
mod tasks;
pub mod text;
mod unnest;

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;
use futures::stream::BoxStream;

pub use bulletin::{Bulletin, FileProgress};
pub use cancellation::Cancellation;
pub use clock::Wait;
pub use late::{LateBatch, LateColumn, LateStream};
pub use shared::SharedPlans;
pub use statement::Statement;
pub use stretches::Stretch;
pub use tasks::{cooperative, drain, followed_by, holding, in_turn, merged, side_by_side, started};

use crate::plan::{Device, Node, Op};
use crate::{Result, cpu, files, gpu};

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

    /// In place of [`Self::stream`], if it can leave unread the columns that nobody asks for.
    fn late_stream(self: Arc<Self>, _partition: usize) -> Option<LateStream> {
        None
    }
}

/// The producer of `node`. Each executor calls this again for the inputs that are not its own.
pub fn lower(node: &Node, statement: &Arc<Statement>) -> Result<Arc<dyn Producer>> {
    match &node.op {
        _ if node.device == Device::Gpu => gpu::lower(node, statement),
        _ if node.is_presorted() || node.in_stretches().is_some() => {
            stretches::lower(node, statement)
        }
        Op::Scan(_)
        | Op::Filter(_)
        | Op::Transform(_)
        | Op::Join(_)
        | Op::Reduce(_)
        | Op::Rechunk
        | Op::Sort { .. }
        | Op::Window(_)
        | Op::Gather(_) => cpu::lower(node, statement),
        Op::Files(found) => files::lower(node, found, statement),
        Op::Supplied(index) => Ok(statement.supply.read(*index)),
        Op::Recursive { .. } | Op::LastRound { .. } => recursive::lower(node, statement),
        Op::Unnest(items) => unnest::lower(node, items, statement),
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

/// `batch` in slices of at most `rows` rows.
pub fn slices(batch: RecordBatch, rows: usize) -> impl Iterator<Item = RecordBatch> {
    let firsts = (0..batch.num_rows()).step_by(rows);
    firsts.map(move |first| batch.slice(first, rows.min(batch.num_rows() - first)))
}
