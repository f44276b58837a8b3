//! What a statement and its user pass each other besides its rows.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::CopyInput;

#[derive(Debug, Default)]
pub struct Bulletin {
    pub clock: super::clock::Clock,
    notices: Mutex<Vec<String>>,
    input: Mutex<Option<CopyInput>>,
    read_bytes: AtomicU64,
    total_bytes: AtomicU64,
}

/// How much a statement has read of the files that it loads or queries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FileProgress {
    pub read_bytes: u64,
    pub total_bytes: u64,
}

impl Bulletin {
    /// Adds a notice, once.
    pub fn notify(&self, notice: String) {
        let mut notices = self.notices.lock();
        if !notices.contains(&notice) {
            notices.push(notice);
        }
    }

    pub fn has_notices(&self) -> bool {
        !self.notices.lock().is_empty()
    }

    pub fn take_notices(&self) -> Vec<String> {
        std::mem::take(&mut self.notices.lock())
    }

    pub fn offer_input(&self, input: CopyInput) {
        *self.input.lock() = Some(input);
    }

    pub fn take_input(&self) -> Option<CopyInput> {
        self.input.lock().take()
    }

    pub fn expect_bytes(&self, bytes: u64) {
        self.total_bytes.fetch_add(bytes, Relaxed);
    }

    pub fn add_read(&self, bytes: u64) {
        self.read_bytes.fetch_add(bytes, Relaxed);
    }

    pub fn progress(&self) -> FileProgress {
        FileProgress {
            read_bytes: self.read_bytes.load(Relaxed),
            total_bytes: self.total_bytes.load(Relaxed),
        }
    }

    /// For a statement that starts again.
    pub fn clear(&self) {
        self.take_notices();
        self.read_bytes.store(0, Relaxed);
        self.total_bytes.store(0, Relaxed);
    }
}
