//! Rows that are ready for a kernel: spans of positions, and the stage that gives them columns.

use std::sync::Arc;

use penstock_shaders::Field;
use penstock_shaders::abi::BLOCK_ROWS;

use super::feed::Stage;
use super::scan::SegmentScan;

#[derive(Clone)]
pub struct Part {
    pub origin: Origin,
    /// In order, and none is empty.
    pub spans: Vec<Span>,
    /// About how much of its pipeline's input this is, for scaling estimates.
    pub share: f64,
}

#[derive(Clone)]
pub enum Origin {
    /// Stored columns, which are uploaded only when a kernel is about to read them.
    Segment(Arc<SegmentScan>),
    /// Memory that is on the device.
    Ready(Arc<Stage>),
}

#[derive(Clone, Copy, Debug)]
pub struct Span {
    /// Where the rows start in a segment's slabs.
    pub first_block: u32,
    pub rows: u64,
    /// The first row's number in its source: a row id, a slot, a pair.
    pub position: u64,
}

impl Part {
    /// The positions below `rows`, under `stage`.
    pub fn ready(stage: Stage, rows: u64, share: f64) -> Part {
        let spans = (rows > 0).then_some(Span { first_block: 0, rows, position: 0 });
        Part { origin: Origin::Ready(Arc::new(stage)), spans: spans.into_iter().collect(), share }
    }

    pub fn rows(&self) -> u64 {
        self.spans.iter().map(|span| span.rows).sum()
    }
}

impl Origin {
    pub fn stage(&self) -> Option<&Stage> {
        match self {
            Origin::Segment(_) => None,
            Origin::Ready(stage) => Some(stage),
        }
    }

    pub fn output(&self) -> &[Field] {
        match self {
            Origin::Segment(scan) => scan.output(),
            Origin::Ready(stage) => &stage.output,
        }
    }

    pub fn bindings(&self) -> usize {
        match self {
            Origin::Segment(scan) => scan.bindings(),
            Origin::Ready(stage) => stage.step.bindings(),
        }
    }

    /// Whether it does more than read plain rows.
    pub fn works(&self) -> bool {
        self.stage().is_none_or(Stage::works)
    }
}

impl Span {
    /// Cuts off and returns its first `rows`, which are all of them or whole blocks.
    fn take_front(&mut self, rows: u64) -> Span {
        let front = Span { rows, ..*self };
        // Only a segment's blocks mean anything, and those fit.
        let first_block = self.first_block.wrapping_add(rows.div_ceil(BLOCK_ROWS.into()) as u32);
        *self = Span { first_block, rows: self.rows - rows, position: self.position + rows };
        front
    }
}

/// Up to about `rows` rows, a number of whole blocks, from each end; and the rest.
pub fn ends(parts: &[Part], rows: u64) -> (Vec<Part>, Vec<Part>) {
    let (mut ends, mut middle) = (Vec::new(), parts.to_vec());
    let mut keep = |part: &Part, span| {
        ends.push(Part { origin: part.origin.clone(), spans: vec![span], share: 0.0 })
    };
    if let Some(part) = middle.first_mut().filter(|part| !part.spans.is_empty()) {
        let rows = rows.min(part.spans[0].rows);
        let front = part.spans[0].take_front(rows);
        keep(part, front);
    }
    if let Some(part) = middle.last_mut()
        && let Some(mut back) = part.spans.pop()
    {
        let block_rows = u64::from(BLOCK_ROWS);
        part.spans.push(back.take_front(back.rows.saturating_sub(rows) / block_rows * block_rows));
        keep(part, back);
    }
    for parts in [&mut ends, &mut middle] {
        parts.iter_mut().for_each(|part| part.spans.retain(|span| span.rows > 0));
        parts.retain(|part| !part.spans.is_empty());
    }
    (ends, middle)
}

/// The same rows in order, in parts of at most `max_rows` (or one block), none empty.
pub fn split(parts: &[Part], max_rows: u64) -> Vec<Part> {
    let block_rows = u64::from(BLOCK_ROWS);
    let max_blocks = (max_rows / block_rows).max(1);
    let mut pieces: Vec<Part> = Vec::new();
    for part in parts {
        let (mut room_blocks, share_per_row) = (0, part.share / part.rows() as f64);
        for &(mut span) in &part.spans {
            while span.rows > 0 {
                if room_blocks == 0 {
                    pieces.push(Part {
                        origin: part.origin.clone(),
                        spans: Vec::new(),
                        share: 0.0,
                    });
                    room_blocks = max_blocks;
                }
                let rows = span.rows.min(room_blocks * block_rows);
                let (blocks, last) = (rows.div_ceil(block_rows), pieces.len() - 1);
                pieces[last].spans.push(span.take_front(rows));
                pieces[last].share += rows as f64 * share_per_row;
                room_blocks -= blocks;
            }
        }
    }
    pieces
}
