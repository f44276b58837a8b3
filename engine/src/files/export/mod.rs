//! COPY TO: rows as CSV, JSON or Parquet, in one file or a folder of parts.
//!
//! Rows are cut into pieces, which are encoded side by side and written in their order.
//!
//! Invariant: the location shows all of an export or nothing of it.

pub mod csv;
pub mod json;
mod parquet;
mod text;

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use futures::{Stream, StreamExt, TryStreamExt, stream};

use super::location::{Draft, DraftFile, Place};
use super::options::format_name;
use crate::exec::{self, BatchStream, Statement};
use crate::monitor::Counters;
use crate::plan::files::{FileFormat, FileOptions};
use crate::{Error, Result};

/// How one format makes files.
trait Format: Send + Sync + 'static {
    /// Some rows, encoded.
    type Piece: Send + 'static;
    /// A file that has been begun.
    type File: Send;

    /// The rows, and their bytes in memory, at which a piece is full.
    const PIECE: (usize, usize);

    /// Of a part's name, without the first dot.
    fn ending(&self) -> String;
    fn encode(&self, batches: &[RecordBatch]) -> Result<Self::Piece>;
    fn size_bytes(piece: &Self::Piece) -> u64;
    fn begin(&self, output: Output) -> io::Result<Self::File>;
    fn append(file: &mut Self::File, piece: Self::Piece) -> io::Result<()>;
    fn end(file: Self::File) -> io::Result<Output>;
}

/// A file whose bytes are counted.
struct Output {
    file: Box<dyn DraftFile>,
    counters: Arc<Counters>,
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes).inspect(|written| self.counters.add_written(*written as u64))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

/// Writes `rows`, which are in their SQL types, outside of `database`. Returns how many there were.
pub async fn write(
    rows: BatchStream,
    schema: &SchemaRef,
    options: &FileOptions,
    database: &Path,
    statement: &Arc<Statement>,
) -> Result<u64> {
    let place = Place::of(&options.location, &options.s3)?;
    let export = Export { place, options, database, statement };
    check_columns(schema, options.format)?;
    match options.format {
        FileFormat::Parquet => export.run(parquet::Parquet::new(schema, options)?, rows).await,
        _ => export.run(text::Text::new(schema, options)?, rows).await,
    }
}

fn check_columns(schema: &Schema, format: FileFormat) -> Result<()> {
    let mut seen = hashbrown::HashSet::new();
    match schema.fields().iter().find(|field| !seen.insert(field.name())) {
        _ if schema.fields().is_empty() => Err(Error::invalid("an export needs a column")),
        Some(field) if format != FileFormat::Csv => Err(Error::invalid(format!(
            "two columns are named \"{}\", and a {} file needs a name for each; use AS",
            field.name(),
            format_name(format)
        ))),
        _ => Ok(()),
    }
}

struct Export<'a> {
    place: Place,
    options: &'a FileOptions,
    database: &'a Path,
    statement: &'a Arc<Statement>,
}

impl Export<'_> {
    async fn run<F: Format>(&self, format: F, rows: BatchStream) -> Result<u64> {
        let FileOptions { location, max_file_bytes, .. } = self.options;
        let failed = |error: io::Error| Error::FileWrite {
            path: location.into(),
            message: error.to_string(),
        };
        let (format, counters) = (Arc::new(format), self.statement.nodes.sink());
        let part_ending = max_file_bytes.map(|_| format.ending());
        let mut draft = self.place.draft(location, part_ending, self.database).map_err(failed)?;
        let begin = |draft: &mut Box<dyn Draft>| {
            format.begin(Output { file: draft.file()?, counters: counters.clone() })
        };
        let end = |file: F::File| F::end(file)?.file.finish();

        let max_file_bytes = max_file_bytes.unwrap_or(u64::MAX);
        // Text takes up to a few times the room of its values.
        let piece_bytes = (F::PIECE.1 as u64).min(max_file_bytes / 4) as usize;
        let encoder = format.clone();
        let job = move |batches: Vec<RecordBatch>| {
            let (format, rows) =
                (encoder.clone(), batches.iter().map(RecordBatch::num_rows).sum::<usize>());
            move || Ok((format.encode(&batches)?, rows as u64))
        };
        let jobs = pieces(rows, F::PIECE.0, piece_bytes).map_ok(job);
        let mut pieces = exec::side_by_side(jobs, self.statement, counters);

        let mut file = begin(&mut draft).map_err(failed)?;
        let (mut file_bytes, mut all_rows) = (0, 0);
        while let Some((piece, rows)) = pieces.try_next().await? {
            let bytes = F::size_bytes(&piece);
            if file_bytes > 0 && file_bytes + bytes > max_file_bytes {
                let next = begin(&mut draft).map_err(failed)?;
                counters.timed(|| end(std::mem::replace(&mut file, next))).map_err(failed)?;
                file_bytes = 0;
            }
            counters.timed(|| F::append(&mut file, piece)).map_err(failed)?;
            counters.emit(rows, 1);
            (file_bytes, all_rows) = (file_bytes + bytes, all_rows + rows);
        }
        counters.timed(|| end(file)).map_err(failed)?;
        self.statement.cancellation.check()?;
        draft.publish().map(|()| all_rows).map_err(failed)
    }
}

/// Runs of at most `max_rows` rows, which take about `max_bytes` at most.
fn pieces(
    rows: BatchStream,
    max_rows: usize,
    max_bytes: usize,
) -> impl Stream<Item = Result<Vec<RecordBatch>>> + Send {
    let start = (rows.fuse(), None::<RecordBatch>);
    stream::try_unfold(start, move |(mut rows, mut rest)| async move {
        let (mut piece, mut free_rows, mut free_bytes) = (Vec::new(), max_rows, max_bytes);
        while rest.is_none() || piece.is_empty() {
            let next = if rest.is_some() { rest.take() } else { rows.try_next().await? };
            let Some(batch) = next else { break };
            let offered = batch.num_rows().min(free_rows);
            let bytes = batch.slice(0, offered).columns().iter().map(size_bytes).sum::<usize>();
            let row_bytes = bytes.div_ceil(offered.max(1)).max(1);
            let taken = offered.min((free_bytes / row_bytes).max(piece.is_empty().into()));
            piece.extend((taken > 0).then(|| batch.slice(0, taken)));
            (free_rows, free_bytes) =
                (free_rows - taken, free_bytes.saturating_sub(taken * row_bytes));
            rest = (taken < batch.num_rows()).then(|| batch.slice(taken, batch.num_rows() - taken));
        }
        Ok((!piece.is_empty()).then_some((piece, (rows, rest))))
    })
}

/// Of the values alone, whatever else their buffers hold.
fn size_bytes(column: &ArrayRef) -> usize {
    let fixed = column.len() * column.data_type().primitive_width().unwrap_or(8);
    match column.data_type() {
        DataType::Utf8View => fixed + column.as_string_view().total_buffer_bytes_used(),
        DataType::BinaryView => fixed + column.as_binary_view().total_buffer_bytes_used(),
        DataType::List(_) => {
            let (lists, rows) = (column.as_list::<i32>(), column.len());
            let (first, end) = (lists.offsets()[0] as usize, lists.offsets()[rows] as usize);
            fixed + size_bytes(&lists.values().slice(first, end - first))
        }
        DataType::Struct(_) => column.as_struct().columns().iter().map(size_bytes).sum(),
        _ => fixed,
    }
}
