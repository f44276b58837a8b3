//! From SQL text to a [`Command`], whose queries are plans that have not yet been optimised.
//!
//! DataFusion parses, resolves names and turns subqueries into joins. What each operator and
//! type means is decided in [`semantics`].

mod catalog;
mod convert;
mod ddl;
mod intrinsics;
mod names;
mod parse;
mod respell;
mod rewrite;
pub mod script;
pub mod semantics;
mod type_names;

use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::planner::{ParserOptions, SqlToRel};
use datafusion::sql::sqlparser::ast;
use penstock_storage::{ColumnDef, Snapshot, Table};

pub use ddl::{NewTable, new_table_name, stored_columns};

use crate::monitor::History;
use crate::plan::{Plan, TableRef};
use crate::{Error, Result};

pub enum Command {
    Query(Plan),
    /// With the plan of its rows, if it is `CREATE TABLE AS`.
    CreateTable(NewTable, Option<Plan>),
    /// The plan yields the table's columns, in their types and order.
    Insert(Arc<Table>, Plan),
    DropTables { tables: Vec<TableRef>, if_exists: bool },
    Set { name: String, value: String },
    /// One setting, or all.
    Show(Option<String>),
}

/// What a statement's text can refer to.
#[derive(Clone, Copy)]
pub struct Binder<'a> {
    pub snapshot: &'a Snapshot,
    pub history: &'a History,
    pub last_statement_id: Option<u64>,
    pub started_at: DateTime<Utc>,
}

impl Binder<'_> {
    pub fn bind(self, sql: &str) -> Result<Command> {
        match parse::statement(sql)? {
            ast::Statement::Query(query) => Ok(Command::Query(self.query(query, None)?)),
            other => ddl::bind(self, other),
        }
    }

    /// Plans a query. With a `target`, its rows are for those columns of that table.
    fn query(self, mut query: Box<ast::Query>, target: Option<&Target>) -> Result<Plan> {
        if let (Some(target), ast::SetExpr::Values(values)) = (target, query.body.as_ref())
            && query.with.is_none()
            && query.order_by.is_none()
            && query.limit_clause.is_none()
        {
            return convert::inserted_values(self, &values.rows, target);
        }
        names::label_columns(&mut query);
        respell::respell(&mut query);
        let logical = self.with_planner(|planner| {
            planner.sql_statement_to_plan(ast::Statement::Query(query))
        })?;
        if matches!(logical, LogicalPlan::Ddl(_) | LogicalPlan::Dml(_)) {
            return Err(Error::unsupported("SELECT INTO (write CREATE TABLE AS)"));
        }
        let names = logical.schema().fields().iter().map(|field| names::shown(field.name()));
        let names = names.collect();
        convert::plan(self, &rewrite::rewrite(logical)?, names, target)
    }

    fn with_planner<T>(
        self,
        work: impl FnOnce(&SqlToRel<catalog::Catalog>) -> datafusion::error::Result<T>,
    ) -> Result<T> {
        let options = ParserOptions::new().with_parse_float_as_decimal(true);
        Ok(work(&SqlToRel::new_with_options(&catalog::Catalog(self), options))?)
    }
}

/// The table that an INSERT fills.
struct Target<'a> {
    columns: &'a [ColumnDef],
    /// For each column of the query, its position among `columns`.
    positions: Vec<usize>,
}
