//! An open database, and what its connections share.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use penstock_storage::Store;
use tempfile::TempDir;

use super::Connection;
use super::devices::Devices;
use crate::monitor::History;
use crate::table::TableCache;
use crate::{Error, Result, Settings};

/// Statement ids are made durable this many at a time.
const RESERVED_IDS: u64 = 1000;

/// A database, open in this process. Clones share it, and it closes when the last clone,
/// connection and result are dropped. No other process can open its folder meanwhile.
#[derive(Clone)]
pub struct Database {
    shared: Arc<Shared>,
}

pub(super) struct Shared {
    pub settings: Settings,
    pub tables: Arc<TableCache>,
    pub history: History,
    pub devices: Devices,
    statement_ids: Mutex<Range<u64>>,
    /// Last, so that the folder goes after all that has it open.
    _temporary: Option<TempDir>,
}

impl Database {
    /// Opens the database in `folder`, creating both if they are missing.
    pub fn open(folder: impl AsRef<Path>, settings: Settings) -> Result<Database> {
        Database::open_in(folder.as_ref(), settings, None)
    }

    /// A new database that is deleted when it closes.
    pub fn temporary(settings: Settings) -> Result<Database> {
        let folder = TempDir::with_prefix("penstock-")
            .map_err(|error| Error::File { path: std::env::temp_dir(), message: error.to_string() })?;
        Database::open_in(&folder.path().join("db"), settings, Some(folder))
    }

    fn open_in(folder: &Path, settings: Settings, temporary: Option<TempDir>) -> Result<Database> {
        let store = Arc::new(Store::open(folder)?);
        let kernel_cache = temporary.is_none().then(|| store.folder().join("kernels"));
        let shared = Shared {
            tables: Arc::new(TableCache::new(store, settings.host_memory_bytes())),
            settings,
            history: History::default(),
            devices: Devices::new(kernel_cache),
            statement_ids: Mutex::new(0..0),
            _temporary: temporary,
        };
        Ok(Database { shared: Arc::new(shared) })
    }

    /// A new connection, with the settings that the database was opened with.
    pub fn connect(&self) -> Connection {
        Connection::new(self.shared.clone())
    }
}

impl Shared {
    pub fn next_statement_id(&self) -> Result<u64> {
        let mut ids = self.statement_ids.lock();
        if ids.is_empty() {
            *ids = self.tables.store().reserve_statement_ids(RESERVED_IDS)?;
        }
        ids.next().ok_or_else(|| Error::internal("no statement id was reserved"))
    }
}
