//! Rows as CSV, quoted so that a reader which guesses the delimiter, or trims, gets each value back.

use std::cell::RefCell;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Schema};

use crate::exec::text::TextColumn;
use crate::files::options::delimiter_of;
use crate::files::rejects::shown;
use crate::files::text::is_total_label;
use crate::plan::files::{CsvOptions, FileOptions, LineEnd};
use crate::{Error, Result};

const MARKED_NULL: &str = "\\N";

/// Prints rows as CSV, in UTF-8.
#[derive(Clone, Debug)]
pub struct CsvPrinter {
    delimiter: String,
    line_end: &'static str,
    protection: Protection,
    null: String,
    /// What stands for NULL in a row that has nothing else, which must not pass for an empty line.
    lone_null: String,
    quotes_all: bool,
    /// A last row with a bare `Total` may not be data.
    quotes_totals: bool,
    /// Whether its reader may trim values, or take `\N` for NULL unasked.
    is_for_guessers: bool,
    /// The bytes that a value cannot hold unprotected.
    is_special: [bool; 256],
    /// Whether no number, date or Boolean can need protection.
    has_plain_scalars: bool,
    has_short_booleans: bool,
}

/// The rows of one batch, to be printed one by one.
pub struct CsvLines<'a> {
    printer: &'a CsvPrinter,
    /// Each with whether its values never need protection.
    columns: Vec<(TextColumn<'a>, bool)>,
    value: RefCell<Vec<u8>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Protection {
    Quotes { quote: u8, escape: u8 },
    Backslashes,
    None,
}

/// Commas and line feeds, with nothing for NULL, and no quotes for other files' delimiters.
impl Default for CsvPrinter {
    fn default() -> CsvPrinter {
        let options = CsvOptions { null: Some(String::new()), ..CsvOptions::default() };
        let is_special = std::array::from_fn(|byte| b",\"\r\n".contains(&(byte as u8)));
        CsvPrinter { is_special, quotes_totals: false, ..CsvPrinter::new(&options, ",") }
    }
}

impl CsvPrinter {
    pub(crate) fn with(options: &FileOptions) -> Result<CsvPrinter> {
        let csv = &options.csv;
        let is_tsv = delimiter_of(&options.location) == Some("\t");
        let mut printer =
            CsvPrinter::new(csv, if is_tsv || csv.has_backslashes { "\t" } else { "," });
        // A client's reader guesses nothing, and expects PostgreSQL's very bytes.
        if options.client.is_some() {
            (printer.has_short_booleans, printer.is_for_guessers, printer.quotes_totals) =
                (true, false, false);
            if let Protection::Quotes { quote, escape } = printer.protection {
                let signs = [printer.delimiter.as_bytes(), &[quote, escape], b"\r\n"].concat();
                printer.is_special = std::array::from_fn(|byte| signs.contains(&(byte as u8)));
            }
        }
        if csv.has_backslashes
            && printer.delimiter.contains(|own: char| own.is_ascii_alphanumeric())
        {
            return Err(Error::invalid(
                "in FORMAT text the DELIMITER must not hold a letter or a digit",
            ));
        }
        if printer.lone_null.contains(&printer.delimiter) {
            return Err(Error::invalid("NULL must not hold the DELIMITER; set the option NULL"));
        }
        if let Protection::Quotes { quote, .. } = printer.protection
            && printer.lone_null.as_bytes().contains(&quote)
        {
            return Err(Error::invalid("NULL must not hold the QUOTE"));
        }
        Ok(printer)
    }

    fn new(options: &CsvOptions, usual_delimiter: &str) -> CsvPrinter {
        let delimiter = options.delimiter.as_deref().unwrap_or(usual_delimiter);
        let (protection, mut signs) = match options.quote.unwrap_or(Some(b'"')) {
            _ if options.has_backslashes => (Protection::Backslashes, b"\\\t\x08\x0b\x0c".to_vec()),
            Some(quote) => {
                let escape = options.escape.unwrap_or(quote);
                (Protection::Quotes { quote, escape }, [b"\",;|\t", &[quote, escape][..]].concat())
            }
            None => (Protection::None, Vec::new()),
        };
        signs.extend(delimiter.bytes().chain(*b"\r\n"));
        let lone_null = options.null.as_deref().unwrap_or(MARKED_NULL);
        let is_bare = options.is_postgres && !options.has_backslashes && options.null.is_none();
        let is_in_scalars = |byte: u8| byte.is_ascii_alphanumeric() || b"+-.: ".contains(&byte);
        CsvPrinter {
            delimiter: delimiter.to_owned(),
            line_end: match options.line_end {
                None | Some(LineEnd::Lf) => "\n",
                Some(LineEnd::CrLf) => "\r\n",
                Some(LineEnd::Cr) => "\r",
            },
            protection,
            null: if is_bare { "" } else { lone_null }.to_owned(),
            lone_null: lone_null.to_owned(),
            quotes_all: options.quotes_all,
            quotes_totals: true,
            is_for_guessers: true,
            has_short_booleans: false,
            is_special: std::array::from_fn(|byte| signs.contains(&(byte as u8))),
            has_plain_scalars: !options.quotes_all
                && !signs.iter().any(|sign| is_in_scalars(*sign))
                && (lone_null.is_empty() || !lone_null.bytes().all(is_in_scalars)),
        }
    }

    /// Appends a line of the columns' names.
    pub fn header(&self, schema: &Schema, out: &mut Vec<u8>) -> Result<()> {
        for (position, field) in schema.fields().iter().enumerate() {
            out.extend(self.delimiter.bytes().filter(|_| position > 0));
            self.protected(field.name().as_bytes(), out)?;
        }
        out.extend(self.line_end.bytes());
        Ok(())
    }

    /// Appends a line for each row.
    pub fn rows(&self, batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        let lines = self.lines(batch)?;
        (0..batch.num_rows()).try_for_each(|row| lines.print(row, out))
    }

    pub fn lines<'a>(&'a self, batch: &'a RecordBatch) -> Result<CsvLines<'a>> {
        let is_scalar = |own: &DataType| own.is_primitive() || *own == DataType::Boolean;
        let columns = batch.columns().iter().map(|array| {
            let column = TextColumn::new(array.as_ref())?;
            let column =
                if self.has_short_booleans { column.with_short_booleans() } else { column };
            Ok((column, self.has_plain_scalars && is_scalar(array.data_type())))
        });
        Ok(CsvLines {
            printer: self,
            columns: columns.collect::<Result<_>>()?,
            value: RefCell::default(),
        })
    }

    #[inline]
    fn protected(&self, value: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let has_special =
            value.iter().fold(false, |has, byte| has | self.is_special[*byte as usize]);
        match self.protection {
            Protection::Quotes { quote, escape } if has_special || self.looks_different(value) => {
                out.push(quote);
                let mut start = 0;
                for at in memchr::memchr2_iter(quote, escape, value) {
                    out.extend_from_slice(&value[start..at]);
                    out.push(escape);
                    start = at;
                }
                out.extend_from_slice(&value[start..]);
                out.push(quote);
            }
            Protection::Backslashes if has_special => self.backslashed(value, out),
            Protection::None if has_special && self.splits(value) => {
                let value = shown(&String::from_utf8_lossy(value));
                let message =
                    format!("{value} holds the DELIMITER or a line break, so it needs a QUOTE");
                return Err(Error::BadValue { message });
            }
            _ => out.extend_from_slice(value),
        }
        Ok(())
    }

    /// Whether a reader could take the bare `value` for NULL, padding or PostgreSQL's end of data.
    #[inline]
    fn looks_different(&self, value: &[u8]) -> bool {
        let is_doubtful = matches!(value, [] | b"\\N" | [b' ' | b'\t', ..] | [.., b' ' | b'\t']);
        is_doubtful && self.is_for_guessers
            || matches!(value, b"\\." | [0xef, 0xbb, 0xbf, ..])
            || self.quotes_all
            || self.quotes_totals && is_total_label(value)
            || value == self.lone_null.as_bytes()
    }

    /// Whether a reader would end the field before the end of `value`.
    fn splits(&self, value: &[u8]) -> bool {
        let field = [value, self.delimiter.as_bytes()].concat();
        memchr::memmem::find(&field, self.delimiter.as_bytes()) != Some(value.len())
            || memchr::memchr2(b'\r', b'\n', value).is_some()
    }

    fn backslashed(&self, value: &[u8], out: &mut Vec<u8>) {
        for own in String::from_utf8_lossy(value).chars() {
            let letter = "\t\n\r\x08\x0b\x0c".find(own).map(|at| char::from(b"tnrbvf"[at]));
            if letter.is_some() || own == '\\' || self.delimiter.contains(own) {
                out.push(b'\\');
            }
            out.extend(letter.unwrap_or(own).encode_utf8(&mut [0; 4]).bytes());
        }
    }
}

impl CsvLines<'_> {
    /// Appends one line.
    #[inline]
    pub fn print(&self, row: usize, out: &mut Vec<u8>) -> Result<()> {
        let CsvLines { printer, columns, .. } = self;
        let is_all_null = columns.iter().all(|(column, _)| column.is_null(row));
        let null = if is_all_null { &printer.lone_null } else { &printer.null };
        for (position, (column, is_plain)) in columns.iter().enumerate() {
            match printer.delimiter.as_bytes() {
                _ if position == 0 => {}
                [byte] => out.push(*byte),
                bytes => out.extend_from_slice(bytes),
            }
            if column.is_null(row) {
                out.extend_from_slice(null.as_bytes());
            } else if *is_plain {
                column.print(row, out)?;
            } else if let Some(text) = column.text(row) {
                printer.protected(text.as_bytes(), out)?;
            } else {
                let value = &mut *self.value.borrow_mut();
                value.clear();
                column.print(row, value)?;
                printer.protected(value, out)?;
            }
        }
        out.extend_from_slice(printer.line_end.as_bytes());
        Ok(())
    }
}
