//! Sort and top-k. Each worker sorts its rows in runs, which it parks, and the run merger does the
//! rest.

mod order;
mod sieve;

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::DataType;
use futures::{StreamExt, TryFutureExt};

pub use order::{SortOrder, comparator};

use self::sieve::{Bound, Sieve};
use crate::Result;
use crate::exec::{self, BatchStream, Producer, Statement};
use crate::memory::{self, Parked, Pile, Reservation};
use crate::monitor::{Counters, Stage};
use crate::plan::{Node, SortKey};

/// Longer runs would be gathered from beyond the cache, and stall a worker for too long.
const RUN_ROWS: usize = 256 << 10;
/// Sorting has a word and a number for each row, and a copy of one column at a time.
const ROW_BYTES: u64 = 24;
/// A top-k is cut back once it has twice its limit, and this many rows or batches. Batches
/// count too, so that the bound keeps falling when few rows pass it.
const MIN_TOP_ROWS: usize = 4096;
const MIN_TOP_BATCHES: usize = 4;

pub fn lower(
    node: &Node,
    keys: &[SortKey],
    limit: Option<u64>,
    statement: &Arc<Statement>,
) -> Result<Arc<dyn Producer>> {
    let sort = Sort::new(node, keys, limit, statement)?;
    let positions = node.inputs[0].positions(node.output.iter().map(|field| field.var))?;
    Ok(exec::flow::flow(node, statement, 1, move |_| {
        let positions = positions.clone();
        let sorted = exec::flow::cut(sort.clone().rows(), 0, limit);
        sorted.map(move |batch| Ok(batch?.project(&positions)?)).boxed()
    }))
}

/// Sorts the input of a node, with all its columns.
pub struct Sort {
    input: Arc<dyn Producer>,
    order: Arc<SortOrder>,
    limit: usize,
    bound: Arc<Bound>,
    statement: Arc<Statement>,
    counters: Arc<Counters>,
}

impl Sort {
    pub fn new(
        node: &Node,
        keys: &[SortKey],
        limit: Option<u64>,
        statement: &Arc<Statement>,
    ) -> Result<Arc<Sort>> {
        let (order, bound) = (SortOrder::new(&node.inputs[0], keys)?, Arc::<Bound>::default());
        let mut input = exec::lower(&node.inputs[0], statement)?;
        if let (Some(&key), Some(_)) = (order.keys.first(), limit) {
            input = Arc::new(Sieve {
                input,
                schema: node.inputs[0].schema(),
                key,
                bound: bound.clone(),
            });
        }
        Ok(Arc::new(Sort {
            input,
            order: Arc::new(order),
            bound,
            limit: limit.and_then(|rows| rows.try_into().ok()).unwrap_or(usize::MAX),
            statement: statement.clone(),
            counters: statement.nodes.counters(node.id, Stage::Main),
        }))
    }

    /// They may go on past the limit.
    pub fn rows(self: Arc<Self>) -> BatchStream {
        if self.order.keys.is_empty() {
            return exec::merged(self.input.clone());
        }
        let merged = async move {
            let workers = self.input.partitions().clamp(1, self.statement.threads);
            let room_bytes = self.statement.memory.room_bytes();
            let start = || Ok(Runs::new(self.clone(), room_bytes, workers));
            let all = exec::drain(&self.input, &self.statement, start, Runs::push, Runs::finish);
            let runs = all.await?.concat();
            let Sort { order, statement, counters, .. } = &*self;
            Ok(memory::merge_runs(runs, order.clone(), statement.clone(), counters.clone()))
        };
        merged.try_flatten_stream().boxed()
    }
}

/// One worker's runs, and the rows of the next one.
struct Runs {
    sort: Arc<Sort>,
    runs: Vec<Pile>,
    waiting: Vec<RecordBatch>,
    waiting_rows: usize,
    waiting_bytes: u64,
    /// The most that copying any one column takes. A text's bytes are shared, and only its views copied.
    copy_bytes: u64,
    /// This worker's, and that of all together.
    room_bytes: u64,
    sort_room_bytes: u64,
    reservation: Reservation,
}

impl Runs {
    fn new(sort: Arc<Sort>, sort_room_bytes: u64, workers: usize) -> Runs {
        let reservation = sort.statement.memory.reservation(&sort.counters);
        let (runs, waiting) = Default::default();
        Runs {
            sort,
            runs,
            waiting,
            waiting_rows: 0,
            waiting_bytes: 0,
            copy_bytes: 0,
            room_bytes: sort_room_bytes / workers as u64,
            sort_room_bytes,
            reservation,
        }
    }

    fn push(&mut self, batch: RecordBatch) -> Result<()> {
        self.sort.counters.clone().timed(|| {
            self.hold(self.within_bound(batch)?)?;
            let has_many =
                self.waiting_rows >= MIN_TOP_ROWS || self.waiting.len() >= MIN_TOP_BATCHES;
            if self.reservation.size_bytes() >= self.room_bytes || self.waiting_rows >= RUN_ROWS {
                self.close_run()
            } else if has_many && self.waiting_rows >= self.sort.limit.saturating_mul(2) {
                self.sorted(usize::MAX)?.into_iter().try_for_each(|best| self.hold(best))
            } else {
                Ok(())
            }
        })
    }

    fn finish(mut self) -> Result<Vec<Pile>> {
        self.sort.counters.clone().timed(|| self.close_run())?;
        Ok(self.runs)
    }

    fn hold(&mut self, batch: RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let batch = memory::compacted(&batch)?;
        self.waiting_rows += batch.num_rows();
        self.waiting_bytes += batch.columns().iter().map(memory::size_bytes).sum::<u64>();
        let copy_bytes = |column: &ArrayRef| match column.data_type() {
            DataType::Utf8View | DataType::BinaryView => {
                size_of::<u128>() as u64 * column.len() as u64
            }
            _ => memory::size_bytes(column),
        };
        self.copy_bytes += batch.columns().iter().map(copy_bytes).max().unwrap_or(0);
        self.waiting.push(batch);
        self.reservation
            .resize(self.waiting_bytes + self.copy_bytes + ROW_BYTES * self.waiting_rows as u64)
    }

    /// Drops the rows whose first key alone puts them past the bound.
    fn within_bound(&self, batch: RecordBatch) -> Result<RecordBatch> {
        let Sort { order, bound, .. } = &*self.sort;
        let (key, options) = order.keys[0];
        Ok(match bound.admits(batch.column(key), options)? {
            Some(kept) => filter_record_batch(&batch, &kept)?,
            None => batch,
        })
    }

    /// Takes the rows that wait, as far as the limit.
    fn sorted(&mut self, block_rows: usize) -> Result<Vec<RecordBatch>> {
        let Sort { order, limit, .. } = &*self.sort;
        let blocks = order.sort(std::mem::take(&mut self.waiting), *limit, block_rows)?;
        if let Some(last) = blocks.last().filter(|_| self.waiting_rows >= *limit) {
            let (key, options) = order.keys[0];
            self.sort.bound.lower_to(last.column(key), options)?;
        }
        (self.waiting_rows, self.waiting_bytes, self.copy_bytes) = (0, 0, 0);
        Ok(blocks)
    }

    fn close_run(&mut self) -> Result<()> {
        let sort = self.sort.clone();
        let block_rows =
            memory::block_rows(self.waiting_rows as u64, self.waiting_bytes, self.sort_room_bytes);
        let (size_bytes, blocks) = (self.waiting_bytes, self.sorted(block_rows)?);
        // Parking counts them again.
        self.reservation.resize(size_bytes)?;
        let park = |block| Parked::new(&block, &sort.statement.memory, &sort.counters);
        let run = Pile(blocks.into_iter().map(park).collect::<Result<_>>()?);
        self.runs.extend((run.rows() > 0).then_some(run));
        self.reservation.resize(0)
    }
}
