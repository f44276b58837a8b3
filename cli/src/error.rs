//! Why a command failed.

use std::io;
use std::path::PathBuf;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Engine(#[from] penstock::Error),
    #[error("cannot read {name}: {cause}")]
    Input { name: String, cause: io::Error },
    #[error("{} is not a JSON object of settings: {cause}", path.display())]
    Configuration { path: PathBuf, cause: serde_json::Error },
    #[error("cannot write the result: {0}")]
    Output(#[from] io::Error),
}
