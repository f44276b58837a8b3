//! How often each fingerprint has run, and at what cost. The plans themselves are in `api::reuse`.

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::datatypes::DataType::{Float64, Int64};
use hashbrown::HashMap;
use parking_lot::Mutex;

use super::node_info::{Column, int, text};
use super::{Activity, Report};
use crate::plan::Value;
use crate::plan::types::TEXT;
use crate::sql::fingerprint::Fingerprint;

const MAX_ENTRIES: usize = 2000;

#[derive(Default)]
pub struct PlanCache(Mutex<State>);

#[derive(Default)]
struct State {
    /// By role, database and digest.
    entries: HashMap<(String, String, Arc<str>), Arc<Entry>>,
    last_plan_id: u64,
}

#[derive(Debug)]
pub struct Entry {
    pub plan_id: u64,
    pub user: String,
    pub database: String,
    pub fingerprint: Fingerprint,
    totals: Mutex<Totals>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Totals {
    commits: u64,
    rollbacks: u64,
    time: Duration,
    memory_bytes: u64,
    last_statement_id: u64,
    profiled_statement_id: Option<u64>,
}

impl PlanCache {
    /// The entry that the statement will count toward.
    pub fn enter(&self, activity: &Activity, fingerprint: &Fingerprint) -> Arc<Entry> {
        let State { entries, last_plan_id } = &mut *self.0.lock();
        let (user, database) = (&activity.client.user, &activity.database);
        let entry = entries
            .entry((user.clone(), database.clone(), fingerprint.digest.clone()))
            .or_insert_with(|| {
                *last_plan_id += 1;
                let (user, database, fingerprint) =
                    (user.clone(), database.clone(), fingerprint.clone());
                Arc::new(Entry {
                    plan_id: *last_plan_id,
                    user,
                    database,
                    fingerprint,
                    totals: Mutex::default(),
                })
            });
        let entry = entry.clone();
        entry.totals.lock().last_statement_id = activity.id;
        if entries.len() > MAX_ENTRIES {
            let oldest = entries.iter().min_by_key(|(_, it)| it.totals.lock().last_statement_id);
            oldest.map(|(key, _)| key.clone()).and_then(|key| entries.remove(&key));
        }
        entry
    }

    pub(super) fn forget_role(&self, role: &str) {
        self.0.lock().entries.retain(|_, entry| entry.user != role);
    }

    /// In the order of their ids.
    pub fn entries(&self, is_shown: impl Fn(&Entry) -> bool) -> Vec<Arc<Entry>> {
        let mut entries: Vec<_> = self.0.lock().entries.values().cloned().collect();
        entries.retain(|entry| is_shown(entry));
        entries.sort_by_key(|entry| entry.plan_id);
        entries
    }
}

impl Entry {
    pub(super) fn count(&self, has_succeeded: bool, time: Duration, memory_bytes: u64) {
        let totals = &mut *self.totals.lock();
        *if has_succeeded { &mut totals.commits } else { &mut totals.rollbacks } += 1;
        totals.time += time;
        totals.memory_bytes = totals.memory_bytes.saturating_add(memory_bytes);
    }

    pub(super) fn note_profile(&self, statement_id: u64) {
        self.totals.lock().profiled_statement_id = Some(statement_id);
    }

    /// Its last run that was profiled or slow.
    pub fn profiled_statement_id(&self) -> Option<u64> {
        self.totals.lock().profiled_statement_id
    }
}

pub fn report(entries: &[Arc<Entry>]) -> Report {
    let columns: [Column<(&Entry, Totals)>; _] = [
        ("plan_id", Int64, |(entry, _)| int(entry.plan_id)),
        ("database_name", TEXT, |(entry, _)| text(&entry.database)),
        ("query_text", TEXT, |(entry, _)| text(&entry.fingerprint.text)),
        ("digest", TEXT, |(entry, _)| text(&entry.fingerprint.digest)),
        ("commits", Int64, |(_, it)| if it.commits == 0 { Value::Null } else { int(it.commits) }),
        ("rollbacks", Int64, |(_, it)| int(it.rollbacks)),
        ("execution_time", Float64, |(_, it)| Value::float(it.time.as_micros() as f64 / 1e3)),
        ("average_memory_use", Int64, |(_, it)| {
            it.memory_bytes.checked_div(it.commits + it.rollbacks).map_or(Value::Null, int)
        }),
        ("user_name", TEXT, |(entry, _)| text(&entry.user)),
    ];
    Report::of(&columns, entries.iter().map(|entry| (&**entry, *entry.totals.lock())))
}
