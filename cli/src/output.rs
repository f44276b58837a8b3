//! Results as aligned tables, CSV or JSON, written as they arrive.

mod table;

use std::io::{self, BufWriter, IsTerminal, Write};

use penstock::arrow::array::RecordBatch;
use penstock::arrow::datatypes::Schema;
use penstock::{CsvPrinter, JsonPrinter, Rows, TextColumn};
pub use table::{Table, harmless};

use crate::error::Result;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Json,
}

/// Prints nothing for a statement that has no result.
pub fn print(rows: Rows, format: Format) -> Result<()> {
    let Some(schema) = rows.schema().cloned() else { return Ok(()) };
    write(&schema, &mut rows.map(|batch| Ok(batch?)), format, io::stdout().lock())
}

/// A message may quote what is in a table.
pub fn harmless_lines(message: &str) -> String {
    message.lines().map(harmless).collect::<Vec<_>>().join("\n")
}

/// The rows and columns of the screen, if that is where results go.
pub fn screen() -> Option<(usize, usize)> {
    let size = console::Term::stdout().size_checked().filter(|_| io::stdout().is_terminal());
    size.map(|(rows, columns)| (rows.into(), columns.into()))
}

/// `out` leads to standard output. Writes nothing if there is an error before the first row.
pub fn write(
    schema: &Schema,
    batches: &mut dyn Iterator<Item = Result<RecordBatch>>,
    format: Format,
    out: impl Write,
) -> Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, out);
    let mut bytes = Vec::new();
    match format {
        Format::Table => {
            let columns =
                schema.fields().iter().map(|it| (it.name().as_str(), it.data_type().is_numeric()));
            let mut table = Table::new(columns, screen().map(|(_, columns)| columns));
            for batch in batches {
                for_each_row(&batch?, |row| Ok(table.row(row, &mut out)?))?;
            }
            table.finish(&mut out)?;
        }
        Format::Csv => {
            let printer = CsvPrinter::default();
            printer.header(schema, &mut bytes)?;
            for batch in batches {
                printer.rows(&batch?, &mut bytes)?;
                out.write_all(&bytes)?;
                bytes.clear();
            }
            out.write_all(&bytes)?;
        }
        Format::Json => {
            const BETWEEN: &str = ",\n ";
            let (printer, mut has_rows) = (JsonPrinter::new(schema), false);
            for batch in batches {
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

/// Each row's values as text, with nothing for NULL.
pub fn for_each_row(
    batch: &RecordBatch,
    mut visit: impl FnMut(&[String]) -> Result<()>,
) -> Result<()> {
    let columns = batch.columns().iter().map(|column| TextColumn::new(column.as_ref()));
    let columns: Vec<TextColumn> = columns.collect::<penstock::Result<_>>()?;
    let mut texts = vec![String::new(); columns.len()];
    for row in 0..batch.num_rows() {
        for (column, text) in columns.iter().zip(&mut texts) {
            text.clear();
            column.write(row, text)?;
        }
        visit(&texts)?;
    }
    Ok(())
}
