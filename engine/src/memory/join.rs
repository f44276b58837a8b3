//! A join of any kind whose build side does not fit its device.
//!
//! Both sides are partitioned by key, again and again if need be, and each pair of partitions is
//! joined by the node's own executor. What hashing cannot split, such as one huge key or a join
//! without keys, is joined a slice of the build side at a time.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use futures::{StreamExt, TryFutureExt, TryStreamExt, future, stream};
use parking_lot::Mutex;

use super::{MAX_DEPTH, Parked, Partitioner, Pile, has_shrunk, packed};
use crate::cpu::KeyHasher;
use crate::exec::{self, BatchStream, Producer, Statement, part};
use crate::monitor::{Counters, Stage};
use crate::plan::{Device, Expr, Field, Join, JoinKind, Node, Op, Var};
use crate::{Error, Result, gpu};

/// A table takes about this much for each row, besides two copies of its columns.
const INDEX_ROW_BYTES: u64 = 64;
/// Smaller partitions are joined together.
const SMALL_TABLE_BYTES: u64 = 4 << 20;
/// Each slice is a join of its own, however few probe rows there are.
const MAX_FURTHER_SLICES: u64 = 3;
const PROBE: usize = 0;
const BUILD: usize = 1;

pub struct SpooledJoin {
    /// Over two supplied inputs.
    node: Node,
    join: Join,
    /// For each side, unless there are no keys to partition by.
    hashers: Option<[KeyHasher; 2]>,
    /// IN must know in every partition whether the build side has a row, and one with a NULL. A
    /// row of each kind goes into them all, which to a mark join changes nothing else.
    witnesses: Option<Mutex<[Option<Parked>; 2]>>,
    statement: Arc<Statement>,
    counters: Arc<Counters>,
}

/// One worker's rows of one side, on their way into partitions.
pub struct Intake {
    join: Arc<SpooledJoin>,
    side: usize,
    partitioner: Partitioner,
    /// Where there are no keys.
    whole: Pile,
}

/// How much of the build side one table can hold.
#[derive(Clone, Copy)]
enum Room {
    HostBytes(u64),
    /// On the device, all rows have one size.
    DeviceRows(u64),
}

/// The rows of both sides that can meet.
struct Pair {
    sides: [Pile; 2],
    depth: u32,
}

impl SpooledJoin {
    /// `node` is as [`part::alone`] returns it.
    pub fn new(node: Node, statement: &Arc<Statement>) -> Result<Arc<SpooledJoin>> {
        let Op::Join(join) = node.op.clone() else { return Err(Error::internal("not a join")) };
        let aware = match join.kind {
            JoinKind::Mark { null_aware_keys, .. } => null_aware_keys,
            _ => 0,
        };
        let is_plain_in = aware == 1 && join.keys.len() == 1 && join.residual.is_none();
        let keys = &join.keys[if is_plain_in { 0 } else { aware }..];
        Ok(Arc::new(SpooledJoin {
            hashers: (!keys.is_empty()).then(|| KeyHasher::of_join(keys)).transpose()?,
            witnesses: is_plain_in.then(Mutex::default),
            counters: statement.nodes.counters(node.id, Stage::Main),
            statement: statement.clone(),
            join,
            node,
        }))
    }

    pub fn build_intake(self: &Arc<Self>) -> Result<Intake> {
        self.first_intake(BUILD)
    }

    fn first_intake(self: &Arc<Self>, side: usize) -> Result<Intake> {
        Ok(self.intake(side, Partitioner::new(0, &self.statement, &self.counters)?))
    }

    fn intake(self: &Arc<Self>, side: usize, partitioner: Partitioner) -> Intake {
        Intake { join: self.clone(), side, partitioner, whole: Pile::default() }
    }

    /// For a build side that nothing has read yet.
    pub async fn read_build(self: &Arc<Self>, rows: &Arc<dyn Producer>) -> Result<Vec<Intake>> {
        self.take_in(BUILD, rows).await
    }

    async fn take_in(
        self: &Arc<Self>,
        side: usize,
        rows: &Arc<dyn Producer>,
    ) -> Result<Vec<Intake>> {
        let push =
            |intake: &mut Intake, batch| intake.join.counters.clone().timed(|| intake.push(batch));
        exec::drain(rows, &self.statement, || self.first_intake(side), push, Ok).await
    }

    /// Reads `probe`, and returns the join's rows in that many partitions.
    pub async fn finish(
        self: Arc<Self>,
        build: Vec<Intake>,
        probe: Arc<dyn Producer>,
        partitions: usize,
    ) -> Result<Arc<dyn Producer>> {
        let build = self.piles(build)?;
        let probe = self.piles(self.take_in(PROBE, &probe).await?)?;

        let room = match self.node.device {
            Device::Cpu => Room::HostBytes(self.statement.memory.room_bytes() / partitions as u64),
            Device::Gpu => Room::DeviceRows(gpu::part_rows(&self.node, &self.statement)?),
        };
        let pairs = Arc::new(Mutex::new(pairs(probe, build, 1, room).into_iter()));
        let (counters, statement) = (self.counters.clone(), self.statement.clone());
        Ok(exec::flow::counted(counters, &statement, partitions, move |_| {
            let (join, pairs) = (self.clone(), pairs.clone());
            let own = stream::iter(std::iter::from_fn(move || pairs.lock().next()));
            own.flat_map(move |pair| join.clone().rows(pair, room)).boxed()
        }))
    }

    fn piles(&self, intakes: Vec<Intake>) -> Result<Vec<Pile>> {
        if self.hashers.is_none() {
            return Ok(vec![intakes.into_iter().map(|intake| intake.whole).collect()]);
        }
        let partitioners = intakes.into_iter().map(|intake| intake.partitioner);
        self.counters.timed(|| Partitioner::finish(partitioners))
    }

    fn rows(self: Arc<Self>, pair: Pair, room: Room) -> BatchStream {
        let planned = async move {
            let Pair { sides: [probe, mut build], depth } = pair;
            let can_split = self.hashers.is_some() && depth < MAX_DEPTH;
            if room.cost(&build) > room.size()
                && can_split
                && !self.prefers_slices(&probe, &build, room)
            {
                // Twice as many as would just do, since they will not be equal.
                let (rows, count) = (build.rows(), 2 * room.cost(&build) / room.size().max(1));
                let parts = self.split(BUILD, build, count, depth).await?;
                if parts.iter().all(|part| has_shrunk(part, rows)) {
                    let pairs = pairs(
                        self.split(PROBE, probe, count, depth).await?,
                        parts,
                        depth + 1,
                        room,
                    );
                    let joined = move |pair| self.clone().rows(pair, room);
                    return Ok(stream::iter(pairs).flat_map(joined).boxed());
                }
                build = parts.into_iter().collect();
            }
            let witnesses = self.witnesses.iter().flat_map(|rows| rows.lock().clone()).flatten();
            let cost = |batch: &Parked| room.cost(&Pile(vec![batch.clone()]));
            let mut slices: Vec<Pile> =
                packed(build.0, cost, room.size()).into_iter().map(Pile).collect();
            let mut last = slices.pop().unwrap_or_default();
            last.0.extend(witnesses);
            if slices.is_empty() {
                return self.joined(self.join.kind.clone(), probe, last);
            }
            slices.push(last);
            Ok(self.by_slices(probe, slices))
        };
        planned.try_flatten_stream().boxed()
    }

    /// Whether reading `probe` again for each further slice costs less than partitioning both sides.
    fn prefers_slices(&self, probe: &Pile, build: &Pile, room: Room) -> bool {
        let further_slices = room.cost(build) / room.size().max(1);
        matches!((room, &self.join.kind), (Room::HostBytes(_), JoinKind::Inner | JoinKind::Right))
            && further_slices <= MAX_FURTHER_SLICES
            && further_slices * probe.size_bytes() <= probe.size_bytes() + build.size_bytes()
    }

    async fn split(
        self: &Arc<Self>,
        side: usize,
        rows: Pile,
        parts: u64,
        depth: u32,
    ) -> Result<Vec<Pile>> {
        let partitioner = Partitioner::with_parts(parts, depth, &self.statement, &self.counters)?;
        let mut intake = self.intake(side, partitioner);
        for parked in rows.0 {
            self.counters.timed(|| intake.push(parked.load()?))?;
            tokio::task::yield_now().await;
        }
        self.piles(vec![intake])
    }

    /// What concerns build rows is emitted slice by slice. What concerns probe rows waits until
    /// each has been marked with whether any slice matched it.
    fn by_slices(self: Arc<Self>, probe: Pile, slices: Vec<Pile>) -> BatchStream {
        let (of_each, needs_marks) = match &self.join.kind {
            JoinKind::Left => (Some(JoinKind::Inner), true),
            JoinKind::Full => (Some(JoinKind::Right), true),
            JoinKind::Semi | JoinKind::Anti | JoinKind::Mark { .. } => (None, true),
            other => (Some(other.clone()), false),
        };
        let marked = needs_marks.then(|| self.clone().marked_rows(probe.clone(), slices.clone()));
        let each = slices.into_iter().filter_map(move |slice| Some((of_each.clone()?, slice)));
        let each =
            stream::iter(each).map(move |(kind, slice)| self.joined(kind, probe.clone(), slice));
        each.chain(stream::iter(marked).then(|rows| rows)).try_flatten().boxed()
    }

    async fn marked_rows(
        self: Arc<Self>,
        mut probe: Pile,
        slices: Vec<Pile>,
    ) -> Result<BatchStream> {
        let null_aware_keys = match self.join.kind {
            JoinKind::Mark { null_aware_keys, .. } => null_aware_keys,
            _ => 0,
        };
        let columns = &self.node.inputs[PROBE].output;
        let mut so_far: Option<Field> = None;
        // No plan has so many columns that these names are taken.
        for (slice, turn) in slices.into_iter().zip(0..) {
            let [mark, any] = [0, 1].map(|own| Var(u32::MAX - 2 * turn - own));
            let fields = columns.iter().cloned().chain(so_far.clone()).collect();
            let join = Join { kind: JoinKind::Mark { mark, null_aware_keys }, ..self.join.clone() };
            let [probe_leaf, build_leaf] = self.leaves(fields, &probe, &slice);
            let joined = Node { device: self.node.device, ..probe_leaf.join(build_leaf, join) };
            let marks = so_far.iter().chain(joined.field(mark)).map(Field::expr);
            let value = Expr::any_of(marks);
            let field = so_far.insert(Field::of(any, "mark", &value)).clone();
            let mut plan = joined.transform(vec![(field.clone(), value)]);
            plan.output = columns.iter().cloned().chain([field]).collect();
            let park =
                |batch| future::ready(Parked::new(&batch, &self.statement.memory, &self.counters));
            probe = Pile(self.run(plan, [probe, slice])?.and_then(park).try_collect().await?);
        }
        let is_matched = so_far.as_ref().map_or(Expr::boolean(false), Field::expr);
        let rows =
            part::supplied(PROBE, columns.iter().cloned().chain(so_far).collect(), probe.rows());
        let added = self.node.output.iter().filter(|field| rows.field(field.var).is_none());
        let added = added.map(|field| match self.join.kind {
            JoinKind::Mark { .. } => (field.clone(), is_matched.clone()),
            _ => (field.clone(), Expr::null(field.data_type.clone())),
        });
        let added = added.collect();
        let mut plan = match self.join.kind {
            JoinKind::Mark { .. } => rows.filter(vec![Expr::boolean(true)]),
            JoinKind::Semi => rows.filter(vec![is_matched]),
            _ => rows.filter(vec![is_matched.negate()]),
        }
        .transform(added);
        plan.output = self.node.output.clone();
        self.run(plan, [probe, Pile::default()])
    }

    fn leaves(&self, probe_fields: Vec<Field>, probe: &Pile, build: &Pile) -> [Node; 2] {
        let build_fields = self.node.inputs[BUILD].output.clone();
        [
            part::supplied(PROBE, probe_fields, probe.rows()),
            part::supplied(BUILD, build_fields, build.rows()),
        ]
    }

    fn joined(&self, kind: JoinKind, probe: Pile, build: Pile) -> Result<BatchStream> {
        let inputs = self.leaves(self.node.inputs[PROBE].output.clone(), &probe, &build).into();
        let op = Op::Join(Join { kind, ..self.join.clone() });
        let estimated_rows = probe.rows().max(build.rows()) as f64;
        self.run(Node { op, inputs, estimated_rows, ..self.node.clone() }, [probe, build])
    }

    fn run(&self, plan: Node, sides: [Pile; 2]) -> Result<BatchStream> {
        // Without keys there is one pair, and only its probe rows can be shared between threads.
        // The GPU takes one pair at a time, which all threads help to upload.
        let device = self.node.device;
        let is_alone = self.hashers.is_none() || device == Device::Gpu;
        let partitions = if is_alone { self.statement.threads } else { 1 };
        part::run(plan, device, sides.into(), partitions, &self.statement, &self.counters)
    }
}

impl Intake {
    /// Takes a batch with all the columns of its side.
    pub fn push(&mut self, batch: RecordBatch) -> Result<()> {
        let SpooledJoin { node, hashers, witnesses, statement, counters, .. } = &*self.join;
        let park = |batch: &RecordBatch| Parked::new(batch, &statement.memory, counters);
        let Some(hashers) = hashers.as_ref().filter(|_| batch.num_rows() > 0) else {
            self.whole.0.push(park(&batch)?);
            return Ok(());
        };
        let (hashes, null_row) = hashers[self.side].hash(&node.inputs[self.side].output, &batch)?;
        if let Some(witnesses) = witnesses.as_ref().filter(|_| self.side == BUILD) {
            for (witness, row) in witnesses.lock().iter_mut().zip([Some(0), null_row]) {
                if let (None, Some(row)) = (&witness, row) {
                    *witness =
                        Some(park(&concat_batches(batch.schema_ref(), [&batch.slice(row, 1)])?)?);
                }
            }
        }
        self.partitioner.push(batch, &hashes)
    }
}

impl Room {
    fn size(self) -> u64 {
        let (Room::HostBytes(size) | Room::DeviceRows(size)) = self;
        size
    }

    fn cost(self, build: &Pile) -> u64 {
        match self {
            Room::HostBytes(_) => 2 * build.size_bytes() + INDEX_ROW_BYTES * build.rows(),
            Room::DeviceRows(_) => build.rows(),
        }
    }
}

fn pairs(probe: Vec<Pile>, build: Vec<Pile>, depth: u32, room: Room) -> Vec<Pair> {
    let wanted = match room {
        Room::HostBytes(bytes) => bytes.min(SMALL_TABLE_BYTES),
        Room::DeviceRows(rows) => rows,
    };
    let packs = packed(probe.into_iter().zip(build), |(_, build)| room.cost(build), wanted);
    let pair = |pack: Vec<(Pile, Pile)>| {
        let (probe, build): (Vec<Pile>, Vec<Pile>) = pack.into_iter().unzip();
        Pair { sides: [probe, build].map(Pile::from_iter), depth }
    };
    packs.into_iter().map(pair).collect()
}
