//! Finds a missing ACL permission on connecting, before a request needs it.

use redis::Value;

use super::errors;
use super::link::Link;
use crate::dial::Address;
use crate::fault::Fault;

const RULE: &str = "&seawall:* +ping +info +get +mget +getrange +set +del +scan +eval +evalsha \
                    +publish +subscribe";
/// Never written.
const KEY: &str = "seawall:probe";
/// A real `PUBLISH` would reach the listeners.
const MAY_PUBLISH: &str = "return redis.acl_check_cmd('PUBLISH', ARGV[1], '')";

/// Tries each command in a form that changes nothing.
pub(super) async fn check(link: &Link, channel: &str) -> Result<(), Fault> {
    let mut trials = redis::pipe();
    trials.cmd("GET").arg(KEY);
    trials.cmd("MGET").arg(KEY);
    trials.cmd("GETRANGE").arg(KEY).arg(0).arg(0);
    trials.cmd("SET").arg(KEY).arg("").arg("XX");
    trials.cmd("DEL").arg(KEY);
    trials.cmd("EVALSHA").arg("0").arg(0);
    trials.cmd("EVAL").arg(MAY_PUBLISH).arg(0).arg(channel);
    let mut answers = link.send_all(&trials).await?;
    let may_publish = answers.pop().ok_or_else(|| link.surprise())?;

    for answer in answers {
        // Being denied the key says nothing, as the user may be held to the caches' own keys.
        if let Value::ServerError(error) = answer
            && (errors::is_unknown_command(&error)
                || error.code() == "NOPERM" && error.details().is_some_and(is_about_a_command))
        {
            return Err(errors::fault(&link.address, &error));
        }
    }
    match link.accept(may_publish)? {
        Value::Int(1) | Value::Boolean(true) => Ok(()),
        _ => Err(missing(&link.address, "it may not publish to the channels seawall:*")),
    }
}

fn is_about_a_command(denial: &str) -> bool {
    denial.contains("permissions to run")
}

pub(super) fn missing(node: &Address, cause: &str) -> Fault {
    Fault::config(format!(
        "the user lacks a permission on {node} ({cause}): grant it the caches' keys and `{RULE}`, \
         with +select for a database other than 0, `+cluster|nodes +cluster|info +asking` on a \
         Cluster, and +sentinel|get-master-addr-by-name on a sentinel"
    ))
}
