//! How a CSV file is laid out: each likely delimiter is tried on its first rows, and the best is kept.

use hashbrown::HashSet;

use super::split::Dialect;
use super::{Fields, Layout, unescaped};
use crate::files::options;
use crate::files::text::source::{self, Cell, Row};
use crate::plan::files::{FileColumn, FileOptions};

const DELIMITERS: [&str; 4] = [",", "\t", ";", "|"];
const HEAD_ROWS: usize = 120;

/// One of the first rows. Empty ones are left out.
pub struct Line {
    pub number: u64,
    /// The number of the line after it.
    pub next: u64,
    pub values: Vec<String>,
    /// Whether a space follows each of its delimiters. `None` if no field can show it.
    is_padded: Option<bool>,
    /// Whether a quote stands within a field, as it does where the delimiter is mistaken.
    pub has_stray_quote: bool,
}

impl Line {
    pub fn filled(&self) -> usize {
        self.values.iter().filter(|value| !value.is_empty()).count()
    }

    /// As the header of a table by years has.
    pub fn has_run_of_years(&self) -> bool {
        let year =
            |value: &String| value.parse::<u16>().ok().filter(|year| (1900..2100).contains(year));
        self.values
            .windows(2)
            .any(|two| year(&two[0]).is_some_and(|first| year(&two[1]) == Some(first + 1)))
    }

    pub fn has_width(&self, width: usize) -> bool {
        self.values.get(width..).is_some_and(|more| more.iter().all(String::is_empty))
    }
}

/// A way to read the file.
pub struct Reading {
    dialect: Dialect,
    pub lines: Vec<Line>,
    /// Where in `lines` OFFSET lets the rows start.
    pub first: usize,
    pub header: Option<usize>,
    pub width: usize,
    malformed_rows: usize,
    pub notice: Option<String>,
    /// Why it cannot be told whether there is a header.
    pub doubt: Option<String>,
    /// Greater is likelier.
    pub merit: [usize; 4],
}

/// The layout of the file that starts with `head`. `None` if more of it is needed.
pub fn sniff(
    (head, is_last): (&[u8], bool),
    path: &str,
    options: &FileOptions,
    declared: Option<&[FileColumn]>,
) -> Result<Option<Layout>, String> {
    let csv = &options.csv;
    // Excel's way to name the delimiter.
    let named = head.strip_prefix(b"sep=").and_then(|rest| match rest {
        [sign, b'\n' | b'\r', ..]
            if !csv.has_backslashes && (sign.is_ascii_punctuation() || *sign == b'\t') =>
        {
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
    let is_usual =
        |reading: &Reading| options::delimiter_of(path) == Some(&reading.dialect.delimiter);
    let mut best = readings.remove(0);
    for other in readings.into_iter().filter(|other| other.width > 1 && other.merit[..3] != [0; 3])
    {
        let is_tied = other.merit == best.merit && best.width > 1;
        if other.merit > best.merit
            || best.width <= 1 && declared.is_none()
            || is_tied && is_usual(&other)
        {
            best = other;
        } else if is_tied && !is_usual(&best) && !best.body().is_empty() {
            let [first, second] = [&best, &other].map(|own| own.dialect.delimiter.escape_debug());
            best.doubt = Some(format!(
                "both '{first}' and '{second}' could be its delimiter; set DELIMITER"
            ));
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
                has_stray_quote: cells
                    .iter()
                    .any(|cell| !cell.is_quoted && fields.raw(cell).contains('"')),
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
        let malformed_rows =
            split.block.bad.iter().filter(|bad| bad.row.line > skipped_lines).count();
        let (header, width, notice, doubt, merit) = Default::default();
        Reading { dialect, lines, first, header, width, malformed_rows, notice, doubt, merit }
    }

    pub fn body(&self) -> &[Line] {
        &self.lines[self.header.map_or(0, |header| header + 1).max(self.first)..]
    }

    /// The share of the body's lines for which `holds`, in thousandths.
    pub fn share(&self, holds: impl Fn(&Line) -> bool) -> usize {
        let body = self.body();
        (1000 * body.iter().filter(|line| holds(line)).count())
            .checked_div(body.len() + self.malformed_rows)
            .unwrap_or(1000)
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
        let has_title = self.header > Some(self.first);
        if has_title && options.deletes_source {
            return Err(
                "the lines above its header would be lost with DELETE_SOURCE_ON_SUCCESS".to_owned()
            );
        }
        let notice =
            header.filter(|line| line.number > skipped_lines).and_then(|line| match has_title {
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
            is_strict: false,
            notice: notice.or(self.notice),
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
