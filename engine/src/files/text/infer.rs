//! What a column's values say of its type, and of how its numbers and dates are written.
//!
//! Invariant: an inferred type holds every digit of every value. Failing that, the column is text.

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use penstock_storage::ColumnType;

use super::spellings::{self, Number, Triple};
use crate::borrowed::moments;
use crate::plan::files::{DateOrder, FileColumn, Spelling};
use crate::plan::types::{self, MAX_PRECISION};

const BOOLEAN: u8 = 1;
const NUMBER: u8 = 2;
const DATE: u8 = 4;
const TIMESTAMP: u8 = 8;
const ZONED: u8 = 16;
const TIME: u8 = 32;
const TEXT: u8 = 64;

/// Fractions longer than this are printed floats, if a DOUBLE holds them all.
const MAX_MEANT_SCALE: usize = 12;
/// The most digits that a DOUBLE prints as.
const DOUBLE_DIGITS: usize = 17;

#[derive(Clone, Copy, Default)]
pub struct Evidence {
    pub longest_bytes: usize,
    kinds: u8,
    /// As read with a decimal point, and with a decimal comma.
    numbers: [Numbers; 2],
    has_comma_fraction: bool,
    has_unclear_comma: bool,
    /// Whether some date rules out that the day comes first, and that the month does.
    rules_out: [bool; 2],
    has_unclear_date: bool,
}

#[derive(Clone, Copy, Default)]
struct Numbers {
    is_ruled_out: bool,
    whole_digits: usize,
    scale: usize,
    passes_bigint: bool,
    passes_double: bool,
    has_not_finite: bool,
}

impl Numbers {
    fn of(number: &Number) -> Numbers {
        let (whole_digits, scale) = number.places();
        let is_long =
            number.whole.len() + number.fraction.len() > 15 || whole_digits.max(scale) > 300;
        let fits_double = || {
            let (digits, float) =
                (number.significant(), number.plain().parse().unwrap_or(f64::NAN));
            let printed = format!("{:.*e}", digits.len().clamp(1, DOUBLE_DIGITS) - 1, float);
            Number::read(&printed, false).is_some_and(|back| back.significant() == digits)
        };
        Numbers {
            is_ruled_out: false,
            whole_digits,
            scale,
            passes_bigint: whole_digits > 18
                && (number.exponent.is_some()
                    || number
                        .whole
                        .parse::<u64>()
                        .map_or(true, |own| own > i64::MAX as u64 + u64::from(number.is_negative))),
            passes_double: is_long && !fits_double(),
            has_not_finite: false,
        }
    }

    fn merge(&mut self, other: Numbers) {
        self.is_ruled_out |= other.is_ruled_out;
        self.whole_digits = self.whole_digits.max(other.whole_digits);
        self.scale = self.scale.max(other.scale);
        self.passes_bigint |= other.passes_bigint;
        self.passes_double |= other.passes_double;
        self.has_not_finite |= other.has_not_finite;
    }

    fn data_type(self) -> Option<DataType> {
        let digits = self.whole_digits + self.scale;
        let is_exact = !self.has_not_finite && digits <= MAX_PRECISION.into();
        Some(match () {
            _ if self.is_ruled_out => return None,
            _ if is_exact && self.scale == 0 && !self.passes_bigint => DataType::Int64,
            _ if is_exact && (self.scale <= MAX_MEANT_SCALE || self.passes_double) => {
                DataType::Decimal128(
                    if digits <= 18 { 18 } else { MAX_PRECISION },
                    self.scale as i8,
                )
            }
            _ if self.passes_double => return None,
            _ => DataType::Float64,
        })
    }
}

impl Evidence {
    pub fn of(text: &str) -> Evidence {
        let mut evidence = Evidence::default();
        evidence.add(text, false);
        evidence
    }

    pub fn is_text(&self) -> bool {
        self.kinds & TEXT != 0
    }

    /// A JSON string `is_string`: it may be a date, but is never a number.
    pub fn add(&mut self, text: &str, is_string: bool) {
        let bytes = text.as_bytes();
        if !is_string && self.add_simple_number(text) {
            return;
        }
        if spellings::simple_date(bytes).is_some() && !text.starts_with("0000") {
            return self.kinds |= DATE;
        }
        if spellings::simple_timestamp(bytes).is_some() && !text.starts_with("0000") {
            return self.kinds |= TIMESTAMP;
        }
        let text = text.trim();
        self.kinds |= match text {
            _ if spellings::is_nothing(text) => 0,
            _ if !is_string && let Some(kind) = self.add_number(text) => kind,
            _ if !is_string
                && ["true", "false"].iter().any(|word| word.eq_ignore_ascii_case(text)) =>
            {
                BOOLEAN
            }
            _ => self.add_moment(text).unwrap_or(TEXT),
        };
    }

    /// The quick way for most numbers. Returns whether `text` is one.
    fn add_simple_number(&mut self, written: &str) -> bool {
        let text = written.as_bytes();
        let scale = text.iter().rev().take(24).position(|byte| *byte == b'.').unwrap_or(0);
        let is_simple = match text.len() {
            ..=15 => spellings::simple_decimal(text, scale, b'.').is_some(),
            _ => scale > 0 && !text.contains(&b'e') && spellings::printed_double(written).is_some(),
        };
        // Three digits after a point may be thousands.
        if !is_simple || scale == 3 {
            return false;
        }
        let whole_digits =
            text.len() - scale - usize::from(scale > 0) - usize::from(text[0] == b'-');
        let own = Numbers { whole_digits, scale, ..Numbers::default() };
        self.numbers[0].merge(own);
        self.numbers[1].merge(Numbers { is_ruled_out: scale > 0, ..own });
        self.kinds |= NUMBER;
        true
    }

    fn add_number(&mut self, text: &str) -> Option<u8> {
        if spellings::is_not_finite(text) {
            self.numbers.iter_mut().for_each(|own| own.has_not_finite = true);
            // Alone, `Nan` is a name.
            return Some(0);
        }
        let readings = [false, true].map(|has_comma| Number::read(text, has_comma));
        let may_be_code = readings.iter().flatten().map(|number| number.may_be_code).min()?;
        for (own, reading) in self.numbers.iter_mut().zip(&readings) {
            own.merge(
                reading
                    .as_ref()
                    .map_or(Numbers { is_ruled_out: true, ..Numbers::default() }, Numbers::of),
            );
        }
        self.has_comma_fraction |= readings[1].is_some() && text.contains(',');
        self.has_unclear_comma |= readings.iter().all(Option::is_some) && text.contains(',');
        Some(if may_be_code { TEXT } else { NUMBER })
    }

    fn add_moment(&mut self, text: &str) -> Option<u8> {
        let has_nanoseconds = text.rsplit_once('.').is_some_and(|(_, fraction)| {
            fraction.bytes().take_while(u8::is_ascii_digit).skip(6).any(|digit| digit != b'0')
        });
        if has_nanoseconds
            || text.bytes().all(|byte| byte.is_ascii_digit() || byte.is_ascii_alphabetic())
        {
            return None;
        }
        let has_zone = |clock: &str| {
            clock.contains(['+', '-']) || clock.ends_with(['Z', 'z', 'C', 'c', 'T', 't'])
        };
        if text.matches(':').count() == 2 && !has_zone(text) && moments::clock(text).is_some() {
            return Some(TIME);
        }
        let read = |order| {
            let spelling = Spelling { date_order: Some(order), ..Spelling::default() };
            let days = moments::moment(&spellings::ordered_moment(text, spelling)?)?.days;
            types::limit(&DataType::Date32)?.contains(days.into()).then_some(days)
        };
        let day_first = read(DateOrder::DayFirst);
        if Triple::read(text)
            .is_some_and(|triple| triple.has_whole_year() && !triple.has_year_first())
        {
            let month_first = read(DateOrder::MonthFirst);
            day_first.or(month_first)?;
            self.rules_out[0] |= day_first.is_none();
            self.rules_out[1] |= month_first.is_none();
            self.has_unclear_date |=
                day_first.zip(month_first).is_some_and(|(one, other)| one != other);
        } else {
            day_first?;
        }
        Some(
            text.split_once(':')
                .map_or(DATE, |(_, clock)| if has_zone(clock) { ZONED } else { TIMESTAMP }),
        )
    }

    pub fn merge(&mut self, other: &Evidence) {
        self.kinds |= other.kinds;
        self.longest_bytes = self.longest_bytes.max(other.longest_bytes);
        self.numbers.iter_mut().zip(other.numbers).for_each(|(own, other)| own.merge(other));
        self.has_comma_fraction |= other.has_comma_fraction;
        self.has_unclear_comma |= other.has_unclear_comma;
        self.rules_out = [0, 1].map(|order| self.rules_out[order] | other.rules_out[order]);
        self.has_unclear_date |= other.has_unclear_date;
    }

    /// For a file in whose commas a list is likelier than a fraction.
    pub fn doubt_decimal_comma(&mut self) {
        self.numbers[1].is_ruled_out |= self.numbers[0].is_ruled_out;
    }

    /// What the values prove.
    fn spelling(&self) -> Spelling {
        let has_decimal_comma = match self.numbers.map(|own| own.is_ruled_out) {
            [true, false] if self.has_comma_fraction => Some(true),
            [_, true] => Some(false),
            _ => None,
        };
        let date_order = match self.rules_out {
            [false, true] => Some(DateOrder::DayFirst),
            [true, false] => Some(DateOrder::MonthFirst),
            _ => None,
        };
        Spelling { date_order, has_decimal_comma, ..Spelling::default() }
    }

    /// Whether values still to come could settle how those so far are to be read.
    pub fn is_open(&self, column: &FileColumn) -> bool {
        let Spelling { date_order, has_decimal_comma, .. } = column.spelling;
        !types::is_text(&column.data_type)
            && (self.has_unclear_date && date_order.is_none()
                || self.has_unclear_comma && has_decimal_comma.is_none())
    }

    pub fn data_type(&self, spelling: Spelling) -> DataType {
        let numbers = self.numbers[usize::from(spelling.has_decimal_comma == Some(true))];
        let inferred = match self.kinds {
            // Reading such a column asks what its commas are, where BIGINT would assume thousands.
            NUMBER if self.has_unclear_comma && spelling.has_decimal_comma.is_none() => {
                self.numbers[1].data_type()
            }
            NUMBER => numbers.data_type(),
            _ if numbers.has_not_finite => None,
            BOOLEAN => Some(DataType::Boolean),
            DATE => Some(DataType::Date32),
            kinds if kinds | DATE == DATE | TIMESTAMP => Some(types::TIMESTAMP),
            ZONED => Some(types::of_column(ColumnType::TimestampTz)),
            TIME => Some(DataType::Time64(TimeUnit::Microsecond)),
            _ => None,
        };
        inferred.unwrap_or(types::TEXT)
    }

    /// Whether a column that was inferred without these values holds them whole.
    pub fn fits(&self, column: &FileColumn) -> bool {
        let numbers = self.numbers[usize::from(column.spelling.has_decimal_comma == Some(true))];
        match column.data_type {
            DataType::Int64 => self.kinds == NUMBER && numbers.scale == 0,
            DataType::Decimal128(_, scale) => {
                self.kinds == NUMBER && numbers.scale <= scale as usize
            }
            DataType::Float64 => self.kinds | NUMBER == NUMBER && !numbers.passes_double,
            types::TIMESTAMP if self.kinds == DATE => true,
            _ => self.data_type(column.spelling) == column.data_type,
        }
    }
}

/// Fills in what options leave open of each column's spelling: from its own values, and then from
/// the other columns' if those agree.
pub fn spell(columns: &mut [FileColumn], evidence: &[Evidence], is_declared: bool) {
    let counts = |own: &&Evidence| is_declared || !own.is_text();
    let proved: Vec<Spelling> = evidence.iter().filter(counts).map(Evidence::spelling).collect();
    let date_order = agreed(proved.iter().filter_map(|own| own.date_order));
    let has_decimal_comma = agreed(proved.iter().filter_map(|own| own.has_decimal_comma));
    for (FileColumn { spelling, .. }, evidence) in columns.iter_mut().zip(evidence) {
        let own = evidence.spelling();
        let borrowed_order = date_order.filter(|_| evidence.rules_out == [false; 2]);
        spelling.date_order = spelling.date_order.or(own.date_order).or(borrowed_order);
        spelling.has_decimal_comma =
            spelling.has_decimal_comma.or(own.has_decimal_comma).or(has_decimal_comma);
    }
}

fn agreed<T: PartialEq>(mut opinions: impl Iterator<Item = T>) -> Option<T> {
    opinions.next().filter(|first| opinions.all(|other| other == *first))
}

/// Whether `text` is a number, a date or a truth value, which a column's name seldom is.
pub fn is_typed(text: &str) -> bool {
    Number::read(text, false).is_some()
        || Evidence::of(text).kinds & !TEXT != 0
        || Triple::read(text).is_some()
}

/// Whether a column of a type that is not text could take `text`, at a glance.
pub fn may_be(text: &str, data_type: &DataType) -> bool {
    match data_type {
        _ if spellings::is_nothing(text) => true,
        DataType::Boolean => spellings::boolean(text).is_some(),
        _ if data_type.is_numeric() => {
            spellings::is_not_finite(text)
                || [false, true].iter().any(|comma| Number::read(text, *comma).is_some())
        }
        DataType::BinaryView => true,
        _ => text.contains(|own: char| own.is_ascii_digit()),
    }
}
