//! One socket shared by many callers.
//!
//! A task owns the socket and each exchange once it is sent, so a caller that gives up leaves no
//! half-written command and no unread answer behind.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWrite};
use tokio::sync::{mpsc, oneshot};

use super::batch::Outage;
use super::wire::{Answer, Answers, Exchange, Progress};
use crate::dial::{Address, Meter, Stream};
use crate::fault::Fault;
use crate::task::Task;

/// Calls that wait for the task. Further callers wait to join them.
const QUEUE: usize = 128;
/// No more calls are taken while this much is unwritten.
const BACKLOG: usize = 64 << 10;
/// The read buffer is renewed at this size when less than the least is free.
const ROOM: usize = 32 << 10;
const LEAST_ROOM: usize = 2 << 10;
/// The most memory that is set aside on a header's word alone, or kept between large writes.
const MOST_ROOM: usize = 2 << 20;

pub(super) struct Pipeline {
    pub address: Address,
    calls: mpsc::Sender<Call>,
    meter: Arc<Meter>,
    /// Why the task ended.
    fault: Arc<OnceLock<Fault>>,
    _driver: Task,
}

struct Call {
    exchange: Exchange,
    caller: oneshot::Sender<Answers>,
}

impl Pipeline {
    pub fn start(stream: Stream, address: &Address, outage: Arc<Outage>) -> Self {
        let (calls, queued) = mpsc::channel(QUEUE);
        let (meter, fault) = (stream.meter(), Arc::new(OnceLock::new()));
        let mut task = Driver {
            stream,
            queued,
            sent: VecDeque::new(),
            output: BytesMut::new(),
            input: BytesMut::new(),
            mid_listing: false,
            outage,
        };
        let (node, ended) = (address.clone(), Arc::clone(&fault));
        let driver = Task::spawn(async move {
            let Err(error) = poll_fn(|cx| task.poll(cx)).await;
            ended.get_or_init(|| task.stream.meter().lost(&node, error));
        });
        Self { address: address.clone(), calls, meter, fault, _driver: driver }
    }

    /// An answer for each command.
    pub async fn send(&self, exchange: Exchange) -> Result<Answers, Fault> {
        let (caller, answers) = oneshot::channel();
        self.calls.send(Call { exchange, caller }).await.map_err(|_| self.fault())?;
        answers.await.map_err(|_| self.fault())
    }

    /// Sends the one command that `write` adds.
    pub async fn ask(&self, write: impl FnOnce(&mut Exchange)) -> Result<Answer, Fault> {
        let mut exchange = Exchange::default();
        write(&mut exchange);
        Ok(self.send(exchange).await?.remove(0))
    }

    pub fn traffic(&self) -> u64 {
        self.meter.traffic()
    }

    fn fault(&self) -> Fault {
        let stopped = || self.meter.lost(&self.address, "its runtime has stopped");
        self.fault.get().cloned().unwrap_or_else(stopped)
    }
}

struct Driver {
    stream: Stream,
    queued: mpsc::Receiver<Call>,
    /// In the order of their answers.
    sent: VecDeque<Call>,
    output: BytesMut,
    input: BytesMut,
    /// The rest of a listing is left with the server until its next page is asked for.
    mid_listing: bool,
    outage: Arc<Outage>,
}

impl Driver {
    /// Reads even while it cannot write: a server stops reading when its answers are not taken.
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Infallible>> {
        loop {
            while self.poll_write(cx)?.is_ready() {}
            if self.mid_listing {
                return Poll::Pending;
            }
            let needed = self.deliver()?;
            if !self.mid_listing {
                ready!(self.poll_read(cx, needed))?;
            }
        }
    }

    /// Writes all the calls that wait, together.
    fn poll_write(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.output.len() < BACKLOG
            && let Poll::Ready(Some(call)) = self.queued.poll_recv(cx)
        {
            if call.caller.is_closed() {
                continue;
            }
            if std::mem::take(&mut self.mid_listing) && !call.exchange.bytes().is_empty() {
                return Poll::Ready(Err(io::Error::other("it was used in the midst of a listing")));
            }
            self.output.extend_from_slice(call.exchange.bytes());
            self.sent.push_back(call);
        }
        if self.output.is_empty() {
            if self.output.try_reclaim(MOST_ROOM) {
                self.output = BytesMut::new();
            }
            ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
            return Poll::Pending;
        }
        match ready!(Pin::new(&mut self.stream).poll_write(cx, &self.output))? {
            0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
            written => self.output.advance(written),
        }
        Poll::Ready(Ok(()))
    }

    /// Hands over the answers that are complete, and says how many more bytes the next one needs.
    fn deliver(&mut self) -> io::Result<usize> {
        let surprise = |what| io::Error::other(format!("it sent {what}; is it memcached?"));
        while let Some(call) = self.sent.front_mut() {
            let progress = call.exchange.read(&mut self.input).map_err(surprise)?;
            // Here, as the caller may be gone, or be about to hear only that the proxy hung up.
            if call.exchange.has_failed_retrieval() {
                self.outage.note();
            }
            if let Progress::Needs(bytes) = progress {
                return Ok(bytes);
            }
            let Call { exchange, caller } = self.sent.pop_front().expect("it was just looked at");
            let answers = exchange.into_answers();
            self.mid_listing = matches!(answers.last(), Some(Answer::Page { more: true, .. }));
            if self.mid_listing && !self.sent.is_empty() {
                return Err(io::Error::other("it was used in the midst of a listing"));
            }
            _ = caller.send(answers);
        }
        if self.input.is_empty() || self.mid_listing {
            return Ok(0);
        }
        Err(surprise("an answer to no command"))
    }

    fn poll_read(&mut self, cx: &mut Context<'_>, needed: usize) -> Poll<io::Result<()>> {
        let free = self.input.capacity() - self.input.len();
        if free < needed.clamp(LEAST_ROOM, MOST_ROOM / 2) {
            self.input.reserve((needed + LEAST_ROOM).clamp(ROOM, MOST_ROOM.max(self.input.len())));
        }
        match ready!(pin!(self.stream.read_buf(&mut self.input)).poll(cx))? {
            0 => Poll::Ready(Err(io::Error::other("it hung up"))),
            _ => Poll::Ready(Ok(())),
        }
    }
}
