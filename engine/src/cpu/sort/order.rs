//! Puts rows in order.
//!
//! As much of a row's keys as fits is packed into one integer above its row number, and those
//! integers are sorted. Only rows that they leave tied are compared value by value.

use std::cmp::Ordering;
use std::ops::{BitOr, Range, Shl, Shr};
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, DynComparator, RecordBatch, UInt32Array, make_comparator,
};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{SortOptions, concat, interleave, take};
use datafusion::arrow::datatypes::{
    DataType, Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type,
};

use crate::exec;
use crate::plan::{Node, SortKey};
use crate::{Error, Result};

/// The keys of a sort, as columns of the batches that it sorts.
pub struct SortOrder {
    pub(super) keys: Vec<(usize, SortOptions)>,
}

impl SortOrder {
    /// For the batches of `input`.
    pub fn new(input: &Node, keys: &[SortKey]) -> Result<SortOrder> {
        let positions = input.positions(keys.iter().map(|key| key.var))?;
        let options =
            |&SortKey { descending, nulls_first, .. }| SortOptions { descending, nulls_first };
        Ok(SortOrder { keys: positions.into_iter().zip(keys.iter().map(options)).collect() })
    }

    /// The first `limit` rows of `batches`, in batches of `block_rows`. Ties keep their order.
    pub fn sort(
        &self,
        batches: Vec<RecordBatch>,
        limit: usize,
        block_rows: usize,
    ) -> Result<Vec<RecordBatch>> {
        let Some(schema) = batches.first().map(RecordBatch::schema) else { return Ok(Vec::new()) };
        let rows = batches.iter().map(RecordBatch::num_rows).sum::<usize>();
        let rows = u32::try_from(rows).map_err(|_| Error::internal("a sort's run is too long"))?;
        // Each column's pieces go as soon as it is whole, so that only one is ever held twice.
        let mut pieces = vec![Vec::with_capacity(batches.len()); schema.fields().len()];
        for batch in batches {
            pieces.iter_mut().zip(batch.columns()).for_each(|(own, piece)| own.push(piece.clone()));
        }
        let whole =
            |own: Vec<ArrayRef>| concat(&own.iter().map(|piece| &**piece).collect::<Vec<_>>());
        let columns = pieces.into_iter().map(whole).collect::<Result<Vec<_>, _>>()?;

        let mut order = self.permutation(&columns, rows, false)?;
        order.truncate(limit);
        let picks: Vec<UInt32Array> =
            order.chunks(block_rows).map(|it| it.to_vec().into()).collect();
        let mut blocks = vec![Vec::with_capacity(columns.len()); picks.len()];
        for column in columns {
            for (block, picks) in blocks.iter_mut().zip(&picks) {
                block.push(take(&column, picks, None)?);
            }
        }
        let blocks = blocks.into_iter().zip(picks);
        blocks.map(|(columns, picks)| exec::batch(&schema, columns, picks.len())).collect()
    }

    /// The rows of `stretches`, which are each in order, in batches of `block_rows`. Nothing is sliced,
    /// since a stretch may have fewer rows than columns.
    pub fn merge(
        &self,
        stretches: &[(Arc<RecordBatch>, Range<usize>)],
        block_rows: usize,
    ) -> Result<Vec<RecordBatch>> {
        let Some((first, _)) = stretches.first() else { return Ok(Vec::new()) };
        let pick = |column: usize, places: &[(usize, usize)]| {
            let sources: Vec<_> =
                stretches.iter().map(|(batch, _)| &**batch.column(column)).collect();
            interleave(&sources, places)
        };
        let mut places = Vec::new();
        for (source, (_, rows)) in stretches.iter().enumerate() {
            places.extend(rows.clone().map(|row| (source, row)));
        }
        let keys = self.keys.iter().map(|&(column, _)| pick(column, &places));
        let keys = keys.collect::<Result<Vec<_>, _>>()?;
        let of_keys = SortOrder { keys: (0..).zip(self.keys.iter().map(|key| key.1)).collect() };
        let order = of_keys.permutation(&keys, places.len() as u32, true)?;
        let block = |rows: &[u32]| {
            let places: Vec<_> = rows.iter().map(|&row| places[row as usize]).collect();
            let columns = (0..first.num_columns()).map(|column| pick(column, &places));
            exec::batch(first.schema_ref(), columns.collect::<Result<_, _>>()?, rows.len())
        };
        order.chunks(block_rows).map(block).collect()
    }

    /// Orders two rows. Unlike a [`comparator`], it allocates nothing for the usual types.
    pub fn compare(
        &self,
        (left, left_row): (&RecordBatch, usize),
        (right, right_row): (&RecordBatch, usize),
    ) -> Result<Ordering> {
        for &(key, options) in &self.keys {
            let (left, right) = (left.column(key), right.column(key));
            macro_rules! by {
                ($($view:tt)*) => {{
                    let (left, right) = (left.$($view)*, right.$($view)*);
                    let order = || left.value(left_row).cmp(&right.value(right_row));
                    match (left.is_valid(left_row), right.is_valid(right_row)) {
                        (true, true) if options.descending => order().reverse(),
                        (true, true) => order(),
                        (left, right) if options.nulls_first => left.cmp(&right),
                        (left, right) => right.cmp(&left),
                    }
                }};
            }
            let order = match left.data_type() {
                DataType::Int32 => by!(as_primitive::<Int32Type>()),
                DataType::Int64 => by!(as_primitive::<Int64Type>()),
                DataType::Utf8View => by!(as_string_view()),
                _ => make_comparator(left, right, options)?(left_row, right_row),
            };
            if order.is_ne() {
                return Ok(order);
            }
        }
        Ok(Ordering::Equal)
    }

    fn permutation(&self, columns: &[ArrayRef], rows: u32, has_runs: bool) -> Result<Vec<u32>> {
        let row_bits = bits_of(rows.into());
        let (mut digits, mut free_bits, mut whole_keys) = (Vec::new(), u128::BITS - row_bits, 0);
        for &(position, options) in &self.keys {
            let digit = Digit::of(&columns[position], options, &mut free_bits);
            let is_whole = digit.is_whole;
            digits.push(digit);
            whole_keys += usize::from(is_whole);
            if !is_whole || free_bits == 0 {
                break;
            }
        }
        let rest = &self.keys[whole_keys..];
        let ties = (!rest.is_empty()).then(|| comparator(rest, columns, columns)).transpose()?;
        Ok(match free_bits >= u64::BITS {
            true => sorted_rows::<u64>(&digits, rows, has_runs, ties),
            false => sorted_rows::<u128>(&digits, rows, has_runs, ties),
        })
    }
}

/// Compares a row of `left` with one of `right`.
pub fn comparator(
    keys: &[(usize, SortOptions)],
    left: &[ArrayRef],
    right: &[ArrayRef],
) -> Result<impl Fn(usize, usize) -> Ordering + use<>> {
    let of_key = |&(key, options): &(usize, _)| make_comparator(&left[key], &right[key], options);
    let all: Vec<DynComparator> = keys.iter().map(of_key).collect::<Result<_, _>>()?;
    Ok(move |left, right| {
        all.iter().map(|key| key(left, right)).find(|it| it.is_ne()).unwrap_or(Ordering::Equal)
    })
}

fn bits_of(largest: u128) -> u32 {
    u128::BITS - largest.leading_zeros()
}

trait Word:
    Copy + Ord + Shl<u32, Output = Self> + Shr<u32, Output = Self> + BitOr<Output = Self>
{
    fn of(bits: u128) -> Self;
    fn low_bits(self) -> u32;
}

macro_rules! word {
    ($($type:ty),*) => {$(
        impl Word for $type {
            #[inline(always)]
            fn of(bits: u128) -> Self {
                bits as Self
            }

            #[inline(always)]
            fn low_bits(self) -> u32 {
                self as u32
            }
        }
    )*};
}

word!(u64, u128);

fn sorted_rows<W: Word>(
    digits: &[Digit],
    rows: u32,
    has_runs: bool,
    ties: Option<impl Fn(usize, usize) -> Ordering>,
) -> Vec<u32> {
    let row_bits = bits_of(rows.into());
    let mut words = vec![W::of(0); rows as usize];
    digits.iter().for_each(|digit| digit.append_to(&mut words));
    words.iter_mut().zip(0..).for_each(|(word, row)| *word = *word << row_bits | W::of(row));
    // The stable sort finds runs and merges them.
    if has_runs {
        words.sort()
    } else {
        words.sort_unstable()
    }
    let row_mask = ((1_u64 << row_bits) - 1) as u32;
    let mut order: Vec<u32> = words.iter().map(|word| word.low_bits() & row_mask).collect();
    if let Some(compare) = ties {
        let mut rest = &mut order[..];
        for tied in words.chunk_by(|a, b| *a >> row_bits == *b >> row_bits) {
            let rows = rest.split_off_mut(..tied.len()).unwrap_or_default();
            rows.sort_by(|&a, &b| compare(a as usize, b as usize));
        }
    }
    order
}

/// What one key adds to each row's word: a bit for NULL if it has any, then its value's top bits.
struct Digit<'a> {
    array: &'a ArrayRef,
    options: SortOptions,
    valid: Option<BooleanBuffer>,
    /// Of integers, the least. Of texts, how many bytes they all start with.
    base: i128,
    /// The value's bits that are kept, and those below them that are not.
    bits: u32,
    cut_bits: u32,
    /// Whether equal digits mean equal keys.
    is_whole: bool,
}

/// Runs `$body` with `$values` as an iterator of integers that order as the array does.
macro_rules! with_integers {
    ($array:expr, $values:ident => $body:expr, _ => $other:expr) => {{
        macro_rules! of {
            ($type:ty, $integer:expr) => {{
                let $values = $array.as_primitive::<$type>().values().iter().copied().map($integer);
                $body
            }};
        }
        // A float's bits order as it does once those of a negative one are flipped.
        let ordered = |bits: i64| i128::from(bits ^ (bits >> 63) & i64::MAX);
        match $array.data_type() {
            DataType::Int32 => of!(Int32Type, i128::from),
            DataType::Int64 => of!(Int64Type, i128::from),
            DataType::Decimal128(..) => of!(Decimal128Type, i128::from),
            DataType::Float32 => of!(Float32Type, |it| ordered((it.to_bits() as i64) << 32) >> 32),
            DataType::Float64 => of!(Float64Type, |it| ordered(it.to_bits() as i64)),
            DataType::Boolean => {
                let $values = $array.as_boolean().values().iter().map(i128::from);
                $body
            }
            _ => $other,
        }
    }};
}

impl<'a> Digit<'a> {
    /// Takes its bits from `free_bits`, of which there is at least one.
    fn of(array: &'a ArrayRef, options: SortOptions, free_bits: &mut u32) -> Digit<'a> {
        let nulls = array.logical_nulls().filter(|nulls| nulls.null_count() > 0);
        let valid = nulls.map(|nulls| nulls.into_inner());
        *free_bits -= u32::from(valid.is_some());
        let (base, wanted_bits) = with_integers!(array, values => {
            let widen = |(min, max): (i128, i128), value: i128| (min.min(value), max.max(value));
            let (min, max) = match &valid {
                None => values.fold((i128::MAX, i128::MIN), widen),
                Some(valid) => {
                    let kept = values.zip(valid).filter_map(|(value, kept)| kept.then_some(value));
                    kept.fold((i128::MAX, i128::MIN), widen)
                }
            };
            (min, Some(bits_of(max.max(min).abs_diff(min))))
        }, _ => (shared_prefix_bytes(array) as i128, None));
        let is_text = *array.data_type() == DataType::Utf8View;
        let value_bits = wanted_bits.unwrap_or(if is_text { u128::BITS } else { 0 });
        let bits = value_bits.min(*free_bits);
        *free_bits -= bits;
        let (cut_bits, is_whole) = (value_bits - bits, wanted_bits == Some(bits));
        Digit { array, options, valid, base, bits, cut_bits, is_whole }
    }

    fn append_to<W: Word>(&self, words: &mut [W]) {
        if let Some(valid) = &self.valid {
            for (word, is_valid) in words.iter_mut().zip(valid) {
                *word = *word << 1 | W::of((is_valid == self.options.nulls_first).into());
            }
        }
        if self.bits == 0 {
            return;
        }
        with_integers!(self.array, values => {
            self.append(words, values.map(|value| value.wrapping_sub(self.base) as u128))
        }, _ => {
            let leading = self.array.as_string_view().bytes_iter().map(|text| {
                let (text, mut bytes) = (text.get(self.base as usize..).unwrap_or(&[]), [0; 16]);
                let len = text.len().min(bytes.len());
                bytes[..len].copy_from_slice(&text[..len]);
                u128::from_be_bytes(bytes)
            });
            self.append(words, leading)
        });
    }

    #[inline(always)]
    fn append<W: Word>(&self, words: &mut [W], values: impl Iterator<Item = u128>) {
        let flip = if self.options.descending { (1 << self.bits) - 1 } else { 0 };
        let digits = values.map(|value| value >> self.cut_bits ^ flip);
        let push = |(word, digit): (&mut W, u128)| *word = *word << self.bits | W::of(digit);
        match &self.valid {
            None => words.iter_mut().zip(digits).for_each(push),
            Some(valid) => {
                let digits = digits.zip(valid).map(|(digit, kept)| if kept { digit } else { 0 });
                words.iter_mut().zip(digits).for_each(push);
            }
        }
    }
}

fn shared_prefix_bytes(array: &ArrayRef) -> usize {
    let mut texts = array.as_string_view_opt().into_iter().flatten().flatten().map(str::as_bytes);
    let first = texts.next().unwrap_or_default();
    let shorten = |len: usize, text: &[u8]| {
        let shared = first[..len].iter().zip(text).take_while(|(a, b)| a == b).count();
        (shared > 0).then_some(shared)
    };
    texts.try_fold(first.len(), shorten).unwrap_or(0)
}
