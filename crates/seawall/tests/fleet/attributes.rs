//! The attributes across instances. `tests/cache/attributes` has their forms.

use std::collections::BTreeMap;

use seawall::{cache_put, cached, invalidates};

use crate::fleet::*;

everywhere!(instances_share_what_their_functions_cache_and_invalidate);

#[derive(Debug, PartialEq)]
struct Failure(String);

impl From<Error<Failure>> for Failure {
    fn from(error: Error<Failure>) -> Self {
        Self(format!("{error:?}"))
    }
}

struct Service(World);

impl Service {
    async fn join(fleet: &Fleet) -> Self {
        Self(World::clone(&*fleet.join_with(|cache| cache.stale_if_error(TTL)).await))
    }

    #[cached(cache = self.0.cache, tags = ["row:{key}"], unless = |row| *row == Some(13))]
    async fn row(&self, key: u32) -> Option<u32> {
        self.0.db.row_after(key, MS).await.unwrap()
    }

    #[cached(cache = self.0.cache, batch = key in keys, tags = ["row:{key}"])]
    async fn rows(&self, keys: Vec<u32>) -> BTreeMap<u32, u32> {
        self.0.db.rows(keys, MS).await.unwrap().into_iter().collect()
    }

    #[cache_put(cache = self.0.cache, key = key, tags = ["row:{key}"])]
    async fn put(&self, key: u32, row: u32) -> u32 {
        self.0.db.write(key, row);
        row
    }

    #[invalidates(cache = self.0.cache, tags = ["row:{key}"])]
    async fn write(&self, key: u32, row: u32) -> Result<u32, Failure> {
        self.0.db.write(key, row);
        Ok(row)
    }

    #[invalidates(cache = self.0.cache, map_err = Failure::from)]
    async fn touch(&self, key: u32) -> Result<(), Failure> {
        Ok(())
    }

    #[invalidates(cache = self.0.cache, key = key, tags = ["other"], all)]
    fn write_now(&self, key: u32, row: u32) {
        self.0.db.write(key, row);
    }

    #[cached(cache = self.0.cache, shared)]
    fn row_now(&self, key: u32) -> Result<u32, Failure> {
        Ok(key)
    }
}

async fn instances_share_what_their_functions_cache_and_invalidate(fleet: Fleet) {
    let (a, b) = (Service::join(&fleet).await, Service::join(&fleet).await);
    assert_eq!(a.rows(vec![1, 2, 404]).await, [(1, 1), (2, 1)].into());
    assert_eq!((b.row(1).await, b.row(404).await, fleet.db.queries()), (Some(1), None, 1));
    a.put(1, 5).await;
    a.write(2, 6).await.unwrap();
    bound_passes().await;
    assert_eq!((b.row(1).await, b.row(2).await, fleet.db.queries()), (Some(5), Some(6), 2));

    fleet.db.write(3, 13);
    assert_eq!((a.row(3).await, b.row(3).await, a.row(3).await), (Some(13), Some(13), Some(13)));
    assert_eq!(fleet.db.queries(), 5);
}

#[tokio::test(start_paused = true)]
async fn a_committed_write_succeeds_in_an_outage_unless_it_asks_to_be_told() {
    let fleet = Fleet::channel();
    let (member, other) = (fleet.join().await, Service::join(&fleet).await);
    let service = Service(World::clone(&member));
    other.row(1).await;
    member.network.set(|faults| faults.down = true);
    assert_eq!((service.write(1, 2).await, service.put(2, 2).await), (Ok(2), 2));
    assert_eq!(service.touch(1).await, Err(Failure("Queued".into())));
    member.network.heal();
    bound_passes().await;
    assert_eq!(other.row(1).await, Some(2));
}

#[tokio::test(start_paused = true)]
async fn a_synchronous_function_can_invalidate_the_remote_tier_but_not_read_it() {
    let fleet = Fleet::channel();
    let (a, b) = (Service::join(&fleet).await, Service::join(&fleet).await);
    b.row(1).await;
    std::thread::scope(|outside_the_runtime| _ = outside_the_runtime.spawn(|| a.write_now(1, 2)));
    bound_passes().await;
    assert_eq!(b.row(1).await, Some(2));
    assert!(a.row_now(7).unwrap_err().0.contains("is synchronous; build its cache `local_only`"));
}
