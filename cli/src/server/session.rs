//! One client's thread: its messages in turn, simple queries, and where transactions end.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::executor::block_on;
use penstock::{Connection, MAX_STATEMENT_BYTES, Script, TransactionState};
use pgwire::messages::PgWireFrontendMessage as Front;
use pgwire::messages::response::{ReadyForQuery, TransactionStatus};
use pgwire::messages::startup::{BackendKeyData, ParameterStatus, SecretKey};
use tokio_util::sync::CancellationToken;

use super::clients::Activity;
use super::failure::{Failure, Result, code, without_nul};
use super::inbox::{Inbox, Incoming};
use super::login::{Proved, random};
use super::outbox::Outbox;
use super::portal::{Describes, Lifetime, Portal, Prepared};
use super::{Alive, Shared};

/// A statement may start just after its client has gone, so it is stopped again at this interval.
const RECANCEL: Duration = Duration::from_millis(20);

pub struct Session<'a> {
    /// Cursors too. Before the connection, whose transaction they read.
    pub portals: HashMap<String, Portal>,
    pub statements: HashMap<String, Rc<Prepared>>,
    pub connection: Connection,
    pub inbox: Inbox,
    pub outbox: &'a mut Outbox,
    pub activity: Arc<Activity>,
    /// The settings as the client was last told them.
    reported: HashMap<&'static str, String>,
    /// After an error in an extended query, everything up to its Sync is dropped.
    is_skipping: bool,
}

/// Gives a client its thread, and the task that reads for it.
pub(super) fn start(proved: Proved, shared: Arc<Shared>, alive: Alive) {
    let Proved { login, stream, unread, secret_bytes } = proved;
    let (reader, writer) = tokio::io::split(stream);
    let (gone, activity) = (shared.closing.child_token(), Arc::<Activity>::default());
    let (inbox, reading) = Inbox::new(reader, unread);
    tokio::spawn(watch(reading, gone.clone(), activity.clone()));
    let (mut outbox, gone) = (Outbox::new(writer, gone.clone()), gone.drop_guard());
    let runtime = tokio::runtime::Handle::current();
    let serve = move || {
        let serve = || {
            let connection = shared.database.log_in(login.clone())?;
            let (id, secret) = (connection.id() as i32, Bytes::from(random(secret_bytes)));
            let seat = shared.clients.seat(
                (id, secret.clone()),
                activity.clone(),
                connection.is_superuser(),
            );
            let _seat =
                seat.inspect_err(|full| shared.database.refuse_login(&login, &full.message))?;
            outbox.push(BackendKeyData::new(id, SecretKey::Bytes(secret)))?;
            let (ended, token) = (connection.ended().shared(), gone.token().clone());
            let hang_up = ended.clone().map(move |_| token.cancel());
            runtime.spawn(gone.token().clone().run_until_cancelled_owned(hang_up));
            let served = Session::new(connection, inbox, &mut outbox, activity).serve(gone.token());
            served.map_err(|failure| ended.now_or_never().map_or(failure, Failure::from))
        };
        if let Err(mut failure) = serve() {
            if shared.closing.is_cancelled() {
                failure = Failure::new(code::ADMIN_SHUTDOWN, "the server is shutting down");
            }
            outbox.push(Failure { is_fatal: true, ..failure }.response()).ok();
        }
        outbox.close();
        drop((shared, gone));
        drop(alive);
    };
    // Without a thread the client is hung up on, as all that was to be moved there is dropped.
    std::thread::Builder::new().name("penstock-client".to_owned()).spawn(serve).ok();
}

async fn watch(
    reading: impl Future<Output = ()>,
    gone: CancellationToken,
    activity: Arc<Activity>,
) {
    gone.run_until_cancelled(reading).await;
    gone.cancel();
    while Arc::strong_count(&activity) > 1 {
        activity.cancel();
        tokio::time::sleep(RECANCEL).await;
    }
}

impl<'a> Session<'a> {
    fn new(
        connection: Connection,
        inbox: Inbox,
        outbox: &'a mut Outbox,
        activity: Arc<Activity>,
    ) -> Session<'a> {
        let (portals, statements, reported, is_skipping) = Default::default();
        Session { portals, statements, connection, inbox, outbox, activity, reported, is_skipping }
    }

    fn serve(&mut self, gone: &CancellationToken) -> Result<()> {
        self.ready()?;
        loop {
            let incoming = block_on(self.inbox.next()).ok_or_else(Failure::gone)?;
            // Whether the client now waits for ReadyForQuery.
            let is_last = matches!(
                incoming,
                Incoming::Message(Front::Query(_) | Front::Sync(_))
                    | Incoming::NotText { is_query: true }
            );
            self.activity.set_busy(true);
            self.is_skipping &= !matches!(incoming, Incoming::Message(Front::Sync(_)));
            let handled = match incoming {
                Incoming::Message(Front::Terminate(_)) => return Ok(()),
                Incoming::Unreadable(failure) => Err(failure),
                _ if gone.is_cancelled() => Err(Failure::gone()),
                _ if self.is_skipping => continue,
                Incoming::NotText { .. } => Err(Failure::not_text()),
                Incoming::Message(message) => self.handle(message),
            };
            if let Err(failure) = handled {
                if failure.is_fatal || gone.is_cancelled() {
                    return Err(failure);
                }
                self.fail(&failure)?;
                self.is_skipping = !is_last;
            }
            if is_last {
                self.ready()?;
            } else if self.is_skipping || self.outbox.is_full() {
                self.outbox.flush()?;
            }
        }
    }

    fn handle(&mut self, message: Front) -> Result<()> {
        match message {
            Front::Query(query) => self.query(&query.query),
            Front::Parse(parse) => self.parse(parse),
            Front::Bind(bind) => self.bind(bind),
            Front::Describe(describe) => self.describe(describe),
            Front::Execute(execute) => self.execute(execute, Describes::Nothing),
            Front::Close(close) => self.close(close),
            Front::Sync(_) => self.end_implicit_transaction(),
            Front::Flush(_) => self.outbox.flush(),
            // The rest of a COPY that has failed.
            Front::CopyData(_) | Front::CopyDone(_) | Front::CopyFail(_) => {
                self.activity.set_busy(false);
                Ok(())
            }
            _ => Err(Failure::malformed("it is of a kind that is out of place after login")),
        }
    }

    /// Its statements are one transaction, unless they begin or end their own.
    fn query(&mut self, text: &str) -> Result<()> {
        self.statements.remove("");
        self.portals.remove("");
        let statements = statements_of(text);
        let (count, mut end) = (statements.len(), 0);
        for (number, sql) in (1..).zip(statements) {
            let start = end + text[end..].find(&sql).unwrap_or(0);
            end = start + sql.len();
            self.connection.set_autocommit(number == count);
            let run = Prepared::new(sql, Vec::new()).and_then(|statement| {
                let mut portal = Portal::new(Rc::new(statement), Vec::new(), None);
                self.run(&mut portal, u64::MAX, Describes::Rows)
            });
            let ending = run.map_err(|failure| failure.after(&text[..start]))?;
            // A failed commit must not follow word of the last statement's success.
            if number == count {
                self.end_implicit_transaction()?;
            }
            self.pass_ending(ending)?;
            if self.outbox.is_full() {
                self.outbox.flush()?;
            }
        }
        Ok(())
    }

    fn end_implicit_transaction(&mut self) -> Result<()> {
        let canceller = self.connection.canceller();
        self.activity.during(canceller, || self.connection.end_implicit_transaction())?;
        self.close_portals_if_idle(true);
        Ok(())
    }

    /// Portals go with their transaction, except the cursors WITH HOLD of one that committed.
    pub fn close_portals_if_idle(&mut self, has_committed: bool) {
        if self.connection.transaction_state() == TransactionState::Idle {
            self.portals.retain(|_, portal| {
                if has_committed && portal.lifetime == Lifetime::Held {
                    portal.lifetime = Lifetime::Session;
                }
                portal.lifetime == Lifetime::Session
            });
        }
    }

    fn fail(&mut self, failure: &Failure) -> Result<()> {
        self.connection.fail_transaction();
        self.connection.end_implicit_transaction().ok();
        self.close_portals_if_idle(false);
        self.outbox.push(failure.response())
    }

    fn ready(&mut self) -> Result<()> {
        for (name, value) in self.connection.settings().reported() {
            if self.reported.get(name) != Some(&value) {
                self.outbox.push(ParameterStatus::new(name.to_owned(), without_nul(&value)))?;
                self.reported.insert(name, value);
            }
        }
        self.outbox.push(ReadyForQuery::new(match self.connection.transaction_state() {
            TransactionState::Idle => TransactionStatus::Idle,
            TransactionState::Open => TransactionStatus::Transaction,
            TransactionState::Failed => TransactionStatus::Error,
        }))?;
        self.outbox.flush().inspect(|()| self.activity.set_busy(false))
    }
}

/// At least one, if only an empty one. A text that is past the limit stays whole, and is refused.
fn statements_of(text: &str) -> Vec<String> {
    let (mut script, mut statements) = (Script::default(), Vec::new());
    if text.len() <= MAX_STATEMENT_BYTES && text.contains(';') {
        statements = script.push(text);
        statements.extend(script.finish());
    }
    if statements.is_empty() { vec![text.to_owned()] } else { statements }
}
