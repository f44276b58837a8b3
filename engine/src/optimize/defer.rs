//! Late columns: a stored column travels as its row id past the steps that would drop most of
//! it, and is gathered where it is first needed.

use penstock_storage::ColumnId;

use super::{Optimizer, wrap};
use crate::plan::{
    Class, Facts, Field, Gather, JoinKind, Node, Op, Range, ScanSource, TableRef, Var,
};
use crate::{Result, table};

/// A top-k of more rows counts as a full sort.
const MAX_CUT_ROWS: u64 = 1 << 16;

/// What lies between a column's scan and the node that needs it.
#[derive(Default)]
struct Journey {
    /// A filter or a join comes after the last node that reads the column.
    is_thinned: bool,
    /// It passes a top-k that does not read it.
    is_cut: bool,
    is_read: bool,
}

/// Where a column's values are stored.
pub struct Stored {
    pub table: TableRef,
    pub column: ColumnId,
    /// The same for the columns of one scan or gather, whose rows belong together.
    pub reading: Var,
}

impl Optimizer<'_> {
    pub(super) fn defer_columns(&mut self, root: &mut Node) -> Result<()> {
        let returned: Vec<Var> = root.output.iter().map(|field| field.var).collect();
        self.defer(root, &[], &returned)
    }

    /// Defers what it can of the columns of `node` that its consumer reads or only returns.
    fn defer(&mut self, node: &mut Node, read: &[Var], returned: &[Var]) -> Result<()> {
        let mut gathers: Vec<Gather> = Vec::new();
        for field in node.output.clone() {
            let is_returned = returned.contains(&field.var) && !read.contains(&field.var);
            let mut journey = Journey::default();
            let Some(Stored { table, column, .. }) = (is_returned || read.contains(&field.var))
                .then(|| trace(node, field.var, &mut journey))
                .flatten()
            else {
                continue;
            };
            // Text that has codes, and is read as codes, travels as cheaply as a row id would.
            let is_bulky = field.class() == Class::Text
                && journey.is_thinned
                && (is_returned && !journey.is_read
                    || self
                        .tables
                        .dictionary(table::find(self.snapshot, &table)?, column)?
                        .is_none());
            if is_bulky || is_returned && journey.is_cut {
                let row_id = self.carry_row_id(node, field.var).var;
                match gathers.iter_mut().find(|gather| gather.row_id == row_id) {
                    Some(gather) => gather.columns.push((field.var, column)),
                    None => {
                        gathers.push(Gather { table, row_id, columns: vec![(field.var, column)] })
                    }
                }
            }
        }

        let mut read_here = Vec::new();
        node.for_each_used_var(&mut |var| read_here.push(var));
        // A full sort would scatter the row ids, so what passes through one is gathered below it.
        let mut sorted = Vec::new();
        if matches!(node.op, Op::Sort { limit, .. } if limit.is_none_or(|rows| rows > MAX_CUT_ROWS))
        {
            sorted.extend(node.output.iter().map(|field| field.var));
        }
        for input in &mut node.inputs {
            self.defer(input, &read_here, &sorted)?;
        }
        for gather in gathers {
            wrap(node, |input| input.under(Op::Gather(gather)));
        }
        Ok(())
    }

    /// Makes `node` emit the row id of the scan or gather that `var` comes from.
    pub(super) fn carry_row_id(&mut self, node: &mut Node, var: Var) -> Field {
        let mut row_id = match &mut node.op {
            Op::Scan(scan) => {
                if let Some(position) =
                    scan.sources.iter().position(|source| *source == ScanSource::RowId)
                {
                    return node.output[position].clone();
                }
                scan.sources.push(ScanSource::RowId);
                let range = Some(Range::new(0, scan.table_rows.saturating_sub(1).into()));
                let facts = Facts { nullable: false, range, dictionary: None };
                let data_type = datafusion::arrow::datatypes::DataType::Int64;
                Field { var: self.vars.fresh(), name: "row_id".to_owned(), data_type, facts }
            }
            Op::Gather(gather)
                if gather.columns.iter().any(|(own, _)| *own == var)
                    && let Some(row_id) = node.inputs[0].field(gather.row_id) =>
            {
                row_id.clone()
            }
            _ => {
                let Some(input) = node.inputs.iter_mut().find(|input| input.field(var).is_some())
                else {
                    unreachable!("the column was traced to a scan")
                };
                self.carry_row_id(input, var)
            }
        };
        row_id.facts.nullable |= matches!(&node.op, Op::Join(join)
            if matches!(join.kind, JoinKind::Left | JoinKind::Right | JoinKind::Full));
        if node.field(row_id.var).is_none() {
            node.output.push(row_id.clone());
        }
        row_id
    }
}

pub fn stored_column(node: &Node, var: Var) -> Option<Stored> {
    trace(node, var, &mut Journey::default())
}

/// Follows a column down to the scan or gather that it comes from unchanged.
fn trace(node: &Node, var: Var, journey: &mut Journey) -> Option<Stored> {
    node.for_each_used_var(&mut |used| journey.is_read |= used == var);
    match &node.op {
        Op::Scan(scan) => {
            let ScanSource::Column(column) = scan.sources[node.position(var)?] else { return None };
            return Some(Stored { table: scan.table.clone(), column, reading: node.output[0].var });
        }
        Op::Gather(gather)
            if let Some(&(_, column)) = gather.columns.iter().find(|(own, _)| *own == var) =>
        {
            return Some(Stored { table: gather.table.clone(), column, reading: gather.row_id });
        }
        Op::Filter(_) | Op::Join(_) => journey.is_thinned |= !journey.is_read,
        Op::Sort { limit: Some(..=MAX_CUT_ROWS), .. } => journey.is_cut |= !journey.is_read,
        Op::Transform(_) | Op::Gather(_) | Op::Top { .. } => {}
        _ => return None,
    }
    trace(node.inputs.iter().find(|input| input.field(var).is_some())?, var, journey)
}
