//! Random operations against a plain map. The listener tells the map what was evicted, so the two
//! must agree exactly.

use std::collections::HashMap;

use super::*;

fn check(seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let rig = Rig::default();
    let entries = [1, 3, 40, 300, 1500][random.usize(..5)];
    let heaviest = [1, 10, 100_000][random.usize(..3)];
    let budget = entries * heaviest;
    let cache = if heaviest == 1 { rig.cache(entries) } else { rig.weighed(budget) }.build();
    let weight = |value: u64| if heaviest == 1 { 1 } else { value as usize };

    // Each key's value, and the second at which it expires.
    let mut model: HashMap<u64, (u64, u64)> = HashMap::new();
    let mut now = 0;
    for step in 0..4000 {
        let key = random.u64(..entries as u64 * 3);
        let live = model.get(&key).filter(|(_, expires)| *expires > now).map(|(value, _)| *value);
        let mut inserted = None;
        match random.u32(..1000) {
            0..400 => assert_eq!(cache.get(&key), live, "seed {seed}, step {step}"),
            400..900 => {
                let (value, ttl) = (random.u64(1..=heaviest as u64 * 2), random.u64(..200));
                cache.insert_for(key, value, ttl as u32 * SECOND);
                inserted = Some((value, now + ttl));
            }
            900..970 => assert_eq!(cache.remove(&key), live.is_some(), "seed {seed}, step {step}"),
            970..990 => {
                rig.advance(SECOND);
                now += 1;
            }
            990..998 => cache.sweep(),
            _ => cache.retain(|key, _| key % 3 != 0),
        }

        // An insert can remove both the key's old value and its new one, in that order.
        for (gone, value, cause) in rig.take_removals() {
            let new = || inserted.take_if(|_| gone == key);
            let (known, expires) = model.remove(&gone).or_else(new).expect("a known entry");
            assert_eq!(value, known, "seed {seed}, step {step}");
            let refused = weight(value) > budget;
            assert!(refused || (cause == Cause::Expired) == (expires <= now), "seed {seed}");
        }
        assert!(inserted.is_none_or(|new| model.insert(key, new).is_none()), "seed {seed}");

        if step % 50 == 0 {
            let stats = cache.stats();
            let total: usize = model.values().map(|(value, _)| weight(*value)).sum();
            assert_eq!((stats.entries, stats.weight), (model.len(), total), "seed {seed}");
            assert!(total <= budget, "seed {seed}");
        }
    }

    cache.sweep();
    let unexpired = model.values().filter(|(_, expires)| *expires > now).count();
    assert_eq!(cache.stats().entries, unexpired, "seed {seed}");
}

#[test]
fn the_cache_agrees_with_a_plain_map() {
    (0..100).for_each(check);
}
