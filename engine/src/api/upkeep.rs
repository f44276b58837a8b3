//! Runs upkeep, in the background or on demand, and checks and copies the database.
//!
//! A rewrite moves rows, so it commits only while no transaction holds row ids. It gives way, and
//! never makes a user's statement fail.

use std::path::PathBuf;
use std::sync::{Arc, mpsc as blocking};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use datafusion::arrow::datatypes::DataType;
use hashbrown::HashMap;
use parking_lot::{Condvar, Mutex};
use penstock_storage::{Error::Conflict, Snapshot, TableId};
use rayon::prelude::*;
use tokio::sync::{OwnedRwLockReadGuard, RwLock, RwLockWriteGuard};

use super::analyze;
use super::database::Shared;
use super::job::Job;
use super::run::{STACK_BYTES, runtime};
use crate::exec::Cancellation;
use crate::monitor::Activity;
use crate::monitor::log::{Event, Origin};
use crate::plan::{Plan, Value};
use crate::table::{Chore, Options, upkeep};
use crate::{Error, Result, Settings};

/// Commits that come this close together get one round of upkeep.
const PAUSE: Duration = Duration::from_millis(250);
/// How long a finished rewrite waits for transactions to end.
const PATIENCE: Duration = Duration::from_secs(10);
/// A database that is closing still does a rewrite of this many rows, so that tables which only
/// short-lived processes write to are kept up too.
const PARTING_ROWS: u64 = 1 << 18;

#[derive(Default)]
pub(super) struct Upkeep {
    /// Transactions share it, and a rewrite commits only while it has it alone.
    rows: Arc<RwLock<()>>,
    queue: Mutex<Queue>,
    changed: Condvar,
}

#[derive(Default)]
struct Queue {
    /// Each with the settings of the connection that last wrote to it.
    tables: HashMap<TableId, Settings>,
    thread: Option<JoinHandle<()>>,
    is_closing: bool,
    /// The table in hand, and how to stop the work on it.
    running: Option<(TableId, Settings, Cancellation)>,
}

impl Upkeep {
    pub async fn hold(&self) -> OwnedRwLockReadGuard<()> {
        self.rows.clone().read_owned().await
    }

    pub fn request(&self, shared: &Arc<Shared>, table: TableId, settings: &Settings) {
        let mut queue = self.queue.lock();
        if queue.tables.is_empty() {
            self.changed.notify_one();
        }
        queue.tables.insert(table, settings.clone());
        if queue.thread.is_none() && !queue.is_closing {
            let (shared, builder) =
                (shared.clone(), thread::Builder::new().name("penstock-upkeep".into()));
            queue.thread =
                builder.stack_size(STACK_BYTES).spawn(move || shared.upkeep.serve(&shared)).ok();
        }
    }

    /// Returns once the background has let go of the database.
    pub fn close(&self) {
        let mut queue = self.queue.lock();
        queue.is_closing = true;
        if let Some((table, settings, cancellation)) = queue.running.take() {
            cancellation.cancel();
            queue.tables.insert(table, settings);
        }
        let thread = queue.thread.take();
        drop(queue);
        self.changed.notify_one();
        thread.map(JoinHandle::join);
    }

    fn serve(&self, shared: &Arc<Shared>) {
        let mut queue = self.queue.lock();
        while !queue.is_closing || !queue.tables.is_empty() {
            self.changed
                .wait_while(&mut queue, |queue| queue.tables.is_empty() && !queue.is_closing);
            self.changed.wait_while_for(&mut queue, |queue| !queue.is_closing, PAUSE);
            for (table, settings) in std::mem::take(&mut queue.tables) {
                let (cancellation, is_closing) = (Cancellation::default(), queue.is_closing);
                queue.running = Some((table, settings.clone(), cancellation.clone()));
                let done = parking_lot::MutexGuard::unlocked(&mut queue, || {
                    in_background(shared, table, settings.clone(), cancellation, is_closing)
                });
                queue.running = None;
                match done {
                    Err(Error::UpkeepMustWait) if !queue.is_closing => {
                        drop(queue.tables.insert(table, settings))
                    }
                    Ok(()) | Err(Error::Cancelled | Error::UpkeepMustWait) => {}
                    Err(error) => {
                        let message = format!("Upkeep of table {} failed: {error}", table.0);
                        log::warn!("{message}");
                        shared
                            .monitor
                            .log
                            .write(&Origin::default(), &[(Event::FAILED_UPKEEP, &message)]);
                    }
                }
            }
        }
    }
}

fn in_background(
    shared: &Arc<Shared>,
    table: TableId,
    settings: Settings,
    cancellation: Cancellation,
    is_closing: bool,
) -> Result<()> {
    let snapshot = shared.tables.store().snapshot();
    let Some(stored) = snapshot.table_by_id(table) else { return Ok(()) };
    let due =
        upkeep::next_rewrite(stored, &Options::of(stored)?, settings.chunk_rows as u64, Chore::Due);
    let rewrites = !(due.is_empty() || is_closing && upkeep::live_rows(&due) > PARTING_ROWS);
    if !rewrites && !analyze::is_due(stored) || is_closing && shared.is_temporary() {
        return Ok(());
    }
    drop((due, snapshot));
    let (alive, ended) = blocking::channel();
    let mut activity = Activity::new(0, Arc::default(), Default::default());
    activity.cancellation = cancellation;
    let job = Job::new(shared.clone(), settings, Arc::new(activity), alive);
    let done = runtime()?.block_on(async move {
        job.analyze_if_due(table).await?;
        match (rewrites, is_closing) {
            (false, _) => Ok(()),
            (true, true) => job.keep_up_once(table, Chore::Due).await.map(drop),
            (true, false) => job.keep_up(table, Chore::Due).await,
        }
    });
    ended.recv().ok();
    done
}

impl Job {
    /// Commits one rewrite after another, until `chore` calls for no more.
    pub async fn keep_up(&self, table: TableId, chore: Chore) -> Result<()> {
        while self.keep_up_once(table, chore).await? {}
        Ok(())
    }

    /// Returns whether there may be more to do.
    async fn keep_up_once(&self, table: TableId, chore: Chore) -> Result<bool> {
        // A transaction that stays open would make the work a waste.
        drop(self.alone().await?);
        let mut transaction = self.store().begin(&[])?;
        if transaction.view().table_by_id(table).is_none()
            || !self.rewrite_some(table, chore, &mut transaction).await?
        {
            return Ok(false);
        }
        let _alone = self.alone().await?;
        match self.quietly().commit(&transaction).await {
            Err(Error::Storage(error))
                if matches!(*error, Conflict { .. }) && chore == Chore::Due =>
            {
                Err(Error::UpkeepMustWait)
            }
            Err(Error::Storage(error))
                if matches!(
                    *error,
                    Conflict { .. } | penstock_storage::Error::TableGone { .. }
                ) =>
            {
                Ok(true)
            }
            committed => committed.map(|()| true),
        }
    }

    /// Queueing for the lock would make new transactions wait behind old ones.
    async fn alone(&self) -> Result<RwLockWriteGuard<'_, ()>> {
        let deadline = Instant::now() + self.settings.lock_timeout.unwrap_or(PATIENCE);
        loop {
            match self.shared.upkeep.rows.try_write() {
                Ok(alone) => return Ok(alone),
                Err(_) if Instant::now() > deadline => return Err(Error::UpkeepMustWait),
                Err(_) => tokio::time::sleep(Duration::from_millis(2)).await,
            }
            self.activity.cancellation.check()?;
        }
    }

    pub async fn back_up(&self, folder: PathBuf) -> Result<()> {
        let job = self.clone();
        let copy =
            move || job.store().back_up(&folder, &|| job.activity.cancellation.check().is_ok());
        let copied = tokio::task::spawn_blocking(copy).await?;
        self.activity.cancellation.check().and(copied.map_err(Error::from))
    }

    /// Reads every chunk of every database. The error names each damaged file.
    pub async fn check(&self, snapshot: &Arc<Snapshot>) -> Result<Plan> {
        let (job, snapshot) = (self.clone(), snapshot.clone());
        let check = move || {
            let chunks: Vec<_> = snapshot
                .tables()
                .flat_map(|table| table.chunks().map(move |chunk| (table, chunk)))
                .collect();
            let damage = chunks
                .par_iter()
                .filter(|_| job.activity.cancellation.check().is_ok())
                .filter_map(|(table, chunk)| {
                    chunk
                        .check()
                        .err()
                        .map(|error| format!("table {}.{}: {error}", table.schema, table.name))
                });
            let damage: Vec<String> = damage.collect();
            job.activity.cancellation.check()?;
            if !damage.is_empty() {
                return Err(Error::Damaged { reports: damage });
            }
            Ok(check_report([snapshot.tables().len(), chunks.len()]))
        };
        tokio::task::spawn_blocking(check).await?
    }
}

pub(super) fn check_report(counts: [usize; 2]) -> Plan {
    let columns = ["tables_checked", "chunks_checked"].map(|name| (name, &DataType::Int64));
    Plan::of_rows(columns, vec![counts.map(|count| Value::Int(count as i128)).into()])
}
