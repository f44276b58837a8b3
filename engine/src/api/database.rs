//! An open database, and what its connections share.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::Duration;

use hashbrown::{HashMap, HashSet};
use parking_lot::{Mutex, RwLock};
use penstock_storage::{ChunkId, ColumnId, Store, Table, TableId};
use tempfile::TempDir;
use tokio::sync::watch;

use super::devices::Devices;
use super::queue::Queue;
use super::reuse::Plans;
use super::session::Session;
use super::upkeep::Upkeep;
use super::{Connection, configure};
use crate::access::SUPERUSER;
use crate::memory::{self, Budget};
use crate::monitor::Monitor;
use crate::monitor::log::{Event, Log, Origin};
use crate::table::TableCache;
use crate::{Error, Result, Settings};

/// Statement ids are made durable this many at a time.
const RESERVED_IDS: u64 = 1000;

const TEMPORARY_PREFIX: &str = "penstock-temporary-";

/// A database, open in this process. Clones share it, and it closes when the last clone,
/// connection and result are dropped. No other process can open its folder meanwhile.
#[derive(Clone)]
pub struct Database {
    pub(super) open: Arc<Open>,
}

/// What callers hold. Background work holds only [`Shared`], and is stopped when this is dropped.
pub(super) struct Open {
    pub shared: Arc<Shared>,
    /// Each hangs up when a planner that no one waited for has let go of the database.
    stragglers: Mutex<Vec<Receiver<()>>>,
}

impl Open {
    pub fn leave_behind(&self, planner: Receiver<()>) {
        let mut stragglers = self.stragglers.lock();
        stragglers.retain(|it| it.try_recv() != Err(TryRecvError::Disconnected));
        stragglers.push(planner);
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.stragglers.get_mut().iter().for_each(|planner| _ = planner.recv());
        self.shared.upkeep.close();
        let log = &self.shared.monitor.log;
        if log.endpoint().is_some() {
            log.write(&Origin::default(), &[(Event::SERVER_STOP, "Server shutdown")]);
        }
    }
}

pub(super) struct Shared {
    /// Those that it was opened with, and those after ALTER SYSTEM and SET GLOBAL.
    pub given_settings: Settings,
    pub current_settings: RwLock<Settings>,
    pub tables: Arc<TableCache>,
    pub budget: Arc<Budget>,
    pub monitor: Arc<Monitor>,
    pub queue: Arc<Queue>,
    pub plans: Plans,
    /// The time that SHUTDOWN_SERVER gives, once it has been called.
    pub shutdown: watch::Sender<Option<(Duration, u32)>>,
    pub devices: Devices,
    pub upkeep: Upkeep,
    /// Held from a commit's last check of keys until it is durable.
    pub commits: tokio::sync::Mutex<()>,
    /// How many values each identity column has handed out, committed or not.
    pub identities: Mutex<HashMap<(TableId, ColumnId), Arc<AtomicU64>>>,
    statement_ids: Mutex<Range<u64>>,
    /// Last, so that the folder goes after all that has it open.
    temporary: Option<TempDir>,
}

impl Database {
    /// Opens the database in `folder`, creating both if they are missing.
    pub fn open(folder: impl AsRef<Path>, settings: Settings) -> Result<Database> {
        Database::open_in(folder.as_ref(), settings, None)
    }

    /// Opens the database in `folder`, and fails if there is none.
    pub fn open_existing(folder: impl AsRef<Path>, settings: Settings) -> Result<Database> {
        if !Store::exists(folder.as_ref()) {
            let message = "there is no Penstock database in it".to_owned();
            return Err(Error::File { path: folder.as_ref().to_owned(), message });
        }
        Database::open(folder, settings)
    }

    /// Copies the newest commit to a new or empty folder, checking every chunk on the way. The copy
    /// opens as any database does. Statements may run and commit meanwhile.
    pub fn back_up(&self, folder: impl AsRef<Path>) -> Result<()> {
        Ok(self.open.shared.tables.store().back_up(folder.as_ref(), &|| true)?)
    }

    /// A new database that is deleted when it closes or, if its process is killed, by a later one.
    pub fn temporary(settings: Settings) -> Result<Database> {
        remove_abandoned();
        let folder = TempDir::with_prefix(TEMPORARY_PREFIX).map_err(|error| Error::File {
            path: std::env::temp_dir(),
            message: error.to_string(),
        })?;
        Database::open_in(&folder.path().join("db"), settings, Some(folder))
    }

    fn open_in(folder: &Path, given: Settings, temporary: Option<TempDir>) -> Result<Database> {
        let store = Arc::new(Store::open(folder)?);
        let settings = configure::with_stored(given.clone(), &store.snapshot());
        let (log, queue) = (
            Arc::new(Log::new(store.logs_folder(), settings.log.clone())),
            Arc::<Queue>::default(),
        );
        queue.set_limit(settings.max_statements);
        let kernel_cache = temporary.is_none().then(|| store.folder().join("kernels"));
        for folder in [&store.temp_folder()].into_iter().chain(&settings.temp_path) {
            memory::remove_abandoned(folder);
        }
        let memory_bytes = settings.host_memory_bytes();
        let tables = Arc::new(TableCache::new(store, memory_bytes));
        let shared = Shared {
            budget: Budget::new(memory_bytes, tables.clone()),
            tables,
            given_settings: given,
            current_settings: settings.into(),
            monitor: Arc::new(Monitor::new(log.clone())),
            queue,
            plans: Plans::default(),
            shutdown: watch::Sender::new(None),
            devices: Devices::new(kernel_cache, log),
            upkeep: Upkeep::default(),
            commits: Default::default(),
            identities: Mutex::default(),
            statement_ids: Mutex::new(0..0),
            temporary,
        };
        Ok(Database {
            open: Arc::new(Open { shared: Arc::new(shared), stragglers: Mutex::default() }),
        })
    }

    /// A new connection of the superuser `penstock`.
    pub fn connect(&self) -> Connection {
        Connection::new(self.open.clone(), SUPERUSER, None, Session::default())
    }

    /// What new connections start with: the settings that it was opened with, after `ALTER SYSTEM`
    /// and `SET GLOBAL`.
    pub fn settings(&self) -> Settings {
        self.shared().settings()
    }

    pub(super) fn shared(&self) -> &Shared {
        &self.open.shared
    }
}

/// Deletes the temporary databases of processes that were killed. One in use cannot be opened.
fn remove_abandoned() {
    for entry in std::env::temp_dir().read_dir().into_iter().flatten().flatten() {
        if !entry.file_name().to_string_lossy().starts_with(TEMPORARY_PREFIX) {
            continue;
        }
        // A new one may not have taken its lock yet.
        let age = entry
            .metadata()
            .ok()
            .filter(|found| found.is_dir())
            .and_then(|found| found.modified().ok()?.elapsed().ok());
        let database = entry.path().join("db");
        let is_folder = database.symlink_metadata().is_ok_and(|found| found.is_dir());
        if is_folder && age.is_some_and(|age| age.as_secs() >= 60) && Store::open(&database).is_ok()
        {
            std::fs::remove_dir_all(entry.path()).ok();
        }
    }
}

impl Shared {
    pub fn is_temporary(&self) -> bool {
        self.temporary.is_some()
    }

    /// Frees what is kept for a table that was dropped.
    pub fn forget(&self, table: &Table) {
        self.identities.lock().retain(|(owner, _), _| *owner != table.id);
        self.forget_chunks(table, &table.chunks().map(|chunk| chunk.id).collect());
    }

    /// The same for what `old` had and `new` has not.
    pub fn forget_replaced(&self, old: &Table, new: &Table) {
        let mut gone: HashSet<ChunkId> = old.chunks().map(|chunk| chunk.id).collect();
        new.chunks().for_each(|chunk| _ = gone.remove(&chunk.id));
        if !gone.is_empty() || old.is_temporary() {
            self.forget_chunks(old, &gone);
        }
    }

    fn forget_chunks(&self, table: &Table, chunks: &HashSet<ChunkId>) {
        self.tables.forget(table.id, chunks);
        self.devices.forget(table.id, chunks);
    }

    pub fn next_statement_id(&self) -> Result<u64> {
        let mut ids = self.statement_ids.lock();
        if ids.is_empty() {
            *ids = self.tables.store().reserve_statement_ids(RESERVED_IDS)?;
        }
        ids.next().ok_or_else(|| Error::internal("no statement id was reserved"))
    }
}
