//! A client's messages, read a little ahead of the thread that acts on them.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::BytesMut;
use futures::executor::block_on;
use parking_lot::Mutex;
use pgwire::messages::{DecodeContext, PgWireFrontendMessage as Front};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::failure::{Failure, Result, code};

const MAX_MESSAGE_BYTES: usize = 128 << 20;
const READ_BYTES: usize = 64 << 10;
const READ_AHEAD_BYTES: usize = 1 << 20;
/// What a message is taken to cost besides its bytes.
const MESSAGE_OVERHEAD_BYTES: usize = size_of::<Incoming>();

pub enum Incoming {
    Message(Front),
    /// A Query or else a Parse, whose text is not UTF-8.
    NotText {
        is_query: bool,
    },
    /// Nothing follows it.
    Unreadable(Failure),
}

/// The messages of one read, and the room that they take.
type Packet = (VecDeque<Incoming>, OwnedSemaphorePermit);

/// Clones share the messages, so that a COPY can take its own.
#[derive(Clone)]
pub struct Inbox(Arc<Mutex<Queue>>);

struct Queue {
    packets: mpsc::UnboundedReceiver<Packet>,
    messages: VecDeque<Incoming>,
}

impl Queue {
    /// Whether there is a message, or else never will be.
    fn poll_fill(&mut self, context: &mut Context) -> Poll<bool> {
        if self.messages.is_empty() {
            self.messages = ready!(self.packets.poll_recv(context)).unzip().0.unwrap_or_default();
        }
        Poll::Ready(!self.messages.is_empty())
    }
}

impl Inbox {
    /// With the work that fills it, which ends when the client has gone.
    pub fn new(
        socket: impl AsyncRead + Unpin,
        unread: BytesMut,
    ) -> (Inbox, impl Future<Output = ()>) {
        let (sender, packets) = mpsc::unbounded_channel();
        let inbox = Inbox(Arc::new(Mutex::new(Queue { packets, messages: VecDeque::new() })));
        (inbox, async move { _ = read(socket, unread, sender).await })
    }

    /// `None` once the client has gone. No message is lost if this is dropped.
    pub async fn next(&self) -> Option<Incoming> {
        poll_fn(|context| {
            let mut queue = self.0.lock();
            queue.poll_fill(context).map(|_| queue.messages.pop_front())
        })
        .await
    }

    /// Waits for the next message, and leaves it. A client expects no answer before its Sync or
    /// Flush, so within an extended query this never waits for one that is waiting too.
    pub fn next_is(&self, test: impl FnOnce(&Front) -> bool) -> bool {
        block_on(poll_fn(|context| self.0.lock().poll_fill(context)));
        matches!(self.0.lock().messages.front(), Some(Incoming::Message(next)) if test(next))
    }

    /// Drops the next message if it has come, and passes `test`.
    pub fn skip_if(&self, test: impl FnOnce(&Front) -> bool) {
        let is_it = |next: &mut Incoming| matches!(next, Incoming::Message(next) if test(next));
        self.0.lock().messages.pop_front_if(is_it);
    }
}

async fn read(
    mut socket: impl AsyncRead + Unpin,
    mut buffer: BytesMut,
    inbox: mpsc::UnboundedSender<Packet>,
) -> Option<()> {
    let room = Arc::new(Semaphore::new(READ_AHEAD_BYTES));
    loop {
        let (mut messages, before) = (VecDeque::new(), buffer.len());
        let unreadable = loop {
            match take_message(&mut buffer) {
                Ok(Some(message)) => messages.push_back(message),
                other => break other.err(),
            }
        };
        let is_last = unreadable.is_some();
        messages.extend(unreadable.map(Incoming::Unreadable));
        if !messages.is_empty() {
            let bytes = before - buffer.len() + messages.capacity() * MESSAGE_OVERHEAD_BYTES;
            let taken = room.clone().acquire_many_owned(bytes.min(READ_AHEAD_BYTES) as u32);
            inbox.send((messages, taken.await.ok()?)).ok()?;
            if bytes > READ_AHEAD_BYTES {
                buffer = BytesMut::from(&buffer[..]);
            }
        }
        if is_last {
            return tokio::io::copy(&mut socket, &mut tokio::io::sink()).await.ok().map(drop);
        }
        // It grows by what has come, and never by what a header promises.
        if buffer.capacity() - buffer.len() < READ_BYTES / 4 {
            buffer.reserve(READ_BYTES);
        }
        socket.read_buf(&mut buffer).await.ok().filter(|read| *read > 0)?;
    }
}

fn take_message(buffer: &mut BytesMut) -> Result<Option<Incoming>> {
    let Some(&[kind, ref length @ ..]) = buffer.first_chunk::<5>() else { return Ok(None) };
    let length = u32::from_be_bytes(*length) as usize;
    if length > MAX_MESSAGE_BYTES {
        let most = MAX_MESSAGE_BYTES >> 20;
        let message = format!("a message of {length} bytes is past the limit of {most} MB");
        return Err(Failure::fatal(code::PROGRAM_LIMIT_EXCEEDED, message));
    }
    // pgwire would read a string without its end as empty, and replace the bytes that are not UTF-8.
    let is_text = match (kind, buffer.get(5..1 + length)) {
        (b'Q', Some(body)) => has_texts(body, 1, true)?,
        (b'P', Some(body)) => has_texts(body, 2, false)?,
        _ => true,
    };
    let mut context = DecodeContext::default();
    (context.awaiting_frontend_ssl, context.awaiting_frontend_startup) = (false, false);
    Ok(Front::decode(buffer, &context)?.map(|message| match is_text {
        true => Incoming::Message(message),
        false => Incoming::NotText { is_query: kind == b'Q' },
    }))
}

/// Whether the `count` strings that `body` starts with are UTF-8.
fn has_texts(mut body: &[u8], count: usize, is_all: bool) -> Result<bool> {
    let mut is_text = true;
    for _ in 0..count {
        let string = std::ffi::CStr::from_bytes_until_nul(body);
        let string = string.map_err(|_| Failure::malformed("a string has no end"))?;
        is_text &= string.to_str().is_ok();
        body = &body[string.count_bytes() + 1..];
    }
    if is_all && !body.is_empty() {
        return Err(Failure::malformed("a query has a NUL byte inside it"));
    }
    Ok(is_text)
}
