//! Parquet files as a relation: their columns while planning, and their rows while running.
//!
//! Each partition reads a run of consecutive row groups, so that a load keeps the files' order.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field as ArrowField, Schema, SchemaRef};
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
    ParquetRecordBatchReaderBuilder,
};
use datafusion::parquet::file::statistics::Statistics;
use futures::{StreamExt, TryStreamExt, stream};

use crate::exec::{self, BatchStream, Producer, Statement, carrier};
use crate::monitor::{Counters, Stage};
use crate::plan::{Field, FileColumn, Files, Node, types};
use crate::{Error, Result};

const BATCH_ROWS: usize = 8192;

fn file_error(path: &Path, cause: impl ToString) -> Error {
    Error::File { path: path.to_owned(), message: cause.to_string() }
}

fn locate(pattern: &str) -> Result<Vec<PathBuf>> {
    // A file may have brackets or a star in its name.
    if Path::new(pattern).is_file() {
        return Ok(vec![pattern.into()]);
    }
    let matches = glob::glob(pattern).map_err(|error| file_error(Path::new(pattern), error))?;
    let paths = matches.map(|path| path.map_err(|error| file_error(error.path(), error.error())));
    let mut paths: Vec<PathBuf> = paths.collect::<Result<_>>()?;
    paths.retain(|path| path.is_file());
    if paths.is_empty() { Err(Error::NoFiles { pattern: pattern.to_owned() }) } else { Ok(paths) }
}

/// A file's footer, set to read text as views.
fn footer(path: &Path) -> Result<ArrowReaderMetadata> {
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
    path: &Path,
    footer: &ArrowReaderMetadata,
    columns: impl Iterator<Item = (&'a FileColumn, &'a DataType)>,
) -> Result<Vec<usize>> {
    let position = |(FileColumn { name, .. }, wanted): (&FileColumn, &DataType)| match footer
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

/// The files that `pattern` names, and the types of their columns.
pub fn inspect(pattern: &str) -> Result<(Files, Vec<DataType>)> {
    if [".csv", ".tsv", ".json"].iter().any(|ending| pattern.to_lowercase().ends_with(ending)) {
        return Err(Error::unsupported(format!("reading '{pattern}', which is not Parquet,")));
    }
    let paths = locate(pattern)?;
    let footers: Vec<_> = paths.iter().map(|path| footer(path)).collect::<Result<_>>()?;
    let rows = footers
        .iter()
        .flat_map(|footer| footer.metadata().row_groups())
        .map(|group| group.num_rows().max(0) as u64)
        .sum();
    let fields = footers[0].schema().fields();
    let column = |field: &Arc<ArrowField>| FileColumn {
        name: field.name().clone(),
        distinct: span(&footers, field.name()).map(|span| span.min(rows)),
    };
    let columns: Vec<FileColumn> = fields.iter().map(column).collect();
    let column_types: Vec<DataType> =
        fields.iter().map(|field| types::canonical(field.data_type())).collect();
    for (path, footer) in paths.iter().zip(&footers) {
        positions(path, footer, columns.iter().zip(&column_types))?;
        if footer.schema().fields().len() > columns.len() {
            return Err(file_error(path, "it has more columns than the first file"));
        }
    }
    let paths = paths.iter().map(|path| path.to_string_lossy().into_owned()).collect();
    Ok((Files { pattern: pattern.to_owned(), paths, rows, columns }, column_types))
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
    path: PathBuf,
    footer: ArrowReaderMetadata,
    mask: ProjectionMask,
    /// Where each output column is among those that `mask` reads.
    order: Vec<usize>,
}

struct Reader {
    /// For each partition, its row groups.
    partitions: Vec<Vec<(Arc<OpenFile>, usize)>>,
    output: Vec<Field>,
    schema: SchemaRef,
    counters: Arc<Counters>,
    statement: Arc<Statement>,
}

pub fn lower(node: &Node, files: &Files, statement: &Arc<Statement>) -> Result<Arc<dyn Producer>> {
    let locating = statement.nodes.counters(node.id, Stage::Read);
    let mut partitions = vec![Vec::new(); statement.threads];
    let mut rows_before = 0;
    for path in files.paths.iter().map(PathBuf::from) {
        let footer = locating.timed(|| footer(&path))?;
        let wanted = files.columns.iter().zip(node.output.iter().map(|field| &field.data_type));
        let positions = positions(&path, &footer, wanted)?;
        // The reader would drop either its months or its days.
        if let Some(interval) = node.output.iter().find(|field| field.data_type == types::INTERVAL)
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
        let file = Arc::new(OpenFile { path, footer, mask, order });
        for (index, group) in file.footer.metadata().row_groups().iter().enumerate() {
            let rows = group.num_rows().max(0) as u128;
            let partition = (rows_before + rows / 2) * statement.threads as u128
                / u128::from(files.rows.max(1));
            partitions[(partition as usize).min(statement.threads - 1)].push((file.clone(), index));
            rows_before += rows;
        }
        locating.emit(1, 1);
    }
    // The plan's ranges for sums and counts rest on the number of rows.
    if rows_before != files.rows.into() {
        return Err(file_error(
            Path::new(&files.pattern),
            "it changed while the statement was planned",
        ));
    }
    partitions.retain(|groups| !groups.is_empty());
    partitions.resize(partitions.len().max(1), Vec::new());
    Ok(Arc::new(Reader {
        partitions,
        output: node.output.clone(),
        schema: node.schema(),
        counters: statement.nodes.counters(node.id, Stage::Main),
        statement: statement.clone(),
    }))
}

impl Reader {
    fn open(&self, file: &OpenFile, group: usize) -> Result<ParquetRecordBatchReader> {
        let columns = file.footer.metadata().row_group(group).columns().iter().enumerate();
        let read = columns.filter(|(leaf, _)| file.mask.leaf_included(*leaf));
        self.counters
            .add_read(read.map(|(_, column)| column.compressed_size().max(0) as u64).sum());
        let opened = File::open(&file.path).map_err(|error| file_error(&file.path, error))?;
        ParquetRecordBatchReaderBuilder::new_with_metadata(opened, file.footer.clone())
            .with_row_groups(vec![group])
            .with_projection(file.mask.clone())
            .with_batch_size(BATCH_ROWS)
            .build()
            .map_err(|error| file_error(&file.path, error))
    }

    fn next(
        &self,
        file: &OpenFile,
        reader: &mut ParquetRecordBatchReader,
    ) -> Result<Option<RecordBatch>> {
        self.statement.cancellation.check()?;
        let Some(batch) =
            reader.next().transpose().map_err(|error| file_error(&file.path, error))?
        else {
            return Ok(None);
        };
        let column = |(field, position): (&Field, &usize)| {
            carrier::admit(batch.column(*position), field).map_err(|error| {
                file_error(&file.path, format!("in column \"{}\", {error}", field.name))
            })
        };
        let columns = self.output.iter().zip(&file.order).map(column).collect::<Result<_>>()?;
        self.counters.emit(batch.num_rows() as u64, 1);
        exec::batch(&self.schema, columns, batch.num_rows()).map(Some)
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
