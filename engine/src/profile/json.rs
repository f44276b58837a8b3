//! A profile as a JSON tree of `executor` and `inputs`.

use serde::Serialize;

use super::advice::{self, Finding};
use super::{Profile, State, Times, Work};

#[derive(Serialize)]
struct Document<'a> {
    statement_id: u64,
    plan_id: Option<u64>,
    digest: Option<&'a str>,
    query_text: &'a str,
    state: State,
    plan_reused: bool,
    #[serde(flatten)]
    times: Option<Times>,
    plan: Tree<'a>,
    advice: Vec<Finding>,
}

#[derive(Serialize)]
struct Tree<'a> {
    executor: &'a str,
    node_id: usize,
    pipeline: u32,
    device: &'a str,
    comment: &'a str,
    details: serde_json::Map<String, serde_json::Value>,
    fallback: Option<&'a str>,
    kernels: &'a [String],
    est_rows: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    actual_rows: Option<u64>,
    #[serde(flatten)]
    work: Option<Work>,
    #[serde(flatten)]
    chunks: Option<Chunks>,
    inputs: Vec<Tree<'a>>,
}

#[derive(Serialize)]
struct Chunks {
    chunks_scanned: u64,
    chunks_skipped: u64,
}

pub fn document(profile: &Profile) -> String {
    let document = Document {
        statement_id: profile.statement_id,
        plan_id: profile.plan_id,
        digest: profile.digest.as_deref(),
        query_text: &profile.query_text,
        state: profile.state,
        plan_reused: profile.is_plan_reused,
        times: profile.times,
        plan: tree(profile, 0),
        advice: advice::findings(profile),
    };
    serde_json::to_string(&document).expect("texts and numbers have a JSON form")
}

fn tree(profile: &Profile, index: usize) -> Tree<'_> {
    let node = &profile.nodes[index];
    Tree {
        executor: &node.executor,
        node_id: index + 1,
        pipeline: node.pipeline,
        device: node.device(),
        comment: &node.comment,
        details: node
            .about
            .details
            .iter()
            .map(|(label, text)| (label.replace(' ', "_"), text.as_str().into()))
            .collect(),
        fallback: node.fallback.as_deref(),
        kernels: &node.kernels,
        est_rows: node.est_rows,
        actual_rows: node.actual_rows,
        work: node.work,
        chunks: node.about.scan.as_ref().map(|it| Chunks {
            chunks_scanned: it.chunks_scanned,
            chunks_skipped: it.chunks_skipped,
        }),
        inputs: profile.inputs(index).map(|input| tree(profile, input)).collect(),
    }
}
