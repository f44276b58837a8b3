//! MERGE and ON CONFLICT, as updates, deletes and inserts that read one snapshot.
//!
//! A source that several of them read is first written to chunks that belong to no table, so that
//! all see the same rows.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast::{self, BinaryOperator, Expr};
use penstock_storage::{Shape, Table};

use super::changes::{Step, Subject, Write, is_default, refuse_clauses};
use super::draft::column_positions;
use super::tables;
use crate::plan::TableRef;
use crate::sql::catalog::ROW_ID;
use crate::sql::names::identifier;
use crate::sql::{Binder, Command, definitions, respell, syntax};
use crate::table::{Key, Options};
use crate::{Error, Result};

/// The temporary table that holds some chunks apart. No user can have written its name.
pub const EXCERPT: &str = "\0excerpt";

pub type Then = Box<dyn Fn(Binder, bool) -> Result<Write> + Send + Sync>;

pub struct Staged {
    pub shape: Shape,
    pub step: Step,
    /// The table whose identity columns number the rows.
    pub numbered_by: Option<Arc<Table>>,
    /// Plans the rest, on a snapshot that has the rows as [`EXCERPT`]. It is told whether it has
    /// run before.
    pub then: Then,
    /// Whether to plan and run it again, until it changes nothing.
    pub repeats: bool,
}

fn excerpt() -> TableRef {
    TableRef::temporary(EXCERPT)
}

fn all_of(tests: impl IntoIterator<Item = Expr>) -> Option<Expr> {
    tests.into_iter().reduce(|all, test| syntax::binary(all, BinaryOperator::And, test))
}

fn alone(relation: ast::TableFactor) -> Vec<ast::TableWithJoins> {
    vec![ast::TableWithJoins { relation, joins: Vec::new() }]
}

/// The test that no row of the subject meets `on`.
fn is_unmatched(subject: &Subject, on: Option<Expr>) -> Result<Expr> {
    let subquery = syntax::select_from(subject.rows(), |select| {
        (select.projection, select.selection) = (syntax::unnamed(vec![syntax::number(1)]), on);
    })?;
    Ok(Expr::Exists { subquery, negated: true })
}

pub fn merge(binder: Binder, merge: ast::Merge, with: Option<ast::With>) -> Result<Command> {
    refuse_clauses("MERGE", &[("RETURNING", merge.output.is_some())])?;
    let subject = Subject::of(binder, merge.table, with)?;
    let (on, clauses) = (*merge.on, merge.clauses);
    let mut conditions: Vec<Expr> =
        clauses.iter().filter_map(|it| it.predicate.clone()).chain([on.clone()]).collect();
    respell::respell(binder, &mut conditions)?;
    refuse_clauses(
        "MERGE",
        &[(
            "a random condition and several WHEN clauses",
            clauses.len() > 1 && syntax::draws(&conditions),
        )],
    )?;
    let alias = match &merge.source {
        _ if clauses.len() == 1 => None,
        ast::TableFactor::Table { name, args: None, .. }
            if subject.with.is_none()
                && binder.stored_table(&super::table_name(binder, name.clone())?).is_ok() =>
        {
            None
        }
        ast::TableFactor::Derived { alias: Some(alias), .. }
        | ast::TableFactor::Table { alias: Some(alias), .. } => Some(alias.name.clone()),
        ast::TableFactor::Table { name, .. } => {
            name.0.last().and_then(|part| part.as_ident()).cloned()
        }
        _ => None,
    };
    let Some(alias) = alias else {
        return Ok(Command::Write(steps(binder, subject, &merge.source, &on, &clauses)?));
    };
    let mut query = syntax::select_all(merge.source)?;
    query.with = subject.with.clone();
    let plan = binder.query(query, None)?;
    let columns = plan.columns.iter().map(|column| (column.name.as_str(), &column.data_type));
    let shape = tables::for_columns(binder, excerpt(), columns)?.shape;
    let source = syntax::table(&excerpt(), Some(alias));
    let then =
        Box::new(move |binder: Binder, _| steps(binder, subject.clone(), &source, &on, &clauses));
    let step = Step { plan, adds: true, removes: false };
    Ok(Command::Staged(Staged { shape, step, numbered_by: None, then, repeats: false }))
}

fn steps(
    binder: Binder,
    subject: Subject,
    source: &ast::TableFactor,
    on: &Expr,
    clauses: &[ast::MergeClause],
) -> Result<Write> {
    use ast::MergeClauseKind::{Matched, NotMatchedBySource};
    let kind_of = |clause: &ast::MergeClause| {
        [Matched, NotMatchedBySource].into_iter().find(|kind| *kind == clause.clause_kind)
    };
    let mut steps = Vec::new();
    for (index, clause) in clauses.iter().enumerate() {
        // A row goes to the first clause of its kind whose condition it meets.
        let earlier = clauses[..index].iter().filter(|other| kind_of(other) == kind_of(clause));
        let always = Expr::value(ast::Value::Boolean(true));
        let passed = earlier.map(|other| {
            Expr::IsNotTrue(Box::new(other.predicate.clone().unwrap_or(always.clone())))
        });
        let own = passed.chain(clause.predicate.clone());
        let removal = |assignments| match kind_of(clause) {
            Some(Matched) => subject.removal(
                binder,
                assignments,
                alone(source.clone()),
                all_of([on.clone()].into_iter().chain(own.clone())),
            ),
            _ => {
                let subquery = syntax::select_from(source.clone(), |select| {
                    select.selection = Some(on.clone())
                })?;
                let lacks_source = Expr::Exists { subquery, negated: true };
                subject.removal(
                    binder,
                    assignments,
                    Vec::new(),
                    all_of([lacks_source].into_iter().chain(own.clone())),
                )
            }
        };
        steps.push(match &clause.action {
            ast::MergeAction::DoNothing { .. } => continue,
            ast::MergeAction::Delete { .. } => removal(None)?,
            ast::MergeAction::Update(ast::MergeUpdateExpr {
                kind: ast::MergeUpdateKind::Set(assignments),
                update_predicate: None,
                delete_predicate: None,
                ..
            }) => removal(Some(assignments))?,
            ast::MergeAction::Insert(ast::MergeInsertExpr {
                columns,
                kind: ast::MergeInsertKind::Values(values),
                insert_predicate: None,
                ..
            }) if let [row] = &values.rows[..] => {
                let names: Vec<String> =
                    columns.iter().map(definitions::simple_name).collect::<Result<_>>()?;
                let mut positions = column_positions(&subject.table, &names)?
                    .into_iter()
                    .chain(0..subject.table.columns.len());
                let value = |value: &Expr| match positions.next() {
                    Some(position) if is_default(value) => subject.default(position),
                    _ => Ok(value.clone()),
                };
                let values = row.iter().map(value).collect::<Result<_>>()?;
                let condition =
                    all_of([is_unmatched(&subject, Some(on.clone()))?].into_iter().chain(own));
                let query = syntax::select_from(source.clone(), |select| {
                    (select.projection, select.selection) = (syntax::unnamed(values), condition);
                })?;
                subject.insertion(binder, columns, query)?
            }
            other => return Err(Error::unsupported(format!("MERGE's action {other}"))),
        });
    }
    Ok(subject.write(steps, true))
}

/// `step` adds the rows that were proposed.
pub fn on_conflict(subject: Subject, step: Step, conflict: ast::OnConflict) -> Result<Command> {
    let keys = arbiters(&subject.table, &conflict)?;
    let (shape, numbered_by) = (Shape::clone(&subject.table), Some(subject.table.clone()));
    // A row that waits behind one that another key then turns away gets its turn in a later round.
    let repeats = keys.len() > 1;
    let then = Box::new(move |binder: Binder, has_run| {
        let current = |name: &TableRef| binder.stored_table(name).cloned();
        let subject = Subject { table: current(&TableRef::of(&subject.table))?, ..subject.clone() };
        let proposed =
            Subject { table: current(&excerpt())?, alias: syntax::quoted("excluded"), with: None };
        resolution(binder, subject, &proposed, &keys, &conflict.action, has_run)
    });
    Ok(Command::Staged(Staged { shape, step, numbered_by, then, repeats }))
}

/// The names of the columns of each key that ON CONFLICT means.
fn arbiters(table: &Table, conflict: &ast::OnConflict) -> Result<Vec<Vec<String>>> {
    let names_of = |key: &Key| {
        let own = table.columns.iter().filter(|column| key.columns.contains(&column.id));
        own.map(|column| column.name.clone()).collect::<Vec<_>>()
    };
    let is_meant = |key: &&Key| match &conflict.conflict_target {
        None => true,
        Some(ast::ConflictTarget::OnConstraint(name)) => {
            definitions::simple_name(name).is_ok_and(|name| name == key.name)
        }
        Some(ast::ConflictTarget::Columns(columns)) => {
            let names: Vec<String> = columns.iter().map(identifier).collect();
            names.len() == key.columns.len()
                && names_of(key).iter().all(|name| names.contains(name))
        }
    };
    let mut keys: Vec<_> =
        Options::of(table)?.enforced_keys().filter(is_meant).map(names_of).collect();
    keys.dedup();
    match (&conflict.conflict_target, &conflict.action) {
        (Some(_), _) if keys.is_empty() => Err(Error::invalid(format!(
            "table \"{}\" has no enforced primary or unique key like the one in ON CONFLICT",
            table.name
        ))),
        (None, ast::OnConflictAction::DoUpdate(_)) => {
            Err(Error::invalid("ON CONFLICT DO UPDATE must name a key's columns"))
        }
        _ => Ok(keys),
    }
}

fn resolution(
    binder: Binder,
    subject: Subject,
    proposed: &Subject,
    keys: &[Vec<String>],
    action: &ast::OnConflictAction,
    has_run: bool,
) -> Result<Write> {
    let equal = |name: &String| {
        syntax::binary(subject.column(name), BinaryOperator::Eq, proposed.column(name))
    };
    let on = |key: &Vec<String>| all_of(key.iter().map(equal));
    let (mut steps, mut firsts) = (Vec::new(), Vec::new());
    if let ast::OnConflictAction::DoUpdate(update) = action {
        let condition = all_of(on(&keys[0]).into_iter().chain(update.selection.clone()));
        steps.push(subject.removal(
            binder,
            Some(&update.assignments),
            alone(proposed.rows()),
            condition,
        )?);
    } else {
        for key in keys {
            let columns: Vec<Expr> = [ROW_ID]
                .into_iter()
                .chain(key.iter().map(String::as_str))
                .map(|name| proposed.column(name))
                .collect();
            let places: Vec<String> =
                (2..=columns.len()).map(|place| format!("${place}")).collect();
            let (partition, nulls) = (places.join(", "), places.join(" IS NULL OR "));
            firsts.push(syntax::fill(&format!("row_number() OVER (PARTITION BY {partition} ORDER BY $1) = 1 OR {nulls} IS NULL"), &columns)?);
        }
    }
    let mut tests: Vec<Expr> =
        keys.iter().map(|key| is_unmatched(&subject, on(key))).collect::<Result<_>>()?;
    if has_run {
        // A row with a NULL in every key went in the first time, and does not now conflict with itself.
        let is_known = |name: &String| Expr::IsNotNull(Box::new(proposed.column(name)));
        let whole_keys = keys.iter().filter_map(|key| all_of(key.iter().map(is_known)));
        tests.extend(whole_keys.reduce(|any, key| syntax::binary(any, BinaryOperator::Or, key)));
    }
    let is_new = all_of(tests);
    let values = subject.table.columns.iter().map(|column| proposed.column(&column.name)).collect();
    let query = syntax::select_from(proposed.rows(), |select| {
        (select.projection, select.selection, select.qualify) =
            (syntax::unnamed(values), is_new, all_of(firsts));
    })?;
    steps.push(subject.insertion(binder, &[], query)?);
    Ok(subject.write(steps, true))
}
