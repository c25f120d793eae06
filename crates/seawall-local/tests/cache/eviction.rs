use super::*;

/// Reads through, and returns the share of hits.
fn play(cache: &Cache<u64, u64>, keys: impl Iterator<Item = u64>) -> f64 {
    let (mut requests, mut hits) = (0.0, 0.0);
    for key in keys {
        requests += 1.0;
        match cache.get(&key) {
            Some(_) => hits += 1.0,
            None => cache.insert(key, key),
        }
    }
    hits / requests
}

fn cache() -> Cache<u64, u64> {
    Cache::builder(1000).sweeper(Sweeper::manual()).build()
}

#[test]
fn a_scan_does_not_flush_the_keys_in_use() {
    let cache = cache();
    play(&cache, (0..500).cycle().take(5000));
    play(&cache, 10_000..60_000);
    let kept = play(&cache, 0..500);
    assert!(kept > 0.95, "{kept}");
}

#[test]
fn a_loop_larger_than_the_cache_still_gets_hits() {
    assert!(play(&cache(), (0..2000).cycle().take(100_000)) > 0.4);
}

#[test]
fn keys_used_twice_in_a_short_while_are_kept_as_an_lru_would() {
    let twice = (300..50_000).flat_map(|key| [key, key - 150]);
    assert!(play(&cache(), twice) > 0.48);
}

#[test]
fn a_new_set_of_popular_keys_replaces_the_old() {
    let cache = cache();
    let mut random = fastrand::Rng::with_seed(3);
    play(&cache, (0..100_000).map(|_| random.u64(0..1000)));
    play(&cache, (0..20_000).map(|_| random.u64(5000..5800)));
    assert!(play(&cache, 5000..5800) > 0.95);
}
