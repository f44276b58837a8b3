//! RETURNING: a query of the rows that a statement has written, or deleted.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast;

use super::changes::Subject;
use crate::Result;
use crate::plan::{Plan, TableRef};
use crate::sql::{Binder, syntax};

/// The temporary table that holds those rows. No user can have written its name.
pub const RETURNED: &str = "\0returned";

pub struct Returning {
    /// The same query of the whole table, which gives the result's columns.
    pub model: Plan,
    /// Whether the rows that the steps add are only copies of deleted ones.
    pub is_deletion: bool,
    query: Box<ast::Query>,
}

impl Returning {
    /// `binder`'s snapshot has [`RETURNED`].
    pub fn plan(&self, binder: Binder) -> Result<Plan> {
        binder.query(self.query.clone(), None)
    }
}

impl Subject {
    pub(super) fn returning(
        self,
        binder: Binder,
        items: Option<Vec<ast::SelectItem>>,
        is_deletion: bool,
    ) -> Result<Subject> {
        let Some(items) = items else { return Ok(self) };
        let query_of = |table: TableRef| {
            let rows = syntax::table(&table, Some(self.alias.clone()));
            let query = syntax::select_from(rows, |select| select.projection = items.clone());
            query.map(|query| Box::new(ast::Query { with: self.with.clone(), ..*query }))
        };
        // This also checks that the role may read the table.
        let model = binder.query(query_of(TableRef::of(&self.table))?, None)?;
        let query = query_of(TableRef::temporary(RETURNED))?;
        Ok(Subject { returning: Some(Arc::new(Returning { model, is_deletion, query })), ..self })
    }
}
