//! Calls `script.lua` and `delete.lua`.

use std::io::Write;
use std::sync::LazyLock;
use std::time::Duration;

use redis::{Cmd, RedisWrite};

use crate::request::{Action, Condition, Request};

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

/// With an empty `mark` and `channel`, the script finds them out.
pub(super) fn call(request: &Request, mark: &[u8], channel: &str, by: By) -> Cmd {
    let (action, value, ttl, start, notice): (_, &[u8], _, &[u8], _) = match &request.action {
        Action::Get => ("get", b"", None, b"", None),
        Action::Delete { notice } => ("delete", b"", None, b"", notice.as_deref()),
        Action::Put(put) => {
            let (action, start): (_, &[u8]) = match &put.only_if {
                Condition::Always => ("always", b""),
                Condition::Missing => ("missing", b""),
                Condition::StartsWith(start) => ("starts", start),
            };
            (action, &put.value, put.ttl.and_then(millis), start, put.notice.as_deref())
        }
    };
    let mut command = Cmd::with_capacity(11, 256 + request.key.len() + value.len());
    match by {
        By::Digest => command.arg("EVALSHA").arg(&*DIGEST),
        By::Source => command.arg("EVAL").arg(SOURCE),
    };
    command.arg(1).arg(&request.key[..]).arg(action).arg(mark).arg(channel);
    {
        // Joined here, where it costs no copy, and not on the server's one thread.
        let mut marked = command.writer_for_next_arg();
        marked.write_all(mark).and_then(|()| marked.write_all(value)).expect("it writes to memory");
    }
    match ttl {
        Some(ttl) => command.arg(ttl),
        None => command.arg(""),
    };
    command.arg(start).arg(notice);
    command
}

/// Lua can unpack some thousands.
pub(super) const MOST_DELETES: usize = 1000;

/// For one node that has all the keys. The script is so short that it goes whole.
pub(super) fn delete_all<'r>(
    deletes: impl ExactSizeIterator<Item = &'r Request> + Clone,
    channel: &str,
) -> Cmd {
    let mut command = Cmd::with_capacity(4 + 2 * deletes.len(), 256 + 96 * deletes.len());
    command.arg("EVAL").arg(include_str!("delete.lua")).arg(deletes.len());
    deletes.clone().for_each(|delete| _ = command.arg(&delete.key[..]));
    command.arg(channel);
    for delete in deletes {
        if let Action::Delete { notice: Some(notice) } = &delete.action {
            command.arg(&notice[..]);
        }
    }
    command
}

/// Redis rejects 0, and a time that overflows when added to its clock.
fn millis(ttl: Duration) -> Option<i64> {
    let millis = ttl.as_nanos().div_ceil(1_000_000).max(1);
    i64::try_from(millis).ok().filter(|millis| *millis < i64::MAX / 2)
}
