//! Changes to a syntax tree before DataFusion binds it: SQream's spellings, users' functions,
//! and what DataFusion would refuse or misread as written.

mod aggregates;
mod arrays;
mod calls;
mod ctes;
mod from;
mod grouping;
mod limits;
mod operators;
mod pivot;
mod positions;
mod rows;
mod scopes;
mod windows;

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{self, Expr, VisitMut, VisitorMut};

pub use calls::is_respelled;

use super::{Binder, hints, names, parse, postgres};
use crate::{Error, Result};
use scopes::Names;

pub fn respell(binder: Binder, tree: &mut impl VisitMut) -> Result<()> {
    Respell {
        binder,
        ctes: Vec::new(),
        cte_sizes: Vec::new(),
        withs: Vec::new(),
        sources: 0,
        made_aliases: 0,
    }
    .visit(tree)
}

struct Respell<'a> {
    binder: Binder<'a>,
    /// Those in sight, already respelled.
    ctes: Vec<ast::Cte>,
    /// How many `sources` each of them reads.
    cte_sizes: Vec<usize>,
    /// The sources of rows so far, with those of a CTE counted at each mention of it.
    sources: usize,
    /// Each enclosing query's WITH, held back from the visit.
    withs: Vec<Option<ast::With>>,
    made_aliases: usize,
}

impl Respell<'_> {
    fn visit(&mut self, tree: &mut impl VisitMut) -> Result<()> {
        tree.visit(self).break_value().map_or(Ok(()), Err)
    }

    fn names(&self) -> Names<'_> {
        Names { binder: self.binder, ctes: &self.ctes }
    }
}

fn or_stop<T>(result: Result<T>) -> ControlFlow<Error, T> {
    result.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

impl VisitorMut for Respell<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<Error> {
        scopes::order_keys(query.order_by.as_mut()).into_iter().for_each(positions::bare);
        names::imply_aliases(&mut query.body);
        names::label_columns(query);
        or_stop(self.enter_ctes(query))
    }

    fn post_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<Error> {
        from::leave_values_untyped(&mut query.body);
        or_stop(self.names().settle(&mut query.body, query.order_by.as_mut()))?;
        or_stop(limits::spell_limit(query))?;
        or_stop(self.names().order_by_inputs(query))?;
        self.leave_ctes(query);
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut ast::Select) -> ControlFlow<Error> {
        or_stop(parse::check_relations(select.from.len()))?;
        hints::read_select(self.binder, select);
        or_stop(positions::spell_distinct_keys(select))?;
        from::read_utility(select);
        windows::spell_out_extensions(select);
        or_stop(grouping::spell_groups(select))
    }

    fn pre_visit_table_factor(&mut self, factor: &mut ast::TableFactor) -> ControlFlow<Error> {
        or_stop(hints::check(self.binder, factor).and_then(|()| self.source(factor)))
    }

    fn post_visit_table_factor(&mut self, factor: &mut ast::TableFactor) -> ControlFlow<Error> {
        or_stop(pivot::spell_out(self.names(), factor))
    }

    /// These need their operands as they were written, and what they make is visited in turn.
    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        or_stop(self.binder.cancellation.check())?;
        operators::bind_prefixes(expr);
        for change in [postgres::respelled, arrays::spelled_out, rows::spelled_out] {
            if let Some(changed) = or_stop(change(expr))? {
                *expr = changed;
            }
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        let changed = match expr {
            Expr::Function(function) => calls::respelled(self.binder, function),
            Expr::InSubquery { .. } => rows::in_subquery(expr).map(|()| None),
            _ => operators::respelled(expr),
        };
        if let Some(changed) = or_stop(changed)? {
            *expr = changed;
        }
        ControlFlow::Continue(())
    }
}
