//! A Redis client's commands.

use smallvec::SmallVec;

use super::handshake::Handshake;
use super::outbox::Join;
use super::transaction::Transaction;
use super::{Desk, Session, Step};
use crate::limits;
use crate::pool::Homes;
use crate::station::{Call, Caller};
use crate::wire::commands::{self, Command, Keys, Own, is};
use crate::wire::resp::{self, Request, Requests};
use crate::wire::{Effect, Message, Parsed};

pub const OK: &[u8] = b"+OK\r\n";
pub const SCATTERED: &str =
    "the keys are on different servers; give them the same hash tag, or send a command for each";

pub struct Redis {
    requests: Requests,
    state: State,
}

struct State {
    handshake: Handshake,
    transaction: Option<Transaction>,
}

/// What became of a command, unless it is an error to be told to the client.
type Outcome = Result<Option<Step>, String>;

impl Redis {
    pub fn new(caller: Caller, is_welcome: bool) -> Self {
        let state = State { handshake: Handshake::new(caller, is_welcome), transaction: None };
        Self { requests: Requests::default(), state }
    }
}

impl Session for Redis {
    #[inline]
    fn step(&mut self, input: &[u8], desk: &Desk<'_>) -> Step {
        self.state.handshake.is_welcome |= desk.login.is_none();
        let is_stranger = !self.state.handshake.is_welcome;
        let cause = match self.requests.next(input) {
            Ok(Parsed::Needs(bytes))
                if is_stranger && input.len() + bytes > limits::BEFORE_LOGIN =>
            {
                "a command before AUTH is over 16 KiB"
            }
            Ok(Parsed::Needs(bytes)) => return Step::Needs(bytes),
            Ok(Parsed::Whole(request, length)) if request.count() == 0 => {
                return Step::Took(length);
            }
            Ok(Parsed::Whole(request, length)) if request.is_inline() => {
                let array = resp::command(&Vec::from_iter(request.words()));
                return match self.step(&array, desk) {
                    Step::Took(_) => Step::Took(length),
                    step => step,
                };
            }
            Ok(Parsed::Whole(request, length)) => {
                let outcome = self.state.run(&request, desk).unwrap_or_else(|cause| {
                    self.state.transaction.iter_mut().for_each(Transaction::doom);
                    desk.say(&desk.station.pool.dialect.error(&cause));
                    None
                });
                return outcome.unwrap_or(Step::Took(length));
            }
            Err(cause) => cause,
        };
        desk.say(format!("-ERR Protocol error: {cause}\r\n").as_bytes());
        Step::Closing
    }

    fn is_logged_in(&self) -> bool {
        self.state.handshake.is_welcome
    }

    fn is_midway(&self) -> bool {
        self.state.transaction.is_some()
    }
}

/// A client's word, fit for an error.
pub fn shown(word: &[u8]) -> String {
    word[..word.len().min(64)].escape_ascii().to_string()
}

impl State {
    #[inline]
    fn run(&mut self, request: &Request<'_>, desk: &Desk<'_>) -> Outcome {
        let name = request.word(0).unwrap_or_default();
        let command = Command::named(name).ok_or_else(|| {
            format!("unknown command '{}', or one that cannot go through a proxy", shown(name))
        })?;
        let is_open_to_all =
            matches!(command, Command::Own(Own::Auth | Own::Hello | Own::Quit | Own::Http));
        if !self.handshake.is_welcome && !is_open_to_all {
            desk.say(b"-NOAUTH Authentication required.\r\n");
            return Ok(None);
        }
        let caller = self.handshake.caller;
        let Some((effect, spec)) = command.whole(request) else {
            return self.keyless(command, request, desk);
        };
        let keys = spec.of(request);
        if request.bytes().len() > limits::KEY && keys.iter().any(|key| key.len() > limits::KEY) {
            return Err("a key is over 64 KiB".into());
        } else if spec == Keys::Script && keys.is_empty() {
            return Err("a script needs a key, which picks its server".into());
        } else if matches!(command, Command::Keyed(..))
            && commands::sort_patterns(request)
                .any(|pattern| !desk.station.pool.holds_all(pattern, keys[0]))
        {
            return Err("the keys of a BY or GET pattern may be on other servers; give it the key's hash tag".into());
        } else if let Some(transaction) = &mut self.transaction {
            return transaction.queue(request, effect, &keys, desk).map(|()| None);
        } else if effect != Effect::Read && desk.holds_writes() {
            return Ok(Some(Step::Held));
        }

        let (station, outbox, pieces) = (desk.station, desk.outbox, [request.bytes()]);
        let message = Message::Commands(&pieces, 1);
        keys.iter().for_each(|key| station.note(key));
        let join = match (command, &keys[..]) {
            // Its server knows best what is wrong with it.
            (_, []) => {
                station.send_anywhere(caller, message, outbox.part());
                Join::PLAIN
            }
            (Command::Get, [key]) if request.count() == 2 => {
                if station.pool.peek_hot(key, |reply| desk.say(reply)) {
                    return Ok(None);
                }
                station.get(caller, key, message, true, outbox.part());
                Join::PLAIN
            }
            (Command::Mget, keys) => {
                keys.iter().for_each(|key| station.get_one_of(caller, key, b"MGET", outbox.part()));
                Join::Array
            }
            (Command::Split(_, step), [_, _, ..]) if (request.count() - 1).is_multiple_of(step) => {
                split(request, effect, step, caller, desk);
                if step == 1 { Join::Sum } else { Join::PLAIN }
            }
            (_, keys) => {
                let homes = match (command, spec) {
                    (Command::Split(..), _) => station.pool.homes(keys[0]),
                    // With two sides, the other copies of its further keys would be missed.
                    (_, Keys::Script) if station.pool.pairing().is_none() => {
                        station.pool.homes(keys[0])
                    }
                    _ => station.pool.common_homes(keys).ok_or(SCATTERED)?,
                };
                let is_wrong =
                    matches!(command, Command::Split(_, 2)) && request.count().is_multiple_of(2);
                match is_wrong {
                    true => station.send_anywhere(caller, message, outbox.part()),
                    false => {
                        station.send(Call { caller, homes, keys, effect, message }, outbox.part())
                    }
                }
                Join::PLAIN
            }
        };
        outbox.order(join, request.bytes().len(), effect == Effect::Read);
        Ok(None)
    }

    #[cold]
    fn keyless(&mut self, command: Command, request: &Request<'_>, desk: &Desk<'_>) -> Outcome {
        let (station, outbox, caller) = (desk.station, desk.outbox, self.handshake.caller);
        let (words, pieces) = (Vec::from_iter(request.words()), [request.bytes()]);
        let message = Message::Commands(&pieces, 1);
        let own = if let Command::Own(own) = command { Some(own) } else { None };
        let everywhere = |join| {
            station.send_everywhere(caller, message, || outbox.part());
            join
        };
        let join = match (own, &mut self.transaction) {
            (Some(Own::Http), _) => return Ok(Some(Step::Closing)),
            (Some(Own::Quit), _) => {
                desk.say(OK);
                return Ok(Some(Step::Closing));
            }
            (Some(Own::Flush | Own::Dbsize | Own::Script), _) if desk.holds_keyless() => {
                return Ok(Some(Step::Held));
            }
            (Some(Own::Exec), _) if desk.holds_writes() => {
                return Ok(Some(Step::Held));
            }
            (Some(own @ (Own::Multi | Own::Exec | Own::Discard)), transaction) => {
                Transaction::control(transaction, own, caller, desk);
                return Ok(None);
            }
            (None | Some(Own::Ping | Own::Echo), Some(transaction)) => {
                return transaction.queue(request, Effect::Read, &[], desk).map(|()| None);
            }
            (_, Some(_)) => {
                return Err(format!("'{}' cannot be in a transaction here", shown(words[0])));
            }
            (None, None) => {
                station.send_anywhere(caller, message, outbox.part());
                Join::PLAIN
            }
            (Some(Own::Dbsize), _) => {
                station.count_keys(caller, message, || outbox.part());
                Join::Sum
            }
            (Some(Own::Script), _) => match words.get(1) {
                Some(word) if is(word, "LOAD") || is(word, "FLUSH") => everywhere(Join::PLAIN),
                Some(word) if is(word, "EXISTS") => everywhere(Join::Every),
                _ => return Err("SCRIPT takes LOAD, EXISTS or FLUSH here".into()),
            },
            // A server's other databases are not this pool's to empty.
            (Some(Own::Flush), _) => {
                let flush = resp::command(&[&[&b"FLUSHDB"[..]], &words[1..]].concat());
                station.flush(caller, Message::Commands(&[&flush], 1), || outbox.part())?;
                Join::PLAIN
            }
            (Some(own), _) => return self.handshake.answer(own, &words, desk),
        };
        outbox.order(join, request.bytes().len(), false);
        Ok(None)
    }
}

/// Sends each node the command with its own keys, each followed by the rest of its `step` words.
fn split(request: &Request<'_>, effect: Effect, step: usize, caller: Caller, desk: &Desk<'_>) {
    let words = SmallVec::<[_; 8]>::from_iter(request.words());
    let mut placed: Vec<(Homes, &[&[u8]])> =
        words[1..].chunks(step).map(|words| (desk.station.pool.homes(words[0]), words)).collect();
    placed.sort_by_key(|(homes, _)| *homes);
    for share in placed.chunk_by(|(one, _), (other, _)| one == other) {
        let keys = Vec::from_iter(share.iter().map(|(_, words)| words[0]));
        let own = [&words[0]].into_iter().chain(share.iter().flat_map(|(_, words)| *words));
        let bytes = resp::command(&Vec::from_iter(own.copied()));
        let message = Message::Commands(&[&bytes], 1);
        desk.station.send(
            Call { caller, homes: share[0].0, keys: &keys, effect, message },
            desk.outbox.part(),
        );
    }
}
