//! Guesses at how many rows a node emits. They steer choices and prove nothing.

use hashbrown::HashMap;
use penstock_storage::{ColumnId, Table};

use super::sampled::{Conditions, Key, Lift, Sampled};
use crate::plan::{
    Comparison, Expr, ExprOp, JoinKey, JoinKind, Node, Op, Range, ScanSource, Value, Var,
};

/// For a condition that the statistics say nothing about.
const UNKNOWN_SHARE: f64 = 0.25;
/// For a pattern or an equality of unknown values, which are usually picked to be rare.
const RARE_SHARE: f64 = 0.08;

#[derive(Default)]
pub struct Estimates {
    /// How many values each column has before any filter. A filter is assumed to thin the rows
    /// and leave the domain, which is what matters where a foreign key meets its table.
    domains: HashMap<Var, f64>,
    /// For the column that says whether a row is live, the share of the rows that are.
    live_shares: HashMap<Var, f64>,
    sampled: Sampled,
}

/// Lowers the estimates that a rewrite below them has left above the rows of their input.
pub fn bound_by_inputs(node: &mut Node) {
    node.inputs.iter_mut().for_each(bound_by_inputs);
    if let Op::Filter(_)
    | Op::Transform(_)
    | Op::Gather(_)
    | Op::Reduce(_)
    | Op::Sort { .. }
    | Op::Window(_)
    | Op::Top { .. } = node.op
    {
        node.estimated_rows = node.estimated_rows.min(node.inputs[0].estimated_rows.max(1.0));
    }
}

impl Estimates {
    pub fn learn_table(&mut self, scan: &Node, table: &Table, conditions: &[Expr]) {
        let Op::Scan(stored) = &scan.op else { return };
        let conditions = Conditions::new(conditions);
        for (field, source) in scan.output.iter().zip(&stored.sources) {
            if *source == ScanSource::Column(ColumnId::LIVE) {
                self.live_shares
                    .insert(field.var, 1.0 - table.deleted_rows() as f64 / table.rows() as f64);
            } else if let ScanSource::Column(column) = source {
                // The table's sketch follows new rows at once, but never forgets a deleted one.
                let analysed = self.sampled.learn(field, table, *column, &conditions);
                let most =
                    analysed.map_or(u64::MAX, |it| it.summary().distinct + table.changed_rows());
                let distinct = table.stats(*column).distinct.estimate().min(table.rows()).min(most);
                let distinct = (distinct as f64).min(scan.hint.row_count.unwrap_or(f64::MAX));
                let span = field.facts.range.map_or(f64::MAX, |range| range.span() as f64);
                self.domains.insert(field.var, distinct.min(span).max(1.0));
            }
        }
    }

    /// Sets the estimate of a node whose inputs have theirs. A scan's is set with its chunks.
    pub fn estimated(&mut self, mut node: Node) -> Node {
        let input_rows = node.inputs.first().map_or(0.0, |input| input.estimated_rows);
        let rows = match &node.op {
            Op::Scan(_) => node.hint.row_count.unwrap_or(node.estimated_rows),
            Op::Files(files) => {
                for (field, column) in node.output.iter().zip(&files.columns) {
                    self.domains.extend(
                        files.all[*column].distinct.map(|distinct| (field.var, distinct as f64)),
                    );
                }
                node.hint.row_count.unwrap_or(files.estimated_rows as f64)
            }
            Op::Values(rows) => rows.len() as f64,
            Op::Series { count, .. } => {
                self.domains.extend(node.output.first().map(|field| (field.var, *count as f64)));
                *count as f64
            }
            Op::Filter(conditions) => {
                let input = &node.inputs[0];
                let (before_skipping, share) = match input.op {
                    Op::Scan(_) => (self.unfiltered_rows(input), self.share_of_table(conditions)),
                    _ => (input_rows, self.share_of_all(conditions)),
                };
                match input.hint.selectivity {
                    Some(hinted) => before_skipping * hinted,
                    None => (before_skipping * share).min(input_rows),
                }
            }
            Op::Transform(columns) => {
                self.learn_columns(columns);
                input_rows
            }
            Op::Reduce(reduce) => {
                self.learn_columns(&reduce.keys);
                self.combinations(reduce.keys.iter().map(|(_, key)| key), input_rows)
            }
            Op::Join(join) => {
                let (probe, build) = (&node.inputs[0], &node.inputs[1]);
                self.join_rows(&join.kind, &join.keys, join.residual.as_ref(), probe, build)
            }
            Op::Top { fetch: Some(rows), .. } | Op::Sort { limit: Some(rows), .. } => {
                input_rows.min(*rows as f64)
            }
            Op::UnionAll(sources) => {
                for (position, field) in node.output.iter().enumerate() {
                    // The inputs of a union mostly draw on one domain.
                    let domains =
                        sources.iter().map(|vars| self.domains.get(&vars[position]).copied());
                    let widest = domains
                        .into_iter()
                        .try_fold(1.0, |widest, domain| Some(f64::max(widest, domain?)));
                    self.domains.extend(widest.map(|widest| (field.var, widest)));
                }
                node.inputs.iter().map(|input| input.estimated_rows).sum()
            }
            // Nothing is known of a list's length, or of how far a recursion goes.
            Op::Unnest(_) | Op::Recursive { .. } => input_rows * 10.0,
            Op::LastRound { .. } => 100.0,
            _ => input_rows,
        };
        node.estimated_rows = rows.clamp(1.0, 1e30);
        node
    }

    pub fn learn_columns(&mut self, columns: &[(Var, Expr)]) {
        for (var, expr) in columns {
            if let Some(domain) = self.known_domain(expr) {
                self.domains.insert(*var, domain);
            }
        }
    }

    /// The rows that `node` would emit if nothing below it were filtered.
    pub fn unfiltered_rows(&self, node: &Node) -> f64 {
        match &node.op {
            Op::Scan(scan) => {
                node.estimated_rows.max(node.hint.row_count.unwrap_or(scan.table_rows as f64))
            }
            Op::Reduce(reduce) => {
                let input_rows = self.unfiltered_rows(&node.inputs[0]);
                self.combinations(reduce.keys.iter().map(|(_, key)| key), input_rows)
            }
            _ => node
                .inputs
                .iter()
                .map(|input| self.unfiltered_rows(input))
                .fold(node.estimated_rows, f64::max),
        }
    }

    fn known_domain(&self, expr: &Expr) -> Option<f64> {
        let from_args = match expr.op {
            ExprOp::Column(var) => return self.domains.get(&var).copied(),
            _ => expr.args.iter().map(|arg| self.known_domain(arg)).product::<Option<f64>>()?,
        };
        Some(from_args.min(expr.facts.range.map_or(f64::MAX, |range| range.span() as f64)))
    }

    /// How many values `expr` has over `rows` unfiltered rows.
    pub fn domain(&self, expr: &Expr, rows: f64) -> f64 {
        let span = expr.facts.range.map_or(f64::MAX, |range| range.span() as f64);
        self.known_domain(expr).unwrap_or(rows).min(span).max(1.0)
    }

    pub fn key(&self, value: &Expr, unfiltered_rows: f64) -> Key<'_> {
        self.sampled.key(value, self.domain(value, unfiltered_rows))
    }

    /// How many distinct combinations of `keys` there are in `rows` rows.
    pub fn combinations<'a>(&self, keys: impl Iterator<Item = &'a Expr>, rows: f64) -> f64 {
        keys.map(|key| self.domain(key, rows)).product::<f64>().min(rows).max(1.0)
    }

    fn join_rows(
        &self,
        kind: &JoinKind,
        keys: &[JoinKey],
        residual: Option<&Expr>,
        probe: &Node,
        build: &Node,
    ) -> f64 {
        let (probe_rows, build_rows) = (probe.estimated_rows, build.estimated_rows);
        let probe_domain =
            self.combinations(keys.iter().map(|key| &key.probe), self.unfiltered_rows(probe));
        let build_domain =
            self.combinations(keys.iter().map(|key| &key.build), self.unfiltered_rows(build));
        let residual_share = residual.map_or(1.0, |residual| self.share(residual));
        let lift = Lift::joint(keys.iter().map(|key| {
            let build = self.key(&key.build, self.unfiltered_rows(build));
            self.key(&key.probe, self.unfiltered_rows(probe)).lift(&build)
        }));
        let pairs =
            probe_rows * build_rows * residual_share * lift / probe_domain.max(build_domain);
        match kind {
            JoinKind::Inner => pairs,
            JoinKind::Left => pairs.max(probe_rows),
            JoinKind::Right => pairs.max(build_rows),
            JoinKind::Full => pairs.max(probe_rows).max(build_rows),
            JoinKind::Semi => probe_rows * share_kept(true, pairs / probe_rows),
            JoinKind::Anti => probe_rows * share_kept(false, pairs / probe_rows),
            JoinKind::BuildSemi => build_rows * share_kept(true, pairs / build_rows),
            JoinKind::BuildAnti => build_rows * share_kept(false, pairs / build_rows),
            JoinKind::Mark { .. } => probe_rows,
        }
    }

    /// The share of a table's rows, deleted ones included, that meet conditions on it alone.
    fn share_of_table(&self, conditions: &[Expr]) -> f64 {
        let is_own =
            |test: &&Expr| test.as_var().is_none_or(|it| !self.live_shares.contains_key(&it));
        let mut subjects =
            conditions.iter().filter(is_own).map(|test| match (&test.op, test.args.as_slice()) {
                (ExprOp::Compare(Comparison::Equal), [column, value]) => {
                    value.as_literal().and(column.as_var())
                }
                (ExprOp::InList(_), [column]) => column.as_var(),
                _ => self.interval(test)?.0.as_var(),
            });
        // A column's own statistics come from more rows than the sample keeps.
        match subjects.next().flatten().is_some_and(|first| subjects.all(|it| it == Some(first))) {
            true => self.share_of_all(conditions),
            false => self.sampled.share(conditions, |some| self.share_of_all(some)),
        }
    }

    /// The share of rows that meet all the conditions. Bounds on one column make one interval.
    pub fn share_of_all(&self, conditions: &[Expr]) -> f64 {
        let mut intervals: Vec<(&Expr, Range)> = Vec::new();
        let mut share = 1.0;
        for condition in conditions {
            let Some((value, bound)) = self.interval(condition) else {
                share *= self.share(condition);
                continue;
            };
            match intervals.iter_mut().find(|(known, _)| *known == value) {
                Some((_, all)) => *all = Range::new(all.min.max(bound.min), all.max.min(bound.max)),
                None => intervals.push((value, bound)),
            }
        }
        let covered = |(value, kept): &(&Expr, Range)| match self.sampled.column(value) {
            _ if kept.min > kept.max => 0.0,
            Some(column) => column.share_within(*kept),
            None => kept.span() as f64 / value.range().span() as f64,
        };
        share * intervals.iter().map(covered).product::<f64>()
    }

    /// The values that an inequality lets through, where the range of its subject is a real one.
    fn interval<'a>(&self, condition: &'a Expr) -> Option<(&'a Expr, Range)> {
        let (ExprOp::Compare(comparison), [value, bound]) =
            (&condition.op, condition.args.as_slice())
        else {
            return None;
        };
        let (bound, Range { min, max }) = (bound.as_integer()?, value.range());
        self.known_domain(value).filter(|_| value.range() != value.limit())?;
        let kept = match comparison {
            Comparison::Less => Range::new(min, max.min(bound - 1)),
            Comparison::LessOrEqual => Range::new(min, max.min(bound)),
            Comparison::Greater => Range::new(min.max(bound + 1), max),
            Comparison::GreaterOrEqual => Range::new(min.max(bound), max),
            Comparison::Equal | Comparison::NotEqual => return None,
        };
        Some((value, kept))
    }

    pub fn share(&self, condition: &Expr) -> f64 {
        let one_value = |exprs: &[Expr]| {
            let domains = exprs.iter().map(|expr| self.known_domain(expr));
            domains
                .collect::<Option<Vec<f64>>>()
                .map_or(RARE_SHARE, |all| 1.0 / all.into_iter().fold(1.0, f64::max))
        };
        let column = condition.args.first().and_then(|subject| self.sampled.column(subject));
        let null_share = column.map(|column| column.summary().null_share);
        let counted =
            |value: &Value| column?.share_equal(value, self.known_domain(&condition.args[0])?);
        let equal = || match condition.args.as_slice() {
            [_, value] if let Some(share) = value.as_literal().and_then(counted) => share,
            [left, right]
                if let Some((a, b)) = self.known_domain(left).zip(self.known_domain(right))
                    && right.mentions_columns() =>
            {
                (self.key(left, a).lift(&self.key(right, b)).found / a.max(b)).min(1.0)
            }
            sides => one_value(sides),
        };
        match &condition.op {
            ExprOp::Literal(_) => f64::from(u8::from(condition.as_bool() == Some(true))),
            ExprOp::Column(var) if let Some(share) = self.live_shares.get(var) => *share,
            ExprOp::And => self.share_of_all(&condition.args),
            ExprOp::Or => {
                1.0 - condition.args.iter().map(|arm| 1.0 - self.share(arm)).product::<f64>()
            }
            ExprOp::Not => 1.0 - self.share(&condition.args[0]),
            ExprOp::Compare(Comparison::Equal) => equal(),
            ExprOp::Compare(Comparison::NotEqual) => {
                (1.0 - null_share.unwrap_or(0.0) - equal()).max(0.0)
            }
            ExprOp::InList(values)
                if let Some(share) = values.iter().map(counted).sum::<Option<f64>>() =>
            {
                share.min(1.0)
            }
            ExprOp::Compare(_) if self.interval(condition).is_some() => {
                self.share_of_all(std::slice::from_ref(condition))
            }
            ExprOp::Compare(_) if condition.args[1].mentions_columns() => 0.5,
            ExprOp::InList(values) => {
                let share = values.len() as f64 * one_value(&condition.args);
                if condition.args[0].as_var().is_some() {
                    share.min(1.0)
                } else {
                    share.clamp(RARE_SHARE, 1.0)
                }
            }
            ExprOp::IsNull => null_share.unwrap_or(RARE_SHARE),
            ExprOp::Like(_) => RARE_SHARE,
            _ => UNKNOWN_SHARE,
        }
    }
}

/// The share of rows that a semi or an anti join keeps, when each has `matches` on average.
pub fn share_kept(is_semi: bool, matches: f64) -> f64 {
    if is_semi { matches.min(1.0) } else { (1.0 - matches).max(0.1) }
}
