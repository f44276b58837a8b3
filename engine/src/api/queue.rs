//! The queue that `maxConcurrentStatements` makes: first come, first served.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::timeout;

/// A statement that waits this long for its client lets another have its turn.
const CLIENT_PATIENCE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Queue(Mutex<State>);

#[derive(Default)]
struct State {
    limit: Option<usize>,
    running: usize,
    waiting: VecDeque<oneshot::Sender<Slot>>,
}

/// One statement's place among those that run. Dropping it lets the next one in.
pub(super) struct Slot(Arc<Queue>);

impl State {
    fn has_room(&self) -> bool {
        self.limit.is_none_or(|limit| self.running < limit)
    }
}

impl Queue {
    pub fn set_limit(self: &Arc<Self>, limit: Option<usize>) {
        self.0.lock().limit = limit;
        self.let_in();
    }

    /// A slot, or else a place in the queue, which is given up by dropping it.
    pub fn join(self: &Arc<Self>) -> Result<Slot, oneshot::Receiver<Slot>> {
        let mut state = self.0.lock();
        state.waiting.retain(|waiter| !waiter.is_closed());
        if state.has_room() && state.waiting.is_empty() {
            state.running += 1;
            return Ok(Slot(self.clone()));
        }
        let (waiter, place) = oneshot::channel();
        state.waiting.push_back(waiter);
        Err(place)
    }

    fn let_in(self: &Arc<Self>) {
        let mut state = self.0.lock();
        while state.has_room()
            && let Some(waiter) = state.waiting.pop_front()
        {
            state.running += 1;
            // A slot that no one takes is dropped, which needs the lock.
            parking_lot::MutexGuard::unlocked(&mut state, || drop(waiter.send(Slot(self.clone()))));
        }
    }
}

/// Waits for a client, and if that is slow lets another statement run meanwhile. This one already
/// holds its memory, so it then goes on without queueing again.
pub(super) async fn patiently<T>(slot: &mut Option<Slot>, wait: impl Future<Output = T>) -> T {
    let mut wait = pin!(wait);
    if let Ok(awaited) = timeout(CLIENT_PATIENCE, &mut wait).await {
        return awaited;
    }
    let queue = slot.take().map(|lent| lent.0.clone());
    let awaited = wait.await;
    *slot = queue.inspect(|queue| queue.0.lock().running += 1).map(Slot);
    awaited
}

/// What a client sends, each piece awaited [`patiently`].
pub(super) fn paced<T: Send + 'static>(
    pieces: BoxStream<'static, T>,
    slot: Option<Slot>,
) -> BoxStream<'static, T> {
    let next = |(mut pieces, mut slot): (BoxStream<'static, T>, _)| async move {
        Some((patiently(&mut slot, pieces.next()).await?, (pieces, slot)))
    };
    stream::unfold((pieces, slot), next).boxed()
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.0.lock().running -= 1;
        self.0.let_in();
    }
}
