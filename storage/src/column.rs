//! One column of one chunk as it is stored: its pages, then a footer that describes them.
//!
//! Invariant: the catalog holds the footer's checksum and the footer holds each page's, so bytes
//! from the wrong place or the wrong file are caught like any other damage.

use std::fmt;
use std::ops::Range;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::encoding::StoredEncoding;
use crate::page::{PageReader, PageWriter, Source, Stream};
use crate::{Bitmap, ColumnData, EncodedColumn, Error, format};

/// A column's bytes as read from the disk: still compressed, and not yet checked.
pub struct StoredColumn {
    pub(crate) bytes: Vec<u8>,
    pub(crate) extent: Extent,
    pub(crate) rows: u32,
    pub(crate) path: PathBuf,
}

impl StoredColumn {
    pub fn size_bytes(&self) -> usize {
        self.bytes.len()
    }

    /// Verifies checksums, undoes page compression, and checks that every row can be decoded.
    pub fn decompress(&self) -> Result<EncodedColumn, Error> {
        let source = Source::Memory(&self.bytes);
        let pages = &mut PageReader::new(source, &self.path, self.extent.range());
        Footer::read(pages, &self.extent)?.read_all(pages, self.rows as usize)
    }
}

impl fmt::Debug for StoredColumn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StoredColumn")
            .field("path", &self.path)
            .field("extent", &self.extent)
            .finish_non_exhaustive()
    }
}

/// Where a column lies among its chunk's bytes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub offset: u64,
    pages_bytes: u64,
    footer_bytes: u32,
    #[serde(with = "postcard::fixint::le")]
    footer_checksum: u32,
}

impl Extent {
    pub fn size_bytes(&self) -> u64 {
        self.pages_bytes.saturating_add(self.footer_bytes.into())
    }

    pub fn range(&self) -> Range<u64> {
        self.offset..self.offset.saturating_add(self.size_bytes())
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Footer {
    validity: Option<Stream>,
    pub encoding: StoredEncoding,
}

/// Appends a column to its chunk's bytes.
pub(crate) fn write(column: &EncodedColumn, pages: &mut PageWriter) -> Extent {
    pages.column_start = pages.bytes.len();
    let footer = Footer {
        validity: column.validity.as_ref().map(|v| pages.write(v.words())),
        encoding: StoredEncoding::write(&column.encoding, pages),
    };
    close(&footer, pages)
}

/// Appends a filter, as a column whose every row is those bytes.
pub(crate) fn write_filter(words: &[u32], pages: &mut PageWriter) -> Extent {
    pages.column_start = pages.bytes.len();
    let encoding = StoredEncoding::ConstantBytes(pages.write(words));
    close(&Footer { validity: None, encoding }, pages)
}

fn close(footer: &Footer, pages: &mut PageWriter) -> Extent {
    let footer = format::serialize(footer, Vec::new());
    let extent = Extent {
        offset: pages.column_start as u64,
        pages_bytes: (pages.bytes.len() - pages.column_start) as u64,
        footer_bytes: footer.len() as u32,
        footer_checksum: crc32fast::hash(&footer),
    };
    pages.bytes.extend(footer);
    extent
}

impl Footer {
    pub fn read(pages: &mut PageReader, extent: &Extent) -> Result<Self, Error> {
        let (size_bytes, checksum) = (extent.footer_bytes, extent.footer_checksum);
        let bytes = pages.read_checked(extent.pages_bytes, size_bytes, checksum)?;
        format::deserialize(&bytes).ok_or_else(|| pages.malformed("column footer"))
    }

    fn read_all(&self, pages: &mut PageReader, rows: usize) -> Result<EncodedColumn, Error> {
        let mut validity = None;
        if let Some(stream) = &self.validity {
            let words = pages.read(stream)?;
            pages.require(words.len() == rows.div_ceil(64), "validity")?;
            validity = Some(Bitmap::from_words(words, rows));
        }
        Ok(EncodedColumn { rows, validity, encoding: self.encoding.read(pages, rows)? })
    }

    pub fn read_rows(&self, pages: &mut PageReader, rows: &[u32]) -> Result<ColumnData, Error> {
        let mut validity = None;
        if let Some(stream) = &self.validity {
            let valid = validity.insert(Bitmap::default());
            for rows in rows.chunk_by(|a, b| a / 64 == b / 64) {
                let word: u64 = pages.read_one(stream, rows[0] as usize / 64)?;
                rows.iter().for_each(|row| valid.push(word >> (row % 64) & 1 == 1));
            }
        }
        let values = self.encoding.read_rows(pages, rows, validity.as_ref())?;
        Ok(ColumnData { values, validity })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Values;

    /// Checksums stop accidents. This is the layer behind them: a footer that a faulty writer
    /// got wrong must give an error or some values, never a panic.
    #[test]
    fn a_wrong_footer_with_a_right_checksum_never_panics() {
        let rows = 0..3000i64;
        let samples = [
            Values::I64(rows.clone().map(|i| i * i).collect()),
            Values::I64(rows.clone().map(|i| (i / 700) << 40).collect()),
            Values::I64(rows.clone().map(|i| (i % 3) << 50).collect()),
            Values::Bytes(rows.clone().map(|i| (i % 5).to_string()).collect()),
            Values::Bytes(rows.clone().map(|i| i.to_string()).collect()),
            Values::Bytes(rows.clone().map(|_| "same").collect()),
        ];
        for values in samples {
            let validity = Some(rows.clone().map(|i| i % 9 != 0).collect());
            let mut pages = PageWriter::default();
            let extent =
                write(&EncodedColumn::encode(&ColumnData { values, validity }), &mut pages);
            let footer = extent.pages_bytes as usize..pages.bytes.len();
            for (position, bit) in footer.clone().flat_map(|p| (0..8).map(move |bit| (p, bit))) {
                let mut bytes = pages.bytes.clone();
                bytes[position] ^= 1 << bit;
                let footer_checksum = crc32fast::hash(&bytes[footer.clone()]);
                let extent = Extent { footer_checksum, ..extent };
                let path = PathBuf::new();
                let reader = &mut PageReader::new(Source::Memory(&bytes), &path, extent.range());
                if let Ok(footer) = Footer::read(reader, &extent) {
                    let _ = footer.read_rows(reader, &[0, 1500, 2999]);
                    let _ = footer.read_all(reader, 3000).map(|column| column.to_data());
                }
            }
        }
    }
}
