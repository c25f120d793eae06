//! A memcached client's commands.

use std::time::SystemTime;

use super::outbox::{END, Join};
use super::{Desk, Session, Step};
use crate::limits;
use crate::station::{Call, Caller};
use crate::wire::memcached::{Keyed, Quiet, Request, Requests, words};
use crate::wire::{Effect, Message, Parsed};

pub struct Memcached {
    requests: Requests,
    caller: Caller,
    is_welcome: bool,
}

impl Session for Memcached {
    fn is_logged_in(&self) -> bool {
        self.is_welcome
    }

    #[inline]
    fn step(&mut self, input: &[u8], desk: &Desk<'_>) -> Step {
        self.is_welcome |= desk.login.is_none();
        let cause = match self.requests.next(input) {
            Ok(Parsed::Needs(bytes))
                if !self.is_welcome && input.len() + bytes > limits::BEFORE_LOGIN =>
            {
                "a command before the login is over 16 KiB"
            }
            Ok(Parsed::Needs(bytes)) => return Step::Needs(bytes),
            Ok(Parsed::Whole(Request::Quit, _)) => return Step::Closing,
            Ok(Parsed::Whole(request, length)) if !self.is_welcome => {
                desk.say(self.log_in(&request, desk));
                return Step::Took(length);
            }
            Ok(Parsed::Whole(request, length)) => return self.run(request, length, desk),
            Err(cause) => cause,
        };
        desk.say(format!("CLIENT_ERROR {cause}\r\n").as_bytes());
        Step::Closing
    }
}

impl Memcached {
    pub fn new(caller: Caller, is_welcome: bool) -> Self {
        Self { requests: Requests::default(), caller, is_welcome }
    }

    /// As with memcached's `-Y`: a `set` of any key to the user's name, a space and the password.
    fn log_in(&mut self, request: &Request<'_>, desk: &Desk<'_>) -> &'static [u8] {
        let Request::Keyed(Keyed { set: Some(login), .. }) = request else {
            return b"CLIENT_ERROR unauthenticated\r\n";
        };
        let space = memchr::memchr(b' ', login);
        self.is_welcome = space.is_some_and(|at| desk.accepts(&login[..at], &login[at + 1..]));
        if self.is_welcome { b"STORED\r\n" } else { b"CLIENT_ERROR authentication failure\r\n" }
    }

    #[inline]
    fn run(&self, request: Request<'_>, length: usize, desk: &Desk<'_>) -> Step {
        let (station, outbox, caller) = (desk.station, desk.outbox, self.caller);
        let is_read = match &request {
            Request::Keyed(keyed) => keyed.effect == Effect::Read,
            request => !matches!(request, Request::Touch { .. } | Request::Flush(..)),
        };
        if !is_read && desk.holds_writes()
            || matches!(request, Request::Flush(..)) && desk.holds_keyless()
        {
            return Step::Held;
        }
        let send = |key: &[u8], effect, message: Message<'_>| {
            station.note(key);
            let homes = station.pool.homes(key);
            station.send(Call { caller, homes, keys: &[key], effect, message }, outbox.part());
        };
        let said = |reply: &[u8]| {
            desk.say(reply);
            Step::Took(length)
        };
        let join = match request {
            Request::Retrieve { with_cas: false, keys: [_, key @ ..] }
                if memchr::memchr(b' ', key).is_none() =>
            {
                station.note(key);
                if station.pool.peek_hot(key, |item| outbox.say(&[item, END])) {
                    return Step::Took(length);
                }
                station.get(caller, key, Message::Item(b"get", key), true, outbox.part());
                Join::Items
            }
            Request::Retrieve { with_cas: false, keys } => {
                for key in words(keys) {
                    station.note(key);
                    station.get_one_of(caller, key, b"get", outbox.part());
                }
                Join::Items
            }
            Request::Retrieve { keys, .. } => {
                words(keys).for_each(|key| send(key, Effect::Read, Message::Item(b"gets", key)));
                Join::Items
            }
            Request::Touch { start, keys } => {
                for key in words(keys) {
                    send(key, Effect::Change, Message::Commands(&[start, b" ", key, b"\r\n"], 1));
                }
                Join::Retrievals
            }
            Request::Keyed(Keyed { key, effect, pieces, quiet, .. }) => {
                send(&key, effect, Message::Commands(&pieces, 1));
                Join::One(quiet)
            }
            Request::Flush(line, quiet) => {
                match station
                    .flush(caller, Message::Commands(&[line, b"\r\n"], 1), || outbox.part())
                {
                    Ok(()) => Join::One(quiet),
                    Err(_) if quiet == Quiet::Wholly => return said(b""),
                    Err(refusal) => return said(format!("CLIENT_ERROR {refusal}\r\n").as_bytes()),
                }
            }
            Request::Stats => return said(stats(desk).as_bytes()),
            Request::Answered(reply) => return said(reply.as_bytes()),
            Request::Quit => return Step::Closing,
        };
        outbox.order(join, length, is_read);
        Step::Took(length)
    }
}

/// The proxy's own. The stats port has the rest.
fn stats(desk: &Desk<'_>) -> String {
    let (lasting, pid) = (&desk.station.pool.lasting, std::process::id());
    let (uptime, clients) = (lasting.started.elapsed().as_secs(), lasting.clients());
    let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    format!(
        "STAT pid {pid}\r\nSTAT uptime {uptime}\r\nSTAT time {time}\r\nSTAT version 1.6.0-seawall\r\n\
         STAT curr_connections {clients}\r\nEND\r\n"
    )
}
