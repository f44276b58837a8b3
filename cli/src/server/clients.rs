//! Who is connected, and how to stop what each is running.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;
use parking_lot::Mutex;
use penstock::Canceller;

use super::failure::{Failure, Result, code};

/// Superusers may be this many past `maxConnections`, so that one can see why the server is full.
const RESERVED_CONNECTIONS: usize = 3;

/// A connection's id and its secret. Looking up both at once tells nothing of a near miss.
type Key = (i32, Bytes);

pub struct Clients {
    max_connections: usize,
    known: Mutex<HashMap<Key, Arc<Activity>>>,
}

/// What a client's thread is doing.
#[derive(Default)]
pub struct Activity {
    /// Of the statement that it is waiting for. An open cursor's is not, between two fetches.
    statement: Mutex<Option<Canceller>>,
    /// Whether it owes the client an answer.
    is_busy: AtomicBool,
}

/// A place among the clients, until it is dropped.
pub struct Seat<'a> {
    clients: &'a Clients,
    key: Key,
}

impl Clients {
    pub fn new(max_connections: usize) -> Clients {
        Clients { max_connections, known: Mutex::default() }
    }

    pub fn seat(&self, key: Key, activity: Arc<Activity>, is_superuser: bool) -> Result<Seat<'_>> {
        let (mut known, most) = (self.known.lock(), self.max_connections);
        if known.len() >= most + if is_superuser { RESERVED_CONNECTIONS } else { 0 } {
            let message = format!("too many connections: maxConnections is {most}");
            return Err(Failure::fatal(code::TOO_MANY_CONNECTIONS, message));
        }
        known.insert(key.clone(), activity);
        Ok(Seat { clients: self, key })
    }

    pub fn cancel(&self, key: &Key) {
        self.known.lock().get(key).inspect(|activity| activity.cancel());
    }

    /// Whether any with such an id is owed an answer.
    pub fn are_busy(&self, is_meant: impl Fn(i32) -> bool) -> bool {
        self.known.lock().iter().any(|((id, _), own)| is_meant(*id) && own.is_busy.load(Relaxed))
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        self.clients.known.lock().remove(&self.key);
    }
}

impl Activity {
    pub fn set_busy(&self, is_busy: bool) {
        self.is_busy.store(is_busy, Relaxed);
    }

    /// Does `work`, which a cancel request or a lost connection stops through `canceller`.
    pub fn during<T>(&self, canceller: Canceller, work: impl FnOnce() -> T) -> T {
        *self.statement.lock() = Some(canceller);
        let result = work();
        *self.statement.lock() = None;
        result
    }

    pub fn cancel(&self) {
        self.statement.lock().as_ref().inspect(|statement| statement.cancel());
    }
}
