//! A scan: a part for each segment that has chunks left after skipping.

use std::sync::Arc;

use hashbrown::HashMap;
use penstock_shaders::{Expr, Field, Op, Step};
use penstock_storage::{Chunk, ChunkId};

use super::feed::{Booking, Stage};
use super::part::{Origin, Part, Span};
use super::{Run, translate};
use crate::gpu::columns::{ColumnScan, Segment, Wanted};
use crate::monitor::Counters;
use crate::monitor::Stage::{Decompress, Main, Read, UploadColumns};
use crate::plan::{Node, Scan, ScanSource};
use crate::table::ColumnDictionary;
use crate::{Error, Result};

/// From this many rows in a segment, a kernel of its own repays its compiling within a few runs.
const LARGE_SEGMENT_ROWS: u64 = 1 << 17;

pub struct SegmentScan {
    table: Arc<TableScan>,
    segment: Arc<Segment>,
}

struct TableScan {
    title: String,
    output: Vec<Field>,
    sources: Vec<(ScanSource, Option<Arc<ColumnDictionary>>)>,
    chunks: HashMap<ChunkId, Arc<Chunk>>,
    estimated_rows: f64,
    /// From the disk to the kernel.
    counters: [Arc<Counters>; 4],
}

impl Run<'_> {
    pub(super) fn scan(&self, node: &Node, scan: &Scan) -> Result<Vec<Part>> {
        let table = self.statement.table(&scan.table)?;
        let source = |&source: &ScanSource| match source {
            ScanSource::Codes(column) => {
                let dictionary = self.statement.tables.dictionary(table, column)?;
                let missing = || Error::internal("a column is scanned as codes and has none");
                Ok((source, Some(dictionary.ok_or_else(missing)?)))
            }
            _ => Ok((source, None)),
        };
        let chunks = crate::table::scanned_chunks(table, &scan.chunks);
        let rows: u64 = chunks.iter().map(|placed| u64::from(placed.chunk.rows)).sum();
        let shared = Arc::new(TableScan {
            title: format!("Scan of {}", scan.table.name),
            output: translate::fields(&node.output),
            sources: scan.sources.iter().map(source).collect::<Result<_>>()?,
            chunks: chunks.into_iter().map(|placed| (placed.chunk.id, placed.chunk)).collect(),
            estimated_rows: node.estimated_rows,
            counters: [Read, Decompress, UploadColumns, Main]
                .map(|stage| self.counters(node, stage)),
        });
        let mut parts = Vec::new();
        for segment in self.gpu.columns.segments(table, self.limits()).iter() {
            let extents =
                segment.extents.iter().filter(|extent| shared.chunks.contains_key(&extent.chunk));
            let spans = extents.map(|extent| Span {
                first_block: extent.first_block,
                rows: extent.rows.into(),
                position: extent.first_row_id,
            });
            let scan = SegmentScan { table: shared.clone(), segment: segment.clone() };
            let part = Part {
                origin: Origin::Segment(Arc::new(scan)),
                spans: spans.collect(),
                share: 0.0,
            };
            parts.extend(
                (part.rows() > 0).then(|| Part { share: part.rows() as f64 / rows as f64, ..part }),
            );
        }
        Ok(parts)
    }
}

impl SegmentScan {
    pub fn output(&self) -> &[Field] {
        &self.table.output
    }

    pub fn bindings(&self) -> usize {
        self.table.sources.iter().filter(|(source, _)| *source != ScanSource::RowId).count()
    }

    /// Skipping has no say in this, so other literals give the same kernel.
    pub fn is_large(&self) -> bool {
        self.segment.rows >= LARGE_SEGMENT_ROWS
    }

    /// The stage that decodes `spans`, once their columns are on the device.
    pub(super) fn open(&self, run: &Run, spans: &[Span]) -> Result<Stage> {
        let (table, extents) = (&*self.table, &self.segment.extents);
        let wanted = |span: &Span| {
            let index =
                extents.partition_point(|extent| extent.first_block <= span.first_block) - 1;
            Wanted { index, chunk: table.chunks[&extents[index].chunk].clone() }
        };
        let wanted: Vec<Wanted> = spans.iter().map(wanted).collect();
        let [read, decompress, upload, main] = &table.counters;
        let mut step = Step::new(&table.title);
        for (field, (source, dictionary)) in table.output.iter().zip(&table.sources) {
            let op = match *source {
                ScanSource::RowId => Op::Position,
                ScanSource::Column(column) | ScanSource::Codes(column) => {
                    let (name, dictionary, statement) =
                        (&*field.name, dictionary.as_deref(), run.statement);
                    let scan = ColumnScan {
                        name,
                        column,
                        dictionary,
                        statement,
                        read,
                        decompress,
                        upload,
                    };
                    Op::Decode(scan.slab(run.gpu, &self.segment, &wanted)?)
                }
            };
            let mut value = Expr::new(op, [], field.class);
            value.nullable &= field.nullable;
            step.defines.push((field.clone(), value));
        }
        let booking = Booking { emits: table.counters.to_vec(), ..Booking::within(main) };
        Ok(Stage { booking, ..Stage::new(step, table.output.clone(), table.estimated_rows) })
    }
}
