//! Calls whose names or arguments are not plain: synonyms, bare words, and users' functions.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{self, Expr, FunctionArg, FunctionArgExpr};

use crate::borrowed::library::LIBRARY;
use crate::settings::POSTGRES_VERSION;
use crate::sql::intrinsics::ANY_AVERAGE;
use crate::sql::semantics::calendar::Unit;
use crate::sql::statements::schemas::split;
use crate::sql::syntax::{arguments, call, cast, labelled, name_of, number, take, text, timestamp};
use crate::sql::watching::INTERVENTIONS;
use crate::sql::{Binder, definitions, names, postgres};
use crate::{Error, Result, VERSION};

const SYNONYMS: [(&str, &str); 9] = [
    ("curdate", "current_date"),
    ("transaction_timestamp", "now"),
    ("statement_timestamp", "now"),
    ("stdev", "stddev"),
    ("stdevp", "stddev_pop"),
    ("variance", "var_samp"),
    ("varp", "var_pop"),
    ("every", "bool_and"),
    ("localtime", "current_time"),
];

/// Whether a function of that name is respelled here.
pub fn is_respelled(name: &str) -> bool {
    ["getdate", "last_statement_id", "noparam"].contains(&name)
        || SYNONYMS.iter().any(|(known, _)| *known == name)
}

pub fn respelled(binder: Binder, function: &mut ast::Function) -> Result<Option<Expr>> {
    postgres::unqualify(&mut function.name);
    let Some(name) = name_of(function) else { return Ok(None) };
    if let Some((_, standard)) = SYNONYMS.iter().find(|(known, _)| *known == name) {
        function.name = ast::Ident::new(*standard).into();
    }
    match &function.args {
        ast::FunctionArguments::List(list)
            if list.args.iter().any(|arg| {
                matches!(arg, FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(_)))
            }) =>
        {
            return Err(Error::unsupported(format!("{function} (name one of its columns)")));
        }
        _ if function.over.is_none()
            && LIBRARY.windows.contains_key(&name)
            && !LIBRARY.aggregates.contains_key(&name) =>
        {
            return Err(Error::invalid(format!("the window function {name} needs OVER")));
        }
        _ => {}
    }
    // DataFusion tells aggregates apart by names that leave parentheses out.
    if function.over.is_none()
        && name_of(function).is_some_and(|name| LIBRARY.aggregates.contains_key(&name))
    {
        let _ = ast::visit_expressions_mut(function, |part| {
            if let Expr::Nested(inner) = part {
                *part = labelled(inner, "");
            }
            ControlFlow::<()>::Continue(())
        });
        if name == "avg" {
            function.name = ast::Ident::new(ANY_AVERAGE).into();
        }
    }
    if let Some(expanded) = definitions::expand_function(binder, &name, &arguments(function))? {
        return Ok(Some(expanded));
    }
    if ["pg_backend_pid", "connection_id", "last_statement_id"].contains(&name.as_str()) {
        binder.activity.reliance.on_the_moment();
    }
    if INTERVENTIONS.contains(&name.as_str()) {
        return Err(Error::invalid(format!(
            "{name} is a statement of its own: write SELECT {name}(...), with constants and no FROM"
        )));
    }
    if name == "make_interval" {
        return interval_fields(function).map(|fields| Some(call(&name, fields)));
    }
    Ok(match (name.as_str(), arguments(function).as_mut_slice()) {
        ("datepart" | "dateadd" | "datediff", [part, ..]) | ("trunc", [_, part]) => {
            if let Expr::Identifier(word) = part
                && word.quote_style.is_none()
                && Unit::named(&word.value).is_some()
                // `trunc(x, n)` may well mean a column.
                && (name != "trunc" || word.value.len() > 1)
            {
                **part = text(&word.value.clone());
            }
            None
        }
        ("getdate" | "localtimestamp", []) => Some(cast(call("now", Vec::new()), timestamp())),
        ("noparam", [value]) => Some(Expr::Nested(Box::new(take(value)))),
        ("age", [since]) => Some(call("age", vec![call("current_date", Vec::new()), take(since)])),
        ("gen_random_uuid", []) => Some(cast(call("uuid", Vec::new()), ast::DataType::Uuid)),
        ("current_database" | "current_catalog", []) => Some(text(binder.database)),
        ("current_schema", []) => {
            let first = binder.search_path().first().map(|key| text(split(key).1));
            Some(first.unwrap_or(cast(Expr::value(ast::Value::Null), ast::DataType::Text)))
        }
        ("current_user" | "session_user" | "user", []) => Some(text(binder.user())),
        ("pg_backend_pid" | "connection_id", []) => Some(number(binder.activity.client.id)),
        // Clients read the release from its start.
        ("version", []) => {
            Some(text(&format!("PostgreSQL {POSTGRES_VERSION} (Penstock {VERSION})")))
        }
        ("last_statement_id", []) => {
            let id = binder.last_statement_id.map_or(Expr::value(ast::Value::Null), number);
            Some(cast(id, ast::DataType::BigInt(None)))
        }
        ("iscastable", [attempt]) if let Expr::Cast { expr: value, .. } = &**attempt => {
            Some(call("iscastable", vec![(**value).clone(), (**attempt).clone()]))
        }
        ("generate_series", ends) => {
            let ends = ends.iter_mut().map(|end| take(end)).collect();
            Some(call("unnest", vec![call("series_list", ends)]))
        }
        _ => None,
    })
}

/// All seven arguments of `make_interval`, which are mostly given by name.
fn interval_fields(function: &ast::Function) -> Result<Vec<Expr>> {
    const FIELDS: [&str; 7] = ["years", "months", "weeks", "days", "hours", "mins", "secs"];
    let mut fields = vec![number(0); FIELDS.len()];
    let ast::FunctionArguments::List(list) = &function.args else { return Ok(fields) };
    for (position, arg) in list.args.iter().enumerate() {
        let (field, value) = match arg {
            FunctionArg::Unnamed(value) => (Some(position), value),
            FunctionArg::Named { name, arg, .. }
            | FunctionArg::ExprNamed { name: Expr::Identifier(name), arg, .. } => {
                (FIELDS.iter().position(|known| *known == names::identifier(name)), arg)
            }
            FunctionArg::ExprNamed { arg, .. } => (None, arg),
        };
        match (field.and_then(|field| fields.get_mut(field)), value) {
            (Some(field), FunctionArgExpr::Expr(value)) => *field = value.clone(),
            _ => return Err(Error::invalid(format!("make_interval takes {}", FIELDS.join(", ")))),
        }
    }
    Ok(fields)
}
