//! The table under loom, which tries the interleavings and fails if a slot is written while a
//! reader can reach it. `scripts/test` runs this with `--cfg seawall_loom`.
#![cfg(seawall_loom)]

use std::time::Duration;

use loom::cell::UnsafeCell;
use loom::thread;
use seawall_local::{Cache, Clock, Sweeper};

/// A value whose drop counts as a write, so that loom also sees a borrow that outlasts it.
struct Watched(u32, Cell);

struct Cell(UnsafeCell<()>);

#[allow(unsafe_code)]
// SAFETY: the cell holds nothing; it is there for loom to check its accesses.
unsafe impl Sync for Cell {}

impl Drop for Watched {
    fn drop(&mut self) {
        self.1.0.with_mut(|_| ());
    }
}

type Table = Cache<u32, Watched>;

fn put(cache: &Table, key: u32, value: u32) {
    cache.insert(key, Watched(value, Cell(UnsafeCell::new(()))));
}

fn read(cache: &Table, key: u32) -> Option<u32> {
    cache.peek(&key, |value| value.1.0.with(|_| value.0))
}

/// Runs `one` and `other` at once on a cache that holds keys `0..filled`, each as its own value.
fn race(capacity: usize, filled: u32, one: fn(&Table), other: fn(&Table), after: fn(&Table)) {
    let mut model = loom::model::Builder::new();
    (model.preemption_bound, model.max_branches) = (Some(3), 100_000);
    model.check(move || {
        let builder = Cache::builder(capacity).clock(Clock::custom(|| Duration::ZERO));
        let cache = builder.sweeper(Sweeper::manual()).build();
        (0..filled).for_each(|key| put(&cache, key, key));
        let theirs = cache.clone();
        let thread = thread::spawn(move || other(&theirs));
        one(&cache);
        thread.join().unwrap();
        after(&cache);
    });
}

#[test]
fn a_reader_sees_the_old_value_or_the_new_while_slots_are_reused() {
    let rewrite = |cache: &Table| (1..=3).for_each(|value| put(cache, 0, value));
    let reread = |cache: &Table| assert!(read(cache, 0).unwrap() <= read(cache, 0).unwrap());
    race(1, 1, rewrite, reread, |cache| assert_eq!(read(cache, 0), Some(3)));
}

#[test]
fn a_reader_never_gets_the_value_of_the_key_that_took_its_lane() {
    let churn = |cache: &Table| (1..=3).for_each(|key| put(cache, key, key));
    let look = |cache: &Table| {
        (0..2).for_each(|key| assert!(read(cache, key).is_none_or(|value| value == key)));
    };
    race(1, 1, churn, look, |cache| assert_eq!(cache.stats().entries, 1));
}

#[test]
fn a_key_is_found_while_the_index_and_the_slots_grow() {
    let grow = |cache: &Table| (5..10).for_each(|key| put(cache, key, key));
    let look = |cache: &Table| {
        assert_eq!(read(cache, 4), Some(4));
        assert!(read(cache, 9).is_none_or(|value| value == 9));
    };
    race(100, 5, grow, look, |cache| assert!((0..10).all(|key| read(cache, key) == Some(key))));
}

#[test]
fn a_sweep_frees_nothing_that_a_reader_holds() {
    let remove = |cache: &Table| {
        assert!(cache.remove(&0));
        cache.sweep();
    };
    let look = |cache: &Table| assert!(read(cache, 0).is_none_or(|value| value == 0));
    race(100, 1, remove, look, |cache| assert_eq!(read(cache, 0), None));
}

#[test]
fn retain_removes_only_the_value_that_it_judged() {
    let reject_old = |cache: &Table| cache.retain(|_, value| value.0 != 0);
    let rewrite = |cache: &Table| (1..=3).for_each(|value| put(cache, 0, value));
    race(1, 1, reject_old, rewrite, |cache| assert_eq!(read(cache, 0), Some(3)));
}

#[test]
fn two_writers_keep_the_bound() {
    let after = |cache: &Table| assert_eq!((cache.stats().entries, cache.stats().weight), (2, 2));
    race(2, 1, |cache| put(cache, 1, 1), |cache| put(cache, 2, 2), after);
}
