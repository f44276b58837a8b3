//! Hands a statement to the CPU pool, and its rows to the caller.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, LazyLock, mpsc as blocking};

use datafusion::arrow::array::RecordBatch;
use futures::channel::{mpsc, oneshot};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::runtime::Runtime;

use super::Rows;
use super::database::Open;
use super::job::Job;
use super::load::Sources;
use super::rows::Running;
use super::session::Session;
use crate::exec::{BatchStream, Bulletin, Cancellation};
use crate::{Error, Result};

/// Planning recurses over expressions thousands deep. Only the pages that are touched cost memory.
pub(super) const STACK_BYTES: usize = 256 << 20;

/// All CPU work of every database in the process, apart from any runtime that serves sockets.
static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.thread_name("penstock-cpu").thread_stack_size(STACK_BYTES).enable_time().build()
});

pub(super) fn runtime() -> Result<&'static Runtime> {
    RUNTIME.as_ref().map_err(|error| Error::internal(format!("no threads: {error}")))
}

pub(super) enum Request {
    Sql(String),
    Load(String, Sources),
}

pub(super) fn start(
    database: &Arc<Open>,
    session: &Arc<Mutex<Session>>,
    id: u64,
    last_statement_id: Option<u64>,
    cancellation: Cancellation,
    bulletin: Arc<Bulletin>,
    request: Request,
) -> Result<Rows> {
    let (runtime, session) = (runtime()?, session.clone());
    let (alive, ended) = blocking::channel();
    let (outcome_sender, outcome) = oneshot::channel();
    let (batch_sender, batches) = mpsc::channel(2);
    let job = Job {
        shared: database.shared.clone(),
        settings: session.lock().settings.clone(),
        id: Some(id),
        last_statement_id,
        started_at: chrono::Utc::now(),
        threads: runtime.metrics().num_workers(),
        cancellation: cancellation.clone(),
        bulletin,
        alive,
    };
    let task = runtime.spawn(async move {
        let ran = AssertUnwindSafe(job.run(request, &session)).catch_unwind().await;
        drop(session);
        let mut rows = None;
        let outcome = ran.unwrap_or_else(|_| Err(panicked())).map(|outcome| {
            let schema;
            (schema, rows) = outcome.rows.unzip();
            (schema, outcome.rows_written, outcome.notices)
        });
        if let (Ok(()), Some(rows)) = (outcome_sender.send(outcome), rows) {
            send_all(rows, batch_sender).await;
        }
    });
    let running = Running {
        statement_id: id,
        cancellation,
        task: task.abort_handle(),
        alive: ended,
        database: database.clone(),
    };
    let (schema, rows_written, notices) = pollster::block_on(outcome).map_err(|_| panicked())??;
    let running = schema.is_some().then_some(running);
    Ok(Rows { schema, rows_written, notices, batches, running, statement_id: id })
}

/// Ends early if the reader hangs up.
fn send_all(
    rows: BatchStream,
    reader: mpsc::Sender<Result<RecordBatch>>,
) -> BoxFuture<'static, ()> {
    let rows = AssertUnwindSafe(rows)
        .catch_unwind()
        .map(|batch| Ok(batch.unwrap_or_else(|_| Err(panicked()))));
    rows.forward(reader).map(drop).boxed()
}

fn panicked() -> Error {
    Error::internal("the statement panicked")
}
