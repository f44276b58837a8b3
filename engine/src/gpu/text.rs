//! Text that has no dictionary: how long it can be, and which calls on it kernels compute.
//!
//! Between kernels a text lies inside its row, so the device takes only texts whose length is
//! bounded before the statement runs. Bounds come from the statistics of stored columns.

use hashbrown::HashMap;
use penstock_shaders::TextOp;
use penstock_storage::{ColumnId, Snapshot};

use crate::plan::{Callee, Class, Expr, ExprOp, Node, Op, ScanSource, TableRef, Value, Var};

/// The most bytes of each text column that has a bound.
pub struct TextBounds(HashMap<Var, u32>);

impl TextBounds {
    /// For the columns of `root` and of all below it, on either device.
    pub fn of(root: &Node, snapshot: &Snapshot) -> TextBounds {
        let mut bounds = TextBounds(HashMap::new());
        bounds.add(root, snapshot);
        bounds
    }

    fn add(&mut self, node: &Node, snapshot: &Snapshot) {
        node.inputs.iter().for_each(|input| self.add(input, snapshot));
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
            Op::Gather(gather) => {
                stored(&gather.table, gather.columns.iter().find(|column| column.0 == var)?.1)
            }
            Op::Transform(columns) => computed(columns, var),
            Op::Reduce(reduce) => computed(&reduce.keys, var),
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
        self.0.extend(found);
    }

    pub fn var(&self, var: Var) -> Option<u32> {
        self.0.get(&var).copied()
    }

    /// Of an expression whose class is text.
    pub fn expr(&self, expr: &Expr) -> Option<u32> {
        match (&expr.op, call(expr)) {
            (ExprOp::Column(var), _) => self.var(*var),
            (ExprOp::Literal(value), _) => Some(literal_bytes(value)),
            (_, Some(TextOp::Substring { take, .. })) => {
                Some(self.expr(&expr.args[0])?.min(take.saturating_mul(char::MAX_LEN_UTF8 as u32)))
            }
            _ => None,
        }
    }
}

fn literal_bytes(value: &Value) -> u32 {
    match value {
        Value::Text(text) => text.len().try_into().unwrap_or(u32::MAX),
        _ => 0,
    }
}

/// What a call of the function library does to its first argument, if a kernel can do it. Any
/// other arguments are literals, and part of the operation.
pub fn call(expr: &Expr) -> Option<TextOp> {
    let ExprOp::Call(Callee::Function { name, .. }) = &expr.op else { return None };
    let (text, rest) = expr.args.split_first()?;
    let numbers: Vec<i128> = rest.iter().map(Expr::as_integer).collect::<Option<_>>()?;
    let clamped = |number: i128| number.clamp(0, u32::MAX.into()) as u32;
    // Characters count from 1, and those before the first are simply not there.
    let substring = |first: i128, end: i128| TextOp::Substring {
        skip: clamped(first - 1),
        take: clamped(end - first.max(1)),
    };
    let op = match (name.as_str(), &numbers[..]) {
        ("character_length", []) => TextOp::Characters,
        ("octet_length", []) => TextOp::Bytes,
        ("substr", &[first]) => substring(first, i128::MAX),
        ("substr", &[first, count]) if count >= 0 => substring(first, first + count),
        ("left", &[count]) if count >= 0 => substring(1, 1 + count),
        _ => return None,
    };
    (text.class() == Class::Text).then_some(op)
}
