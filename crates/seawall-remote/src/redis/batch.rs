//! Turns a batch into commands, and their answers into replies.

use std::time::Duration;

use bytes::{Buf, Bytes};
use foldhash::HashSet;
use parking_lot::Mutex;
use redis::{Cmd, Pipeline, Value};
use tokio::time::Instant;

use super::command::{self, By};
use super::connection::Route;
use super::identity::Mark;
use super::link::Link;
use super::{LONGEST_KEY, errors};
use crate::fault::Fault;
use crate::request::{Action, Condition, Put, Reply, Request};

/// Redis hangs up on an argument over 512 MiB.
const LONGEST_VALUE: usize = (512 << 20) - size_of::<Mark>();
/// Fills up to this size share a call of the script, during which the server serves nobody else.
const SMALL: usize = 4096;
/// The answer to a write that was applied.
const DONE: Value = Value::Int(1);
/// For so long after a write is refused, all go by the script, which announces only those that it applies.
/// Otherwise each retry of a refused `clear` would empty every instance's local tier.
const WARY_FOR: Duration = Duration::from_secs(10);

pub(super) struct Batch<'b> {
    pub link: &'b Link,
    pub route: &'b Route,
    pub requests: &'b [Request],
    /// Empty through a proxy, as is the channel.
    pub mark: &'b [u8],
    pub channel: &'b str,
    /// When the node last refused a write.
    pub refused: &'b Mutex<Option<Instant>>,
}

/// What a command is for, with the positions of its requests.
enum Part<'p> {
    Reads(&'p [usize]),
    Deletes(&'p [usize]),
    Fills(&'p [usize]),
    /// A `GET`, or the script.
    Whole(usize),
    /// A `SET` or a `DEL`.
    Write(usize),
    /// A `SET` on condition that the key is empty.
    Creation(usize),
    Notice(usize),
    Asking,
}

/// One round trip.
#[derive(Default)]
struct Round<'p> {
    commands: Pipeline,
    parts: Vec<Part<'p>>,
}

impl<'p> Round<'p> {
    fn add(&mut self, part: Part<'p>, command: Cmd) {
        self.parts.push(part);
        self.commands.add_command(command);
    }
}

impl Batch<'_> {
    /// An answer for each request.
    pub async fn run(&self) -> Result<Vec<Value>, Fault> {
        let merges = matches!(self.route, Route::Standalone);
        if merges && !self.requests.is_empty() && self.requests.iter().all(is_sendable_read) {
            let answer = self.link.send(&command::on_keys("MGET", self.requests.iter())).await?;
            return self.split(answer, self.requests.len());
        }

        let is_wary = self.refused.lock().is_some_and(|at| at.elapsed() < WARY_FOR);
        let is_plain = !is_wary && !matches!(self.route, Route::Proxy);
        let [mut reads, mut deletes, mut fills, mut others] = [const { Vec::new() }; 4];
        for (at, request) in self.requests.iter().enumerate().filter(|(_, one)| fits(one)) {
            match &request.action {
                Action::Get => reads.push(at),
                Action::Delete { .. } if merges && is_plain => deletes.push(at),
                Action::Put(put) if merges && is_small_fill(put) => fills.push(at),
                _ => others.push(at),
            }
        }
        let mut round = Round::default();
        self.add_reads(&mut round, &reads, &others);
        if !deletes.is_empty() {
            round.add(Part::Deletes(&deletes), command::on_keys("DEL", self.at(&deletes)));
            deletes.iter().for_each(|&at| self.add_notice(&mut round, at));
        }
        match fills[..] {
            [] => {}
            [only] => self.add_script(&mut round, only, By::Digest),
            _ => round.add(Part::Fills(&fills), self.script(&fills, By::Digest)),
        }
        for &at in &others {
            if is_plain {
                self.add_write(&mut round, at)
            } else {
                self.add_script(&mut round, at, By::Digest)
            }
        }

        let mut answers = vec![Value::Nil; self.requests.len()];
        let mut undone = self.send(round, &mut answers).await?;
        for by in [By::Digest, By::Source] {
            let mut round = Round::default();
            undone.into_iter().for_each(|at| self.add_script(&mut round, at, by));
            undone = self.send(round, &mut answers).await?;
        }
        if deletes.iter().chain(&others).any(|&at| is_refusal(&answers[at])) {
            *self.refused.lock() = Some(Instant::now());
        }
        Ok(answers)
    }

    fn at(&self, positions: &[usize]) -> impl ExactSizeIterator<Item = &Request> + Clone {
        positions.iter().map(|&at| &self.requests[at])
    }

    fn script(&self, positions: &[usize], by: By) -> Cmd {
        command::script(self.at(positions), self.mark, self.channel, by)
    }

    fn add_reads<'p>(&self, round: &mut Round<'p>, reads: &'p [usize], writes: &[usize]) {
        match self.route {
            _ if reads.is_empty() => {}
            Route::Standalone => {
                round.add(Part::Reads(reads), command::on_keys("MGET", self.at(reads)));
            }
            Route::Cluster(_) => {
                for &at in reads {
                    self.add_asking(round, at);
                    round.add(Part::Whole(at), command::on_keys("GET", self.at(&[at])));
                }
            }
            Route::Proxy => {
                // A read that had to be sent again would see the batch's write to its key.
                let written = HashSet::from_iter(self.at(writes).map(|write| &write.key));
                for &at in reads {
                    let is_written = written.contains(&self.requests[at].key);
                    self.add_script(round, at, if is_written { By::Source } else { By::Digest });
                }
            }
        }
    }

    fn add_write(&self, round: &mut Round<'_>, at: usize) {
        let Request { key, action, .. } = &self.requests[at];
        let (part, command) = match action {
            Action::Put(put) => match (&put.only_if, &put.notice) {
                (Condition::Always, _) => (Part::Write(at), command::set(key, put, self.mark)),
                (Condition::Missing, None) => {
                    (Part::Creation(at), command::set(key, put, self.mark))
                }
                _ => return self.add_script(round, at, By::Digest),
            },
            _ => (Part::Write(at), command::on_keys("DEL", self.at(&[at]))),
        };
        self.add_asking(round, at);
        round.add(part, command);
        self.add_notice(round, at);
    }

    fn add_script(&self, round: &mut Round<'_>, at: usize, by: By) {
        self.add_asking(round, at);
        round.add(Part::Whole(at), self.script(&[at], by));
    }

    fn add_notice(&self, round: &mut Round<'_>, at: usize) {
        if let Some(notice) = self.requests[at].notice() {
            round.add(Part::Notice(at), command::publish(self.channel, notice));
        }
    }

    fn add_asking(&self, round: &mut Round<'_>, at: usize) {
        if self.requests[at].redirected && matches!(self.route, Route::Cluster(_)) {
            round.add(Part::Asking, redis::cmd("ASKING"));
        }
    }

    /// Returns the requests that were not applied, and that the script may yet apply one by one.
    async fn send(&self, round: Round<'_>, answers: &mut [Value]) -> Result<Vec<usize>, Fault> {
        let (mut undone, mut asking) = (Vec::new(), Value::Okay);
        for (part, mut answer) in
            round.parts.into_iter().zip(self.link.send_all(&round.commands).await?)
        {
            // The cause, without which the request would be sent to and fro.
            if let denied @ Value::ServerError(_) = std::mem::replace(&mut asking, Value::Okay)
                && has_code(&answer, "MOVED")
            {
                answer = denied;
            }
            // One key that the user has no right to must not fail the others.
            let has_not_run = has_code(&answer, "NOSCRIPT") || has_code(&answer, "NOPERM");
            let is_error = matches!(answer, Value::ServerError(_));
            match part {
                Part::Asking => asking = answer,
                Part::Deletes(all) | Part::Fills(all) if has_not_run => undone.extend(all),
                Part::Reads(all) | Part::Fills(all) => {
                    let each = self.split(answer, all.len())?;
                    all.iter().zip(each).for_each(|(&at, answer)| answers[at] = answer);
                }
                Part::Deletes(all) => {
                    let answer = if is_error { answer } else { DONE };
                    all.iter().for_each(|&at| answers[at] = answer.clone());
                }
                Part::Whole(at) => {
                    undone.extend(has_code(&answer, "NOSCRIPT").then_some(at));
                    answers[at] = answer;
                }
                Part::Write(at) => answers[at] = if is_error { answer } else { DONE },
                Part::Creation(at) => match &answer {
                    Value::Nil => answers[at] = DONE,
                    Value::BulkString(held) if held.starts_with(self.mark) => answers[at] = answer,
                    _ => undone.push(at),
                },
                Part::Notice(at) if is_error && answers[at] == DONE => answers[at] = answer,
                Part::Notice(_) => {}
            }
        }
        Ok(undone)
    }

    /// A command's answer, as one for each of its keys.
    fn split(&self, answer: Value, keys: usize) -> Result<Vec<Value>, Fault> {
        match answer {
            Value::Array(values) if values.len() == keys => Ok(values),
            Value::ServerError(_) | Value::Int(1) => Ok(vec![answer; keys]),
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

fn is_small_fill(put: &Put) -> bool {
    matches!(put.only_if, Condition::StartsWith(_)) && put.value.len() <= SMALL
}

fn is_sendable_read(request: &Request) -> bool {
    matches!(request.action, Action::Get) && fits(request)
}

fn fits(request: &Request) -> bool {
    request.key.len() <= LONGEST_KEY
        && !matches!(&request.action, Action::Put(put) if put.value.len() > LONGEST_VALUE)
}

fn is_refusal(answer: &Value) -> bool {
    matches!(answer, Value::ServerError(error) if !matches!(error.code(), "MOVED" | "ASK"))
}

fn has_code(answer: &Value, code: &str) -> bool {
    matches!(answer, Value::ServerError(error) if error.code() == code)
}
