//! Writing a producer's rows as chunks, on all cores. Nothing is visible until they are committed.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::{DataType, Int64Type};
use futures::TryStreamExt;
use penstock_storage::{
    Change, Chunk, ColumnData, ColumnDef, ColumnId, MAX_CHUNK_BYTES, MAX_COLUMN_BYTES, Shape,
    TableId, Values,
};
use tokio::task::{JoinHandle, JoinSet};

use super::{Firsts, Options, Removal, arrays};
use crate::exec::{self, BatchStream, Producer, Statement, carrier};
use crate::plan::{Field, types};
use crate::{Error, Result};

/// Where rows go, and where each column's values come from.
#[derive(Clone)]
pub struct Destination {
    pub shape: Shape,
    pub options: Options,
    /// For each column, its position in the producer's batches and what the plan knows of it. With
    /// a `removal`, the row id follows, and with `firsts`, the numbers of the keys.
    pub sources: Vec<(usize, Field)>,
    /// False if rows are only removed.
    pub adds: bool,
    pub removal: Option<Arc<Removal>>,
    pub firsts: Option<Arc<Firsts>>,
    pub identities: Vec<Identity>,
}

/// A column that gets the next of its numbers in place of a NULL.
#[derive(Clone)]
pub struct Identity {
    pub column: ColumnId,
    pub start: i64,
    pub step: i64,
    pub count: Arc<AtomicU64>,
}

impl Destination {
    pub fn new(shape: &Shape) -> Result<Destination> {
        let (options, sources, identities) = (Options::of(shape)?, Vec::new(), Vec::new());
        Ok(Destination {
            shape: shape.clone(),
            options,
            sources,
            adds: true,
            removal: None,
            firsts: None,
            identities,
        })
    }

    /// The values to store of a batch. There are none if no row is added.
    fn columns(&self, mut batch: RecordBatch) -> Result<Vec<ArrayRef>> {
        if let (Some(removal), Some((row_id, _))) = (&self.removal, self.sources.last()) {
            batch = filter_record_batch(&batch, &removal.mark(batch.column(*row_id))?)?;
        }
        if let Some(firsts) = &self.firsts {
            let keys = self.sources[self.shape.columns.len()..].iter();
            let keys: Vec<_> = keys.map(|(position, _)| batch.column(*position)).collect();
            batch = filter_record_batch(&batch, &firsts.admit(&keys)?)?;
        }
        let column = |(column, (position, field)): (&ColumnDef, &(usize, Field))| {
            let mut array = batch.column(*position).clone();
            if let Some(identity) = self.identities.iter().find(|it| it.column == column.id) {
                array = identity.fill(&array, &field.data_type)?;
            }
            if let Some(unsigned) = self.options.column(column.id).unsigned
                && carrier::range(&array).is_some_and(|found| !unsigned.limit().covers(found))
            {
                return Err(unsigned.overflow());
            }
            if !column.nullable && array.null_count() > 0 {
                let table = self.shape.name.clone();
                return Err(Error::NullNotAllowed { table, column: column.name.clone() });
            }
            if field.facts.dictionary.is_some() {
                carrier::present(&array, field)
            } else {
                Ok(array)
            }
        };
        self.shape.columns.iter().zip(&self.sources).filter(|_| self.adds).map(column).collect()
    }
}

impl Identity {
    /// What keeps the numbers that have been handed out from coming again.
    pub fn change(&self, table: TableId) -> Change {
        Change::Count {
            table,
            column: self.column,
            count: self.count.load(Relaxed),
            restarts: false,
        }
    }

    fn fill(&self, given: &ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
        let given = carrier::to_sql(given, &DataType::Int64)?;
        let mut turns = self.count.fetch_add(given.null_count() as u64, Relaxed)..;
        let mut next = || {
            let number = i128::from(self.start) + i128::from(self.step) * i128::from(turns.next()?);
            types::limit(data_type)?.contains(number).then_some(number as i64)
        };
        let filled: Option<Vec<i64>> =
            given.as_primitive::<Int64Type>().iter().map(|own| own.or_else(&mut next)).collect();
        Ok(Arc::new(Int64Array::from(filled.ok_or_else(|| Error::overflow(data_type))?)))
    }
}

/// The chunks, partition after partition, so that rows that came in order stay in order.
pub async fn write_chunks(
    producer: Arc<dyn Producer>,
    destination: Destination,
    statement: &Arc<Statement>,
) -> Result<Vec<Arc<Chunk>>> {
    let destination = Arc::new(destination);
    let value_bytes = |(_, field): &(usize, Field)| field.data_type.primitive_width().unwrap_or(32);
    let row_bytes: usize = destination.sources.iter().map(value_bytes).sum();
    let chunk_bytes = MAX_CHUNK_BYTES.min(row_bytes * statement.settings.chunk_rows);
    let at_once = statement.memory.chunks_at_once(chunk_bytes as u64);
    // Each stream fills one chunk while another is written.
    let streams: Vec<BatchStream> = match producer.partitions() {
        partitions if 2 * partitions > at_once => vec![exec::merged(producer)],
        partitions => (0..partitions).map(|partition| producer.clone().stream(partition)).collect(),
    };
    let max_writing = (statement.threads.min(at_once) / streams.len().max(1)).max(1);
    let mut workers = JoinSet::new();
    for (partition, batches) in streams.into_iter().enumerate() {
        let writer = Writer {
            open: Vec::new(),
            writing: VecDeque::new(),
            max_writing,
            written: Vec::new(),
            destination: destination.clone(),
            statement: statement.clone(),
        };
        workers.spawn(async move { writer.run(batches).await.map(|chunks| (partition, chunks)) });
    }
    let mut parts = Vec::new();
    while let Some(part) = workers.join_next().await {
        parts.push(part??);
    }
    parts.sort_unstable_by_key(|(partition, _)| *partition);
    Ok(parts.into_iter().flat_map(|(_, chunks)| chunks).collect())
}

struct Writer {
    /// The columns of the chunk being filled; empty if none is.
    open: Vec<ColumnData>,
    /// Closed chunks are encoded by other tasks while this one reads on.
    writing: VecDeque<JoinHandle<Result<Arc<Chunk>>>>,
    max_writing: usize,
    written: Vec<Arc<Chunk>>,
    destination: Arc<Destination>,
    statement: Arc<Statement>,
}

impl Writer {
    async fn run(mut self, mut batches: BatchStream) -> Result<Vec<Arc<Chunk>>> {
        let counters = self.statement.nodes.sink().clone();
        while let Some(batch) = batches.try_next().await? {
            // Deleted rows reach no chunk, where the others are counted.
            if !self.destination.adds {
                counters.emit(batch.num_rows() as u64, 1);
            }
            let columns = counters.timed(|| self.destination.columns(batch))?;
            let mut first = 0;
            while first < columns.first().map_or(0, |column| column.len()) {
                self.statement.cancellation.check()?;
                let (taken, is_full) = counters.timed(|| self.fill(&columns, first))?;
                first += taken;
                if is_full {
                    self.close(self.max_writing).await?;
                }
            }
        }
        self.close(0).await?;
        Ok(self.written)
    }

    /// Appends as many rows from `first` on as fit. Returns how many, and whether that is all
    /// that the chunk will take.
    fn fill(&mut self, columns: &[ArrayRef], first: usize) -> Result<(usize, bool)> {
        if self.open.is_empty() {
            self.open = columns.iter().map(|column| arrays::empty(column.data_type())).collect();
        }
        let (held, max_rows) = (self.open[0].len(), self.statement.settings.chunk_rows);
        let offered = (columns[0].len() - first).min(max_rows - held);
        let fits = |rows: usize| {
            let sizes = self
                .open
                .iter()
                .zip(columns)
                .map(|(open, column)| size_after(open, &column.slice(first, rows)));
            let (widest, total) =
                sizes.fold((0, 0), |(widest, total), size| (size.max(widest), total + size));
            widest <= MAX_COLUMN_BYTES && total <= MAX_CHUNK_BYTES
        };
        let halved = std::iter::successors(Some(offered), |rows| (*rows > 1).then_some(rows / 2));
        // A single row that is too large has a chunk to itself.
        let taken = halved.into_iter().find(|rows| fits(*rows)).unwrap_or(usize::from(held == 0));
        for (open, column) in self.open.iter_mut().zip(columns) {
            arrays::append(open, &column.slice(first, taken))?;
        }
        Ok((taken, taken < offered || held + taken == max_rows))
    }

    /// Starts writing the open chunk, and waits until no more than `in_flight` are being written.
    async fn close(&mut self, in_flight: usize) -> Result<()> {
        let data = std::mem::take(&mut self.open);
        if !data.is_empty() {
            let (destination, statement) = (self.destination.clone(), self.statement.clone());
            self.writing.push_back(tokio::task::spawn_blocking(move || {
                let (columns, counters) = (&destination.shape.columns, statement.nodes.sink());
                let chunk = counters.timed(|| {
                    statement
                        .tables
                        .store()
                        .write_chunk_as(columns, &data, &|id| destination.options.layout(id))
                })?;
                counters.emit(chunk.rows.into(), 1);
                counters
                    .add_written(columns.iter().map(|column| chunk.stored_bytes(column.id)).sum());
                Ok(chunk)
            }));
        }
        while self.writing.len() > in_flight
            && let Some(oldest) = self.writing.pop_front()
        {
            self.written.push(oldest.await??);
        }
        Ok(())
    }
}

/// The plain size of a column with `more` appended.
fn size_after(open: &ColumnData, more: &ArrayRef) -> usize {
    let rows = open.len() + more.len();
    match &open.values {
        Values::I32(_) => rows * 4,
        Values::I64(_) => rows * 8,
        Values::I128(_) => rows * 16,
        Values::Bytes(held) if types::is_text(more.data_type()) => {
            rows * 4 + held.bytes.len() + more.as_string_view().total_bytes_len()
        }
        Values::Bytes(held) => {
            rows * 4 + held.bytes.len() + more.as_binary_view().total_bytes_len()
        }
    }
}
