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
}
