//! Runs a subplan a [stretch](crate::plan::Stretches) at a time, one on each thread.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures::{StreamExt, TryFutureExt, stream};
use hashbrown::HashMap;
use parking_lot::Mutex;
use penstock_storage::{ColumnId, EncodedColumn};

use super::{BatchStream, Producer, Statement, flow, followed_by, in_turn, merged};
use crate::monitor::{Counters, Stage};
use crate::plan::{Node, NodeId, Op, OrderKey, Sorting, Stretches};
use crate::table::{self, ChunkOrder, Options, PlacedChunk};
use crate::{Error, Result};

/// A stretch gets a thread for each this many rows. Only one of a single key has so many.
const ROWS_PER_THREAD: usize = 512 << 10;

/// What the plan of one stretch is given.
#[derive(Default)]
pub struct Stretch {
    pub number: usize,
    /// What each scan reads.
    pub slices: HashMap<NodeId, Vec<(PlacedChunk, Range<usize>)>>,
    /// Of the chunks that it reads in part. Kept until its thread's next stretch is done, which so
    /// finds them even if the cache is full.
    pub loaded: Mutex<Vec<Arc<EncodedColumn>>>,
}

struct Stretched {
    plan: Node,
    cuts: Vec<OrderKey>,
    scans: Vec<OrderedScan>,
    max_threads: usize,
    /// How many stretches have been taken.
    taken: AtomicUsize,
    /// Each thread's last stretch.
    held: Vec<Mutex<Option<Arc<Stretch>>>>,
    statement: Arc<Statement>,
}

struct OrderedScan {
    id: NodeId,
    key: ColumnId,
    /// In the order of their keys.
    chunks: Vec<(PlacedChunk, Arc<ChunkOrder>)>,
    counters: [Arc<Counters>; 2],
}

/// One stream, which is computed while it is polled.
struct Single(Mutex<Option<BatchStream>>);

impl Producer for Single {
    fn partitions(&self) -> usize {
        1
    }

    fn stream(self: Arc<Self>, _: usize) -> BatchStream {
        self.0.lock().take().unwrap_or_else(|| stream::empty().boxed())
    }
}

/// A node that is presorted, or runs in stretches.
pub(super) fn lower(node: &Node, statement: &Arc<Statement>) -> Result<Arc<dyn Producer>> {
    let is_presorted = node.is_presorted();
    let plan = if is_presorted { &node.inputs[0] } else { node };
    let stretched =
        node.in_stretches().map(|it| Stretched::new(plan, it, statement)).transpose()?;
    let (keys, limit) = match (&node.op, &stretched) {
        (Op::Sort { keys, limit }, _) => (keys, *limit),
        (_, Some(stretched)) => return Ok(stretched.clone()),
        _ => return Err(Error::internal("a node has neither stretches nor an order")),
    };
    let rows = match stretched {
        Some(stretched) => stretched.in_order(keys[0].descending),
        None => merged(super::lower(
            plan,
            &Arc::new(Statement { threads: 1, ..(**statement).clone() }),
        )?),
    };
    let positions = plan.positions(node.output.iter().map(|field| field.var))?;
    let rows = flow::cut(rows, 0, limit).map(move |batch| Ok(batch?.project(&positions)?));
    Ok(Arc::new(Single(Mutex::new(Some(rows.boxed())))))
}

impl Stretched {
    fn new(
        plan: &Node,
        stretches: &Stretches,
        statement: &Arc<Statement>,
    ) -> Result<Arc<Stretched>> {
        let mut scans = Vec::new();
        plan.walk(&mut |node| {
            scans.extend(OrderedScan::new(node, stretches.sorting, statement).transpose())
        });
        let lanes = statement.threads.min(stretches.cuts.len() + 1);
        Ok(Arc::new(Stretched {
            plan: Node { stretches: None, ..plan.clone() },
            cuts: stretches.cuts.clone(),
            scans: scans.into_iter().collect::<Result<_>>()?,
            max_threads: if stretches.sorting == Sorting::EachStretch {
                statement.threads
            } else {
                1
            },
            taken: 0.into(),
            held: (0..lanes).map(|_| Mutex::default()).collect(),
            statement: statement.clone(),
        }))
    }

    fn in_order(self: Arc<Self>, descending: bool) -> BatchStream {
        let (last, lanes) = (self.cuts.len(), self.held.len());
        let rows = move |turn| {
            self.clone().rows(if descending { last - turn } else { turn }, turn % lanes)
        };
        in_turn((0..=last).map(rows), lanes)
    }

    fn rows(self: Arc<Self>, number: usize, lane: usize) -> BatchStream {
        let started = async move {
            let from = number.checked_sub(1).map(|before| &self.cuts[before]);
            let mut stretch = Stretch { number, ..Stretch::default() };
            for scan in &self.scans {
                let slices =
                    scan.slices([from, self.cuts.get(number)], &stretch, &self.statement)?;
                stretch.slices.insert(scan.id, slices);
            }
            let rows: usize = stretch.slices.values().flatten().map(|(_, rows)| rows.len()).sum();
            let (threads, stretch) =
                ((rows / ROWS_PER_THREAD).clamp(1, self.max_threads), Arc::new(stretch));
            let own =
                Statement { threads, stretch: Some(stretch.clone()), ..(*self.statement).clone() };
            let rows = merged(super::lower(&self.plan, &Arc::new(own))?);
            Ok(followed_by(rows, move || *self.held[lane].lock() = Some(stretch)))
        };
        started.try_flatten_stream().boxed()
    }
}

impl Producer for Stretched {
    fn partitions(&self) -> usize {
        self.held.len()
    }

    fn stream(self: Arc<Self>, lane: usize) -> BatchStream {
        let next = move || {
            let number = self.taken.fetch_add(1, Relaxed);
            (number <= self.cuts.len()).then(|| self.clone().rows(number, lane))
        };
        stream::iter(std::iter::from_fn(next)).flatten().boxed()
    }
}

impl OrderedScan {
    fn new(node: &Node, sorting: Sorting, statement: &Statement) -> Result<Option<OrderedScan>> {
        let Op::Scan(scan) = &node.op else { return Ok(None) };
        let table = statement.table(&scan.table)?;
        let columns = Options::of(table)?.cluster_by;
        let ordered = |placed: PlacedChunk| {
            let order = statement.tables.order(&placed.chunk, &columns)?;
            Ok((placed, order.ok_or_else(|| Error::internal("a clustered chunk is out of order"))?))
        };
        let mut chunks: Vec<_> = table::scanned_chunks(table, &scan.chunks)
            .into_iter()
            .map(ordered)
            .collect::<Result<_>>()?;
        if sorting == Sorting::OrderChunks {
            chunks.sort_by(|a, b| a.1.cmp_keys(&b.1));
        }
        let counters =
            [Stage::Read, Stage::Main].map(|stage| statement.nodes.counters(node.id, stage));
        Ok(Some(OrderedScan { id: node.id, key: columns[0], chunks, counters }))
    }

    /// The rows from the first key on, up to the second.
    fn slices(
        &self,
        [from, to]: [Option<&OrderKey>; 2],
        stretch: &Stretch,
        statement: &Statement,
    ) -> Result<Vec<(PlacedChunk, Range<usize>)>> {
        let mut slices = Vec::new();
        for (placed, order) in &self.chunks {
            let all = placed.chunk.rows as usize;
            let rows_below = |key: &OrderKey| -> Result<usize> {
                if *key <= order.first[0] || *key > order.last[0] {
                    return Ok(if *key <= order.first[0] { 0 } else { all });
                }
                let [read, decompress] = &self.counters;
                let column = statement.tables.column(&placed.chunk, self.key, read, decompress)?;
                stretch.loaded.lock().push(column.clone());
                Ok(table::rows_below(&column, key))
            };
            let rows = from.map_or(Ok(0), rows_below)?..to.map_or(Ok(all), rows_below)?;
            slices.extend((!rows.is_empty()).then(|| (placed.clone(), rows)));
        }
        Ok(slices)
    }
}
