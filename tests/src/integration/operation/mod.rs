//! What an operator relies on: roles, settings, the log, and watching and stopping statements.

mod access;
mod log;
mod sessions;
mod settings;
mod watching;

use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use penstock::{Connection, Database};

use crate::talk::{answer, failure, login, run, temporary};

/// Runs until it is stopped.
const ENDLESS: &str = "SELECT sum(i % 7) FROM generate_series(1, 1000000000000000) AS g(i)";

/// The first answer to `sql` that is not empty.
fn awaited(connection: &mut Connection, sql: &str) -> String {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        match answer(connection, sql) {
            found if !found.is_empty() => return found,
            _ => assert!(Instant::now() < deadline, "no row ever came of {sql}"),
        }
        thread::sleep(Duration::from_millis(10));
    }
}

/// Starts a statement on a thread. Returns its id once it has `status`, and a way to its outcome.
fn begin(
    database: &Database,
    mut connection: Connection,
    sql: &str,
    status: &str,
) -> (String, JoinHandle<penstock::Result<u64>>) {
    let (id, sql) = (connection.id(), sql.to_owned());
    let running = thread::spawn(move || connection.execute(&sql));
    let found = format!(
        "SELECT statementid FROM SHOW_SERVER_STATUS() WHERE connection_id = {id} AND statementstatus = '{status}'"
    );
    (awaited(&mut database.connect(), &found), running)
}
