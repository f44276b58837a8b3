//! Stored columns on the device.
//!
//! A table is cut into *segments*, and a *slab* is one column of one segment: the unit of
//! binding and eviction. A slab has room for its whole segment and is filled as scans ask for
//! its chunks, so a skipped chunk is never read.
//!
//! Invariant: a slab serves a scan only if it was laid out for the same chunks and dictionary.
//! A chunk never changes, so a slab grows as chunks are appended, and is never stale.

mod segment;
mod transcode;

use std::sync::Arc;

use hashbrown::{HashMap, HashSet};
use parking_lot::Mutex;
use penstock_shaders::layout::{BASE_WORDS, Heap, Slab};
use penstock_storage::{Chunk, ChunkId, ColumnId, Table, TableId};
use rayon::prelude::*;

pub use segment::Segment;

use super::Gpu;
use super::device::{Allocation, Command, Limits, Ticket};
use crate::Result;
use crate::exec::Statement;
use crate::memory::Residents;
use crate::monitor::Counters;
use crate::plan::Dictionary;
use crate::table::ColumnDictionary;

/// Small chunks are uploaded together, up to about this many blocks.
const UPLOAD_BLOCKS: u32 = 1024;

#[derive(Default)]
pub struct Columns {
    /// The segments of each table's newest scanned version.
    segments: Mutex<HashMap<Cut, (u64, Segments)>>,
    slabs: Mutex<Residents<Key, Arc<Entry>>>,
}

pub type Segments = Arc<[Arc<Segment>]>;

/// The segment's first chunk and its first row in that chunk, the column, and whether the slab
/// holds text rather than codes.
type Key = (ChunkId, u32, ColumnId, bool);

/// A table, and the text column that its segments were cut for.
type Cut = (TableId, Option<ColumnId>);

#[derive(Default)]
struct Entry {
    /// Locked while it is filled, so that statements who want one chunk upload it once.
    resident: Mutex<Option<Resident>>,
}

struct Resident {
    slab: Slab,
    /// The chunk of each extent that it has room for, and the contents that were uploaded for it.
    extents: Vec<(ChunkId, Option<ChunkId>)>,
    blocks: u32,
    heap_words: u32,
    dictionary: Option<Arc<Dictionary>>,
}

/// The slabs of one column that a scan is reading and will read next. They stay until it has moved
/// on, whether or not the cache keeps them, and count as one use however many kernels read them.
#[derive(Default)]
pub struct Held(Mutex<[Option<Keyed>; 2]>);

type Keyed = (Key, Arc<Entry>);

/// One column of a scan, and where its costs are booked.
pub struct ColumnScan<'a> {
    pub name: &'a str,
    pub column: ColumnId,
    /// For a column that is scanned as codes.
    pub dictionary: Option<&'a ColumnDictionary>,
    pub statement: &'a Statement,
    pub overdraft_bytes: u64,
    pub held: &'a Held,
    /// The kernels are still at the rows before these.
    pub is_ahead: bool,
    pub read: &'a Counters,
    pub decompress: &'a Counters,
    pub upload: &'a Counters,
}

/// An extent that a scan reads.
pub struct Wanted {
    /// Its place in its segment.
    pub index: usize,
    pub chunk: Arc<Chunk>,
}

fn key(segment: &Segment, column: ColumnId) -> Key {
    (segment.extents[0].chunk, segment.extents[0].first_row, column, segment.heap_words.is_some())
}

impl Columns {
    /// The segments of the column `text`, or else of all the others.
    pub fn segments(&self, table: &Table, text: Option<ColumnId>, limits: &Limits) -> Segments {
        let mut known = self.segments.lock();
        match known.get(&(table.id, text)) {
            Some((version, segments)) if *version == table.stamp() => segments.clone(),
            _ => {
                let segments: Segments = segment::cut(table, text, limits.batch_words()).into();
                known.insert((table.id, text), (table.stamp(), segments.clone()));
                segments
            }
        }
    }

    pub fn forget(&self, table: TableId, chunks: &HashSet<ChunkId>) {
        self.segments.lock().retain(|(id, _), _| *id != table);
        self.slabs.lock().forget(|(chunk, ..)| chunks.contains(chunk));
    }

    pub fn resident_bytes(&self) -> u64 {
        self.slabs.lock().size_bytes()
    }

    pub fn is_resident(&self, segments: &[Arc<Segment>], column: ColumnId) -> bool {
        let slabs = self.slabs.lock();
        segments.iter().all(|segment| {
            let resident =
                slabs.peek(&key(segment, column)).and_then(|entry| entry.resident.try_lock());
            let extents = resident
                .as_ref()
                .and_then(|held| held.as_ref()?.extents.get(..segment.extents.len()));
            extents.is_some_and(|extents| extents.iter().all(|(_, filled)| filled.is_some()))
        })
    }

    /// Lets go of a slab that nothing is using. False if there is none.
    pub fn evict_one(&self) -> bool {
        let is_idle = |entry: &Arc<Entry>| {
            let unshared = |held: &Resident| Arc::strong_count(held.slab.memory.owner()) == 1;
            Arc::strong_count(entry) == 1
                && entry.resident.try_lock().is_some_and(|held| held.as_ref().is_none_or(unshared))
        };
        self.slabs.lock().evict(is_idle).is_some()
    }

    /// Notes a use. A new entry is in the cache until its size is known, so that others share it.
    fn touch(&self, key: Key) -> Arc<Entry> {
        let mut slabs = self.slabs.lock();
        slabs.touch(&key).cloned().unwrap_or_else(|| {
            let entry = Arc::<Entry>::default();
            slabs.offer(key, entry.clone(), 0, u64::MAX);
            entry
        })
    }

    /// Keeps a slab that was just allocated, if it fits or deserves another's place. An eighth of
    /// the budget is left for those that only pass through.
    fn offer(&self, gpu: &Gpu, key: Key, entry: &Arc<Entry>, size_bytes: u64) {
        let others_bytes = gpu.working_bytes().saturating_sub(size_bytes);
        let room_bytes = (gpu.device.limits().budget_bytes / 8 * 7).saturating_sub(others_bytes);
        self.slabs.lock().offer(key, entry.clone(), size_bytes, room_bytes);
    }
}

impl Held {
    /// Also says whether the scan has only now come to it.
    fn entry(&self, columns: &Columns, key: Key, is_ahead: bool) -> (Arc<Entry>, bool) {
        let mut held = self.0.lock();
        let known =
            held.iter().flatten().find(|(own, _)| *own == key).map(|(_, entry)| entry.clone());
        let is_new = known.is_none();
        let entry = known.unwrap_or_else(|| columns.touch(key));
        held[usize::from(is_ahead)] = Some((key, entry.clone()));
        (entry, is_new)
    }
}

impl Resident {
    fn size_bytes(&self) -> u64 {
        Allocation::of(&self.slab.memory).size_bytes()
    }
}

impl ColumnScan<'_> {
    /// The column's slab for `segment`, with at least the `wanted` extents uploaded.
    pub fn slab(&self, gpu: &Gpu, segment: &Segment, wanted: &[Wanted]) -> Result<Slab> {
        let key = key(segment, self.column);
        let (entry, is_new) = self.held.entry(&gpu.columns, key, self.is_ahead);
        let mut held = entry.resident.lock();
        // Deleted rows differ between snapshots, and another statement may be reading the old ones.
        let is_current = |old: &Resident| {
            wanted.iter().all(|wanted| {
                let filled = old.extents.get(wanted.index).and_then(|(_, filled)| *filled);
                filled.is_none_or(|filled| filled == wanted.chunk.contents(self.column))
            })
        };
        let old_bytes = held.as_ref().map_or(0, Resident::size_bytes);
        let laid_out = self.lay_out(gpu, segment, held.take().filter(is_current));
        let size_bytes = laid_out.as_ref().map_or(0, Resident::size_bytes);
        if size_bytes != old_bytes {
            gpu.columns.offer(gpu, key, &entry, size_bytes);
        }
        let resident = held.insert(laid_out?);

        let missing: Vec<_> =
            wanted.iter().filter(|wanted| resident.extents[wanted.index].1.is_none()).collect();
        if missing.is_empty() {
            if is_new {
                self.upload.note("resident");
            }
            return Ok(resident.slab.clone());
        }
        let group = |wanted: &Wanted| segment.extents[wanted.index].first_block / UPLOAD_BLOCKS;
        let runs: Vec<_> =
            missing.chunk_by(|a, b| a.index + 1 == b.index && group(a) == group(b)).collect();
        let upload = |run: &&[&Wanted]| self.upload_run(gpu, &resident.slab, segment, run);
        let tickets: Vec<Vec<Ticket>> = runs.par_iter().map(upload).collect::<Result<_>>()?;
        for ticket in tickets.into_iter().flatten() {
            self.upload.add_time(ticket.wait()?.time);
        }
        missing.iter().for_each(|wanted| {
            resident.extents[wanted.index].1 = Some(wanted.chunk.contents(self.column))
        });
        Ok(resident.slab.clone())
    }

    /// A slab with room for `segment`: the old one, or one that keeps what it can of it.
    fn lay_out(&self, gpu: &Gpu, segment: &Segment, old: Option<Resident>) -> Result<Resident> {
        let dictionary = self.dictionary.map(|column| column.dictionary.clone());
        let mut format = segment.format(self.column);
        if let Some(dictionary) = &dictionary {
            format.width = segment::width(dictionary.len().saturating_sub(1) as u128);
        }
        let old = old.filter(|old| {
            let mut both = old.extents.iter().zip(&segment.extents);
            old.slab.format.union(format) == old.slab.format
                && old.dictionary == dictionary
                && both.all(|((chunk, _), extent)| *chunk == extent.chunk)
        });
        if let Some(old) = &old {
            format = old.slab.format;
        }
        let old = match old {
            // The new handle lets the next comparison be of addresses.
            Some(old) if old.extents.len() >= segment.extents.len() => {
                return Ok(Resident { dictionary, ..old });
            }
            other => other,
        };

        let (packed_words, heap_words) =
            (format.slab_words(segment.blocks), segment.heap_words.unwrap_or(0));
        let slab = Slab {
            memory: gpu.allocate(
                self.name,
                packed_words + u64::from(heap_words),
                self.overdraft_bytes,
            )?,
            format,
            bases_word: segment.blocks * format.block_words(),
            heap: segment
                .heap_words
                .map(|_| Heap { first_word: packed_words as u32, block_shift: 0 }),
        };
        let mut extents: Vec<_> =
            segment.extents.iter().map(|extent| (extent.chunk, None)).collect();
        if let Some(old) = old {
            let copy = |from_word: u32, to_word: u32, words: u32| Command::Copy {
                from: old.slab.memory.clone(),
                from_word: from_word.into(),
                to: slab.memory.clone(),
                to_word: to_word.into(),
                words: words.into(),
            };
            let blocks = copy(0, 0, old.slab.bases_word);
            let bases = copy(old.slab.bases_word, slab.bases_word, old.blocks * BASE_WORDS);
            let heaps = old.slab.heap.zip(slab.heap).filter(|_| old.heap_words > 0);
            let heap = heaps.map(|(from, to)| copy(from.first_word, to.first_word, old.heap_words));
            gpu.device.submit([blocks, bases].into_iter().chain(heap).collect()).wait()?;
            extents[..old.extents.len()].copy_from_slice(&old.extents);
        }
        Ok(Resident { slab, extents, blocks: segment.blocks, heap_words, dictionary })
    }

    /// Reads, transcodes and starts to upload some neighbouring extents.
    fn upload_run(
        &self,
        gpu: &Gpu,
        slab: &Slab,
        segment: &Segment,
        run: &[&Wanted],
    ) -> Result<Vec<Ticket>> {
        self.statement.cancellation.check()?;
        let mut blocks = transcode::Blocks::new(slab.format);
        for wanted in run {
            let stored = self.statement.tables.column(
                &wanted.chunk,
                self.column,
                self.read,
                self.decompress,
            )?;
            let remap = self.dictionary.and_then(|column| column.remap(wanted.chunk.id));
            let extent = &segment.extents[wanted.index];
            self.decompress.timed(|| match slab.heap {
                Some(_) => blocks.push_text(&stored, extent),
                None => blocks.push(&stored, extent, remap),
            })?;
        }
        let first = &segment.extents[run[0].index];
        let regions = [
            (first.first_block * slab.format.block_words(), &blocks.words),
            (slab.bases_word + first.first_block * BASE_WORDS, &blocks.bases),
            (slab.heap.map_or(0, |heap| heap.first_word) + first.first_heap_word, &blocks.heap),
        ];
        let mut tickets = Vec::new();
        for (word, data) in regions {
            tickets.extend(gpu.device.upload(&slab.memory, word.into(), data)?);
            let bytes = size_of_val(&data[..]) as u64;
            self.upload.add_moved(bytes);
            gpu.device.record(|totals| totals.column_bytes_uploaded += bytes);
        }
        Ok(tickets)
    }
}
