//! What a node's own account of itself says is wrong with it.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Finding;
use super::Severity::{Error, Unchecked, Warning};
use crate::store::Facts;

type Fields = BTreeMap<String, String>;

/// Earlier ones may be unable to list their keys by their hash table.
const OLDEST_MEMCACHED: [u32; 3] = [1, 6, 10];

fn number(fields: &Fields, name: &str) -> Option<u64> {
    fields.get(name)?.parse().ok()
}

pub fn product(facts: &Facts) -> Option<String> {
    match facts {
        Facts::Redis(fields) => match fields.get("valkey_version") {
            Some(version) => Some(format!("Valkey {version}")),
            None => Some(format!("Redis {}", fields.get("redis_version")?)),
        },
        Facts::Memcached(fields) => Some(format!("memcached {}", fields.get("version")?)),
        Facts::Hidden => None,
    }
}

/// How many keys it holds, and how many bytes it may use.
pub fn load(facts: &Facts) -> (Option<u64>, Option<u64>) {
    let (fields, keys, memory) = match facts {
        Facts::Redis(fields) => (fields, "dbsize", "maxmemory"),
        Facts::Memcached(fields) => (fields, "curr_items", "limit_maxbytes"),
        Facts::Hidden => return (None, None),
    };
    (number(fields, keys), number(fields, memory).filter(|bytes| *bytes > 0))
}

/// `rewind` is the URL's `warm_restart`.
pub fn check(node: &str, facts: &Facts, rewind: Option<Duration>) -> Vec<Finding> {
    match facts {
        Facts::Redis(fields) => {
            let found =
                [eviction(node, fields), persistence(node, fields, rewind), coverage(node, fields)];
            found.into_iter().flatten().collect()
        }
        Facts::Memcached(fields) => memcached(node, fields),
        Facts::Hidden => Vec::new(),
    }
}

fn eviction(node: &str, fields: &Fields) -> Option<Finding> {
    const POLICY: &str = "CONFIG SET maxmemory-policy allkeys-lru";
    const KEEP: &str = "and put the same in its configuration file; first move any data that is no cache to another server";
    let policy = fields.get("maxmemory_policy")?;
    if number(fields, "maxmemory")? == 0 {
        return Some(Warning.of(
            "eviction",
            node,
            "it has no maxmemory, so it grows until the system kills it",
            format_args!(
                "run CONFIG SET maxmemory with about 70% of its memory, then {POLICY}, {KEEP}"
            ),
        ));
    }
    let effect = match &**policy {
        "noeviction" => {
            "once it is full nothing more is cached, and each instance loads for itself"
        }
        "volatile-ttl" => "once it is full it evicts leases first, and loads are no longer shared",
        "allkeys-random" | "volatile-random" => {
            "once it is full it evicts versions that are in use, and each takes a tag or a whole cache with it"
        }
        _ => return None,
    };
    let problem = format_args!("its maxmemory-policy is {policy}, so {effect}");
    Some(Warning.of("eviction", node, problem, format_args!("run {POLICY}, {KEEP}")))
}

fn persistence(node: &str, fields: &Fields, rewind: Option<Duration>) -> Option<Finding> {
    let logs = number(fields, "aof_enabled") == Some(1);
    // Pairs of seconds and changes. Hosted servers often keep it to themselves.
    let schedule = fields.get("save").map(|save| save.split_whitespace().step_by(2));
    let longest = schedule.and_then(|seconds| seconds.filter_map(|word| word.parse().ok()).max());
    let longest = longest.map(Duration::from_secs);
    match (rewind, longest) {
        (None, _) if logs || longest.is_some() => Some(Warning.of(
            "persistence",
            node,
            "it saves to disk, so a restart brings deleted values back. The library ignores them all, \
             which makes the saving wasted work, and any other client is served them",
            "if it holds only caches, run CONFIG SET save \"\" and CONFIG SET appendonly no, and put the same in its \
             configuration file; or, to restart warm, keep appendonly and add warm_restart=60 to its URL",
        )),
        (Some(rewind), Some(longest)) if !logs && longest > rewind => Some(Error.of(
            "persistence",
            node,
            format_args!(
                "its snapshot can be {longest:?} old, and warm_restart repeats only {rewind:?} of \
                 invalidations, so a restart can bring invalidated values back"
            ),
            "run CONFIG SET appendonly yes and put the same in its configuration file, or remove warm_restart",
        )),
        (Some(_), None) if !logs && fields.contains_key("save") && number(fields, "connected_slaves") == Some(0) => {
            Some(Warning.of(
                "persistence",
                node,
                "its URL has warm_restart, but it saves nothing and has no replica, so it restarts cold",
                "run CONFIG SET appendonly yes and put the same in its configuration file, or remove warm_restart",
            ))
        }
        _ if !logs && !fields.contains_key("save") => Some(Unchecked.of(
            "persistence",
            node,
            "it does not tell this user whether it takes snapshots",
            "run this as a user who has +config|get",
        )),
        _ => None,
    }
}

fn coverage(node: &str, fields: &Fields) -> Option<Finding> {
    let is_all_or_nothing = number(fields, "cluster_enabled")? == 1
        && fields.get("cluster-require-full-coverage")? == "yes";
    is_all_or_nothing.then(|| {
        Warning.of(
            "settings",
            node,
            "it stops serving while any slot of the Cluster has no primary, so one lost node costs the whole cache",
            "run CONFIG SET cluster-require-full-coverage no, and put the same in its configuration file",
        )
    })
}

fn memcached(node: &str, fields: &Fields) -> Vec<Finding> {
    let is = |name: &str, value: &str| fields.get(name).is_some_and(|own| own == value);
    let version = fields.get("version").map_or("", String::as_str);
    let numbers = Vec::from_iter(
        version.split(|digit: char| !digit.is_ascii_digit()).map_while(|part| part.parse().ok()),
    );
    let rules = [
        (
            !numbers.is_empty() && numbers[..] < OLDEST_MEMCACHED[..],
            Warning.of(
                "version",
                node,
                format_args!("memcached {version} is older than any that Seawall is meant for"),
                "upgrade to a recent memcached 1.6",
            ),
        ),
        (
            is("cas_enabled", "no"),
            Error.of("settings", node, "it keeps no CAS numbers, so no value can be stored safely", "start it without -C"),
        ),
        (
            is("evictions", "off"),
            Warning.of("eviction", node, "it does not evict, so once it is full nothing more is cached", "start it without -M"),
        ),
        (
            fields.get("memory_file").is_some_and(|file| file != "(null)" && file != "NULL"),
            Error.of(
                "persistence",
                node,
                "it keeps its items across a restart, also those that were invalidated while it was down",
                "start it without -e",
            ),
        ),
        (
            is("lru_crawler", "no") || is("dump_enabled", "no"),
            Warning.of(
                "settings",
                node,
                "it will not list its keys, so `keys`, `purge` and `slabs` cannot work",
                "start it without -X and no_lru_crawler",
            ),
        ),
    ];
    rules.into_iter().filter(|(applies, _)| *applies).map(|(_, finding)| finding).collect()
}
