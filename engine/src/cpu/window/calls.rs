//! What each window function reads of a piece, and its values for one block.

use std::ops::Range;
use std::sync::Arc;

use super::Context;
use super::aggregate::{FrameAggregate, Tree};
use super::column::Column;
use super::frames::{Frames, Places};
use crate::Result;
use crate::cpu::data::{Batch, Buffer, Vector};
use crate::cpu::expr::Program;
use crate::plan::{WindowCall, WindowFunction};

/// A call, compiled.
pub struct Call {
    pub written: WindowCall,
    args: Vec<Program>,
    aggregate: Option<FrameAggregate>,
}

/// One call's arguments over one piece.
pub struct Inputs {
    /// Without the NULLs, for a `Pick` that skips them.
    args: Column,
    /// For such a one, how many values there are up to each row, the row's own included.
    values_so_far: Column,
    trees: Vec<Tree>,
}

impl Call {
    pub fn new(written: &WindowCall) -> Result<Call> {
        let compile = |aggregate| FrameAggregate::new(&aggregate, written.frame.may_be_empty());
        let aggregate = written.aggregate().map(compile).transpose()?;
        Ok(Call { written: written.clone(), args: Program::all(&written.args)?, aggregate })
    }

    pub fn rank(&self, places: &Places) -> Result<Arc<Vector>> {
        let within = |positions: Vec<u64>, first: u64| {
            let pairs = positions.into_iter().zip(&places.partitions);
            pairs.map(|(position, partition)| position - partition.start + first).collect()
        };
        let ranks: Vec<u64> = match self.written.function {
            WindowFunction::RowNumber => within(places.positions.clone().collect(), 1),
            WindowFunction::Rank => within(places.peer_starts(0)?, 1),
            WindowFunction::LastRank => within(places.peer_starts(1)?, 0),
            WindowFunction::DenseRank => {
                places.peer_numbers.iter().map(|(own, first)| own - first + 1).collect()
            }
            _ => {
                places.partitions.iter().map(|partition| partition.end - partition.start).collect()
            }
        };
        Ok(Arc::new(Vector::of(Buffer::copy_of(&ranks).cast::<i64>(), None)))
    }

    pub fn over(&self, frames: &Frames, inputs: &Inputs, context: &Context) -> Result<Arc<Vector>> {
        match (&self.aggregate, &self.written.function) {
            (Some(aggregate), _) => aggregate.compute(frames, &inputs.args, &inputs.trees, context),
            (_, &WindowFunction::Pick { nth, from_end, skip_nulls: false }) => {
                self.pick(frames, nth, from_end, &inputs.args)
            }
            (_, &WindowFunction::Pick { nth, from_end, skip_nulls: true }) => {
                self.pick(&inputs.among_values(frames)?, nth, from_end, &inputs.args)
            }
            _ => unreachable!("a rank has no frame"),
        }
    }

    fn pick(
        &self,
        frames: &Frames,
        nth: u64,
        from_end: bool,
        values: &Column,
    ) -> Result<Arc<Vector>> {
        let position = |frame: &[Range<u64>]| {
            let rows: u64 = frame.iter().map(|span| span.end - span.start).sum();
            let from_last = rows.checked_sub(nth)?.checked_sub(1)?;
            let mut skipped = if from_end { from_last } else { nth };
            frame.iter().find_map(|span| {
                let position = span.start + skipped;
                skipped = position.saturating_sub(span.end);
                span.contains(&position).then_some(position)
            })
        };
        let (mut found_rows, mut positions, mut missing_rows) =
            (Vec::new(), Vec::new(), Vec::new());
        for (row, frame) in (0..).zip(frames.rows()) {
            match position(frame) {
                Some(position) => {
                    found_rows.push(row);
                    positions.push(position);
                }
                None => missing_rows.push(row),
            }
        }
        let result = &self.written.result;
        let nulls = Arc::new(Vector::nulls(result.class(), &result.data_type, missing_rows.len()));
        if positions.is_empty() {
            return Ok(nulls);
        }
        let found = values.gather(&positions)?.swap_remove(0).into_class(result.class());
        if missing_rows.is_empty() {
            return Ok(found);
        }
        let parts =
            [(Buffer::copy_of(&found_rows), found), (Buffer::copy_of(&missing_rows), nulls)];
        Ok(Arc::new(Vector::interleave(&parts, frames.rows().len())?))
    }
}

impl Inputs {
    pub fn new(call: &Call) -> Inputs {
        let trees = call.aggregate.as_ref().map(FrameAggregate::trees).unwrap_or_default();
        Inputs { args: Column::default(), values_so_far: Column::default(), trees }
    }

    pub fn add(&mut self, call: &Call, batch: &mut Batch, context: &Context) -> Result<()> {
        let mut args = Program::run_all(&call.args, batch)?;
        if let WindowFunction::Pick { skip_nulls: true, .. } = call.written.function {
            let counts = (0..batch.rows()).scan(self.args.len(), |count, row| {
                *count += u64::from(args[0].is_valid(row));
                Some(*count)
            });
            self.values_so_far.push_numbers(&counts.collect::<Vec<_>>(), context)?;
            if let Some(valid) = &args[0].valid {
                args[0] = Arc::new(args[0].take(&valid.rows())?);
            }
        }
        self.args.push(&args, context)
    }

    /// The same frames, in positions that count only the values that are not NULL.
    fn among_values(&self, frames: &Frames) -> Result<Frames> {
        let edges = || frames.spans.iter().flat_map(|span| [span.start, span.end]);
        let rows_before: Vec<u64> = edges().map(|edge| edge.saturating_sub(1)).collect();
        let counts = self.values_so_far.numbers(&rows_before)?;
        let counts: Vec<u64> =
            edges().zip(counts.iter()).map(|(edge, &count)| count.min(edge)).collect();
        let spans = counts.chunks(2).map(|pair| pair[0]..pair[1]).collect();
        Ok(Frames { spans, spans_per_row: frames.spans_per_row })
    }
}
