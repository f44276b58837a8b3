//! What can go wrong, and what to do about it.

use std::io;
use std::path::{Path, PathBuf};

use crate::{ChunkId, ColumnId, ColumnType, FORMAT_VERSION, TableId};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {path}: {cause}")]
    Io { action: &'static str, path: PathBuf, cause: io::Error },

    #[error(
        "{folder} is not a Penstock database, and is not empty (it holds {found}); \
         choose a new or empty folder"
    )]
    NotADatabase { folder: PathBuf, found: String },

    #[error(
        "the database in {folder} is locked because another process has it open; \
         stop that process, or connect to it if it is a server"
    )]
    Locked { folder: PathBuf },

    #[error(
        "{path} has storage format version {version}, and this build reads up to version \
         {FORMAT_VERSION}; open it with a newer Penstock"
    )]
    NewerFormat { path: PathBuf, version: u32 },

    #[error(
        "{path} is damaged at or after byte {offset}: {damage}; restore the database from a backup"
    )]
    Damaged { path: PathBuf, offset: u64, damage: Damage },

    #[error(
        "cannot write {path} ({cause}) or take the write back, so this commit may reappear if the \
         database is reopened before another one succeeds; check the disk"
    )]
    CommitInDoubt { path: PathBuf, cause: io::Error },

    #[error("table {schema}.{name} already exists")]
    TableExists { schema: String, name: String },

    #[error("{name} already exists")]
    DefinitionExists { name: crate::DefinitionName },

    #[error("{name} does not exist")]
    NoDefinition { name: crate::DefinitionName },

    #[error("the table (id {}) was dropped or replaced while this statement ran", table.0)]
    TableGone { table: TableId },

    #[error(
        "another transaction has changed the same rows or definition of table \"{name}\"; try again"
    )]
    Conflict { name: String },

    #[error("{name} is not empty: it holds \"{held}\"")]
    SchemaInUse { name: crate::DefinitionName, held: String },

    #[error("{folder} is not empty; choose a new or empty folder")]
    NotEmpty { folder: PathBuf },

    #[error("the work was interrupted")]
    Interrupted,

    #[error("column {column} {misfit}")]
    BadColumn { column: String, misfit: Misfit },

    #[error("chunk {} has no column with id {}", chunk.0, column.0)]
    NoSuchColumn { chunk: ChunkId, column: ColumnId },

    #[error("chunk {} has {rows} rows, so it has no row {row}", chunk.0)]
    NoSuchRow { chunk: ChunkId, row: u32, rows: u32 },

    #[error("a chunk of {expected} columns was given values for {found}")]
    ColumnCount { expected: usize, found: usize },

    #[error("the rows of chunk {} do not fit the columns that {schema}.{name} has now", chunk.0)]
    ChunkMismatch { chunk: ChunkId, schema: String, name: String },

    #[error("chunk {} is already committed, or belongs to another database", chunk.0)]
    ChunkTaken { chunk: ChunkId },

    #[error("cannot reserve {count} more statement ids: they would pass 64 bits")]
    StatementIdsExhausted { count: u64 },
}

/// How stored bytes are wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Damage {
    #[error("it does not start with Penstock's header")]
    Header,
    #[error("it ends too early")]
    Truncated,
    #[error("a checksum does not match")]
    Checksum,
    #[error("a page does not decompress")]
    Compression,
    #[error("a committed record is missing or fails its checksum")]
    LostRecord,
    /// The checksums hold, but the named structure contradicts itself.
    #[error("its {0} is malformed")]
    Malformed(&'static str),
}

/// Why values, or a definition, cannot be stored as a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Misfit {
    #[error("is NOT NULL, and was given a NULL")]
    Null,
    #[error("is {column_type}, which cannot hold the stored integer {value}")]
    OutOfRange { column_type: ColumnType, value: i128 },
    #[error("is {column_type}, and was given values of another kind")]
    Kind { column_type: ColumnType },
    #[error("has {found} rows in a chunk of {expected}")]
    Rows { expected: usize, found: usize },
    #[error("has more rows than one chunk can hold")]
    TooManyRows,
    #[error("has offsets that do not ascend from 0 within its bytes")]
    Offsets,
    #[error("has the name or id of an earlier column")]
    Duplicate,
}

impl Error {
    /// For `map_err`.
    pub(crate) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action, path: path.to_owned(), cause }
    }

    pub(crate) fn damaged(path: &Path, offset: u64, damage: Damage) -> Self {
        Self::Damaged { path: path.to_owned(), offset, damage }
    }
}
