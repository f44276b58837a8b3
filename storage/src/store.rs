//! An open database: the way in for all reading and writing.
//!
//! Invariant: a snapshot is published only after its commit is durable, and a commit is logged
//! only after its chunks, and their names, are. Commits take turns; readers never wait for the disk
//! on their account.

use std::collections::HashSet;
use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use crate::catalog::log::Log;
use crate::catalog::record::{Catalog, Record};
use crate::chunk::State;
use crate::folder::{self, Folder};
use crate::{
    Change, Chunk, ColumnData, ColumnDef, ColumnId, DiskFs, Error, Fs, Snapshot, StoredColumn,
};

pub struct Store {
    folder: Arc<Folder>,
    writer: Mutex<Writer>,
    published: RwLock<Arc<Snapshot>>,
}

struct Writer {
    log: Log,
    catalog: Catalog,
}

impl Store {
    /// Opens the database in `folder`, creating it if the folder is missing or empty, and
    /// recovering it if its last process crashed. It stays locked until the store is dropped.
    pub fn open(folder: &Path) -> Result<Self, Error> {
        let absolute = std::path::absolute(folder).map_err(Error::io("open", folder))?;
        Self::open_with(Arc::new(DiskFs), &absolute)
    }

    pub fn open_with(fs: Arc<dyn Fs>, folder: &Path) -> Result<Self, Error> {
        let (folder, has_catalog) = Folder::claim(fs, folder)?;
        let folder = Arc::new(folder);
        let (log, catalog) = match has_catalog {
            true => Log::recover(&folder)?,
            false => Log::create(&folder)?,
        };
        folder.create_subfolders()?;
        Chunk::reserve_ids_through(catalog.last_chunk_id());
        let chunks = catalog.snapshot.tables().flat_map(|table| table.chunks());
        let with_files = chunks.filter(|chunk| chunk.has_file());
        folder.sweep(&with_files.map(|chunk| chunk.id).collect())?;
        Ok(Self {
            folder,
            published: RwLock::new(catalog.snapshot.clone()),
            writer: Mutex::new(Writer { log, catalog }),
        })
    }

    pub fn folder(&self) -> &Path {
        &self.folder.path
    }

    /// For spool files. Storage creates it and never touches what is in it.
    pub fn temp_folder(&self) -> PathBuf {
        self.folder.path.join(folder::TEMP)
    }

    /// For message logs. Storage creates it and never touches what is in it.
    pub fn logs_folder(&self) -> PathBuf {
        self.folder.path.join(folder::LOGS)
    }

    /// The newest commit.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.published.read().clone()
    }

    /// Encodes, compresses, writes and syncs a chunk for a later commit; dropping it before then
    /// removes it. It takes no lock, so many threads can write at once.
    pub fn write_chunk(
        &self,
        columns: &[ColumnDef],
        data: &[ColumnData],
    ) -> Result<Arc<Chunk>, Error> {
        Chunk::write(&self.folder, columns, data).map(Arc::new)
    }

    /// Reads one column's bytes, and leaves the work of [`StoredColumn::decompress`] for later.
    pub fn read_pages(&self, chunk: &Chunk, column: ColumnId) -> Result<StoredColumn, Error> {
        chunk.read_pages(column)
    }

    /// Reads some rows of one column, from only the pages that hold them, and says how many bytes
    /// that took. If `rows` ascend, no page is read twice.
    pub fn read_rows(
        &self,
        chunk: &Chunk,
        column: ColumnId,
        rows: &[u32],
    ) -> Result<(ColumnData, u64), Error> {
        chunk.read_rows(column, rows)
    }

    /// What [`EncodedColumn::dictionary`](crate::EncodedColumn::dictionary) would give, without
    /// reading the rows.
    pub fn read_dictionary(
        &self,
        chunk: &Chunk,
        column: ColumnId,
    ) -> Result<Option<crate::ByteStrings>, Error> {
        chunk.read_part(column, |footer, pages| footer.encoding.read_dictionary(pages))
    }

    /// Makes all of `changes` durable, or none. A chunk can be committed once.
    pub fn commit(&self, changes: Vec<Change>) -> Result<Arc<Snapshot>, Error> {
        let chunks = changes.iter().flat_map(Change::chunks);
        let chunks: Vec<_> = chunks.filter(|chunk| chunk.rows > 0).cloned().collect();
        if chunks.iter().any(|chunk| chunk.has_file()) {
            self.folder.sync_chunk_names()?;
        }

        let mut writer = self.writer.lock();
        let Writer { log, catalog } = &mut *writer;
        let mut seen = HashSet::new();
        for chunk in &chunks {
            if !chunk.can_commit_to(&self.folder) || !seen.insert(chunk.id) {
                return Err(Error::ChunkTaken { chunk: chunk.id });
            }
        }
        let prepared = catalog.prepare(changes)?;
        let logged = log.append(&prepared.record, catalog);
        // A commit in doubt may be recovered, and would need its files.
        if matches!(logged, Ok(()) | Err(Error::CommitInDoubt { .. })) {
            chunks.iter().for_each(|chunk| chunk.set_state(State::Committed));
        }
        logged?;

        for chunk in prepared.dropped.iter().flat_map(|table| table.chunks()) {
            chunk.set_state(State::Dropped);
        }
        *catalog = prepared.catalog;
        let snapshot = catalog.snapshot.clone();
        *self.published.write() = snapshot.clone();
        log.checkpoint_if_due(catalog);
        // Dropped tables' files go with `prepared`, and other commits need not wait for that.
        drop(writer);
        Ok(snapshot)
    }

    /// Ids, from 1 up, that no other call on this database has returned or will. It costs a sync,
    /// so take many at once.
    pub fn reserve_statement_ids(&self, count: u64) -> Result<Range<u64>, Error> {
        let Writer { log, catalog } = &mut *self.writer.lock();
        let start = catalog.counters.statement.saturating_add(1);
        let end = start.checked_add(count);
        let end = end.ok_or(Error::StatementIdsExhausted { count })?;
        log.append(&Record::StatementIds { last: end - 1 }, catalog)?;
        catalog.counters.statement = end - 1;
        log.checkpoint_if_due(catalog);
        Ok(start..end)
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.folder.unlock();
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").field("folder", &self.folder.path).finish_non_exhaustive()
    }
}
