//! Reading entries' keys, and checking what they hold against the versions.

use bytes::Bytes;
use seawall_remote::{Condition, Fault, Request};

use super::format::names::Address;
use super::format::record::{self, Body, Head, Id, Token};
use super::lease::LEASE;
use super::space::Space;
use super::versions::{Version, Versions};

/// What an entry's key held.
#[derive(Default)]
pub(super) struct Sight {
    raw: Option<Bytes>,
    /// `None` unless it was a record of this very key.
    pub head: Option<Head>,
    payload_at: usize,
    /// Whether no tag or `clear` has invalidated the record.
    holds: bool,
    /// The time by its node's clock.
    pub now: u64,
    /// By that clock, when the node came back after a failure, if that was lately.
    recovered: u64,
}

pub(super) type Sights = Vec<Result<Sight, Fault>>;

impl Sight {
    #[inline]
    pub fn new(raw: Option<Bytes>, address: &Address) -> Self {
        let parsed = raw.as_deref().and_then(record::parse);
        match parsed.filter(|(head, _)| address.is_whole(&head.whole_key)) {
            Some((head, payload_at)) => {
                Self { raw, head: Some(head), payload_at, ..Self::default() }
            }
            None => Self { raw, ..Self::default() },
        }
    }

    /// The record's value, if it is valid and has declared tags where the read `declares` some.
    #[inline]
    pub fn entry(&self, declares: bool) -> Option<(&Head, &Body)> {
        let head = self.head.as_ref().filter(|head| self.holds && (head.declared || !declares))?;
        Some((head, head.body.as_ref()?))
    }

    #[inline]
    pub fn payload(&self) -> &[u8] {
        self.raw.as_deref().map_or(&[], |raw| &raw[self.payload_at..])
    }

    pub fn shared_payload(&self) -> Bytes {
        self.raw.as_ref().map_or_else(Bytes::new, |raw| raw.slice(self.payload_at..))
    }

    /// The lease on the key, if its holder may be alive and its fill would count.
    ///
    /// A lease alone ends when the server expires it. One on a value cannot, so it goes by the
    /// node's clock, and is over too if that is so far behind it as to be of no use. Nor is
    /// one from before an outage worth waiting for: its holder could neither fill nor release it.
    pub fn lease(&self) -> Option<Id> {
        let head = self.head.as_ref().filter(|_| self.holds)?;
        let left =
            head.lease.filter(|until| *until >= self.recovered + LEASE)?.saturating_sub(self.now);
        let is_live = head.body.is_none() || (1..=2 * LEASE).contains(&left);
        self.token().filter(|_| is_live).map(Token::id)
    }

    /// Whether it is the lease of a `set` or an `update`.
    pub fn is_being_set(&self) -> bool {
        self.head.as_ref().is_some_and(|head| head.lease.is_some() && head.clear.is_none())
    }

    pub fn token(&self) -> Option<Token> {
        Token::of(self.raw.as_ref()?)
    }

    /// Whether it has a value that only a second look could show to be valid.
    #[inline]
    pub fn is_unproven(&self) -> bool {
        !self.holds && self.head.as_ref().is_some_and(|head| head.body.is_some())
    }

    pub fn unchanged(&self) -> Condition {
        record::unchanged(self.raw.as_ref())
    }

    pub fn tags(&self) -> impl Iterator<Item = &str> {
        self.head.iter().flat_map(|head| &head.tags).map(|(tag, _)| tag.as_str())
    }
}

impl Space {
    /// Reads the keys with their `clear` versions and whatever else `versions` wants. It takes a
    /// second round trip for records with other tags, or that seem invalid.
    pub async fn look(&self, addresses: &[&Address], versions: &mut Versions) -> Sights {
        let mut requests = Vec::with_capacity(addresses.len() + 1);
        for address in addresses {
            versions.want(self.lane_key(self.lane(&address.key)));
            requests.push(Request::get(address.key.clone()));
        }
        let replies = versions.fetch(&self.remote, requests).await;

        let mut sights = Sights::with_capacity(addresses.len());
        let mut is_settled = true;
        for (address, reply) in addresses.iter().zip(replies) {
            sights.push(reply.and_then(|reply| {
                let mut sight = Sight::new(reply.into_found(), address);
                sight.now = self.remote.router.time(&address.key);
                if let Some(head) = &sight.head {
                    let up_for =
                        head.lease.and_then(|_| self.remote.router.recovered_for(&address.key));
                    let up_for =
                        up_for.map(|time| time.as_millis() as u64).filter(|time| *time < LEASE);
                    sight.recovered = up_for.map_or(0, |time| sight.now.saturating_sub(time));
                    sight.holds = self.holds(head, versions)?;
                    is_settled &= sight.holds;
                }
                Ok(sight)
            }));
        }
        if !is_settled {
            self.look_again(&mut sights, versions).await;
        }
        sights
    }

    /// What a key held, judged by one lane's version and by those of some tags. A value with other
    /// tags, or of another lane, does not yet hold.
    #[inline]
    pub fn glimpse(
        &self,
        address: &Address,
        raw: Option<Bytes>,
        (lane, clear): (u8, Option<Version>),
        version: impl Fn(&str) -> Option<Id>,
    ) -> Sight {
        let mut sight = Sight::new(raw, address);
        if let (Some(head), Some(clear)) = (&sight.head, clear) {
            sight.holds = head.clear == Some((lane, Id(clear.id)))
                && head.tags.iter().all(|(tag, id)| version(tag) == Some(*id));
        }
        sight.now = self.remote.router.time(&address.key);
        sight
    }

    /// A version that was read beside its record may be older than the record, so only one that is
    /// read afterwards can condemn it.
    pub async fn look_again(&self, sights: &mut [Result<Sight, Fault>], versions: &mut Versions) {
        let mut again = Versions::default();
        for sight in sights.iter().flatten().filter(|sight| !sight.holds) {
            sight.head.as_ref().inspect(|head| self.want_versions(head, &mut again));
        }
        versions.refresh(again);
        let began = tokio::time::Instant::now();
        versions.fetch(&self.remote, Vec::new()).await;
        for result in sights {
            let Ok(sight) = result else { continue };
            sight.now += began.elapsed().as_millis() as u64;
            match sight
                .head
                .as_ref()
                .filter(|_| !sight.holds)
                .map(|head| self.holds(head, versions))
            {
                Some(Ok(holds)) => sight.holds = holds,
                Some(Err(fault)) => *result = Err(fault),
                None => {}
            }
        }
    }
}
