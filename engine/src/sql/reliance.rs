//! What a bound query rests on, which decides whether its plan can serve again.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use penstock_storage::{Snapshot, Table};

/// Beside this, a plan rests on the statement's text and parameters, the role, the settings, and
/// the snapshot's [`penstock_storage::Names`].
#[derive(Debug)]
pub struct Reliance(Mutex<Option<Vec<Weak<Table>>>>);

impl Default for Reliance {
    fn default() -> Reliance {
        Reliance(Mutex::new(Some(Vec::new())))
    }
}

impl Reliance {
    pub fn on_table(&self, table: &Arc<Table>) {
        self.0.lock().iter_mut().for_each(|tables| tables.push(Arc::downgrade(table)));
    }

    /// The plan holds something that may differ next time: the clock, a file, a catalog's rows.
    pub fn on_the_moment(&self) {
        *self.0.lock() = None;
    }

    /// `None` if the plan serves only once.
    pub fn tables(&self) -> Option<Vec<Weak<Table>>> {
        self.0.lock().clone()
    }
}

/// Any change to a table makes a new one.
pub fn is_unchanged(table: &Weak<Table>, snapshot: &Snapshot) -> bool {
    let now = |then: &Arc<Table>| {
        snapshot.table(&then.schema, &then.name).is_some_and(|now| Arc::ptr_eq(now, then))
    };
    table.upgrade().as_ref().is_some_and(now)
}
