//! One client's connection, from its first byte to its last.

mod handshake;
mod memcached;
mod outbox;
mod redis;
mod transaction;

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use seawall_remote::{Credentials, Protocol};
use subtle::ConstantTimeEq;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, Sleep, sleep_until, timeout};

pub use self::outbox::Outbox;
use self::outbox::Replies;
use crate::buffers::Buffer;
use crate::limits;
use crate::station::{Caller, Station};
use crate::worker::{Door, Seat};

/// While draining, a client is let go once it has been quiet for this long, or at the next gap
/// between its requests once the second has passed.
const QUIET: Duration = Duration::from_millis(100);
const LAST_ORDERS: Duration = Duration::from_secs(2);
/// How long replies are still sent to a client that will send no more.
const FAREWELL: Duration = Duration::from_secs(30);
/// Closing a socket with unread bytes would destroy the replies that are still on their way.
const LINGER: Duration = Duration::from_secs(1);
/// Enough to notice that a client whose requests are waiting has gone.
const PEEK: usize = 1 << 20;

pub trait Socket: AsyncRead + AsyncWrite + Unpin {}

impl<S: AsyncRead + AsyncWrite + Unpin> Socket for S {}

/// Where a client stands in its protocol.
trait Session {
    /// Deals with the request at the start of `input`.
    fn step(&mut self, input: &[u8], desk: &Desk<'_>) -> Step;

    fn is_logged_in(&self) -> bool;

    /// Whether its next request belongs with the last.
    fn is_midway(&self) -> bool {
        false
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    /// So many bytes were a request.
    Took(usize),
    /// At least so many more must come.
    Needs(usize),
    /// It must wait for earlier replies.
    Held,
    Closing,
}

/// What a session works with.
struct Desk<'d> {
    station: &'d Rc<Station>,
    outbox: &'d Rc<Outbox>,
    login: Option<&'d Credentials>,
}

struct Client<'c, S> {
    socket: &'c mut dyn Socket,
    door: &'c Door,
    seat: &'c Seat,
    session: S,
    input: Buffer,
    outbox: Rc<Outbox>,
    /// That of the station which its unanswered requests went through.
    generation: u64,
    has_ended: bool,
    is_closing: bool,
    alarm: Option<Pin<Box<Sleep>>>,
}

pub async fn serve(
    mut socket: &mut dyn Socket,
    door: &Door,
    seat: &Seat,
    id: u64,
) -> io::Result<()> {
    let (station, is_welcome) = (door.station(), door.front().login.is_none());
    let outbox = Outbox::new(station.pool.dialect, station.counts());
    let (caller, protocol) = (Caller { id, is_resp3: false }, station.pool.dialect.0);
    drop(station);
    let _listed = door.list(id, &outbox);
    match protocol {
        Protocol::Redis => {
            converse(socket, door, seat, outbox, redis::Redis::new(caller, is_welcome)).await?
        }
        Protocol::Memcached => {
            converse(socket, door, seat, outbox, memcached::Memcached::new(caller, is_welcome))
                .await?;
        }
    }
    let linger = async {
        socket.shutdown().await?;
        tokio::io::copy(&mut socket, &mut tokio::io::sink()).await
    };
    let _either_way = timeout(LINGER, Box::pin(linger)).await;
    Ok(())
}

async fn converse(
    socket: &mut dyn Socket,
    door: &Door,
    seat: &Seat,
    outbox: Rc<Outbox>,
    session: impl Session,
) -> io::Result<()> {
    let (input, generation, has_ended, is_closing, alarm) = Default::default();
    let mut client = Client {
        socket,
        door,
        seat,
        session,
        input,
        outbox,
        generation,
        has_ended,
        is_closing,
        alarm,
    };
    poll_fn(|cx| client.poll(cx)).await
}

impl<S: Session> Client<'_, S> {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut was_heard = false;
        loop {
            let step = self.execute();
            let mut replies = self.outbox.replies();
            if replies.is_shut {
                return Poll::Ready(Err(io::Error::other(
                    "it has left over 1 GiB of replies unread",
                )));
            }
            replies.waker.get_or_insert_with(|| cx.waker().clone());
            let was_full = step == Step::Held && self.is_full(&replies);
            let is_written = replies.output.poll_drain(cx, &mut self.socket)?.is_ready();
            let (is_settled, has_room) = (is_written && replies.is_idle(), !self.is_full(&replies));
            drop(replies);
            if was_full && has_room {
                continue;
            }
            if is_settled && (self.has_ended || step == Step::Closing) {
                return Poll::Ready(Ok(()));
            }

            let held = self.input.unread().len();
            let needed = match step {
                _ if self.has_ended => None,
                Step::Needs(bytes) => Some(bytes),
                _ if !self.session.is_logged_in() => (held < limits::BEFORE_LOGIN).then_some(0),
                _ => (held < if is_written { PEEK } else { limits::READ_AHEAD }).then_some(0),
            };
            match needed.map(|needed| self.input.poll_fill(cx, &mut self.socket, needed)) {
                Some(Poll::Ready(Ok(1..))) => was_heard = true,
                // TLS calls it an error when a client leaves without a word.
                Some(Poll::Ready(Err(error))) if error.kind() != io::ErrorKind::UnexpectedEof => {
                    return Poll::Ready(Err(error));
                }
                Some(Poll::Ready(_)) => {
                    self.has_ended = true;
                    self.seat.vacate();
                }
                _ => return self.poll_patience(cx, is_settled && held == 0, was_heard),
            }
        }
    }

    #[inline]
    fn is_full(&self, replies: &Replies) -> bool {
        replies.is_full()
            || !self.session.is_logged_in() && replies.output.len() >= limits::BEFORE_LOGIN
    }

    /// Starts every request that has come, until one cannot be.
    fn execute(&mut self) -> Step {
        if self.is_closing {
            return Step::Closing;
        } else if self.input.unread().is_empty() {
            return Step::Needs(1);
        }
        let (station, front) = (self.door.station(), self.door.front());
        // After a reload its requests take other connections, and must not overtake the earlier.
        if station.generation != self.generation && !self.outbox.replies().is_idle() {
            return Step::Held;
        }
        self.generation = station.generation;
        let desk = Desk { station: &station, outbox: &self.outbox, login: front.login.as_ref() };
        loop {
            if self.is_full(&self.outbox.replies()) {
                return Step::Held;
            }
            match self.session.step(self.input.unread(), &desk) {
                Step::Took(bytes) => self.input.consume(bytes),
                step => {
                    self.is_closing = step == Step::Closing;
                    return step;
                }
            }
        }
    }

    /// Ends a connection that is only being kept for its replies, or is being drained.
    fn poll_patience(
        &mut self,
        cx: &mut Context<'_>,
        is_idle: bool,
        was_heard: bool,
    ) -> Poll<io::Result<()>> {
        let wait = match self.door.closed_at() {
            _ if self.has_ended || self.is_closing => FAREWELL,
            Some(_) if !is_idle || self.session.is_midway() => {
                self.alarm = None;
                return Poll::Pending;
            }
            Some(since) if since.elapsed() > LAST_ORDERS => return Poll::Ready(Ok(())),
            Some(_) => QUIET,
            None => return Poll::Pending,
        };
        let due = Instant::now() + wait;
        let alarm = self.alarm.get_or_insert_with(|| Box::pin(sleep_until(due)));
        if was_heard || wait == FAREWELL && !alarm.is_elapsed() {
            alarm.as_mut().reset(due);
        }
        alarm.as_mut().poll(cx).map(Ok)
    }
}

impl<S> Drop for Client<'_, S> {
    fn drop(&mut self) {
        self.outbox.replies().shut();
    }
}

impl Desk<'_> {
    #[inline]
    fn say(&self, reply: &[u8]) {
        self.outbox.say(&[reply]);
    }

    /// Whether a write must wait, since an earlier read may yet be sent again and would then see it.
    #[inline]
    fn holds_writes(&self) -> bool {
        self.station.pool.repeats_reads && self.outbox.replies().awaits_reads()
    }

    /// Whether a command for the whole pool must wait, since an earlier one may be waiting its turn.
    fn holds_keyless(&self) -> bool {
        !self.station.pool.is_plain && !self.outbox.replies().is_idle()
    }

    fn accepts(&self, user: &[u8], password: &[u8]) -> bool {
        self.login.is_none_or(|login| {
            let name = login.user.as_deref().unwrap_or("default").as_bytes();
            (user.ct_eq(name) & password.ct_eq(login.password.as_bytes())).into()
        })
    }
}
