//! Conditions on files: they drop partitions here, and row groups once the footers are read.

use crate::exec::carrier;
use crate::files::hive;
use crate::plan::files::{FileEntry, Files};
use crate::plan::{Expr, ExprOp, Field, Node, Op, Value, Var};
use crate::sql::semantics::fold;

/// `node`, reading less of its files where `conditions` allow. They remain to be applied.
pub fn narrowed(mut node: Node, conditions: &[Expr]) -> Node {
    let Op::Files(files) = &mut node.op else { return node };
    let by_place = |var: Var| {
        let position = node.output.iter().position(|field| field.var == var)?;
        let var = Var(files.columns[position] as u32);
        Some(Field { var, ..node.output[position].clone() }.expr())
    };
    let steady = conditions.iter().filter(|condition| !condition.is_volatile());
    let conditions: Vec<Expr> = steady.map(|own| own.clone().substitute(&by_place)).collect();
    files.conditions = conditions;
    // LIMIT counts rows before any condition sees them.
    if files.options.limit.is_some() || !files.all.iter().any(|column| column.is_partition) {
        return node;
    }
    let kept: Vec<_> =
        files.entries.iter().filter(|file| may_match(files, file)).cloned().collect();
    if kept.is_empty() {
        return Node::new(Op::Values(Vec::new()), Vec::new(), node.output);
    }
    files.entries = kept;
    node
}

fn may_match(files: &Files, file: &FileEntry) -> bool {
    // A value that cannot be read is left to fail when its file is.
    let mut with_values = |part: Expr| {
        let ExprOp::Column(Var(place)) = part.op else { return part };
        let column = Some(&files.all[place as usize]).filter(|column| column.is_partition);
        let values = column.and_then(|column| hive::values(&file.path, column, 1).ok());
        let values = values.and_then(|values| carrier::from_sql(&values, part.class()).ok());
        match values.and_then(|values| Value::from_array(&values, 0)) {
            Some(value) => Expr::literal(value, part.data_type),
            None => part,
        }
    };
    files.conditions.iter().all(|condition| {
        let known = fold(condition.clone().rewrite(&mut with_values));
        known.as_literal().is_none() || known.as_bool() == Some(true)
    })
}
