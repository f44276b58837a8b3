//! Where a statement's time goes, apart from its nodes.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

#[derive(Clone, Copy)]
pub enum Wait {
    Planning,
    Compiling,
    Queued,
}

#[derive(Debug)]
pub struct Clock {
    started: Instant,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    total: Option<Duration>,
    accounts: [Account; 3],
}

/// Time in which several threads wait counts once.
#[derive(Clone, Copy, Debug, Default)]
struct Account {
    time: Duration,
    waiting: usize,
    since: Duration,
}

/// Dropping it ends the wait.
pub struct Waiting<'a>(&'a Clock, Wait);

impl Default for Clock {
    fn default() -> Clock {
        Clock { started: Instant::now(), state: Mutex::default() }
    }
}

impl Clock {
    /// How long after the statement's start that was.
    pub fn at(&self, moment: Instant) -> Duration {
        moment.saturating_duration_since(self.started)
    }

    pub fn waiting(&self, wait: Wait) -> Waiting<'_> {
        let account = &mut self.state.lock().accounts[wait as usize];
        if account.waiting == 0 {
            account.since = self.started.elapsed();
        }
        account.waiting += 1;
        Waiting(self, wait)
    }

    pub fn stop(&self) {
        self.state.lock().total.get_or_insert_with(|| self.started.elapsed());
    }

    /// The total so far, and then the time of each [`Wait`].
    pub fn read(&self) -> [Duration; 4] {
        let state = self.state.lock();
        let total = state.total.unwrap_or_else(|| self.started.elapsed());
        let [planning, compiling, queued] = state.accounts.map(|account| match account.waiting {
            0 => account.time,
            _ => account.time + total.saturating_sub(account.since),
        });
        [total, planning, compiling, queued]
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let account = &mut self.0.state.lock().accounts[self.1 as usize];
        account.waiting -= 1;
        if account.waiting == 0 {
            account.time += self.0.started.elapsed() - account.since;
        }
    }
}
