//! Collects a join's build side and lays it out for probing.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use rayon::prelude::*;

use super::directory::suits_bitmap;
use super::index::Index;
use super::{JoinPlan, Keys, Pass};
use crate::cpu::data::{Batch, Lane, Marked, Mask, Picks, Vector, with_lanes};
use crate::cpu::keys::{SLAB_ROWS, zeroed};
use crate::cpu::pipeline::Sink;
use crate::exec::{self, Statement};
use crate::memory::{Intake, Reservation, SpooledJoin};
use crate::monitor::Counters;
use crate::plan::{Field, Node, Range, Var};
use crate::{Error, Result};

/// Build rows are numbered in 32 bits.
const MAX_ROWS: usize = u32::MAX as usize - 1;

/// One worker's share of the build side: held while the budget allows, and from then on partitioned.
pub struct Collector {
    plan: Arc<JoinPlan>,
    /// For each batch, every column.
    pieces: Vec<Vec<Arc<Vector>>>,
    piece_rows: Vec<usize>,
    rows: usize,
    size_bytes: u64,
    reservation: Reservation,
    overflow: Arc<Overflow>,
    intake: Option<Intake>,
}

/// Where a join goes if its table is refused the memory.
pub struct Overflow {
    /// As [`SpooledJoin::alone`] returns it.
    pub node: Node,
    pub statement: Arc<Statement>,
    pub counters: Arc<Counters>,
    pub join: OnceLock<Result<Arc<SpooledJoin>>>,
}

impl Collector {
    pub fn new(plan: &Arc<JoinPlan>, overflow: &Arc<Overflow>) -> Collector {
        Collector {
            plan: plan.clone(),
            pieces: Vec::new(),
            piece_rows: Vec::new(),
            rows: 0,
            size_bytes: 0,
            reservation: overflow.statement.memory.reservation(&overflow.counters),
            overflow: overflow.clone(),
            intake: None,
        }
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn into_intake(mut self) -> Result<Option<Intake>> {
        self.spool().map(|()| self.intake)
    }

    fn spool(&mut self) -> Result<()> {
        let Overflow { node, statement, join, .. } = &*self.overflow;
        let intake = match &mut self.intake {
            Some(intake) => intake,
            none => {
                // No index will be built.
                self.reservation.resize(self.size_bytes)?;
                let join = join.get_or_init(|| SpooledJoin::new(node.clone(), statement));
                none.insert(join.clone()?.build_intake()?)
            }
        };
        let (fields, schema) = (&node.inputs[1].output, node.inputs[1].schema());
        for (piece, rows) in self.pieces.drain(..).zip(self.piece_rows.drain(..)) {
            self.size_bytes -= piece.iter().map(|vector| vector.size_bytes()).sum::<u64>();
            self.reservation.resize(self.size_bytes)?;
            let arrays =
                piece.into_iter().zip(fields).map(|(own, field)| own.to_array(field.class()));
            intake.push(exec::batch(&schema, arrays.collect(), rows)?)?;
        }
        Ok(())
    }
}

impl Sink for Collector {
    fn push(&mut self, marked: Marked) -> Result<()> {
        let mut batch = marked.select();
        let Overflow { node, statement, join, .. } = &*self.overflow;
        let column =
            |field: &Field| Ok(batch.column(field.var)?.into_class(field.class()).detached());
        let piece: Vec<_> = node.inputs[1].output.iter().map(column).collect::<Result<_>>()?;
        self.size_bytes += piece.iter().map(|vector| vector.size_bytes()).sum::<u64>();
        self.rows += batch.rows();
        self.pieces.push(piece);
        self.piece_rows.push(batch.rows());
        // Making the columns whole copies them, a few at a time.
        let needed_bytes = self.size_bytes + self.size_bytes / 2 + self.plan.index_bytes(self.rows);
        if statement.supply.fits(crate::plan::Device::Cpu) {
            return self.reservation.resize(needed_bytes);
        }
        let is_numbered = self.rows < MAX_ROWS / statement.threads;
        let fits =
            join.get().is_none() && is_numbered && self.reservation.try_resize(needed_bytes)?;
        if fits { Ok(()) } else { self.spool() }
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
    _reservation: Reservation,
}

impl JoinTable {
    pub fn new(
        plan: Arc<JoinPlan>,
        collectors: Vec<Collector>,
        statement: &Statement,
    ) -> Result<Self> {
        let rows = collectors.iter().map(Collector::rows).sum();
        let Some(overflow) = collectors.first().map(|one| one.overflow.clone()) else {
            return Err(Error::internal("a join's build side had no worker"));
        };
        let (mut pieces, mut reservation) =
            (Vec::new(), statement.memory.reservation(&overflow.counters));
        for collector in collectors {
            pieces.extend(collector.pieces.into_iter().zip(collector.piece_rows));
            reservation.absorb(collector.reservation);
        }
        let together = if rows <= SLAB_ROWS { usize::MAX } else { 1 };
        let keyed = |(piece, rows)| plan.keyed(&overflow.node.inputs[1].output, piece, rows);
        let pieces =
            pieces.into_par_iter().with_min_len(together).map(keyed).collect::<Result<_>>()?;
        let mut columns = concat_pieces(pieces, together)?.into_iter();
        let mut indexes = Vec::new();
        for pass in &plan.passes {
            let (Some(values), Some(usable)) = (columns.next(), columns.next()) else { break };
            let keys = Keys { values, usable: usable.bools().clone().unless_full() };
            let finds_rows = !plan.tests_existence() || pass.condition.is_some();
            let cancellation = &statement.cancellation;
            indexes.push(Index::new(keys, finds_rows, plan.estimated_probe_rows, cancellation)?);
        }
        let tracked_rows = if plan.remainder_matched().is_some() { rows } else { 0 };
        let payload: Vec<_> = plan.payload.iter().copied().zip(columns).collect();
        let payload_bytes: u64 = payload.iter().map(|(_, vector)| vector.size_bytes()).sum();
        reservation.resize(reservation.size_bytes().min(payload_bytes + plan.index_bytes(rows)))?;
        Ok(JoinTable {
            indexes,
            payload,
            _reservation: reservation,
            matched: zeroed(tracked_rows),
            next_remaining: 0.into(),
            plan,
        })
    }

    pub fn key_range(&self) -> Option<Range> {
        self.indexes.first()?.key_range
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

impl JoinPlan {
    /// The keys and the usable rows of each pass, then the payload.
    fn keyed(
        &self,
        fields: &[Field],
        columns: Vec<Arc<Vector>>,
        rows: usize,
    ) -> Result<Vec<Arc<Vector>>> {
        let mut batch = Batch::new(rows);
        fields.iter().zip(columns).for_each(|(field, column)| batch.add(field.var, column));
        let mut piece = Vec::with_capacity(2 * self.passes.len() + self.payload.len());
        for pass in &self.passes {
            let Keys { values, usable } = pass.build.keys(&pass.codec, &mut batch, None)?;
            let usable = usable.unwrap_or_else(|| Mask::filled(rows, true));
            piece.extend([values, Arc::new(Vector::of_bools(usable, None))]);
        }
        for &var in &self.payload {
            piece.push(batch.column(var)?);
        }
        Ok(piece)
    }

    /// About the most that the indexes of that many rows take, while they are built.
    fn index_bytes(&self, rows: usize) -> u64 {
        let of_pass = |pass: &Pass| match pass.codec.range() {
            Some(range) if suits_bitmap(range, rows, self.estimated_probe_rows) => {
                (range.span() as usize / 4).min(64 * rows) + 12 * rows
            }
            Some(_) => 64 * rows,
            None => 128 * rows,
        };
        self.passes.iter().map(of_pass).sum::<usize>() as u64
    }
}

/// Each column of the pieces, whole. Pieces go in the order of their first keys, so that a table
/// stored in key order is in that order again, however the workers shared it.
fn concat_pieces(mut pieces: Vec<Vec<Arc<Vector>>>, together: usize) -> Result<Vec<Arc<Vector>>> {
    pieces.sort_by_cached_key(
        |piece| with_lanes!(&piece[0].values, keys => keys[0].cast::<i64>(), _ => 0),
    );
    let mut columns = vec![Vec::new(); pieces.first().map_or(0, Vec::len)];
    for piece in pieces {
        columns.iter_mut().zip(piece).for_each(|(column, part)| column.push(part));
    }
    columns.into_par_iter().with_min_len(together).map(|parts| Vector::concat(&parts)).collect()
}
