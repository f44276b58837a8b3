//! Objects in S3, or in a store that speaks its protocol.

mod client;
mod upload;

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::aws::AmazonS3;
use object_store::path::Path as Key;
use object_store::{GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt};

pub use self::upload::Draft;
use super::pattern::{self, Part};
use crate::plan::files::{FileEntry, S3Access};
use crate::{Error, Result};

/// A file is streamed in requests of this size, so that one which fails is cheap to repeat.
const REQUEST_BYTES: u64 = 4 << 20;
const REQUESTS_AT_ONCE: usize = 4;

pub struct Bucket {
    store: AmazonS3,
    /// As in `s3://name/`.
    root: String,
    access: S3Access,
}

impl Bucket {
    pub fn of(location: &str, given: &S3Access) -> Result<Bucket> {
        let (scheme, rest) = location.split_once("://").unwrap_or_default();
        let name = rest.split('/').next().unwrap_or_default();
        let access = client::resolved(given, |name| std::env::var(name).ok());
        let store = client::connect(name, &access).map_err(Error::invalid)?;
        Ok(Bucket { store, root: format!("{scheme}://{name}/"), access })
    }

    fn within<'a>(&self, location: &'a str) -> &'a str {
        location.get(self.root.len()..).unwrap_or_default()
    }

    fn request<T: Send + 'static, F>(&self, make: impl FnOnce(AmazonS3) -> F) -> io::Result<T>
    where
        F: Future<Output = object_store::Result<T>> + Send + 'static,
    {
        client::wait(make(self.store.clone()))?.map_err(|error| self.explained(&error))
    }

    fn explained(&self, error: &object_store::Error) -> io::Error {
        client::explained(error, &self.access)
    }

    fn list(&self, folder: &str) -> io::Result<Vec<ObjectMeta>> {
        let folder = key(folder)?;
        self.request(|store| store.list(Some(&folder)).try_collect())
    }

    pub fn locate(&self, location: &str) -> io::Result<Vec<FileEntry>> {
        let path = self.within(location);
        let mut listed = self.matching(path);
        // Many keys may read an object and not list its bucket.
        let is_open = match &listed {
            Ok(found) => found.is_empty(),
            Err(error) => error.kind() == io::ErrorKind::PermissionDenied,
        };
        if is_open && !path.is_empty() && !path.ends_with('/') && !path.contains('*') {
            let (store, key) = (self.store.clone(), key(path)?);
            match client::wait(async move { store.head(&key).await })? {
                Ok(object) => listed = Ok(vec![object]),
                Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => listed = listed.and(Err(self.explained(&error))),
            }
        }
        let entry = |object: ObjectMeta| FileEntry {
            path: format!("{}{}", self.root, object.location),
            size_bytes: object.size,
        };
        Ok(listed?.into_iter().map(entry).collect())
    }

    /// The objects that `path` stands for as a folder or as a glob.
    fn matching(&self, path: &str) -> io::Result<Vec<ObjectMeta>> {
        let parts = pattern::parts(path, |own| own == '/');
        let fixed = parts.iter().take_while(|part| !pattern::has_wildcards(part.text())).count();

        let folder: Vec<&str> = parts[..fixed].iter().map(Part::text).collect();
        let objects = self.list(&folder.join("/"))?;
        // Consoles mark a folder with an empty object of its name.
        let folders: hashbrown::HashSet<&str> = objects
            .iter()
            .map(|object| object.location.as_ref())
            .flat_map(|path| path.match_indices('/').map(|(at, _)| &path[..at]))
            .collect();
        let as_folder = if path.is_empty() { String::new() } else { format!("{path}/") };
        let is_wanted = |object: &&ObjectMeta| {
            let path = object.location.as_ref();
            let is_mark =
                object.size == 0 && (folders.contains(path) || path.ends_with("$folder$"));
            let is_below = path
                .strip_prefix(&as_folder)
                .is_some_and(|rest| !rest.split('/').any(pattern::is_hidden));
            !is_mark && (is_below || pattern::matches(&parts, &path.split('/').collect::<Vec<_>>()))
        };
        Ok(objects.iter().filter(is_wanted).cloned().collect())
    }

    /// The bytes of `ranges` in their order, all from one version of the object.
    fn fetch(
        self: &Arc<Self>,
        file: &FileEntry,
        ranges: Vec<Range<u64>>,
    ) -> io::Result<BoxStream<'static, io::Result<Bytes>>> {
        let (bucket, key, size) = (self.clone(), key(self.within(&file.path))?, file.size_bytes);
        let runtime = client::runtime()?;
        let request = move |range: Range<u64>| {
            let (bucket, key) = (bucket.clone(), key.clone());
            let task = runtime.spawn(async move {
                let options =
                    GetOptions { range: Some(range.clone().into()), ..Default::default() };
                let answer = bucket.store.get_opts(&key, options).await;
                let answer = answer.map_err(|error| bucket.explained(&error))?;
                let (tag, has_size) = (answer.meta.e_tag.clone(), answer.meta.size == size);
                let bytes = answer.bytes().await.map_err(|error| bucket.explained(&error))?;
                let is_whole = has_size && bytes.len() as u64 == range.end - range.start;
                if is_whole { Ok((tag, bytes)) } else { Err(super::changed()) }
            });
            async move { task.await.map_err(io::Error::other)? }
        };
        let mut first_tag = None;
        let of_one_version = move |answer: io::Result<(Option<String>, Bytes)>| {
            let (tag, bytes) = answer?;
            let is_same = *first_tag.get_or_insert_with(|| tag.clone()) == tag;
            if is_same { Ok(bytes) } else { Err(super::changed()) }
        };
        Ok(stream::iter(ranges).map(request).buffered(REQUESTS_AT_ONCE).map(of_one_version).boxed())
    }

    pub fn open(self: &Arc<Self>, file: &FileEntry) -> io::Result<impl Read + Send + use<>> {
        let size = file.size_bytes;
        let starts = (0..size).step_by(REQUEST_BYTES as usize);
        let ranges = starts.map(|start| start..size.min(start + REQUEST_BYTES)).collect();
        Ok(Download { rest: self.fetch(file, ranges)?, held: Bytes::new() })
    }

    pub fn read(
        self: &Arc<Self>,
        file: &FileEntry,
        ranges: &[Range<u64>],
    ) -> io::Result<Vec<Bytes>> {
        client::wait(self.fetch(file, ranges.to_vec())?.try_collect())?
    }

    pub fn delete(&self, file: &FileEntry) -> io::Result<()> {
        let key = key(self.within(&file.path))?;
        self.request(|store| async move { store.delete(&key).await })
    }
}

fn key(path: &str) -> io::Result<Key> {
    Key::parse(path).map_err(|_| {
        io::Error::other("a part of its path is empty, is . or .., or has a control character")
    })
}

struct Download {
    rest: BoxStream<'static, io::Result<Bytes>>,
    held: Bytes,
}

impl Read for Download {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.held.is_empty() {
            let next = tokio::task::block_in_place(|| pollster::block_on(self.rest.try_next()));
            self.held = next?.unwrap_or_default();
        }
        (&mut self.held).reader().read(into)
    }
}
