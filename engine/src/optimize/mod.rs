//! The optimiser: from a plan as it was written to one that is cheap on either device.
//!
//! Invariant: an expression that can fail never comes to see a row that a condition written
//! before it would have removed.

mod anti;
mod codes;
mod conditions;
mod defer;
mod early_reduce;
mod estimate;
mod files;
mod gather_order;
mod group_by_row;
mod join_order;
mod join_region;
mod key_filter;
mod merge;
mod order;
mod ordered_sets;
mod pack;
pub mod place;
mod prune;
mod push_down;
mod rechunk;
mod sampled;
mod scan;
mod share;
pub mod skip;
mod statistics;
mod stay;

use penstock_storage::Snapshot;

use crate::Result;
use crate::plan::{Field, Node, Op, Plan, Var, Vars};
use crate::table::TableCache;

struct Optimizer<'a> {
    snapshot: &'a Snapshot,
    tables: &'a TableCache,
    /// The most that a node which cannot spool should hold.
    holding_bytes: u64,
    vars: Vars,
    estimates: estimate::Estimates,
}

pub fn optimize(
    plan: Plan,
    snapshot: &Snapshot,
    tables: &TableCache,
    holding_bytes: u64,
) -> Result<Plan> {
    let hinted = rechunk::with_sources(&plan.root, &plan.sparse);
    let (mut root, columns, vars) = plan.into_parts();
    let returned: Vec<Var> = columns.iter().map(|column| column.var).collect();
    let mut optimizer =
        Optimizer { snapshot, tables, holding_bytes, vars, estimates: Default::default() };

    prune::prune(&mut root, &returned);
    anti::find_anti_joins(&mut root);
    root = optimizer.push_down(root, Vec::new())?;
    prune::prune(&mut root, &returned);
    optimizer.answer_from_statistics(&mut root)?;
    optimizer.send_keys(&mut root);
    optimizer.reduce_early(&mut root);
    optimizer.group_by_rows(&mut root)?;
    estimate::bound_by_inputs(&mut root);
    prune::prune(&mut root, &returned);
    optimizer.defer_columns(&mut root)?;
    prune::prune(&mut root, &returned);
    optimizer.bound_ordered_sets(&mut root);
    prune::prune(&mut root, &returned);
    optimizer.order_gathers(&mut root)?;
    fold_constant_row(&mut root);
    root.describe_all();
    optimizer.use_order(&mut root)?;
    optimizer.encode_text(&mut root)?;
    optimizer.pack_keys(&mut root);
    prune::prune(&mut root, &returned);
    optimizer.share_subplans(&mut root);
    rechunk::rechunk(&mut root, &hinted, false);
    let mut plan = Plan::new(root, columns, optimizer.vars);
    plan.is_optimized = true;
    Ok(plan)
}

/// Replaces `node` by what `change` makes of it, which emits as many rows.
fn wrap(node: &mut Node, change: impl FnOnce(Node) -> Node) {
    let inner = std::mem::replace(node, Node::new(Op::Values(Vec::new()), Vec::new(), Vec::new()));
    let estimated_rows = inner.estimated_rows;
    *node = Node { estimated_rows, ..change(inner) };
}

/// A query of constants alone becomes its row, and has nothing left to compute.
fn fold_constant_row(root: &mut Node) {
    let (Op::Transform(columns), [Node { op: Op::Values(rows), .. }]) =
        (&root.op, &root.inputs[..])
    else {
        return;
    };
    let value =
        |field: &Field| columns.iter().find(|(var, _)| *var == field.var)?.1.as_literal().cloned();
    if let (1, Some(row)) = (rows.len(), root.output.iter().map(value).collect()) {
        (root.op, root.inputs) = (Op::Values(vec![row]), Vec::new());
    }
}
