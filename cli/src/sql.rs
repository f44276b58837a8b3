//! `penstock sql`: statements from an argument, a file, a pipe or the keyboard.

use std::io::{self, BufRead, IsTerminal, Write};
use std::path::PathBuf;
use std::time::Instant;

use penstock::{Connection, Database, Script, Settings};

use crate::error::{Error, Result};
use crate::input::{read_text, without_mark};
use crate::output::{self, Format};
use crate::{progress, settings};

#[derive(clap::Args)]
pub struct Arguments {
    /// The database's folder, created if it is missing. Without it the database is temporary
    #[arg(long, value_name = "DIR")]
    db: Option<PathBuf>,
    /// Run these statements and exit
    #[arg(short, long, value_name = "SQL", conflicts_with = "file", allow_hyphen_values = true)]
    command: Option<String>,
    /// Run this script and exit
    #[arg(short, long)]
    file: Option<PathBuf>,
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,
    /// Write each statement's time to standard error
    #[arg(long)]
    timing: bool,
    #[command(flatten)]
    settings: settings::Arguments,
}

struct Session {
    connection: Connection,
    format: Format,
    timing: bool,
    /// A person is typing, so an error ends only its statement.
    is_terminal: bool,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let settings = arguments.settings.apply(Settings::default())?;
    let script = arguments.file.as_deref().map(read_text).transpose()?.or(arguments.command);
    let database = match &arguments.db {
        Some(folder) => Database::open(folder, settings)?,
        None => Database::temporary(settings)?,
    };
    let is_terminal = script.is_none() && io::stdin().is_terminal();
    if is_terminal {
        eprintln!(
            "Penstock {}. End a statement with ; and leave with \\q or Ctrl-D.",
            env!("CARGO_PKG_VERSION")
        );
        if arguments.db.is_none() {
            eprintln!("This database is temporary. Start with --db DIR to keep your tables.");
        }
    }
    let mut session = Session {
        connection: database.connect(),
        format: arguments.format,
        timing: arguments.timing,
        is_terminal,
    };
    match script {
        Some(text) => session.read(text.as_bytes())?,
        None => session.read(io::stdin().lock())?,
    }
    if session.connection.is_in_transaction() {
        eprintln!("NOTICE: the transaction was not committed, and has been rolled back");
    }
    Ok(())
}

impl Session {
    /// Runs each statement as soon as its last line has come.
    fn read(&mut self, mut input: impl BufRead) -> Result<()> {
        let (mut script, mut line) = (Script::default(), String::new());
        for number in 0.. {
            if self.is_terminal {
                let (_, database) = self.connection.settings().get("database")?;
                let transaction = if self.connection.is_in_transaction() { "*" } else { "" };
                eprint!("{database}{}{transaction}> ", if script.is_open() { '-' } else { '=' });
            }
            line.clear();
            let unreadable = |cause| Error::Input { name: "standard input".to_owned(), cause };
            if input.read_line(&mut line).map_err(unreadable)? == 0
                || line.trim() == "\\q" && !script.is_open()
            {
                break;
            }
            for statement in script.push(if number == 0 { without_mark(&line) } else { &line }) {
                self.statement(&statement)?;
            }
        }
        script.finish().map_or(Ok(()), |last| self.statement(&last))
    }

    fn statement(&mut self, sql: &str) -> Result<()> {
        let started = Instant::now();
        let ran = progress::shown_during(self.connection.watcher(), || self.connection.query(sql))
            .map_err(Error::from)
            .inspect(|rows| rows.notices().iter().for_each(|notice| eprintln!("NOTICE: {notice}")))
            .and_then(|rows| output::print(rows, self.format));
        match ran {
            Err(Error::Engine(error)) if self.is_terminal => eprintln!("ERROR: {error}"),
            Err(error) => return Err(error),
            Ok(()) if self.timing => {
                writeln!(io::stderr(), "Time: {:.3} ms", started.elapsed().as_secs_f64() * 1e3)?
            }
            Ok(()) => {}
        }
        Ok(())
    }
}
