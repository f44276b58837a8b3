//! Moves each condition as near to its table as is safe, and estimates every node on the way up.

use hashbrown::HashSet;

use super::conditions::{add_required, equality, is_movable, restated, sink, split_keys, terms};
use super::join_order::{BUILD_COST, PROBE_COST};
use super::{Optimizer, files};
use crate::Result;
use crate::plan::{Class, Expr, ExprOp, Field, Join, JoinKey, JoinKind, Node, Op, Var};

impl Optimizer<'_> {
    /// `node`, emitting only the rows that meet `conditions`, which stand in their written order.
    pub(super) fn push_down(&mut self, mut node: Node, conditions: Vec<Expr>) -> Result<Node> {
        if conditions
            .iter()
            .any(|condition| condition.as_literal().is_some() && condition.as_bool() != Some(true))
        {
            return Ok(self.estimates.estimated(Node::new(
                Op::Values(Vec::new()),
                Vec::new(),
                node.output,
            )));
        }
        let mut required = HashSet::new();
        conditions.iter().for_each(|condition| add_required(condition, &mut required));
        tighten_outer_join(&mut node, &required);

        let (below, above) = match &mut node.op {
            Op::Filter(own) => {
                let own = std::mem::take(own).into_iter().flat_map(terms);
                return self.push_down(node.inputs.swap_remove(0), own.chain(conditions).collect());
            }
            Op::Join(Join { kind: JoinKind::Inner | JoinKind::Semi | JoinKind::Anti, .. }) => {
                return self.order_joins(node, conditions);
            }
            Op::Join(_) => return self.fixed_join(node, conditions),
            Op::Scan(_) => return self.filtered_scan(node, conditions),
            Op::Files(_) => {
                return Ok(self.filtered(files::narrowed(node, &conditions), conditions));
            }
            Op::Transform(columns) => through(conditions, columns, true),
            Op::Reduce(reduce) if !reduce.keys.is_empty() => {
                through(conditions, &reduce.keys, false)
            }
            Op::Sort { limit: None, .. } => (conditions, Vec::new()),
            Op::Window(window) => sink(conditions, |condition| {
                !condition
                    .any(&|part| part.as_var().is_some_and(|var| !window.partition.contains(&var)))
            }),
            Op::Top { .. } => return self.top(node, conditions),
            Op::UnionAll(_) => return self.union_all(node, conditions),
            _ => (Vec::new(), conditions),
        };
        let inputs = std::mem::take(&mut node.inputs).into_iter();
        node.inputs =
            inputs.map(|input| self.push_down(input, below.clone())).collect::<Result<_>>()?;
        Ok(self.filtered(node, above))
    }

    /// Estimates `node`, and puts a filter over it if there are conditions.
    pub(super) fn filtered(&mut self, node: Node, conditions: Vec<Expr>) -> Node {
        let node = self.estimates.estimated(node);
        if conditions.is_empty() {
            let rows = node.estimated_rows * node.hint.selectivity.unwrap_or(1.0);
            return Node { estimated_rows: rows.max(1.0), ..node };
        }
        self.estimates.estimated(node.filter(conditions))
    }

    /// Each input meets the conditions by itself, and is dropped if it plainly cannot.
    fn union_all(&mut self, mut union: Node, conditions: Vec<Expr>) -> Result<Node> {
        let Op::UnionAll(sources) = &mut union.op else { return Ok(union) };
        let mut kept = Vec::new();
        for (input, vars) in
            std::mem::take(&mut union.inputs).into_iter().zip(std::mem::take(sources))
        {
            let source = |var| {
                let position = union.output.iter().position(|field| field.var == var)?;
                input.field(vars[position]).map(Field::expr)
            };
            let own = conditions
                .iter()
                .flat_map(|condition| restated(condition.clone(), &source).into_conjuncts())
                .collect();
            kept.push((self.push_down(input, own)?, vars));
        }
        kept.retain(|(input, _)| !is_empty(input));
        (union.inputs, *sources) = kept.into_iter().unzip();
        if union.inputs.is_empty() {
            union.op = Op::Values(Vec::new());
        }
        Ok(self.estimates.estimated(union))
    }

    /// Cuts before computing, and tells a sort how many rows are wanted.
    fn top(&mut self, mut top: Node, conditions: Vec<Expr>) -> Result<Node> {
        let mut input = top.inputs.swap_remove(0);
        match (&top.op, &mut input.op) {
            (_, Op::Transform(_)) => {
                let cut = input.inputs.swap_remove(0).under(top.op);
                input.inputs.push(cut);
                return self.push_down(input, conditions);
            }
            (Op::Top { skip, fetch: Some(fetch) }, Op::Sort { limit, .. }) => {
                *limit = Some(skip.saturating_add(*fetch));
            }
            _ => {}
        }
        top.inputs.push(self.push_down(input, Vec::new())?);
        Ok(self.filtered(top, conditions))
    }

    /// A join whose place among its neighbours is fixed: an outer join or a mark join.
    fn fixed_join(&mut self, node: Node, conditions: Vec<Expr>) -> Result<Node> {
        let Some((probe, build, join)) = into_join(node) else {
            unreachable!("the caller matched a join")
        };
        let keeps_sides_apart = join.kind != JoinKind::Full;
        let (for_probe, above) = sink(conditions, |test| keeps_sides_apart && test.is_over(&probe));
        let own = join.residual.into_iter().flat_map(terms).collect();
        let (mut for_build, own) = sink(own, |test| keeps_sides_apart && test.is_over(&build));
        if join.kind == JoinKind::Left {
            for_build.extend(for_probe.iter().filter_map(|test| across(test, &own, &build)));
        }
        let (probe, build) = (self.push_down(probe, for_probe)?, self.push_down(build, for_build)?);
        let joined = oriented_join(join.kind, probe, build, join.keys, own);
        Ok(self.filtered(joined, above))
    }
}

/// What `test`, which all probe rows meet, demands of a build row that meets `conditions` with one.
fn across(test: &Expr, conditions: &[Expr], build: &Node) -> Option<Expr> {
    let pairs = || conditions.iter().filter_map(equality).flat_map(|[a, b]| [(a, b), (b, a)]);
    let partner = |var| {
        let is_same = |(own, other): &(&Expr, &Expr)| {
            let is_exact = own.class().is_integer() || own.class() == Class::Text;
            own.as_var() == Some(var)
                && is_exact
                && own.data_type == other.data_type
                && other.is_over(build)
        };
        build.field(pairs().find(is_same)?.1.as_var()?).map(Field::expr)
    };
    // Other expressions may have dropped checks on the word of the probe side's ranges.
    let is_plain = matches!(test.op, ExprOp::Compare(_) | ExprOp::InList(_))
        && test
            .args
            .iter()
            .all(|arg| arg.as_literal().is_some() || arg.as_var().and_then(partner).is_some());
    is_plain.then(|| restated(test.clone(), &partner))
}

fn is_empty(node: &Node) -> bool {
    match &node.op {
        Op::Values(rows) => rows.is_empty(),
        Op::Transform(_) | Op::Filter(_) => is_empty(&node.inputs[0]),
        _ => false,
    }
}

pub(super) fn into_join(mut node: Node) -> Option<(Node, Node, Join)> {
    let Op::Join(join) = node.op else { return None };
    let build = node.inputs.pop()?;
    Some((node.inputs.pop()?, build, join))
}

/// A join that is not inner, turned around if its probe side is the cheaper one to build.
pub(super) fn oriented_join(
    kind: JoinKind,
    probe: Node,
    build: Node,
    mut keys: Vec<JoinKey>,
    conditions: Vec<Expr>,
) -> Node {
    let cost = |probe: &Node, build: &Node| {
        probe.estimated_rows * PROBE_COST + build.estimated_rows * BUILD_COST
    };
    let turned = match kind {
        _ if cost(&probe, &build) <= 1.5 * cost(&build, &probe) => None,
        JoinKind::Left => Some(JoinKind::Right),
        JoinKind::Full => Some(JoinKind::Full),
        JoinKind::Semi => Some(JoinKind::BuildSemi),
        JoinKind::Anti => Some(JoinKind::BuildAnti),
        _ => None,
    };
    let (kind, probe, build) = match turned {
        Some(turned) => (turned, build, probe),
        None => (kind, probe, build),
    };
    let (found, residual) = split_keys(conditions, &probe, &build);
    keys.extend(found);
    probe.join(build, Join { kind, keys, residual })
}

/// An outer join need not pad a side whose columns must not be NULL.
pub(super) fn tighten_outer_join(node: &mut Node, required: &HashSet<Var>) {
    let Op::Join(join) = &mut node.op else { return };
    let is_required = |side: &Node| side.output.iter().any(|field| required.contains(&field.var));
    match (&join.kind, is_required(&node.inputs[0]), is_required(&node.inputs[1])) {
        (JoinKind::Left, _, true) | (JoinKind::Full, true, true) => join.kind = JoinKind::Inner,
        (JoinKind::Full, true, false) => join.kind = JoinKind::Left,
        (JoinKind::Full, false, true) => {
            join.kind = JoinKind::Left;
            node.inputs.swap(0, 1);
        }
        _ => {}
    }
}

/// Splits conditions into those that can be said of a node's input, so rewritten, and the rest.
/// `defined` are the node's own columns, and `passes_others` whether it passes on its input's.
fn through(
    conditions: Vec<Expr>,
    defined: &[(Var, Expr)],
    passes_others: bool,
) -> (Vec<Expr>, Vec<Expr>) {
    let definition =
        |var: Var| defined.iter().find(|(known, _)| *known == var).map(|(_, expr)| expr);
    let (mut below, mut above) = (Vec::new(), Vec::new());
    for condition in conditions {
        let is_blocked = condition.any(&|part| {
            part.as_var()
                .is_some_and(|var| definition(var).map_or(!passes_others, |expr| !is_movable(expr)))
        });
        // A Transform changes no row, so there a condition may follow all those before it.
        let may_move = is_movable(&condition) || passes_others && above.is_empty();
        if may_move && !is_blocked {
            below.extend(restated(condition, &|var| definition(var).cloned()).into_conjuncts());
        } else {
            above.push(condition);
        }
    }
    (below, above)
}
