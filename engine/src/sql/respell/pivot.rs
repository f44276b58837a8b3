//! PIVOT as a GROUP BY with filtered aggregates, and UNPIVOT as a join with the columns' names.

use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, Expr, ExprWithAlias, SelectItem, TableFactor,
};

use super::aggregates::is_aggregate;
use super::scopes::Names;
use crate::sql::names::identifier;
use crate::sql::parse;
use crate::sql::semantics::builtins::ALL_OF;
use crate::sql::syntax::{
    alias, binary, call, derived, for_each_own, number, quoted, select_from, text, text_of,
};
use crate::{Error, Result};

pub fn spell_out(names: Names, factor: &mut TableFactor) -> Result<()> {
    let (query, alias) = match factor {
        TableFactor::Pivot {
            table,
            aggregate_functions,
            value_column,
            value_source: ast::PivotValueSource::List(values),
            default_on_null: None,
            alias,
        } if value_column.len() == 1 => {
            (pivot(names, table, aggregate_functions, &value_column[0], values)?, alias)
        }
        TableFactor::Unpivot {
            table,
            value: Expr::Identifier(value),
            name,
            columns,
            null_inclusion,
            alias,
        } => {
            let mut query = unpivot(names, table, [name, value], columns)?;
            if *null_inclusion != Some(ast::NullInclusion::IncludeNulls) {
                let has_value = Expr::IsNotNull(Box::new(Expr::Identifier(value.clone())));
                query = select_from(derived(query, None), |all| all.selection = Some(has_value))?;
            }
            (query, alias)
        }
        TableFactor::Pivot { .. } | TableFactor::Unpivot { .. } => {
            return Err(Error::unsupported(
                "PIVOT or UNPIVOT over several columns, with a default, or without a list,",
            ));
        }
        _ => return Ok(()),
    };
    *factor = derived(query, alias.take());
    Ok(())
}

/// The columns of `table` that `used` does not name.
fn other_columns(names: Names, table: &mut TableFactor, mut used: Vec<Expr>) -> Result<Vec<Expr>> {
    let mut columns = names.columns_of(table)?;
    for_each_own(&mut used, |part| {
        columns.retain(|column| column_name(part).is_none_or(|name| name != column.name));
    });
    Ok(columns.into_iter().map(|column| column.value).collect())
}

fn column_name(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Identifier(name) => Some(identifier(name)),
        Expr::CompoundIdentifier(path) => path.last().map(identifier),
        _ => None,
    }
}

fn pivot(
    names: Names,
    table: &mut TableFactor,
    aggregates: &[ExprWithAlias],
    key: &Expr,
    values: &[ExprWithAlias],
) -> Result<Box<ast::Query>> {
    let used = aggregates.iter().map(|aggregate| &aggregate.expr).chain([key]).cloned().collect();
    let groups = other_columns(names, table, used)?;
    let mut items: Vec<_> = groups.iter().cloned().map(SelectItem::UnnamedExpr).collect();
    for listed in values {
        // SQream lists texts as if they were names.
        let (value, name) = match &listed.expr {
            Expr::Identifier(word) => (text(&word.value), identifier(word)),
            Expr::TypedString(typed) if let Some(name) = typed.value.clone().into_string() => {
                (listed.expr.clone(), name)
            }
            other => (other.clone(), text_of(other).unwrap_or_else(|| other.to_string())),
        };
        let name = listed.alias.as_ref().map_or(name, identifier);
        for (position, aggregate) in aggregates.iter().enumerate() {
            let mut expr = aggregate.expr.clone();
            let (true, Expr::Function(function)) = (is_aggregate(&expr), &mut expr) else {
                return Err(Error::invalid(format!("PIVOT takes aggregates, and {expr} is none")));
            };
            let is_value = binary(key.clone(), BinaryOperator::Eq, value.clone());
            let tests = [is_value].into_iter().chain(function.filter.take().map(|own| *own));
            function.filter = Some(Box::new(call(ALL_OF, tests.collect())));
            let name = match (&aggregate.alias, aggregates.len()) {
                (_, 1) => name.clone(),
                (Some(own), _) => format!("{name}_{}", identifier(own)),
                (None, _) => format!("{name}_{}", position + 1),
            };
            items.push(SelectItem::ExprWithAlias { expr, alias: quoted(&name) });
        }
    }
    select_from(table.clone(), |select| {
        select.projection = items;
        select.group_by = ast::GroupByExpr::Expressions(groups, Vec::new());
    })
}

fn unpivot(
    names: Names,
    table: &mut TableFactor,
    [name, value]: [&ast::Ident; 2],
    columns: &[ExprWithAlias],
) -> Result<Box<ast::Query>> {
    let used = columns.iter().map(|column| column.expr.clone()).collect();
    let others = other_columns(names, table, used)?;
    let (mut labels, mut choices) = (Vec::new(), Vec::new());
    for (position, column) in columns.iter().enumerate() {
        let label = column.alias.as_ref().map(identifier).or_else(|| column_name(&column.expr));
        let label = label.ok_or_else(|| Error::invalid("UNPIVOT takes a list of columns"))?;
        labels.extend([number(position), text(&label)]);
        choices.extend([number(position), column.expr.clone()]);
    }
    let position = quoted("\0position");
    let choose = |pairs: Vec<Expr>, alias: &ast::Ident| SelectItem::ExprWithAlias {
        expr: call("decode", [vec![Expr::Identifier(position.clone())], pairs].concat()),
        alias: alias.clone(),
    };
    let chosen = [choose(labels, name), choose(choices, value)];
    let positions =
        parse::query(&format!("SELECT * FROM generate_series(0, {} - 1)", columns.len()))?;
    let relation = derived(positions, Some(alias(position.clone(), [position.clone()])));
    select_from(table.clone(), |select| {
        select.projection = others.into_iter().map(SelectItem::UnnamedExpr).chain(chosen).collect();
        select.from.push(ast::TableWithJoins { relation, joins: Vec::new() });
    })
}
