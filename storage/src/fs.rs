//! The one route to the disk, so that tests can fail any call and lose any unsynced write.
//!
//! Storage assumes no more than these traits promise.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::Path;

/// A file system. A new, renamed or removed name is durable only after [`Fs::sync_folder`].
pub trait Fs: Send + Sync {
    /// Durably creates a folder and its missing parents; one that exists is left alone.
    fn create_folder(&self, path: &Path) -> io::Result<()>;
    /// The names in a folder.
    fn list(&self, folder: &Path) -> io::Result<Vec<String>>;
    fn sync_folder(&self, folder: &Path) -> io::Result<()>;
    /// Creates a file, or empties it.
    fn create(&self, path: &Path) -> io::Result<Box<dyn FsFile>>;
    fn open_to_read(&self, path: &Path) -> io::Result<Box<dyn FsFile>>;
    fn open_to_update(&self, path: &Path) -> io::Result<Box<dyn FsFile>>;
    /// Replaces `to` atomically.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Creates and locks a file until the result is dropped or the process ends. Fails with
    /// [`ErrorKind::WouldBlock`] if it is already locked.
    fn lock(&self, path: &Path) -> io::Result<Box<dyn Send + Sync>>;
}

/// An open file. Until [`FsFile::sync`], a crash may keep any part of a write or none, but it
/// leaves the bytes around the write as they were.
pub trait FsFile: Send {
    fn size_bytes(&mut self) -> io::Result<u64>;
    /// Reads `size_bytes` bytes, or fewer where the file ends first.
    fn read_at(&mut self, offset: u64, size_bytes: usize) -> io::Result<Vec<u8>>;
    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    fn truncate(&mut self, size_bytes: u64) -> io::Result<()>;
    fn sync(&mut self) -> io::Result<()>;
}

/// The operating system's file system.
#[derive(Clone, Copy, Debug, Default)]
pub struct DiskFs;

impl Fs for DiskFs {
    fn create_folder(&self, path: &Path) -> io::Result<()> {
        let path = std::path::absolute(path)?;
        let missing = path.ancestors().take_while(|p| !p.exists()).count();
        fs::create_dir_all(&path)?;
        let mut changed = path.ancestors().skip(1).take(missing);
        changed.try_for_each(|parent| self.sync_folder(parent))
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        fs::read_dir(folder)?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect()
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        // Windows cannot open a folder this way; NTFS journals its names in order.
        if cfg!(windows) {
            return Ok(());
        }
        File::open(folder)?.sync_all()
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn FsFile>> {
        let mut options = OpenOptions::new();
        // The files hold users' rows, and the catalog the keys of foreign tables.
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        Ok(Box::new(options.write(true).create(true).truncate(true).open(path)?))
    }

    fn open_to_read(&self, path: &Path) -> io::Result<Box<dyn FsFile>> {
        Ok(Box::new(File::open(path)?))
    }

    fn open_to_update(&self, path: &Path) -> io::Result<Box<dyn FsFile>> {
        let file = OpenOptions::new().read(true).write(true).open(path)?;
        Ok(Box::new(file))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Send + Sync>> {
        let mut options = OpenOptions::new();
        let file = options.write(true).create(true).truncate(false).open(path)?;
        file.try_lock()?;
        Ok(Box::new(DiskLock(file)))
    }
}

struct DiskLock(File);

impl Drop for DiskLock {
    fn drop(&mut self) {
        // Closing is not enough while a child process, between fork and exec, shares the file.
        let _ = self.0.unlock();
    }
}

impl FsFile for File {
    fn size_bytes(&mut self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_at(&mut self, offset: u64, size_bytes: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(size_bytes).map_err(|_| ErrorKind::OutOfMemory)?;
        self.seek(SeekFrom::Start(offset))?;
        self.take(size_bytes as u64).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.seek(SeekFrom::Start(offset))?;
        self.write_all(bytes)
    }

    fn truncate(&mut self, size_bytes: u64) -> io::Result<()> {
        self.set_len(size_bytes)
    }

    fn sync(&mut self) -> io::Result<()> {
        self.sync_data()
    }
}
