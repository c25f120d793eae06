use std::sync::Barrier;
use std::thread;

use super::*;

#[test]
fn racing_threads_see_only_whole_values_of_the_right_key_and_leak_none() {
    let alive = Arc::new(());
    let cache = Cache::builder(600).ttl(Duration::from_millis(30)).build();
    let work = |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        for _ in 0..60_000 {
            let key = random.u32(..2000).to_string();
            match random.u32(..2000) {
                0 => cache.clear(),
                1..10 => cache.sweep(),
                10..100 => _ = cache.remove(&key),
                100..800 => cache.insert(key.clone(), (key.repeat(3), alive.clone())),
                _ => _ = cache.peek(&key, |(value, _)| assert_eq!(*value, key.repeat(3))),
            }
        }
    };
    thread::scope(|scope| (0..4).for_each(|seed| _ = scope.spawn(move || work(seed))));
    assert!(cache.stats().entries <= 600);
    cache.clear();
    eventually(|| Arc::strong_count(&alive) == 1);
}

#[test]
fn a_key_being_rewritten_while_the_table_grows_is_never_missed_and_never_goes_back() {
    const WRITES: u64 = 50_000;
    let cache = Cache::builder(1_000_000).build();
    cache.insert(0, 0);
    thread::scope(|scope| {
        scope.spawn(|| {
            for version in 1..=WRITES {
                cache.insert(version, version);
                cache.insert(0, version);
            }
        });
        let mut last = 0;
        while last < WRITES {
            let version = cache.get(&0).expect("the key is there throughout");
            assert!(version >= last && cache.get(&version).is_some());
            last = version;
        }
    });
}

#[test]
fn every_read_of_many_threads_is_counted() {
    const THREADS: u64 = 80;
    let cache = Cache::builder(10).build();
    cache.insert(0, 0);
    for _ in 0..2 {
        let all_running = Barrier::new(THREADS as usize);
        let work = || {
            cache.get(&0);
            all_running.wait();
            (0..1000).for_each(|read| _ = cache.get(&(read % 2)));
        };
        thread::scope(|scope| (0..THREADS).for_each(|_| _ = scope.spawn(work)));
    }
    assert_eq!((cache.stats().hits, cache.stats().misses), (2 * THREADS * 501, 2 * THREADS * 500));
}
