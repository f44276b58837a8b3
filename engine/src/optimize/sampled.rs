//! Guesses from what ANALYZE found: common values, histograms, and a sample of whole rows.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::buffer::BooleanBuffer;
use hashbrown::HashMap;
use penstock_storage::{ColumnData, ColumnId, ColumnSummary, Scalar, Summary, Table, Values};

use super::conditions::is_movable;
use super::skip::scalar;
use crate::cpu;
use crate::plan::{Class, Expr, Field, Range, Value, Var};
use crate::table::arrays;

/// More of a filter's rows would tell no more of where their keys lie.
const MAX_KEPT_KEYS: usize = 256;
/// A sample cannot show that a join is empty.
const LEAST_LIFT: f64 = 1e-3;

/// The scanned columns whose tables have been analysed.
#[derive(Default)]
pub struct Sampled {
    columns: HashMap<Var, Column>,
}

pub struct Column {
    summary: Arc<Summary>,
    index: usize,
    field: Field,
    /// The share of the table's rows that may be newer than the summary.
    new_share: f64,
    array: OnceCell<Option<ArrayRef>>,
    conditions: Rc<Conditions>,
}

/// Those on one scan.
pub struct Conditions {
    tests: Vec<Expr>,
    /// The sampled rows that meet them.
    met: OnceCell<Option<BooleanBuffer>>,
}

impl Conditions {
    pub fn new(tests: &[Expr]) -> Rc<Conditions> {
        Rc::new(Conditions { tests: tests.to_vec(), met: OnceCell::new() })
    }
}

/// What is known of the values of one side of an equality.
pub struct Key<'a> {
    domain: f64,
    range: Option<Range>,
    column: Option<&'a ColumnSummary>,
    /// The values in the sampled rows that meet its scan's conditions, if there are conditions.
    kept: Option<Vec<Option<Scalar>>>,
}

/// How many times more pairs are equal than if both sides were spread evenly over the larger
/// domain. Skew raises it, NULLs lower it, and a filter may pick just the keys that are in use.
#[derive(Clone, Copy)]
pub struct Lift {
    pub found: f64,
    /// What picking only keys in the other side's range would make it. Most days of a calendar,
    /// for one, have no sales, and are not asked for.
    pub if_picked: f64,
}

impl Lift {
    /// Of several equalities. Skew in one part of a key says little of the whole.
    pub fn joint(lifts: impl ExactSizeIterator<Item = Lift>) -> f64 {
        let is_alone = lifts.len() == 1;
        lifts.map(|it| if is_alone { it.found } else { it.found.min(it.if_picked) }).product()
    }

    /// Once other joins have left this share of the side with the larger domain.
    pub fn after_thinning(self, share: f64) -> Lift {
        Lift { found: (self.found / share).min(self.if_picked).max(self.found), ..self }
    }
}

impl Column {
    pub fn summary(&self) -> &ColumnSummary {
        &self.summary.columns[self.index]
    }

    pub fn share_equal(&self, value: &Value, domain: f64) -> Option<f64> {
        let summary = self.summary();
        let rest = (summary.rest_share / summary.rest_distinct()).max(self.new_share / domain);
        Some(summary.common_share(&scalar(value)?).unwrap_or(rest))
    }

    pub fn share_within(&self, wanted: Range) -> f64 {
        let (summary, now) = (self.summary(), self.field.expr().range());
        let common = summary.common.iter().filter_map(|(value, _)| match value {
            Scalar::Integer(value) => Some(*value),
            Scalar::Bytes(_) => None,
        });
        let seen = common.chain(summary.histogram.iter().copied()).map(Range::point);
        // New rows tend to lie beyond all the old ones, as times and serial numbers do.
        let seen = seen.reduce(Range::union).map_or(0.0, |seen| overlap(seen, wanted));
        let beyond = (overlap(now, wanted) - seen).max(0.0) / now.span() as f64;
        (summary.share_between(wanted.min, wanted.max) + beyond.min(self.new_share)).min(1.0)
    }

    /// The sample, made to agree with the facts on whose word expressions drop their checks.
    fn to_array(&self) -> Option<ArrayRef> {
        let (sample, facts) = (&self.summary().sample, &self.field.facts);
        let values = match (facts.range, self.field.class()) {
            (_, Class::Opaque) => return None,
            (Some(range), _) => {
                let within = |row| match sample.scalar(row) {
                    Some(Scalar::Integer(value)) => value.clamp(range.min, range.max),
                    _ => range.min,
                };
                Values::I128((0..sample.len()).map(within).collect())
            }
            (None, _) => sample.values.clone(),
        };
        let validity = sample.validity.clone().filter(|_| facts.nullable);
        arrays::to_array(&ColumnData { values, validity }, &self.field.carrier()).ok()
    }
}

/// How many integers two ranges share.
fn overlap(a: Range, b: Range) -> f64 {
    let both = Range::new(a.min.max(b.min), a.max.min(b.max));
    if both.min <= both.max { both.span() as f64 } else { 0.0 }
}

impl Sampled {
    pub fn learn(
        &mut self,
        field: &Field,
        table: &Table,
        column: ColumnId,
        conditions: &Rc<Conditions>,
    ) -> Option<&Column> {
        let (summary, def) = (table.summary()?, table.columns.iter().find(|it| it.id == column)?);
        let is_it = |it: &ColumnSummary| (it.id, it.column_type) == (def.id, def.column_type);
        let learnt = Column {
            index: summary.columns.iter().position(is_it)?,
            summary: summary.clone(),
            field: field.clone(),
            new_share: (table.changed_rows() as f64 / table.rows().max(1) as f64).min(1.0),
            array: OnceCell::new(),
            conditions: conditions.clone(),
        };
        Some(self.columns.entry(field.var).insert(learnt).into_mut())
    }

    pub fn column(&self, value: &Expr) -> Option<&Column> {
        self.columns.get(&value.as_var()?)
    }

    /// The sampled rows that meet a condition of a scan, if it can be tried on them.
    fn meeting(&self, condition: &Expr) -> Option<BooleanBuffer> {
        let mut vars = Vec::new();
        condition.for_each_var(&mut |var| vars.push(var));
        vars.sort_unstable();
        vars.dedup();
        let array = |var: &Var| {
            let column = self.columns.get(var)?;
            Some((*var, column.array.get_or_init(|| column.to_array()).clone()?))
        };
        let arrays: Vec<_> = vars.iter().map(array).collect::<Option<_>>()?;
        let rows = arrays.first().filter(|_| is_movable(condition))?.1.len();
        let answers = cpu::evaluate(condition, &arrays, rows).ok()?;
        Some(answers.as_boolean_opt()?.iter().map(|it| it == Some(true)).collect())
    }

    /// The share of a scan's rows that meet `conditions`. `guess` gives that of any of them, and
    /// stands where the sample agrees, since a histogram can tell smaller shares apart.
    pub fn share(&self, conditions: &[Expr], guess: impl Fn(&[Expr]) -> f64) -> f64 {
        let (mut tried, mut others, mut met) = (Vec::new(), Vec::new(), None::<BooleanBuffer>);
        for condition in conditions {
            match self.meeting(condition) {
                Some(rows) => {
                    met = Some(met.map_or(rows.clone(), |met| &met & &rows));
                    tried.push(condition.clone());
                }
                None => others.push(condition.clone()),
            }
        }
        let mut column = None;
        tried.iter().for_each(|it| it.for_each_var(&mut |var| column = self.columns.get(&var)));
        let Some((met, column)) = met.zip(column) else { return guess(conditions) };
        let (rows, found, guessed) = (met.len() as f64, met.count_set_bits() as f64, guess(&tried));
        let is_whole = met.len() as u64 == column.summary.rows;
        let agrees = (found - guessed * rows).abs() <= 1.0 + 2.0 * (guessed * rows).sqrt();
        let share = if agrees && !is_whole { guessed } else { found.max(0.5) / rows };
        share.max(guessed.min(column.new_share)) * guess(&others)
    }

    /// Where no sampled row meets all the conditions, those that meet the strictest must do.
    fn meeting_most(&self, conditions: &[Expr]) -> Option<BooleanBuffer> {
        let mut each: Vec<_> = conditions.iter().filter_map(|it| self.meeting(it)).collect();
        each.sort_by_key(BooleanBuffer::count_set_bits);
        each.into_iter().reduce(|met, rows| {
            Some(&met & &rows).filter(|both| both.count_set_bits() > 0).unwrap_or(met)
        })
    }

    pub fn key(&self, value: &Expr, domain: f64) -> Key<'_> {
        let column = self.column(value);
        let kept = column.and_then(|column| {
            let Conditions { tests, met } = &*column.conditions;
            let met = met.get_or_init(|| self.meeting_most(tests)).as_ref()?;
            let rows = met.set_indices().step_by(met.count_set_bits() / MAX_KEPT_KEYS + 1);
            Some(rows.map(|row| column.summary().sample.scalar(row)).collect())
        });
        Key { domain, range: value.facts.range, column: column.map(Column::summary), kept }
    }
}

impl Key<'_> {
    pub fn lift(&self, other: &Key) -> Lift {
        if self.column.is_none() && other.column.is_none() {
            return Lift { found: 1.0, if_picked: 1.0 };
        }
        let rank = |key: &Key| (key.domain, key.kept.is_some());
        let (wide, narrow) = if rank(self) >= rank(other) { (self, other) } else { (other, self) };
        // The share of the narrow side that has one of the wide side's values, if that is in range.
        let in_range = wide.share_within(narrow.range);
        let usual = narrow.rest_share() / narrow.rest_distinct().max(wide.domain * in_range);
        let matches = |value: &Scalar| match (value, narrow.range) {
            (Scalar::Integer(value), Some(range)) if !range.contains(*value) => 0.0,
            _ => narrow.common_share(value).unwrap_or(usual),
        };
        let if_picked = narrow.present_share() / narrow.domain.max(wide.domain * in_range);
        let equal = match &wide.kept {
            Some(kept) if !kept.is_empty() => {
                kept.iter().flatten().map(matches).sum::<f64>() / kept.len() as f64
            }
            // A filter for what is too rare to be sampled probably asks for what is there.
            Some(_) => if_picked,
            None => {
                let both: f64 = wide.common().iter().map(|it| it.1 * matches(&it.0)).sum();
                let only_narrow =
                    narrow.common().iter().filter(|it| wide.common_share(&it.0).is_none());
                let met = only_narrow.map(|it| it.1).sum::<f64>() / wide.rest_distinct();
                both + wide.rest_share() * (met + in_range * usual)
            }
        };
        let [found, if_picked] = [equal, if_picked].map(|it| (it * wide.domain).max(LEAST_LIFT));
        Lift { found, if_picked }
    }

    fn common(&self) -> &[(Scalar, f64)] {
        self.column.map_or(&[], |it| &it.common)
    }

    fn common_share(&self, value: &Scalar) -> Option<f64> {
        self.column?.common_share(value)
    }

    fn present_share(&self) -> f64 {
        self.column.map_or(1.0, |it| 1.0 - it.null_share)
    }

    fn rest_share(&self) -> f64 {
        self.column.map_or(1.0, |it| it.rest_share)
    }

    fn rest_distinct(&self) -> f64 {
        (self.domain - self.common().len() as f64).max(1.0)
    }

    /// The share of its values, NULLs aside, that lie in `range`.
    fn share_within(&self, range: Option<Range>) -> f64 {
        let Some((own, range)) = self.range.zip(range) else { return 1.0 };
        let even = overlap(own, range) / own.span() as f64;
        let counted = self.column.map(|it| it.share_between(range.min, range.max));
        // New keys are missing from the histogram.
        counted.filter(|it| *it > 0.0).map_or(even, |it| it / self.present_share())
    }
}
