//! A server of PostgreSQL's protocol. pgwire frames the messages, and does TLS and SCRAM.
//!
//! A client is a task on the sockets' runtime until it has proved its password. Then it gets a
//! thread, on which it calls the engine, encodes rows and writes them, and a task that reads ahead,
//! and so notices at once if the client goes.
//!
//! Invariant: the sockets' runtime never waits for the engine, and a thread waits for no client
//! but its own. The queue, timeouts, rights and the log are the engine's.

mod clients;
mod copy;
mod cursor;
mod decode;
mod encode;
mod extended;
mod failure;
mod inbox;
mod login;
mod outbox;
mod portal;
mod session;
mod tls;

use std::collections::VecDeque;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use penstock::Database;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::sync::mpsc;
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use self::clients::Clients;
use self::login::Gate;
pub(crate) use self::login::random;
use crate::error::{Error, Result};

pub const SUPERUSER: &str = "penstock";

/// Past this many clients that have yet to log in, the oldest is dropped. Refusing the newest would
/// let a few idle sockets lock everyone out.
const MAX_LOGGING_IN: usize = 256;
const POLL: Duration = Duration::from_millis(20);
/// How long stopped statements get to end. Leaving without them loses nothing that was committed.
const LAST_WAIT: Duration = Duration::from_secs(10);

/// A database with a socket, on which clients already queue.
pub struct Server {
    runtime: Runtime,
    listener: TcpListener,
    address: SocketAddr,
    shared: Arc<Shared>,
}

struct Shared {
    database: Database,
    gate: Gate,
    clients: Clients,
    /// New clients are refused, while running statements may go on.
    is_draining: AtomicBool,
    closing: CancellationToken,
}

/// Held by each client's thread until it has let go of the database.
type Alive = mpsc::Sender<()>;

impl Server {
    /// Listens where the database's settings say.
    pub fn bind(database: Database) -> Result<Server> {
        let settings = database.settings().server().clone();
        let failed = |cause| Error::Listen { address: settings.listen.clone(), cause };
        let mut found = settings.listen.to_socket_addrs().map_err(failed)?;
        let wanted = found.next().ok_or_else(|| failed(io::ErrorKind::NotFound.into()))?;
        let gate = Gate::new(&settings, wanted)?;
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        builder.worker_threads((cores / 8).clamp(1, 4)).thread_name("penstock-socket");
        let runtime = builder.enable_all().build().map_err(failed)?;
        let listener = runtime.block_on(TcpListener::bind(wanted)).map_err(failed)?;
        let address = listener.local_addr().map_err(failed)?;
        let shared = Shared {
            database,
            gate,
            clients: Clients::new(settings.max_connections),
            is_draining: false.into(),
            closing: CancellationToken::new(),
        };
        Ok(Server { runtime, listener, address, shared: Arc::new(shared) })
    }

    /// Serves until SIGTERM, SIGINT or `SHUTDOWN_SERVER`. `announce` gets the real address, once
    /// those would be heeded.
    pub fn run(self, announce: impl FnOnce(SocketAddr)) -> Result<()> {
        let Server { runtime, listener, address, shared } = self;
        runtime.block_on(async {
            let failed = |cause| Error::Listen { address: address.to_string(), cause };
            let signalled = signalled().map_err(failed)?;
            let (alive, mut ended) = mpsc::channel(1);
            shared.database.start_serving(address);
            announce(address);
            tokio::select! {
                () = accept(listener, &shared, alive) => {}
                () = shared.drained() => {}
                () = signalled => {}
            }
            shared.is_draining.store(true, Relaxed);
            shared.closing.cancel();
            shared.database.stop_statements();
            timeout(LAST_WAIT, ended.recv()).await.ok();
            Ok(())
        })
    }
}

impl Shared {
    /// Resolves after `SHUTDOWN_SERVER`, once the statements have ended or had their time.
    async fn drained(&self) {
        let (patience, caller) = self.database.shutdown_requested().await;
        self.is_draining.store(true, Relaxed);
        wait_while(LAST_WAIT, || self.clients.are_busy(|id| id == caller as i32)).await;
        let is_working =
            || self.database.running_statements() > 0 || self.clients.are_busy(|_| true);
        wait_while(patience, is_working).await;
    }
}

async fn wait_while(longest: Duration, holds: impl Fn() -> bool) {
    let wait = async {
        while holds() {
            sleep(POLL).await;
        }
    };
    timeout(longest, wait).await.ok();
}

async fn accept(listener: TcpListener, shared: &Arc<Shared>, alive: Alive) {
    let mut logging_in = VecDeque::<AbortHandle>::new();
    loop {
        // Most likely the process has run out of files, until some client leaves.
        let Ok((socket, peer)) = listener.accept().await else {
            sleep(POLL).await;
            continue;
        };
        logging_in.retain(|task| !task.is_finished());
        if logging_in.len() >= MAX_LOGGING_IN {
            logging_in.pop_front().inspect(AbortHandle::abort);
        }
        let (closing, welcome) =
            (shared.closing.clone(), login::welcome(socket, peer, shared.clone(), alive.clone()));
        let task = tokio::spawn(closing.run_until_cancelled_owned(welcome));
        logging_in.push_back(task.abort_handle());
    }
}

#[cfg(unix)]
fn signalled() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        futures::future::select(pin!(terminate.recv()), pin!(interrupt.recv())).await;
    })
}

#[cfg(windows)]
fn signalled() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::windows::{ctrl_c, ctrl_shutdown};
    let (mut terminate, mut interrupt) = (ctrl_shutdown()?, ctrl_c()?);
    Ok(async move {
        futures::future::select(pin!(terminate.recv()), pin!(interrupt.recv())).await;
    })
}
