//! Name resolution that DataFusion gets wrong, settled in the syntax tree before it binds: the
//! merged columns of USING and NATURAL, and input columns in an ORDER BY expression.

use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::Column;
use datafusion::sql::sqlparser::ast::SelectItemQualifiedWildcardKind::ObjectName;
use datafusion::sql::sqlparser::ast::{
    self, Expr, JoinConstraint, JoinOperator, SelectItem, VisitMut,
};

use crate::sql::names::{apart, identifier};
use crate::sql::syntax::{
    binary, call, derived, enclose, for_each_own, has_subquery, quoted, select_all,
};
use crate::sql::{Binder, definitions, parse};
use crate::{Error, Result};

/// What a query's FROM can name.
#[derive(Clone, Copy)]
pub struct Names<'a> {
    pub binder: Binder<'a>,
    pub ctes: &'a [ast::Cte],
}

/// A column of a FROM clause, and an expression that names it without doubt.
#[derive(Clone)]
pub struct Visible {
    pub name: String,
    pub value: Expr,
    pub is_struct: bool,
    is_merged: bool,
}

fn constraint(operator: &mut JoinOperator) -> Option<&mut JoinConstraint> {
    use JoinOperator::{FullOuter, Inner, Join, Left, LeftOuter, Right, RightOuter};
    match operator {
        Join(on) | Inner(on) | Left(on) | LeftOuter(on) | Right(on) | RightOuter(on)
        | FullOuter(on) => Some(on),
        _ => None,
    }
}

fn merges(tables: &mut ast::TableWithJoins) -> bool {
    let nests = |factor: &mut ast::TableFactor| match factor {
        ast::TableFactor::NestedJoin { table_with_joins, .. } => merges(table_with_joins),
        _ => false,
    };
    nests(&mut tables.relation)
        || tables.joins.iter_mut().any(|join| {
            matches!(
                constraint(&mut join.join_operator),
                Some(JoinConstraint::Using(_) | JoinConstraint::Natural)
            ) || nests(&mut join.relation)
        })
}

/// Leaves each table of a join all of its own columns.
fn forget_merging(tables: &mut ast::TableWithJoins) {
    let mut factors = vec![&mut tables.relation];
    for join in &mut tables.joins {
        constraint(&mut join.join_operator).into_iter().for_each(|on| *on = JoinConstraint::None);
        factors.push(&mut join.relation);
    }
    for factor in factors {
        if let ast::TableFactor::NestedJoin { table_with_joins, .. } = factor {
            forget_merging(table_with_joins);
        }
    }
}

impl Names<'_> {
    /// Settles the names of each SELECT in a query's body.
    pub fn settle(self, set: &mut ast::SetExpr, order: Option<&mut ast::OrderBy>) -> Result<()> {
        match set {
            ast::SetExpr::Select(select) => {
                super::from::join_before_lateral(select);
                self.spell_repeated_wildcards(select)?;
                self.merge_columns(select, order)?;
                select.from.iter_mut().for_each(crate::sql::hints::mark_joins);
                self.having_inputs(select);
                super::aggregates::lend_to_subqueries(self, select);
                Ok(())
            }
            ast::SetExpr::SetOperation { left, right, .. } => {
                self.settle(left, None).and_then(|()| self.settle(right, None))
            }
            _ => Ok(()),
        }
    }

    /// DataFusion takes a column only once, so each `*` that repeats some is spelled out, with
    /// names that differ.
    fn spell_repeated_wildcards(self, select: &mut ast::Select) -> Result<()> {
        // For each wildcard, what it is of. That of a bare one is empty.
        let (mut seen, mut items) = (Vec::<Vec<String>>::new(), Vec::new());
        for item in std::mem::take(&mut select.projection) {
            let table: Vec<String> = match &item {
                SelectItem::Wildcard(options) if options.to_string().is_empty() => Vec::new(),
                SelectItem::QualifiedWildcard(ObjectName(name), options)
                    if options.to_string().is_empty() =>
                {
                    name.0.iter().filter_map(|part| part.as_ident()).map(identifier).collect()
                }
                _ => {
                    items.push(item);
                    continue;
                }
            };
            let repeats = seen.iter().any(|own| own.ends_with(&table) || table.ends_with(own));
            let is_of_table = |column: &Visible| match &column.value {
                Expr::CompoundIdentifier(parts) => parts[..parts.len() - 1]
                    .iter()
                    .map(identifier)
                    .collect::<Vec<_>>()
                    .ends_with(&table),
                _ => table.is_empty(),
            };
            let mut columns = Vec::new();
            if repeats {
                let mut probe = select.clone();
                if !table.is_empty() {
                    probe.from.iter_mut().for_each(forget_merging);
                }
                columns = self.visible_in(&mut probe)?;
                columns.retain(is_of_table);
            }
            items.extend(columns.is_empty().then_some(item));
            for Visible { name, value, .. } in columns {
                let alias = quoted(&apart(&name, format_args!("*{}", items.len())));
                items.push(SelectItem::ExprWithAlias { expr: value, alias });
            }
            seen.push(table);
        }
        select.projection = items;
        Ok(())
    }

    /// Turns USING and NATURAL into ON, and spells out every mention of a merged column.
    fn merge_columns(
        self,
        select: &mut ast::Select,
        order: Option<&mut ast::OrderBy>,
    ) -> Result<()> {
        if !select.from.iter_mut().any(merges) {
            return Ok(());
        }
        let columns = self.visible_in(select)?;
        let mut items = Vec::new();
        for item in std::mem::take(&mut select.projection) {
            match item {
                SelectItem::Wildcard(options) if !options.to_string().is_empty() => {
                    return Err(Error::unsupported("* with options, over USING or NATURAL,"));
                }
                SelectItem::Wildcard(_) => items.extend(columns.iter().map(as_item)),
                SelectItem::UnnamedExpr(name) if let Some(column) = merged(&columns, &name) => {
                    items.push(as_item(column))
                }
                other => items.push(other),
            }
        }
        select.projection = items;
        spell_out(select, &columns);
        for key in order_keys(order) {
            if !is_output(select, key) {
                spell_out(key, &columns);
            }
        }
        Ok(())
    }

    pub fn visible_in(self, select: &mut ast::Select) -> Result<Vec<Visible>> {
        let each: Vec<_> =
            select.from.iter_mut().map(|tables| self.joined(tables)).collect::<Result<_>>()?;
        Ok(each.concat())
    }

    fn joined(self, tables: &mut ast::TableWithJoins) -> Result<Vec<Visible>> {
        let mut left = self.columns_of(&mut tables.relation)?;
        for join in &mut tables.joins {
            let mut right = self.columns_of(&mut join.relation)?;
            let kind = join.join_operator.clone();
            let Some(on) = constraint(&mut join.join_operator) else {
                left.extend(right);
                continue;
            };
            let names: Vec<String> = match on {
                JoinConstraint::Using(names) => {
                    names.iter().map(definitions::simple_name).collect::<Result<_>>()?
                }
                JoinConstraint::Natural => {
                    let is_shared = |name: &String| right.iter().any(|column| column.name == *name);
                    left.iter().map(|column| column.name.clone()).filter(is_shared).collect()
                }
                _ => {
                    left.extend(right);
                    spell_out(on, &left);
                    continue;
                }
            };
            let (mut merged, mut condition) = (Vec::new(), Expr::value(ast::Value::Boolean(true)));
            for name in names {
                let (ours, theirs) =
                    (take_column(&mut left, &name)?, take_column(&mut right, &name)?);
                condition = binary(
                    condition,
                    ast::BinaryOperator::And,
                    binary(ours.clone(), ast::BinaryOperator::Eq, theirs.clone()),
                );
                let value = match kind {
                    JoinOperator::Right(_) | JoinOperator::RightOuter(_) => theirs,
                    JoinOperator::FullOuter(_) => call("coalesce", vec![ours, theirs]),
                    _ => ours,
                };
                merged.push(Visible { name, value, is_struct: false, is_merged: true });
            }
            *on = JoinConstraint::On(condition);
            left = [merged, left, right].concat();
        }
        Ok(left)
    }

    /// Binds the relation alone, to learn its columns.
    pub fn columns_of(self, factor: &mut ast::TableFactor) -> Result<Vec<Visible>> {
        match factor {
            ast::TableFactor::NestedJoin { table_with_joins, alias: None } => {
                return self.joined(table_with_joins);
            }
            ast::TableFactor::NestedJoin { table_with_joins, .. }
                if merges(&mut table_with_joins.clone()) =>
            {
                return Err(Error::unsupported("an alias for a join with USING or NATURAL"));
            }
            _ => {}
        }
        let mut probe = select_all(factor.clone())?;
        if !self.ctes.is_empty() {
            probe.with = parse::query("WITH t AS (SELECT 1) SELECT 1")?.with;
            probe.with.iter_mut().for_each(|with| with.cte_tables = self.ctes.to_vec());
        }
        let plan = self
            .binder
            .with_planner(|planner| planner.sql_statement_to_plan(ast::Statement::Query(probe)))?;
        let visible = |(column, field): (Column, &FieldRef)| {
            let parts = column
                .relation
                .iter()
                .flat_map(|table| table.to_vec())
                .chain([column.name.clone()]);
            Visible {
                value: Expr::CompoundIdentifier(parts.map(|part| quoted(&part)).collect()),
                name: column.name,
                is_struct: field.data_type().is_nested(),
                is_merged: false,
            }
        };
        Ok(plan.schema().columns().into_iter().zip(plan.schema().fields()).map(visible).collect())
    }

    /// In HAVING too, a name that is both an input column and an alias means the column.
    fn having_inputs(self, select: &mut ast::Select) {
        let Some(mut having) = select.having.take() else { return };
        let mut inputs = None;
        for_each_name(&mut having, |name| {
            if is_alias(select, name) {
                let inputs = inputs.get_or_insert_with(|| {
                    self.visible_in(&mut select.clone()).unwrap_or_default()
                });
                if let Some(input) =
                    inputs.iter().find(|input| name_in(name).as_ref() == Some(&input.name))
                {
                    *name = input.value.clone();
                }
            }
        });
        select.having = Some(having);
    }

    /// In an ORDER BY expression a name means the input's column, where DataFusion would take an
    /// alias of that name. Such keys are computed as hidden items, where no alias is in sight.
    pub fn order_by_inputs(self, query: &mut ast::Query) -> Result<()> {
        let ast::SetExpr::Select(select) = query.body.as_mut() else { return Ok(()) };
        let mut keys = order_keys(query.order_by.as_mut());
        // With DISTINCT, DataFusion does not always see that a key is selected.
        for key in keys.iter_mut().filter(|key| select.distinct.is_some() && name_in(key).is_none())
        {
            let alias = select.projection.iter().find_map(|item| match item {
                SelectItem::ExprWithAlias { expr, alias } if expr == *key => Some(alias.clone()),
                _ => None,
            });
            if let Some(alias) = alias.filter(|_| !matches!(key, Expr::Value(_))) {
                **key = Expr::Identifier(alias);
            }
        }
        keys.retain(|key| !is_output(select, key) && !is_selected_column(select, key));
        let mut is_missed = false;
        for key in &mut keys {
            is_missed |= has_subquery(&**key);
            for_each_own(*key, |part| {
                if let Expr::CompoundIdentifier(path) = part {
                    is_missed |= is_alias(select, &Expr::Identifier(path[path.len() - 1].clone()));
                }
            });
        }
        let mut aliases = Vec::new();
        for key in &mut keys {
            for_each_name(*key, |name| {
                aliases.extend(is_alias(select, name).then(|| name.clone()))
            });
        }
        let hides_input = || {
            let inputs = self.visible_in(&mut select.clone()).unwrap_or_default();
            let is_hidden = |column: &Visible| {
                aliases.iter().any(|alias| name_in(alias).as_ref() == Some(&column.name))
            };
            inputs.iter().any(is_hidden)
        };
        // Nor would DataFusion keep a column that only a subquery reads, or that has an alias's name.
        let is_due = select.distinct.is_none() && is_missed || !aliases.is_empty() && hides_input();
        if !is_due || matches!(select.distinct, Some(ast::Distinct::On(_))) {
            return Ok(());
        }
        let mut hidden = Vec::new();
        for (position, key) in keys.into_iter().enumerate() {
            let alias = quoted(&format!("\0order{position}"));
            let expr = std::mem::replace(key, Expr::Identifier(alias.clone()));
            select.projection.push(SelectItem::ExprWithAlias { expr, alias: alias.clone() });
            hidden.push(alias);
        }
        query.body = select_all(derived(enclose(&mut query.body)?, None))?.body;
        if let ast::SetExpr::Select(outer) = query.body.as_mut() {
            let opt_except = Some(ast::ExceptSelectItem {
                first_element: hidden.remove(0),
                additional_elements: hidden,
            });
            outer.projection = vec![SelectItem::Wildcard(ast::WildcardAdditionalOptions {
                opt_except,
                ..Default::default()
            })];
        }
        Ok(())
    }
}

fn take_column(side: &mut Vec<Visible>, name: &str) -> Result<Expr> {
    let mut found: Vec<Visible> = side.extract_if(.., |column| column.name == name).collect();
    match (found.pop(), found.len()) {
        (Some(column), 0) => Ok(column.value),
        _ => Err(Error::invalid(format!(
            "a join on \"{name}\" needs exactly one column of that name on each side"
        ))),
    }
}

fn as_item(column: &Visible) -> SelectItem {
    match &column.value {
        Expr::CompoundIdentifier(_) => SelectItem::UnnamedExpr(column.value.clone()),
        computed => {
            SelectItem::ExprWithAlias { expr: computed.clone(), alias: quoted(&column.name) }
        }
    }
}

fn name_in(expr: &Expr) -> Option<String> {
    if let Expr::Identifier(word) = expr { Some(identifier(word)) } else { None }
}

fn merged<'a>(columns: &'a [Visible], expr: &Expr) -> Option<&'a Visible> {
    let name = name_in(expr)?;
    let mut named = columns.iter().filter(|column| column.name == name);
    named.next().filter(|column| column.is_merged && named.next().is_none())
}

fn spell_out(tree: &mut impl VisitMut, columns: &[Visible]) {
    for_each_name(tree, |name| {
        if let Some(column) = merged(columns, name) {
            *name = column.value.clone();
        }
    });
}

pub fn order_keys(order: Option<&mut ast::OrderBy>) -> Vec<&mut Expr> {
    match order.map(|order| &mut order.kind) {
        Some(ast::OrderByKind::Expressions(keys)) => {
            keys.iter_mut().map(|key| &mut key.expr).collect()
        }
        _ => Vec::new(),
    }
}

fn is_alias(select: &ast::Select, name: &Expr) -> bool {
    let has_name = |item: &SelectItem| matches!(item, SelectItem::ExprWithAlias { alias, .. } if Some(identifier(alias)) == name_in(name));
    select.projection.iter().any(has_name)
}

fn is_selected_column(select: &ast::Select, key: &Expr) -> bool {
    select.projection.iter().any(|item| match item {
        SelectItem::UnnamedExpr(Expr::CompoundIdentifier(path)) => {
            name_in(key).is_some() && path.last().map(identifier) == name_in(key)
        }
        _ => false,
    })
}

/// Whether an ORDER BY key is a position or an alias.
fn is_output(select: &ast::Select, key: &Expr) -> bool {
    matches!(key, Expr::Value(_)) || is_alias(select, key)
}

/// Visits each unqualified name, but not those of subqueries, which have their own scopes.
fn for_each_name(tree: &mut impl VisitMut, mut visit: impl FnMut(&mut Expr)) {
    for_each_own(tree, |part| {
        if let Expr::Identifier(_) = part {
            visit(part);
        }
    });
}
