//! The keyboard: a prompt, colours and a history.

use std::borrow::Cow;
use std::io::{self, IsTerminal};
use std::path::PathBuf;

use penstock::{Piece, TransactionState};
use rustyline::error::ReadlineError;
use rustyline::highlight::{CmdKind, Highlighter};
use rustyline::history::DefaultHistory;
use rustyline::{Behavior, CompletionType, Config, Context, Editor};

use super::commands::is_command;
use super::completion::{self, Names};
use super::session::Session;
use crate::error::{Error, Result};
use crate::output::harmless;

const HISTORY_ENTRIES: usize = 10_000;

struct Helper {
    /// The earlier lines of the statement.
    earlier: String,
    names: Names,
}

pub fn converse(session: &mut Session) -> Result<()> {
    let unreadable =
        |error| Error::Input { name: "the keyboard".to_owned(), cause: io::Error::other(error) };
    // With the results sent to a file, the editor must still draw on the screen.
    let behavior = if io::stdout().is_terminal() { Behavior::Stdio } else { Behavior::PreferTerm };
    let config = Config::builder().max_history_size(HISTORY_ENTRIES).map_err(unreadable)?;
    let config =
        config.completion_type(CompletionType::List).history_ignore_space(true).behavior(behavior);
    let mut editor =
        Editor::<Helper, DefaultHistory>::with_config(config.build()).map_err(unreadable)?;
    let mut history = history_file();
    // There is none at first, and a damaged one is only history.
    history.as_ref().map(|file| editor.load_history(file));
    let mut typed = String::new();
    session.is_typed = true;
    while !session.signals.is_ending() {
        session.link.settle();
        session.signals.await_typing();
        editor.set_helper(Some(Helper { earlier: typed.clone(), names: Names::new(session) }));
        let entry = match editor.readline(&prompt(session)) {
            Ok(entry) => entry + "\n",
            Err(ReadlineError::Interrupted) => {
                (session.script, typed) = Default::default();
                continue;
            }
            Err(ReadlineError::Eof) => break,
            Err(error) => return Err(unreadable(error)),
        };
        // No statement is one of these words, so they can mean what they do in psql.
        let entry = match entry.trim().trim_end_matches(';') {
            "help" if typed.is_empty() => "\\?\n".to_owned(),
            "exit" | "quit" if typed.is_empty() => break,
            _ => entry,
        };
        typed += &entry;
        // Kept before it runs, since it may never end.
        if is_whole(&typed) {
            let whole = std::mem::take(&mut typed);
            editor.add_history_entry(penstock::redacted(whole.trim_end())).map_err(unreadable)?;
            if let Some(Err(error)) = history.as_ref().map(|file| editor.append_history(file)) {
                eprintln!(
                    "WARNING: cannot keep the history in {}: {error}",
                    history.take().unwrap_or_default().display()
                );
            }
        }
        // What is pasted, or recalled, may be several lines.
        for line in entry.split_inclusive('\n') {
            if session.signals.is_interrupted() {
                (session.script, typed) = Default::default();
            } else if session.line(line)?.is_break() {
                return Ok(());
            }
        }
    }
    // A statement without its `;` may lack its WHERE too.
    Ok(())
}

/// Whether it ends outside any statement.
fn is_whole(typed: &str) -> bool {
    let mut script = penstock::Script::default();
    for line in typed.split_inclusive('\n') {
        if !is_command(line) || script.is_open() {
            script.push(line);
        }
    }
    !script.is_open()
}

fn history_file() -> Option<PathBuf> {
    match std::env::var_os("PENSTOCK_HISTORY") {
        Some(file) => (!file.is_empty()).then(|| file.into()),
        None => Some(std::env::home_dir()?.join(".penstock_history")),
    }
}

fn prompt(session: &Session) -> String {
    let transaction = match session.link.transaction() {
        TransactionState::Idle => "",
        TransactionState::Open => "*",
        TransactionState::Failed => "!",
    };
    let database = harmless(&session.link.setting("database"));
    format!("{database}{}{transaction}> ", if session.script.is_open() { '-' } else { '=' })
}

impl Highlighter for Helper {
    fn highlight<'l>(&self, line: &'l str, _: usize) -> Cow<'l, str> {
        if is_command(line) || !console::colors_enabled_stderr() {
            return line.into();
        }
        let (all, start) = (self.earlier.clone() + line, self.earlier.len());
        let styled = penstock::pieces(&all).into_iter().filter(|(_, span)| span.end > start).map(
            |(piece, span)| {
                let text = console::style(&all[span.start.max(start)..span.end]).for_stderr();
                match piece {
                    Piece::Word if completion::is_keyword(&all[span]) => text.blue().bold(),
                    Piece::Text | Piece::Unfinished => text.green(),
                    Piece::Number => text.magenta(),
                    Piece::Comment => text.dim(),
                    _ => text,
                }
                .to_string()
            },
        );
        styled.collect::<String>().into()
    }

    fn highlight_char(&self, _: &str, _: usize, kind: CmdKind) -> bool {
        kind == CmdKind::Other
    }
}

impl rustyline::completion::Completer for Helper {
    type Candidate = String;

    fn complete(
        &self,
        line: &str,
        at: usize,
        _: &Context,
    ) -> rustyline::Result<(usize, Vec<String>)> {
        let (length, candidates) =
            self.names.complete(&(self.earlier.clone() + line), self.earlier.len() + at);
        Ok((at.saturating_sub(length), candidates))
    }
}

impl rustyline::hint::Hinter for Helper {
    type Hint = String;
}

impl rustyline::validate::Validator for Helper {}

impl rustyline::Helper for Helper {}
