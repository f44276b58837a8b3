//! INSERT, UPDATE and DELETE, each planned as a query for the rows to add and the row ids to remove.

use std::sync::Arc;

use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::ast::{self, Expr, Ident};
use penstock_storage::{ColumnDef, ColumnId, ColumnType, Table};

use super::draft::column_positions;
use super::schemas::SYSTEM_SCHEMAS;
use super::{Returning, merge};
use crate::access::Right;
use crate::plan::Plan;
use crate::sql::catalog::{ROW_ID, WITH_ROW_IDS};
use crate::sql::names::identifier;
use crate::sql::{Binder, Command, Target, definitions, foreign, parse, syntax};
use crate::table::{self, Options};
use crate::{Error, Result};

/// Changes to one table's rows, all planned on one snapshot.
pub struct Write {
    pub table: Arc<Table>,
    pub steps: Vec<Step>,
    /// Whether it is an error to come to a row twice. Otherwise the first time counts.
    pub refuses_repeats: bool,
    pub returning: Option<Arc<Returning>>,
}

/// The plan yields the table's columns if it `adds` rows, and then a row id if it `removes` them.
pub struct Step {
    pub plan: Plan,
    pub adds: bool,
    pub removes: bool,
}

/// The table that a statement changes.
#[derive(Clone)]
pub struct Subject {
    pub table: Arc<Table>,
    /// What the statement's expressions call it.
    pub alias: Ident,
    pub with: Option<ast::With>,
    pub returning: Option<Arc<Returning>>,
}

impl Subject {
    pub fn named(
        binder: Binder,
        name: ast::ObjectName,
        alias: Option<Ident>,
        with: Option<ast::With>,
    ) -> Result<Subject> {
        let name = binder.table_ref(&object_name_to_table_reference(name, true)?);
        binder.require_sight(&name)?;
        let table = binder.stored_table(&name)?.clone();
        Ok(Subject {
            alias: alias.unwrap_or_else(|| syntax::quoted(&table.name)),
            table,
            with,
            returning: None,
        })
    }

    pub fn of(
        binder: Binder,
        written: ast::TableFactor,
        with: Option<ast::With>,
    ) -> Result<Subject> {
        match written {
            ast::TableFactor::Table { name, alias, args: None, .. }
                if alias.as_ref().is_none_or(|it| it.columns.is_empty()) =>
            {
                Subject::named(binder, name, alias.map(|alias| alias.name), with)
            }
            other => {
                Err(Error::invalid(format!("only a table can be changed, and {other} is not one")))
            }
        }
    }

    pub fn column(&self, name: &str) -> Expr {
        Expr::CompoundIdentifier(vec![self.alias.clone(), syntax::quoted(name)])
    }

    /// Its rows, each with its row id.
    pub fn rows(&self) -> ast::TableFactor {
        let names = [&self.table.schema, &self.table.name].map(|name| syntax::text(name));
        syntax::table_function(WITH_ROW_IDS, names.into(), self.alias.clone())
    }

    /// The step that adds the rows of `query`, to the named columns or else to all.
    pub fn insertion(
        &self,
        binder: Binder,
        columns: &[ast::ObjectName],
        mut query: Box<ast::Query>,
    ) -> Result<Step> {
        binder.require_on(Right::Insert, &self.table)?;
        let positions = self.positions(columns)?;
        if self.with.is_some() {
            query = syntax::select_all(syntax::derived(
                query,
                Some(syntax::alias(syntax::quoted("source"), [])),
            ))?;
            query.with = self.with.clone();
        }
        let defaults = (0..self.table.columns.len())
            .map(|position| self.default(position))
            .collect::<Result<_>>()?;
        let target = Target { columns: &self.table.columns, positions, defaults };
        Ok(Step { plan: binder.query(query, Some(&target))?, adds: true, removes: false })
    }

    /// The step that takes out the rows which, with `others`, meet `condition`. With `assignments`
    /// it adds them again, changed.
    pub fn removal(
        &self,
        binder: Binder,
        assignments: Option<&[ast::Assignment]>,
        others: Vec<ast::TableWithJoins>,
        condition: Option<Expr>,
    ) -> Result<Step> {
        binder.require_on(
            if assignments.is_some() { Right::Update } else { Right::Delete },
            &self.table,
        )?;
        let adds = assignments.is_some() || self.returning.is_some();
        let mut columns = if adds { self.table.columns.clone() } else { Vec::new() };
        let mut values: Vec<Expr> =
            columns.iter().map(|column| self.column(&column.name)).collect();
        let (names, assigned) = flattened(assignments.unwrap_or_default(), &self.alias)?;
        for (position, value) in column_positions(&self.table, &names)?.into_iter().zip(assigned) {
            values[position] = self.assigned(position, &value)?;
        }
        let (name, column_type) = (ROW_ID.to_owned(), ColumnType::BigInt);
        columns.push(ColumnDef { id: ColumnId::LIVE, name, column_type, nullable: false });
        values.push(self.column(ROW_ID));
        let mut query = syntax::select_from(self.rows(), |select| {
            select.projection = syntax::unnamed(values);
            select.from.extend(others);
            select.selection = condition;
        })?;
        query.with = self.with.clone();
        let target = Target {
            positions: (0..columns.len()).collect(),
            columns: &columns,
            defaults: Vec::new(),
        };
        Ok(Step { plan: binder.query(query, Some(&target))?, adds, removes: true })
    }

    /// What a column gets when a statement writes `value` for it.
    pub fn assigned(&self, position: usize, value: &Expr) -> Result<Expr> {
        if is_default(value) {
            return self.default(position);
        }
        self.refuse_if_generated(&Options::of(&self.table)?, position).map(|()| value.clone())
    }

    fn refuse_if_generated(&self, options: &Options, position: usize) -> Result<()> {
        let ColumnDef { id, name, .. } = &self.table.columns[position];
        match options.column(*id).is_always_generated {
            true => Err(Error::invalid(format!(
                "column \"{name}\" is GENERATED ALWAYS, so it takes only DEFAULT; leave it out, \
                 or ALTER it to SET GENERATED BY DEFAULT"
            ))),
            false => Ok(()),
        }
    }

    /// The positions of the named columns, or else of all.
    fn positions(&self, columns: &[ast::ObjectName]) -> Result<Vec<usize>> {
        let names: Vec<String> =
            columns.iter().map(definitions::simple_name).collect::<Result<_>>()?;
        match names.is_empty() {
            true => Ok((0..self.table.columns.len()).collect()),
            false => column_positions(&self.table, &names),
        }
    }

    pub fn default(&self, position: usize) -> Result<Expr> {
        let options = Options::of(&self.table)?;
        match &options.column(self.table.columns[position].id).default {
            Some(default) => parse::expression(default),
            None => Ok(Expr::value(ast::Value::Null)),
        }
    }

    pub fn write(self, steps: Vec<Step>, refuses_repeats: bool) -> Write {
        Write { table: self.table, steps, refuses_repeats, returning: self.returning }
    }
}

impl<'a> Binder<'a> {
    /// A table that is missing because its schema is gets that as its error.
    pub(in crate::sql) fn stored_table(
        self,
        name: &crate::plan::TableRef,
    ) -> Result<&'a Arc<Table>> {
        if self.snapshot.definition(&foreign::definition_name(name)).is_some() {
            return Err(Error::invalid(format!(
                "\"{}\" is a foreign table, which can only be read",
                name.name
            )));
        }
        table::find(self.snapshot, name).map_err(|error| {
            match SYSTEM_SCHEMAS.contains(&name.schema.as_str()) {
                true => error,
                false => self.check_schema(&name.schema).err().unwrap_or(error),
            }
        })
    }
}

pub fn is_default(value: &Expr) -> bool {
    matches!(value, Expr::Identifier(word) if word.quote_style.is_none() && identifier(word) == "default")
}

fn flattened(assignments: &[ast::Assignment], table: &Ident) -> Result<(Vec<String>, Vec<Expr>)> {
    let (mut names, mut values) = (Vec::new(), Vec::new());
    for ast::Assignment { target, value } in assignments {
        let (own_names, own_values) = match (target, value) {
            (ast::AssignmentTarget::ColumnName(name), _) => {
                (std::slice::from_ref(name), std::slice::from_ref(value))
            }
            (ast::AssignmentTarget::Tuple(names), Expr::Tuple(values))
                if names.len() == values.len() =>
            {
                (&names[..], &values[..])
            }
            _ => {
                return Err(Error::unsupported(
                    "setting a list of columns to anything but as many values",
                ));
            }
        };
        for name in own_names {
            let parts: Vec<String> =
                name.0.iter().filter_map(|part| part.as_ident()).map(identifier).collect();
            match &parts[..] {
                [column] => names.push(column.clone()),
                [own, column] if *own == identifier(table) => names.push(column.clone()),
                _ => {
                    return Err(Error::invalid(format!(
                        "{name} is not a column of {table}, which is being changed"
                    )));
                }
            }
        }
        values.extend_from_slice(own_values);
    }
    Ok((names, values))
}

pub fn refuse_clauses(statement: &str, clauses: &[(&str, bool)]) -> Result<()> {
    let written = clauses.iter().find(|(_, is_written)| *is_written);
    written
        .map_or(Ok(()), |(clause, _)| Err(Error::unsupported(format!("{statement} with {clause}"))))
}

pub fn insert(binder: Binder, insert: ast::Insert, with: Option<ast::With>) -> Result<Command> {
    refuse_clauses(
        "INSERT",
        &[
            ("OUTPUT", insert.output.is_some()),
            (
                "OR, IGNORE, REPLACE or OVERWRITE",
                insert.or.is_some() || insert.ignore || insert.replace_into || insert.overwrite,
            ),
            ("PARTITION", insert.partitioned.is_some()),
            ("ON DUPLICATE KEY", matches!(insert.on, Some(ast::OnInsert::DuplicateKeyUpdate(_)))),
        ],
    )?;
    let ast::TableObject::TableName(name) = insert.table else {
        return Err(Error::unsupported("INSERT into a function"));
    };
    let subject = Subject::named(binder, name, insert.table_alias.map(|it| it.alias), with)?;
    let subject = subject.returning(binder, insert.returning, false)?;
    let all_defaults = || {
        parse::query(&format!(
            "VALUES ({})",
            vec!["DEFAULT"; subject.table.columns.len()].join(", ")
        ))
    };
    let source = insert.source.map_or_else(all_defaults, Ok)?;
    let options = Options::of(&subject.table)?;
    for (place, position) in subject.positions(&insert.columns)?.into_iter().enumerate() {
        let is_left_out = matches!(&*source.body, ast::SetExpr::Values(values)
            if values.rows.iter().all(|row| row.get(place).is_none_or(is_default)));
        if !is_left_out {
            subject.refuse_if_generated(&options, position)?;
        }
    }
    let step = subject.insertion(binder, &insert.columns, source)?;
    match insert.on {
        Some(ast::OnInsert::OnConflict(conflict)) => merge::on_conflict(subject, step, conflict),
        _ => Ok(Command::Write(subject.write(vec![step], false))),
    }
}

pub fn update(binder: Binder, update: ast::Update, with: Option<ast::With>) -> Result<Command> {
    refuse_clauses(
        "UPDATE",
        &[
            ("OUTPUT", update.output.is_some()),
            ("ORDER BY or LIMIT", update.limit.is_some() || !update.order_by.is_empty()),
            ("a join before SET", !update.table.joins.is_empty()),
            ("OR", update.or.is_some()),
        ],
    )?;
    use ast::UpdateTableFromKind::{AfterSet, BeforeSet};
    let others = update.from.map_or(Vec::new(), |(BeforeSet(others) | AfterSet(others))| others);
    let subject = Subject::of(binder, update.table.relation, with)?.returning(
        binder,
        update.returning,
        false,
    )?;
    let step = subject.removal(binder, Some(&update.assignments), others, update.selection)?;
    Ok(Command::Write(subject.write(vec![step], false)))
}

pub fn delete(binder: Binder, delete: ast::Delete, with: Option<ast::With>) -> Result<Command> {
    let (ast::FromTable::WithFromKeyword(mut from) | ast::FromTable::WithoutKeyword(mut from)) =
        delete.from;
    refuse_clauses(
        "DELETE",
        &[
            ("OUTPUT", delete.output.is_some()),
            ("ORDER BY or LIMIT", delete.limit.is_some() || !delete.order_by.is_empty()),
            (
                "several tables before USING",
                !delete.tables.is_empty() || from.len() != 1 || !from[0].joins.is_empty(),
            ),
        ],
    )?;
    let subject = Subject::of(binder, from.swap_remove(0).relation, with)?.returning(
        binder,
        delete.returning,
        true,
    )?;
    let step = subject.removal(binder, None, delete.using.unwrap_or_default(), delete.selection)?;
    Ok(Command::Write(subject.write(vec![step], false)))
}
