//! One statement's spool files: batches in the form of [`wire`], compressed with lz4 where that pays.
//!
//! A file holds nothing but blocks, whose places and checksums stay in memory. It is removed when
//! its last block is dropped, and is locked until then, so one that is not locked was abandoned.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use parking_lot::Mutex;
use penstock_storage::FsFile;
use tempfile::NamedTempFile;

use super::wire;
use crate::{Error, Result};

const PREFIX: &str = "penstock-spool-";
/// A file is closed to new blocks at this size, or at an eighth of all that is spooled if that is
/// more. So the disk is freed as the work goes on, and few files are open.
const FILE_BYTES: u64 = 64 << 20;
/// Unless lz4 halves a block, it takes longer than a disk does for the bytes that it saves. This many
/// are then stored as they are, before it is tried again.
const UNTRIED_BLOCKS: u32 = 15;

pub struct Spool {
    folder: PathBuf,
    limit_bytes: Option<u64>,
    total_bytes: Arc<AtomicU64>,
    newest: Mutex<Weak<SpoolFile>>,
    untried_blocks: AtomicU32,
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
    /// More than those only if it is compressed.
    plain_bytes: usize,
    schema: SchemaRef,
    rows: usize,
    checksum: u32,
}

impl Spool {
    pub fn new(folder: PathBuf, limit_bytes: Option<u64>, total_bytes: Arc<AtomicU64>) -> Spool {
        Spool {
            folder,
            limit_bytes,
            total_bytes,
            newest: Mutex::default(),
            untried_blocks: 0.into(),
        }
    }

    pub fn write(&self, batch: &RecordBatch, size_bytes: u64) -> Result<Block> {
        let plain = wire::encode(batch, size_bytes)?;
        let plain_bytes = plain.len();
        let stored = self.compressed(&plain).unwrap_or(plain);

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
        let (schema, rows) = (batch.schema(), batch.num_rows());
        Ok(Block { file, offset, stored_bytes: stored.len(), plain_bytes, schema, rows, checksum })
    }

    /// Fewer bytes than `plain` has, if any.
    fn compressed(&self, plain: &[u8]) -> Option<Vec<u8>> {
        if self.untried_blocks.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok() {
            return None;
        }
        let compressed = lz4_flex::block::compress(plain);
        if compressed.len() > plain.len() / 2 {
            self.untried_blocks.store(UNTRIED_BLOCKS, Relaxed);
        }
        (compressed.len() < plain.len()).then_some(compressed)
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
        let plain = match self.stored_bytes < self.plain_bytes {
            true => lz4_flex::block::decompress(&stored, self.plain_bytes)
                .map_err(|error| failed(error.to_string()))?,
            false => stored,
        };
        // SAFETY: these are the bytes that were written. Only their owner can open the file, and the
        // checksum that they match never left memory.
        unsafe { wire::decode(plain, &self.schema, self.rows) }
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
