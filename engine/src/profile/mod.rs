//! A statement's nodes and times at one moment, from which `EXPLAIN`, `SHOW PROFILE` and
//! `SHOW_ADVICE` are all drawn. It is a copy of the node tree's counters, and counts nothing itself.
//!
//! A slow statement's profile is stored as JSON, so a field's name is part of the stored format, and a
//! new one needs a default.

pub mod advice;
mod html;
mod json;
pub mod slow;
mod text;

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::monitor::{Activity, NodeTree, node_info};
use crate::plan::About;
use crate::settings::ProfileKind;
use crate::sql::secrets::redacted;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Profile {
    pub statement_id: u64,
    pub plan_id: Option<u64>,
    pub digest: Option<String>,
    pub user: String,
    pub database: String,
    pub query_text: String,
    pub started_at_unix_micros: i64,
    pub state: State,
    pub is_plan_reused: bool,
    /// `None` if it has not run, or only rows are wanted.
    pub times: Option<Times>,
    /// The setting that bounded its memory, and that bound.
    pub memory_limit: (String, u64),
    /// A node's id is its index plus one, and its inputs come after it.
    pub nodes: Vec<Node>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    #[default]
    Planned,
    Running,
    Succeeded,
    Failed,
}

/// They add up to the total.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Times {
    pub total_ms: f64,
    pub planning_ms: f64,
    pub compiling_ms: f64,
    pub queued_ms: f64,
    pub running_ms: f64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Node {
    pub parent: Option<usize>,
    pub executor: String,
    pub is_on_gpu: bool,
    pub pipeline: u32,
    pub comment: String,
    pub about: About,
    pub columns: usize,
    /// Its keys that are compared as text, and not as integers.
    pub text_keys: Vec<String>,
    /// Why it is on the CPU although the statement uses the GPU.
    pub fallback: Option<String>,
    pub kernels: Vec<String>,
    pub est_rows: u64,
    pub actual_rows: Option<u64>,
    pub work: Option<Work>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Work {
    pub chunks: u64,
    /// Added up over threads.
    pub time_ms: f64,
    /// The most that it held at once.
    pub memory_bytes: u64,
    pub read_bytes: u64,
    pub moved_bytes: u64,
    pub spooled_bytes: u64,
    /// When it first and last worked, from the statement's start.
    pub start_ms: Option<f64>,
    pub end_ms: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Text,
    Json,
    Html,
}

fn milliseconds(time: Duration) -> f64 {
    time.as_micros() as f64 / 1e3
}

impl Profile {
    /// `None` until the statement has nodes.
    pub fn of(activity: &Activity, kind: ProfileKind) -> Option<Profile> {
        let state = match activity.outcome() {
            None => State::Running,
            Some(Ok(_)) => State::Succeeded,
            Some(Err(_)) => State::Failed,
        };
        Some(Profile::of_tree(activity, &activity.nodes()?, state, kind))
    }

    pub fn of_tree(
        activity: &Activity,
        tree: &std::sync::Arc<NodeTree>,
        state: State,
        kind: ProfileKind,
    ) -> Profile {
        let (has_run, clock) = (state != State::Planned, &activity.bulletin.clock);
        let is_full = has_run && kind == ProfileKind::Full;
        let node = |row: node_info::Row| {
            let (producer, reading) = (row.producer(), &row.reading);
            let mut about = producer.about.as_deref().cloned().unwrap_or_default();
            about.details.iter_mut().for_each(|(_, text)| *text = redacted(text));
            let work = Work {
                chunks: reading.chunks,
                time_ms: milliseconds(reading.time),
                memory_bytes: reading.peak_bytes,
                read_bytes: reading.read_bytes,
                moved_bytes: reading.moved_bytes,
                spooled_bytes: producer.parent.map_or(0, |_| reading.written_bytes),
                start_ms: reading.span.map(|(start, _)| milliseconds(clock.at(start))),
                end_ms: reading.span.map(|(_, end)| milliseconds(clock.at(end))),
            };
            Node {
                parent: producer.parent,
                executor: producer.node_type.to_owned(),
                is_on_gpu: row.is_on_gpu(),
                pipeline: producer.pipeline,
                comment: row.remarks(),
                about,
                columns: producer.columns,
                text_keys: producer.text_keys.clone(),
                fallback: row.fallback(),
                kernels: row.kernels().map(str::to_owned).collect(),
                est_rows: row.estimated_rows(),
                actual_rows: has_run.then_some(reading.rows),
                work: is_full.then_some(work),
            }
        };
        let [total_ms, planning_ms, compiling_ms, queued_ms] = clock.read().map(milliseconds);
        let running_ms =
            ((total_ms - planning_ms - compiling_ms - queued_ms).max(0.0) * 1e3).round() / 1e3;
        let entry = activity.plan_entry.get();
        Profile {
            statement_id: activity.id,
            plan_id: entry.map(|entry| entry.plan_id),
            digest: entry.map(|entry| entry.fingerprint.digest.to_string()),
            user: activity.client.user.clone(),
            database: activity.database.clone(),
            query_text: activity.text.shown.to_string(),
            started_at_unix_micros: activity.started_at.timestamp_micros(),
            state,
            is_plan_reused: tree.is_plan_reused,
            times: is_full.then_some(Times {
                total_ms,
                planning_ms,
                compiling_ms,
                queued_ms,
                running_ms,
            }),
            memory_limit: (tree.memory_limit.0.to_owned(), tree.memory_limit.1),
            nodes: node_info::rows(activity.id, tree).map(node).collect(),
        }
    }

    /// As the rows of a result: a line each for text, and else one.
    pub fn printed(&self, format: Format) -> Vec<String> {
        match format {
            Format::Text => text::lines(self),
            Format::Html => vec![html::Page::of(self).to_string()],
            Format::Json => vec![json::document(self)],
        }
    }

    /// The indices of a node's inputs. A join's build side is the first.
    pub fn inputs(&self, index: usize) -> impl Iterator<Item = usize> {
        let below = self.nodes.iter().enumerate().skip(index + 1);
        let below = below.take_while(move |(_, node)| node.parent >= Some(index));
        below.filter(move |(_, node)| node.parent == Some(index)).map(|(input, _)| input)
    }
}

impl Node {
    pub fn device(&self) -> &'static str {
        if self.is_on_gpu { "gpu" } else { "cpu" }
    }

    /// Its job, whichever device does it.
    pub fn operation(&self) -> &str {
        node_info::operation(&self.executor)
    }
}

/// `1,234,567`
fn grouped(number: u64) -> String {
    let digits = number.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

/// `1.5 MB`
fn size(bytes: u64) -> String {
    match (bytes.max(1).ilog2() / 10).min(4) {
        0 => format!("{bytes} B"),
        power => format!(
            "{:.1} {}B",
            bytes as f64 / (1u64 << (10 * power)) as f64,
            ["k", "M", "G", "T"][power as usize - 1]
        ),
    }
}
