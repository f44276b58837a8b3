//! An aggregate that stands in a subquery but reads only outer columns belongs to the outer query.
//!
//! It moves out into a call of [`LEND`] around the subquery, and leaves a call of [`LENT`] with its
//! number. Once DataFusion has bound both, `sql::rewrite` makes that an outer column.

use datafusion::sql::sqlparser::ast::{self, Expr};

use super::scopes::{Names, Visible};
use crate::borrowed::library::LIBRARY;
use crate::sql::intrinsics::ANY_AVERAGE;
use crate::sql::names::identifier;
use crate::sql::semantics::builtins::{LEND, LENT};
use crate::sql::syntax::{call, for_each_own, name_of, number, take};

pub fn is_aggregate(expr: &Expr) -> bool {
    let is_known = |name: String| name == ANY_AVERAGE || LIBRARY.aggregates.contains_key(&name);
    matches!(expr, Expr::Function(call) if call.over.is_none() && name_of(call).is_some_and(is_known))
}

pub fn lend_to_subqueries(names: Names, select: &mut ast::Select) {
    let lend = |expr: &mut Expr| {
        if let Expr::Subquery(subquery)
        | Expr::Exists { subquery, .. }
        | Expr::InSubquery { subquery, .. } = expr
            && subquery.with.is_none()
            && let ast::SetExpr::Select(inner) = subquery.body.as_mut()
            && let lent = take_outer_aggregates(names, inner)
            && !lent.is_empty()
        {
            *expr = call(LEND, [vec![take(expr)], lent].concat());
        }
    };
    for_each_own(&mut select.projection, lend);
    for_each_own(&mut select.having, lend);
}

fn take_outer_aggregates(names: Names, select: &mut ast::Select) -> Vec<Expr> {
    let mut aggregates = 0;
    for_each_own(select, |part| aggregates += usize::from(is_aggregate(part)));
    let Some(Ok(own)) = (aggregates > 0).then(|| names.visible_in(&mut select.clone())) else {
        return Vec::new();
    };
    let mut taken = Vec::new();
    for_each_own(select, |part| {
        if is_aggregate(part) && reads_only_others(part, &own) {
            taken.push(std::mem::replace(part, call(LENT, vec![number(taken.len())])));
        }
    });
    taken
}

fn reads_only_others(aggregate: &mut Expr, own: &[Visible]) -> bool {
    let (mut reads_any, mut reads_own) = (false, false);
    for_each_own(aggregate, |part| {
        let first = match part {
            Expr::Identifier(name) => identifier(name),
            Expr::CompoundIdentifier(path) => identifier(&path[0]),
            Expr::Subquery(_) | Expr::Exists { .. } | Expr::InSubquery { .. } => {
                return reads_own = true;
            }
            _ => return,
        };
        // The first name of a path may be a table's, a schema's or a struct's.
        let has_name = |column: &Visible| match (&column.value, &*part) {
            (Expr::CompoundIdentifier(path), Expr::CompoundIdentifier(_)) => {
                let tables = &path[..path.len() - usize::from(!column.is_struct)];
                tables.iter().any(|name| name.value == first)
            }
            _ => column.name == first,
        };
        reads_any = true;
        reads_own |= own.iter().any(has_name)
            || matches!(part, Expr::CompoundIdentifier(path) if path.len() > 2);
    });
    reads_any && !reads_own
}
