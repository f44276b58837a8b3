//! WITH: names that hide others, lists of columns, and recursion.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{self, SetExpr};

use super::Respell;
use crate::sql::relations::RECURSIVE_TERM;
use crate::sql::syntax::{alias, derived, draws, enclose, quoted, select_all};
use crate::sql::{definitions, names, parse};
use crate::{Error, Result};

impl Respell<'_> {
    /// Respells a query's CTEs and brings them in sight. They are held back until it is left.
    pub(super) fn enter_ctes(&mut self, query: &mut ast::Query) -> Result<()> {
        check_volatile_ctes(query)?;
        let (mut with, enclosing) = (query.with.take(), self.ctes.len());
        parse::check_relations(enclosing + with.as_ref().map_or(0, |with| with.cte_tables.len()))?;
        let is_recursive = with.as_ref().is_some_and(|with| with.recursive);
        for cte in with.iter_mut().flat_map(|with| &mut with.cte_tables) {
            let name = names::identifier(&cte.alias.name);
            match self.find_cte(&name) {
                Some(hidden) if hidden >= enclosing => {
                    return Err(Error::invalid(format!("WITH names \"{name}\" more than once")));
                }
                // DataFusion lets no CTE hide another.
                Some(_) => cte.alias.name = quoted(&names::apart(&name, self.ctes.len())),
                None => {}
            }
            let before = std::mem::take(&mut self.sources);
            if is_recursive && mentions(&cte.query, &name) > 0 {
                self.recursive_cte(cte, &name)?;
            } else {
                self.plain_cte(cte)?;
            }
            self.cte_sizes[self.ctes.len() - 1] = std::mem::replace(&mut self.sources, before);
        }
        self.withs.push(with);
        Ok(())
    }

    pub(super) fn leave_ctes(&mut self, query: &mut ast::Query) {
        query.with = self.withs.pop().flatten();
        let own = query.with.as_ref().map_or(0, |with| with.cte_tables.len());
        self.ctes.truncate(self.ctes.len() - own);
        self.cte_sizes.truncate(self.ctes.len());
    }

    pub(super) fn find_cte(&self, name: &str) -> Option<usize> {
        self.ctes.iter().rposition(|cte| names::shown(&names::identifier(&cte.alias.name)) == name)
    }

    /// The body becomes a derived table, whose columns `sql::relations` names.
    fn plain_cte(&mut self, cte: &mut ast::Cte) -> Result<()> {
        self.visit(&mut cte.query)?;
        let columns = std::mem::take(&mut cte.alias.columns);
        let alias = ast::TableAlias { columns, ..cte.alias.clone() };
        cte.query = select_all(derived(cte.query.clone(), Some(alias)))?;
        self.ctes.push(cte.clone());
        self.cte_sizes.push(0);
        Ok(())
    }

    fn recursive_cte(&mut self, cte: &mut ast::Cte, name: &str) -> Result<()> {
        let query = &cte.query;
        let start = match query.body.as_ref() {
            SetExpr::SetOperation { op: ast::SetOperator::Union, left, .. }
                if mentions(left, name) == 0 =>
            {
                enclose(&mut left.clone())?
            }
            _ => {
                return Err(Error::invalid(format!(
                    "recursive query \"{name}\" must be a UNION whose last term alone reads it"
                )));
            }
        };
        if query.with.is_some()
            || query.order_by.is_some()
            || query.limit_clause.is_some()
            || query.fetch.is_some()
        {
            return Err(Error::unsupported("WITH, ORDER BY or LIMIT on a recursive UNION"));
        }
        // For resolving names, the first term stands for the whole.
        let mut first = ast::Cte { query: start, ..cte.clone() };
        self.plain_cte(&mut first)?;
        cte.alias.columns.clear();
        if let SetExpr::SetOperation { left, right, .. } = cte.query.body.as_mut() {
            let mut step = enclose(right)?;
            self.visit(&mut step)?;
            *left = first.query.body;
            *right = select_all(derived(step, Some(alias(quoted(RECURSIVE_TERM), []))))?.body;
        }
        Ok(())
    }
}

/// A CTE is computed for each mention of it, unless the optimiser can share it.
fn check_volatile_ctes(query: &ast::Query) -> Result<()> {
    let mut volatile: Vec<String> = Vec::new();
    for cte in query.with.iter().flat_map(|with| &with.cte_tables) {
        let name = names::identifier(&cte.alias.name);
        if draws(cte) || volatile.iter().any(|known| mentions(cte, known) > 0) {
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
