//! `penstock sql`: statements from an argument, a file, a pipe or the keyboard, for a database in
//! this process or on a server.

mod commands;
mod completion;
mod copy;
mod editor;
mod link;
mod progress;
mod remote;
mod session;
mod signals;
mod watch;

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use penstock::{Database, Settings};

use self::link::Link;
use self::session::Session;
use self::signals::Signals;
use crate::error::Result;
use crate::input::read_text;
use crate::output::Format;
use crate::settings;

#[derive(clap::Args)]
pub struct Arguments {
    /// The database's folder, created if it is missing. Without it or --host the database is temporary
    #[arg(long, value_name = "DIR", conflicts_with = remote::GROUP)]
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
    #[command(flatten)]
    server: Option<remote::Arguments>,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let signals = Signals::watch()?;
    let ran = converse(arguments, &signals);
    // By now the database is closed, and a temporary one is gone.
    signals.obey();
    ran
}

fn converse(arguments: Arguments, signals: &Signals) -> Result<()> {
    let script = arguments.file.as_deref().map(read_text).transpose()?.or(arguments.command);
    let mut is_temporary = false;
    let link = match arguments.server {
        Some(server) => Link::remote(server.into_target(arguments.settings.assignments())?)?,
        None => {
            let settings = arguments.settings.apply(Settings::default())?;
            let folder = arguments.db.or(settings.folder().map(PathBuf::from));
            is_temporary = folder.is_none();
            Link::embedded(match folder {
                Some(folder) => Database::open(folder, settings)?,
                None => Database::temporary(settings)?,
            })
        }
    };
    let mut session = Session::new(link, signals, arguments.format, arguments.timing);
    match script {
        Some(text) => session.read(text.as_bytes())?,
        None if io::stdin().is_terminal() => {
            let version = env!("CARGO_PKG_VERSION");
            eprintln!(
                "Penstock {version}. End a statement with ; and type \\? for help or \\q to leave."
            );
            if is_temporary {
                eprintln!("This database is temporary. Start with --db DIR to keep your tables.");
            }
            editor::converse(&mut session)?
        }
        None => session.read(io::stdin().lock())?,
    }
    if session.link.transaction() != penstock::TransactionState::Idle {
        eprintln!("NOTICE: the transaction was not committed, and has been rolled back");
    }
    Ok(())
}
