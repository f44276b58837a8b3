//! Chunk skipping: whether a chunk's statistics leave room for a row that meets a condition.

use penstock_storage::{Chunk, ColumnStats, Prefix};

use crate::plan::{Comparison, Expr, ExprOp, Node, Op, ScanSource, Value};

pub fn may_match(condition: &Expr, scan: &Node, chunk: &Chunk) -> bool {
    let stats = |column: &Expr| match (&scan.op, column.as_var().and_then(|var| scan.position(var)))
    {
        (Op::Scan(stored), Some(position)) => match stored.sources[position] {
            ScanSource::Column(id) => Some(chunk.stats(id)),
            _ => None,
        },
        _ => None,
    };
    match (&condition.op, condition.args.as_slice()) {
        (ExprOp::Literal(_), _) => condition.as_bool() == Some(true),
        (ExprOp::And, parts) => parts.iter().all(|part| may_match(part, scan, chunk)),
        (ExprOp::Or, arms) => arms.iter().any(|arm| may_match(arm, scan, chunk)),
        (ExprOp::IsNull, [column]) if let Some(stats) = stats(column) => stats.null_count > 0,
        (ExprOp::Not, [test]) if test.op == ExprOp::IsNull => {
            stats(&test.args[0]).is_none_or(|stats| stats.null_count < chunk.rows.into())
        }
        (ExprOp::Compare(comparison), [column, bound])
            if let Some((stats, bound)) = stats(column).zip(bound.as_literal()) =>
        {
            may_compare(stats, *comparison, bound)
        }
        (ExprOp::InList(values), [column]) if let Some(stats) = stats(column) => {
            // The values are sorted, so only the first that is not below the chunk can be in it.
            let below =
                values.partition_point(|value| !may_compare(stats, Comparison::LessOrEqual, value));
            values.get(below).is_some_and(|value| may_compare(stats, Comparison::Equal, value))
        }
        _ => true,
    }
}

fn may_compare(stats: &ColumnStats, comparison: Comparison, bound: &Value) -> bool {
    match bound {
        Value::Int(bound) => stats.range.is_some_and(|(min, max)| match comparison {
            Comparison::Equal => (min..=max).contains(bound),
            Comparison::NotEqual => (min, max) != (*bound, *bound),
            Comparison::Less => min < *bound,
            Comparison::LessOrEqual => min <= *bound,
            Comparison::Greater => max > *bound,
            Comparison::GreaterOrEqual => max >= *bound,
        }),
        // Equal prefixes decide nothing, so strict comparisons count as loose ones.
        Value::Text(bound) => stats.prefix_range.is_some_and(|(min, max)| {
            let bound = Prefix::of(bound.as_bytes());
            match comparison {
                Comparison::Equal => (min..=max).contains(&bound),
                Comparison::NotEqual => true,
                Comparison::Less | Comparison::LessOrEqual => min <= bound,
                Comparison::Greater | Comparison::GreaterOrEqual => max >= bound,
            }
        }),
        _ => true,
    }
}
