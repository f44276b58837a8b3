//! Values for any number of rows, parked in blocks and read back by position.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::Context;
use crate::Result;
use crate::cpu::data::{self, Buffer, Vector, loops};
use crate::memory::Parked;

pub type Vectors = Vec<Arc<Vector>>;

/// One or more vectors side by side.
#[derive(Default)]
pub struct Column {
    blocks: Vec<Parked>,
    /// The position after each block.
    ends: Vec<u64>,
}

impl Column {
    pub fn push(&mut self, vectors: &[Arc<Vector>], context: &Context) -> Result<()> {
        let rows = vectors.first().map_or(0, |vector| vector.len());
        if rows > 0 {
            self.blocks.push(context.park(&data::pack(vectors, rows)?)?);
            self.ends.push(self.len() + rows as u64);
        }
        Ok(())
    }

    pub fn len(&self) -> u64 {
        self.ends.last().copied().unwrap_or(0)
    }

    /// The block that has `position`.
    pub fn around(&self, position: u64) -> Result<(Range<u64>, Vectors)> {
        let block = self.block_of(position);
        Ok((self.span(block), self.load(block)?))
    }

    /// The values at one or more positions. Each block is loaded once, and one at a time.
    pub fn gather(&self, positions: &[u64]) -> Result<Vectors> {
        let mut wanted = BTreeMap::<usize, Vec<Range<usize>>>::new();
        let mut first = 0;
        while let Some(&position) = positions.get(first) {
            let block = self.block_of(position);
            let span = self.span(block);
            let len = positions[first..].iter().take_while(|next| span.contains(next)).count();
            wanted.entry(block).or_default().push(first..first + len.max(1));
            first += len.max(1);
        }
        let mut parts: Vec<(Buffer<u32>, Vectors)> = Vec::new();
        for (block, stretches) in wanted {
            let rows = Buffer::copy_of(
                &stretches.into_iter().flatten().map(|row| row as u32).collect::<Vec<_>>(),
            );
            let start = self.span(block).start;
            let picks = loops::map(&rows, |row| (positions[row as usize] - start) as u32);
            let take = |vector: Arc<Vector>| Ok(Arc::new(vector.take(&picks)?));
            parts.push((rows, self.load(block)?.into_iter().map(take).collect::<Result<_>>()?));
        }
        if parts.len() == 1 {
            return Ok(parts.swap_remove(0).1);
        }
        let combine = |index: usize| {
            let own: Vec<_> =
                parts.iter().map(|(rows, all)| (rows.clone(), all[index].clone())).collect();
            Ok(Arc::new(Vector::interleave(&own, positions.len())?))
        };
        (0..parts[0].1.len()).map(combine).collect()
    }

    /// The same, of a column of one BIGINT that is never NULL or negative.
    pub fn numbers(&self, positions: &[u64]) -> Result<Buffer<u64>> {
        Ok(loops::map(self.gather(positions)?[0].lanes::<i64>(), |number| number as u64))
    }

    pub fn push_numbers(&mut self, numbers: &[u64], context: &Context) -> Result<()> {
        self.push(&[Arc::new(Vector::of(Buffer::copy_of(numbers).cast::<i64>(), None))], context)
    }

    fn block_of(&self, position: u64) -> usize {
        self.ends.partition_point(|&end| end <= position)
    }

    fn span(&self, block: usize) -> Range<u64> {
        block.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[block]
    }

    fn load(&self, block: usize) -> Result<Vectors> {
        Ok(data::unpack(&self.blocks[block].load()?))
    }
}
