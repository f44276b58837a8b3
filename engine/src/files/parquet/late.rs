//! A row group whose columns are decoded apart, each from the first row that is asked of it.
//!
//! So where a filter, a join or a top-k keeps few rows, most pages of its other columns stay unread.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::parquet::arrow::ProjectionMask;
use parking_lot::Mutex;

use super::decoder::{Decoder, checked};
use super::groups::Group;
use super::source::Source;
use crate::Result;
use crate::exec::{LateBatch, LateColumn};
use crate::files::location::Place;
use crate::files::scan::Scan;
use crate::monitor::{Counters, Stage};

/// Opening each decoder walks the whole schema.
const MAX_COLUMNS: usize = 128;

/// A remote group is fetched whole, and whether a row is skipped as bad depends on all its columns.
pub fn suits(scan: &Scan) -> bool {
    matches!(scan.place, Place::Local)
        && !scan.files.options.errors.continues
        && (2..=MAX_COLUMNS).contains(&scan.wanted.len())
}

pub struct LateGroup {
    scan: Arc<Scan>,
    group: Group,
    source: Source,
    /// For each of `Scan::wanted`. One lock serves all, since they share the file's position.
    decoders: Mutex<Vec<Option<Decoder>>>,
    counters: Arc<Counters>,
}

impl LateGroup {
    pub fn open(scan: Arc<Scan>, group: Group) -> Result<Arc<LateGroup>> {
        let decoders = Mutex::new(scan.wanted.iter().map(|_| None).collect());
        let (source, counters) = (group.source(&scan.place)?, scan.counters(Stage::Main));
        Ok(Arc::new(LateGroup { scan, group, source, decoders, counters }))
    }

    /// `rows` are one of the batches that a decoder makes of the group's wanted rows.
    pub fn batch(self: &Arc<Self>, rows: Range<u64>) -> LateBatch {
        let column = |position| {
            let (own, rows) = (self.clone(), rows.clone());
            LateColumn::new(move || own.counters.timed(|| own.column(position, rows.clone())))
        };
        let columns = (0..self.scan.files.columns.len()).map(column).collect();
        LateBatch { rows: (rows.end - rows.start) as usize, columns }
    }

    /// The scan's output column at `position`.
    fn column(&self, position: usize, rows: Range<u64>) -> Result<ArrayRef> {
        let (scan, file) = (&self.scan, &self.group.file.footer.file);
        let count = (rows.end - rows.start) as usize;
        let Some(wanted) = scan.sources[position] else {
            return scan.column(file, position, None, count);
        };
        let array = self.decode(wanted, rows.start)?.slice(0, count);
        checked(scan, &self.group, &[(scan.wanted[wanted], &array)], rows, |values, rows| {
            scan.column(file, position, values.first(), rows)
        })
    }

    fn decode(&self, wanted: usize, first_row: u64) -> Result<ArrayRef> {
        let (group, slot) = (&self.group, &mut self.decoders.lock()[wanted]);
        let mut decoder = match slot.take() {
            Some(decoder) if decoder.next_row <= first_row => decoder,
            _ => {
                let place = group.file.places[self.scan.wanted[wanted]];
                let mask = ProjectionMask::roots(group.file.footer.arrow.parquet_schema(), [place]);
                self.counters.add_read(group.bytes(&mask));
                Decoder::open(group, self.source.clone(), mask, first_row)?
            }
        };
        // Starting again at each gap would decompress the dictionary, and a long page, many times.
        while decoder.next_row < first_row {
            self.scan.statement.cancellation.check()?;
            decoder.next(group)?;
        }
        Ok(slot.insert(decoder).next(group)?.column(0).clone())
    }
}
