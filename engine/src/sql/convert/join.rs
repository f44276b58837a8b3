//! Joins, and the set operations that DataFusion writes as joins.

use datafusion::common::{DFSchema, JoinType, NullEquality};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{self as logical, LogicalPlan, Operator};

use super::subquery::{join_on, same_domain};
use super::{Converter, MAX_ROWS, Relation, Scope};
use crate::plan::{Comparison, Expr, Field, JoinKey, JoinKind};
use crate::sql::semantics::cast::condition;
use crate::sql::semantics::compare::{compare, key_pair, keys_equal, not_distinct};
use crate::sql::semantics::fold;
use crate::{Error, Result};

impl Converter<'_> {
    pub(super) fn join(&mut self, step: &LogicalPlan, join: &logical::Join) -> Result<Relation> {
        let (mut left, mut right) = (self.relation(&join.left)?, self.relation(&join.right)?);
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
        let nulls_match = join.null_equality == NullEquality::NullEqualsNull;
        let mut conditions = vec![same_domain(&left.domain, &right.domain)?];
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
        if join.null_aware {
            for test in written.by_ref().take(join.null_aware_value_keys.max(1)) {
                keys.push(self.in_key(test, scope)?);
            }
        }
        for test in written {
            conditions.push(condition(self.expr(test, scope)?)?);
        }
        let mut needles = self.subqueries.iter().flat_map(|(_, join)| &join.keys);
        if needles.any(|needle| !needle.probe.is_over(&left.node)) {
            return Err(Error::unsupported(
                "IN over a subquery in a join's ON, for a column of its right side,",
            ));
        }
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
        self.finish_join(join.join_type, [left, right], keys, Expr::all_of(conditions))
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
