//! Hands out a stored table's rows, a batch at a time and still encoded.
//!
//! Each worker starts a chunk of its own, so that cold chunks are read and decompressed in
//! parallel. Once none is left, or memory is short, it joins a chunk that another has started.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use penstock_storage::{BLOCK_ROWS, ColumnId};

use super::data::{BATCH_ROWS, Batch, DecodeClock, Picks, StoredColumn, loops};
use super::pipeline::Read;
use crate::exec::Statement;
use crate::monitor::{Counters, Stage};
use crate::plan::{self, Field, Node, Scan, ScanSource, Var};
use crate::table::{self, ColumnDictionary, PlacedChunk};
use crate::{Error, Result};

/// Fewer rows than this do not repay starting another worker.
const ROWS_PER_WORKER: usize = 32 << 10;

pub struct TableScan {
    statement: Arc<Statement>,
    chunks: Vec<ScannedChunk>,
    columns: Vec<ScannedColumn>,
    /// The first chunk that no worker has started.
    next_chunk: AtomicUsize,
    /// The first clustering column, if it is read as integers.
    key: Option<(Var, ColumnId)>,
    /// How many chunks memory has room for at once.
    max_open_chunks: usize,
    pub read: Arc<Counters>,
    pub decompress: Arc<Counters>,
}

/// On a cache line of its own, since its worker writes to it at every batch.
#[repr(align(64))]
struct ScannedChunk {
    placed: PlacedChunk,
    rows: Range<usize>,
    /// Starts a block.
    next_row: AtomicUsize,
}

struct ScannedColumn {
    field: Field,
    source: ScanSource,
    dictionary: Option<Arc<ColumnDictionary>>,
}

impl TableScan {
    pub fn new(node: &Node, scan: &Scan, statement: &Arc<Statement>) -> Result<Arc<TableScan>> {
        let table = statement.table(&scan.table)?;
        let column = |(field, &source): (&Field, &ScanSource)| {
            let mut dictionary = None;
            if let ScanSource::Codes(column) = source {
                let found = statement.tables.dictionary(table, column)?;
                dictionary = Some(found.ok_or_else(|| Error::internal("a column has no codes"))?);
            }
            Ok(ScannedColumn { field: field.clone(), source, dictionary })
        };
        let whole = |placed: PlacedChunk| {
            let rows = 0..placed.chunk.rows as usize;
            (placed, rows)
        };
        let slices = match statement.stretch.as_ref().and_then(|it| it.slices.get(&node.id)) {
            Some(slices) => slices.clone(),
            None => table::scanned_chunks(table, &scan.chunks).into_iter().map(whole).collect(),
        };
        let stored = || {
            scan.sources.iter().filter_map(|source| match *source {
                ScanSource::Column(id) | ScanSource::Codes(id) => Some(id),
                ScanSource::RowId => None,
            })
        };
        let sizes = slices.iter().map(|(it, _)| table::loaded_bytes(&it.chunk, stored()));
        let max_open_chunks = statement.memory.chunks_at_once(sizes.max().unwrap_or(0));
        let key = table::Options::of(table)?.cluster_by.first().and_then(|&id| {
            let position =
                scan.sources.iter().position(|source| *source == ScanSource::Column(id))?;
            let field = &node.output[position];
            field.class().is_integer().then_some((field.var, id))
        });
        Ok(Arc::new(TableScan {
            key,
            statement: statement.clone(),
            chunks: slices.into_iter().map(ScannedChunk::new).collect(),
            columns: node.output.iter().zip(&scan.sources).map(column).collect::<Result<_>>()?,
            next_chunk: 0.into(),
            max_open_chunks,
            read: statement.nodes.counters(node.id, Stage::Read),
            decompress: statement.nodes.counters(node.id, Stage::Main),
        }))
    }

    /// Skips the chunks whose clustering key, if that is `var`, cannot lie in `wanted`. No worker has started.
    pub fn skip_unless(&self, var: Var, wanted: plan::Range) {
        let Some((_, column)) = self.key.filter(|(own, _)| *own == var) else { return };
        for chunk in &self.chunks {
            let range = chunk.placed.chunk.stats(column).range;
            if range.is_none_or(|(min, max)| max < wanted.min || min > wanted.max) {
                chunk.next_row.store(chunk.rows.end, Relaxed);
                self.read.note("skipped by a join");
            }
        }
    }

    /// How many workers it keeps busy, if each row leads to `fanout` rows of work.
    pub fn workers(&self, fanout: usize) -> usize {
        let rows: usize = self.chunks.iter().map(|chunk| chunk.rows.len()).sum();
        let batches = self.chunks.iter().map(|chunk| chunk.rows.len().div_ceil(BATCH_ROWS)).sum();
        let wanted = rows.saturating_mul(fanout).div_ceil(ROWS_PER_WORKER);
        wanted.min(batches).min(self.statement.threads).max(1)
    }

    fn claim_chunk(&self) -> Option<usize> {
        let rows_left =
            |chunk: &ScannedChunk| chunk.rows.end.saturating_sub(chunk.next_row.load(Relaxed));
        if self.max_open_chunks < self.statement.threads
            && let Some(oldest) = self.next_chunk.load(Relaxed).checked_sub(self.max_open_chunks)
            && self.chunks.get(oldest).is_some_and(|chunk| rows_left(chunk) > 0)
        {
            return Some(oldest);
        }
        while let fresh = self.next_chunk.fetch_add(1, Relaxed)
            && let Some(chunk) = self.chunks.get(fresh)
        {
            if rows_left(chunk) > 0 {
                return Some(fresh);
            }
        }
        let (most, index) = self.chunks.iter().map(rows_left).zip(0..).max()?;
        (most > 0).then_some(index)
    }
}

impl ScannedChunk {
    fn new((placed, rows): (PlacedChunk, Range<usize>)) -> ScannedChunk {
        ScannedChunk { placed, next_row: (rows.start / BLOCK_ROWS * BLOCK_ROWS).into(), rows }
    }
}

/// One worker's place in a scan.
pub struct ScanReader {
    scan: Arc<TableScan>,
    worker: usize,
    clock: Arc<DecodeClock>,
    chunk: Option<usize>,
    /// The chunk's data for each scanned column, or `None` for row ids.
    columns: Vec<Option<Arc<StoredColumn>>>,
}

impl ScanReader {
    pub fn new(scan: Arc<TableScan>, worker: usize, clock: Arc<DecodeClock>) -> ScanReader {
        ScanReader { columns: vec![None; scan.columns.len()], scan, worker, clock, chunk: None }
    }

    pub fn next(&mut self, rows: usize) -> Result<Option<Read>> {
        loop {
            if let Some(chunk) = self.chunk.map(|index| &self.scan.chunks[index]) {
                let first_row = chunk.next_row.fetch_add(rows, Relaxed);
                if first_row < chunk.rows.end {
                    let batch = self.batch(chunk, first_row, rows.min(chunk.rows.end - first_row));
                    return Ok(Some(Read {
                        batch,
                        starts_chunk: first_row.max(chunk.rows.start) == 0,
                    }));
                }
            }
            self.chunk = self.scan.claim_chunk();
            match self.chunk {
                Some(index) => self.load(index)?,
                None => return Ok(None),
            }
        }
    }

    fn batch(&self, chunk: &ScannedChunk, first_row: usize, rows: usize) -> Batch {
        let mut batch = Batch::new(rows);
        let first_id = chunk.placed.first_row + first_row as u64;
        for (ScannedColumn { field, .. }, stored) in self.scan.columns.iter().zip(&self.columns) {
            match stored {
                Some(stored) => batch.add_stored(field.var, stored.clone(), first_row),
                None => batch.add_row_ids(field.var, first_id, field.class()),
            }
        }
        match chunk.rows.start.saturating_sub(first_row) {
            0 => batch,
            before => batch.select(&Picks::new(loops::count_from(before as u32, rows - before))),
        }
    }

    fn load(&mut self, index: usize) -> Result<()> {
        let TableScan { statement, chunks, columns, read, decompress, .. } = &*self.scan;
        let ScannedChunk { placed: PlacedChunk { chunk, .. }, rows, .. } = &chunks[index];
        // No other stretch reads a chunk that this one has whole, and one key may fill any number.
        let keeper = statement.stretch.as_ref().filter(|_| rows.len() < chunk.rows as usize);
        self.columns.fill(None);
        // Workers that share a cold chunk start at different columns.
        let first = self.worker + statement.stretch.as_ref().map_or(0, |it| it.number);
        for position in (0..columns.len()).map(|turn| (first + turn) % columns.len()) {
            let ScannedColumn { field, source, dictionary } = &columns[position];
            let (ScanSource::Column(id) | ScanSource::Codes(id)) = *source else { continue };
            statement.cancellation.check()?;
            let encoded = statement.tables.column(chunk, id, read, decompress)?;
            keeper.iter().for_each(|it| it.loaded.lock().push(encoded.clone()));
            let mut stored = StoredColumn::new(encoded, field, self.clock.clone());
            if let Some(dictionary) = dictionary {
                stored = stored.with_codes(dictionary, chunk.id);
            }
            self.columns[position] = Some(Arc::new(stored));
        }
        Ok(())
    }
}
