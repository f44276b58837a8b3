//! A chunk: a run of rows, written once and never changed.
//!
//! Invariant: a chunk's file is synced before a [`Chunk`] is handed out, and is removed only when
//! no commit that could be recovered names it and no reader holds it. What a crash strands is
//! removed by [`Folder::sweep`].

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::column::{self, Extent, Footer};
use crate::encoding::StoredEncoding;
use crate::filter::{self, BLOCK_WORDS};
use crate::folder::Folder;
use crate::format::{FileKind, HEADER_BYTES};
use crate::overlay::{Overlay, RowSet};
use crate::page::{PageReader, PageWriter, Source};
use crate::{
    Bitmap, ChunkId, ColumnData, ColumnDef, ColumnId, ColumnStats, ColumnType, Damage,
    EncodedColumn, Error, FsFile, Misfit, Preference, Scalar, Shape, StoredColumn, Values,
};

/// A writer closes a chunk once one column's plain values reach this size.
pub const MAX_COLUMN_BYTES: usize = 64 << 20;
/// A writer closes a chunk once all its plain values reach this size.
pub const MAX_CHUNK_BYTES: usize = 256 << 20;
/// Up to this size a chunk goes into the log, which saves a file and two syncs.
const MAX_INLINE_BYTES: usize = 16 << 10;

/// Shared by all databases, so that closing and reopening one cannot repeat an id.
static NEXT_ID: AtomicU64 = AtomicU64::new(1);

pub(crate) fn fresh_id() -> ChunkId {
    ChunkId(NEXT_ID.fetch_add(1, Ordering::Relaxed))
}

pub(crate) static NO_STATS: ColumnStats = ColumnStats::EMPTY;

/// A chunk as one version of its table has it.
#[derive(Clone)]
pub struct Chunk {
    pub id: ChunkId,
    /// Deleted ones included.
    pub rows: u32,
    pub(crate) record: Arc<ChunkRecord>,
    file: Arc<ChunkFile>,
    deleted: Arc<Overlay>,
    fills: Vec<(ColumnId, Arc<Overlay>)>,
}

/// What all versions of a chunk share. The last of them removes a file that no commit names.
struct ChunkFile {
    id: Option<ChunkId>,
    folder: Arc<Folder>,
    state: Mutex<State>,
}

/// How a column is to be written, beyond what its values decide.
#[derive(Clone, Copy, Debug, Default)]
pub struct Layout {
    pub preference: Option<Preference>,
    /// For [`Chunk::may_contain`].
    pub has_filter: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum State {
    Uncommitted,
    /// The log names it, or may.
    Committed,
    /// It has durably left its table.
    Dropped,
}

/// What the catalog stores about a chunk.
#[derive(Serialize, Deserialize)]
pub(crate) struct ChunkRecord {
    id: ChunkId,
    rows: u32,
    /// Ascending by id.
    columns: Vec<ColumnRecord>,
    place: Place,
}

#[derive(Serialize, Deserialize)]
struct ColumnRecord {
    id: ColumnId,
    column_type: ColumnType,
    extent: Extent,
    stats: ColumnStats,
}

/// A variant's position is its stored tag: add new ones at the end.
#[derive(Serialize, Deserialize)]
enum Place {
    File,
    /// The bytes that the file would have held.
    Log(#[serde(with = "crate::format::bytes")] Vec<u8>),
}

impl Chunk {
    /// Deleted rows included. Empty for a column that the chunk does not have.
    pub fn stats(&self, column: ColumnId) -> &ColumnStats {
        match self.overlay(column) {
            Some(overlay) => overlay.stats(),
            None => self.column(column).map_or(&NO_STATS, |column| &column.stats),
        }
    }

    /// The column's size on disk.
    pub fn stored_bytes(&self, column: ColumnId) -> u64 {
        self.column(column).map_or(0, |column| column.extent.size_bytes())
    }

    /// The columns that it has on disk, some of which its table may have dropped.
    pub fn stored_columns(&self) -> impl Iterator<Item = ColumnId> {
        self.record.columns.iter().map(|column| column.id).filter(|id| id.is_own())
    }

    /// Where the column starts in [`Self::path`], unless that is the catalog.
    pub fn offset(&self, column: ColumnId) -> Option<u64> {
        self.column(column).ok().filter(|_| self.has_file()).map(|column| column.extent.offset)
    }

    /// The name of the column's encoding, which is read from its footer.
    pub fn encoding_name(&self, column: ColumnId) -> Result<&'static str, Error> {
        self.read_part(column, |footer, _| Ok(footer.encoding.name()))
    }

    /// A bit for each row that is deleted, if any is.
    pub fn deleted(&self) -> Option<&Bitmap> {
        self.deleted.deleted().map(|(rows, _)| rows)
    }

    pub fn deleted_rows(&self) -> u32 {
        self.deleted.deleted().map_or(0, |(_, count)| count)
    }

    /// Names the column's values for ever. It is the chunk's id for a column of its own.
    pub fn contents(&self, column: ColumnId) -> ChunkId {
        self.overlay(column).map_or(self.id, |overlay| overlay.contents)
    }

    pub fn has_filter(&self, column: ColumnId) -> bool {
        self.column(column.filter()).is_ok()
    }

    /// False only if the column has a filter, and that shows it to have none of `values`.
    pub fn may_contain(&self, column: ColumnId, values: &[Scalar]) -> Result<bool, Error> {
        if !self.has_filter(column) {
            return Ok(true);
        }
        self.read_part(column.filter(), |footer, pages| {
            let StoredEncoding::ConstantBytes(words) = &footer.encoding else {
                return Err(pages.malformed("filter"));
            };
            let blocks = pages.count::<u32>(words)? / BLOCK_WORDS;
            let mut hashes: Vec<u64> = values.iter().map(filter::hash).collect();
            hashes.sort_unstable();
            for hash in hashes {
                let first = filter::block_of(hash, blocks) * BLOCK_WORDS;
                if filter::is_in(&pages.read_part(words, first..first + BLOCK_WORDS)?, hash) {
                    return Ok(true);
                }
            }
            Ok(false)
        })
    }

    /// Checks every checksum, and that every row can be decoded.
    pub fn check(&self) -> Result<(), Error> {
        self.checked_bytes().map(drop)
    }

    pub(crate) fn checked_bytes(&self) -> Result<Vec<u8>, Error> {
        let mut columns: Vec<_> = self.record.columns.iter().collect();
        columns.sort_by_key(|column| column.extent.offset);
        let mut bytes = FileKind::Chunk.header();
        for column in columns {
            let stored = self.read_pages(column.id)?;
            stored.decompress()?;
            bytes.extend(stored.bytes);
        }
        Ok(bytes)
    }

    pub(crate) fn write(
        folder: &Arc<Folder>,
        columns: &[ColumnDef],
        data: &[ColumnData],
        layout: &dyn Fn(ColumnId) -> Layout,
    ) -> Result<Self, Error> {
        if columns.len() != data.len() {
            let (expected, found) = (columns.len(), data.len());
            return Err(Error::ColumnCount { expected, found });
        }
        let rows = data.first().map_or(0, ColumnData::len);
        let mut pages = PageWriter::default();
        pages.bytes = FileKind::Chunk.header();
        let mut records = Vec::with_capacity(columns.len());
        for (def, data) in columns.iter().zip(data) {
            let Layout { preference, has_filter } = layout(def.id);
            let (encoded, stats) = encode(def, data, rows, preference)
                .map_err(|misfit| Error::BadColumn { column: def.name.clone(), misfit })?;
            if has_filter {
                let words = filter::build(data, stats.distinct.estimate());
                records.push(ColumnRecord {
                    id: def.id.filter(),
                    column_type: ColumnType::Bytea,
                    extent: column::write_filter(&words, &mut pages),
                    stats: ColumnStats::EMPTY,
                });
            }
            records.push(ColumnRecord {
                id: def.id,
                column_type: def.column_type,
                extent: column::write(&encoded, &mut pages),
                stats,
            });
        }
        records.sort_by_key(|column| column.id);

        let inline = pages.bytes.len() <= MAX_INLINE_BYTES;
        let record = ChunkRecord {
            id: fresh_id(),
            rows: rows as u32,
            columns: records,
            place: match inline {
                true => Place::Log(pages.bytes.clone()),
                false => Place::File,
            },
        };
        // The chunk exists before its file, so that a failed write is cleaned up by dropping it.
        let chunk = Self::new(Arc::new(record), folder, State::Uncommitted);
        if !inline {
            folder.write_file(&chunk.path(), &pages.bytes)?;
        }
        Ok(chunk)
    }

    pub(crate) fn new(record: Arc<ChunkRecord>, folder: &Arc<Folder>, state: State) -> Self {
        let id = matches!(record.place, Place::File).then_some(record.id);
        let file = Arc::new(ChunkFile { id, folder: folder.clone(), state: Mutex::new(state) });
        let (deleted, fills) = (Overlay::of_deleted(None), Vec::new());
        Self { id: record.id, rows: record.rows, record, file, deleted, fills }
    }

    /// Keeps new chunks' ids above those that a database has used.
    pub(crate) fn reserve_ids_through(last: ChunkId) {
        NEXT_ID.fetch_max(last.0.saturating_add(1), Ordering::Relaxed);
    }

    pub(crate) fn has_file(&self) -> bool {
        matches!(self.record.place, Place::File)
    }

    pub(crate) fn set_state(&self, state: State) {
        *self.file.state.lock() = state;
    }

    pub(crate) fn can_commit_to(&self, folder: &Arc<Folder>) -> bool {
        Arc::ptr_eq(&self.file.folder, folder) && *self.file.state.lock() == State::Uncommitted
    }

    /// The chunk with the columns that were added since, if its rows can belong to such a table.
    pub(crate) fn fitted_to(self: &Arc<Self>, shape: &Shape) -> Option<Arc<Chunk>> {
        let mut fitted = self.clone();
        for def in &shape.columns {
            match self.column(def.id) {
                Ok(own) => (own.column_type == def.column_type).then_some(())?,
                Err(_) if self.overlay(def.id).is_some() => {}
                Err(_) => {
                    let (_, value) = shape.fills.iter().find(|(id, _)| *id == def.id)?;
                    let fill =
                        Overlay::of_fill(value.as_ref(), def.column_type.is_bytes(), self.rows);
                    Arc::make_mut(&mut fitted).fills.push((def.id, fill));
                }
            }
            (def.nullable || fitted.stats(def.id).null_count == 0).then_some(())?;
        }
        Some(fitted)
    }

    /// The chunk with `rows` deleted too, unless one of them already is.
    pub(crate) fn without(&self, rows: &RowSet) -> Option<Arc<Chunk>> {
        let deleted = rows.added_to(self.deleted(), self.rows as usize)?;
        Some(Arc::new(Chunk { deleted: Overlay::of_deleted(Some(deleted)), ..self.clone() }))
    }

    pub(crate) fn read_pages(&self, column: ColumnId) -> Result<StoredColumn, Error> {
        let ((extent, held), path) = (self.locate(column)?, self.path());
        let bytes = match held {
            Some(bytes) => bytes.to_vec(),
            None => self
                .open(&path)?
                .read_at(extent.offset, extent.size_bytes() as usize)
                .map_err(Error::io("read", &path))?,
        };
        if bytes.len() as u64 != extent.size_bytes() {
            return Err(Error::damaged(&path, extent.offset, Damage::Truncated));
        }
        Ok(StoredColumn { bytes, extent, rows: self.rows, path })
    }

    pub(crate) fn read_rows(
        &self,
        column: ColumnId,
        rows: &[u32],
    ) -> Result<(ColumnData, u64), Error> {
        if let Some(&row) = rows.iter().find(|&&row| row >= self.rows) {
            let (chunk, rows) = (self.id, self.rows);
            return Err(Error::NoSuchRow { chunk, row, rows });
        }
        self.read_part(column, |footer, pages| {
            Ok((footer.read_rows(pages, rows)?, pages.bytes_read))
        })
    }

    /// Reads a column's footer, and lets `read` fetch the pages that it wants.
    pub(crate) fn read_part<T>(
        &self,
        column: ColumnId,
        read: impl FnOnce(Footer, &mut PageReader) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let ((extent, held), path) = (self.locate(column)?, self.path());
        let source = match held {
            Some(bytes) => Source::Memory(bytes),
            None => Source::File(self.open(&path)?),
        };
        let pages = &mut PageReader::new(source, &path, extent.range());
        read(Footer::read(pages, &extent)?, pages)
    }

    /// Where a column lies, and its bytes if they are in memory.
    fn locate(&self, column: ColumnId) -> Result<(Extent, Option<&[u8]>), Error> {
        if let Some((extent, bytes)) = self.overlay(column).map(|it| it.written(self.rows as usize))
        {
            return Ok((*extent, Some(bytes)));
        }
        let extent = self.column(column)?.extent;
        Ok(match &self.record.place {
            Place::Log(bytes) => (extent, Some(slice(bytes, &extent))),
            Place::File => (extent, None),
        })
    }

    fn overlay(&self, column: ColumnId) -> Option<&Overlay> {
        let fill = self.fills.iter().find(|(id, _)| *id == column).map(|(_, fill)| &**fill);
        fill.or((column == ColumnId::LIVE).then_some(&self.deleted))
    }

    fn column(&self, column: ColumnId) -> Result<&ColumnRecord, Error> {
        let (chunk, columns) = (self.id, &self.record.columns);
        match columns.binary_search_by_key(&column, |column| column.id) {
            Ok(index) => Ok(&columns[index]),
            Err(_) => Err(Error::NoSuchColumn { chunk, column }),
        }
    }

    /// The file that holds its bytes.
    pub fn path(&self) -> PathBuf {
        match self.record.place {
            Place::File => self.file.folder.chunk_path(self.id),
            Place::Log(_) => self.file.folder.catalog_path(),
        }
    }

    /// Each read opens the file anew, since a table may have more chunks than a process has
    /// descriptors.
    fn open(&self, path: &Path) -> Result<Box<dyn FsFile>, Error> {
        let mut file = self.file.folder.fs.open_to_read(path).map_err(Error::io("open", path))?;
        let header = file.read_at(0, HEADER_BYTES).map_err(Error::io("read", path))?;
        FileKind::Chunk.check_header(&header, path)?;
        Ok(file)
    }
}

impl Drop for ChunkFile {
    fn drop(&mut self) {
        if let Some(id) = self.id.filter(|_| *self.state.get_mut() != State::Committed) {
            self.folder.remove_chunk(id);
        }
    }
}

impl fmt::Debug for Chunk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Chunk")
            .field("id", &self.id)
            .field("rows", &self.rows)
            .finish_non_exhaustive()
    }
}

/// Empty if the extent is out of bounds, which readers then report as truncation.
fn slice<'a>(bytes: &'a [u8], extent: &Extent) -> &'a [u8] {
    let range = extent.range();
    bytes.get(range.start as usize..range.end as usize).unwrap_or_default()
}

/// Encodes `data` if it is `rows` values that the column can hold.
fn encode(
    def: &ColumnDef,
    data: &ColumnData,
    rows: usize,
    preference: Option<Preference>,
) -> Result<(EncodedColumn, ColumnStats), Misfit> {
    let column_type = def.column_type;
    if u32::try_from(rows).is_err() {
        return Err(Misfit::TooManyRows);
    }
    for found in [data.len(), data.validity.as_ref().map_or(rows, |v| v.len())] {
        if found != rows {
            return Err(Misfit::Rows { expected: rows, found });
        }
    }
    if matches!(data.values, Values::Bytes(_)) != column_type.is_bytes() {
        return Err(Misfit::Kind { column_type });
    }
    if matches!(&data.values, Values::Bytes(strings) if !strings.is_well_formed()) {
        return Err(Misfit::Offsets);
    }
    let (encoded, stats) = EncodedColumn::encode_as(data, preference);
    if stats.null_count > 0 && !def.nullable {
        return Err(Misfit::Null);
    }
    if let Some(((min, max), allowed)) = stats.range.zip(column_type.integer_range())
        && let Some(value) = [min, max].into_iter().find(|end| !allowed.contains(end))
    {
        return Err(Misfit::OutOfRange { column_type, value });
    }
    Ok((encoded, stats))
}
