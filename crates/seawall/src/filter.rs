//! Which keys the origin may have.
//!
//! An *edition* is a Bloom filter of the keys that the origin listed, and the set of those that
//! writes have announced since just before the listing began. A key that is in neither does not
//! exist, unless the edition has missed an announcement; then it vouches for nothing.

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use fastbloom::BloomFilter;
use foldhash::HashSet;
use foldhash::quality::RandomState;
use parking_lot::RwLock;
use seawall_local::Lookup;

use crate::cache::{Key, Value};
use crate::error::Error;
use crate::remote::Tier;
use crate::remote::format::journal::{Journal, Mark};
use crate::remote::format::names::STRIPES;
use crate::tags::Validity;

/// About two bytes a key.
const FALSE_POSITIVES: f64 = 0.001;
const MOST_ANNOUNCED: usize = 1_000_000;

pub(crate) struct Filter {
    /// The reads that it has found to be of absent keys.
    pub answered: AtomicU64,
    hasher: RandomState,
    validity: Arc<Validity>,
    editions: RwLock<Editions>,
    /// Orders the reads that need a journal and the fetches of one.
    tickets: AtomicU64,
    /// For each stripe, the ticket of its last fetch, and whether that worked.
    fetched: [tokio::sync::Mutex<(u64, bool)>; STRIPES],
}

#[derive(Default)]
struct Editions {
    current: Option<(Edition, BloomFilter)>,
    /// The one whose listing is under way.
    next: Option<Edition>,
}

struct Edition {
    /// `clear` says that anything may have changed.
    stamp: u64,
    /// Keys' hashes from this instance, and marks from the journals.
    announced: HashSet<u64>,
    cursors: [Cursor; STRIPES],
}

/// How far an edition has followed a journal.
#[derive(Clone, Copy, PartialEq)]
enum Cursor {
    Unread,
    At { id: u64, count: u64 },
    Lost,
}

impl Edition {
    fn is_overfull(&self) -> bool {
        self.announced.len() >= MOST_ANNOUNCED
    }

    fn add(&mut self, hash: u64) {
        if !self.is_overfull() {
            self.announced.insert(hash);
        }
    }

    fn follow(&mut self, stripe: usize, Journal { id, count, marks, .. }: &Journal) {
        let (cursor, now) = (self.cursors[stripe], Cursor::At { id: *id, count: *count });
        let is_unbroken = match cursor {
            Cursor::Unread => true,
            Cursor::At { id: old, count: seen } => {
                old == *id && count.wrapping_sub(seen) <= marks.len() as u64
            }
            Cursor::Lost => false,
        };
        self.cursors[stripe] = if is_unbroken { now } else { Cursor::Lost };
        if is_unbroken && cursor != now {
            marks.iter().for_each(|mark| self.add(mark.0.into()));
        }
    }
}

impl Editions {
    fn each(&mut self) -> impl Iterator<Item = &mut Edition> {
        self.current.iter_mut().map(|(edition, _)| edition).chain(&mut self.next)
    }
}

impl Filter {
    pub fn new(validity: Arc<Validity>) -> Self {
        let (hasher, editions, tickets, fetched) = Default::default();
        Self { answered: 0.into(), hasher, validity, editions, tickets, fetched }
    }

    pub fn hash<Q: Hash + ?Sized>(&self, key: &Q) -> u64 {
        self.hasher.hash_one(key)
    }

    pub fn announce<Q: Hash + ?Sized>(&self, key: &Q) {
        let hash = self.hash(key);
        self.editions.write().each().for_each(|edition| edition.add(hash));
    }

    /// Whether the key is sure not to exist. Only a yes needs a round trip.
    pub async fn rules_out<K: Key, V: Value, Q: Lookup<K> + ?Sized>(
        &self,
        key: &Q,
        tier: Option<&Tier<K, V>>,
    ) -> Result<bool, Error> {
        let hash = self.hash(key);
        let lacks = self.lacks(hash, None);
        let Some(tier) = tier.filter(|_| lacks) else { return Ok(lacks) };
        let (mark, stripe) = tier.mark(key)?;
        Ok(self.lacks(hash, Some(mark))
            && self.catch_up(tier, stripe).await
            && self.lacks(hash, Some(mark)))
    }

    fn lacks(&self, hash: u64, mark: Option<Mark>) -> bool {
        let editions = self.editions.read();
        let Some((edition, listed)) = &editions.current else { return false };
        !listed.contains_hash(hash)
            && !edition.announced.contains(&hash)
            && mark.is_none_or(|mark| !edition.announced.contains(&mark.0.into()))
            && self.is_sure(edition)
    }

    /// One journal in doubt is enough: when nodes change, so do the journals that keys go to.
    fn is_sure(&self, edition: &Edition) -> bool {
        self.validity.holds(edition.stamp, None)
            && !edition.is_overfull()
            && !edition.cursors.contains(&Cursor::Lost)
    }

    /// Takes in every announcement of the stripe that was made before the call. Callers that come
    /// together share a fetch. Returns false if the journal is out of reach.
    pub async fn catch_up<K: Key, V: Value>(&self, tier: &Tier<K, V>, stripe: usize) -> bool {
        let asked = self.tickets.load(SeqCst);
        let mut fetched = self.fetched[stripe].lock().await;
        if fetched.0 <= asked {
            let ticket = self.tickets.fetch_add(1, SeqCst) + 1;
            let journal = tier.journal(stripe).await;
            if let Ok(journal) = &journal {
                self.editions.write().each().for_each(|edition| edition.follow(stripe, journal));
            }
            *fetched = (ticket, journal.is_ok());
        }
        fetched.1
    }

    /// Starts the next edition. With a remote tier, catch up with every stripe before listing.
    pub fn begin(&self) {
        let (stamp, cursors) = (self.validity.tags.sequence(), [Cursor::Unread; STRIPES]);
        self.editions.write().next =
            Some(Edition { stamp, announced: HashSet::default(), cursors });
    }

    pub fn condense(hashes: &[u64]) -> BloomFilter {
        let mut listed =
            BloomFilter::with_false_pos(FALSE_POSITIVES).expected_items(hashes.len().max(64));
        hashes.iter().for_each(|hash| _ = listed.insert_hash(*hash));
        listed
    }

    /// Makes the next edition the current one.
    pub fn publish(&self, listed: BloomFilter) {
        let mut editions = self.editions.write();
        editions.current = editions.next.take().map(|edition| (edition, listed));
    }

    /// Whether it has an edition that is in no doubt.
    pub fn is_whole(&self) -> bool {
        self.editions.read().current.as_ref().is_some_and(|(edition, _)| self.is_sure(edition))
    }
}
