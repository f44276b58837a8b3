//! Reads the start of the files, or all of them, for their columns' names, types and spellings.

use std::sync::Arc;

use hashbrown::HashMap;
use rayon::prelude::*;

use super::csv::{Fields, generated_name};
use super::file::{CsvFile, Expected, TextFile};
use super::infer::{self, Evidence};
use super::json::{self, Member};
use super::source::{self, Block, Source};
use crate::exec::Cancellation;
use crate::files::location::Place;
use crate::files::{Inspection, UNCOUNTED_ROWS, file_error, matching};
use crate::plan::files::{FileColumn, FileEntry, FileFormat, FileOptions, Spelling};
use crate::plan::types;
use crate::{Error, Result};

/// How much text is examined where the types are to be inferred, and where they are declared.
const SAMPLE_BYTES: [usize; 2] = [32 << 20, 1];
const MAX_SAMPLED_FILES: usize = 100;
const MAX_COLUMNS: usize = 10_000;

struct Sample<'a> {
    options: &'a FileOptions,
    is_declared: bool,
    columns: Vec<FileColumn>,
    evidence: Vec<Evidence>,
    /// Of JSON's keys, folded.
    places: HashMap<String, usize>,
    rows: u64,
    text_bytes: usize,
    /// Blocks that wait until there is one for each thread.
    pending: Vec<(Block, Option<Arc<CsvFile>>)>,
}

pub fn inspect(
    place: &Place,
    options: &FileOptions,
    entries: &[FileEntry],
    declared: Option<Vec<FileColumn>>,
    cancellation: &Cancellation,
) -> Result<Inspection> {
    let (is_declared, columns) = (declared.is_some(), declared.unwrap_or_default());
    let mut sample = Sample {
        options,
        is_declared,
        evidence: vec![Evidence::default(); columns.len()],
        places: columns
            .iter()
            .enumerate()
            .map(|(at, own)| (matching::folded(&own.name), at))
            .collect(),
        columns,
        rows: 0,
        text_bytes: 0,
        pending: Vec::new(),
    };
    let (mut stored_bytes, mut is_sampled, mut unreadable) = (0, false, None);
    'files: for (number, entry) in entries.iter().enumerate() {
        let source = match Source::open(place, entry, options) {
            Err(error) if options.errors.continues => {
                unreadable.get_or_insert(error);
                continue;
            }
            opened => opened?,
        };
        let mut file = TextFile::new(source, entry, options, sample.expected())?;
        sample.name_columns(&file);
        while let Some(block) = file.next_block()? {
            cancellation.check()?;
            let has_enough = sample.text_bytes >= SAMPLE_BYTES[usize::from(is_declared)]
                || number >= MAX_SAMPLED_FILES;
            if has_enough && !options.samples_all && !sample.is_open()? {
                is_sampled = true;
                break 'files;
            }
            stored_bytes += file.source.take_stored_bytes();
            sample.add(block, file.csv.clone())?;
        }
    }
    let columns = sample.columns()?;
    if columns.is_empty() && !is_declared {
        let empty =
            "it holds no rows and no header, so its columns are not known; give them with COLUMNS";
        return Err(unreadable.unwrap_or_else(|| file_error(&options.location, empty)));
    }
    let all_bytes: u64 = entries.iter().map(|entry| entry.size_bytes).sum();
    let scale = if is_sampled { all_bytes as f64 / stored_bytes.max(1) as f64 } else { 1.0 };
    let estimated_rows = (sample.rows as f64 * scale) as u64;
    Ok(Inspection { columns, max_rows: UNCOUNTED_ROWS, estimated_rows, is_sampled })
}

impl Sample<'_> {
    fn expected(&self) -> Expected<'_> {
        match &self.columns[..] {
            columns if self.is_declared => Expected::Declared(columns),
            [] => Expected::Nothing,
            columns => Expected::Inferred(columns),
        }
    }

    fn name_columns(&mut self, file: &TextFile) {
        if let (Expected::Nothing, Some(csv)) = (self.expected(), &file.csv) {
            let name = |place| {
                csv.layout.names.get(place).cloned().unwrap_or_else(|| generated_name(place))
            };
            self.columns = (0..csv.layout.width)
                .map(|place| FileColumn::new(name(place), types::TEXT))
                .collect();
            self.evidence = vec![Evidence::default(); self.columns.len()];
        }
    }

    fn add(&mut self, block: Block, csv: Option<Arc<CsvFile>>) -> Result<()> {
        (self.rows, self.text_bytes) =
            (self.rows + block.rows.len() as u64, self.text_bytes + block.bytes.len());
        self.pending.push((block, csv));
        if self.pending.len() >= 4 * rayon::current_num_threads() { self.weigh() } else { Ok(()) }
    }

    fn weigh(&mut self) -> Result<()> {
        let pending = std::mem::take(&mut self.pending).into_par_iter();
        let found: Vec<_> =
            pending.map(|(block, csv)| self.evidence_in(block, csv.as_deref())).collect();
        for (key, evidence) in found.into_iter().flatten() {
            let place = match key {
                Key::Place(place) => place,
                Key::Name(name) => match self.places.get(&matching::folded(&name)) {
                    Some(place)
                        if self.is_declared
                            || self.columns[*place].name.eq_ignore_ascii_case(&name) =>
                    {
                        *place
                    }
                    _ if self.is_declared => continue,
                    _ if let Some(place) = self.columns.iter().position(|own| own.name == name) => {
                        place
                    }
                    _ => {
                        self.places.entry(matching::folded(&name)).or_insert(self.columns.len());
                        self.columns.push(FileColumn::new(name, types::TEXT));
                        self.evidence.push(Evidence::default());
                        self.columns.len() - 1
                    }
                },
            };
            self.evidence[place].merge(&evidence);
            if self.columns.len() > MAX_COLUMNS {
                return Err(Error::PastLimit {
                    what: "the number of a file's columns",
                    limit: MAX_COLUMNS,
                });
            }
        }
        Ok(())
    }

    fn evidence_in(&self, block: Block, csv: Option<&CsvFile>) -> Vec<(Key, Evidence)> {
        let Block { bytes, mut rows, cells, mut bad } = block;
        let text = source::text(&bytes, &mut rows, &mut bad, self.options.encoding.as_deref());
        let Some(CsvFile { layout, places }) = csv else {
            return self.evidence_in_objects(rows.iter().map(|row| &text[row.range()]));
        };
        let fields = Fields { text: &text, cells: &cells };
        layout.sift(fields, &mut rows, &mut bad, self.options);
        let weigh = |(own, place): (usize, &usize)| {
            let mut evidence = self.evidence[own];
            let is_text = self.options.all_text && !self.is_declared
                || self.is_declared && types::is_text(&self.columns[own].data_type);
            for value in layout.column(fields, &rows, *place, &self.options.csv).flatten() {
                evidence.longest_bytes = evidence.longest_bytes.max(value.len());
                if !is_text && (self.is_declared || !evidence.is_text()) {
                    evidence.add(&value, false);
                }
            }
            if layout.is_comma_separated()
                && !self.is_declared
                && self.options.spelling.has_decimal_comma.is_none()
            {
                evidence.doubt_decimal_comma();
            }
            (Key::Place(own), evidence)
        };
        places.iter().enumerate().map(weigh).collect()
    }

    fn evidence_in_objects<'t>(
        &self,
        objects: impl Iterator<Item = &'t str>,
    ) -> Vec<(Key, Evidence)> {
        let (mut places, mut found) = (HashMap::new(), Vec::new());
        for object in objects {
            // A damaged object is reported when the file is read.
            let _ = json::members(object, |key, member| {
                let place = *places.entry(key).or_insert_with_key(|key| {
                    found.push((Key::Name(key.to_string()), Evidence::default()));
                    found.len() - 1
                });
                let evidence = &mut found[place].1;
                let (text, is_string) = match &member {
                    Member::Text(text) => (&**text, !self.is_declared),
                    Member::Other(text) => (*text, false),
                    Member::Null => return,
                };
                evidence.longest_bytes = evidence.longest_bytes.max(text.len());
                if self.is_declared || !self.options.all_text && !evidence.is_text() {
                    evidence.add(text, is_string);
                }
            });
        }
        found
    }

    /// Whether to read on, since some value so far can be read in two ways.
    fn is_open(&mut self) -> Result<bool> {
        let columns = self.columns()?;
        Ok(self.evidence.iter().zip(&columns).any(|(evidence, column)| evidence.is_open(column)))
    }

    /// The columns as the evidence so far has them.
    fn columns(&mut self) -> Result<Vec<FileColumn>> {
        self.weigh()?;
        let (options, mut columns) = (self.options, self.columns.clone());
        let mut given = options.spelling;
        if options.format == FileFormat::Json {
            given.has_decimal_comma = Some(false);
        }
        columns.iter_mut().for_each(|column| column.spelling = given);
        for (name, order) in &options.date_orders {
            let column =
                columns.iter_mut().find(|column| matching::is_same_name(&column.name, name));
            let column = column.ok_or_else(|| {
                Error::invalid(format!("PARSERS names \"{name}\", which is no column"))
            })?;
            column.spelling = Spelling { date_order: Some(*order), is_order_given: true, ..given };
        }
        infer::spell(&mut columns, &self.evidence, self.is_declared);
        for (column, evidence) in columns.iter_mut().zip(&self.evidence) {
            column.longest_bytes = evidence.longest_bytes as u32;
            if !self.is_declared {
                column.data_type = evidence.data_type(column.spelling);
            }
        }
        Ok(columns)
    }
}

enum Key {
    Place(usize),
    Name(String),
}
