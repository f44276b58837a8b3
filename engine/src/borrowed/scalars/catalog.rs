//! What the functions of `pg_catalog` compute row by row.

use datafusion::common::ScalarValue;

use super::{Row, text_value};
use crate::sql::postgres;
use crate::{Error, Result};

/// A map as a text that [`look_up`] searches without reading it all: a line for each entry, in the
/// order of the keys, with the key and the value as JSON strings around a tab. Of equal keys the
/// first is kept.
pub fn searchable(entries: impl IntoIterator<Item = (String, String)>) -> String {
    let mut lines: Vec<_> =
        entries.into_iter().map(|(key, value)| (json(&key), json(&value))).collect();
    lines.sort_by(|a, b| a.0.cmp(&b.0));
    lines.dedup_by(|a, b| a.0 == b.0);
    lines.into_iter().map(|(key, value)| format!("{key}\t{value}\n")).collect()
}

fn json(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// `(a searchable map, text, ...)`. The key is the texts with spaces between.
pub(super) fn look_up(row: &Row) -> Result<ScalarValue> {
    let parts: Vec<&str> = (1..row.args.len()).map(|at| row.text(at)).collect();
    let (key, mut lines) = (json(&parts.join(" ")), row.text(0));
    while !lines.is_empty() {
        let before = &lines.as_bytes()[..lines.len() / 2];
        let (earlier, rest) = lines.split_at(memchr::memrchr(b'\n', before).map_or(0, |at| at + 1));
        let damaged = || Error::internal("a searchable map is damaged");
        let (own, rest) = rest.split_once('\t').ok_or_else(damaged)?;
        let (value, later) = rest.split_once('\n').ok_or_else(damaged)?;
        if own == key {
            return text_value(serde_json::from_str::<String>(value).map_err(|_| damaged())?);
        }
        lines = if *key < *own { earlier } else { later };
    }
    Ok(ScalarValue::Null)
}

/// `(oid, modifier)`.
pub(super) fn format_type(row: &Row) -> Result<ScalarValue> {
    let oid = u32::try_from(row.integer(0)).unwrap_or(u32::MAX);
    text_value(postgres::spelling(oid, row.integer(1) as i32))
}

pub(super) fn quote_ident(row: &Row) -> Result<ScalarValue> {
    text_value(postgres::identifier(row.text(0)))
}

/// As in PostgreSQL, a unit is kept up to 10,239 of it.
pub(super) fn size_pretty(row: &Row) -> Result<ScalarValue> {
    let bytes = i128::from(row.integer(0));
    let in_unit = |power: u32| (bytes.abs() + (1 << (10 * power) >> 1)) >> (10 * power);
    let power = (0..5).find(|power| in_unit(*power) < 10_240).unwrap_or(5);
    let unit = ["bytes", "kB", "MB", "GB", "TB", "PB"][power as usize];
    text_value(format!("{} {unit}", bytes.signum() * in_unit(power)))
}
