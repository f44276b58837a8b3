//! What an operator relies on: roles, settings, the log, and watching and stopping statements.

mod access;
mod log;
mod sessions;
mod settings;
mod watching;

use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use penstock::{Connection, Database, Error, Login};
use penstock_tests::{query, texts};

/// Runs until it is stopped.
const ENDLESS: &str = "SELECT sum(i % 7) FROM generate_series(1, 1000000000000000) AS g(i)";

fn temporary(assignments: &[(&str, &str)]) -> Database {
    Database::temporary(penstock_tests::settings(assignments)).unwrap()
}

fn login(user: &str) -> Login {
    Login {
        user: user.to_owned(),
        address: [127, 0, 0, 1].into(),
        database: None,
        settings: Vec::new(),
    }
}

/// Runs statements that must succeed.
fn run(connection: &mut Connection, script: &str) {
    script.split(';').for_each(|sql| drop(query(connection, sql)));
}

/// The values of a result, between spaces.
fn answer(connection: &mut Connection, sql: &str) -> String {
    query(connection, sql).concat().join(" ")
}

fn failure(connection: &mut Connection, sql: &str) -> Error {
    connection.query(sql).and_then(texts).expect_err(sql)
}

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
