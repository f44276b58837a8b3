//! The host's cache of decompressed, still encoded columns, shared by all statements.
//!
//! A chunk id always names the same rows, so an entry is never stale. It has the memory that
//! statements leave it.

use std::sync::{Arc, Weak};

use hashbrown::{HashMap, HashSet};
use parking_lot::Mutex;
use penstock_storage::{
    Chunk, ChunkId, ColumnData, ColumnId, EncodedColumn, Store, Table, TableId,
};

use super::{ChunkOrder, ColumnDictionary};
use crate::Result;
use crate::memory::Residents;
use crate::monitor::Counters;

pub struct TableCache {
    store: Arc<Store>,
    columns: Mutex<Columns>,
    /// The newest dictionary of each column, with the table version that it is for.
    dictionaries: Mutex<HashMap<(TableId, ColumnId), VersionedDictionary>>,
    orders: Mutex<HashMap<ChunkId, KnownOrder>>,
}

/// With the columns that it is for, and their contents.
type KnownOrder = (Vec<Key>, Option<Arc<ChunkOrder>>);

type VersionedDictionary = (u64, Option<Arc<ColumnDictionary>>);

type Key = (ChunkId, ColumnId);

#[derive(Default)]
struct Columns {
    entries: HashMap<Key, Entry>,
    residents: Residents<Key, Arc<EncodedColumn>>,
    budget_bytes: u64,
}

#[derive(Default)]
struct Entry {
    /// The column, for as long as the cache or any reader holds it. Locked while it loads, so that
    /// workers who want one column read it once.
    slot: Arc<Mutex<Weak<EncodedColumn>>>,
    /// What fetching single rows has read since it was last read whole.
    fetched_bytes: u64,
}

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
        TableCache { store, columns, dictionaries: Mutex::default(), orders: Mutex::default() }
    }

    pub fn set_budget(&self, budget_bytes: u64) {
        let mut columns = self.columns.lock();
        columns.budget_bytes = budget_bytes;
        columns.residents.shrink_to(budget_bytes);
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
        // Deleted rows and added columns are in memory already, and differ between snapshots.
        if chunk.contents(column) != chunk.id {
            return Ok(Arc::new(
                decompress.timed(|| self.store.read_pages(chunk, column)?.decompress())?,
            ));
        }
        let key = (chunk.id, column);
        let slot = self.columns.lock().entries.entry(key).or_default().slot.clone();
        let mut slot = slot.lock();
        if let Some(held) = slot.upgrade() {
            // Sharing another reader's column is not a second use of it.
            let residents = &mut self.columns.lock().residents;
            if residents.contains(&key) {
                residents.touch(&key);
                read.note("cached");
            }
            return Ok(held);
        }
        let stored = read.timed(|| self.store.read_pages(chunk, column))?;
        read.add_read(stored.size_bytes() as u64);
        let loaded = Arc::new(decompress.timed(|| stored.decompress())?);
        *slot = Arc::downgrade(&loaded);
        let Columns { entries, residents, budget_bytes } = &mut *self.columns.lock();
        entries.entry(key).or_default().fetched_bytes = 0;
        residents.touch(&key);
        residents.offer(key, loaded.clone(), loaded.size_bytes() as u64, *budget_bytes);
        Ok(loaded)
    }

    /// Some `rows` of a column, ascending. Reads only their pages until that has cost as much
    /// as reading the column whole.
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
            !columns.residents.contains(&key)
                && columns.entries.entry(key).or_default().fetched_bytes
                    < chunk.stored_bytes(column) / 2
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
        self.columns.lock().entries.entry(key).or_default().fetched_bytes += read_bytes.max(1);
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
            && *version == table.stamp()
        {
            return Ok(known.clone());
        }
        let built = ColumnDictionary::build(&self.store, table, column)?.map(Arc::new);
        self.dictionaries.lock().insert(key, (table.stamp(), built.clone()));
        Ok(built)
    }

    /// `None` if the chunk's rows do not ascend in the first of `columns`.
    pub fn order(&self, chunk: &Chunk, columns: &[ColumnId]) -> Result<Option<Arc<ChunkOrder>>> {
        let keys: Vec<Key> = columns.iter().map(|&id| (chunk.contents(id), id)).collect();
        if let Some((_, known)) = self.orders.lock().get(&chunk.id).filter(|it| it.0 == keys) {
            return Ok(known.clone());
        }
        let unbooked = Counters::default();
        let loaded = columns.iter().map(|&id| self.column(chunk, id, &unbooked, &unbooked));
        let order = ChunkOrder::of(&loaded.collect::<Result<Vec<_>>>()?).map(Arc::new);
        self.orders.lock().insert(chunk.id, (keys, order.clone()));
        Ok(order)
    }

    /// Frees a table's dictionaries, and what is cached of chunks that have left it.
    pub fn forget(&self, table: TableId, chunks: &HashSet<ChunkId>) {
        self.dictionaries.lock().retain(|(owner, _), _| *owner != table);
        if chunks.is_empty() {
            return;
        }
        self.orders.lock().retain(|chunk, _| !chunks.contains(chunk));
        let mut columns = self.columns.lock();
        columns.entries.retain(|(chunk, _), _| !chunks.contains(chunk));
        columns.residents.forget(|(chunk, _)| chunks.contains(chunk));
    }
}
