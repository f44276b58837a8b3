//! Penstock's storage: encodings, chunk files, statistics, the catalog and commits.
//!
//! Start at [`Store`]. Rows go in as [`ColumnData`], rest in immutable [`Chunk`]s that a
//! [`Snapshot`] lists, and come out as [`EncodedColumn`]s. `docs/storage-format.md` gives the
//! bytes. This crate knows nothing of SQL, Arrow or the GPU.

#[cfg(target_endian = "big")]
compile_error!("pages are little-endian and are read in place");

mod backup;
mod bitmap;
mod catalog;
mod chunk;
mod column;
pub mod encoding;
mod error;
mod filter;
mod folder;
mod format;
pub mod fs;
mod integer;
mod overlay;
mod page;
mod sample;
mod sketch;
mod stats;
mod store;
mod summary;
mod transaction;
mod types;
mod values;

pub use bitmap::Bitmap;
pub use catalog::{Change, DefinitionKind, DefinitionName, Names, Shape, Snapshot, Table};
pub use chunk::{Chunk, Layout, MAX_CHUNK_BYTES, MAX_COLUMN_BYTES};
pub use column::StoredColumn;
pub use encoding::{
    BLOCK_ROWS, Constant, Dictionary, EncodedColumn, Encoding, Entries, Packed, Plain, Preference,
    RunLength,
};
pub use error::{Damage, Error, Misfit};
pub use format::FORMAT_VERSION;
pub use fs::{DiskFs, Fs, FsFile};
pub use integer::Integer;
pub use sketch::Sketch;
pub use stats::{ColumnStats, Prefix};
pub use store::Store;
pub use summary::{ColumnSummary, Summary};
pub use transaction::{TEMPORARY_SCHEMA, Transaction};
pub use types::{ChunkId, ColumnDef, ColumnId, ColumnType, TableId};
pub use values::{ByteStrings, ColumnData, Scalar, Values};
