//! The files of one format in one folder: their names, rotation and retention.
//!
//! Invariant: nothing is appended to a file that ends in part of a record.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use chrono::{DateTime, Datelike, Utc};

use crate::settings::{LogSettings, Rotation};

/// After a failure, records are dropped for this long.
const REST: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct Format {
    extension: &'static str,
    record_end: &'static [u8],
}

pub const CSV: Format = Format { extension: "log", record_end: b"\"|#EOM#\n" };
pub const JSON: Format = Format { extension: "json", record_end: b"}\n" };

pub struct Series {
    folder: PathBuf,
    format: Format,
    settings: LogSettings,
    current: Option<Current>,
    failed_at: Option<Instant>,
}

struct Current {
    file: File,
    path: PathBuf,
    period: u32,
    size_bytes: u64,
    /// When the file was last seen to have its name.
    seen_at: Instant,
}

/// A file that has one of our names.
struct Found {
    period: u32,
    sequence: u32,
    size_bytes: u64,
    modified: SystemTime,
    path: PathBuf,
}

impl Series {
    pub fn new(folder: PathBuf, format: Format, settings: LogSettings) -> Series {
        Series { folder, format, settings, current: None, failed_at: None }
    }

    /// `records` are whole.
    pub fn append(&mut self, records: &str, now: DateTime<Utc>) {
        if self.failed_at.is_some_and(|at| at.elapsed() < REST) {
            return;
        }
        let written = self.try_append(records, now);
        if let (Err(error), None) = (&written, self.failed_at) {
            log::warn!("cannot write the log in {}: {error}", self.folder.display());
        }
        self.failed_at = written.is_err().then(Instant::now);
    }

    fn try_append(&mut self, records: &str, now: DateTime<Utc>) -> io::Result<()> {
        let period = period(self.settings.rotation, now);
        let mut kept = self.current.take().filter(|current| {
            (current.period == period || self.settings.rotation == Rotation::Never)
                && current.size_bytes < self.settings.max_file_bytes
        });
        // Operators move and delete files that are in use.
        if let Some(current) = kept.take_if(|current| current.seen_at.elapsed() > REST) {
            kept = current.path.exists().then(|| Current { seen_at: Instant::now(), ..current });
        }
        let mut current = kept.map_or_else(|| self.open(period), Ok)?;
        if let Err(error) = current.file.write_all(records.as_bytes()) {
            return current.file.set_len(current.size_bytes).and(Err(error));
        }
        current.size_bytes += records.len() as u64;
        self.current = Some(current);
        Ok(())
    }

    /// The period's last file if it can take more, or else its next.
    fn open(&self, period: u32) -> io::Result<Current> {
        let (mut folder, mut options) = (fs::DirBuilder::new(), File::options());
        #[cfg(unix)]
        {
            use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
            folder.mode(0o700);
            options.mode(0o600);
        }
        folder.recursive(true).create(&self.folder)?;
        let found = self.found()?;
        let last = found.iter().filter(|it| it.period == period).max_by_key(|it| it.sequence);
        let sequence = last.map_or(0, |last| {
            let has_room = last.size_bytes < self.settings.max_file_bytes;
            last.sequence.saturating_add(u32::from(!(has_room && self.ends_whole(last))))
        });
        let name =
            format!("{}_{period}_{sequence:03}.{}", self.settings.prefix, self.format.extension);
        let path = self.folder.join(name);
        self.remove_old(found.into_iter().filter(|old| old.path != path).collect());
        let file = options.append(true).create(true).open(&path)?;
        Ok(Current {
            size_bytes: file.metadata()?.len(),
            file,
            path,
            period,
            seen_at: Instant::now(),
        })
    }

    fn ends_whole(&self, found: &Found) -> bool {
        let mut end = Vec::new();
        let read = File::open(&found.path).and_then(|mut file| {
            file.seek(SeekFrom::End(-(self.format.record_end.len() as i64)))?;
            file.read_to_end(&mut end)
        });
        found.size_bytes == 0 || read.is_ok() && end == self.format.record_end
    }

    fn found(&self) -> io::Result<Vec<Found>> {
        let ours = |entry: fs::DirEntry| {
            let name = entry.file_name().into_string().ok()?;
            let numbers = name.strip_prefix(&self.settings.prefix)?.strip_prefix('_')?;
            let numbers = numbers.strip_suffix(self.format.extension)?.strip_suffix('.')?;
            let ((period, sequence), metadata) = (numbers.split_once('_')?, entry.metadata().ok()?);
            Some(Found {
                period: period.parse().ok()?,
                sequence: sequence.parse().ok()?,
                size_bytes: metadata.len(),
                modified: metadata.modified().ok()?,
                path: entry.path(),
            })
        };
        Ok(self.folder.read_dir()?.flatten().filter_map(ours).collect())
    }

    fn remove_old(&self, mut closed: Vec<Found>) {
        closed.sort_by_key(|found| (found.modified, found.sequence));
        let mut total_bytes = 0;
        for found in closed.iter().rev() {
            total_bytes += found.size_bytes;
            let age = found.modified.elapsed().unwrap_or_default();
            if self.settings.kept_time.is_some_and(|kept| age > kept)
                || self.settings.kept_bytes.is_some_and(|kept| total_bytes > kept)
            {
                fs::remove_file(&found.path).ok();
            }
        }
    }
}

/// The date as a file's name has it.
fn period(rotation: Rotation, now: DateTime<Utc>) -> u32 {
    let month = now.year_ce().1 * 100 + now.month();
    match rotation {
        Rotation::Daily | Rotation::Never => month * 100 + now.day(),
        Rotation::Weekly => month * 100 + now.day().div_ceil(7),
        Rotation::Monthly => month,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_named_for_their_period() {
        let days = ["2025-03-07", "2025-03-08", "2025-04-01"];
        for (rotation, expected) in [
            (Rotation::Daily, &["20250307", "20250308", "20250401"][..]),
            (Rotation::Weekly, &["20250301", "20250302", "20250401"]),
            (Rotation::Monthly, &["202503", "202504"]),
            (Rotation::Never, &["20250307"]),
        ] {
            let folder = tempfile::tempdir().unwrap();
            let settings = LogSettings { rotation, ..LogSettings::default() };
            let mut series = Series::new(folder.path().to_owned(), JSON, settings);
            for day in days {
                series.append("{}\n", format!("{day}T12:00:00Z").parse().unwrap());
            }
            let mut periods: Vec<_> =
                series.found().unwrap().iter().map(|found| found.period.to_string()).collect();
            periods.sort();
            assert_eq!(periods, expected);
        }
    }
}
