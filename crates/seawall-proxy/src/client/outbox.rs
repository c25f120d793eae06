//! A client's replies, put together from their parts and kept in the order of its requests.

use std::cell::{RefCell, RefMut};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;

use bytes::Bytes;

use crate::buffers::Output;
use crate::limits;
use crate::link::{Answer, Sink};
use crate::stats::{PoolCounts, PoolStat};
use crate::wire::dialect::Dialect;
use crate::wire::memcached::Quiet;
use crate::wire::resp;

/// Until a client's replies have shown otherwise, they are taken to be this large.
const FIRST_GUESS: usize = 32 << 10;

pub const END: &[u8] = b"END\r\n";

/// How a reply is made of its parts. If one has failed, the reply is that failure.
#[derive(Clone, Copy)]
pub enum Join {
    /// The only part, or any of several that say the same.
    One(Quiet),
    /// A RESP array of them.
    Array,
    /// memcached's items, and one `END`.
    Items,
    /// The same, of parts that each have an `END`.
    Retrievals,
    /// The sum of RESP integers.
    Sum,
    /// RESP arrays of 0 and 1, as one with a 1 where all have one.
    Every,
}

impl Join {
    pub const PLAIN: Self = Self::One(Quiet::No);
}

pub struct Outbox(RefCell<Replies>);

pub struct Replies {
    dialect: Dialect,
    counts: Arc<PoolCounts>,
    pub output: Output,
    orders: VecDeque<Order>,
    parts: VecDeque<Option<Answer>>,
    /// The number of the first of `parts`, and how many from there on have come.
    first: u64,
    ready: usize,
    /// How many of `parts` belong to an order.
    ordered: usize,
    /// The number after that of the last part that is a read's.
    reads_until: u64,
    request_bytes: usize,
    /// Of the parts that have come.
    part_bytes: usize,
    usual_part: usize,
    pub waker: Option<Waker>,
    /// Whether the client has gone, or has let too much pile up.
    pub is_shut: bool,
}

struct Order {
    parts: u32,
    request_bytes: u32,
    join: Join,
}

impl Outbox {
    pub fn new(dialect: Dialect, counts: Arc<PoolCounts>) -> Rc<Self> {
        let (output, orders, parts, first, ready, ordered, reads_until) = Default::default();
        let (request_bytes, part_bytes, waker, is_shut) = Default::default();
        Rc::new(Self(RefCell::new(Replies {
            dialect,
            counts,
            output,
            orders,
            parts,
            first,
            ready,
            ordered,
            reads_until,
            request_bytes,
            part_bytes,
            usual_part: FIRST_GUESS,
            waker,
            is_shut,
        })))
    }

    #[inline]
    pub fn replies(&self) -> RefMut<'_, Replies> {
        self.0.borrow_mut()
    }

    /// One more part of the reply that is being ordered.
    #[inline]
    pub fn part(self: &Rc<Self>) -> Sink {
        let mut replies = self.replies();
        replies.parts.push_back(None);
        Sink::Part(self.clone(), replies.first + replies.parts.len() as u64 - 1)
    }

    /// Makes one reply of the parts since the last.
    #[inline]
    pub fn order(&self, join: Join, request_bytes: usize, is_read: bool) {
        let replies = &mut *self.replies();
        let parts =
            replies.parts.len() - std::mem::replace(&mut replies.ordered, replies.parts.len());
        replies.orders.push_back(Order {
            parts: parts as u32,
            request_bytes: request_bytes as u32,
            join,
        });
        replies.request_bytes += request_bytes;
        if is_read {
            replies.reads_until = replies.first + replies.parts.len() as u64;
        }
        if parts > 1 {
            replies.counts.add(PoolStat::Fragments, parts as i64);
        }
        replies.assemble();
    }

    /// A reply that needs no server.
    #[inline]
    pub fn say(self: &Rc<Self>, pieces: &[&[u8]]) {
        let mut replies = self.replies();
        if replies.orders.is_empty() {
            return pieces.iter().for_each(|piece| replies.output.push(piece));
        }
        drop(replies);
        self.part().fill(Ok(pieces.concat().into()));
        self.order(Join::PLAIN, 0, false);
    }

    #[inline]
    pub fn fill(&self, part: u64, answer: Answer) {
        let replies = &mut *self.replies();
        if replies.is_shut {
            return;
        }
        let size = answer.as_ref().map_or(0, Bytes::len);
        replies.part_bytes += size;
        replies.usual_part = size.max(replies.usual_part - replies.usual_part / 16);
        let at = (part - replies.first) as usize;
        replies.parts[at] = Some(answer);
        replies.is_shut = replies.part_bytes + replies.output.len() > limits::UNREAD;
        if at == replies.ready && replies.assemble() || replies.is_shut {
            replies.waker.take().into_iter().for_each(Waker::wake);
        }
    }
}

impl Replies {
    /// Whether every request has been answered.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.orders.is_empty()
    }

    #[inline]
    pub fn awaits_reads(&self) -> bool {
        self.reads_until > self.first
    }

    /// Whether the client's further requests must wait.
    #[inline]
    pub fn is_full(&self) -> bool {
        let expected = self.parts.len() * self.usual_part;
        self.parts.len() >= limits::PIPELINE
            || expected.max(self.request_bytes).max(self.output.len()) >= limits::PIPELINE_BYTES
    }

    pub fn shut(&mut self) {
        (self.is_shut, self.parts, self.output) = (true, VecDeque::new(), Output::default());
    }

    /// Puts out the replies whose turn it is, and returns whether there were any.
    #[inline]
    fn assemble(&mut self) -> bool {
        while self.parts.get(self.ready).is_some_and(Option::is_some) {
            self.ready += 1;
        }
        let before = self.orders.len();
        while let Some(order) = self.orders.pop_front_if(|order| order.parts as usize <= self.ready)
        {
            let count = order.parts as usize;
            match (order.join, self.parts.front()) {
                (Join::One(Quiet::No), Some(Some(Ok(_)))) if count == 1 => {
                    let reply = self.pop();
                    self.output.push_shared(reply);
                }
                (join, _) => self.join(join, count),
            }
            (self.first, self.ready) = (self.first + count as u64, self.ready - count);
            self.ordered -= count;
            self.request_bytes -= order.request_bytes as usize;
        }
        self.orders.len() < before
    }

    #[inline]
    fn pop(&mut self) -> Bytes {
        let reply = self.parts.pop_front().flatten().and_then(Result::ok).unwrap_or_default();
        self.part_bytes -= reply.len();
        reply
    }

    fn join(&mut self, join: Join, count: usize) {
        let failure = self.parts.range(..count).flatten().find_map(|part| match part {
            Ok(reply) => self.dialect.is_error(reply).then(|| reply.clone()),
            Err(fault) => {
                self.counts.add(PoolStat::ForwardErrors, 1);
                Some(self.dialect.error(fault).into())
            }
        });
        let whole = match (failure, join) {
            (None, Join::Array) => {
                resp::write_header(b'*', count, |piece| self.output.push(piece));
                return self.pass_on(count, 0);
            }
            (None, Join::Items | Join::Retrievals) => {
                self.pass_on(count, if matches!(join, Join::Items) { 0 } else { END.len() });
                return self.output.push(END);
            }
            (failure, join) => {
                let parts = (0..count).map(|_| self.pop());
                let joined = parts.reduce(|sum, part| match join {
                    Join::Sum => {
                        let [sum, part] =
                            [sum, part].map(|reply| resp::integer(&reply).unwrap_or(0));
                        format!(":{}\r\n", sum.saturating_add(part)).into()
                    }
                    Join::Every => {
                        sum.iter().zip(&part).map(|(one, other)| *one.min(other)).collect()
                    }
                    _ => sum,
                });
                failure.or(joined).unwrap_or_default()
            }
        };
        match join {
            Join::One(Quiet::Wholly) => {}
            Join::One(Quiet::About(usual))
                if usual.iter().any(|start| whole.starts_with(start)) => {}
            _ => self.output.push_shared(whole),
        }
    }

    /// Puts out so many parts, each without its last `cut` bytes.
    #[inline]
    fn pass_on(&mut self, count: usize, cut: usize) {
        for _ in 0..count {
            let mut part = self.pop();
            part.truncate(part.len().saturating_sub(cut));
            self.output.push_shared(part);
        }
    }
}
