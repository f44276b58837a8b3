//! Configuration files: a JSON object of settings, flat or in SQream's sections.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use super::{Setting, Settings};
use crate::{Error, Result};

const SECTIONS: [&str; 4] = ["compileFlags", "runtimeFlags", "runtimeGlobalFlags", "server"];

/// SQream's keys for settings that have another name here.
const RENAMED: [(&str, &str); 3] = [
    ("gpu", "gpuAdapter"),
    ("DefaultPathToLogs", "logPath"),
    ("logMaxFilesSizeMB", "logMaxFileSizeMB"),
];

const SECOND_FILE: &str = "legacyConfigFilePath";

impl Settings {
    /// Takes the settings of a configuration file, and returns a warning for each key that means
    /// nothing here. The file may have comments and trailing commas.
    pub fn load(&mut self, file: &Path) -> Result<Vec<String>> {
        let (mut entries, mut warnings) = (Entries::read(file)?, Vec::new());
        let second = entries.take(SECOND_FILE).map(|name| file.with_file_name("").join(name));
        match second {
            Some(second) if second.exists() => {
                Entries::read(&second)?.apply(self, &mut warnings)?
            }
            Some(second) => warnings.push(format!(
                "{}: {SECOND_FILE} names {}, which does not exist",
                file.display(),
                second.display()
            )),
            None => {}
        }
        entries.apply(self, &mut warnings).map(|()| warnings)
    }
}

/// The keys of one file, with their values as text.
struct Entries<'a> {
    file: &'a Path,
    pairs: Vec<(String, String)>,
}

impl Entries<'_> {
    fn read(file: &Path) -> Result<Entries<'_>> {
        let unreadable = |message| Error::File { path: file.to_owned(), message };
        let text = std::fs::read_to_string(file).map_err(|error| unreadable(error.to_string()))?;
        let object: Map<String, Value> = json5::from_str(&text)
            .map_err(|error| unreadable(format!("it is not a JSON object of settings: {error}")))?;
        let opened = object.into_iter().flat_map(|(key, value)| match value {
            Value::Object(section) if SECTIONS.iter().any(|it| it.eq_ignore_ascii_case(&key)) => {
                section
            }
            value => Map::from_iter([(key, value)]),
        });
        let pairs = opened.map(|(key, value)| match value {
            Value::Null => (key, String::new()),
            Value::String(text) => (key, text),
            other => (key, other.to_string()),
        });
        Ok(Entries { file, pairs: pairs.collect() })
    }

    fn take(&mut self, wanted: &str) -> Option<String> {
        let found = self.pairs.extract_if(.., |(key, _)| key.eq_ignore_ascii_case(wanted));
        found.last().map(|(_, value)| value).filter(|value| !value.is_empty())
    }

    fn apply(mut self, settings: &mut Settings, warnings: &mut Vec<String>) -> Result<()> {
        settings.folder = self.take("cluster").map(PathBuf::from).or(settings.folder.take());
        let uses_address = self.take("useConfigIP").is_some_and(|value| value == "true");
        let (host, port) =
            (uses_address.then(|| self.take("machineIP")).flatten(), self.take("port"));
        if let Some((old_host, old_port)) = settings.server.listen.rsplit_once(':') {
            let (host, port) = (host.as_deref(), port.as_deref());
            let listen = format!("{}:{}", host.unwrap_or(old_host), port.unwrap_or(old_port));
            self.pairs.insert(0, ("listen".to_owned(), listen));
        }
        for (key, value) in &self.pairs {
            let renamed = RENAMED.iter().find(|(theirs, _)| theirs.eq_ignore_ascii_case(key));
            let mut ignore = |reason: &str| {
                warnings.push(format!("{}: {key:?} {reason}, and is ignored", self.file.display()))
            };
            match Setting::named(renamed.map_or(key, |(_, ours)| ours)) {
                Ok(_) if value.is_empty() => ignore("has no value"),
                Ok(setting) => setting.assign(settings, value)?,
                Err(_) => ignore("is not a setting of Penstock"),
            }
        }
        Ok(())
    }
}
