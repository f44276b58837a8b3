//! What one chunk producer has done so far. Written by executors, readable at any moment.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

#[derive(Debug, Default)]
pub struct Counters {
    rows: AtomicU64,
    chunks: AtomicU64,
    nanos: AtomicU64,
    read_bytes: AtomicU64,
    written_bytes: AtomicU64,
    moved_bytes: AtomicU64,
    held_bytes: AtomicU64,
    peak_bytes: AtomicU64,
    active_at_unix_seconds: AtomicI64,
    span: Mutex<Option<(Instant, Instant)>>,
    notes: Mutex<Vec<String>>,
    trial: Option<Trial>,
}

/// Stands in for other counters, during work that may have to be done again.
#[derive(Debug)]
struct Trial {
    of: Arc<Counters>,
    /// The rows and the chunks that were passed on. `None` once they were taken back.
    emitted: Mutex<Option<(u64, u64)>>,
}

/// A reading of [`Counters`].
#[derive(Clone, Debug, Default)]
pub struct Reading {
    pub rows: u64,
    pub chunks: u64,
    pub time: Duration,
    pub read_bytes: u64,
    pub written_bytes: u64,
    pub moved_bytes: u64,
    /// The most memory that it has held at once.
    pub peak_bytes: u64,
    /// When it began and last ceased to work.
    pub span: Option<(Instant, Instant)>,
    /// Zero until the node emits.
    pub active_at_unix_seconds: i64,
    pub notes: Vec<String>,
}

impl Counters {
    /// Counters that pass everything on to these, and whose rows can be taken back.
    pub fn trial(self: &Arc<Self>) -> Arc<Counters> {
        let trial = Trial { of: self.clone(), emitted: Mutex::new(Some((0, 0))) };
        Arc::new(Counters { trial: Some(trial), ..Counters::default() })
    }

    /// Takes a trial's rows back, and ignores any that are still to come. Its costs stay.
    pub fn revoke(&self) {
        if let Some(trial) = &self.trial
            && let Some((rows, chunks)) = trial.emitted.lock().take()
        {
            trial.of.emit(rows.wrapping_neg(), chunks.wrapping_neg());
        }
    }

    fn shown(&self) -> &Counters {
        self.trial.as_ref().map_or(self, |trial| trial.of.shown())
    }

    /// Counts `rows` emitted rows, in `chunks` runs. Workers share these counters, so a hot
    /// loop adds up on its own and reports every millisecond or so.
    pub fn emit(&self, rows: u64, chunks: u64) {
        if let Some(trial) = &self.trial {
            if let Some(emitted) = &mut *trial.emitted.lock() {
                *emitted = (emitted.0.wrapping_add(rows), emitted.1.wrapping_add(chunks));
                trial.of.emit(rows, chunks);
            }
            return;
        }
        self.rows.fetch_add(rows, Relaxed);
        self.chunks.fetch_add(chunks, Relaxed);
        self.active_at_unix_seconds.store(chrono::Utc::now().timestamp(), Relaxed);
    }

    /// Books measured time in this node, its inputs excluded.
    pub fn add_time(&self, time: Duration) {
        if !time.is_zero() {
            self.shown().nanos.fetch_add(time.as_nanos() as u64, Relaxed);
            let (span, now) = (&mut *self.shown().span.lock(), Instant::now());
            *span =
                Some((span.map_or(now.checked_sub(time).unwrap_or(now), |(start, _)| start), now));
        }
    }

    pub fn timed<T>(&self, work: impl FnOnce() -> T) -> T {
        let started = Instant::now();
        let result = work();
        self.add_time(started.elapsed());
        result
    }

    /// Memory that the node holds has changed in size.
    pub fn hold(&self, old_bytes: u64, new_bytes: u64) {
        let change = new_bytes.wrapping_sub(old_bytes);
        let held_bytes = self.shown().held_bytes.fetch_add(change, Relaxed).wrapping_add(change);
        self.shown().peak_bytes.fetch_max(held_bytes, Relaxed);
    }

    /// Bytes read from disk.
    pub fn add_read(&self, bytes: u64) {
        self.shown().read_bytes.fetch_add(bytes, Relaxed);
    }

    /// Bytes written to disk.
    pub fn add_written(&self, bytes: u64) {
        self.shown().written_bytes.fetch_add(bytes, Relaxed);
    }

    /// Bytes copied between host and device.
    pub fn add_moved(&self, bytes: u64) {
        self.shown().moved_bytes.fetch_add(bytes, Relaxed);
    }

    /// Adds a few words to the node's comment, once: `cached`, `resident`, `kernel 3fa9c2`.
    pub fn note(&self, note: &str) {
        let mut notes = self.shown().notes.lock();
        if !notes.iter().any(|known| known == note) {
            notes.push(note.to_owned());
        }
    }

    pub fn read(&self) -> Reading {
        if let Some(trial) = &self.trial {
            return trial.of.read();
        }
        Reading {
            rows: self.rows.load(Relaxed),
            chunks: self.chunks.load(Relaxed),
            time: Duration::from_nanos(self.nanos.load(Relaxed)),
            read_bytes: self.read_bytes.load(Relaxed),
            written_bytes: self.written_bytes.load(Relaxed),
            moved_bytes: self.moved_bytes.load(Relaxed),
            active_at_unix_seconds: self.active_at_unix_seconds.load(Relaxed),
            peak_bytes: self.peak_bytes.load(Relaxed),
            span: *self.span.lock(),
            notes: self.notes.lock().clone(),
        }
    }
}
