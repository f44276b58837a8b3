//! Byte strings end to end, for text with too many distinct values for a dictionary.
//!
//! On disk, packed lengths stand in for the offsets, at a fraction of their size.

use serde::{Deserialize, Serialize};

use super::packed::{StoredPacked, by_block};
use super::{BLOCK_ROWS, Packed};
use crate::page::{PageReader, PageWriter, Stream};
use crate::{ByteStrings, Error};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plain(pub(super) ByteStrings);

impl Plain {
    pub fn new(strings: &ByteStrings) -> Self {
        Self(ByteStrings {
            offsets: strings.offsets.clone(),
            bytes: strings.bytes[..strings.offsets[strings.len()] as usize].to_vec(),
        })
    }

    pub fn strings(&self) -> &ByteStrings {
        &self.0
    }
}

/// Also how a dictionary stores its entries.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct StoredStrings {
    count: u32,
    lengths: StoredPacked,
    /// The offset of each block's first string, so that finding one needs one block of lengths.
    block_offsets: Stream,
    bytes: Stream,
}

impl StoredStrings {
    pub(super) fn write(strings: &ByteStrings, pages: &mut PageWriter) -> Self {
        // A length past 2 GiB wraps here and wraps back on reading.
        let lengths = strings.offsets.windows(2).map(|ends| (ends[1] - ends[0]) as i32);
        let starts = strings.offsets[..strings.len()].iter().copied();
        Self {
            count: strings.len() as u32,
            lengths: Packed::pack(&lengths.collect::<Vec<_>>()).write(pages),
            block_offsets: pages.write(&starts.step_by(BLOCK_ROWS).collect::<Vec<_>>()),
            bytes: pages.write_text(&strings.bytes),
        }
    }

    pub(super) fn count(&self) -> usize {
        self.count as usize
    }

    pub(super) fn read(&self, pages: &mut PageReader) -> Result<ByteStrings, Error> {
        let lengths = self.lengths.read(pages, self.count())?;
        let mut offsets = vec![0; self.count() + 1];
        let end = fill_offsets(&lengths, &mut offsets);
        let block_offsets: Vec<u32> = pages.read(&self.block_offsets)?;
        let starts = offsets[..self.count()].iter().step_by(BLOCK_ROWS);
        let sound = end
            .is_some_and(|end| pages.count::<u8>(&self.bytes).ok() == Some(end as usize))
            && starts.eq(&block_offsets);
        pages.require(sound, "list of text lengths")?;
        let bytes = pages.read(&self.bytes)?;
        Ok(ByteStrings { offsets, bytes })
    }

    pub(super) fn read_rows(
        &self,
        pages: &mut PageReader,
        rows: &[u32],
    ) -> Result<ByteStrings, Error> {
        let mut strings = ByteStrings::default();
        let mut offsets = [0; BLOCK_ROWS + 1];
        for (block, rows) in by_block(rows) {
            pages.require(block * BLOCK_ROWS < self.count(), "list of text lengths")?;
            let count = BLOCK_ROWS.min(self.count() - block * BLOCK_ROWS);
            offsets[0] = pages.read_one(&self.block_offsets, block)?;
            let lengths = self.lengths.read_block(pages, block)?;
            let end = fill_offsets(&lengths, &mut offsets[..=count]);
            for row in rows {
                pages.require(end.is_some() && row < count, "list of text lengths")?;
                let part = offsets[row] as usize..offsets[row + 1] as usize;
                strings.push(&pages.read_part(&self.bytes, part)?);
            }
        }
        Ok(strings)
    }
}

/// Continues `offsets` from its first element. Returns the last, unless it overflows.
fn fill_offsets(lengths: &Packed, offsets: &mut [u32]) -> Option<u32> {
    let mut end = u64::from(offsets[0]);
    lengths.decode::<i32>(0, bytemuck::cast_slice_mut(&mut offsets[1..]));
    for offset in &mut offsets[1..] {
        end += u64::from(*offset);
        *offset = end as u32;
    }
    end.try_into().ok()
}
