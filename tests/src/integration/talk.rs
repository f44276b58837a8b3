//! Shorthands for tests that are conversations with a database.

use penstock::{Connection, Database, Error, Login};
use penstock_tests::{query, texts};

pub fn temporary(assignments: &[(&str, &str)]) -> Database {
    Database::temporary(penstock_tests::settings(assignments)).unwrap()
}

pub fn login(user: &str) -> Login {
    Login {
        user: user.to_owned(),
        address: [127, 0, 0, 1].into(),
        database: None,
        settings: Vec::new(),
    }
}

/// Runs statements that must succeed.
pub fn run(connection: &mut Connection, script: &str) {
    script.split(';').for_each(|sql| drop(query(connection, sql.trim())));
}

/// The values of a result, between spaces.
pub fn answer(connection: &mut Connection, sql: &str) -> String {
    query(connection, sql).concat().join(" ")
}

pub fn failure(connection: &mut Connection, sql: &str) -> Error {
    connection.query(sql).and_then(texts).expect_err(sql)
}
