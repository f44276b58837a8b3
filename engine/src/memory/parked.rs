//! Batches that wait for later, in memory while there is room and otherwise on disk.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, GenericByteViewArray, RecordBatch};
use datafusion::arrow::datatypes::{ByteViewType, DataType};
use futures::StreamExt;
use parking_lot::Mutex;

use super::Allowance;
use super::spool::Block;
use crate::Result;
use crate::exec::{self, BatchStream, Producer};
use crate::monitor::Counters;

/// Clones share the batch, and the last one frees it.
#[derive(Clone)]
pub struct Parked(Arc<Slot>);

pub(super) struct Slot {
    place: Mutex<Place>,
    rows: usize,
    size_bytes: u64,
    allowance: Arc<Allowance>,
    /// Of the node whose `write` and `read` show it.
    counters: Arc<Counters>,
}

#[derive(Clone)]
enum Place {
    Memory(RecordBatch),
    Disk(Block),
}

impl Parked {
    pub fn new(
        batch: &RecordBatch,
        allowance: &Arc<Allowance>,
        counters: &Arc<Counters>,
    ) -> Result<Parked> {
        let batch = compacted(batch)?;
        let slot = Arc::new(Slot {
            rows: batch.num_rows(),
            size_bytes: batch.columns().iter().map(size_bytes).sum(),
            place: Mutex::new(Place::Memory(batch)),
            allowance: allowance.clone(),
            counters: counters.clone(),
        });
        counters.hold(0, slot.size_bytes);
        allowance.park(&slot, slot.size_bytes)?;
        Ok(Parked(slot))
    }

    pub fn rows(&self) -> usize {
        self.0.rows
    }

    /// In memory.
    pub fn size_bytes(&self) -> u64 {
        self.0.size_bytes
    }

    /// A batch that was spooled stays so, and is read again each time.
    pub fn load(&self) -> Result<RecordBatch> {
        let place = self.0.place.lock().clone();
        match place {
            Place::Memory(batch) => Ok(batch),
            Place::Disk(block) => {
                self.0.counters.add_read(block.stored_bytes as u64);
                block.read()
            }
        }
    }
}

impl Slot {
    pub fn spool(&self) -> Result<()> {
        let Place::Memory(batch) = self.place.lock().clone() else { return Ok(()) };
        let block = self.allowance.spool.write(&batch, self.size_bytes)?;
        self.counters.add_written(block.stored_bytes as u64);
        *self.place.lock() = Place::Disk(block);
        self.counters.hold(self.size_bytes, 0);
        self.allowance.unpark(self.size_bytes);
        Ok(())
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if let Place::Memory(_) = self.place.get_mut() {
            self.counters.hold(self.size_bytes, 0);
            self.allowance.unpark(self.size_bytes);
        }
    }
}

/// Parked batches of one schema, in order.
#[derive(Clone, Default)]
pub struct Pile(pub Vec<Parked>);

impl Pile {
    pub fn rows(&self) -> u64 {
        self.0.iter().map(|parked| parked.rows() as u64).sum()
    }

    pub fn size_bytes(&self) -> u64 {
        self.0.iter().map(Parked::size_bytes).sum()
    }

    /// Lets go of each batch as it yields it.
    pub fn into_batches(self) -> impl Iterator<Item = Result<RecordBatch>> + Send {
        self.0.into_iter().map(|parked| parked.load())
    }

    /// One partition keeps the order. Several share the batches as they come for them.
    pub fn into_producer(self, partitions: usize) -> Arc<dyn Producer> {
        let partitions = partitions.min(self.0.len()).max(1);
        Arc::new(PileReader { partitions, rest: Mutex::new(self.0.into_iter()) })
    }
}

impl FromIterator<Pile> for Pile {
    fn from_iter<I: IntoIterator<Item = Pile>>(piles: I) -> Pile {
        Pile(piles.into_iter().flat_map(|pile| pile.0).collect())
    }
}

struct PileReader {
    partitions: usize,
    rest: Mutex<std::vec::IntoIter<Parked>>,
}

impl Producer for PileReader {
    fn partitions(&self) -> usize {
        self.partitions
    }

    fn stream(self: Arc<Self>, _: usize) -> BatchStream {
        let parked = std::iter::from_fn(move || self.rest.lock().next());
        exec::cooperative(parked.map(|parked| parked.load())).boxed()
    }
}

/// What an array holds, not counting the rest of any array that it is a slice of.
pub fn size_bytes(array: &ArrayRef) -> u64 {
    const VIEW_BYTES: usize = 16;
    let size_bytes = match array.data_type() {
        DataType::Utf8View => {
            VIEW_BYTES * array.len() + array.as_string_view().total_buffer_bytes_used()
        }
        DataType::BinaryView => {
            VIEW_BYTES * array.len() + array.as_binary_view().total_buffer_bytes_used()
        }
        other if let Some(width) = other.primitive_width() => width * array.len(),
        _ => array.to_data().get_slice_memory_size().unwrap_or(array.get_array_memory_size()),
    };
    size_bytes as u64
}

/// The same rows, fit to keep: see [`compact`].
pub fn compacted(batch: &RecordBatch) -> Result<RecordBatch> {
    let columns = batch.columns().iter().map(|array| compact(array).unwrap_or(array.clone()));
    exec::batch(batch.schema_ref(), columns.collect(), batch.num_rows())
}

/// A copy of a text array, if it holds on to many bytes of rows that it does not have.
pub fn compact(array: &ArrayRef) -> Option<ArrayRef> {
    fn views<T: ByteViewType>(array: &GenericByteViewArray<T>) -> Option<ArrayRef> {
        let (mut held_bytes, used_bytes) = (0, array.total_buffer_bytes_used());
        let is_wasteful = array.data_buffers().iter().any(|buffer| {
            held_bytes += buffer.capacity().max(buffer.len());
            held_bytes > used_bytes + used_bytes / 4
        });
        is_wasteful.then(|| Arc::new(array.gc()) as ArrayRef)
    }
    match array.data_type() {
        DataType::Utf8View => views(array.as_string_view()),
        DataType::BinaryView => views(array.as_binary_view()),
        _ => None,
    }
}
