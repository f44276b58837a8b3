//! `penstock serve`.

use std::io::{self, Write};
use std::path::PathBuf;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use penstock::{Database, Settings};

use crate::error::{Error, Result};
use crate::server::{self, SUPERUSER, Server};
use crate::settings;

const PASSWORD_VARIABLE: &str = "PENSTOCK_PASSWORD";
const PASSWORD_BYTES: usize = 18;

#[derive(clap::Args)]
pub struct Arguments {
    /// The database's folder, created if it is missing
    #[arg(long, value_name = "DIR")]
    db: Option<PathBuf>,
    /// Where to listen, if not 127.0.0.1:5433. Port 0 is any free one
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    #[command(flatten)]
    settings: settings::Arguments,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let mut settings = arguments.settings.apply(Settings::default())?;
    arguments.listen.map_or(Ok(()), |address| settings.set("listen", &address))?;
    let folder = arguments.db.or(settings.folder().map(PathBuf::from)).ok_or(Error::NoFolder)?;
    let database = Database::open(folder, settings)?;
    let server = Server::bind(database.clone())?;
    if database.password_verifier(SUPERUSER).is_none() {
        set_first_password(&database)?;
    }
    // A service may have no standard output, and is then served all the same.
    server.run(|address| _ = writeln!(io::stdout(), "Listening on {address}"))
}

fn set_first_password(database: &Database) -> Result<()> {
    let password = match std::env::var(PASSWORD_VARIABLE) {
        Ok(given) if !given.is_empty() => given,
        Err(std::env::VarError::NotUnicode(_)) => {
            let cause = io::Error::other("it is not UTF-8");
            return Err(Error::Input { name: PASSWORD_VARIABLE.to_owned(), cause });
        }
        _ => {
            let made = BASE64_URL_SAFE_NO_PAD.encode(server::random(PASSWORD_BYTES));
            // Shown first, so that no database is left with a password that no one has seen.
            writeln!(io::stderr(), "The password of {SUPERUSER}, shown only this once: {made}")?;
            made
        }
    };
    Ok(database.set_password(SUPERUSER, &password)?)
}
