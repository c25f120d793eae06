//! Promise 3: other instances follow.

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use seawall_remote::{
    Connection, Fault, Key, Layout, Limits, Listener, Reply, Request, Status, Store,
};

use crate::fleet::*;

everywhere!(another_instance_follows_within_the_bound, an_entry_in_use_stays_in_the_local_tier);

async fn another_instance_follows_within_the_bound(fleet: Fleet) {
    let (a, b) = fleet.pair().await;
    for invalidation in Invalidation::ALL {
        fleet.db.write(1, 1);
        b.cache.invalidate(&1).await.unwrap();
        b.read_tagged(1).await.unwrap();
        invalidation.apply(&a).await;
        let done = Instant::now();
        // Reading all the while would keep an unchecked copy alive.
        loop {
            let began = done.elapsed();
            if b.read_tagged(1).await == Ok(Some(2)) {
                break;
            }
            assert!(began <= BOUND, "{invalidation:?}");
            sleep(10 * MS).await;
        }
    }
}

async fn an_entry_in_use_stays_in_the_local_tier(fleet: Fleet) {
    let a = fleet.join().await;
    a.read_tagged(1).await.unwrap();
    for _ in 0..125 {
        sleep(20 * MS).await;
        a.read_tagged(1).await.unwrap();
    }
    assert_eq!(fleet.db.queries(), 1);
    assert!(
        a.cache.stats().remote_hits <= 1,
        "only a long stall of this process lets the trust lapse"
    );
}

#[tokio::test(start_paused = true)]
async fn with_a_channel_another_instance_follows_at_once() {
    for invalidation in Invalidation::ALL {
        let fleet = Fleet::three_nodes();
        let (a, b) = fleet.pair().await;
        b.read_tagged(1).await.unwrap();
        b.read_tagged(404).await.unwrap();
        sleep(10 * BOUND / 4).await;
        assert!(b.is_local(1), "heartbeats keep it trusted");
        invalidation.apply(&a).await;
        a.cache.set(&404, 4).await.unwrap();
        sleep(MS).await;
        assert!(!b.is_local(1), "{invalidation:?}");
        assert_eq!(b.cached(404).await, Some(4));
    }
}

#[tokio::test(start_paused = true)]
async fn notices_find_keys_after_many_others_have_come_and_gone() {
    let fleet = Fleet::channel();
    let (a, b) = (fleet.join().await, fleet.join_with(|cache| cache.capacity(500)).await);
    let keys = Vec::from_iter(0..20_000);
    a.cache.entries(&keys).set(keys.clone()).await.unwrap();
    sleep(MS).await;
    for some in keys.chunks(100) {
        b.cache.entries(some).get().await.unwrap();
    }
    assert!(keys.iter().filter(|key| b.is_local(**key)).count() > 400);
    a.cache.entries(&keys).invalidate().await.unwrap();
    sleep(MS).await;
    assert!(!keys.iter().any(|key| b.is_local(*key)));
}

#[tokio::test(start_paused = true)]
async fn nothing_invalidated_while_the_subscription_is_dead_is_served_after_the_bound() {
    for (invalidation, silence) in
        Invalidation::ALL.into_iter().flat_map(|one| [(one, 100 * MS), (one, 5 * SECOND)])
    {
        let fleet = Fleet::channel();
        let (a, b) = fleet.pair().await;
        b.read_tagged(1).await.unwrap();
        b.network.set(|faults| faults.deaf = true);
        invalidation.apply(&a).await;
        let network = b.network.clone();
        tokio::spawn(async move {
            sleep(silence).await;
            network.heal();
        });
        sleep(BOUND).await;
        for _ in 0..100 {
            assert!(!b.is_local(1), "{invalidation:?}");
            sleep(100 * MS).await;
        }
        assert!(b.wall.remote_status().unwrap().listening);
        assert_eq!(b.read_tagged(1).await, Ok(Some(2)));
    }
}

#[tokio::test(start_paused = true)]
async fn while_the_subscription_is_dead_the_remote_tier_still_spares_the_origin() {
    let fleet = Fleet::channel();
    let a = fleet.join().await;
    a.read(1).await.unwrap();
    a.network.set(|faults| faults.deaf = true);
    for _ in 0..100 {
        sleep(100 * MS).await;
        a.read(1).await.unwrap();
    }
    assert!(!a.wall.remote_status().unwrap().listening);
    assert_eq!((fleet.db.queries(), a.cache.stats().remote_hits), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_shorter_bound_is_kept() {
    let fleet = Fleet::no_channel();
    let wall =
        fleet.builder().coherence_bound(50 * MS).connect_to(fleet.store.clone()).await.unwrap();
    let (a, b) = (fleet.join().await, World::on(&wall, "rows", |cache| cache));
    b.read(1).await.unwrap();
    a.cache.set(&1, 2).await.unwrap();
    sleep(50 * MS).await;
    assert_eq!(b.read(1).await, Ok(Some(2)));
}

#[tokio::test(start_paused = true)]
async fn namespaces_share_nothing() {
    let fleet = Fleet::channel();
    let wall =
        fleet.builder().namespace("seawall:rows").connect_to(fleet.store.clone()).await.unwrap();
    let (a, other) = (fleet.join().await, World::on(&wall, "rows", |cache| cache));
    a.read_tagged(1).await.unwrap();
    assert_eq!(other.cached(1).await, None);
    for invalidation in Invalidation::ALL {
        invalidation.apply(&other).await;
    }
    sleep(MS).await;
    assert!(a.is_local(1));
    assert_eq!(fleet.witness().await.cached(1).await, Some(1));
}

/// Stands for an instance whose own clock is off, on a server that does not tell the time.
struct Skewed<T>(T, fn(Duration) -> Duration);

impl Store for Skewed<Arc<dyn Store>> {
    fn limits(&self) -> Limits {
        self.0.limits()
    }

    fn layout(&self) -> BoxFuture<'_, Result<Layout, Fault>> {
        self.0.layout()
    }

    fn connect<'a>(
        &'a self,
        node: &'a str,
        listener: Option<Listener>,
    ) -> BoxFuture<'a, Result<Arc<dyn Connection>, Fault>> {
        Box::pin(
            async move { Ok(Arc::new(Skewed(self.0.connect(node, listener).await?, self.1)) as _) },
        )
    }
}

impl Connection for Skewed<Arc<dyn Connection>> {
    fn send<'a>(
        &'a self,
        requests: &'a [Request],
    ) -> BoxFuture<'a, Result<Vec<Result<Reply, Fault>>, Fault>> {
        self.0.send(requests)
    }

    fn probe(&self) -> BoxFuture<'_, Result<Status, Fault>> {
        Box::pin(async {
            self.0.probe().await.map(|status| Status { time: status.time.map(self.1), ..status })
        })
    }

    fn keys<'a>(&'a self, prefix: &'a [u8]) -> BoxStream<'a, Result<Vec<Key>, Fault>> {
        self.0.keys(prefix)
    }

    fn traffic(&self) -> u64 {
        self.0.traffic()
    }
}

#[tokio::test(start_paused = true)]
async fn a_clock_that_is_an_hour_off_misses_no_invalidation_and_no_lease() {
    for skew in [|time| time + 3600 * SECOND, |time| time - 3600 * SECOND] {
        for (invalidation, off_writes) in
            Invalidation::ALL.into_iter().flat_map(|one| [(one, true), (one, false)])
        {
            let mut fleet = Fleet::no_channel();
            let right = fleet.join().await;
            fleet.store = Arc::new(Skewed(fleet.store.clone(), skew));
            let off = fleet.join().await;
            let (writer, reader) = if off_writes { (&off, &right) } else { (&right, &off) };

            assert_eq!(
                tokio::join!(reader.read_tagged(1), writer.read_tagged(1)),
                (Ok(Some(1)), Ok(Some(1)))
            );
            assert_eq!(fleet.db.queries(), 1);
            invalidation.apply(writer).await;
            bound_passes().await;
            assert_eq!(reader.read_tagged(1).await, Ok(Some(2)), "{invalidation:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_listener_that_panics_does_not_cut_the_subscription() {
    let fleet = Fleet::channel();
    let (a, b) = (
        fleet.join().await,
        fleet.join_with(|cache| cache.on_removal(|key, _, _| assert_ne!(key, 1))).await,
    );
    b.cache.entries(&[1, 2]).set([1, 1]).await.unwrap();
    a.cache.invalidate(&1).await.unwrap();
    sleep(5 * BOUND).await;
    assert_eq!((b.is_local(1), b.is_local(2)), (false, true));
}
