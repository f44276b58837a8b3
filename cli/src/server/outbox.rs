//! What is to be sent to a client. Its thread writes it, and so waits while the client is slow.

use std::time::Duration;

use bytes::BytesMut;
use penstock::Canceller;
use pgwire::messages::Message;
use pgwire::tokio::server::MaybeTls;
use tokio::io::{AsyncWriteExt, WriteHalf};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::failure::{Failure, Result, code};

/// Enough to make a write's own cost small, and little enough to stay in a core's cache.
const FULL_BYTES: usize = 128 << 10;
/// How long a last message may wait for a client that is not reading.
const FAREWELL: Duration = Duration::from_millis(200);

pub struct Outbox {
    socket: WriteHalf<MaybeTls>,
    runtime: Handle,
    /// Whole messages, of which the first `sent` bytes have gone.
    bytes: Vec<u8>,
    sent: usize,
    scratch: BytesMut,
    gone: CancellationToken,
}

impl Outbox {
    /// No write waits once `gone` is cancelled.
    pub fn new(socket: WriteHalf<MaybeTls>, gone: CancellationToken) -> Outbox {
        let (runtime, scratch) = (Handle::current(), BytesMut::new());
        Outbox { socket, runtime, bytes: Vec::new(), sent: 0, scratch, gone }
    }

    pub fn push(&mut self, message: impl Message) -> Result<()> {
        self.scratch.clear();
        message.encode(&mut self.scratch).map_err(|_| too_large())?;
        self.bytes.extend_from_slice(&self.scratch);
        Ok(())
    }

    /// Adds a message of that kind, with what `body` appends. If that fails, none of it stays.
    #[inline]
    pub fn frame(&mut self, kind: u8, body: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(&[kind, 0, 0, 0, 0]);
        let length = body(&mut self.bytes)
            .and_then(|()| i32::try_from(self.bytes.len() - start - 1).map_err(|_| too_large()))
            .inspect_err(|_| self.bytes.truncate(start))?;
        self.bytes[start + 1..start + 5].copy_from_slice(&length.to_be_bytes());
        Ok(())
    }

    pub fn is_full(&self) -> bool {
        self.bytes.len() >= FULL_BYTES
    }

    pub fn flush(&mut self) -> Result<()> {
        self.runtime.clone().block_on(self.send())
    }

    /// Gives up as soon as `statement` is stopped. What has not gone then goes with the next flush.
    pub fn flush_for(&mut self, statement: &Canceller) -> Result<()> {
        self.runtime.clone().block_on(async {
            tokio::select! {
                biased;
                error = statement.cancelled() => Err(error.into()),
                sent = self.send() => sent,
            }
        })
    }

    /// Sends what is left, if the client takes it soon, and hangs up.
    pub fn close(&mut self) {
        self.gone = CancellationToken::new();
        self.runtime.clone().block_on(async {
            let last = async { self.send().await.ok().and(self.socket.shutdown().await.ok()) };
            tokio::time::timeout(FAREWELL, last).await.ok();
        });
    }

    async fn send(&mut self) -> Result<()> {
        let write = async {
            while self.sent < self.bytes.len() {
                self.sent += self.socket.write(&self.bytes[self.sent..]).await?;
            }
            self.socket.flush().await
        };
        tokio::select! {
            biased;
            written = write => written?,
            () = self.gone.cancelled() => return Err(Failure::gone()),
        }
        self.sent = 0;
        self.bytes.clear();
        self.bytes.shrink_to(4 * FULL_BYTES);
        Ok(())
    }
}

fn too_large() -> Failure {
    Failure::new(code::PROGRAM_LIMIT_EXCEEDED, "the answer is too large for one message")
}
