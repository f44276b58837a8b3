//! Copying a snapshot to a folder of its own, and checking every checksum.

use std::path::Path;
use std::sync::Arc;

use crate::catalog::log::Log;
use crate::catalog::record::Catalog;
use crate::folder::Folder;
use crate::{Error, Fs};

/// Makes `path` a database that holds just `catalog`. Every chunk is checked as it is copied. The
/// catalog comes last, so a copy that was interrupted is refused and never taken for a whole one.
pub(crate) fn copy(
    catalog: &Catalog,
    fs: Arc<dyn Fs>,
    path: &Path,
    is_wanted: &dyn Fn() -> bool,
) -> Result<(), Error> {
    let (folder, has_catalog) = Folder::claim(fs, path).map_err(|error| match error {
        Error::NotADatabase { folder, .. } | Error::Locked { folder } => Error::NotEmpty { folder },
        other => other,
    })?;
    if has_catalog {
        return Err(Error::NotEmpty { folder: path.to_owned() });
    }
    let folder = Arc::new(folder);
    folder.create_subfolders()?;
    let chunks = || catalog.snapshot.tables().flat_map(|table| table.chunks());
    let copied = chunks().try_for_each(|chunk| match chunk.checked_bytes()? {
        _ if !is_wanted() => Err(Error::Interrupted),
        bytes if chunk.has_file() => {
            folder.write_file(&folder.chunk_path(chunk.id), &bytes).map(drop)
        }
        _ => Ok(()),
    });
    if let Err(error) = copied.and_then(|()| folder.sync_chunk_names()) {
        chunks().for_each(|chunk| folder.remove_chunk(chunk.id));
        return Err(error);
    }
    Log::create(&folder, catalog).map(drop)
}
