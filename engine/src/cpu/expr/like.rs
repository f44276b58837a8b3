//! LIKE with a constant pattern. Matching never backtracks past a `%`.

use datafusion::arrow::array::AsArray;
use memchr::memmem::Finder;
use penstock_storage::ByteStrings;

use super::Program;
use crate::Result;
use crate::cpu::data::{Batch, Mask, Vector};

pub struct Pattern {
    /// What comes before the first `%`.
    head: Segment,
    /// What lies between one `%` and the next.
    middle: Vec<Segment>,
    /// What follows the last `%`, if there is one.
    tail: Option<Segment>,
    /// The longest literal after the first `%`, which every match contains.
    clue: Option<Finder<'static>>,
}

/// A part of a pattern without `%`.
#[derive(Default)]
struct Segment {
    pieces: Vec<Piece>,
    chars: usize,
}

enum Piece {
    Literal(Box<Finder<'static>>),
    AnyChar,
}

impl Pattern {
    pub fn new(pattern: &str) -> Pattern {
        let mut segments = Vec::new();
        let (mut segment, mut literal) = (Segment::default(), String::new());
        let mut chars = pattern.chars();
        while let Some(char) = chars.next() {
            match char {
                '%' => {
                    segment.push_literal(&mut literal);
                    segments.push(std::mem::take(&mut segment));
                }
                '_' => {
                    segment.push_literal(&mut literal);
                    segment.pieces.push(Piece::AnyChar);
                    segment.chars += 1;
                }
                '\\' => literal.push(chars.next().unwrap_or('\\')),
                _ => literal.push(char),
            }
        }
        segment.push_literal(&mut literal);
        if segments.is_empty() {
            return Pattern { head: segment, middle: segments, tail: None, clue: None };
        }
        let head = segments.remove(0);
        let literals =
            segments.iter().flat_map(|segment| &segment.pieces).filter_map(Piece::finder);
        let clue = literals.max_by_key(|finder| finder.needle().len()).cloned();
        Pattern { head, middle: segments, tail: Some(segment), clue }
    }

    pub fn test(&self, subject: &Program, batch: &mut Batch) -> Result<Vector> {
        let rows = batch.rows();
        if let Some((column, first_row)) = subject.as_column().and_then(|var| batch.encoded(var))
            && let Some(strings) = column.plain_strings()
        {
            let found = self.test_stored(strings, first_row, rows);
            return Ok(Vector::of_bools(found, column.valid(first_row, rows, None)));
        }
        let subject = subject.run(batch)?;
        let texts = subject.arrow().as_string_view();
        let found = Mask::from_fn(rows, |row| self.matches(texts.value(row).as_bytes()));
        Ok(Vector::of_bools(found, subject.valid.clone()))
    }

    /// Stored texts lie end to end, so one search for the clue passes over many of them.
    fn test_stored(&self, strings: &ByteStrings, first_row: usize, rows: usize) -> Mask {
        let Some(clue) = &self.clue else {
            return Mask::from_fn(rows, |row| self.matches(strings.get(first_row + row)));
        };
        let offsets = &strings.offsets[first_row..=first_row + rows];
        let bytes = &strings.bytes[..offsets[rows] as usize];
        let (mut found, mut row) = (Mask::filled(rows, false), 0);
        while let Some(distance) = clue.find(&bytes[offsets[row] as usize..]) {
            let place = offsets[row] + distance as u32;
            row += offsets[row + 1..].iter().take_while(|&&end| end <= place).count();
            found.set(row, self.matches(strings.get(first_row + row)));
            row += 1;
        }
        found
    }

    pub fn matches(&self, text: &[u8]) -> bool {
        let Some(rest) = self.head.strip(text) else { return false };
        let Some(tail) = &self.tail else { return rest.is_empty() };
        let Some(rest) = tail.strip_from_end(rest) else { return false };
        self.middle.iter().try_fold(rest, |rest, segment| segment.skip_past(rest)).is_some()
    }
}

impl Piece {
    fn finder(&self) -> Option<&Finder<'static>> {
        if let Piece::Literal(finder) = self { Some(finder) } else { None }
    }
}

impl Segment {
    fn push_literal(&mut self, literal: &mut String) {
        if !literal.is_empty() {
            self.pieces.push(Piece::Literal(Box::new(Finder::new(literal).into_owned())));
            self.chars += literal.chars().count();
            literal.clear();
        }
    }

    /// What follows the segment, if `text` starts with it.
    #[inline]
    fn strip<'a>(&self, text: &'a [u8]) -> Option<&'a [u8]> {
        self.pieces.iter().try_fold(text, |rest, piece| match piece {
            // The first byte settles most rows without a call.
            Piece::Literal(literal) if rest.first() != literal.needle().first() => None,
            Piece::Literal(literal) => rest.strip_prefix(literal.needle()),
            Piece::AnyChar => skip_char(rest),
        })
    }

    /// What precedes the segment, if `text` ends with it.
    #[inline]
    fn strip_from_end<'a>(&self, text: &'a [u8]) -> Option<&'a [u8]> {
        let Some(before_last) = self.chars.checked_sub(1) else { return Some(text) };
        let start = (0..text.len()).rev().filter(|&at| starts_char(text[at])).nth(before_last)?;
        self.strip(&text[start..]).map(|_| &text[..start])
    }

    /// What follows the segment's first occurrence.
    #[inline]
    fn skip_past<'a>(&self, mut text: &'a [u8]) -> Option<&'a [u8]> {
        loop {
            if let Some(literal) = self.pieces.first().and_then(Piece::finder) {
                text = &text[literal.find(text)?..];
                if self.pieces.len() == 1 {
                    return Some(&text[literal.needle().len()..]);
                }
            }
            if let Some(rest) = self.strip(text) {
                return Some(rest);
            }
            text = skip_char(text)?;
        }
    }
}

fn starts_char(byte: u8) -> bool {
    byte & 0xc0 != 0x80
}

fn skip_char(text: &[u8]) -> Option<&[u8]> {
    let (_, rest) = text.split_first()?;
    Some(&rest[rest.iter().take_while(|&&byte| !starts_char(byte)).count()..])
}
