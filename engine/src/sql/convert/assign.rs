//! Values on their way into a table: defaults, and the casts to its columns' types.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::logical_expr as logical;
use datafusion::sql::planner::PlannerContext;
use datafusion::sql::sqlparser::ast;
use penstock_storage::{ColumnDef, Scalar};

use super::{Converter, Scope};
use crate::plan::{Expr, Plan, Value, types};
use crate::sql::semantics::cast::{cast, limit_length};
use crate::sql::semantics::{constant, fold};
use crate::sql::statements::is_default;
use crate::sql::{Binder, Target, parameters, parse, respell, syntax};
use crate::table::arrays;
use crate::{Error, Result};

/// The rows of `INSERT ... VALUES`. Each value is cast to its column on its own, so that one
/// row's types have no bearing on another's.
pub fn inserted_values(
    binder: Binder,
    rows: &[ast::Parens<Vec<ast::Expr>>],
    target: &Target,
) -> Result<Plan> {
    let mut converter = Converter::new(binder);
    let mut assigned = Vec::with_capacity(rows.len());
    for row in rows {
        let value = |(place, value): (usize, &ast::Expr)| {
            let bound = match target.positions.get(place) {
                Some(&position) if is_default(value) => {
                    default(binder, &target.defaults[position])?
                }
                _ => bound(binder, value.clone())?,
            };
            converter.closed_expr(&bound)
        };
        let values = row.iter().enumerate().map(value).collect::<Result<_>>()?;
        assigned.push(converter.assigned(values, target, Converter::closed_expr)?);
    }
    let names: Vec<String> = target.columns.iter().map(|column| column.name.clone()).collect();
    let relation = converter.rows(assigned, names.clone())?;
    Ok(converter.finish(relation, names))
}

/// A parameter that a query selects as it is takes the type of the column that it is for.
pub fn imply_parameters(query: &logical::LogicalPlan, target: &Target) {
    let logical::LogicalPlan::Projection(projection) = query else { return };
    for (value, position) in projection.expr.iter().zip(&target.positions) {
        let value = if let logical::Expr::Alias(alias) = value { &alias.expr } else { value };
        if let Some(text) = value.as_literal().and_then(|own| own.try_as_str()?) {
            parameters::imply(text, &types::of_column(target.columns[*position].column_type));
        }
    }
}

/// Checks a column's default, and returns it as it is stored unless it differs from row to row.
pub fn default_value(
    binder: Binder,
    sql: &str,
    column: &ColumnDef,
) -> Result<Option<Option<Scalar>>> {
    let written = parse::expression(sql)?;
    if syntax::has_subquery(&written) {
        return Err(Error::unsupported("a subquery in a DEFAULT"));
    }
    let value = fitted(Converter::new(binder).row_expr(&default(binder, &written)?)?, column)?;
    let Some(known) = (!value.mentions_columns()).then(|| constant(&value)).transpose()?.flatten()
    else {
        return Ok(None);
    };
    let carrier = value.class().carrier(&value.data_type);
    let mut data = arrays::empty(&carrier);
    arrays::append(&mut data, &Value::to_array([&known].into_iter(), &carrier)?)?;
    Ok(Some(data.scalar(0)))
}

/// The value of an argument that must be known before the statement runs.
pub fn argument_value(
    binder: Binder,
    written: &ast::Expr,
    to: &datafusion::arrow::datatypes::DataType,
) -> Result<Value> {
    super::constant_of(binder, &default(binder, written)?, to)
}

fn default(binder: Binder, written: &ast::Expr) -> Result<logical::Expr> {
    let mut written = written.clone();
    respell::respell(binder, &mut written)?;
    bound(binder, written)
}

fn bound(binder: Binder, value: ast::Expr) -> Result<logical::Expr> {
    binder.with_planner(|planner| {
        planner.sql_to_expr(value, &DFSchema::empty(), &mut PlannerContext::new())
    })
}

fn fitted(value: Expr, column: &ColumnDef) -> Result<Expr> {
    let max_chars = column.column_type.max_chars();
    Ok(fold(limit_length(cast(value, &types::of_column(column.column_type))?, max_chars)))
}

impl Converter<'_> {
    /// An expression that mentions no column, and is drawn anew for each row if it is volatile.
    pub(super) fn row_expr(&mut self, expr: &logical::Expr) -> Result<Expr> {
        self.expr(expr, Scope { schema: &DFSchema::empty(), columns: &[], domain: &[], rows: None })
    }

    /// A value for each of the target's columns. `convert` is for the defaults.
    pub(super) fn assigned(
        &mut self,
        values: Vec<Expr>,
        target: &Target,
        convert: fn(&mut Self, &logical::Expr) -> Result<Expr>,
    ) -> Result<Vec<Expr>> {
        if values.len() != target.positions.len() {
            let (given, wanted) = (values.len(), target.positions.len());
            return Err(Error::invalid(format!("INSERT has {given} values for {wanted} columns")));
        }
        let mut row = vec![None; target.columns.len()];
        for (value, position) in values.into_iter().zip(&target.positions) {
            row[*position] = Some(value);
        }
        let assign = |(position, value): (usize, Option<Expr>)| {
            let value = match (value, target.defaults.get(position)) {
                (Some(value), _) => value,
                (None, Some(written)) => convert(self, &default(self.binder, written)?)?,
                (None, None) => Expr::null(DataType::Null),
            };
            fitted(value, &target.columns[position])
        };
        row.into_iter().enumerate().map(assign).collect()
    }
}
