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
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::{Mutex, RwLock};

use crate::catalog::log::Log;
use crate::catalog::record::{Catalog, Edit, Prepared, Record};
use crate::chunk::State;
use crate::folder::{self, Folder};
use crate::overlay::RowSet;
use crate::{
    Change, Chunk, ChunkId, ColumnData, ColumnDef, ColumnId, DefinitionName, DiskFs, Error, Fs,
    Layout, Shape, Snapshot, StoredColumn, TEMPORARY_SCHEMA, Table, TableId, Transaction, backup,
};

pub struct Store {
    folder: Arc<Folder>,
    writer: Mutex<Writer>,
    published: RwLock<Arc<Snapshot>>,
    /// Also of the tables that were never committed.
    last_table: AtomicU64,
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

    pub fn exists(folder: &Path) -> bool {
        folder.join(folder::CATALOG).exists()
    }

    pub fn open_with(fs: Arc<dyn Fs>, folder: &Path) -> Result<Self, Error> {
        let (folder, has_catalog) = Folder::claim(fs, folder)?;
        let folder = Arc::new(folder);
        let (log, catalog) = match has_catalog {
            true => Log::recover(&folder)?,
            false => (Log::create(&folder, &Catalog::default())?, Catalog::default()),
        };
        folder.create_subfolders()?;
        Chunk::reserve_ids_through(ChunkId(catalog.counters.chunk));
        let chunks = catalog.snapshot.tables().flat_map(|table| table.chunks());
        let with_files = chunks.filter(|chunk| chunk.has_file());
        folder.sweep(&with_files.map(|chunk| chunk.id).collect())?;
        Ok(Self {
            folder,
            published: RwLock::new(catalog.snapshot.clone()),
            last_table: catalog.counters.table.into(),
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
        self.write_chunk_as(columns, data, &|_| Layout::default())
    }

    pub fn write_chunk_as(
        &self,
        columns: &[ColumnDef],
        data: &[ColumnData],
        layout: &dyn Fn(ColumnId) -> Layout,
    ) -> Result<Arc<Chunk>, Error> {
        Chunk::write(&self.folder, columns, data, layout).map(Arc::new)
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

    /// Starts from the newest commit, with the connection's `temporary` tables.
    pub fn begin(&self, temporary: &[Arc<Table>]) -> Result<Transaction, Error> {
        let base = self.snapshot();
        let mut view = base.clone();
        temporary.iter().try_for_each(|table| Arc::make_mut(&mut view).insert(table.clone()))?;
        Ok(Transaction { base, view, edits: Vec::new(), required: Vec::new() })
    }

    /// Adds all of `changes` to a transaction, or none.
    pub fn apply(&self, transaction: &mut Transaction, changes: Vec<Change>) -> Result<(), Error> {
        let mut view = Snapshot::clone(&transaction.view);
        let (mut lasting, mut required) = (Vec::new(), Vec::new());
        let is_temporary = |view: &Snapshot, edit: &Edit<_>| {
            edit.table()
                .and_then(|id| view.table_by_id(id))
                .is_some_and(|table| table.is_temporary())
        };
        for change in changes {
            if let Change::Require { name } = &change {
                view.definition(name).ok_or_else(|| Error::NoDefinition { name: name.clone() })?;
                required.push(name.clone());
            }
            for edit in self.settle(change, &view) {
                let was_temporary = is_temporary(&view, &edit);
                view.apply(edit.map(Arc::clone), view.version() + 1)?;
                lasting.extend((!was_temporary && !is_temporary(&view, &edit)).then_some(edit));
            }
        }
        transaction.view = Arc::new(view);
        transaction.edits.extend(lasting);
        transaction.required.extend(required);
        Ok(())
    }

    fn settle(&self, change: Change, view: &Snapshot) -> Vec<Edit<Arc<Chunk>>> {
        let filled =
            |chunks: Vec<Arc<Chunk>>| chunks.into_iter().filter(|chunk| chunk.rows > 0).collect();
        vec![match change {
            Change::CreateTable { shape, chunks } => {
                let table = self.new_table_id();
                let append = Edit::Append { table, chunks: filled(chunks) };
                return Edit::creating(table, &shape).into_iter().chain([append]).collect();
            }
            Change::DropTable { table } => Edit::DropTable { table },
            Change::Append { table, chunks } => Edit::Append { table, chunks: filled(chunks) },
            Change::Define { name, text, replaces } => {
                let is_replaced = replaces && view.definition(&name).is_some();
                let undefine = is_replaced.then(|| Edit::Undefine { name: name.clone() });
                return undefine.into_iter().chain([Edit::Define { name, text }]).collect();
            }
            Change::Undefine { name } => Edit::Undefine { name },
            Change::Require { .. } => return Vec::new(),
            Change::Redefine { table, shape } => {
                let revision = view.table_by_id(table).map_or(0, |old| old.revision) + 1;
                Edit::Redefine { table, shape: Shape { revision, ..shape } }
            }
            Change::Delete { table, rows } => Edit::Delete {
                table,
                rows: rows.iter().map(|(chunk, rows)| (*chunk, RowSet::of(rows))).collect(),
            },
            Change::Replace { table, old, chunks } => {
                let old = old.iter().map(|chunk| (chunk.id, chunk.deleted_rows())).collect();
                Edit::Replace { table, old, chunks: filled(chunks) }
            }
            Change::Summarize { table, summary } => {
                Edit::Summarize { table, churn: summary.churn, summary }
            }
            Change::Count { table, column, count, restarts } => {
                Edit::Count { table, column, count, restarts }
            }
        }]
    }

    fn new_table_id(&self) -> TableId {
        TableId(self.last_table.fetch_add(1, Relaxed) + 1)
    }

    /// `snapshot` with one more temporary table, which has these `chunks`.
    pub fn with_excerpt(
        &self,
        snapshot: &Snapshot,
        name: &str,
        shape: &Shape,
        chunks: Vec<Arc<Chunk>>,
    ) -> Result<Arc<Snapshot>, Error> {
        let shape =
            Shape { schema: TEMPORARY_SCHEMA.to_owned(), name: name.to_owned(), ..shape.clone() };
        let (mut excerpt, mut snapshot) =
            (Table::new(self.new_table_id(), shape, 0)?, snapshot.clone());
        excerpt.append(chunks, 0)?;
        snapshot.insert(Arc::new(excerpt))?;
        Ok(Arc::new(snapshot))
    }

    /// What committing the transaction now would make of the database.
    pub fn preview(&self, transaction: &Transaction) -> Result<Arc<Snapshot>, Error> {
        let newest = Catalog { snapshot: self.snapshot(), ..Catalog::default() };
        Ok(prepare(&newest, transaction)?.catalog.snapshot)
    }

    /// Copies the newest commit to a new or empty folder, which can then be opened as a database.
    /// Others may commit meanwhile. It stops with [`Error::Interrupted`] once it is not wanted.
    pub fn back_up(&self, folder: &Path, is_wanted: &dyn Fn() -> bool) -> Result<(), Error> {
        let catalog = self.writer.lock().catalog.clone();
        let folder = &std::path::absolute(folder).map_err(Error::io("open", folder))?;
        backup::copy(&catalog, self.folder.fs.clone(), folder, is_wanted)
    }

    /// A transaction of just these changes.
    pub fn commit(&self, changes: Vec<Change>) -> Result<Arc<Snapshot>, Error> {
        let mut transaction = self.begin(&[])?;
        self.apply(&mut transaction, changes)?;
        self.commit_transaction(&transaction)
    }

    /// Makes all of its changes durable, or none. A chunk can be committed once.
    pub fn commit_transaction(&self, transaction: &Transaction) -> Result<Arc<Snapshot>, Error> {
        let chunks: Vec<_> = transaction.edits.iter().flat_map(Edit::chunks).collect();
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
        let prepared = prepare(catalog, transaction)?;
        let logged = log.append(&prepared.record, catalog);
        // A commit in doubt may be recovered, and would need its files.
        if matches!(logged, Ok(()) | Err(Error::CommitInDoubt { .. })) {
            chunks.iter().for_each(|chunk| chunk.set_state(State::Committed));
        }
        logged?;

        prepared.dropped.iter().for_each(|chunk| chunk.set_state(State::Dropped));
        *catalog = prepared.catalog;
        let snapshot = catalog.snapshot.clone();
        *self.published.write() = snapshot.clone();
        log.checkpoint_if_due(catalog);
        // Dropped chunks' files go with `prepared`, and other commits need not wait for that.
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

fn prepare(catalog: &Catalog, transaction: &Transaction) -> Result<Prepared, Error> {
    let prepared = catalog.prepare(&transaction.edits)?;
    let is_lost = |name: &&DefinitionName| {
        prepared.catalog.snapshot.definition(name).is_none()
            && transaction.view.definition(name).is_some()
    };
    match transaction.required.iter().find(is_lost) {
        Some(name) => Err(Error::NoDefinition { name: name.clone() }),
        None => Ok(prepared),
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
