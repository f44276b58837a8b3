//! Where the partition, the peers and the frame of each row of one block start and end.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::compute::SortOptions;

use super::Context;
use super::column::Column;
use super::piece::{Block, Piece};
use crate::cpu::data::Vector;
use crate::plan::{Class, Exclusion, Frame, FrameBound, Var};
use crate::{Error, Result};

/// The frames of some rows. Each is `spans_per_row` spans in ascending order, any of them empty.
pub struct Frames {
    pub spans: Vec<Range<u64>>,
    pub spans_per_row: usize,
}

impl Frames {
    pub fn rows(&self) -> impl ExactSizeIterator<Item = &[Range<u64>]> {
        self.spans.chunks(self.spans_per_row)
    }
}

/// The rows of one block, and where each stands in its piece.
pub struct Places<'a> {
    pub piece: &'a Piece,
    context: &'a Context,
    pub carried: RecordBatch,
    pub positions: Range<u64>,
    pub partitions: Vec<Range<u64>>,
    /// The number of each row's run of peers, and of its partition's first.
    pub peer_numbers: Vec<(u64, u64)>,
}

impl<'a> Places<'a> {
    pub fn new(piece: &'a Piece, block: &Block, context: &'a Context) -> Result<Places<'a>> {
        let carried = block.rows.load()?;
        let positions = block.first_row..block.first_row + carried.num_rows() as u64;
        let starts_peers = carried.column(context.carried.len()).as_boolean().values();
        let (mut partitions, mut peer_numbers) = (Vec::new(), Vec::new());
        let first = piece.partitions.partition_point(|(start, _)| *start <= positions.start) - 1;
        let (mut peers, mut starts_peers) = (block.earlier_peers, starts_peers.iter());
        for (index, &(start, first_peers)) in piece.partitions.iter().enumerate().skip(first) {
            let end = piece.partitions.get(index + 1).map_or(piece.rows, |next| next.0);
            let rows = end.min(positions.end).saturating_sub(start.max(positions.start)) as usize;
            partitions.extend(std::iter::repeat_n(start..end, rows));
            if context.needs_peers {
                peer_numbers.extend(starts_peers.by_ref().take(rows).map(|is_first| {
                    peers += u64::from(is_first);
                    (peers - 1, first_peers)
                }));
            }
        }
        Ok(Places { piece, context, carried, positions, partitions, peer_numbers })
    }

    /// For each row, where the run of peers that many runs away starts.
    pub fn peer_starts(&self, runs_away: i64) -> Result<Vec<u64>> {
        let last = self.piece.peer_starts.len() - 1;
        let wanted =
            self.peer_numbers.iter().map(|(own, _)| own.saturating_add_signed(runs_away).min(last));
        Ok(self.piece.peer_starts.numbers(&wanted.collect::<Vec<_>>())?.to_vec())
    }

    pub fn frames(&self, frame: &Frame) -> Result<Frames> {
        let (starts, ends) = (self.edges(frame.start, false)?, self.edges(frame.end, true)?);
        let spans =
            starts.into_iter().zip(ends).zip(&self.partitions).map(|((start, end), all)| {
                let start = start.clamp(all.start, all.end);
                start..end.clamp(start, all.end)
            });
        let (gap_starts, gap_ends) = match frame.exclusion {
            Exclusion::None => return Ok(Frames { spans: spans.collect(), spans_per_row: 1 }),
            Exclusion::CurrentRow => {
                (self.edges(FrameBound::Rows(0), false)?, self.edges(FrameBound::Rows(0), true)?)
            }
            Exclusion::Peers | Exclusion::Ties => (self.peer_starts(0)?, self.peer_starts(1)?),
        };
        let keeps_own = u64::from(frame.exclusion == Exclusion::Ties);
        let gaps = gap_starts.into_iter().zip(gap_ends).zip(self.positions.clone());
        let spans = spans.zip(gaps).flat_map(|(span, ((gap_start, gap_end), own))| {
            let inside = |position: u64| position.clamp(span.start, span.end);
            [
                span.start..inside(gap_start),
                inside(own)..inside(own + keeps_own),
                inside(gap_end)..span.end,
            ]
        });
        Ok(Frames { spans: spans.collect(), spans_per_row: 3 })
    }

    /// For each row, the position of the bound's row, or for an end the one after it. It may lie
    /// outside the partition.
    fn edges(&self, bound: FrameBound, is_end: bool) -> Result<Vec<u64>> {
        let away =
            |position: u64, rows: i64| (position + u64::from(is_end)).saturating_add_signed(rows);
        Ok(match bound {
            FrameBound::Partition => {
                self.partitions.iter().map(|all| if is_end { all.end } else { all.start }).collect()
            }
            FrameBound::Rows(rows) => self.positions.clone().map(|own| away(own, rows)).collect(),
            FrameBound::RowsIn(var) => {
                let offsets = self.column(var, Class::I64)?;
                self.positions
                    .clone()
                    .zip(offsets.lanes())
                    .map(|(own, &rows)| away(own, rows))
                    .collect()
            }
            FrameBound::Peers(runs) => self.peer_starts(runs.saturating_add(is_end.into()))?,
            FrameBound::Key(var) => self.key_edges(&*self.column(var, Class::I128)?, is_end)?,
        })
    }

    fn column(&self, var: Var, class: Class) -> Result<Arc<Vector>> {
        let place = self.context.carried.iter().position(|(known, _)| *known == var);
        let place = place.ok_or_else(|| Error::internal("a frame's bound was not carried"))?;
        Ok(Arc::new(Vector::from_carrier(self.carried.column(place))).into_class(class))
    }

    fn key_edges(&self, bounds: &Vector, is_end: bool) -> Result<Vec<u64>> {
        let options = self.context.key_options.unwrap_or_default();
        let mut keys = KeyReader { column: &self.piece.keys, block: None };
        let mut edge = self.positions.start;
        let search = |(row, partition): (usize, &Range<u64>)| {
            let bound = bounds.is_valid(row).then(|| bounds.lanes::<i128>()[row]);
            let is_before = |position| {
                let order = compare(keys.at(position)?, bound, options);
                Ok(if is_end { order.is_le() } else { order.is_lt() })
            };
            edge = gallop(partition, edge, is_before)?;
            Ok(edge)
        };
        self.partitions.iter().enumerate().map(search).collect()
    }
}

fn compare(left: Option<i128>, right: Option<i128>, options: SortOptions) -> Ordering {
    let (order, is_reversed) = match (left, right) {
        (Some(left), Some(right)) => (left.cmp(&right), options.descending),
        _ => (left.is_some().cmp(&right.is_some()), !options.nulls_first),
    };
    if is_reversed { order.reverse() } else { order }
}

/// The first position in `span` that is not before the one wanted, which is probably near `guess`.
fn gallop(
    span: &Range<u64>,
    guess: u64,
    mut is_before: impl FnMut(u64) -> Result<bool>,
) -> Result<u64> {
    let (mut low, mut high) = (span.start, span.end);
    let (mut probe, mut stride) = (guess, 1);
    while low < high {
        probe = probe.clamp(low, high - 1);
        let went_up = is_before(probe)?;
        if went_up {
            low = probe + 1
        } else {
            high = probe
        }
        // Strides double until they would pass the middle of what is left, and then it is halved.
        let middle = low.midpoint(high);
        probe = if went_up {
            middle.min(probe + stride)
        } else {
            middle.max(probe.saturating_sub(stride))
        };
        stride = stride.saturating_mul(2).min(span.end);
    }
    Ok(low)
}

struct KeyReader<'a> {
    column: &'a Column,
    block: Option<(Range<u64>, Arc<Vector>)>,
}

impl KeyReader<'_> {
    fn at(&mut self, position: u64) -> Result<Option<i128>> {
        let (span, keys) = match &self.block {
            Some(block) if block.0.contains(&position) => block,
            _ => {
                let (span, mut vectors) = self.column.around(position)?;
                &*self.block.insert((span, vectors.swap_remove(0)))
            }
        };
        let row = (position - span.start) as usize;
        Ok(keys.is_valid(row).then(|| keys.lanes::<i128>()[row]))
    }
}
