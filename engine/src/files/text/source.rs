//! A text file's bytes as UTF-8, in blocks that end where a row does.

use std::borrow::Cow;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::Result;
use crate::files::location::Place;
use crate::files::{file_error, options};
use crate::plan::files::{Codec, FileEntry, FileOptions};

/// With its cells, a block stays in a core's own cache.
const BLOCK_BYTES: usize = 512 << 10;
const MAX_ROW_BYTES: usize = 128 << 20;

/// Whole rows of one file.
#[derive(Default)]
pub struct Block {
    pub bytes: Vec<u8>,
    pub rows: Vec<Row>,
    /// The fields of all rows of a CSV file.
    pub cells: Vec<Cell>,
    pub bad: Vec<Bad>,
}

#[derive(Clone)]
pub struct Row {
    /// The line on which it starts, from 1.
    pub line: u64,
    pub bytes: Range<u32>,
    pub cells: Range<u32>,
}

#[derive(Clone, Copy)]
pub struct Cell {
    pub start: u32,
    pub end: u32,
    pub is_quoted: bool,
    pub has_escapes: bool,
}

/// A row that cannot be loaded.
pub struct Bad {
    pub row: Row,
    /// Among the columns that the files hold.
    pub column: Option<usize>,
    pub cause: String,
    pub fault: Fault,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Malformed,
    /// It is not what the start of the files led to expect.
    Unforeseen,
    /// It can be read in two ways. Skipping such rows would skip good ones.
    Ambiguous,
}

impl Row {
    pub fn range(&self) -> Range<usize> {
        self.bytes.start as usize..self.bytes.end as usize
    }

    pub fn malformed(&self, cause: impl Into<String>) -> Bad {
        Bad { row: self.clone(), column: None, cause: cause.into(), fault: Fault::Malformed }
    }
}

/// The text of a block's `bytes`. Each row that is not text in the file's encoding moves to `bad`.
pub fn text<'a>(
    bytes: &'a [u8],
    rows: &mut Vec<Row>,
    bad: &mut Vec<Bad>,
    encoding: Option<&str>,
) -> Cow<'a, str> {
    let mut refuse = |is_bad: &dyn Fn(&[u8]) -> bool, cause: &str| {
        let found = rows.extract_if(.., |row| is_bad(&bytes[row.range()]));
        bad.extend(found.map(|row| row.malformed(cause)));
    };
    // A decoder puts this character in the place of what it cannot read.
    let is_replaced = |bytes: &[u8]| memchr::memmem::find(bytes, "\u{fffd}".as_bytes()).is_some();
    if let Some(name) = encoding.filter(|name| !name.starts_with("UTF") && is_replaced(bytes)) {
        refuse(&is_replaced, &format!("it is not {name}; set ENCODING to what the file has"));
    }
    if let Ok(text) = simdutf8::basic::from_utf8(bytes) {
        return text.into();
    }
    let cause = "it is not UTF-8; set ENCODING to what the file has, such as 'windows-1252'";
    refuse(&|bytes| str::from_utf8(bytes).is_err(), cause);
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|_| '?'));
    }
    text.into()
}

/// How many line breaks `bytes` hold, of any kind.
pub fn line_breaks(bytes: &[u8]) -> u64 {
    let is_break = |at: &usize| bytes[*at] == b'\n' || bytes.get(at + 1) != Some(&b'\n');
    memchr::memchr2_iter(b'\n', b'\r', bytes).filter(is_break).count() as u64
}

/// The whole lines of `bytes`, so that a parser may look past any byte but the last line break.
pub fn whole_lines(bytes: &[u8], is_last: bool) -> &[u8] {
    if is_last {
        return bytes;
    }
    let open = bytes.strip_suffix(b"\r").unwrap_or(bytes);
    &bytes[..memchr::memrchr2(b'\n', b'\r', open).map_or(0, |at| at + 1)]
}

/// What a format makes of the start of some bytes.
#[derive(Default)]
pub struct Split {
    /// Without its bytes.
    pub block: Block,
    pub taken_bytes: usize,
    pub next_line: u64,
}

pub struct Source {
    path: String,
    reader: Box<dyn Read + Send>,
    stored_bytes: Arc<AtomicU64>,
    pending: Vec<u8>,
    line: u64,
    is_at_end: bool,
}

struct Counted(Box<dyn Read + Send>, Arc<AtomicU64>);

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|read| _ = self.1.fetch_add(*read as u64, Relaxed))
    }
}

impl Source {
    pub fn open(place: &Place, file: &FileEntry, options: &FileOptions) -> Result<Source> {
        Source::new(place.open(file).map_err(|error| file_error(&file.path, error))?, file, options)
    }

    pub fn new(
        stored: Box<dyn Read + Send>,
        file: &FileEntry,
        options: &FileOptions,
    ) -> Result<Source> {
        let (stored_bytes, path) = (Arc::<AtomicU64>::default(), file.path.clone());
        let unreadable = |error| file_error(&file.path, error);
        let stored = Counted(stored, stored_bytes.clone());
        let plain: Box<dyn Read + Send> =
            match options.compression.unwrap_or(options::codec_of(&path).0) {
                Codec::Gzip => Box::new(flate2::read::MultiGzDecoder::new(stored)),
                Codec::Zstd => Box::new(zstd::Decoder::new(stored).map_err(unreadable)?),
                _ => Box::new(stored),
            };
        let encoding =
            options.encoding.as_ref().and_then(|name| Encoding::for_label(name.as_bytes()));
        let mut decoding = DecodeReaderBytesBuilder::new();
        decoding.encoding(encoding).bom_override(true).strip_bom(true).utf8_passthru(true);
        let reader = Box::new(decoding.build(plain));
        let mut source =
            Source { path, reader, stored_bytes, pending: Vec::new(), line: 1, is_at_end: false };
        source.read_more()?;
        if source.pending.iter().take(4).any(|byte| *byte == 0) {
            let cause = "it starts with NUL bytes, so it is not UTF-8 text; set ENCODING or FORMAT";
            return Err(file_error(&file.path, cause));
        }
        Ok(source)
    }

    /// The bytes that have been read and not taken, and whether they are the file's last.
    pub fn pending(&self) -> (&[u8], bool) {
        (&self.pending, self.is_at_end)
    }

    /// How many bytes have come from the disk since the last call.
    pub fn take_stored_bytes(&self) -> u64 {
        self.stored_bytes.swap(0, Relaxed)
    }

    /// Reads a block, or as much again as is pending, so that a long row is split only a few times.
    pub fn read_more(&mut self) -> Result<()> {
        if self.pending.len() >= MAX_ROW_BYTES {
            let (line, most) = (self.line, MAX_ROW_BYTES >> 20);
            let cause = format!(
                "line {line}: a quote is never closed, or the row is past the limit of {most} MB"
            );
            return Err(file_error(&self.path, cause));
        }
        let wanted = BLOCK_BYTES.max(self.pending.len());
        self.pending.reserve_exact(wanted);
        let read = (&mut self.reader).take(wanted as u64).read_to_end(&mut self.pending);
        self.is_at_end = read.map_err(|error| file_error(&self.path, error))? < wanted;
        Ok(())
    }

    /// `split` gets the pending bytes, whether they are the last, and the number of their first line.
    pub fn next_block(
        &mut self,
        mut split: impl FnMut(&[u8], bool, u64) -> Result<Split, String>,
    ) -> Result<Option<Block>> {
        loop {
            if !self.is_at_end && self.pending.len() < BLOCK_BYTES {
                self.read_more()?;
            }
            let Split { mut block, taken_bytes, next_line } =
                split(&self.pending, self.is_at_end, self.line)
                    .map_err(|cause| file_error(&self.path, cause))?;
            if taken_bytes > 0 {
                let rest = self.pending.split_off(taken_bytes);
                (block.bytes, self.line) = (std::mem::replace(&mut self.pending, rest), next_line);
                return Ok(Some(block));
            }
            if self.is_at_end {
                return Ok(None);
            }
            self.read_more()?;
        }
    }
}
