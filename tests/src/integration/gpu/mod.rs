//! The GPU executor and its blocks, against the CPU code that does the same job.

mod aggregates;
mod arithmetic;
mod casts;
mod columns;
mod faults;
mod floats;
mod kernels;
mod operators;
mod scheduling;
mod sorts;
mod spooling;
mod text;
mod unions;
mod windows;

use penstock::arrow::array::{ArrayRef, RecordBatch, RecordBatchIterator};
use penstock::{Connection, Database, GpuStatistics, Result};
use penstock_tests::random::Dice;
use penstock_tests::{GPU, messages, settings, texts};

/// The smallest device that Penstock runs on.
const SMALL_DEVICE: &[(&str, &str)] =
    &[("gpuMaxBindings", "8"), ("gpuMaxBindingMB", "1"), ("gpuFeatures", "baseline")];
const UNFUSED: &[(&str, &str)] = &[("gpuFusion", "off")];

/// The host nodes that would mean a fallback.
const FALLBACKS: [&str; 9] = [
    "CpuFilter",
    "CpuTransform",
    "CpuJoin",
    "CpuLoopJoin",
    "CpuReduce",
    "CpuDistinct",
    "CpuSort",
    "CpuWindow",
    "CpuWindowRanking",
];

/// The comment of a scan that feeds a node in parts.
const HOST_SCAN: &str = "on the CPU: the host reads its rows";

/// One database, with a connection for each device.
struct Pair {
    gpu: Connection,
    cpu: Connection,
    database: Database,
}

impl Pair {
    fn open(changes: &[(&str, &str)]) -> Pair {
        let database = Database::temporary(settings(&[GPU, changes].concat())).unwrap();
        let mut cpu = database.connect();
        cpu.execute("SET device = 'cpu'").unwrap();
        Pair { gpu: database.connect(), cpu, database }
    }

    fn run(&mut self, sql: &str) {
        self.cpu.execute(sql).unwrap_or_else(|error| panic!("{sql}: {error}"));
    }

    fn load(&mut self, table: &str, columns: Vec<(&str, ArrayRef)>) {
        let batch = RecordBatch::try_from_iter(columns).unwrap();
        let reader = RecordBatchIterator::new([Ok(batch.clone())], batch.schema());
        self.cpu.create_table_from(table, vec![Box::new(reader)]).unwrap();
    }

    /// The rows that the GPU gives, in its order. No node may fall back.
    fn on_gpu(&mut self, sql: &str) -> Vec<String> {
        let found = rows(&mut self.gpu, sql).unwrap_or_else(|error| panic!("{sql}: {error}"));
        let nodes = self.nodes();
        let gave_up = |comment: &str| comment.replace(HOST_SCAN, "").contains("on the CPU");
        let fell_back =
            nodes.iter().any(|node| FALLBACKS.contains(&node[0].as_str()) || gave_up(&node[2]));
        assert!(!fell_back, "{sql} fell back: {nodes:?}");
        found
    }

    /// Both devices give the same rows, in some order.
    fn agree(&mut self, sql: &str) {
        let mut expected =
            rows(&mut self.cpu, sql).unwrap_or_else(|error| panic!("{sql}: {error}"));
        let mut found = self.on_gpu(sql);
        expected.sort_unstable();
        found.sort_unstable();
        assert_same(&found, &expected, sql);
    }

    /// Both devices give the same rows in the same order, and the GPU has sorted them.
    fn agree_in_order(&mut self, sql: &str) {
        let expected = rows(&mut self.cpu, sql).unwrap_or_else(|error| panic!("{sql}: {error}"));
        assert_same(&self.on_gpu(sql), &expected, sql);
        self.node("Sort");
    }

    /// The same, but numbers need agree only as closely as float arithmetic does.
    fn agree_nearly(&mut self, sql: &str) {
        let expected = rows(&mut self.cpu, sql).unwrap_or_else(|error| panic!("{sql}: {error}"));
        let found = self.on_gpu(sql);
        let is_near = |(a, b): (&str, &str)| match (a.parse::<f64>(), b.parse::<f64>()) {
            (Ok(x), Ok(y)) if x.is_finite() && y.is_finite() => {
                (x - y).abs() <= 1e-9 * y.abs().max(1.0)
            }
            _ => a == b,
        };
        for (found, expected) in found.iter().zip(&expected) {
            assert!(
                found.split('|').zip(expected.split('|')).all(is_near),
                "{sql}: {found}, not {expected}"
            );
        }
        assert_eq!(found.len(), expected.len(), "the rows of {sql}");
    }

    /// The type, the rows and the comment of each node of the GPU's last statement.
    fn nodes(&mut self) -> Vec<[String; 3]> {
        let sql = format!("SELECT SHOW_NODE_INFO({})", self.gpu.last_statement_id().unwrap());
        let fields = |row: &String| [2, 3, 10].map(|at| row.split('|').nth(at).unwrap().to_owned());
        rows(&mut self.cpu, &sql).unwrap().iter().map(fields).collect()
    }

    fn node(&mut self, node_type: &str) -> [String; 3] {
        let nodes = self.nodes();
        let found = nodes.iter().find(|node| node[0] == node_type);
        found.unwrap_or_else(|| panic!("no {node_type} in {nodes:?}")).clone()
    }

    /// The type and the rows of each node of the GPU's last statement.
    fn counts(&mut self) -> Vec<[String; 2]> {
        self.nodes().into_iter().map(|[node_type, rows, _]| [node_type, rows]).collect()
    }

    fn says(&mut self, words: &str) -> bool {
        self.nodes().iter().any(|node| node[2].contains(words))
    }

    fn statistics(&self) -> GpuStatistics {
        self.gpu.gpu().map(|(_, statistics)| statistics).unwrap_or_default()
    }
}

impl Drop for Pair {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return;
        }
        for (name, source) in self.gpu.kernel_sources() {
            penstock_shaders::validate(&source).unwrap_or_else(|error| panic!("{name}: {error}"));
        }
        assert_eq!(messages::logged(), [""; 0]);
    }
}

/// Each row as its values, with `|` between them.
fn rows(connection: &mut Connection, sql: &str) -> Result<Vec<String>> {
    Ok(texts(connection.query(sql)?)?.iter().map(|row| row.join("|")).collect())
}

/// Names the first difference, rather than printing every row.
fn assert_same(found: &[String], expected: &[String], what: &str) {
    for (row, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert_eq!(found, expected, "row {row} of {what}");
    }
    assert_eq!(found.len(), expected.len(), "the rows of {what}");
}
