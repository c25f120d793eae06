//! The servers of `[remote]` and of each `[pool.NAME]`.

use super::table::{Place, Table};
use super::value::{choice, count, declared, text, truth, url};
use super::{Mistake, Value};
use crate::route::{Distribution, Hash, Hashing, Member, Pairing, Pool, Read, Ring, Stage};

/// A pool of URLs, or why it cannot be used. That matters only to whoever connects to it, so a
/// program can read a file whose secrets it lacks.
pub type Declared = Result<Pool<String>, Mistake>;

/// The pools of a file.
#[derive(Default)]
pub struct Servers {
    /// That of `[remote]`.
    pub main: Option<Declared>,
    /// Where the first of the others starts.
    pub first_named: Option<Place>,
    /// The others, in the file's order.
    pub named: Vec<(String, Declared)>,
    /// The names of those that are a side of another.
    pub sides: Vec<String>,
}

/// A section, before the names in it are looked up.
enum Draft {
    Ring(Result<Ring<String>, Mistake>),
    Pair([(String, Place); 2], Pairing),
}

const READS: [(&str, Read); 3] =
    [("first", Read::First), ("second", Read::Second), ("random", Read::Random)];
const STAGES: [(&str, Stage); 3] =
    [("prepare", Stage::Prepare), ("fill", Stage::Fill), ("finish", Stage::Finish)];

impl Servers {
    /// Takes the pools' sections from `file`, and the servers' keys from its `[remote]`.
    pub fn read(file: &mut Table<'_>, remote: Option<&mut Table<'_>>) -> Result<Self, Mistake> {
        let sections = file.named_sections("pool")?;
        let names = Vec::from_iter(sections.iter().map(|(name, _)| *name));
        let first_named = sections.first().map(|(_, table)| table.place.clone());
        let main = remote.map(|remote| draft(remote, &names)).transpose()?;
        let mut drafts = Vec::new();
        for (name, mut table) in sections {
            drafts.push((name, draft(&mut table, &names)?));
            table.finish()?;
        }
        let named = drafts.iter().map(|(name, own)| Ok(((*name).into(), resolve(own, &drafts)?)));
        let mut sides = Vec::new();
        for draft in main.iter().chain(drafts.iter().map(|(_, draft)| draft)) {
            if let Draft::Pair(pair, _) = draft {
                sides.extend(pair.iter().map(|(name, _)| name.clone()));
            }
        }
        Ok(Self {
            sides,
            first_named,
            main: main.map(|main| resolve(&main, &drafts)).transpose()?,
            named: named.collect::<Result<_, Mistake>>()?,
        })
    }

    /// The names of the `[pool.NAME]` sections.
    pub fn names(&self) -> Vec<&str> {
        self.named.iter().map(|(name, _)| &**name).collect()
    }

    /// The pool of one of those names.
    pub fn get(&self, name: &str) -> Option<&Declared> {
        self.named.iter().find(|(known, _)| known == name).map(|(_, pool)| pool)
    }
}

fn resolve(draft: &Draft, drafts: &[(&str, Draft)]) -> Result<Declared, Mistake> {
    let side = |(name, place): &(String, Place)| match drafts.iter().find(|(own, _)| own == name) {
        Some((_, Draft::Ring(ring))) => Ok(ring.clone()),
        _ => Err(place.error(format_args!(
            "[pool.{name}] has two sides itself; name a pool that has a `url` or `servers`"
        ))),
    };
    Ok(match draft {
        Draft::Ring(ring) => ring.clone().map(Pool::Ring),
        Draft::Pair([(first, _), (second, place)], _) if first == second => {
            return Err(place.error("both sides are the same pool; name two"));
        }
        Draft::Pair([first, second], pairing) => {
            let (first, second) = (side(first)?, side(second)?);
            first.and_then(|first| Ok(Pool::Pair([first, second?], *pairing)))
        }
    })
}

fn draft(table: &mut Table<'_>, pools: &[&str]) -> Result<Draft, Mistake> {
    let pool = |value: &Value<'_>| declared(value, "pool", pools);
    let two_pools = |value: &Value<'_>| match value.as_array().map(|array| &array[..]) {
        Some([first, second]) => Ok([pool(first.get_ref())?, pool(second.get_ref())?]),
        _ => Err("takes the names of two pools, such as [\"east\", \"west\"]".to_owned()),
    };
    let (single, servers) = (table.take("url", Ok)?, table.take("servers", Ok)?);
    let hash = table.take("hash", |value| choice(value, &Hash::ALL))?;
    let tag = table.take("hash_tag", hash_tag)?;
    let distribution = table.take("distribution", |value| choice(value, &Distribution::ALL))?;
    let (mirror, read) =
        (table.take("mirror", two_pools)?, table.take("read", |value| choice(value, &READS))?);
    let (from, to) = (table.take("migrate_from", pool)?, table.take("migrate_to", pool)?);
    let stage = table.take("stage", |value| choice(value, &STAGES))?;

    only_with(&hash, "hash", &servers, "servers")?;
    only_with(&tag, "hash_tag", &servers, "servers")?;
    only_with(&distribution, "distribution", &servers, "servers")?;
    only_with(&read, "read", &mirror, "mirror")?;
    only_with(&from, "migrate_from", &to, "migrate_to")?;
    only_with(&to, "migrate_to", &from, "migrate_from")?;
    only_with(&stage, "stage", &to, "migrate_to")?;
    Ok(match (single, servers, mirror, from.zip(to)) {
        (None, None, None, None) => Draft::Ring(Err(table.place.error(
            "the section needs a `url`, `servers`, a `mirror` or a migration; for no server, remove it",
        ))),
        (Some((single, place)), None, None, None) => Draft::Ring(
            url(single).map(Ring::single).map_err(|fault| place.error(format_args!("`url` {fault}"))),
        ),
        (None, Some((servers, place)), None, None) => {
            let usual = Hashing::default();
            let hashing = Hashing {
                hash: hash.map_or(usual.hash, |(hash, _)| hash),
                tag: tag.map_or(usual.tag, |(tag, _)| tag),
                distribution: distribution.map_or(usual.distribution, |(given, _)| given),
            };
            Draft::Ring(ring(servers, &place, hashing))
        }
        (None, None, Some((sides, place)), None) => Draft::Pair(
            sides.map(|name| (name, place.clone())),
            Pairing::Mirror(read.map_or(Read::default(), |(read, _)| read)),
        ),
        (None, None, None, Some((from, to))) => {
            let missing = "a migration needs a `stage`: \"prepare\", then \"fill\", then \"finish\"";
            let (stage, _) = stage.ok_or_else(|| to.1.error(missing))?;
            Draft::Pair([from, to], Pairing::Migration(stage))
        }
        _ => {
            let fault = "the section takes one of `url`, `servers`, `mirror` and `migrate_to`";
            return Err(table.place.error(fault));
        }
    })
}

fn only_with<A, B>(
    given: &Option<(A, Place)>,
    key: &str,
    needed: &Option<B>,
    other: &str,
) -> Result<(), Mistake> {
    match (given, needed) {
        (Some((_, place)), None) => {
            Err(place.error(format_args!("`{key}` needs `{other}` beside it")))
        }
        _ => Ok(()),
    }
}

fn hash_tag(value: &Value<'_>) -> Result<Option<[u8; 2]>, String> {
    let tag = value.as_str().and_then(|tag| tag.as_bytes().try_into().ok());
    match tag.is_some() || truth(value) == Ok(false) {
        true => Ok(tag),
        false => Err("takes two characters, such as \"{}\", or false for none".into()),
    }
}

fn ring(servers: &Value<'_>, place: &Place, hashing: Hashing) -> Result<Ring<String>, Mistake> {
    let no_list = || place.error("`servers` takes a list of URLs, in square brackets");
    let servers = servers.as_array().ok_or_else(no_list)?.iter();
    let members =
        servers.map(|server| member(server.get_ref(), place.moved_to(server.span().start)));
    Ring::new(members.collect::<Result<_, _>>()?, hashing).map_err(|fault| place.error(fault))
}

fn member(server: &Value<'_>, place: Place) -> Result<Member<String>, Mistake> {
    let (node, weight, name) = match server.as_table() {
        None => (
            url(server).map_err(|fault| place.error(format_args!("a server {fault}")))?,
            None,
            None,
        ),
        Some(table) => {
            let mut table = Table::new("a server".into(), place.clone(), table)?;
            let node = table.take("url", url)?;
            let (weight, name) = (table.take("weight", count)?, table.take("name", text)?);
            table.finish()?;
            (node.ok_or_else(|| place.error("a server needs a `url`"))?.0, weight, name)
        }
    };
    let nameless = |_| place.error("a server with no one address needs a `name`");
    let name = match name {
        Some((name, _)) => name,
        None => crate::endpoint(&node).map_err(nameless)?.ring_name(),
    };
    Ok(Member { node, name, weight: weight.map_or(1, |(weight, _)| weight) })
}
