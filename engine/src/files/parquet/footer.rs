//! A file's footer: read, checked, and set to give its columns in types near to ours.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::datatypes::{DataType, FieldRef, Schema, TimeUnit};
use datafusion::parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use datafusion::parquet::basic::{ConvertedType, Type as Physical};
use datafusion::parquet::errors::ParquetError;
use datafusion::parquet::file::metadata::{
    ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData,
};
use datafusion::parquet::schema::types::{SchemaDescriptor, Type};

use super::types::{self, INTERVALS_KEY};
use crate::Result;
use crate::files::file_error;
use crate::files::location::Place;
use crate::plan::files::FileEntry;
use crate::plan::types as sql;

/// Most footers lie within this many last bytes, and take one request.
const TAIL_BYTES: u64 = 64 << 10;
const MAGIC: &[u8] = b"PAR1";
/// Footers that are fetched at once, which in S3 is mostly waiting.
const READERS: usize = 16;
/// Far past any real file, and low enough that the counts of all files can be added.
const MAX_ROWS: i64 = 1 << 40;

pub struct Footer {
    pub file: FileEntry,
    pub arrow: ArrowReaderMetadata,
    /// Each column's type in SQL. One that has only NULLs and no type is `Null`.
    pub types: Vec<DataType>,
}

/// The Parquet library trusts some of what it reads, and panics where that is damaged.
pub fn guarded<T>(decode: impl FnOnce() -> Result<T, ParquetError>) -> Result<T, String> {
    match catch_unwind(AssertUnwindSafe(decode)) {
        Ok(decoded) => decoded.map_err(|error| error.to_string()),
        Err(_) => Err("its bytes contradict each other".to_owned()),
    }
}

impl Footer {
    pub fn read_all(place: &Place, files: &[FileEntry]) -> Vec<Result<Footer>> {
        let read = |files: &[FileEntry]| -> Vec<_> {
            files.iter().map(|file| Footer::read(place, file)).collect()
        };
        if files.len() <= 2 {
            return read(files);
        }
        std::thread::scope(|scope| {
            let runs = files.chunks(files.len().div_ceil(READERS));
            let threads: Vec<_> = runs.map(|run| scope.spawn(move || read(run))).collect();
            let joined = threads.into_iter().map(|thread| thread.join());
            joined.flat_map(|own| own.unwrap_or_else(|it| std::panic::resume_unwind(it))).collect()
        })
    }

    fn read(place: &Place, file: &FileEntry) -> Result<Footer> {
        let size = file.size_bytes;
        let not_whole = |cause: &str| {
            file_error(&file.path, format!("it is not a whole Parquet file ({cause})"))
        };
        let last = |bytes: u64| {
            let range = size.saturating_sub(bytes)..size;
            let read = place.read(file, &[range]).map_err(|error| file_error(&file.path, error))?;
            Ok::<Bytes, crate::Error>(read.into_iter().next().unwrap_or_default())
        };
        if size < 12 {
            return Err(not_whole("it is too short"));
        }
        let mut tail = last(TAIL_BYTES)?;
        if tail.ends_with(b"PARE") {
            return Err(file_error(&file.path, "it is encrypted"));
        }
        let length = tail.strip_suffix(MAGIC).and_then(|rest| rest.last_chunk());
        let length = length.ok_or_else(|| not_whole("it does not end in PAR1"))?;
        let length = u64::from(u32::from_le_bytes(*length)) + 8;
        if length + 4 > size {
            return Err(not_whole("its footer is longer than the file"));
        }
        if length > TAIL_BYTES {
            tail = last(length)?;
        }
        let encoded = &tail[tail.len() - length as usize..tail.len() - 8];
        let footer =
            guarded(|| Footer::decode(file, encoded)).map_err(|cause| not_whole(&cause))?;
        footer.check(size - length).map(|()| footer).map_err(not_whole)
    }

    fn decode(file: &FileEntry, encoded: &[u8]) -> Result<Footer, ParquetError> {
        let mut metadata = ParquetMetaDataReader::decode_metadata(encoded)?;
        let schema = metadata.file_metadata().schema_descr_ptr();
        let is_interval = |own: ConvertedType| own == ConvertedType::INTERVAL;
        if schema.columns().iter().any(|leaf| is_interval(leaf.converted_type())) {
            // The library would drop an interval's months, so we take its bytes.
            let plain = types::with_leaves(&schema.root_schema_ptr(), &|leaf: &Type| {
                is_interval(leaf.get_basic_info().converted_type())
                    .then_some((types::INTERVAL_BYTES, None))
            })?;
            let options = ArrowReaderOptions::new()
                .with_parquet_schema(Arc::new(SchemaDescriptor::new(plain)));
            let options = Some(options.metadata_options());
            metadata = ParquetMetaDataReader::decode_metadata_with_options(encoded, options)?;
        }
        let intervals = intervals_as_text(&metadata);
        let metadata = Arc::new(metadata);
        // A writer's note of its Arrow types may name one that is its own, as Polars' Int128.
        let noted = ArrowReaderMetadata::try_new(metadata.clone(), ArrowReaderOptions::new());
        let has_foreign_types = noted.is_err();
        let bare = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let plain = noted.or_else(|_| ArrowReaderMetadata::try_new(metadata.clone(), bare))?;
        let fields = plain.schema().fields();

        let mut leaves = schema.columns().iter();
        let mut to_read = |own: &DataType| match (leaves.next(), types::undictionaried(own)) {
            // Nanoseconds reach only from 1677 to 2262.
            (Some(leaf), DataType::Timestamp(_, zone))
                if leaf.physical_type() == Physical::INT96 =>
            {
                DataType::Timestamp(TimeUnit::Microsecond, zone.clone())
            }
            (Some(leaf), _) if leaf.converted_type() == ConvertedType::ENUM => sql::TEXT,
            // As they are stored, and as most will travel.
            (Some(leaf), &DataType::Decimal128(precision @ ..=18, scale @ 0..))
                if leaf.path().parts().len() == 1
                    && leaf.max_rep_level() == 0
                    && matches!(leaf.physical_type(), Physical::INT32 | Physical::INT64) =>
            {
                DataType::Decimal64(precision, scale)
            }
            (_, own) if sql::is_text(own) => sql::TEXT,
            (_, DataType::Binary) => DataType::BinaryView,
            (_, own) => own.clone(),
        };
        let hinted = |field: &FieldRef| types::field_with_leaves(field, &mut to_read);
        let hints = Schema::new(fields.iter().map(hinted).collect::<Vec<_>>());
        let options = ArrowReaderOptions::new().with_schema(Arc::new(hints));
        let arrow = ArrowReaderMetadata::try_new(metadata, options)?;

        let mut leaves = schema.columns().iter();
        let mut in_sql = |own: &DataType| match leaves.next() {
            Some(leaf) if is_interval(leaf.converted_type()) => sql::INTERVAL,
            Some(leaf)
                if has_foreign_types && *own == sql::UUID && leaf.logical_type_ref().is_none() =>
            {
                DataType::BinaryView
            }
            _ if own.is_null() => DataType::Null,
            _ => sql::canonical(own),
        };
        let column = |field: &FieldRef| match types::in_sql(field.data_type(), &mut in_sql) {
            sql::TEXT if intervals.contains(field.name()) => sql::INTERVAL,
            other => other,
        };
        let types = arrow.schema().fields().iter().map(column).collect();
        Ok(Footer { file: file.clone(), arrow, types })
    }

    /// Whether the counts agree, and every column lies within the `data_bytes` before the footer.
    fn check(&self, data_bytes: u64) -> Result<(), &'static str> {
        let is_inside = |chunk: &ColumnChunkMetaData| {
            let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset());
            let (start, bytes) = (u64::try_from(start), u64::try_from(chunk.compressed_size()));
            chunk.file_path().is_none()
                && start
                    .ok()
                    .zip(bytes.ok())
                    .is_some_and(|(start, bytes)| start + bytes <= data_bytes)
        };
        let is_counted = |group: &RowGroupMetaData| {
            let agrees = |chunk: &ColumnChunkMetaData| {
                chunk.column_descr().max_rep_level() > 0 || chunk.num_values() == group.num_rows()
            };
            (0..MAX_ROWS).contains(&group.num_rows()) && group.columns().iter().all(agrees)
        };
        let total_rows = self.arrow.metadata().file_metadata().num_rows();
        match () {
            _ if self.types.is_empty() => Err("it has no columns"),
            _ if !self.groups().iter().flat_map(|group| group.columns()).all(is_inside) => {
                Err("a column lies outside it")
            }
            _ if !self.groups().iter().all(is_counted) || total_rows as u64 != self.rows() => {
                Err("its counts of rows disagree")
            }
            _ => Ok(()),
        }
    }

    pub fn groups(&self) -> &[RowGroupMetaData] {
        self.arrow.metadata().row_groups()
    }

    pub fn rows(&self) -> u64 {
        self.groups().iter().map(|group| group.num_rows() as u64).fold(0, u64::saturating_add)
    }

    pub fn names(&self) -> Vec<&str> {
        self.arrow.schema().fields().iter().map(|field| field.name().as_str()).collect()
    }

    /// The type in which the library gives the column at `place`.
    pub fn read_type(&self, place: usize) -> &DataType {
        self.arrow.schema().field(place).data_type()
    }

    /// The leaf that is all of the column at `place`, unless that is nested.
    pub fn leaf(&self, place: usize) -> Option<usize> {
        let schema = self.arrow.parquet_schema();
        let mut leaves = place..schema.num_columns();
        let first = leaves.find(|leaf| schema.get_column_root_idx(*leaf) == place);
        first.filter(|_| !self.read_type(place).is_nested())
    }
}

fn intervals_as_text(metadata: &ParquetMetaData) -> Vec<String> {
    let mut pairs = metadata.file_metadata().key_value_metadata().into_iter().flatten();
    let names = pairs.find(|pair| pair.key == INTERVALS_KEY).and_then(|pair| pair.value.as_ref());
    names.and_then(|names| serde_json::from_str(names).ok()).unwrap_or_default()
}
