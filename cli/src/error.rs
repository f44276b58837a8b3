//! Why a command failed.

use std::io;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Engine(#[from] penstock::Error),
    #[error("cannot read {name}: {cause}")]
    Input { name: String, cause: io::Error },
    /// `position` counts the statement's characters from 1.
    #[error("{message}")]
    Statement { message: String, position: Option<usize> },
    #[error("the connection to the server at {server} failed: {cause}")]
    Connection { server: String, cause: String },
    #[error("cannot write the result: {0}")]
    Output(#[from] io::Error),
    #[error("serve needs --db, or a --config file that names its cluster")]
    NoFolder,
    #[error("cannot listen on {address}: {cause}")]
    Listen { address: String, cause: io::Error },
    #[error("{address} is not a loopback address, so it needs TLS; set sslCertFile and sslKeyFile")]
    TlsNeeded { address: std::net::SocketAddr },
    #[error("sslCertFile and sslKeyFile go together")]
    TlsHalfGiven,
    #[error("cannot use {} for TLS: {cause}", path.display())]
    TlsFile { path: std::path::PathBuf, cause: String },
}

impl Error {
    /// Of a statement or a command, with no place to point at.
    pub fn refusal(message: impl Into<String>) -> Error {
        Error::Statement { message: message.into(), position: None }
    }
}
