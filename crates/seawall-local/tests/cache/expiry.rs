use super::*;

const MILLISECOND: Duration = Duration::from_millis(1);

#[test]
fn an_entry_is_served_up_to_its_ttl_and_not_at_it() {
    let rig = Rig::default();
    let cache = rig.cache(10).ttl(60 * SECOND).build();
    cache.insert(1, 1);
    cache.insert_for(2, 2, 90 * SECOND);
    rig.advance(60 * SECOND - MILLISECOND);
    assert_eq!(cache.get(&1), Some(1));
    rig.advance(MILLISECOND);
    assert_eq!((cache.get(&1), cache.get(&2)), (None, Some(2)));
    rig.advance(30 * SECOND);
    assert_eq!(cache.get(&2), None);
}

#[test]
fn the_system_clock_never_serves_past_the_ttl() {
    let ttl = 3 * MILLISECOND;
    let cache = Cache::builder(10).ttl(ttl).sweeper(Sweeper::manual()).build();
    for _ in 0..20 {
        let before = Instant::now();
        cache.insert(1, 1);
        let after = Instant::now();
        loop {
            let at_least = after.elapsed();
            if cache.get(&1).is_none() {
                break;
            }
            assert!(at_least < ttl);
        }
        assert!(before.elapsed() >= ttl - ttl / 1000, "nor does a short TTL end early");
    }
}

#[test]
fn extreme_durations_mean_never_and_for_ever() {
    let rig = Rig::default();
    let cache = rig.cache(10).idle(Duration::MAX).build();
    cache.insert_for(1, 1, Duration::ZERO);
    cache.insert_for(2, 2, Duration::MAX);
    assert_eq!(cache.get(&1), None);
    rig.advance(100 * 365 * 86_400 * SECOND);
    cache.sweep();
    assert_eq!((cache.get(&2), cache.stats().entries), (Some(2), 1));
}

#[test]
fn reads_put_off_idle_expiry_but_not_the_ttl() {
    let rig = Rig::default();
    let cache = rig.cache(10).idle(10 * SECOND).ttl(30 * SECOND).build();
    cache.insert(1, 1);
    cache.insert(2, 2);
    for _ in 0..3 {
        rig.advance(9 * SECOND);
        cache.sweep();
        assert_eq!(cache.get(&1), Some(1));
    }
    assert_eq!(rig.take_removals(), [(2, 2, Cause::Expired)]);
    rig.advance(3 * SECOND);
    assert_eq!(cache.get(&1), None);
}

#[test]
fn a_read_does_not_revive_an_idle_entry() {
    let rig = Rig::default();
    let cache = rig.cache(10).idle(SECOND).build();
    cache.insert(1, 1);
    rig.advance(SECOND);
    assert_eq!((cache.get(&1), cache.get(&1)), (None, None));
}

#[test]
fn a_read_is_told_the_age_and_can_decline() {
    let rig = Rig::default();
    let cache = rig.cache(10).build();
    cache.insert(1, 1);
    rig.advance(5 * SECOND);
    assert_eq!(cache.read(&1, |_, age| Some(age.exact())), Some(5 * SECOND));
    assert_eq!(cache.read(&1, |_, age| age.is_under((5 * SECOND).into()).then_some(())), None);
    assert_eq!((cache.stats().hits, cache.stats().misses), (1, 1));
}

#[test]
fn the_sweeper_frees_expired_values_that_nobody_reads() {
    let value = Arc::new(());
    let cache = Cache::builder(10_000).ttl(20 * MILLISECOND).build();
    (0..5000).for_each(|key| cache.insert(key, value.clone()));
    eventually(|| Arc::strong_count(&value) == 1);
    assert_eq!((cache.stats().entries, cache.stats().expirations), (0, 5000));
}
