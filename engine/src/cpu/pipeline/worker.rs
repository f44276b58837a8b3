//! One thread's run through a pipeline, a time slice at a time.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::Barrier;

use super::meter::Meters;
use super::source::Reader;
use super::{Pipeline, Sink, Step};
use crate::Result;
use crate::cpu::data::{BATCH_ROWS, Marked};
use crate::exec::Statement;
use crate::monitor::Counters;

/// How long a worker computes before it reports and lets other tasks run.
const TIME_SLICE: Duration = Duration::from_millis(2);

const MAX_SCAN_ROWS: usize = 8 * BATCH_ROWS;

/// What the workers of one pipeline share.
pub struct Crew {
    pipeline: Pipeline,
    statement: Arc<Statement>,
    /// For each stage, the workers that may still pass it rows.
    feeding: Vec<AtomicUsize>,
    /// Where the workers wait for each other, to share a stage's remainder. Workers that are
    /// polled by someone else may never run together, so the last of them takes it all.
    barrier: Option<Barrier>,
}

impl Crew {
    pub fn together(pipeline: Pipeline, workers: usize, statement: &Arc<Statement>) -> Arc<Crew> {
        Arc::new(Crew {
            barrier: Some(Barrier::new(workers)),
            ..Crew::apart(pipeline, workers, statement)
        })
    }

    pub fn apart(pipeline: Pipeline, workers: usize, statement: &Arc<Statement>) -> Crew {
        let feeding = pipeline.stages.iter().map(|_| AtomicUsize::new(workers)).collect();
        Crew { pipeline, statement: statement.clone(), feeding, barrier: None }
    }
}

pub struct Worker {
    crew: Arc<Crew>,
    reader: Reader,
    steps: Vec<Box<dyn Step>>,
    phase: Phase,
    /// How many rows to scan at once, and how many of the last ones have reached the sink.
    scan_rows: usize,
    sunk_rows: usize,
    /// Account `n + 1` is for step `n`.
    meters: Meters,
}

#[derive(Clone, Copy)]
enum Phase {
    Reading,
    /// No more rows of this worker will reach that stage.
    Leaving(usize),
    Remainder(usize),
}

impl Worker {
    pub fn new(crew: &Arc<Crew>, index: usize, sink_counters: Arc<Counters>) -> Worker {
        let Pipeline { source, stages, .. } = &crew.pipeline;
        let later = stages.iter().map(|stage| stage.counters.clone()).chain([sink_counters]);
        let meters = Meters::new([source.counters()].into_iter().chain(later.map(|one| vec![one])));
        Worker {
            crew: crew.clone(),
            reader: source.reader(index, &meters.decoding),
            steps: stages.iter().map(|stage| stage.operator.clone().start()).collect(),
            phase: Phase::Reading,
            scan_rows: BATCH_ROWS,
            sunk_rows: BATCH_ROWS,
            meters,
        }
    }

    /// Works until its time is up or the sink is full. Returns whether there is more to do.
    pub async fn run_slice(&mut self, sink: &mut dyn Sink) -> Result<bool> {
        self.crew.statement.cancellation.check()?;
        self.meters.restart();
        let deadline = self.meters.now() + TIME_SLICE;
        let mut has_more = true;
        while has_more && self.meters.now() < deadline && !sink.is_full() {
            has_more = self.advance(sink).await?;
        }
        if !has_more {
            sink.finish()?;
            self.meters.lap(self.steps.len() + 1, 0);
        }
        self.meters.report();
        Ok(has_more)
    }

    /// Moves one batch, or on to the next phase.
    async fn advance(&mut self, sink: &mut dyn Sink) -> Result<bool> {
        if let Some(busy) = self.steps.iter().rposition(|step| step.is_busy()) {
            let batch = self.steps[busy].resume()?;
            self.forward(batch, busy + 1, sink)?;
            return Ok(true);
        }
        match self.phase {
            Phase::Reading => {
                self.resize_scan();
                let read = self.reader.next(self.scan_rows).await?;
                if !self.reader.is_timed() {
                    self.meters.restart();
                }
                let Some(read) = read else {
                    (self.reader, self.phase) = (Reader::Finished, Phase::Leaving(0));
                    return Ok(true);
                };
                if read.starts_chunk {
                    self.count_chunk(Meters::SOURCE);
                }
                self.forward(read.batch.into(), Meters::SOURCE, sink)?;
            }
            Phase::Leaving(stage) if stage == self.steps.len() => return Ok(false),
            Phase::Leaving(stage) => match self.steps[stage].flush()? {
                held if held.rows() > 0 => self.forward(held, stage + 1, sink)?,
                _ => self.phase = self.leave(stage).await,
            },
            Phase::Remainder(stage) => {
                match self.crew.pipeline.stages[stage].operator.remainder() {
                    Some(batch) => self.forward(batch.into(), stage + 1, sink)?,
                    None => self.phase = Phase::Leaving(stage + 1),
                }
            }
        }
        Ok(true)
    }

    /// Where few rows survive, the later steps would spend their time on starting and stopping,
    /// so the scan reads more at once.
    fn resize_scan(&mut self) {
        match std::mem::take(&mut self.sunk_rows) {
            rows if rows < BATCH_ROWS / 4 => self.scan_rows = MAX_SCAN_ROWS.min(2 * self.scan_rows),
            rows if rows > BATCH_ROWS => self.scan_rows = BATCH_ROWS.max(self.scan_rows / 2),
            _ => {}
        }
    }

    async fn leave(&mut self, stage: usize) -> Phase {
        if !self.crew.pipeline.stages[stage].operator.has_remainder() {
            return Phase::Leaving(stage + 1);
        }
        let is_last = self.crew.feeding[stage].fetch_sub(1, Ordering::AcqRel) == 1;
        if is_last {
            self.count_chunk(stage + 1);
        }
        match &self.crew.barrier {
            Some(barrier) => {
                barrier.wait().await;
                self.meters.restart();
                Phase::Remainder(stage)
            }
            None if is_last => Phase::Remainder(stage),
            None => Phase::Leaving(stage + 1),
        }
    }

    /// Counts a chunk for `first` and the steps after it, as far as one that makes its own.
    fn count_chunk(&mut self, first: usize) {
        let later = self.crew.pipeline.stages[first..].iter();
        let passing = later.take_while(|stage| !stage.operator.packs_chunks()).count();
        self.meters.count_chunk(first..=first + passing);
    }

    /// Takes a batch that `account` has just emitted through all that follows it.
    fn forward(
        &mut self,
        mut batch: Marked,
        mut account: usize,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        loop {
            if let Some(step) = account.checked_sub(1) {
                let stage = &self.crew.pipeline.stages[step];
                batch.retain(&stage.output);
                if stage.refines_facts {
                    batch = batch.select().into();
                }
                if batch.rows() > 0 && stage.operator.packs_chunks() {
                    self.count_chunk(account);
                }
            }
            self.meters.lap(account, batch.rows());
            match self.steps.get_mut(account) {
                _ if batch.rows() == 0 => return Ok(()),
                Some(step) => batch = step.push(batch)?,
                None => break,
            }
            account += 1;
        }
        self.sunk_rows += batch.rows();
        sink.push(batch)?;
        self.meters.lap(account + 1, 0);
        Ok(())
    }
}
