//! Where files are, and how their bytes are reached.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::file_error;
use crate::plan::files::{FileEntry, S3Access};
use crate::{Error, Result};

#[derive(Clone)]
pub enum Place {
    Local,
}

impl Place {
    pub fn of(location: &str, _: &S3Access) -> Result<Place> {
        match location.split_once("://") {
            Some((scheme, _)) => Err(Error::unsupported(format!("a location in {scheme}://"))),
            None => Ok(Place::Local),
        }
    }

    /// The files that `pattern` names, sorted. There is at least one.
    pub fn locate(&self, pattern: &str) -> Result<Vec<FileEntry>> {
        let entry = |path: &Path| {
            let size_bytes = path.metadata().ok().filter(|own| own.is_file())?.len();
            Some(FileEntry { path: path.to_string_lossy().into_owned(), size_bytes })
        };
        // A file may have brackets or a star in its name.
        if let Some(entry) = entry(Path::new(pattern)) {
            return Ok(vec![entry]);
        }
        let mut entries = Vec::new();
        for path in glob::glob(pattern).map_err(|error| file_error(pattern, error))? {
            entries.extend(entry(&path.map_err(|error| file_error(pattern, error))?));
        }
        if entries.is_empty() {
            Err(Error::NoFiles { pattern: pattern.to_owned() })
        } else {
            Ok(entries)
        }
    }

    /// A file's bytes from its start. Reading blocks.
    pub fn open(&self, file: &FileEntry) -> io::Result<Box<dyn Read + Send>> {
        Ok(Box::new(File::open(&file.path)?))
    }

    pub fn delete(&self, file: &FileEntry) -> io::Result<()> {
        std::fs::remove_file(&file.path)
    }
}
