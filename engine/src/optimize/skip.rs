//! Chunk skipping: whether a chunk's statistics leave room for a row that meets a condition.

use penstock_storage::{Chunk, ColumnId, ColumnStats, Prefix, Scalar};

use crate::plan::{Class, Comparison, Expr, ExprOp, Node, Op, ScanSource, Value};

/// What is known of a column in some rows. Where it has values, the range of its class holds them.
pub struct Bounds {
    pub has_nulls: bool,
    pub has_values: bool,
    pub range: Option<(i128, i128)>,
    pub prefix_range: Option<(Prefix, Prefix)>,
}

pub fn may_match(condition: &Expr, scan: &Node, chunk: &Chunk) -> bool {
    may_hold(condition, &|value| {
        let column = subject(value);
        let Op::Scan(stored) = &scan.op else { return None };
        let ScanSource::Column(id) = stored.sources[scan.position(column.as_var()?)?] else {
            return None;
        };
        let &ColumnStats { null_count, range, prefix_range, .. } = chunk.stats(id);
        let (has_nulls, has_values) = (null_count > 0, null_count < chunk.rows.into());
        let range = match range.filter(|_| value.op == ExprOp::FloatKey) {
            Some(bits) => Some(float_keys(bits, column.class())),
            None => range,
        };
        Some(Bounds { has_nulls, has_values, range, prefix_range })
    })
}

/// A float is compared by its key.
pub fn subject(value: &Expr) -> &Expr {
    if value.op == ExprOp::FloatKey { &value.args[0] } else { value }
}

/// A range that holds the keys of the floats whose bits, as signed integers, lie from `min` to `max`.
fn float_keys((min, max): (i128, i128), class: Class) -> (i128, i128) {
    let (sign, infinity, nan) = match class {
        Class::F32 => (i32::MIN.into(), f32::INFINITY.to_bits().into(), f32::NAN.to_bits().into()),
        _ => (i128::from(i64::MIN), f64::INFINITY.to_bits().into(), i128::from(f64::NAN.to_bits())),
    };
    // The bits of negative floats ascend as the floats descend, from -0 on, and end with NaNs.
    let key = |bits: i128| if bits == sign { 0 } else { sign - 1 - bits };
    match (min, max) {
        (0.., _) => (min.min(nan), if max > infinity { nan } else { max }),
        _ if max <= sign + infinity => (key(max), key(min)),
        _ => (sign, nan),
    }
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
        (ExprOp::Like(pattern), [column]) if let Some(stats) = stats(column) => {
            let start = pattern.split(['%', '_', '\\']).next().unwrap_or_default().as_bytes();
            let (first, last) = (Prefix::of(start), Prefix::of(&[start, &[u8::MAX]].concat()));
            start.is_empty()
                || stats
                    .prefix_range
                    .map_or(stats.has_values, |(min, max)| min <= last && max >= first)
        }
        (ExprOp::Column(_), _) if let Some(stats) = stats(condition) => may_be(&stats, 1),
        (ExprOp::Not, [column]) if let Some(stats) = stats(column) => may_be(&stats, 0),
        _ => true,
    }
}

fn may_be(stats: &Bounds, truth: i128) -> bool {
    stats.range.map_or(stats.has_values, |(min, max)| (min..=max).contains(&truth))
}

/// Whether the bounds of the first column that it reads could rule `condition` out.
pub fn can_skip(condition: &Expr) -> bool {
    let mut first = None;
    condition.for_each_var(&mut |var| first = first.or(Some(var)));
    let nothing =
        || Bounds { has_nulls: false, has_values: false, range: None, prefix_range: None };
    !may_hold(condition, &|value| {
        subject(value).as_var().filter(|var| first == Some(*var)).map(|_| nothing())
    })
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sql::semantics::fold;
    use datafusion::arrow::datatypes::DataType;

    #[test]
    fn the_keys_of_floats_lie_within_what_their_bits_promise() {
        let key = |float: f64| {
            let literal = Expr::literal(Value::Float(float.to_bits()), DataType::Float64);
            fold(Expr::new(ExprOp::FloatKey, vec![literal], DataType::Int64)).as_integer().unwrap()
        };
        let floats = [
            0.0,
            5e-324,
            1.5,
            2.0,
            f64::INFINITY,
            f64::from_bits(0x7ff0_0000_0000_0001),
            f64::NAN,
            f64::from_bits(u64::MAX >> 1),
        ];
        let floats = || floats.into_iter().flat_map(|float| [float, -float]);
        let bits = |float: f64| i128::from(float.to_bits() as i64);
        for (first, last) in
            floats().flat_map(|first| floats().map(move |last| (bits(first), bits(last))))
        {
            let (min, max) = float_keys((first, last), Class::F64);
            for float in floats().filter(|float| (first..=last).contains(&bits(*float))) {
                assert!((min..=max).contains(&key(float)), "{float} in {first:x}..={last:x}");
            }
        }
        assert_eq!(float_keys((bits(-1.5), bits(-2.0)), Class::F64), (key(-2.0), key(-1.5)));
    }
}
