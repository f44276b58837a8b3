//! A block's rows as arrays, less those that are bad.

use std::borrow::Cow;

use datafusion::arrow::array::{ArrayRef, BooleanArray};
use datafusion::arrow::compute::filter;
use hashbrown::HashMap;

use super::convert::Converter;
use super::csv::Fields;
use super::file::CsvFile;
use super::json::{self, Member};
use super::source::{self, Bad, Block, Fault, Row};
use crate::Result;
use crate::files::matching;
use crate::files::rejects::shown;
use crate::files::scan::Scan;

pub struct Parsed {
    pub bytes: Vec<u8>,
    /// The good rows.
    pub rows: Vec<Row>,
    /// The scan's wanted columns, of those rows.
    pub columns: Vec<ArrayRef>,
    /// In the file's order.
    pub bad: Vec<Bad>,
    pub empty_rows: u64,
}

pub fn parse(scan: &Scan, block: Block, csv: Option<&CsvFile>) -> Result<Parsed> {
    let Block { bytes, mut rows, cells, mut bad } = block;
    let options = &scan.files.options;
    let text = source::text(&bytes, &mut rows, &mut bad, options.encoding.as_deref());
    let is_guessed = scan.files.is_sampled && !scan.files.is_declared;
    let converter =
        |at: &usize| Converter { column: &scan.inside[*at], is_guessed, misfits: Vec::new() };
    let (mut converters, mut empty_rows): (Vec<_>, _) =
        (scan.wanted.iter().map(converter).collect(), 0);
    let mut columns: Vec<ArrayRef> = match csv {
        Some(CsvFile { layout, places }) => {
            let fields = Fields { text: &text, cells: &cells };
            empty_rows = layout.sift(fields, &mut rows, &mut bad, options);
            let texts = scan
                .wanted
                .iter()
                .map(|at| layout.column(fields, &rows, places[*at], &options.csv));
            converters
                .iter_mut()
                .zip(texts)
                .map(|(own, texts)| own.array(texts))
                .collect::<Result<_>>()?
        }
        None => {
            let texts = object_columns(scan, &text, &mut rows, &mut bad);
            converters
                .iter_mut()
                .zip(texts)
                .map(|(own, texts)| own.array(texts.into_iter()))
                .collect::<Result<_>>()?
        }
    };
    if converters.iter().any(|own| !own.misfits.is_empty()) {
        let mut is_good = vec![true; rows.len()];
        for (own, at) in converters.into_iter().zip(&scan.wanted) {
            for misfit in
                own.misfits.into_iter().filter(|misfit| std::mem::take(&mut is_good[misfit.row]))
            {
                let row = rows[misfit.row].clone();
                bad.push(Bad { row, column: Some(*at), cause: misfit.cause, fault: misfit.fault });
            }
        }
        let mut verdicts = is_good.iter();
        rows.retain(|_| verdicts.next() == Some(&true));
        let is_good = BooleanArray::from(is_good);
        columns =
            columns.iter().map(|column| filter(column, &is_good)).collect::<Result<_, _>>()?;
    }
    bad.sort_by_key(|bad| bad.row.bytes.start);
    drop(text);
    Ok(Parsed { bytes, rows, columns, bad, empty_rows })
}

/// The texts of the wanted columns. A row that is no object with such keys moves to `bad`.
fn object_columns<'a>(
    scan: &Scan,
    text: &'a str,
    rows: &mut Vec<Row>,
    bad: &mut Vec<Bad>,
) -> Vec<Vec<Option<Cow<'a, str>>>> {
    let mut columns = vec![Vec::with_capacity(rows.len()); scan.wanted.len()];
    // For each key, `None` if it is no column's, and else its place among the wanted ones, if any.
    let mut places = HashMap::<Cow<str>, Option<Option<usize>>>::new();
    let place_of = |key: &str| {
        let find =
            |is_same: &dyn Fn(&str) -> bool| scan.inside.iter().position(|own| is_same(&own.name));
        let inside = find(&|name| name == key)
            .or_else(|| find(&|name| name.eq_ignore_ascii_case(key)))
            .or_else(|| {
                find(&|name| scan.files.is_declared && matching::is_same_name(name, key))
            })?;
        Some(scan.wanted.iter().position(|at| *at == inside))
    };
    let mut good_rows = 0;
    rows.retain(|row| {
        columns.iter_mut().for_each(|column| column.resize(good_rows + 1, None));
        let (mut has_known, mut unknown, mut repeated) = (false, None, None);
        let parsed = json::members(&text[row.range()], |key, member| {
            let Some(place) = *places.entry(key.clone()).or_insert_with_key(|key| place_of(key))
            else {
                return unknown = Some(key);
            };
            has_known = true;
            let value = match member {
                Member::Null => return,
                Member::Text(text) => text,
                Member::Other(text) => text.into(),
            };
            if place.is_some_and(|place| columns[place][good_rows].replace(value).is_some()) {
                repeated = Some(key);
            }
        });
        let problem = match (parsed, unknown, repeated) {
            (Err(cause), ..) => row.malformed(cause),
            (_, _, Some(key)) => row.malformed(format!("the key {} is there twice", shown(&key))),
            (_, Some(key), _) if !scan.files.is_declared => Bad {
                fault: Fault::Unforeseen,
                ..row.malformed(format!("the key {} is new", shown(&key)))
            },
            (_, Some(key), _) if !has_known => {
                row.malformed(format!("no key, such as {}, is a column's name", shown(&key)))
            }
            _ => {
                good_rows += 1;
                return true;
            }
        };
        bad.push(problem);
        columns.iter_mut().for_each(|column| column.truncate(good_rows));
        false
    });
    columns
}
