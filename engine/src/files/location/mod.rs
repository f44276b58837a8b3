//! Where files are, and how their bytes are reached. Everything here blocks.

mod local;
mod pattern;
mod s3;

use std::io::{self, Read, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

pub use self::local::open_unchanged;
use super::file_error;
use crate::plan::files::{FileEntry, S3Access};
use crate::{Error, Result};

#[derive(Clone)]
pub enum Place {
    Local,
    S3(Arc<s3::Bucket>),
}

/// Where an export goes. Nothing of it shows before it is published, and dropping it removes it.
pub trait Draft: Send {
    /// Starts the one file, or the next of the folder.
    fn file(&mut self) -> io::Result<Box<dyn DraftFile>>;

    fn publish(self: Box<Self>) -> io::Result<()>;
}

pub trait DraftFile: Write + Send {
    /// Returns once the bytes are safe.
    fn finish(self: Box<Self>) -> io::Result<()>;
}

impl Place {
    pub fn of(location: &str, access: &S3Access) -> Result<Place> {
        let is_scheme = |scheme: &str| scheme.chars().all(|own| own.is_ascii_alphanumeric());
        match location.split_once("://").filter(|(scheme, _)| is_scheme(scheme)) {
            None => Ok(Place::Local),
            Some(("s3" | "s3a", _)) => Ok(Place::S3(Arc::new(s3::Bucket::of(location, access)?))),
            Some((scheme, _)) => Err(Error::unsupported(format!("a location in {scheme}://"))),
        }
    }

    /// The files that `pattern` names, sorted. There is at least one.
    pub fn locate(&self, pattern: &str) -> Result<Vec<FileEntry>> {
        let mut entries = match self {
            Place::Local => local::locate(pattern)?,
            Place::S3(bucket) => bucket.locate(pattern).map_err(|own| file_error(pattern, own))?,
        };
        entries.sort_unstable_by(|first, second| first.path.cmp(&second.path));
        entries.dedup();
        if entries.is_empty() {
            return Err(Error::NoFiles { pattern: pattern.to_owned() });
        }
        Ok(entries)
    }

    /// A file's bytes from its start.
    pub fn open(&self, file: &FileEntry) -> io::Result<Box<dyn Read + Send>> {
        Ok(match self {
            Place::Local => Box::new(std::fs::File::open(&file.path)?),
            Place::S3(bucket) => Box::new(bucket.open(file)?),
        })
    }

    /// Whole `ranges` of a file, which must be as long as when it was located.
    pub fn read(&self, file: &FileEntry, ranges: &[Range<u64>]) -> io::Result<Vec<Bytes>> {
        match self {
            Place::Local => local::read(file, ranges),
            Place::S3(bucket) => bucket.read(file, ranges),
        }
    }

    pub fn delete(&self, file: &FileEntry) -> io::Result<()> {
        match self {
            Place::Local => std::fs::remove_file(&file.path),
            Place::S3(bucket) => bucket.delete(file),
        }
    }

    /// The start of a file, or with a `part_ending` of a folder of parts, outside of `database`.
    pub fn draft(
        &self,
        location: &str,
        part_ending: Option<String>,
        database: &Path,
    ) -> io::Result<Box<dyn Draft>> {
        Ok(match self {
            Place::Local => Box::new(local::Draft::new(location, part_ending, database)?),
            Place::S3(bucket) => Box::new(s3::Draft::new(bucket, location, part_ending)?),
        })
    }
}

/// The names sort as the parts were written.
fn part_name(index: usize, ending: &str) -> String {
    format!("part-{index:08}.{ending}")
}

fn is_part_name(name: &str) -> bool {
    let number = name.strip_prefix("part-").and_then(|rest| rest.split_once('.'));
    number.is_some_and(|(number, _)| number.len() == 8 && number.parse::<u32>().is_ok())
}

fn is_a_folder() -> io::Error {
    io::Error::other("it is a folder; name a file, or set ENFORCE_SINGLE_FILE = false")
}

fn changed() -> io::Error {
    io::Error::other("it changed while the statement ran")
}
