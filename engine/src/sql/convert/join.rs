//! Joins, and the set operations that DataFusion writes as joins.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, JoinType, NullEquality};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{self as logical, LogicalPlan, Operator};

use super::subquery::{join_on, references, same_domain};
use super::{Converter, MAX_ROWS, Relation, Scope};
use crate::plan::{Comparison, Expr, Field, JoinKey, JoinKind};
use crate::sql::hints;
use crate::sql::rewrite::subquery_of;
use crate::sql::semantics::cast::condition;
use crate::sql::semantics::compare::{compare, key_pair, keys_equal, not_distinct};
use crate::sql::semantics::fold;
use crate::{Error, Result};

impl Converter<'_> {
    pub(super) fn join(&mut self, step: &LogicalPlan, join: &logical::Join) -> Result<Relation> {
        let nulls_match = join.null_equality == NullEquality::NullEqualsNull;
        let mut conditions = Vec::new();
        let (mut left, mut right) = if let Some(lateral) = lateral(&join.right) {
            let mut left = self.relation(&join.left)?;
            if self.any_reads_outer(&lateral.subquery)? || self.reads_outer(step)? {
                left = self.dependent(left)?;
            }
            match join.join_type {
                JoinType::Inner if has_no_source(&lateral.subquery) => {
                    let rows = self.extend(left, &join.left, lateral)?;
                    let tests = self.exprs(join.filter.as_slice(), rows.scope(step))?;
                    let tests = tests.into_iter().map(condition).collect::<Result<Vec<_>>>()?;
                    let tests = Expr::all_of(tests).into_conjuncts();
                    return Ok(rows.map_node(|node| self.attach(node).filter(tests)));
                }
                JoinType::Inner | JoinType::Left => {}
                _ => return Err(Error::invalid("LATERAL takes an inner or a left join")),
            }
            let (mut right, outer_values) = self.subquery(lateral, left.scope(&join.left))?;
            conditions.push(same_domain(&outer_values, &std::mem::take(&mut right.domain))?);
            (left, right)
        } else if nulls_match {
            let mut sides = self.terms(&[&join.left, &join.right])?;
            (sides.swap_remove(0), sides.swap_remove(0))
        } else {
            (self.relation(&join.left)?, self.relation(&join.right)?)
        };
        // In a correlated subquery, the side whose rows are kept says which outer values they are for.
        let is_flipped = is_flipped(join.join_type);
        if !left.domain.is_empty() || !right.domain.is_empty() || self.reads_outer(step)? {
            match join.join_type {
                JoinType::Full => {
                    return Err(Error::unsupported("a FULL JOIN that depends on the outer query"));
                }
                _ if is_flipped => right = self.dependent(right)?,
                _ => left = self.dependent(left)?,
            }
        }
        let domain = if is_flipped { &right.domain } else { &left.domain }.clone();
        let settled;
        ([left, right], settled) = self.settle_subqueries(step, join, [left, right])?;
        conditions.push(same_domain(&left.domain, &right.domain)?);
        for (left_key, right_key) in &join.on {
            let left_key = self.expr(left_key, left.scope(&join.left))?;
            let right_key = self.expr(right_key, right.scope(&join.right))?;
            conditions.push(fold(match nulls_match {
                true => not_distinct(left_key, right_key)?,
                false => compare(Comparison::Equal, left_key, right_key)?,
            }));
        }
        // Only INTERSECT and EXCEPT match NULLs. With ALL, the n-th copy of a row matches the
        // other side's n-th copy; without it, the left side has been made distinct.
        if nulls_match && !matches!(*join.left, LogicalPlan::Aggregate(_)) {
            let (left_copy, right_copy);
            (left, left_copy) = self.number_copies(left);
            (right, right_copy) = self.number_copies(right);
            conditions.push(left_copy.compare(Comparison::Equal, right_copy));
        }

        let schema = joined_schema(join)?;
        let columns = [left.columns.as_slice(), &right.columns].concat();
        let scope = Scope { schema: &schema, columns: &columns, domain: &domain, rows: None };
        let mut written = join.filter.iter().flat_map(split_conjunction);
        let mut keys = Vec::new();
        self.settled = settled;
        if join.null_aware {
            for test in written.by_ref().take(join.null_aware_value_keys.max(1)) {
                keys.push(self.in_key(test, scope)?);
            }
        }
        for test in written {
            conditions.push(condition(self.expr(test, scope)?)?);
        }
        self.settled.clear();
        left.node = self.attach(left.node);
        if keys.iter().any(|key| !key.probe.is_over(&left.node) || !key.build.is_over(&right.node))
        {
            return Err(Error::unsupported("NOT IN over a subquery that selects an outer column"));
        }
        // Without NULLs on either side, IN is a plain equality.
        if keys.iter().all(|key| !key.probe.facts.nullable && !key.build.facts.nullable) {
            for key in keys.drain(..).rev() {
                conditions.insert(0, keys_equal(key.probe, key.build)?);
            }
        }
        let mut joined =
            self.finish_join(join.join_type, [left, right], keys, Expr::all_of(conditions))?;
        joined.node.hint.is_straight = join.filter.as_ref().is_some_and(hints::is_straight);
        Ok(joined)
    }

    /// Gives each subquery of the join's ON to the side that it reads, and returns their values.
    #[expect(clippy::type_complexity, reason = "the second part is `Converter::settled`")]
    fn settle_subqueries(
        &mut self,
        step: &LogicalPlan,
        join: &logical::Join,
        [mut left, mut right]: [Relation; 2],
    ) -> Result<([Relation; 2], Vec<(logical::Expr, Expr)>)> {
        let mut found = Vec::new();
        if let Some(filter) = &join.filter {
            filter.apply(|part| {
                let Some(subquery) = subquery_of(part) else {
                    return Ok(TreeNodeRecursion::Continue);
                };
                found.push((part, subquery));
                Ok(TreeNodeRecursion::Jump)
            })?;
        }
        let mut settled = Vec::new();
        for (written, subquery) in found {
            let mut read = references(subquery)?;
            read.extend(written.column_refs().into_iter().cloned());
            let reads = |side: &LogicalPlan| read.iter().any(|own| side.schema().has_column(own));
            let mut give = |mut side: Relation, plan: &LogicalPlan| {
                if self.reads_outer(step)? {
                    side = self.dependent(side)?;
                }
                settled.push((written.clone(), self.expr(written, side.scope(plan))?));
                Ok::<_, Error>(side.map_node(|node| self.attach(node)))
            };
            match (reads(&join.left), reads(&join.right)) {
                (_, false) => left = give(left, &join.left)?,
                (false, true) => right = give(right, &join.right)?,
                (true, true) => {
                    return Err(Error::unsupported(
                        "a subquery in an outer join's ON that reads both of its sides",
                    ));
                }
            }
        }
        Ok(([left, right], settled))
    }

    fn in_key(&mut self, test: &logical::Expr, scope: Scope) -> Result<JoinKey> {
        match test {
            logical::Expr::BinaryExpr(equality) if equality.op == Operator::Eq => {
                let (value, member) =
                    (self.expr(&equality.left, scope)?, self.expr(&equality.right, scope)?);
                let (probe, build) = key_pair(value, member)?;
                Ok(JoinKey { probe, build })
            }
            _ => Err(Error::unsupported("this form of NOT IN")),
        }
    }

    fn finish_join(
        &mut self,
        join_type: JoinType,
        [mut left, mut right]: [Relation; 2],
        null_aware_keys: Vec<JoinKey>,
        condition: Expr,
    ) -> Result<Relation> {
        use JoinType::{
            Full, Inner, Left, LeftAnti, LeftMark, LeftSemi, Right, RightAnti, RightMark, RightSemi,
        };
        let is_flipped = is_flipped(join_type);
        let mut columns = match join_type {
            Inner | Left | Right | Full => [left.columns.as_slice(), &right.columns].concat(),
            _ if is_flipped => right.columns.clone(),
            _ => left.columns.clone(),
        };
        if is_flipped {
            std::mem::swap(&mut left, &mut right);
        }
        let mark = self.vars.fresh();
        let marked = JoinKind::Mark { mark, null_aware_keys: null_aware_keys.len() };
        let pairs = (left.max_rows * right.max_rows).min(MAX_ROWS);
        let (kind, max_rows) = match join_type {
            Inner => (JoinKind::Inner, pairs),
            Left | Right => (JoinKind::Left, pairs.max(left.max_rows)),
            Full => (JoinKind::Full, (pairs + left.max_rows + right.max_rows).min(MAX_ROWS)),
            LeftSemi | RightSemi => (JoinKind::Semi, left.max_rows),
            LeftAnti | RightAnti if null_aware_keys.is_empty() => (JoinKind::Anti, left.max_rows),
            LeftAnti | RightAnti | LeftMark | RightMark => (marked, left.max_rows),
        };
        let mut node = left.node.join(right.node, join_on(kind, null_aware_keys, condition));
        // An outer join makes its padded side nullable.
        let joined = |column: &Field| Field {
            name: column.name.clone(),
            ..node.field(column.var).unwrap_or(column).clone()
        };
        columns = columns.iter().map(joined).collect();
        match (join_type, node.field(mark).cloned()) {
            (LeftMark | RightMark, Some(mark)) => columns.push(mark),
            (_, Some(mark)) => node = node.filter(vec![mark.expr().negate()]),
            (_, None) => {}
        }
        Ok(Relation { node, columns, domain: left.domain, max_rows })
    }
}

fn lateral(plan: &LogicalPlan) -> Option<&logical::Subquery> {
    match plan {
        LogicalPlan::SubqueryAlias(alias) => lateral(&alias.input),
        LogicalPlan::Subquery(subquery) => Some(subquery),
        _ => None,
    }
}

/// Whether `plan` only computes, tests and unnests values, row by row.
fn has_no_source(plan: &LogicalPlan) -> bool {
    use LogicalPlan::{EmptyRelation, Filter, Projection, SubqueryAlias, Unnest};
    match plan {
        EmptyRelation(empty) => empty.produce_one_row,
        Projection(_) | Filter(_) | Unnest(_) | SubqueryAlias(_) => has_no_source(plan.inputs()[0]),
        _ => false,
    }
}

/// Whether we run the join with its sides exchanged.
fn is_flipped(join_type: JoinType) -> bool {
    matches!(
        join_type,
        JoinType::Right | JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark
    )
}

/// The columns that a join's condition sees, whatever the join emits.
fn joined_schema(join: &logical::Join) -> Result<DFSchema> {
    if join.filter.is_none() {
        return Ok(DFSchema::empty());
    }
    Ok(join.left.schema().join(join.right.schema())?)
}
