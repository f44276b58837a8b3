//! What a footer's statistics say of a row group, in the terms of our own chunks.
//!
//! Invariant: a bound is given only where every writer that leaves one has the same order in mind.

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::parquet::basic::ColumnOrder;
use datafusion::parquet::file::metadata::RowGroupMetaData;
use datafusion::parquet::file::statistics::Statistics;
use penstock_storage::Prefix;

use super::footer::Footer;
use crate::optimize::skip::Bounds;
use crate::plan::files::FileColumn;
use crate::plan::{Expr, ExprOp, Facts, Range, Value, types};
use crate::sql::semantics::fold;

/// Of the column at `place`, once it is read as `to`. A float's range is that of its keys.
pub fn bounds(
    footer: &Footer,
    group: &RowGroupMetaData,
    place: usize,
    to: &DataType,
) -> Option<Bounds> {
    let leaf = footer.leaf(place)?;
    let stats = group.column(leaf).statistics()?;
    let (rows, nulls) = (group.num_rows() as u64, stats.null_count_opt());
    let unbounded = Bounds {
        has_nulls: nulls != Some(0),
        has_values: nulls != Some(rows),
        range: None,
        prefix_range: None,
    };
    if !unbounded.has_values {
        return Some(unbounded);
    }
    let order = footer.arrow.metadata().file_metadata().column_order(leaf);
    // Before orders were written down, bytes and unsigned numbers were compared as signed.
    let is_signed_only = stats.is_min_max_deprecated() || order == ColumnOrder::UNDEFINED;
    let from = footer.read_type(place);
    if order == ColumnOrder::UNKNOWN {
        return None;
    }
    Some(match (stats, to) {
        // A text that was cut is still a bound, since writers round the greatest one up.
        (Statistics::ByteArray(_), DataType::Utf8View) if from == to && !is_signed_only => {
            let (min, max) = (stats.min_bytes_opt()?, stats.max_bytes_opt()?);
            Bounds { prefix_range: Some((Prefix::of(min), Prefix::of(max))), ..unbounded }
        }
        (Statistics::Float(_) | Statistics::Double(_), _) if from == to => {
            Bounds { range: Some(float_keys(stats, to)?), ..unbounded }
        }
        _ => {
            let (min, max) = integers(stats, from, is_signed_only)?;
            let (times, over) = ratio(from, to)?;
            let (min, max) = (min.checked_mul(times)?, max.checked_mul(times)?);
            let range = (min.div_euclid(over), max.checked_add(over - 1)?.div_euclid(over));
            Bounds { range: Some(range), ..unbounded }
        }
    })
    .filter(|bounds| bounds.range.is_none_or(|(min, max)| min <= max))
}

/// Writers leave NaN out of the greatest value, and in SQL it is greater than all.
fn float_keys(stats: &Statistics, float_type: &DataType) -> Option<(i128, i128)> {
    let (min, max, key_type) = match stats {
        Statistics::Float(own) => {
            ((*own.min_opt()?).into(), (*own.max_opt()?).into(), DataType::Int32)
        }
        Statistics::Double(own) => (*own.min_opt()?, *own.max_opt()?, DataType::Int64),
        _ => return None,
    };
    let key = |value: f64| {
        let literal = Expr::literal(Value::float(value), float_type.clone());
        fold(Expr::new(ExprOp::FloatKey, vec![literal], key_type.clone())).as_integer()
    };
    let greatest = if stats.nan_count_opt() == Some(0) { max } else { f64::NAN };
    key(min).zip(key(greatest)).filter(|_| !min.is_nan() && !max.is_nan())
}

fn integers(stats: &Statistics, from: &DataType, is_signed_only: bool) -> Option<(i128, i128)> {
    let is_unsigned = from.is_unsigned_integer();
    let big_endian = |bytes: &[u8]| {
        let sign = -i128::from(*bytes.first()? >= 0x80);
        let shifted = |number: i128, byte: &u8| number << 8 | i128::from(*byte);
        (bytes.len() <= 16).then(|| bytes.iter().fold(sign, shifted))
    };
    let unwrapped =
        |number: i128, bits: u32| if is_unsigned { number & ((1 << bits) - 1) } else { number };
    match stats {
        _ if is_unsigned && is_signed_only => None,
        Statistics::Int32(own) => {
            Some((unwrapped((*own.min_opt()?).into(), 32), unwrapped((*own.max_opt()?).into(), 32)))
        }
        Statistics::Int64(own) => {
            Some((unwrapped((*own.min_opt()?).into(), 64), unwrapped((*own.max_opt()?).into(), 64)))
        }
        Statistics::FixedLenByteArray(_) if !is_signed_only => {
            big_endian(stats.min_bytes_opt()?).zip(big_endian(stats.max_bytes_opt()?))
        }
        _ => None,
    }
}

/// By what the integers of `from` are multiplied and divided to give those of `to`.
fn ratio(from: &DataType, to: &DataType) -> Option<(i128, i128)> {
    use DataType::{Date32, Time32, Time64, Timestamp};
    match (from, to) {
        (Date32, Date32) => Some((1, 1)),
        (Timestamp(unit, _), Timestamp(..)) | (Time32(unit) | Time64(unit), Time64(_)) => {
            Some(match unit {
                TimeUnit::Second => (1_000_000, 1),
                TimeUnit::Millisecond => (1000, 1),
                TimeUnit::Microsecond => (1, 1),
                TimeUnit::Nanosecond => (1, 1000),
            })
        }
        _ => {
            let ((_, own), (_, wanted)) = types::digits(from).zip(types::digits(to))?;
            let power = |exponent: i8| 10_i128.checked_pow(exponent.max(0) as u32);
            power(wanted.checked_sub(own)?).zip(power(own - wanted))
        }
    }
}

/// What the footers say of all of a column's values, if each says something.
pub fn facts(places: &[(&Footer, usize)], column: &FileColumn) -> Option<Facts> {
    let limit = types::limit(&column.data_type);
    let (mut nullable, mut range) = (false, None);
    for &(footer, place) in places {
        for group in footer.groups() {
            let own = bounds(footer, group, place, &column.data_type)?;
            nullable |= own.has_nulls;
            let own = own.range.map(|(min, max)| Range::new(min, max));
            range = range.into_iter().chain(own).reduce(Range::union);
        }
    }
    let range = limit.map(|limit| range.map_or(limit, |range| range.clamp(limit)));
    Some(Facts { nullable, range, dictionary: None })
}

/// A guess at a column's longest text, from the first file's extremes and its average.
pub fn longest_bytes(places: &[(&Footer, usize)], column: &FileColumn) -> u32 {
    let guess = || {
        let (footer, place) = places.first().filter(|_| types::is_text(&column.data_type))?;
        let chunk = footer.groups().first()?.column(footer.leaf(*place)?);
        let all_bytes =
            chunk.unencoded_byte_array_data_bytes().unwrap_or(chunk.uncompressed_size());
        let extremes = chunk.statistics().map(|own| [own.min_bytes_opt(), own.max_bytes_opt()]);
        let lengths = extremes.into_iter().flatten().flatten().map(|extreme| extreme.len() as i64);
        let average = all_bytes / chunk.num_values().max(1);
        lengths.fold(average.saturating_add(average / 2), i64::max).try_into().ok()
    };
    guess().unwrap_or(0)
}
