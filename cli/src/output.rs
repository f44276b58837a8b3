//! Results as aligned tables, CSV or JSON, written as they arrive.

use std::io::{self, BufWriter, Write};

use penstock::arrow::datatypes::{DataType, Fields};
use penstock::{Rows, TextColumn};
use unicode_width::UnicodeWidthStr;

use crate::error::Result;

/// A table's columns are as wide as they need to be for this many first rows.
const MEASURED_ROWS: usize = 1000;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Json,
}

/// A row's values as text; `None` is NULL.
type Row<'a> = &'a [Option<&'a str>];

trait Writer {
    fn row(&mut self, row: Row, out: &mut dyn Write) -> io::Result<()>;
    fn finish(&mut self, out: &mut dyn Write) -> io::Result<()>;
}

/// Prints nothing for a statement that has no result, or that fails before its first row.
pub fn print(rows: Rows, format: Format) -> Result<()> {
    let Some(fields) = rows.schema().map(|schema| schema.fields().clone()) else { return Ok(()) };
    let mut writer: Box<dyn Writer> = match format {
        Format::Table => Box::new(Table { fields, held: Vec::new(), widths: Vec::new(), rows: 0 }),
        Format::Csv => Box::new(Csv { header: Some(fields) }),
        Format::Json => Box::new(Json { fields, has_rows: false }),
    };
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    let (mut text, mut ends) = (String::new(), Vec::new());
    for batch in rows {
        let batch = batch?;
        let columns = batch.columns().iter().map(|column| TextColumn::new(column.as_ref()));
        let columns: Vec<TextColumn> = columns.collect::<penstock::Result<_>>()?;
        for row in 0..batch.num_rows() {
            text.clear();
            ends.clear();
            for column in &columns {
                let start = text.len();
                ends.push(column.write(row, &mut text)?.then_some(start..text.len()));
            }
            let values: Vec<Option<&str>> =
                ends.iter().map(|range| range.clone().map(|range| &text[range])).collect();
            writer.row(&values, &mut out)?;
        }
    }
    writer.finish(&mut out)?;
    Ok(out.flush()?)
}

fn names(fields: &Fields) -> Vec<Option<&str>> {
    fields.iter().map(|field| Some(field.name().as_str())).collect()
}

/// Some readers trim spaces that no quotes protect.
fn needs_quotes(text: &str) -> bool {
    text.is_empty() || text.trim() != text || text.contains([',', '"', '\n', '\r'])
}

struct Csv {
    /// Until it is written.
    header: Option<Fields>,
}

impl Writer for Csv {
    fn row(&mut self, row: Row, out: &mut dyn Write) -> io::Result<()> {
        self.finish(out)?;
        for (position, value) in row.iter().enumerate() {
            if position > 0 {
                out.write_all(b",")?;
            }
            match value {
                Some(text) if needs_quotes(text) => {
                    write!(out, "\"{}\"", text.replace('"', "\"\""))?;
                }
                _ => out.write_all(value.unwrap_or_default().as_bytes())?,
            }
        }
        out.write_all(b"\n")
    }

    fn finish(&mut self, out: &mut dyn Write) -> io::Result<()> {
        self.header.take().map_or(Ok(()), |fields| self.row(&names(&fields), out))
    }
}

/// An array with an object for each row.
struct Json {
    fields: Fields,
    has_rows: bool,
}

impl Writer for Json {
    fn row(&mut self, row: Row, out: &mut dyn Write) -> io::Result<()> {
        out.write_all(if std::mem::replace(&mut self.has_rows, true) { b",\n {" } else { b"[{" })?;
        for (position, (field, value)) in self.fields.iter().zip(row).enumerate() {
            out.write_all(if position > 0 { b"," } else { b"" })?;
            serde_json::to_writer(&mut *out, field.name())?;
            let is_bare = field.data_type().is_numeric() || *field.data_type() == DataType::Boolean;
            match value {
                None => out.write_all(b":null")?,
                // JSON has no NaN or Infinity, so those are strings.
                Some(text) if is_bare && !text.ends_with(['N', 'y']) => write!(out, ":{text}")?,
                Some(text) => write!(out, ":{}", serde_json::to_string(text)?)?,
            }
        }
        out.write_all(b"}")
    }

    fn finish(&mut self, out: &mut dyn Write) -> io::Result<()> {
        out.write_all(if self.has_rows { b"]\n" } else { b"[]\n" })
    }
}

struct Table {
    fields: Fields,
    /// The first rows, until the widths are settled.
    held: Vec<Vec<String>>,
    widths: Vec<usize>,
    rows: u64,
}

/// Control characters are spelled out, since a terminal would obey them.
fn cells(row: Row) -> Vec<String> {
    let spell =
        |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
    row.iter().map(|value| value.unwrap_or_default().chars().map(spell).collect()).collect()
}

impl Table {
    fn line(&self, cells: &[String], out: &mut dyn Write) -> io::Result<()> {
        let pad =
            |((cell, width), field): ((&String, &usize), &penstock::arrow::datatypes::FieldRef)| {
                let gap = " ".repeat(width.saturating_sub(cell.width()));
                if field.data_type().is_numeric() {
                    format!("{gap}{cell}")
                } else {
                    format!("{cell}{gap}")
                }
            };
        let padded: Vec<String> =
            cells.iter().zip(&self.widths).zip(&self.fields).map(pad).collect();
        writeln!(out, " {}", padded.join(" | ").trim_end())
    }

    fn release(&mut self, out: &mut dyn Write) -> io::Result<()> {
        let (header, held) = (cells(&names(&self.fields)), std::mem::take(&mut self.held));
        let width =
            |position: usize| held.iter().chain([&header]).map(|row| row[position].width()).max();
        self.widths = (0..header.len()).filter_map(width).collect();
        self.line(&header, out)?;
        let rules: Vec<String> = self.widths.iter().map(|width| "-".repeat(width + 2)).collect();
        writeln!(out, "{}", rules.join("+"))?;
        held.iter().try_for_each(|row| self.line(row, out))
    }
}

impl Writer for Table {
    fn row(&mut self, row: Row, out: &mut dyn Write) -> io::Result<()> {
        self.rows += 1;
        if self.rows > MEASURED_ROWS as u64 {
            return self.line(&cells(row), out);
        }
        self.held.push(cells(row));
        if self.held.len() == MEASURED_ROWS { self.release(out) } else { Ok(()) }
    }

    fn finish(&mut self, out: &mut dyn Write) -> io::Result<()> {
        if self.rows < MEASURED_ROWS as u64 {
            self.release(out)?;
        }
        writeln!(out, "({} row{})\n", self.rows, if self.rows == 1 { "" } else { "s" })
    }
}
