//! The first half of `set` and `update`: taking keys from whoever holds them.
//!
//! A value is never written unconditionally. Such a write could sit in a dead connection, outlast
//! the delete that was queued in its place, and bring back what had since been invalidated.

use seawall_local::Lookup;
use seawall_remote::{Condition, Fault, Request};

use super::claim::{Claim, Hold};
use super::claims::Claims;
use super::format::names::Address;
use super::format::record::{Head, Id};
use super::journal::Announcing;
use super::lease::{Lease, Record};
use super::look::Sight;
use super::queue::Ticket;
use super::tier::Tier;
use super::versions::Versions;
use crate::cache::{Key, Value};
use crate::engine::Engine;
use crate::error::Error;
use crate::write::Tagging;

/// Keys that are invalid in this instance, and are about to be so everywhere.
pub(crate) struct Notified<'t, K, V> {
    pub(super) tier: &'t Tier<K, V>,
    pub(super) addresses: Vec<Address>,
    pub(super) ticket: Ticket<'t>,
}

impl<K: Key, V: Value> Tier<K, V> {
    /// Queues the keys' invalidations. Call it before invalidating them in the local tier.
    pub fn notify<'k, Q: Lookup<K> + ?Sized + 'k, E>(
        &self,
        keys: impl Iterator<Item = &'k Q>,
    ) -> Result<Notified<'_, K, V>, Error<E>> {
        let addresses: Vec<_> = keys.map(|key| self.address(key)).collect();
        let invalidation = |address: &Address| self.space.invalidation(&address.key);
        // If one key is unfit, the others' invalidations are left owed.
        let ticket = self.space.remote.open(addresses.iter().flatten().map(invalidation).collect());
        Ok(Notified {
            tier: self,
            addresses: addresses.into_iter().collect::<Result<_, _>>()?,
            ticket,
        })
    }

    /// Clears the cache everywhere. `here` does it in this instance.
    pub async fn clear(&self, here: impl FnOnce()) -> Result<(), Error> {
        self.space.remote.invalidate(self.space.clear.to_vec(), here).await
    }
}

impl<'t, K: Key, V: Value> Notified<'t, K, V> {
    /// Deletes the keys.
    pub async fn apply(self) -> Result<(), Error> {
        self.tier.space.remote.apply(self.ticket).await
    }

    pub fn announce(&self) -> Announcing<'t> {
        self.tier.space.remote.announce(&self.ticket.invalidations, &self.ticket.coverage)
    }

    /// Says that the fills of `claims` have done the work of the deletes.
    pub async fn confirm(self, claims: &Claims, announcing: Announcing<'_>) -> Result<(), Error> {
        self.ticket.coverage.note(claims.coverage.reach());
        let mut applied = vec![true; self.addresses.len()];
        announcing.finish(&mut applied).await;
        if self.ticket.confirm(applied) { Ok(()) } else { Err(Error::Queued) }
    }

    /// Puts a lease in place of whatever each key holds, and reads the versions for its new value.
    /// A key whose tagging is open takes that of the record it replaces. Also returns whether every
    /// key is invalid everywhere.
    pub async fn seize<Q: Lookup<K> + ?Sized>(
        self,
        engine: &Engine<K, V>,
        keys: &[&Q],
        taggings: &mut [Tagging],
        learns: bool,
    ) -> (Claims, bool) {
        let Self { tier, addresses, ticket } = self;
        let (space, remote) = (&tier.space, &*tier.space.remote);
        let mut claims = Claims::new(space, Versions::default(), remote.coherence.moment(), learns);
        let (mut requests, mut needs) = (Vec::new(), Versions::default());
        for (at, address) in addresses.iter().enumerate() {
            engine.enrol(tier, keys[at], address);
            needs.want(space.lane_key(space.lane(&address.key)));
            taggings[at].names().for_each(|tag| needs.want_tag(&remote.names, tag));
            if taggings[at].is_open {
                requests.push(Request::get(address.key.clone()));
            }
            let mut lease = Lease::new(space, &address.key, placeholder(address, &taggings[at]));
            let notice = ticket.invalidations[at].notice.clone();
            requests.push(lease.take(space, Condition::Always, Some(notice)));
            claims.list.push(Claim::new(address, Hold::Leased(lease)));
        }
        let leases = remote.router.send_to_all(requests, &ticket.coverage);
        let announcing = remote.announce(&ticket.invalidations, &ticket.coverage);
        claims.read_versions(needs).await;

        let (mut replies, mut kept) = (leases.await.into_iter(), Versions::default());
        for (claim, tagging) in claims.list.iter_mut().zip(taggings) {
            if tagging.is_open
                && let Some(Ok(old)) = replies.next()
                && let Some(head) = Sight::new(old.into_found(), &claim.address).head
                && (head.declared || !head.tags.is_empty())
            {
                tagging.keep(head.tags.into_iter().map(|(tag, _)| tag).collect(), head.declared);
                tagging.names().for_each(|tag| kept.want_tag(&remote.names, tag));
            }
            // Its delete will be owed, and does for a release.
            if let Some(Err(fault)) = replies.next() {
                claim.forget_lease(Hold::Failed(fault));
            }
        }

        // A full server takes no lease, but still deletes.
        let is_refused = |claim: &Claim| matches!(claim.hold, Hold::Failed(Fault::Refused(_)));
        let refused =
            claims.list.iter().zip(&ticket.invalidations).filter(|(claim, _)| is_refused(claim));
        let refused: Vec<_> = refused.map(|(_, invalidation)| invalidation.clone()).collect();
        let mut deleted = remote.delete(&refused, &ticket.coverage).await.into_iter();
        let is_applied = |claim: &mut Claim| match is_refused(claim) {
            true => deleted.next() == Some(true),
            false => claim.lease().is_some(),
        };
        let mut applied: Vec<_> = claims.list.iter_mut().map(is_applied).collect();
        announcing.finish(&mut applied).await;
        for (claim, is_overtaken) in claims.list.iter_mut().zip(ticket.overtaken()) {
            // A later write of this instance may have reached the node first, and must still win.
            if is_overtaken {
                claim.hold = Hold::Lost;
            }
        }
        let is_applied = ticket.confirm(applied);
        claims.create(kept).await;
        (claims, is_applied)
    }
}

/// A writer's lease. It names its tags, for a `set` that takes the key from it to keep.
fn placeholder(address: &Address, tagging: &Tagging) -> Record {
    let tags = tagging.names().map(|tag| (tag.into(), Id::UNREAD)).collect();
    let head = Head {
        whole_key: address.whole.clone(),
        tags,
        declared: tagging.is_declared(),
        ..Head::default()
    };
    Record { head, ..Record::default() }
}

impl Claims {
    /// Why the remote tier lacks a value, unless that is because an invalidation came first.
    pub fn fault(&self) -> Option<&Fault> {
        self.list.iter().find_map(Claim::fault)
    }
}
