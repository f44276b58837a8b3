//! The syntax that queries of the catalog use, as calls and subqueries.
//!
//! `regclass` and its kin are not types of ours. A cast to one gives the oid where it is compared,
//! or cast to a number, and the name in any other place.

use datafusion::sql::sqlparser::ast::{self, BinaryOperator, Expr, TableFactor};

use super::functions::{NAME_OF, OID_OF, OID_OR_NULL};
use super::names::Kind;
use super::objects::CATALOG;
use crate::Result;
use crate::plan::types;
use crate::sql::syntax::{alias, arguments, call, fill, name_of, quoted, substitute, take, text};
use crate::sql::{definitions, names, parse, type_names};

/// Every function is in `pg_catalog`, or else in `information_schema`.
pub fn unqualify(name: &mut ast::ObjectName) {
    if let [ast::ObjectNamePart::Identifier(schema), _] = name.0.as_slice()
        && [CATALOG, "information_schema"].contains(&names::identifier(schema).as_str())
    {
        name.0.remove(0);
    }
}

/// The type's name and the oid, if `expr` is a cast to a type such as `regclass`.
fn as_oid(expr: &mut Expr) -> Option<(String, Expr)> {
    let (type_name, function, value) = match expr {
        Expr::Nested(inner) => return as_oid(inner),
        Expr::Cast { expr, data_type: ast::DataType::Regclass, .. } => {
            ("regclass".to_owned(), OID_OF, &mut **expr)
        }
        Expr::Cast { expr, data_type: ast::DataType::Custom(name, _), .. } => {
            (definitions::simple_name(name).ok()?, OID_OF, &mut **expr)
        }
        Expr::Function(function) => {
            unqualify(&mut function.name);
            let type_name = name_of(function)?.strip_prefix("to_")?.to_owned();
            let [value] = <[_; 1]>::try_from(arguments(function)).ok()?;
            (type_name, OID_OR_NULL, value)
        }
        _ => return None,
    };
    Kind::of_type(&type_name)?;
    let oid = call(function, vec![text(&type_name), take(value)]);
    Some((type_name, oid))
}

fn make_oid(operand: &mut Expr) {
    if let Expr::Array(array) = operand {
        array.elem.iter_mut().for_each(make_oid);
    } else if let Some((_, oid)) = as_oid(operand) {
        *operand = oid;
    }
}

const SUBSCRIPTS: &str = "series_list(array_lower($1, $2), array_upper($1, $2))";

/// This sees an expression before its operands are respelled.
pub fn respelled(expr: &mut Expr) -> Result<Option<Expr>> {
    use BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    if let Some((type_name, oid)) = as_oid(expr) {
        return Ok(Some(call(NAME_OF, vec![text(&type_name), oid])));
    }
    if let Expr::BinaryOp { op, .. } = expr
        && let BinaryOperator::PGCustomBinaryOperator(parts) = op
        && let Some((sign, schema)) = parts.split_last()
        && schema.iter().all(|name| name.eq_ignore_ascii_case(CATALOG))
        && let Ok(Expr::BinaryOp { op: plain, .. }) = parse::expression(&format!("a {sign} b"))
    {
        *op = plain;
    }
    match expr {
        Expr::BinaryOp { left, op: Eq | NotEq | Lt | LtEq | Gt | GtEq, right }
        | Expr::AnyOp { left, right, .. }
        | Expr::AllOp { left, right, .. }
        | Expr::IsDistinctFrom(left, right)
        | Expr::IsNotDistinctFrom(left, right) => {
            [left, right].into_iter().for_each(|side| make_oid(side))
        }
        Expr::InList { expr, list, .. } => list.iter_mut().chain([&mut **expr]).for_each(make_oid),
        Expr::InSubquery { expr, .. } => make_oid(expr),
        Expr::Cast { expr, data_type, .. }
            if type_names::column_type(data_type)
                .is_ok_and(|to| types::of_column(to).is_numeric()) =>
        {
            make_oid(expr)
        }
        Expr::Function(function) => {
            let template = match (name_of(function).as_deref(), arguments(function).len()) {
                (Some("generate_subscripts"), 2) => &format!("unnest({SUBSCRIPTS})"),
                (Some("_pg_expandarray"), 1) => {
                    "named_struct('x', unnest($1), 'n', unnest(series_list(1, cardinality($1))))"
                }
                _ => return Ok(None),
            };
            return fill(template, &arguments(function).into_iter().map(take).collect::<Vec<_>>())
                .map(Some);
        }
        _ => {}
    }
    Ok(None)
}

/// The catalog's functions in FROM.
pub fn respell_source(factor: &mut TableFactor) -> Result<()> {
    let (TableFactor::Table {
        name,
        args: Some(ast::TableFunctionArgs { args, .. }),
        alias: own,
        with_ordinality,
        ..
    }
    | TableFactor::Function { name, args, alias: own, with_ordinality, .. }) = factor
    else {
        return Ok(());
    };
    unqualify(name);
    let function = definitions::simple_name(name).unwrap_or_default();
    let value = |arg: &ast::FunctionArg| match arg {
        ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(value)) => Some(value.clone()),
        _ => None,
    };
    let values: Vec<Expr> = args.iter().filter_map(value).collect();
    let (alias, with_ordinality) =
        (own.clone().or(Some(alias(quoted(&function), []))), *with_ordinality);
    let unnested = |array_exprs| TableFactor::UNNEST {
        alias: alias.clone(),
        array_exprs,
        with_offset: false,
        with_offset_alias: None,
        with_ordinality,
    };
    let derived = |sql: &str| {
        let mut subquery = parse::query(sql)?;
        substitute(&mut subquery, &[], &values);
        Ok::<_, crate::Error>(TableFactor::Derived {
            lateral: !values.is_empty(),
            subquery,
            alias: alias.clone(),
            sample: None,
        })
    };
    *factor = match (function.as_str(), values.len(), with_ordinality) {
        ("unnest", 1.., _) => unnested(values.clone()),
        ("generate_subscripts", 2, _) => unnested(vec![fill(SUBSCRIPTS, &values)?]),
        ("pg_get_keywords", 0, false) => derived("SELECT * FROM pg_catalog.pg_keywords")?,
        ("pg_options_to_table", 1, false) => derived(
            "SELECT split_part(o, '=', 1) AS option_name, substr(o, strpos(o, '=') + 1) AS option_value
             FROM (SELECT unnest($1) AS o)",
        )?,
        _ => return Ok(()),
    };
    Ok(())
}
