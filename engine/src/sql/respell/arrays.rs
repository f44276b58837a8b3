//! Array literals, and ANY and ALL over arrays.

use datafusion::sql::sqlparser::ast::{self, BinaryOperator, Expr};

use crate::sql::semantics::builtins::{ALL_OF, ANY_OF};
use crate::sql::syntax::{binary, call, cast, fill, negated_if, take, text, text_of};
use crate::{Error, Result};

pub fn spelled_out(expr: &mut Expr) -> Result<Option<Expr>> {
    let null = || Expr::value(ast::Value::Null);
    Ok(Some(match expr {
        Expr::AnyOp { left, compare_op, right, .. } => {
            return quantified(ANY_OF, left, compare_op, right);
        }
        Expr::AllOp { left, compare_op, right } => {
            return quantified(ALL_OF, left, compare_op, right);
        }
        Expr::Like { any: true, pattern, .. } | Expr::ILike { any: true, pattern, .. } => {
            let patterns = items(pattern)?
                .ok_or_else(|| Error::unsupported("LIKE ANY of anything but an array literal"))?;
            let test = |item| {
                let mut test = expr.clone();
                if let Expr::Like { any, pattern, .. } | Expr::ILike { any, pattern, .. } =
                    &mut test
                {
                    (*any, **pattern) = (false, item);
                }
                test
            };
            call(ANY_OF, patterns.into_iter().map(test).collect())
        }
        Expr::Cast { data_type, .. } if let Some(item_type) = item_type(data_type).cloned() => {
            match items(expr)? {
                Some(items) if items.is_empty() => {
                    call("empty_list", vec![cast(null(), item_type)])
                }
                Some(items) => call("list_of", items),
                None => return Ok(None),
            }
        }
        Expr::Array(array) => call("list_of", std::mem::take(&mut array.elem)),
        _ => return Ok(None),
    }))
}

fn quantified(
    connective: &str,
    left: &mut Expr,
    op: &BinaryOperator,
    right: &mut Expr,
) -> Result<Option<Expr>> {
    let is_all = connective == ALL_OF;
    let is_in = *op == if is_all { BinaryOperator::NotEq } else { BinaryOperator::Eq };
    Ok(Some(match (items(right)?, right) {
        (_, Expr::Subquery(subquery)) if is_in => Expr::InSubquery {
            expr: Box::new(take(left)),
            subquery: subquery.clone(),
            negated: is_all,
        },
        (_, Expr::Subquery(_)) => return Ok(None),
        (Some(list), _) if is_in && !list.is_empty() => {
            Expr::InList { expr: Box::new(take(left)), list, negated: is_all }
        }
        (Some(list), _) => {
            let test = |item| binary(left.clone(), op.clone(), item);
            call(connective, list.into_iter().map(test).collect())
        }
        (None, array) if is_in => {
            negated_if(is_all, call("list_has", vec![take(array), take(left)]))
        }
        (None, array) => {
            let quantifier = if is_all { "ALL" } else { "ANY" };
            let template = format!(
                "CASE WHEN $2 IS NOT NULL THEN $1 {op} {quantifier} (SELECT unnest($2)) END"
            );
            fill(&template, &[take(left), take(array)])?
        }
    }))
}

fn item_type(array: &ast::DataType) -> Option<&ast::DataType> {
    match array {
        ast::DataType::Array(ast::ArrayElemTypeDef::SquareBracket(item, _)) => Some(item),
        _ => None,
    }
}

/// The items of an array that is written out.
fn items(array: &Expr) -> Result<Option<Vec<Expr>>> {
    Ok(match array {
        Expr::Array(array) => Some(array.elem.clone()),
        Expr::Nested(inner) => items(inner)?,
        Expr::Cast { expr, data_type, .. } if let Some(to) = item_type(data_type) => {
            items(expr)?.map(|items| items.into_iter().map(|item| cast(item, to.clone())).collect())
        }
        _ if let Some(written) = text_of(array) => {
            Some(parse_items(&written).ok_or_else(|| {
                Error::invalid(format!(
                    "'{written}' is not an array of one dimension, such as '{{1,2}}'"
                ))
            })?)
        }
        _ => None,
    })
}

/// `{1, "a,b", NULL}`, as quoted literals and NULLs.
fn parse_items(written: &str) -> Option<Vec<Expr>> {
    let inner = written.trim().strip_prefix('{')?.strip_suffix('}')?.trim();
    let mut chars = inner.chars().peekable();
    let mut items = Vec::new();
    while !inner.is_empty() {
        while chars.next_if(|next| next.is_whitespace()).is_some() {}
        let is_quoted = chars.next_if_eq(&'"').is_some();
        let mut item = String::new();
        while let Some(next) = chars.next_if(|next| *next != if is_quoted { '"' } else { ',' }) {
            match next {
                '{' | '}' | '"' if !is_quoted => return None,
                '\\' => item.push(chars.next()?),
                _ => item.push(next),
            }
        }
        items.push(match item.trim_end() {
            _ if is_quoted => chars.next().map(|_| text(&item))?,
            "" => return None,
            null if null.eq_ignore_ascii_case("null") => Expr::value(ast::Value::Null),
            bare => text(bare),
        });
        match chars.find(|next| !next.is_whitespace()) {
            None => break,
            Some(',') => {}
            Some(_) => return None,
        }
    }
    Some(items)
}
