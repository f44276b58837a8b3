//! `a LEFT JOIN b ... WHERE b.key IS NULL` becomes an anti join, which may change places with other joins.

use hashbrown::HashSet;

use super::conditions::add_required;
use crate::plan::{Expr, ExprOp, JoinKind, Node, Op, Var};

/// The plan must be pruned, so that each node emits only what is read later.
pub fn find_anti_joins(node: &mut Node) {
    node.inputs.iter_mut().for_each(find_anti_joins);
    let Op::Filter(conditions) = &mut node.op else { return };
    *conditions = std::mem::take(conditions).into_iter().flat_map(Expr::into_conjuncts).collect();
    let mut read: Vec<Var> = node.output.iter().map(|field| field.var).collect();
    conditions.iter().for_each(|test| test.for_each_var(&mut |var| read.push(var)));
    conditions.retain(|test| {
        let tested = test.args.first().and_then(Expr::as_var).filter(|_| test.op == ExprOp::IsNull);
        let only_here = tested.filter(|var| read.iter().filter(|own| *own == var).count() == 1);
        !only_here.is_some_and(|var| keep_unmatched(&mut node.inputs[0], var))
    });
}

/// Has `node` drop the rows in which `var` is not NULL, and that column, if an anti join can.
fn keep_unmatched(node: &mut Node, var: Var) -> bool {
    let mut is_read = false;
    node.for_each_used_var(&mut |used| is_read |= used == var);
    let side = node.inputs.iter().position(|input| input.field(var).is_some());
    let is_done = match (&mut node.op, side) {
        (Op::Join(join), Some(1)) if join.kind == JoinKind::Left => {
            let (build, mut required) = (&node.inputs[1], HashSet::new());
            join.residual.iter().for_each(|test| add_required(test, &mut required));
            let is_padding =
                required.contains(&var) || build.field(var).is_some_and(|it| !it.facts.nullable);
            let is_alone =
                node.output.iter().all(|it| it.var == var || build.field(it.var).is_none());
            if is_padding && is_alone {
                join.kind = JoinKind::Anti;
            }
            is_padding && is_alone
        }
        (Op::Join(join), Some(side)) if matches!(join.kind, JoinKind::Inner | JoinKind::Left) => {
            !is_read && keep_unmatched(&mut node.inputs[side], var)
        }
        _ => false,
    };
    node.output.retain(|field| !is_done || field.var != var);
    is_done
}
