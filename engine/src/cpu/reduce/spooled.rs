//! The second phase of a Reduce whose partials did not fit: they come back a partition at a time.
//!
//! A partition is merged into one table. If that outgrows its room, or clearly will, its groups are
//! partitioned further, so many rows of few keys never are. Once a table has filled without reducing
//! its rows, the rest go on as they are.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use futures::{StreamExt, TryFutureExt, stream};
use parking_lot::Mutex;

use super::Grouping;
use super::groups::{Groups, Numbering};
use super::partial::Partial;
use crate::Result;
use crate::cpu::data::{self, BATCH_ROWS};
use crate::cpu::keys::{KeyTable, hash_keys};
use crate::cpu::pipeline::Source;
use crate::exec::{self, BatchStream, Statement};
use crate::memory::{MAX_DEPTH, Partitioner, Pile, packed};
use crate::monitor::Counters;

/// Smaller partitions are merged together.
const SMALL_PARTITION_BYTES: u64 = 256 << 10;

pub fn partition(partial: Partial, partitioner: &mut Partitioner) -> Result<()> {
    // In slices, which a buffer of any size can take.
    let rows = partial[0].len();
    for first in (0..rows).step_by(BATCH_ROWS) {
        let own = first..rows.min(first + BATCH_ROWS);
        let slice: Partial =
            partial.iter().map(|vector| vector.slice(own.clone()).into()).collect();
        partitioner.push(data::pack(&slice, own.len())?, &hash_keys(&slice[0]))?;
    }
    Ok(())
}

struct Merger {
    grouping: Arc<Grouping>,
    room_bytes: u64,
    statement: Arc<Statement>,
    counters: Arc<Counters>,
}

/// The groups of `piles`, whose rows go to `emitted`.
pub fn source(
    grouping: Arc<Grouping>,
    piles: Vec<Pile>,
    workers: usize,
    statement: &Arc<Statement>,
    counters: &Arc<Counters>,
    emitted: Arc<Counters>,
) -> Source {
    let vars = grouping.vars().collect();
    let room_bytes = statement.memory.room_bytes() / workers as u64;
    let piles = Arc::new(Mutex::new(together(piles)));
    let (statement, counters) = (statement.clone(), counters.clone());
    let merger = Arc::new(Merger { grouping, room_bytes, statement: statement.clone(), counters });
    let producer = exec::flow::counted(emitted, &statement, workers, move |_| {
        let (merger, piles) = (merger.clone(), piles.clone());
        let own = stream::iter(std::iter::from_fn(move || piles.lock().next()));
        own.flat_map(move |pile| merger.clone().groups(pile, 1)).boxed()
    });
    Source::Foreign(producer, vars)
}

fn together(piles: Vec<Pile>) -> impl Iterator<Item = Pile> {
    let piles = piles.into_iter().filter(|pile| pile.rows() > 0);
    packed(piles, Pile::size_bytes, SMALL_PARTITION_BYTES).into_iter().map(Pile::from_iter)
}

impl Merger {
    fn groups(self: Arc<Self>, pile: Pile, depth: u32) -> BatchStream {
        let merged = async move {
            let mut reservation = self.statement.memory.reservation(&self.counters);
            let (mut groups, mut further) = (self.table()?, None);
            let (all_rows, mut merged_rows, mut is_merging) = (pile.rows(), 0, true);
            for parked in pile.0 {
                self.statement.cancellation.check()?;
                self.counters.timed(|| {
                    let partial = data::unpack(&parked.load()?);
                    if let Some(further) = further.as_mut().filter(|_| !is_merging) {
                        return partition(partial, further);
                    }
                    groups.merge(&partial)?;
                    merged_rows += parked.rows();
                    // Its columns are copied once when it is emitted.
                    reservation.resize(2 * groups.size_bytes())?;
                    let can_split = groups.len() > 1 && depth < MAX_DEPTH;
                    let size_bytes = reservation.size_bytes();
                    let all_bytes =
                        (size_bytes as f64 * all_rows as f64 / merged_rows as f64) as u64;
                    // Filling a table that is bound to overflow would only hash its rows twice.
                    let is_hopeless = further.is_none()
                        && size_bytes > self.room_bytes / 8
                        && groups.len() > merged_rows - merged_rows / 16
                        && all_bytes > self.room_bytes + self.room_bytes / 4;
                    if size_bytes <= self.room_bytes && !is_hopeless || !can_split {
                        return Ok(());
                    }
                    let further = match &mut further {
                        Some(further) => further,
                        None => {
                            // Twice as many as would just do, since they will not be equal.
                            let parts = 2 * all_bytes / self.room_bytes.max(1);
                            let Merger { statement, counters, .. } = &*self;
                            further
                                .insert(Partitioner::with_parts(parts, depth, statement, counters)?)
                        }
                    };
                    is_merging = std::mem::take(&mut merged_rows) >= 2 * groups.len();
                    partition(
                        std::mem::replace(&mut groups, self.table()?).into_partial()?,
                        further,
                    )?;
                    reservation.resize(0)
                })?;
                tokio::task::yield_now().await;
            }
            let Some(mut further) = further else {
                let batch = self.counters.timed(|| self.batch(groups))?;
                return Ok(exec::holding(stream::iter([Ok(batch)]).boxed(), reservation));
            };
            partition(groups.into_partial()?, &mut further)?;
            let piles = stream::iter(together(Partitioner::finish([further])?));
            Ok(piles.flat_map(move |pile| self.clone().groups(pile, depth + 1)).boxed())
        };
        merged.try_flatten_stream().boxed()
    }

    fn table(&self) -> Result<Groups> {
        let of_integers = self.grouping.codec.range().is_some();
        Groups::new(&self.grouping, Numbering::Hashed(KeyTable::new(of_integers, 0)))
    }

    fn batch(&self, groups: Groups) -> Result<RecordBatch> {
        let columns = self.grouping.results(groups)?;
        data::pack(&columns, columns[0].len())
    }
}
