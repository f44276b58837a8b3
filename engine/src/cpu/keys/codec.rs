//! Several key columns as one vector, and back.

use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, BinaryViewArray, StringViewArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::row::{RowConverter, SortField};

use super::{byte_keys, joined};
use crate::cpu::data::{Buffer, Mask, Vector, loops};
use crate::plan::{Class, Expr, Range};
use crate::{Error, Result};

pub struct KeyCodec {
    columns: Vec<KeyColumn>,
    form: Form,
}

#[derive(Clone)]
pub struct KeyColumn {
    pub(super) class: Class,
    data_type: DataType,
    pub(super) range: Range,
    /// Whether NULL is a value of its own. If not, the key of a row with a NULL is arbitrary.
    keeps_nulls: bool,
}

enum Form {
    /// One integer, as it is.
    Integer,
    /// Any number of integers, each above the least of its range, side by side in one.
    Packed,
    /// The bytes of one text.
    Text,
    /// Such integers and texts, end to end.
    Joined,
    /// Arrow's row format, which takes any type and is slower.
    Rows(RowConverter),
}

/// Stands for a NULL text, since it is not UTF-8.
const NULL_TEXT: &[u8] = b"\xff";

impl KeyColumn {
    pub fn of_group(key: &Expr) -> KeyColumn {
        let (class, data_type) = (key.class(), key.data_type.clone());
        KeyColumn { class, data_type, range: key.range(), keeps_nulls: key.facts.nullable }
    }

    /// A column that holds the values of both sides of a join.
    pub fn of_pair(probe: &Expr, build: &Expr) -> KeyColumn {
        let (class, range) = (probe.class().max(build.class()), probe.range().union(build.range()));
        KeyColumn { class, data_type: build.data_type.clone(), range, keeps_nulls: false }
    }

    /// The bits that it takes when packed, where NULL is the value past its range.
    pub(super) fn bits(&self) -> u32 {
        let largest = self.range.span().saturating_add(self.keeps_nulls.into()) - 1;
        u128::BITS - largest.leading_zeros()
    }
}

impl KeyCodec {
    pub fn new(columns: Vec<KeyColumn>) -> Result<KeyCodec> {
        let is_narrow = |column: &KeyColumn| matches!(column.class, Class::I32 | Class::I64);
        let bits: u32 = columns.iter().map(KeyColumn::bits).sum();
        let form = match columns.as_slice() {
            [only] if is_narrow(only) && !only.keeps_nulls => Form::Integer,
            [only] if only.class == Class::Text => Form::Text,
            all if all.iter().all(is_narrow) && bits < i64::BITS => Form::Packed,
            all if all.iter().all(|it| is_narrow(it) || it.class == Class::Text) => Form::Joined,
            all => {
                let field = |key: &KeyColumn| SortField::new(key.class.carrier(&key.data_type));
                Form::Rows(RowConverter::new(all.iter().map(field).collect())?)
            }
        };
        Ok(KeyCodec { columns, form })
    }

    pub fn is_empty(&self) -> bool {
        self.columns.is_empty()
    }

    /// Whether a key is the value of its one column.
    pub fn is_one_integer(&self) -> bool {
        matches!(self.form, Form::Integer)
    }

    /// What the keys lie within, if they are integers.
    pub fn range(&self) -> Option<Range> {
        match self.form {
            Form::Integer => Some(self.columns[0].range),
            Form::Packed => {
                let bits: u32 = self.columns.iter().map(KeyColumn::bits).sum();
                Some(Range::new(0, (1 << bits) - 1))
            }
            Form::Text | Form::Joined | Form::Rows(_) => None,
        }
    }

    /// The key of each of `rows` rows.
    pub fn encode(&self, vectors: &[Arc<Vector>], rows: usize) -> Result<Arc<Vector>> {
        let pairs = vectors.iter().cloned().zip(&self.columns);
        let bytes = match &self.form {
            Form::Integer => return Ok(vectors[0].clone()),
            Form::Packed => {
                let keys = pairs.fold(Buffer::filled(rows, 0), |keys, (vector, column)| {
                    pack(&keys, &vector.into_class(Class::I64), column)
                });
                return Ok(Arc::new(Vector::of(keys, None)));
            }
            Form::Text => {
                let texts = vectors[0].arrow().as_string_view();
                if texts.null_count() == 0 || !self.columns[0].keeps_nulls {
                    texts.clone().to_binary_view()
                } else {
                    let bytes = texts.iter().map(|text| text.map_or(NULL_TEXT, str::as_bytes));
                    BinaryViewArray::from_iter_values(bytes)
                }
            }
            Form::Joined => joined::encode(vectors, &self.columns, rows),
            Form::Rows(converter) => {
                let arrays: Vec<_> =
                    pairs.map(|(vector, key)| vector.to_array(key.class)).collect();
                BinaryViewArray::from(&converter.convert_columns(&arrays)?.try_into_binary()?)
            }
        };
        Ok(Arc::new(Vector::of_arrow(Arc::new(bytes))))
    }

    /// The columns that `keys` were made from.
    pub fn decode(&self, keys: Arc<Vector>) -> Result<Vec<Arc<Vector>>> {
        let vectors = match &self.form {
            Form::Integer => return Ok(vec![keys.into_class(self.columns[0].class)]),
            Form::Packed => {
                let keys = keys.into_class(Class::I64);
                let mut shift: u32 = self.columns.iter().map(KeyColumn::bits).sum();
                let next = |column: &KeyColumn| {
                    shift -= column.bits();
                    unpack(keys.lanes(), shift, column)
                };
                self.columns.iter().map(next).collect()
            }
            Form::Text => {
                let bytes = byte_keys(&keys).ok_or_else(not_bytes)?;
                let texts = match bytes.clone().to_string_view() {
                    Ok(texts) => texts,
                    Err(_) => {
                        let text = |bytes| str::from_utf8(bytes).ok();
                        bytes.bytes_iter().map(text).collect::<StringViewArray>()
                    }
                };
                vec![Vector::of_arrow(Arc::new(texts))]
            }
            Form::Joined => joined::decode(byte_keys(&keys).ok_or_else(not_bytes)?, &self.columns)?,
            Form::Rows(converter) => {
                let (bytes, parser) = (byte_keys(&keys).ok_or_else(not_bytes)?, converter.parser());
                let arrays =
                    converter.convert_rows(bytes.bytes_iter().map(|row| parser.parse(row)))?;
                arrays.iter().map(Vector::from_carrier).collect()
            }
        };
        let pairs = vectors.into_iter().zip(&self.columns);
        Ok(pairs.map(|(vector, column)| Arc::new(vector).into_class(column.class)).collect())
    }
}

fn not_bytes() -> Error {
    Error::internal("a key is not a byte string")
}

/// Shifts `keys` up, and puts a column's values below them.
fn pack(keys: &[i64], vector: &Vector, column: &KeyColumn) -> Buffer<i64> {
    let (min, bits) = (column.range.min as i64, column.bits());
    let mut packed = loops::zip(keys, vector.lanes::<i64>(), move |key, value| {
        key << bits | value.wrapping_sub(min)
    });
    if let Some(valid) = vector.valid.as_ref().filter(|_| column.keeps_nulls) {
        for row in valid.not().rows().iter().map(|&row| row as usize) {
            packed[row] = keys[row] << bits | column.range.span() as i64;
        }
    }
    packed
}

fn unpack(keys: &[i64], shift: u32, column: &KeyColumn) -> Vector {
    let (min, null) = (column.range.min as i64, column.range.span() as i64);
    let low_bits = i64::MAX >> (63 - column.bits());
    let valid =
        column.keeps_nulls.then(|| loops::test(keys, move |key| key >> shift & low_bits != null));
    let values = loops::map(keys, move |key| min.wrapping_add(key >> shift & low_bits));
    Vector::of(values, valid.and_then(Mask::unless_full))
}
