//! Which proposed rows ON CONFLICT DO NOTHING keeps where a table has several keys.
//!
//! A row that one key turns away takes none of its other keys, so each row's fate can depend on
//! the one before it. No query computes that, but one pass in their order does.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use parking_lot::Mutex;

use crate::Result;
use crate::exec::carrier;

#[derive(Default)]
pub struct Firsts {
    /// A bit for each number of each key, set once a row has taken it.
    taken: Mutex<Vec<u64>>,
}

impl Firsts {
    /// Takes the next rows, as a column for each key. There equal values have one small number, and
    /// a value with a NULL has none. Returns the rows whose every key was still free.
    pub fn admit(&self, keys: &[&ArrayRef]) -> Result<BooleanArray> {
        let numbers = |key: &&ArrayRef| -> Result<Int64Array> {
            Ok(carrier::to_sql(key, &DataType::Int64)?.as_primitive::<Int64Type>().clone())
        };
        let keys: Vec<Int64Array> = keys.iter().map(numbers).collect::<Result<_>>()?;
        let mut taken = self.taken.lock();
        let admit = |row: usize| {
            let known = keys.iter().enumerate().filter(|(_, key)| key.is_valid(row));
            let bits = known.map(|(place, key)| key.value(row) as usize * keys.len() + place);
            let is_taken =
                |bit: usize| taken.get(bit / 64).is_some_and(|it| it >> (bit % 64) & 1 == 1);
            let is_first = !bits.clone().any(is_taken);
            for bit in bits.filter(|_| is_first) {
                let words = taken.len().max(bit / 64 + 1);
                taken.resize(words, 0);
                taken[bit / 64] |= 1 << (bit % 64);
            }
            is_first
        };
        Ok((0..keys.first().map_or(0, Array::len)).map(admit).collect::<Vec<_>>().into())
    }
}
