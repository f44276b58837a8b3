//! Sends a join's keys sideways, to thin the other side before it is grouped or built.
//!
//! Where all the keys of one side come from a small filtered table, the other side gets a semi join
//! with a second scan of that table. This is what keeps a decorrelated subquery from aggregating
//! groups that nothing asks for. It only ever removes rows that the join would have.

use super::join_order::{BUILD_COST, PROBE_COST, REDUCE_COST, START_COST};
use super::{Optimizer, conditions::is_movable, wrap};
use crate::plan::files::{FileFormat, Files};
use crate::plan::{About, Expr, Field, Join, JoinKey, JoinKind, Node, Op, Var};

/// Testing a row against a set of keys, beside the costs in `join_order`.
const TEST_COST: f64 = 0.3;
/// Scanning and filtering a row of the keys' table again.
const RESCAN_COST: f64 = 1.0;
const PARQUET_RESCAN_COST: f64 = 8.0;

/// The estimates are rough, so the gain must be this many times the cost.
const MARGIN: f64 = 2.0;

/// A filtered scan, and its column that holds every value that some other column has.
#[derive(Clone, Copy)]
struct Origin<'a> {
    filter: &'a Node,
    key: &'a Field,
    row_cost: f64,
}

impl Optimizer<'_> {
    pub(super) fn send_keys(&mut self, node: &mut Node) {
        if let (Op::Join(join), [probe, build]) = (&node.op, node.inputs.as_mut_slice()) {
            let [thins_probe, thins_build] = needs_match(&join.kind);
            // One key is looked up as quickly as it is tested, but several are hashed.
            let probe_cost = if join.keys.len() > 1 { BUILD_COST } else { 0.0 };
            for (probe_key, build_key) in equal_columns(join) {
                if let Some(origin) = origin(probe, probe_key).filter(|_| thins_build) {
                    self.thin(build, build_key, origin, BUILD_COST);
                }
                if let Some(origin) = origin(build, build_key).filter(|_| thins_probe) {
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
        let values = origin(node, var).map_or(domain, |own| domain.min(own.filter.estimated_rows));
        let share = from.filter.estimated_rows / values;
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
            let later_cost = later_cost + row_cost * input.estimated_rows;
            is_stronger && self.thin_at_best(input, inner, from, share, later_cost)
        });
        if !went_below {
            let rescan = from.row_cost * from.filter.inputs[0].estimated_rows;
            let cost = START_COST
                + rescan
                + BUILD_COST * from.filter.estimated_rows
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
    fn copy(&mut self, Origin { filter, key, .. }: Origin) -> (Node, Expr) {
        let (original, mut scan) = (&filter.inputs[0], filter.inputs[0].clone());
        scan.output.iter_mut().for_each(|field| field.var = self.vars.fresh());
        let renamed = |var| original.position(var).map(|position| scan.output[position].expr());
        let conditions =
            filter.exprs().into_iter().map(|test| test.clone().substitute(&renamed)).collect();
        let key = key.expr().substitute(&renamed);
        (Node { estimated_rows: filter.estimated_rows, ..scan.filter(conditions) }, key)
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

/// The smallest filtered scan that has every value of `var`, NULL aside.
fn origin(node: &Node, var: Var) -> Option<Origin<'_>> {
    if let (Op::Filter(conditions), [scan]) = (&node.op, node.inputs.as_slice())
        && let Some(row_cost) = rescan_cost(&scan.op)
    {
        let found = Origin { filter: node, key: scan.field(var)?, row_cost };
        return conditions.iter().all(is_movable).then_some(found);
    }
    let (side, inner) = step_down(node, var)?;
    let own = origin(&node.inputs[side], inner);
    let Op::Join(join) = &node.op else { return own };
    let partners = equal_columns(join).map(<[Var; 2]>::from).filter(|pair| pair[side] == var);
    let always_matches =
        matches!(join.kind, JoinKind::Inner | JoinKind::Semi | JoinKind::BuildSemi);
    let partner = partners.map(|pair| pair[1 - side]).next().filter(|_| always_matches);
    let other = partner.and_then(|partner| origin(&node.inputs[1 - side], partner));
    own.into_iter()
        .chain(other)
        .min_by(|a, b| a.filter.estimated_rows.total_cmp(&b.filter.estimated_rows))
}

/// For each row. Bad rows must not be reported twice, and text takes too long to parse.
fn rescan_cost(op: &Op) -> Option<f64> {
    match op {
        Op::Scan(_) => Some(RESCAN_COST),
        Op::Files(Files { options, .. })
            if options.format == FileFormat::Parquet && !options.errors.continues =>
        {
            Some(PARQUET_RESCAN_COST)
        }
        _ => None,
    }
}
