//! Exports to S3, as multipart uploads: nothing shows until one is completed.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::Arc;

use object_store::path::Path as Key;
use object_store::{MultipartUpload, ObjectStoreExt};
use parking_lot::Mutex;
use tokio::task::JoinHandle;

use super::{Bucket, REQUESTS_AT_ONCE, client, key};
use crate::files::location::{self, DraftFile, part_name};

/// An upload has at most 10,000 pieces, so each thousand is larger than the last by this much.
const PIECE_BYTES: usize = 8 << 20;

type Upload = Arc<Mutex<Option<Box<dyn MultipartUpload>>>>;

pub struct Draft {
    bucket: Arc<Bucket>,
    target: Key,
    part_ending: Option<String>,
    uploads: Vec<(Key, Upload)>,
}

impl Draft {
    pub fn new(
        bucket: &Arc<Bucket>,
        location: &str,
        part_ending: Option<String>,
    ) -> io::Result<Draft> {
        let path = bucket.within(location);
        if part_ending.is_none() && (path.is_empty() || path.ends_with('/')) {
            return Err(location::is_a_folder());
        }
        // S3 cannot swap a folder, and a reader would meet old parts among the new.
        if part_ending.is_some() && bucket.list(path)?.iter().any(|object| object.size > 0) {
            return Err(io::Error::other("it holds files already; name a new folder"));
        }
        Ok(Draft { bucket: bucket.clone(), target: key(path)?, part_ending, uploads: Vec::new() })
    }
}

impl location::Draft for Draft {
    fn file(&mut self) -> io::Result<Box<dyn DraftFile>> {
        let key = match &self.part_ending {
            Some(ending) => self.target.clone().join(part_name(self.uploads.len(), ending)),
            None => self.target.clone(),
        };
        let own = key.clone();
        let upload = self.bucket.request(|store| async move { store.put_multipart(&own).await })?;
        let upload = Arc::new(Mutex::new(Some(upload)));
        self.uploads.push((key, upload.clone()));
        let bucket = self.bucket.clone();
        Ok(Box::new(Growing {
            bucket,
            upload,
            held: Vec::new(),
            pieces: 0,
            sending: VecDeque::new(),
        }))
    }

    fn publish(self: Box<Self>) -> io::Result<()> {
        let uploads = self.uploads.iter();
        let uploads =
            uploads.filter_map(|(key, upload)| Some((key.clone(), upload.lock().take()?)));
        let mut uploads: Vec<_> = uploads.collect();
        self.bucket.request(|store| async move {
            for failed in 0..uploads.len() {
                let Err(error) = uploads[failed].1.complete().await else { continue };
                for (index, (key, upload)) in uploads.iter_mut().enumerate() {
                    _ = if index < failed { store.delete(key).await } else { upload.abort().await };
                }
                return Err(error);
            }
            Ok(())
        })
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let open: Vec<_> = self.uploads.iter().filter_map(|(_, own)| own.lock().take()).collect();
        let abort = |mut upload: Box<dyn MultipartUpload>| async move { upload.abort().await };
        // The error that ended the export is the one to report.
        _ = client::wait(futures::future::join_all(open.into_iter().map(abort)));
    }
}

struct Growing {
    bucket: Arc<Bucket>,
    upload: Upload,
    held: Vec<u8>,
    pieces: usize,
    sending: VecDeque<JoinHandle<object_store::Result<()>>>,
}

impl Growing {
    /// Sends what is held, and waits until no more than `in_flight` pieces are on their way.
    fn send(&mut self, in_flight: usize) -> io::Result<()> {
        if !self.held.is_empty() || self.pieces == 0 {
            let piece = std::mem::take(&mut self.held).into();
            let sent = self.upload.lock().as_mut().map(|upload| upload.put_part(piece));
            let sent = sent.ok_or_else(|| io::Error::other("the upload was given up"))?;
            self.sending.push_back(client::runtime()?.spawn(sent));
            self.pieces += 1;
        }
        while self.sending.len() > in_flight
            && let Some(oldest) = self.sending.pop_front()
        {
            let sent = client::wait(oldest)?.map_err(io::Error::other)?;
            sent.map_err(|error| self.bucket.explained(&error))?;
        }
        Ok(())
    }
}

impl Write for Growing {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece_bytes = PIECE_BYTES * (1 + self.pieces / 1000);
        let taken = bytes.len().min(piece_bytes - self.held.len());
        self.held.extend_from_slice(&bytes[..taken]);
        if self.held.len() == piece_bytes {
            self.send(REQUESTS_AT_ONCE)?;
        }
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl DraftFile for Growing {
    fn finish(mut self: Box<Self>) -> io::Result<()> {
        self.send(0)
    }
}

/// A piece that arrived after its upload was given up would stay in the bucket, unseen.
impl Drop for Growing {
    fn drop(&mut self) {
        _ = client::wait(futures::future::join_all(std::mem::take(&mut self.sending)));
    }
}
