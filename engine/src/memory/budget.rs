//! Who holds how much of `spoolMemoryGB`.
//!
//! Reservations come first, then parked batches, and the column cache has what is left.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::parked::Slot;
use super::spool::Spool;
use crate::monitor::Counters;
use crate::table::TableCache;
use crate::{Result, Settings};

/// However full memory is, a node may have one part in this many, so that a small table does not
/// send a large one to disk. One that spools has at least the bytes below, and so always gets on.
const SMALL_SHARE: u64 = 32;
const MIN_ROOM_BYTES: u64 = 256 << 10;

/// The host memory of one database.
pub struct Budget {
    limit_bytes: AtomicU64,
    held: Held,
    tables: Arc<TableCache>,
    statements: Mutex<Vec<Weak<Allowance>>>,
    /// In all statements' spool files.
    spooled_bytes: Arc<AtomicU64>,
}

#[derive(Default)]
struct Held {
    reserved_bytes: AtomicU64,
    parked_bytes: AtomicU64,
}

/// One statement's part of the [`Budget`].
pub struct Allowance {
    budget: Arc<Budget>,
    limit_bytes: u64,
    held: Held,
    /// The batches that may still be in memory, oldest first.
    parked: Mutex<VecDeque<Weak<Slot>>>,
    pub(super) spool: Spool,
    /// Never sends. It hangs up when the statement's last task and last spool file are gone.
    _alive: Sender<()>,
}

/// Memory that a node is working in. It is given back when this is dropped.
pub struct Reservation {
    allowance: Arc<Allowance>,
    node: Arc<Counters>,
    size_bytes: u64,
}

impl Held {
    fn total_bytes(&self) -> u64 {
        self.reserved_bytes.load(Relaxed) + self.parked_bytes.load(Relaxed)
    }

    /// What may still be reserved. A quarter is kept for the buffers that spooling itself needs.
    fn spare_bytes(&self, limit_bytes: u64) -> u64 {
        (limit_bytes - limit_bytes / 4).saturating_sub(self.reserved_bytes.load(Relaxed))
    }
}

impl Budget {
    pub fn new(limit_bytes: u64, tables: Arc<TableCache>) -> Arc<Budget> {
        Arc::new(Budget {
            limit_bytes: limit_bytes.into(),
            held: Held::default(),
            tables,
            statements: Mutex::default(),
            spooled_bytes: Arc::default(),
        })
    }

    pub fn set_limit(&self, limit_bytes: u64) {
        self.limit_bytes.store(limit_bytes, Relaxed);
        self.resize_cache();
    }

    pub fn allow(
        self: &Arc<Self>,
        settings: &Settings,
        temp_folder: PathBuf,
        alive: Sender<()>,
    ) -> Arc<Allowance> {
        let allowance = Arc::new(Allowance {
            budget: self.clone(),
            limit_bytes: settings.query_memory_bytes.unwrap_or(u64::MAX),
            held: Held::default(),
            parked: Mutex::default(),
            spool: Spool::new(temp_folder, settings.max_spool_bytes, self.spooled_bytes.clone()),
            _alive: alive,
        });
        let mut statements = self.statements.lock();
        statements.retain(|statement| statement.strong_count() > 0);
        statements.push(Arc::downgrade(&allowance));
        allowance
    }

    fn resize_cache(&self) {
        let limit_bytes = self.limit_bytes.load(Relaxed);
        self.tables.set_budget(limit_bytes.saturating_sub(self.held.total_bytes()));
    }

    fn most_parked(&self) -> Option<Arc<Allowance>> {
        let statements: Vec<_> = self.statements.lock().iter().filter_map(Weak::upgrade).collect();
        statements.into_iter().max_by_key(|statement| statement.held.parked_bytes.load(Relaxed))
    }
}

impl Allowance {
    pub fn reservation(self: &Arc<Self>, node: &Arc<Counters>) -> Reservation {
        Reservation { allowance: self.clone(), node: node.clone(), size_bytes: 0 }
    }

    /// Memory that cannot be done without. Its size comes from [`Self::room_bytes`].
    pub fn reserve(self: &Arc<Self>, size_bytes: u64, node: &Arc<Counters>) -> Result<Reservation> {
        let mut reservation = self.reservation(node);
        reservation.resize(size_bytes)?;
        Ok(reservation)
    }

    /// How much a node that spools should work in, over all its threads. It leaves as much again
    /// to the nodes that its rows go on to.
    pub fn room_bytes(&self) -> u64 {
        (self.spare_bytes() / 2).max(self.most_bytes() / SMALL_SHARE).max(MIN_ROOM_BYTES)
    }

    /// The most that a node which cannot spool should hold, such as a gather of its columns.
    pub fn holding_bytes(&self) -> u64 {
        self.most_bytes() / 4
    }

    /// How many stored chunks of that size one node may be reading or writing. They are not
    /// reserved, since one of them must be had however small the budget is.
    pub fn chunks_at_once(&self, chunk_bytes: u64) -> usize {
        (self.most_bytes() / 4 / chunk_bytes.max(1)).clamp(1, u32::MAX.into()) as usize
    }

    /// The setting that bounds it, and that bound.
    pub fn limit(&self) -> (&'static str, u64) {
        let most_bytes = self.most_bytes();
        (
            if most_bytes == self.limit_bytes { "limitQueryMemoryGB" } else { "spoolMemoryGB" },
            most_bytes,
        )
    }

    fn most_bytes(&self) -> u64 {
        self.limit_bytes.min(self.budget.limit_bytes.load(Relaxed))
    }

    fn spare_bytes(&self) -> u64 {
        let shared_bytes = self.budget.held.spare_bytes(self.budget.limit_bytes.load(Relaxed));
        shared_bytes.min(self.held.spare_bytes(self.limit_bytes))
    }

    fn book(&self, account: fn(&Held) -> &AtomicU64, old_bytes: u64, new_bytes: u64) {
        for held in [&self.held, &self.budget.held] {
            account(held).fetch_add(new_bytes.wrapping_sub(old_bytes), Relaxed);
        }
        self.budget.resize_cache();
    }

    pub(super) fn park(&self, slot: &Arc<Slot>, size_bytes: u64) -> Result<()> {
        self.book(|held| &held.parked_bytes, 0, size_bytes);
        let mut parked = self.parked.lock();
        if parked.len() == parked.capacity() {
            parked.retain(|slot| slot.strong_count() > 0);
            let waiting = parked.len();
            parked.reserve(waiting);
        }
        parked.push_back(Arc::downgrade(slot));
        drop(parked);
        self.make_room()
    }

    pub(super) fn unpark(&self, size_bytes: u64) {
        self.book(|held| &held.parked_bytes, size_bytes, 0);
    }

    /// Spools parked batches until both limits hold, or none is left.
    fn make_room(&self) -> Result<()> {
        while self.held.total_bytes() > self.limit_bytes && self.spool_oldest()? {}
        while self.budget.held.total_bytes() > self.budget.limit_bytes.load(Relaxed) {
            // Another statement's spool may fail for reasons of its own, which are not ours.
            let other = self.budget.most_parked().filter(|other| !std::ptr::eq(&**other, self));
            let is_done = other.is_some_and(|other| other.spool_oldest().unwrap_or(false));
            if !is_done && !self.spool_oldest()? {
                break;
            }
        }
        Ok(())
    }

    /// Returns whether there was one.
    fn spool_oldest(&self) -> Result<bool> {
        let Some(oldest) = self.parked.lock().pop_front() else { return Ok(false) };
        let spooled = oldest.upgrade().map_or(Ok(()), |slot| slot.spool());
        spooled.inspect_err(|_| self.parked.lock().push_front(oldest)).map(|()| true)
    }
}

impl Reservation {
    pub fn size_bytes(&self) -> u64 {
        self.size_bytes
    }

    /// Changes the size unless the budget forbids it, and returns whether it did.
    pub fn try_resize(&mut self, size_bytes: u64) -> Result<bool> {
        let fits = size_bytes <= self.allowance.most_bytes() / SMALL_SHARE
            || size_bytes.saturating_sub(self.size_bytes) <= self.allowance.spare_bytes();
        if fits {
            self.resize(size_bytes)?;
        }
        Ok(fits)
    }

    /// Changes the size whatever the budget says. Others give way as far as they can.
    pub fn resize(&mut self, size_bytes: u64) -> Result<()> {
        let old_bytes = std::mem::replace(&mut self.size_bytes, size_bytes);
        if old_bytes != size_bytes {
            self.node.hold(old_bytes, size_bytes);
            self.allowance.book(|held| &held.reserved_bytes, old_bytes, size_bytes);
        }
        if size_bytes > old_bytes { self.allowance.make_room() } else { Ok(()) }
    }

    pub fn absorb(&mut self, mut other: Reservation) {
        let size_bytes = std::mem::take(&mut other.size_bytes);
        other.node.hold(size_bytes, 0);
        self.node.hold(0, size_bytes);
        self.size_bytes += size_bytes;
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if self.size_bytes > 0 {
            self.node.hold(self.size_bytes, 0);
            self.allowance.book(|held| &held.reserved_bytes, self.size_bytes, 0);
        }
    }
}
