//! The values of one column for a run of rows.
//!
//! Invariant: what lies under a NULL is arbitrary, so no operation may fail on it or index by it.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, UInt32Array, new_null_array};
use datafusion::arrow::compute;
use datafusion::arrow::datatypes::DataType;
use rayon::prelude::*;

use super::{Buffer, Lane, Mask, loops, with_lane, with_lanes};
use crate::Result;
use crate::plan::Class;

#[derive(Clone)]
pub struct Vector {
    pub values: Values,
    /// The rows that are not NULL, where some may be.
    pub valid: Option<Mask>,
}

/// Floats are held as their bits.
#[derive(Clone)]
pub enum Values {
    Bool(Mask),
    I32(Buffer<i32>),
    I64(Buffer<i64>),
    I128(Buffer<i128>),
    /// Text or opaque values. The array's own NULLs are the vector's.
    Arrow(ArrayRef),
}

/// Fewer rows than this are not worth copying on several threads.
const PARALLEL_COPY_ROWS: usize = 1 << 17;

impl Vector {
    pub fn of<T: Lane>(values: Buffer<T>, valid: Option<Mask>) -> Vector {
        Vector { values: T::wrap(values), valid }
    }

    pub fn of_bools(values: Mask, valid: Option<Mask>) -> Vector {
        Vector { values: Values::Bool(values), valid }
    }

    /// Keeps `array` as it is, whatever its type.
    pub fn of_arrow(array: ArrayRef) -> Vector {
        let nulls = array.logical_nulls().filter(|nulls| nulls.null_count() > 0);
        let valid = nulls.map(|nulls| Mask::from_arrow(nulls.inner()));
        Vector { values: Values::Arrow(array), valid }
    }

    pub fn nulls(class: Class, data_type: &DataType, len: usize) -> Vector {
        let none = Mask::filled(len, false);
        match class {
            Class::Bool => Vector::of_bools(none.clone(), Some(none)),
            Class::Text | Class::Opaque => {
                Vector::of_arrow(new_null_array(&class.carrier(data_type), len))
            }
            _ => with_lane!(class, T => Vector::of(Buffer::<T>::filled(len, 0), Some(none))),
        }
    }

    pub fn len(&self) -> usize {
        with_lanes!(&self.values, lanes => lanes.len(),
            Values::Bool(bits) => bits.len(),
            Values::Arrow(array) => array.len(),
        )
    }

    pub fn size_bytes(&self) -> u64 {
        with_lanes!(&self.values, lanes => lanes.size_bytes() as u64,
            Values::Bool(bits) => size_of_val(bits.words()) as u64,
            Values::Arrow(array) => crate::memory::size_bytes(array),
        )
    }

    /// # Panics
    /// This and the next two, if the vector holds something else.
    pub fn lanes<T: Lane>(&self) -> &[T] {
        T::of(&self.values)
    }

    pub fn bools(&self) -> &Mask {
        match &self.values {
            Values::Bool(bits) => bits,
            _ => unreachable!("a condition is not a Bool"),
        }
    }

    pub fn arrow(&self) -> &ArrayRef {
        match &self.values {
            Values::Arrow(array) => array,
            _ => unreachable!("a vector holds neither text nor opaque values"),
        }
    }

    #[inline]
    pub fn is_valid(&self, row: usize) -> bool {
        self.valid.as_ref().is_none_or(|valid| valid.get(row))
    }

    /// The rows of a Bool that are `value`, which a NULL is not.
    pub fn rows_equal_to(&self, value: bool) -> Mask {
        let rows = if value { self.bools().clone() } else { self.bools().not() };
        rows.within(self.valid.as_ref())
    }

    /// Integers or Bools at the width of an integer class, wrapping. Any other class leaves the
    /// vector as it is.
    pub fn into_class(self: Arc<Self>, class: Class) -> Arc<Vector> {
        let is_same = matches!(
            (&self.values, class),
            (Values::I32(_), Class::I32)
                | (Values::I64(_), Class::I64)
                | (Values::I128(_), Class::I128)
        );
        if is_same || !class.is_integer() {
            return self;
        }
        let values = with_lane!(class, T => T::wrap(with_lanes!(&self.values,
            lanes => loops::map(lanes, Lane::cast::<T>),
            _ => {
                let mut numbers = Buffer::<T>::filled(self.len(), 0);
                self.bools().rows().iter().for_each(|&row| numbers[row as usize] = 1);
                numbers
            }
        )));
        Arc::new(Vector { values, valid: self.valid.clone() })
    }

    pub fn take(&self, rows: &[u32]) -> Result<Vector> {
        let values = with_lanes!(&self.values, lanes => Lane::wrap(loops::take(lanes, rows)),
            Values::Bool(bits) => Values::Bool(Mask::take_from(bits.words(), rows)),
            Values::Arrow(array) => {
                let rows = UInt32Array::from(rows.to_vec());
                return Ok(Vector::of_arrow(compute::take(array, &rows, None)?));
            }
        );
        let valid = self.valid.as_ref().map(|valid| Mask::take_from(valid.words(), rows));
        Ok(Vector { values, valid: valid.and_then(Mask::unless_full) })
    }

    pub fn slice(&self, rows: Range<usize>) -> Vector {
        let part = |bits: &Mask| Mask::from_words(bits.words(), rows.start, rows.len());
        let values = with_lanes!(&self.values,
            lanes => Lane::wrap(Buffer::copy_of(&lanes[rows.clone()])),
            Values::Bool(bits) => Values::Bool(part(bits)),
            Values::Arrow(array) => Values::Arrow(array.slice(rows.start, rows.len())),
        );
        Vector { values, valid: self.valid.as_ref().map(part).and_then(Mask::unless_full) }
    }

    /// One or more vectors of one class, end to end.
    pub fn concat(parts: &[Arc<Vector>]) -> Result<Arc<Vector>> {
        if let [only] = parts {
            return Ok(only.clone());
        }
        let len = parts.iter().map(|part| part.len()).sum();
        let concat_bits = |bits: fn(&Vector) -> Option<&Mask>| {
            let (mut all, mut first) = (Mask::filled(len, false), 0);
            for part in parts {
                all.paste(first, bits(part).unwrap_or(&Mask::filled(part.len(), true)));
                first += part.len();
            }
            all
        };
        let values = match &parts[0].values {
            Values::Bool(_) => Values::Bool(concat_bits(|part| Some(part.bools()))),
            Values::I32(_) => concat_lanes::<i32>(parts, len),
            Values::I64(_) => concat_lanes::<i64>(parts, len),
            Values::I128(_) => concat_lanes::<i128>(parts, len),
            Values::Arrow(_) => {
                let arrays: Vec<&dyn Array> = parts.iter().map(|part| &**part.arrow()).collect();
                Values::Arrow(compute::concat(&arrays)?)
            }
        };
        let has_nulls = parts.iter().any(|part| part.valid.is_some());
        let valid = has_nulls.then(|| concat_bits(|part| part.valid.as_ref()));
        Ok(Arc::new(Vector { values, valid }))
    }

    /// A vector of `len` rows from one or more `parts` of one class, each with the rows that it
    /// supplies. Every row is in exactly one part.
    pub fn interleave(parts: &[(Buffer<u32>, Arc<Vector>)], len: usize) -> Result<Vector> {
        let mut places = Buffer::<u32>::stale(len);
        let mut first = 0;
        for (rows, _) in parts {
            let places = &mut *places;
            rows.iter().zip(first..).for_each(|(&row, place)| places[row as usize] = place);
            first += rows.len() as u32;
        }
        let vectors: Vec<_> = parts.iter().map(|(_, vector)| vector.clone()).collect();
        Vector::concat(&vectors)?.take(&places)
    }
}

fn concat_lanes<T: Lane>(parts: &[Arc<Vector>], len: usize) -> Values {
    let mut all = Buffer::<T>::stale(len);
    let mut rest = &mut *all;
    let places = parts.iter().filter_map(|part| Some((rest.split_off_mut(..part.len())?, part)));
    let copy = |(place, part): (&mut [T], &Arc<Vector>)| place.copy_from_slice(part.lanes());
    if len < PARALLEL_COPY_ROWS {
        places.for_each(copy);
    } else {
        places.collect::<Vec<_>>().into_par_iter().for_each(copy);
    }
    T::wrap(all)
}
