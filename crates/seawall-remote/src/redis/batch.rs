//! Turns a batch into commands, and their answers into replies.

use std::collections::HashSet;

use bytes::{Buf, Bytes};
use redis::{Cmd, Pipeline, Value};

use super::connection::Route;
use super::identity::Mark;
use super::link::Link;
use super::script::{self, By};
use super::{LONGEST_KEY, errors};
use crate::fault::Fault;
use crate::request::{Action, Reply, Request};

/// Redis hangs up on an argument over 512 MiB.
const LONGEST_VALUE: usize = (512 << 20) - size_of::<Mark>();

pub(super) struct Batch<'b> {
    pub link: &'b Link,
    pub route: &'b Route,
    pub requests: &'b [Request],
    /// Empty through a proxy, as is the channel.
    pub mark: &'b [u8],
    pub channel: &'b str,
}

impl Batch<'_> {
    /// An answer for each request.
    pub async fn run(&self) -> Result<Vec<Value>, Fault> {
        let merges = matches!(self.route, Route::Standalone);
        if merges && !self.requests.is_empty() && self.requests.iter().all(is_sendable_read) {
            let answer = self.link.send(&mget(self.requests.iter())).await?;
            return self.split(answer, self.requests.len());
        }

        let (reads, writes): (Vec<_>, Vec<_>) = (0..self.requests.len())
            .filter(|&at| fits(&self.requests[at]))
            .partition(|&at| self.requests[at].action == Action::Get);
        let mut commands = Pipeline::with_capacity(writes.len() + 1);
        let (merged, single) = if merges { (&reads[..], &[][..]) } else { (&[][..], &reads[..]) };
        if !merged.is_empty() {
            commands.add_command(mget(merged.iter().map(|&at| &self.requests[at])));
        }
        // A read that had to be sent again would see the batch's write to its key.
        let written: HashSet<_> = writes.iter().map(|&at| &self.requests[at].key).collect();
        for &at in single {
            let by = if written.contains(&self.requests[at].key) { By::Source } else { By::Digest };
            self.add(&mut commands, at, by);
        }
        let is_delete = |at: &usize| matches!(self.requests[*at].action, Action::Delete { .. });
        let joins = merges
            && (2..=script::MOST_DELETES)
                .contains(&writes.iter().filter(|at| is_delete(at)).count());
        let (joined, writes): (Vec<_>, Vec<_>) =
            writes.into_iter().partition(|at| joins && is_delete(at));
        for &at in &writes {
            self.add(&mut commands, at, By::Digest);
        }
        if joins {
            commands.add_command(script::delete_all(
                joined.iter().map(|&at| &self.requests[at]),
                self.channel,
            ));
        }

        let mut answers = vec![Value::Nil; self.requests.len()];
        let mut received = self.link.send_all(&commands).await?.into_iter();
        if !merged.is_empty() {
            let values = self.split(received.next().unwrap_or_default(), merged.len())?;
            merged.iter().zip(values).for_each(|(&at, value)| answers[at] = value);
        }
        let sent = single.iter().chain(&writes).copied();
        self.collect(sent.clone(), received.by_ref(), &mut answers);

        let mut again: Vec<_> = sent.filter(|&at| has_code(&answers[at], "NOSCRIPT")).collect();
        // One key that the user has no right to must not fail the others.
        match received.next() {
            Some(done @ Value::Int(1)) => joined.iter().for_each(|&at| answers[at] = done.clone()),
            _ => again.extend(joined),
        }
        commands.clear();
        again.iter().for_each(|&at| self.add(&mut commands, at, By::Source));
        let received = self.link.send_all(&commands).await?;
        self.collect(again.into_iter(), received.into_iter(), &mut answers);
        Ok(answers)
    }

    fn add(&self, commands: &mut Pipeline, at: usize, by: By) {
        let request = &self.requests[at];
        if self.is_asking(at) {
            commands.cmd("ASKING");
        }
        commands.add_command(match (&request.action, self.route) {
            (Action::Get, Route::Cluster(_)) => {
                Cmd::with_capacity(2, 3 + request.key.len()).arg("GET").arg(&request.key[..]).take()
            }
            _ => script::call(request, self.mark, self.channel, by),
        });
    }

    fn is_asking(&self, at: usize) -> bool {
        self.requests[at].redirected && matches!(self.route, Route::Cluster(_))
    }

    fn collect(
        &self,
        sent: impl Iterator<Item = usize>,
        mut received: impl Iterator<Item = Value>,
        answers: &mut [Value],
    ) {
        for at in sent {
            let asking = if self.is_asking(at) { received.next() } else { None };
            let answer = received.next().unwrap_or_default();
            answers[at] = match asking {
                // The cause, without which the request would be sent to and fro.
                Some(denied @ Value::ServerError(_)) if has_code(&answer, "MOVED") => denied,
                _ => answer,
            };
        }
    }

    /// The answer to `MGET`, as one for each key.
    fn split(&self, answer: Value, keys: usize) -> Result<Vec<Value>, Fault> {
        match answer {
            Value::Array(values) if values.len() == keys => Ok(values),
            Value::ServerError(_) => Ok(vec![answer; keys]),
            _ => Err(self.link.surprise()),
        }
    }

    pub fn reply(&self, request: &Request, answer: Value) -> Result<Reply, Fault> {
        match answer {
            Value::BulkString(value) => Ok(Reply::Found(self.unmark(value))),
            Value::Nil if fits(request) => Ok(Reply::Found(None)),
            Value::Nil => Err(Fault::refused(format!(
                "the request is too large for Redis: keep a key to {LONGEST_KEY} bytes, and a \
                 value under 512 MiB"
            ))),
            Value::Int(1) => Ok(Reply::Done),
            Value::ServerError(error) => match (error.code(), self.route) {
                ("WRONGTYPE", _) => Ok(Reply::Found(None)),
                ("MOVED" | "ASK", Route::Cluster(cluster)) => {
                    let target = cluster.target(error.details().unwrap_or(""), &self.link.address);
                    Err(target.map_or_else(|| self.link.surprise(), |to| Fault::Moved(to.into())))
                }
                _ => Err(errors::fault(&self.link.address, &error)),
            },
            _ => Err(self.link.surprise()),
        }
    }

    fn unmark(&self, value: Vec<u8>) -> Option<Bytes> {
        let is_ours = |mark: &Mark| self.mark.first_chunk().is_none_or(|ours| ours == mark);
        value.first_chunk().is_some_and(is_ours).then(|| {
            let mut value = Bytes::from(value);
            value.advance(size_of::<Mark>());
            value
        })
    }
}

fn mget<'r>(reads: impl ExactSizeIterator<Item = &'r Request> + Clone) -> Cmd {
    let bytes: usize = reads.clone().map(|read| read.key.len()).sum();
    let mut command = Cmd::with_capacity(1 + reads.len(), 4 + bytes);
    command.arg("MGET");
    for read in reads {
        command.arg(&read.key[..]);
    }
    command
}

fn is_sendable_read(request: &Request) -> bool {
    matches!(request.action, Action::Get) && fits(request)
}

fn fits(request: &Request) -> bool {
    request.key.len() <= LONGEST_KEY
        && !matches!(&request.action, Action::Put(put) if put.value.len() > LONGEST_VALUE)
}

fn has_code(answer: &Value, code: &str) -> bool {
    matches!(answer, Value::ServerError(error) if error.code() == code)
}
