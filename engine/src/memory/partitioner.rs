//! The one hash partitioner, under every join and grouping that does not fit its device.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::arrow::compute::{concat_batches, take};

use super::{Parked, Pile, Reservation, size_bytes};
use crate::Result;
use crate::exec::{self, Statement};
use crate::monitor::Counters;

const PARTITION_BITS: u32 = 7;
const PARTITIONS: usize = 1 << PARTITION_BITS;
/// With fewer, two large keys would too often stay together.
const MIN_PARTITIONS: u64 = 8;
/// How often rows can be partitioned before their hash has no bits left.
pub const MAX_DEPTH: u32 = u64::BITS / PARTITION_BITS;
/// Rows wait until each partition has about this many bytes of them, if there is room.
const BLOCK_BYTES: u64 = 64 << 10;

/// One worker's rows, on their way into partitions. Equal hashes at one depth meet in one partition.
pub struct Partitioner {
    depth: u32,
    waiting: Vec<RecordBatch>,
    /// For each partition, its rows among those that wait.
    members: Vec<Vec<u32>>,
    waiting_rows: u32,
    waiting_bytes: u64,
    buffer: Reservation,
    piles: Vec<Pile>,
    statement: Arc<Statement>,
    counters: Arc<Counters>,
}

impl Partitioner {
    /// `depth` is how many times these rows have been partitioned before.
    pub fn new(depth: u32, statement: &Arc<Statement>, counters: &Arc<Counters>) -> Result<Self> {
        Partitioner::with_parts(PARTITIONS as u64, depth, statement, counters)
    }

    /// For rows of which it is known that about `parts` partitions will do. Fewer make larger blocks.
    pub fn with_parts(
        parts: u64,
        depth: u32,
        statement: &Arc<Statement>,
        counters: &Arc<Counters>,
    ) -> Result<Self> {
        let parts = parts.clamp(MIN_PARTITIONS, PARTITIONS as u64).next_power_of_two();
        let room_bytes = statement.memory.room_bytes() / statement.threads as u64;
        Ok(Partitioner {
            depth,
            waiting: Vec::new(),
            members: vec![Vec::new(); parts as usize],
            waiting_rows: 0,
            waiting_bytes: 0,
            buffer: statement.memory.reserve(room_bytes.min(2 * parts * BLOCK_BYTES), counters)?,
            piles: vec![Pile::default(); parts as usize],
            statement: statement.clone(),
            counters: counters.clone(),
        })
    }

    pub fn push(&mut self, batch: RecordBatch, hashes: &[u64]) -> Result<()> {
        let unused_bits = u64::BITS - self.piles.len().ilog2();
        for (row, hash) in (self.waiting_rows..).zip(hashes) {
            // The tables that a partition goes into use the hash too, and need all its bits to vary.
            let mixed = (hash ^ (hash >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let partition = mixed << (self.depth * PARTITION_BITS) >> unused_bits;
            self.members[partition as usize].push(row);
        }
        self.waiting_rows += hashes.len() as u32;
        self.waiting_bytes += batch.columns().iter().map(size_bytes).sum::<u64>();
        self.waiting_bytes += (size_of::<u32>() * hashes.len()) as u64;
        self.waiting.push(batch);
        // Dealing copies them once.
        if 2 * self.waiting_bytes >= self.buffer.size_bytes() { self.deal() } else { Ok(()) }
    }

    fn deal(&mut self) -> Result<()> {
        self.statement.cancellation.check()?;
        let Some(schema) = self.waiting.first().map(RecordBatch::schema) else { return Ok(()) };
        let all = concat_batches(&schema, &std::mem::take(&mut self.waiting))?;
        (self.waiting_rows, self.waiting_bytes) = (0, 0);
        let members: Vec<UInt32Array> =
            self.members.iter_mut().map(|rows| std::mem::take(rows).into()).collect();
        // A column at a time, so that the one being read stays in cache.
        let mut columns = vec![Vec::new(); members.len()];
        for column in all.columns() {
            for (own, rows) in columns.iter_mut().zip(&members).filter(|it| !it.1.is_empty()) {
                own.push(take(column, rows, None)?);
            }
        }
        for ((pile, columns), rows) in self.piles.iter_mut().zip(columns).zip(members) {
            if !rows.is_empty() {
                let batch = exec::batch(&schema, columns, rows.len())?;
                pile.0.push(Parked::new(&batch, &self.statement.memory, &self.counters)?);
            }
        }
        Ok(())
    }

    /// The partitions of all the workers together.
    pub fn finish(workers: impl IntoIterator<Item = Partitioner>) -> Result<Vec<Pile>> {
        let mut piles = Vec::new();
        for mut worker in workers {
            worker.deal()?;
            piles.resize_with(worker.piles.len(), Pile::default);
            piles.iter_mut().zip(worker.piles).for_each(|(all, own)| all.0.extend(own.0));
        }
        Ok(piles)
    }
}

/// Whether partitioning `whole_rows` has done `part` any good. If not, it is mostly one key.
pub fn has_shrunk(part: &Pile, whole_rows: u64) -> bool {
    part.rows() < whole_rows - whole_rows / 8
}

/// Neighbouring `items`, put together for as long as their costs stay within `room`.
pub fn packed<T>(
    items: impl IntoIterator<Item = T>,
    cost: impl Fn(&T) -> u64,
    room: u64,
) -> Vec<Vec<T>> {
    let (mut packs, mut filled) = (Vec::<Vec<T>>::new(), 0);
    for item in items {
        let own = cost(&item);
        match packs.last_mut() {
            Some(pack) if filled + own <= room => pack.push(item),
            _ => {
                filled = 0;
                packs.push(vec![item]);
            }
        }
        filled += own;
    }
    packs
}
