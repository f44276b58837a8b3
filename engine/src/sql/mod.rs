//! From SQL text to a [`Command`], whose queries are plans that have not yet been optimised.
//!
//! DataFusion parses, resolves names and turns subqueries into joins. What each operator and
//! type means is decided in [`semantics`].

mod catalog;
mod convert;
mod definitions;
pub mod fingerprint;
mod foreign;
mod hints;
mod intrinsics;
pub mod names;
pub mod outline;
pub mod parameters;
mod parse;
mod permissions;
pub mod pieces;
pub mod postgres;
mod refusals;
mod relations;
pub mod reliance;
mod respell;
mod rewrite;
pub mod script;
pub mod secrets;
pub mod semantics;
pub mod statements;
mod syntax;
mod system;
mod tokens;
mod type_names;
pub mod watching;

use std::path::PathBuf;

use chrono::{DateTime, Utc};
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::planner::{ParserOptions, SqlToRel};
use datafusion::sql::sqlparser::ast;
use hashbrown::HashSet;
use penstock_storage::{Change, ColumnDef, Snapshot, TableId};

use self::statements::{Alteration, Control, Explain, Export, NewTable, Staged, Write};
use self::watching::Intervention;
use crate::access::Authority;
use crate::exec::Cancellation;
use crate::monitor::{Activity, Monitor};
use crate::plan::files::Files;
use crate::plan::{Plan, TableRef};
use crate::table::Chore;
use crate::{Error, Parameter, Result, Settings};

/// The longest text of a statement, and of its parameters together.
pub const MAX_STATEMENT_BYTES: usize = 64 << 20;

pub enum Command {
    Query(Plan),
    CreateTable(NewTable),
    Write(Write),
    /// A load that deletes its files once it has committed.
    Consume(Write, Files),
    Export(Box<Export>),
    Staged(Staged),
    Alter(Alteration),
    /// What needs no rows: drops and definitions.
    Change(Vec<Change>),
    Upkeep(TableId, Chore),
    /// Tables that the role has been found to own.
    Analyze(Vec<TableId>),
    BackUp(PathBuf),
    Check,
    /// Changes that include those to roles or grants, and that the role has been found entitled to.
    Administer(Vec<Change>),
    Control(Control),
    Explain(Box<Explain>),
    /// With its answer.
    Intervene(Intervention, Plan),
}

impl Command {
    /// Those that are known before it runs.
    pub fn plans(&self) -> Vec<&Plan> {
        match self {
            Command::Query(plan) => vec![plan],
            Command::CreateTable(new) => new.plan.iter().collect(),
            Command::Write(write) | Command::Consume(write, _) => {
                write.steps.iter().map(|step| &step.plan).collect()
            }
            Command::Export(export) => vec![&export.plan],
            Command::Staged(staged) => vec![&staged.step.plan],
            _ => Vec::new(),
        }
    }

    /// The command that does the work, which for EXPLAIN ANALYZE is another.
    pub fn executed(&self) -> &Command {
        match self {
            Command::Explain(explain) if explain.way != statements::Way::Plan => &explain.command,
            _ => self,
        }
    }

    /// Whether it, or the transaction that it begins, may name stored rows or chunks to take out.
    pub fn may_remove_rows(&self) -> bool {
        match self.executed() {
            Command::Write(write) => write.steps.iter().any(|step| step.removes),
            Command::Change(changes) => {
                changes.iter().any(|it| matches!(it, Change::Replace { .. }))
            }
            Command::Staged(_) | Command::Alter(_) | Command::Control(Control::Begin { .. }) => {
                true
            }
            _ => false,
        }
    }
}

/// What a statement's text can refer to.
#[derive(Clone, Copy)]
pub struct Binder<'a> {
    pub snapshot: &'a Snapshot,
    pub monitor: &'a Monitor,
    pub activity: &'a Activity,
    pub authority: Authority<'a>,
    pub settings: &'a Settings,
    /// Where names without a database are: the connection's, or that of the view being bound.
    pub database: &'a str,
    /// The schemas in which other names are looked for: the connection's, or the view's.
    pub path: &'a [String],
    pub last_statement_id: Option<u64>,
    pub started_at: DateTime<Utc>,
    /// Without them a column is as wide as its type, and every subquery is joined the general way.
    pub rewrites: bool,
    /// How many views and functions enclose the text being bound.
    pub depth: usize,
    /// The view being defined, which must not come to name itself.
    pub defining: Option<&'a TableRef>,
    /// The files of the COPY being bound.
    pub copied: Option<&'a Files>,
    /// Whether text files are examined to their ends, since their starts proved no guide.
    pub samples_all: bool,
    /// Once a column was not found, the statement's unquoted names. They find files' columns in any case.
    pub bare_names: Option<&'a HashSet<String>>,
    pub parameters: &'a [Parameter],
    pub cancellation: &'a Cancellation,
}

impl<'a> Binder<'a> {
    /// With the rights that the statement's role has in `snapshot`.
    pub fn new(
        snapshot: &'a Snapshot,
        settings: &'a Settings,
        monitor: &'a Monitor,
        activity: &'a Activity,
    ) -> Binder<'a> {
        Binder {
            snapshot,
            monitor,
            activity,
            authority: Authority::new(&activity.client.user, snapshot),
            settings,
            database: &settings.database,
            path: &settings.search_path,
            last_statement_id: None,
            started_at: activity.started_at,
            rewrites: settings.rewrites,
            depth: 0,
            defining: None,
            copied: None,
            samples_all: false,
            bare_names: None,
            parameters: &[],
            cancellation: &activity.cancellation,
        }
    }

    pub fn bind(self, sql: &str) -> Result<Command> {
        let command = match statements::bind(self, sql) {
            Err(Error::UnknownColumn { .. }) => {
                statements::bind(Binder { bare_names: Some(&parse::bare_names(sql)?), ..self }, sql)
            }
            bound => bound.map_err(|error| refusals::named(error, sql)),
        }?;
        self.authorize(&command).map(|()| command)
    }

    /// The plan of `SELECT * FROM table`.
    pub fn all_rows(self, table: &TableRef) -> Result<Plan> {
        self.query(syntax::select_all(syntax::table(table, None))?, None)
    }

    /// Plans a query. With a `target`, its rows are for those columns of that table.
    fn query(self, mut query: Box<ast::Query>, target: Option<&Target>) -> Result<Plan> {
        let is_bare =
            query.with.is_none() && query.order_by.is_none() && query.limit_clause.is_none();
        if let (Some(target), ast::SetExpr::Values(values), true) =
            (target, query.body.as_mut(), is_bare)
            && !syntax::has_subquery(values)
        {
            respell::respell(self, values)?;
            return convert::inserted_values(self, &values.rows, target);
        }
        self.typed(self.logical(query)?, target)
    }

    /// Resolves a query's names.
    fn logical(self, mut query: Box<ast::Query>) -> Result<LogicalPlan> {
        names::imply_sorted_aliases(&mut query);
        names::label_columns(&mut query);
        respell::respell(self, &mut query)?;
        match self
            .with_planner(|planner| planner.sql_statement_to_plan(ast::Statement::Query(query)))?
        {
            LogicalPlan::Ddl(_) | LogicalPlan::Dml(_) => {
                Err(Error::unsupported("SELECT INTO (write CREATE TABLE AS)"))
            }
            logical => Ok(logical),
        }
    }

    fn typed(self, logical: LogicalPlan, target: Option<&Target>) -> Result<Plan> {
        let names: Vec<String> =
            logical.schema().fields().iter().map(|field| names::shown(field.name())).collect();
        self.cancellation.check()?;
        let logical = rewrite::normalize(logical)?;
        // DataFusion makes better joins of the subqueries that it can handle. We can handle more.
        let joined = self.rewrites.then(|| rewrite::decorrelate(&logical)).flatten();
        match joined.map(|joined| convert::plan(self, &joined, names.clone(), target)) {
            Some(Ok(plan)) => Ok(plan),
            _ => convert::plan(self, &logical, names, target),
        }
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
    /// For each of `columns`, unless the query has them all.
    defaults: Vec<ast::Expr>,
}
