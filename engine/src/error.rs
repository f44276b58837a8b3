//! Everything that can go wrong with a statement.

use std::path::PathBuf;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::error::ArrowError;
use datafusion::error::DataFusionError;

use crate::borrowed::messages::{name_error, reworded};
use crate::gpu::GpuError;
use crate::plan::types;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a statement failed. A failed statement leaves the database as it was.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("syntax error: {message}")]
    Syntax { message: String },
    /// The statement parses but has no meaning: an unknown function, types that do not fit.
    #[error("{message}")]
    Invalid { message: String },
    #[error("{what} is not supported")]
    Unsupported { what: String },
    #[error(
        "column \"{name}\" does not exist{}",
        similar.as_ref().map(|similar| format!("; there is \"{similar}\", which needs its quotes")).unwrap_or_default()
    )]
    UnknownColumn { name: String, similar: Option<String> },
    #[error("table \"{name}\" does not exist")]
    UnknownTable { name: String },
    #[error("overflow: a value is out of range for {type_name}")]
    Overflow { type_name: String },
    #[error("division by zero")]
    DivisionByZero,
    /// A value that a function or a cast cannot take.
    #[error("{message}")]
    BadValue { message: String },
    #[error("a value of {chars} characters is too long for TEXT({max_chars})")]
    TextTooLong { chars: usize, max_chars: u32 },
    #[error("column \"{column}\" of table \"{table}\" is NOT NULL, and a value for it is NULL")]
    NullNotAllowed { table: String, column: String },
    #[error(
        "duplicate key: ({columns}) = ({values}) would be twice in table \"{table}\", against its unique key \"{key}\""
    )]
    DuplicateKey { table: String, key: String, columns: String, values: String },
    #[error("a statement of this transaction has failed, so nothing more runs until ROLLBACK")]
    TransactionFailed,
    #[error("the transaction was rolled back, since one of its statements had failed")]
    RolledBack,
    #[error("the transaction is READ ONLY")]
    ReadOnly,
    /// The statement needs a transaction and has none, or the other way round.
    #[error("{message}")]
    TransactionState { message: String, is_open: bool },
    #[error("savepoint \"{name}\" does not exist")]
    UnknownSavepoint { name: String },
    #[error("the table cannot be rewritten while other transactions are open; try again later")]
    UpkeepMustWait,
    #[error("{} damaged:\n{}", if reports.len() == 1 { "a chunk is" } else { "chunks are" }, reports.join("\n"))]
    Damaged { reports: Vec<String> },
    #[error("no file matches '{pattern}'")]
    NoFiles { pattern: String },
    #[error("cannot read {}: {message}", path.display())]
    File { path: PathBuf, message: String },
    #[error("cannot write {}: {message}", path.display())]
    FileWrite { path: PathBuf, message: String },
    #[error(
        "more than {most} rows are bad, which is all that ERROR_COUNT allows; the last: {last}"
    )]
    TooManyBadRows { most: u64, last: Box<Error> },
    /// The start or the footer of a file was no guide to the rest, and some rows had been returned by then.
    #[error(
        "{cause}; the plan went by the start or the footer of the files, so set SAMPLE_SIZE = -1 to rely on neither"
    )]
    PastSample { cause: Box<Error> },
    #[error("there is no setting \"{name}\"; SHOW ALL lists them")]
    UnknownSetting { name: String },
    #[error("{name} cannot be '{value}': it takes {expected}")]
    BadSetting { name: &'static str, value: String, expected: &'static str },
    #[error("{what} is past the limit of {limit}")]
    PastLimit { what: &'static str, limit: usize },
    #[error(
        "the spool files in {} would pass maxSpoolGB ({:.3}); raise it, or spoolMemoryGB",
        folder.display(),
        *limit_bytes as f64 / f64::from(1 << 30)
    )]
    SpoolLimit { folder: PathBuf, limit_bytes: u64 },
    #[error(
        "cannot spool to {}: {message}; free some space, or point tempPath at another folder",
        folder.display()
    )]
    SpoolWrite { folder: PathBuf, message: String },
    #[error("cannot read the spool file {}: {message}", path.display())]
    SpoolRead { path: PathBuf, message: String },
    #[error("the statement was cancelled")]
    Cancelled,
    #[error("the statement was stopped by role \"{role}\", with STOP_STATEMENT")]
    Stopped { role: String },
    #[error("the connection was ended by role \"{role}\", with pg_terminate_backend")]
    Terminated { role: String },
    #[error("the statement was cancelled, since it had reached {setting}")]
    TimedOut { setting: &'static str },
    #[error("the statement waited for another past statementLockTimeout or lock_timeout")]
    LockTimeout,
    #[error("the statement was cancelled, since the server is shutting down")]
    ShuttingDown,
    #[error("permission denied: role \"{role}\" {lack}")]
    Denied { role: String, lack: String },
    #[error(transparent)]
    Storage(Arc<penstock_storage::Error>),
    #[error(transparent)]
    Gpu(#[from] GpuError),
    /// A fault in Penstock itself.
    #[error("internal error: {message}")]
    Internal { message: String },
}

impl Error {
    pub(crate) fn unsupported(what: impl Into<String>) -> Error {
        Error::Unsupported { what: what.into() }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Error {
        Error::Invalid { message: message.into() }
    }

    pub(crate) fn internal(message: impl Into<String>) -> Error {
        Error::Internal { message: message.into() }
    }

    pub(crate) fn overflow(data_type: &DataType) -> Error {
        Error::Overflow { type_name: types::name(data_type) }
    }
}

impl From<penstock_storage::Error> for Error {
    fn from(error: penstock_storage::Error) -> Error {
        Error::Storage(Arc::new(error))
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Error {
        if error.is_cancelled() { Error::Cancelled } else { Error::internal(error.to_string()) }
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Error {
        from_arrow(&error)
    }
}

fn from_arrow(error: &ArrowError) -> Error {
    let message = match error {
        ArrowError::DivideByZero => return Error::DivisionByZero,
        ArrowError::CastError(message)
        | ArrowError::ParseError(message)
        | ArrowError::ComputeError(message)
        | ArrowError::InvalidArgumentError(message) => message.clone(),
        other => other.to_string(),
    };
    Error::BadValue { message }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Error {
        match error.find_root() {
            DataFusionError::External(inner) => match inner.downcast_ref::<Error>() {
                Some(ours) => ours.clone(),
                None => Error::BadValue { message: inner.to_string() },
            },
            DataFusionError::ArrowError(inner, _) => from_arrow(inner),
            DataFusionError::SQL(inner, _) => Error::Syntax { message: inner.to_string() },
            DataFusionError::Plan(message) => Error::invalid(reworded(message)),
            DataFusionError::SchemaError(inner, _) => name_error(inner),
            DataFusionError::NotImplemented(what) => {
                Error::unsupported(format!("a part of the query ({})", reworded(what)))
            }
            DataFusionError::Execution(message) => Error::BadValue { message: message.clone() },
            DataFusionError::Internal(message) => Error::internal(reworded(message)),
            other => Error::BadValue { message: other.message().into_owned() },
        }
    }
}

/// Carries our errors whole through DataFusion's planner and operators.
impl From<Error> for DataFusionError {
    fn from(error: Error) -> DataFusionError {
        DataFusionError::External(Box::new(error))
    }
}
