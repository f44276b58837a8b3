//! A database's folder: what its files are called, who owns it, and what may be removed from it.
//!
//! Invariant: files are removed only while the lock is held, and only under names that we give.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::RwLock;

use crate::{ChunkId, Error, Fs, FsFile};

pub(crate) const CATALOG: &str = "penstock.catalog";
const NEW_CATALOG: &str = "penstock.catalog.new";
const LOCK: &str = "penstock.lock";
const CHUNKS: &str = "chunks";
pub(crate) const TEMP: &str = "temp";
pub(crate) const LOGS: &str = "logs";
/// What an interrupted creation leaves, and what systems put in folders that are otherwise empty.
const HARMLESS: [&str; 4] = [LOCK, NEW_CATALOG, "lost+found", ".DS_Store"];

pub(crate) struct Folder {
    pub fs: Arc<dyn Fs>,
    pub path: PathBuf,
    /// `None` once the store has closed, which its chunks may outlive.
    lock: RwLock<Option<Box<dyn Send + Sync>>>,
}

impl Folder {
    /// Creates the folder if it is missing, and locks it. Also says whether it has a catalog.
    pub fn claim(fs: Arc<dyn Fs>, path: &Path) -> Result<(Self, bool), Error> {
        fs.create_folder(path).map_err(Error::io("create", path))?;
        // Once before locking, to leave no lock file among a stranger's; once after, since
        // another process may have made the database in between.
        has_catalog(&*fs, path)?;
        let lock = fs.lock(&path.join(LOCK)).map_err(|cause| match cause.kind() {
            ErrorKind::WouldBlock => Error::Locked { folder: path.to_owned() },
            _ => Error::io("lock", path)(cause),
        })?;
        let has_catalog = has_catalog(&*fs, path)?;
        let folder = Self { fs, path: path.to_owned(), lock: RwLock::new(Some(lock)) };
        Ok((folder, has_catalog))
    }

    /// Comes after the catalog exists, so that chunks without a catalog are never taken for a
    /// new database.
    pub fn create_subfolders(&self) -> Result<(), Error> {
        for name in [CHUNKS, TEMP, LOGS] {
            let path = self.path.join(name);
            self.fs.create_folder(&path).map_err(Error::io("create", &path))?;
        }
        Ok(())
    }

    pub fn unlock(&self) {
        *self.lock.write() = None;
    }

    pub fn catalog_path(&self) -> PathBuf {
        self.path.join(CATALOG)
    }

    pub fn new_catalog_path(&self) -> PathBuf {
        self.path.join(NEW_CATALOG)
    }

    pub fn chunk_path(&self, id: ChunkId) -> PathBuf {
        self.path.join(CHUNKS).join(chunk_name(id))
    }

    /// Writes and syncs a whole file, though not its name.
    pub fn write_file(&self, path: &Path, bytes: &[u8]) -> Result<Box<dyn FsFile>, Error> {
        let mut file = self.fs.create(path).map_err(Error::io("create", path))?;
        file.write_at(0, bytes).map_err(Error::io("write", path))?;
        file.sync().map_err(Error::io("sync", path))?;
        Ok(file)
    }

    pub fn sync_catalog_name(&self) -> Result<(), Error> {
        self.fs.sync_folder(&self.path).map_err(Error::io("sync", &self.path))
    }

    pub fn sync_chunk_names(&self) -> Result<(), Error> {
        let path = self.path.join(CHUNKS);
        self.fs.sync_folder(&path).map_err(Error::io("sync", &path))
    }

    /// A file that stays, because this fails or the store has closed, is left to the next sweep.
    pub fn remove_chunk(&self, id: ChunkId) {
        let lock = self.lock.read();
        if lock.is_some() {
            let _ = self.fs.remove(&self.chunk_path(id));
        }
    }

    /// Removes what a crash stranded. `live` must come from a catalog read whole, and synced.
    pub fn sweep(&self, live: &HashSet<ChunkId>) -> Result<(), Error> {
        let _ = self.fs.remove(&self.new_catalog_path());
        let path = self.path.join(CHUNKS);
        let names = self.fs.list(&path).map_err(Error::io("list", &path))?;
        let ids = names.iter().filter_map(|name| chunk_id(name));
        ids.filter(|id| !live.contains(id)).for_each(|id| self.remove_chunk(id));
        Ok(())
    }
}

/// An error for a folder that has other things instead.
fn has_catalog(fs: &dyn Fs, folder: &Path) -> Result<bool, Error> {
    let names = fs.list(folder).map_err(Error::io("list", folder))?;
    if names.iter().any(|name| name == CATALOG) {
        return Ok(true);
    }
    let strangers = names.into_iter().filter(|name| !HARMLESS.contains(&&name[..]));
    match strangers.min() {
        None => Ok(false),
        Some(found) => Err(Error::NotADatabase { folder: folder.to_owned(), found }),
    }
}

fn chunk_name(id: ChunkId) -> String {
    format!("{:016x}.chunk", id.0)
}

fn chunk_id(name: &str) -> Option<ChunkId> {
    let id = ChunkId(u64::from_str_radix(name.strip_suffix(".chunk")?, 16).ok()?);
    (chunk_name(id) == name).then_some(id)
}
