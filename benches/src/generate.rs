//! A suite's tables as Parquet files, and its queries as SQL files.

use std::fs::File;
use std::path::{Path, PathBuf};

use penstock::BatchSource;
use penstock::parquet::arrow::ArrowWriter;
use penstock::parquet::arrow::arrow_writer::ArrowWriterOptions;
use penstock::parquet::basic::Compression;
use penstock::parquet::file::properties::WriterProperties;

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
    std::thread::scope(|scope| {
        let start = |(part, source)| {
            let path = unfinished.path().join(format!("{part:04}.parquet"));
            scope.spawn(move || write(source, &path))
        };
        let writers: Vec<_> = options
            .suite
            .generate(table, options.scale)?
            .into_iter()
            .enumerate()
            .map(start)
            .collect();
        writers
            .into_iter()
            .try_for_each(|writer| writer.join().map_err(|_| "a generator panicked")?)
    })?;
    std::fs::create_dir_all(options.path("parquet")?)?;
    std::fs::rename(unfinished.keep(), &whole)?;
    Ok(whole)
}

fn write(source: BatchSource, path: &Path) -> Result<()> {
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_max_row_group_row_count(Some(ROW_GROUP_ROWS));
    let plain = ArrowWriterOptions::new()
        .with_properties(properties.build())
        .with_skip_arrow_metadata(true);
    let mut writer =
        ArrowWriter::try_new_with_options(File::create(path)?, source.schema(), plain)?;
    for batch in source {
        writer.write(&batch?)?;
    }
    writer.close()?;
    Ok(())
}
