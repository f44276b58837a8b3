//! COPY FROM STDIN and TO STDOUT: a file that is the caller's, and no business of the server's disk.
//!
//! Nothing is guessed here. Whatever an option does not say is as in PostgreSQL.

use std::fmt;
use std::io::{self, Read};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::export::csv::CsvPrinter;
use super::options::{self, Direction};
use super::scan::Scan;
use super::{UNCOUNTED_ROWS, file_error, text};
use crate::borrowed::cast::cast;
use crate::exec::{self, Cancellation, Producer};
use crate::monitor::Stage;
use crate::plan::files::{
    ClientFormat, FileColumn, FileEntry, FileOptions, Files, LineEnd, Spelling,
};
use crate::{Error, Result};

const LOCATION: &str = "STDIN";
/// None of these reaches a file.
const OPTIONS: [&str; 12] = [
    "format",
    "delimiter",
    "null",
    "header",
    "quote",
    "escape",
    "force_quote",
    "encoding",
    "record_delimiter",
    "datetime_format",
    "continue_on_error",
    "error_count",
];

/// What `COPY ... FROM STDIN` loads. No thread of the engine's pool waits for it.
pub enum CopyInput {
    /// For the formats text and csv, cut anywhere.
    Text(BoxStream<'static, io::Result<Bytes>>),
    /// For the format binary. Each column is cast to the one that it is for.
    Batches(BoxStream<'static, io::Result<RecordBatch>>),
}

impl fmt::Debug for CopyInput {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("CopyInput")
    }
}

/// How `COPY ... TO STDOUT` wants its rows written.
#[derive(Clone, Debug)]
pub enum CopyFormat {
    Text { printer: Box<CsvPrinter>, has_header: bool },
    Binary,
}

/// What `COPY ... FROM STDIN` expects.
#[derive(Clone, Debug)]
pub struct CopyTarget {
    pub columns: SchemaRef,
    pub is_binary: bool,
}

#[derive(Debug)]
pub enum ClientCopy {
    In(CopyTarget),
    Out(CopyFormat),
}

/// `given` are names with their values as text.
pub fn options(mut given: Vec<(String, String)>, direction: Direction) -> Result<FileOptions> {
    // FREEZE changes only how PostgreSQL stores the rows.
    given.retain(|(name, value)| {
        name != "freeze" && !(name == "on_error" && value.eq_ignore_ascii_case("stop"))
    });
    for (name, value) in &mut given {
        if name == "on_error" && value.eq_ignore_ascii_case("ignore") {
            (*name, *value) = ("continue_on_error".to_owned(), "true".to_owned());
        } else if !OPTIONS.contains(&name.as_str()) {
            return Err(Error::unsupported(format!(
                "{} with STDIN or STDOUT",
                name.to_uppercase()
            )));
        }
    }
    let format = given.iter().position(|(name, _)| name == "format").map(|at| given.remove(at).1);
    let format = format.map_or("text".to_owned(), |name| name.to_lowercase());
    let client = match format.as_str() {
        "text" | "csv" => ClientFormat::Text,
        "binary" if given.is_empty() => ClientFormat::Binary,
        "binary" => return Err(Error::invalid("FORMAT binary takes no other option")),
        _ => return Err(Error::unsupported(format!("FORMAT {format} with STDIN or STDOUT"))),
    };
    let (format, delimiter, null) =
        if format == "csv" { ("csv", ",", "") } else { ("text", "\t", "\\N") };
    given.extend([("location", LOCATION), ("format", format)].map(|(a, b)| (a.into(), b.into())));
    let mut options = options::parse(&given, direction)?;
    options.csv.delimiter.get_or_insert(delimiter.to_owned());
    options.csv.line_end.get_or_insert(LineEnd::Lf);
    options.csv.null.get_or_insert(null.to_owned());
    options.spelling =
        Spelling { has_decimal_comma: Some(false), is_plain: true, ..options.spelling };
    Ok(FileOptions { client: Some(client), ..options })
}

pub fn format(options: &FileOptions) -> Result<CopyFormat> {
    if options.encoding.is_some() {
        return Err(Error::unsupported("COPY TO STDOUT in an ENCODING other than UTF-8"));
    }
    Ok(match options.client {
        Some(ClientFormat::Binary) => CopyFormat::Binary,
        _ => CopyFormat::Text {
            printer: Box::new(CsvPrinter::with(options)?),
            has_header: options.csv.header == Some(true),
        },
    })
}

/// The caller's rows, as the one file of a load.
pub fn files(options: FileOptions, mut columns: Vec<FileColumn>) -> Files {
    for column in &mut columns {
        column.spelling = options.spelling;
        // The table then refuses a NULL, with the error that clients know.
        column.nullable |= !options.errors.continues;
    }
    Files {
        entries: vec![FileEntry { path: LOCATION.to_owned(), size_bytes: 0 }],
        options: Arc::new(options),
        max_rows: UNCOUNTED_ROWS,
        estimated_rows: 0,
        columns: (0..columns.len()).collect(),
        all: columns.into(),
        conditions: Vec::new(),
        is_declared: true,
        is_sampled: false,
    }
}

pub fn target(files: &Files) -> CopyTarget {
    let fields = files.all.iter().map(|own| Field::new(&own.name, own.data_type.clone(), true));
    let columns = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    CopyTarget { columns, is_binary: files.options.client == Some(ClientFormat::Binary) }
}

pub(super) fn lower(scan: Arc<Scan>) -> Result<Arc<dyn Producer>> {
    match (scan.statement.bulletin.take_input(), scan.files.options.client) {
        (Some(CopyInput::Text(pieces)), Some(ClientFormat::Text)) => {
            let (pieces, cancellation) =
                (pieces.fuse().boxed(), scan.statement.cancellation.clone());
            text::lower(scan, Some(Box::new(Pieces { pieces, rest: Bytes::new(), cancellation })))
        }
        (Some(CopyInput::Batches(batches)), Some(ClientFormat::Binary)) => {
            let (counters, statement) = (scan.counters(Stage::Main), scan.statement.clone());
            let rows = batches.map_err(|error| file_error(LOCATION, error));
            let rows = Mutex::new(Some(rows.map(move |batch| admitted(&scan, &batch?)).boxed()));
            let take = move |_| rows.lock().take().unwrap_or(futures::stream::empty().boxed());
            Ok(exec::flow::counted(counters, &statement, 1, take))
        }
        (Some(_), _) => {
            Err(Error::invalid("FORMAT binary takes batches, and the others take text"))
        }
        (None, _) => Err(Error::invalid("COPY FROM STDIN takes its rows from a server's client")),
    }
}

fn admitted(scan: &Scan, batch: &RecordBatch) -> Result<RecordBatch> {
    let (given, wanted) = (batch.num_columns(), scan.inside.len());
    if given != wanted {
        return Err(Error::invalid(format!(
            "a batch has {given} columns, and COPY takes {wanted}"
        )));
    }
    let column = |at: &usize| cast(batch.column(*at), &scan.inside[*at].data_type, false);
    let columns: Vec<_> = scan.wanted.iter().map(column).collect::<Result<_>>()?;
    scan.batch(&scan.files.entries[0], &columns, batch.num_rows())
}

/// Reading blocks until the caller has more, or the statement has stopped.
struct Pieces {
    pieces: BoxStream<'static, io::Result<Bytes>>,
    rest: Bytes,
    cancellation: Cancellation,
}

impl Read for Pieces {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.rest.is_empty() {
            let next = pollster::block_on(self.cancellation.or(self.pieces.next().map(Ok)));
            let Some(piece) = next.map_err(io::Error::other)? else { break };
            self.rest = piece?;
        }
        (&mut self.rest).reader().read(buffer)
    }
}
