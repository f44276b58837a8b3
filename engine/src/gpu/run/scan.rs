//! A scan: a part for each run of rows that lies in one slab of every column, less the chunks
//! that were skipped.

use std::sync::Arc;

use hashbrown::HashMap;
use penstock_shaders::layout::Slab;
use penstock_shaders::{Class, Expr, Field, Op, Step};
use penstock_storage::{Chunk, ChunkId, ColumnId};

use super::Run;
use super::feed::{Booking, Stage};
use super::part::{Origin, Part, Span};
use crate::gpu::columns::{ColumnScan, Segment, Segments, Wanted};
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
}

struct TableScan {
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
            Ok(Some(StoredColumn { id, segments, dictionary }))
        };
        let chunks = crate::table::scanned_chunks(table, &scan.chunks);
        let all_rows: u64 = chunks.iter().map(|placed| u64::from(placed.chunk.rows)).sum();
        let shared = Arc::new(TableScan {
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
        let mut parts = Vec::new();
        for &[start, end] in ends.array_windows() {
            let segment = segment_of(&common, start);
            let extents = &segment.extents[segment.extent_of(start)..=segment.extent_of(end - 1)];
            let wanted = extents.iter().filter(|extent| shared.chunks.contains_key(&extent.chunk));
            let spans = wanted.map(|extent| {
                let position = extent.first_row_id.max(start);
                let rows = end.min(extent.first_row_id + u64::from(extent.rows)) - position;
                Span { first_block: segment.block_of(position), rows, position }
            });
            let scan = SegmentScan { table: shared.clone(), segment: segment.clone() };
            let mut part = Part {
                origin: Origin::Segment(Arc::new(scan)),
                spans: spans.collect(),
                share: 0.0,
            };
            part.share = part.rows() as f64 / all_rows as f64;
            parts.extend((part.rows() > 0).then_some(part));
        }
        Ok(parts)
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
        let mut step = Step::new(&table.title);
        for (field, column) in table.output.iter().zip(&table.columns) {
            let op = match column {
                Some(column) => Op::Decode(self.slab(run, &field.name, column, spans)?),
                None => Op::Position,
            };
            let mut value = Expr::new(op, [], field.class);
            value.nullable &= field.nullable;
            step.defines.push((field.clone(), value));
        }
        let booking =
            Booking { emits: table.counters.to_vec(), ..Booking::within(&table.counters[3]) };
        Ok(Stage { booking, ..Stage::new(step, table.output.clone(), table.estimated_rows) })
    }

    fn slab(&self, run: &Run, name: &str, column: &StoredColumn, spans: &[Span]) -> Result<Slab> {
        let segment = segment_of(&column.segments, spans[0].position);
        let wanted = |span: &Span| {
            let index = segment.extent_of(span.position);
            Wanted { index, chunk: self.table.chunks[&segment.extents[index].chunk].clone() }
        };
        let [read, decompress, upload, _] = &self.table.counters;
        let (dictionary, statement) = (column.dictionary.as_deref(), run.statement);
        let scan =
            ColumnScan { name, column: column.id, dictionary, statement, read, decompress, upload };
        let mut slab =
            scan.slab(run.gpu, segment, &spans.iter().map(wanted).collect::<Vec<_>>())?;
        if let Some(heap) = &mut slab.heap {
            heap.block_shift =
                segment.block_of(spans[0].position).wrapping_sub(spans[0].first_block);
        }
        Ok(slab)
    }
}
