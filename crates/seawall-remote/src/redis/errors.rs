//! What a server's errors mean.

use redis::ServerError;

use super::permissions;
use crate::dial::Address;
use crate::fault::Fault;

pub(super) fn fault(node: &Address, error: &ServerError) -> Fault {
    let (code, detail) = (error.code(), error.details().unwrap_or(""));
    // Inside a script, a denial has the general code.
    let denied = ["The user executing the script", "ACL failure in script"];
    match code {
        "OOM" => Fault::refused(format!(
            "{node} is full: raise its maxmemory, or set a maxmemory-policy that evicts"
        )),
        "NOAUTH" | "WRONGPASS" | "DENIED" => login(node, code, detail),
        _ if code == "NOPERM" || denied.iter().any(|start| detail.starts_with(start)) => {
            permissions::missing(node, detail)
        }
        _ if is_unknown_command(error) => {
            // What follows the comma quotes the arguments.
            let cause = detail.split(',').next().unwrap_or(detail);
            Fault::config(format!(
                "{node} lacks a command ({cause}): check the URL's scheme and port, and that the \
                 command is not renamed"
            ))
        }
        _ => Fault::unavailable(format!("{node} cannot serve just now: {code} {detail}")),
    }
}

/// For an answer to `AUTH` or `HELLO`. Its text is not passed on, as it may quote the password.
pub(super) fn login(node: &Address, code: &str, detail: &str) -> Fault {
    let cause = match code {
        "NOAUTH" => "wants a password: give it in the URL, as in redis://:password@host",
        "DENIED" => "is in protected mode: give it a password, and put that in the URL",
        "ERR" if detail.starts_with("max number of clients") => {
            return Fault::unavailable(format!("{node} has reached its maxclients"));
        }
        "ERR" if detail.contains("without any password") || detail.contains("no password is") => {
            "has no password: remove the one in the URL"
        }
        "ERR" | "WRONGPASS" => {
            "rejected the user name or password: correct them in the URL, percent-encoded"
        }
        _ => return Fault::unavailable(format!("{node} cannot serve just now: {code}")),
    };
    Fault::config(format!("{node} {cause}"))
}

pub(super) fn too_old(node: &Address) -> Fault {
    Fault::config(format!("{node} is too old: use Redis 7 or later, or Valkey"))
}

pub(super) fn is_unknown_command(error: &ServerError) -> bool {
    let detail = error.details().unwrap_or("").to_ascii_lowercase();
    ["unknown command", "unsupported command", "unknown redis command"]
        .iter()
        .any(|start| detail.starts_with(start))
}
