//! What the log and an operator's watching add to a suite's time.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use penstock::{Connection, Database};
use penstock_tests::texts;

use crate::{Options, Result, ours};

const WATCH_INTERVAL: Duration = Duration::from_millis(200);

const QUIET: [&str; 2] = ["SET GLOBAL logClientLevel = 0", "SET nodeInfoLoggingSec = 0"];
const LOUD: [&str; 2] = ["SET GLOBAL logClientLevel = 4", "SET nodeInfoLoggingSec = 0.1"];

pub fn run(options: &Options) -> Result<()> {
    let queries = options.queries()?;
    for device in &options.devices {
        let database = ours::open(options, device)?;
        let mut connection = database.connect();
        let mut pass = |settings: [&str; 2]| -> Result<f64> {
            settings.iter().try_for_each(|sql| connection.execute(sql).map(drop))?;
            let started = Instant::now();
            queries.iter().try_for_each(|(_, sql)| connection.execute(sql).map(drop))?;
            Ok(started.elapsed().as_secs_f64())
        };
        pass(QUIET)?;
        // In turns, so that both meet the same noise.
        let pair = |_| Ok((pass(QUIET)?, watched(&database, || pass(LOUD))?));
        let pairs: Vec<(f64, f64)> = (0..options.runs).map(pair).collect::<Result<_>>()?;
        let mut ratios: Vec<f64> = pairs.iter().map(|(quiet, loud)| loud / quiet).collect();
        ratios.sort_by(f64::total_cmp);
        let [low, median, high] = [1, 2, 3].map(|quarters| ratios[ratios.len() * quarters / 4]);
        println!(
            "{device}: logged and watched over quiet: median {median:.3}, quartiles {low:.3} and {high:.3}"
        );
    }
    Ok(())
}

fn watched(database: &Database, work: impl FnOnce() -> Result<f64>) -> Result<f64> {
    let (working, done) = mpsc::channel::<()>();
    let mut operator = database.connect();
    let watcher = std::thread::spawn(move || -> Result<()> {
        while done.recv_timeout(WATCH_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            look(&mut operator)?;
        }
        Ok(())
    });
    let seconds = work();
    drop(working);
    watcher.join().map_err(|_| "the watcher panicked")?.and(seconds)
}

fn look(operator: &mut Connection) -> Result<()> {
    let oldest = texts(operator.query("SELECT min(statementid) FROM SHOW_SERVER_STATUS()")?)?;
    Ok(operator.execute(&format!("SELECT SHOW_NODE_INFO({})", oldest[0][0])).map(drop)?)
}
