//! What each operation costs. Every round trip here takes 10 ms.

use crate::fleet::*;

async fn round_trips<T>(member: &Member, work: impl Future<Output = T>) -> u128 {
    member.network.set(|faults| faults.delay = Some(5 * MS..=5 * MS));
    timed(work).await.1.as_millis() / 10
}

#[tokio::test(start_paused = true)]
async fn a_batch_takes_as_many_round_trips_as_one_key() {
    for keys in [vec![1], Vec::from_iter(0..500)] {
        let fleet = Fleet::three_nodes();
        let (a, b) = (fleet.join().await, fleet.witness().await);
        let tags = |key: &u32| vec![format!("row:{key}")];
        let never = |_| async { Err::<Vec<(u32, u32)>, _>(Down) };
        a.cache.entries(&keys).set(keys.clone()).await.unwrap();

        assert_eq!(
            round_trips(&b, async { b.cache.entries(&keys).or_load(never).await.unwrap() }).await,
            1
        );
        assert_eq!(round_trips(&b, b.cache.entries(&keys).get()).await, 1);
        assert_eq!(round_trips(&a, a.cache.entries(&keys).set(keys.clone())).await, 2);
        assert_eq!(round_trips(&a, a.cache.entries(&keys).invalidate()).await, 1);
        let load = |keys: Vec<u32>| async { Ok::<_, Down>(keys.into_iter().map(|key| (key, key))) };
        assert_eq!(round_trips(&a, a.cache.entries(&keys).or_load(load)).await, 3);

        a.cache.entries(&keys).tags(tags).set(keys.clone()).await.unwrap();
        assert_eq!(
            round_trips(&b, async {
                b.cache.entries(&keys).tags(tags).or_load(never).await.unwrap()
            })
            .await,
            1
        );
        assert_eq!(
            round_trips(&b, b.cache.entries(&keys).get()).await,
            2,
            "the tags are not declared"
        );
        assert_eq!(round_trips(&a, a.wall.invalidate_tag("row:1")).await, 2);
        assert_eq!(round_trips(&a, a.cache.clear()).await, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn concurrent_reads_share_batches() {
    let fleet = Fleet::channel();
    let (a, keys) = (fleet.witness().await, Vec::from_iter(0..50));
    a.cache.entries(&keys).set(keys.clone()).await.unwrap();
    let before = a.network.round_trips();
    let read = |key| {
        tokio::spawn({
            let a = a.clone();
            async move { a.read(key).await }
        })
    };
    results(keys.into_iter().map(read).collect()).await;
    assert!(a.network.round_trips() - before <= 2 && fleet.db.queries() == 0);
}

#[tokio::test(start_paused = true)]
async fn a_huge_batch_is_not_taken_for_an_outage() {
    let fleet = Fleet::channel();
    let (a, keys) = (fleet.witness().await, Vec::from_iter(0..30_000));
    a.network.set(|faults| faults.delay = Some(20 * MS..=20 * MS));
    a.cache.entries(&keys).set(keys.clone()).await.unwrap();
    assert_eq!(a.cache.entries(&keys).get().await.unwrap().iter().flatten().count(), keys.len());
}

#[tokio::test(start_paused = true)]
async fn a_set_that_outlasts_its_leases_says_so_and_leaves_no_old_value() {
    let fleet = Fleet::channel();
    let (a, keys) = (fleet.witness().await, Vec::from_iter(0..30_000));
    a.cache.set(&0, 7).await.unwrap();
    a.network.set(|faults| faults.delay = Some(45 * MS..=45 * MS));
    let result = a.cache.entries(&keys).set(keys.clone()).await;
    assert!(
        matches!(&result, Err(Error::NotStored(why)) if why.contains("fewer keys")),
        "{result:?}"
    );
    assert_eq!(a.cache.get(&0).await, Ok(None));
}
