//! Penstock: an analytical SQL database that runs on any vendor's GPU, and on the CPU where
//! there is none.
//!
//! Open a [`Database`], take a [`Connection`] for each thread of work, and read each statement's
//! [`Rows`] as Arrow batches.
//!
//! ```
//! use penstock::{Database, Settings};
//!
//! let database = Database::temporary(Settings::default())?;
//! let mut connection = database.connect();
//! connection.execute("CREATE TABLE sales (region TEXT, amount NUMERIC(10,2))")?;
//! connection.execute("INSERT INTO sales VALUES ('north', 10.50), ('north', 4.25)")?;
//!
//! let mut rows = 0;
//! for batch in connection.query("SELECT region, sum(amount) FROM sales GROUP BY region")? {
//!     rows += batch?.num_rows();
//! }
//! assert_eq!(rows, 1);
//! # Ok::<(), penstock::Error>(())
//! ```

mod access;
mod api;
mod borrowed;
mod cpu;
mod error;
mod error_codes;
mod exec;
mod files;
mod gpu;
mod memory;
mod monitor;
mod optimize;
mod plan;
mod profile;
mod settings;
mod sql;
mod table;

pub use api::{
    BatchSource, Canceller, Connection, Database, Description, Login, Rows, TransactionState,
    Watcher,
};
pub use datafusion::{arrow, parquet};
pub use error::{Error, Result};
pub use exec::FileProgress;
pub use exec::text::TextColumn;
pub use files::client::{CopyFormat, CopyInput, CopyTarget};
pub use files::export::csv::{CsvLines, CsvPrinter};
pub use files::export::json::JsonPrinter;
pub use gpu::{AdapterReport, GpuError, GpuFault, GpuStatistics, adapters};
pub use settings::{ServerSettings, Settings};
pub use sql::outline::{Motion, Outline, StatementKind};
pub use sql::parameters::Parameter;
pub use sql::pieces::{Piece, pieces};
pub use sql::script::Script;
pub use sql::secrets::redacted;
pub use sql::{MAX_STATEMENT_BYTES, postgres};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
