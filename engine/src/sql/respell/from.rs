//! The sources of rows: files, series, arrays, VALUES and utilities.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{self, Expr, FunctionArg, FunctionArgExpr, TableFactor};

use super::Respell;
use crate::sql::semantics::builtins::UNTYPED;
use crate::sql::syntax::{alias, argument, call, fill, lone_call, quoted, take, text_of};
use crate::sql::{definitions, foreign, names, parameters, parse, postgres, watching};
use crate::{Error, Result};

/// A chain of CTEs that each read the last twice doubles at every link.
const MAX_SOURCES: usize = 10_000;

impl Respell<'_> {
    fn count_source(&mut self, factor: &TableFactor) -> Result<()> {
        self.sources += 1;
        if let TableFactor::Table { name, args: None, .. } = factor
            && let Some(cte) =
                definitions::simple_name(name).ok().and_then(|name| self.find_cte(&name))
        {
            self.sources += self.cte_sizes[cte];
        }
        if self.sources > MAX_SOURCES {
            let what = "the number of tables, with a CTE's counted at each mention,";
            return Err(Error::PastLimit { what, limit: MAX_SOURCES });
        }
        Ok(())
    }

    pub(super) fn source(&mut self, factor: &mut TableFactor) -> Result<()> {
        self.count_source(factor)?;
        postgres::respell_source(factor)?;
        let is_series = |name: &ast::ObjectName| name.to_string().eq_ignore_ascii_case(SERIES);
        match factor {
            TableFactor::Table { sample: Some(_), .. }
            | TableFactor::Derived { sample: Some(_), .. } => {
                return Err(Error::unsupported("TABLESAMPLE"));
            }
            TableFactor::Table {
                name,
                args: Some(ast::TableFunctionArgs { args, .. }),
                alias,
                with_ordinality,
                ..
            }
            | TableFactor::Function { name, args, alias, with_ordinality, .. }
                if is_series(name) =>
            {
                let alias = function_alias(alias, SERIES);
                let ends: Vec<Expr> = args.iter().filter_map(value_of).collect();
                if *with_ordinality || !ends.iter().all(is_whole_constant) {
                    let list = call("series_list", ends);
                    *factor = unnested(vec![list], *with_ordinality, alias.clone())?;
                }
            }
            TableFactor::UNNEST {
                array_exprs, alias, with_offset: false, with_ordinality, ..
            } => {
                let (lists, alias) = (array_exprs.clone(), function_alias(alias, "unnest"));
                *factor = unnested(lists, *with_ordinality, alias.clone())?;
            }
            TableFactor::Table { with_ordinality: true, name, .. } => {
                return Err(Error::unsupported(format!("{name} WITH ORDINALITY")));
            }
            TableFactor::Table { name, args: args @ None, alias: own, .. } => {
                if let [ast::ObjectNamePart::Identifier(path)] = name.0.as_slice()
                    && path.quote_style == Some('\'')
                {
                    // Two files in one FROM need different names, so each is called by its path.
                    own.get_or_insert_with(|| alias(quoted(&path.value), []));
                    let path =
                        foreign::path_arguments(&path.value).into_iter().map(argument).collect();
                    *args = Some(ast::TableFunctionArgs { args: path, settings: None });
                    *name = ast::Ident::new(foreign::READ_FILES).into();
                } else if let Ok(written) = definitions::simple_name(name)
                    && let Some(cte) = self.find_cte(&written).map(|at| &self.ctes[at].alias.name)
                    && names::identifier(cte) != written
                {
                    own.get_or_insert_with(|| alias(quoted(&written), []));
                    *name = cte.clone().into();
                }
            }
            TableFactor::Table { name, args: Some(args), alias: own, .. } => {
                if let Ok(function) = definitions::simple_name(name)
                    && let Some(pairs) = foreign::call_arguments(&function, &args.args)?
                {
                    own.get_or_insert_with(|| alias(quoted(&function), []));
                    args.args = pairs.into_iter().map(argument).collect();
                    *name = ast::Ident::new(foreign::READ_FILES).into();
                }
            }
            TableFactor::Derived { alias: own, .. }
            | TableFactor::Pivot { alias: own, .. }
            | TableFactor::Unpivot { alias: own, .. } => {
                self.made_aliases += 1;
                let name = quoted(&names::apart("subquery", self.made_aliases));
                own.get_or_insert_with(|| alias(name, []));
            }
            TableFactor::Function { .. } | TableFactor::NestedJoin { .. } => {}
            other => return Err(Error::unsupported(format!("FROM {other}"))),
        }
        Ok(())
    }
}

const SERIES: &str = "generate_series";

/// The alias of a function names its first column too.
fn function_alias<'a>(
    written: &'a mut Option<ast::TableAlias>,
    function: &str,
) -> &'a ast::TableAlias {
    let written = written.get_or_insert_with(|| alias(quoted(function), []));
    if written.columns.is_empty() {
        *written = alias(written.name.clone(), [written.name.clone()]);
    }
    written
}

fn value_of(arg: &FunctionArg) -> Option<Expr> {
    if let FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) = arg {
        Some(value.clone())
    } else {
        None
    }
}

/// A series between such ends is streamed. Any other is made as an array.
fn is_whole_constant(end: &Expr) -> bool {
    let other = ast::visit_expressions(end, |part| match part {
        Expr::Value(value) if value.to_string().parse::<u64>().is_ok() => ControlFlow::Continue(()),
        _ if text_of(part).is_some_and(|it| parameters::may_be_whole(&it)) => {
            ControlFlow::Continue(())
        }
        Expr::Cast { data_type, .. } if data_type.to_string().contains("INT") => {
            ControlFlow::Continue(())
        }
        Expr::UnaryOp { .. } | Expr::BinaryOp { .. } | Expr::Nested(_) => ControlFlow::Continue(()),
        _ => ControlFlow::Break(()),
    });
    other.is_continue()
}

/// `LATERAL (SELECT unnest(list), ...)`.
fn unnested(
    mut lists: Vec<Expr>,
    is_numbered: bool,
    alias: ast::TableAlias,
) -> Result<TableFactor> {
    let mut names = vec!["unnest"; lists.len()];
    if is_numbered {
        let lengths = lists.iter().map(|list| call("cardinality", vec![list.clone()]));
        let longest = call("greatest", lengths.collect());
        lists.push(fill("series_list(CAST(1 AS BIGINT), $1)", &[longest])?);
        names.push("ordinality");
    }
    let item = |(list, name)| ast::SelectItem::ExprWithAlias {
        expr: call("unnest", vec![list]),
        alias: quoted(name),
    };
    let mut subquery = parse::query("SELECT 1")?;
    if let ast::SetExpr::Select(select) = subquery.body.as_mut() {
        select.projection = lists.into_iter().zip(names).map(item).collect();
    }
    Ok(TableFactor::Derived { lateral: true, subquery, alias: Some(alias), sample: None })
}

/// DataFusion shows a LATERAL subquery only the relations that it is joined to, so those that
/// a comma parts it from become its joins too.
pub fn join_before_lateral(select: &mut ast::Select) {
    use ast::JoinOperator::{CrossJoin, Inner, Join, Left, LeftOuter};
    let is_lateral =
        |factor: &TableFactor| matches!(factor, TableFactor::Derived { lateral: true, .. });
    let has_lateral = |tables: &ast::TableWithJoins| {
        let mut joined = tables.joins.iter().map(|join| &join.relation);
        !tables.joins.is_empty() && (is_lateral(&tables.relation) || joined.any(is_lateral))
    };
    let Some(last @ 1..) = select.from.iter().rposition(has_lateral) else { return };
    let keeps_left = |join: &ast::Join| {
        matches!(join.join_operator, CrossJoin(_) | Inner(_) | Join(_) | Left(_) | LeftOuter(_))
    };
    if !select.from[1..=last].iter().flat_map(|tables| &tables.joins).all(keeps_left) {
        return;
    }
    for ast::TableWithJoins { relation, joins } in select.from.drain(1..=last).collect::<Vec<_>>() {
        let join_operator = CrossJoin(ast::JoinConstraint::None);
        select.from[0].joins.push(ast::Join { relation, global: false, join_operator });
        select.from[0].joins.extend(joins);
    }
}

/// A utility that returns a table is called as if it were a value.
pub fn read_utility(select: &mut ast::Select) {
    if let Some((name, args)) = lone_call(select)
        && (watching::REPORTS.contains(&name.as_str())
            || ["show_conf", "list_saved_queries", "show_saved_query"].contains(&name.as_str()))
    {
        let relation = TableFactor::Function {
            lateral: false,
            name: ast::Ident::new(name).into(),
            args: args.into_iter().map(argument).collect(),
            with_ordinality: false,
            alias: None,
        };
        select.from = vec![ast::TableWithJoins { relation, joins: Vec::new() }];
        select.projection = vec![ast::SelectItem::Wildcard(Default::default())];
    }
}

/// DataFusion would cast each column of VALUES to a type of its own choosing, so it is shown the
/// type of only one value in each.
pub fn leave_values_untyped(set: &mut ast::SetExpr) {
    let rows = match set {
        ast::SetExpr::Values(values) => &mut values.rows,
        ast::SetExpr::SetOperation { left, right, .. } => {
            leave_values_untyped(left);
            return leave_values_untyped(right);
        }
        _ => return,
    };
    for position in 0..rows.first().map_or(0, |row| row.len()) {
        let is_null =
            |value: &Expr| matches!(value, Expr::Value(own) if own.value == ast::Value::Null);
        let values = rows.iter_mut().filter_map(|row| row.content.get_mut(position));
        let values: Vec<&mut Expr> = values.filter(|value| !is_null(value)).collect();
        let Some(typed) = values.iter().position(|value| text_of(value).is_none()) else {
            continue;
        };
        for (_, value) in values.into_iter().enumerate().filter(|(row, _)| *row != typed) {
            *value = call(UNTYPED, vec![take(value)]);
        }
    }
}
