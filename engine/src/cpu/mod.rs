//! The CPU executor. `docs/cpu.md` is its guide.
//!
//! A plan is cut into pipelines: a source, the steps that stream, and a sink. Every core runs a
//! whole pipeline on its own batches, so rows stay in one cache from the scan to the sink, and
//! threads meet only where a join table is built or groups are merged.
//!
//! A join table or groups that are refused their memory go through `crate::memory`.

mod data;
mod expr;
mod filter;
mod gather;
mod join;
mod keys;
mod pipeline;
mod rechunk;
mod reduce;
mod scan;
mod sort;
#[cfg(test)]
mod testing;
mod window;

pub use expr::civil;
pub use keys::KeyHasher;
pub use sort::SortOrder;

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, new_empty_array};

use self::data::{Batch, Vector};
use self::expr::Program;
use self::filter::{Filter, Transform};
use self::gather::Gather;
use self::pipeline::{Output, Pipeline, Planned, Source};
use self::rechunk::Rechunk;
use self::scan::TableScan;
use crate::Result;
use crate::exec::{self, Producer, Statement};
use crate::monitor::Stage;
use crate::plan::{Device, Expr, Node, Op, Var};

/// `node` and every connected node of this executor below it, as one producer.
pub fn lower(node: &Node, statement: &Arc<Statement>) -> Result<Arc<dyn Producer>> {
    match &node.op {
        Op::Sort { keys, limit } => sort::lower(node, keys, *limit, statement),
        Op::Window(window) => window::lower(node, window, statement),
        _ => {
            let counters = statement.nodes.counters(node.id, Stage::Main);
            Ok(Arc::new(Output::new(plan(node, statement)?, node, statement, counters)))
        }
    }
}

/// One expression over whole arrays in their carrier types.
pub fn evaluate(expr: &Expr, columns: &[(Var, ArrayRef)], rows: usize) -> Result<ArrayRef> {
    if rows == 0 {
        return Ok(new_empty_array(&expr.class().carrier(&expr.data_type)));
    }
    let mut batch = Batch::new(rows);
    for (var, array) in columns {
        batch.add(*var, Arc::new(Vector::from_carrier(array)));
    }
    Ok(Program::new(expr)?.run(&mut batch)?.to_array(expr.class()))
}

/// The pipeline that ends with `node`.
fn plan(node: &Node, statement: &Arc<Statement>) -> Result<Planned> {
    let input = || plan(&node.inputs[0], statement);
    let foreign =
        || Ok(Pipeline::new(Source::foreign(node, exec::lower(node, statement)?)).ready());
    Ok(match &node.op {
        _ if node.device != Device::Cpu || node.in_stretches().is_some() => return foreign(),
        Op::Scan(scan) => {
            Pipeline::new(Source::Scan(TableScan::new(node, scan, statement)?)).ready()
        }
        Op::Filter(conditions) => input()?.then(Filter::new(conditions)?, node, statement),
        Op::Transform(columns) => input()?.then(Transform::new(columns)?, node, statement),
        Op::Gather(gather) => input()?.then(Gather::new(node, gather, statement)?, node, statement),
        Op::Rechunk => input()?.then(Rechunk::new(node), node, statement),
        Op::Join(join) => {
            join::plan(node, join, input()?, plan(&node.inputs[1], statement)?, statement)?
        }
        Op::Reduce(reduce) => reduce::plan(node, reduce, input()?, statement)?,
        _ => return foreign(),
    })
}
