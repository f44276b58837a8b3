//! Sorts rows by their row id ahead of a gather whose columns are too large to hold.
//!
//! A join or a Reduce scatters the ids, and each batch would then read all of such a column again.

use super::{Optimizer, wrap};
use crate::plan::{Node, Op, SortKey};
use crate::{Result, table};

impl Optimizer<'_> {
    pub(super) fn order_gathers(&self, node: &mut Node) -> Result<()> {
        node.inputs.iter_mut().try_for_each(|input| self.order_gathers(input))?;
        let Op::Gather(gather) = &node.op else { return Ok(()) };
        let stored = table::find(self.snapshot, &gather.table)?;
        let columns = || gather.columns.iter().map(|(_, id)| *id);
        let size_bytes: u64 =
            stored.chunks().map(|chunk| table::loaded_bytes(chunk, columns())).sum();
        if size_bytes > self.holding_bytes && is_scattered(&node.inputs[0]) {
            let key = SortKey { var: gather.row_id, descending: false, nulls_first: false };
            wrap(&mut node.inputs[0], |rows| rows.under(Op::Sort { keys: vec![key], limit: None }));
        }
        Ok(())
    }
}

/// False too where the order must be kept, which is only over the few rows of a top-k.
fn is_scattered(node: &Node) -> bool {
    match node.op {
        Op::Join(_) | Op::Reduce(_) | Op::Sort { limit: None, .. } => true,
        Op::Filter(_) | Op::Transform(_) | Op::Gather(_) | Op::Top { .. } => {
            is_scattered(&node.inputs[0])
        }
        _ => false,
    }
}
