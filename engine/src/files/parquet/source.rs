//! The bytes of one row group, as the Parquet library asks for them.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use datafusion::parquet::errors::{ParquetError, Result};
use datafusion::parquet::file::reader::{ChunkReader, Length};

use crate::files::location::{Place, open_unchanged};
use crate::plan::files::FileEntry;

/// Columns that lie closer than this are fetched by one request.
const GAP_BYTES: u64 = 256 << 10;
/// Unless the request has grown past this, since several requests at once are faster.
const REQUEST_BYTES: u64 = 8 << 20;

#[derive(Clone)]
pub enum Source {
    /// Read a page at a time.
    Local(Arc<std::fs::File>),
    /// Ranges of the file, each with its start, in order.
    Fetched { size_bytes: u64, ranges: Vec<(u64, Bytes)> },
}

impl Source {
    pub fn new(
        place: &Place,
        file: &FileEntry,
        mut columns: Vec<Range<u64>>,
    ) -> io::Result<Source> {
        if let Place::Local = place {
            return open_unchanged(file).map(Arc::new).map(Source::Local);
        }
        columns.retain(|range| !range.is_empty());
        columns.sort_unstable_by_key(|range| range.start);
        columns.dedup_by(|next, last| {
            let is_near =
                next.start < last.end + GAP_BYTES && last.end - last.start < REQUEST_BYTES;
            last.end = if is_near { last.end.max(next.end) } else { last.end };
            is_near
        });
        let starts = columns.iter().map(|range| range.start);
        let ranges = starts.zip(place.read(file, &columns)?).collect();
        Ok(Source::Fetched { size_bytes: file.size_bytes, ranges })
    }
}

fn fetched(ranges: &[(u64, Bytes)], start: u64, at_least: usize) -> Result<Bytes> {
    let within = ranges[..ranges.partition_point(|(first, _)| *first <= start)].last();
    let rest = within.and_then(|(first, bytes)| {
        let skipped = (start - first) as usize;
        (skipped.checked_add(at_least)? <= bytes.len()).then(|| bytes.slice(skipped..))
    });
    rest.ok_or_else(|| ParquetError::EOF("a page lies outside its column".to_owned()))
}

impl Length for Source {
    fn len(&self) -> u64 {
        match self {
            Source::Local(file) => file.len(),
            Source::Fetched { size_bytes, .. } => *size_bytes,
        }
    }
}

impl ChunkReader for Source {
    type T = Box<dyn Read>;

    fn get_read(&self, start: u64) -> Result<Self::T> {
        Ok(match self {
            Source::Local(file) => Box::new(file.get_read(start)?),
            Source::Fetched { ranges, .. } => Box::new(fetched(ranges, start, 0)?.reader()),
        })
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        match self {
            Source::Local(file) => file.get_bytes(start, length),
            Source::Fetched { ranges, .. } => Ok(fetched(ranges, start, length)?.slice(..length)),
        }
    }
}
