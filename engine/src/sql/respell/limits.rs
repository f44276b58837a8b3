//! The ways to ask for the first rows, as LIMIT.

use datafusion::sql::sqlparser::ast::{self, Expr, SelectItem};

use crate::sql::names::identifier;
use crate::sql::syntax::{binary, enclose, fill, number};
use crate::{Error, Result};

/// `FETCH FIRST` and `SELECT TOP` mean LIMIT. In a set operation TOP binds to its own SELECT.
pub fn spell_limit(query: &mut ast::Query) -> Result<()> {
    if let Some(fetch) = query.fetch.take() {
        if fetch.percent {
            return Err(Error::unsupported("FETCH with PERCENT"));
        }
        let mut limit = fetch.quantity.or(Some(number(1)));
        let offset = match query.limit_clause.take() {
            Some(ast::LimitClause::LimitOffset { limit: None, offset, .. }) => offset,
            Some(_) => return Err(Error::invalid("a query takes LIMIT or FETCH, not both")),
            None => None,
        };
        if let Some(rows) = limit.take_if(|_| fetch.with_ties) {
            let skipped = offset.as_ref().map_or(number(0), |offset| offset.value.clone());
            keep_ranks(query, binary(rows, ast::BinaryOperator::Plus, skipped))?;
        }
        query.limit_clause =
            Some(ast::LimitClause::LimitOffset { limit, offset, limit_by: Vec::new() });
    }
    let ast::SetExpr::Select(select) = query.body.as_mut() else {
        return enclose_tops(&mut query.body);
    };
    let limit = match select.top.take() {
        None => return Ok(()),
        Some(ast::Top { with_ties: false, percent: false, quantity: Some(quantity) })
            if query.limit_clause.is_none() =>
        {
            match quantity {
                ast::TopQuantity::Expr(rows) => rows,
                ast::TopQuantity::Constant(rows) => number(rows),
            }
        }
        Some(_) => return Err(Error::unsupported("TOP with PERCENT, WITH TIES, LIMIT or OFFSET")),
    };
    query.limit_clause = Some(ast::LimitClause::LimitOffset {
        limit: Some(limit),
        offset: None,
        limit_by: Vec::new(),
    });
    Ok(())
}

fn enclose_tops(set: &mut ast::SetExpr) -> Result<()> {
    match set {
        ast::SetExpr::SetOperation { left, right, .. } => {
            enclose_tops(left).and_then(|()| enclose_tops(right))
        }
        ast::SetExpr::Select(select) if select.top.is_some() => {
            let mut own = enclose(set)?;
            spell_limit(&mut own)?;
            *set = ast::SetExpr::Query(own);
            Ok(())
        }
        _ => Ok(()),
    }
}

/// `WITH TIES`: keeps the rows whose rank in the query's order is at most `last`.
fn keep_ranks(query: &mut ast::Query, last: Expr) -> Result<()> {
    let Some(ast::OrderByKind::Expressions(mut keys)) = query.order_by.clone().map(|by| by.kind)
    else {
        return Err(Error::invalid("WITH TIES needs an ORDER BY"));
    };
    let unsupported = || Error::unsupported("WITH TIES over DISTINCT, a set operation or *");
    let ast::SetExpr::Select(select) = query.body.as_mut() else { return Err(unsupported()) };
    if select.distinct.is_some() || select.qualify.is_some() {
        return Err(unsupported());
    }
    for key in &mut keys {
        let position = key.expr.to_string().parse::<usize>().ok();
        for (number, item) in (1..).zip(&select.projection) {
            match (item, &key.expr) {
                (SelectItem::ExprWithAlias { expr, alias }, Expr::Identifier(name))
                    if identifier(alias) == identifier(name) =>
                {
                    key.expr = expr.clone();
                }
                (SelectItem::ExprWithAlias { expr, .. } | SelectItem::UnnamedExpr(expr), _) => {
                    if position != Some(number) {
                        continue;
                    }
                    key.expr = expr.clone();
                }
                _ if position.is_some() => return Err(unsupported()),
                _ => continue,
            }
            break;
        }
    }
    let mut rank = fill("rank() OVER ()", &[])?;
    if let Expr::Function(ast::Function { over: Some(ast::WindowType::WindowSpec(over)), .. }) =
        &mut rank
    {
        over.order_by = keys;
    }
    select.qualify = Some(binary(rank, ast::BinaryOperator::LtEq, last));
    Ok(())
}
