//! What a connection keeps between statements: its settings, its temporary tables, and its transaction.

use std::sync::Arc;

use penstock_storage::{Table, Transaction};
use tokio::sync::OwnedRwLockReadGuard;

use crate::Settings;

pub(super) struct Session {
    pub settings: Settings,
    /// Those that it had before the first SET of its transaction.
    pub settings_to_restore: Option<Settings>,
    /// As of its last commit.
    pub temporary: Vec<Arc<Table>>,
    pub state: State,
}

#[derive(Default)]
pub(super) enum State {
    /// Each statement is a transaction of its own.
    #[default]
    Idle,
    Open(Work),
    /// A statement of the transaction has failed, or is running and has its [`Work`].
    Failed,
}

pub(super) struct Work {
    pub transaction: Transaction,
    pub is_read_only: bool,
    /// Keeps upkeep from moving the rows that the transaction may want to change.
    pub hold: Option<OwnedRwLockReadGuard<()>>,
}
