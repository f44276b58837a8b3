//! A seeded file system in memory that does the worst that [`Fs`] allows.
//!
//! Any call can fail, before or after taking effect. A failed sync may discard the writes it
//! covered while they stay readable, as Linux does. A power cut keeps any subset of the unsynced
//! names and writes, and tears the writes.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use penstock_storage::{Fs, FsFile};

use crate::rows::Random;

#[derive(Clone)]
pub struct FakeFs(Arc<Mutex<Disk>>);

pub struct Disk {
    random: Random,
    /// One call in this many fails; 0 for none.
    pub failure_odds: usize,
    /// Every call after this many more fails, as if the process had died.
    pub calls_left: usize,
    pub bytes_written: usize,
    pub renames: usize,
    files: Vec<Contents>,
    folders: BTreeSet<PathBuf>,
    names: BTreeMap<PathBuf, usize>,
    durable_names: BTreeMap<PathBuf, usize>,
}

#[derive(Default)]
struct Contents {
    visible: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<Write>,
}

enum Write {
    Bytes(usize, Vec<u8>),
    Resize(usize),
}

impl Write {
    fn apply(&self, file: &mut Vec<u8>) {
        match self {
            Self::Bytes(offset, bytes) => {
                file.resize(file.len().max(offset + bytes.len()), 0);
                file[*offset..][..bytes.len()].copy_from_slice(bytes);
            }
            Self::Resize(size) => file.resize(*size, 0),
        }
    }
}

impl FakeFs {
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(Disk {
            random: Random(seed),
            failure_odds: 0,
            calls_left: usize::MAX,
            bytes_written: 0,
            renames: 0,
            files: Vec::new(),
            folders: BTreeSet::new(),
            names: BTreeMap::new(),
            durable_names: BTreeMap::new(),
        })))
    }

    pub fn disk(&self) -> MutexGuard<'_, Disk> {
        self.0.lock().unwrap()
    }

    fn call<T>(&self, effect: impl FnOnce(&mut Disk) -> io::Result<T>) -> io::Result<T> {
        let disk = &mut *self.disk();
        if !disk.fails() {
            return effect(disk);
        }
        if disk.calls_left > 0 && disk.random.below(2) == 0 {
            effect(disk)?;
        }
        Err(injected())
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn FsFile>> {
        let file = self.call(|disk| disk.find(path))?;
        Ok(Box::new(FakeFile(self.clone(), file)))
    }
}

fn injected() -> io::Error {
    io::Error::other("injected failure")
}

impl Disk {
    pub fn cut_power(&mut self) {
        let paths = self.names.keys().chain(self.durable_names.keys());
        for path in paths.cloned().collect::<BTreeSet<_>>() {
            if self.random.below(2) == 0 {
                self.persist_name(path);
            }
        }
        self.names = self.durable_names.clone();
        for file in &mut self.files {
            for mut write in file.unsynced.drain(..) {
                if let Write::Bytes(_, bytes) = &mut write {
                    let (cut, garbage) =
                        (self.random.below(bytes.len() + 1), self.random.next() as u8);
                    match self.random.below(6) {
                        0 => bytes.truncate(cut),
                        1 => bytes[..cut].fill(0),
                        2 => bytes[cut..].fill(garbage),
                        _ => {}
                    }
                }
                if self.random.below(3) > 0 {
                    write.apply(&mut file.durable);
                }
            }
            file.visible = file.durable.clone();
        }
    }

    /// The bytes of a file, to inspect or damage.
    pub fn bytes(&mut self, path: &str) -> &mut Vec<u8> {
        &mut self.files[self.names[Path::new(path)]].visible
    }

    pub fn chunk_files(&self) -> Vec<String> {
        let paths = self.names.keys().map(|path| path.to_str().unwrap().to_owned());
        paths.filter(|path| path.ends_with(".chunk")).collect()
    }

    fn fails(&mut self) -> bool {
        self.calls_left = self.calls_left.saturating_sub(1);
        self.calls_left == 0 || self.failure_odds > 0 && self.random.below(self.failure_odds) == 0
    }

    fn find(&self, path: &Path) -> io::Result<usize> {
        Ok(*self.names.get(path).ok_or(ErrorKind::NotFound)?)
    }

    fn persist_name(&mut self, path: PathBuf) {
        match self.names.get(&path) {
            Some(&file) => self.durable_names.insert(path, file),
            None => self.durable_names.remove(&path),
        };
    }

    fn write(&mut self, file: usize, write: Write) {
        write.apply(&mut self.files[file].visible);
        self.files[file].unsynced.push(write);
    }
}

impl Fs for FakeFs {
    fn create_folder(&self, path: &Path) -> io::Result<()> {
        self.call(|disk| Ok(disk.folders.insert(path.to_owned()))).map(drop)
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        self.call(|disk| {
            let paths = disk.names.keys().chain(&disk.folders);
            let inside = paths.filter(|path| path.parent() == Some(folder));
            Ok(inside.map(|path| path.file_name().unwrap().to_str().unwrap().into()).collect())
        })
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        self.call(|disk| {
            let paths = disk.names.keys().chain(disk.durable_names.keys());
            let inside: Vec<_> =
                paths.filter(|path| path.parent() == Some(folder)).cloned().collect();
            inside.into_iter().for_each(|path| disk.persist_name(path));
            Ok(())
        })
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn FsFile>> {
        let file = self.call(|disk| {
            let file = *disk.names.entry(path.to_owned()).or_insert_with(|| {
                disk.files.push(Contents::default());
                disk.files.len() - 1
            });
            disk.write(file, Write::Resize(0));
            Ok(file)
        })?;
        Ok(Box::new(FakeFile(self.clone(), file)))
    }

    fn open_to_read(&self, path: &Path) -> io::Result<Box<dyn FsFile>> {
        self.open(path)
    }

    fn open_to_update(&self, path: &Path) -> io::Result<Box<dyn FsFile>> {
        self.open(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.call(|disk| {
            let file = disk.names.remove(from).ok_or(ErrorKind::NotFound)?;
            disk.names.insert(to.to_owned(), file);
            disk.renames += 1;
            Ok(())
        })
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.call(|disk| Ok(disk.names.remove(path).map(drop).ok_or(ErrorKind::NotFound)?))
    }

    fn lock(&self, _: &Path) -> io::Result<Box<dyn Send + Sync>> {
        self.call(|_| Ok(()))?;
        Ok(Box::new(()))
    }
}

struct FakeFile(FakeFs, usize);

impl FsFile for FakeFile {
    fn size_bytes(&mut self) -> io::Result<u64> {
        self.0.call(|disk| Ok(disk.files[self.1].visible.len() as u64))
    }

    fn read_at(&mut self, offset: u64, size_bytes: usize) -> io::Result<Vec<u8>> {
        self.0.call(|disk| {
            let rest = disk.files[self.1].visible.get(offset as usize..).unwrap_or_default();
            Ok(rest[..size_bytes.min(rest.len())].to_vec())
        })
    }

    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let disk = &mut *self.0.disk();
        let fails = disk.fails();
        let size = match fails {
            true if disk.calls_left == 0 => return Err(injected()),
            true => disk.random.below(2 * bytes.len()).min(bytes.len()),
            false => bytes.len(),
        };
        disk.write(self.1, Write::Bytes(offset as usize, bytes[..size].to_vec()));
        disk.bytes_written += size;
        if fails { Err(injected()) } else { Ok(()) }
    }

    fn truncate(&mut self, size_bytes: u64) -> io::Result<()> {
        self.0.call(|disk| {
            disk.write(self.1, Write::Resize(size_bytes as usize));
            Ok(())
        })
    }

    fn sync(&mut self) -> io::Result<()> {
        let disk = &mut *self.0.disk();
        let fails = disk.fails();
        if disk.calls_left > 0 {
            let file = &mut disk.files[self.1];
            for write in file.unsynced.drain(..) {
                if !fails || disk.random.below(2) == 0 {
                    write.apply(&mut file.durable);
                }
            }
        }
        if fails { Err(injected()) } else { Ok(()) }
    }
}
