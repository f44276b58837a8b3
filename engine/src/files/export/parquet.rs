//! Rows as Parquet. Each piece is a row group.

use std::io;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::parquet::arrow::ArrowSchemaConverter;
use datafusion::parquet::arrow::arrow_writer::{
    ArrowColumnChunk, ArrowRowGroupWriterFactory, compute_leaves,
};
use datafusion::parquet::basic::{Compression, LogicalType, ZstdLevel};
use datafusion::parquet::errors::ParquetError;
use datafusion::parquet::file::metadata::KeyValue;
use datafusion::parquet::file::properties::{EnabledStatistics, WriterProperties};
use datafusion::parquet::file::writer::SerializedFileWriter;
use datafusion::parquet::schema::types::{Type, TypePtr};

use super::{Format, Output};
use crate::files::options::codec_of;
use crate::files::parquet::types::{self, INTERVALS_KEY};
use crate::plan::files::{Codec, FileOptions};
use crate::plan::types as sql;
use crate::{Error, Result};

/// A larger dictionary saves little room in a row group, and leaves the processor's cache.
const DICTIONARY_BYTES: usize = 96 << 10;

pub struct Parquet {
    /// The columns in the types that are written.
    columns: SchemaRef,
    schema: TypePtr,
    properties: Arc<WriterProperties>,
    writers: ArrowRowGroupWriterFactory,
}

fn unwritable(error: ParquetError) -> Error {
    Error::invalid(format!("the rows cannot be written as Parquet ({error})"))
}

/// The disk's own error, where there is one.
fn io_error(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(cause) => io::Error::other(cause),
        other => io::Error::other(other),
    }
}

impl Parquet {
    pub fn new(schema: &Schema, options: &FileOptions) -> Result<Parquet> {
        let mut leaf = |own: &DataType| match sql::canonical(own) {
            sql::INTERVAL => sql::TEXT,
            other => other,
        };
        let written = |field: &FieldRef| {
            Field::new(field.name(), types::in_sql(field.data_type(), &mut leaf), true)
        };
        let columns =
            Arc::new(Schema::new(schema.fields().iter().map(written).collect::<Vec<_>>()));
        let intervals = schema.fields().iter().filter(|field| *field.data_type() == sql::INTERVAL);
        let intervals: Vec<&str> = intervals.map(|field| field.name().as_str()).collect();
        let note =
            KeyValue::new(INTERVALS_KEY.to_owned(), serde_json::json!(intervals).to_string());

        let by_ending = Some(codec_of(&options.location).0).filter(|codec| *codec != Codec::None);
        let compression = match options.compression.or(by_ending).unwrap_or(Codec::Snappy) {
            Codec::None => Compression::UNCOMPRESSED,
            Codec::Gzip => Compression::GZIP(Default::default()),
            Codec::Zstd => Compression::ZSTD(ZstdLevel::try_new(3).map_err(unwritable)?),
            Codec::Snappy => Compression::SNAPPY,
            Codec::Lz4 => Compression::LZ4_RAW,
        };
        let properties = WriterProperties::builder()
            .set_compression(compression)
            .set_dictionary_page_size_limit(DICTIONARY_BYTES)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true)
            .set_key_value_metadata((!intervals.is_empty()).then(|| vec![note]));
        Parquet::of(columns, Arc::new(properties.build())).map_err(unwritable)
    }

    fn of(columns: SchemaRef, properties: Arc<WriterProperties>) -> Result<Parquet, ParquetError> {
        let plain = ArrowSchemaConverter::new().with_coerce_types(true).convert(&columns)?;
        let schema = types::with_leaves(&plain.root_schema_ptr(), &|leaf: &Type| {
            let is_bytes = leaf.get_basic_info().logical_type_ref().is_none();
            matches!(leaf, Type::PrimitiveType { type_length: 16, .. } if is_bytes)
                .then_some((16, Some(LogicalType::Uuid)))
        })?;
        let nowhere = SerializedFileWriter::new(io::sink(), schema.clone(), properties.clone())?;
        let writers = ArrowRowGroupWriterFactory::try_new(&nowhere, columns.clone())?;
        Ok(Parquet { columns, schema, properties, writers })
    }
}

impl Format for Parquet {
    type Piece = Vec<ArrowColumnChunk>;
    type File = SerializedFileWriter<Output>;

    const PIECE: (usize, usize) = (128 << 10, 32 << 20);

    fn ending(&self) -> String {
        "parquet".to_owned()
    }

    fn encode(&self, batches: &[RecordBatch]) -> Result<Self::Piece> {
        let mut writers = self.writers.create_column_writers(0).map_err(unwritable)?;
        let mut first_leaf = 0;
        for (position, field) in self.columns.fields().iter().enumerate() {
            let mut leaf_count = 0;
            for batch in batches {
                let values = types::convert(batch.column(position), field.data_type())?;
                let leaves = compute_leaves(field, &values).map_err(unwritable)?;
                let mut pairs = writers[first_leaf..].iter_mut().zip(&leaves);
                pairs.try_for_each(|(writer, leaf)| writer.write(leaf)).map_err(unwritable)?;
                leaf_count = leaves.len();
            }
            first_leaf += leaf_count;
        }
        writers.into_iter().map(|writer| writer.close().map_err(unwritable)).collect()
    }

    fn size_bytes(piece: &Self::Piece) -> u64 {
        piece.iter().map(|column| column.close().bytes_written).sum()
    }

    fn begin(&self, output: Output) -> io::Result<Self::File> {
        SerializedFileWriter::new(output, self.schema.clone(), self.properties.clone())
            .map_err(io_error)
    }

    fn append(file: &mut Self::File, piece: Self::Piece) -> io::Result<()> {
        let mut group = file.next_row_group().map_err(io_error)?;
        let appended =
            piece.into_iter().try_for_each(|column| column.append_to_row_group(&mut group));
        appended.and_then(|()| group.close()).map(drop).map_err(io_error)
    }

    fn end(file: Self::File) -> io::Result<Output> {
        file.into_inner().map_err(io_error)
    }
}
