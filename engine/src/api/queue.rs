//! The queue that `maxConcurrentStatements` makes: first come, first served.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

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

impl Slot {
    /// Lets another statement run during `wait`. This one already holds its memory, so it then goes
    /// on without queueing again.
    pub async fn lent_during<T>(self, wait: impl Future<Output = T>) -> (Slot, T) {
        let queue = self.0.clone();
        drop(self);
        let awaited = wait.await;
        queue.0.lock().running += 1;
        (Slot(queue), awaited)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.0.lock().running -= 1;
        self.0.let_in();
    }
}
