//! The forms of GROUP BY that DataFusion lacks: rows, `()`, nested sets, and positions within sets.

use datafusion::sql::sqlparser::ast::{self, Expr};

use super::aggregates::is_aggregate;
use crate::sql::convert::MAX_GROUPING_SETS;
use crate::sql::syntax::{arguments, binary, fill, for_each_own, labelled, name_of, take};
use crate::{Error, Result};

pub fn spell_groups(select: &mut ast::Select) -> Result<()> {
    let ast::GroupByExpr::Expressions(keys, _) = &mut select.group_by else { return Ok(()) };
    let is_grouped = !keys.is_empty() || select.having.is_some();
    *keys = std::mem::take(keys).into_iter().flat_map(members).collect();
    for key in keys.iter_mut() {
        *key = match key {
            Expr::Rollup(parts) if !is_plain(parts) => Expr::GroupingSets(rollup(parts)),
            Expr::Cube(parts) if !is_plain(parts) => Expr::GroupingSets(cube(parts)?),
            Expr::GroupingSets(sets) => {
                let each: Vec<_> = sets.iter_mut().map(nested_sets).collect::<Result<_>>()?;
                Expr::GroupingSets(each.concat())
            }
            _ => continue,
        };
    }
    if is_grouped && keys.is_empty() {
        make_one_group(select)?;
    }
    spell_positions(select);
    Ok(())
}

/// DataFusion takes only single keys in ROLLUP and CUBE, and each only once.
fn is_plain(parts: &[Vec<Expr>]) -> bool {
    parts.iter().enumerate().all(|(at, part)| part.len() == 1 && !parts[..at].contains(part))
}

fn members(key: Expr) -> Vec<Expr> {
    match key {
        Expr::Tuple(row) => row.into_iter().flat_map(members).collect(),
        Expr::Nested(inner) => members(*inner),
        other => vec![other],
    }
}

fn rollup(parts: &[Vec<Expr>]) -> Vec<Vec<Expr>> {
    (0..=parts.len()).rev().map(|kept| parts[..kept].concat()).collect()
}

fn cube(parts: &[Vec<Expr>]) -> Result<Vec<Vec<Expr>>> {
    if parts.len() > MAX_GROUPING_SETS.ilog2() as usize {
        let what = "the number of grouping sets";
        return Err(Error::PastLimit { what, limit: MAX_GROUPING_SETS });
    }
    let with_and_without = |sets: Vec<Vec<Expr>>, part: &Vec<Expr>| {
        sets.into_iter().flat_map(|set| [[set.as_slice(), part].concat(), set]).collect()
    };
    Ok(parts.iter().fold(vec![Vec::new()], with_and_without))
}

/// Within GROUPING SETS the parser takes ROLLUP and CUBE for functions.
fn nested_sets(set: &mut Vec<Expr>) -> Result<Vec<Vec<Expr>>> {
    if let [Expr::Function(call)] = set.as_mut_slice()
        && let Some(name @ ("rollup" | "cube")) = name_of(call).as_deref()
    {
        let parts: Vec<_> = arguments(call).into_iter().map(take).map(members).collect();
        return if name == "cube" { cube(&parts) } else { Ok(rollup(&parts)) };
    }
    Ok(vec![std::mem::take(set)])
}

/// DataFusion groups a query without keys only if it has an aggregate.
fn make_one_group(select: &mut ast::Select) -> Result<()> {
    let mut has_aggregate = false;
    for_each_own(select, |part| has_aggregate |= is_aggregate(part));
    if !has_aggregate {
        let always = fill("count(*) >= 0", &[])?;
        select.having = Some(match select.having.take() {
            Some(test) => binary(always, ast::BinaryOperator::And, test),
            None => always,
        });
    }
    Ok(())
}

/// In GROUP BY a written number is a position, even within ROLLUP, and a selected one is not.
fn spell_positions(select: &mut ast::Select) {
    let ast::GroupByExpr::Expressions(keys, _) = &mut select.group_by else { return };
    let items =
        select.projection.iter_mut().filter(|_| !keys.is_empty()).map_while(|item| match item {
            ast::SelectItem::UnnamedExpr(expr) | ast::SelectItem::ExprWithAlias { expr, .. } => {
                Some(expr)
            }
            _ => None,
        });
    let mut selected = Vec::new();
    for item in items {
        if let Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(..), .. }) = item {
            *item = labelled(item, "");
        }
        selected.push(item);
    }
    for key in keys {
        let (Expr::Rollup(sets) | Expr::Cube(sets) | Expr::GroupingSets(sets)) = key else {
            continue;
        };
        for member in sets.iter_mut().flatten() {
            let position =
                member.to_string().parse::<usize>().ok().and_then(|number| number.checked_sub(1));
            if let Some(item) = position.and_then(|position| selected.get(position)) {
                *member = (**item).clone();
            }
        }
    }
}
