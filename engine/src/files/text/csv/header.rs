//! Which of a file's first rows is its header, and how well the rest then fit.
//!
//! Invariant: a row is passed over only on evidence that it is no data. Where the evidence is
//! divided, the doubt names the option that settles it.

use super::sniff::{Line, Reading};
use crate::files::matching;
use crate::files::text::infer;
use crate::plan::files::FileColumn;
use crate::plan::types;

/// How many rows show whether a column holds text.
const TYPED_ROWS: usize = 20;
/// How far down a header is looked for.
const MAX_TITLE_ROWS: usize = 50;

impl Reading {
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

    pub fn weigh_alone(&mut self, has_header: Option<bool>) {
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
        let has_years = |at: usize| self.lines.get(at).is_some_and(Line::has_run_of_years);
        if has_header.is_none()
            && opposing > 0
            && (supporting > 0 || has_years(top) && !has_years(top + 1))
        {
            let number = self.lines[top].number;
            self.doubt = Some(format!(
                "line {number} could be a header or data; set HEADER to true or false"
            ));
        }
        self.header = has_header.unwrap_or(opposing == 0).then_some(top);
        if has_header.is_none() {
            self.doubt = self.doubt.take().or_else(|| self.second_header(top));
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
            self.merit = [fitting, self.share(|line| !line.has_stray_quote), typed, self.width];
        }
    }

    /// A doubt, if the line after `top` looks like a header too.
    fn second_header(&self, top: usize) -> Option<String> {
        let (first, next) = (&self.lines[top], self.lines.get(top + 1)?);
        let (supporting, opposing) = self.signs_of_header(top + 1);
        let is_apart = next.number > first.next || first.values[0].starts_with('#');
        let is_likely = supporting == next.filled() || supporting > 0 && opposing == 0 && is_apart;
        let has_digits = next.values.concat().contains(|own: char| own.is_ascii_digit());
        (is_likely && self.lines.len() > top + 3 && next.values.len() > 1 && !has_digits).then(|| {
            format!(
                "line {} could be the header, units or data; set SKIP = {} if it is the header, \
                 COLUMNS and OFFSET = {} if it is units, or HEADER = true to load it",
                next.number,
                next.number - 1,
                next.next
            )
        })
    }

    pub fn weigh_against(&mut self, columns: &[FileColumn], has_header: Option<bool>) {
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
            let above = &self.lines[self.first.min(at)..at];
            if has_header != Some(false) && (is_proof || is_most) {
                // Where this line could be data, so could the title, unless it is set apart.
                let is_title = !is_data(line)
                    || !above.iter().any(is_data)
                    || above.last().is_some_and(|last| line.number > last.next)
                    || columns.len() > 2 && above.iter().all(|own| own.filled() == 1);
                if is_title || has_header == Some(true) {
                    (self.header, named) = (Some(at), found.len());
                } else if columns.len() > 1 {
                    self.doubt = Some(format!(
                        "line {} names the columns, and those above it could be a title or data; set HEADER to true or false",
                        line.number
                    ));
                }
                break;
            }
            if has_header.is_none() && line.number == 1 && self.first == 0 && !found.is_empty() {
                let notice = "line 1 holds a column's name, and is read as data; HEADER = true passes over it";
                self.notice = Some(notice.to_owned());
            }
            let is_typed =
                |(value, own): (&String, &FileColumn)| !is_text(own) && !value.is_empty();
            let is_full = line.filled() > 1 && 2 * line.filled() > columns.len();
            if at >= self.first
                && is_data(line)
                && (is_full || line.values.iter().zip(columns).any(is_typed))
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
        let fitting = self.share(|line| line.has_width(self.width));
        self.merit =
            [named, self.share(is_data), fitting, self.share(|line| !line.has_stray_quote)];
    }
}
