//! Streams and pages: how an encoding's arrays become checked, compressed bytes.
//!
//! A *stream* is one array. It is cut into *pages* of exactly [`PAGE_BYTES`] before compression
//! (the last is shorter), so the page that holds any element is found by division.
//!
//! Invariant: no byte leaves [`PageReader`] before its page's checksum has been verified.

use std::borrow::Cow;
use std::collections::hash_map::{Entry, HashMap};
use std::ops::Range;
use std::path::Path;

use bytemuck::Pod;
use serde::{Deserialize, Serialize};

use crate::{Damage, Error, FsFile};

const PAGE_BYTES: usize = 64 * 1024;
/// The fastest level that entropy-codes, which is where text gains most over lz4.
const ZSTD_LEVEL: i32 = 1;
/// Below this, setting zstd up costs more than it saves.
const MIN_ZSTD_BYTES: usize = 1024;
const MIN_LZ4_BYTES: usize = 16;

/// Where one array lies among its column's pages.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Stream {
    /// Of the first page, from the start of the column. The others follow without gaps.
    offset: u64,
    /// Before compression.
    size_bytes: u64,
    pages: Vec<Page>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Page {
    codec: Codec,
    stored_bytes: u32,
    /// Of the stored bytes, so that a decompressor never sees damage.
    #[serde(with = "postcard::fixint::le")]
    checksum: u32,
}

/// A variant's position is its stored tag: add new ones at the end.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum Codec {
    None,
    Lz4,
    Zstd,
}

/// Appends columns' pages to a chunk's bytes.
#[derive(Default)]
pub(crate) struct PageWriter {
    pub bytes: Vec<u8>,
    /// Where the column being written starts in `bytes`.
    pub column_start: usize,
    compressed: Vec<u8>,
    zstd: Option<zstd::bulk::Compressor<'static>>,
}

impl PageWriter {
    /// Writes numbers, for which only lz4 is fast enough to be worth undoing.
    pub fn write<T: Pod>(&mut self, values: &[T]) -> Stream {
        self.write_stream(bytemuck::cast_slice(values), Codec::Lz4)
    }

    pub fn write_text(&mut self, bytes: &[u8]) -> Stream {
        let large = bytes.len() >= MIN_ZSTD_BYTES;
        self.write_stream(bytes, if large { Codec::Zstd } else { Codec::Lz4 })
    }

    fn write_stream(&mut self, bytes: &[u8], codec: Codec) -> Stream {
        let offset = (self.bytes.len() - self.column_start) as u64;
        let mut pages = Vec::new();
        // Packed bits rarely compress, so each failure doubles the pages until the next try.
        let (mut next_try, mut stride) = (0, 1);
        for (index, raw) in bytes.chunks(PAGE_BYTES).enumerate() {
            let mut stored = (Codec::None, raw);
            if index == next_try {
                match self.compress(raw, codec) {
                    Some(size) if size <= raw.len() / 5 * 4 => {
                        stored = (codec, &self.compressed[..size]);
                        stride = 1;
                    }
                    _ => stride = (stride * 2).min(16),
                }
                next_try += stride;
            }
            pages.push(Page {
                codec: stored.0,
                stored_bytes: stored.1.len() as u32,
                checksum: crc32fast::hash(stored.1),
            });
            self.bytes.extend_from_slice(stored.1);
        }
        Stream { offset, size_bytes: bytes.len() as u64, pages }
    }

    /// Compresses into `self.compressed`. A codec that fails only means a page stored as it is.
    fn compress(&mut self, raw: &[u8], codec: Codec) -> Option<usize> {
        let room = lz4_flex::block::get_maximum_output_size(raw.len());
        if self.compressed.len() < room {
            self.compressed.resize(room, 0);
        }
        let out = &mut self.compressed[..];
        match codec {
            Codec::Lz4 if raw.len() >= MIN_LZ4_BYTES => {
                lz4_flex::block::compress_into(raw, out).ok()
            }
            Codec::Zstd => {
                if self.zstd.is_none() {
                    self.zstd = zstd::bulk::Compressor::new(ZSTD_LEVEL).ok();
                }
                self.zstd.as_mut()?.compress_to_buffer(raw, out).ok()
            }
            Codec::Lz4 | Codec::None => None,
        }
    }
}

/// Where one column's stored bytes come from.
pub(crate) enum Source<'a> {
    /// Just the column.
    Memory(&'a [u8]),
    /// The whole chunk file.
    File(Box<dyn FsFile>),
}

/// Reads one column's streams, whole or in part.
pub(crate) struct PageReader<'a> {
    source: Source<'a>,
    path: &'a Path,
    /// The column's place in its file.
    extent: Range<u64>,
    /// By its offset, the page of each stream that `read_part` used last, and that page's index.
    recent: HashMap<u64, (usize, Vec<u8>)>,
    zstd: Option<zstd::bulk::Decompressor<'static>>,
    pub bytes_read: u64,
}

impl<'a> PageReader<'a> {
    pub fn new(source: Source<'a>, path: &'a Path, extent: Range<u64>) -> Self {
        Self { source, path, extent, recent: HashMap::new(), zstd: None, bytes_read: 0 }
    }

    /// An error unless `holds`, which states what the named structure must satisfy.
    pub fn require(&self, holds: bool, structure: &'static str) -> Result<(), Error> {
        holds.then_some(()).ok_or_else(|| self.malformed(structure))
    }

    pub fn malformed(&self, structure: &'static str) -> Error {
        self.damaged(0, Damage::Malformed(structure))
    }

    fn damaged(&self, offset: u64, damage: Damage) -> Error {
        Error::damaged(self.path, self.extent.start.saturating_add(offset), damage)
    }

    /// How many `T`s a stream holds. This also bounds what reading it allocates.
    pub fn count<T>(&self, stream: &Stream) -> Result<usize, Error> {
        let whole = stream.size_bytes.is_multiple_of(size_of::<T>() as u64);
        let paged = stream.size_bytes.div_ceil(PAGE_BYTES as u64) == stream.pages.len() as u64;
        self.require(whole && paged, "page list")?;
        Ok(stream.size_bytes as usize / size_of::<T>())
    }

    pub fn read<T: Pod>(&mut self, stream: &Stream) -> Result<Vec<T>, Error> {
        let mut values = bytemuck::zeroed_vec(self.count::<T>(stream)?);
        let outs = bytemuck::cast_slice_mut(&mut values).chunks_mut(PAGE_BYTES);
        let mut offset = stream.offset;
        for (page, out) in stream.pages.iter().zip(outs) {
            self.read_page(page, offset, out)?;
            offset += u64::from(page.stored_bytes);
        }
        Ok(values)
    }

    /// Some elements of a stream. Ascending calls read each page once.
    pub fn read_part<T: Pod>(
        &mut self,
        stream: &Stream,
        part: Range<usize>,
    ) -> Result<Vec<T>, Error> {
        self.require(part.end <= self.count::<T>(stream)?, "stream length")?;
        let mut values = bytemuck::zeroed_vec(part.len());
        let mut out: &mut [u8] = bytemuck::cast_slice_mut(&mut values);
        let mut position = part.start * size_of::<T>();
        while !out.is_empty() {
            let page = self.recent_page(stream, position / PAGE_BYTES)?;
            let available = page.get(position % PAGE_BYTES..).unwrap_or_default();
            let size = available.len().min(out.len());
            out[..size].copy_from_slice(&available[..size]);
            self.require(size > 0, "page list")?;
            out = &mut out[size..];
            position += size;
        }
        Ok(values)
    }

    pub fn read_one<T: Pod>(&mut self, stream: &Stream, index: usize) -> Result<T, Error> {
        Ok(self.read_part(stream, index..index + 1)?[0])
    }

    fn recent_page(&mut self, stream: &Stream, index: usize) -> Result<&[u8], Error> {
        if let Entry::Occupied(recent) = self.recent.entry(stream.offset)
            && recent.get().0 != index
        {
            recent.remove();
        }
        if !self.recent.contains_key(&stream.offset) {
            let earlier = stream.pages[..index].iter().map(|page| page.stored_bytes.into());
            let offset = earlier.fold(stream.offset, u64::saturating_add);
            let mut raw = vec![0; PAGE_BYTES.min(stream.size_bytes as usize - index * PAGE_BYTES)];
            self.read_page(&stream.pages[index], offset, &mut raw)?;
            self.recent.insert(stream.offset, (index, raw));
        }
        Ok(&self.recent[&stream.offset].1)
    }

    fn read_page(&mut self, page: &Page, offset: u64, out: &mut [u8]) -> Result<(), Error> {
        let stored = self.read_checked(offset, page.stored_bytes, page.checksum)?;
        let size = match page.codec {
            Codec::None => (stored.len() == out.len()).then(|| {
                out.copy_from_slice(&stored);
                stored.len()
            }),
            Codec::Lz4 => lz4_flex::block::decompress_into(&stored, out).ok(),
            Codec::Zstd => {
                let zstd = self.zstd.get_or_insert_default();
                zstd.decompress_to_buffer(&stored, out).ok()
            }
        };
        if size != Some(out.len()) {
            return Err(self.damaged(offset, Damage::Compression));
        }
        Ok(())
    }

    /// Stored bytes at an offset from the start of the column.
    pub fn read_checked(
        &mut self,
        offset: u64,
        size_bytes: u32,
        checksum: u32,
    ) -> Result<Cow<'a, [u8]>, Error> {
        let end = offset.saturating_add(size_bytes.into());
        self.require(end <= self.extent.end - self.extent.start, "page list")?;
        let bytes: Cow<[u8]> = match &mut self.source {
            Source::Memory(bytes) => {
                let bytes: &'a [u8] = bytes;
                let part = bytes.get(offset as usize..end as usize);
                part.unwrap_or_default().into()
            }
            Source::File(file) => file
                .read_at(self.extent.start + offset, size_bytes as usize)
                .map_err(Error::io("read", self.path))?
                .into(),
        };
        self.bytes_read += bytes.len() as u64;
        if bytes.len() != size_bytes as usize {
            return Err(self.damaged(offset, Damage::Truncated));
        }
        if crc32fast::hash(&bytes) != checksum {
            return Err(self.damaged(offset, Damage::Checksum));
        }
        Ok(bytes)
    }
}
