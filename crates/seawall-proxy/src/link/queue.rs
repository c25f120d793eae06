//! The requests that a link has yet to write, or to have answered.

use std::collections::VecDeque;
use std::io;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use seawall_remote::{Protocol, Stream};
use tokio::task::yield_now;
use tokio::time::Instant;

use super::Sink;
use crate::buffers::{Buffer, LARGE, MOST_ROOM, Output};
use crate::limits;
use crate::stats::{ServerCounts, ServerStat};
use crate::wire::dialect::Dialect;
use crate::wire::{Message, resp};

/// A server is slower over a much longer retrieval. One client's is kept whole up to the most, so
/// that it sees all of an `MSET` or none.
const ENOUGH_MERGED: u32 = 200;
const MOST_MERGED: u32 = 16_384;
/// A write costs both sides more than a request does. So with fewer than this, the worker first
/// looks so many times for clients that are ready. It never waits for one.
const WORTH_A_WRITE: u64 = 16;
const MOST_YIELDS: u8 = 2;
/// How long a server may take and send nothing before its backlog is capped.
const STALL: Duration = Duration::from_secs(1);

/// What comes next from the server.
#[derive(Clone, Copy)]
pub enum Expect {
    /// So many replies, for one sink.
    Replies(u32),
    /// A retrieval, with a sink for each of so many keys.
    Items(u32),
}

pub struct Queue {
    dialect: Dialect,
    /// While it is connected.
    pub stream: Option<Stream>,
    output: Output,
    pub expected: VecDeque<Expect>,
    sinks: VecDeque<Sink>,
    /// For memcached, which leaves out the keys that it lacks: each item's, after its length.
    pub keys: Buffer,
    /// The retrieval that further keys can join: its verb, its keys as they are sent, and their number.
    verb: &'static [u8],
    merged: Vec<u8>,
    merging: u32,
    yields: u8,
    /// Whose key joined it last.
    client: u64,
    /// The totals at the end of each batch that is not fully answered, and when it was first up for
    /// writing.
    batches: VecDeque<(Totals, Instant)>,
    taken: Totals,
    answered: Totals,
    /// The values that were found and not found since the last report.
    pub hits: i64,
    pub misses: i64,
    /// The numbers that [`report`](Self::report) last gave.
    reported: [i64; 7],
    /// When the server last took or sent anything, or was first given work after a pause.
    pub moved: Option<Instant>,
    driver: Option<Waker>,
    pub is_abandoned: bool,
}

#[derive(Clone, Copy, Default)]
struct Totals {
    requests: u64,
    bytes: u64,
}

impl Queue {
    pub fn new(dialect: Dialect) -> Self {
        let (output, expected, sinks, keys, verb, merged, merging, batches) = Default::default();
        let (taken, answered, reported, driver, is_abandoned) = Default::default();
        Self {
            dialect,
            stream: None,
            output,
            expected,
            sinks,
            keys,
            verb,
            merged,
            merging,
            client: 0,
            yields: 0,
            batches,
            taken,
            answered,
            hits: 0,
            misses: 0,
            reported,
            moved: None,
            driver,
            is_abandoned,
        }
    }

    #[inline]
    pub fn is_swamped(&self) -> bool {
        (self.sinks.len() > limits::BACKLOG || self.output.len() > limits::BACKLOG_BYTES)
            && self.moved.is_some_and(|moved| moved.elapsed() > STALL)
    }

    /// Reads of single keys are merged, since a server answers one long retrieval much faster.
    #[inline]
    pub fn push(&mut self, client: u64, message: Message<'_>, sink: Sink) {
        if self.sinks.is_empty() && self.output.len() == 0 {
            self.moved = None;
        }
        match message {
            Message::Commands(pieces, replies) => {
                self.end_merge();
                pieces.iter().for_each(|piece| self.write(piece));
                self.expected.push_back(Expect::Replies(replies));
            }
            Message::Item(verb, key) => {
                let is_enough = self.merging >= ENOUGH_MERGED && self.client != client;
                if self.verb != verb || is_enough || self.merging == MOST_MERGED {
                    self.end_merge();
                }
                (self.verb, self.client, self.merging) = (verb, client, self.merging + 1);
                if self.dialect.0 == Protocol::Redis {
                    resp::write_string(key, &mut self.merged);
                } else {
                    self.merged.push(b' ');
                    self.merged.extend_from_slice(key);
                    self.keys.push(&[key.len() as u8]);
                    self.keys.push(key);
                }
            }
        }
        self.sinks.push_back(sink);
        self.taken.requests += 1;
        self.driver.take().into_iter().for_each(Waker::wake);
    }

    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.taken.bytes += bytes.len() as u64;
        match &mut self.stream {
            Some(stream) if bytes.len() >= LARGE => self.output.push_through(bytes, stream),
            _ => self.output.push(bytes),
        }
    }

    #[inline]
    fn end_merge(&mut self) {
        if self.merging == 0 {
            return;
        }
        let (count, mut keys) =
            (std::mem::take(&mut self.merging), std::mem::take(&mut self.merged));
        if self.dialect.0 == Protocol::Redis {
            resp::write_header(b'*', count as usize + 1, |piece| self.write(piece));
            resp::write_header(b'$', self.verb.len(), |piece| self.write(piece));
            [self.verb, b"\r\n", &keys].iter().for_each(|piece| self.write(piece));
        } else {
            [self.verb, &keys, b"\r\n"].iter().for_each(|piece| self.write(piece));
        }
        self.expected.push_back(Expect::Items(count));
        keys.clear();
        keys.shrink_to(MOST_ROOM);
        self.merged = keys;
    }

    /// The sink of the request that has just been answered.
    #[inline]
    pub fn pop_sink(&mut self) -> Sink {
        self.answered.requests += 1;
        self.sinks.pop_front().expect("whatever is expected has a sink")
    }

    /// Waits for a request, and returns false if none will come.
    pub fn poll_work(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        self.driver = Some(cx.waker().clone());
        match self.sinks.is_empty() {
            true if !self.is_abandoned => Poll::Pending,
            is_idle => Poll::Ready(!is_idle),
        }
    }

    pub fn poll_write(&mut self, cx: &mut Context<'_>, now: Instant) -> Poll<io::Result<()>> {
        self.driver.get_or_insert_with(|| cx.waker().clone());
        let batched = self.batches.back().map_or(self.answered, |(totals, _)| *totals);
        if (1..WORTH_A_WRITE).contains(&(self.taken.requests - batched.requests))
            && self.yields < MOST_YIELDS
        {
            self.yields += 1;
            let _wakes_later = pin!(yield_now()).poll(cx);
            return Poll::Pending;
        }
        self.yields = 0;
        self.end_merge();
        if batched.requests < self.taken.requests {
            self.batches.push_back((self.taken, now));
        }
        let before = self.output.len();
        let drained =
            self.stream.as_mut().map_or(Poll::Pending, |stream| self.output.poll_drain(cx, stream));
        if self.output.len() < before || self.moved.is_none() {
            self.moved = Some(now);
        }
        drained
    }

    /// When the request that has waited longest was first up for writing.
    pub fn oldest(&mut self) -> Option<Instant> {
        let answered = self.answered.requests;
        while let Some((totals, _)) =
            self.batches.pop_front_if(|(totals, _)| totals.requests <= answered)
        {
            self.answered.bytes = totals.bytes;
        }
        self.keys.release();
        self.batches.front().map(|(_, since)| *since)
    }

    pub fn abandon(&mut self) {
        self.is_abandoned = true;
        self.driver.take().into_iter().for_each(Waker::wake);
    }

    pub fn is_finished(&self) -> bool {
        self.is_abandoned && self.sinks.is_empty()
    }

    /// Starts afresh, and returns the sinks that will get no reply.
    pub fn give_up(&mut self, counts: &ServerCounts) -> VecDeque<Sink> {
        self.report(counts);
        let old = std::mem::replace(
            self,
            Self { is_abandoned: self.is_abandoned, ..Self::new(self.dialect) },
        );
        self.reported[3..].copy_from_slice(&old.reported[3..]);
        self.report(counts);
        old.sinks
    }

    /// Brings the server's statistics up to date. What is queued is counted by whole batches.
    pub fn report(&mut self, counts: &ServerCounts) {
        use ServerStat::*;
        counts.add(Hits, std::mem::take(&mut self.hits));
        counts.add(Misses, std::mem::take(&mut self.misses));
        let Self { taken, answered, .. } = *self;
        let written = taken.bytes - self.output.len() as u64;
        let sent =
            self.batches.partition_point(|(totals, _)| totals.bytes <= written).checked_sub(1);
        let sent = sent.map_or(0, |last| self.batches[last].0.requests).max(answered.requests);
        let now = [
            (Requests, taken.requests),
            (RequestBytes, taken.bytes),
            (Responses, answered.requests),
            (InQueue, taken.requests - sent),
            (InQueueBytes, taken.bytes - written),
            (OutQueue, sent - answered.requests),
            (OutQueueBytes, written.saturating_sub(answered.bytes)),
        ];
        for ((stat, now), reported) in now.into_iter().zip(&mut self.reported) {
            counts.add(stat, now as i64 - std::mem::replace(reported, now as i64));
        }
    }
}
