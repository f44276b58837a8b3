//! One bit a row: a condition's value, or the rows that are not NULL.
//!
//! Invariant: the bits past the last row are zero.

use datafusion::arrow::buffer::{self as arrow, BooleanBuffer};

use super::Buffer;
use super::loops::{self, vectorized};

#[derive(Clone, Default)]
pub struct Mask {
    words: Buffer<u64>,
    len: usize,
}

impl Mask {
    /// `write` must set every word. What it leaves past the last row is cleared.
    #[inline]
    pub fn written(len: usize, write: impl FnOnce(&mut [u64])) -> Mask {
        let mut words = Buffer::stale(len.div_ceil(64));
        write(&mut words);
        if !len.is_multiple_of(64) {
            words[len / 64] &= (1 << (len % 64)) - 1;
        }
        Mask { words, len }
    }

    pub fn filled(len: usize, bit: bool) -> Mask {
        Mask::written(len, |words| words.fill(if bit { u64::MAX } else { 0 }))
    }

    pub fn from_fn(len: usize, mut bit: impl FnMut(usize) -> bool) -> Mask {
        Mask::written(len, |words| {
            for (word, first) in words.iter_mut().zip((0..len).step_by(64)) {
                let rows = first..len.min(first + 64);
                *word = rows.fold(0, |word, row| word | u64::from(bit(row)) << (row % 64));
            }
        })
    }

    /// `len` bits of `source`, from bit `first`.
    pub fn from_words(source: &[u64], first: usize, len: usize) -> Mask {
        let (source, shift) = (&source[first / 64..], first % 64);
        Mask::written(len, |words| {
            for (index, word) in words.iter_mut().enumerate() {
                let next = source.get(index + 1).map_or(0, |next| next << 1 << (63 - shift));
                *word = source[index] >> shift | next;
            }
        })
    }

    /// The bits of `source` at `rows`.
    pub fn take_from(source: &[u64], rows: &[u32]) -> Mask {
        loops::test(rows, move |row| source[row as usize / 64] >> (row % 64) & 1 == 1)
    }

    pub fn from_arrow(bits: &BooleanBuffer) -> Mask {
        Mask::written(bits.len(), |words| {
            let source = bits.bit_chunks();
            words.iter_mut().zip(source.iter_padded()).for_each(|(word, bits)| *word = bits);
        })
    }

    pub fn to_arrow(&self) -> BooleanBuffer {
        BooleanBuffer::new(arrow::Buffer::from_slice_ref(&*self.words), 0, self.len)
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn words(&self) -> &[u64] {
        &self.words
    }

    #[inline]
    pub fn get(&self, row: usize) -> bool {
        self.words[row / 64] >> (row % 64) & 1 == 1
    }

    #[inline]
    pub fn set(&mut self, row: usize, bit: bool) {
        let word = &mut self.words[row / 64];
        *word = *word & !(1 << (row % 64)) | u64::from(bit) << (row % 64);
    }

    /// Overwrites the bits from `first` on, which must be clear, with `other`.
    pub fn paste(&mut self, first: usize, other: &Mask) {
        let (words, shift) = (&mut self.words[first / 64..], first % 64);
        for (index, &word) in other.words.iter().enumerate() {
            words[index] |= word << shift;
            if let Some(next) = words.get_mut(index + 1) {
                *next |= word >> 1 >> (63 - shift);
            }
        }
    }

    pub fn count(&self) -> usize {
        count_ones(&self.words)
    }

    pub fn any(&self) -> bool {
        self.words.iter().any(|&word| word != 0)
    }

    /// The rows whose bit is set, ascending.
    pub fn rows(&self) -> Buffer<u32> {
        list_ones(&self.words)
    }

    /// A mask of `len` rows that has this one's bits at `rows`, and no others.
    pub fn spread(&self, rows: &[u32], len: usize) -> Mask {
        let mut spread = Mask::filled(len, false);
        self.rows().iter().for_each(|&index| spread.set(rows[index as usize] as usize, true));
        spread
    }

    pub fn not(&self) -> Mask {
        Mask::filled(self.len, true).and_not(self)
    }

    pub fn and(self, other: &Mask) -> Mask {
        self.combine(other, |a, b| a & b)
    }

    pub fn or(self, other: &Mask) -> Mask {
        self.combine(other, |a, b| a | b)
    }

    pub fn and_not(self, other: &Mask) -> Mask {
        self.combine(other, |a, b| a & !b)
    }

    /// Only the bits of `rows`, where `None` stands for all.
    pub fn within(self, rows: Option<&Mask>) -> Mask {
        match rows {
            Some(rows) => self.and(rows),
            None => self,
        }
    }

    /// The rows that are in all of `masks`, where `None` stands for every row.
    pub fn common<'a>(masks: impl IntoIterator<Item = Option<&'a Mask>>) -> Option<Mask> {
        let mut masks = masks.into_iter().flatten();
        let first = masks.next()?.clone();
        Some(masks.fold(first, Mask::and))
    }

    /// `None` if every bit is set.
    pub fn unless_full(self) -> Option<Mask> {
        (self.count() < self.len).then_some(self)
    }

    fn combine(mut self, other: &Mask, operation: impl Fn(u64, u64) -> u64) -> Mask {
        for (word, &other) in self.words.iter_mut().zip(other.words.iter()) {
            *word = operation(*word, other);
        }
        self
    }
}

/// For each byte, the positions of its set bits.
static POSITIONS: [[u32; 8]; 256] = {
    let mut table = [[0; 8]; 256];
    let mut byte = 0;
    while byte < 256 {
        let (mut rest, mut found) = (byte as u32, 0);
        while rest != 0 {
            table[byte][found] = rest.trailing_zeros();
            (rest, found) = (rest & (rest - 1), found + 1);
        }
        byte += 1;
    }
    table
};

vectorized! {
    fn count_ones(words: &[u64]) -> usize {
        let mut count = 0;
        for word in words {
            count += word.count_ones() as usize;
        }
        count
    }

    /// Both loops write a fixed number of positions and then advance by how many were real, so
    /// that no branch depends on a single bit.
    fn list_ones(words: &[u64]) -> Buffer<u32> {
        let count = count_ones(words);
        let mut list = Buffer::stale(count + 64);
        let (rows, mut found) = (&mut *list, 0);
        if count < 3 * words.len() {
            for (index, &word) in words.iter().enumerate() {
                let (mut rest, mut next) = (word, found);
                loop {
                    for row in &mut rows[next..next + 4] {
                        *row = index as u32 * 64 + rest.trailing_zeros();
                        rest &= rest.wrapping_sub(1);
                    }
                    next += 4;
                    if rest == 0 {
                        break;
                    }
                }
                found += word.count_ones() as usize;
            }
        } else {
            for (index, &byte) in bytemuck::cast_slice::<u64, u8>(words).iter().enumerate() {
                let positions = POSITIONS[usize::from(byte)];
                for (row, position) in rows[found..found + 8].iter_mut().zip(positions) {
                    *row = index as u32 * 8 + position;
                }
                found += byte.count_ones() as usize;
            }
        }
        list.set_len(count);
        list
    }
}
