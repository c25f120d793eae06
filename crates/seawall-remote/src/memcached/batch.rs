//! Carries out a batch. Conditions take a further round trip, which the whole batch shares.

use std::collections::HashSet;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::pipeline::Pipeline;
use super::wire::{self, Answer, Exchange, Item, LONGEST_KEY, LONGEST_VALUE};
use crate::dial::Address;
use crate::fault::Fault;
use crate::request::{Action, Condition, Put, Reply, Request};

/// A conditional write goes round again only if another write got in between its two steps.
const MOST_ROUNDS: usize = 64;
const OUTAGE_LASTS: Duration = Duration::from_secs(10);

/// When a read last failed, as it does behind a proxy with a dead server.
///
/// twemproxy then fails a `get` of many keys as a whole, and hangs up. So this outlives a
/// connection, and while it lasts each key is read by a command of its own.
#[derive(Default)]
pub(super) struct Outage(Mutex<Option<Instant>>);

impl Outage {
    pub fn note(&self) {
        *self.0.lock() = Some(Instant::now());
    }

    fn is_on(&self) -> bool {
        self.0.lock().is_some_and(|last| last.elapsed() < OUTAGE_LASTS)
    }
}

/// What a request sends next.
#[derive(Clone, Copy)]
enum Step<'r> {
    Get,
    Delete,
    Set(&'r Put),
    /// With a `get` behind it, for what was in the way.
    Add(&'r Put),
    Look(&'r Put),
    /// With a CAS number from this connection, as a restart gives the same numbers out again.
    Swap(&'r Put, u64),
}

enum Outcome<'r> {
    Over(Result<Reply, Fault>),
    Next(Step<'r>),
}

pub(super) async fn send(
    pipeline: &Pipeline,
    outage: &Outage,
    requests: &[Request],
) -> Result<Vec<Result<Reply, Fault>>, Fault> {
    let mut replies = vec![Ok(Reply::Done); requests.len()];
    let (mut merged, mut steps) = (Vec::with_capacity(requests.len()), Vec::new());
    for (at, request) in requests.iter().enumerate() {
        match first_step(request) {
            Ok(Step::Get) => merged.push(at),
            Ok(write) => steps.push((at, write)),
            Err(fault) => replies[at] = Err(fault),
        }
    }
    let singly = outage.is_on();
    if singly || !steps.is_empty() {
        // A merged read may have to be sent again, and would then see the batch's write to its key.
        let written: HashSet<_> = steps.iter().map(|&(at, _)| &requests[at].key).collect();
        let single = merged.extract_if(.., |at| singly || written.contains(&requests[*at].key));
        steps.splice(..0, single.map(|at| (at, Step::Get)));
    }

    for _ in 0..MOST_ROUNDS {
        let key_bytes: usize = merged.iter().map(|&at| 1 + requests[at].key.len()).sum();
        let mut exchange = Exchange::with_capacity(merged.len(), key_bytes + 5);
        if !merged.is_empty() {
            exchange.get(merged.iter().map(|&at| &requests[at].key[..]));
        }
        steps.iter().for_each(|&(at, step)| step.write(&requests[at].key, &mut exchange));
        if exchange.is_empty() {
            return Ok(replies);
        }

        let mut answers = pipeline.send(exchange).await?.into_iter();
        let mut next_answer = || answers.next().expect("each command has an answer");
        if !merged.is_empty()
            && let Answer::Items(items) = next_answer()
        {
            merged.drain(..).zip(items).for_each(|(at, item)| replies[at] = Ok(found(item)));
        }
        steps.retain_mut(|(at, step)| match step.read(&mut next_answer, &pipeline.address) {
            Outcome::Over(reply) => {
                replies[*at] = reply;
                false
            }
            Outcome::Next(next) => {
                *step = next;
                true
            }
        });
        steps.extend(merged.drain(..).map(|at| (at, Step::Get)));
    }
    for (at, _) in steps {
        let node = &pipeline.address;
        replies[at] =
            Err(Fault::unavailable(format!("other writes to {node} kept overtaking one")));
    }
    Ok(replies)
}

fn first_step(request: &Request) -> Result<Step<'_>, Fault> {
    if !wire::is_valid(&request.key) {
        return Err(Fault::refused(format!(
            "memcached cannot take this key: use 1 to {LONGEST_KEY} bytes, with no space or \
             control character"
        )));
    }
    Ok(match &request.action {
        Action::Get => Step::Get,
        Action::Delete { .. } => Step::Delete,
        Action::Put(put) if put.value.len() > LONGEST_VALUE => {
            return Err(Fault::refused("the value is too large: keep it to 128 MiB"));
        }
        Action::Put(put) => match put.only_if {
            Condition::Always => Step::Set(put),
            Condition::Missing => Step::Add(put),
            Condition::StartsWith(_) => Step::Look(put),
        },
    })
}

impl<'r> Step<'r> {
    fn write(self, key: &[u8], exchange: &mut Exchange) {
        match self {
            Self::Get => exchange.get([key]),
            Self::Delete => exchange.delete(key),
            Self::Set(put) => exchange.set(key, &put.value, put.ttl),
            Self::Add(put) => {
                exchange.add(key, &put.value, put.ttl);
                exchange.get([key]);
            }
            Self::Look(_) => exchange.gets(key),
            Self::Swap(put, cas) => exchange.cas(key, &put.value, put.ttl, cas),
        }
    }

    fn read(self, mut next_answer: impl FnMut() -> Answer, node: &Address) -> Outcome<'r> {
        let mut answer = next_answer();
        if let Self::Add(_) = self {
            let in_the_way = next_answer();
            if answer == Answer::NotStored {
                answer = in_the_way;
            }
        }
        Outcome::Over(match (self, answer) {
            (_, Answer::Stored) | (Self::Delete, Answer::Deleted | Answer::NotFound) => {
                Ok(Reply::Done)
            }
            (Self::Swap(..), Answer::NotFound) => Ok(Reply::Found(None)),
            (Self::Swap(put, _), Answer::Exists) => return Outcome::Next(Self::Look(put)),
            (_, Answer::Items(mut items)) => match (self, items.pop().flatten()) {
                (Self::Add(_), None) => return Outcome::Next(self),
                (Self::Look(put), Some(item)) if put.only_if.is_met_by(Some(&item.value)) => {
                    if item.cas != 0 {
                        return Outcome::Next(Self::Swap(put, item.cas));
                    }
                    Err(Fault::refused(format!(
                        "{node} has compare-and-set disabled: start it without -C"
                    )))
                }
                (_, item) => Ok(found(item)),
            },
            (_, answer) => Err(fault(node, answer.cause())),
        })
    }
}

fn found(item: Option<Item>) -> Reply {
    Reply::Found(item.map(|item| item.value))
}

fn fault(node: &Address, cause: &str) -> Fault {
    if cause.contains("too large") {
        Fault::refused(format!("the value is too large for {node}: raise its limit with -I"))
    } else if cause.contains("out of memory") {
        Fault::refused(format!("{node} is full: raise its -m, or start it without -M"))
    } else {
        Fault::unavailable(format!("{node} cannot serve this key just now: {cause}"))
    }
}
