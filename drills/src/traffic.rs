//! Steady reads and writes, for a fault to fall on.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, sleep};
use std::time::Duration;

use crate::clock::{ms, now, until};
use crate::crew::{Crew, WORKERS, gather};
use crate::history::History;
use crate::report::in_parallel;
use crate::wire::{Change, Key};

/// Read by all, and written.
pub const HOT: Range<Key> = 0..200;
/// From here on, keys are read once by each worker in turn: a miss, and then three remote hits.
const PASSING: Key = 1_000_000;
/// A second, after which memcached may have spilt the entry to disk.
const TICKS_BETWEEN_TURNS: u64 = 1000 / TICK.as_millis() as u64;

/// A debug build gets a quarter of the traffic, or it would saturate a small machine by itself.
const TICK: Duration = ms(if cfg!(debug_assertions) { 40 } else { 10 });

/// Each second: 1,600 reads, whether or not earlier ones have ended, and up to 100 writes.
pub fn during<T>(crew: &Crew, work: impl FnOnce() -> T) -> (History, T) {
    let stop = AtomicBool::new(false);
    thread::scope(|scope| {
        let reader = scope.spawn(|| read(crew, &stop));
        let writers = scope.spawn(|| in_parallel(0..WORKERS, |nth| write(crew, nth, &stop)));
        // The scope waits for the traffic, which must therefore stop even after a panic.
        let result = catch_unwind(AssertUnwindSafe(work));
        stop.store(true, SeqCst);
        let mut history = reader.join().expect("the reader panicked");
        writers.join().expect("a writer panicked").into_iter().for_each(|h| history.absorb(h));
        (history, result.unwrap_or_else(|panic| resume_unwind(panic)))
    })
}

fn read(crew: &Crew, stop: &AtomicBool) -> History {
    let mut orders = Vec::new();
    // No key passes twice, however often the traffic starts.
    let first = (now().as_millis() / TICK.as_millis()) as u64;
    for tick in (first..).take_while(|_| !stop.load(SeqCst)) {
        // After a stall the lost ticks are not made up, as that would be a flood of our own.
        let next = now() + TICK;
        for turn in 0..WORKERS as u64 {
            let passing = PASSING + tick - turn * TICKS_BETWEEN_TURNS;
            let keys = [passing, fastrand::u64(HOT), fastrand::u64(HOT), fastrand::u64(HOT)];
            orders.push(crew.worker(passing + turn).read(keys));
        }
        sleep(until(next));
    }
    History { reads: gather(orders), ..History::default() }
}

/// Each key has one writer, since two could commit in one order and `set` in the other.
fn write(crew: &Crew, nth: usize, stop: &AtomicBool) -> History {
    let (worker, share) = (crew.worker(nth), HOT.end / WORKERS as u64);
    let (mut writes, mut orders) = (Vec::new(), Vec::new());
    while !stop.load(SeqCst) {
        let key = nth as u64 * share + fastrand::u64(..share);
        writes.push(worker.write(key, Change::suiting(key)).wait());
        // Reading it back repairs the server's copy, so half are left for others to find.
        if fastrand::bool() {
            orders.push(worker.read([key]));
        }
        sleep(TICK * WORKERS as u32);
    }
    History { reads: gather(orders), writes, ..History::default() }
}
