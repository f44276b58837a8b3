//! Keys of ORDER BY and DISTINCT ON that number a column of the result.

use datafusion::sql::sqlparser::ast::{self, Expr, SelectItem};

use crate::sql::syntax::{arguments, name_of, take};
use crate::{Error, Result};

fn digits(key: &Expr) -> Option<&str> {
    let Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, _), .. }) = key else {
        return None;
    };
    Some(digits)
}

/// `(1)` and `NOPARAM(1)` are positions too, and not constants.
pub fn bare(key: &mut Expr) {
    let inner = match key {
        Expr::Nested(inner) => Some(&mut **inner),
        Expr::Function(call) => {
            let is_noparam = name_of(call).is_some_and(|name| name == "noparam");
            <[_; 1]>::try_from(arguments(call)).ok().filter(|_| is_noparam).map(|[only]| only)
        }
        _ => None,
    };
    let Some(inner) = inner else { return };
    bare(inner);
    if digits(inner).is_some() {
        *key = take(inner);
    }
}

/// DataFusion would take a position in DISTINCT ON for a constant.
pub fn spell_distinct_keys(select: &mut ast::Select) -> Result<()> {
    let Some(ast::Distinct::On(keys)) = &mut select.distinct else { return Ok(()) };
    let values = select
        .projection
        .iter()
        .map_while(|item| match item {
            SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
            _ => None,
        })
        .collect::<Vec<_>>();
    for key in keys {
        bare(key);
        let Some(digits) = digits(key) else { continue };
        let value =
            digits.parse::<usize>().ok().and_then(|position| values.get(position.checked_sub(1)?));
        let missing = || {
            Error::invalid(format!(
                "DISTINCT ON position {digits} is not in the select list, before any *"
            ))
        };
        *key = (*value.ok_or_else(missing)?).clone();
    }
    Ok(())
}
