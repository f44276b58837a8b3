//! Columns whose values are in the names of folders, as in `year=2024/`.

use std::borrow::Cow;
use std::path::is_separator;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, StringViewArray, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::DataType;
use percent_encoding::percent_decode_str;

use super::matching::is_same_name;
use super::rejects::shown;
use super::{constraints, file_error};
use crate::Result;
use crate::borrowed::cast::cast;
use crate::plan::files::{FileColumn, FileEntry, FileOptions};
use crate::plan::types;

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";
/// What other writers make of NULL. In a column of text they are values.
const LOOSE_NULLS: [&str; 2] = ["NULL", ""];

fn parts(path: &str) -> impl Iterator<Item = &str> {
    path.split(is_separator).filter(|part| !part.is_empty())
}

fn decoded(text: &str) -> Cow<'_, str> {
    percent_decode_str(text).decode_utf8().unwrap_or(text.into())
}

/// The names and values in a file's folders, after the first `skipped`.
fn pairs(path: &str, skipped: usize) -> impl Iterator<Item = (Cow<'_, str>, Cow<'_, str>)> {
    let folders = path.rsplit_once(is_separator).map_or("", |(folders, _)| folders);
    let pairs = parts(folders).skip(skipped).filter_map(|folder| folder.split_once('='));
    pairs.filter(|(name, _)| !name.is_empty()).map(|(name, value)| (decoded(name), decoded(value)))
}

fn value<'a>(path: &'a str, name: &str) -> Option<Cow<'a, str>> {
    pairs(path, 0).filter(|(own, _)| is_same_name(own, name)).last().map(|(_, value)| value)
}

/// The partitions' columns, each with `is_partition` set.
///
/// Unless the option asks for them, only the folders that the location leaves open count, and only
/// if all files agree: the way to a file may have an equals sign by chance.
pub fn columns(options: &FileOptions, entries: &[FileEntry]) -> Result<Vec<FileColumn>> {
    let is_asked = options.hive_partitioning == Some(true);
    let names = |file: &FileEntry| {
        let given = parts(&file.path).zip(parts(&options.location));
        let skipped = given.take_while(|(own, given)| !is_asked && own == given).count();
        let mut names: Vec<String> = Vec::new();
        for (name, _) in pairs(&file.path, skipped) {
            if !names.iter().any(|known| is_same_name(known, &name)) {
                names.push(name.into_owned());
            }
        }
        names
    };
    let Some(first) = entries.first().filter(|_| options.hive_partitioning != Some(false)) else {
        return Ok(Vec::new());
    };
    let expected = names(first);
    let differs = |file: &&FileEntry| {
        let own = names(file);
        own.len() != expected.len()
            || !expected.iter().all(|name| own.iter().any(|own| is_same_name(own, name)))
    };
    match entries.iter().find(differs) {
        Some(file) if is_asked => {
            let (own, expected) = (names(file).join(", "), expected.join(", "));
            let cause = format!("its partitions are ({own}), and the first file's ({expected})");
            Err(file_error(&file.path, cause))
        }
        Some(_) => Ok(Vec::new()),
        None => {
            let column = |name: String| {
                let values = entries.iter().filter_map(|file| value(&file.path, &name));
                let values: hashbrown::HashSet<_> = values.collect();
                let data_type = if options.all_text { types::TEXT } else { inferred(&values) };
                let distinct = Some(values.len() as u64);
                FileColumn { is_partition: true, distinct, ..FileColumn::new(&name, data_type) }
            };
            Ok(expected.into_iter().map(column).collect())
        }
    }
}

/// A type is chosen only if it prints each value just as it is written, so `007` stays text.
fn inferred(values: &hashbrown::HashSet<Cow<str>>) -> DataType {
    let known = values.iter().filter(|own| *own != NULL && !LOOSE_NULLS.contains(&own.as_ref()));
    let texts: ArrayRef = Arc::new(StringViewArray::from_iter_values(known));
    let keeps_all = |data_type: &DataType| {
        let typed = cast(&texts, data_type, false);
        typed.and_then(|typed| cast(&typed, &types::TEXT, false)).is_ok_and(|back| *back == *texts)
    };
    let candidates = [DataType::Int64, DataType::Date32, types::TIMESTAMP, DataType::Boolean];
    candidates.into_iter().filter(|_| !texts.is_empty()).find(keeps_all).unwrap_or(types::TEXT)
}

/// The value that a file's path has for `column`, `rows` times, in the column's type.
pub fn values(path: &str, column: &FileColumn, rows: usize) -> Result<ArrayRef> {
    let is_null = |text: &Cow<str>| {
        text == NULL || column.data_type != types::TEXT && LOOSE_NULLS.contains(&text.as_ref())
    };
    let text = value(path, &column.name).filter(|text| !is_null(text));
    let bad = |cause: String| file_error(path, format!("partition \"{}\": {cause}", column.name));
    let texts: ArrayRef = Arc::new(StringViewArray::from_iter([text.as_deref()]));
    let typed = cast(&texts, &column.data_type, false).map_err(|_| {
        let value = shown(text.as_deref().unwrap_or_default());
        bad(format!("{value} is not a valid {}", types::name(&column.data_type)))
    })?;
    if let Some((_, cause)) = constraints::violations(&typed, column).pop() {
        return Err(bad(cause));
    }
    Ok(take(&typed, &UInt32Array::from(vec![0; rows]), None)?)
}
