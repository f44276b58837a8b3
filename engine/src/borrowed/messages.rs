//! DataFusion's errors in our words, without its signatures, Arrow's names or dumps of its trees.

use std::sync::LazyLock;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::SchemaError;
use regex::{Captures, Regex};

use crate::Error;
use crate::plan::types;
use crate::sql::names::shown;

/// What a message holds, and what to say in its place.
const REWORDINGS: &[(&str, &str)] = &[
    (r"argument types '(.*?)'\. You might", "there is no function $1"),
    (r"^Invalid function '(.*?)'", "there is no function $1"),
    (
        r#"column "(.*?)" must appear in the GROUP BY"#,
        r#"column "$1" must appear in the GROUP BY clause or be used in an aggregate function"#,
    ),
    (r"non-boolean predicate .* returning (.*)", "a condition must be BOOL, and this one is $1"),
    (
        r"'NOT' requires a boolean expression, got (.*)",
        "a condition must be BOOL, and this one is $1",
    ),
    (r"^Too many columns!", "a subquery used as a value must have one column"),
    (r"^Aggregate function calls cannot be nested", "aggregate function calls cannot be nested"),
    (
        r"^Order by column out of bounds, specified: (\d+)",
        "ORDER BY position $1 is not in the select list",
    ),
    (r"^Cannot find column with position (\d+)", "GROUP BY position $1 is not in the select list"),
    (r"^For SELECT DISTINCT, ORDER BY", "with SELECT DISTINCT, each ORDER BY key must be selected"),
    (r"^(?:Unsupported binary operator:|Operator) (\S+)", "the operator $1"),
    // Where a dump of a tree follows, its first word names the construct.
    (r"^(?:Unsupported ast node(?: in sqltorel:)?|Unsupported Value) '?(\w+)", "the construct $1"),
    (r"^(.*?\w) ?(?:\{|\(\w+ [({])", "$1"),
];

/// The message, in our words where we have any.
pub fn reworded(message: &str) -> String {
    static PATTERNS: LazyLock<Vec<(Regex, &str)>> = LazyLock::new(|| {
        let compile =
            |(pattern, ours): &(&str, &'static str)| Some((Regex::new(pattern).ok()?, *ours));
        REWORDINGS.iter().filter_map(compile).collect()
    });
    let mut ours = String::new();
    match PATTERNS.iter().find_map(|(pattern, ours)| Some((pattern.captures(message)?, ours))) {
        Some((found, template)) => found.expand(template, &mut ours),
        None => ours += message,
    }
    without_arrow_names(&ours)
}

fn without_arrow_names(message: &str) -> String {
    static NAMES: LazyLock<Option<Regex>> = LazyLock::new(|| {
        let plain = r"U?Int\d+|Float\d+|Utf8(?:View)?|Boolean|Date32|BinaryView";
        let detailed = r"(?:Decimal128|Timestamp|Time64|Interval)\([^()]*\)";
        Regex::new(&format!(r"\x00#?\w+|\b(?:(?:{plain})\b|{detailed})")).ok()
    });
    // The suffix that keeps a name apart is no type, and is dropped.
    let name = |found: &Captures| match found[0].parse::<DataType>() {
        Ok(data_type) => types::name(&data_type),
        Err(_) => shown(&found[0]),
    };
    NAMES.as_ref().map_or(message.to_owned(), |names| names.replace_all(message, name).into_owned())
}

pub fn name_error(error: &SchemaError) -> Error {
    let ambiguous = |name: &str| format!("column reference \"{name}\" is ambiguous");
    Error::invalid(without_arrow_names(&match error {
        SchemaError::FieldNotFound { field, valid_fields } => {
            let namesakes = valid_fields.iter().filter(|known| {
                shown(&known.name) == field.name
                    && (field.relation.is_none() || field.relation == known.relation)
            });
            if namesakes.count() < 2 {
                let mut known = valid_fields.iter().map(|known| shown(&known.name));
                let similar =
                    known.find(|known| *known != field.name && known.to_lowercase() == field.name);
                return Error::UnknownColumn {
                    name: without_arrow_names(&field.flat_name()),
                    similar,
                };
            }
            ambiguous(&field.name)
        }
        SchemaError::AmbiguousReference { field } => ambiguous(&field.name),
        SchemaError::DuplicateUnqualifiedField { name } => ambiguous(name),
        SchemaError::DuplicateQualifiedField { qualifier, .. } => {
            format!("table name \"{qualifier}\" is given more than once")
        }
    }))
}
