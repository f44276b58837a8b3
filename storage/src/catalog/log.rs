//! The catalog's file: a header, two marks, a checkpoint, and the records appended since.
//!
//! A bad last record may be a write that a crash tore, or a commit that the disk has since
//! damaged. The *marks* tell them apart: each is a length that the file had when it was synced.
//! A bad record below the higher mark is damage; at or past it, a torn tail. They are written in
//! turn, after a sync and before the next, so they cost no sync and at most one can be torn.
//!
//! Invariant: a record is appended only where every record before it is known to be durable, and
//! both marks to be whole.

use std::io;
use std::sync::Arc;

use super::record::{Catalog, Record};
use crate::folder::Folder;
use crate::format::{self, FileKind, HEADER_BYTES};
use crate::{Damage, Error, FsFile};

/// A `u64` and a checksum: a whole mark, or the start of a record.
const FRAME_BYTES: usize = 12;
const RECORDS_START: usize = HEADER_BYTES + 2 * FRAME_BYTES;
/// A log shorter than this replays in about a millisecond, and is not worth rewriting.
const MIN_CHECKPOINT_BYTES: u64 = 256 << 10;

pub(crate) struct Log {
    folder: Arc<Folder>,
    /// `None` after a failure that leaves unknown what the disk holds. The next append then
    /// starts by replacing the file.
    tail: Option<Tail>,
    /// Twice the last checkpoint, so that rewriting costs a constant for each byte appended.
    checkpoint_at_bytes: u64,
}

struct Tail {
    file: Box<dyn FsFile>,
    size_bytes: u64,
    next_mark: usize,
}

impl Log {
    pub fn create(folder: &Arc<Folder>, catalog: &Catalog) -> Result<Self, Error> {
        let mut log = Self { folder: folder.clone(), tail: None, checkpoint_at_bytes: 0 };
        log.tail = Some(log.rewrite(catalog)?);
        Ok(log)
    }

    /// Replays the log and drops a torn tail. A damaged file is left exactly as it was.
    pub fn recover(folder: &Arc<Folder>) -> Result<(Self, Catalog), Error> {
        let path = &folder.catalog_path();
        let mut file = folder.fs.open_to_update(path).map_err(Error::io("open", path))?;
        let bytes = file
            .size_bytes()
            .and_then(|size| file.read_at(0, size as usize))
            .map_err(Error::io("read", path))?;
        FileKind::Catalog.check_header(&bytes, path)?;
        let damaged = |offset: usize, damage| Error::damaged(path, offset as u64, damage);

        let marks = [0, 1].map(|mark| read_mark(&bytes, mark));
        let synced_bytes = marks[0].max(marks[1]);
        let synced_bytes = synced_bytes.ok_or_else(|| damaged(HEADER_BYTES, Damage::Checksum))?;
        let mut catalog = Catalog::default();
        let (mut end, mut checkpoint_end) = (RECORDS_START, None);
        while let Some(payload) = read_record(&bytes, end) {
            format::deserialize(payload)
                .and_then(|record| catalog.replay(record, folder))
                .ok_or_else(|| damaged(end, Damage::Malformed("record")))?;
            end += FRAME_BYTES + payload.len();
            checkpoint_end.get_or_insert(end as u64);
        }
        let Some(checkpoint_end) = checkpoint_end.filter(|_| end as u64 >= synced_bytes) else {
            return Err(damaged(end, Damage::LostRecord));
        };

        let mut log = Self {
            folder: folder.clone(),
            tail: None,
            checkpoint_at_bytes: next_checkpoint(checkpoint_end),
        };
        log.tail = Some(if end as u64 > synced_bytes || marks.contains(&None) {
            // A record past the marks may be only in the page cache, and if its sync failed,
            // another would not write it. A torn mark must be mended before the other is risked.
            drop(file);
            log.rewrite(&catalog)?
        } else {
            let next_mark = usize::from(marks[0] > marks[1]);
            let mut tail = Tail { file, size_bytes: synced_bytes, next_mark };
            tail.cut_and_sync().map_err(Error::io("sync", path))?;
            // The last process may have died between renaming a checkpoint and syncing its name.
            folder.sync_catalog_name()?;
            tail
        });
        // Older builds must refuse the file by its version before they meet a tag that they lack.
        if !bytes.starts_with(&FileKind::Catalog.header()) {
            log.tail = None;
        }
        Ok((log, catalog))
    }

    /// Durably adds `record` to the state `before`. After any error but [`Error::CommitInDoubt`],
    /// the record is certain never to be recovered.
    pub fn append(&mut self, record: &Record, before: &Catalog) -> Result<(), Error> {
        let mut tail = match self.tail.take() {
            Some(tail) => tail,
            None => self.rewrite(before)?,
        };
        let bytes = frame_record(record, tail.size_bytes);
        let written = tail.file.write_at(tail.size_bytes, &bytes);
        if let Err(cause) = written.and_then(|()| tail.file.sync()) {
            let path = self.folder.catalog_path();
            // Syncing again would prove nothing: a failed sync may have discarded the pages.
            if tail.cut_and_sync().is_ok() {
                self.tail = Some(tail);
            } else {
                drop(tail);
                self.tail = self.rewrite(before).ok();
            }
            return Err(match self.tail {
                Some(_) => Error::io("write", &path)(cause),
                None => Error::CommitInDoubt { path, cause },
            });
        }
        tail.size_bytes += bytes.len() as u64;
        // The record is durable whatever becomes of its mark.
        self.tail = tail.write_mark().is_ok().then_some(tail);
        Ok(())
    }

    /// A checkpoint that fails loses nothing, as the old file and the new say the same.
    pub fn checkpoint_if_due(&mut self, catalog: &Catalog) {
        let size_bytes = self.tail.as_ref().map_or(0, |tail| tail.size_bytes);
        if size_bytes >= self.checkpoint_at_bytes {
            self.checkpoint_at_bytes = next_checkpoint(size_bytes);
            if let Ok(tail) = self.rewrite(catalog) {
                self.tail = Some(tail);
            }
        }
    }

    /// Replaces the file with a checkpoint of `catalog`.
    fn rewrite(&mut self, catalog: &Catalog) -> Result<Tail, Error> {
        let record = frame_record(&catalog.checkpoint(), RECORDS_START as u64);
        let size_bytes = (RECORDS_START + record.len()) as u64;
        let mark = frame_mark(size_bytes);
        let bytes = [&FileKind::Catalog.header()[..], &mark, &mark, &record].concat();

        let folder = &self.folder;
        let (new_path, path) = (folder.new_catalog_path(), folder.catalog_path());
        // A crash during a rename can leave both names on one file, which must not be emptied.
        match folder.fs.remove(&new_path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
            removed => removed.map_err(Error::io("remove", &new_path))?,
        }
        let file = folder.write_file(&new_path, &bytes).inspect_err(|_| {
            let _ = folder.fs.remove(&new_path);
        })?;
        // From here until the name is synced, a crash could bring back either file.
        self.tail = None;
        folder.fs.rename(&new_path, &path).map_err(Error::io("replace", &path))?;
        folder.sync_catalog_name()?;
        self.checkpoint_at_bytes = next_checkpoint(size_bytes);
        Ok(Tail { file, size_bytes, next_mark: 0 })
    }
}

impl Tail {
    fn cut_and_sync(&mut self) -> io::Result<()> {
        // Even if the size looks right: after a failed sync, the disk's may differ.
        self.file.truncate(self.size_bytes)?;
        self.file.sync()
    }

    fn write_mark(&mut self) -> io::Result<()> {
        let offset = mark_offset(self.next_mark) as u64;
        self.next_mark = 1 - self.next_mark;
        self.file.write_at(offset, &frame_mark(self.size_bytes))
    }
}

fn next_checkpoint(size_bytes: u64) -> u64 {
    MIN_CHECKPOINT_BYTES.max(2 * size_bytes)
}

fn mark_offset(mark: usize) -> usize {
    HEADER_BYTES + mark * FRAME_BYTES
}

fn frame(number: u64, checksum: u32) -> Vec<u8> {
    [&number.to_le_bytes()[..], &checksum.to_le_bytes()].concat()
}

fn frame_mark(size_bytes: u64) -> Vec<u8> {
    frame(size_bytes, crc32fast::hash(&size_bytes.to_le_bytes()))
}

fn read_mark(file: &[u8], mark: usize) -> Option<u64> {
    let bytes = file.get(mark_offset(mark)..)?;
    let size_bytes = u64::from_le_bytes(*bytes.first_chunk()?);
    bytes.starts_with(&frame_mark(size_bytes)).then_some(size_bytes)
}

/// The checksum covers the offset too, so that a record is valid only where it was written.
fn record_start(payload: &[u8], offset: u64) -> Vec<u8> {
    let size_bytes = payload.len() as u64;
    let mut checksum = crc32fast::Hasher::new();
    checksum.update(&offset.to_le_bytes());
    checksum.update(&size_bytes.to_le_bytes());
    checksum.update(payload);
    frame(size_bytes, checksum.finalize())
}

fn frame_record(record: &Record, offset: u64) -> Vec<u8> {
    let mut bytes = format::serialize(record, vec![0; FRAME_BYTES]);
    let (start, payload) = bytes.split_at_mut(FRAME_BYTES);
    start.copy_from_slice(&record_start(payload, offset));
    bytes
}

fn read_record(file: &[u8], offset: usize) -> Option<&[u8]> {
    let (start, rest) = file.get(offset..)?.split_at_checked(FRAME_BYTES)?;
    let size_bytes = u64::from_le_bytes(*start.first_chunk()?);
    let payload = rest.get(..size_bytes.try_into().ok()?)?;
    (size_bytes > 0 && start == record_start(payload, offset as u64)).then_some(payload)
}
