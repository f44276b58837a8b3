//! `penstock backup`, `restore` and `check`. A backup is a database like any other.

use std::path::{Path, PathBuf};

use penstock::{Database, Settings};

use crate::error::Result;
use crate::output::{self, Format};

#[derive(clap::Args)]
pub struct Backup {
    /// The database's folder
    #[arg(long, value_name = "DIR")]
    pub db: PathBuf,
    /// The backup's folder
    #[arg(long, value_name = "DIR")]
    pub to: PathBuf,
}

#[derive(clap::Args)]
pub struct Restore {
    /// The backup's folder
    #[arg(long, value_name = "DIR")]
    pub from: PathBuf,
    /// The new database's folder
    #[arg(long, value_name = "DIR")]
    pub db: PathBuf,
}

#[derive(clap::Args)]
pub struct Check {
    /// The database's folder
    #[arg(long, value_name = "DIR")]
    pub db: PathBuf,
}

pub fn copy(from: &Path, to: &Path) -> Result<()> {
    Ok(Database::open_existing(from, Settings::default())?.back_up(to)?)
}

pub fn check(folder: &Path) -> Result<()> {
    let mut connection = Database::open_existing(folder, Settings::default())?.connect();
    output::print(connection.query("SELECT CHECK_DATABASE()")?, Format::Table)
}
