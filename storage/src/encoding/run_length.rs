//! Integers that repeat in long runs.

use serde::{Deserialize, Serialize};

use super::BLOCK_ROWS;
use crate::page::{PageReader, PageWriter, Stream};
use crate::{Error, Integer};

/// Run `i` holds `values[i]` up to, but not including, row `ends[i]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunLength {
    values: Vec<i128>,
    ends: Vec<u32>,
    block_runs: Vec<u32>,
}

impl RunLength {
    pub(super) const RUN_BYTES: usize = size_of::<i128>() + size_of::<u32>();

    /// Gives up as soon as there are more than `max_runs`.
    pub fn encode<T: Integer>(values: &[T], max_runs: usize) -> Option<Self> {
        let (mut run_values, mut ends, mut end) = (Vec::new(), Vec::new(), 0);
        for run in values.chunk_by(|a, b| a == b) {
            if ends.len() == max_runs {
                return None;
            }
            end += run.len() as u32;
            run_values.push(run[0].into());
            ends.push(end);
        }
        Some(Self::new(run_values, ends))
    }

    fn new(values: Vec<i128>, ends: Vec<u32>) -> Self {
        let block_starts = (0..ends.last().copied().unwrap_or(0)).step_by(BLOCK_ROWS);
        let block_runs = block_starts.map(|row| ends.partition_point(|&end| end <= row) as u32);
        Self { block_runs: block_runs.collect(), values, ends }
    }

    pub fn values(&self) -> &[i128] {
        &self.values
    }

    pub fn ends(&self) -> &[u32] {
        &self.ends
    }

    /// The run that holds each block's first row, which bounds the search for any row.
    pub fn block_runs(&self) -> &[u32] {
        &self.block_runs
    }

    pub fn size_bytes(&self) -> usize {
        self.ends.len() * Self::RUN_BYTES + size_of_val(self.block_runs())
    }

    /// The run that holds `row`, known to be no earlier than `from`.
    #[inline]
    fn find_run(&self, row: usize, from: usize) -> usize {
        let mut run = from.max(self.block_runs[row / BLOCK_ROWS] as usize);
        while self.ends[run] as usize <= row {
            run += 1;
        }
        run
    }

    pub(super) fn decode<T: Integer>(&self, first_row: usize, out: &mut [T]) {
        let (mut done, mut run) = (0, 0);
        while done < out.len() {
            run = self.find_run(first_row + done, run);
            let end = out.len().min(self.ends[run] as usize - first_row);
            out[done..end].fill(T::truncate(self.values[run]));
            done = end;
        }
    }

    pub(super) fn gather<T: Integer>(&self, first_row: usize, rows: &[u32], out: &mut [T]) {
        let mut run = 0;
        for (out, &row) in out.iter_mut().zip(rows) {
            run = self.find_run(first_row + row as usize, run);
            *out = T::truncate(self.values[run]);
        }
    }

    pub(super) fn write(&self, pages: &mut PageWriter) -> StoredRunLength {
        StoredRunLength { values: pages.write(&self.values), ends: pages.write(&self.ends) }
    }
}

/// The block index is rebuilt on reading.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct StoredRunLength {
    values: Stream,
    ends: Stream,
}

impl StoredRunLength {
    pub(super) fn read(&self, pages: &mut PageReader, rows: usize) -> Result<RunLength, Error> {
        let values: Vec<i128> = pages.read(&self.values)?;
        let ends: Vec<u32> = pages.read(&self.ends)?;
        let sound = values.len() == ends.len()
            && ends.is_sorted()
            && ends.last().map_or(0, |&end| end as usize) == rows;
        pages.require(sound, "list of runs")?;
        Ok(RunLength::new(values, ends))
    }

    pub(super) fn read_rows(
        &self,
        pages: &mut PageReader,
        rows: &[u32],
    ) -> Result<Vec<i128>, Error> {
        let ends: Vec<u32> = pages.read(&self.ends)?;
        rows.iter()
            .map(|&row| pages.read_one(&self.values, ends.partition_point(|&end| end <= row)))
            .collect()
    }
}
