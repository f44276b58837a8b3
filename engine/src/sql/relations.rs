//! The names of a derived table's columns. PostgreSQL lets an alias name only the first few, and
//! lets two share a name so long as nothing reads it.

use datafusion::error::Result;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::TableFactor;
use hashbrown::HashMap;

use super::semantics::builtins::UNTYPED;
use super::{hints, intrinsics, names};
use crate::Error;

/// The alias of a recursive CTE's last term, whose types DataFusion must not judge.
pub const RECURSIVE_TERM: &str = "\0recursive";

#[derive(Debug)]
pub struct ColumnNames;

impl RelationPlanner for ColumnNames {
    fn plan_relation(
        &self,
        mut relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        if let TableFactor::Table { with_hints, .. } = &mut relation
            && !with_hints.is_empty()
        {
            let written = std::mem::take(with_hints);
            let plan = hints::hinted(context.plan(relation)?, &written)?;
            return Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, None))));
        }
        let alias = match &mut relation {
            TableFactor::Derived { alias, .. } | TableFactor::NestedJoin { alias, .. } => {
                alias.take()
            }
            TableFactor::Table { alias, .. } => alias.take_if(|alias| !alias.columns.is_empty()),
            _ => None,
        };
        let Some(mut alias) = alias else {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        };
        let mut plan = context.plan(relation)?;
        let columns = plan.schema().columns();
        if alias.columns.len() > columns.len() {
            let table = names::shown(&alias.name.value);
            return Err(
                Error::invalid(format!("\"{table}\" has only {} columns", columns.len())).into()
            );
        }
        let given = alias.columns.drain(..).map(|column| names::identifier(&column.name));
        let mut wanted: Vec<String> = given.collect();
        wanted.extend(columns[wanted.len()..].iter().map(|column| names::shown(&column.name)));
        let mut uses = HashMap::<String, usize>::new();
        wanted.iter().for_each(|name| *uses.entry_ref(name).or_default() += 1);
        for (position, name) in wanted.iter_mut().enumerate() {
            if uses[name] > 1 {
                *name = names::apart(name, format_args!("#{position}"));
            }
        }
        let is_recursive = alias.name.value == RECURSIVE_TERM;
        if is_recursive || columns.iter().zip(&wanted).any(|(column, name)| column.name != *name) {
            let renamed = columns.into_iter().zip(wanted).map(|(column, name)| {
                let value = Expr::Column(column);
                if is_recursive { intrinsics::call(UNTYPED, vec![value]) } else { Ok(value) }
                    .map(|value| value.alias(name))
            });
            plan = LogicalPlanBuilder::from(plan)
                .project(renamed.collect::<Result<Vec<_>>>()?)?
                .build()?;
        }
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, Some(alias)))))
    }
}
