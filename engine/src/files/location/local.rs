//! Files on this machine's disks.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Component, Path, PathBuf, is_separator};
use std::thread::JoinHandle;

use bytes::Bytes;
use tempfile::TempDir;

use super::pattern::{self, ANY_DEPTH, Part};
use super::{DraftFile, changed, file_error, is_a_folder, is_part_name, part_name};
use crate::Result;
use crate::plan::files::FileEntry;

/// An export is synced about this often while it grows, so that little is left for its end.
const SYNC_BYTES: usize = 16 << 20;

pub fn locate(pattern: &str) -> Result<Vec<FileEntry>> {
    let (path, mut found) = (Path::new(pattern), Vec::new());
    let failed = |error| file_error(pattern, error);
    match path.metadata() {
        Ok(metadata) if metadata.is_dir() => expand(path, &[Part::new(ANY_DEPTH)], &mut found)?,
        Ok(metadata) if metadata.is_file() && !is_device(path) => add(path, &metadata, &mut found)?,
        Ok(_) => {
            return Err(file_error(
                pattern,
                "it is a pipe or a device, which cannot be read twice; save it as a file first",
            ));
        }
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Err(failed(error)),
        Err(_) => {
            let is_root =
                |own: &Component| matches!(own, Component::Prefix(_) | Component::RootDir);
            let root: PathBuf = path.components().take_while(is_root).collect();
            let rest = pattern.get(root.as_os_str().len()..).unwrap_or_default();
            expand(&root, &pattern::parts(rest, is_separator), &mut found)?
        }
    }
    Ok(found)
}

/// Standard input may be a plain file, and is still the stream that the statements come from.
fn is_device(path: &Path) -> bool {
    ["/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/fd"].iter().any(|own| path.starts_with(own))
}

fn add(path: &Path, metadata: &fs::Metadata, found: &mut Vec<FileEntry>) -> Result<()> {
    let not_text = || file_error(&path.to_string_lossy(), "its name is not UTF-8");
    let path = path.to_str().ok_or_else(not_text)?.to_owned();
    found.push(FileEntry { path, size_bytes: metadata.len() });
    Ok(())
}

/// Adds the files that `parts` stand for within `folder`.
fn expand(folder: &Path, parts: &[Part], found: &mut Vec<FileEntry>) -> Result<()> {
    let [part, later @ ..] = parts else { return Ok(()) };
    let failed = |path: &Path, error: io::Error| file_error(&path.to_string_lossy(), error);
    let literal = folder.join(part.text());
    let mut paths = Vec::new();
    // A name may have brackets or a star of its own.
    if !part.is_any_depth() && literal.exists() {
        paths.push(literal);
    } else if pattern::has_wildcards(part.text()) {
        let listed = if folder.as_os_str().is_empty() { Path::new(".") } else { folder };
        for entry in fs::read_dir(listed).map_err(|error| failed(listed, error))? {
            let name = entry.map_err(|error| failed(listed, error))?.file_name();
            paths.extend(part.matches(&name.to_string_lossy()).then(|| folder.join(name)));
        }
    }
    if part.is_any_depth() {
        expand(folder, later, found)?;
    }
    for path in paths {
        match path.metadata() {
            Ok(metadata) if metadata.is_dir() => {
                expand(&path, if part.is_any_depth() { parts } else { later }, found)?
            }
            Ok(metadata) if metadata.is_file() && later.is_empty() => add(&path, &metadata, found)?,
            Ok(_) => {}
            // A link to nothing matters only where it would have been a file to read.
            Err(error) if error.kind() == io::ErrorKind::NotFound && !later.is_empty() => {}
            Err(error) => return Err(failed(&path, error)),
        }
    }
    Ok(())
}

/// A file that is as long as when it was located.
pub fn open_unchanged(entry: &FileEntry) -> io::Result<File> {
    let file = File::open(&entry.path)?;
    if file.metadata()?.len() == entry.size_bytes { Ok(file) } else { Err(changed()) }
}

pub fn read(entry: &FileEntry, ranges: &[Range<u64>]) -> io::Result<Vec<Bytes>> {
    let mut file = open_unchanged(entry)?;
    let read = |range: &Range<u64>| {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        file.seek(SeekFrom::Start(range.start))?;
        file.read_exact(&mut bytes).map(|()| bytes.into())
    };
    ranges.iter().map(read).collect()
}

/// It grows in a hidden folder beside its target, and one rename publishes it.
pub struct Draft {
    target: PathBuf,
    hidden: TempDir,
    part_ending: Option<String>,
    parts: usize,
}

impl Draft {
    pub fn new(location: &str, part_ending: Option<String>, database: &Path) -> io::Result<Draft> {
        let given = std::path::absolute(location)?;
        let (Some(parent), Some(name)) = (given.parent(), given.file_name()) else {
            return Err(io::Error::other("it does not end in a name"));
        };
        if is_device(&given) || given.metadata().is_ok_and(|own| !own.is_file() && !own.is_dir()) {
            return Err(io::Error::other("it is a pipe or a device, and an export needs a file"));
        }
        let no_folder = |error| io::Error::other(format!("{}: {error}", parent.display()));
        // A link stays a link, and what it points to is replaced.
        let target = match given.canonicalize() {
            Ok(target) => target,
            Err(_) => parent.canonicalize().map_err(no_folder)?.join(name),
        };
        if target.starts_with(database.canonicalize()?) {
            return Err(io::Error::other("it is inside the database's own folder"));
        }
        if part_ending.is_none() && location.ends_with(is_separator) {
            return Err(is_a_folder());
        }
        check_replaceable(&target, part_ending.is_some())?;
        let hidden = tempfile::Builder::new()
            .prefix(".penstock-export-")
            .tempdir_in(target.parent().unwrap_or(parent))
            .map_err(|error| io::Error::from(error.kind()))?;
        let draft = Draft { target, hidden, part_ending, parts: 0 };
        if draft.part_ending.is_some() {
            fs::create_dir(draft.path())?;
        }
        Ok(draft)
    }

    fn path(&self) -> PathBuf {
        self.hidden.path().join("new")
    }
}

/// A folder is replaced only if it holds nothing but an earlier export.
fn check_replaceable(target: &Path, is_split: bool) -> io::Result<()> {
    let Ok(metadata) = target.metadata() else { return Ok(()) };
    match (metadata.is_dir(), is_split) {
        (true, false) => Err(is_a_folder()),
        (false, true) => Err(io::Error::other("it is a file, and a split export needs a folder")),
        _ if metadata.permissions().readonly() => Err(io::Error::other("it is read-only")),
        (false, false) => Ok(()),
        (true, true) => fs::read_dir(target)?.try_for_each(|entry| {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if is_part_name(&name) && entry.file_type()?.is_file() {
                return Ok(());
            }
            Err(io::Error::other(format!(
                "it holds {name}, which is no part of an earlier export; name a new folder"
            )))
        }),
    }
}

fn sync_folder(folder: &Path) -> io::Result<()> {
    // Windows cannot open a folder, and journals its names.
    if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
}

impl super::Draft for Draft {
    fn file(&mut self) -> io::Result<Box<dyn DraftFile>> {
        let mut path = self.path();
        path.extend(self.part_ending.as_ref().map(|ending| part_name(self.parts, ending)));
        self.parts += 1;
        let file = File::create_new(path)?;
        if let (None, Ok(old)) = (&self.part_ending, self.target.metadata()) {
            file.set_permissions(old.permissions())?;
        }
        Ok(Box::new(Growing { file, unsynced_bytes: 0, syncing: None }))
    }

    fn publish(self: Box<Self>) -> io::Result<()> {
        let (new, old) = (self.path(), self.hidden.path().join("old"));
        if self.part_ending.is_some() {
            sync_folder(&new)?;
            check_replaceable(&self.target, true)?;
            if let Ok(metadata) = self.target.metadata() {
                fs::set_permissions(&new, metadata.permissions())?;
                fs::rename(&self.target, &old)?;
            }
        }
        fs::rename(new, &self.target).inspect_err(|_| _ = fs::rename(old, &self.target))?;
        self.target.parent().map_or(Ok(()), sync_folder)
    }
}

struct Growing {
    file: File,
    unsynced_bytes: usize,
    syncing: Option<JoinHandle<io::Result<()>>>,
}

impl Growing {
    /// A failed write is reported to one sync only, so each one's result counts.
    fn wait(&mut self) -> io::Result<()> {
        let panicked = |_| Err(io::Error::other("the thread that syncs it failed"));
        self.syncing.take().map_or(Ok(()), |thread| thread.join().unwrap_or_else(panicked))
    }
}

impl Write for Growing {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let is_idle = self.syncing.as_ref().is_none_or(JoinHandle::is_finished);
        if self.unsynced_bytes >= SYNC_BYTES && is_idle {
            self.wait()?;
            let file = self.file.try_clone()?;
            self.syncing = Some(std::thread::Builder::new().spawn(move || file.sync_data())?);
            self.unsynced_bytes = 0;
        }
        self.file.write(bytes).inspect(|written| self.unsynced_bytes += written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl DraftFile for Growing {
    fn finish(mut self: Box<Self>) -> io::Result<()> {
        self.wait().and_then(|()| self.file.sync_all())
    }
}
