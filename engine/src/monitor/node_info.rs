//! `SHOW_NODE_INFO` and `information_schema.node_info`, as rows.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;

use super::counters::Reading;
use super::tree::ChunkProducer;
use super::{Activity, NodeTree};
use crate::gpu::{IN_PARTS, ON_THE_CPU};
use crate::plan::types::{TEXT, TIMESTAMP};
use crate::plan::{Device, Value};

pub struct Report {
    pub columns: Vec<(&'static str, DataType)>,
    pub rows: Vec<Vec<Value>>,
}

/// One producer at one moment.
pub struct Row {
    statement_id: u64,
    index: usize,
    tree: Arc<NodeTree>,
    pub reading: Reading,
}

impl Row {
    pub fn producer(&self) -> &ChunkProducer {
        &self.tree.producers()[self.index]
    }

    /// Why a node that was planned for the GPU ran on the CPU.
    fn retreat(&self) -> Option<&str> {
        self.reading.notes.iter().find_map(|note| note.strip_prefix(ON_THE_CPU)?.strip_prefix(": "))
    }

    pub fn is_on_gpu(&self) -> bool {
        self.producer().device == Device::Gpu && self.retreat().is_none()
    }

    pub fn fallback(&self) -> Option<String> {
        self.producer().fallback.as_deref().or(self.retreat()).map(str::to_owned)
    }

    pub fn kernels(&self) -> impl Iterator<Item = &str> {
        self.reading.notes.iter().filter_map(|note| note.strip_prefix("kernel "))
    }

    pub fn estimated_rows(&self) -> u64 {
        (self.producer().estimated_rows.round() as u64).min(i64::MAX as u64)
    }

    /// Its comment, without what has a field of its own in a profile.
    pub fn remarks(&self) -> String {
        self.comment_with(
            |note| !note.starts_with("kernel ") && !note.starts_with(ON_THE_CPU),
            None,
        )
    }

    /// Scripts split node lines on commas and line breaks, and names come from users.
    fn comment_with(&self, is_wanted: fn(&&String) -> bool, last: Option<String>) -> String {
        // The CPU runs a node whole, even one that was first tried in parts.
        let notes =
            self.reading.notes.iter().filter(|note| *note != IN_PARTS || self.retreat().is_none());
        let parts =
            [&self.producer().comment].into_iter().chain(notes.filter(is_wanted)).chain(&last);
        let parts: Vec<&str> = parts.filter(|part| !part.is_empty()).map(String::as_str).collect();
        let breaks_line = |c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}');
        parts.join(" ").replace(|c| c == ',' || breaks_line(c), " ")
    }
}

pub type Column<R> = (&'static str, DataType, fn(&R) -> Value);

impl Report {
    pub fn of<R>(columns: &[Column<R>], rows: impl IntoIterator<Item = R>) -> Report {
        let values = |row| columns.iter().map(|(_, _, value)| value(&row)).collect();
        Report {
            columns: columns
                .iter()
                .map(|(name, data_type, _)| (*name, data_type.clone()))
                .collect(),
            rows: rows.into_iter().map(values).collect(),
        }
    }
}

/// SQream's twelve, in its order.
const SQREAM: [Column<Row>; 12] = [
    ("stmt_id", DataType::Int64, |row| int(row.statement_id)),
    ("node_id", DataType::Int32, |row| int(row.index as u64 + 1)),
    ("node_type", TEXT, |row| text(row.producer().node_type)),
    ("rows", DataType::Int64, |row| int(row.reading.rows)),
    ("chunks", DataType::Int64, |row| int(row.reading.chunks)),
    ("avg_rows_in_chunk", DataType::Int64, |row| int(row.reading.rows / row.reading.chunks.max(1))),
    ("time", TIMESTAMP, |row| {
        let seconds = row.reading.active_at_unix_seconds.max(row.tree.created_at_unix_seconds);
        Value::Int(i128::from(seconds) * 1_000_000)
    }),
    ("parent_node_id", DataType::Int32, |row| {
        Value::Int(row.producer().parent.map_or(-1, |index| index as i128 + 1))
    }),
    ("read", TEXT, |row| {
        megabytes(
            row.reading.read_bytes,
            matches!(row.producer().node_type, "ReadTable" | "ReadParquet"),
        )
    }),
    ("write", TEXT, |row| {
        megabytes(row.reading.written_bytes, row.producer().node_type == "WriteTable")
    }),
    ("comment", TEXT, |row| {
        text(&row.comment_with(
            |_| true,
            row.producer().fallback.as_ref().map(|reason| format!("not on the GPU: {reason}")),
        ))
    }),
    ("timeSum", DataType::Float64, |row| {
        Value::float((row.reading.time.as_secs_f64() * 1e4).round() / 1e4)
    }),
];

const RICHER: [Column<Row>; 11] = [
    ("device", TEXT, |row| text(if row.is_on_gpu() { "gpu" } else { "cpu" })),
    ("operation", TEXT, |row| text(operation(row.producer().node_type))),
    ("est_rows", DataType::Int64, |row| int(row.estimated_rows())),
    ("read_bytes", DataType::Int64, |row| int(row.reading.read_bytes)),
    ("written_bytes", DataType::Int64, |row| int(row.reading.written_bytes)),
    ("moved_bytes", DataType::Int64, |row| int(row.reading.moved_bytes)),
    ("seconds", DataType::Float64, |row| Value::float(row.reading.time.as_secs_f64())),
    ("kernel", TEXT, |row| text(&row.kernels().collect::<Vec<_>>().join(" "))),
    ("fallback", TEXT, |row| text(row.producer().fallback.as_deref().unwrap_or_default())),
    ("memory_bytes", DataType::Int64, |row| int(row.reading.peak_bytes)),
    ("pipeline", DataType::Int32, |row| int(row.producer().pipeline.into())),
];

pub fn sqream(statements: &[Arc<Activity>]) -> Report {
    Report::of(&SQREAM, statements.iter().flat_map(rows_of))
}

pub fn everything(statements: &[Arc<Activity>]) -> Report {
    let mut columns = [SQREAM.as_slice(), &RICHER].concat();
    // Here it is an ordinary column, which a query can name without quotes.
    columns[SQREAM.len() - 1].0 = "timesum";
    Report::of(&columns, statements.iter().flat_map(rows_of))
}

/// The nodes as a type-200 message has them: SQream's columns but the first, between commas.
pub(super) fn lines(tree: &Arc<NodeTree>) -> String {
    let cell = |row: &Row, (name, _, value): &Column<Row>| match (*name, value(row)) {
        ("node_type", _) => format!("{:20}", row.producer().node_type),
        ("timeSum", _) => format!("{:.2}", row.reading.time.as_secs_f64()),
        ("time", Value::Int(micros)) => {
            let time = chrono::DateTime::from_timestamp_micros(micros as i64).unwrap_or_default();
            time.format("%Y-%m-%d %H:%M:%S").to_string()
        }
        (_, Value::Int(number)) => number.to_string(),
        (_, Value::Text(text)) => text,
        _ => String::new(),
    };
    let line =
        |row| SQREAM[1..].iter().map(|column| cell(&row, column)).collect::<Vec<_>>().join(",");
    rows(0, tree).map(line).collect::<Vec<_>>().join("\n")
}

fn rows_of(activity: &Arc<Activity>) -> Vec<Row> {
    activity.nodes().map_or(Vec::new(), |tree| rows(activity.id, &tree).collect())
}

pub fn rows(statement_id: u64, tree: &Arc<NodeTree>) -> impl Iterator<Item = Row> {
    let readings = tree.producers().iter().map(|producer| producer.counters.read()).enumerate();
    readings.map(move |(index, reading)| Row { statement_id, index, tree: tree.clone(), reading })
}

pub fn int(value: u64) -> Value {
    Value::Int(value.into())
}

/// A blank is NULL.
pub fn text(value: &str) -> Value {
    if value.is_empty() { Value::Null } else { Value::Text(value.to_owned()) }
}

fn megabytes(bytes: u64, is_expected: bool) -> Value {
    if bytes > 0 || is_expected { Value::Text(format!("{}MB", bytes >> 20)) } else { Value::Null }
}

/// The node's job, whichever device does it.
pub fn operation(node_type: &str) -> &str {
    match node_type {
        "CpuDecompress" | "GpuDecompress" | "CpuToGpu" | "GpuToCpu" => node_type,
        "GpuTransform" => "Transform",
        _ => node_type.strip_prefix("Cpu").unwrap_or(node_type),
    }
}
