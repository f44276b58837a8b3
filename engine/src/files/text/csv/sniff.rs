//! What the first rows of a CSV file say of its delimiter, its title and its header.
//!
//! Invariant: a row is passed over only on evidence that it is no data. Where the evidence is
//! divided, the error names the option that settles it.

use hashbrown::HashSet;

use super::split::Dialect;
use super::{Fields, Layout, unescaped};
use crate::files::matching;
use crate::files::text::infer;
use crate::files::text::source::{self, Cell, Row};
use crate::plan::files::{FileColumn, FileOptions};
use crate::plan::types;

const DELIMITERS: [&str; 4] = [",", "\t", ";", "|"];
const HEAD_ROWS: usize = 120;
/// How many rows show whether a column holds text.
const TYPED_ROWS: usize = 20;
/// How far down a header is looked for.
const MAX_TITLE_ROWS: usize = 50;

/// One of the first rows. Empty ones are left out.
struct Line {
    number: u64,
    /// The number of the line after it.
    next: u64,
    values: Vec<String>,
    /// Whether a space follows each of its delimiters. `None` if no field can show it.
    is_padded: Option<bool>,
}

impl Line {
    fn filled(&self) -> usize {
        self.values.iter().filter(|value| !value.is_empty()).count()
    }

    fn has_width(&self, width: usize) -> bool {
        self.values.get(width..).is_some_and(|more| more.iter().all(String::is_empty))
    }
}

/// A way to read the file.
struct Reading {
    dialect: Dialect,
    lines: Vec<Line>,
    /// Where in `lines` OFFSET lets the rows start.
    first: usize,
    header: Option<usize>,
    width: usize,
    /// Why it cannot be told whether there is a header.
    doubt: Option<String>,
    /// Greater is likelier.
    merit: [usize; 3],
}

/// The layout of the file that starts with `head`. `None` if more of it is needed.
pub fn sniff(
    (head, is_last): (&[u8], bool),
    options: &FileOptions,
    declared: Option<&[FileColumn]>,
) -> Result<Option<Layout>, String> {
    let csv = &options.csv;
    // Excel's way to name the delimiter.
    let named = head.strip_prefix(b"sep=").and_then(|rest| match rest {
        [sign, b'\n' | b'\r', ..] if sign.is_ascii_punctuation() || *sign == b'\t' => {
            str::from_utf8(&rest[..1]).ok()
        }
        _ => None,
    });
    let given = csv.delimiter.as_deref().or(named).or(csv.has_backslashes.then_some("\t"));
    let skipped_lines = options.skipped_lines.max(named.is_some().into());
    let mut readings = Vec::new();
    let is_possible = |sign: &&str| *sign == "," || head.contains(&sign.as_bytes()[0]);
    let candidates = DELIMITERS.into_iter().filter(|_| given.is_none()).filter(is_possible);
    for delimiter in candidates.chain(given) {
        let mut reading = Reading::new(Dialect::new(delimiter, csv), head, is_last, skipped_lines);
        match declared {
            Some(columns) => reading.weigh_against(columns, csv.header),
            None => reading.weigh_alone(csv.header),
        }
        readings.push(reading);
    }
    if !is_last && head.len() < 16 << 20 && readings[0].lines.len() < 3 {
        return Ok(None);
    }
    let mut best = readings.remove(0);
    for other in readings.into_iter().filter(|other| other.width > 1 && other.merit > [0; 3]) {
        if other.merit == best.merit && best.width > 1 && declared.is_none() {
            let (first, second) =
                (best.dialect.delimiter.escape_debug(), other.dialect.delimiter.escape_debug());
            best.doubt = Some(format!(
                "both '{first}' and '{second}' could be its delimiter; set DELIMITER"
            ));
        } else if other.merit > best.merit || best.width <= 1 && declared.is_none() {
            best = other;
        }
    }
    best.into_layout(options, skipped_lines, declared.is_some()).map(Some)
}

pub fn generated_name(place: usize) -> String {
    format!("column{}", place + 1)
}

impl Reading {
    fn new(dialect: Dialect, head: &[u8], is_last: bool, skipped_lines: u64) -> Reading {
        let max_rows = HEAD_ROWS + skipped_lines.min(HEAD_ROWS as u64) as usize;
        let split = dialect.split(head, is_last, 1, max_rows);
        let (mut rows, head) = (split.block.rows, &head[..split.taken_bytes]);
        let text = source::text(head, &mut Vec::new(), &mut Vec::new(), None);
        let fields = Fields { text: &text, cells: &split.block.cells };
        rows.retain(|row| !fields.of(row).iter().all(|cell| fields.is_blank(cell)));
        let line = |row: &Row| {
            let value = |cell| unescaped(fields.raw(cell).trim(), &dialect);
            let is_padded = |cell: &Cell| fields.raw(cell).starts_with(' ');
            let is_neutral = |cell: &Cell| cell.is_quoted || cell.start == row.bytes.end;
            let cells = fields.of(row);
            Line {
                number: row.line,
                next: row.line + 1 + source::line_breaks(&head[row.range()]),
                values: cells.iter().map(value).collect(),
                is_padded: cells[1..].iter().filter(|cell| !is_neutral(cell)).map(is_padded).min(),
            }
        };
        let lines: Vec<Line> = rows.iter().map(line).collect();
        let first = match lines.iter().position(|line| line.number > skipped_lines) {
            Some(first) => first,
            // The rows that OFFSET leaves are out of sight, and these must stand for them.
            None if lines.len() > HEAD_ROWS => HEAD_ROWS,
            None => lines.len(),
        };
        Reading { dialect, lines, first, header: None, width: 0, doubt: None, merit: [0; 3] }
    }

    fn body(&self) -> &[Line] {
        &self.lines[self.header.map_or(0, |header| header + 1).max(self.first)..]
    }

    /// The share of the body's lines for which `holds`, in thousandths.
    fn share(&self, holds: impl Fn(&Line) -> bool) -> usize {
        let body = self.body();
        (1000 * body.iter().filter(|line| holds(line)).count())
            .checked_div(body.len())
            .unwrap_or(1000)
    }

    /// How many of a line's values speak for its being a header, and how many against.
    fn signs_of_header(&self, at: usize) -> (usize, usize) {
        let (mut supporting, mut opposing) = (0, 0);
        for (place, value) in
            self.lines[at].values.iter().enumerate().filter(|(_, value)| !value.is_empty())
        {
            let below = self.lines[at + 1..]
                .iter()
                .take(TYPED_ROWS)
                .filter_map(|line| line.values.get(place));
            let (typed, all) = below
                .filter(|value| !value.is_empty() && *value != "\\N")
                .fold((0, 0), |(typed, all), value| {
                    (typed + usize::from(infer::is_typed(value)), all + 1)
                });
            match (infer::is_typed(value) || value == "\\N", 2 * typed > all) {
                (false, true) => supporting += 1,
                (true, is_typed_below) if is_typed_below || all == 0 || value == "\\N" => {
                    opposing += 1
                }
                _ => {}
            }
        }
        (supporting, opposing)
    }

    fn weigh_alone(&mut self, has_header: Option<bool>) {
        let lines = &self.lines[self.first..];
        let count = |width: usize| lines.iter().filter(|line| line.values.len() == width).count();
        let widths = lines.iter().map(|line| line.values.len());
        let Some(usual) = widths.max_by_key(|width| (count(*width), *width)) else { return };
        let most_filled = lines.iter().map(Line::filled).max().unwrap_or(0).min(usual);
        let is_full = |line: &Line| {
            line.values.len() + 1 >= usual.max(2 + usize::from(usual > 1))
                && 2 * line.filled() > most_filled
        };
        let follows_gap = |at: usize| at > 0 && lines[at].number > lines[at - 1].next;
        let below_title = match usual {
            1 => (1..lines.len().min(3))
                .find(|at| follows_gap(*at) && self.signs_of_header(self.first + at).0 > 0),
            _ => lines.iter().take(MAX_TITLE_ROWS).position(is_full),
        };
        let is_header_below_title = |at: &usize| {
            let (supporting, opposing) = self.signs_of_header(self.first + at);
            let is_lone = usual > 2 && lines[..*at].iter().all(|line| line.filled() == 1);
            has_header != Some(false)
                && opposing == 0
                && (supporting > 0 || follows_gap(*at) || is_lone)
        };
        let top = self.first + below_title.filter(is_header_below_title).unwrap_or(0);
        let (supporting, opposing) = self.signs_of_header(top);
        if has_header.is_none() && supporting > 0 && opposing > 0 {
            let number = self.lines[top].number;
            self.doubt = Some(format!(
                "line {number} could be a header or data; set HEADER to true or false"
            ));
        }
        self.header = has_header.unwrap_or(opposing == 0).then_some(top);
        if let (None, Some(next)) = (has_header, self.lines.get(top + 1).filter(|_| opposing == 0))
            && self.signs_of_header(top + 1) == (next.filled(), 0)
            && self.lines.len() > top + 3
            && next.values.len() > 1
            && !next.values.concat().contains(|own: char| own.is_ascii_digit())
        {
            let (number, after) = (next.number, next.next);
            self.doubt = Some(format!(
                "line {number} could be units or data; set HEADER = true to load it, or give COLUMNS and OFFSET = {after}"
            ));
        }
        // A delimiter at the end of each row makes no column.
        let own = self.lines[top].values.len();
        let least = if self.header.is_some() { 1 } else { (own - 1).max(1) };
        let is_unused = |place: usize| {
            self.lines[top..].iter().all(|line| line.values.get(place).is_none_or(String::is_empty))
        };
        self.width = (least..own).rev().take_while(|place| is_unused(*place)).last().unwrap_or(own);
        let typed = |line: &Line| {
            1000 * line.values.iter().filter(|value| infer::is_typed(value)).count()
                / line.values.len()
        };
        let typed = self.body().iter().take(TYPED_ROWS).map(typed).sum();
        let fitting = self.share(|line| line.has_width(self.width));
        if fitting >= 500 {
            self.merit = [fitting, typed, self.width];
        }
    }

    fn weigh_against(&mut self, columns: &[FileColumn], has_header: Option<bool>) {
        let is_text = |column: &FileColumn| types::is_text(&column.data_type);
        let is_data = |line: &Line| {
            let fits = |(value, column): (&String, &FileColumn)| {
                is_text(column)
                    || value.is_empty()
                    || value == "\\N"
                    || infer::may_be(value, &column.data_type)
            };
            line.has_width(columns.len()) && line.values.iter().zip(columns).all(fits)
        };
        let mut named = 0;
        for (at, line) in self.lines.iter().enumerate().take(self.first + MAX_TITLE_ROWS) {
            let places = matching::by_name(columns, &line.values);
            let found: Vec<_> =
                columns.iter().zip(places).filter(|(_, place)| place.is_some()).collect();
            // A number's column that holds its own name is proof. Texts need more.
            let is_proof = found.iter().any(|(column, _)| !is_text(column)) && !is_data(line);
            let is_most =
                found.len() == columns.len() || found.len() > 1 && 2 * found.len() >= columns.len();
            if has_header != Some(false) && (is_proof || is_most) {
                (self.header, named) = (Some(at), found.len());
                break;
            }
            if at >= self.first
                && is_data(line)
                && 2 * line.filled() > columns.len()
                && columns.iter().any(|own| !is_text(own) || line.filled() > 1)
            {
                break;
            }
        }
        if self.header.is_none() && has_header == Some(true) {
            self.weigh_alone(has_header);
        }
        let names = self.header.map(|at| &self.lines[at].values);
        let last_name = names.and_then(|names| names.iter().rposition(|name| !name.is_empty()));
        self.width = match (names, last_name) {
            (Some(names), Some(last)) => (last + 1).max(columns.len().min(names.len())),
            _ => columns.len(),
        };
        self.merit = [named, self.share(is_data), self.share(|line| line.has_width(self.width))];
    }

    fn into_layout(
        self,
        options: &FileOptions,
        skipped_lines: u64,
        is_declared: bool,
    ) -> Result<Layout, String> {
        if let Some(doubt) = self.doubt {
            return Err(doubt);
        }
        let header = self.header.map(|at| &self.lines[at]);
        let names =
            header.map(|line| distinct_names(&line.values[..self.width])).unwrap_or_default();
        let notice = header.filter(|line| line.number > skipped_lines).and_then(|line| {
            match self.header > Some(self.first) {
                true => Some(format!(
                    "line {} is the header, and the lines above it are passed over",
                    line.number
                )),
                false => (is_declared && options.csv.header.is_none()).then(|| {
                    format!(
                        "line {} names the columns, and is passed over as a header",
                        line.number
                    )
                }),
            }
        });
        let is_padded =
            header.into_iter().chain(self.body()).filter_map(|line| line.is_padded).min()
                == Some(true);
        Ok(Layout {
            first_line: header.map_or(1, |line| line.next).max(skipped_lines.saturating_add(1)),
            names,
            width: self.width,
            trims: options.csv.trims.unwrap_or(is_padded && !options.csv.has_backslashes),
            footer: options.csv.footer,
            notice,
            dialect: self.dialect,
        })
    }
}

/// A header's names, with one for each that is missing, and a number after each repeat.
fn distinct_names(written: &[String]) -> Vec<String> {
    let mut seen = HashSet::new();
    let name = |(place, written): (usize, &String)| {
        let mut name = if written.is_empty() { generated_name(place) } else { written.clone() };
        while !seen.insert(name.clone()) {
            name = format!("{name}_{}", place + 1);
        }
        name
    };
    written.iter().enumerate().map(name).collect()
}
