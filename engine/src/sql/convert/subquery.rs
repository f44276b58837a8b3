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
use super::{Converter, MAX_ROWS, Relation, Scope, Ties};
use crate::borrowed::library;
use crate::plan::{
    Callee, Comparison, Expr, ExprOp, Field, Join, JoinKey, JoinKind, Node, Op, types,
};
use crate::sql::semantics::aggregate::{Aggregates, Written};
use crate::sql::semantics::cast::{canonical, cast};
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

/// The outer columns that any step of the subquery reads.
pub(super) fn references(subquery: &logical::Subquery) -> Result<Vec<Column>> {
    let mut references = Vec::new();
    subquery.subquery.apply(|step| add_references(step, &mut references))?;
    Ok(references)
}

/// The condition that two relations' rows belong to the same outer values.
pub(super) fn same_domain(left: &[Field], right: &[Field]) -> Result<Expr> {
    // As text, `1 day` stays apart from `24 hours`, and a list can be a join's key.
    let exactly = |column: &Field| match &column.data_type {
        own if *own == types::INTERVAL || own.is_nested() => cast(column.expr(), &types::TEXT),
        _ => Ok(column.expr()),
    };
    let tests = left
        .iter()
        .zip(right)
        .map(|(left, right)| not_distinct(exactly(left)?, exactly(right)?).map(fold));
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

    /// Whether any step of `plan` may read the outer query.
    pub(super) fn any_reads_outer(&self, plan: &LogicalPlan) -> Result<bool> {
        Ok(plan.exists(|step| Ok(self.reads_outer(step)?))?)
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
        let mut is_volatile = false;
        outer.node.walk(&mut |node| {
            is_volatile |= node.exprs().into_iter().any(Expr::is_volatile);
            if matches!(node.op, Op::Top { .. }) && self.ties == Ties::Free {
                self.ties = Ties::MustBeBroken;
            }
        });
        let columns = correlation
            .references
            .iter()
            .map(|column| self.resolve(column, outer.scope(&correlation.outer)));
        let Some(columns) = columns.collect::<Option<Vec<Field>>>().filter(|_| !is_volatile) else {
            return Err(Error::unsupported(
                "this correlated subquery over rows with random values",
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

    /// What a subquery reads of `scope`: the values, and its names for them.
    fn reads(
        &self,
        subquery: &logical::Subquery,
        scope: Scope,
    ) -> Result<(Vec<Field>, Vec<Column>)> {
        // The others belong to subqueries within this one.
        let references = references(subquery)?.into_iter();
        Ok(references.filter_map(|column| Some((self.resolve(&column, scope)?, column))).unzip())
    }

    /// Applies a subquery without a FROM to `rows` themselves, which then need no join.
    pub(super) fn extend(
        &mut self,
        rows: Relation,
        plan: &LogicalPlan,
        subquery: &logical::Subquery,
    ) -> Result<Relation> {
        let (outer_values, references) = self.reads(subquery, rows.scope(plan))?;
        let Relation { node, mut columns, domain, max_rows } = rows;
        self.lateral_rows =
            Some(Relation { node, columns: Vec::new(), domain: outer_values, max_rows });
        self.correlations.push(Correlation { outer: plan.clone(), references });
        let extended = self.relation(&subquery.subquery)?;
        self.correlations.pop();
        columns.extend(extended.columns);
        Ok(Relation { columns, domain, ..extended })
    }

    /// The subquery's rows, and the outer values that its domain's columns stand for.
    pub(super) fn subquery(
        &mut self,
        subquery: &logical::Subquery,
        scope: Scope,
    ) -> Result<(Relation, Vec<Field>)> {
        let (outer_values, references) = self.reads(subquery, scope)?;
        if references.is_empty() {
            let enclosing = std::mem::take(&mut self.correlations);
            let relation = self.relation(&subquery.subquery)?;
            self.correlations = enclosing;
            return Ok((relation, Vec::new()));
        }
        let outer =
            scope.rows.ok_or_else(|| Error::unsupported("a correlated subquery in this place"))?;
        self.correlations.push(Correlation { outer: outer.clone(), references });
        let relation = self.relation(&subquery.subquery)?;
        let relation = self.dependent(relation)?;
        self.correlations.pop();
        Ok((relation, outer_values))
    }

    /// `EXISTS`, or with `needles`, `IN`.
    pub(super) fn has_match(
        &mut self,
        subquery: &logical::Subquery,
        needles: Vec<Expr>,
        scope: Scope,
    ) -> Result<Expr> {
        let (relation, outer_values) = self.subquery(subquery, scope)?;
        if !needles.is_empty() && needles.len() != relation.columns.len() {
            return Err(Error::invalid("the two sides of IN have different numbers of columns"));
        }
        let pair = |(needle, member): (Expr, &Field)| {
            key_pair(needle, member.expr()).map(|(probe, build)| JoinKey { probe, build })
        };
        let keys: Vec<_> =
            needles.into_iter().zip(&relation.columns).map(pair).collect::<Result<_>>()?;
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
