//! Text that has no dictionary: how long it can be.
//!
//! Between kernels a text lies inside its row, so the device takes only texts whose length is
//! bounded before the statement runs. Bounds come from the statistics of stored columns. Those of
//! files are guesses, which each upload checks.

use datafusion::arrow::datatypes::DataType;
use hashbrown::{HashMap, HashSet};
use penstock_shaders::{self as shaders, TextOp};
use penstock_storage::{ColumnId, Snapshot};

use super::calls;
use super::support::{MAX_TEXT_BYTES, MAX_TEXT_KEY_BYTES};
use crate::exec::{SharedPlans, Statement};
use crate::plan::files::FileColumn;
use crate::plan::{
    AggregateFunction, Callee, Class, Expr, ExprOp, Node, Op, ScanSource, TableRef, Value, Var,
    types,
};

/// No number, date or time prints longer.
const MAX_PRINTED_BYTES: u32 = 48;
/// `ΐ` has two bytes, and in upper case six.
const MAX_CASE_GROWTH: u32 = 3;

/// The most bytes of each text column that has a bound.
#[derive(Clone, Default)]
pub struct TextBounds {
    bytes: HashMap<Var, u32>,
    /// The shared subplans that have been seen.
    shared: HashSet<u32>,
}

impl TextBounds {
    /// For the columns of `root` and of all below it, on either device.
    pub fn of(root: &Node, shared: &SharedPlans, snapshot: &Snapshot) -> TextBounds {
        let mut bounds = TextBounds::default();
        bounds.add(root, shared, snapshot);
        bounds
    }

    /// The same, within a statement that may be one part of a node.
    pub fn within(root: &Node, statement: &Statement) -> TextBounds {
        let mut bounds = statement.supply.text_bounds.clone();
        bounds.add(root, &statement.shared, &statement.snapshot);
        bounds
    }

    fn add(&mut self, node: &Node, shared: &SharedPlans, snapshot: &Snapshot) {
        match &node.op {
            Op::Shared { id, .. } if self.shared.insert(*id) => {
                shared.node(*id).into_iter().for_each(|input| self.add(input, shared, snapshot));
            }
            Op::Shared { .. } => {}
            _ => node.inputs.iter().for_each(|input| self.add(input, shared, snapshot)),
        }
        let stored = |table: &TableRef, column: ColumnId| {
            Some(crate::table::find(snapshot, table).ok()?.stats(column).longest_bytes)
        };
        let computed = |columns: &[(Var, Expr)], var| {
            self.expr(&columns.iter().find(|column| column.0 == var)?.1)
        };
        let bound = |index: usize, var: Var| match &node.op {
            Op::Scan(scan) => match scan.sources[index] {
                ScanSource::Column(column) => stored(&scan.table, column),
                _ => None,
            },
            Op::Files(files) => Some(guess(&files.all[files.columns[index]])),
            Op::Gather(gather) => {
                stored(&gather.table, gather.columns.iter().find(|column| column.0 == var)?.1)
            }
            Op::Transform(columns) => computed(columns, var),
            Op::Reduce(reduce) => computed(&reduce.keys, var).or_else(|| {
                let aggregate = reduce.aggregates.iter().find(|call| call.result.var == var)?;
                let is_extreme =
                    matches!(aggregate.function, AggregateFunction::Min | AggregateFunction::Max);
                self.expr(aggregate.args.first().filter(|_| is_extreme)?)
            }),
            Op::Window(window) => {
                let call = window.calls.iter().find(|call| call.result.var == var)?;
                let is_borrowed = matches!(
                    call.aggregate().map(|call| call.function),
                    Some(AggregateFunction::Borrowed { .. })
                );
                self.expr(call.args.first().filter(|_| !is_borrowed)?)
            }
            Op::Shared { sources, .. } => self.var(sources[index]),
            Op::Values(rows) => rows.iter().map(|row| literal_bytes(&row[index])).max(),
            Op::UnionAll(inputs) => {
                inputs.iter().try_fold(0, |most, vars| Some(self.var(vars[index])?.max(most)))
            }
            _ => None,
        };
        let texts =
            node.output.iter().enumerate().filter(|(_, field)| field.class() == Class::Text);
        let found: Vec<_> = texts
            .filter_map(|(index, field)| Some((field.var, bound(index, field.var)?)))
            .collect();
        self.bytes.extend(found);
    }

    pub fn var(&self, var: Var) -> Option<u32> {
        self.bytes.get(&var).copied()
    }

    /// Of an expression whose class is text.
    pub fn expr(&self, expr: &Expr) -> Option<u32> {
        let texts = expr.args.iter().filter(|arg| arg.class() == Class::Text);
        let mut bounds = texts.map(|text| self.expr(text));
        match &expr.op {
            ExprOp::Column(var) => self.var(*var),
            ExprOp::Literal(value) => Some(literal_bytes(value)),
            ExprOp::Decode => Some(entry_bytes(expr).max().unwrap_or(0)),
            ExprOp::Case | ExprOp::Call(Callee::Fail(_) | Callee::LimitLength(_)) => {
                bounds.try_fold(0, |most, bound| Some(bound?.max(most)))
            }
            _ if let Some((shaders::Op::Text(TextOp::Substring { take, .. }), _)) =
                calls::scalar(expr) =>
            {
                Some(bounds.next()??.min(take.saturating_mul(char::MAX_LEN_UTF8 as u32)))
            }
            ExprOp::Call(Callee::Cast { .. })
                if let Some((precision, _)) = types::digits(&expr.args[0].data_type) =>
            {
                Some(u32::from(precision) + "-0.".len() as u32)
            }
            ExprOp::Call(Callee::Cast { .. }) if expr.args[0].data_type == DataType::Date32 => {
                Some("YYYY-MM-DD".len() as u32)
            }
            ExprOp::Call(Callee::Cast { .. })
                if !matches!(expr.args[0].class(), Class::Text | Class::Opaque) =>
            {
                Some(MAX_PRINTED_BYTES)
            }
            // The host computes the rest.
            ExprOp::Call(Callee::Function { name, .. } | Callee::Operator(name)) => {
                match name.as_str() {
                    "btrim" | "ltrim" | "rtrim" | "left" | "right" | "substr" | "reverse" => {
                        bounds.next()?
                    }
                    "upper" | "lower" => bounds.next()??.checked_mul(MAX_CASE_GROWTH),
                    "concat" | "||" if expr.args.iter().all(|arg| arg.class() == Class::Text) => {
                        bounds.try_fold(0_u32, |total, bound| total.checked_add(bound?))
                    }
                    _ => None,
                }
            }
            _ => None,
        }
    }
}

/// Room for half as much again as was seen, in few sizes so that kernels are reused.
fn guess(column: &FileColumn) -> u32 {
    let longest = column.longest_bytes;
    let roomy = longest.saturating_add(longest / 2).clamp(32, u32::MAX / 2).next_multiple_of(16);
    // Room to spare must not be what keeps a text off the device.
    let limit = [MAX_TEXT_KEY_BYTES, MAX_TEXT_BYTES].into_iter().find(|limit| longest <= *limit);
    let declared = column.max_chars.map(|chars| chars.saturating_mul(char::MAX_LEN_UTF8 as u32));
    limit.into_iter().chain(declared).fold(roomy, u32::min)
}

/// Whether any text at or below `node` has a bound that is a guess.
pub fn has_guessed_bound(node: &Node, shared: &SharedPlans) -> bool {
    match &node.op {
        Op::Files(_) => node.output.iter().any(|field| field.class() == Class::Text),
        Op::Shared { id, .. } => {
            shared.node(*id).into_iter().any(|input| has_guessed_bound(input, shared))
        }
        _ => node.inputs.iter().any(|input| has_guessed_bound(input, shared)),
    }
}

/// The length of each text that a `Decode` can give.
pub fn entry_bytes(decode: &Expr) -> impl Iterator<Item = u32> {
    decode.args[0].facts.dictionary.iter().flat_map(|texts| texts.entries().lengths())
}

fn literal_bytes(value: &Value) -> u32 {
    match value {
        Value::Text(text) => text.len().try_into().unwrap_or(u32::MAX),
        _ => 0,
    }
}
