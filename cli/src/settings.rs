//! The settings that a command starts with.

use std::path::PathBuf;

use penstock::Settings;
use serde_json::{Map, Value};

use crate::error::{Error, Result};
use crate::input::read_text;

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
    /// A JSON object of settings; --set and --device override it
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
            let object: Map<String, Value> = serde_json::from_str(&read_text(path)?)
                .map_err(|cause| Error::Configuration { path: path.clone(), cause })?;
            for (name, value) in &object {
                settings
                    .set(name, &value.as_str().map_or_else(|| value.to_string(), str::to_owned))?;
            }
        }
        for (name, value) in &self.assignments {
            settings.set(name, value)?;
        }
        for (name, value) in [("device", &self.device), ("database", &self.database)] {
            value.as_ref().map_or(Ok(()), |value| settings.set(name, value))?;
        }
        Ok(settings)
    }
}
