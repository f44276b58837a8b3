//! A scan: a part for each run of rows that lies in one slab of every column, less the chunks
//! that were skipped. While kernels read one part, a thread brings the next to the device.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;

use hashbrown::HashMap;
use parking_lot::Mutex;
use penstock_shaders::abi::BLOCK_ROWS;
use penstock_shaders::layout::Slab;
use penstock_shaders::{Class, Expr, Field, Op, Step};
use penstock_storage::{Chunk, ChunkId, ColumnId, TableId};

use super::feed::{Booking, Stage};
use super::part::{Origin, Part, Span};
use super::{Run, device_of, worker};
use crate::exec::Statement;
use crate::gpu::columns::{ColumnScan, Held, Segment, Segments, Wanted};
use crate::gpu::device::Allocation;
use crate::monitor::Counters;
use crate::monitor::Stage::{Decompress, Main, Read, UploadColumns};
use crate::plan::{Node, Scan, ScanSource};
use crate::table::ColumnDictionary;
use crate::{Error, Result};

/// From this many rows in a segment, a kernel of its own repays its compiling within a few runs.
const LARGE_SEGMENT_ROWS: u64 = 1 << 17;

pub struct SegmentScan {
    table: Arc<TableScan>,
    /// Of the common cut, whose blocks the spans count.
    segment: Arc<Segment>,
    /// The rows of the part after this one.
    next: Option<Arc<[Span]>>,
    ahead: Arc<Mutex<Option<Lookahead>>>,
}

/// The upload of a part that kernels have yet to come to. Dropping it waits for its end.
struct Lookahead {
    position: u64,
    thread: Option<JoinHandle<()>>,
}

impl Drop for Lookahead {
    fn drop(&mut self) {
        drop(self.thread.take().map(JoinHandle::join));
    }
}

struct TableScan {
    id: TableId,
    title: String,
    output: Vec<Field>,
    /// `None` for the row id.
    columns: Vec<Option<StoredColumn>>,
    chunks: HashMap<ChunkId, Arc<Chunk>>,
    estimated_rows: f64,
    /// From the disk to the kernel.
    counters: [Arc<Counters>; 4],
}

struct StoredColumn {
    id: ColumnId,
    segments: Segments,
    dictionary: Option<Arc<ColumnDictionary>>,
    held: Held,
}

fn segment_of(segments: &[Arc<Segment>], row_id: u64) -> &Arc<Segment> {
    &segments[segments.partition_point(|segment| segment.first_row_id() <= row_id) - 1]
}

impl Run<'_> {
    pub(super) fn scan(&self, node: &Node, scan: &Scan) -> Result<Vec<Part>> {
        let table = self.statement.table(&scan.table)?;
        let output = self.translator.fields(&node.output);
        let cut = |text| self.gpu.columns.segments(table, text, self.limits());
        let column = |(source, field): (&ScanSource, &Field)| {
            let (id, dictionary) = match *source {
                ScanSource::RowId => return Ok(None),
                ScanSource::Column(id) => (id, None),
                ScanSource::Codes(id) => {
                    let missing = || Error::internal("a column is scanned as codes and has none");
                    (id, Some(self.statement.tables.dictionary(table, id)?.ok_or_else(missing)?))
                }
            };
            let segments = cut(matches!(field.class, Class::Text(_)).then_some(id));
            Ok(Some(StoredColumn { id, segments, dictionary, held: Held::default() }))
        };
        let chunks = crate::table::scanned_chunks(table, &scan.chunks);
        let all_rows: u64 = chunks.iter().map(|placed| u64::from(placed.chunk.rows)).sum();
        let shared = Arc::new(TableScan {
            id: table.id,
            title: format!("Scan of {}", scan.table.name),
            columns: scan.sources.iter().zip(&output).map(column).collect::<Result<_>>()?,
            output,
            chunks: chunks.into_iter().map(|placed| (placed.chunk.id, placed.chunk)).collect(),
            estimated_rows: node.estimated_rows,
            counters: [Read, Decompress, UploadColumns, Main]
                .map(|stage| self.counters(node, stage)),
        });

        let common = cut(None);
        let cuts = shared.columns.iter().flatten().map(|column| &column.segments).chain([&common]);
        let mut ends: Vec<u64> =
            cuts.flat_map(|cut| cut.iter().map(|s| s.first_row_id())).collect();
        ends.push(table.rows());
        ends.sort_unstable();
        ends.dedup();
        let (mut parts, ahead) = (Vec::<Part>::new(), Arc::default());
        for &[start, end] in ends.array_windows().rev() {
            let segment = segment_of(&common, start);
            let extents = &segment.extents[segment.extent_of(start)..=segment.extent_of(end - 1)];
            let wanted = extents.iter().filter(|extent| shared.chunks.contains_key(&extent.chunk));
            let spans = wanted.map(|extent| {
                let position = extent.first_row_id.max(start);
                let rows = end.min(extent.first_row_id + u64::from(extent.rows)) - position;
                Span { first_block: segment.block_of(position), rows, position }
            });
            let next = parts.last().map(|next| next.spans[..].into());
            let scan = SegmentScan {
                table: shared.clone(),
                segment: segment.clone(),
                next,
                ahead: Arc::clone(&ahead),
            };
            let mut part = Part {
                origin: Origin::Segment(Arc::new(scan)),
                spans: spans.collect(),
                share: 0.0,
            };
            part.share = part.rows() as f64 / all_rows as f64;
            parts.extend((part.rows() > 0).then_some(part));
        }
        parts.reverse();
        Ok(parts)
    }

    fn count_scan(&self, (table, column): (TableId, ColumnId), slab: &Slab, spans: &[Span]) {
        let blocks: u64 = spans.iter().map(|span| span.rows.div_ceil(BLOCK_ROWS.into())).sum();
        let bytes = 4 * slab.format.slab_words(blocks as u32);
        let is_new = self.scanned.lock().insert((table, column, spans[0].position));
        self.gpu.device.record(|totals| {
            totals.column_bytes_scanned += bytes;
            totals.column_bytes_rescanned += if is_new { 0 } else { bytes };
        });
    }
}

impl SegmentScan {
    pub fn output(&self) -> &[Field] {
        &self.table.output
    }

    pub fn bindings(&self) -> usize {
        self.table.columns.iter().flatten().count()
    }

    /// Skipping has no say in this, so other literals give the same kernel.
    pub fn is_large(&self) -> bool {
        self.segment.rows >= LARGE_SEGMENT_ROWS
    }

    /// The stage that decodes `spans`, once their columns are on the device.
    pub(super) fn open(&self, run: &Run, spans: &[Span]) -> Result<Stage> {
        let table = &*self.table;
        let (mut step, mut size_bytes) = (Step::new(&table.title), 0);
        let overdraft_bytes = run.overdraft_bytes.load(Relaxed);
        drop(self.ahead.lock().take_if(|ahead| ahead.position <= spans[0].position));
        for (field, column) in table.output.iter().zip(&table.columns) {
            let op = match column {
                Some(column) => {
                    let slab =
                        table.slab(run.statement, (field, column), spans, Some(overdraft_bytes))?;
                    size_bytes += Allocation::of(&slab.memory).size_bytes();
                    run.count_scan((table.id, column.id), &slab, spans);
                    Op::Decode(slab)
                }
                None => Op::Position,
            };
            let mut value = Expr::new(op, [], field.class);
            value.nullable &= field.nullable;
            step.defines.push((field.clone(), value));
        }
        if size_bytes <= run.gpu.room_bytes() / 2 {
            self.look_ahead(run);
        }
        let booking =
            Booking { emits: table.counters.to_vec(), ..Booking::within(&table.counters[3]) };
        Ok(Stage { booking, ..Stage::new(step, table.output.clone(), table.estimated_rows) })
    }

    /// Starts to upload the next part, unless that is under way or needless.
    fn look_ahead(&self, run: &Run) {
        let mut ahead = self.ahead.lock();
        let Some(spans) = self.next.clone().filter(|_| ahead.is_none()) else { return };
        let (table, statement, position) =
            (self.table.clone(), run.statement.clone(), spans[0].position);
        let is_resident = table.columns.iter().flatten().all(|column| {
            let segment = std::slice::from_ref(segment_of(&column.segments, position));
            run.gpu.columns.is_resident(segment, column.id)
        });
        // What fails here is tried again, and reported, when the kernels come to it.
        let upload = move || {
            let stored = table.output.iter().zip(&table.columns);
            let mut stored = stored.filter_map(|(field, column)| Some((field, column.as_ref()?)));
            drop(
                stored
                    .try_for_each(|column| table.slab(&statement, column, &spans, None).map(drop)),
            );
        };
        let thread = (!is_resident).then(|| worker().spawn(upload).ok()).flatten();
        *ahead = Some(Lookahead { position, thread });
    }
}

impl TableScan {
    /// `overdraft_bytes` is given if kernels wait for the slab.
    fn slab(
        &self,
        statement: &Statement,
        (field, column): (&Field, &StoredColumn),
        spans: &[Span],
        overdraft_bytes: Option<u64>,
    ) -> Result<Slab> {
        let segment = segment_of(&column.segments, spans[0].position);
        let wanted = |span: &Span| {
            let index = segment.extent_of(span.position);
            Wanted { index, chunk: self.chunks[&segment.extents[index].chunk].clone() }
        };
        let [read, decompress, upload, _] = &self.counters;
        let scan = ColumnScan {
            name: &field.name,
            column: column.id,
            dictionary: column.dictionary.as_deref(),
            statement,
            overdraft_bytes: overdraft_bytes.unwrap_or(0),
            held: &column.held,
            is_ahead: overdraft_bytes.is_none(),
            read,
            decompress,
            upload,
        };
        let mut slab = scan.slab(
            device_of(statement)?,
            segment,
            &spans.iter().map(wanted).collect::<Vec<_>>(),
        )?;
        if let Some(heap) = &mut slab.heap {
            heap.block_shift =
                segment.block_of(spans[0].position).wrapping_sub(spans[0].first_block);
        }
        Ok(slab)
    }
}
