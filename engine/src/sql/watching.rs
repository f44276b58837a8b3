//! The utilities that watch and stop other statements.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use datafusion::arrow::datatypes::DataType;
use datafusion::sql::sqlparser::ast;

use super::{Binder, Command, convert, syntax};
use crate::monitor::status::{self, Process};
use crate::monitor::{Activity, Report, node_info};
use crate::plan::{Plan, Value, types};
use crate::{Error, Result};

/// The utilities here that are tables.
pub const REPORTS: [&str; 5] =
    ["show_node_info", "show_server_status", "show_connections", "show_locks", "show_version"];

const DEFAULT_GRACE_MINUTES: f64 = 5.0;

/// What a statement does to others.
pub enum Intervention {
    /// `None` if it is not running.
    Stop(Option<Arc<Activity>>),
    /// With how long running statements may go on.
    Shutdown(Duration),
}

impl Binder<'_> {
    fn processes(self) -> Vec<Process> {
        self.activity.is_watching.store(true, Relaxed);
        status::processes(self.monitor, |client| self.authority.watches(client))
    }

    /// One of [`REPORTS`].
    pub(super) fn report(self, name: &str, args: &[Value]) -> Result<Report> {
        Ok(match (name, args) {
            ("show_node_info", [id]) => {
                self.activity.is_watching.store(true, Relaxed);
                let found = self.monitor.planned(|own| Value::Int(own.into()) == *id);
                if found.iter().any(|it| !self.authority.watches(&it.client)) {
                    let lack =
                        "is neither a superuser nor a monitor, and the statement is another role's";
                    return Err(self.authority.denial(lack.to_owned()));
                }
                node_info::sqream(&found)
            }
            ("show_node_info", _) => {
                return Err(Error::invalid("show_node_info takes a statement's id"));
            }
            ("show_server_status", []) => status::server_status(self.processes()),
            ("show_connections", []) => status::connections(self.processes()),
            ("show_locks", []) => status::locks(self.processes()),
            ("show_version", []) => Report {
                columns: vec![("version", types::TEXT)],
                rows: vec![vec![Value::Text(format!("v{}", crate::VERSION))]],
            },
            _ => return Err(Error::invalid(format!("{name} takes no arguments"))),
        })
    }

    /// The table of that name in `information_schema`, if it is one of these.
    pub(super) fn watching_table(self, name: &str) -> Option<Report> {
        match name {
            "processlist" => Some(status::process_list(self.processes())),
            "node_info" => {
                self.activity.is_watching.store(true, Relaxed);
                let mut all = self.monitor.planned(|_| true);
                all.retain(|planned| self.authority.watches(&planned.client));
                Some(node_info::everything(&all))
            }
            _ => None,
        }
    }
}

/// The command of `SELECT STOP_STATEMENT(...)` or `SHUTDOWN_SERVER`, if that is what `query` is.
pub fn intervention(binder: Binder, query: &ast::Query) -> Result<Option<Command>> {
    let Some((name, args)) = query.body.as_select().and_then(syntax::lone_call) else {
        return Ok(None);
    };
    let argument = |position: usize, data_type| {
        let value =
            args.get(position).map(|written| convert::argument_value(binder, written, &data_type));
        value.unwrap_or(Ok(Value::Null))
    };
    let (intervention, has_effect) = match (name.as_str(), args.len()) {
        ("stop_statement", 1) => {
            let id = if let Value::Int(id) = argument(0, DataType::Int64)? { id } else { -1 };
            let found = id.try_into().ok().and_then(|id| binder.monitor.find_running(id));
            if found.as_ref().is_some_and(|it| it.client.user != binder.user()) {
                binder.authority.require_superuser("stop another role's statement")?;
            }
            let is_running = found.is_some();
            (Intervention::Stop(found), is_running)
        }
        ("stop_statement", _) => {
            return Err(Error::invalid("STOP_STATEMENT takes a statement's id"));
        }
        ("shutdown_server", ..=2) => {
            binder.authority.require_superuser("shut the server down")?;
            if binder.monitor.log.endpoint().is_none() {
                return Err(Error::invalid(
                    "this database is embedded, so there is no server to shut down",
                ));
            }
            let minutes = match (argument(0, DataType::Boolean)?, argument(1, DataType::Int32)?) {
                (Value::Bool(true), Value::Int(minutes)) => minutes.max(0) as f64,
                (Value::Bool(true), _) => DEFAULT_GRACE_MINUTES,
                _ => 0.0,
            };
            (Intervention::Shutdown(Duration::from_secs_f64(minutes * 60.0)), true)
        }
        ("shutdown_server", _) => {
            return Err(Error::invalid(
                "SHUTDOWN_SERVER takes whether to be graceful, and for how many minutes",
            ));
        }
        _ => return Ok(None),
    };
    let answer =
        Plan::of_rows([(name.as_str(), &DataType::Boolean)], vec![vec![Value::Bool(has_effect)]]);
    Ok(Some(Command::Intervene(intervention, answer)))
}
