//! Statements that would never end, and each way to stop one in each of its phases.

use std::time::{Duration, Instant};

use super::{Client, Served, wait_for};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    StopStatement,
    CancelRequest,
    DroppedConnection,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Planning,
    Joining,
    Spooling,
    /// To a client that does not read.
    Sending,
}

pub const WAYS: [Way; 3] = [Way::StopStatement, Way::CancelRequest, Way::DroppedConnection];
pub const PHASES: [Phase; 4] = [Phase::Planning, Phase::Joining, Phase::Spooling, Phase::Sending];

/// The table that the statements read.
pub const SETUP: &str =
    "CREATE TABLE t AS SELECT i, i % 100 AS k FROM generate_series(1, 100000) AS g(i)";
/// It meets 10^14 rows.
pub const ENDLESS_JOIN: &str = "SELECT count(*) FROM t a JOIN t b ON a.k = b.k JOIN t c ON b.k = c.k \
     JOIN t d ON c.k = d.k WHERE (a.i + b.i + c.i + d.i) % 7 = 0";
const ENDLESS_SORT: &str =
    "SELECT i FROM generate_series(1, 1000000000000) AS g(i) ORDER BY i * 7919 % 1000003";
const ENDLESS_ROWS: &str =
    "SELECT a.i, b.i, c.i FROM t a JOIN t b ON a.k = b.k JOIN t c ON b.k = c.k";

/// The id and the status of what that connection is running.
pub fn statement_of(watcher: &mut Client, connection_id: i32) -> Option<(String, String)> {
    let sql = format!(
        "SELECT stmt_id, state FROM information_schema.processlist WHERE id = {connection_id} AND stmt_id IS NOT NULL"
    );
    watcher.query(&sql).pop().map(|row| (row[0].clone(), row[1].clone()))
}

/// Starts a statement, and returns its id once it executes.
pub fn start(client: &mut Client, watcher: &mut Client, sql: &str) -> String {
    client.send_query(sql);
    let executing =
        || statement_of(watcher, client.key.id).filter(|(_, status)| status == "Executing");
    wait_for("the statement to execute", executing).0
}

/// The rows that a statement's nodes of those types have emitted. The types are a LIKE pattern.
pub fn rows_of(watcher: &mut Client, id: &str, node_types: &str) -> u64 {
    let sql = format!(
        "SELECT coalesce(sum(rows), 0) FROM show_node_info({id}) WHERE node_type LIKE '{node_types}'"
    );
    watcher.value(&sql).parse().unwrap()
}

/// Starts a statement, and returns its id once it is in `phase`.
fn reach(served: &Served, client: &mut Client, watcher: &mut Client, phase: Phase) -> String {
    match phase {
        Phase::Planning => {
            let plan = |bits: u32| {
                let values: Vec<String> =
                    (0..1 << bits).map(|at| format!("{at} * 2 + 1")).collect();
                client
                    .send_query(&format!("{ENDLESS_JOIN} AND a.i NOT IN ({})", values.join(", ")));
                let (id, _) = wait_for("the statement", || statement_of(watcher, client.key.id));
                std::thread::sleep(Duration::from_millis(100));
                if statement_of(watcher, client.key.id).unwrap().1 == "Preparing" {
                    return Some(id);
                }
                client.key.cancel();
                client.answer().expect_err("it is cancelled");
                None
            };
            // Longer and longer lists, until planning is seen to last.
            (14..=20).step_by(2).find_map(plan).expect("some statement takes a while to plan")
        }
        Phase::Joining => {
            let id = start(client, watcher, ENDLESS_JOIN);
            wait_for("joined rows", || {
                (rows_of(watcher, &id, "%Join") > 1_000_000).then_some(id.clone())
            })
        }
        Phase::Spooling => {
            client.query("SET limitQueryMemoryGB = 0.01");
            let id = start(client, watcher, ENDLESS_SORT);
            wait_for("a spool file", || (served.spool_files() > 0).then_some(id.clone()))
        }
        Phase::Sending => {
            let (id, mut sent) = (start(client, watcher, ENDLESS_ROWS), 0);
            wait_for("the rows to back up", || {
                std::thread::sleep(Duration::from_millis(200));
                let before =
                    std::mem::replace(&mut sent, rows_of(watcher, &id, "PushToNetworkQueue"));
                (sent > 0 && sent == before).then_some(id.clone())
            })
        }
    }
}

/// Stops a statement, and checks what is left. Returns how long it and its files took to go.
pub fn stop(served: &Served, device: &str, phase: Phase, way: Way) -> Duration {
    let (mut client, mut watcher) = (served.client(), served.client());
    client.query(&format!("SET device = {device}"));
    let (id, key) = (reach(served, &mut client, &mut watcher, phase), client.key.clone());
    if phase != Phase::Planning {
        let devices = watcher.query(&format!(
            "SELECT device FROM information_schema.node_info WHERE stmt_id = {id}"
        ));
        assert_eq!(
            devices.iter().any(|row| row[0] == "gpu"),
            device == "gpu",
            "{phase:?} on {device}"
        );
    }
    let (started, mut client) = (Instant::now(), Some(client));
    match way {
        Way::StopStatement => drop(watcher.query(&format!("SELECT STOP_STATEMENT({id})"))),
        Way::CancelRequest => key.cancel(),
        Way::DroppedConnection => client = None,
    }
    let mut has_gone = || statement_of(&mut watcher, key.id).is_none() && served.spool_files() == 0;
    wait_for(&format!("{way:?} to end {phase:?} on {device}"), || has_gone().then_some(()));
    let time = started.elapsed();
    if let Some(mut client) = client {
        assert_eq!(client.answer().map(|rows| rows.len()).unwrap_err().code, "57014");
        assert_eq!(client.value("SELECT count(*) FROM t"), "100000");
    }
    time
}
