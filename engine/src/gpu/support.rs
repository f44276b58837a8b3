//! Which nodes the GPU can run.
//!
//! Invariant: a node with no obstacle runs whatever its data turns out to be, memory allowing.

use datafusion::arrow::datatypes::DataType;
use penstock_shaders::{FloatOp, Pattern};
use penstock_storage::Snapshot;

use super::text::{self, TextBounds};
use crate::plan::{
    Aggregate, AggregateFunction, Arithmetic, Callee, Class, Expr, ExprOp, Field, JoinKind, Node,
    Op, types,
};

/// Past this many operations a node's kernel takes seconds to compile.
const MAX_OPERATIONS: usize = 1000;
/// A block of rows this wide still fits the smallest binding.
const MAX_ROW_WORDS: u32 = 200;
/// Twice the rows of a top-k must fit the smallest binding.
const MAX_TOP_WORDS: u64 = 1 << 17;
const MAX_TEXT_BYTES: u32 = 512;
/// A key's every digit is compared on each probe.
const MAX_TEXT_KEY_BYTES: u32 = 128;

/// Answers for the nodes of one plan.
pub struct Support(TextBounds);

type Check = Result<(), String>;

fn no_kernel(what: impl std::fmt::Display) -> Check {
    Err(format!("no GPU kernel for {what}"))
}

impl Support {
    pub(super) fn new(root: &Node, snapshot: &Snapshot) -> Support {
        Support(TextBounds::of(root, snapshot))
    }

    /// Why this one node cannot run on the GPU: a short phrase without commas.
    pub fn obstacle(&self, node: &Node) -> Option<String> {
        self.operator(node).and_then(|()| self.exprs(node)).and_then(|()| self.columns(node)).err()
    }

    fn operator(&self, node: &Node) -> Check {
        match &node.op {
            Op::Scan(_) | Op::Filter(_) | Op::Transform(_) => Ok(()),
            Op::Join(join) => {
                let is_plain = join.keys.len() == 1 && join.residual.is_none();
                if matches!(join.kind, JoinKind::Mark { null_aware_keys: 1.., .. }) && !is_plain {
                    return no_kernel("IN over NULLs with further conditions");
                }
                self.keys(join.keys.iter().map(|key| &key.build))
            }
            Op::Reduce(reduce) => {
                reduce.aggregates.iter().try_for_each(aggregate)?;
                let distinct = reduce.aggregates.iter().filter(|aggregate| aggregate.distinct);
                let keys = reduce.keys.iter().map(|(_, key)| key);
                self.keys(keys.chain(distinct.flat_map(|aggregate| &aggregate.args)))
            }
            Op::Sort { keys, limit: Some(limit) } => {
                let input = &node.inputs[0];
                let keys: Vec<Expr> =
                    keys.iter().filter_map(|key| Some(input.field(key.var)?.expr())).collect();
                self.keys(keys.iter())?;
                // A key takes no more words than its column, and one for NULL.
                let words = 2 * self.row_words(&input.output)? + 2 * keys.len() as u32;
                match limit.saturating_mul(words.into()) <= MAX_TOP_WORDS && words <= MAX_ROW_WORDS
                {
                    true => Ok(()),
                    false => no_kernel("sorting so many rows or columns"),
                }
            }
            Op::Sort { .. } => no_kernel("sorting without a limit"),
            Op::Window(_) => no_kernel("window functions"),
            _ => Err("a host operator".to_owned()),
        }
    }

    fn keys<'a>(&self, keys: impl Iterator<Item = &'a Expr>) -> Check {
        let texts = keys.filter(|key| key.class() == Class::Text);
        match texts.filter_map(|key| self.0.expr(key)).fold(0, u32::saturating_add) {
            ..=MAX_TEXT_KEY_BYTES => Ok(()),
            _ => Err(format!("text keys of more than {MAX_TEXT_KEY_BYTES} bytes")),
        }
    }

    fn exprs(&self, node: &Node) -> Check {
        let (mut exprs, mut operations) = (node.exprs(), 0);
        while let Some(expr) = exprs.pop() {
            operations += 1;
            if operations > MAX_OPERATIONS {
                return Err(format!("more than {MAX_OPERATIONS} operations for one kernel"));
            }
            operation(expr)?;
            words(expr.class(), &expr.data_type, || self.0.expr(expr))?;
            exprs.extend(&expr.args);
        }
        Ok(())
    }

    fn row_words<'a>(&self, fields: impl IntoIterator<Item = &'a Field>) -> Result<u32, String> {
        let width =
            |field: &Field| words(field.class(), &field.data_type, || self.0.var(field.var));
        fields.into_iter().map(width).sum()
    }

    fn columns(&self, node: &Node) -> Check {
        let inputs = node.inputs.iter().flat_map(|input| &input.output);
        let widths = [self.row_words(inputs)?, self.row_words(&node.output)?];
        match widths.iter().all(|words| *words <= MAX_ROW_WORDS) {
            true => Ok(()),
            false => Err("rows too wide for one kernel".to_owned()),
        }
    }
}

/// At least the words that a value takes in a row.
fn words(
    class: Class,
    data_type: &DataType,
    bound: impl Fn() -> Option<u32>,
) -> Result<u32, String> {
    match class {
        Class::Text => match bound() {
            Some(bytes @ ..=MAX_TEXT_BYTES) => Ok(1 + bytes.div_ceil(4)),
            Some(_) => Err(format!("text of more than {MAX_TEXT_BYTES} bytes")),
            None => Err("text of unknown length".to_owned()),
        },
        Class::Opaque => {
            let name = types::name(data_type);
            Err(format!("values of type {}", name.split(['(', ',']).next().unwrap_or(&name)))
        }
        Class::I128 => Ok(4),
        _ => Ok(2),
    }
}

fn operation(expr: &Expr) -> Check {
    match &expr.op {
        ExprOp::Call(_) if text::call(expr).is_some() => Ok(()),
        ExprOp::Call(Callee::Function { name, .. }) => no_kernel(format!("the function {name}")),
        ExprOp::Call(Callee::Operator(operator)) => no_kernel(format!("the operator {operator}")),
        ExprOp::Call(Callee::Cast { .. }) => no_kernel("this cast"),
        ExprOp::Call(Callee::LimitLength(_)) => no_kernel("checking the length of text"),
        ExprOp::Call(Callee::Fail(_)) => no_kernel("raising this error"),
        ExprOp::Call(Callee::Like { .. }) => no_kernel("ILIKE or a computed LIKE pattern"),
        ExprOp::Like(pattern) if Pattern::new(pattern).is_none() => {
            no_kernel(format!("LIKE patterns of more than {} bytes", Pattern::MAX_POSITIONS))
        }
        ExprOp::Decode => no_kernel("decoding text"),
        ExprOp::Case if expr.class() == Class::Text => no_kernel("choosing between texts"),
        ExprOp::Arithmetic(_) | ExprOp::ToFloat { .. }
            if expr.class().is_float() && float_op(expr).is_none() =>
        {
            no_kernel("this float arithmetic")
        }
        _ => Ok(()),
    }
}

/// What computes an expression whose result is a float.
pub(super) fn float_op(expr: &Expr) -> Option<FloatOp> {
    Some(match expr.op {
        ExprOp::Arithmetic(Arithmetic::Add) => FloatOp::Add,
        ExprOp::Arithmetic(Arithmetic::Subtract) => FloatOp::Subtract,
        ExprOp::Arithmetic(Arithmetic::Multiply) => FloatOp::Multiply,
        ExprOp::Arithmetic(Arithmetic::Divide) => FloatOp::Divide,
        ExprOp::ToFloat { scale: 0 } if expr.args[0].class().is_float() => FloatOp::Convert,
        ExprOp::ToFloat { scale: 0..=38 } if !expr.args[0].class().is_float() => FloatOp::FromRatio,
        _ => return None,
    })
}

fn aggregate(aggregate: &Aggregate) -> Check {
    let any = |test: fn(Class) -> bool| aggregate.args.iter().any(|arg| test(arg.class()));
    match &aggregate.function {
        AggregateFunction::Borrowed { name, .. } => no_kernel(format!("the aggregate {name}")),
        AggregateFunction::WideAverage { .. } => {
            no_kernel("an average whose sum may pass 128 bits")
        }
        _ if aggregate.distinct && aggregate.args.len() != 1 => {
            no_kernel("DISTINCT over several values")
        }
        AggregateFunction::Count | AggregateFunction::CountRows if !aggregate.distinct => Ok(()),
        _ if any(Class::is_float) => no_kernel("float arithmetic in aggregates"),
        AggregateFunction::Min | AggregateFunction::Max if any(|class| class == Class::Text) => {
            no_kernel("the least or greatest text")
        }
        _ => Ok(()),
    }
}
