//! What becomes of a bad row or an unreadable file: an error, or with CONTINUE_ON_ERROR a record.

use std::fmt;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use super::file_error;
use crate::exec::{Bulletin, Statement};
use crate::monitor::Counters;
use crate::plan::files::{ErrorOptions, Files};
use crate::{Error, Result};

/// The characters of a value that a message shows.
const SHOWN_CHARS: usize = 80;

pub struct BadRow<'a> {
    pub path: &'a str,
    pub position: Position,
    pub column: Option<&'a str>,
    pub cause: &'a str,
    /// The row as the file has it, without its line end. Empty for Parquet.
    pub raw: &'a [u8],
}

/// Counted from 1.
#[derive(Clone, Copy)]
pub enum Position {
    Line(u64),
    Row(u64),
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Position::Line(line) => write!(f, "line {line}"),
            Position::Row(row) => write!(f, "row {row}"),
        }
    }
}

impl BadRow<'_> {
    pub fn error(&self) -> Error {
        let column = self.column.map(|name| format!(", column \"{name}\"")).unwrap_or_default();
        file_error(self.path, format!("{}{column}: {}", self.position, self.cause))
    }
}

/// A value in quotes, on one line, and cut if it is long.
pub fn shown(value: &str) -> String {
    let mut text = String::from("'");
    for own in value.chars().take(SHOWN_CHARS) {
        if own.is_control() { text.extend(own.escape_default()) } else { text.push(own) }
    }
    text + if value.chars().nth(SHOWN_CHARS).is_some() { "...'" } else { "'" }
}

pub struct Rejects {
    options: ErrorOptions,
    is_client: bool,
    bulletin: Arc<Bulletin>,
    counters: Arc<Counters>,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    rows: u64,
    files: u64,
    first: Option<Error>,
    log: Option<Record>,
    data: Option<Record>,
}

struct Record {
    path: String,
    file: BufWriter<File>,
}

impl Record {
    fn create(path: &str, files: &Files, database: &Path) -> Result<Record> {
        let real = |path: &str| Path::new(path).canonicalize().ok();
        if real(path)
            .is_some_and(|own| files.entries.iter().any(|it| real(&it.path).as_ref() == Some(&own)))
        {
            return Err(Error::invalid(format!(
                "{path} is among the files to read, and cannot also take the bad rows"
            )));
        }
        let absolute = std::path::absolute(path).map_err(|error| write_error(path, error))?;
        let nearest = absolute.ancestors().find_map(|own| own.canonicalize().ok());
        if nearest
            .zip(database.canonicalize().ok())
            .is_some_and(|(own, database)| own.starts_with(database))
        {
            return Err(write_error(path, "it is inside the database's own folder"));
        }
        let file = File::create(path).map_err(|error| write_error(path, error))?;
        Ok(Record { path: path.to_owned(), file: BufWriter::new(file) })
    }

    fn add(&mut self, line: &[u8]) -> Result<()> {
        let written = self.file.write_all(line).and_then(|()| self.file.write_all(b"\n"));
        written.map_err(|error| write_error(&self.path, error))
    }

    /// The rejected rows may soon be nowhere else.
    fn finish(&mut self) -> Result<()> {
        let synced =
            self.file.flush().and_then(|()| match self.file.get_ref().metadata()?.is_file() {
                true => self.file.get_ref().sync_data(),
                false => Ok(()),
            });
        synced.map_err(|error| write_error(&self.path, error))
    }
}

fn write_error(path: &str, cause: impl ToString) -> Error {
    Error::FileWrite { path: path.into(), message: cause.to_string() }
}

impl Rejects {
    pub fn new(files: &Files, statement: &Statement, counters: Arc<Counters>) -> Result<Rejects> {
        let options = files.options.errors.clone();
        let record = |path: &Option<String>| {
            path.as_ref()
                .map(|path| Record::create(path, files, statement.tables.store().folder()))
                .transpose()
        };
        let (log, data) = (record(&options.log)?, record(&options.rejected_data)?);
        let seen = Mutex::new(Seen { log, data, ..Seen::default() });
        let is_client = files.options.client.is_some();
        Ok(Rejects { options, is_client, bulletin: statement.bulletin.clone(), counters, seen })
    }

    /// `Ok` if the statement goes on without the row.
    pub fn bad_row(&self, row: BadRow) -> Result<()> {
        let (mut error, seen) = (row.error(), &mut *self.seen.lock());
        // To a client it is the data that is wrong, and not a file.
        if self.is_client
            && let Error::File { message, .. } = error
        {
            error = Error::BadValue { message: format!("COPY, {message}") };
        }
        if let Some(data) = &mut seen.data {
            data.add(row.raw)?;
        }
        if let Some(log) = &mut seen.log {
            let reason = error.to_string();
            log.add(if self.options.is_log_terse { row.raw } else { reason.as_bytes() })?;
        }
        seen.rows += 1;
        match self.options.max_bad_rows {
            _ if !self.options.continues => Err(error),
            Some(most) if seen.rows > most => {
                Err(Error::TooManyBadRows { most, last: Box::new(error) })
            }
            _ => {
                seen.first.get_or_insert(error);
                Ok(())
            }
        }
    }

    /// For a file of which no row has been read. `Ok` if the statement goes on without it.
    pub fn bad_file(&self, error: Error) -> Result<()> {
        if !self.options.continues || !matches!(error, Error::File { .. }) {
            return Err(error);
        }
        let seen = &mut *self.seen.lock();
        if let Some(log) = &mut seen.log {
            log.add(error.to_string().as_bytes())?;
        }
        seen.files += 1;
        seen.first.get_or_insert(error);
        Ok(())
    }

    /// To be called once, after the last row.
    pub fn finish(&self) -> Result<()> {
        let Seen { rows, files, first, log, data } = &mut *self.seen.lock();
        log.iter_mut().chain(data).try_for_each(Record::finish)?;
        if let Some(first) = first {
            let counts = [(*rows, "bad row"), (*files, "file")];
            let count = |(count, what): &(u64, &str)| {
                (*count > 0).then(|| format!("{count} {what}{}", if *count > 1 { "s" } else { "" }))
            };
            let skipped = counts.iter().filter_map(count).collect::<Vec<_>>().join(" and ");
            self.counters.note(&format!("skipped {skipped}"));
            self.bulletin.notify(format!("skipped {skipped}; the first: {first}"));
        }
        Ok(())
    }
}
