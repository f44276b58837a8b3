//! Files that are not ours: CSV, JSON and Parquet, on a local disk or in S3.
//!
//! [`inspect`] finds the files and their columns while a statement is planned, and [`lower`] reads
//! them. Each format deals only with the columns that are in the files; [`Scan`] adds those that
//! are in the folders' names.

pub mod client;
mod constraints;
pub mod export;
pub mod hive;
pub mod location;
mod matching;
pub mod options;
mod parquet;
mod rejects;
mod scan;
mod text;

use std::path::PathBuf;
use std::sync::Arc;

use self::location::Place;
use self::scan::Scan;
use crate::exec::{Cancellation, Producer, Statement};
use crate::plan::Node;
use crate::plan::files::{FileColumn, FileEntry, FileFormat, FileOptions, Files};
use crate::{Error, Result};

/// The most rows that files can have whose rows are not counted.
const UNCOUNTED_ROWS: u64 = 1 << 48;

fn file_error(path: &str, cause: impl ToString) -> Error {
    Error::File { path: PathBuf::from(path), message: cause.to_string() }
}

/// What a format makes of its files.
struct Inspection {
    /// The declared columns in their order, or else the files' own.
    columns: Vec<FileColumn>,
    max_rows: u64,
    estimated_rows: u64,
    is_sampled: bool,
}

/// The files that `options` name, with the `declared` columns or else with their own.
pub fn inspect(
    mut options: FileOptions,
    declared: Option<Vec<FileColumn>>,
    cancellation: &Cancellation,
) -> Result<Files> {
    let place = Place::of(&options.location, &options.s3)?;
    let entries = place.locate(&options.location)?;
    if options.is_format_assumed {
        let found = entries.iter().find_map(|entry| options::format_of(&entry.path));
        options.format = found.unwrap_or(options.format);
    }
    let partitions = hive::columns(&options, &entries)?;
    let partition = |column: &FileColumn| {
        partitions.iter().find(|own| matching::is_same_name(&own.name, &column.name))
    };
    let inside = declared.as_ref().map(|declared| {
        declared.iter().filter(|column| partition(column).is_none()).cloned().collect::<Vec<_>>()
    });
    let Inspection { columns, max_rows, estimated_rows, is_sampled } = match options.format {
        FileFormat::Parquet => parquet::inspect(&place, &options, &entries, inside)?,
        FileFormat::Csv | FileFormat::Json => {
            text::inspect(&place, &options, &entries, inside, cancellation)?
        }
    };
    let all: Vec<FileColumn> = match &declared {
        Some(declared) => {
            let mut inside = columns.into_iter();
            let found = |column: &FileColumn| match partition(column) {
                Some(_) => Some(FileColumn { is_partition: true, ..column.clone() }),
                None => inside.next(),
            };
            declared.iter().filter_map(found).collect()
        }
        None => {
            // Some writers keep a partition's column in its files too.
            let is_inside = |own: &&FileColumn| {
                columns.iter().any(|column| matching::is_same_name(&own.name, &column.name))
            };
            columns.iter().chain(partitions.iter().filter(|own| !is_inside(own))).cloned().collect()
        }
    };
    Ok(Files {
        estimated_rows: estimated_rows.min(options.limit.unwrap_or(u64::MAX)),
        options: Arc::new(options),
        entries,
        max_rows,
        columns: (0..all.len()).collect(),
        all: all.into(),
        conditions: Vec::new(),
        is_declared: declared.is_some(),
        is_sampled,
    })
}

/// Deletes files that have been loaded, and says which could not be.
pub fn delete(files: &Files) -> Result<Vec<String>> {
    let place = Place::of(&files.options.location, &files.options.s3)?;
    let delete = |file: &FileEntry| {
        let error = match place.locate(&file.path) {
            Ok(now) if now != std::slice::from_ref(file) => "it has changed since".to_owned(),
            _ => place.delete(file).err()?.to_string(),
        };
        Some(format!("{} was loaded, and was not deleted: {error}", file.path))
    };
    Ok(files.entries.iter().filter_map(delete).collect())
}

pub fn lower(node: &Node, files: &Files, statement: &Arc<Statement>) -> Result<Arc<dyn Producer>> {
    let scan = Arc::new(Scan::new(node, files, statement)?);
    match files.options.format {
        _ if files.options.client.is_some() => client::lower(scan),
        FileFormat::Parquet => parquet::lower(scan),
        FileFormat::Csv | FileFormat::Json => text::lower(scan, None),
    }
}
