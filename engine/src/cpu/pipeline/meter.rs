//! One worker's rows and time, added up privately and reported once a time slice.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::cpu::data::DecodeClock;
use crate::monitor::Counters;

/// An account for the source, one for each step, and one for the sink. One reading of the clock
/// ends one account's lap and starts the next.
pub struct Meters {
    accounts: Vec<Account>,
    pub decoding: Arc<DecodeClock>,
    lap_started: Instant,
}

#[derive(Default)]
struct Account {
    /// All get the rows, and the first gets the time.
    counters: Vec<Arc<Counters>>,
    rows: u64,
    chunks: u64,
    time: Duration,
}

impl Meters {
    pub const SOURCE: usize = 0;

    pub fn new(counters: impl Iterator<Item = Vec<Arc<Counters>>>) -> Meters {
        let accounts =
            counters.map(|counters| Account { counters, ..Account::default() }).collect();
        Meters { accounts, decoding: Arc::default(), lap_started: Instant::now() }
    }

    /// When the clock was last read.
    pub fn now(&self) -> Instant {
        self.lap_started
    }

    /// Starts a lap, and books the last one nowhere.
    pub fn restart(&mut self) {
        self.lap_started = Instant::now();
    }

    /// Books the time since the last lap, and the `rows` emitted in it.
    pub fn lap(&mut self, account: usize, rows: usize) {
        let (started, decoding) = (self.lap_started, self.decoding.take());
        self.restart();
        self.accounts[Meters::SOURCE].time += decoding;
        self.accounts[account].time += (self.lap_started - started).saturating_sub(decoding);
        self.accounts[account].rows += rows as u64;
    }

    pub fn count_chunk(&mut self, accounts: RangeInclusive<usize>) {
        self.accounts[accounts].iter_mut().for_each(|account| account.chunks += 1);
    }

    pub fn report(&mut self) {
        for Account { counters, rows, chunks, time } in &mut self.accounts {
            if *rows > 0 || *chunks > 0 {
                counters.iter().for_each(|counters| counters.emit(*rows, *chunks));
            }
            counters.iter().take(1).for_each(|counters| counters.add_time(*time));
            (*rows, *chunks, *time) = Default::default();
        }
    }
}

impl Drop for Meters {
    fn drop(&mut self) {
        self.report();
    }
}
