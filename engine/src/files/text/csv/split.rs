//! Finds the rows and fields of CSV text.
//!
//! A quote opens a field only at its start, so `5" nail` is plain text. A row whose quotes are wrong
//! costs its first line alone, and the search goes on from the next.

use crate::files::text::source::{Block, Cell, Row, Split, line_breaks, whole_lines};
use crate::plan::files::{CsvOptions, LineEnd};

#[derive(Clone)]
pub struct Dialect {
    pub delimiter: String,
    pub quote: Option<u8>,
    /// A backslash outside quotes if there is no `quote`, and else what escapes within them.
    pub escape: Option<u8>,
    pub line_end: Option<LineEnd>,
}

impl Dialect {
    pub fn new(delimiter: &str, options: &CsvOptions) -> Dialect {
        let (quote, escape) = match (options.has_backslashes, options.quote.unwrap_or(Some(b'"'))) {
            (true, _) => (None, Some(b'\\')),
            (_, quote) => {
                (quote, quote.and(options.escape).filter(|escape| Some(*escape) != quote))
            }
        };
        Dialect { delimiter: delimiter.to_owned(), quote, escape, line_end: options.line_end }
    }

    /// The whole rows at the start of `bytes`, up to `max_rows`.
    pub fn split(&self, bytes: &[u8], is_last: bool, mut line: u64, max_rows: usize) -> Split {
        let bytes = whole_lines(bytes, is_last);
        let first = self.delimiter.as_bytes()[0];
        let signs =
            [first, self.quote.unwrap_or(first), self.escape.unwrap_or(first), b'\n', b'\r'];
        let marks = Marks::new(bytes, signs);
        let cells = Vec::with_capacity(bytes.len().min(max_rows.saturating_mul(256)) / 6);
        let mut splitter =
            Splitter { dialect: self, bytes, is_last, marks, cells, has_breaks: false };
        let (mut block, mut start) = (Block::default(), 0);
        while start < bytes.len() && block.rows.len() + block.bad.len() < max_rows {
            let first_cell = splitter.cells.len();
            let row = |end: usize, cells: usize| Row {
                line,
                bytes: start as u32..end as u32,
                cells: first_cell as u32..cells as u32,
            };
            let end = match splitter.row(start) {
                Ok(end) => {
                    block.rows.push(row(end, splitter.cells.len()));
                    end
                }
                Err(Stop::Unfinished) => break,
                Err(Stop::Malformed(cause)) => {
                    let rest = memchr::memchr2(b'\n', b'\r', &bytes[start..]);
                    let end = rest.map_or(bytes.len(), |at| start + at);
                    splitter.cells.truncate(first_cell);
                    block.bad.push(row(end, first_cell).malformed(cause));
                    splitter.marks.restart(end);
                    end
                }
            };
            if std::mem::take(&mut splitter.has_breaks) {
                line += line_breaks(&bytes[start..end]);
            }
            let is_pair = bytes[end..].starts_with(b"\r\n") && self.line_end != Some(LineEnd::Cr);
            (start, line) = (bytes.len().min(end + 1 + usize::from(is_pair)), line + 1);
            splitter.marks.pass(start);
        }
        block.cells = splitter.cells;
        Split { block, taken_bytes: start, next_line: line }
    }
}

enum Stop {
    Unfinished,
    Malformed(&'static str),
}

struct Splitter<'a> {
    dialect: &'a Dialect,
    bytes: &'a [u8],
    is_last: bool,
    marks: Marks<'a>,
    cells: Vec<Cell>,
    /// Whether the row has line breaks inside it.
    has_breaks: bool,
}

impl Splitter<'_> {
    /// Adds the cells of the row at `start`, and returns where its line end is.
    #[inline]
    fn row(&mut self, start: usize) -> Result<usize, Stop> {
        let (bytes, dialect) = (self.bytes, self.dialect);
        let (delimiter, first) = (dialect.delimiter.as_bytes(), dialect.delimiter.as_bytes()[0]);
        let open = |start: usize| Cell {
            start: start as u32,
            end: 0,
            is_quoted: false,
            has_escapes: false,
        };
        let mut cell = open(start);
        loop {
            let Some(at) = self.marks.next() else {
                let end = if self.is_last { bytes.len() } else { return Err(Stop::Unfinished) };
                return self.close(cell, end).map(|()| end);
            };
            match bytes[at] {
                byte if byte == first && delimiter.len() == 1 => {
                    self.close(cell, at)?;
                    cell = open(at + 1);
                }
                byte if byte == first && bytes[at..].starts_with(delimiter) => {
                    self.close(cell, at)?;
                    cell = open(at + delimiter.len());
                    self.marks.pass(at + delimiter.len());
                }
                b'\n' | b'\r' if self.is_line_end(at) => return self.close(cell, at).map(|()| at),
                b'\n' | b'\r' => self.has_breaks = true,
                byte if Some(byte) == dialect.quote => {
                    let before = &bytes[cell.start as usize..at];
                    if !cell.is_quoted && before.iter().rev().all(|byte| *byte == b' ') {
                        cell = self.quoted(at + 1)?;
                    }
                }
                byte if Some(byte) == dialect.escape && dialect.quote.is_none() => {
                    cell.has_escapes = true;
                    if !matches!(bytes.get(at + 1), Some(b'\n' | b'\r')) {
                        self.marks.pass(at + 2);
                    }
                }
                _ => {}
            }
        }
    }

    #[inline(always)]
    fn close(&mut self, mut cell: Cell, at: usize) -> Result<(), Stop> {
        if !cell.is_quoted {
            cell.end = at as u32;
        } else if self.bytes[cell.end as usize + 1..at].iter().any(|byte| *byte != b' ') {
            return Err(Stop::Malformed(
                "a quoted field goes on after its closing quote; \
                 double the quotes inside it, or set ESCAPE, or QUOTE = '' if quotes are plain text",
            ));
        }
        self.cells.push(cell);
        Ok(())
    }

    fn is_line_end(&self, at: usize) -> bool {
        let is_pair = || self.bytes[at..].starts_with(b"\r\n");
        match self.dialect.line_end {
            None => true,
            Some(LineEnd::Lf) => self.bytes[at] == b'\n' || is_pair(),
            Some(LineEnd::CrLf) => is_pair(),
            Some(LineEnd::Cr) => self.bytes[at] == b'\r',
        }
    }

    /// The field whose text starts at `start`, after a quote.
    fn quoted(&mut self, start: usize) -> Result<Cell, Stop> {
        let Dialect { quote, escape, .. } = *self.dialect;
        let mut has_escapes = false;
        while let Some(at) = self.marks.next() {
            let (byte, next) = (Some(self.bytes[at]), self.bytes.get(at + 1).copied());
            if (byte == quote || byte == escape)
                && next.is_some()
                && (next == quote || next == byte)
            {
                has_escapes = true;
                self.marks.pass(at + 2);
            } else if byte == quote {
                return Ok(Cell {
                    start: start as u32,
                    end: at as u32,
                    is_quoted: true,
                    has_escapes,
                });
            } else {
                self.has_breaks |= matches!(byte, Some(b'\n' | b'\r'));
            }
        }
        Err(if self.is_last {
            Stop::Malformed("a quote is opened and never closed")
        } else {
            Stop::Unfinished
        })
    }
}

/// The places of a few signs, found 64 bytes at a time.
struct Marks<'a> {
    bytes: &'a [u8],
    signs: [u8; 5],
    base: usize,
    /// A bit for each sign from `base` on that has not been returned.
    mask: u64,
}

impl<'a> Marks<'a> {
    fn new(bytes: &'a [u8], signs: [u8; 5]) -> Marks<'a> {
        let mut marks = Marks { bytes, signs, base: 0, mask: 0 };
        marks.restart(0);
        marks
    }

    #[inline]
    fn restart(&mut self, base: usize) {
        let rest = self.bytes.get(base..).unwrap_or_default();
        self.base = base;
        self.mask = match rest.first_chunk() {
            Some(window) => mask(window, self.signs),
            None => {
                let mut window = [0; 64];
                window[..rest.len()].copy_from_slice(rest);
                mask(&window, self.signs) & ((1 << rest.len()) - 1)
            }
        };
    }

    /// Forgets the signs before `at`.
    #[inline]
    fn pass(&mut self, at: usize) {
        match at.saturating_sub(self.base) {
            bits @ ..64 => self.mask &= u64::MAX << bits,
            _ => self.restart(at),
        }
    }

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        while self.mask == 0 {
            if self.base + 64 >= self.bytes.len() {
                return None;
            }
            self.restart(self.base + 64);
        }
        let at = self.base + self.mask.trailing_zeros() as usize;
        self.mask &= self.mask - 1;
        Some(at)
    }
}

/// The comparisons become vector instructions, and a product gathers eight results into a byte.
#[inline]
fn mask(window: &[u8; 64], signs: [u8; 5]) -> u64 {
    let mut found = [0_u8; 64];
    for (found, byte) in found.iter_mut().zip(window) {
        *found = signs.iter().fold(0, |any, sign| any | u8::from(byte == sign));
    }
    let gathered =
        |eight: &[u8; 8]| u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56;
    found.as_chunks().0.iter().rev().fold(0, |mask, eight| mask << 8 | gathered(eight))
}
