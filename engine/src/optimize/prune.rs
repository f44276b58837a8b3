//! Drops the columns that nothing reads, and the nodes that only computed those.

use hashbrown::HashSet;

use crate::plan::{Node, Op, Var};

pub fn prune(node: &mut Node, wanted: &[Var]) {
    keep(node, wanted.iter().copied().collect());
}

fn keep(node: &mut Node, mut wanted: HashSet<Var>) {
    let kept: Vec<bool> = node.output.iter().map(|field| wanted.contains(&field.var)).collect();
    retain(&mut node.output, &kept);
    match &mut node.op {
        Op::Scan(scan) => retain(&mut scan.sources, &kept),
        Op::Files(files) => retain(&mut files.columns, &kept),
        Op::Values(rows) | Op::Statistics { rows, .. } => {
            rows.iter_mut().for_each(|row| retain(row, &kept))
        }
        Op::UnionAll(sources) => sources.iter_mut().for_each(|vars| retain(vars, &kept)),
        Op::Transform(columns) => columns.retain(|(var, _)| wanted.remove(var)),
        // What a gather adds may have the name of a column below it, which it then replaces.
        Op::Gather(gather) => gather.columns.retain(|(var, _)| wanted.remove(var)),
        Op::Window(window) => window.calls.retain(|call| wanted.contains(&call.result.var)),
        Op::Reduce(reduce) => {
            reduce.aggregates.retain(|aggregate| wanted.contains(&aggregate.result.var));
            if reduce.keys.is_empty() && reduce.aggregates.is_empty() {
                (node.op, node.inputs) = (Op::Values(vec![Vec::new()]), Vec::new());
            }
        }
        _ => {}
    }
    if is_idle(&node.op) {
        *node = node.inputs.swap_remove(0);
        return keep(node, wanted);
    }
    node.for_each_used_var(&mut |var| {
        wanted.insert(var);
    });
    for input in &mut node.inputs {
        let own = input.output.iter().map(|field| field.var).filter(|var| wanted.contains(var));
        keep(input, own.collect());
    }
}

fn is_idle(op: &Op) -> bool {
    match op {
        Op::Transform(columns) => columns.is_empty(),
        Op::Gather(gather) => gather.columns.is_empty(),
        Op::Window(window) => window.calls.is_empty(),
        _ => false,
    }
}

fn retain<T>(items: &mut Vec<T>, kept: &[bool]) {
    let mut kept = kept.iter();
    items.retain(|_| kept.next() == Some(&true));
}
