//! One statement's spool files: batches in Arrow's IPC form, compressed with lz4.
//!
//! A file holds nothing but blocks, whose places and checksums stay in memory. It is removed when
//! its last block is dropped, and is locked until then, so one that is not locked was abandoned.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::buffer::Buffer;
use datafusion::arrow::ipc::reader::StreamDecoder;
use datafusion::arrow::ipc::writer::StreamWriter;
use parking_lot::Mutex;
use penstock_storage::FsFile;
use tempfile::NamedTempFile;

use crate::{Error, Result};

const PREFIX: &str = "penstock-spool-";
/// A file is closed to new blocks at this size, or at an eighth of all that is spooled if that is
/// more. So the disk is freed as the work goes on, and few files are open.
const FILE_BYTES: u64 = 64 << 20;

pub struct Spool {
    folder: PathBuf,
    limit_bytes: Option<u64>,
    total_bytes: Arc<AtomicU64>,
    newest: Mutex<Weak<SpoolFile>>,
}

struct SpoolFile {
    file: Mutex<NamedTempFile>,
    size_bytes: AtomicU64,
    total_bytes: Arc<AtomicU64>,
}

/// One batch in a file.
#[derive(Clone)]
pub struct Block {
    file: Arc<SpoolFile>,
    offset: u64,
    pub stored_bytes: usize,
    plain_bytes: usize,
    checksum: u32,
}

impl Spool {
    pub fn new(folder: PathBuf, limit_bytes: Option<u64>, total_bytes: Arc<AtomicU64>) -> Spool {
        Spool { folder, limit_bytes, total_bytes, newest: Mutex::default() }
    }

    pub fn write(&self, batch: &RecordBatch, size_bytes: u64) -> Result<Block> {
        let plain = Vec::with_capacity(size_bytes as usize + 4096);
        let mut writer = StreamWriter::try_new(plain, batch.schema_ref())?;
        writer.write(batch)?;
        let plain = writer.into_inner()?;
        let stored = lz4_flex::block::compress(&plain);

        let needed_bytes = self.total_bytes.load(Relaxed) + stored.len() as u64;
        if let Some(limit_bytes) = self.limit_bytes.filter(|limit| needed_bytes > *limit) {
            return Err(Error::SpoolLimit { folder: self.folder.clone(), limit_bytes });
        }
        let failed = |error: io::Error| Error::SpoolWrite {
            folder: self.folder.clone(),
            message: error.to_string(),
        };
        let file = self.open_file().map_err(failed)?;
        self.total_bytes.fetch_add(stored.len() as u64, Relaxed);
        let offset = file.size_bytes.fetch_add(stored.len() as u64, Relaxed);
        file.file.lock().as_file_mut().write_at(offset, &stored).map_err(failed)?;
        let checksum = crc32fast::hash(&stored);
        Ok(Block { file, offset, stored_bytes: stored.len(), plain_bytes: plain.len(), checksum })
    }

    fn open_file(&self) -> io::Result<Arc<SpoolFile>> {
        let mut newest = self.newest.lock();
        let full_bytes = FILE_BYTES.max(self.total_bytes.load(Relaxed) / 8);
        if let Some(file) = newest.upgrade().filter(|it| it.size_bytes.load(Relaxed) < full_bytes) {
            return Ok(file);
        }
        std::fs::create_dir_all(&self.folder)?;
        // Readable by its owner alone.
        let file = NamedTempFile::with_prefix_in(PREFIX, &self.folder)?;
        file.as_file().lock()?;
        let total_bytes = self.total_bytes.clone();
        let file = Arc::new(SpoolFile { file: file.into(), size_bytes: 0.into(), total_bytes });
        *newest = Arc::downgrade(&file);
        Ok(file)
    }
}

impl Block {
    pub fn read(&self) -> Result<RecordBatch> {
        let failed = |message: String| Error::SpoolRead {
            path: self.file.file.lock().path().to_owned(),
            message,
        };
        let stored = self.file.file.lock().as_file_mut().read_at(self.offset, self.stored_bytes);
        let stored = stored.map_err(|error| failed(error.to_string()))?;
        if stored.len() != self.stored_bytes || crc32fast::hash(&stored) != self.checksum {
            return Err(failed(format!("it is damaged at byte {}", self.offset)));
        }
        let plain = lz4_flex::block::decompress(&stored, self.plain_bytes);
        let mut plain = Buffer::from_vec(plain.map_err(|error| failed(error.to_string()))?);
        let batch = StreamDecoder::new().decode(&mut plain)?;
        batch.ok_or_else(|| Error::internal("a spooled block holds no batch"))
    }
}

impl Drop for SpoolFile {
    fn drop(&mut self) {
        self.total_bytes.fetch_sub(*self.size_bytes.get_mut(), Relaxed);
    }
}

/// Removes the spool files of processes that were killed. Others may share the folder.
pub fn remove_abandoned(folder: &Path) {
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let is_spool = entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry.file_type().is_ok_and(|kind| kind.is_file());
        if is_spool && File::open(entry.path()).is_ok_and(|file| file.try_lock().is_ok()) {
            std::fs::remove_file(entry.path()).ok();
        }
    }
}
