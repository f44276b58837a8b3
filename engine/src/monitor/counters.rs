//! What one chunk producer has done so far. Written by executors, readable at any moment.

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
    active_at_unix_seconds: AtomicI64,
    notes: Mutex<Vec<String>>,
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
    /// Zero until the node emits.
    pub active_at_unix_seconds: i64,
    pub notes: Vec<String>,
}

impl Counters {
    /// Counts `rows` emitted rows, in `chunks` runs. Workers share these counters, so a hot
    /// loop adds up on its own and reports every millisecond or so.
    pub fn emit(&self, rows: u64, chunks: u64) {
        self.rows.fetch_add(rows, Relaxed);
        self.chunks.fetch_add(chunks, Relaxed);
        self.active_at_unix_seconds.store(chrono::Utc::now().timestamp(), Relaxed);
    }

    /// Books measured time in this node, its inputs excluded.
    pub fn add_time(&self, time: Duration) {
        self.nanos.fetch_add(time.as_nanos() as u64, Relaxed);
    }

    pub fn timed<T>(&self, work: impl FnOnce() -> T) -> T {
        let started = Instant::now();
        let result = work();
        self.add_time(started.elapsed());
        result
    }

    /// Bytes read from disk.
    pub fn add_read(&self, bytes: u64) {
        self.read_bytes.fetch_add(bytes, Relaxed);
    }

    /// Bytes written to disk.
    pub fn add_written(&self, bytes: u64) {
        self.written_bytes.fetch_add(bytes, Relaxed);
    }

    /// Bytes copied between host and device.
    pub fn add_moved(&self, bytes: u64) {
        self.moved_bytes.fetch_add(bytes, Relaxed);
    }

    /// Adds a few words to the node's comment, once: `cached`, `resident`, `kernel 3fa9c2`.
    pub fn note(&self, note: &str) {
        let mut notes = self.notes.lock();
        if !notes.iter().any(|known| known == note) {
            notes.push(note.to_owned());
        }
    }

    pub fn read(&self) -> Reading {
        Reading {
            rows: self.rows.load(Relaxed),
            chunks: self.chunks.load(Relaxed),
            time: Duration::from_nanos(self.nanos.load(Relaxed)),
            read_bytes: self.read_bytes.load(Relaxed),
            written_bytes: self.written_bytes.load(Relaxed),
            moved_bytes: self.moved_bytes.load(Relaxed),
            active_at_unix_seconds: self.active_at_unix_seconds.load(Relaxed),
            notes: self.notes.lock().clone(),
        }
    }
}
