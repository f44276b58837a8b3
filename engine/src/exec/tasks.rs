//! Ways to spread a producer's work over the runtime's threads.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use datafusion::arrow::array::RecordBatch;
use futures::channel::mpsc;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, SinkExt, Stream, StreamExt, TryStreamExt};
use tokio::task::JoinSet;

use super::{BatchStream, Producer, Statement};
use crate::Result;
use crate::monitor::Counters;

/// Batches computed one at a time, with a chance for other statements between them.
pub fn cooperative<T: Send + 'static>(
    batches: impl Iterator<Item = Result<T>> + Send + 'static,
) -> BoxStream<'static, Result<T>> {
    stream::iter(batches).then(|batch| tokio::task::yield_now().map(|()| batch)).boxed()
}

/// `batches`, which keep `held` until they end.
pub fn holding(batches: BatchStream, held: impl Send + 'static) -> BatchStream {
    followed_by(batches, move || drop(held))
}

/// `batches`, and `action` once they have all been read.
pub fn followed_by(batches: BatchStream, action: impl FnOnce() + Send + 'static) -> BatchStream {
    batches.chain(async move { action() }.into_stream().flat_map(|()| stream::empty())).boxed()
}

/// `batches`, once the first has been computed; or the error that came in its place.
pub async fn started(batches: BatchStream) -> Result<BatchStream> {
    let mut batches = batches.fuse();
    let first = batches.try_next().await?;
    Ok(stream::iter(first.map(Ok)).chain(batches).boxed())
}

/// All of a producer's partitions as one stream, computed in parallel.
pub fn merged(producer: Arc<dyn Producer>) -> BatchStream {
    if producer.partitions() == 1 {
        return producer.stream(0);
    }
    let streams = move || (0..producer.partitions()).map(move |it| producer.clone().stream(it));
    async move { spawned(streams(), 1) }.flatten_stream().boxed()
}

/// One stream after another, while `at_once` of them are computed.
pub fn in_turn(
    streams: impl Iterator<Item = BatchStream> + Send + 'static,
    at_once: usize,
) -> BatchStream {
    /// About those of the longest stretch, so that its thread need not wait for its turn.
    const AHEAD_BATCHES: usize = 32;
    let mut started = streams.map(|rows| spawned([rows], AHEAD_BATCHES));
    let mut running = VecDeque::new();
    let next = move || {
        running.extend(started.by_ref().take(at_once - running.len()));
        running.pop_front()
    };
    stream::iter(std::iter::from_fn(next)).flatten().boxed()
}

/// Starts a task for each stream. Together they run `ahead` batches ahead of the reader.
fn spawned(streams: impl IntoIterator<Item = BatchStream>, ahead: usize) -> BatchStream {
    let (sender, batches) = mpsc::channel(ahead);
    let send = |rows: BatchStream| rows.map(Ok).forward(sender.clone().sink_map_err(drop));
    let workers: JoinSet<_> = streams.into_iter().map(send).collect();
    // A worker that panicked must not pass for one that ran out of rows.
    let ends = stream::unfold(workers, |mut workers| async move {
        Some((workers.join_next().await?, workers))
    });
    batches.chain(ends.filter_map(|ended| async move { Some(Err(ended.err()?.into())) })).boxed()
}

/// Reads a producer to its end on as many workers as it keeps busy, each with a sink of its own.
pub async fn drain<S: Send + 'static, T: Send + 'static>(
    producer: &Arc<dyn Producer>,
    statement: &Statement,
    start: impl Fn() -> Result<S>,
    push: fn(&mut S, RecordBatch) -> Result<()>,
    finish: fn(S) -> Result<T>,
) -> Result<Vec<T>> {
    let next = Arc::new(AtomicUsize::new(0));
    let work = |mut sink: S| {
        let (producer, next) = (producer.clone(), next.clone());
        async move {
            while let partition = next.fetch_add(1, Relaxed)
                && partition < producer.partitions()
            {
                let mut batches = producer.clone().stream(partition);
                while let Some(batch) = batches.try_next().await? {
                    push(&mut sink, batch)?;
                }
            }
            finish(sink)
        }
    };
    let workers = producer.partitions().min(statement.threads);
    if workers <= 1 {
        return Ok(vec![work(start()?).await?]);
    }
    let mut tasks: JoinSet<_> = (0..workers).map(|_| start().map(work)).collect::<Result<_>>()?;
    let mut results = Vec::with_capacity(workers);
    while let Some(finished) = tasks.join_next().await {
        results.push(finished??);
    }
    Ok(results)
}

/// Does short `jobs` on all threads, books their time, and yields their results in their order.
pub fn side_by_side<T: Send + 'static, J: FnOnce() -> Result<T> + Send + 'static>(
    jobs: impl Stream<Item = Result<J>> + Send + 'static,
    statement: &Arc<Statement>,
    counters: &Arc<Counters>,
) -> BoxStream<'static, Result<T>> {
    let (threads, statement, counters) = (statement.threads, statement.clone(), counters.clone());
    let spawn = move |job: J| {
        let (statement, counters) = (statement.clone(), counters.clone());
        let timed =
            async move { statement.cancellation.check().and_then(|()| counters.timed(job)) };
        tokio::spawn(timed).map(|joined| joined?)
    };
    jobs.map_ok(spawn).try_buffered(threads).boxed()
}
