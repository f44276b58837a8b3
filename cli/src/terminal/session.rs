//! Lines of input in, results and errors out.

use std::io::{self, BufRead, IsTerminal, Write};
use std::ops::ControlFlow;
use std::time::Instant;

use bytes::Bytes;
use penstock::Script;
use unicode_width::UnicodeWidthStr;

use super::link::{Aside, Link};
use super::progress::Progress;
use super::signals::Signals;
use super::{commands, copy};
use crate::error::{Error, Result};
use crate::input::without_mark;
use crate::output::{self, Format, harmless, harmless_lines};

/// How many characters of its line are shown on each side of an error's place.
const CONTEXT_CHARS: usize = 36;

pub struct Session<'a> {
    pub link: Link,
    pub aside: Aside,
    pub signals: &'a Signals,
    pub timing: bool,
    /// A person is typing, so an error ends only its statement.
    pub is_typed: bool,
    pub script: Script,
    format: Format,
}

impl<'a> Session<'a> {
    pub fn new(link: Link, signals: &'a Signals, format: Format, timing: bool) -> Session<'a> {
        signals.cancel_with(link.canceller());
        let (aside, script) = (link.aside(), Script::default());
        Session { link, aside, signals, format, timing, is_typed: false, script }
    }

    pub fn switch_to(&mut self, link: Link) {
        self.signals.cancel_with(link.canceller());
        (self.aside, self.link) = (link.aside(), link);
    }

    /// Runs each statement as soon as its last line has come.
    pub fn read(&mut self, mut input: impl BufRead) -> Result<()> {
        let mut line = String::new();
        for number in 0.. {
            line.clear();
            let unreadable = |cause| Error::Input { name: "standard input".to_owned(), cause };
            if input.read_line(&mut line).map_err(unreadable)? == 0
                || self.signals.is_ending()
                || self.line(if number == 0 { without_mark(&line) } else { &line })?.is_break()
            {
                break;
            }
        }
        std::mem::take(&mut self.script).finish().map_or(Ok(()), |last| self.statement(&last))
    }

    /// Breaks at `\q`.
    pub fn line(&mut self, line: &str) -> Result<ControlFlow<()>> {
        if commands::is_command(line) && !self.script.is_open() {
            return commands::run(self, line)
                .or_else(|error| self.forgive(error).map(ControlFlow::Continue));
        }
        for statement in self.script.push(line) {
            self.statement(&statement)?;
        }
        Ok(ControlFlow::Continue(()))
    }

    fn statement(&mut self, sql: &str) -> Result<()> {
        if self.signals.is_interrupted() {
            return Ok(());
        }
        let started = Instant::now();
        match self.show(sql) {
            Ok(()) if self.timing => {
                Ok(writeln!(io::stderr(), "Time: {:.3} ms", started.elapsed().as_secs_f64() * 1e3)?)
            }
            Ok(()) => Ok(()),
            Err(Error::Statement { message, position }) => {
                // Standard error may well be a log.
                let position = position.filter(|_| penstock::redacted(sql) == sql);
                let place = position.map(|position| place(sql, position)).unwrap_or_default();
                self.forgive(Error::Statement { message: message + &place, position })
            }
            Err(error) => self.forgive(error),
        }
    }

    /// Runs a statement and prints its result.
    pub fn show(&mut self, sql: &str) -> Result<()> {
        let progress = Progress::start(&self.link, &self.aside);
        let mut answer = self.link.query(sql)?;
        for notice in &answer.notices {
            progress.hide();
            eprintln!("NOTICE: {}", harmless_lines(notice));
        }
        if let Some(lines) = answer.lines {
            let (out, is_screen) = (io::stdout().lock(), io::stdout().is_terminal());
            let shown = |line: Bytes| match is_screen {
                true => harmless_copy(&line),
                false => line,
            };
            return copy::write(
                Box::new(lines.map(move |line| line.map(shown))),
                progress.before(out),
            );
        }
        let Some(schema) = answer.schema else {
            progress.hide();
            return Ok(report_written(answer.written.filter(|_| self.is_typed))?);
        };
        // Rows that a server has already sent would go on for a while.
        let mut batches =
            answer.batches.by_ref().map(|batch| match self.signals.is_interrupted() {
                true => Err(penstock::Error::Cancelled.into()),
                false => batch,
            });
        output::write(&schema, &mut batches, self.format, progress.before(io::stdout().lock()))
    }

    fn forgive(&self, error: Error) -> Result<()> {
        let is_fatal = matches!(error, Error::Output(_) | Error::Connection { .. });
        if is_fatal || !self.is_typed {
            return Err(error);
        }
        eprintln!("ERROR: {}", harmless_lines(&error.to_string()));
        Ok(())
    }
}

/// Says how many rows a statement changed, if it is of a kind that does.
pub fn report_written(written: Option<(String, u64)>) -> io::Result<()> {
    match written {
        Some((kind, rows)) if ["INSERT", "UPDATE", "DELETE", "MERGE", "COPY"].contains(&&*kind) => {
            writeln!(io::stderr(), "{kind} {rows}")
        }
        _ => Ok(()),
    }
}

/// COPY's text, with no control character but its tabs and line breaks.
fn harmless_copy(lines: &[u8]) -> Bytes {
    let text = String::from_utf8_lossy(lines);
    let line = |line: &str| line.split('\t').map(harmless).collect::<Vec<_>>().join("\t");
    text.split('\n').map(line).collect::<Vec<_>>().join("\n").into()
}

/// The line that holds the character at `position`, from 1, and a mark under that character.
fn place(sql: &str, position: usize) -> String {
    let at = sql.char_indices().nth(position.saturating_sub(1)).map_or(sql.len(), |(at, _)| at);
    let (earlier, later) = sql.split_at(at);
    let before = earlier.rsplit('\n').next().unwrap_or_default();
    let after = later.lines().next().unwrap_or_default();
    let before = match before.char_indices().nth_back(CONTEXT_CHARS * 2) {
        Some(_) => {
            format!("...{}", &before[before.floor_char_boundary(before.len() - CONTEXT_CHARS)..])
        }
        None => before.to_owned(),
    };
    let after = match after.char_indices().nth(CONTEXT_CHARS) {
        Some((end, _)) => format!("{}...", &after[..end]),
        None => after.to_owned(),
    };
    let [before, after] = [before, after].map(|part| harmless(&part.replace('\t', " ")));
    let start = format!("LINE {}: {before}", earlier.matches('\n').count() + 1);
    format!("\n{start}{after}\n{}^", " ".repeat(start.width()))
}
