//! The reports of connections, statements and locks. Each lists only the clients that it is given.

use std::net::SocketAddr;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::arrow::datatypes::DataType::{Float64, Int32, Int64};

use super::log::SERVICE;
use super::node_info::{Column, int, text};
use super::{Activity, Claim, Client, Monitor, Report, Status};
use crate::TransactionState;
use crate::plan::Value;
use crate::plan::types::{TEXT, TIMESTAMP};

/// A connection, with one of its statements if it has any.
pub struct Process {
    client: Arc<Client>,
    statement: Option<Arc<Activity>>,
    server: Option<SocketAddr>,
}

impl Process {
    fn of_statement(&self, value: impl Fn(&Activity) -> Value) -> Value {
        self.statement.as_deref().map_or(Value::Null, value)
    }

    fn statement_id(&self) -> Value {
        self.statement.as_ref().map_or(Value::Int(-1), |it| int(it.id))
    }

    fn text(&self) -> Value {
        self.of_statement(|it| text(&it.text.shown))
    }

    fn status(&self) -> Value {
        self.of_statement(|it| {
            text(match it.status().0 {
                Status::Preparing => "Preparing",
                Status::Queued => "In queue",
                Status::Executing => "Executing",
                Status::Stopping => "Stopping",
            })
        })
    }

    fn started_at(&self) -> DateTime<Utc> {
        self.statement.as_ref().map_or(self.client.connected_at, |it| it.started_at)
    }

    fn client_address(&self) -> Value {
        self.client.address.map_or(Value::Null, |address| text(&address.to_string()))
    }

    fn server_address(&self) -> Value {
        self.server.map_or(Value::Null, |server| text(&server.ip().to_string()))
    }

    fn server_port(&self) -> Value {
        self.server.map_or(Value::Null, |server| int(server.port().into()))
    }
}

pub fn processes(monitor: &Monitor, is_shown: impl Fn(&Client) -> bool) -> Vec<Process> {
    let (running, server) = (monitor.running(), monitor.log.endpoint());
    let mut processes = Vec::new();
    for client in monitor.clients().into_iter().filter(|client| is_shown(client)) {
        let mut own = running.iter().filter(|it| it.client.id == client.id).cloned();
        let statements = [own.next()].into_iter().chain(own.map(Some));
        processes.extend(statements.map(|statement| Process {
            client: client.clone(),
            statement,
            server,
        }));
    }
    processes
}

fn second(time: DateTime<Utc>) -> Value {
    Value::Int(i128::from(time.timestamp()) * 1_000_000)
}

pub fn server_status(mut processes: Vec<Process>) -> Report {
    let columns: [Column<Process>; _] = [
        ("service", TEXT, |_| text(SERVICE)),
        ("instanceid", TEXT, |_| Value::Null),
        ("connection_id", Int32, |it| int(it.client.id.into())),
        ("serverip", TEXT, Process::server_address),
        ("serverport", Int32, Process::server_port),
        ("database_name", TEXT, |it| it.of_statement(|own| text(&own.database))),
        ("user_name", TEXT, |it| text(&it.client.user)),
        ("clientip", TEXT, Process::client_address),
        ("statementid", Int64, Process::statement_id),
        ("statement", TEXT, Process::text),
        ("statementstarttime", TIMESTAMP, |it| second(it.started_at())),
        ("statementstatus", TEXT, Process::status),
        ("statementstatusstart", TIMESTAMP, |it| it.of_statement(|own| second(own.status().1))),
    ];
    processes.retain(|process| process.statement.is_some());
    processes.sort_by_key(Process::started_at);
    Report::of(&columns, processes)
}

pub fn connections(processes: Vec<Process>) -> Report {
    let columns: [Column<Process>; _] = [
        ("ip", TEXT, Process::client_address),
        ("conn_id", Int32, |it| int(it.client.id.into())),
        ("conn_start_time", TIMESTAMP, |it| second(it.client.connected_at)),
        ("stmt_id", Int64, Process::statement_id),
        ("stmt_start_time", TIMESTAMP, |it| second(it.started_at())),
        ("stmt", TEXT, Process::text),
    ];
    Report::of(&columns, processes)
}

pub fn process_list(processes: Vec<Process>) -> Report {
    let columns: [Column<Process>; _] = [
        ("id", Int32, |it| int(it.client.id.into())),
        ("user", TEXT, |it| text(&it.client.user)),
        ("host", TEXT, Process::client_address),
        ("db", TEXT, |it| text(&it.client.database.lock())),
        ("command", TEXT, |it| text(if it.statement.is_some() { "Query" } else { "Sleep" })),
        ("time", Int64, |it| {
            it.of_statement(|own| int((Utc::now() - own.started_at).num_seconds().max(0) as u64))
        }),
        ("state", TEXT, Process::status),
        ("info", TEXT, Process::text),
        ("stmt_id", Int64, |it| it.of_statement(|own| int(own.id))),
        ("progress", Float64, |it| {
            it.of_statement(|own| own.progress().map_or(Value::Null, Value::float))
        }),
    ];
    Report::of(&columns, processes)
}

/// The rows of `pg_stat_activity`.
pub fn backends(processes: Vec<Process>) -> Vec<Vec<Value>> {
    let row = |it: Process| {
        let state = match (&it.statement, *it.client.transaction.lock()) {
            (Some(_), _) => "active",
            (None, TransactionState::Idle) => "idle",
            (None, TransactionState::Open) => "idle in transaction",
            (None, TransactionState::Failed) => "idle in transaction (aborted)",
        };
        vec![
            text(&it.client.database.lock()),
            int(it.client.id.into()),
            text(&it.client.user),
            text(&it.client.application.lock()),
            it.client_address(),
            second(it.client.connected_at),
            it.of_statement(|own| second(own.started_at)),
            text(state),
            it.text(),
        ]
    };
    newest_of_each(processes).into_iter().map(row).collect()
}

/// One for each connection, with its newest statement.
fn newest_of_each(mut processes: Vec<Process>) -> Vec<Process> {
    processes.reverse();
    processes.dedup_by_key(|process| process.client.id);
    processes.reverse();
    processes
}

pub fn locks(processes: Vec<Process>) -> Report {
    let columns: [Column<(&Process, Claim)>; _] = [
        ("stmt_id", Int64, |(_, claim)| int(claim.statement_id)),
        ("stmt_string", TEXT, |(_, claim)| text(&claim.statement)),
        ("username", TEXT, |(process, _)| text(&process.client.user)),
        ("server", TEXT, |(process, _)| process.server_address()),
        ("port", Int32, |(process, _)| process.server_port()),
        ("locked_object", TEXT, |(_, claim)| text(&claim.object)),
        ("lockmode", TEXT, |(_, claim)| {
            text(if claim.is_exclusive { "Exclusive" } else { "Inclusive" })
        }),
        ("statement_start_time", TIMESTAMP, |(_, claim)| second(claim.statement_started_at)),
        ("lock_start_time", TIMESTAMP, |(_, claim)| second(claim.made_at)),
        ("is_statement_active", Int32, |(process, claim)| {
            int((process.statement_id() == int(claim.statement_id)).into())
        }),
        ("is_snapshot_active", Int32, |_| int(1)),
    ];
    // Of a connection's statements, only the newest can be writing.
    let processes = newest_of_each(processes);
    let claims = processes.iter().flat_map(|process| {
        process.client.claims.lock().clone().into_iter().map(move |claim| (process, claim))
    });
    Report::of(&columns, claims)
}
