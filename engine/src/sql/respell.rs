//! Changes to a syntax tree before DataFusion binds it: SQream's spellings, users' functions,
//! and what DataFusion would refuse or misread as written.

use std::ops::ControlFlow;

use datafusion::logical_expr::Volatility;
use datafusion::sql::sqlparser::ast::{self, Expr, VisitMut, VisitorMut};

use super::scopes::Names;
use super::semantics::builtins::{BIT_NOT, LABELLED, NEGATIVE};
use super::semantics::calendar::Unit;
use super::{Binder, definitions, names, parse};
use crate::borrowed::library::LIBRARY;
use crate::{Error, Result};

pub fn respell(binder: Binder, tree: &mut impl VisitMut) -> Result<()> {
    tree.visit(&mut Respell { binder, ctes: Vec::new(), withs: Vec::new() })
        .break_value()
        .map_or(Ok(()), Err)
}

struct Respell<'a> {
    binder: Binder<'a>,
    /// Those in sight, already respelled.
    ctes: Vec<ast::Cte>,
    /// Each enclosing query's WITH, held back from the visit.
    withs: Vec<Option<ast::With>>,
}

fn or_stop(result: Result<()>) -> ControlFlow<Error> {
    result.err().map_or(ControlFlow::Continue(()), ControlFlow::Break)
}

impl VisitorMut for Respell<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<Error> {
        or_stop(check_volatile_ctes(query))?;
        names::imply_aliases(&mut query.body);
        let mut with = query.with.take();
        for cte in with.iter_mut().flat_map(|with| &mut with.cte_tables) {
            cte.visit(self)?;
            self.ctes.push(cte.clone());
        }
        self.withs.push(with);
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<Error> {
        let names = Names { binder: self.binder, ctes: &self.ctes };
        or_stop(merge_columns(names, &mut query.body, query.order_by.as_mut()))?;
        or_stop(spell_limit(query).and_then(|()| names.order_by_inputs(query)))?;
        query.with = self.withs.pop().flatten();
        self.ctes.truncate(
            self.ctes.len() - query.with.as_ref().map_or(0, |with| with.cte_tables.len()),
        );
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut ast::TableFactor) -> ControlFlow<Error> {
        match factor {
            ast::TableFactor::Table { sample: Some(_), .. }
            | ast::TableFactor::Derived { sample: Some(_), .. } => {
                return ControlFlow::Break(Error::unsupported("TABLESAMPLE"));
            }
            ast::TableFactor::Table { with_ordinality: true, .. } => {
                return ControlFlow::Break(Error::unsupported("WITH ORDINALITY"));
            }
            // The alias of a function with one column names that column too.
            ast::TableFactor::Table { name, args: Some(_), alias: Some(alias), .. }
                if alias.columns.is_empty()
                    && name.to_string().eq_ignore_ascii_case("generate_series") =>
            {
                alias
                    .columns
                    .push(ast::TableAliasColumnDef { name: alias.name.clone(), data_type: None });
            }
            _ => {}
        }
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
            *args = Some(ast::TableFunctionArgs {
                args: vec![argument(text(&path.value))],
                settings: None,
            });
            *name = ast::Ident::new("read_parquet").into();
        }
        ControlFlow::Continue(())
    }

    /// A utility that returns a table is called as if it were a value.
    fn pre_visit_select(&mut self, select: &mut ast::Select) -> ControlFlow<Error> {
        spell_positions(select);
        if let Some((name, args)) = lone_call(select)
            && ["show_node_info", "list_saved_queries", "show_saved_query"].contains(&name.as_str())
        {
            let (name, args) =
                (ast::Ident::new(name).into(), args.into_iter().map(argument).collect());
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

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        or_stop(
            self.respelled(expr)
                .map(|changed| changed.into_iter().for_each(|changed| *expr = changed)),
        )
    }
}

impl Respell<'_> {
    fn respelled(&self, expr: &mut Expr) -> Result<Option<Expr>> {
        use ast::UnaryOperator::{BitwiseNot, Minus, Not};
        Ok(Some(match expr {
            Expr::Interval(interval)
                if interval.leading_field.is_none() && interval.value.to_string().contains(':') =>
            {
                cast(
                    take(&mut interval.value),
                    ast::DataType::Interval { fields: None, precision: None },
                )
            }
            Expr::IsNull(row) | Expr::IsNotNull(row) if matches!(**row, Expr::Tuple(_)) => {
                return Err(Error::unsupported("IS NULL of a row"));
            }
            // DataFusion tells aggregates and keys apart by names that leave casts out.
            Expr::Cast {
                kind: ast::CastKind::Cast | ast::CastKind::DoubleColon,
                data_type,
                ..
            } => {
                let label = data_type.to_string();
                labelled(expr, &label)
            }
            Expr::Collate { .. } => return Err(Error::unsupported("COLLATE")),
            Expr::Interval(interval) => {
                // In `INTERVAL '90' DAY (3)` the 3 only allows digits that we take anyway.
                interval.leading_precision = None;
                return Ok(None);
            }
            // DataFusion will not negate a TINYINT or a rank, which it holds unsigned.
            Expr::UnaryOp { op: Minus, expr: operand }
                if !matches!(**operand, Expr::Value(_) | Expr::Interval(_)) =>
            {
                call(NEGATIVE, vec![take(operand)])
            }
            Expr::UnaryOp { op: BitwiseNot, expr: operand } => call(BIT_NOT, vec![take(operand)]),
            Expr::RLike { negated, expr: subject, pattern, .. } => {
                let test = call("regexp_like", vec![take(subject), take(pattern), text("s")]);
                if *negated { Expr::UnaryOp { op: Not, expr: Box::new(test) } } else { test }
            }
            Expr::Identifier(word)
                if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("sysdate") =>
            {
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
        if let ast::FunctionArguments::List(list) = &function.args
            && list.args.iter().any(|arg| {
                matches!(arg, ast::FunctionArg::Unnamed(ast::FunctionArgExpr::QualifiedWildcard(_)))
            })
        {
            return Err(Error::unsupported(format!("{function} (name one of its columns)")));
        }
        // Those names leave parentheses out too.
        if function.over.is_none() && LIBRARY.aggregates.contains_key(&name) {
            let _ = ast::visit_expressions_mut(function, |part| {
                if let Expr::Nested(inner) = part {
                    *part = labelled(inner, "");
                }
                ControlFlow::<()>::Continue(())
            });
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
                let id = self
                    .binder
                    .last_statement_id
                    .map_or(ast::Value::Null, |id| ast::Value::Number(id.to_string(), false));
                Some(cast(Expr::value(id), ast::DataType::BigInt(None)))
            }
            ("iscastable", [attempt]) if let Expr::Cast { expr: value, .. } = &**attempt => {
                Some(call("iscastable", vec![(**value).clone(), (**attempt).clone()]))
            }
            (_, args) => definitions::expand_function(self.binder, &name, args)?,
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
    ["getdate", "last_statement_id"].contains(&name)
        || SYNONYMS.iter().any(|(known, _)| *known == name)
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

fn merge_columns(
    names: Names,
    set: &mut ast::SetExpr,
    order: Option<&mut ast::OrderBy>,
) -> Result<()> {
    match set {
        ast::SetExpr::Select(select) => {
            names.merge_columns(select, order).map(|()| names.having_inputs(select))
        }
        ast::SetExpr::SetOperation { left, right, .. } => {
            merge_columns(names, left, None).and_then(|()| merge_columns(names, right, None))
        }
        _ => Ok(()),
    }
}

/// A CTE is computed for each mention of it, unless the optimiser can share it.
fn check_volatile_ctes(query: &ast::Query) -> Result<()> {
    let find_draw = |part: &Expr| match part {
        Expr::Function(call)
            if name_of(call)
                .and_then(|name| LIBRARY.scalars.get(&name))
                .is_some_and(|known| known.signature().volatility == Volatility::Volatile) =>
        {
            ControlFlow::Break(())
        }
        _ => ControlFlow::Continue(()),
    };
    let mut volatile: Vec<String> = Vec::new();
    for cte in query.with.iter().flat_map(|with| &with.cte_tables) {
        let name = names::identifier(&cte.alias.name);
        if ast::visit_expressions(cte, find_draw).is_break()
            || volatile.iter().any(|known| mentions(cte, known) > 0)
        {
            if mentions(query, &name) > 1 {
                return Err(Error::unsupported(format!(
                    "reading \"{name}\", which draws random values, twice"
                )));
            }
            volatile.push(name);
        }
    }
    Ok(())
}

fn mentions(tree: &impl ast::Visit, table: &str) -> usize {
    let mut count = 0;
    let _ = ast::visit_relations(tree, |name| {
        count += usize::from(definitions::simple_name(name).is_ok_and(|name| name == table));
        ControlFlow::<()>::Continue(())
    });
    count
}

/// `FETCH FIRST` and `SELECT TOP` mean LIMIT. In a set operation TOP binds to its own SELECT.
fn spell_limit(query: &mut ast::Query) -> Result<()> {
    if let Some(fetch) = query.fetch.take_if(|fetch| !fetch.with_ties && !fetch.percent) {
        let limit = fetch.quantity.or(Some(Expr::value(ast::Value::Number("1".to_owned(), false))));
        let offset = match query.limit_clause.take() {
            Some(ast::LimitClause::LimitOffset { limit: None, offset, .. }) => offset,
            Some(_) => return Err(Error::invalid("a query takes LIMIT or FETCH, not both")),
            None => None,
        };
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
                ast::TopQuantity::Constant(rows) => {
                    Expr::value(ast::Value::Number(rows.to_string(), false))
                }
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
            let mut own = parse::query("SELECT 1")?;
            std::mem::swap(&mut *own.body, set);
            spell_limit(&mut own)?;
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
        (
            [
                UnnamedExpr(Expr::Function(call))
                | ExprWithAlias { expr: Expr::Function(call), .. },
            ],
            [],
        ) => Some((name_of(call)?, arguments(&mut call.clone()).into_iter().map(take).collect())),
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

fn labelled(expr: &mut Expr, label: &str) -> Expr {
    call(LABELLED, vec![take(expr), text(label)])
}

fn argument(value: ast::Expr) -> ast::FunctionArg {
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
