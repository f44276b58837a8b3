//! The relations that have no input: tables, files, series and constant rows.

use std::any::Any;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr as logical;
use penstock_storage::{ColumnDef, ColumnId, Table};

use super::{Converter, Relation};
use crate::plan::{Expr, Facts, Field, Node, Op, Range, Scan, ScanSource, TableRef, Value, types};
use crate::sql::catalog::{Source, SourceKind};
use crate::sql::rewrite::subquery_of;
use crate::sql::semantics::cast::unify;
use crate::sql::semantics::{constant, fold};
use crate::{Error, Result};

pub(super) fn leaf(op: Op, columns: Vec<Field>, rows: u64) -> Relation {
    Relation::new(Node::new(op, Vec::new(), columns.clone()), columns, rows.into())
}

fn stored_facts(table: &Table, column: &ColumnDef) -> Facts {
    let stats = table.stats(column.id);
    let (min, max) = stats.range.unwrap_or((0, 0));
    let range = types::limit(&types::of_column(column.column_type)).map(|_| Range::new(min, max));
    Facts { nullable: stats.null_count > 0, range, dictionary: None }
}

impl Converter<'_> {
    pub(super) fn scan(&mut self, scan: &logical::TableScan) -> Result<Relation> {
        let source = (scan.source.as_ref() as &dyn Any).downcast_ref::<Source>();
        let source = source.ok_or_else(|| Error::internal("a table that is not ours"))?;
        let uses_statistics = self.binder.rewrites;
        let mut fields = |facts: &dyn Fn(usize, &DataType) -> Facts| -> Vec<Field> {
            let columns = source.schema.fields().iter().enumerate();
            columns
                .map(|(position, column)| Field {
                    var: self.vars.fresh(),
                    name: column.name().clone(),
                    data_type: column.data_type().clone(),
                    facts: facts(position, column.data_type()),
                })
                .collect()
        };
        let by_type = |_, data_type: &DataType| Facts::of_type(data_type, true);
        Ok(match &source.kind {
            SourceKind::Stored(table) => {
                let facts = |position, data_type: &DataType| match table.columns.get(position) {
                    Some(column) if uses_statistics => stored_facts(table, column),
                    Some(_) => by_type(position, data_type),
                    None => Facts {
                        nullable: false,
                        range: Some(Range::new(0, table.rows().into())),
                        dictionary: None,
                    },
                };
                let columns = fields(&facts);
                self.stored(table, columns)
            }
            SourceKind::Postgres(table) => self.postgres(table)?,
            SourceKind::View(plan) => self.relation(plan)?,
            SourceKind::LastRound(name) => self.last_round(name)?,
            SourceKind::Files(files) => {
                let facts = |position: usize, data_type: &DataType| {
                    let known = files.all[position].facts.clone().filter(|_| uses_statistics);
                    known.unwrap_or_else(|| by_type(position, data_type))
                };
                leaf(Op::Files(files.clone()), fields(&facts), files.max_rows)
            }
            SourceKind::Rows(rows) => {
                leaf(Op::Values(rows.clone()), fields(&by_type), rows.len() as u64)
            }
            &SourceKind::Series { start, step, count } => {
                let last =
                    i128::from(start) + i128::from(step) * i128::from(count.saturating_sub(1));
                let range = Some(Range::point(start.into()).union(Range::point(last)));
                let facts = |_, _: &DataType| Facts { nullable: false, range, dictionary: None };
                leaf(Op::Series { start, step, count }, fields(&facts), count)
            }
        })
    }

    /// `columns` are the table's, and perhaps its row id.
    fn stored(&mut self, table: &Table, columns: Vec<Field>) -> Relation {
        let own = table.columns.iter().map(|column| ScanSource::Column(column.id));
        let mut sources: Vec<_> = own.chain([ScanSource::RowId]).take(columns.len()).collect();
        let live = (table.deleted_rows() > 0)
            .then(|| Field::of(self.vars.fresh(), "is_live", &Expr::boolean(true)));
        sources.extend(live.as_ref().map(|_| ScanSource::Column(ColumnId::LIVE)));
        let chunks = table.chunks().map(|chunk| chunk.id).collect();
        let scan = Scan { table: TableRef::of(table), table_rows: table.rows(), chunks, sources };
        let node = Node::new(
            Op::Scan(scan),
            Vec::new(),
            columns.iter().cloned().chain(live.clone()).collect(),
        );
        Relation::new(
            node.filter(live.iter().map(Field::expr).collect()),
            columns,
            table.rows().into(),
        )
    }

    pub(super) fn empty(&mut self, empty: &logical::EmptyRelation) -> Relation {
        let columns = empty.schema.fields().iter().map(|column| {
            let null = Expr::null(types::canonical(column.data_type()));
            Field::of(self.vars.fresh(), column.name(), &null)
        });
        let columns: Vec<Field> = columns.collect();
        let rows = vec![vec![Value::Null; columns.len()]; empty.produce_one_row.into()];
        leaf(Op::Values(rows), columns, empty.produce_one_row.into())
    }

    pub(super) fn values(&mut self, values: &logical::Values) -> Result<Relation> {
        let varies = |part: &logical::Expr| {
            Ok(subquery_of(part).is_some()
                || matches!(part, logical::Expr::OuterReferenceColumn(..)))
        };
        if values.values.iter().flatten().any(|value| value.exists(varies).unwrap_or(true))
            || values.schema.fields().iter().any(|column| column.data_type().is_nested())
        {
            let select = |row: &Vec<logical::Expr>| {
                let named = row.iter().zip(values.schema.fields());
                let items = named.map(|(value, column)| value.clone().alias(column.name()));
                logical::LogicalPlanBuilder::empty(true).project(items)?.build()
            };
            let selects = values.values.iter().map(select).collect::<Result<Vec<_>, _>>()?;
            return self.union(selects.iter());
        }
        let mut rows = vec![Vec::new(); values.values.len()];
        for position in 0..values.schema.fields().len() {
            let column = values.values.iter().map(|row| self.closed_expr(&row[position]));
            for (row, value) in rows.iter_mut().zip(unify(column.collect::<Result<_>>()?)?) {
                row.push(fold(value));
            }
        }
        self.rows(rows, values.schema.fields().iter().map(|column| column.name().clone()).collect())
    }

    /// At least one row of expressions, with one type to a column.
    pub(super) fn rows(
        &mut self,
        mut rows: Vec<Vec<Expr>>,
        names: Vec<String>,
    ) -> Result<Relation> {
        for value in rows.iter_mut().flatten().filter(|value| value.as_literal().is_none()) {
            let unsupported = || Error::unsupported(format!("{} in VALUES", value.data_type));
            *value =
                Expr::literal(constant(value)?.ok_or_else(unsupported)?, value.data_type.clone());
        }
        let column = |(position, name): (usize, String)| {
            let data_type = rows[0][position].data_type.clone();
            let facts = Facts::of_all(&data_type, rows.iter().map(|row| &row[position].facts));
            Field { var: self.vars.fresh(), name, data_type, facts }
        };
        let columns = names.into_iter().enumerate().map(column).collect();
        let constants =
            |row: &Vec<Expr>| row.iter().filter_map(Expr::as_literal).cloned().collect();
        Ok(leaf(Op::Values(rows.iter().map(constants).collect()), columns, rows.len() as u64))
    }
}
