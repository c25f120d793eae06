//! The keys that some client has just missed, and is expected to set.

use std::hash::BuildHasher;
use std::time::Duration;

use foldhash::fast::RandomState;
use hashbrown::HashMap;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

const SHARDS: usize = 32;
/// Beyond this many bytes of keys in a shard, misses pass.
const SHARD_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Claims {
    shards: [Mutex<Shard>; SHARDS],
    hasher: RandomState,
}

#[derive(Default)]
struct Shard {
    claims: HashMap<Box<[u8]>, Claim, RandomState>,
    bytes: usize,
    /// When the claims that have run out are next dropped.
    tidied_until: Option<Instant>,
}

struct Claim {
    client: u64,
    until: Instant,
    /// Dropping it wakes the waiters.
    ended: watch::Sender<()>,
}

fn room(key: &[u8]) -> usize {
    key.len() + 256
}

impl Claims {
    fn shard(&self, key: &[u8]) -> &Mutex<Shard> {
        &self.shards[self.hasher.hash_one(key) as usize % SHARDS]
    }

    /// Claims the key for `length`, unless another client has. Then returns the wait for that claim.
    pub fn enter(
        &self,
        key: &[u8],
        client: u64,
        length: Duration,
    ) -> Option<impl Future<Output = ()> + use<>> {
        let (Shard { claims, bytes, tidied_until }, now) =
            (&mut *self.shard(key).lock(), Instant::now());
        if let Some(claim) = claims.get(key).filter(|claim| now < claim.until) {
            let (mut ended, until) = (claim.ended.subscribe(), claim.until);
            let wait = async move { _ = tokio::time::timeout_at(until, ended.changed()).await };
            return (claim.client != client).then_some(wait);
        }
        if tidied_until.is_none_or(|until| until <= now) {
            claims
                .extract_if(|_, claim| claim.until <= now)
                .for_each(|(key, _)| *bytes -= room(&key));
            *tidied_until = Some(now + length);
        }
        let claim = Claim { client, until: now + length, ended: watch::Sender::new(()) };
        if *bytes < SHARD_BYTES && claims.insert(key.into(), claim).is_none() {
            *bytes += room(key);
        }
        None
    }

    /// The key has been written.
    pub fn end(&self, key: &[u8]) {
        let shard = &mut *self.shard(key).lock();
        if shard.claims.remove(key).is_some() {
            shard.bytes -= room(key);
        }
    }
}
