//! Promise 2: an invalidation beats every load and every remote read that is under way.

use crate::fleet::*;

everywhere!(
    a_load_in_another_instance_cannot_store_what_was_invalidated,
    a_read_after_an_invalidation_does_not_wait_for_the_doomed_load,
    a_batch_invalidation_reaches_every_key,
);

async fn a_load_in_another_instance_cannot_store_what_was_invalidated(fleet: Fleet) {
    let ((a, b), witness) = (fleet.pair().await, fleet.witness().await);
    for is_deaf in [false, true] {
        a.network.set(|faults| faults.deaf = is_deaf);
        for tagged in [Tagged::Declared, Tagged::Learnt] {
            for invalidation in Invalidation::ALL {
                fleet.db.write(1, 1);
                a.cache.invalidate(&1).await.unwrap();
                let held = a.hold(tagged, 1).await;
                invalidation.apply(&b).await;
                assert_eq!(held.finish().await, Ok(Some(1)));

                let case = format!("{invalidation:?}, {tagged:?}, deaf: {is_deaf}");
                assert_eq!(witness.cached(1).await, invalidation.leaves(), "{case}");
                assert_ne!(a.cache.peek(&1, |row| *row), Some(1), "{case}");
                assert_eq!(a.read_with(tagged, 1).await, Ok(Some(2)), "{case}");
            }
        }
    }
}

async fn a_read_after_an_invalidation_does_not_wait_for_the_doomed_load(fleet: Fleet) {
    let (a, b) = fleet.pair().await;
    for invalidation in Invalidation::ALL {
        fleet.db.write(1, 1);
        a.cache.invalidate(&1).await.unwrap();
        let held = a.hold(Tagged::Declared, 1).await;
        invalidation.apply(&b).await;
        assert_eq!(b.read_tagged(1).await, Ok(Some(2)), "{invalidation:?}");
        assert_eq!(held.finish().await, Ok(Some(1)));
        assert_eq!(b.cached(1).await, Some(2), "{invalidation:?}");
    }
}

async fn a_batch_invalidation_reaches_every_key(fleet: Fleet) {
    let (a, witness) = (fleet.join().await, fleet.witness().await);
    let keys = Vec::from_iter(0..500);
    a.cache.entries(&keys).set(keys.clone()).await.unwrap();
    assert_eq!(
        Vec::from_iter(
            witness.cache.entries(&keys).get().await.unwrap().into_iter().flat_map(plain)
        ),
        keys
    );
    a.cache.entries(&keys[1..]).invalidate().await.unwrap();
    for member in [&a, &witness] {
        assert_eq!(member.cache.entries(&keys).get().await.unwrap().iter().flatten().count(), 1);
    }
}

fn slow(member: &Member, delay: Duration) {
    member.network.set(|faults| faults.delay = Some(delay..=delay));
}

#[tokio::test(start_paused = true)]
async fn a_remote_read_under_way_does_not_promote_what_was_invalidated_meanwhile() {
    for (invalidation, by_get) in
        Invalidation::ALL.into_iter().flat_map(|one| [(one, false), (one, true)])
    {
        for is_own in [true, false] {
            let fleet = Fleet::channel();
            let (a, b) = fleet.pair().await;
            b.read_tagged(1).await.unwrap();
            slow(&a, 20 * MS);
            let read = a
                .start(
                    async move |a| {
                        if by_get { a.cached(1).await } else { a.read_tagged(1).await.unwrap() }
                    },
                )
                .await;
            // The server has answered, and the answer is on its way back.
            sleep(if by_get { 65 * MS } else { 25 * MS }).await;
            a.network.heal();
            invalidation.apply(if is_own { &a } else { &b }).await;
            assert_eq!(read.await.unwrap(), Some(1));
            assert_eq!(a.cached(1).await, invalidation.leaves(), "{invalidation:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_read_before_the_remote_delete_lands_does_not_bring_the_old_value_back() {
    for invalidation in Invalidation::ALL {
        let fleet = Fleet::no_channel();
        let a = fleet.join().await;
        a.read_tagged(1).await.unwrap();
        slow(&a, 20 * MS);
        let write = a.start(async move |a| invalidation.apply(&a).await).await;
        // These would overtake the delete.
        a.network.heal();
        assert_ne!(a.cached(1).await, Some(1), "{invalidation:?}");
        assert_eq!(a.read_tagged(1).await, Ok(Some(2)), "{invalidation:?}");
        write.await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn an_invalidated_value_is_not_served_when_the_origin_fails() {
    for invalidation in [Invalidation::Key, Invalidation::Tag, Invalidation::Clear] {
        let fleet = Fleet::channel();
        let a = fleet.join_with(|cache| cache.stale_if_error(TTL)).await;
        let b = fleet.join_with(|cache| cache.stale_if_error(TTL)).await;
        a.read_tagged(1).await.unwrap();
        sleep(TTL + SECOND).await;
        fleet.db.set_down(true);
        let held = b.hold(Tagged::Declared, 1).await;
        invalidation.apply(&a).await;
        assert_eq!(held.finish().await, down(), "{invalidation:?}");
        assert_eq!(a.read_tagged(1).await, down(), "{invalidation:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_version_that_a_batch_read_before_a_clear_vouches_for_nothing_after_it() {
    let fleet = Fleet::channel();
    let (a, b) = (fleet.witness().await, fleet.join().await);
    let held = b.hold(Tagged::Not, 1).await;
    let mut batch =
        std::pin::pin!(a.cache.entries(&[0, 1]).or_load(|keys| a.db.rows(keys, LATENCY)));
    assert!(futures_util::poll!(&mut batch).is_pending());
    sleep(MS).await;
    held.finish().await.unwrap();
    Invalidation::Clear.apply(&a).await;

    assert!(futures_util::poll!(&mut batch).is_pending());
    let late = a.start_read(1).await;
    sleep(MS).await;
    batch.await.unwrap();
    assert_eq!(late.await.unwrap(), Ok(Some(2)));
}
