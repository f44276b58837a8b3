//! Rows in aligned columns. No value is ever cut: on a screen that is too narrow, texts are folded,
//! and if that is not enough each row becomes a list.

use std::io::{self, Write};

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Columns are as wide as they need to be for this many first rows.
const MEASURED_ROWS: u64 = 1000;
/// No value is folded to less than the first, and no name to less than the second.
const NARROWEST: usize = 12;
const NARROWEST_NAME: usize = 7;
const BETWEEN: &str = " | ";

pub struct Table {
    columns: Vec<Column>,
    screen_width: Option<usize>,
    /// The first rows, until the widths are settled.
    held: Vec<Vec<String>>,
    is_listed: bool,
    rows: u64,
}

struct Column {
    name: String,
    is_number: bool,
    width: usize,
    is_folded: bool,
}

/// With its control characters spelled out, since a terminal would obey them.
pub fn harmless(text: &str) -> String {
    let mut spelled = String::with_capacity(text.len());
    for next in text.chars() {
        if next.is_control() { spelled.extend(next.escape_default()) } else { spelled.push(next) }
    }
    spelled
}

/// Lines of at most `width`, which end between words where that wastes little.
fn folded(mut text: &str, width: usize) -> Vec<&str> {
    let mut lines = Vec::new();
    loop {
        let mut used = 0;
        let past = text.char_indices().find(|(at, next)| {
            used += next.width().unwrap_or(0);
            used > width && *at > 0
        });
        let Some((end, _)) = past else { break };
        let end = text[..end].rfind([' ', '_']).filter(|at| *at > end / 2).map_or(end, |at| at + 1);
        lines.push(&text[..end]);
        text = &text[end..];
    }
    lines.push(text);
    lines
}

impl Table {
    /// Each column is a name, and whether it holds numbers.
    pub fn new<'a>(
        columns: impl IntoIterator<Item = (&'a str, bool)>,
        screen_width: Option<usize>,
    ) -> Table {
        let column = |(name, is_number)| Column {
            name: harmless(name),
            is_number,
            width: 0,
            is_folded: false,
        };
        let columns = columns.into_iter().map(column).collect();
        Table { columns, screen_width, held: Vec::new(), is_listed: false, rows: 0 }
    }

    pub fn row(&mut self, row: &[String], out: &mut dyn Write) -> io::Result<()> {
        let cells: Vec<String> = row.iter().map(|value| harmless(value)).collect();
        self.rows += 1;
        if self.rows > MEASURED_ROWS {
            return self.write(self.rows, &cells, out);
        }
        self.held.push(cells);
        if self.rows == MEASURED_ROWS { self.release(out) } else { Ok(()) }
    }

    pub fn finish(&mut self, out: &mut dyn Write) -> io::Result<()> {
        if self.rows < MEASURED_ROWS {
            self.release(out)?;
        }
        writeln!(out, "({} row{})\n", self.rows, if self.rows == 1 { "" } else { "s" })
    }

    /// Gives all columns the greatest limit under which they fit. Numbers are kept whole.
    fn settle_widths(&mut self) {
        let widest = |at: usize| self.held.iter().map(|row| row[at].width()).max().unwrap_or(0);
        let values: Vec<usize> = (0..self.columns.len()).map(widest).collect();
        let width = |(column, values): (&Column, &usize), limit: usize| {
            let values = if column.is_number { *values } else { limit.max(NARROWEST).min(*values) };
            column.name.width().min(limit).max(values)
        };
        let fits = |limit: &usize| {
            let widths =
                self.columns.iter().zip(&values).map(|it| width(it, *limit) + BETWEEN.len());
            self.screen_width.is_none_or(|screen| widths.sum::<usize>() <= screen + 1)
        };
        let limit = (NARROWEST_NAME..=self.screen_width.unwrap_or(usize::MAX)).rev().find(fits);
        self.is_listed = limit.is_none() && !self.held.is_empty();
        for (column, values) in self.columns.iter_mut().zip(&values) {
            column.width = width((column, values), limit.unwrap_or(usize::MAX));
            column.is_folded = column.width < width((column, values), usize::MAX);
        }
    }

    fn release(&mut self, out: &mut dyn Write) -> io::Result<()> {
        self.settle_widths();
        if !self.is_listed {
            let names: Vec<String> = self.columns.iter().map(|it| it.name.clone()).collect();
            self.write(0, &names, out)?;
            let rules: Vec<String> =
                self.columns.iter().map(|it| "-".repeat(it.width + 2)).collect();
            writeln!(out, "{}", rules.join("+"))?;
        }
        let held = std::mem::take(&mut self.held);
        (1..).zip(held).try_for_each(|(number, row)| self.write(number, &row, out))
    }

    fn write(&self, number: u64, cells: &[String], out: &mut dyn Write) -> io::Result<()> {
        if self.is_listed {
            return self.list(number, cells, out);
        }
        let lines = cells.iter().zip(&self.columns).map(|(cell, column)| match column.is_folded {
            true => folded(cell, column.width),
            false => vec![cell.as_str()],
        });
        let lines: Vec<Vec<&str>> = lines.collect();
        for at in 0..lines.iter().map(Vec::len).max().unwrap_or(1) {
            let pad = |(lines, column): (&Vec<&str>, &Column)| {
                let cell = lines.get(at).copied().unwrap_or_default();
                let gap = " ".repeat(column.width.saturating_sub(cell.width()));
                if column.is_number { gap + cell } else { cell.to_owned() + &gap }
            };
            let padded: Vec<String> = lines.iter().zip(&self.columns).map(pad).collect();
            writeln!(out, " {}", padded.join(BETWEEN).trim_end())?;
        }
        Ok(())
    }

    fn list(&self, number: u64, cells: &[String], out: &mut dyn Write) -> io::Result<()> {
        let names = self.columns.iter().map(|it| it.name.width()).max().unwrap_or(0);
        let room = self.screen_width.unwrap_or(0).saturating_sub(names + BETWEEN.len() + 1);
        writeln!(out, "-[ row {number} ]-")?;
        for (cell, column) in cells.iter().zip(&self.columns) {
            let mut name = column.name.as_str();
            for line in folded(cell, room.max(NARROWEST)) {
                let gap = " ".repeat(names - name.width());
                writeln!(out, "{}", format!(" {name}{gap}{BETWEEN}{line}").trim_end())?;
                name = "";
            }
        }
        Ok(())
    }
}
