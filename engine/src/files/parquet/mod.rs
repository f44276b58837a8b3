//! Parquet files as a relation: their columns while planning, and their rows while running.

mod decoder;
mod footer;
mod groups;
mod late;
mod reader;
mod source;
mod statistics;
pub(super) mod types;

use datafusion::arrow::datatypes::DataType;

use self::footer::Footer;
pub(super) use self::reader::lower;
use super::location::Place;
use super::{Inspection, file_error, matching};
use crate::Result;
use crate::plan::files::{FileColumn, FileEntry, FileOptions, MatchBy};
use crate::plan::types::{self as sql, digits};
use crate::sql::semantics::cast::common_type;

pub(super) fn inspect(
    place: &Place,
    options: &FileOptions,
    entries: &[FileEntry],
    declared: Option<Vec<FileColumn>>,
) -> Result<Inspection> {
    let (mut footers, mut skipped) = (Vec::new(), None);
    for footer in Footer::read_all(place, entries) {
        match footer {
            Ok(footer) => footers.push(footer),
            Err(error) if options.errors.continues => skipped = skipped.or(Some(error)),
            Err(error) => return Err(error),
        }
    }
    let rows = footers.iter().map(Footer::rows).fold(0, u64::saturating_add);
    let is_declared = declared.is_some();
    let mut columns = match (declared, skipped) {
        (Some(columns), _) => columns,
        (None, Some(error)) if footers.is_empty() => return Err(error),
        (None, _) => own_columns(&footers, options)?,
    };
    let places = |footer: &Footer| match is_declared {
        true => matching::places(&columns, &footer.names(), options).ok(),
        false => own_places(&columns, footer, options).ok(),
    };
    let places: Vec<_> = footers.iter().map(places).collect();
    for (index, column) in columns.iter_mut().enumerate() {
        // A file whose columns do not match is skipped or refused when it is read.
        let own = footers
            .iter()
            .zip(&places)
            .filter_map(|(footer, places)| Some((footer, places.as_ref()?[index])));
        let own: Vec<_> = own.collect();
        column.longest_bytes = statistics::longest_bytes(&own, column);
        let facts = statistics::facts(&own, column);
        let span =
            facts.as_ref().and_then(|it| it.range).map(|range| range.span().min(rows.into()));
        column.distinct = span.map(|span| span as u64);
        // A bad row is one to skip there, and its value may be anything.
        column.facts = facts.filter(|_| !options.samples_all && !options.errors.continues);
    }
    Ok(Inspection { columns, max_rows: rows, estimated_rows: rows, is_sampled: false })
}

/// The first file's columns, in types that hold the values of all files.
fn own_columns(footers: &[Footer], options: &FileOptions) -> Result<Vec<FileColumn>> {
    let named = footers[0].names().into_iter().map(|name| FileColumn::new(name, DataType::Null));
    let mut columns: Vec<FileColumn> = named.collect();
    for footer in footers {
        let widened = own_places(&columns, footer, options).and_then(|places| {
            let pairs = columns.iter().zip(places);
            pairs.map(|(column, place)| wider(column, &footer.types[place])).collect()
        });
        let widened: Vec<DataType> = match widened {
            Ok(widened) => widened,
            Err(_) if options.errors.continues => continue,
            Err(cause) => return Err(file_error(&footer.file.path, cause)),
        };
        columns.iter_mut().zip(widened).for_each(|(column, wider)| column.data_type = wider);
    }
    for column in &mut columns {
        column.data_type = sql::canonical(&column.data_type);
    }
    Ok(columns)
}

/// A type that holds the column's values and those of type `own`, and rounds neither.
fn wider(column: &FileColumn, own: &DataType) -> Result<DataType, String> {
    let known = &column.data_type;
    let is_exact = known == own
        || known.is_null()
        || own.is_null()
        || digits(known).and(digits(own)).is_some()
        || known.is_floating() && own.is_floating()
        || [known, own].iter().all(|it| sql::item_of(it).is_some())
            && [known, own].iter().any(|it| sql::item_of(it) == Some(&DataType::Null));
    match (known, own) {
        _ if !is_exact => None,
        (DataType::List(item), other) | (other, DataType::List(item))
            if item.data_type().is_null() && !other.is_null() =>
        {
            Some(other.clone())
        }
        _ => common_type(known, own).ok(),
    }
    .ok_or_else(|| {
        let (name, own, known) = (&column.name, sql::name(own), sql::name(known));
        format!(
            "its column \"{name}\" is {own}, and in the first file it is {known}; \
             declare the columns to read both as one type"
        )
    })
}

/// Where the first file's `columns` are in another.
fn own_places(
    columns: &[FileColumn],
    footer: &Footer,
    options: &FileOptions,
) -> Result<Vec<usize>, String> {
    let names = footer.names();
    if options.match_by == Some(MatchBy::Position) {
        return matching::places(columns, &names, options);
    }
    let found = |(place, column): (Option<usize>, &FileColumn)| {
        place.ok_or_else(|| {
            format!("it has no column \"{}\", which the first file has", column.name)
        })
    };
    let places = matching::by_name(columns, &names).into_iter().zip(columns).map(found);
    let places: Vec<usize> = places.collect::<Result<_, _>>()?;
    if names.len() > columns.len() && options.match_by.is_none() {
        return Err(
            "it has more columns than the first file; MATCH_BY = 'name' leaves them out".into()
        );
    }
    Ok(places)
}
