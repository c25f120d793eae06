//! The read of a plain value, which may be hot, or may wait for another client to set it.

use std::rc::Rc;

use seawall_remote::Key;
use tokio::time::{Instant, timeout_at};

use super::{Call, Caller, Station};
use crate::link::{Answer, Sink};
use crate::wire::{Effect, Kept, Message};

/// A read that may wait if it misses.
#[derive(Clone)]
struct Patient {
    caller: Caller,
    key: Key,
    message: Kept,
    /// When it stops waiting, once it has missed.
    deadline: Option<Instant>,
}

impl Station {
    /// One key of several. It never waits: two clients could each be waiting for the other.
    #[inline]
    pub fn get_one_of(
        self: &Rc<Self>,
        caller: Caller,
        key: &[u8],
        verb: &'static [u8],
        sink: Sink,
    ) {
        let mut hot = None;
        self.pool.peek_hot(key, |reply| hot = Some(reply.clone()));
        match hot {
            Some(reply) => sink.fill(Ok(reply)),
            None => self.get(caller, key, Message::Item(verb, key), false, sink),
        }
    }

    #[inline]
    pub fn get(
        self: &Rc<Self>,
        caller: Caller,
        key: &[u8],
        message: Message<'_>,
        may_wait: bool,
        sink: Sink,
    ) {
        if self.pool.is_plain {
            self.forward(caller, self.pool.homes(key).servers[0], message, sink);
        } else if may_wait && self.pool.settings.stampede_wait.is_some() {
            self.get_patiently(
                Patient { caller, key: key.into(), message: message.keep(), deadline: None },
                sink,
            );
        } else {
            self.get_and_keep(caller, key, message, sink);
        }
    }

    /// A key that is read twice within a second is hot.
    fn get_and_keep(
        self: &Rc<Self>,
        caller: Caller,
        key: &[u8],
        message: Message<'_>,
        mut sink: Sink,
    ) {
        let stamps = &self.pool.shared.stamps;
        if self.pool.hot.is_some()
            && self.sightings.is_repeat(stamps.hash(key))
            && let Some(stamp) = stamps.take(key)
        {
            let (station, key, asked) = (self.clone(), Key::from(key), Instant::now());
            sink = Sink::then(move |answer| {
                if let (Some(hot), Ok(reply)) = (&station.pool.hot, &answer)
                    && station.is_good(&answer)
                    && !station.pool.dialect.is_miss(reply)
                {
                    hot.keep(&key, reply, stamp, asked);
                }
                sink.fill(answer);
            });
        }
        let homes = self.pool.homes(key);
        self.send_with_care(
            Call { caller, homes, keys: &[key], effect: Effect::Read, message },
            true,
            sink,
        );
    }

    fn get_patiently(self: &Rc<Self>, read: Patient, sink: Sink) {
        let (station, read) = (self.clone(), Rc::new(read));
        let (sent, stamp) = (read.clone(), self.pool.shared.stamps.take(&read.key));
        let after = move |answer: Answer| match &answer {
            Ok(reply) if station.pool.dialect.is_miss(reply) => {
                let is_current = stamp.is_some_and(|stamp| station.pool.shared.stamps.holds(stamp));
                station.missed(&read, is_current, answer, sink);
            }
            _ => sink.fill(answer),
        };
        self.get_and_keep(
            sent.caller,
            &sent.key,
            sent.message.with(&[sent.message.bytes()]),
            Sink::then(after),
        );
    }

    /// The key has been written.
    pub(super) fn wake_waiters(&self, key: &[u8]) {
        if self.pool.settings.stampede_wait.is_some() {
            self.pool.lasting.claims.end(key);
        }
    }

    /// The first to miss is told so. The others read again when the key is set, or the wait is over.
    fn missed(self: Rc<Self>, read: &Patient, is_current: bool, miss: Answer, sink: Sink) {
        let (now, wait) = (Instant::now(), self.pool.settings.stampede_wait.unwrap_or_default());
        let deadline = read.deadline.unwrap_or(now + wait);
        let again = || Patient { deadline: Some(deadline), ..read.clone() };
        // The value that it would wait for may have come and gone past it.
        if !is_current && read.deadline.is_none() {
            return self.get_patiently(again(), sink);
        }
        match self
            .pool
            .lasting
            .claims
            .enter(&read.key, read.caller.id, wait)
            .filter(|_| now < deadline)
        {
            None => sink.fill(miss),
            Some(claim_ends) => {
                let again = again();
                tokio::task::spawn_local(async move {
                    let _either_way = timeout_at(deadline, claim_ends).await;
                    self.get_patiently(again, sink);
                });
            }
        }
    }
}
