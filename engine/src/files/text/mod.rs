//! CSV and JSON files.
//!
//! One task reads the files and finds their rows, and all threads make arrays of those. The arrays
//! come out in the files' order, so rows keep theirs, and the first error is the first bad line's.

mod convert;
mod csv;
mod file;
mod infer;
mod json;
mod parse;
mod sample;
mod source;
mod spellings;

use std::io::Read;
use std::sync::Arc;

pub use csv::is_total_label;
use datafusion::arrow::array::RecordBatch;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;
pub(super) use sample::inspect;
pub use spellings::boolean;

use self::file::{CsvFile, Expected, TextFile};
use self::parse::Parsed;
use self::source::{Block, Fault, Source};
use super::rejects::{BadRow, Position};
use super::scan::Scan;
use crate::exec::{self, BatchStream, Producer};
use crate::monitor::Stage;
use crate::plan::files::{FileColumn, FileOptions};
use crate::{Error, Result};

/// A client's text, which comes at the client's pace.
type Input = Option<Box<dyn Read + Send>>;

pub(super) fn lower(scan: Arc<Scan>, input: Input) -> Result<Arc<dyn Producer>> {
    scan.statement
        .bulletin
        .expect_bytes(scan.files.entries.iter().map(|file| file.size_bytes).sum());
    let has_comma = |own: &FileColumn| {
        own.data_type.is_numeric() && own.spelling.has_decimal_comma == Some(true)
    };
    let FileOptions { location, spelling, .. } = &*scan.files.options;
    if spelling.has_decimal_comma.is_none() && scan.inside.iter().any(has_comma) {
        let notice = "numbers are read with a decimal comma; DECIMAL_SEPARATOR overrules that";
        scan.statement.bulletin.notify(format!("in {location}, {notice}"));
    }
    Ok(Arc::new(Reader(scan, input.into())))
}

struct Reader(Arc<Scan>, Mutex<Input>);

/// A part of the file with that number, as a [`Block`] or [`Parsed`].
enum Piece<T> {
    Rows(usize, Option<Arc<CsvFile>>, T),
    Unreadable(Error),
}

impl Producer for Reader {
    fn partitions(&self) -> usize {
        1
    }

    fn stream(self: Arc<Self>, _: usize) -> BatchStream {
        let scan = self.0.clone();
        let input = self.1.lock().take();
        let blocks = Blocks { scan: scan.clone(), input, next_file: 0, open: None }.into_stream();
        let parse = move |piece: Piece<Block>| {
            let scan = scan.clone();
            move || match piece {
                Piece::Rows(file, csv, block) => parse::parse(&scan, block, csv.as_deref())
                    .map(|parsed| Piece::Rows(file, csv, parsed)),
                Piece::Unreadable(error) => Ok(Piece::Unreadable(error)),
            }
        };
        // An error must wait for the blocks before it, which may hold an earlier one.
        let jobs =
            blocks.then(|block| tokio::task::yield_now().map(|()| block)).map(move |block| {
                let job = block.map(&parse);
                Ok(move || job?())
            });
        let scan = self.0.clone();
        let pieces = exec::side_by_side(jobs, &scan.statement, &scan.counters(Stage::Main));
        let rows_left = scan.files.options.limit.unwrap_or(u64::MAX);
        let batches = Batches { scan, pieces, rows_left, empty_rows: 0 };
        let next = |mut batches: Batches| async {
            Ok(batches.next().await?.map(|batch| (batch, batches)))
        };
        stream::try_unfold(batches, next).boxed()
    }
}

/// The blocks of one file after another.
struct Blocks {
    scan: Arc<Scan>,
    input: Input,
    next_file: usize,
    open: Option<TextFile>,
}

impl Blocks {
    fn into_stream(mut self) -> BoxStream<'static, Result<Piece<Block>>> {
        if self.input.is_none() {
            return stream::iter(std::iter::from_fn(move || self.next().transpose())).boxed();
        }
        // A client may keep a thread waiting for ever, so it is not one of the pool's.
        let next = |mut blocks: Blocks| {
            let next = move || {
                let piece = blocks.next();
                // A read that a stop has cut short is no fault of the data.
                blocks.scan.statement.cancellation.check()?;
                Ok(piece?.map(|piece| (piece, blocks)))
            };
            tokio::task::spawn_blocking(next).map(|joined| joined?)
        };
        stream::try_unfold(self, next).boxed()
    }

    fn next(&mut self) -> Result<Option<Piece<Block>>> {
        let (scan, counters) = (&*self.scan, self.scan.counters(Stage::Read));
        loop {
            if let Some(mut file) = self.open.take() {
                let block = counters.timed(|| file.next_block())?;
                let stored_bytes = file.source.take_stored_bytes();
                counters.add_read(stored_bytes);
                scan.statement.bulletin.add_read(stored_bytes);
                if let Some(block) = block {
                    counters.emit((block.rows.len() + block.bad.len()) as u64, 1);
                    let csv = self.open.insert(file).csv.clone();
                    return Ok(Some(Piece::Rows(self.next_file - 1, csv, block)));
                }
            }
            let Some(entry) = scan.files.entries.get(self.next_file) else { return Ok(None) };
            self.next_file += 1;
            let expected =
                if scan.files.is_declared { Expected::Declared } else { Expected::Inferred };
            let options = &scan.files.options;
            let open = || match self.input.take() {
                Some(input) => Source::new(input, entry, options),
                None => Source::open(&scan.place, entry, options),
            };
            let source = match counters.timed(open) {
                Ok(source) => source,
                Err(error) if options.client.is_some() => return Err(error),
                Err(error) => return Ok(Some(Piece::Unreadable(error))),
            };
            let file =
                counters.timed(|| TextFile::new(source, entry, options, expected(&scan.inside)))?;
            if let Some(notice) = file.csv.as_ref().and_then(|csv| csv.layout.notice.as_ref()) {
                scan.statement.bulletin.notify(format!("in {}, {notice}", options.location));
            }
            self.open = Some(file);
        }
    }
}

/// Deals with the bad rows in their order, and stops at LIMIT.
struct Batches {
    scan: Arc<Scan>,
    pieces: BoxStream<'static, Result<Piece<Parsed>>>,
    rows_left: u64,
    empty_rows: u64,
}

impl Batches {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        while self.rows_left > 0
            && let Some(piece) = self.pieces.try_next().await?
        {
            match piece {
                Piece::Unreadable(error) => self.scan.rejects.bad_file(error)?,
                Piece::Rows(file, csv, parsed) => {
                    let batch = self.admit(file, csv.as_deref(), parsed)?;
                    if batch.num_rows() > 0 {
                        return Ok(Some(batch));
                    }
                }
            }
        }
        if self.empty_rows > 0 {
            let (rows, plural) = (self.empty_rows, if self.empty_rows > 1 { "s" } else { "" });
            let notice = format!(
                "passed over {rows} empty row{plural}; SKIP_EMPTY_ROWS = false reads such rows as NULLs"
            );
            self.scan.statement.bulletin.notify(notice);
        }
        self.scan.rejects.finish().map(|()| None)
    }

    fn admit(&mut self, file: usize, csv: Option<&CsvFile>, parsed: Parsed) -> Result<RecordBatch> {
        let (scan, file) = (&self.scan, &self.scan.files.entries[file]);
        let rows = self.rows_left.min(parsed.rows.len() as u64) as usize;
        self.rows_left -= rows as u64;
        let end = if self.rows_left == 0 { parsed.rows[rows - 1].bytes.end } else { u32::MAX };
        for mut bad in parsed.bad.into_iter().take_while(|bad| bad.row.bytes.start < end) {
            if csv.is_some_and(|csv| csv.layout.may_be_header(bad.row.line))
                && bad.fault == Fault::Malformed
            {
                bad.cause +=
                    "; if the line is a header or a title, set HEADER = true or OFFSET = 2";
            }
            let row = BadRow {
                path: &file.path,
                position: Position::Line(bad.row.line),
                column: bad.column.map(|at| scan.inside[at].name.as_str()),
                cause: &bad.cause,
                raw: &parsed.bytes[bad.row.range()],
            };
            match bad.fault {
                Fault::Malformed => scan.rejects.bad_row(row)?,
                _ if scan.files.is_sampled => {
                    return Err(Error::PastSample { cause: Box::new(row.error()) });
                }
                Fault::Unforeseen => scan.rejects.bad_row(row)?,
                Fault::Ambiguous => return Err(row.error()),
            }
        }
        self.empty_rows += parsed.empty_rows;
        let counters = scan.counters(Stage::Main);
        counters.emit(rows as u64, 1);
        Ok(counters.timed(|| scan.batch(file, &parsed.columns, parsed.rows.len()))?.slice(0, rows))
    }
}
