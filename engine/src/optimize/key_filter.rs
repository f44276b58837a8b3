//! Sends a join's keys sideways, to thin the other side before it is grouped or built.
//!
//! Where all the keys of one side come from a small filtered table, or a small join of such, the other
//! side gets a semi join with a copy of that. This is what keeps a decorrelated subquery from aggregating
//! groups that nothing asks for. It only ever removes rows that the join would have.

use hashbrown::HashMap;

use super::join_order::{BUILD_COST, OUTPUT_COST, PROBE_COST, REDUCE_COST, START_COST};
use super::{Optimizer, conditions::is_movable, wrap};
use crate::plan::files::{FileFormat, Files};
use crate::plan::{About, Expr, ExprOp, Field, Join, JoinKey, JoinKind, Node, Op, Var};

/// Testing a row against a set of keys, beside the costs in `join_order`.
const TEST_COST: f64 = 0.3;
/// Scanning and filtering a row of the keys' table again.
const RESCAN_COST: f64 = 1.0;
const PARQUET_RESCAN_COST: f64 = 8.0;

/// The estimates are rough, so the gain must be this many times the cost.
const MARGIN: f64 = 2.0;

/// A subplan that can be run again, and its column that holds every value that some other column has.
#[derive(Clone, Copy)]
struct Origin<'a> {
    rows: &'a Node,
    key: &'a Field,
    /// Of running it again.
    cost: f64,
}

impl Optimizer<'_> {
    pub(super) fn send_keys(&mut self, node: &mut Node) {
        if let (Op::Join(join), [probe, build]) = (&node.op, node.inputs.as_mut_slice()) {
            let [thins_probe, thins_build] = needs_match(&join.kind);
            // One key is looked up as quickly as it is tested, but several are hashed.
            let probe_cost = if join.keys.len() > 1 { BUILD_COST } else { 0.0 };
            for (probe_key, build_key) in equal_columns(join) {
                for origin in best_origins(probe, probe_key).filter(|_| thins_build) {
                    self.thin(build, build_key, origin, BUILD_COST);
                }
                for origin in best_origins(build, build_key).filter(|_| thins_probe) {
                    self.thin(probe, probe_key, origin, probe_cost);
                }
            }
        }
        node.inputs.iter_mut().for_each(|input| self.send_keys(input));
    }

    /// Drops rows of `node` whose `var` is not among the origin's keys, if that pays. Each of its
    /// rows goes on to cost `row_cost`.
    fn thin(&mut self, node: &mut Node, var: Var, from: Origin, row_cost: f64) {
        let Some(key) = node.field(var) else { return };
        let domain = self.estimates.domain(&key.expr(), self.estimates.unfiltered_rows(node));
        let values =
            origins(node, var).iter().fold(domain, |most, own| most.min(own.rows.estimated_rows));
        let share = from.rows.estimated_rows / values;
        self.thin_at_best(node, var, from, share, row_cost * node.estimated_rows);
    }

    /// As far down as it can go. `later_cost` is that of all the work above that shrinks with
    /// `node`. Returns whether it did.
    fn thin_at_best(
        &mut self,
        node: &mut Node,
        var: Var,
        from: Origin,
        share: f64,
        later_cost: f64,
    ) -> bool {
        let went_below = step_down(node, var).is_some_and(|(side, inner)| {
            let row_cost = match node.op {
                Op::Reduce(_) => REDUCE_COST,
                Op::Join(_) => [PROBE_COST, BUILD_COST][side],
                _ => 0.0,
            };
            // A scan's own filter stays first, and so does a step that thins the rows as much.
            let is_stronger = match node.op {
                Op::Filter(_) if node.inputs[0].inputs.is_empty() => false,
                Op::Reduce(_) | Op::Transform(_) => true,
                // Only from below can it spare the grouping.
                Op::Join(_) if is_grouping_key(&node.inputs[side], inner) => true,
                _ => share * node.inputs[side].estimated_rows < node.estimated_rows,
            };
            let input = &mut node.inputs[side];
            let added_rows = (node.estimated_rows - input.estimated_rows).max(0.0);
            let later_cost =
                later_cost + row_cost * input.estimated_rows + OUTPUT_COST * added_rows;
            is_stronger && self.thin_at_best(input, inner, from, share, later_cost)
        });
        if !went_below {
            let cost = START_COST
                + from.cost
                + BUILD_COST * from.rows.estimated_rows
                + TEST_COST * node.estimated_rows;
            let is_worthwhile = (1.0 - share) * later_cost > MARGIN * cost;
            let Some(probe) = node.field(var).filter(|_| is_worthwhile).map(Field::expr) else {
                return false;
            };
            let (keys, build) = self.copy(from);
            let join =
                Join { kind: JoinKind::Semi, keys: vec![JoinKey { probe, build }], residual: None };
            let about = About::with(
                "join filter",
                format!(
                    "{} is among the keys that a later join will have",
                    crate::sql::names::shown(&from.key.name)
                ),
            );
            wrap(node, |rows| Node { about: Some(about.into()), ..rows.join(keys, join) });
        }
        node.estimated_rows = (node.estimated_rows * share).max(1.0);
        true
    }

    /// The origin's rows under new names, and its key.
    fn copy(&mut self, Origin { rows, key, .. }: Origin) -> (Node, Expr) {
        let (mut copy, mut names) = (rows.clone(), HashMap::new());
        self.rename(&mut copy, &mut names);
        let key = Field { var: names[&key.var], ..key.clone() }.expr();
        (copy, key)
    }

    fn rename(&mut self, node: &mut Node, names: &mut HashMap<Var, Var>) {
        node.inputs.iter_mut().for_each(|input| self.rename(input, names));
        for field in &mut node.output {
            field.var = *names.entry(field.var).or_insert_with(|| self.vars.fresh());
        }
        let exprs: Vec<&mut Expr> = match &mut node.op {
            Op::Filter(conditions) => conditions.iter_mut().collect(),
            Op::Join(Join { keys, residual, .. }) => keys
                .iter_mut()
                .flat_map(|key| [&mut key.probe, &mut key.build])
                .chain(residual)
                .collect(),
            _ => Vec::new(),
        };
        let mut renamed = |part: Expr| match part.as_var() {
            Some(var) => Expr { op: ExprOp::Column(names[&var]), ..part },
            None => part,
        };
        exprs.into_iter().for_each(|expr| *expr = expr.clone().rewrite(&mut renamed));
    }
}

/// Whether a probe row, and a build row, counts for nothing unless it has a match.
fn needs_match(kind: &JoinKind) -> [bool; 2] {
    match kind {
        JoinKind::Inner | JoinKind::Semi | JoinKind::BuildSemi => [true, true],
        JoinKind::Right | JoinKind::BuildAnti => [true, false],
        JoinKind::Left | JoinKind::Anti | JoinKind::Mark { null_aware_keys: 0, .. } => {
            [false, true]
        }
        JoinKind::Full | JoinKind::Mark { .. } => [false, false],
    }
}

/// The keys that are an integer column on both sides.
fn equal_columns(join: &Join) -> impl Iterator<Item = (Var, Var)> {
    let integers = join.keys.iter().filter(|key| key.probe.class().is_integer());
    integers.filter_map(|key| key.probe.as_var().zip(key.build.as_var()))
}

/// The input that `var` comes from unchanged, and its name there, provided that dropping the rows
/// with some of its values there drops just those here.
fn step_down(node: &Node, var: Var) -> Option<(usize, Var)> {
    let definition = |columns: &[(Var, Expr)]| {
        columns.iter().find(|(own, _)| *own == var).map(|(_, expr)| expr.as_var())
    };
    match &node.op {
        Op::Filter(_) => Some((0, var)),
        Op::Transform(columns) => Some((0, definition(columns).unwrap_or(Some(var))?)),
        Op::Reduce(reduce) => Some((0, definition(&reduce.keys)??)),
        Op::Join(join) => {
            let side = node.inputs.iter().position(|input| input.field(var).is_some())?;
            let is_padded = matches!(
                (&join.kind, side),
                (JoinKind::Full, _) | (JoinKind::Left, 1) | (JoinKind::Right, 0)
            );
            (!is_padded).then_some((side, var))
        }
        _ => None,
    }
}

fn is_grouping_key(node: &Node, var: Var) -> bool {
    step_down(node, var).is_some_and(|(side, inner)| {
        matches!(node.op, Op::Reduce(_)) || is_grouping_key(&node.inputs[side], inner)
    })
}

/// The smallest origin that is one table's, and then the smallest of all if that is much smaller.
fn best_origins(node: &Node, var: Var) -> impl Iterator<Item = Origin<'_>> {
    let all = origins(node, var);
    let by_rows = |a: &Origin, b: &Origin| a.rows.estimated_rows.total_cmp(&b.rows.estimated_rows);
    let of_table = all
        .iter()
        .copied()
        .filter(|it| it.rows.inputs[0].inputs.is_empty() && it.rows.inputs.len() == 1)
        .min_by(by_rows);
    // Of those that are about as small, the cheapest.
    let least_rows = all.iter().copied().min_by(by_rows).map_or(0.0, |it| it.rows.estimated_rows);
    let small = all.into_iter().filter(|it| it.rows.estimated_rows <= MARGIN * least_rows);
    let of_joins = small.min_by(|a, b| a.cost.total_cmp(&b.cost));
    let is_smaller = |own: &Origin| {
        of_table.is_none_or(|it| MARGIN * own.rows.estimated_rows < it.rows.estimated_rows)
    };
    of_table.into_iter().chain(of_joins.filter(is_smaller))
}

/// The filters and joins that have every value of `var`, NULL aside.
fn origins(node: &Node, var: Var) -> Vec<Origin<'_>> {
    let Some(((side, inner), key)) = step_down(node, var).zip(node.field(var)) else {
        return Vec::new();
    };
    let mut found = origins(&node.inputs[side], inner);
    found.extend(cost_again(node).map(|cost| Origin { rows: node, key, cost }));
    if let Op::Join(
        join @ Join { kind: JoinKind::Inner | JoinKind::Semi | JoinKind::BuildSemi, .. },
    ) = &node.op
        && let Some(pair) = equal_columns(join).map(<[Var; 2]>::from).find(|pair| pair[side] == var)
    {
        found.extend(origins(&node.inputs[1 - side], pair[1 - side]));
    }
    found
}

/// `None` if it may not run twice. Bad rows must be reported once, and text takes too long to parse.
fn cost_again(node: &Node) -> Option<f64> {
    let own = match (&node.op, &node.inputs[..]) {
        (Op::Scan(_), _) => RESCAN_COST * node.estimated_rows,
        (Op::Files(Files { options, .. }), _)
            if options.format == FileFormat::Parquet && !options.errors.continues =>
        {
            PARQUET_RESCAN_COST * node.estimated_rows
        }
        (Op::Filter(_), _) => 0.0,
        (
            Op::Join(Join { kind: JoinKind::Inner | JoinKind::Semi | JoinKind::BuildSemi, .. }),
            [probe, build],
        ) => {
            START_COST
                + PROBE_COST * probe.estimated_rows.max(node.estimated_rows)
                + BUILD_COST * build.estimated_rows
        }
        _ => return None,
    };
    let below: f64 = node.inputs.iter().map(cost_again).sum::<Option<f64>>()?;
    node.exprs().into_iter().all(is_movable).then_some(own + below)
}
