//! Adds a Rechunk after each filter that was hinted to be sparse, or that is very sparse and feeds a
//! join.

use hashbrown::HashSet;

use super::wrap;
use crate::plan::{Node, Op, Var};

/// Below this share of its rows, a filter leaves most lanes of the joins after it idle.
const SPARSE_SHARE: f64 = 0.001;
/// Fewer rows than this do not repay ending a pipeline.
const MIN_INPUT_ROWS: f64 = 1e6;

/// `hinted`, and all that they are computed from, which is what a condition is restated in as it
/// moves down.
pub fn with_sources(root: &Node, hinted: &[Var]) -> HashSet<Var> {
    let mut all: HashSet<Var> = hinted.iter().copied().collect();
    root.walk(&mut |node| match &node.op {
        Op::Transform(columns) | Op::Reduce(crate::plan::Reduce { keys: columns, .. }) => {
            for (var, expr) in columns {
                if all.contains(var) {
                    expr.for_each_var(&mut |source| all.extend([source]));
                }
            }
        }
        Op::UnionAll(sources) => {
            for (position, field) in node.output.iter().enumerate() {
                if all.contains(&field.var) {
                    all.extend(sources.iter().map(|vars| vars[position]));
                }
            }
        }
        _ => {}
    });
    all
}

pub fn rechunk(node: &mut Node, hinted: &HashSet<Var>, is_probing: bool) {
    let is_join = matches!(node.op, Op::Join(_));
    for (side, input) in node.inputs.iter_mut().enumerate() {
        rechunk(input, hinted, is_join && side == 0);
    }
    let Op::Filter(conditions) = &node.op else { return };
    let is_hinted = conditions.iter().any(|condition| {
        condition.any(&|part| part.as_var().is_some_and(|var| hinted.contains(&var)))
    });
    let input_rows = node.inputs[0].estimated_rows;
    let is_sparse = input_rows >= MIN_INPUT_ROWS && node.estimated_rows < SPARSE_SHARE * input_rows;
    if is_hinted || is_sparse && is_probing {
        wrap(node, |filter| filter.under(Op::Rechunk));
    }
}
