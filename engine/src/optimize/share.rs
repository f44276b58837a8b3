//! Computes once a subplan that occurs several times: a CTE or a view that is read twice, the input
//! of each grouping set, a repeated subquery.
//!
//! This runs last, on subplans that have each been optimised in their place. So a use whose own
//! conditions changed it stays apart, and the rest differ only in names and in which columns they
//! compute. Those are merged into one plan that has the columns of all.

use std::hash::BuildHasher;
use std::mem::discriminant;

use foldhash::fast::FixedState;
use hashbrown::{HashMap, HashSet};

use super::join_order::{BUILD_COST, PROBE_COST, REDUCE_COST, START_COST};
use super::merge::{Names, is_column_step, merge};
use super::{Optimizer, prune};
use crate::plan::{Expr, ExprOp, Node, Op, Var};

/// Scanning a row, and writing or reading one value of a shared result, beside the costs in
/// `join_order`.
const SCAN_COST: f64 = 0.3;
const HOLD_COST: f64 = 1.0;
/// Sharing ends a pipeline and passes through the host, which a small saving does not repay.
const LEAST_SAVING: f64 = 20.0 * START_COST;
/// A result is held in memory, so one that is expected to have more values is computed again.
const MAX_HELD_VALUES: f64 = 64e6;

/// The inputs to follow from the root to a node.
type Path = Vec<usize>;

/// Subplans that seem alike, and what it costs to compute one.
#[derive(Default)]
struct Uses {
    paths: Vec<Path>,
    cost: f64,
}

impl Optimizer<'_> {
    pub(super) fn share_subplans(&mut self, root: &mut Node) {
        let (mut tried, mut next_id) = (HashSet::new(), 0);
        let mut candidates = find_candidates(root);
        while let Some((shape, uses)) = candidates.pop() {
            if tried.insert(shape) && self.share(root, &uses, next_id).is_some() {
                next_id += 1;
                candidates = find_candidates(root);
            }
        }
    }

    fn share(&mut self, root: &mut Node, Uses { paths, cost }: &Uses, id: u32) -> Option<()> {
        let find = |path: &Path| path.iter().fold(&*root, |node, &input| &node.inputs[input]);
        let nodes: Vec<&Node> = paths.iter().map(find).collect();
        let mut names = vec![Names::new(); nodes.len()];
        let mut merged = merge(&nodes, &mut names, &mut self.vars)?;
        let sources = nodes.iter().zip(&names).map(|(node, names)| {
            node.output.iter().map(|field| names.get(&field.var).copied()).collect()
        });
        let sources: Vec<Vec<Var>> = sources.collect::<Option<_>>()?;
        prune::prune(&mut merged, &sources.concat());

        let written = merged.estimated_rows * merged.output.len() as f64;
        let read = merged.estimated_rows * sources.concat().len() as f64;
        if written > MAX_HELD_VALUES
            || cost * (paths.len() - 1) as f64 - HOLD_COST * (written + read) < LEAST_SAVING
        {
            return None;
        }
        let mut merged = Some(merged);
        for (path, sources) in paths.iter().zip(sources) {
            let reader = path.iter().fold(&mut *root, |node, &input| &mut node.inputs[input]);
            (reader.op, reader.inputs) =
                (Op::Shared { id, sources }, merged.take().into_iter().collect());
        }
        Some(())
    }
}

/// The shapes that occur more than once, the costliest last.
fn find_candidates(root: &Node) -> Vec<(u64, Uses)> {
    let mut found = HashMap::new();
    survey(root, &mut Path::new(), &mut found);
    let repays = |uses: &Uses| uses.cost * (uses.paths.len() - 1) as f64 >= LEAST_SAVING;
    let mut candidates: Vec<_> = found.into_iter().filter(|(_, uses)| repays(uses)).collect();
    candidates.sort_by(|(_, a), (_, b)| a.cost.total_cmp(&b.cost).then(b.paths.cmp(&a.paths)));
    candidates
}

/// Returns a hash of what decides the rows of `node`, and their cost. Records the same for each
/// subplan below it, with any steps on top that only add columns.
fn survey(node: &Node, path: &mut Path, found: &mut HashMap<u64, Uses>) -> (u64, f64) {
    if is_column_step(node) {
        path.push(0);
        let surveyed = survey(&node.inputs[0], path, found);
        path.pop();
        return surveyed;
    }
    let (mut inputs, mut cost) = (Vec::new(), 0.0);
    for (side, input) in node.inputs.iter().enumerate() {
        path.push(side);
        let (shape, input_cost) = survey(input, path, found);
        let uses = found.entry(shape).or_default();
        uses.paths.push(path.clone());
        uses.cost = input_cost;
        path.pop();
        inputs.push(shape);
        cost += input_cost + input.estimated_rows * row_cost(&node.op, side);
    }
    let exprs = match &node.op {
        Op::Reduce(reduce) => reduce.keys.iter().map(|(_, key)| key).collect(),
        // Uses may want different results of these.
        Op::Window(_) => Vec::new(),
        _ => node.exprs(),
    };
    let exprs: Vec<u64> = exprs.into_iter().map(shape_of).collect();
    let source = match &node.op {
        Op::Scan(scan) => hash(&scan.chunks),
        Op::Files(files) => hash(&files.entries),
        Op::Shared { id, .. } => return (hash(id), node.estimated_rows * HOLD_COST),
        _ => 0,
    };
    let leaf_cost =
        if node.inputs.is_empty() { node.estimated_rows * row_cost(&node.op, 0) } else { 0.0 };
    (hash((discriminant(&node.op), source, exprs, inputs)), cost + leaf_cost)
}

fn row_cost(op: &Op, side: usize) -> f64 {
    match op {
        Op::Join(_) => [PROBE_COST, BUILD_COST][side],
        Op::Reduce(_) | Op::Files(_) => REDUCE_COST,
        Op::Sort { .. } | Op::Window(_) => 10.0 * REDUCE_COST,
        _ => SCAN_COST,
    }
}

/// A hash that ignores the names of columns.
fn shape_of(expr: &Expr) -> u64 {
    let detail = match &expr.op {
        ExprOp::Literal(value) => hash(value),
        ExprOp::InList(values) => hash(values),
        ExprOp::Lookup(table) => hash(table),
        ExprOp::Like(pattern) => hash(pattern),
        ExprOp::Compare(comparison) => hash(comparison),
        _ => hash(expr.facts.range.map(|range| (range.min, range.max))),
    };
    hash((discriminant(&expr.op), detail, expr.args.iter().map(shape_of).collect::<Vec<_>>()))
}

fn hash(value: impl std::hash::Hash) -> u64 {
    FixedState::default().hash_one(value)
}
