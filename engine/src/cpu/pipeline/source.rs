//! Where a pipeline's rows come from.

use std::sync::Arc;

use futures::TryStreamExt;

use crate::Result;
use crate::cpu::data::{Batch, DecodeClock, Slices, Vector};
use crate::cpu::reduce::Merge;
use crate::cpu::scan::{ScanReader, TableScan};
use crate::exec::{BatchStream, LateStream, Producer};
use crate::monitor::Counters;
use crate::plan::{Node, Var};

pub enum Source {
    Scan(Arc<TableScan>),
    /// The groups of a Reduce, and the counters that their rows go to.
    Groups(Arc<Merge>, Arc<Counters>),
    /// Another executor's node. Worker `n` reads its partition `n`.
    Foreign(Arc<dyn Producer>, Arc<[Var]>),
    Nothing,
}

/// A batch from a source.
pub struct Read {
    pub batch: Batch,
    /// Whether it is the first of a stored chunk, of a foreign batch, or of a partition of groups.
    pub starts_chunk: bool,
}

/// One worker's place in a [`Source`].
pub enum Reader {
    Scan(ScanReader),
    Groups(Arc<Merge>, Slices),
    Foreign(BatchStream, Arc<[Var]>, Slices),
    Late(LateStream, Arc<[Var]>, Arc<DecodeClock>),
    Finished,
}

impl Source {
    pub fn foreign(node: &Node, producer: Arc<dyn Producer>) -> Source {
        if producer.partitions() == 0 {
            return Source::Nothing;
        }
        Source::Foreign(producer, node.output.iter().map(|field| field.var).collect())
    }

    /// How many workers should read it, if each row leads to `fanout` rows of work.
    pub fn workers(&self, fanout: usize) -> usize {
        match self {
            Source::Scan(scan) => scan.workers(fanout),
            Source::Groups(merge, _) => merge.workers(),
            Source::Foreign(producer, _) => producer.partitions(),
            Source::Nothing => 1,
        }
    }

    /// The counters that its rows go to. The first takes its time too.
    pub fn counters(&self) -> Vec<Arc<Counters>> {
        match self {
            Source::Scan(scan) => vec![scan.decompress.clone(), scan.read.clone()],
            Source::Groups(_, counters) => vec![counters.clone()],
            Source::Foreign(..) | Source::Nothing => Vec::new(),
        }
    }

    pub fn reader(&self, worker: usize, clock: &Arc<DecodeClock>) -> Reader {
        match self {
            Source::Scan(scan) => {
                Reader::Scan(ScanReader::new(scan.clone(), worker, clock.clone()))
            }
            Source::Groups(merge, _) => Reader::Groups(merge.clone(), Slices::default()),
            Source::Foreign(producer, vars) => match producer.clone().late_stream(worker) {
                Some(batches) => Reader::Late(batches, vars.clone(), clock.clone()),
                None => Reader::Foreign(
                    producer.clone().stream(worker),
                    vars.clone(),
                    Slices::default(),
                ),
            },
            Source::Nothing => Reader::Finished,
        }
    }
}

impl Reader {
    /// The batch may be empty. A scan reads `scan_rows` rows, a whole number of blocks.
    pub async fn next(&mut self, scan_rows: usize) -> Result<Option<Read>> {
        if let Reader::Groups(_, slices) | Reader::Foreign(_, _, slices) = self
            && let Some(batch) = slices.next()
        {
            return Ok(Some(Read { batch, starts_chunk: false }));
        }
        let (slices, next) = match self {
            Reader::Scan(scan) => return scan.next(scan_rows),
            Reader::Late(stream, vars, clock) => {
                return Ok(stream.try_next().await?.map(|late| {
                    let mut batch = Batch::new(late.rows);
                    for (var, column) in vars.iter().zip(late.columns) {
                        batch.add_late(*var, column, clock.clone());
                    }
                    Read { batch, starts_chunk: true }
                }));
            }
            Reader::Finished => return Ok(None),
            Reader::Groups(merge, slices) => (slices, merge.next_partition()?),
            Reader::Foreign(stream, vars, slices) => {
                let next = stream.try_next().await?.map(|batch| {
                    let vectors = batch.columns().iter().map(Vector::from_carrier).map(Arc::new);
                    Slices::new(vars.iter().copied().zip(vectors).collect(), batch.num_rows())
                });
                (slices, next)
            }
        };
        Ok(next.map(|next| {
            *slices = next;
            let batch = slices.next().unwrap_or_default();
            Read { starts_chunk: batch.rows() > 0, batch }
        }))
    }

    /// Whether the time inside [`Self::next`] is the source's own, and booked by nobody else.
    pub fn is_timed(&self) -> bool {
        matches!(self, Reader::Groups(..))
    }
}
