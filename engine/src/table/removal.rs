//! The rows that one statement deletes or updates, by their row ids.

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use parking_lot::Mutex;
use penstock_storage::{Bitmap, Change, Table, TableId};

use super::{PlacedChunk, placed_chunks};
use crate::exec::carrier;
use crate::{Error, Result};

pub struct Removal {
    table: TableId,
    chunks: Vec<PlacedChunk>,
    /// For each of `chunks`.
    marks: Mutex<Vec<Option<Bitmap>>>,
    refuses_repeats: bool,
}

impl Removal {
    pub fn new(table: &Table, refuses_repeats: bool) -> Removal {
        let chunks = placed_chunks(table);
        Removal { table: table.id, marks: vec![None; chunks.len()].into(), chunks, refuses_repeats }
    }

    /// A copy, whose further marks count only if it is adopted.
    pub fn draft(&self) -> Removal {
        Removal { chunks: self.chunks.clone(), marks: self.marks.lock().clone().into(), ..*self }
    }

    pub fn adopt(&self, draft: &Removal) {
        *self.marks.lock() = std::mem::take(&mut draft.marks.lock());
    }

    /// Returns which of the rows had not been marked yet. A join may bring a row many times.
    pub fn mark(&self, row_ids: &ArrayRef) -> Result<BooleanArray> {
        let (row_ids, mut marks) = (carrier::to_sql(row_ids, &DataType::Int64)?, self.marks.lock());
        let mut index = 0;
        let mark = |&id: &i64| {
            let within = |placed: &PlacedChunk| (id as u64).wrapping_sub(placed.first_row);
            if within(&self.chunks[index]) >= self.chunks[index].chunk.rows.into() {
                index = self.chunks.partition_point(|placed| placed.first_row <= id as u64) - 1;
            }
            let placed = &self.chunks[index];
            let none = || Bitmap::from_words(Vec::new(), placed.chunk.rows as usize);
            marks[index].get_or_insert_with(none).insert(within(placed) as usize)
        };
        let are_new: Vec<bool> =
            row_ids.as_primitive::<Int64Type>().values().iter().map(mark).collect();
        if self.refuses_repeats && are_new.contains(&false) {
            return Err(Error::invalid(
                "the statement would change a row twice, since more than one row of its source matches it",
            ));
        }
        Ok(are_new.into())
    }

    pub fn rows(&self) -> u64 {
        self.marks.lock().iter().flatten().map(|rows| rows.count_ones() as u64).sum()
    }

    /// Takes the marks out, if there are any.
    pub fn change(&self) -> Option<Change> {
        let marks = self.chunks.iter().zip(std::mem::take(&mut *self.marks.lock()));
        let rows: Vec<_> =
            marks.filter_map(|(placed, rows)| Some((placed.chunk.id, rows?))).collect();
        (!rows.is_empty()).then_some(Change::Delete { table: self.table, rows })
    }
}
