//! Results as aligned tables, CSV or JSON, written as they arrive.

use std::io::{self, BufWriter, Write};

use penstock::arrow::array::RecordBatch;
use penstock::arrow::datatypes::Fields;
use penstock::{CsvPrinter, JsonPrinter, Rows, TextColumn};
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

/// A row's values as text, with nothing for NULL.
type Row<'a> = &'a [&'a str];

/// Prints nothing for a statement that has no result, or that fails before its first row.
pub fn print(mut rows: Rows, format: Format) -> Result<()> {
    let Some(schema) = rows.schema().cloned() else { return Ok(()) };
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    let mut bytes = Vec::new();
    match format {
        Format::Table => {
            let fields = schema.fields().clone();
            let mut table = Table { fields, held: Vec::new(), widths: Vec::new(), rows: 0 };
            rows.try_for_each(|batch| table.batch(&batch?, &mut out))?;
            table.finish(&mut out)?;
        }
        Format::Csv => {
            let printer = CsvPrinter::default();
            printer.header(&schema, &mut bytes)?;
            for batch in rows {
                printer.rows(&batch?, &mut bytes)?;
                out.write_all(&bytes)?;
                bytes.clear();
            }
            out.write_all(&bytes)?;
        }
        Format::Json => {
            const BETWEEN: &str = ",\n ";
            let (printer, mut has_rows) = (JsonPrinter::new(&schema), false);
            for batch in rows {
                printer.rows(&batch?, BETWEEN, "", &mut bytes)?;
                if !bytes.is_empty() && !std::mem::replace(&mut has_rows, true) {
                    bytes.splice(..BETWEEN.len(), *b"[");
                }
                out.write_all(&bytes)?;
                bytes.clear();
            }
            out.write_all(if has_rows { b"]\n" } else { b"[]\n" })?;
        }
    }
    Ok(out.flush()?)
}

fn names(fields: &Fields) -> Vec<&str> {
    fields.iter().map(|field| field.name().as_str()).collect()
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
    row.iter().map(|value| value.chars().map(spell).collect()).collect()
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

    fn batch(&mut self, batch: &RecordBatch, out: &mut dyn Write) -> Result<()> {
        let columns = batch.columns().iter().map(|column| TextColumn::new(column.as_ref()));
        let columns: Vec<TextColumn> = columns.collect::<penstock::Result<_>>()?;
        let mut texts = vec![String::new(); columns.len()];
        for row in 0..batch.num_rows() {
            for (column, text) in columns.iter().zip(&mut texts) {
                text.clear();
                column.write(row, text)?;
            }
            self.row(&texts.iter().map(String::as_str).collect::<Vec<_>>(), out)?;
        }
        Ok(())
    }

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
