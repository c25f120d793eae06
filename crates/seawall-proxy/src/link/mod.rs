//! One connection to one server, which all of a worker's clients share.

#[cfg(fuzzing)]
pub mod fuzz;
mod login;
mod queue;
mod reader;

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use seawall_remote::{Fault, Stream};
use tokio::time::{Instant, Sleep, sleep, timeout};

use self::queue::Queue;
use self::reader::Reader;
use crate::buffers::LARGE;
use crate::client::Outbox;
use crate::pool::{Pool, Server};
use crate::stats::{ServerCounts, ServerStat};
use crate::wire::Message;

/// For connecting and logging in, and for the last replies after a reload, where the pool has no `timeout`.
const PATIENCE: Duration = Duration::from_secs(5);

/// A server's reply, or why there is none.
pub type Answer = Result<Bytes, Fault>;

/// Where an answer goes.
pub enum Sink {
    /// A place in a client's replies.
    Part(Rc<Outbox>, u64),
    Then(Box<dyn FnOnce(Answer)>),
}

impl Sink {
    pub fn then(next: impl FnOnce(Answer) + 'static) -> Self {
        Self::Then(Box::new(next))
    }

    #[inline]
    pub fn fill(self, answer: Answer) {
        match self {
            Self::Part(outbox, part) => outbox.fill(part, answer),
            Self::Then(next) => next(answer),
        }
    }
}

/// Once dropped, it closes when its last request is answered.
pub struct Link(Rc<RefCell<Queue>>);

struct Driver {
    queue: Rc<RefCell<Queue>>,
    pool: Arc<Pool>,
    server: usize,
    worker: usize,
    is_resp3: bool,
}

/// Why a connection ended.
enum End {
    Unwanted,
    Broken(ServerStat, Fault),
}

impl Link {
    /// It connects at its first request, or at once if the pool says `preconnect`.
    pub fn open(pool: &Arc<Pool>, server: usize, worker: usize, is_resp3: bool) -> Self {
        let queue = Rc::new(RefCell::new(Queue::new(pool.dialect)));
        let driver = Driver { queue: queue.clone(), pool: pool.clone(), server, worker, is_resp3 };
        tokio::task::spawn_local(driver.run());
        Self(queue)
    }

    #[inline]
    pub fn send(&self, client: u64, message: Message<'_>, sink: Sink) {
        let mut queue = self.0.borrow_mut();
        if queue.is_swamped() {
            drop(queue);
            return sink.fill(Err(Fault::unavailable(
                "the server has stalled, with too much waiting for it",
            )));
        }
        queue.push(client, message, sink);
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.0.borrow_mut().abandon();
    }
}

impl Driver {
    fn server(&self) -> &Server {
        &self.pool.servers[self.server]
    }

    fn counts(&self) -> &ServerCounts {
        self.server().node.counts(self.worker)
    }

    async fn run(self) {
        let mut is_eager = self.pool.settings.preconnect;
        while std::mem::take(&mut is_eager)
            || poll_fn(|cx| self.queue.borrow_mut().poll_work(cx)).await
        {
            let end = match self.connect().await {
                Ok((stream, reader)) => self.converse(stream, reader).await,
                Err(end) => end,
            };
            let End::Broken(kind, fault) = end else { return };
            self.counts().add(kind, 1);
            let sinks = self.queue.borrow_mut().give_up(self.counts());
            if !sinks.is_empty() {
                self.pool.note_failure(self.server, &fault);
            }
            sinks.into_iter().for_each(|sink| sink.fill(Err(fault.clone())));
        }
    }

    async fn connect(&self) -> Result<(Stream, Reader), End> {
        let endpoint = &self.server().endpoint;
        let connecting = async {
            let (mut stream, mut reader) = (endpoint.dial().await?, Reader::new(self.pool.dialect));
            login::log_in(&mut stream, &mut reader, endpoint, self.is_resp3).await?;
            Ok((stream, reader))
        };
        match timeout(self.pool.settings.timeout.unwrap_or(PATIENCE), connecting).await {
            Ok(connected) => connected.map_err(|fault| End::Broken(ServerStat::Errors, fault)),
            Err(_) => {
                Err(self.broken(ServerStat::Timeouts, &"it could not be connected to in time"))
            }
        }
    }

    async fn converse(&self, stream: Stream, mut reader: Reader) -> End {
        self.queue.borrow_mut().stream = Some(stream);
        self.counts().add(ServerStat::Connections, 1);
        let mut alarm = pin!(sleep(Duration::ZERO));
        let end = poll_fn(|cx| {
            let polled = self.poll(cx, &mut reader, alarm.as_mut());
            self.queue.borrow_mut().report(self.counts());
            polled
        });
        let Err(end) = end.await;
        self.counts().add(ServerStat::Connections, -1);
        end
    }

    fn broken(&self, kind: ServerStat, cause: &dyn std::fmt::Display) -> End {
        End::Broken(kind, Fault::unavailable(format!("{}: {cause}", self.server().endpoint)))
    }

    /// Where another server can stand in, one that says that it cannot serve has failed.
    #[cold]
    fn give_up_on(&self, sink: Sink, reply: &[u8]) -> End {
        let cause = String::from_utf8_lossy(&reply[1..]);
        let fault = Fault::unavailable(format!("{}: {}", self.server().endpoint, cause.trim_end()));
        self.pool.note_failure(self.server, &fault);
        sink.fill(Err(fault.clone()));
        End::Broken(ServerStat::Errors, fault)
    }

    fn poll_fill(&self, cx: &mut Context<'_>, reader: &mut Reader) -> Poll<std::io::Result<usize>> {
        self.queue
            .borrow_mut()
            .stream
            .as_mut()
            .map_or(Poll::Pending, |stream| reader.poll_fill(cx, stream))
    }

    /// Reads even while it cannot write: a server stops reading when its replies are not taken.
    fn poll(
        &self,
        cx: &mut Context<'_>,
        reader: &mut Reader,
        mut alarm: Pin<&mut Sleep>,
    ) -> Poll<Result<std::convert::Infallible, End>> {
        let (now, lost) = (Instant::now(), |error| self.broken(ServerStat::Errors, &error));
        let _or_blocked = self.queue.borrow_mut().poll_write(cx, now).map_err(lost)?;
        while let Poll::Ready(read) = self.poll_fill(cx, reader).map_err(lost)? {
            if read == 0 {
                return Poll::Ready(Err(self.broken(ServerStat::Eof, &"it closed the connection")));
            }
            self.counts().add(ServerStat::ResponseBytes, read as i64);
            self.queue.borrow_mut().moved = Some(now);
            loop {
                // A sink may send something on this very link.
                let next = reader.next(&mut self.queue.borrow_mut());
                match next.map_err(|what| {
                    self.broken(ServerStat::Errors, &format_args!("it sent {what}"))
                })? {
                    Some((sink, reply))
                        if self.pool.is_watched && self.pool.dialect.is_unfit(&reply) =>
                    {
                        return Poll::Ready(Err(self.give_up_on(sink, &reply)));
                    }
                    Some((sink, reply)) => {
                        self.server().node.note_reply();
                        sink.fill(Ok(reply));
                    }
                    None => break,
                }
            }
            // Clients pass large replies on while those are still in the core's cache.
            if read >= LARGE {
                cx.waker().wake_by_ref();
                break;
            }
        }

        let mut queue = self.queue.borrow_mut();
        if queue.is_finished() {
            return Poll::Ready(Err(End::Unwanted));
        }
        let timeout = self.pool.settings.timeout.or(queue.is_abandoned.then_some(PATIENCE));
        let Some((oldest, timeout)) = queue.oldest().zip(timeout) else {
            return Poll::Pending;
        };
        // The alarm is moved only when it has rung, which spares the timer most requests.
        while oldest + timeout > alarm.deadline() {
            ready!(alarm.as_mut().poll(cx));
            alarm.as_mut().reset(oldest + timeout);
        }
        ready!(alarm.poll(cx));
        Poll::Ready(Err(
            self.broken(ServerStat::Timeouts, &format_args!("no reply came within {timeout:?}"))
        ))
    }
}
