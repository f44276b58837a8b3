//! Which nodes the GPU can run.
//!
//! Invariant: a node with no obstacle runs whatever its data turns out to be, memory allowing.

use datafusion::arrow::datatypes::DataType;

use crate::plan::{
    Aggregate, AggregateFunction, Callee, Class, Expr, ExprOp, JoinKind, Node, Op, types,
};

/// Past this many operations a node's kernel takes seconds to compile.
const MAX_OPERATIONS: usize = 1000;
/// A block of rows this wide still fits the smallest binding.
const MAX_ROW_WORDS: usize = 200;

pub(super) fn obstacle(node: &Node) -> Option<String> {
    let mut exprs: Vec<&Expr> = Vec::new();
    match &node.op {
        Op::Scan(_) => {}
        Op::Filter(conditions) => exprs.extend(conditions),
        Op::Transform(columns) => exprs.extend(columns.iter().map(|(_, expr)| expr)),
        Op::Join(join) => {
            if matches!(join.kind, JoinKind::Mark { null_aware_keys: 1.., .. }) {
                return Some("no GPU kernel for IN over NULLs".to_owned());
            }
            exprs.extend(join.keys.iter().flat_map(|key| [&key.probe, &key.build]));
            exprs.extend(&join.residual);
        }
        Op::Reduce(reduce) => {
            if let Some(reason) = reduce.aggregates.iter().find_map(aggregate_obstacle) {
                return Some(reason);
            }
            exprs.extend(reduce.keys.iter().map(|(_, expr)| expr));
            exprs.extend(reduce.aggregates.iter().flat_map(|aggregate| &aggregate.args));
        }
        Op::Sort { .. } => return Some("no GPU kernel for sorting".to_owned()),
        Op::Window(_) => return Some("no GPU kernel for window functions".to_owned()),
        Op::Files(_)
        | Op::Values(_)
        | Op::Statistics { .. }
        | Op::Shared { .. }
        | Op::Series { .. }
        | Op::Gather(_)
        | Op::Top { .. }
        | Op::UnionAll(_) => return Some("a host operator".to_owned()),
    }

    let mut operations = 0;
    while let Some(expr) = exprs.pop() {
        operations += 1;
        if operations > MAX_OPERATIONS {
            return Some(format!("more than {MAX_OPERATIONS} operations for one kernel"));
        }
        if let Some(reason) = expr_obstacle(expr) {
            return Some(reason);
        }
        exprs.extend(&expr.args);
    }
    let inputs = || node.inputs.iter().flat_map(|input| &input.output);
    let words = |class| if class == Class::I128 { 4 } else { 2 };
    let sides: [Vec<_>; 2] = [inputs().collect(), node.output.iter().collect()];
    if sides
        .iter()
        .any(|side| side.iter().map(|field| words(field.class())).sum::<usize>() > MAX_ROW_WORDS)
    {
        return Some("rows too wide for one kernel".to_owned());
    }
    sides.iter().flatten().find_map(|field| class_obstacle(field.class(), &field.data_type))
}

fn class_obstacle(class: Class, data_type: &DataType) -> Option<String> {
    match class {
        Class::Text => Some("text that has no dictionary".to_owned()),
        Class::Opaque => {
            let name = types::name(data_type);
            Some(format!("values of type {}", name.split(['(', ',']).next().unwrap_or(&name)))
        }
        _ => None,
    }
}

fn expr_obstacle(expr: &Expr) -> Option<String> {
    let what = match &expr.op {
        ExprOp::Call(Callee::Function { name, .. }) => &format!("the function {name}"),
        ExprOp::Call(Callee::Operator(operator)) => &format!("the operator {operator}"),
        ExprOp::Call(Callee::Cast { .. }) => "this cast",
        ExprOp::Call(Callee::LimitLength(_)) => "checking the length of text",
        ExprOp::Call(Callee::Fail(_)) => "raising this error",
        ExprOp::Call(Callee::Like { .. }) | ExprOp::Like(_) => "LIKE",
        ExprOp::Decode => "decoding text",
        ExprOp::ToFloat { .. } => "float arithmetic",
        ExprOp::Arithmetic(_) if expr.class().is_float() => "float arithmetic",
        _ => return class_obstacle(expr.class(), &expr.data_type),
    };
    Some(format!("no GPU kernel for {what}"))
}

fn aggregate_obstacle(aggregate: &Aggregate) -> Option<String> {
    let of_floats = aggregate.args.iter().any(|arg| arg.class().is_float());
    let what = match &aggregate.function {
        _ if aggregate.distinct => "DISTINCT aggregates",
        AggregateFunction::Borrowed { name, .. } => &format!("the aggregate {name}"),
        AggregateFunction::WideAverage { .. } => "an average whose sum may pass 128 bits",
        AggregateFunction::Count | AggregateFunction::CountRows => return None,
        _ if of_floats => "float arithmetic",
        _ => return None,
    };
    Some(format!("no GPU kernel for {what}"))
}
