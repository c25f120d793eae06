//! Cuts a server's bytes into the replies that its queue expects.

use std::io;
use std::pin::pin;
use std::task::{Context, Poll};

use bytes::{Buf, Bytes, BytesMut};
use seawall_remote::memcached_frame::{self as frame, Framed};
use seawall_remote::{Protocol, Stream};
use tokio::io::AsyncReadExt;

use super::Sink;
use super::queue::{Expect, Queue};
use crate::buffers::MOST_ROOM;
use crate::limits;
use crate::wire::dialect::Dialect;
use crate::wire::{Parsed, resp};

/// The buffer is renewed at this size when less than the least is free.
const ROOM: usize = 64 << 10;
const LEAST_ROOM: usize = 4 << 10;

/// What a server has sent that fits no request. Nothing after it can be trusted.
type Surprise = String;

pub struct Reader {
    dialect: Dialect,
    /// Replies are slices of it, not copies.
    pub(super) input: BytesMut,
    needed: usize,
    resp: resp::Replies,
    /// Whether the header of a Redis retrieval has been read.
    is_in_array: bool,
    /// Within a transaction's replies, whether the first was an error.
    refused_multi: Option<bool>,
}

impl Reader {
    pub fn new(dialect: Dialect) -> Self {
        Self {
            dialect,
            input: BytesMut::new(),
            needed: 0,
            resp: Default::default(),
            is_in_array: false,
            refused_multi: None,
        }
    }

    pub fn poll_fill(
        &mut self,
        cx: &mut Context<'_>,
        stream: &mut Stream,
    ) -> Poll<io::Result<usize>> {
        if self.input.is_empty() && self.input.try_reclaim(2 * MOST_ROOM) {
            self.input = BytesMut::new();
        }
        if self.input.capacity() - self.input.len() < self.needed.clamp(LEAST_ROOM, MOST_ROOM / 2) {
            self.input.reserve((2 * self.needed).clamp(ROOM, MOST_ROOM.max(self.input.len())));
        }
        pin!(stream.read_buf(&mut self.input)).poll(cx)
    }

    /// The next answer and its sink, if it has come.
    #[inline]
    pub fn next(&mut self, queue: &mut Queue) -> Result<Option<(Sink, Bytes)>, Surprise> {
        self.needed = 0;
        while !self.input.is_empty() {
            let reply = match *queue.expected.front().ok_or("a reply to no request")? {
                Expect::Replies(left) => {
                    let Some(mut reply) = self.whole()? else { break };
                    if left > 1 {
                        self.refused_multi.get_or_insert(self.dialect.is_error(&reply));
                    } else if self.refused_multi.take() == Some(true) {
                        let cause = "the server refused MULTI, so the commands may have run singly";
                        reply = self.dialect.error(&cause).into();
                    }
                    queue.expected[0] = Expect::Replies(left - 1);
                    queue.expected.pop_front_if(|_| left == 1).map(|_| reply)
                }
                Expect::Items(left) if self.dialect.0 == Protocol::Redis => {
                    self.element(queue, left)?
                }
                Expect::Items(left) => self.item(queue, left)?,
            };
            match reply {
                Some(reply) => return Ok(Some((queue.pop_sink(), reply))),
                None if self.needed > 0 => break,
                None => {}
            }
        }
        Ok(None)
    }

    /// One whole reply.
    #[inline]
    pub fn whole(&mut self) -> Result<Option<Bytes>, Surprise> {
        Ok(self.length()?.map(|length| self.input.split_to(length).freeze()))
    }

    #[inline]
    fn length(&mut self) -> Result<Option<usize>, Surprise> {
        let parsed = match self.dialect.0 {
            Protocol::Redis => self.resp.next(&self.input)?,
            Protocol::Memcached => self.memcached_answer()?,
        };
        Ok(match parsed {
            Parsed::Whole((), length) => Some(length),
            Parsed::Needs(bytes) => self.wait_for(bytes),
        })
    }

    fn wait_for<T>(&mut self, bytes: usize) -> Option<T> {
        self.needed = bytes;
        None
    }

    #[inline]
    fn memcached_answer(&self) -> Result<Parsed<()>, Surprise> {
        let mut length = 0;
        loop {
            let frame = match frame::next(&self.input[length..], limits::VALUE)? {
                Framed::Whole(frame) => frame,
                Framed::Needs(bytes) => return Ok(Parsed::Needs(bytes)),
            };
            length += frame.length;
            // With this one, the server throws away the earlier answers that it has not yet sent.
            if frame.line.starts_with(b"SERVER_ERROR out of memory writing") {
                return Err(quoted(frame.line));
            } else if frame.item.is_none() && !frame.line.starts_with(b"STAT ") {
                return Ok(Parsed::Whole((), length));
            }
        }
    }

    /// The next of an `MGET`'s values. If it failed as a whole, each key gets that error.
    #[inline]
    fn element(&mut self, queue: &mut Queue, left: u32) -> Result<Option<Bytes>, Surprise> {
        if !self.is_in_array && !self.dialect.is_error(&self.input) {
            match resp::header(&self.input, 0) {
                Ok(None) => self.needed = 1,
                Ok(Some((count, end))) if self.input[0] == b'*' && count == Some(left as usize) => {
                    self.input.advance(end);
                    self.is_in_array = true;
                }
                _ => return Err("a reply that does not fit its MGET".into()),
            }
            return Ok(None);
        }
        let Some(length) = self.length()? else { return Ok(None) };
        let reply = match self.is_in_array || left == 1 {
            true => self.input.split_to(length).freeze(),
            false => Bytes::copy_from_slice(&self.input[..length]),
        };
        if self.is_in_array {
            *if self.dialect.is_miss(&reply) { &mut queue.misses } else { &mut queue.hits } += 1;
        }
        queue.expected[0] = Expect::Items(left - 1);
        self.is_in_array &= queue.expected.pop_front_if(|_| left == 1).is_none();
        Ok(Some(reply))
    }

    /// The next of a `get`'s items, which is empty if the server has passed over its key.
    #[inline]
    fn item(&mut self, queue: &mut Queue, left: u32) -> Result<Option<Bytes>, Surprise> {
        let frame = match frame::next(&self.input, limits::VALUE)? {
            Framed::Whole(frame) => frame,
            Framed::Needs(bytes) => return Ok(self.wait_for(bytes)),
        };
        let length = frame.length;
        let found = match (frame.item, left) {
            (Some((key, _)), 1..) => Some(key),
            (None, 1..) if frame.line == b"END" => None,
            (None, 0) if frame.line == b"END" => {
                self.input.advance(length);
                queue.expected.pop_front();
                return Ok(None);
            }
            (Some(_), 0) => return Err("a key that was not asked for".into()),
            (None, _) => return Err(quoted(frame.line)),
        };
        let keys = queue.keys.unread();
        let asked = &keys[1..=usize::from(keys[0])];
        let (is_hit, used) = (found == Some(asked), 1 + asked.len());
        queue.keys.consume(used);
        *if is_hit { &mut queue.hits } else { &mut queue.misses } += 1;
        queue.expected[0] = Expect::Items(left - 1);
        Ok(Some(if is_hit { self.input.split_to(length).freeze() } else { Bytes::new() }))
    }
}

/// Only an error is repeated, since anything else may be some client's data.
fn quoted(line: &[u8]) -> Surprise {
    match Dialect(Protocol::Memcached).is_error(line) {
        true => String::from_utf8_lossy(line).into_owned(),
        false => "an answer that does not fit its command".into(),
    }
}
