//! A Reduce or a Window whose input does not fit the GPU.
//!
//! The rows are partitioned by key, again and again if need be, and the node runs on each part. A
//! part that hashing cannot split is tried as it is, since many rows may still be few groups.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use futures::{StreamExt, TryFutureExt, stream};

use super::{MAX_DEPTH, Partitioner, Pile, has_shrunk, packed};
use crate::cpu::KeyHasher;
use crate::exec::{self, BatchStream, Producer, Statement, part};
use crate::monitor::{Counters, Stage};
use crate::plan::{Expr, Node};
use crate::{Result, gpu};

pub struct SpooledGroups {
    /// Over one supplied input.
    node: Node,
    hasher: KeyHasher,
    statement: Arc<Statement>,
    counters: Arc<Counters>,
}

type Intake = (Arc<SpooledGroups>, Partitioner);

impl SpooledGroups {
    /// The rows of `node`, which is as [`part::alone`] returns it, and needs together only the
    /// rows of `input` that have equal `keys`.
    pub async fn run(
        node: Node,
        keys: &[Expr],
        input: Arc<dyn Producer>,
        statement: &Arc<Statement>,
    ) -> Result<Arc<dyn Producer>> {
        let counters = statement.nodes.counters(node.id, Stage::Main);
        let groups = Arc::new(SpooledGroups {
            node,
            hasher: KeyHasher::of_group(keys)?,
            statement: statement.clone(),
            counters: counters.clone(),
        });
        let piles = parking_lot::Mutex::new(groups.partition(input, 0).await?);
        Ok(exec::flow::counted(counters, statement, 1, move |_| {
            groups.clone().parts(std::mem::take(&mut piles.lock()), 1)
        }))
    }

    async fn partition(self: &Arc<Self>, rows: Arc<dyn Producer>, depth: u32) -> Result<Vec<Pile>> {
        let start =
            || Ok((self.clone(), Partitioner::new(depth, &self.statement, &self.counters)?));
        let push = |(groups, partitioner): &mut Intake, batch: RecordBatch| {
            groups.counters.timed(|| {
                let (hashes, _) = groups.hasher.hash(&groups.node.inputs[0].output, &batch)?;
                partitioner.push(batch, &hashes)
            })
        };
        let workers = exec::drain(&rows, &self.statement, start, push, |(_, own)| Ok(own)).await?;
        self.counters.timed(|| Partitioner::finish(workers))
    }

    /// The rows that come of `piles`, which have been partitioned `depth` times.
    fn parts(self: Arc<Self>, mut piles: Vec<Pile>, depth: u32) -> BatchStream {
        let planned = async move {
            let room_rows = gpu::part_rows(&self.node, &self.statement)?;
            let whole_rows = piles.iter().map(Pile::rows).sum();
            piles.retain(|pile| pile.rows() > 0);
            let packs = packed(piles, Pile::rows, room_rows).into_iter().map(Pile::from_iter);
            let rows = move |pile: Pile| {
                let can_split = depth < MAX_DEPTH && (depth == 1 || has_shrunk(&pile, whole_rows));
                self.clone().rows(pile, room_rows, can_split.then_some(depth))
            };
            Ok::<_, crate::Error>(stream::iter(packs).flat_map(rows))
        };
        planned.try_flatten_stream().boxed()
    }

    /// `depth` is given if the pile may be partitioned further.
    fn rows(self: Arc<Self>, pile: Pile, room_rows: u64, depth: Option<u32>) -> BatchStream {
        let planned = async move {
            let SpooledGroups { node, statement, counters, .. } = &*self;
            if let Some(depth) = depth.filter(|_| pile.rows() > room_rows) {
                let piles = self.partition(pile.into_producer(statement.threads), depth).await?;
                return Ok(self.parts(piles, depth + 1));
            }
            let mut plan =
                Node { estimated_rows: pile.rows().min(room_rows) as f64, ..node.clone() };
            plan.inputs[0].estimated_rows = pile.rows() as f64;
            part::run(plan, node.device, vec![pile], statement.threads, statement, counters)
        };
        planned.try_flatten_stream().boxed()
    }
}
