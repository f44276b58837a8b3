//! The utilities that watch and stop other statements.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use datafusion::arrow::datatypes::DataType;
use datafusion::sql::sqlparser::ast;

use super::{Binder, Command, convert, syntax};
use crate::monitor::node_info::{self, Column, int, text};
use crate::monitor::status::{self, Process};
use crate::monitor::{Activity, Client, Report, plan_cache};
use crate::plan::{Plan, Value, types};
use crate::profile::Profile;
use crate::profile::advice::{self, Finding};
use crate::settings::ProfileKind;
use crate::{Error, Result};

/// The utilities here that are tables.
pub const REPORTS: [&str; 6] = [
    "show_node_info",
    "show_advice",
    "show_server_status",
    "show_connections",
    "show_locks",
    "show_version",
];

/// The utilities here that act.
pub const INTERVENTIONS: [&str; 4] =
    ["stop_statement", "pg_cancel_backend", "pg_terminate_backend", "shutdown_server"];

const DEFAULT_GRACE_MINUTES: f64 = 5.0;

/// What a statement does to others.
pub enum Intervention {
    Stop(Vec<Arc<Activity>>),
    End(Arc<Client>),
    /// With how long running statements may go on.
    Shutdown(Duration),
}

impl Binder<'_> {
    pub(super) fn note_watching(self) {
        self.activity.is_watching.store(true, Relaxed);
        self.activity.reliance.on_the_moment();
    }

    /// Of a statement that is running, has lately ended, or was slow.
    pub(super) fn profile_of(self, statement_id: u64) -> Result<Option<Profile>> {
        let kept = self.monitor.statements(|own| own == statement_id).pop();
        let profile = kept.and_then(|it| Profile::of(&it, ProfileKind::Full));
        let profile = profile.or_else(|| self.monitor.slow_profiles.find(statement_id));
        profile.map(|it| self.authority.require_watching(&it.user).map(|()| it)).transpose()
    }

    pub(super) fn processes(self) -> Vec<Process> {
        self.note_watching();
        status::processes(self.monitor, |client| self.authority.watches(&client.user))
    }

    /// One of [`REPORTS`].
    pub(super) fn report(self, name: &str, args: &[Value]) -> Result<Report> {
        Ok(match (name, args) {
            ("show_node_info", [id]) => {
                self.note_watching();
                let found = self.monitor.statements(|own| Value::Int(own.into()) == *id);
                found.iter().try_for_each(|it| self.authority.require_watching(&it.client.user))?;
                node_info::sqream(&found)
            }
            ("show_advice", [id]) => {
                self.note_watching();
                let id = if let Value::Int(id) = id { u64::try_from(*id).ok() } else { None };
                advice_report(id.map(|id| self.profile_of(id)).transpose()?.flatten())
            }
            ("show_node_info" | "show_advice", _) => {
                return Err(Error::invalid(format!("{name} takes a statement's id")));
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
            "plancache" => {
                self.note_watching();
                Some(plan_cache::report(
                    &self.monitor.plan_cache.entries(|it| self.authority.watches(&it.user)),
                ))
            }
            "slow_queries" => {
                self.note_watching();
                let all = self.monitor.slow_profiles.all();
                Some(slow_report(all.filter(|it| self.authority.watches(&it.user))))
            }
            "node_info" => {
                self.note_watching();
                let mut all = self.monitor.statements(|_| true);
                all.retain(|planned| self.authority.watches(&planned.client.user));
                Some(node_info::everything(&all))
            }
            _ => None,
        }
    }
}

fn advice_report(profile: Option<Profile>) -> Report {
    let columns: [Column<(u64, Finding)>; _] = [
        ("rank", DataType::Int32, |(rank, _)| int(*rank)),
        ("finding", types::TEXT, |(_, it)| text(it.kind)),
        ("node_id", DataType::Int32, |(_, it)| it.node_id.map_or(Value::Null, |id| int(id as u64))),
        ("kernel", types::TEXT, |(_, it)| text(it.kernel.as_deref().unwrap_or_default())),
        ("time_at_stake_ms", DataType::Float64, |(_, it)| Value::float(it.time_at_stake_ms)),
        ("evidence", types::TEXT, |(_, it)| text(&it.evidence)),
        ("advice", types::TEXT, |(_, it)| text(&it.advice)),
        ("statement", types::TEXT, |(_, it)| text(it.statement.as_deref().unwrap_or_default())),
    ];
    Report::of(&columns, (1..).zip(profile.iter().flat_map(advice::findings)))
}

fn slow_report(profiles: impl Iterator<Item = Profile>) -> Report {
    let columns: [Column<Profile>; _] = [
        ("stmt_id", DataType::Int64, |it| int(it.statement_id)),
        ("started_at", types::TIMESTAMP, |it| Value::Int(it.started_at_unix_micros.into())),
        ("total_ms", DataType::Float64, |it| {
            it.times.map_or(Value::Null, |times| Value::float(times.total_ms))
        }),
        ("user_name", types::TEXT, |it| text(&it.user)),
        ("database_name", types::TEXT, |it| text(&it.database)),
        ("digest", types::TEXT, |it| text(it.digest.as_deref().unwrap_or_default())),
        ("statement", types::TEXT, |it| text(&it.query_text)),
    ];
    Report::of(&columns, profiles)
}

/// The command of one of [`INTERVENTIONS`], if that is what `query` is.
pub fn intervention(binder: Binder, query: &ast::Query) -> Result<Option<Command>> {
    let Some((name, args)) = query.body.as_select().and_then(syntax::lone_call) else {
        return Ok(None);
    };
    let argument = |position: usize, data_type| {
        let value =
            args.get(position).map(|written| convert::argument_value(binder, written, &data_type));
        value.unwrap_or(Ok(Value::Null))
    };
    let id =
        || Ok::<_, Error>(if let Value::Int(id) = argument(0, DataType::Int64)? { id } else { -1 });
    let require_control = |client: &Client| match client.user == binder.user() {
        true => Ok(()),
        false => binder.authority.require_superuser("stop another role's statement"),
    };
    let (intervention, has_effect) = match (name.as_str(), args.len()) {
        ("stop_statement", 1) => {
            let found = id()?.try_into().ok().and_then(|id| binder.monitor.find_running(id));
            found.iter().try_for_each(|it| require_control(&it.client))?;
            let is_running = found.is_some();
            (Intervention::Stop(Vec::from_iter(found)), is_running)
        }
        ("pg_cancel_backend" | "pg_terminate_backend", 1) => {
            let found = id()?.try_into().ok().and_then(|id| binder.monitor.find_client(id));
            found.iter().try_for_each(|client| require_control(client))?;
            match found {
                Some(client) if name == "pg_terminate_backend" => (Intervention::End(client), true),
                Some(client) => (Intervention::Stop(binder.monitor.running_of(&client)), true),
                None => (Intervention::Stop(Vec::new()), false),
            }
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
