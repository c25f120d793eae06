//! The attributes on synchronous functions, with no runtime unless a test starts one.

use std::collections::BTreeMap;
use std::sync::Barrier;
use std::thread;

use seawall::{cache_put, cached, invalidates};

use super::*;

type Numbers = App<u32, u64>;

fn together<T: Send>(threads: u32, work: impl Fn(u32) -> T + Sync) -> Vec<T> {
    let (gun, work) = (&Barrier::new(threads as usize), &work);
    thread::scope(|scope| {
        let start = |nth| {
            scope.spawn(move || {
                gun.wait();
                work(nth)
            })
        };
        Vec::from_iter((0..threads).map(start))
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .collect()
    })
}

impl Numbers {
    #[cached(cache = self.cache)]
    fn slow(&self, id: u32) -> u64 {
        self.run();
        thread::sleep(LATENCY);
        id.into()
    }

    #[cached(cache = self.cache)]
    fn fibonacci(&self, n: u32) -> u64 {
        self.run();
        if n < 2 { n.into() } else { self.fibonacci(n - 1) + self.fibonacci(n - 2) }
    }
}

#[test]
fn threads_that_miss_together_share_one_load() {
    let app = Numbers::on(Seawall::local());
    assert_eq!((together(8, |_| app.slow(7)), app.runs()), (vec![7; 8], 1));
}

#[test]
fn threads_queue_at_the_bulkhead_and_a_recursion_needs_one_permit() {
    let guarded = || {
        let wall = Seawall::local();
        wall.origin("rows").max_loads(1).max_wait(MS).build().unwrap();
        Numbers::on(wall)
    };
    let (app, began) = (guarded(), std::time::Instant::now());
    assert_eq!(together(3, |nth| app.slow(nth)), [0, 1, 2]);
    assert!(began.elapsed() >= 3 * LATENCY);

    let app = guarded();
    assert_eq!((app.fibonacci(40), app.runs()), (102_334_155, 41));
}

#[test]
fn a_panic_hands_the_key_to_a_waiting_thread() {
    #[cached(cache = app.cache, skip(app))]
    fn shaky(app: &Numbers, id: u32) -> u64 {
        let run = app.run();
        thread::sleep(LATENCY);
        assert!(run > 1, "the first run fails");
        id.into()
    }
    let app = App::on(Seawall::local());
    let rows = together(4, |_| {
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| shaky(&app, 7))).ok()
    });
    assert_eq!((rows.iter().flatten().count(), app.runs()), (3, 2));
}

#[tokio::test]
async fn it_can_wait_inside_a_task_that_has_spent_its_budget() {
    let wall = Seawall::local();
    wall.origin("rows").max_loads(1).build().unwrap();
    let app = Numbers::on(wall);
    while tokio::task::coop::has_budget_remaining() {
        futures_util::FutureExt::now_or_never(tokio::task::coop::consume_budget());
    }
    let began = std::time::Instant::now();
    thread::scope(|scope| {
        scope.spawn(|| app.slow(1));
        while app.runs() == 0 {
            thread::yield_now();
        }
        assert_eq!(app.slow(2), 2);
    });
    assert!(began.elapsed() < 4 * SECOND);
}

#[test]
fn batches_puts_and_invalidations_work_too() {
    #[cached(cache = app.cache, skip(app), batch = id in ids)]
    fn rows(app: &Numbers, ids: &[u32]) -> Reply<BTreeMap<u32, u64>> {
        let run = app.run();
        Ok(ids.iter().map(|id| (*id, run.into())).collect())
    }
    #[cache_put(cache = app.cache, key = id)]
    #[invalidates(cache = app.cache, key = id + 1)]
    fn put(app: &Numbers, id: u32) -> u64 {
        9
    }
    let app = App::on(Seawall::local());
    rows(&app, &[1, 2, 3]).unwrap();
    put(&app, 1);
    assert_eq!(rows(&app, &[1, 2, 3]), Ok([(1, 9), (2, 2), (3, 1)].into()));
}

#[test]
#[should_panic(expected = "a loader read the key that it is loading")]
fn a_cycle_in_a_function_that_cannot_fail_is_a_panic() {
    #[cached(cache = app.cache, skip(app))]
    fn round(app: &Numbers, id: u32) -> u64 {
        round(app, (id + 1) % 3)
    }
    round(&App::on(Seawall::local()), 0);
}

#[tokio::test]
async fn it_never_waits_for_a_permit_or_a_load_of_a_task_that_needs_its_thread() {
    let wall = Seawall::local();
    wall.origin("rows").max_loads(1).build().unwrap();
    let app = Numbers::on(wall);
    let mut hung =
        std::pin::pin!(app.cache.get_or_load(&1, std::future::pending::<Result<_, Down>>));
    assert!(futures_util::poll!(&mut hung).is_pending());
    assert_eq!((app.slow(2), app.slow(1)), (2, 1));
}
