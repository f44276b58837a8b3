//! EXPLAIN, profiles, the plan cache and advice.

mod advice;
mod plan_cache;
mod profiles;

use penstock::{Connection, Script};
use penstock_tests::query;
use serde_json::Value;

use crate::talk::{answer, temporary};

fn json(connection: &mut Connection, sql: &str) -> Value {
    serde_json::from_str(&answer(connection, sql)).unwrap()
}

/// The nodes of a JSON profile, in the order of their ids.
fn nodes(profile: &Value) -> Vec<&Value> {
    let (mut nodes, mut waiting) = (Vec::new(), vec![&profile["plan"]]);
    while let Some(node) = waiting.pop() {
        nodes.push(node);
        waiting.extend(node["inputs"].as_array().unwrap().iter().rev());
    }
    nodes
}

/// A figure, added up over the nodes of the last statement.
fn total(connection: &mut Connection, figure: &str) -> u64 {
    let id = connection.last_statement_id().unwrap();
    let profile = json(connection, &format!("SHOW PROFILE JSON STATEMENT {id}"));
    nodes(&profile).iter().filter_map(|node| node[figure].as_u64()).sum()
}

#[test]
fn the_examples_of_the_guide_run() {
    let (guide, mut connection) =
        (include_str!("../../../../docs/tuning.md"), temporary(&[]).connect());
    let examples: String =
        guide.split("```sql").skip(1).filter_map(|rest| rest.split("```").next()).collect();
    let results: Vec<_> =
        Script::default().push(&examples).iter().map(|sql| query(&mut connection, sql)).collect();
    let [advice] = &results[2][..] else { panic!("{:?}", results[2]) };
    assert!(guide.contains(&advice[2]), "{advice:?}");
    assert!(
        results[6].concat().concat().contains("chunks_scanned: 1  chunks_skipped: 15"),
        "{:?}",
        results[6]
    );
}
