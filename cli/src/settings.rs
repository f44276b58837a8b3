//! The settings that a command starts with.

use std::path::PathBuf;

use penstock::Settings;

use crate::error::Result;

#[derive(clap::Args)]
pub struct Arguments {
    /// Where statements run
    #[arg(long, value_parser = ["auto", "gpu", "cpu"], ignore_case = true)]
    device: Option<String>,
    /// The database to start in, if not master
    #[arg(long, value_name = "NAME")]
    database: Option<String>,
    /// Change a setting, as SET does
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = assignment)]
    assignments: Vec<(String, String)>,
    /// A JSON file of settings; --set and --device override it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

fn assignment(text: &str) -> std::result::Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.trim().to_owned(), value.to_owned()))
}

impl Arguments {
    /// `settings` with these arguments applied.
    pub fn apply(&self, mut settings: Settings) -> Result<Settings> {
        if let Some(path) = &self.config {
            settings.load(path)?.iter().for_each(|warning| eprintln!("WARNING: {warning}"));
        }
        self.assignments().iter().try_for_each(|(name, value)| settings.set(name, value))?;
        Ok(settings)
    }

    /// All but the file's.
    pub fn assignments(&self) -> Vec<(String, String)> {
        let flags = [("device", &self.device), ("database", &self.database)].into_iter();
        let flags = flags.filter_map(|(name, value)| Some((name.to_owned(), value.clone()?)));
        self.assignments.iter().cloned().chain(flags).collect()
    }
}
