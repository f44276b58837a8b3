//! Chunk skipping: whether a chunk's statistics leave room for a row that meets a condition.

use penstock_storage::{Chunk, ColumnId, ColumnStats, Prefix, Scalar};

use crate::plan::{Comparison, Expr, ExprOp, Node, Op, ScanSource, Value};

/// What is known of a column in some rows. Where it has values, the range of its class holds them.
pub struct Bounds {
    pub has_nulls: bool,
    pub has_values: bool,
    pub range: Option<(i128, i128)>,
    pub prefix_range: Option<(Prefix, Prefix)>,
}

pub fn may_match(condition: &Expr, scan: &Node, chunk: &Chunk) -> bool {
    may_hold(condition, &|column| {
        let Op::Scan(stored) = &scan.op else { return None };
        let ScanSource::Column(id) = stored.sources[scan.position(column.as_var()?)?] else {
            return None;
        };
        let &ColumnStats { null_count, range, prefix_range, .. } = chunk.stats(id);
        let (has_nulls, has_values) = (null_count > 0, null_count < chunk.rows.into());
        Some(Bounds { has_nulls, has_values, range, prefix_range })
    })
}

/// False only if `condition` is true of no row that lies within `stats`.
pub fn may_hold(condition: &Expr, stats: &dyn Fn(&Expr) -> Option<Bounds>) -> bool {
    match (&condition.op, condition.args.as_slice()) {
        (ExprOp::Literal(_), _) => condition.as_bool() == Some(true),
        (ExprOp::And, parts) => parts.iter().all(|part| may_hold(part, stats)),
        (ExprOp::Or, arms) => arms.iter().any(|arm| may_hold(arm, stats)),
        (ExprOp::IsNull, [column]) if let Some(stats) = stats(column) => stats.has_nulls,
        (ExprOp::Not, [test]) if test.op == ExprOp::IsNull => {
            stats(&test.args[0]).is_none_or(|stats| stats.has_values)
        }
        (ExprOp::Compare(comparison), [column, bound])
            if let Some((stats, bound)) = stats(column).zip(bound.as_literal()) =>
        {
            may_compare(&stats, *comparison, bound)
        }
        (ExprOp::InList(values), [column]) if let Some(stats) = stats(column) => {
            // The values are sorted, so only the first that is not below the chunk can be in it.
            let below = values
                .partition_point(|value| !may_compare(&stats, Comparison::LessOrEqual, value));
            values.get(below).is_some_and(|value| may_compare(&stats, Comparison::Equal, value))
        }
        _ => true,
    }
}

/// Whether any rows' bounds could rule `condition` out.
pub fn can_skip(condition: &Expr) -> bool {
    let nothing =
        || Bounds { has_nulls: false, has_values: false, range: None, prefix_range: None };
    !may_hold(condition, &|column| column.as_var().map(|_| nothing()))
}

/// The column and the values that a condition looks for, where an index could tell of them.
pub fn lookup(condition: &Expr, scan: &Node) -> Option<(ColumnId, Vec<Scalar>)> {
    /// More would be found in most chunks, if only by chance.
    const MAX_VALUES: usize = 1024;
    let (column, values) = match (&condition.op, condition.args.as_slice()) {
        (ExprOp::Compare(Comparison::Equal), [column, value]) => {
            (column, std::slice::from_ref(value.as_literal()?))
        }
        (ExprOp::InList(values), [column]) if values.len() <= MAX_VALUES => (column, &values[..]),
        _ => return None,
    };
    let Op::Scan(stored) = &scan.op else { return None };
    let ScanSource::Column(column) = stored.sources[scan.position(column.as_var()?)?] else {
        return None;
    };
    Some((column, values.iter().map(scalar).collect::<Option<_>>()?))
}

/// An integer or a text, as it is stored.
pub fn scalar(value: &Value) -> Option<Scalar> {
    match value {
        Value::Int(value) => Some(Scalar::Integer(*value)),
        Value::Text(text) => Some(Scalar::Bytes(text.clone().into_bytes())),
        _ => None,
    }
}

fn may_compare(stats: &Bounds, comparison: Comparison, bound: &Value) -> bool {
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
