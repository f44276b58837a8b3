//! Scalar functions of our own that work value by value. `sql::semantics` calls them with arguments
//! of the types that each expects, and says what type it returns.

pub mod catalog;
mod formats;
mod intervals;
mod lists;
mod patterns;
mod text;

use std::sync::Arc;

use datafusion::arrow::array::new_empty_array;
use datafusion::arrow::datatypes::{DataType, IntervalMonthDayNano};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use crate::{Error, Result};

type Body = fn(&Row) -> Result<ScalarValue>;

/// These give NULL if any argument is NULL.
const STRICT: &[(&str, Body)] = &[
    ("age", intervals::age),
    ("interval_of", intervals::interval_of),
    ("interval_field", intervals::field),
    ("justify_interval", intervals::justify),
    ("scale_interval", intervals::scale),
    ("print_moment", formats::print_moment),
    ("read_moment", formats::read_moment),
    ("print_number", formats::print_number),
    ("standard_regex", patterns::standard_regex),
    ("similar_regex", patterns::similar_regex),
    ("count_matches", patterns::count),
    ("match_text", patterns::text),
    ("match_position", patterns::position),
    ("replace_matches", patterns::replace),
    ("crc64", text::crc64),
    ("md5", text::md5),
    ("byte_count", text::byte_count),
    ("list_length", lists::length),
    ("list_item", lists::item),
    ("list_slice", lists::slice),
    ("split_text", lists::split_text),
    ("look_up", catalog::look_up),
    ("format_type", catalog::format_type),
    ("quote_ident", catalog::quote_ident),
    ("size_pretty", catalog::size_pretty),
];

const TAKE_NULLS: &[(&str, Body)] = &[
    ("format", text::format),
    ("list_of", lists::list_of),
    ("list_concat", lists::concat),
    ("list_position", lists::position),
    ("list_has", lists::has),
    ("list_replace", lists::replace),
    ("join_texts", lists::join_texts),
    ("series_list", lists::series),
];

pub fn all() -> impl Iterator<Item = Arc<ScalarUDF>> {
    let function = |is_strict, at| {
        let signature = Signature::variadic_any(Volatility::Immutable);
        Arc::new(ScalarUDF::from(ByValue { is_strict, at, signature }))
    };
    let strict = (0..STRICT.len()).map(move |at| function(true, at));
    strict.chain((0..TAKE_NULLS.len()).map(move |at| function(false, at)))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct ByValue {
    is_strict: bool,
    at: usize,
    signature: Signature,
}

impl ByValue {
    fn entry(&self) -> (&'static str, Body) {
        if self.is_strict { STRICT[self.at] } else { TAKE_NULLS[self.at] }
    }
}

impl ScalarUDFImpl for ByValue {
    fn name(&self) -> &str {
        self.entry().0
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> datafusion::error::Result<DataType> {
        Err(Error::internal("the caller knows this function's type").into())
    }

    fn invoke_with_args(
        &self,
        call: ScalarFunctionArgs,
    ) -> datafusion::error::Result<ColumnarValue> {
        let constant = |arg: &ColumnarValue| match arg {
            ColumnarValue::Scalar(value) => value.clone(),
            ColumnarValue::Array(_) => ScalarValue::Null,
        };
        let args = call.args.iter().map(constant).collect();
        let mut row = Row { args, result: call.return_type() };
        let null = ScalarValue::try_new_null(row.result)?;
        let mut results = Vec::with_capacity(call.number_rows);
        for index in 0..call.number_rows {
            for (value, arg) in row.args.iter_mut().zip(&call.args) {
                if let ColumnarValue::Array(array) = arg {
                    *value = ScalarValue::try_from_array(array, index)?;
                }
            }
            let is_skipped = self.is_strict && row.args.iter().any(ScalarValue::is_null);
            let result = if is_skipped { ScalarValue::Null } else { self.entry().1(&row)? };
            results.push(if result.is_null() { null.clone() } else { result });
        }
        if results.is_empty() {
            return Ok(new_empty_array(row.result).into());
        }
        Ok(ScalarValue::iter_to_array(results)?.into())
    }
}

/// The arguments of one call. Each accessor gives its type's zero for a NULL.
struct Row<'a> {
    args: Vec<ScalarValue>,
    result: &'a DataType,
}

impl Row<'_> {
    fn text(&self, at: usize) -> &str {
        self.args[at].try_as_str().flatten().unwrap_or_default()
    }

    /// An INT, a BIGINT, or a timestamp's microseconds.
    fn integer(&self, at: usize) -> i64 {
        match self.args[at] {
            ScalarValue::Int32(Some(value)) => value.into(),
            ScalarValue::Int64(Some(value)) | ScalarValue::TimestampMicrosecond(Some(value), _) => {
                value
            }
            _ => 0,
        }
    }

    fn float(&self, at: usize) -> f64 {
        if let ScalarValue::Float64(Some(value)) = self.args[at] { value } else { 0.0 }
    }

    fn interval(&self, at: usize) -> IntervalMonthDayNano {
        match self.args[at] {
            ScalarValue::IntervalMonthDayNano(Some(value)) => value,
            _ => IntervalMonthDayNano::ZERO,
        }
    }

    fn moment(&self, at: usize) -> Result<chrono::NaiveDateTime> {
        let moment = chrono::DateTime::from_timestamp_micros(self.integer(at));
        moment.map(|utc| utc.naive_utc()).ok_or_else(|| Error::overflow(&self.args[at].data_type()))
    }
}

fn text_value(text: impl Into<String>) -> Result<ScalarValue> {
    Ok(ScalarValue::Utf8View(Some(text.into())))
}

fn bad_value(message: impl Into<String>) -> Error {
    Error::BadValue { message: message.into() }
}
