use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;

use super::*;

#[test]
fn the_listener_is_told_each_cause() {
    let rig = Rig::default();
    let cache = rig.cache(1).ttl(SECOND).build();
    cache.insert(1, 10);
    cache.insert(1, 11);
    cache.insert(2, 20);
    assert!(cache.remove(&2));
    cache.insert(3, 30);
    rig.advance(SECOND);
    assert!(!cache.remove(&3));
    use Cause::*;
    let expected = [(1, 10, Replaced), (1, 11, Evicted), (2, 20, Invalidated), (3, 30, Expired)];
    assert_eq!(rig.take_removals(), expected);
}

#[test]
fn listeners_and_readers_may_use_the_cache() {
    static CACHE: OnceLock<Cache<u64, u64>> = OnceLock::new();
    let reinsert = |key: u64, value: u64, _| CACHE.get().unwrap().insert(key + 100, value);
    let cache = CACHE.get_or_init(|| Cache::builder(10).on_removal(reinsert).build());
    cache.insert(1, 10);
    assert_eq!(cache.peek(&1, |value| (cache.remove(&1), *value)), Some((true, 10)));
    assert_eq!(cache.get(&101), Some(10));
}

#[test]
fn a_batch_holds_back_listeners_until_it_ends() {
    let rig = Rig::default();
    let cache = rig.cache(10).build();
    cache.insert(1, 10);
    cache.batch(|batch| {
        assert!(batch.remove(&1));
        assert_eq!((cache.get(&1), rig.take_removals()), (None, vec![]));
    });
    assert_eq!(rig.take_removals(), [(1, 10, Cause::Invalidated)]);
}

#[test]
fn a_borrowed_value_outlives_its_removal() {
    let value = Arc::new(());
    let cache = Cache::builder(4).sweeper(Sweeper::manual()).build();
    cache.insert(0, value.clone());
    cache.peek(&0, |borrowed| {
        cache.clear();
        (1..5000).for_each(|key| cache.insert(key, Arc::new(())));
        cache.sweep();
        assert!(Arc::ptr_eq(borrowed, &value) && Arc::strong_count(&value) == 2);
    });
    eventually(|| {
        cache.sweep();
        Arc::strong_count(&value) == 1
    });
}

#[test]
fn writes_alone_keep_garbage_small() {
    let value = Arc::new(());
    let counted = Cache::builder(10).sweeper(Sweeper::manual()).build();
    let weighed = Cache::weighed(10 << 20, |_, _| 1 << 20).sweeper(Sweeper::manual()).build();
    let mut keys = 0..;
    for cache in [counted, weighed] {
        eventually(|| {
            keys.by_ref().take(1000).for_each(|key| cache.insert(key, value.clone()));
            Arc::strong_count(&value) <= 20
        });
    }
}

#[test]
fn a_listener_that_blocks_holds_up_no_reclamation() {
    let value = Arc::new(());
    let other = Cache::builder(10).sweeper(Sweeper::manual()).build();
    other.insert(1, value.clone());
    let wait_for_other = move |_, _, _| {
        other.clear();
        eventually(|| {
            other.sweep();
            Arc::strong_count(&value) == 1
        });
    };
    let cache = Cache::builder(10).on_removal(wait_for_other).build();
    cache.insert(1, 1);
    assert!(cache.remove(&1));
}

#[test]
fn a_listener_that_panics_still_hears_of_the_rest() {
    let heard = Arc::new(AtomicU64::new(0));
    let count = heard.clone();
    let listener = move |_, _, _| assert!(count.fetch_add(1, SeqCst) > 0);
    let cache = Cache::builder(10).on_removal(listener).build();
    (0..10).for_each(|key| cache.insert(key, key));
    assert!(catch_unwind(AssertUnwindSafe(|| cache.clear())).is_err());
    assert_eq!(heard.load(SeqCst), 10);
}

#[test]
fn dropping_the_cache_drops_every_value() {
    let value = Arc::new(());
    let cache = Cache::builder(100).sweeper(Sweeper::manual()).build();
    (0..1000).for_each(|key| cache.insert(key % 300, value.clone()));
    drop(cache);
    assert_eq!(Arc::strong_count(&value), 1);
}

#[test]
fn a_panicking_listener_stops_neither_the_cache_nor_its_sweeper() {
    let builder = Cache::builder(10).on_removal(|key: u64, _: u64, _| assert!(key > 2));
    let cache = builder.build();
    cache.insert(1, 1);
    assert!(catch_unwind(AssertUnwindSafe(|| cache.remove(&1))).is_err());
    for key in [2, 3] {
        cache.insert_for(key, key, Duration::ZERO);
        eventually(|| cache.is_empty());
    }
}
