//! Keys of several integers and texts as one byte string, as short as their ranges allow.
//!
//! An integer is its offset within its range. A text is its length plus one, or zero for NULL, in a
//! byte, and then its bytes; [`LONG`] says that the length follows in four.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, AsArray, BinaryViewArray, StringViewArray, StringViewBuilder, make_view,
};

use super::KeyColumn;
use crate::cpu::data::{Buffer, Mask, Vector};
use crate::plan::Class;
use crate::{Error, Result};

const LONG: u8 = u8::MAX;
const INLINE_BYTES: usize = 12;
/// A view's offset has 32 bits.
const MAX_BUFFER_BYTES: usize = 1 << 30;

enum Part<'a> {
    Integer { values: &'a [i64], valid: Option<&'a Mask>, min: i64, null: u128, bytes: usize },
    Text(&'a StringViewArray),
}

fn width_bytes(column: &KeyColumn) -> usize {
    column.bits().div_ceil(8) as usize
}

/// Copies a whole word and takes back the excess, which spares a copy of varying length.
#[inline(always)]
fn push_low(out: &mut Vec<u8>, word: u128, bytes: usize) {
    let len = out.len();
    out.extend_from_slice(&word.to_le_bytes());
    out.truncate(len + bytes);
}

pub fn encode(vectors: &[Arc<Vector>], columns: &[KeyColumn], rows: usize) -> BinaryViewArray {
    let widened = |(vector, column): (&Arc<Vector>, &KeyColumn)| match column.class {
        Class::Text => vector.clone(),
        _ => vector.clone().into_class(Class::I64),
    };
    let vectors: Vec<_> = vectors.iter().zip(columns).map(widened).collect();
    let parts = vectors.iter().zip(columns).map(|(vector, column)| match column.class {
        Class::Text => Part::Text(vector.arrow().as_string_view()),
        _ => Part::Integer {
            values: vector.lanes(),
            valid: vector.valid.as_ref(),
            min: column.range.min as i64,
            null: column.range.span(),
            bytes: width_bytes(column),
        },
    });
    let parts: Vec<Part> = parts.collect();
    let (mut views, mut buffers, mut out) = (Vec::with_capacity(rows), Vec::new(), Vec::new());
    for row in 0..rows {
        let start = out.len();
        parts.iter().for_each(|part| part.write(row, &mut out));
        let len = out.len() - start;
        if len <= INLINE_BYTES {
            out.extend_from_slice(&[0; 16]);
            let word = u128::from_le_bytes(*out[start..].first_chunk().unwrap_or(&[0; 16]));
            views.push(word << 32 | len as u128);
            out.truncate(start);
            continue;
        }
        views.push(make_view(&out[start..], buffers.len() as u32, start as u32));
        if out.len() > MAX_BUFFER_BYTES {
            buffers.push(std::mem::take(&mut out).into());
        }
    }
    buffers.push(out.into());
    // SAFETY: each view holds its own bytes, padded with zeros, or was made from those that it points to.
    unsafe { BinaryViewArray::new_unchecked(views.into(), buffers.into(), None) }
}

impl Part<'_> {
    #[inline(always)]
    fn write(&self, row: usize, out: &mut Vec<u8>) {
        match *self {
            Part::Integer { values, valid, min, null, bytes } => {
                let offset = u128::from(values[row].wrapping_sub(min) as u64);
                push_low(
                    out,
                    if valid.is_none_or(|it| it.get(row)) { offset } else { null },
                    bytes,
                );
            }
            Part::Text(texts) if texts.is_null(row) => out.push(0),
            Part::Text(texts) => {
                let view = texts.views()[row];
                let len = view as u32;
                if len as usize <= INLINE_BYTES {
                    return push_low(out, view >> 32 << 8 | u128::from(len + 1), len as usize + 1);
                }
                match u8::try_from(len + 1) {
                    Ok(short) if short < LONG => out.push(short),
                    _ => push_low(out, u128::from(len) << 8 | u128::from(LONG), 5),
                }
                out.extend_from_slice(texts.value(row).as_bytes());
            }
        }
    }
}

pub fn decode(keys: &BinaryViewArray, columns: &[KeyColumn]) -> Result<Vec<Vector>> {
    let mut rests: Vec<&[u8]> = keys.bytes_iter().collect();
    let column = |column: &KeyColumn| match column.class {
        Class::Text => take_texts(&mut rests),
        _ => Ok(take_integers(&mut rests, column)),
    };
    columns.iter().map(column).collect()
}

#[inline(always)]
fn take_number(rest: &mut &[u8], bytes: usize) -> u128 {
    let own;
    (own, *rest) = rest.split_at(bytes);
    own.iter().rfold(0, |high, &byte| high << 8 | u128::from(byte))
}

fn take_integers(rests: &mut [&[u8]], column: &KeyColumn) -> Vector {
    let (min, null, bytes) = (column.range.min as i64, column.range.span(), width_bytes(column));
    let (mut values, mut valid) =
        (Buffer::<i64>::stale(rests.len()), Mask::filled(rests.len(), true));
    for (row, (value, rest)) in values.iter_mut().zip(rests).enumerate() {
        let offset = take_number(rest, bytes);
        *value = min.wrapping_add(offset as i64);
        if offset == null {
            valid.set(row, false);
        }
    }
    Vector::of(values, valid.unless_full())
}

fn take_texts(rests: &mut [&[u8]]) -> Result<Vector> {
    let mut texts = StringViewBuilder::with_capacity(rests.len());
    for rest in rests {
        let len = match take_number(rest, 1) as u8 {
            0 => None,
            LONG => Some(take_number(rest, 4) as usize),
            short => Some(usize::from(short - 1)),
        };
        let text = len.and_then(|len| rest.split_off(..len)).map(simdutf8::basic::from_utf8);
        texts.append_option(text.transpose().map_err(|_| Error::internal("a key is not UTF-8"))?);
    }
    Ok(Vector::of_arrow(Arc::new(texts.finish())))
}
