//! Many clients that mix queries, loads, cancellations and disconnections, and check every answer.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use pgwire::messages::PgWireBackendMessage as Back;
use pgwire::messages::copy::{CopyData, CopyDone, CopyFail};

use super::stops::{ENDLESS_JOIN, SETUP};
use super::{Client, Served, wait_for};
use crate::random::dice::Dice;

/// Those of [`SETUP`]'s table.
const ROWS: i64 = 100_000;
/// A client empties its own table at this size, so that the data stays level.
const MAX_LOADED_ROWS: i64 = 20_000;

type Action = fn(&mut Actor);

const ACTIONS: [(&str, Action); 7] = [
    ("sums", |actor| actor.sum()),
    ("joins", |actor| actor.join()),
    ("long results", |actor| actor.stream()),
    ("loads", |actor| actor.load()),
    ("abandoned loads", |actor| actor.abandon_load()),
    ("cancellations", |actor| actor.cancel()),
    ("disconnections", |actor| actor.disconnect()),
];

struct Actor<'a> {
    served: &'a Served,
    client: Client,
    dice: Dice,
    table: String,
    /// What its table must hold.
    loaded_rows: i64,
    loaded_sum: i64,
}

/// Calls `tick` about every second. Returns how often each thing was done, and panics at a wrong
/// answer, a hang, or anything left behind.
pub fn run(
    served: &Served,
    clients: u64,
    time: Duration,
    mut tick: impl FnMut(),
) -> Vec<(&'static str, u64)> {
    let mut watcher = served.client();
    watcher.query(SETUP);
    let (counts, end) = (ACTIONS.map(|_| AtomicU64::new(0)), Instant::now() + time);
    let act = |number: u64| {
        let (client, dice, table) = (served.client(), Dice::new(number), format!("own{number}"));
        let mut actor = Actor { served, client, dice, table, loaded_rows: 0, loaded_sum: 0 };
        actor.client.query(&format!("CREATE TABLE {} (n BIGINT, note TEXT)", actor.table));
        // However short the time, the clients between them do everything.
        let mut next = Some(number as usize % ACTIONS.len());
        while let Some(choice) = next {
            ACTIONS[choice].1(&mut actor);
            counts[choice].fetch_add(1, Relaxed);
            next = (Instant::now() < end).then(|| actor.dice.roll(ACTIONS.len()));
        }
        actor.check_table();
    };
    std::thread::scope(|scope| {
        let actors: Vec<_> = (0..clients).map(|number| scope.spawn(move || act(number))).collect();
        while actors.iter().any(|actor| !actor.is_finished()) {
            std::thread::sleep(Duration::from_secs(1));
            tick();
        }
    });
    wait_for("the others to leave", || {
        (watcher.query("SELECT SHOW_CONNECTIONS()").len() == 1).then_some(())
    });
    assert_eq!(watcher.query("SELECT SHOW_SERVER_STATUS()").len(), 1);
    assert_eq!(served.spool_files(), 0);
    ACTIONS.iter().zip(counts).map(|((name, _), count)| (*name, count.into_inner())).collect()
}

impl Actor<'_> {
    fn range(&mut self, longest: usize) -> (i64, i64) {
        let first = 1 + self.dice.roll(ROWS as usize) as i64;
        (first, ROWS.min(first + self.dice.roll(longest) as i64))
    }

    fn sum(&mut self) {
        let (first, last) = self.range(ROWS as usize);
        let sql = format!("SELECT sum(i) FROM t WHERE i BETWEEN {first} AND {last}");
        assert_eq!(self.client.value(&sql), (first..=last).sum::<i64>().to_string(), "{sql}");
    }

    fn join(&mut self) {
        let (first, last) = self.range(100);
        let sql = format!(
            "SELECT sum(b.k) FROM t a JOIN t b ON a.k = b.k WHERE a.i BETWEEN {first} AND {last}"
        );
        let expected: i64 = (first..=last).map(|i| i % 100 * (ROWS / 100)).sum();
        assert_eq!(self.client.value(&sql), expected.to_string(), "{sql}");
    }

    fn stream(&mut self) {
        let (first, last) = self.range(10_000);
        let sql =
            format!("SELECT i, 'k' || k FROM t WHERE i BETWEEN {first} AND {last} ORDER BY i DESC");
        let expected = (first..=last).rev().map(|i| vec![i.to_string(), format!("k{}", i % 100)]);
        assert!(self.client.query(&sql).into_iter().eq(expected), "{sql}");
    }

    /// Starts a COPY and sends its rows. Returns their count and their sum.
    fn send_rows(&mut self) -> (i64, i64) {
        let (first, last) = self.range(2_000);
        assert_eq!(
            self.client.transcript_of(&format!("COPY {} FROM STDIN", self.table)),
            "CopyInResponse"
        );
        let lines: String = (first..=last).map(|n| format!("{n}\tnote {n}\n")).collect();
        self.client.send(CopyData::new(lines.into()));
        (last + 1 - first, (first..=last).sum())
    }

    fn load(&mut self) {
        if self.loaded_rows > MAX_LOADED_ROWS {
            self.client.query(&format!("TRUNCATE TABLE {}", self.table));
            (self.loaded_rows, self.loaded_sum) = (0, 0);
        }
        let (rows, sum) = self.send_rows();
        assert_eq!(self.client.send(CopyDone::new()).transcript(), format!("COPY {rows}; ready I"));
        (self.loaded_rows, self.loaded_sum) = (self.loaded_rows + rows, self.loaded_sum + sum);
        self.check_table();
    }

    fn abandon_load(&mut self) {
        self.send_rows();
        if self.dice.one_in(2) {
            self.client = self.served.client();
        } else {
            assert_eq!(
                self.client.send(CopyFail::new("no".into())).transcript(),
                "ERROR 57014; ready I"
            );
        }
        self.check_table();
    }

    fn check_table(&mut self) {
        let sql = format!("SELECT count(*), coalesce(sum(n), 0) FROM {}", self.table);
        assert_eq!(
            self.client.query(&sql),
            [[self.loaded_rows, self.loaded_sum].map(|it| it.to_string())],
            "{sql}"
        );
    }

    /// A request that comes before its statement has started does nothing, so it is repeated.
    fn cancel(&mut self) {
        self.client.send_query(ENDLESS_JOIN);
        let pause = Duration::from_millis(1 + self.dice.roll(50) as u64);
        wait_for("a cancelled statement's end", || {
            let is_answered = self.client.is_answered_within(pause);
            self.client.key.cancel();
            is_answered.then_some(())
        });
        assert_eq!(self.client.answer().unwrap_err().code, "57014");
    }

    /// While a statement runs, or in the middle of its rows.
    fn disconnect(&mut self) {
        if self.dice.one_in(2) {
            self.client.send_query(ENDLESS_JOIN).is_answered_within(Duration::from_millis(20));
        } else {
            self.client.send_query("SELECT * FROM generate_series(1, 1000000000000)");
            assert!(matches!(self.client.receive(), Some(Back::RowDescription(_))));
        }
        self.client = self.served.client();
    }
}
