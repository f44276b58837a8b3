//! The message log, in SQream's 15 fields.
//!
//! Records are written before the call returns, so a statement that has ended can be looked up at
//! once. A record that cannot be written is dropped, and fails nothing.

mod files;

use std::borrow::Cow;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use chrono::Utc;
use parking_lot::Mutex;

use self::files::Series;
use crate::settings::LogSettings;
use crate::sql::statements::quoted;

pub struct Log {
    pub(super) default_folder: PathBuf,
    state: Mutex<State>,
}

struct State {
    settings: LogSettings,
    /// Where the server listens.
    endpoint: Option<SocketAddr>,
    last_row_id: i64,
    csv: Option<Series>,
    json: Option<Series>,
}

/// Whom a record is about.
#[derive(Default)]
pub struct Origin {
    pub connection_id: Option<u32>,
    pub database: String,
    pub user: String,
    pub statement_id: Option<u64>,
}

/// A type of message, and its level.
#[derive(Clone, Copy)]
pub struct Event(u16, Level);

#[derive(Clone, Copy)]
enum Level {
    System,
    Error = 2,
    Warning,
    Info,
}

impl Event {
    pub const START: Event = Event(1, Level::Info);
    pub const EXECUTION: Event = Event(4, Level::Info);
    pub const END: Event = Event(10, Level::Info);
    pub const FAILED_PLAN: Event = Event(20, Level::Info);
    pub const FAILED_RUN: Event = Event(21, Level::Info);
    pub const MEGABYTES_READ: Event = Event(30, Level::Info);
    pub const RESULT_ROWS: Event = Event(31, Level::Info);
    pub const PROCESSED_ROWS: Event = Event(32, Level::Info);
    pub const CONNECT: Event = Event(100, Level::Info);
    pub const LOGIN: Event = Event(101, Level::Info);
    pub const FAILED_LOGIN: Event = Event(101, Level::Warning);
    pub const DISCONNECT: Event = Event(110, Level::Info);
    pub const NODE_INFO: Event = Event(200, Level::Info);
    pub const SPOOLING: Event = Event(300, Level::Warning);
    pub const LOST_GPU: Event = Event(301, Level::Warning);
    pub const FAILED_UPKEEP: Event = Event(302, Level::Warning);
    pub const SLOW: Event = Event(303, Level::Warning);
    pub const EXCEPTION: Event = Event(500, Level::Error);
    pub const SERVER_START: Event = Event(1000, Level::System);
    pub const FLAGS: Event = Event(1003, Level::System);
    pub const FORMAT_VERSION: Event = Event(1004, Level::System);
    pub const SETTING: Event = Event(1090, Level::Info);
    pub const SERVER_STOP: Event = Event(1100, Level::System);
}

impl Level {
    fn name(self) -> &'static str {
        match self {
            Level::System => "SYSTEM",
            Level::Error => "ERROR",
            Level::Warning => "WARNING",
            Level::Info => "INFO",
        }
    }
}

pub const SERVICE: &str = "sqream";
pub const TIME_FORMAT: &str = "%Y-%m-%d %H:%M:%S%.3f";

enum Field<'a> {
    Number(i64),
    Text(&'a str),
    /// Has its quotes in CSV even where it needs none.
    Message(&'a str),
}

impl Log {
    pub fn new(default_folder: PathBuf, settings: LogSettings) -> Log {
        let state = State { settings, endpoint: None, last_row_id: 0, csv: None, json: None };
        Log { default_folder, state: state.into() }
    }

    pub fn configure(&self, settings: &LogSettings) {
        let state = &mut *self.state.lock();
        if state.settings != *settings {
            (state.settings, state.csv, state.json) = (settings.clone(), None, None);
        }
    }

    pub fn serve_at(&self, endpoint: SocketAddr) {
        let state = &mut *self.state.lock();
        (state.endpoint, state.csv, state.json) = (Some(endpoint), None, None);
    }

    pub fn endpoint(&self) -> Option<SocketAddr> {
        self.state.lock().endpoint
    }

    pub fn write(&self, origin: &Origin, records: &[(Event, &str)]) {
        let State { settings, endpoint, last_row_id, csv, json } = &mut *self.state.lock();
        let now = Utc::now();
        let (time, thread) =
            (now.format(TIME_FORMAT).to_string(), format!("{:#018x}", thread_id()));
        let host = endpoint.map_or("embedded".to_owned(), |it| it.ip().to_string());
        let port = endpoint.map_or(0, |it| it.port());
        let (mut csv_text, mut json_text) = (String::new(), String::new());
        for (Event(type_id, level), message) in records {
            if *level as u8 > settings.level {
                continue;
            }
            *last_row_id = now.timestamp_nanos_opt().unwrap_or(0).max(*last_row_id + 1);
            let fields = [
                ("row_id", Field::Number(*last_row_id)),
                ("timestamp", Field::Text(&time)),
                ("message_level", Field::Text(level.name())),
                ("thread_id", Field::Text(&thread)),
                ("worker_hostname", Field::Text(&host)),
                ("worker_port", Field::Number(port.into())),
                ("connection_id", Field::Number(origin.connection_id.map_or(-1, i64::from))),
                ("database_name", Field::Text(&origin.database)),
                ("user_name", Field::Text(&origin.user)),
                ("statement_id", Field::Number(origin.statement_id.map_or(-1, |id| id as i64))),
                ("service_name", Field::Text(SERVICE)),
                ("message_type_id", Field::Number((*type_id).into())),
                ("message", Field::Message(message)),
            ];
            if settings.writes_csv {
                csv_text += &format!(
                    "#SQ#|{}|#EOM#\n",
                    fields.each_ref().map(|(_, it)| it.csv()).join("|")
                );
            }
            if settings.writes_json {
                let members = fields.map(|(name, field)| format!("\"{name}\":{}", field.json()));
                json_text += &format!("{{{}}}\n", members.join(","));
            }
        }
        for (series, text, format) in [(csv, csv_text, files::CSV), (json, json_text, files::JSON)]
        {
            let new = || {
                let folder = settings.folder.as_ref().unwrap_or(&self.default_folder);
                // Windows allows no colon in a name.
                let own =
                    endpoint.map_or(host.clone(), |_| format!("{}_{port}", host.replace(':', "-")));
                Series::new(folder.join(own), format, settings.clone())
            };
            if !text.is_empty() {
                series.get_or_insert_with(new).append(&text, now);
            }
        }
    }
}

impl Field<'_> {
    fn csv(&self) -> Cow<'_, str> {
        match *self {
            Field::Number(number) => number.to_string().into(),
            Field::Text(text) if !text.contains(['|', '"', '\n', '\r']) => text.into(),
            Field::Text(text) | Field::Message(text) => quoted(text, '"').into(),
        }
    }

    fn json(&self) -> serde_json::Value {
        match *self {
            Field::Number(number) => number.into(),
            Field::Text(text) | Field::Message(text) => text.into(),
        }
    }
}

fn thread_id() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    thread_local!(static OWN: u64 = LAST.fetch_add(1, Relaxed) + 1);
    OWN.with(|id| *id)
}
