//! The spellings of SQL's types.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, FieldRef};
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::sql::sqlparser::ast::{CharacterLength, DataType, ExactNumberInfo, TimezoneInfo};
use penstock_storage::ColumnType;

use super::definitions::simple_name;
use super::postgres::catalog_type;
use crate::plan::types::{self, MAX_PRECISION};
use crate::table::Unsigned;
use crate::{Error, Result};

/// The key under which a cast's field carries the `n` of `TEXT(n)`.
const MAX_CHARS: &str = "max_chars";
/// Likewise that of `TIMESTAMP(n)`.
const FRACTION_DIGITS: &str = "fraction_digits";
/// Likewise the name of an unsigned type.
const UNSIGNED: &str = "unsigned";

pub fn column_type(written: &DataType) -> Result<ColumnType> {
    use DataType as Sql;
    let zoned = |zone: &TimezoneInfo| matches!(zone, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone);
    Ok(match written {
        Sql::Bool | Sql::Boolean | Sql::Bit(None) => ColumnType::Bool,
        Sql::TinyInt(_) | Sql::TinyIntUnsigned(_) => ColumnType::TinyInt,
        Sql::SmallInt(_) | Sql::Int2(_) => ColumnType::SmallInt,
        Sql::Int(_) | Sql::Integer(_) | Sql::Int4(_) | Sql::SmallIntUnsigned(_) => ColumnType::Int,
        Sql::BigInt(_) | Sql::Int8(_) | Sql::IntUnsigned(_) | Sql::IntegerUnsigned(_) => {
            ColumnType::BigInt
        }
        Sql::BigIntUnsigned(_) => ColumnType::Numeric { precision: 20, scale: 0 },
        Sql::Numeric(digits) | Sql::Decimal(digits) | Sql::Dec(digits) => numeric(digits)?,
        Sql::Real | Sql::Float4 | Sql::Float(ExactNumberInfo::Precision(..=24)) => ColumnType::Real,
        Sql::Float(_) | Sql::Float8 | Sql::Double(_) | Sql::DoublePrecision => ColumnType::Double,
        Sql::Text => ColumnType::Text { max_chars: None },
        Sql::Varchar(length)
        | Sql::Nvarchar(length)
        | Sql::Char(length)
        | Sql::Character(length)
        | Sql::CharVarying(length)
        | Sql::CharacterVarying(length) => text(length.as_ref())?,
        Sql::Date => ColumnType::Date,
        Sql::Timestamp(_, zone) if zoned(zone) => ColumnType::TimestampTz,
        Sql::Timestamp(..) | Sql::Datetime(_) => ColumnType::Timestamp,
        Sql::Time(_, zone) if !zoned(zone) => ColumnType::Time,
        Sql::Interval { fields: None, precision: None } => ColumnType::Interval,
        Sql::Bytea | Sql::Binary(_) | Sql::Varbinary(_) => ColumnType::Bytea,
        Sql::Uuid => ColumnType::Uuid,
        Sql::Custom(name, details)
            if details.is_empty() && name.to_string().eq_ignore_ascii_case("number") =>
        {
            ColumnType::BigInt
        }
        Sql::Custom(name, details)
            if details.is_empty() && name.to_string().eq_ignore_ascii_case("datetime2") =>
        {
            ColumnType::Timestamp
        }
        Sql::Custom(name, details)
            if details.is_empty()
                && let Some(ours) = simple_name(name).ok().and_then(|name| catalog_type(&name)) =>
        {
            ours
        }
        Sql::Array(_) => return Err(Error::unsupported(format!("the array type {written}"))),
        other => return Err(Error::unsupported(format!("the type {other}"))),
    })
}

/// [`column_type`] gives these a wider type, whose other values must then be refused.
pub fn unsigned(written: &DataType) -> Option<Unsigned> {
    Some(match written {
        DataType::SmallIntUnsigned(_) => Unsigned::SmallInt,
        DataType::IntUnsigned(_) | DataType::IntegerUnsigned(_) => Unsigned::Int,
        DataType::BigIntUnsigned(_) => Unsigned::BigInt,
        _ => return None,
    })
}

fn numeric(digits: &ExactNumberInfo) -> Result<ColumnType> {
    let (precision, scale) = match *digits {
        ExactNumberInfo::None => (38, 10),
        ExactNumberInfo::Precision(precision) => (precision, 0),
        ExactNumberInfo::PrecisionAndScale(precision, scale) => (precision, scale),
    };
    match (u8::try_from(precision), u8::try_from(scale)) {
        (Ok(precision @ 1..=MAX_PRECISION), Ok(scale)) if scale <= precision => {
            Ok(ColumnType::Numeric { precision, scale })
        }
        _ => Err(Error::invalid(format!(
            "NUMERIC({precision},{scale}) needs a precision from 1 to 38, and a scale from 0 up to it"
        ))),
    }
}

fn text(length: Option<&CharacterLength>) -> Result<ColumnType> {
    let Some(CharacterLength::IntegerLength { length, .. }) = length else {
        return Ok(ColumnType::Text { max_chars: None });
    };
    match u32::try_from(*length) {
        Ok(max_chars @ 1..) => Ok(ColumnType::Text { max_chars: Some(max_chars) }),
        _ => Err(Error::invalid(format!("TEXT({length}) needs a length from 1 to {}", u32::MAX))),
    }
}

pub fn max_chars(cast_to: &Field) -> Option<u32> {
    cast_to.metadata().get(MAX_CHARS)?.parse().ok()
}

pub fn unsigned_of(cast_to: &Field) -> Option<Unsigned> {
    let name = cast_to.metadata().get(UNSIGNED)?;
    Unsigned::ALL.into_iter().find(|unsigned| unsigned.name() == name)
}

pub fn fraction_digits(cast_to: &Field) -> Option<u8> {
    cast_to.metadata().get(FRACTION_DIGITS)?.parse().ok()
}

/// Gives the types in casts the meaning that they have in `CREATE TABLE`.
#[derive(Debug)]
pub struct TypeNames;

impl TypePlanner for TypeNames {
    fn plan_type_field(&self, written: &DataType) -> datafusion::error::Result<Option<FieldRef>> {
        let column_type = column_type(written)?;
        let mut field = Field::new("", types::of_column(column_type), true);
        if let ColumnType::Text { max_chars: Some(max_chars) } = column_type {
            field = field.with_metadata([(MAX_CHARS.to_owned(), max_chars.to_string())]);
        }
        if let DataType::Timestamp(Some(digits @ ..6), _)
        | DataType::Datetime(Some(digits @ ..6))
        | DataType::Time(Some(digits @ ..6), _) = written
        {
            field = field.with_metadata([(FRACTION_DIGITS.to_owned(), digits.to_string())]);
        }
        if let Some(unsigned) = unsigned(written) {
            field = field.with_metadata([(UNSIGNED.to_owned(), unsigned.name().to_owned())]);
        }
        Ok(Some(Arc::new(field)))
    }
}
