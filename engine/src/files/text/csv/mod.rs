//! CSV: from a block's cells to the values of each column.

mod header;
mod sniff;
mod split;

use std::borrow::Cow;

pub use sniff::{generated_name, sniff};
use split::Dialect;

use super::source::{self, Bad, Block, Cell, Fault, Row, Split};
use super::spellings::Number;
use crate::files::rejects::shown;
use crate::plan::files::{CsvOptions, FileColumn, FileOptions, MatchBy};

/// What DOS programs put after the last line.
const DOS_END: u8 = 0x1a;
/// What PostgreSQL's clients may put there.
const END_OF_DATA: &[u8] = b"\\.";

/// How one file is written.
pub struct Layout {
    dialect: Dialect,
    /// The line after the title, the header and all that OFFSET passes over.
    first_line: u64,
    /// The header's. Empty if there is none.
    pub names: Vec<String>,
    /// The fields of a row, less any at its end that are always empty.
    pub width: usize,
    trims: bool,
    footer: Option<bool>,
    /// Whether it is a client's, in which every line is a whole row, up to a last one of `\.`.
    is_strict: bool,
    /// What was passed over that no option asked for.
    pub notice: Option<String>,
}

/// A block's cells, with its text.
#[derive(Clone, Copy)]
pub struct Fields<'a> {
    pub text: &'a str,
    pub cells: &'a [Cell],
}

impl<'a> Fields<'a> {
    fn of(self, row: &Row) -> &'a [Cell] {
        &self.cells[row.cells.start as usize..row.cells.end as usize]
    }

    #[inline]
    fn raw(self, cell: &Cell) -> &'a str {
        &self.text[cell.start as usize..cell.end as usize]
    }

    fn is_blank(self, cell: &Cell) -> bool {
        !cell.is_quoted
            && self.raw(cell).bytes().all(|byte| byte.is_ascii_whitespace() || byte == DOS_END)
    }
}

impl Layout {
    /// The layout that the options give, with no guess. `None` if the header goes on after `head`.
    pub fn as_told(
        (head, is_last): (&[u8], bool),
        options: &FileOptions,
        columns: &[FileColumn],
    ) -> Result<Option<Layout>, String> {
        let csv = &options.csv;
        let dialect = Dialect::new(csv.delimiter.as_deref().unwrap_or(","), csv);
        let header_rows = usize::from(csv.header == Some(true));
        let Split { block, taken_bytes, next_line } = dialect.split(head, is_last, 1, header_rows);
        if header_rows > 0 && taken_bytes == 0 && !is_last {
            return Ok(None);
        }
        let text = source::text(&head[..taken_bytes], &mut Vec::new(), &mut Vec::new(), None);
        let fields = Fields { text: &text, cells: &block.cells };
        let names: Vec<_> =
            block.cells.iter().map(|cell| unescaped(fields.raw(cell), &dialect)).collect();
        if options.match_by.is_some() && !names.iter().eq(columns.iter().map(|column| &column.name))
        {
            return Err(format!(
                "the header {} does not match the columns",
                shown(text.trim_end())
            ));
        }
        Ok(Some(Layout {
            dialect,
            first_line: next_line,
            names,
            width: columns.len(),
            trims: false,
            footer: Some(false),
            is_strict: true,
            notice: None,
        }))
    }

    pub fn split(&self, bytes: &[u8], is_last: bool, line: u64) -> Split {
        let mut split = self.dialect.split(bytes, is_last, line, usize::MAX);
        let Block { rows, bad, cells, .. } = &mut split.block;
        if line < self.first_line {
            rows.retain(|row| row.line >= self.first_line);
            bad.retain(|bad| bad.row.line >= self.first_line);
        }
        if self.is_strict {
            let is_mark = |row: &Row| &bytes[row.range()] == END_OF_DATA;
            let Some(mark) = rows.iter().position(is_mark).map(|at| rows.remove(at)) else {
                return split;
            };
            if !bytes[mark.range().end..].trim_ascii().is_empty() {
                bad.push(mark.malformed("\\. ends the data, and more follows it"));
                return split;
            }
            rows.retain(|row| row.line < mark.line);
            if !is_last {
                // More may yet follow.
                (split.taken_bytes, split.next_line) = (mark.bytes.start as usize, mark.line);
            }
            return split;
        }
        let values = |row: &Row| {
            let cells = cells[row.cells.start as usize..row.cells.end as usize].iter();
            let values =
                cells.map(|cell| bytes[cell.start as usize..cell.end as usize].trim_ascii());
            values
                .filter(|value| !value.is_empty())
                .map(String::from_utf8_lossy)
                .collect::<Vec<_>>()
        };
        // An export quotes such a label, and no number.
        let is_bare = |row: &Row| {
            let own = &cells[row.cells.start as usize..row.cells.end as usize];
            own.windows(2).all(|two| two[0].is_quoted == two[1].is_quoted)
        };
        let filled = rows.iter().rfind(|row| !values(row).is_empty());
        let last =
            filled.into_iter().chain(bad.last().map(|bad| &bad.row)).max_by_key(|row| row.line);
        let Some(last) = last.cloned() else { return split };
        let is_in_doubt = is_last
            && self.footer.is_none()
            && self.dialect.quote.is_some()
            && is_bare(&last)
            && is_total(&values(&last));
        if !is_last || is_in_doubt || self.footer == Some(true) {
            rows.retain(|row| row.line < last.line);
            bad.retain(|bad| bad.row.line < last.line);
        }
        if is_in_doubt {
            let cause = "the last row could be totals or data; set FOOTER to true to pass over it, or to false";
            bad.push(Bad { fault: Fault::Ambiguous, ..last.malformed(cause) });
        } else if !is_last {
            // It may yet prove to be the file's last, so it waits for the next block.
            (split.taken_bytes, split.next_line) = (last.bytes.start as usize, last.line);
        }
        split
    }

    pub fn is_comma_separated(&self) -> bool {
        self.dialect.delimiter == ","
    }

    /// Whether a bad row there may be a header that was not known for one.
    pub fn may_be_header(&self, line: u64) -> bool {
        line == 1 && self.names.is_empty()
    }

    /// Moves the rows of another width to `bad`, and drops the empty ones. Returns how many of
    /// those could have been rows of NULLs.
    pub fn sift(
        &self,
        fields: Fields,
        rows: &mut Vec<Row>,
        bad: &mut Vec<Bad>,
        options: &FileOptions,
    ) -> u64 {
        let csv = &options.csv;
        let keeps_empty = csv.keeps_empty_rows.unwrap_or(csv.null.is_some() || csv.has_backslashes);
        let mut empty_rows = 0;
        rows.retain(|row| {
            let cells = fields.of(row);
            let is_wide_enough = cells.len() >= self.width;
            let may_drop = !(self.is_strict || keeps_empty && is_wide_enough);
            if may_drop && cells.iter().all(|cell| fields.is_blank(cell)) {
                empty_rows += u64::from(is_wide_enough);
                return false;
            }
            let remedy = match cells.get(self.width..) {
                Some([]) => return true,
                _ if self.is_strict => "set FORMAT or DELIMITER, or list the columns that it has",
                Some(more) if more.iter().all(|cell| fields.raw(cell).trim().is_empty()) => return true,
                Some(_) if options.match_by == Some(MatchBy::Position) && self.names.is_empty() => return true,
                None if csv.pads_short_rows => return true,
                Some(_) => "quote the values that hold it, or set DELIMITER",
                None => "set DELIMITER, NULL_PADDING = true to fill short rows, or FOOTER = true to pass over the last",
            };
            let (found, wanted, delimiter) = (cells.len(), self.width, self.dialect.delimiter.escape_debug());
            let (row_text, plural) = (shown(&fields.text[row.range()]), if found == 1 { "" } else { "s" });
            bad.push(row.malformed(format!(
                "{row_text} has {found} field{plural}, not {wanted}, with '{delimiter}' as the delimiter; {remedy}"
            )));
            false
        });
        empty_rows
    }

    /// The field at `place` of each row.
    pub fn column<'a>(
        &'a self,
        fields: Fields<'a>,
        rows: &'a [Row],
        place: usize,
        options: &'a CsvOptions,
    ) -> impl ExactSizeIterator<Item = Option<Cow<'a, str>>> {
        let is_null = move |text: &str| match &options.null {
            Some(null) => text == null,
            None => text == "\\N" || text.is_empty() && !options.has_backslashes,
        };
        rows.iter().map(move |row| {
            let cell = fields.of(row).get(place)?;
            let mut text = fields.raw(cell);
            if !cell.is_quoted {
                text = if self.trims { text.trim_ascii() } else { text };
                if is_null(text) {
                    return None;
                }
            }
            Some(if cell.has_escapes { unescaped(text, &self.dialect).into() } else { text.into() })
        })
    }
}

pub fn is_total_label(text: &[u8]) -> bool {
    let text = text.strip_suffix(b":").unwrap_or(text);
    ["total", "totals", "grand total", "sum"]
        .iter()
        .any(|word| text.eq_ignore_ascii_case(word.as_bytes()))
}

/// Whether a row's filled values are such as a spreadsheet's row of totals has.
fn is_total(values: &[Cow<str>]) -> bool {
    let [label, numbers @ ..] = values else { return false };
    let is_number =
        |text: &Cow<str>| [false, true].iter().any(|comma| Number::read(text, *comma).is_some());
    is_total_label(label.as_bytes()) && !numbers.is_empty() && numbers.iter().all(is_number)
}

fn unescaped(text: &str, dialect: &Dialect) -> String {
    let (mut plain, mut rest) = (Vec::with_capacity(text.len()), text.as_bytes());
    let Dialect { quote, escape, .. } = *dialect;
    while let [byte, after @ ..] = rest {
        let (own, next) = (Some(*byte), after.first().copied());
        let (byte, escaped_bytes) = match next {
            Some(_) if own == escape && quote.is_none() => backslashed(after),
            Some(second) if (own == quote || own == escape) && (next == quote || next == own) => {
                (second, 1)
            }
            _ => (*byte, 0),
        };
        plain.push(byte);
        rest = &after[escaped_bytes..];
    }
    // Escapes that spell no UTF-8 stay as they are written.
    String::from_utf8(plain).unwrap_or_else(|_| text.to_owned())
}

/// What follows a backslash in PostgreSQL's text format: the byte that it means, and its length.
fn backslashed(after: &[u8]) -> (u8, usize) {
    let number = |skipped: usize, most: usize, radix: u32| {
        let digits = after[skipped..]
            .iter()
            .take(most)
            .map_while(|digit| char::from(*digit).to_digit(radix));
        let (value, count) =
            digits.fold((0, 0), |(value, count), digit| (value * radix + digit, count + 1));
        (count > 0).then_some((value as u8, skipped + count))
    };
    match after[0] {
        b'b' => (8, 1),
        b'f' => (12, 1),
        b'n' => (b'\n', 1),
        b'r' => (b'\r', 1),
        b't' => (b'\t', 1),
        b'v' => (11, 1),
        b'x' => number(1, 2, 16).unwrap_or((b'x', 1)),
        other => number(0, 3, 8).unwrap_or((other, 1)),
    }
}
