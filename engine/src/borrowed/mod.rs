//! What we take from Arrow and DataFusion while a query runs: the function library, sorting,
//! windows and Parquet. Users never see their operators' names.

pub mod aggregate;
pub mod call;
pub mod cast;
pub mod exact;
pub mod library;
mod operator;
mod ordered_set;
pub mod parquet;
mod recomputed;
mod scalars;

use std::sync::Arc;

use crate::exec::{Producer, Statement};
use crate::plan::{Node, Op};
use crate::{Error, Result};

pub fn lower(node: &Node, statement: &Arc<Statement>) -> Result<Arc<dyn Producer>> {
    match &node.op {
        Op::Files(files) => parquet::lower(node, files, statement),
        Op::Sort { keys, limit } => operator::sort(node, keys, *limit, statement),
        Op::Window(window) => operator::window(node, window, statement),
        _ => Err(Error::internal("not a borrowed operator")),
    }
}
