use super::*;

#[test]
fn a_cache_holds_exactly_its_capacity_however_keys_fall_on_shards() {
    for capacity in [1, 2, 7, 255, 256, 1000, 20_000] {
        let cache = Rig::default().cache(capacity as usize).build();
        (0..capacity).for_each(|key| cache.insert(key, key));
        assert!((0..capacity).all(|key| cache.get(&key) == Some(key)), "capacity {capacity}");

        for key in capacity..capacity * 3 {
            cache.insert(key, key);
            assert_eq!(cache.get(&key), Some(key), "a new entry is never its own victim");
        }
        let stats = cache.stats();
        assert_eq!((stats.entries as u64, stats.evictions), (capacity, capacity * 2));
    }
}

#[test]
fn capacity_zero_stores_nothing() {
    let rig = Rig::default();
    let cache = rig.cache(0).build();
    cache.insert(1, 10);
    assert_eq!(cache.get(&1), None);
    assert_eq!(rig.take_removals(), [(1, 10, Cause::Evicted)]);
}

#[test]
fn the_largest_capacity_allocates_only_as_it_fills() {
    let rig = Rig::default();
    for cache in [rig.cache(usize::MAX).build(), rig.weighed(usize::MAX).build()] {
        (1..1000).for_each(|key| cache.insert(key, key << 20));
        assert_eq!(cache.stats().entries, 999);
    }
}

#[test]
fn a_value_over_the_budget_is_refused_and_takes_the_old_value_with_it() {
    let rig = Rig::default();
    let cache = rig.weighed(100).build();
    cache.insert(1, 10);
    cache.insert(2, 10);
    cache.insert(1, u64::MAX);
    assert_eq!((cache.get(&1), cache.get(&2)), (None, Some(10)));
    assert_eq!(rig.take_removals(), [(1, 10, Cause::Replaced), (1, u64::MAX, Cause::Evicted)]);
}

#[test]
fn a_value_larger_than_a_shard_fits_if_the_cache_has_the_budget() {
    let budget = 256 << 20;
    let cache = Rig::default().weighed(budget as usize).build();
    (0..5000).for_each(|key| cache.insert(key, 100_000));
    for (key, weight) in [(10_000, budget / 2), (10_001, budget)] {
        cache.insert(key, weight);
        assert_eq!(cache.get(&key), Some(weight));
        assert!(cache.stats().weight as u64 <= budget);
    }
}

#[test]
fn weightless_values_are_still_bounded() {
    let cache = Rig::default().weighed(50).build();
    (0..1000).for_each(|key| cache.insert(key, 0));
    assert_eq!(cache.stats().entries, 50);
}

#[test]
fn mixed_weights_keep_the_budget_nearly_full() {
    let budget = 64 << 20;
    let cache = Rig::default().weighed(budget).build();
    let mut random = fastrand::Rng::with_seed(7);
    for step in 0..30_000 {
        cache.insert(random.u64(..20_000), 1 << random.u32(8..18));
        let weight = cache.stats().weight;
        assert!(weight <= budget && (step < 10_000 || weight > budget / 100 * 95), "{weight}");
    }
}
