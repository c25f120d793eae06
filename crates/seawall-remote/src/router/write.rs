//! A write to both sides of a pair.
//!
//! The first side that serves decides a condition, so that of two instances which agree on that
//! side only one wins. The other takes the value only if it meets a condition of its own, and is
//! otherwise emptied: a write that is held up on its way can then never undo a later one.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::join;
use tokio::time::Instant;

use super::copy::{SKEW, is_marker, reserve};
use super::coverage::{Coverage, Reach};
use super::pair::{Answer, Pair, ask, unmarked};
use crate::client::Client;
use crate::fault::Fault;
use crate::key::Key;
use crate::request::{Action, Condition, Put, Reply, Request};
use crate::route::{Pairing, Read};

struct Write<'w> {
    pair: &'w Arc<Pair>,
    key: &'w Key,
    /// The one that decides, and then the other.
    homes: [&'w Client; 2],
    /// Whether the other holds values too, rather than only being emptied.
    shares: bool,
}

/// With, for each home, whether it is now in step with the answer.
type Outcome = (Answer, [bool; 2]);

impl Pair {
    pub async fn apply(self: &Arc<Self>, request: &Request, coverage: Option<&Coverage>) -> Answer {
        let (key, began, fence) = (&request.key, Instant::now(), self.fence.own());
        let (homes, sole) = (self.homes(key), self.sole_side());
        let first = sole.unwrap_or_else(|| usize::from(!homes[0].is_up(key)));
        let homes = [homes[first], homes[1 - first]];
        let shares = sole.is_none() && homes[1].is_up(key);
        let is_half_done = fence.is_some_and(|(side, id)| {
            side == first && coverage.is_some_and(|coverage| coverage.after == Reach::Fenced(id))
        });
        let write = Write { pair: self, key, homes, shares };
        let (mut answer, mut in_step) = match &request.action {
            Action::Get => write.reconcile().await,
            Action::Delete { notice } if is_half_done => {
                let answer = write.empty(1, notice).await;
                (Ok(Reply::Done), [true, answer.is_ok()])
            }
            Action::Delete { notice } => write.delete(notice).await,
            Action::Put(put) if !shares => write.put_on_one(put).await,
            Action::Put(put) => match put.only_if {
                Condition::Always => write.overwrite(put).await,
                Condition::Missing => write.create(put).await,
                Condition::StartsWith(_) => write.replace(put).await,
            },
        };

        // Its caller may find that what is there will do, and count that as its own write.
        if let (Action::Put(_), Ok(Reply::Found(Some(_))), Some(_)) =
            (&request.action, &answer, coverage)
        {
            (answer, in_step) = write.reconcile().await;
        }
        if let (Action::Put(put), Ok(Reply::Done), Some(missed)) =
            (&request.action, &answer, in_step.iter().position(|is_in_step| !is_in_step))
        {
            self.note_missed(key, put, first ^ missed);
        }
        let reach = match fence {
            _ if answer.is_err() || in_step == [true; 2] && began.elapsed() < SKEW => Reach::All,
            Some((side, id)) if side == first && in_step[0] => Reach::Fenced(id),
            _ => Reach::Some,
        };
        coverage.inspect(|coverage| coverage.note(reach));
        unmarked(answer)
    }
}

impl Write<'_> {
    async fn put(&self, home: usize, put: &Put, only_if: Condition) -> Answer {
        ask(self.homes[home], Request::put(self.key.clone(), Put { only_if, ..put.clone() })).await
    }

    async fn empty(&self, home: usize, notice: &Option<Bytes>) -> Answer {
        ask(self.homes[home], Request::delete(self.key.clone(), notice.clone())).await
    }

    /// The put on its own condition, to which a marker is nothing.
    async fn decide(&self, home: usize, put: &Put) -> Answer {
        match self.put(home, put, put.only_if.clone()).await? {
            Reply::Found(Some(held)) if put.only_if == Condition::Missing && is_marker(&held) => {
                self.put(home, put, Condition::StartsWith(held)).await
            }
            reply => Ok(reply),
        }
    }

    /// Brings `home` in step with a put that the other has applied.
    async fn follow(&self, home: usize, put: &Put, only_if: Option<Condition>) -> Outcome {
        if let Some(only_if) = only_if
            && self.put(home, put, only_if).await == Ok(Reply::Done)
        {
            return (Ok(Reply::Done), [true; 2]);
        }
        let mut in_step = [true; 2];
        in_step[home] = self.empty(home, &put.notice).await.is_ok();
        if self.shares {
            self.pair.mend(self.key);
        }
        (Ok(Reply::Done), in_step)
    }

    async fn delete(&self, notice: &Option<Bytes>) -> Outcome {
        let (first, second) = join(self.empty(0, notice), self.empty(1, notice)).await;
        let in_step = [first.is_ok(), second.is_ok()];
        (first.or(second), in_step)
    }

    async fn put_on_one(&self, put: &Put) -> Outcome {
        match self.decide(0, put).await {
            Ok(Reply::Done) => self.follow(1, put, None).await,
            answer => (answer, [true; 2]),
        }
    }

    /// If either half may yet land, it fails: its caller must not build on it.
    async fn overwrite(&self, put: &Put) -> Outcome {
        match join(self.decide(0, put), self.decide(1, put)).await {
            (Ok(_), Ok(_)) => (Ok(Reply::Done), [true; 2]),
            (Ok(_), Err(Fault::Refused(_))) => self.follow(1, put, None).await,
            (Err(Fault::Refused(_)), Ok(_)) => self.follow(0, put, None).await,
            (Err(fault), _) | (_, Err(fault)) => (Err(fault), [false; 2]),
        }
    }

    /// The second home is reserved before the first shows the value. Otherwise the value could be
    /// read there and invalidated, and only then arrive here.
    async fn create(&self, put: &Put) -> Outcome {
        let marker = match reserve(self.homes[1], self.key, Condition::Missing).await {
            Ok(Err(held @ Some(_))) => return (Ok(Reply::Found(held)), [true; 2]),
            reserved => reserved.ok().and_then(Result::ok),
        };
        match self.decide(0, put).await {
            Ok(Reply::Done) => self.follow(1, put, marker.map(Condition::StartsWith)).await,
            answer => (answer, [true; 2]),
        }
    }

    async fn replace(&self, put: &Put) -> Outcome {
        match unmarked(self.decide(0, put).await) {
            Ok(Reply::Done) => self.follow(1, put, Some(put.only_if.clone())).await,
            answer @ Ok(Reply::Found(Some(_))) => {
                // The caller may have read the other home, and would go on finding the same there.
                if self.pair.pairing != Pairing::Mirror(Read::First) {
                    let replaced = reserve(self.homes[1], self.key, put.only_if.clone()).await;
                    if let Err(Fault::Refused(_)) = replaced {
                        let _either_way = self.empty(1, &None).await;
                    }
                    self.pair.mend(self.key);
                }
                (answer, [true; 2])
            }
            answer @ Err(Fault::Refused(_)) => (answer, [true; 2]),
            first => match (first, self.decide(1, put).await) {
                (_, Ok(Reply::Done)) => self.follow(0, put, None).await,
                (first, second) => (first.and(second), [true; 2]),
            },
        }
    }

    /// A read that leaves no home with anything but its answer, not even a copy on its way.
    async fn reconcile(&self) -> Outcome {
        let get = |home: usize| ask(self.homes[home], Request::get(self.key.clone()));
        let held = <[_; 2]>::from(join(get(0), get(1)).await);
        let answer = match held.clone().map(unmarked) {
            [Ok(Reply::Found(None)) | Err(_), second @ Ok(_)] if self.shares => second,
            [first, _] => first,
        };
        let mut in_step = [false; 2];
        for (home, held) in
            held.iter().enumerate().filter(|(_, held)| held.is_ok() && answer.is_ok())
        {
            in_step[home] = *held == answer
                || *held == Ok(Reply::Found(None))
                || self.empty(home, &None).await.is_ok();
        }
        (answer, in_step)
    }
}
