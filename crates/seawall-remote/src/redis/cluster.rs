//! A Cluster's nodes and slots.

use std::ops::RangeInclusive;
use std::sync::Arc;

use parking_lot::Mutex;
use redis::Value;

use super::endpoint;
use super::identity::field;
use super::link::Link;
use super::scout::{Question, Scout};
use super::settings::Settings;
use crate::dial::Address;
use crate::fault::Fault;
use crate::route::hash_tag;
use crate::store::Layout;

const SLOTS: usize = 16384;

#[derive(Default)]
pub(super) struct Cluster {
    /// As last seen, replicas included.
    members: Mutex<Vec<Member>>,
}

struct Member {
    /// By its hostname if it announces one, as that is what a certificate will name.
    address: Address,
    /// By its IP address, which redirections give by default.
    alias: Address,
    takes_writes: bool,
    slots: Vec<RangeInclusive<usize>>,
}

impl Cluster {
    pub async fn layout(&self, settings: &Settings, scout: &Scout) -> Result<Layout, Fault> {
        let mut servers: Vec<_> = self.members.lock().iter().map(|m| m.address.clone()).collect();
        for seed in &settings.seeds {
            if !servers.contains(seed) {
                servers.push(seed.clone());
            }
        }
        let mut commands = redis::pipe();
        commands.cmd("CLUSTER").arg("INFO").cmd("CLUSTER").arg("NODES");
        let question = Question {
            servers: &servers,
            dialer: &settings.dialer,
            credentials: settings.credentials.as_ref(),
            commands: &commands,
            read,
        };
        let members = scout.ask(question).await?;
        let layout = layout(&members);
        *self.members.lock() = members;
        Ok(layout)
    }

    /// The IP address of a node that has announced this hostname.
    pub fn alias(&self, address: &Address) -> Option<Address> {
        let members = self.members.lock();
        Some(members.iter().find(|member| member.address == *address)?.alias.clone())
            .filter(|alias| alias != address)
    }

    /// The layout's name for where `from` sent a request with `MOVED` or `ASK`.
    pub fn target(&self, redirection: &str, from: &Address) -> Option<String> {
        let (_slot, target) = redirection.split_once(' ')?;
        let target = seen_from(endpoint(target)?, from);
        let members = self.members.lock();
        let member = members.iter().find(|member| member.alias == target);
        Some(member.map_or(&target, |member| &member.address).to_string())
    }
}

/// Fails unless the answer to `CLUSTER INFO` says that the node is serving.
pub(super) fn check_state(link: &Link, info: Value) -> Result<(), Fault> {
    if field(&link.text(info)?, "cluster_state") == Some("ok") {
        return Ok(());
    }
    Err(Fault::unavailable(format!("{} says that the Cluster is down", link.address)))
}

fn read(link: &Link, answers: Vec<Value>) -> Result<Vec<Member>, Fault> {
    let [info, nodes] = answers.try_into().map_err(|_| link.surprise())?;
    // A node that is cut off from the rest, or has been removed, has an old view.
    check_state(link, info)?;
    let members = members(&link.text(nodes)?, &link.address);
    if members.iter().all(|member| member.slots.is_empty()) {
        return Err(Fault::unavailable(format!("{} knows of no slot's owner", link.address)));
    }
    Ok(members)
}

/// Reads `CLUSTER NODES`, sorted by name.
fn members(nodes: &str, from: &Address) -> Vec<Member> {
    let mut members: Vec<_> = nodes.lines().filter_map(|line| member(line, from)).collect();
    members.sort_by_cached_key(|member| member.address.to_string());
    members
}

/// Reads `id ip:port@bus[,hostname[,…]] flags primary ping pong epoch link slots…`.
fn member(line: &str, from: &Address) -> Option<Member> {
    let mut words = line.split(' ');
    let (addresses, flags) = (words.nth(1)?, words.next()?);
    let has = |flag| flags.split(',').any(|given| given == flag);
    // Slots on the move are listed again, in brackets, which do not parse.
    let slots: Vec<_> = words.skip(5).filter_map(slot_range).collect();
    if has("handshake") || has("noaddr") || has("fail") && slots.is_empty() {
        return None;
    }
    let alias = seen_from(endpoint(addresses.split(['@', ',']).next()?)?, from);
    let address = match (addresses.split(',').nth(1), &alias) {
        (Some(host), &Address::Tcp { port, .. }) if !host.is_empty() => {
            Address::Tcp { host: host.to_owned(), port }
        }
        _ => alias.clone(),
    };
    Some(Member { address, alias, takes_writes: has("master") || !slots.is_empty(), slots })
}

fn slot_range(text: &str) -> Option<RangeInclusive<usize>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let (first, last) = (first.parse().ok()?, last.parse().ok()?);
    (first <= last && last < SLOTS).then_some(first..=last)
}

/// A node leaves a host out to mean the one at which it was reached.
fn seen_from(address: Address, from: &Address) -> Address {
    match (address, from) {
        (Address::Tcp { host, port }, Address::Tcp { host: reached, .. })
            if matches!(host.as_str(), "" | "?") =>
        {
            Address::Tcp { host: reached.clone(), port }
        }
        (Address::Tcp { host, .. }, Address::Unix(_)) if host.is_empty() => from.clone(),
        (address, _) => address,
    }
}

fn layout(members: &[Member]) -> Layout {
    let mut nodes = Vec::new();
    // A slot with no owner goes to the first node, which says so.
    let mut owners = vec![0_u16; SLOTS];
    for member in members.iter().filter(|member| member.takes_writes) {
        let name = member.address.to_string();
        // A replaced node may still be listed at its successor's address.
        if nodes.last() != Some(&name) {
            nodes.push(name);
        }
        for slots in &member.slots {
            owners[slots.clone()].fill(nodes.len() as u16 - 1);
        }
    }
    Layout { nodes, place: Arc::new(move |key| owners[slot(key)].into()), channel: true }
}

fn slot(key: &[u8]) -> usize {
    usize::from(crc16::State::<crc16::XMODEM>::calculate(hash_tag(key, *b"{}").unwrap_or(key)))
        % SLOTS
}

/// Any text as the answer to `CLUSTER NODES`, and as a redirection.
#[cfg(fuzzing)]
pub fn fuzz(text: &str) {
    let from = Address::Tcp { host: "h".into(), port: 1 };
    let members = members(text, &from);
    if members.iter().any(|member| !member.slots.is_empty()) {
        let Layout { nodes, place, .. } = layout(&members);
        assert!(place(text.as_bytes()) < nodes.len());
    }
    Cluster { members: members.into() }.target(text, &from);
}

#[cfg(test)]
mod tests {
    use super::*;

    const NODES: &str = "\
a 10.0.0.3:7000@17000,c.example,shard-id=1 master - 0 0 1 connected 0-99 12182 [5->-b]
b :7001@17001 myself,master - 0 0 2 connected 100-12181
c fd00::1:7002@17002,,shard-id=2 master,fail - 0 0 3 disconnected 12183-16383
d 10.0.0.4:7003@17003 master - 0 0 0 connected [5-<-a]
e 10.0.0.5:7004@17004 master,fail - 0 0 0 disconnected
f 10.0.0.6:7005@17005,f.example slave a 0 0 1 connected
g :0@0 master,noaddr - 0 0 0 disconnected
";

    fn asked() -> Address {
        endpoint("10.0.0.1:7001").unwrap()
    }

    #[test]
    fn layout_lists_the_primaries_but_for_failed_ones_with_no_slots() {
        let Layout { nodes, place, .. } = layout(&members(NODES, &asked()));
        assert_eq!(nodes, ["10.0.0.1:7001", "10.0.0.4:7003", "[fd00::1]:7002", "c.example:7000"]);
        assert_eq!((slot(b"foo"), place(b"foo")), (12182, 3));
        assert_eq!((slot(b"bar"), place(b"bar")), (5061, 0));
    }

    #[test]
    fn redirection_is_given_the_name_that_the_layout_uses() {
        let cluster = Cluster { members: Mutex::new(members(NODES, &asked())) };
        let target = |redirection| cluster.target(redirection, &asked()).unwrap();
        assert_eq!(target("5 10.0.0.3:7000"), "c.example:7000");
        assert_eq!(target("5 c.example:7000"), "c.example:7000");
        assert_eq!(target("5 10.0.0.6:7005"), "f.example:7005");
        assert_eq!(target("5 fd00::1:7002"), "[fd00::1]:7002");
        assert_eq!(target("5 :7009"), "10.0.0.1:7009");
    }

    #[test]
    fn only_the_first_hash_tag_counts_and_only_if_not_empty() {
        assert_eq!(slot(b"a{foo}{bar}"), slot(b"foo"));
        assert_eq!(hash_tag(b"a{}{bar}", *b"{}"), None);
        assert_eq!(hash_tag(b"}a{b", *b"{}"), None);
    }
}
