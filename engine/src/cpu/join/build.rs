//! Collects a join's build side and lays it out for probing.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use rayon::prelude::*;

use super::index::Index;
use super::{JoinPlan, Keys};
use crate::cpu::data::{Batch, Lane, Marked, Mask, Picks, Vector, with_lanes};
use crate::cpu::keys::SLAB_ROWS;
use crate::cpu::pipeline::Sink;
use crate::exec::Statement;
use crate::plan::Var;
use crate::{Error, Result};

/// Build rows are numbered in 32 bits.
const MAX_ROWS: usize = u32::MAX as usize - 1;

/// One worker's share of the build side.
pub struct Collector {
    plan: Arc<JoinPlan>,
    /// For each batch: the keys and the usable rows of each pass, then the payload.
    pieces: Vec<Vec<Arc<Vector>>>,
    rows: usize,
}

impl Collector {
    pub fn new(plan: &Arc<JoinPlan>) -> Collector {
        Collector { plan: plan.clone(), pieces: Vec::new(), rows: 0 }
    }

    pub fn rows(&self) -> usize {
        self.rows
    }
}

impl Sink for Collector {
    fn push(&mut self, marked: Marked) -> Result<()> {
        let mut batch = marked.select();
        let mut piece = Vec::with_capacity(2 * self.plan.passes.len() + self.plan.payload.len());
        for pass in &self.plan.passes {
            let Keys { values, usable } = pass.build.keys(&pass.codec, &mut batch, None)?;
            let usable = usable.unwrap_or_else(|| Mask::filled(batch.rows(), true));
            piece.extend([values.detached(), Arc::new(Vector::of_bools(usable, None))]);
        }
        for &var in &self.plan.payload {
            piece.push(batch.column(var)?.detached());
        }
        self.rows += batch.rows();
        self.pieces.push(piece);
        Ok(())
    }
}

/// The build side of one join, shared by the workers that probe it.
pub struct JoinTable {
    pub plan: Arc<JoinPlan>,
    /// One for each pass; none if there are no rows.
    pub indexes: Vec<Index>,
    payload: Vec<(Var, Arc<Vector>)>,
    /// Whether each row has found a match, where the kind of join asks.
    pub matched: Vec<AtomicBool>,
    /// The first row that no worker has yet considered for the remainder.
    pub next_remaining: AtomicUsize,
}

impl JoinTable {
    pub fn new(
        plan: Arc<JoinPlan>,
        collectors: Vec<Collector>,
        statement: &Statement,
    ) -> Result<Self> {
        let rows = collectors.iter().map(Collector::rows).sum();
        if rows > MAX_ROWS {
            return Err(Error::PastLimit {
                what: "the size of a join's build side",
                limit: MAX_ROWS,
            });
        }
        let mut columns = concat_pieces(collectors, rows)?.into_iter();
        let mut indexes = Vec::new();
        for pass in &plan.passes {
            let (Some(values), Some(usable)) = (columns.next(), columns.next()) else { break };
            let keys = Keys { values, usable: usable.bools().clone().unless_full() };
            let finds_rows = !plan.tests_existence() || pass.condition.is_some();
            let cancellation = &statement.cancellation;
            indexes.push(Index::new(keys, finds_rows, plan.estimated_probe_rows, cancellation)?);
        }
        let tracked_rows = if plan.remainder_matched().is_some() { rows } else { 0 };
        Ok(JoinTable {
            indexes,
            payload: plan.payload.iter().copied().zip(columns).collect(),
            matched: (0..tracked_rows).map(|_| AtomicBool::new(false)).collect(),
            next_remaining: 0.into(),
            plan,
        })
    }

    /// How many pairs a probe row that finds its key makes, on average.
    pub fn fanout(&self) -> usize {
        self.indexes.first().map_or(1, Index::rows_per_key)
    }

    /// Adds the payload of the build rows at `picks` to a batch of as many rows.
    pub fn attach(&self, batch: &mut Batch, picks: &Arc<Picks>) {
        for (var, vector) in &self.payload {
            batch.add_picked(*var, vector.clone(), picks.clone());
        }
    }

    #[inline]
    pub fn mark_matched(&self, row: u32) {
        // Writing only once keeps the cache line shared between cores.
        let matched = &self.matched[row as usize];
        if !matched.load(Relaxed) {
            matched.store(true, Relaxed);
        }
    }
}

/// Each column of the pieces, whole. Pieces go in the order of their first keys, so that a table
/// stored in key order is in that order again, however the workers shared it.
fn concat_pieces(collectors: Vec<Collector>, rows: usize) -> Result<Vec<Arc<Vector>>> {
    let mut pieces: Vec<_> = collectors.into_iter().flat_map(|one| one.pieces).collect();
    pieces.sort_by_cached_key(
        |piece| with_lanes!(&piece[0].values, keys => keys[0].cast::<i64>(), _ => 0),
    );
    let mut columns = vec![Vec::new(); pieces.first().map_or(0, Vec::len)];
    for piece in pieces {
        columns.iter_mut().zip(piece).for_each(|(column, part)| column.push(part));
    }
    let together = if rows <= SLAB_ROWS { usize::MAX } else { 1 };
    columns.into_par_iter().with_min_len(together).map(|parts| Vector::concat(&parts)).collect()
}
