//! MERGE and ON CONFLICT, as updates, deletes and inserts that read one snapshot.
//!
//! A source that several of them read is first written to chunks that belong to no table, so that
//! all see the same rows.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast::{self, BinaryOperator, Expr};
use penstock_storage::{Shape, Table};

use super::changes::{Step, Subject, Write, refuse_clauses};
use super::draft::column_positions;
use super::tables;
use crate::plan::{Plan, TableRef};
use crate::sql::catalog::ROW_ID;
use crate::sql::names::identifier;
use crate::sql::{Binder, Command, definitions, parse, respell, syntax};
use crate::table::{Key, Options};
use crate::{Error, Result};

/// The temporary table that holds some chunks apart. No user can have written its name.
pub const EXCERPT: &str = "\0excerpt";

/// Plans on a snapshot that has the staged rows as [`EXCERPT`].
pub type Later<T> = Box<dyn FnOnce(Binder) -> Result<T> + Send + Sync>;

pub struct Staged {
    /// The table that is changed in the end.
    pub target: penstock_storage::TableId,
    pub shape: Shape,
    pub step: Step,
    /// The table whose identity columns number the rows.
    pub numbered_by: Option<Arc<Table>>,
    /// Yields them in their order, with their keys as [`crate::table::Firsts`] takes them. Only the
    /// rows that it admits go on.
    pub sieve: Option<Later<Plan>>,
    pub then: Later<Write>,
    /// That of the write.
    pub returning: Option<Arc<super::Returning>>,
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
    let (source, target) = (syntax::table(&excerpt(), Some(alias)), subject.table.id);
    let then = Box::new(move |binder: Binder| steps(binder, subject, &source, &on, &clauses));
    let step = Step { plan, adds: true, removes: false };
    Ok(Command::Staged(Staged {
        target,
        shape,
        step,
        numbered_by: None,
        sieve: None,
        then,
        returning: None,
    }))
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
                    Some(position) => subject.assigned(position, value),
                    None => Ok(value.clone()),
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
    // One window finds the first row of each value of one key. Several keys need the sieve.
    let (keys, sieved) = if keys.len() > 1 { (Vec::new(), Some(keys)) } else { (keys, None) };
    let sieve = sieved.map(|keys| {
        let subject = subject.clone();
        Box::new(move |binder: Binder| sieve(binder, &subject, &keys)) as Later<Plan>
    });
    let (target, returning) = (subject.table.id, subject.returning.clone());
    let then =
        Box::new(move |binder: Binder| resolution(binder, subject, keys.first(), &conflict.action));
    Ok(Command::Staged(Staged { target, shape, step, numbered_by, sieve, then, returning }))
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

fn proposed(binder: Binder) -> Result<Subject> {
    let table = binder.stored_table(&excerpt())?.clone();
    Ok(Subject { table, alias: syntax::quoted("excluded"), with: None, returning: None })
}

fn all_columns(subject: &Subject) -> Vec<Expr> {
    subject.table.columns.iter().map(|column| subject.column(&column.name)).collect()
}

fn has_same_key(subject: &Subject, proposed: &Subject, key: &[String]) -> Option<Expr> {
    let equal = |name: &String| {
        syntax::binary(subject.column(name), BinaryOperator::Eq, proposed.column(name))
    };
    all_of(key.iter().map(equal))
}

/// The id of the first proposed row that has this row's `key`, or NULL if that has a NULL.
fn first_with_key(proposed: &Subject, key: &[String]) -> Result<Expr> {
    let names = [ROW_ID].into_iter().chain(key.iter().map(String::as_str));
    let columns: Vec<Expr> = names.map(|name| proposed.column(name)).collect();
    let places: Vec<String> = (2..=columns.len()).map(|place| format!("${place}")).collect();
    let (partition, known) = (places.join(", "), places.join(" IS NOT NULL AND "));
    let first = format!("min($1) OVER (PARTITION BY {partition})");
    syntax::fill(&format!("CASE WHEN {known} IS NOT NULL THEN {first} END"), &columns)
}

fn sieve(binder: Binder, subject: &Subject, keys: &[Vec<String>]) -> Result<Plan> {
    let proposed = proposed(binder)?;
    let (mut values, mut tests) = (all_columns(&proposed), Vec::new());
    for key in keys {
        values.push(first_with_key(&proposed, key)?);
        tests.push(is_unmatched(subject, has_same_key(subject, &proposed, key))?);
    }
    let mut query = syntax::select_from(proposed.rows(), |select| {
        (select.projection, select.selection) = (syntax::unnamed(values), all_of(tests));
    })?;
    let mut ordered = parse::query("SELECT 1 ORDER BY $1")?;
    syntax::substitute(&mut ordered, &[], &[proposed.column(ROW_ID)]);
    query.order_by = ordered.order_by;
    binder.query(query, None)
}

/// Without a `key`, no proposed row conflicts.
fn resolution(
    binder: Binder,
    subject: Subject,
    key: Option<&Vec<String>>,
    action: &ast::OnConflictAction,
) -> Result<Write> {
    let proposed = proposed(binder)?;
    let (mut steps, mut is_new, mut is_first) = (Vec::new(), None, None);
    if let Some(key) = key {
        let on = has_same_key(&subject, &proposed, key);
        is_new = Some(is_unmatched(&subject, on.clone())?);
        if let ast::OnConflictAction::DoUpdate(update) = action {
            let condition = all_of(on.into_iter().chain(update.selection.clone()));
            let others = alone(proposed.rows());
            steps.push(subject.removal(binder, Some(&update.assignments), others, condition)?);
        } else {
            let ids = [first_with_key(&proposed, key)?, proposed.column(ROW_ID)];
            is_first = Some(syntax::fill("($1 < $2) IS NOT TRUE", &ids)?);
        }
    }
    let query = syntax::select_from(proposed.rows(), |select| {
        (select.projection, select.selection, select.qualify) =
            (syntax::unnamed(all_columns(&proposed)), is_new, is_first);
    })?;
    steps.push(subject.insertion(binder, &[], query)?);
    Ok(subject.write(steps, true))
}
