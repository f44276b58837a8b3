//! The host's cache of decompressed, still encoded columns, shared by all statements.
//!
//! A chunk id always names the same rows, so an entry is never stale; entries of dropped tables
//! simply age out.

use std::sync::Arc;

use hashbrown::HashMap;
use parking_lot::Mutex;
use penstock_storage::{
    Chunk, ChunkId, ColumnData, ColumnId, EncodedColumn, Store, Table, TableId,
};

use super::ColumnDictionary;
use crate::Result;
use crate::monitor::Counters;

pub struct TableCache {
    store: Arc<Store>,
    columns: Mutex<Columns>,
    /// The newest dictionary of each column, with the table version that it is for.
    dictionaries: Mutex<HashMap<(TableId, ColumnId), VersionedDictionary>>,
}

type VersionedDictionary = (u64, Option<Arc<ColumnDictionary>>);

#[derive(Default)]
struct Columns {
    entries: HashMap<(ChunkId, ColumnId), Entry>,
    size_bytes: u64,
    budget_bytes: u64,
    clock: u64,
}

#[derive(Default)]
struct Entry {
    /// Locked while it loads, so that workers who want one column read it once.
    slot: Arc<Mutex<Option<Arc<EncodedColumn>>>>,
    size_bytes: u64,
    used_at: u64,
    /// What fetching single rows has read so far.
    fetched_bytes: u64,
}

/// What an entry costs besides its column, so that empty ones are evicted too.
const ENTRY_BYTES: u64 = 256;

/// The answer to [`TableCache::fetch`].
pub enum Fetched {
    /// The whole column, to pick the rows from.
    Column(Arc<EncodedColumn>),
    /// Just the rows that were asked for.
    Rows(ColumnData),
}

impl TableCache {
    pub fn new(store: Arc<Store>, budget_bytes: u64) -> TableCache {
        let columns = Mutex::new(Columns { budget_bytes, ..Columns::default() });
        TableCache { store, columns, dictionaries: Mutex::default() }
    }

    pub fn set_budget(&self, budget_bytes: u64) {
        let mut columns = self.columns.lock();
        columns.budget_bytes = budget_bytes;
        columns.evict();
    }

    pub fn store(&self) -> &Arc<Store> {
        &self.store
    }

    /// One column of one chunk. Disk bytes and time go to `read`, the time to decompress goes
    /// to `decompress`, and `read` notes a hit. The caller counts the rows.
    pub fn column(
        &self,
        chunk: &Chunk,
        column: ColumnId,
        read: &Counters,
        decompress: &Counters,
    ) -> Result<Arc<EncodedColumn>> {
        let key = (chunk.id, column);
        let slot = self.columns.lock().touch(key).slot.clone();
        let mut slot = slot.lock();
        if let Some(cached) = &*slot {
            read.note("cached");
            return Ok(cached.clone());
        }
        let stored = read.timed(|| self.store.read_pages(chunk, column))?;
        read.add_read(stored.size_bytes() as u64);
        let loaded = Arc::new(decompress.timed(|| stored.decompress())?);
        *slot = Some(loaded.clone());
        self.columns.lock().grow(key, loaded.size_bytes() as u64);
        Ok(loaded)
    }

    /// Some `rows` of a column, ascending. Reads only their pages until that has cost as much
    /// as reading the column whole, which from then on is cached.
    pub fn fetch(
        &self,
        chunk: &Chunk,
        column: ColumnId,
        rows: &[u32],
        counters: &Counters,
    ) -> Result<Fetched> {
        let key = (chunk.id, column);
        let by_pages = {
            let mut columns = self.columns.lock();
            let entry = columns.touch(key);
            entry.size_bytes == 0 && entry.fetched_bytes < chunk.stored_bytes(column) / 2
        };
        if !by_pages {
            // The caller times the whole gather.
            let reads = Counters::default();
            let whole = self.column(chunk, column, &reads, &reads)?;
            counters.add_read(reads.read().read_bytes);
            return Ok(Fetched::Column(whole));
        }
        let (data, read_bytes) = self.store.read_rows(chunk, column, rows)?;
        counters.add_read(read_bytes);
        self.columns.lock().touch(key).fetched_bytes += read_bytes.max(1);
        Ok(Fetched::Rows(data))
    }

    /// The union of a text column's chunk dictionaries, if every chunk has one and it is small
    /// enough. Always present for a column that a plan scans as codes.
    pub fn dictionary(
        &self,
        table: &Table,
        column: ColumnId,
    ) -> Result<Option<Arc<ColumnDictionary>>> {
        let key = (table.id, column);
        if let Some((version, known)) = self.dictionaries.lock().get(&key)
            && *version == table.version()
        {
            return Ok(known.clone());
        }
        let built = ColumnDictionary::build(&self.store, table, column)?.map(Arc::new);
        self.dictionaries.lock().insert(key, (table.version(), built.clone()));
        Ok(built)
    }

    /// Frees what is cached of a table that was dropped.
    pub fn forget(&self, table: &Table) {
        self.dictionaries.lock().retain(|(owner, _), _| *owner != table.id);
        let mut columns = self.columns.lock();
        for chunk in table.chunks() {
            table.columns.iter().for_each(|column| columns.remove((chunk.id, column.id)));
        }
    }
}

impl Columns {
    fn touch(&mut self, key: (ChunkId, ColumnId)) -> &mut Entry {
        self.clock += 1;
        let entry = self.entries.entry(key).or_insert_with(|| {
            self.size_bytes += ENTRY_BYTES;
            Entry::default()
        });
        entry.used_at = self.clock;
        entry
    }

    fn remove(&mut self, key: (ChunkId, ColumnId)) {
        if let Some(entry) = self.entries.remove(&key) {
            self.size_bytes -= entry.size_bytes + ENTRY_BYTES;
        }
    }

    fn grow(&mut self, key: (ChunkId, ColumnId), size_bytes: u64) {
        self.touch(key).size_bytes += size_bytes;
        self.size_bytes += size_bytes;
        self.evict();
    }

    fn evict(&mut self) {
        let budget_bytes = self.budget_bytes;
        if self.size_bytes <= budget_bytes {
            return;
        }
        // Evicting an eighth at once spreads the cost of the sort over many loads.
        let mut by_age: Vec<_> =
            self.entries.iter().map(|(key, entry)| (entry.used_at, *key)).collect();
        by_age.sort_unstable();
        for (_, oldest) in by_age {
            if self.size_bytes <= budget_bytes - budget_bytes / 8 {
                break;
            }
            self.remove(oldest);
        }
    }
}
