//! Parquet files as a relation: their columns while planning, and their rows while running.
//!
//! Each partition reads a run of consecutive row groups, so that a load keeps the files' order.

use std::fs::File;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field as ArrowField, Schema};
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
    ParquetRecordBatchReaderBuilder,
};
use datafusion::parquet::file::statistics::Statistics;
use futures::{StreamExt, TryStreamExt, stream};

use super::location::Place;
use super::scan::Scan;
use super::{Inspection, file_error, matching};
use crate::borrowed::cast::cast;
use crate::exec::{self, BatchStream, Producer};
use crate::monitor::{Counters, Stage};
use crate::plan::files::{FileColumn, FileEntry, FileOptions};
use crate::plan::types;
use crate::{Error, Result};

const BATCH_ROWS: usize = 8192;

/// A file's footer, set to read text as views.
fn footer(path: &str) -> Result<ArrowReaderMetadata> {
    let file = File::open(path).map_err(|error| file_error(path, error))?;
    let not_parquet = |error| file_error(path, format!("it is not a whole Parquet file ({error})"));
    let plain = ArrowReaderMetadata::load(&file, ArrowReaderOptions::new()).map_err(not_parquet)?;
    let as_views = |field: &Arc<ArrowField>| match field.data_type() {
        DataType::Utf8 | DataType::LargeUtf8 => field.as_ref().clone().with_data_type(types::TEXT),
        _ => field.as_ref().clone(),
    };
    let schema = Schema::new(plain.schema().fields().iter().map(as_views).collect::<Vec<_>>());
    let options = ArrowReaderOptions::new().with_schema(Arc::new(schema));
    ArrowReaderMetadata::try_new(plain.metadata().clone(), options)
        .map_err(|error| file_error(path, error))
}

/// Where each of `columns` is in a file, which must hold it under that type.
fn positions<'a>(
    path: &str,
    footer: &ArrowReaderMetadata,
    columns: impl Iterator<Item = &'a FileColumn>,
) -> Result<Vec<usize>> {
    let position = |FileColumn { name, data_type: wanted, .. }: &FileColumn| match footer
        .schema()
        .column_with_name(name)
    {
        Some((position, field))
            if field.data_type().is_null() || types::canonical(field.data_type()) == *wanted =>
        {
            Ok(position)
        }
        Some((_, field)) => {
            let (found, wanted) = (types::name(field.data_type()), types::name(wanted));
            Err(file_error(
                path,
                format!("its column \"{name}\" is {found}, and in the first file it is {wanted}"),
            ))
        }
        None => {
            Err(file_error(path, format!("it has no column \"{name}\", which the first file has")))
        }
    };
    columns.map(position).collect()
}

pub(super) fn inspect(
    _: &Place,
    _: &FileOptions,
    entries: &[FileEntry],
    declared: Option<Vec<FileColumn>>,
) -> Result<Inspection> {
    let footers: Vec<_> = entries.iter().map(|file| footer(&file.path)).collect::<Result<_>>()?;
    let groups = footers.iter().flat_map(|footer| footer.metadata().row_groups());
    let rows = groups.map(|group| group.num_rows().max(0) as u64).sum();
    let inspection =
        |columns| Inspection { columns, max_rows: rows, estimated_rows: rows, is_sampled: false };
    if let Some(columns) = declared {
        return Ok(inspection(columns));
    }
    let column = |field: &Arc<ArrowField>| FileColumn {
        distinct: span(&footers, field.name()).map(|span| span.min(rows)),
        ..FileColumn::new(field.name(), types::canonical(field.data_type()))
    };
    let columns: Vec<FileColumn> = footers[0].schema().fields().iter().map(column).collect();
    for (file, footer) in entries.iter().zip(&footers) {
        positions(&file.path, footer, columns.iter())?;
        if footer.schema().fields().len() > columns.len() {
            return Err(file_error(&file.path, "it has more columns than the first file"));
        }
    }
    Ok(inspection(columns))
}

/// How many integers lie between a column's least and greatest value, if the footers say.
fn span(footers: &[ArrowReaderMetadata], name: &str) -> Option<u64> {
    let (mut least, mut greatest) = (i64::MAX, i64::MIN);
    for footer in footers {
        let leaf = footer
            .parquet_schema()
            .columns()
            .iter()
            .position(|column| column.path().parts() == [name])?;
        for group in footer.metadata().row_groups() {
            let (min, max) = match group.column(leaf).statistics()? {
                Statistics::Int32(stats) => {
                    (i64::from(*stats.min_opt()?), i64::from(*stats.max_opt()?))
                }
                Statistics::Int64(stats) => (*stats.min_opt()?, *stats.max_opt()?),
                _ => return None,
            };
            (least, greatest) = (least.min(min), greatest.max(max));
        }
    }
    (least <= greatest).then(|| greatest.abs_diff(least).saturating_add(1))
}

struct OpenFile {
    entry: FileEntry,
    footer: ArrowReaderMetadata,
    mask: ProjectionMask,
    /// Where each output column is among those that `mask` reads.
    order: Vec<usize>,
}

struct Reader {
    /// For each partition, its row groups.
    partitions: Vec<Vec<(Arc<OpenFile>, usize)>>,
    scan: Arc<Scan>,
    counters: Arc<Counters>,
}

pub(super) fn lower(scan: Arc<Scan>) -> Result<Arc<dyn Producer>> {
    let (files, statement) = (&scan.files, &scan.statement);
    let mut partitions = vec![Vec::new(); statement.threads];
    let mut rows_before = 0;
    for entry in &files.entries {
        let footer = footer(&entry.path)?;
        let places = if files.is_declared {
            let names: Vec<_> = footer.schema().fields().iter().map(|field| field.name()).collect();
            matching::places(&scan.inside, &names, &files.options)
                .map_err(|cause| file_error(&entry.path, cause))?
        } else {
            positions(&entry.path, &footer, scan.inside.iter())?
        };
        let positions: Vec<usize> = scan.wanted.iter().map(|at| places[*at]).collect();
        // The reader would drop either its months or its days.
        if let Some(interval) = scan
            .wanted
            .iter()
            .map(|at| &scan.inside[*at])
            .find(|field| field.data_type == types::INTERVAL)
        {
            return Err(Error::unsupported(format!(
                "reading the INTERVAL column \"{}\" from Parquet",
                interval.name
            )));
        }
        let order = positions
            .iter()
            .map(|own| positions.iter().filter(|other| *other < own).count())
            .collect();
        let mask = ProjectionMask::roots(footer.parquet_schema(), positions);
        let file = Arc::new(OpenFile { entry: entry.clone(), footer, mask, order });
        for (index, group) in file.footer.metadata().row_groups().iter().enumerate() {
            let rows = group.num_rows().max(0) as u128;
            let partition = (rows_before + rows / 2) * statement.threads as u128
                / u128::from(files.max_rows.max(1));
            partitions[(partition as usize).min(statement.threads - 1)].push((file.clone(), index));
            rows_before += rows;
        }
    }
    // The plan's ranges for sums and counts rest on the number of rows.
    if rows_before != files.max_rows.into() {
        return Err(file_error(
            &files.options.location,
            "it changed while the statement was planned",
        ));
    }
    partitions.retain(|groups| !groups.is_empty());
    partitions.resize(partitions.len().max(1), Vec::new());
    Ok(Arc::new(Reader { partitions, counters: scan.counters(Stage::Main), scan }))
}

impl Reader {
    fn open(&self, file: &OpenFile, group: usize) -> Result<ParquetRecordBatchReader> {
        let columns = file.footer.metadata().row_group(group).columns().iter().enumerate();
        let read = columns.filter(|(leaf, _)| file.mask.leaf_included(*leaf));
        self.counters
            .add_read(read.map(|(_, column)| column.compressed_size().max(0) as u64).sum());
        let opened =
            File::open(&file.entry.path).map_err(|error| file_error(&file.entry.path, error))?;
        ParquetRecordBatchReaderBuilder::new_with_metadata(opened, file.footer.clone())
            .with_row_groups(vec![group])
            .with_projection(file.mask.clone())
            .with_batch_size(BATCH_ROWS)
            .build()
            .map_err(|error| file_error(&file.entry.path, error))
    }

    fn next(
        &self,
        file: &OpenFile,
        reader: &mut ParquetRecordBatchReader,
    ) -> Result<Option<RecordBatch>> {
        self.scan.statement.cancellation.check()?;
        let Some(batch) =
            reader.next().transpose().map_err(|error| file_error(&file.entry.path, error))?
        else {
            return Ok(None);
        };
        let column = |(at, position): (&usize, &usize)| {
            let FileColumn { name, data_type, .. } = &self.scan.inside[*at];
            cast(batch.column(*position), data_type, false).map_err(|error| {
                file_error(&file.entry.path, format!("in column \"{name}\", {error}"))
            })
        };
        let columns: Vec<_> =
            self.scan.wanted.iter().zip(&file.order).map(column).collect::<Result<_>>()?;
        self.counters.emit(batch.num_rows() as u64, 1);
        self.scan.batch(&file.entry, &columns, batch.num_rows()).map(Some)
    }
}

impl Producer for Reader {
    fn partitions(&self) -> usize {
        self.partitions.len()
    }

    fn stream(self: Arc<Self>, partition: usize) -> BatchStream {
        let groups = stream::iter(self.partitions[partition].clone());
        let read_group = move |(file, group): (Arc<OpenFile>, usize)| {
            let (this, mut reader) = (self.clone(), self.open(&file, group)?);
            let next = move || this.counters.timed(|| this.next(&file, &mut reader)).transpose();
            Ok::<_, Error>(exec::cooperative(std::iter::from_fn(next)))
        };
        groups.map(read_group).try_flatten().boxed()
    }
}
