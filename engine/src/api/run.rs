//! Hands a statement to its threads, and its rows to the caller.
//!
//! A statement is planned on a thread of its own and computed on the CPU pool. Timers, and queries
//! that read no data, have a small pool apart, so that they never wait behind heavy work.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, LazyLock, mpsc as blocking};
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use futures::channel::{mpsc, oneshot};
use futures::{FutureExt, SinkExt, StreamExt};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};
use tokio::time::{Instant, sleep_until};

use super::Rows;
use super::database::Open;
use super::job::{Job, Outcome};
use super::load::Sources;
use super::queue::{Slot, patiently};
use super::rows::Running;
use super::session::Session;
use crate::exec::BatchStream;
use crate::monitor::{Activity, Monitor};
use crate::{Error, Parameter, Result, Settings};

/// Planning recurses over expressions thousands deep. Only the pages that are touched cost memory.
pub(super) const STACK_BYTES: usize = 256 << 20;
const SPOOLING_CHECK: Duration = Duration::from_secs(1);
/// Each statement that is being planned, is queued or writes has one.
const MAX_STATEMENT_THREADS: usize = 10_000;

type Pool = LazyLock<std::io::Result<Runtime>>;

/// All CPU work of every database in the process, apart from any runtime that serves sockets.
static CPU: Pool =
    LazyLock::new(|| pool("penstock-cpu").max_blocking_threads(MAX_STATEMENT_THREADS).build());
static LIGHT: Pool = LazyLock::new(|| pool("penstock-light").worker_threads(2).build());

fn pool(name: &str) -> Builder {
    let mut builder = Builder::new_multi_thread();
    builder.thread_name(name).thread_stack_size(STACK_BYTES).enable_time();
    builder
}

fn started(pool: &'static Pool) -> Result<&'static Runtime> {
    pool.as_ref().map_err(|error| Error::internal(format!("no threads: {error}")))
}

pub(super) fn runtime() -> Result<&'static Runtime> {
    started(&CPU)
}

pub(super) enum Request {
    Sql(String, Vec<Parameter>),
    Load(String, Sources),
}

pub(super) fn start(
    database: &Arc<Open>,
    session: &Arc<Mutex<Session>>,
    settings: Settings,
    activity: Arc<Activity>,
    last_statement_id: Option<u64>,
    request: Request,
) -> Result<Rows> {
    let (cpu, light) = (runtime()?, started(&LIGHT)?);
    let monitor = database.shared.monitor.clone();
    monitor.start(&activity);
    let (sent_sender, sent) = oneshot::channel();
    let (alive, ended) = blocking::channel();
    let (outcome_sender, outcome) = oneshot::channel();
    let (batch_sender, batches) = mpsc::channel(2);
    let mut job = Job {
        id: Some(activity.id),
        last_statement_id,
        threads: cpu.metrics().num_workers(),
        ..Job::new(database.shared.clone(), settings, activity.clone(), alive)
    };
    // Such a query takes less time than waking a thread for it would.
    let is_answered = job.find_constant_plan(&request, &session.lock());
    if !is_answered {
        light.spawn(supervise(monitor, activity.clone(), &job.settings, sent));
    }
    let own_session = session.clone();
    let work = move || {
        let (activity, alive) = (job.activity.clone(), job.alive.clone());
        let work = AssertUnwindSafe(job.run(request, &own_session)).catch_unwind();
        let work = activity.cancellation.or(work.map(|ran| ran.map_err(|_| panicked())?));
        let ran = if is_answered { pollster::block_on(work) } else { cpu.block_on(work) };
        drop(own_session);
        let outcome = ran.map(|Outcome { rows, rows_written, notices, slot }| {
            let (schema, rows) = rows.unzip();
            if let Some(rows) = rows {
                let is_light = slot.is_none();
                let mut sending = Box::pin(async move {
                    let sent = send_all(rows, batch_sender, slot).map(Ok);
                    activity.cancellation.or(sent).await.ok();
                    drop(alive);
                    sent_sender.send(()).ok();
                });
                // Most light queries are done at once, which costs less than waking a thread.
                let pool = if is_light { light } else { cpu };
                let _entered = pool.enter();
                if !is_light || sending.as_mut().now_or_never().is_none() {
                    pool.spawn(sending);
                }
            }
            (schema, rows_written, notices)
        });
        outcome_sender.send(outcome).ok();
    };
    if is_answered {
        let _entered = light.enter();
        work();
    } else {
        cpu.spawn_blocking(work);
    }

    let (session, database) = (Arc::downgrade(session), database.clone());
    let mut running = Running { activity: activity.clone(), alive: Some(ended), session, database };
    let outcome = pollster::block_on(async {
        tokio::select! {
            biased;
            outcome = outcome => outcome.unwrap_or_else(|_| Err(panicked())),
            () = cancelled_while_planning(&activity) => {
                running.alive.take().into_iter().for_each(|it| running.database.leave_behind(it));
                Err(Error::Cancelled)
            }
        }
    });
    let (schema, rows_written, notices) = outcome.map_err(|error| running.fail(error))?;
    if schema.is_none() {
        activity.conclude(Ok(rows_written));
    }
    let running = schema.is_some().then_some(running);
    Ok(Rows { schema, rows_written, notices, batches, running, activity })
}

async fn cancelled_while_planning(activity: &Activity) {
    activity.cancellation.cancelled().await;
    if !activity.is_planning() {
        std::future::pending().await
    }
}

/// Keeps a statement's time, until it ends.
fn supervise(
    monitor: Arc<Monitor>,
    activity: Arc<Activity>,
    settings: &Settings,
    sent: oneshot::Receiver<()>,
) -> impl Future<Output = ()> + use<> {
    let (started, interval) = (Instant::now(), settings.node_info_interval);
    let (deadline, mut report) =
        [settings.statement_timeout, interval].map(|it| Some(started + it?)).into();
    async move {
        let keep_time = async {
            while deadline.is_none_or(|deadline| Instant::now() < deadline) {
                let due = [deadline, report].into_iter().flatten();
                sleep_until(due.fold(Instant::now() + SPOOLING_CHECK, Instant::min)).await;
                monitor.log_spooling(&activity);
                if report.is_some_and(|report| report <= Instant::now()) {
                    monitor.log_nodes(&activity);
                    report = interval.map(|interval| Instant::now() + interval);
                }
            }
            activity.cancellation.cancel_for(Error::TimedOut {
                setting: "statement_timeout or queryTimeoutMinutes",
            });
            Ok(())
        };
        activity.cancellation.or(keep_time).await.ok();
        // A query that is stopped ends with its work, even if no one reads its rows.
        if sent.await.is_ok() {
            monitor.finish(&activity);
        }
    }
}

/// Ends early if the reader hangs up.
async fn send_all(
    rows: BatchStream,
    mut reader: mpsc::Sender<Result<RecordBatch>>,
    mut slot: Option<Slot>,
) {
    let mut rows = AssertUnwindSafe(rows).catch_unwind();
    while let Some(batch) = rows.next().await {
        let sending = reader.feed(batch.unwrap_or_else(|_| Err(panicked())));
        let Ok(()) = patiently(&mut slot, sending).await else { return };
    }
}

fn panicked() -> Error {
    Error::internal("the statement panicked")
}
