//! A suite's tables as Parquet files, and its queries as SQL files.

use std::fs::File;
use std::path::{Path, PathBuf};

use penstock::arrow::array::RecordBatch;
use penstock::arrow::datatypes::SchemaRef;
use penstock::parquet::arrow::ArrowWriter;
use penstock::parquet::arrow::arrow_writer::ArrowWriterOptions;
use penstock::parquet::basic::Compression;
use penstock::parquet::file::properties::WriterProperties;

use penstock::{Database, Settings};

use crate::{Options, Result};

/// DuckDB reads a row group on one thread, and writes its own at about this size.
const ROW_GROUP_ROWS: usize = 128 * 1024;

pub fn everything(options: &Options) -> Result<()> {
    for table in options.suite.tables() {
        parquet(options, table)?;
    }
    for (number, sql) in options.queries()? {
        std::fs::write(
            options.path(&format!("query-{number:02}.sql"))?,
            format!("{};\n", sql.trim_end().trim_end_matches(';')),
        )?;
    }
    Ok(())
}

/// The folder of a table's files, which is there only once they are whole.
pub fn folder(options: &Options, table: &str) -> Result<PathBuf> {
    Ok(options.path("parquet")?.join(table))
}

/// Writes a table's files unless they are there, and returns their folder.
pub fn parquet(options: &Options, table: &str) -> Result<PathBuf> {
    let whole = folder(options, table)?;
    if whole.exists() {
        return Ok(whole);
    }
    eprintln!("Generating {table}");
    let unfinished = tempfile::tempdir_in(options.path("")?)?;
    let write = if options.shuffled { write_shuffled } else { write_generated };
    write(options, table, unfinished.path())?;
    std::fs::create_dir_all(options.path("parquet")?)?;
    std::fs::rename(unfinished.keep(), &whole)?;
    Ok(whole)
}

/// The files of a folder, as SQL names them.
pub fn literal(folder: &Path) -> String {
    format!("'{}'", folder.join("*.parquet").to_string_lossy().replace('\'', "''"))
}

fn write_generated(options: &Options, table: &str, folder: &Path) -> Result<()> {
    std::thread::scope(|scope| {
        let start = |(part, source): (usize, penstock::BatchSource)| {
            let path = folder.join(format!("{part:04}.parquet"));
            scope.spawn(move || write(source.schema(), source.map(|batch| Ok(batch?)), &path))
        };
        let sources = options.suite.generate(table, options.scale)?;
        let writers: Vec<_> = sources.into_iter().enumerate().map(start).collect();
        writers
            .into_iter()
            .try_for_each(|writer| writer.join().map_err(|_| "a generator panicked")?)
    })
}

fn write_shuffled(options: &Options, table: &str, folder: &Path) -> Result<()> {
    let in_order = literal(&parquet(&Options { shuffled: false, ..options.clone() }, table)?);
    let mut connection = Database::temporary(Settings::default())?.connect();
    let rows = connection.query(&format!("SELECT * FROM {in_order} ORDER BY random()"))?;
    let schema = rows.schema().ok_or("a query has columns")?.clone();
    write(schema, rows.map(|batch| Ok(batch?)), &folder.join("0000.parquet"))
}

fn write(
    schema: SchemaRef,
    batches: impl Iterator<Item = Result<RecordBatch>>,
    path: &Path,
) -> Result<()> {
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_max_row_group_row_count(Some(ROW_GROUP_ROWS));
    let plain = ArrowWriterOptions::new()
        .with_properties(properties.build())
        .with_skip_arrow_metadata(true);
    let mut writer = ArrowWriter::try_new_with_options(File::create(path)?, schema, plain)?;
    for batch in batches {
        writer.write(&batch?)?;
    }
    writer.close()?;
    Ok(())
}
