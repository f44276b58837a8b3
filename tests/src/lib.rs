//! What the integration tests and the benchmark share: the SQL test runner and TPC-H's queries.

pub mod estimates;
pub mod messages;
pub mod random;
pub mod server;
pub mod sql_files;
pub mod tpch;

use penstock::{Connection, Database, Rows, Settings, TextColumn};

/// Pairs of a setting's name and its value.
pub type Assignments = &'static [(&'static str, &'static str)];

pub const CPU: Assignments = &[("device", "cpu")];
pub const GPU: Assignments = &[("device", "gpu")];
/// The least that we ask of any adapter.
pub const BASELINE_GPU: Assignments = &[
    ("device", "gpu"),
    ("gpuMaxBindings", "8"),
    ("gpuMaxBindingMB", "128"),
    ("gpuFeatures", "baseline"),
];

/// What Metal offers: no optional feature, 29 buffers with the two uniforms, and no heap size.
pub const METAL_LIKE_GPU: Assignments = &[
    ("device", "gpu"),
    ("gpuMaxBindings", "27"),
    ("gpuMemoryGB", "4"),
    ("gpuFeatures", "baseline"),
];

pub fn settings(assignments: &[(&str, &str)]) -> Settings {
    messages::listen();
    let mut settings = Settings::default();
    for (name, value) in assignments {
        settings.set(name, value).expect("a test's settings are valid");
    }
    settings
}

/// A connection to a new temporary database.
pub fn connect(assignments: &[(&str, &str)]) -> Connection {
    Database::temporary(settings(assignments)).expect("a temporary database opens").connect()
}

/// Every value of a result as text, with `NULL` for a NULL.
pub fn texts(rows: Rows) -> penstock::Result<Vec<Vec<String>>> {
    let mut texts = Vec::new();
    for batch in rows {
        let batch = batch?;
        let first = texts.len();
        texts.resize(first + batch.num_rows(), Vec::new());
        for column in batch.columns() {
            let column = TextColumn::new(column.as_ref())?;
            for (index, row) in texts[first..].iter_mut().enumerate() {
                let mut text = String::new();
                row.push(if column.write(index, &mut text)? { text } else { "NULL".to_owned() });
            }
        }
    }
    Ok(texts)
}

/// The rows of a statement that must succeed.
pub fn query(connection: &mut Connection, sql: &str) -> Vec<Vec<String>> {
    connection.query(sql).and_then(texts).unwrap_or_else(|error| panic!("{error}, in:\n{sql}"))
}

/// Each node of a statement that stayed off the GPU: its type and the reason.
pub fn fallbacks(connection: &mut Connection, statement_id: u64) -> Vec<Vec<String>> {
    let nodes = format!("information_schema.node_info WHERE stmt_id = {statement_id}");
    query(connection, &format!("SELECT node_type, fallback FROM {nodes} AND fallback IS NOT NULL"))
}
