//! Reasoning about conditions: what they imply, and which can be a join's keys.

use hashbrown::HashSet;

use crate::plan::{Callee, Comparison, Expr, ExprOp, JoinKey, Node, Value, Var};
use crate::sql::semantics::fold;

/// Whether the condition may be tried on any rows, any number of times.
pub fn is_movable(condition: &Expr) -> bool {
    !condition.can_fail() && !condition.is_volatile()
}

/// `condition` with some columns replaced by their definitions, and simplified by what those show.
pub fn restated(condition: Expr, definition: &impl Fn(Var) -> Option<Expr>) -> Expr {
    let trimmed = condition.substitute(definition).rewrite(&mut |mut part| {
        if let (ExprOp::InList(values), Some(range)) =
            (&mut part.op, part.args.first().and_then(|arg| arg.facts.range))
        {
            let is_possible =
                |value: &&Value| matches!(value, Value::Int(value) if range.contains(*value));
            *values = values.iter().filter(is_possible).cloned().collect();
        }
        part
    });
    fold(trimmed)
}

/// The terms of `condition`, with those that every arm of an OR shares taken out of it.
pub fn terms(condition: Expr) -> Vec<Expr> {
    condition.into_conjuncts().into_iter().flat_map(factor).collect()
}

fn factor(term: Expr) -> Vec<Expr> {
    if term.op != ExprOp::Or || term.is_volatile() {
        return vec![term];
    }
    let mut arms: Vec<Vec<Expr>> = term.args.into_iter().map(Expr::into_conjuncts).collect();
    let is_shared = |part: &&Expr| is_movable(part) && arms.iter().all(|arm| arm.contains(part));
    let mut shared: Vec<Expr> = arms[0].iter().filter(is_shared).cloned().collect();
    arms.iter_mut().for_each(|arm| arm.retain(|part| !shared.contains(part)));
    shared.extend(Expr::any_of(arms.into_iter().map(Expr::all_of)).into_conjuncts());
    shared
}

/// What an OR over several relations demands of `node` alone, if it demands anything.
pub fn implied_for(condition: &Expr, node: &Node) -> Option<Expr> {
    match condition.op {
        _ if condition.is_over(node) => is_movable(condition).then(|| condition.clone()),
        ExprOp::Or => {
            let arms = condition.args.iter().map(|arm| implied_for(arm, node));
            arms.collect::<Option<Vec<_>>>().map(Expr::any_of)
        }
        ExprOp::And => {
            let parts: Vec<Expr> =
                condition.args.iter().filter_map(|part| implied_for(part, node)).collect();
            (!parts.is_empty()).then(|| Expr::all_of(parts))
        }
        _ => None,
    }
}

/// Adds the columns that cannot be NULL in a row that meets `condition`.
pub fn add_required(condition: &Expr, required: &mut HashSet<Var>) {
    match (&condition.op, condition.args.as_slice()) {
        (ExprOp::And, parts) => parts.iter().for_each(|part| add_required(part, required)),
        (ExprOp::Or, arms) => {
            let of_arm = |arm| {
                let mut own = HashSet::new();
                add_required(arm, &mut own);
                own
            };
            required
                .extend(arms.iter().map(of_arm).reduce(|all, own| &all & &own).unwrap_or_default());
        }
        (ExprOp::Not, [test]) if test.op == ExprOp::IsNull => add_strict(&test.args[0], required),
        _ => add_strict(condition, required),
    }
}

/// Adds the columns whose NULL makes `expr` NULL.
fn add_strict(expr: &Expr, strict: &mut HashSet<Var>) {
    match expr.op {
        ExprOp::Column(var) => drop(strict.insert(var)),
        ExprOp::And | ExprOp::Or | ExprOp::IsNull | ExprOp::Case | ExprOp::Call(_) => {}
        _ => expr.args.iter().for_each(|arg| add_strict(arg, strict)),
    }
}

/// The two sides of an equality that a hash table can answer.
pub fn equality(condition: &Expr) -> Option<[&Expr; 2]> {
    let is_equality = match &condition.op {
        ExprOp::Compare(comparison) => *comparison == Comparison::Equal,
        ExprOp::Call(Callee::Operator(symbol)) => symbol == "=",
        _ => false,
    };
    match condition.args.as_slice() {
        [left, right] if is_equality && left.mentions_columns() && right.mentions_columns() => {
            Some([left, right])
        }
        _ => None,
    }
}

/// Splits a join's conditions into keys and a residual. A key is computed for every row of its
/// side, so one that can fail must not have had any condition before it.
pub fn split_keys(
    conditions: Vec<Expr>,
    probe: &Node,
    build: &Node,
) -> (Vec<JoinKey>, Option<Expr>) {
    let (mut keys, mut rest) = (Vec::new(), Vec::new());
    for (position, condition) in conditions.into_iter().enumerate() {
        let may_be_key = is_movable(&condition) || position == 0 && !condition.is_volatile();
        let sides = equality(&condition).filter(|_| may_be_key).and_then(|[left, right]| {
            let mut orders = [(left, right), (right, left)].into_iter();
            orders.find(|(first, second)| first.is_over(probe) && second.is_over(build))
        });
        match sides {
            Some((probe, build)) => {
                keys.push(JoinKey { probe: probe.clone(), build: build.clone() })
            }
            None => rest.push(condition),
        }
    }
    (keys, (!rest.is_empty()).then(|| Expr::all_of(rest)))
}

/// Splits off the conditions that `fits` and that may go ahead of those that stay.
pub fn sink(conditions: Vec<Expr>, fits: impl Fn(&Expr) -> bool) -> (Vec<Expr>, Vec<Expr>) {
    conditions.into_iter().partition(|condition| is_movable(condition) && fits(condition))
}
