//! The one run merger, under every sort, wherever its runs were sorted and wherever they lie.
//!
//! Each step takes from the front of every run the rows up to a common bound. No later row sorts
//! before those, so the steps can be sorted side by side and emitted in turn. The bound is found by
//! moving on whichever run lags, so a run holds one block, and hundreds are merged in one pass.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};

use super::{Parked, Pile};
use crate::Result;
use crate::cpu::SortOrder;
use crate::exec::{self, BatchStream, Statement};
use crate::monitor::Counters;

const MAX_BLOCK_ROWS: usize = 8192;
/// Smaller blocks would cost more to handle than another pass does.
const MIN_BLOCK_BYTES: u64 = 4 << 10;
/// Blocks are cut so that about this many runs can be merged at once.
const WANTED_RUNS: u64 = 512;
/// A step of this many rows is sorted inside the second-level cache.
const STEP_ROWS: u64 = 64 << 10;
/// With fewer rows from each run, finding them would cost more than sorting them.
const MIN_STRIDE_ROWS: usize = 16;

/// How many rows the batches of a run should have, given its size and the room that the sort began with.
pub fn block_rows(rows: u64, size_bytes: u64, room_bytes: u64) -> usize {
    let block_bytes = room_bytes / 2 / WANTED_RUNS;
    let row_bytes = size_bytes.div_ceil(rows.max(1)).max(1);
    ((block_bytes.max(MIN_BLOCK_BYTES) / row_bytes) as usize).clamp(1, MAX_BLOCK_ROWS)
}

/// The rows of `runs`, each of which is in `order`, in that order.
pub fn merge_runs(
    runs: Vec<Pile>,
    order: Arc<SortOrder>,
    statement: Arc<Statement>,
    counters: Arc<Counters>,
) -> BatchStream {
    let last_pass = async move {
        let mut runs = VecDeque::from(runs);
        // One half is for a block of each run, and one for the steps, which hold their rows twice.
        let (half_bytes, all_runs) = (statement.memory.room_bytes() / 2, runs.len() as u64);
        let blocks = runs.iter().map(|run| run.0.len() as u64).sum::<u64>();
        let rows = runs.iter().map(Pile::rows).sum::<u64>();
        let size_bytes = runs.iter().map(Pile::size_bytes).sum::<u64>().max(1);
        let (block_bytes, row_bytes) =
            (size_bytes.div_ceil(blocks.max(1)), size_bytes.div_ceil(rows.max(1)));
        let at_once = (half_bytes / block_bytes).max(8) as usize;
        let bytes_per_step_row = 2 * statement.threads as u64 * row_bytes;
        let step_rows = (half_bytes / bytes_per_step_row).min(STEP_ROWS).min(rows).max(1);
        let held_bytes =
            block_bytes * all_runs.min(at_once as u64) + bytes_per_step_row * step_rows;
        let buffers = statement.memory.reserve(held_bytes, &counters)?;

        let merge = |runs| merge(runs, step_rows as usize, &order, &statement, &counters);
        while runs.len() > at_once {
            let mut merged = merge(runs.drain(..at_once.min(runs.len() - at_once + 1)).collect());
            let mut run = Pile::default();
            while let Some(batch) = merged.try_next().await? {
                for block in exec::slices(batch, (block_bytes / row_bytes).max(1) as usize) {
                    run.0.push(Parked::new(&block, &statement.memory, &counters)?);
                }
            }
            runs.push_back(run);
        }
        Ok::<_, crate::Error>(exec::holding(merge(runs.into()), buffers))
    };
    last_pass.try_flatten_stream().boxed()
}

fn merge(
    mut runs: Vec<Pile>,
    step_rows: usize,
    order: &Arc<SortOrder>,
    statement: &Arc<Statement>,
    counters: &Arc<Counters>,
) -> BatchStream {
    if runs.len() <= 1 {
        return exec::cooperative(runs.pop().unwrap_or_default().into_batches());
    }
    let mut front = Front {
        order: order.clone(),
        step_rows,
        stride_rows: (step_rows / runs.len()).max(MIN_STRIDE_ROWS),
        unopened: runs,
        runs: Vec::new(),
    };
    let timer = counters.clone();
    let steps = std::iter::from_fn(move || {
        let stretches = timer.timed(|| front.next_step()).transpose()?;
        let order = front.order.clone();
        Some(stretches.map(|stretches| move || order.merge(&stretches, MAX_BLOCK_ROWS)))
    });
    let blocks = exec::side_by_side(stream::iter(steps), statement, counters);
    blocks.map_ok(|blocks| stream::iter(blocks).map(Ok)).try_flatten().boxed()
}

type Stretch = (Arc<RecordBatch>, Range<usize>);

/// Where a merge has got to in each of its runs.
struct Front {
    order: Arc<SortOrder>,
    step_rows: usize,
    /// How far a run is moved on at a time.
    stride_rows: usize,
    unopened: Vec<Pile>,
    /// Those with rows left, in descending order of their fences.
    runs: Vec<Run>,
}

struct Run {
    block: Arc<RecordBatch>,
    /// The block's first row that no step has taken.
    first: usize,
    /// The row before this is the run's fence. Up to there a step may look.
    end: usize,
    rest: std::vec::IntoIter<Parked>,
}

impl Run {
    fn open(mut blocks: std::vec::IntoIter<Parked>) -> Result<Option<Run>> {
        let Some(parked) = blocks.find(|parked| parked.rows() > 0) else { return Ok(None) };
        Ok(Some(Run { block: Arc::new(parked.load()?), first: 0, end: 0, rest: blocks }))
    }

    fn fence(&self) -> (&RecordBatch, usize) {
        (&self.block, self.end - 1)
    }
}

impl Front {
    /// Passes the lowest fences until it has enough rows, and then takes all that lie below the last.
    fn next_step(&mut self) -> Result<Option<Vec<Stretch>>> {
        for pile in std::mem::take(&mut self.unopened) {
            Run::open(pile.0.into_iter())?.map_or(Ok(()), |run| self.move_on(run))?;
        }
        let (mut stretches, mut passed_rows, mut bound) = (Vec::new(), 0, None);
        while passed_rows < self.step_rows
            && let Some(run) = self.runs.pop()
        {
            passed_rows += self.stride_rows.min(run.end - run.first);
            bound = Some((run.block.clone(), run.end - 1));
            if run.end < run.block.num_rows() {
                self.move_on(run)?;
            } else {
                stretches.extend((run.first < run.end).then_some((run.block, run.first..run.end)));
                Run::open(run.rest)?.map_or(Ok(()), |run| self.move_on(run))?;
            }
        }
        let Some((bound, bound_row)) = bound else { return Ok(None) };
        for run in &mut self.runs {
            let is_taken =
                |row| Ok(self.order.compare((&run.block, row), (&bound, bound_row))?.is_le());
            if run.first < run.end && is_taken(run.first)? {
                let end = first_failing(run.first + 1..run.end, is_taken)?;
                stretches.push((run.block.clone(), std::mem::replace(&mut run.first, end)..end));
            }
        }
        Ok(Some(stretches))
    }

    /// Sets the next fence of `run`, whose block has rows past the last.
    fn move_on(&mut self, mut run: Run) -> Result<()> {
        run.end = (run.end + self.stride_rows).min(run.block.num_rows());
        let is_ahead =
            |other: usize| Ok(self.order.compare(self.runs[other].fence(), run.fence())?.is_ge());
        // Runs of an input that was nearly in order take their turns one after another.
        let place = match self.runs.len().checked_sub(1) {
            Some(last) if !is_ahead(last)? => first_failing(0..last, is_ahead)?,
            _ => self.runs.len(),
        };
        self.runs.insert(place, run);
        Ok(())
    }
}

/// A binary search for where `holds` stops holding.
fn first_failing(mut within: Range<usize>, holds: impl Fn(usize) -> Result<bool>) -> Result<usize> {
    while !within.is_empty() {
        let middle = within.start.midpoint(within.end);
        if holds(middle)? { within.start = middle + 1 } else { within.end = middle }
    }
    Ok(within.start)
}
