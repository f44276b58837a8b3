//! One value for every row that is not NULL. Also the encoding of a column with no values.

use crate::{ByteStrings, Integer};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Constant {
    Integer(i128),
    /// A dictionary of one entry, so that constant text has codes like any other.
    Bytes(ByteStrings),
}

impl Constant {
    /// What every row decodes to: the integer, or the code 0.
    pub fn decoded<T: Integer>(&self) -> T {
        match self {
            Self::Integer(value) => T::truncate(*value),
            Self::Bytes(_) => T::default(),
        }
    }

    pub fn size_bytes(&self) -> usize {
        match self {
            Self::Integer(_) => 0,
            Self::Bytes(entry) => entry.size_bytes(),
        }
    }
}
