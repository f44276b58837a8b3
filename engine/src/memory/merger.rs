//! The one run merger, under every sort, wherever its runs were sorted and wherever they lie.
//!
//! Each step takes from the front of every run the rows up to a common bound. No later row sorts
//! before those, so the steps can be sorted side by side and emitted in turn.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};

use super::{Parked, Pile};
use crate::Result;
use crate::cpu::SortOrder;
use crate::exec::{self, BatchStream, Statement};
use crate::monitor::Counters;

const MAX_BLOCK_ROWS: u64 = 8192;
/// Blocks are cut so that about this many runs can be merged at once.
const WANTED_RUNS: u64 = 64;
/// A step of this many rows is sorted inside the second-level cache.
const STEP_ROWS: usize = 64 << 10;
/// With fewer rows from each run, finding them would cost more than sorting them.
const MIN_ROWS_OF_A_RUN: usize = 512;

/// The blocks' worth of memory that a run takes: two of its own, and two in each step under way.
fn blocks_per_run(statement: &Statement) -> u64 {
    2 + 2 * statement.threads as u64
}

/// How many rows the batches of a run should have, given its size.
pub fn block_rows(rows: u64, size_bytes: u64, statement: &Statement) -> usize {
    const MIN_BLOCK_BYTES: u64 = 16 << 10;
    let block_bytes = statement.memory.room_bytes() / (WANTED_RUNS * blocks_per_run(statement));
    let row_bytes = size_bytes.div_ceil(rows.max(1)).max(1);
    (block_bytes.max(MIN_BLOCK_BYTES) / row_bytes).clamp(1, MAX_BLOCK_ROWS) as usize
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
        let blocks = runs.iter().flat_map(|run| &run.0);
        let run_bytes =
            blocks.map(Parked::size_bytes).max().unwrap_or(0) * blocks_per_run(&statement);
        let at_once = (statement.memory.room_bytes() / run_bytes.max(1)).max(8) as usize;
        let buffers = statement.memory.reserve(run_bytes * at_once.min(runs.len()) as u64)?;
        while runs.len() > at_once {
            let some = runs.drain(..at_once.min(runs.len() - at_once + 1)).collect();
            let park =
                |batch| std::future::ready(Parked::new(&batch, &statement.memory, &counters));
            let merged = merge(some, &order, &statement, &counters).and_then(park);
            runs.push_back(Pile(merged.try_collect().await?));
        }
        let merged = merge(runs.into(), &order, &statement, &counters);
        Ok::<_, crate::Error>(exec::holding(merged, buffers))
    };
    last_pass.try_flatten_stream().boxed()
}

fn merge(
    mut runs: Vec<Pile>,
    order: &Arc<SortOrder>,
    statement: &Arc<Statement>,
    counters: &Arc<Counters>,
) -> BatchStream {
    if runs.len() <= 1 {
        return exec::cooperative(runs.pop().unwrap_or_default().into_batches());
    }
    let block_rows = runs.iter().flat_map(|run| &run.0).map(Parked::rows).max().unwrap_or(1);
    let reach_rows = (STEP_ROWS / runs.len()).max(MIN_ROWS_OF_A_RUN).min(block_rows);
    let run =
        |pile: Pile| Run { loaded: VecDeque::new(), loaded_rows: 0, rest: pile.0.into_iter() };
    let mut runs: Vec<Run> = runs.into_iter().map(run).collect();
    let (order, timer) = (order.clone(), counters.clone());
    let steps = std::iter::from_fn(move || {
        let fronts = timer.timed(|| next_step(&mut runs, &order, reach_rows)).transpose()?;
        let order = order.clone();
        Some(fronts.map(|fronts| move || order.merge(fronts, block_rows)))
    });
    let blocks = exec::side_by_side(stream::iter(steps), statement, counters);
    blocks.map_ok(|blocks| stream::iter(blocks).map(Ok)).try_flatten().boxed()
}

/// Takes the next rows from each run, `reach_rows` at most.
fn next_step(
    runs: &mut Vec<Run>,
    order: &SortOrder,
    reach_rows: usize,
) -> Result<Option<Vec<RecordBatch>>> {
    let mut bound: Option<RecordBatch> = None;
    for run in runs.iter_mut() {
        if let Some(last) = run.row(reach_rows - 1)?
            && bound.as_ref().map_or(Ok(1), |bound| order.rows_up_to(&last, bound))? == 1
        {
            bound = Some(last);
        }
    }
    runs.retain(|run| run.loaded_rows > 0);
    let mut fronts = Vec::new();
    for run in runs.iter_mut() {
        let mut left_rows = reach_rows;
        while let Some(front) = run.loaded.front().filter(|_| left_rows > 0) {
            let near = front.slice(0, left_rows.min(front.num_rows()));
            let rows =
                bound.as_ref().map_or(Ok(near.num_rows()), |it| order.rows_up_to(&near, it))?;
            left_rows = if rows < near.num_rows() { 0 } else { left_rows - rows };
            fronts.extend((rows > 0).then(|| near.slice(0, rows)));
            run.skip(rows);
        }
    }
    Ok((!fronts.is_empty()).then_some(fronts))
}

struct Run {
    loaded: VecDeque<RecordBatch>,
    loaded_rows: usize,
    rest: std::vec::IntoIter<Parked>,
}

impl Run {
    /// The row that far from the front, if there is one. All up to it are loaded.
    fn row(&mut self, mut row: usize) -> Result<Option<RecordBatch>> {
        while self.loaded_rows <= row
            && let Some(parked) = self.rest.next()
        {
            self.loaded_rows += parked.rows();
            self.loaded.extend((parked.rows() > 0).then(|| parked.load()).transpose()?);
        }
        for batch in &self.loaded {
            match row.checked_sub(batch.num_rows()) {
                Some(further) => row = further,
                None => return Ok(Some(batch.slice(row, 1))),
            }
        }
        Ok(None)
    }

    /// Drops some rows of the first batch.
    fn skip(&mut self, rows: usize) {
        self.loaded_rows -= rows;
        if let Some(front) = self.loaded.pop_front().filter(|front| rows < front.num_rows()) {
            self.loaded.push_front(front.slice(rows, front.num_rows() - rows));
        }
    }
}
