//! Subqueries that are still expressions: those without correlation, and those whose correlation
//! DataFusion cannot turn into a join.
//!
//! A correlated subquery is computed once for all the distinct values that it reads of the outer
//! query, its *domain*. Each step that depends on them carries them as extra columns, and groups,
//! ranks and joins within them. The result is then joined back on those columns.

use datafusion::common::Column;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{self as logical, LogicalPlan};

use super::reduce::reduce;
use super::{Converter, MAX_ROWS, Relation, Scope};
use crate::borrowed::library;
use crate::plan::{Callee, Comparison, Expr, ExprOp, Field, Join, JoinKey, JoinKind, Node, Op};
use crate::sql::semantics::aggregate::{Aggregates, Written};
use crate::sql::semantics::cast::canonical;
use crate::sql::semantics::compare::{from_key, key, key_pair, not_distinct};
use crate::sql::semantics::fold;
use crate::{Error, Result};

/// A correlated subquery that is being converted.
pub(super) struct Correlation {
    /// The rows for which it is evaluated.
    outer: LogicalPlan,
    /// What it reads of them, in the order of every domain's columns.
    references: Vec<Column>,
}

/// Adds the outer columns that `plan`'s own expressions read, those of their subqueries included.
fn add_references(
    plan: &LogicalPlan,
    references: &mut Vec<Column>,
) -> datafusion::error::Result<TreeNodeRecursion> {
    plan.apply_expressions(|expr| {
        expr.apply(|part| {
            if let logical::Expr::OuterReferenceColumn(_, column) = part
                && !references.contains(column)
            {
                references.push(column.clone());
            }
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
    plan.apply_subqueries(|subquery| subquery.apply(|step| add_references(step, references)))
}

/// The condition that two relations' rows belong to the same outer values.
pub(super) fn same_domain(left: &[Field], right: &[Field]) -> Result<Expr> {
    let tests = left
        .iter()
        .zip(right)
        .map(|(left, right)| not_distinct(left.expr(), right.expr()).map(fold));
    Ok(Expr::all_of(tests.collect::<Result<Vec<_>>>()?))
}

pub(super) fn join_on(kind: JoinKind, keys: Vec<JoinKey>, condition: Expr) -> Join {
    Join { kind, keys, residual: (condition.as_bool() != Some(true)).then_some(condition) }
}

impl Converter<'_> {
    /// What an outer column stands for within the subquery.
    pub(super) fn outer_column(&self, column: &Column, scope: Scope) -> Option<Field> {
        let position =
            self.correlations.last()?.references.iter().position(|known| known == column)?;
        scope.domain.get(position).cloned()
    }

    fn resolve(&self, column: &Column, scope: Scope) -> Option<Field> {
        let own = scope
            .schema
            .maybe_index_of_column(column)
            .map(|position| scope.columns[position].clone());
        own.or_else(|| self.outer_column(column, scope))
    }

    /// Whether the step's own expressions may read the outer query.
    pub(super) fn reads_outer(&self, step: &LogicalPlan) -> Result<bool> {
        let Some(correlation) = self.correlations.last() else { return Ok(false) };
        let mut references = Vec::new();
        add_references(step, &mut references)?;
        Ok(references.iter().any(|column| correlation.references.contains(column)))
    }

    /// Converts the input of `step`, with the outer columns if `step` reads any.
    pub(super) fn input_of(&mut self, step: &LogicalPlan, input: &LogicalPlan) -> Result<Relation> {
        let relation = self.relation(input)?;
        if self.reads_outer(step)? { self.dependent(relation) } else { Ok(relation) }
    }

    /// The relation's rows once for each value of the domain, unless it has them so already.
    pub(super) fn dependent(&mut self, relation: Relation) -> Result<Relation> {
        if !relation.domain.is_empty() || self.correlations.is_empty() {
            return Ok(relation);
        }
        let values = self.domain()?;
        let max_rows = (relation.max_rows * values.max_rows).min(MAX_ROWS);
        let node = relation
            .node
            .join(values.node, join_on(JoinKind::Inner, Vec::new(), Expr::boolean(true)));
        Ok(Relation { node, columns: relation.columns, domain: values.columns, max_rows })
    }

    /// A relation of the domain's values.
    pub(super) fn domain(&mut self) -> Result<Relation> {
        let correlation =
            self.correlations.pop().ok_or_else(|| Error::internal("no subquery has a domain"))?;
        let mut outer = self.relation(&correlation.outer)?;
        if correlation
            .references
            .iter()
            .any(|column| !correlation.outer.schema().has_column(column))
        {
            outer = self.dependent(outer)?;
        }
        // The outer rows are computed again here, and must come out the same.
        let mut is_repeatable = true;
        outer.node.walk(&mut |node| {
            is_repeatable &= !matches!(node.op, Op::Top { .. })
                && !node.exprs().into_iter().any(Expr::is_volatile);
        });
        let columns = correlation
            .references
            .iter()
            .map(|column| self.resolve(column, outer.scope(&correlation.outer)));
        let Some(columns) = columns.collect::<Option<Vec<Field>>>().filter(|_| is_repeatable)
        else {
            return Err(Error::unsupported(
                "this correlated subquery over rows that LIMIT or a random number picks",
            ));
        };
        self.correlations.push(correlation);
        let (keys, values) = self.group_keys(&columns);
        let grouped =
            Relation::new(reduce(outer.node, keys, Vec::new()), Vec::new(), outer.max_rows);
        Ok(self.compute(grouped, values))
    }

    /// Keys that group by `columns`, and the columns' values in terms of those keys.
    #[expect(clippy::type_complexity, reason = "they are the arguments of `reduce` and `compute`")]
    pub(super) fn group_keys(
        &mut self,
        columns: &[Field],
    ) -> (Vec<(Field, Expr)>, Vec<(String, Expr)>) {
        let group = |column: &Field| {
            let key = fold(key(column.expr()));
            let field = Field::of(self.vars.fresh(), &column.name, &key);
            let value = from_key(field.expr(), &column.data_type);
            ((field, key), (column.name.clone(), value))
        };
        columns.iter().map(group).unzip()
    }

    /// The subquery's rows, and the outer values that its domain's columns stand for.
    fn subquery(
        &mut self,
        subquery: &logical::Subquery,
        scope: Scope,
    ) -> Result<(Relation, Vec<Field>)> {
        let mut references = Vec::new();
        subquery.subquery.apply(|step| add_references(step, &mut references))?;
        // The others belong to subqueries within this one.
        let resolved = references
            .into_iter()
            .filter_map(|column| Some((self.resolve(&column, scope)?, column)));
        let (outer_values, references): (Vec<Field>, Vec<Column>) = resolved.unzip();
        if references.is_empty() {
            let enclosing = std::mem::take(&mut self.correlations);
            let relation = self.relation(&subquery.subquery)?;
            self.correlations = enclosing;
            return Ok((relation, Vec::new()));
        }
        let outer =
            scope.rows.ok_or_else(|| Error::unsupported("a correlated subquery in a join's ON"))?;
        self.correlations.push(Correlation { outer: outer.clone(), references });
        let relation = self.relation(&subquery.subquery)?;
        let relation = self.dependent(relation)?;
        self.correlations.pop();
        Ok((relation, outer_values))
    }

    /// `EXISTS`, or with a `needle`, `IN`.
    pub(super) fn has_match(
        &mut self,
        subquery: &logical::Subquery,
        needle: Option<Expr>,
        scope: Scope,
    ) -> Result<Expr> {
        let (relation, outer_values) = self.subquery(subquery, scope)?;
        let keys = match (needle, relation.columns.as_slice()) {
            (None, _) => Vec::new(),
            (Some(needle), [member]) => {
                let (probe, build) = key_pair(needle, member.expr())?;
                vec![JoinKey { probe, build }]
            }
            _ => {
                return Err(Error::unsupported(
                    "IN over several columns, in this place or with this correlation,",
                ));
            }
        };
        let mut mark = Field::of(self.vars.fresh(), "mark", &Expr::boolean(false));
        mark.facts.nullable = !keys.is_empty();
        let kind = JoinKind::Mark { mark: mark.var, null_aware_keys: keys.len() };
        self.subqueries.push((
            relation.node,
            join_on(kind, keys, same_domain(&outer_values, &relation.domain)?),
        ));
        Ok(mark.expr())
    }

    pub(super) fn scalar_subquery(
        &mut self,
        subquery: &logical::Subquery,
        scope: Scope,
    ) -> Result<Expr> {
        let (relation, outer_values) = self.subquery(subquery, scope)?;
        let [column] = relation.columns.as_slice() else {
            return Err(Error::invalid("a subquery used as a value must have one column"));
        };
        if relation.domain.is_empty() && has_one_row(&relation.node) {
            let value = column.expr();
            self.subqueries
                .push((relation.node, join_on(JoinKind::Inner, Vec::new(), Expr::boolean(true))));
            return Ok(value);
        }
        let mut aggregates = Aggregates::new(&mut self.vars, relation.max_rows, true);
        let rows = aggregates.count(Expr::integer(1), false);
        let only = Written { args: vec![column.expr()], ..Written::default() };
        let value = aggregates.call(library::aggregate("min")?, only)?;
        let list = aggregates.list;

        let (keys, domain) = self.group_keys(&relation.domain);
        let (kind, input) = match keys.is_empty() {
            true => (JoinKind::Inner, relation.node.under(Op::Top { skip: 0, fetch: Some(2) })),
            false => (JoinKind::Left, relation.node),
        };
        let grouped = self.compute(Relation::new(reduce(input, keys, list), Vec::new(), 0), domain);
        self.subqueries.push((
            grouped.node,
            join_on(kind, Vec::new(), same_domain(&outer_values, &grouped.columns)?),
        ));

        let message = "a subquery used as a value returned more than one row".to_owned();
        let failure =
            Expr::new(ExprOp::Call(Callee::Fail(message)), Vec::new(), value.data_type.clone());
        canonical(Expr::case(
            [(padded(rows).compare(Comparison::Greater, Expr::integer(1)), failure)],
            value,
        ))
    }
}

/// A column as it is above an outer join that pads it.
pub(super) fn padded(mut column: Expr) -> Expr {
    column.facts.nullable = true;
    column
}

fn has_one_row(node: &Node) -> bool {
    match &node.op {
        Op::Reduce(reduce) => reduce.keys.is_empty(),
        Op::Values(rows) => rows.len() == 1,
        Op::Transform(_) => has_one_row(&node.inputs[0]),
        _ => false,
    }
}
