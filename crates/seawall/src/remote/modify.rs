//! One attempt at an atomic read-modify-write in the remote tier.

use std::sync::Arc;

use seawall_local::Lookup;
use seawall_remote::{Fault, Reply};

use super::claims::Claims;
use super::format::notice::{Kind, NOBODY, Notice};
use super::format::record::{Head, to_millis};
use super::lease::Record;
use super::tier::Tier;
use super::versions::Versions;
use crate::answer::Loaded;
use crate::cache::{Key, Value};
use crate::engine::{Engine, Landing};
use crate::error::Error;

impl<K: Key, V: Value> Engine<K, V> {
    /// `None` if another write came between, or the key is being loaded.
    pub async fn swap<Q: Lookup<K> + ?Sized>(
        &self,
        tier: &Tier<K, V>,
        key: &Q,
        change: &mut impl FnMut(Option<&V>) -> V,
    ) -> Result<Option<Arc<V>>, Error> {
        let (address, space, remote) = (tier.address(key)?, &tier.space, &*tier.space.remote);
        let _turn =
            tier.turns[crc32fast::hash(&address.key) as usize % tier.turns.len()].lock().await;

        let mut claims = Claims::new(space, Versions::default(), remote.coherence.moment(), false);
        let sight =
            space.look(&[&address], &mut claims.versions).await.remove(0).map_err(failure)?;
        let fresh = self.seen(tier, &sight, false).filter(|found| self.is_current(found));
        let current =
            fresh.and_then(|found| self.promote(tier, &found, &address, claims.began, None));
        if current.is_none() && sight.lease().is_some() {
            return Ok(None);
        }

        let mut needs = Versions::default();
        needs.want(space.lane_key(space.lane(&address.key)));
        sight.tags().for_each(|tag| needs.want_tag(&remote.names, tag));
        claims.create(needs).await;
        let declared = sight.head.as_ref().is_some_and(|head| head.declared);
        let head = claims.head(&address, sight.tags(), declared).map_err(failure)?;

        let value = Arc::new(change(current.as_ref().and_then(|fill| fill.value.as_deref())));
        let (fill, token) =
            (self.fill(None, Loaded::shared(value.clone()), &Landing::at(0)), remote.token());
        let (body, payload) = tier.encode(&fill, token.id(), &address.key);
        let record =
            Record { head: Head { body: Some(body), ..head }, payload: payload.map_err(failure)? };
        claims.versions.prolong(remote, Claims::needed(to_millis(fill.life.kept)));
        // This instance hears the notice too, in case the write lands after it has given up.
        let notice = Notice { sender: NOBODY, kind: Kind::Key, subject: &address.key }.to_bytes();
        let write = space.write(&address.key, token, &record, sight.unchanged(), Some(notice));

        let (coverage, invalidation) = (claims.coverage, vec![space.invalidation(&address.key)]);
        let reply = remote.router.send_to_all([write], &coverage);
        let announcing = remote.announce(&invalidation, &coverage);
        let reply = reply.await.remove(0);
        self.announce(key);
        self.invalidate(key);
        let is_done = reply.map_err(failure)? == Reply::Done;
        if is_done {
            announcing.finish(&mut [true]).await;
            let ticket = remote.open(invalidation);
            ticket.coverage.note(coverage.reach());
            if !ticket.confirm(vec![true]) {
                return Err(Error::Queued);
            }
        }
        Ok(is_done.then_some(value))
    }
}

fn failure(fault: Fault) -> Error {
    Error::Unavailable(fault.to_string())
}
