//! One open CSV or JSON file: its blocks, and which of its fields is which column.

use std::sync::Arc;

use super::csv::{self, Layout};
use super::json::Framing;
use super::source::{Block, Source};
use crate::Result;
use crate::files::{file_error, matching};
use crate::plan::files::{FileColumn, FileEntry, FileFormat, FileOptions, MatchBy};

/// What is known of a file's columns before it is opened.
#[derive(Clone, Copy)]
pub enum Expected<'a> {
    Nothing,
    Declared(&'a [FileColumn]),
    /// Those of the first file.
    Inferred(&'a [FileColumn]),
}

pub struct TextFile {
    pub source: Source,
    /// `None` for JSON.
    pub csv: Option<Arc<CsvFile>>,
    framing: Framing,
    skipped_lines: u64,
}

pub struct CsvFile {
    pub layout: Layout,
    /// For each expected column, its field.
    pub places: Vec<usize>,
}

impl TextFile {
    pub fn new(
        mut source: Source,
        file: &FileEntry,
        options: &FileOptions,
        expected: Expected,
    ) -> Result<TextFile> {
        let skipped_lines = options.skipped_lines;
        if options.format == FileFormat::Json {
            let framing = Framing::of(source.pending().0, skipped_lines);
            return Ok(TextFile { source, csv: None, framing, skipped_lines });
        }
        let mut options = options.clone();
        let declared = match expected {
            Expected::Declared(columns) => Some(columns),
            Expected::Inferred(columns) if !has_generated_names(columns) => {
                options.csv.header = Some(true);
                None
            }
            _ => None,
        };
        let unclear = |cause| file_error(&file.path, cause);
        let mut layout = loop {
            let found = match declared.filter(|_| options.client.is_some()) {
                Some(columns) => Layout::as_told(source.pending(), &options, columns),
                None => csv::sniff(source.pending(), &file.path, &options, declared),
            };
            match found.map_err(unclear)? {
                Some(layout) => break layout,
                None => source.read_more()?,
            }
        };
        let places = places(&layout, &options, expected).map_err(unclear)?;
        if declared.is_some() && !places.is_sorted() {
            let notice =
                "the columns are matched by the header's names, which are in another order";
            layout.notice =
                Some(layout.notice.map_or(notice.to_owned(), |own| format!("{own}; {notice}")));
        }
        let csv = Some(Arc::new(CsvFile { layout, places }));
        Ok(TextFile { source, csv, framing: Framing::Lines, skipped_lines })
    }

    pub fn next_block(&mut self) -> Result<Option<Block>> {
        self.source.next_block(|bytes, is_last, line| match &self.csv {
            Some(csv) => Ok(csv.layout.split(bytes, is_last, line)),
            None => self.framing.split(bytes, is_last, line, self.skipped_lines),
        })
    }
}

fn has_generated_names(columns: &[FileColumn]) -> bool {
    columns.iter().enumerate().all(|(place, column)| column.name == csv::generated_name(place))
}

fn places(
    layout: &Layout,
    options: &FileOptions,
    expected: Expected,
) -> Result<Vec<usize>, String> {
    let in_order = |count: usize| Ok((0..count).collect());
    match expected {
        Expected::Nothing => in_order(layout.width),
        _ if options.client.is_some() => in_order(layout.width),
        Expected::Declared(_)
            if layout.names.is_empty() && options.match_by == Some(MatchBy::Name) =>
        {
            Err("it has no header that names the columns".to_owned())
        }
        Expected::Declared(columns) if layout.names.is_empty() => in_order(columns.len()),
        Expected::Declared(columns) => matching::places(columns, &layout.names, options),
        // A file with no rows.
        Expected::Inferred(columns) if layout.width == 0 => in_order(columns.len()),
        Expected::Inferred(columns)
            if layout.names.is_empty() || options.match_by == Some(MatchBy::Position) =>
        {
            match layout.width == columns.len() {
                true => in_order(columns.len()),
                false => Err(format!(
                    "it has {} columns, and the first file has {}",
                    layout.width,
                    columns.len()
                )),
            }
        }
        Expected::Inferred(columns) => {
            let found = matching::by_name(columns, &layout.names).into_iter().zip(columns);
            let missing = |name| format!("it has no column \"{name}\", which the first file has");
            let places: Vec<usize> = found
                .map(|(place, own)| place.ok_or_else(|| missing(&own.name)))
                .collect::<Result<_, _>>()?;
            match (0..layout.width).find(|place| !places.contains(place)) {
                Some(place) => Err(format!(
                    "it has a column \"{}\", which the first file lacks",
                    layout.names[place]
                )),
                None => Ok(places),
            }
        }
    }
}
