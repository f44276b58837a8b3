//! One connection and one statement, as others see them.

use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use chrono::{DateTime, Utc};
use parking_lot::Mutex;

use super::log::Origin;
use super::{NodeTree, plan_cache};
use crate::exec::{Bulletin, Cancellation, Wait};
use crate::files::client::ClientCopy;
use crate::settings::ProfileKind;
use crate::sql::fingerprint::Fingerprint;
use crate::sql::reliance::Reliance;
use crate::sql::secrets::Redacted;
use crate::{Error, Result, TransactionState};

#[derive(Default)]
pub struct Client {
    pub id: u32,
    pub user: String,
    /// `None` if it is embedded.
    pub address: Option<IpAddr>,
    pub connected_at: DateTime<Utc>,
    pub database: Mutex<String>,
    pub application: Mutex<String>,
    /// As of the end of its last statement.
    pub transaction: Mutex<TransactionState>,
    /// Set once it is to run nothing more.
    pub ending: Cancellation,
    /// Set once its role is dropped. Nothing is kept of a statement that ends later.
    pub has_lost_its_role: AtomicBool,
    /// Of its running statement or its open transaction.
    pub claims: Mutex<Vec<Claim>>,
    /// The statement that `SHOW PROFILE` shows.
    pub profiled: Mutex<Option<Arc<Activity>>>,
}

/// Something that a transaction is changing, which `SHOW_LOCKS` lists.
#[derive(Clone, Debug)]
pub struct Claim {
    pub object: String,
    /// Whether any other change to the object conflicts with it.
    pub is_exclusive: bool,
    pub statement_id: u64,
    pub statement: Arc<str>,
    pub statement_started_at: DateTime<Utc>,
    pub made_at: DateTime<Utc>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Status {
    #[default]
    Preparing,
    Queued,
    Executing,
    Stopping,
}

#[derive(Debug, Default)]
pub struct Activity {
    pub id: u64,
    pub client: Arc<Client>,
    pub database: String,
    pub text: Redacted,
    pub started_at: DateTime<Utc>,
    pub cancellation: Cancellation,
    pub bulletin: Arc<Bulletin>,
    /// PostgreSQL's name for its kind, such as `CREATE TABLE`.
    pub tag: OnceLock<String>,
    pub copy: OnceLock<ClientCopy>,
    pub fingerprint: OnceLock<Fingerprint>,
    pub reliance: Reliance,
    /// Only a statement that reads or writes rows has one.
    pub plan_entry: OnceLock<Arc<plan_cache::Entry>>,
    /// Set if it is profiled.
    pub profile_kind: OnceLock<ProfileKind>,
    pub slow_time: Option<Duration>,
    /// Whether it reads what other statements are doing.
    pub is_watching: AtomicBool,
    status: Mutex<(Status, DateTime<Utc>)>,
    nodes: Mutex<Option<Arc<NodeTree>>>,
    is_planning: AtomicBool,
    /// The rows that it wrote, or why it failed.
    pub(super) outcome: OnceLock<Result<u64>>,
    pub(super) has_logged_nodes: AtomicBool,
    pub(super) has_logged_spooling: AtomicBool,
    pub(super) finished: OnceLock<()>,
}

/// Leaves out its profiled statement, which refers back to it.
impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Client").field("id", &self.id).finish_non_exhaustive()
    }
}

impl Client {
    pub fn origin(&self) -> Origin {
        let database = self.database.lock().clone();
        Origin {
            connection_id: Some(self.id),
            user: self.user.clone(),
            database,
            statement_id: None,
        }
    }
}

impl Activity {
    pub fn new(id: u64, client: Arc<Client>, text: Redacted) -> Activity {
        let (database, started_at) = (client.database.lock().clone(), Utc::now());
        let status = Mutex::new((Status::Preparing, started_at));
        Activity { id, client, database, text, started_at, status, ..Activity::default() }
    }

    pub fn origin(&self) -> Origin {
        Origin {
            statement_id: Some(self.id),
            database: self.database.clone(),
            ..self.client.origin()
        }
    }

    /// With the time at which it was entered.
    pub fn status(&self) -> (Status, DateTime<Utc>) {
        match self.cancellation.reason() {
            Some((_, stopped_at)) => (Status::Stopping, stopped_at),
            None => *self.status.lock(),
        }
    }

    /// Returns the status before.
    pub(super) fn set_status(&self, status: Status) -> Status {
        std::mem::replace(&mut *self.status.lock(), (status, Utc::now())).0
    }

    pub(super) fn has_executed(&self) -> bool {
        self.status.lock().0 != Status::Preparing
    }

    pub fn nodes(&self) -> Option<Arc<NodeTree>> {
        self.nodes.lock().clone()
    }

    pub fn show_nodes(self: &Arc<Self>, nodes: Arc<NodeTree>) {
        *self.nodes.lock() = Some(nodes);
        if self.profile_kind.get().is_some() {
            *self.client.profiled.lock() = Some(self.clone());
        }
    }

    /// Does work that cannot be interrupted and changes nothing. If the statement is cancelled while
    /// [`Self::is_planning`], this is certain to fail, so no one need wait for it.
    pub fn planning<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let _planning = self.bulletin.clock.waiting(Wait::Planning);
        self.is_planning.store(true, SeqCst);
        let planned = self.cancellation.check().and_then(|()| work());
        self.is_planning.store(false, SeqCst);
        self.cancellation.check().and(planned)
    }

    pub fn is_planning(&self) -> bool {
        self.is_planning.load(SeqCst)
    }

    pub fn claim(&self, object: String, is_exclusive: bool) {
        let mut claims = self.client.claims.lock();
        claims.retain(|claim| claim.object != object);
        claims.push(Claim {
            object,
            is_exclusive,
            statement_id: self.id,
            statement: self.text.shown.clone(),
            statement_started_at: self.started_at,
            made_at: Utc::now(),
        });
    }

    pub fn outcome(&self) -> Option<&Result<u64>> {
        self.outcome.get()
    }

    /// Says how it ended. The first word stands.
    pub fn conclude(&self, outcome: Result<u64>) {
        self.outcome.get_or_init(|| outcome);
    }

    /// `error`, or the reason for which the statement was stopped if that is all it says.
    pub fn explain(&self, error: Error) -> Error {
        match (error, self.cancellation.reason()) {
            (Error::Cancelled, Some((reason, _))) => reason,
            (error, _) => error,
        }
    }

    /// The share of its input that it has read, if the size of that is known.
    pub fn progress(&self) -> Option<f64> {
        let files = self.bulletin.progress();
        let (done, all) = match files.total_bytes {
            0 => self.nodes()?.source_rows(),
            total_bytes => (files.read_bytes as f64, total_bytes as f64),
        };
        (all > 0.0).then(|| (done / all).min(1.0))
    }
}
