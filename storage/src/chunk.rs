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
use crate::folder::Folder;
use crate::format::{FileKind, HEADER_BYTES};
use crate::page::{PageReader, PageWriter, Source};
use crate::{
    ChunkId, ColumnData, ColumnDef, ColumnId, ColumnStats, ColumnType, Damage, EncodedColumn,
    Error, FsFile, Misfit, StoredColumn, Values,
};

/// A writer closes a chunk once one column's plain values reach this size.
pub const MAX_COLUMN_BYTES: usize = 64 << 20;
/// A writer closes a chunk once all its plain values reach this size.
pub const MAX_CHUNK_BYTES: usize = 256 << 20;
/// Up to this size a chunk goes into the log, which saves a file and two syncs.
const MAX_INLINE_BYTES: usize = 16 << 10;

/// Shared by all databases, so that closing and reopening one cannot repeat an id.
static NEXT_ID: AtomicU64 = AtomicU64::new(1);

pub(crate) static NO_STATS: ColumnStats = ColumnStats::EMPTY;

pub struct Chunk {
    pub id: ChunkId,
    pub rows: u32,
    pub(crate) record: Arc<ChunkRecord>,
    folder: Arc<Folder>,
    state: Mutex<State>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum State {
    Uncommitted,
    /// The log names it, or may.
    Committed,
    /// Its table is durably gone.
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
    Log(Vec<u8>),
}

impl Chunk {
    /// Empty for a column that the chunk does not have.
    pub fn stats(&self, column: ColumnId) -> &ColumnStats {
        self.column(column).map_or(&NO_STATS, |column| &column.stats)
    }

    /// The column's size on disk.
    pub fn stored_bytes(&self, column: ColumnId) -> u64 {
        self.column(column).map_or(0, |column| column.extent.size_bytes())
    }

    pub(crate) fn write(
        folder: &Arc<Folder>,
        columns: &[ColumnDef],
        data: &[ColumnData],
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
            let (encoded, stats) = encode(def, data, rows)
                .map_err(|misfit| Error::BadColumn { column: def.name.clone(), misfit })?;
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
            id: ChunkId(NEXT_ID.fetch_add(1, Ordering::Relaxed)),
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
        Self {
            id: record.id,
            rows: record.rows,
            record,
            folder: folder.clone(),
            state: Mutex::new(state),
        }
    }

    /// Keeps new chunks' ids above those that a database has used.
    pub(crate) fn reserve_ids_through(last: ChunkId) {
        NEXT_ID.fetch_max(last.0.saturating_add(1), Ordering::Relaxed);
    }

    pub(crate) fn has_file(&self) -> bool {
        matches!(self.record.place, Place::File)
    }

    pub(crate) fn set_state(&self, state: State) {
        *self.state.lock() = state;
    }

    pub(crate) fn can_commit_to(&self, folder: &Arc<Folder>) -> bool {
        Arc::ptr_eq(&self.folder, folder) && *self.state.lock() == State::Uncommitted
    }

    /// Whether its rows can belong to a table with these columns.
    pub(crate) fn fits(&self, columns: &[ColumnDef]) -> bool {
        columns.len() == self.record.columns.len()
            && columns.iter().all(|def| {
                self.column(def.id).is_ok_and(|column| {
                    column.column_type == def.column_type
                        && (def.nullable || column.stats.null_count == 0)
                })
            })
    }

    pub(crate) fn read_pages(&self, column: ColumnId) -> Result<StoredColumn, Error> {
        let (extent, path) = (self.column(column)?.extent, self.path());
        let bytes = match &self.record.place {
            Place::Log(bytes) => slice(bytes, &extent).to_vec(),
            Place::File => self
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
        let (extent, path) = (self.column(column)?.extent, self.path());
        let source = match &self.record.place {
            Place::Log(bytes) => Source::Memory(slice(bytes, &extent)),
            Place::File => Source::File(self.open(&path)?),
        };
        let pages = &mut PageReader::new(source, &path, extent.range());
        read(Footer::read(pages, &extent)?, pages)
    }

    fn column(&self, column: ColumnId) -> Result<&ColumnRecord, Error> {
        let (chunk, columns) = (self.id, &self.record.columns);
        match columns.binary_search_by_key(&column, |column| column.id) {
            Ok(index) => Ok(&columns[index]),
            Err(_) => Err(Error::NoSuchColumn { chunk, column }),
        }
    }

    /// The file that holds its bytes.
    fn path(&self) -> PathBuf {
        match self.record.place {
            Place::File => self.folder.chunk_path(self.id),
            Place::Log(_) => self.folder.catalog_path(),
        }
    }

    /// Each read opens the file anew, since a table may have more chunks than a process has
    /// descriptors.
    fn open(&self, path: &Path) -> Result<Box<dyn FsFile>, Error> {
        let mut file = self.folder.fs.open_to_read(path).map_err(Error::io("open", path))?;
        let header = file.read_at(0, HEADER_BYTES).map_err(Error::io("read", path))?;
        FileKind::Chunk.check_header(&header, path)?;
        Ok(file)
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        if self.has_file() && *self.state.get_mut() != State::Committed {
            self.folder.remove_chunk(self.id);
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
    let (encoded, stats) = EncodedColumn::encode_with_stats(data);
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
