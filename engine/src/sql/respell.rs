//! Changes to a syntax tree before DataFusion binds it: SQream's spellings, users' functions,
//! and what DataFusion would refuse or misread as written.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{self, Expr, VisitMut, VisitorMut};

use super::semantics::builtins::{BIT_NOT, NEGATIVE};
use super::semantics::calendar::Unit;
use super::{Binder, definitions, names, parse};
use crate::{Error, Result};

pub fn respell(binder: Binder, tree: &mut impl VisitMut) -> Result<()> {
    tree.visit(&mut Respell(binder)).break_value().map_or(Ok(()), Err)
}

struct Respell<'a>(Binder<'a>);

fn or_stop(result: Result<()>) -> ControlFlow<Error> {
    result.err().map_or(ControlFlow::Continue(()), ControlFlow::Break)
}

impl VisitorMut for Respell<'_> {
    type Break = Error;

    fn post_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<Error> {
        or_stop(top_as_limit(query))
    }

    fn pre_visit_table_factor(&mut self, factor: &mut ast::TableFactor) -> ControlFlow<Error> {
        if let ast::TableFactor::Table { name, args: args @ None, alias, .. } = factor
            && let [ast::ObjectNamePart::Identifier(path)] = name.0.as_slice()
            && path.quote_style == Some('\'')
        {
            // Two files in one FROM need different names, so each is called by its path.
            alias.get_or_insert_with(|| ast::TableAlias {
                explicit: true,
                name: ast::Ident::with_quote('"', &path.value),
                columns: Vec::new(),
                at: None,
            });
            *args = Some(ast::TableFunctionArgs { args: vec![argument(text(&path.value))], settings: None });
            *name = ast::Ident::new("read_parquet").into();
        }
        ControlFlow::Continue(())
    }

    /// A utility that returns a table is called as if it were a value.
    fn pre_visit_select(&mut self, select: &mut ast::Select) -> ControlFlow<Error> {
        if let Some((name, args)) = lone_call(select)
            && ["show_node_info", "list_saved_queries", "show_saved_query"].contains(&name.as_str())
        {
            let (name, args) = (ast::Ident::new(name).into(), args.into_iter().map(argument).collect());
            let relation = ast::TableFactor::Function { lateral: false, name, args, with_ordinality: false, alias: None };
            select.from = vec![ast::TableWithJoins { relation, joins: Vec::new() }];
            select.projection = vec![ast::SelectItem::Wildcard(Default::default())];
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        or_stop(self.respelled(expr).map(|changed| changed.into_iter().for_each(|changed| *expr = changed)))
    }
}

impl Respell<'_> {
    fn respelled(&self, expr: &mut Expr) -> Result<Option<Expr>> {
        use ast::UnaryOperator::{BitwiseNot, Minus, Not};
        Ok(Some(match expr {
            Expr::Interval(interval) => {
                // In `INTERVAL '90' DAY (3)` the 3 only allows digits that we take anyway.
                interval.leading_precision = None;
                return Ok(None);
            }
            // DataFusion will not negate a TINYINT or a rank, which it holds unsigned.
            Expr::UnaryOp { op: Minus, expr: operand } if !matches!(**operand, Expr::Value(_) | Expr::Interval(_)) => {
                call(NEGATIVE, vec![take(operand)])
            }
            Expr::UnaryOp { op: BitwiseNot, expr: operand } => call(BIT_NOT, vec![take(operand)]),
            Expr::RLike { negated, expr: subject, pattern, .. } => {
                let test = call("regexp_like", vec![take(subject), take(pattern), text("s")]);
                if *negated { Expr::UnaryOp { op: Not, expr: Box::new(test) } } else { test }
            }
            Expr::Identifier(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("sysdate") => {
                cast(call("now", Vec::new()), timestamp())
            }
            Expr::Function(function) => return self.respelled_call(function),
            _ => return Ok(None),
        }))
    }

    fn respelled_call(&self, function: &mut ast::Function) -> Result<Option<Expr>> {
        let Some(name) = name_of(function) else { return Ok(None) };
        if let Some((_, standard)) = SYNONYMS.iter().find(|(known, _)| *known == name) {
            function.name = ast::Ident::new(*standard).into();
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
            ("getdate", []) => Some(cast(call("now", Vec::new()), timestamp())),
            ("last_statement_id", []) => {
                let id = self.0.last_statement_id.map_or(ast::Value::Null, |id| ast::Value::Number(id.to_string(), false));
                Some(cast(Expr::value(id), ast::DataType::BigInt(None)))
            }
            ("iscastable", [attempt]) if let Expr::Cast { expr: value, .. } = &**attempt => {
                Some(call("iscastable", vec![(**value).clone(), (**attempt).clone()]))
            }
            (_, args) => definitions::expand_function(self.0, &name, args)?,
        })
    }
}

const SYNONYMS: [(&str, &str); 6] = [
    ("curdate", "current_date"),
    ("stdev", "stddev"),
    ("stdevp", "stddev_pop"),
    ("variance", "var_samp"),
    ("varp", "var_pop"),
    ("every", "bool_and"),
];

/// Whether a function of that name is respelled here.
pub fn is_respelled(name: &str) -> bool {
    ["getdate", "last_statement_id"].contains(&name) || SYNONYMS.iter().any(|(known, _)| *known == name)
}

/// `SELECT TOP n` means LIMIT. In a set operation it binds to its own SELECT.
fn top_as_limit(query: &mut ast::Query) -> Result<()> {
    let ast::SetExpr::Select(select) = query.body.as_mut() else { return enclose_tops(&mut query.body) };
    let limit = match select.top.take() {
        None => return Ok(()),
        Some(ast::Top { with_ties: false, percent: false, quantity: Some(quantity) }) if query.limit_clause.is_none() => match quantity {
            ast::TopQuantity::Expr(rows) => rows,
            ast::TopQuantity::Constant(rows) => Expr::value(ast::Value::Number(rows.to_string(), false)),
        },
        Some(_) => return Err(Error::unsupported("TOP with PERCENT, WITH TIES, LIMIT or OFFSET")),
    };
    query.limit_clause = Some(ast::LimitClause::LimitOffset { limit: Some(limit), offset: None, limit_by: Vec::new() });
    Ok(())
}

fn enclose_tops(set: &mut ast::SetExpr) -> Result<()> {
    match set {
        ast::SetExpr::SetOperation { left, right, .. } => enclose_tops(left).and_then(|()| enclose_tops(right)),
        ast::SetExpr::Select(select) if select.top.is_some() => {
            let mut own = parse::query("SELECT 1")?;
            std::mem::swap(&mut *own.body, set);
            top_as_limit(&mut own)?;
            *set = ast::SetExpr::Query(own);
            Ok(())
        }
        _ => Ok(()),
    }
}

/// The name and arguments of `SELECT f(...)`, where that is the whole of it.
pub fn lone_call(select: &ast::Select) -> Option<(String, Vec<Expr>)> {
    use ast::SelectItem::{ExprWithAlias, UnnamedExpr};
    match (select.projection.as_slice(), select.from.as_slice()) {
        ([UnnamedExpr(Expr::Function(call)) | ExprWithAlias { expr: Expr::Function(call), .. }], []) => {
            Some((name_of(call)?, arguments(&mut call.clone()).into_iter().map(take).collect()))
        }
        _ => None,
    }
}

fn name_of(function: &ast::Function) -> Option<String> {
    let [ast::ObjectNamePart::Identifier(name)] = function.name.0.as_slice() else { return None };
    Some(names::identifier(name))
}

fn arguments(function: &mut ast::Function) -> Vec<&mut Expr> {
    let ast::FunctionArguments::List(list) = &mut function.args else { return Vec::new() };
    let values = list.args.iter_mut().filter_map(|arg| match arg {
        ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(value)) => Some(value),
        _ => None,
    });
    values.collect()
}

fn timestamp() -> ast::DataType {
    ast::DataType::Timestamp(None, ast::TimezoneInfo::None)
}

fn text(value: &str) -> Expr {
    Expr::value(ast::Value::SingleQuotedString(value.to_owned()))
}

pub fn cast(value: Expr, data_type: ast::DataType) -> Expr {
    Expr::Cast { kind: ast::CastKind::Cast, expr: Box::new(value), data_type, format: None }
}

fn take(expr: &mut ast::Expr) -> ast::Expr {
    std::mem::replace(expr, ast::Expr::value(ast::Value::Null))
}

fn argument(value: ast::Expr) -> ast::FunctionArg {
    ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(value))
}

fn call(name: &str, args: Vec<ast::Expr>) -> ast::Expr {
    let args = args.into_iter().map(argument).collect();
    let list = ast::FunctionArgumentList { duplicate_treatment: None, args, clauses: Vec::new() };
    ast::Expr::Function(ast::Function {
        name: ast::Ident::new(name).into(),
        uses_odbc_syntax: false,
        parameters: ast::FunctionArguments::None,
        args: ast::FunctionArguments::List(list),
        within_group: Vec::new(),
        filter: None,
        null_treatment: None,
        over: None,
    })
}
