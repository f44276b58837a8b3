//! The names of result columns, as PostgreSQL gives them.
//!
//! PostgreSQL lets two columns share a name and DataFusion does not, so a name is made unique
//! with a suffix for planning and shown without it.

use datafusion::sql::planner::IdentNormalizer;
use datafusion::sql::sqlparser::ast::{Expr, Ident, OrderByKind, Query, SelectItem, SetExpr};
use hashbrown::HashSet;

/// No identifier can hold this.
const SUFFIX_MARK: char = '\0';

pub fn identifier(ident: &Ident) -> String {
    IdentNormalizer::new(true).normalize(ident.clone())
}

pub fn shown(name: &str) -> String {
    name.split(SUFFIX_MARK).next().unwrap_or(name).to_owned()
}

/// A name that is [`shown`] as `name`, but differs from it.
pub fn apart(name: &str, suffix: impl std::fmt::Display) -> String {
    format!("{name}{SUFFIX_MARK}{suffix}")
}

/// ORDER BY can name a computed column of the result by its implied name.
pub fn imply_sorted_aliases(query: &mut Query) {
    let Some(OrderByKind::Expressions(keys)) = query.order_by.as_ref().map(|by| &by.kind) else {
        return;
    };
    if keys.iter().any(|key| matches!(key.expr, Expr::Identifier(_))) {
        imply_aliases(&mut query.body);
    }
}

pub fn label_columns(query: &mut Query) {
    label_set(&mut query.body);
}

/// Gives an inner query's computed columns the names by which the outer one can read them.
pub fn imply_aliases(set: &mut SetExpr) {
    let items = match set {
        SetExpr::Select(select) => &mut select.projection,
        SetExpr::SetOperation { left, .. } => return imply_aliases(left),
        _ => return,
    };
    let name = |item: &SelectItem| match item {
        SelectItem::ExprWithAlias { alias, .. } => Some(identifier(alias)),
        SelectItem::UnnamedExpr(expr) => Some(implied_name(expr)),
        _ => None,
    };
    // A wildcard may bring any name.
    let Some(names) = items.iter().map(name).collect::<Option<Vec<String>>>() else { return };
    for (item, name) in items.iter_mut().zip(&names) {
        if let SelectItem::UnnamedExpr(expr) = item
            && !matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_))
            && names.iter().filter(|other| *other == name).count() == 1
        {
            *item = SelectItem::ExprWithAlias {
                expr: expr.clone(),
                alias: Ident::with_quote('"', name),
            };
        }
    }
}

fn label_set(set: &mut SetExpr) {
    match set {
        SetExpr::Select(select) => label_items(&mut select.projection),
        SetExpr::Query(query) => label_columns(query),
        SetExpr::SetOperation { left, right, .. } => {
            label_set(left);
            label_set(right);
        }
        _ => {}
    }
}

fn label_items(items: &mut [SelectItem]) {
    let has_wildcard = items
        .iter()
        .any(|item| matches!(item, SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..)));
    let mut taken = HashSet::new();
    for (position, item) in items.iter_mut().enumerate() {
        let (expr, name, keeps_name) = match &*item {
            SelectItem::ExprWithAlias { expr, alias } => (expr, identifier(alias), true),
            SelectItem::UnnamedExpr(expr) => {
                let is_column = matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_));
                (expr, implied_name(expr), is_column && !has_wildcard)
            }
            _ => continue,
        };
        if !(keeps_name && taken.insert(name.clone())) {
            let alias = Ident::with_quote('"', apart(&name, position));
            *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias };
        }
    }
}

fn implied_name(expr: &Expr) -> String {
    let last = match expr {
        Expr::Identifier(ident) => Some(ident),
        Expr::CompoundIdentifier(parts) => parts.last(),
        Expr::Function(call) => call.name.0.last().and_then(|part| part.as_ident()),
        Expr::Nested(inner) | Expr::Cast { expr: inner, .. } => return implied_name(inner),
        Expr::Subquery(query)
            if let Some([item]) = query.body.as_select().map(|own| own.projection.as_slice()) =>
        {
            match item {
                SelectItem::ExprWithAlias { alias, .. } => Some(alias),
                SelectItem::UnnamedExpr(value) => return implied_name(value),
                _ => None,
            }
        }
        Expr::Array(_) => return "array".to_owned(),
        Expr::Case { .. } => return "case".to_owned(),
        Expr::Extract { .. } => return "extract".to_owned(),
        Expr::Substring { .. } => return "substring".to_owned(),
        Expr::Exists { .. } => return "exists".to_owned(),
        _ => None,
    };
    last.map_or_else(|| "?column?".to_owned(), identifier)
}
