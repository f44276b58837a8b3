//! What a table knows of a chunk beyond the chunk's own bytes: its deleted rows, and the columns
//! that were added after it was written. Each reads as one more column, built when first wanted.

use std::sync::{Arc, LazyLock, OnceLock};

use serde::{Deserialize, Serialize};

use crate::column::{self, Extent};
use crate::page::PageWriter;
use crate::{Bitmap, ChunkId, ColumnData, ColumnStats, EncodedColumn, Scalar, Values};

/// Of [`crate::ColumnId::LIVE`].
pub(crate) static LIVE_STATS: LazyLock<ColumnStats> = LazyLock::new(|| {
    EncodedColumn::encode_with_stats(&ColumnData {
        values: Values::I32(vec![0, 1]),
        validity: None,
    })
    .1
});

pub(crate) struct Overlay {
    /// Names these values for ever, as a chunk's id does for its own.
    pub contents: ChunkId,
    source: Source,
    written: OnceLock<(Extent, Vec<u8>)>,
}

enum Source {
    Deleted { rows: Option<Bitmap>, count: u32 },
    Fill { data: ColumnData, stats: Box<ColumnStats> },
}

impl Overlay {
    pub fn of_deleted(rows: Option<Bitmap>) -> Arc<Overlay> {
        let count = rows.as_ref().map_or(0, Bitmap::count_ones) as u32;
        Overlay::new(Source::Deleted { rows, count })
    }

    pub fn of_fill(value: Option<&Scalar>, is_bytes: bool, rows: u32) -> Arc<Overlay> {
        let values = match value {
            Some(Scalar::Integer(value)) => Values::narrowest(vec![*value]),
            Some(Scalar::Bytes(bytes)) => Values::Bytes([bytes].into_iter().collect()),
            None if is_bytes => Values::Bytes([""].into_iter().collect()),
            None => Values::I32(vec![0]),
        };
        let data = ColumnData {
            values,
            validity: value.is_none().then(|| Bitmap::from_words(Vec::new(), 1)),
        };
        let mut stats = Box::new(EncodedColumn::encode_with_stats(&data).1);
        stats.null_count *= u64::from(rows);
        stats.total_bytes *= u64::from(rows);
        Overlay::new(Source::Fill { data, stats })
    }

    fn new(source: Source) -> Arc<Overlay> {
        Arc::new(Overlay { contents: crate::chunk::fresh_id(), source, written: OnceLock::new() })
    }

    pub fn deleted(&self) -> Option<(&Bitmap, u32)> {
        match &self.source {
            Source::Deleted { rows, count } => Some((rows.as_ref()?, *count)),
            Source::Fill { .. } => None,
        }
    }

    pub fn stats(&self) -> &ColumnStats {
        match &self.source {
            Source::Deleted { .. } => &LIVE_STATS,
            Source::Fill { stats, .. } => stats,
        }
    }

    /// The column as a chunk of `rows` rows would have stored it.
    pub fn written(&self, rows: usize) -> &(Extent, Vec<u8>) {
        self.written.get_or_init(|| {
            let of = |values| {
                EncodedColumn::encode(&ColumnData { values: Values::I32(values), validity: None })
            };
            let one = match &self.source {
                Source::Deleted { rows: None, .. } => of(vec![1]),
                Source::Deleted { rows: Some(rows), .. } => {
                    of(rows.iter().map(|gone| (!gone).into()).collect())
                }
                Source::Fill { data, .. } => EncodedColumn::encode(data),
            };
            // A constant is the same for any number of rows.
            let validity = one.validity.map(|_| Bitmap::from_words(Vec::new(), rows));
            let mut pages = PageWriter::default();
            (column::write(&EncodedColumn { rows, validity, ..one }, &mut pages), pages.bytes)
        })
    }
}

/// Some rows of a chunk, in whichever form is shorter.
///
/// A variant's position is its stored tag: add new ones at the end.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum RowSet {
    /// How many rows lie between each and the one before it.
    Gaps(Vec<u32>),
    Bits(Vec<u8>),
}

impl RowSet {
    pub fn of(rows: &Bitmap) -> RowSet {
        if rows.count_ones() > rows.len() / 8 {
            return RowSet::Bits(bytemuck::cast_slice(rows.words()).to_vec());
        }
        let mut next = 0;
        let gap = |row: usize| (row - std::mem::replace(&mut next, row + 1)) as u32;
        RowSet::Gaps(rows.ones().map(gap).collect())
    }

    /// `deleted` with these rows too. `None` if it has one of them, or one is past the chunk's end.
    pub fn added_to(&self, deleted: Option<&Bitmap>, rows: usize) -> Option<Bitmap> {
        let mut all = deleted.cloned().unwrap_or_else(|| Bitmap::from_words(Vec::new(), rows));
        let mut add = |row: usize| (row < rows && all.insert(row)).then_some(());
        match self {
            RowSet::Gaps(gaps) => {
                gaps.iter().try_fold(0, |next, &gap| {
                    add(next + gap as usize).map(|()| next + gap as usize + 1)
                })?;
            }
            RowSet::Bits(bytes) => Bitmap::from_words(bytemuck::pod_collect_to_vec(bytes), rows)
                .ones()
                .try_for_each(add)?,
        }
        Some(all)
    }
}
