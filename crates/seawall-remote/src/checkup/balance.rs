//! Whether a ring shares its keys out as its weights and its nodes' memory ask.

use super::Severity::Warning;
use super::{Finding, Weighed};
use crate::route::Ring;

/// Ketama by itself gives a node up to about a quarter more than its due.
const TOO_MUCH: f64 = 1.5;
/// For each node. With fewer, chance explains an imbalance.
const ENOUGH_KEYS: u64 = 250;

/// A member's nodes are `None` if they did not all answer.
pub fn check(pool: &str, ring: &Ring<Option<Vec<Weighed>>>) -> Vec<Finding> {
    let (members, mut findings) = (ring.members(), Vec::new());
    let placed = placed(ring);
    let weights = Vec::from_iter(members.iter().map(|member| f64::from(member.weight)));
    if let Some((at, has, due)) = worst(&placed, &weights).filter(|_| !ring.is_random()) {
        findings.push(Warning.of(
            "ring",
            pool,
            format_args!(
                "{} is given {has:.0}% of the keys, and its weight asks for {due:.0}%",
                members[at].name
            ),
            "use the hash md5 and weights of one order of size; change them by a migration",
        ));
    }

    let mut nodes = Vec::new();
    for (member, share) in members.iter().zip(placed) {
        let Some(own) = &member.node else { return findings };
        nodes.extend(own.iter().map(|node| Weighed { share: node.share * share, ..node.clone() }));
    }
    let shares = Vec::from_iter(nodes.iter().map(|node| node.share));
    let each = |of: fn(&Weighed) -> Option<u64>| -> Option<Vec<f64>> {
        nodes.iter().map(|node| Some(of(node)? as f64)).collect()
    };
    let is_enough =
        |keys: &Vec<f64>| keys.iter().sum::<f64>() >= (ENOUGH_KEYS * keys.len() as u64) as f64;
    if let Some((at, has, due)) =
        each(|node| node.keys).filter(is_enough).and_then(|keys| worst(&keys, &shares))
    {
        findings.push(Warning.of(
            "ring",
            pool,
            format_args!("{} holds {has:.0}% of the keys, and its share is {due:.0}%", nodes[at].name),
            "unless another node has just restarted, look for a `route_by` or a hash tag that many keys have in common",
        ));
    }
    if let Some((at, has, due)) =
        each(|node| node.memory).and_then(|memory| worst(&shares, &memory))
    {
        findings.push(Warning.of(
            "ring",
            pool,
            format_args!(
                "{} is given {has:.0}% of the keys and has {due:.0}% of the memory, so it evicts while others have room",
                nodes[at].name
            ),
            "give the nodes memory in proportion to their weights",
        ));
    }
    findings
}

/// By placing keys, since some of twemproxy's hashes reach only a small part of the ring.
fn placed<T>(ring: &Ring<T>) -> Vec<f64> {
    let (mut counts, mut random) = (vec![0.0; ring.members().len()], fastrand::Rng::with_seed(1));
    let tries = 1000 * counts.len();
    for _ in 0..tries {
        counts[ring.place(format!("key:{:x}", random.u64(..)).as_bytes())] += 1.0 / tries as f64;
    }
    counts
}

/// The position whose part of `has` is furthest above its part of `due`, if that is too far, and
/// both parts in percent.
fn worst(has: &[f64], due: &[f64]) -> Option<(usize, f64, f64)> {
    let percent = |all: &[f64], at: usize| 100.0 * all[at] / all.iter().sum::<f64>();
    // A tiny share is too rough to judge, and too small to matter.
    let least = 25.0 / has.len() as f64;
    let each = (0..has.len()).map(|at| (at, percent(has, at), percent(due, at)));
    let excessive = each.filter(|(_, has, due)| *has > TOO_MUCH * due && *has > least);
    excessive.max_by(|a, b| (a.1 - a.2).total_cmp(&(b.1 - b.2)))
}
