//! The commands that carry out requests. A plain one costs the server a quarter of what the script does.

use std::io::Write;
use std::sync::LazyLock;
use std::time::Duration;

use redis::{Cmd, RedisWrite};

use crate::request::{Action, Condition, Put, Request};

const SOURCE: &str = include_str!("script.lua");
static DIGEST: LazyLock<String> =
    LazyLock::new(|| sha1_smol::Sha1::from(SOURCE).digest().to_string());

/// How the script is named.
#[derive(Clone, Copy)]
pub(super) enum By {
    Digest,
    /// For a node that may not have it.
    Source,
}

/// `name`, with each request's key.
pub(super) fn on_keys<'r>(
    name: &str,
    requests: impl ExactSizeIterator<Item = &'r Request> + Clone,
) -> Cmd {
    let bytes: usize = requests.clone().map(|request| request.key.len()).sum();
    let mut command = Cmd::with_capacity(1 + requests.len(), name.len() + bytes);
    command.arg(name);
    requests.for_each(|request| _ = command.arg(&request.key[..]));
    command
}

/// With [`Condition::Missing`] it answers with what was in the way, whatever its mark.
pub(super) fn set(key: &[u8], put: &Put, mark: &[u8]) -> Cmd {
    let mut command = Cmd::with_capacity(7, 48 + key.len() + put.value.len());
    add_marked(command.arg("SET").arg(key), mark, &put.value);
    if let Some(ttl) = put.ttl.and_then(millis) {
        command.arg("PX").arg(ttl);
    }
    if put.only_if == Condition::Missing {
        command.arg("NX").arg("GET");
    }
    command
}

pub(super) fn publish(channel: &str, notice: &[u8]) -> Cmd {
    let mut command = Cmd::with_capacity(3, 7 + channel.len() + notice.len());
    command.arg("PUBLISH").arg(channel).arg(notice);
    command
}

/// With an empty `mark` and `channel`, the script finds them out.
pub(super) fn script<'r>(
    requests: impl ExactSizeIterator<Item = &'r Request> + Clone,
    mark: &[u8],
    channel: &str,
    by: By,
) -> Cmd {
    let bytes = |request: &Request| match &request.action {
        Action::Put(put) => 64 + 2 * request.key.len() + put.value.len(),
        _ => 32 + 2 * request.key.len(),
    };
    let room = 128 + requests.clone().map(bytes).sum::<usize>();
    let mut command = Cmd::with_capacity(5 + 6 * requests.len(), room);
    match by {
        By::Digest => command.arg("EVALSHA").arg(&*DIGEST),
        By::Source => command.arg("EVAL").arg(SOURCE),
    };
    command.arg(requests.len());
    requests.clone().for_each(|request| _ = command.arg(&request.key[..]));
    command.arg(mark).arg(channel);
    for request in requests {
        match &request.action {
            Action::Get => _ = command.arg("get"),
            Action::Delete { .. } => _ = command.arg(&["delete", "", "", ""]),
            Action::Put(put) => {
                let (action, start): (_, &[u8]) = match &put.only_if {
                    Condition::Always => ("always", b""),
                    Condition::Missing => ("missing", b""),
                    Condition::StartsWith(start) => ("starts", start),
                };
                add_marked(command.arg(action), mark, &put.value);
                match put.ttl.and_then(millis) {
                    Some(ttl) => command.arg(ttl),
                    None => command.arg(""),
                };
                command.arg(start);
            }
        }
        command.arg(request.notice().unwrap_or_default());
    }
    command
}

/// Joined here, where it costs no copy, and not on the server's one thread.
fn add_marked(command: &mut Cmd, mark: &[u8], value: &[u8]) {
    let mut marked = command.writer_for_next_arg();
    marked.write_all(mark).and_then(|()| marked.write_all(value)).expect("it writes to memory");
}

/// Redis rejects 0, and a time that overflows when added to its clock.
fn millis(ttl: Duration) -> Option<i64> {
    let millis = ttl.as_nanos().div_ceil(1_000_000).max(1);
    i64::try_from(millis).ok().filter(|millis| *millis < i64::MAX / 2)
}
