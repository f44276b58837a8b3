//! `SHOW_NODE_INFO` and `information_schema.node_info`, as rows.

use datafusion::arrow::datatypes::DataType;

use super::counters::Reading;
use super::tree::ChunkProducer;
use super::{History, NodeTree};
use crate::gpu::{IN_PARTS, ON_THE_CPU};
use crate::plan::types::{TEXT, TIMESTAMP};
use crate::plan::{Device, Value};

pub struct Report {
    pub columns: Vec<(&'static str, DataType)>,
    pub rows: Vec<Vec<Value>>,
}

/// One producer at one moment.
struct Row<'a> {
    statement_id: u64,
    index: usize,
    tree: &'a NodeTree,
    producer: &'a ChunkProducer,
    reading: Reading,
}

type Column = (&'static str, DataType, fn(&Row) -> Value);

/// SQream's twelve, in its order.
const SQREAM: [Column; 12] = [
    ("stmt_id", DataType::Int64, |row| int(row.statement_id)),
    ("node_id", DataType::Int32, |row| int(row.index as u64 + 1)),
    ("node_type", TEXT, |row| text(row.producer.node_type)),
    ("rows", DataType::Int64, |row| int(row.reading.rows)),
    ("chunks", DataType::Int64, |row| int(row.reading.chunks)),
    ("avg_rows_in_chunk", DataType::Int64, |row| int(row.reading.rows / row.reading.chunks.max(1))),
    ("time", TIMESTAMP, |row| {
        let seconds = row.reading.active_at_unix_seconds.max(row.tree.created_at_unix_seconds);
        Value::Int(i128::from(seconds) * 1_000_000)
    }),
    ("parent_node_id", DataType::Int32, |row| {
        Value::Int(row.producer.parent.map_or(-1, |index| index as i128 + 1))
    }),
    ("read", TEXT, |row| {
        megabytes(
            row.reading.read_bytes,
            matches!(row.producer.node_type, "ReadTable" | "ReadParquet"),
        )
    }),
    ("write", TEXT, |row| {
        megabytes(row.reading.written_bytes, row.producer.node_type == "WriteTable")
    }),
    ("comment", TEXT, |row| text(&comment(row))),
    ("timeSum", DataType::Float64, |row| {
        Value::float((row.reading.time.as_secs_f64() * 1e4).round() / 1e4)
    }),
];

const RICHER: [Column; 9] = [
    ("device", TEXT, |row| {
        let is_gpu = row.producer.device == Device::Gpu && !has_left_the_gpu(row);
        text(if is_gpu { "gpu" } else { "cpu" })
    }),
    ("operation", TEXT, |row| text(operation(row.producer.node_type))),
    ("est_rows", DataType::Int64, |row| {
        int((row.producer.estimated_rows.round() as u64).min(i64::MAX as u64))
    }),
    ("read_bytes", DataType::Int64, |row| int(row.reading.read_bytes)),
    ("written_bytes", DataType::Int64, |row| int(row.reading.written_bytes)),
    ("moved_bytes", DataType::Int64, |row| int(row.reading.moved_bytes)),
    ("seconds", DataType::Float64, |row| Value::float(row.reading.time.as_secs_f64())),
    ("kernel", TEXT, |row| {
        let kernels: Vec<&str> =
            row.reading.notes.iter().filter_map(|note| note.strip_prefix("kernel ")).collect();
        text(&kernels.join(" "))
    }),
    ("fallback", TEXT, |row| text(row.producer.fallback.as_deref().unwrap_or_default())),
];

/// The nodes of one statement. An unknown id has none.
pub fn of(history: &History, statement_id: Option<u64>) -> Report {
    let tree = statement_id.and_then(|id| Some((id, history.get(id)?)));
    report(&SQREAM, tree.iter().map(|(id, tree)| (*id, tree.as_ref())))
}

pub fn everything(history: &History) -> Report {
    let mut columns = [SQREAM.as_slice(), &RICHER].concat();
    // Here it is an ordinary column, which a query can name without quotes.
    columns[SQREAM.len() - 1].0 = "timesum";
    report(&columns, history.all().iter().map(|(id, tree)| (*id, tree.as_ref())))
}

fn report<'a>(columns: &[Column], trees: impl Iterator<Item = (u64, &'a NodeTree)>) -> Report {
    let mut rows = Vec::new();
    for (statement_id, tree) in trees {
        for (index, producer) in tree.producers().iter().enumerate() {
            let row =
                Row { statement_id, index, tree, producer, reading: producer.counters.read() };
            rows.push(columns.iter().map(|(_, _, value)| value(&row)).collect());
        }
    }
    Report {
        columns: columns.iter().map(|(name, data_type, _)| (*name, data_type.clone())).collect(),
        rows,
    }
}

fn int(value: u64) -> Value {
    Value::Int(value.into())
}

/// A blank is NULL.
fn text(value: &str) -> Value {
    if value.is_empty() { Value::Null } else { Value::Text(value.to_owned()) }
}

fn megabytes(bytes: u64, is_expected: bool) -> Value {
    if bytes > 0 || is_expected { Value::Text(format!("{}MB", bytes >> 20)) } else { Value::Null }
}

/// The node's job, whichever device does it.
fn operation(node_type: &str) -> &str {
    match node_type {
        "CpuDecompress" | "GpuDecompress" | "CpuToGpu" | "GpuToCpu" => node_type,
        "GpuTransform" => "Transform",
        _ => node_type.strip_prefix("Cpu").unwrap_or(node_type),
    }
}

/// Scripts split node lines on commas and line breaks, and names come from users.
fn has_left_the_gpu(row: &Row) -> bool {
    row.reading.notes.iter().any(|note| note.starts_with(ON_THE_CPU))
}

fn comment(row: &Row) -> String {
    // The CPU runs a node whole, even one that was first tried in parts.
    let notes = row.reading.notes.iter().filter(|note| *note != IN_PARTS || !has_left_the_gpu(row));
    let fallback = row.producer.fallback.iter().map(|reason| format!("not on the GPU: {reason}"));
    let parts = [row.producer.comment.clone()].into_iter().chain(notes.cloned()).chain(fallback);
    let parts: Vec<String> = parts.filter(|part| !part.is_empty()).collect();
    let breaks_line = |c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}');
    parts.join(" ").replace(|c| c == ',' || breaks_line(c), " ")
}
