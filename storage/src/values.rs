//! Plain values, as they enter and leave storage.
//!
//! A [`crate::Summary`] stores them, so the order of fields and variants is part of the format.

use serde::{Deserialize, Serialize};

use crate::Bitmap;

/// One value that is not NULL. A variant's position is its stored tag.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Scalar {
    Integer(i128),
    Bytes(Vec<u8>),
}

/// One column's values for a run of rows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ColumnData {
    /// The value under a NULL is arbitrary.
    pub values: Values,
    /// `None` when no row is NULL.
    pub validity: Option<Bitmap>,
}

impl ColumnData {
    /// One row's value, unless it is NULL.
    pub fn scalar(&self, row: usize) -> Option<Scalar> {
        self.validity.as_ref().is_none_or(|valid| valid.get(row)).then(|| match &self.values {
            Values::I32(values) => Scalar::Integer(values[row].into()),
            Values::I64(values) => Scalar::Integer(values[row].into()),
            Values::I128(values) => Scalar::Integer(values[row]),
            Values::Bytes(strings) => Scalar::Bytes(strings.get(row).to_vec()),
        })
    }

    pub fn len(&self) -> usize {
        self.values.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

/// Storage accepts any integer width that holds the values, and returns the narrowest that does.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Values {
    I32(Vec<i32>),
    I64(Vec<i64>),
    I128(Vec<i128>),
    Bytes(ByteStrings),
}

impl Values {
    pub fn len(&self) -> usize {
        match self {
            Self::I32(values) => values.len(),
            Self::I64(values) => values.len(),
            Self::I128(values) => values.len(),
            Self::Bytes(strings) => strings.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(crate) fn narrowest(values: Vec<i128>) -> Self {
        if values.iter().all(|&v| i32::try_from(v).is_ok()) {
            Self::I32(values.iter().map(|&v| v as i32).collect())
        } else if values.iter().all(|&v| i64::try_from(v).is_ok()) {
            Self::I64(values.iter().map(|&v| v as i64).collect())
        } else {
            Self::I128(values)
        }
    }
}

/// Byte strings laid end to end, up to 4 GiB in all.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ByteStrings {
    /// One more than there are strings, ascending from 0.
    pub offsets: Vec<u32>,
    pub bytes: Vec<u8>,
}

impl ByteStrings {
    pub fn len(&self) -> usize {
        self.offsets.len().saturating_sub(1)
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn get(&self, index: usize) -> &[u8] {
        &self.bytes[self.offsets[index] as usize..self.offsets[index + 1] as usize]
    }

    /// # Panics
    /// If the total passes 4 GiB, which a chunk closed by its size limits never nears.
    #[inline]
    pub fn push(&mut self, string: &[u8]) {
        self.bytes.extend_from_slice(string);
        let end = u32::try_from(self.bytes.len()).expect("byte strings hold at most 4 GiB");
        self.offsets.push(end);
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> + DoubleEndedIterator + Clone {
        self.offsets.windows(2).map(|ends| &self.bytes[ends[0] as usize..ends[1] as usize])
    }

    pub fn size_bytes(&self) -> usize {
        size_of_val(&self.offsets[..]) + self.bytes.len()
    }

    pub(crate) fn is_well_formed(&self) -> bool {
        self.offsets.first() == Some(&0)
            && self.offsets.is_sorted()
            && self.offsets[self.len()] as usize <= self.bytes.len()
    }
}

impl Default for ByteStrings {
    fn default() -> Self {
        Self { offsets: vec![0], bytes: Vec::new() }
    }
}

impl<S: AsRef<[u8]>> FromIterator<S> for ByteStrings {
    fn from_iter<I: IntoIterator<Item = S>>(strings: I) -> Self {
        let mut all = Self::default();
        strings.into_iter().for_each(|s| all.push(s.as_ref()));
        all
    }
}
