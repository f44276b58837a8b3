//! What the log is told of a statement, from its start to its end.

use std::sync::atomic::Ordering::Relaxed;

use super::log::Event;
use super::{Activity, Monitor, NodeTree, Status, node_info};
use crate::Error;
use crate::profile::Profile;
use crate::settings::ProfileKind;

impl Monitor {
    pub(super) fn log_start(&self, activity: &Activity) {
        let records = ["Query before parsing", &activity.text.shown].map(|it| (Event::START, it));
        self.log.write(&activity.origin(), &records);
    }

    pub fn set_status(&self, activity: &Activity, status: Status) {
        if activity.set_status(status) != status && status == Status::Executing {
            self.log.write(&activity.origin(), &[(Event::EXECUTION, "Statement execution")]);
        }
    }

    /// The type-200 message.
    pub fn log_nodes(&self, activity: &Activity) {
        if let Some(nodes) = activity.nodes() {
            activity.has_logged_nodes.store(true, Relaxed);
            let message = format!("{}\n\n{}", activity.text.shown, node_info::lines(&nodes));
            self.log.write(&activity.origin(), &[(Event::NODE_INFO, &message)]);
        }
    }

    /// Warns once, if the statement has begun to spool.
    pub fn log_spooling(&self, activity: &Activity) {
        let Some(nodes) = activity.nodes() else { return };
        // The sink writes tables and exports.
        let mut inner = (1..).zip(nodes.producers()).skip(1);
        if let Some((id, node)) = inner.find(|(_, node)| node.counters.read().written_bytes > 0)
            && !activity.has_logged_spooling.swap(true, Relaxed)
        {
            let message = format!(
                "Node {id} ({}) spools to disk; more spoolMemoryGB or limitQueryMemoryGB would keep it in memory",
                node.node_type
            );
            self.log.write(&activity.origin(), &[(Event::SPOOLING, &message)]);
        }
    }

    /// Adds a statement that has ended to its plan's totals. If it was slow, says so and keeps its profile.
    fn count_run(&self, activity: &Activity, has_succeeded: bool) {
        let ([time, .., queued], nodes) = (activity.bulletin.clock.read(), activity.nodes());
        let is_slow = activity.slow_time.is_some_and(|slow| time > slow);
        let entry = activity.plan_entry.get();
        if let Some(entry) = entry {
            let producers = nodes.iter().flat_map(|nodes| nodes.producers());
            let memory_bytes = producers.map(|it| it.counters.read().peak_bytes).sum();
            entry.count(has_succeeded, time.saturating_sub(queued), memory_bytes);
            if is_slow || activity.profile_kind.get().is_some() {
                entry.note_profile(activity.id);
            }
        }
        if is_slow && let Some(fingerprint) = activity.fingerprint.get() {
            let saved = entry
                .filter(|_| !activity.client.has_lost_its_role.load(Relaxed))
                .and_then(|_| Profile::of(activity, ProfileKind::Full))
                .map(|profile| self.slow_profiles.save(&profile));
            let message = format!(
                "Slow statement: {} ms, digest {}{}",
                time.as_millis(),
                fingerprint.digest,
                saved
                    .and_then(Result::err)
                    .map(|error| format!("; its profile was not kept: {error}"))
                    .unwrap_or_default()
            );
            self.log.write(&activity.origin(), &[(Event::SLOW, &message)]);
        }
    }

    pub(super) fn log_end(&self, activity: &Activity) {
        self.log_spooling(activity);
        if activity.has_logged_nodes.load(Relaxed) {
            self.log_nodes(activity);
        }
        let origin = activity.origin();
        let outcome = activity.outcome.get_or_init(|| Err(activity.explain(Error::Cancelled)));
        self.count_run(activity, outcome.is_ok());
        match outcome {
            Ok(rows_written) => {
                let totals = activity.nodes().map_or([0, *rows_written, 0], |nodes| totals(&nodes));
                let [megabytes, result_rows, source_rows] = totals.map(|total| total.to_string());
                let records = [
                    (Event::MEGABYTES_READ, &*megabytes),
                    (Event::RESULT_ROWS, &result_rows),
                    (Event::PROCESSED_ROWS, &source_rows),
                    (Event::END, "Success"),
                ];
                self.log.write(&origin, &records);
            }
            Err(error) => {
                let message = activity.text.hide_in(error.to_string());
                let event =
                    if activity.has_executed() { Event::FAILED_RUN } else { Event::FAILED_PLAN };
                let records =
                    [(event, &*message), (Event::EXCEPTION, &message), (Event::END, "Failed")];
                self.log.write(&origin, &records);
            }
        }
    }
}

fn totals(nodes: &NodeTree) -> [u64; 3] {
    let read_bytes: u64 = nodes.producers().iter().map(|it| it.counters.read().read_bytes).sum();
    [read_bytes >> 20, nodes.sink().read().rows, nodes.source_rows().0 as u64]
}
