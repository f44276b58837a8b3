//! How a statement learns that it should stop.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use chrono::{DateTime, Utc};
use tokio::sync::Notify;

use crate::{Error, Result};

/// Set once, when a statement's rows are no longer wanted.
#[derive(Clone, Debug, Default)]
pub struct Cancellation(Arc<State>);

#[derive(Debug, Default)]
struct State {
    is_set: AtomicBool,
    reason: OnceLock<(Error, DateTime<Utc>)>,
    waiters: Notify,
}

impl Cancellation {
    pub fn cancel(&self) {
        self.cancel_for(Error::Cancelled);
    }

    pub fn cancel_for(&self, reason: Error) {
        self.0.reason.get_or_init(|| (reason, Utc::now()));
        self.0.is_set.store(true, SeqCst);
        self.0.waiters.notify_waiters();
    }

    /// Why it was first set, and when.
    pub fn reason(&self) -> Option<(Error, DateTime<Utc>)> {
        self.0.reason.get().cloned()
    }

    /// Long loops call this at least every few milliseconds.
    pub fn check(&self) -> Result<()> {
        if self.0.is_set.load(SeqCst) { Err(Error::Cancelled) } else { Ok(()) }
    }

    pub async fn cancelled(&self) {
        // It hears of any notification from the moment that it is made.
        let notified = self.0.waiters.notified();
        if self.check().is_ok() {
            notified.await;
        }
    }

    /// `work`, which is dropped if it is waiting when this is set.
    pub async fn or<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            done = work => done,
            () = self.cancelled() => Err(Error::Cancelled),
        }
    }
}
