//! The tables of `pg_catalog`.

use std::any::Any;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{self as logical, LogicalPlan, Operator};

use super::leaf::leaf;
use super::{Converter, Relation};
use crate::Result;
use crate::plan::{Facts, Field, Op, types};
use crate::sql::catalog::{Source, SourceKind};
use crate::sql::postgres::{self, Objects};
use crate::sql::rewrite::subquery_of;
use crate::sql::semantics::cast::{beside, cast};
use crate::sql::semantics::fold;

fn is_catalog(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::SubqueryAlias(alias) => is_catalog(&alias.input),
        LogicalPlan::TableScan(scan) => {
            let source = (scan.source.as_ref() as &dyn Any).downcast_ref::<Source>();
            source.is_some_and(|source| matches!(source.kind, SourceKind::Postgres(_)))
        }
        _ => false,
    }
}

impl<'a> Converter<'a> {
    pub(super) fn objects(&mut self) -> Result<&mut Objects<'a>> {
        self.binder.activity.reliance.on_the_moment();
        let objects = self.objects.take().map_or_else(|| Objects::of(self.binder), Ok)?;
        Ok(self.objects.insert(objects))
    }

    /// Only the columns that vary are rows of constants, with an array as its text.
    pub(super) fn postgres(&mut self, table: &postgres::Table) -> Result<Relation> {
        let rows = table.rows(self.objects()?)?;
        self.objects()?.focus = None;
        let (mut varying, mut values) = (Vec::new(), Vec::new());
        for column in table.columns() {
            let data_type = column.data_type();
            let value = column.constant().unwrap_or_else(|| {
                let data_type = if data_type.is_nested() { types::TEXT } else { data_type.clone() };
                let (var, facts) = (self.vars.fresh(), Facts::of_type(&data_type, true));
                varying
                    .push_mut(Field { var, name: column.name.to_owned(), data_type, facts })
                    .expr()
            });
            values.push((column.name.to_owned(), fold(cast(value, &data_type)?)));
        }
        let count = rows.len() as u64;
        Ok(self.compute(leaf(Op::Values(rows), varying, count), values))
    }

    /// If the filter is of `pg_attribute` and has `attrelid = constant`, no other rows will be made.
    pub(super) fn focus_on(&mut self, filter: &logical::Filter) -> Result<()> {
        use logical::Expr::{BinaryExpr, Column, OuterReferenceColumn};
        let varies = |part: &logical::Expr| {
            Ok(matches!(part, Column(_) | OuterReferenceColumn(..)) || subquery_of(part).is_some())
        };
        for test in
            split_conjunction(&filter.predicate).into_iter().filter(|_| is_catalog(&filter.input))
        {
            if let BinaryExpr(logical::BinaryExpr { left, op: Operator::Eq, right }) = test
                && matches!(&**left, Column(column) if column.name == "attrelid")
                && !right.exists(varies)?
                && !right.is_volatile()
            {
                let oid = beside(self.closed_expr(right)?, &DataType::Int64)?;
                self.objects()?.focus = oid.as_integer().filter(|_| oid.data_type.is_integer());
            }
        }
        Ok(())
    }
}
