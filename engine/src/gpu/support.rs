//! Which nodes the GPU can run.
//!
//! Invariant: a node with no obstacle runs whatever its data turns out to be, if need be by
//! stepping back to the CPU.

use datafusion::arrow::datatypes::DataType;
use penstock_shaders::abi::{EXACT_PRODUCT_WORDS, EXACT_SUM_WORDS};
use penstock_shaders::{FloatOp, Pattern};
use penstock_storage::Snapshot;

use super::calls::{self, Folded};
use super::text::{self, TextBounds};
use crate::exec::SharedPlans;
use crate::plan::{
    Aggregate, AggregateFunction, Arithmetic, Callee, Class, Expr, ExprOp, Field, Node, Op, Var,
    WindowCall, WindowFunction, types,
};

/// Past this many operations a node's kernel takes seconds to compile.
const MAX_OPERATIONS: usize = 1000;
/// Each input of a union compiles its own copy of the steps that follow.
const MAX_UNION_INPUTS: usize = 32;
/// A block of rows this wide still fits the smallest binding.
const MAX_ROW_WORDS: u32 = 200;
pub const MAX_TEXT_BYTES: u32 = 512;
/// A key's every digit is compared on each probe.
pub const MAX_TEXT_KEY_BYTES: u32 = 128;
/// A dictionary that a kernel decodes goes to the device with each submission.
const MAX_DECODED_BYTES: u64 = 4 << 20;

/// Answers for the nodes of one plan.
pub struct Support {
    bounds: TextBounds,
}

type Check = Result<(), String>;

fn no_kernel(what: impl std::fmt::Display) -> Check {
    Err(format!("no GPU kernel for {what}"))
}

impl Support {
    pub(super) fn new(root: &Node, snapshot: &Snapshot) -> Support {
        Support { bounds: TextBounds::of(root, &SharedPlans::of(root), snapshot) }
    }

    /// Why this one node cannot run on the GPU: a short phrase without commas.
    pub fn obstacle(&self, node: &Node) -> Option<String> {
        self.operator(node).and_then(|()| self.exprs(node)).and_then(|()| self.columns(node)).err()
    }

    fn operator(&self, node: &Node) -> Check {
        match &node.op {
            Op::Scan(_) | Op::Filter(_) | Op::Transform(_) | Op::Rechunk => Ok(()),
            Op::UnionAll(_) if node.inputs.len() > MAX_UNION_INPUTS => {
                Err(format!("a union of more than {MAX_UNION_INPUTS} inputs"))
            }
            Op::UnionAll(_) => Ok(()),
            Op::Join(join) => self.keys(join.keys.iter().map(|key| &key.build)),
            Op::Reduce(reduce) => {
                reduce.aggregates.iter().try_for_each(aggregate)?;
                let distinct = reduce.aggregates.iter().filter(|aggregate| aggregate.distinct);
                let keys = reduce.keys.iter().map(|(_, key)| key);
                self.keys(keys.chain(distinct.flat_map(|aggregate| &aggregate.args)))
            }
            Op::Sort { keys, .. } => {
                self.sorted_words(&node.inputs[0], keys.iter().map(|key| key.var)).map(drop)
            }
            Op::Window(window) => {
                window.calls.iter().try_for_each(window_call)?;
                let keys =
                    window.partition.iter().copied().chain(window.order.iter().map(|key| key.var));
                self.sorted_words(&node.inputs[0], keys).map(drop)
            }
            _ => Err("a host operator".to_owned()),
        }
    }

    /// Sorted rows carry their key, which takes no more words than its columns and their NULLs.
    fn sorted_words(&self, input: &Node, keys: impl Iterator<Item = Var>) -> Result<u32, String> {
        let keys: Vec<&Field> = keys.filter_map(|var| input.field(var)).collect();
        match self.row_words(input.output.iter().chain(keys.iter().copied()))? + keys.len() as u32 {
            words @ ..=MAX_ROW_WORDS => Ok(words),
            _ => Err("rows too wide to sort".to_owned()),
        }
    }

    fn keys<'a>(&self, keys: impl Iterator<Item = &'a Expr>) -> Check {
        let texts = keys.filter(|key| key.class() == Class::Text);
        match texts.filter_map(|key| self.bounds.expr(key)).fold(0, u32::saturating_add) {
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
            words(expr.class(), &expr.data_type, || self.bounds.expr(expr))?;
            exprs.extend(&expr.args);
        }
        Ok(())
    }

    fn row_words<'a>(&self, fields: impl IntoIterator<Item = &'a Field>) -> Result<u32, String> {
        let width =
            |field: &Field| words(field.class(), &field.data_type, || self.bounds.var(field.var));
        fields.into_iter().map(width).sum()
    }

    fn columns(&self, node: &Node) -> Check {
        let inputs = node.inputs.iter().map(|input| self.row_words(&input.output));
        let inputs: Vec<u32> = inputs.collect::<Result<_, _>>()?;
        let together = match node.op {
            Op::UnionAll(_) => inputs.into_iter().max().unwrap_or(0),
            _ => inputs.into_iter().sum(),
        };
        let widths = [together, self.row_words(&node.output)?];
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
        ExprOp::Call(_) if calls::scalar(expr).is_some() => Ok(()),
        ExprOp::Call(Callee::Function { name, .. }) => no_kernel(format!("the function {name}")),
        ExprOp::Call(Callee::Operator(operator)) => no_kernel(format!("the operator {operator}")),
        ExprOp::Call(Callee::Cast { .. }) => no_kernel("this cast"),
        ExprOp::Call(Callee::LimitLength(_)) => no_kernel("checking the length of text"),
        ExprOp::Call(Callee::Like { .. }) => no_kernel("this ILIKE or computed LIKE pattern"),
        ExprOp::Like(pattern) if Pattern::new(pattern).is_none() => {
            no_kernel(format!("LIKE patterns of more than {} bytes", Pattern::MAX_POSITIONS))
        }
        ExprOp::Decode
            if text::entry_bytes(expr).map(|bytes| 8 + u64::from(bytes)).sum::<u64>()
                > MAX_DECODED_BYTES =>
        {
            no_kernel("decoding so large a dictionary")
        }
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
        ExprOp::Arithmetic(Arithmetic::Remainder) => FloatOp::Remainder,
        ExprOp::ToFloat { scale: 0 } if expr.args[0].class().is_float() => FloatOp::Convert,
        ExprOp::ToFloat { scale: 0..=38 } if !expr.args[0].class().is_float() => FloatOp::FromRatio,
        _ => return None,
    })
}

fn aggregate(aggregate: &Aggregate) -> Check {
    match &aggregate.function {
        AggregateFunction::Borrowed { name, .. } if calls::aggregate(aggregate).is_none() => {
            no_kernel(format!("the aggregate {name}"))
        }
        _ if aggregate.distinct && aggregate.args.len() != 1 => {
            no_kernel("DISTINCT over several values")
        }
        _ => Ok(()),
    }
}

fn window_call(call: &WindowCall) -> Check {
    match &call.function {
        WindowFunction::Aggregate {
            function: AggregateFunction::Borrowed { name, .. }, ..
        } => no_kernel(format!("the aggregate {name} over a window")),
        WindowFunction::Aggregate { .. } if call.result.class() == Class::Text => {
            no_kernel("the least or greatest text of a window")
        }
        _ => Ok(()),
    }
}

/// About the words of exact sums that an aggregate keeps for each group.
pub(super) fn exact_words(aggregate: &Aggregate) -> u32 {
    match calls::aggregate(aggregate) {
        Some(Folded::Covariance { .. }) => {
            EXACT_PRODUCT_WORDS + EXACT_SUM_WORDS * aggregate.args.len() as u32
        }
        _ if aggregate.result.class().is_float() => EXACT_SUM_WORDS,
        _ => 0,
    }
}
