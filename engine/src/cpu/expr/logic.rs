//! AND, OR and CASE: the operations whose earlier arguments guard their later ones.

use std::sync::Arc;

use super::Program;
use super::compare::{as_range_test, overlap};
use crate::Result;
use crate::cpu::data::{Batch, Buffer, Lane, Mask, Picks, Vector, loops, with_lane};
use crate::plan::Expr;

/// Conditions that must all hold, with the bounds on one value joined into one range test.
pub fn conjuncts(conditions: &[Expr]) -> Result<Vec<Program>> {
    let bound = |condition| {
        let (subject, range, inside) = as_range_test(condition)?;
        (inside && !subject.can_fail()).then_some((subject, range))
    };
    let mut bounds: Vec<_> = conditions.iter().map(bound).collect();
    let mut is_joined = vec![false; conditions.len()];
    let mut programs = Vec::new();
    for (index, condition) in conditions.iter().enumerate() {
        let Some((subject, mut range)) = bounds[index].take() else {
            programs.extend((!is_joined[index]).then(|| Program::new(condition)).transpose()?);
            continue;
        };
        for (later, is_joined) in bounds.iter_mut().zip(&mut is_joined).skip(index) {
            if let Some((_, other)) = later.take_if(|(other, _)| *other == subject) {
                range = range.zip(other).and_then(|(range, other)| overlap(range, other));
                *is_joined = true;
            }
        }
        programs.push(Program::within(subject, range, true)?);
    }
    Ok(programs)
}

pub fn connect(args: &[Program], settled_by: bool, batch: &mut Batch) -> Result<Vector> {
    let mut open = Mask::filled(batch.rows(), true);
    let mut unknown: Option<Mask> = None;
    for arg in args {
        if !open.any() {
            break;
        }
        let value = run_guarded(arg, &open, batch)?;
        open = open.and_not(&value.rows_equal_to(settled_by));
        if let Some(nulls) = value.valid.as_ref().map(Mask::not) {
            unknown = Some(unknown.iter().fold(nulls, Mask::or));
        }
    }
    let valid = unknown.map(|unknown| unknown.and(&open).not());
    Ok(Vector::of_bools(if settled_by { open.not() } else { open }, valid))
}

/// A condition for the `wanted` rows. Its value for the others is arbitrary.
fn run_guarded(condition: &Program, wanted: &Mask, batch: &mut Batch) -> Result<Arc<Vector>> {
    let rows = batch.rows();
    if !condition.effort.wants_selection(wanted.count(), rows) {
        return condition.run(batch);
    }
    let picks = Picks::new(wanted.rows());
    let value = condition.run(&mut batch.clone().select(&picks))?;
    let valid = value.valid.as_ref().map(|valid| valid.spread(picks.rows(), rows));
    Ok(Arc::new(Vector::of_bools(value.bools().spread(picks.rows(), rows), valid)))
}

/// Up to this cost, computing every branch for every row is cheaper than sorting rows into branches.
const BLENDED_CASE_COST: usize = 48;

/// Lays each branch over those after it.
fn blended_case<T: Lane>(program: &Program, batch: &mut Batch) -> Result<Arc<Vector>> {
    let (branches, otherwise) = program.args.as_chunks::<2>();
    let otherwise = otherwise[0].run(batch)?.into_class(program.class);
    let (mut values, mut valid) =
        (Buffer::copy_of(otherwise.lanes::<T>()), otherwise.valid.clone());
    for [when, then] in branches.iter().rev() {
        let (taken, then) = (when.holds(batch)?, then.run(batch)?.into_class(program.class));
        loops::blend(&mut values, then.lanes(), taken.words());
        if valid.is_some() || then.valid.is_some() {
            let others = taken.not().within(valid.as_ref());
            valid = taken.within(then.valid.as_ref()).or(&others).unless_full();
        }
    }
    Ok(Arc::new(Vector::of(values, valid)))
}

pub fn case(program: &Program, batch: &mut Batch) -> Result<Arc<Vector>> {
    let is_number = program.class.is_integer() || program.class.is_float();
    if is_number && !program.effort.can_fail && program.effort.cost <= BLENDED_CASE_COST {
        return with_lane!(program.class, T => blended_case::<T>(program, batch));
    }
    let mut open = Mask::filled(batch.rows(), true);
    let mut parts: Vec<(Buffer<u32>, Arc<Vector>)> = Vec::new();
    for branch in program.args.chunks(2) {
        let (taken, result) = match branch {
            [when, then] => (run_guarded(when, &open, batch)?.rows_equal_to(true).and(&open), then),
            _ => (open.clone(), &branch[0]),
        };
        match taken.count() {
            count if count == batch.rows() => {
                return Ok(result.run(batch)?.into_class(program.class));
            }
            0 => continue,
            _ => {}
        }
        let rows = taken.rows();
        let value = result.run(&mut batch.clone().select(&Picks::new(rows.clone())))?;
        parts.push((rows, value.into_class(program.class)));
        open = open.and_not(&taken);
        if !open.any() {
            break;
        }
    }
    Ok(Arc::new(Vector::interleave(&parts, batch.rows())?))
}
