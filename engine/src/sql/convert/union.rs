//! UNION ALL, and the types that the sides of any set operation share.

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{self as logical, LogicalPlan};

use super::{Converter, MAX_ROWS, Relation, literal};
use crate::Result;
use crate::plan::{Expr, Facts, Field, Node, Op};
use crate::sql::intrinsics::arguments_of;
use crate::sql::semantics::builtins::UNTYPED;
use crate::sql::semantics::cast::{beside, cast, common_type};

fn flatten<'p>(plan: &'p LogicalPlan, terms: &mut Vec<&'p LogicalPlan>) {
    match plan {
        LogicalPlan::Union(union) => union.inputs.iter().for_each(|input| flatten(input, terms)),
        other => terms.push(other),
    }
}

/// The quoted literal that a column of `plan` is.
fn quoted_column(plan: &LogicalPlan, position: usize) -> Option<Expr> {
    fn quoted(expr: &logical::Expr) -> Option<Expr> {
        match expr {
            logical::Expr::Alias(alias) => quoted(&alias.expr),
            logical::Expr::Cast(own) => quoted(&arguments_of(UNTYPED, &own.expr)?[0]),
            logical::Expr::Literal(value, _) if value.try_as_str().is_some() => literal(value).ok(),
            _ => None,
        }
    }
    match plan {
        LogicalPlan::Projection(projection) => quoted(&projection.expr[position]),
        // The DISTINCT of a set operation.
        LogicalPlan::Aggregate(own) if own.aggr_expr.is_empty() => {
            quoted_column(&own.input, position)
        }
        _ => None,
    }
}

impl Converter<'_> {
    pub(super) fn union<'p>(
        &mut self,
        plans: impl Iterator<Item = &'p LogicalPlan>,
    ) -> Result<Relation> {
        let mut terms = Vec::new();
        plans.for_each(|plan| flatten(plan, &mut terms));
        let inputs = self.terms(&terms)?;
        self.union_all(inputs)
    }

    /// The sides of a set operation, in which a quoted literal takes the type of the others.
    pub(super) fn terms(&mut self, plans: &[&LogicalPlan]) -> Result<Vec<Relation>> {
        let inputs: Vec<_> = plans.iter().map(|plan| self.relation(plan)).collect::<Result<_>>()?;
        let mut values = vec![Vec::new(); inputs.len()];
        for position in 0..inputs[0].columns.len() {
            let literals: Vec<_> = plans.iter().map(|plan| quoted_column(plan, position)).collect();
            let columns = inputs.iter().map(|input| &input.columns[position]).zip(literals);
            let mut typed = columns.clone().filter(|(_, literal)| literal.is_none());
            let common = typed
                .try_fold(DataType::Null, |all, (own, _)| common_type(&all, &own.data_type))?;
            for (row, (column, literal)) in values.iter_mut().zip(columns) {
                let value = match literal {
                    Some(literal) if common != column.data_type => beside(literal, &common)?,
                    _ => column.expr(),
                };
                row.push((column.name.clone(), value));
            }
        }
        Ok(inputs.into_iter().zip(values).map(|(input, row)| self.compute(input, row)).collect())
    }

    pub(super) fn union_all(&mut self, mut inputs: Vec<Relation>) -> Result<Relation> {
        let domain_columns = inputs.iter().map(|input| input.domain.len()).max().unwrap_or(0);
        if domain_columns > 0 {
            inputs =
                inputs.into_iter().map(|input| self.dependent(input)).collect::<Result<_>>()?;
            inputs.iter_mut().for_each(|input| input.columns.append(&mut input.domain));
        }
        let max_rows = inputs.iter().map(|input| input.max_rows).sum::<i128>().min(MAX_ROWS);
        let mut values: Vec<Vec<(String, Expr)>> = vec![Vec::new(); inputs.len()];
        let mut output = Vec::new();
        for (position, first) in inputs[0].columns.iter().enumerate() {
            let mut fields = inputs.iter().map(|input| &input.columns[position]);
            let data_type = fields
                .try_fold(DataType::Null, |all, field| common_type(&all, &field.data_type))?;
            let cast_field = |input: &Relation| cast(input.columns[position].expr(), &data_type);
            let casts: Vec<Expr> = inputs.iter().map(cast_field).collect::<Result<_>>()?;
            let facts = Facts::of_all(&data_type, casts.iter().map(|value| &value.facts));
            for (row, value) in values.iter_mut().zip(casts) {
                row.push((first.name.clone(), value));
            }
            output.push(Field {
                var: self.vars.fresh(),
                name: first.name.clone(),
                data_type,
                facts,
            });
        }
        let (mut nodes, mut sources) = (Vec::new(), Vec::new());
        for (input, values) in inputs.into_iter().zip(values) {
            let projected = self.project(input, values);
            sources.push(projected.columns.iter().map(|field| field.var).collect());
            nodes.push(projected.node);
        }
        let node = Node::new(Op::UnionAll(sources), nodes, output.clone());
        Ok(Relation::new(node, output, max_rows).ending_in_domain(domain_columns))
    }
}
