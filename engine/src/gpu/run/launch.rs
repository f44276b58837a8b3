//! One kernel over one part: generating it, dispatching it, and reading what it reports.
//!
//! Invariant: rows are counted only when an [`Outcome`] is accepted, so work that is done again
//! is counted once. Its time is booked either way.

use std::cell::OnceCell;
use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use penstock_shaders::abi::{self, BLOCK_ROWS, MAX_GRID, MAX_SPANS, TILE_WIDTH};
use penstock_shaders::{self as shaders, Memory, PrefixSum};

use super::Run;
use super::feed::{Booking, Stage};
use super::part::{self, Origin, Part, Span};
use crate::exec::Wait;
use crate::gpu::GpuError;
use crate::gpu::device::{Command, Completion, Dispatch, Loaded, Ticket};
use crate::monitor::Counters;
use crate::{Error, Result};

/// One submission runs while the next is prepared.
const IN_FLIGHT: usize = 2;

/// Work that was submitted.
pub struct Launch {
    ticket: Ticket,
    kernel: String,
    /// Of each stage, with whether it drops rows.
    bookings: Vec<(Booking, bool)>,
    rows: u64,
    chunks: u64,
    /// What it builds on, and nothing else has waited for.
    earlier: Vec<Launch>,
}

/// Work that is done.
pub struct Outcome {
    pub completion: Completion,
    /// The rows that went in, then those that left each stage.
    counts: Vec<u64>,
    bookings: Vec<Booking>,
    chunks: u64,
    /// Why its results are not to be used.
    fault: Option<Error>,
}

impl Launch {
    /// For rows that another launch counts.
    pub fn uncounted(mut self) -> Launch {
        self.bookings
            .iter_mut()
            .for_each(|(booking, _)| (booking.emits, booking.sees) = (Vec::new(), None));
        self
    }
}

impl Outcome {
    pub fn status(&self, word: u32) -> u32 {
        self.completion.status[word as usize]
    }

    pub fn rows_in(&self) -> u64 {
        self.counts[0]
    }

    /// The rows that reached the sink.
    pub fn rows_out(&self) -> u64 {
        self.counts[self.counts.len() - 1]
    }

    pub fn check(&self) -> Result<()> {
        self.fault.clone().map_or(Ok(()), Err)
    }

    /// Counts its rows, unless it failed.
    pub fn accept(&self) -> Result<()> {
        self.check().map(|()| self.count(|count| count))
    }

    /// Takes back the rows of work that was accepted and must be done again.
    pub fn retract(&self) {
        self.count(u64::wrapping_neg);
    }

    fn count(&self, signed: fn(u64) -> u64) {
        for (booking, rows) in self.bookings.iter().zip(self.counts.windows(2)) {
            for (nodes, rows) in [(booking.sees.as_slice(), rows[0]), (&booking.emits, rows[1])] {
                nodes
                    .iter()
                    .for_each(|node| node.emit(signed(rows), signed(self.chunks.min(rows))));
            }
        }
    }
}

impl Run<'_> {
    /// Starts the kernel that takes `part`, at most a submission's rows, through `stages` and
    /// into `sink`. `reads` follow it.
    pub(super) fn launch(
        &self,
        part: &Part,
        stages: &[&Stage],
        sink: &shaders::Sink,
        reads: Vec<Command>,
    ) -> Result<Launch> {
        self.check_wanted()?;
        let (first, large_scan) = match &part.origin {
            Origin::Segment(scan) => (Arc::new(scan.open(self, &part.spans)?), scan.is_large()),
            Origin::Ready(stage) => (stage.clone(), false),
        };
        let stages = || [&*first].into_iter().chain(stages.iter().copied());
        let steps = stages().map(|stage| &stage.step).collect();
        let kernel = shaders::generate(&shaders::Pipeline { steps, sink, large_scan });
        let loaded = self.load(kernel)?;
        let mut commands = dispatches(&loaded, &part.spans, self.limits().busy_tiles);
        commands.extend(reads);
        let bookings = stages().map(|stage| (stage.booking.clone(), stage.drops_rows())).collect();
        let launch = self.submit(commands, loaded.name(), bookings);
        Ok(Launch { rows: part.rows(), chunks: part.spans.len() as u64, ..launch })
    }

    fn load(&self, kernel: shaders::Kernel) -> Result<Arc<Loaded>> {
        let compiling = OnceCell::new();
        self.gpu.device.load(kernel, &|| {
            compiling.get_or_init(|| self.statement.bulletin.clock.waiting(Wait::Compiling));
            self.check_wanted()
        })
    }

    fn submit(
        &self,
        commands: Vec<Command>,
        kernel: &str,
        bookings: Vec<(Booking, bool)>,
    ) -> Launch {
        let earlier = mem::take(&mut *self.deferred.lock());
        let ticket = self.gpu.device.submit(commands);
        Launch { ticket, kernel: kernel.to_owned(), bookings, rows: 0, chunks: 0, earlier }
    }

    /// Waits for `launch`.
    pub(super) fn finish(&self, launch: Launch) -> Result<Outcome> {
        self.gpu.device.record(|totals| totals.waits += 1);
        self.outcome(launch)
    }

    fn outcome(&self, launch: Launch) -> Result<Outcome> {
        let Launch { ticket, kernel, bookings, rows, chunks, earlier } = launch;
        // Work is answered in order, so this is the only wait.
        let completion = ticket.wait();
        for launch in earlier {
            self.outcome(launch)?.accept()?;
        }
        let completion = completion?;
        self.gpu.device.record(|totals| totals.busy += completion.time);
        let note = format!("kernel {kernel}");
        let mut counts = vec![rows];
        for ((booking, drops), kept) in
            bookings.iter().zip(&completion.status[abi::STATUS_KEPT as usize..])
        {
            counts.push(if *drops { (*kept).into() } else { counts[counts.len() - 1] });
            let fused = booking.node.iter().chain(&booking.sees).filter(|_| !booking.unnamed);
            fused.for_each(|counters| counters.note(&note));
        }
        if let Some(last) = bookings.iter().rev().find_map(|(booking, _)| booking.node.as_ref()) {
            last.add_time(completion.time);
        }
        let status = |word: u32| completion.status[word as usize];
        let fault = if status(abi::STATUS_CUT_SHORT) != 0 {
            Some(GpuError::CutShort { kernel }.into())
        } else if status(abi::STATUS_FAILURE) != 0 {
            Some(self.translator.failure(status(abi::STATUS_FAILURE)))
        } else if status(abi::STATUS_TABLE_FULL) != 0 {
            Some(self.limits().too_large("a hash table of the statement").into())
        } else {
            None
        };
        let bookings = bookings.into_iter().map(|(booking, _)| booking).collect();
        Ok(Outcome { completion, counts, bookings, chunks, fault })
    }

    /// Leaves `launch` to be checked by whatever next waits.
    pub(super) fn defer(&self, launch: Launch) {
        self.deferred.lock().push(launch);
    }

    /// Runs one kernel over all of `parts`, keeping the device fed, until `done` says false.
    pub(super) fn launch_each(
        &self,
        parts: &[Part],
        stages: &[&Stage],
        sink: &shaders::Sink,
        done: &mut dyn FnMut(Outcome) -> Result<bool>,
    ) -> Result<()> {
        let mut running = VecDeque::new();
        let mut waiting = part::split(parts, self.limits().submission_rows).into_iter();
        let mut wanted = true;
        loop {
            while wanted
                && running.len() < IN_FLIGHT
                && let Some(part) = waiting.next()
            {
                running.push_back(self.launch(&part, stages, sink, Vec::new())?);
            }
            let Some(oldest) = running.pop_front() else { return Ok(()) };
            wanted &= done(self.finish(oldest)?)?;
        }
    }

    /// Runs one kernel over all of `parts`, for a sink that cannot fill. The last submission is
    /// deferred.
    pub(super) fn launch_all(
        &self,
        parts: &[Part],
        stages: &[&Stage],
        sink: &shaders::Sink,
    ) -> Result<()> {
        let mut running = None;
        for part in part::split(parts, self.limits().submission_rows) {
            if let Some(before) = running.replace(self.launch(&part, stages, sink, Vec::new())?) {
                self.finish(before)?.accept()?;
            }
        }
        self.deferred.lock().extend(running);
        Ok(())
    }

    /// Waits for the work that nothing came after.
    pub(super) fn settle(&self) -> Result<()> {
        let deferred = mem::take(&mut *self.deferred.lock());
        deferred.into_iter().try_for_each(|launch| self.outcome(launch)?.accept())
    }

    /// Runs commands other than kernels for `node`, without waiting.
    pub(super) fn start(&self, commands: Vec<Command>, node: &Arc<Counters>) {
        self.defer(self.submit(commands, "", booked_on(node)));
    }

    /// Memory that `node` holds to its end.
    pub(super) fn table(&self, name: &str, words: u64, node: &Counters) -> Result<Memory> {
        self.allocate(name, words).inspect(|_| node.hold(0, 4 * words))
    }

    /// Memory of zeros for `node`.
    pub(super) fn zeroed(&self, name: &str, words: u64, node: &Arc<Counters>) -> Result<Memory> {
        let memory = self.table(name, words, node)?;
        self.start(vec![Command::Clear(memory.clone())], node);
        Ok(memory)
    }

    /// Starts a prefix sum for `node`. The two words that it reads are the total.
    pub(super) fn prefix_sum(&self, sum: &PrefixSum, node: &Arc<Counters>) -> Result<Launch> {
        let words = u64::from(PrefixSum::totals_words(sum.count));
        let totals = self.allocate("totals", words)?;
        if totals.pieces() > 1 {
            return Err(self.limits().too_large("a table of the statement").into());
        }
        let total = Command::Read { from: totals.clone(), word: words - 2, words: 2 };
        self.launch_kernels(sum.dispatches(&totals), Some(total), node)
    }

    /// Starts hand-written kernels for `node`, each on its grid, and then `read`.
    pub(super) fn launch_kernels(
        &self,
        kernels: Vec<shaders::Dispatch>,
        read: Option<Command>,
        node: &Arc<Counters>,
    ) -> Result<Launch> {
        self.check_wanted()?;
        let (mut commands, mut name) = (Vec::new(), String::new());
        for (kernel, grid) in kernels {
            let loaded = self.load(kernel)?;
            loaded.name().clone_into(&mut name);
            commands.push(Command::Dispatch(Dispatch { loaded, spans: Vec::new(), grid }));
        }
        commands.extend(read);
        Ok(self.submit(commands, &name, booked_on(node)))
    }
}

fn booked_on(node: &Arc<Counters>) -> Vec<(Booking, bool)> {
    vec![(Booking::time_only(node), false)]
}

/// Covers `spans` with as few dispatches as leave few workgroups idle.
fn dispatches(loaded: &Arc<Loaded>, spans: &[Span], busy_tiles: u64) -> Vec<Command> {
    let rows: u64 = spans.iter().map(|span| span.rows).sum();
    // Deep tiles spread a workgroup's fixed costs, but there must be enough of them.
    let depth = rows / u64::from(BLOCK_ROWS * TILE_WIDTH) / busy_tiles;
    let tile_blocks = TILE_WIDTH * depth.clamp(1, loaded.kernel.max_tile_depth().into()) as u32;
    let tiles = |span: &abi::Span| span.rows.div_ceil(tile_blocks * BLOCK_ROWS);

    let (mut merged, mut ordinal) = (Vec::<abi::Span>::new(), 0);
    for (index, span) in spans.iter().enumerate() {
        let continues = index.checked_sub(1).map(|index| spans[index]).is_some_and(|before| {
            before.position + before.rows == span.position
                && u64::from(span.first_block.wrapping_sub(before.first_block))
                    * u64::from(BLOCK_ROWS)
                    == before.rows
        });
        match merged.last_mut().filter(|_| continues) {
            Some(last) => last.rows += span.rows as u32,
            None => merged.push(abi::Span {
                first_block: span.first_block,
                rows: span.rows as u32,
                position_low: span.position as u32,
                position_high: (span.position >> 32) as u32,
                ordinal,
                tile_blocks,
                round: 0,
                padding: 0,
            }),
        }
        ordinal += span.rows as u32;
    }

    // A grid is as wide as its longest span, so spans of like length go together.
    merged.sort_by_key(|span| std::cmp::Reverse(tiles(span)));
    let groups = merged.chunk_by(|a, b| tiles(a).ilog2() == tiles(b).ilog2());
    let groups: Vec<_> = groups.flat_map(|group| group.chunks(MAX_SPANS as usize)).collect();
    let mut commands = Vec::new();
    for round in 0..loaded.kernel.rounds {
        for group in &groups {
            debug_assert!(
                tiles(&group[0]) <= MAX_GRID,
                "a submission is too small to pass the grid"
            );
            let spans = group.iter().map(|span| abi::Span { round, ..*span }).collect();
            let grid = [tiles(&group[0]), group.len() as u32];
            commands.push(Command::Dispatch(Dispatch { loaded: loaded.clone(), spans, grid }));
        }
    }
    commands
}
