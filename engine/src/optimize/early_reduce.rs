//! Aggregates one side of an inner join before the join, where that leaves far fewer rows to join.
//!
//! The early Reduce groups by every column of its side that is needed later, so the rows of a group
//! join alike and end in the same final groups. The final Reduce then combines partial results.

use datafusion::arrow::datatypes::DataType;

use super::Optimizer;
use super::conditions::is_movable;
use super::join_order::{BUILD_COST, OUTPUT_COST, PROBE_COST, REDUCE_COST, START_COST};
use crate::plan::{
    Aggregate, AggregateFunction, Expr, Facts, Field, Join, JoinKind, Node, Op, Range, Reduce, Var,
    types,
};

/// The estimates are rough, so the plan must seem this many times cheaper.
const MARGIN: f64 = 1.5;

impl Optimizer<'_> {
    pub(super) fn reduce_early(&mut self, node: &mut Node) {
        if let (Op::Reduce(reduce), [joined]) = (&mut node.op, node.inputs.as_mut_slice())
            && let Some((side, early)) =
                [0, 1].into_iter().find_map(|side| Some((side, self.early(reduce, joined, side)?)))
        {
            install(early, reduce, joined, side);
        }
        node.inputs.iter_mut().for_each(|input| self.reduce_early(input));
    }

    /// A Reduce for one side of `joined`, still without its input, if there is one that pays.
    fn early(&mut self, reduce: &Reduce, joined: &Node, side: usize) -> Option<Node> {
        let Op::Join(Join { kind: JoinKind::Inner, .. }) = joined.op else { return None };
        let input = &joined.inputs[side];
        let later: Vec<&Expr> =
            reduce.keys.iter().map(|(_, key)| key).chain(joined.exprs()).collect();
        let mut needed = Vec::new();
        later.iter().for_each(|expr| expr.for_each_var(&mut |var| needed.push(var)));
        let columns: Vec<&Field> =
            input.output.iter().filter(|field| needed.contains(&field.var)).collect();
        // Equal floats and opaque values need not be alike, and Bools are not keys.
        let is_key =
            |field: &&Field| field.class().is_integer() || types::is_text(&field.data_type);
        // A total of no rows is NULL, which would not do for a count.
        let is_counted_alone = reduce.keys.is_empty() && reduce.aggregates.iter().any(is_count);
        if columns.is_empty()
            || !columns.iter().all(is_key)
            || is_counted_alone
            || later.iter().any(|expr| expr.is_volatile())
        {
            return None;
        }

        let values: Vec<Expr> = columns.iter().map(|field| field.expr()).collect();
        let rows = input.estimated_rows;
        let groups = self.estimates.combinations(values.iter(), rows);
        let cost = rows * [PROBE_COST, BUILD_COST][side]
            + joined.estimated_rows * (OUTPUT_COST + REDUCE_COST);
        if MARGIN * (START_COST + rows * REDUCE_COST + cost * groups / rows) >= cost {
            return None;
        }

        let partial = |aggregate| partial(aggregate, input, self.vars.fresh());
        let aggregates: Vec<Aggregate> =
            reduce.aggregates.iter().map(partial).collect::<Option<_>>()?;
        let renamed = |field: &&Field| Field { var: self.vars.fresh(), ..Field::clone(field) };
        let mut output: Vec<Field> = columns.iter().map(renamed).collect();
        let keys: Vec<_> = output.iter().map(|field| field.var).zip(values).collect();
        self.estimates.learn_columns(&keys);
        output.extend(aggregates.iter().map(|aggregate| aggregate.result.clone()));
        let early = Node::new(Op::Reduce(Reduce { keys, aggregates }), Vec::new(), output);
        Some(Node { estimated_rows: groups, ..early })
    }
}

/// Makes a count, sum, least or greatest value combine the results of its own kind in `parts`.
pub fn combine(total: &mut Aggregate, parts: &Field) {
    if is_count(total) {
        total.function = AggregateFunction::Sum;
    }
    total.args = vec![parts.expr()];
}

fn is_count(aggregate: &Aggregate) -> bool {
    matches!(aggregate.function, AggregateFunction::CountRows | AggregateFunction::Count)
}

/// The same aggregate over `input` alone, if it can be combined again and cannot fail there.
fn partial(aggregate: &Aggregate, input: &Node, var: Var) -> Option<Aggregate> {
    if aggregate.distinct || !aggregate.args.iter().all(|arg| arg.is_over(input) && is_movable(arg))
    {
        return None;
    }
    let counts = Range::new(0, max_rows(input)?);
    let (data_type, facts) = match (&aggregate.function, aggregate.args.as_slice()) {
        _ if is_count(aggregate) => {
            (DataType::Int64, Facts { nullable: false, range: Some(counts), dictionary: None })
        }
        (AggregateFunction::Sum, [arg]) if arg.class().is_integer() => {
            let range = Some(arg.range().combine(counts, i128::checked_mul)?);
            (DataType::Decimal128(types::MAX_PRECISION, 0), Facts { range, ..arg.facts.clone() })
        }
        (AggregateFunction::Sum | AggregateFunction::Min | AggregateFunction::Max, [arg]) => {
            (arg.data_type.clone(), arg.facts.clone())
        }
        _ => return None,
    };
    let fits =
        types::limit(&data_type).zip(facts.range).is_none_or(|(limit, range)| limit.covers(range));
    let result = Field { var, name: aggregate.result.name.clone(), data_type, facts };
    fits.then(|| Aggregate { result, checked: false, ..aggregate.clone() })
}

/// A proof, unlike the estimate.
fn max_rows(node: &Node) -> Option<i128> {
    let input = |side: usize| max_rows(&node.inputs[side]);
    match &node.op {
        Op::Scan(scan) => Some(scan.table_rows.into()),
        Op::Files(files) => Some(files.max_rows.into()),
        Op::Filter(_) | Op::Transform(_) | Op::Reduce(_) => Some(input(0)?.max(1)),
        // No executor emits more rows than it can count.
        Op::Join(_) => Some((input(0)? + 1).saturating_mul(input(1)? + 1).min(i64::MAX.into())),
        _ => None,
    }
}

/// Puts `early` on one side of `joined`, and makes `reduce` combine its results.
fn install(mut early: Node, reduce: &mut Reduce, joined: &mut Node, side: usize) {
    let (Op::Reduce(partial), Op::Join(join)) = (&early.op, &mut joined.op) else { return };
    let renamed = |var| {
        let (group, _) = partial.keys.iter().find(|(_, key)| key.as_var() == Some(var))?;
        early.field(*group).map(Field::expr)
    };
    let join_keys = join.keys.iter_mut().flat_map(|key| [&mut key.probe, &mut key.build]);
    for expr in
        reduce.keys.iter_mut().map(|(_, key)| key).chain(join_keys).chain(&mut join.residual)
    {
        *expr = expr.clone().substitute(&renamed);
    }
    for (total, part) in reduce.aggregates.iter_mut().zip(&partial.aggregates) {
        combine(total, &part.result);
    }
    let input = joined.inputs.remove(side);
    joined.estimated_rows =
        (joined.estimated_rows * early.estimated_rows / input.estimated_rows).max(1.0);
    early.inputs.push(input);
    joined.inputs.insert(side, early);
    joined.output = joined.inputs.iter().flat_map(|input| input.output.clone()).collect();
    if joined.inputs[1].estimated_rows > BUILD_COST * joined.inputs[0].estimated_rows {
        joined.inputs.swap(0, 1);
        join.keys.iter_mut().for_each(|key| std::mem::swap(&mut key.probe, &mut key.build));
    }
}
