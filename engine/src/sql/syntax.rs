//! Building and walking pieces of a syntax tree.

use std::ops::ControlFlow;

use datafusion::logical_expr::Volatility;
use datafusion::sql::sqlparser::ast::{
    self, Expr, Ident, VisitMut, VisitorMut, visit_expressions_mut,
};

use super::semantics::builtins::LABELLED;
use super::statements::schemas;
use super::{names, parse};
use crate::borrowed::library::LIBRARY;
use crate::plan::TableRef;
use crate::{Error, Result};

pub fn quoted(name: &str) -> Ident {
    Ident::with_quote('"', name)
}

pub fn alias(name: Ident, columns: impl IntoIterator<Item = Ident>) -> ast::TableAlias {
    let column = |name| ast::TableAliasColumnDef { name, data_type: None };
    let columns = columns.into_iter().map(column).collect();
    ast::TableAlias { explicit: true, name, columns, at: None }
}

pub fn derived(subquery: Box<ast::Query>, alias: Option<ast::TableAlias>) -> ast::TableFactor {
    ast::TableFactor::Derived { lateral: false, subquery, alias, sample: None }
}

/// A table by its stored name.
pub fn table(name: &TableRef, known_as: Option<Ident>) -> ast::TableFactor {
    let (database, schema) = schemas::split(&name.schema);
    relation([database, schema, &name.name].map(quoted).to_vec().into(), None, known_as)
}

pub fn table_function(name: &str, args: Vec<Expr>, known_as: Ident) -> ast::TableFactor {
    let args =
        ast::TableFunctionArgs { args: args.into_iter().map(argument).collect(), settings: None };
    relation(Ident::new(name).into(), Some(args), Some(known_as))
}

fn relation(
    name: ast::ObjectName,
    args: Option<ast::TableFunctionArgs>,
    known_as: Option<Ident>,
) -> ast::TableFactor {
    ast::TableFactor::Table {
        name,
        alias: known_as.map(|name| alias(name, [])),
        args,
        with_hints: Vec::new(),
        version: None,
        with_ordinality: false,
        partitions: Vec::new(),
        json_path: None,
        sample: None,
        index_hints: Vec::new(),
    }
}

/// A select list whose names do not matter.
pub fn unnamed(values: Vec<Expr>) -> Vec<ast::SelectItem> {
    values.into_iter().map(ast::SelectItem::UnnamedExpr).collect()
}

/// Takes `body` out, as a query of its own.
pub fn enclose(body: &mut ast::SetExpr) -> Result<Box<ast::Query>> {
    let mut query = parse::query("SELECT 1")?;
    std::mem::swap(&mut *query.body, body);
    Ok(query)
}

/// `SELECT * FROM relation`, after `change`.
pub fn select_from(
    relation: ast::TableFactor,
    change: impl FnOnce(&mut ast::Select),
) -> Result<Box<ast::Query>> {
    let mut query = parse::query("SELECT * FROM t")?;
    if let ast::SetExpr::Select(select) = query.body.as_mut() {
        select.from[0].relation = relation;
        change(select);
    }
    Ok(query)
}

pub fn select_all(relation: ast::TableFactor) -> Result<Box<ast::Query>> {
    select_from(relation, |_| {})
}

/// The expression `template`, with `values` in the places of `$1`, `$2` and so on.
pub fn fill(template: &str, values: &[Expr]) -> Result<Expr> {
    let mut query = parse::query(&format!("SELECT {template}"))?;
    substitute(&mut query, &[], values);
    match query.body.as_select().map(|select| select.projection.as_slice()) {
        Some([ast::SelectItem::UnnamedExpr(filled)]) => Ok(filled.clone()),
        _ => Err(Error::internal("a template is not one expression")),
    }
}

/// Puts each of `values` wherever the tree has its name, or `$` and its position.
pub fn substitute(tree: &mut impl VisitMut, names: &[String], values: &[Expr]) {
    let _ = visit_expressions_mut(tree, |part| {
        let position = match &*part {
            Expr::Identifier(word) => {
                names.iter().position(|name| *name == names::identifier(word))
            }
            Expr::Value(ast::ValueWithSpan { value: ast::Value::Placeholder(mark), .. }) => mark
                .strip_prefix('$')
                .and_then(|number| number.parse::<usize>().ok()?.checked_sub(1)),
            _ => None,
        };
        if let Some(value) = position.and_then(|position| values.get(position)) {
            *part = value.clone();
        }
        ControlFlow::<()>::Continue(())
    });
}

/// Visits each expression from the bottom up, but none within a subquery, which has its own scope.
pub fn for_each_own(tree: &mut impl VisitMut, visit: impl FnMut(&mut Expr)) {
    struct Outermost<F>(usize, F);
    impl<F: FnMut(&mut Expr)> VisitorMut for Outermost<F> {
        type Break = ();

        fn pre_visit_query(&mut self, _: &mut ast::Query) -> ControlFlow<()> {
            self.0 += 1;
            ControlFlow::Continue(())
        }

        fn post_visit_query(&mut self, _: &mut ast::Query) -> ControlFlow<()> {
            self.0 -= 1;
            ControlFlow::Continue(())
        }

        fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
            if self.0 == 0 {
                self.1(expr);
            }
            ControlFlow::Continue(())
        }
    }
    let _ = tree.visit(&mut Outermost(0, visit));
}

/// The name and arguments of `SELECT f(...)`, where that is the whole of it.
pub fn lone_call(select: &ast::Select) -> Option<(String, Vec<Expr>)> {
    use ast::SelectItem::{ExprWithAlias, UnnamedExpr};
    match (select.projection.as_slice(), select.from.as_slice()) {
        (
            [
                UnnamedExpr(Expr::Function(call))
                | ExprWithAlias { expr: Expr::Function(call), .. },
            ],
            [],
        ) => {
            let mut call = call.clone();
            super::postgres::unqualify(&mut call.name);
            Some((name_of(&call)?, arguments(&mut call).into_iter().map(take).collect()))
        }
        _ => None,
    }
}

pub fn name_of(function: &ast::Function) -> Option<String> {
    let [ast::ObjectNamePart::Identifier(name)] = function.name.0.as_slice() else { return None };
    Some(names::identifier(name))
}

pub fn arguments(function: &mut ast::Function) -> Vec<&mut Expr> {
    let ast::FunctionArguments::List(list) = &mut function.args else { return Vec::new() };
    let values = list.args.iter_mut().filter_map(|arg| match arg {
        ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(value)) => Some(value),
        _ => None,
    });
    values.collect()
}

pub fn timestamp() -> ast::DataType {
    ast::DataType::Timestamp(None, ast::TimezoneInfo::None)
}

pub fn text(value: &str) -> Expr {
    Expr::value(ast::Value::SingleQuotedString(value.to_owned()))
}

pub fn number(value: impl ToString) -> Expr {
    Expr::value(ast::Value::Number(value.to_string(), false))
}

/// The text of a quoted literal.
pub fn text_of(expr: &Expr) -> Option<String> {
    if let Expr::Value(value) = expr { value.clone().into_string() } else { None }
}

pub fn cast(value: Expr, data_type: ast::DataType) -> Expr {
    Expr::Cast { kind: ast::CastKind::Cast, expr: Box::new(value), data_type, format: None }
}

pub fn binary(left: Expr, op: ast::BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp { left: Box::new(left), op, right: Box::new(right) }
}

pub fn negated_if(negated: bool, test: Expr) -> Expr {
    if negated { Expr::UnaryOp { op: ast::UnaryOperator::Not, expr: Box::new(test) } } else { test }
}

pub fn take(expr: &mut ast::Expr) -> ast::Expr {
    std::mem::replace(expr, ast::Expr::value(ast::Value::Null))
}

pub fn labelled(expr: &mut Expr, label: &str) -> Expr {
    call(LABELLED, vec![take(expr), text(label)])
}

pub fn argument(value: ast::Expr) -> ast::FunctionArg {
    ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(value))
}

pub fn call(name: &str, args: Vec<ast::Expr>) -> ast::Expr {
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

pub fn has_subquery(tree: &impl ast::Visit) -> bool {
    let found = ast::visit_expressions(tree, |part| match part {
        Expr::Subquery(_) | Expr::Exists { .. } | Expr::InSubquery { .. } => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    });
    found.is_break()
}

/// Whether it calls a function such as `random()`. Users' functions count once they are respelled.
pub fn draws(tree: &impl ast::Visit) -> bool {
    let is_volatile = |call: &ast::Function| {
        let known = name_of(call).and_then(|name| LIBRARY.scalars.get(&name));
        known.is_some_and(|known| known.signature().volatility == Volatility::Volatile)
    };
    let found = ast::visit_expressions(tree, |part| match part {
        Expr::Function(call) if is_volatile(call) => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    });
    found.is_break()
}
