//! The rows that a recursive UNION has had so far: a set while that fits, and from then on
//! partitions, which each round's rows are checked against when the round ends.

use std::hash::BuildHasher;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BinaryArray, BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use foldhash::fast::RandomState;
use hashbrown::HashSet;

use super::Statement;
use crate::Result;
use crate::memory::{Parked, Partitioner, Pile, Reservation};
use crate::monitor::Counters;

/// What a set spends on a row, beside the row itself.
const BYTES_PER_KEY: u64 = 48;
const KEYS_PER_BATCH: usize = 4096;

pub struct Seen {
    keys: HashSet<Box<[u8]>>,
    reservation: Reservation,
    /// The keys, once they have left the set.
    partitions: Option<Vec<Pile>>,
    /// This round's rows that have not been checked yet.
    waiting: Option<Partitioner>,
    hasher: RandomState,
    statement: Arc<Statement>,
    counters: Arc<Counters>,
}

impl Seen {
    pub fn new(statement: &Arc<Statement>, counters: &Arc<Counters>) -> Seen {
        Seen {
            keys: HashSet::new(),
            reservation: statement.memory.reservation(counters),
            partitions: None,
            waiting: None,
            hasher: RandomState::default(),
            statement: statement.clone(),
            counters: counters.clone(),
        }
    }

    /// The rows that are known at once to be new. Others may come from [`Self::end_round`].
    pub fn add(&mut self, rows: RecordBatch) -> Result<RecordBatch> {
        let keys = keys_of(&rows)?;
        if self.partitions.is_some() {
            let hashes: Vec<u64> =
                keys.iter().map(|key| self.hasher.hash_one(key.data())).collect();
            let waiting = match &mut self.waiting {
                Some(waiting) => waiting,
                none => none.insert(Partitioner::new(0, &self.statement, &self.counters)?),
            };
            return waiting.push(rows.clone(), &hashes).map(|()| rows.slice(0, 0));
        }
        let is_new: Vec<bool> =
            keys.iter().map(|key| self.keys.insert(key.data().into())).collect();
        let new_keys = keys.iter().zip(&is_new).filter(|(_, is_new)| **is_new);
        let new_bytes: u64 = new_keys.map(|(key, _)| key.data().len() as u64 + BYTES_PER_KEY).sum();
        if !self.reservation.try_resize(self.reservation.size_bytes() + new_bytes)? {
            self.partition()?;
        }
        Ok(filter_record_batch(&rows, &BooleanArray::from(is_new))?)
    }

    fn partition(&mut self) -> Result<()> {
        let mut partitioner = Partitioner::new(0, &self.statement, &self.counters)?;
        let mut keys = std::mem::take(&mut self.keys).into_iter();
        while let some = keys.by_ref().take(KEYS_PER_BATCH).collect::<Vec<_>>()
            && !some.is_empty()
        {
            let hashes: Vec<u64> = some.iter().map(|key| self.hasher.hash_one(&key[..])).collect();
            partitioner.push(key_batch(some.iter().map(|key| &key[..]))?, &hashes)?;
        }
        self.partitions = Some(Partitioner::finish([partitioner])?);
        self.reservation.resize(0)
    }

    pub fn holds_rows_back(&self) -> bool {
        self.waiting.is_some()
    }

    /// The new rows among those that were held back.
    pub async fn end_round(&mut self) -> Result<Pile> {
        let (mut new, waiting) = (Pile::default(), Partitioner::finish(self.waiting.take())?);
        let park = |batch: RecordBatch| Parked::new(&batch, &self.statement.memory, &self.counters);
        for (rows, known) in waiting.into_iter().zip(self.partitions.iter_mut().flatten()) {
            self.reservation.resize(2 * rows.size_bytes() + BYTES_PER_KEY * rows.rows())?;
            let mut unseen = HashSet::<Box<[u8]>>::new();
            for batch in rows.clone().into_batches() {
                unseen.extend(keys_of(&batch?)?.iter().map(|key| key.data().into()));
            }
            for parked in &known.0 {
                if unseen.is_empty() {
                    break;
                }
                self.statement.cancellation.check()?;
                parked
                    .load()?
                    .column(0)
                    .as_binary::<i32>()
                    .iter()
                    .flatten()
                    .for_each(|key| _ = unseen.remove(key));
                tokio::task::consume_budget().await;
            }
            if !unseen.is_empty() {
                known.0.push(park(key_batch(unseen.iter().map(|key| &key[..]))?)?);
            }
            for batch in rows.into_batches() {
                let batch = batch?;
                let is_new: Vec<bool> =
                    keys_of(&batch)?.iter().map(|key| unseen.remove(key.data())).collect();
                let batch = filter_record_batch(&batch, &is_new.into())?;
                new.0.extend((batch.num_rows() > 0).then(|| park(batch)).transpose()?);
            }
        }
        Ok(new)
    }
}

fn keys_of(rows: &RecordBatch) -> Result<Rows> {
    let fields = rows.columns().iter().map(|column| SortField::new(column.data_type().clone()));
    Ok(RowConverter::new(fields.collect())?.convert_columns(rows.columns())?)
}

fn key_batch<'a>(keys: impl Iterator<Item = &'a [u8]>) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter([(
        "",
        Arc::new(BinaryArray::from_iter_values(keys)) as ArrayRef,
    )])?)
}
