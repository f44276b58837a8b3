//! How far a chunk's rows are in the order of its table's clustering. The rows themselves are asked,
//! since a clustering may be younger than the chunk.

use std::sync::Arc;

use penstock_storage::{BLOCK_ROWS, EncodedColumn};

use crate::plan::OrderKey;

const SAMPLE_ROWS: usize = 8192;

pub struct ChunkOrder {
    pub rows: usize,
    /// The keys of the first row and of the last, in as many leading columns as the rows ascend in.
    pub first: Vec<OrderKey>,
    pub last: Vec<OrderKey>,
    /// The first column's key in one row of every [`SAMPLE_ROWS`].
    pub samples: Vec<OrderKey>,
}

impl ChunkOrder {
    /// `None` unless the first column ascends.
    pub fn of(columns: &[Arc<EncodedColumn>]) -> Option<ChunkOrder> {
        let rows = columns.first()?.rows;
        let mut is_tied = vec![true; rows];
        let sorted = columns.iter().take_while(|column| ascends(column, &mut is_tied)).count();
        let row = |row| columns[..sorted].iter().map(|it| key_at(it, row).owned()).collect();
        (sorted > 0).then(|| ChunkOrder {
            rows,
            first: row(0),
            last: row(rows - 1),
            samples: (0..rows)
                .step_by(SAMPLE_ROWS)
                .map(|row| key_at(&columns[0], row).owned())
                .collect(),
        })
    }

    pub fn cmp_keys(&self, other: &ChunkOrder) -> std::cmp::Ordering {
        (&self.first, &self.last).cmp(&(&other.first, &other.last))
    }
}

/// Whether no row that `is_tied` with the one before has a lesser key. Unties those that differ.
fn ascends(column: &EncodedColumn, is_tied: &mut [bool]) -> bool {
    let (mut values, mut before) = ([0; BLOCK_ROWS], key_at(column, 0));
    is_tied.chunks_mut(BLOCK_ROWS).zip((0..).step_by(BLOCK_ROWS)).all(|(block, first)| {
        column.decode(first, &mut values[..block.len()]);
        block.iter_mut().zip(values).zip(first..).all(|((is_tied, value), row)| {
            let key = key_of(column, row, value);
            let order = before.cmp(&key);
            let is_in_order = !*is_tied || order.is_le();
            (*is_tied, before) = (*is_tied && order.is_eq(), key);
            is_in_order
        })
    })
}

/// How many rows of an ascending column lie below `key`.
pub fn rows_below(column: &EncodedColumn, key: &OrderKey) -> usize {
    let (mut low, mut high) = (0, column.rows);
    while low < high {
        let middle = low.midpoint(high);
        (low, high) = if key_at(column, middle) < key.borrowed() {
            (middle + 1, high)
        } else {
            (low, middle)
        };
    }
    low
}

fn key_at(column: &EncodedColumn, row: usize) -> OrderKey<&[u8]> {
    let mut value = [0];
    column.gather(0, &[row as u32], &mut value);
    key_of(column, row, value[0])
}

fn key_of(column: &EncodedColumn, row: usize, decoded: i128) -> OrderKey<&[u8]> {
    match column.dictionary().or(column.plain_strings()) {
        _ if column.validity.as_ref().is_some_and(|valid| !valid.get(row)) => OrderKey::Null,
        Some(strings) => OrderKey::Text(strings.get(decoded as usize)),
        None => OrderKey::Integer(decoded),
    }
}
