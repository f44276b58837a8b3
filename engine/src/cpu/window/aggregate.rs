//! Aggregates over frames, by the folds that a Reduce has: each distinct frame is one group.
//!
//! A long frame takes the rows at its edges one by one, and the rest from a tree of saved states. A
//! frame that extends the one before it takes just the new rows. Nothing is ever subtracted, so a
//! huge float that leaves a frame takes nothing with it.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::Context;
use super::column::Column;
use super::frames::Frames;
use crate::Result;
use crate::cpu::data::{Vector, loops};
use crate::cpu::reduce::{Fold, Outcome, Rows, State};
use crate::plan::Aggregate;

/// How many entries of one level of a tree make an entry of the next.
const FANOUT: u64 = 16;
/// Entries are folded this many at a time.
const STEP_ENTRIES: usize = 32 << 10;
/// A fold that keeps its rows holds no more than this many at once, unless one frame has.
const MAX_KEPT_ROWS: u64 = 1 << 20;

/// An aggregate, compiled.
pub struct FrameAggregate {
    /// Each with whether it reads the arguments.
    folds: Vec<(Fold, bool)>,
    outcome: Outcome,
}

/// For one fold over one piece: the levels above the rows, lowest first. Built when first wanted.
#[derive(Default)]
pub struct Tree(OnceLock<Result<Vec<Column>>>);

/// Some positions of one level, and the group that they go into.
type Stretch = (u32, Range<u64>);

impl FrameAggregate {
    pub fn new(aggregate: &Aggregate, may_be_empty: bool) -> Result<FrameAggregate> {
        let mut folds = Vec::new();
        let outcome = Outcome::new(aggregate, &aggregate.args, may_be_empty, &mut |fold, args| {
            folds.push((fold, !args.is_empty()));
            folds.len() - 1
        })?;
        Ok(FrameAggregate { folds, outcome })
    }

    pub fn trees(&self) -> Vec<Tree> {
        self.folds.iter().map(|_| Tree::default()).collect()
    }

    pub fn compute(
        &self,
        frames: &Frames,
        args: &Column,
        trees: &[Tree],
        context: &Context,
    ) -> Result<Arc<Vector>> {
        let (mut distinct, mut groups) = (Vec::new(), Vec::with_capacity(frames.rows().len()));
        for frame in frames.rows() {
            if distinct.last() != Some(&frame) {
                distinct.push(frame);
            }
            groups.push(distinct.len() as u32 - 1);
        }
        let keeps_rows = self.folds.iter().any(|(fold, _)| fold.keeps_rows());
        let room = if keeps_rows { MAX_KEPT_ROWS } else { u64::MAX };
        let mut results = Vec::new();
        for some in crate::memory::packed(distinct, |frame| rows_in(frame), room) {
            let folded = self.folds.iter().zip(trees).map(|((fold, reads_args), tree)| {
                if !reads_args {
                    let counts = loops::map(&some, |frame| rows_in(frame) as i64);
                    return Ok(Arc::new(Vector::of(counts, None)));
                }
                Folding { fold, args, context }.over(&some, tree).map(Arc::new)
            });
            results.push(self.outcome.compute(&folded.collect::<Result<Vec<_>>>()?)?);
        }
        let results = Vector::concat(&results)?;
        Ok(if results.len() == groups.len() { results } else { Arc::new(results.take(&groups)?) })
    }
}

fn rows_in(frame: &[Range<u64>]) -> u64 {
    frame.iter().map(|span| span.end - span.start).sum()
}

struct Folding<'a> {
    fold: &'a Fold,
    args: &'a Column,
    context: &'a Context,
}

impl Folding<'_> {
    fn over(&self, frames: &[&[Range<u64>]], tree: &Tree) -> Result<Vector> {
        let (mut stretches, mut extending) =
            (Vec::<Stretch>::with_capacity(frames.len()), Vec::new());
        let is_number = self.fold.state_bytes().is_some();
        for (group, &frame) in (0..).zip(frames) {
            match (frames[(group as usize).saturating_sub(1)], frame) {
                ([last], [own]) if is_number && last.start == own.start && last.end < own.end => {
                    stretches.push((group, last.end..own.end));
                    extending.push(group);
                }
                _ => stretches.extend(frame.iter().map(|span| (group, span.clone()))),
            }
        }
        let direct_rows: u64 = stretches.iter().map(|(_, span)| span.end - span.start).sum();
        let is_long = direct_rows > FANOUT * (frames.len() as u64).max(1024);
        let levels = match is_long && !self.fold.keeps_rows() {
            true => tree.0.get_or_init(|| self.levels()).as_deref().map_err(Clone::clone)?,
            false => &[],
        };
        let mut state = self.fold.start()?;
        self.add(&mut state, frames.len(), 0, stretches, levels)?;
        self.fold.extend(&mut state, frames.len(), &extending);
        self.fold.finish(state, frames.len())
    }

    /// Adds stretches of one level, with each group's entries in their order.
    fn add(
        &self,
        state: &mut State,
        groups: usize,
        level: usize,
        mut stretches: Vec<Stretch>,
        levels: &[Column],
    ) -> Result<()> {
        let (mut middles, mut ends) = (Vec::new(), Vec::new());
        for (group, span) in &mut stretches {
            if level < levels.len() && span.end - span.start >= 2 * FANOUT {
                let middle = span.start.div_ceil(FANOUT)..span.end / FANOUT;
                ends.push((*group, middle.end * FANOUT..span.end));
                span.end = middle.start * FANOUT;
                middles.push((*group, middle));
            } else if ends.last().is_some_and(|(last, _)| last == group) {
                ends.push((*group, std::mem::take(span)));
            }
        }
        let column = level.checked_sub(1).map_or(self.args, |above| &levels[above]);
        self.take_in(state, groups, level, column, stretches)?;
        if !middles.is_empty() {
            self.add(state, groups, level + 1, middles, levels)?;
        }
        self.take_in(state, groups, level, column, ends)
    }

    fn take_in(
        &self,
        state: &mut State,
        total_groups: usize,
        level: usize,
        column: &Column,
        stretches: Vec<Stretch>,
    ) -> Result<()> {
        let (mut positions, mut groups) = (Vec::new(), Vec::new());
        let mut flush = |positions: &mut Vec<u64>, groups: &mut Vec<u32>| {
            self.context.statement.cancellation.check()?;
            let rows = Rows { len: positions.len(), groups: Some(groups), total_groups };
            self.fold_in(state, rows, level, &column.gather(positions)?)?;
            positions.clear();
            groups.clear();
            Ok::<_, crate::Error>(())
        };
        for (group, mut span) in stretches {
            while !span.is_empty() {
                let end = span.end.min(span.start + (STEP_ENTRIES - positions.len()) as u64);
                positions.extend(std::mem::replace(&mut span.start, end)..end);
                groups.resize(positions.len(), group);
                if positions.len() == STEP_ENTRIES {
                    flush(&mut positions, &mut groups)?;
                }
            }
        }
        if positions.is_empty() { Ok(()) } else { flush(&mut positions, &mut groups) }
    }

    fn fold_in(
        &self,
        state: &mut State,
        rows: Rows,
        level: usize,
        values: &[Arc<Vector>],
    ) -> Result<()> {
        if level == 0 {
            self.fold.update(state, rows, values)
        } else {
            self.fold.merge(state, rows, values)
        }
    }

    fn levels(&self) -> Result<Vec<Column>> {
        let mut levels = Vec::<Column>::new();
        while let below = levels.last().unwrap_or(self.args)
            && below.len() >= 2 * FANOUT
        {
            let (mut level, entries) = (Column::default(), below.len() / FANOUT);
            for first in (0..entries).step_by(STEP_ENTRIES / FANOUT as usize) {
                let own = first..entries.min(first + STEP_ENTRIES as u64 / FANOUT);
                let stretches = (0..)
                    .zip(own)
                    .map(|(group, entry)| (group, entry * FANOUT..(entry + 1) * FANOUT));
                let stretches: Vec<Stretch> = stretches.collect();
                let (mut state, groups) = (self.fold.start()?, stretches.len());
                self.take_in(&mut state, groups, levels.len(), below, stretches)?;
                let saved: Vec<_> =
                    self.fold.save(state, groups)?.into_iter().map(Arc::new).collect();
                level.push(&saved, self.context)?;
            }
            levels.push(level);
        }
        Ok(levels)
    }
}
