//! Changes to a query's syntax tree, for what DataFusion would refuse or misread as written.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{self, VisitMut, VisitorMut};

use super::{intrinsics, names};

pub fn respell(query: &mut ast::Query) {
    let _ = query.visit(&mut Respell);
}

struct Respell;

impl VisitorMut for Respell {
    type Break = ();

    fn pre_visit_table_factor(&mut self, factor: &mut ast::TableFactor) -> ControlFlow<()> {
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
            let path = ast::Expr::value(ast::Value::SingleQuotedString(path.value.clone()));
            *args = Some(ast::TableFunctionArgs { args: vec![argument(path)], settings: None });
            *name = ast::Ident::new("read_parquet").into();
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<()> {
        match expr {
            // In `INTERVAL '90' DAY (3)` the 3 only allows digits that we take anyway.
            ast::Expr::Interval(interval) => interval.leading_precision = None,
            // DataFusion will not negate a TINYINT or a rank, which it holds unsigned.
            ast::Expr::UnaryOp { op: ast::UnaryOperator::Minus, expr: operand }
                if !matches!(**operand, ast::Expr::Value(_) | ast::Expr::Interval(_)) =>
            {
                *expr = call(intrinsics::NEGATIVE, vec![take(operand)]);
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut ast::Select) -> ControlFlow<()> {
        use ast::SelectItem::{ExprWithAlias, UnnamedExpr};
        if let ([UnnamedExpr(expr) | ExprWithAlias { expr, .. }], []) =
            (select.projection.as_slice(), select.from.as_slice())
            && let ast::Expr::Function(call) = expr
            && let [ast::ObjectNamePart::Identifier(name)] = call.name.0.as_slice()
            && names::identifier(name) == "show_node_info"
            && let ast::FunctionArguments::List(list) = &call.args
        {
            let (name, args) = (call.name.clone(), list.args.clone());
            let relation = ast::TableFactor::Function {
                lateral: false,
                name,
                args,
                with_ordinality: false,
                alias: None,
            };
            select.from = vec![ast::TableWithJoins { relation, joins: Vec::new() }];
            select.projection = vec![ast::SelectItem::Wildcard(Default::default())];
        }
        ControlFlow::Continue(())
    }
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
