//! Places keys on weighted nodes, as twemproxy and libmemcached do.

use std::fmt;
use std::sync::Arc;

use seawall_monitor::{RingShare, RingView};

use super::hash::{Hash, md5};
use crate::fault::Fault;
use crate::store::Store;

const MOST_MEMBERS: usize = 4096;
/// Ketama gives a member of average weight this many points, four from each digest.
const POINTS: f32 = 160.0;
/// How many points of the continuum the dashboard draws.
const DRAWN: u32 = 180;

/// Nodes that share out the keys.
#[derive(Clone)]
pub struct Ring<T = Arc<dyn Store>> {
    /// By the length of their names, and then by name.
    members: Vec<Member<T>>,
    hashing: Hashing,
    continuum: Arc<Continuum>,
}

/// A node of a [`Ring`].
#[derive(Clone, Debug, PartialEq)]
pub struct Member<T> {
    /// Whatever serves its keys.
    pub node: T,
    /// What its keys depend on. A node that takes over the name takes over the keys.
    pub name: String,
    /// Its share of the keys, against the others' weights.
    pub weight: u32,
}

/// How a [`Ring`] picks a key's node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hashing {
    /// The default is MD5.
    pub hash: Hash,
    /// If a key has something between these two bytes, only that is hashed. The default is `{}`.
    pub tag: Option<[u8; 2]>,
    /// The default is ketama.
    pub distribution: Distribution,
}

/// How hashes are shared out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Distribution {
    /// A change of members moves few keys.
    #[default]
    Ketama,
    /// By the remainder. A change of members moves most keys.
    Modula,
    /// Any node, whatever the key, for a proxy in front of replicas.
    Random,
}

/// Points in rising order. A number belongs to the first point at or above it.
struct Continuum {
    /// Each with its member. The last is `u32::MAX`.
    points: Vec<(u32, u32)>,
    /// For each value of a number's top bits, where the search for its point starts.
    starts: Vec<u32>,
    shift: u32,
    total_weight: u32,
}

impl Default for Hashing {
    fn default() -> Self {
        Self { hash: Hash::default(), tag: Some(*b"{}"), distribution: Distribution::default() }
    }
}

impl Hashing {
    #[inline]
    fn part<'k>(&self, key: &'k [u8]) -> &'k [u8] {
        self.tag.and_then(|marks| hash_tag(key, marks)).unwrap_or(key)
    }

    #[inline]
    fn of(&self, key: &[u8]) -> u32 {
        self.hash.of(self.part(key))
    }
}

/// What lies between the first pair of these marks, unless that is empty.
#[inline]
pub(crate) fn hash_tag(key: &[u8], [open, close]: [u8; 2]) -> Option<&[u8]> {
    let rest = &key[memchr::memchr(open, key)? + 1..];
    Some(&rest[..memchr::memchr(close, rest)?]).filter(|tag| !tag.is_empty())
}

impl Distribution {
    /// Each with its name in a file.
    pub const ALL: [(&str, Self); 3] =
        [("ketama", Self::Ketama), ("modula", Self::Modula), ("random", Self::Random)];
}

impl Continuum {
    fn new<T>(members: &[Member<T>], distribution: Distribution) -> Self {
        let total_weight = members.iter().map(|member| member.weight).sum::<u32>();
        let (mut points, mut reached) = (Vec::new(), 0);
        for (owner, Member { name, weight, .. }) in (0..).zip(members) {
            if distribution == Distribution::Ketama {
                // In `f32` and in this order, since the rounding decides the count.
                let share = *weight as f32 / total_weight as f32;
                let digests = 0..(share * POINTS / 4.0 * members.len() as f32) as u32;
                let own = digests.flat_map(|number| md5(format!("{name}-{number}").as_bytes()));
                points.extend(own.map(|point| (point, owner)));
            } else {
                reached += weight;
                points.push((reached - 1, owner));
            }
        }
        points.sort_unstable();
        let used_bits = u32::BITS - points[points.len() - 1].0.leading_zeros();
        let shift = used_bits.saturating_sub(points.len().ilog2() + 2);
        points.push((u32::MAX, points[0].1));
        let start = |top: u32| points.partition_point(|(point, _)| *point < top << shift) as u32;
        Self {
            starts: (0..1 << (used_bits - shift)).map(start).collect(),
            points,
            shift,
            total_weight,
        }
    }

    #[inline]
    fn owner(&self, number: u32) -> usize {
        let top = ((number >> self.shift) as usize).min(self.starts.len() - 1);
        let mut later = self.points[self.starts[top] as usize..].iter();
        later.find(|(point, _)| *point >= number).map_or(0, |(_, owner)| *owner as usize)
    }
}

impl<T> Ring<T> {
    /// The order of `members` makes no difference.
    ///
    /// # Errors
    /// [`Fault::Config`] for no members or over 4,096, a weight of zero, or two of one name.
    pub fn new(mut members: Vec<Member<T>>, hashing: Hashing) -> Result<Self, Fault> {
        members.sort_by(|a, b| (a.name.len(), &a.name).cmp(&(b.name.len(), &b.name)));
        let mut weights = members.iter().map(|member| member.weight);
        let fault = if !(1..=MOST_MEMBERS).contains(&members.len()) {
            format!("a ring takes 1 to {MOST_MEMBERS} servers")
        } else if let Some(twins) = members.windows(2).find(|pair| pair[0].name == pair[1].name) {
            format!("two servers have the name {:?}; remove one, or rename it", twins[0].name)
        } else if weights.clone().any(|weight| weight == 0) {
            "a server has a weight of 0; remove it, or give it 1 or more".into()
        } else if weights.try_fold(0, u32::checked_add).is_none() {
            "the servers' weights add up to over 4 billion; scale them down".into()
        } else {
            let continuum = Arc::new(Continuum::new(&members, hashing.distribution));
            return Ok(Self { members, hashing, continuum });
        };
        Err(Fault::config(fault))
    }

    /// One node that holds every key.
    pub fn single(node: T) -> Self {
        let members = vec![Member { node, name: String::new(), weight: 1 }];
        let hashing = Hashing { distribution: Distribution::Modula, ..Hashing::default() };
        Self {
            continuum: Arc::new(Continuum::new(&members, hashing.distribution)),
            members,
            hashing,
        }
    }

    /// The part of `key` that decides its place.
    pub fn hashed_part<'k>(&self, key: &'k [u8]) -> &'k [u8] {
        self.hashing.part(key)
    }

    /// The position of a key's node among the [members](Self::members).
    #[inline]
    pub fn place(&self, key: &[u8]) -> usize {
        let Self { members, hashing, continuum } = self;
        continuum.owner(match hashing.distribution {
            _ if members.len() == 1 => return 0,
            Distribution::Ketama => hashing.of(key),
            Distribution::Modula => hashing.of(key) % continuum.total_weight,
            Distribution::Random => return fastrand::usize(..members.len()),
        })
    }

    /// A key's node.
    #[inline]
    pub fn node(&self, key: &[u8]) -> &T {
        &self.members[self.place(key)].node
    }

    /// Never empty.
    pub fn members(&self) -> &[Member<T>] {
        &self.members
    }

    /// The part of all hashes that each member gets.
    pub fn shares(&self) -> Vec<f64> {
        let Self { members, hashing, continuum } = self;
        let by_weight =
            |member: &Member<T>| f64::from(member.weight) / f64::from(continuum.total_weight);
        match hashing.distribution {
            Distribution::Modula => members.iter().map(by_weight).collect(),
            Distribution::Random => vec![1.0 / members.len() as f64; members.len()],
            Distribution::Ketama => {
                let (mut shares, mut reached) = (vec![0.0; members.len()], 0);
                for &(point, owner) in &continuum.points {
                    let arc = point - std::mem::replace(&mut reached, point);
                    shares[owner as usize] += f64::from(arc) / f64::from(u32::MAX);
                }
                shares
            }
        }
    }

    /// For the dashboard. `nodes` says how a member's keys are shared among its own nodes.
    pub fn view(&self, name: String, nodes: impl Fn(&Member<T>) -> Vec<RingShare>) -> RingView {
        let mut shares = Vec::new();
        for (member, whole) in self.members.iter().zip(self.shares()) {
            let scale = |node: RingShare| RingShare { share: node.share * whole, ..node };
            shares.extend(nodes(member).into_iter().map(scale));
        }
        let is_drawn =
            self.hashing.distribution == Distribution::Ketama && shares.len() == self.members.len();
        let points = (0..DRAWN).filter(|_| is_drawn).map(|nth| u32::MAX / DRAWN * nth);
        RingView { name, shares, owners: points.map(|point| self.continuum.owner(point)).collect() }
    }

    /// Whether a key has no fixed home.
    pub fn is_random(&self) -> bool {
        self.hashing.distribution == Distribution::Random
    }

    /// The same placement over other nodes.
    pub fn map<U>(&self, mut change: impl FnMut(&Member<T>) -> U) -> Ring<U> {
        let member = |member: &Member<T>| Member {
            node: change(member),
            name: member.name.clone(),
            weight: member.weight,
        };
        let members = self.members.iter().map(member).collect();
        Ring { members, hashing: self.hashing, continuum: self.continuum.clone() }
    }

    /// The ring of the nodes that `stays` picks, if it picks any.
    pub fn only(&self, stays: impl Fn(&T) -> bool) -> Option<Self>
    where
        T: Clone,
    {
        let members = self.members.iter().filter(|member| stays(&member.node));
        Self::new(members.cloned().collect(), self.hashing).ok()
    }
}

impl<T: PartialEq> PartialEq for Ring<T> {
    fn eq(&self, other: &Self) -> bool {
        (&self.members, self.hashing) == (&other.members, other.hashing)
    }
}

/// The nodes may hold passwords.
impl<T> fmt::Debug for Ring<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = Vec::from_iter(self.members.iter().map(|member| &member.name));
        f.debug_struct("Ring").field("members", &names).field("hashing", &self.hashing).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ring(weights: &[u32], distribution: Distribution) -> Ring<usize> {
        let member = |(node, weight): (usize, &u32)| Member {
            node,
            name: format!("n{node}"),
            weight: *weight,
        };
        let members = weights.iter().enumerate().map(member).collect();
        Ring::new(members, Hashing { distribution, ..Hashing::default() }).unwrap()
    }

    #[test]
    fn the_index_finds_what_a_plain_search_finds() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let heaviest = 1 << random.u32(1..28);
            let weights = Vec::from_iter((0..random.u8(1..12)).map(|_| random.u32(1..heaviest)));
            let (_, distribution) = Distribution::ALL[random.usize(..2)];
            let continuum = ring(&weights, distribution).continuum;
            let near = continuum.points.iter().flat_map(|(at, _)| [*at, at.wrapping_add(1)]);
            for number in near.chain([random.u32(..)]) {
                let first = continuum.points.partition_point(|(point, _)| *point < number);
                assert_eq!(continuum.owner(number), continuum.points[first].1 as usize);
            }
        }
    }

    #[test]
    fn a_fifth_node_takes_about_a_fifth_of_the_keys_and_no_other_key_moves() {
        let [four, five] = [4, 5].map(|count| ring(&vec![1; count], Distribution::Ketama));
        let keys = (0..10_000).map(|number| format!("user:{number}").into_bytes());
        let moved = Vec::from_iter(keys.filter(|key| four.node(key) != five.node(key)));
        assert!((1700..2300).contains(&moved.len()), "{}", moved.len());
        assert!(moved.iter().all(|key| *five.node(key) == 4));
    }

    #[test]
    fn only_the_first_tag_counts_and_an_empty_one_does_not() {
        let hashing = Hashing::default();
        assert_eq!(hashing.of(b"a}{user}b{other}"), hashing.of(b"user"));
        for whole in [&b"a{}{b}"[..], b"a{b"] {
            assert_eq!(hashing.of(whole), Hash::Md5.of(whole));
        }
    }
}
