//! Array literals, casts and subqueries, and ANY and ALL over arrays.

use datafusion::sql::sqlparser::ast::{self, BinaryOperator, Expr};

use crate::borrowed::cast::array_items;
use crate::sql::semantics::builtins::{ALL_OF, ANY_OF};
use crate::sql::syntax::{
    alias, binary, call, cast, derived, fill, negated_if, quoted, select_from, take, text, text_of,
    unnamed,
};
use crate::sql::{names, parameters};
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
                None if let Expr::Cast { expr: value, .. } = expr => {
                    call("cast_items", vec![take(value), cast(null(), item_type)])
                }
                None => return Ok(None),
            }
        }
        Expr::Function(ast::Function {
            args: ast::FunctionArguments::Subquery(rows),
            name,
            ..
        }) if name.to_string().eq_ignore_ascii_case("array") => collected(rows.clone())?,
        Expr::Array(array) => call("list_of", std::mem::take(&mut array.elem)),
        _ => return Ok(None),
    }))
}

/// `ARRAY(query)`, as an aggregate. The keys of the query's order become further columns of it.
fn collected(mut query: Box<ast::Query>) -> Result<Expr> {
    use ast::SelectItem::{ExprWithAlias, UnnamedExpr};
    names::imply_aliases(&mut query.body);
    let mut keys = match &query.order_by {
        Some(ast::OrderBy { kind: ast::OrderByKind::Expressions(keys), .. }) => keys.clone(),
        _ => Vec::new(),
    };
    let mut columns = vec![quoted("item")];
    let mut first = &*query.body;
    while let ast::SetExpr::SetOperation { left, .. } = first {
        first = left;
    }
    let several = || Error::invalid("the query of ARRAY(...) must name one column");
    let item = match first.as_select().map(|select| select.projection.as_slice()) {
        Some([ExprWithAlias { alias, .. } | UnnamedExpr(Expr::Identifier(alias))]) => {
            Some(names::identifier(alias))
        }
        Some([UnnamedExpr(_)]) => None,
        Some(_) => return Err(several()),
        None if matches!(first, ast::SetExpr::Values(values) if values.rows.iter().all(|row| row.len() == 1)) => {
            None
        }
        None => return Err(several()),
    };
    for key in &mut keys {
        let is_item = match &key.expr {
            Expr::Identifier(name) => Some(names::identifier(name)) == item,
            other => matches!(other, Expr::Value(_)),
        };
        let mut place = 0;
        if let ast::SetExpr::Select(select) = &mut *query.body
            && !is_item
            && !matches!(select.distinct, Some(ast::Distinct::Distinct))
        {
            place = columns.len();
            let alias = columns.push_mut(quoted(&format!("\0key{place}"))).clone();
            select.projection.push(ExprWithAlias { expr: key.expr.clone(), alias });
        }
        key.expr = Expr::Identifier(columns[place].clone());
    }
    let mut items = call("array_agg", vec![Expr::Identifier(columns[0].clone())]);
    if let Expr::Function(ast::Function { args: ast::FunctionArguments::List(list), .. }) =
        &mut items
    {
        list.clauses
            .extend((!keys.is_empty()).then_some(ast::FunctionArgumentClause::OrderBy(keys)));
    }
    let rows = derived(query, Some(alias(quoted("\0array"), columns)));
    let all = select_from(rows, |select| select.projection = unnamed(vec![items]))?;
    Ok(call("or_empty", vec![Expr::Subquery(all)]))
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
        (_, Expr::Value(null)) if null.value == ast::Value::Null => {
            cast(Expr::Value(null.clone()), ast::DataType::Boolean)
        }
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
        _ if let Some(item) = text_of(array).and_then(|own| parameters::imply_array(&own)) => {
            Some(vec![text(&item)])
        }
        _ if let Some(written) = text_of(array) => {
            let item =
                |item: Option<String>| item.map_or(Expr::value(ast::Value::Null), |own| text(&own));
            Some(array_items(&written)?.into_iter().map(item).collect())
        }
        _ => None,
    })
}
