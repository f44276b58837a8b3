//! PostgreSQL's settings of a session. Most have one value here, and take only its spellings.

use super::values::*;
use super::{Scope, Setting};
use crate::sql::statements::{Reader, quoted};

/// The release whose protocol and catalog clients should assume.
pub const POSTGRES_VERSION: &str = "15.0";

/// The first of [`SETTINGS`] are sent to clients.
pub const REPORTED: usize = 11;

macro_rules! fixed {
    ($name:literal, $value:expr $(, $also:literal)*) => {
        Setting {
            name: $name,
            scope: Scope::Session,
            expected: $value,
            get: |_| $value.to_owned(),
            set: |_, value| choose(&value.replace(", ", ","), &[($value, ()) $(, ($also, ()))*]),
        }
    };
}

pub const SETTINGS: &[Setting] = &[
    Setting {
        name: "application_name",
        scope: Scope::Session,
        expected: "a text",
        get: |settings| settings.application_name.clone(),
        set: |settings, value| {
            settings.application_name =
                value.chars().filter(|it| !it.is_control()).take(63).collect();
            Some(())
        },
    },
    Setting {
        name: "search_path",
        scope: Scope::Session,
        expected: "the names of schemas, between commas",
        get: |settings| show_names(&settings.search_path),
        set: |settings, value| names(value).map(|names| settings.search_path = names),
    },
    Setting {
        name: "default_transaction_read_only",
        scope: Scope::Session,
        expected: "on or off",
        get: |settings| show_switch(settings.is_read_only),
        set: |settings, value| switch(value).map(|on| settings.is_read_only = on),
    },
    fixed!("server_version", POSTGRES_VERSION),
    fixed!("server_encoding", "UTF8"),
    // SQL_ASCII asks for the server's bytes as they are.
    fixed!("client_encoding", "UTF8", "UTF-8", "UNICODE", "SQL_ASCII"),
    fixed!("DateStyle", "ISO, MDY", "ISO,MDY", "ISO", "ISO,YMD"),
    fixed!("IntervalStyle", "postgres"),
    fixed!("TimeZone", "UTC", "Etc/UTC", "GMT", "Etc/GMT", "UCT", "Zulu", "+00:00", "0"),
    fixed!("integer_datetimes", "on"),
    fixed!("standard_conforming_strings", "on", "true"),
    fixed!("server_version_num", "150000"),
    fixed!("max_identifier_length", "63"),
    fixed!("max_index_keys", "32"),
    fixed!("default_table_access_method", "columnar"),
    fixed!("bytea_output", "hex"),
    // Any positive number asks for the shortest text that reads back the same.
    fixed!("extra_float_digits", "1", "2", "3"),
    // Snapshot isolation gives all that the weaker levels promise.
    fixed!("transaction_isolation", "repeatable read", "read committed", "read uncommitted"),
    fixed!(
        "default_transaction_isolation",
        "repeatable read",
        "read committed",
        "read uncommitted"
    ),
    Setting {
        name: "client_min_messages",
        scope: Scope::Session,
        expected: "notice, warning or error",
        get: |settings| if settings.shows_notices { "notice" } else { "warning" }.to_owned(),
        set: |settings, value| {
            let levels = [("notice", true), ("warning", false), ("error", false)];
            choose(value, &levels).map(|shows| settings.shows_notices = shows)
        },
    },
];

fn names(list: &str) -> Option<Vec<String>> {
    if list.is_empty() {
        return Some(Vec::new());
    }
    let mut reader = Reader::new(list).ok()?;
    reader.list(Reader::name).ok().filter(|_| reader.end().is_ok())
}

/// Names as SQL lists them.
pub fn show_names(names: &[String]) -> String {
    let written = |name: &String| {
        let is_plain = name.starts_with(|own: char| own.is_ascii_lowercase())
            && name.chars().all(|own| matches!(own, 'a'..='z' | '0'..='9' | '_'));
        if is_plain { name.clone() } else { quoted(name, '"') }
    };
    names.iter().map(written).collect::<Vec<_>>().join(", ")
}
