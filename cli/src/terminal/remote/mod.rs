//! A client of PostgreSQL's protocol, for simple queries.

mod client;
mod tls;
mod wire;

use std::path::PathBuf;

pub use client::Client;

use self::tls::{SslMode, Tls};
use crate::error::{Error, Result};

pub const GROUP: &str = "server";
const PASSWORD: &str = "PENSTOCK_PASSWORD";

#[derive(clap::Args)]
#[group(id = GROUP, conflicts_with = "config")]
#[command(next_help_heading = "On a server")]
pub struct Arguments {
    /// The server's name or address [default: 127.0.0.1]
    #[arg(long)]
    host: Option<String>,
    /// [default: 5433]
    #[arg(long)]
    port: Option<u16>,
    /// The role, whose password is PENSTOCK_PASSWORD or is asked for [default: penstock]
    #[arg(long, value_name = "NAME")]
    username: Option<String>,
    /// [default: verify-full, but prefer for this machine without --sslrootcert]
    #[arg(long, value_enum, value_name = "MODE")]
    sslmode: Option<SslMode>,
    /// The certificates to trust, in place of the system's
    #[arg(long, value_name = "FILE")]
    sslrootcert: Option<PathBuf>,
}

/// All that it takes to log in.
#[derive(Clone)]
pub struct Target {
    host: String,
    port: u16,
    tls: Option<Tls>,
    user: String,
    password: String,
    /// With `database` among them, if one is chosen.
    settings: Vec<(String, String)>,
}

impl Arguments {
    pub fn into_target(self, settings: Vec<(String, String)>) -> Result<Target> {
        let host = self.host.unwrap_or_else(|| "127.0.0.1".to_owned());
        let user = self.username.unwrap_or_else(|| "penstock".to_owned());
        let tls = Tls::new(&host, self.sslmode, self.sslrootcert.as_deref())?;
        let password = std::env::var(PASSWORD).or_else(|_| ask_password(&user))?;
        Ok(Target { host, port: self.port.unwrap_or(5433), tls, user, password, settings })
    }
}

impl Target {
    /// The same server, as another role.
    pub fn for_login(&self, database: String, user: String) -> Result<Target> {
        let password = if user == self.user { self.password.clone() } else { ask_password(&user)? };
        let mut target = Target { user, password, ..self.clone() };
        target.settings.retain(|(name, _)| !name.eq_ignore_ascii_case("database"));
        target.settings.push(("database".to_owned(), database));
        Ok(target)
    }

    fn failure(&self, cause: impl ToString) -> Error {
        Error::Connection {
            server: format!("{}:{}", self.host, self.port),
            cause: cause.to_string(),
        }
    }
}

fn ask_password(user: &str) -> Result<String> {
    let terminal = console::Term::stderr();
    let asked = match terminal.is_term() {
        true => terminal
            .write_str(&format!("Password for {user}: "))
            .and_then(|()| terminal.read_secure_line()),
        false => Err(std::io::Error::other(format!(
            "there is no terminal to ask at, and {PASSWORD} is not set for this role"
        ))),
    };
    asked.map_err(|cause| Error::Input { name: format!("the password of {user}"), cause })
}
