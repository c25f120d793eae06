//! Several real instances on one simulated store and clock, under seeded delays, losses, outages,
//! restarts and cancellations. Each history is checked against the first five promises.
//!
//! `SEAWALL_SEEDS=0..100000 cargo test --release -p seawall --test simulation` runs more.

mod actors;
mod history;
mod loading;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use seawall::Seawall;
use seawall::testing::{FaultyStore, MemoryStore};
use tokio::time::{Instant, sleep};

use crate::actors::{Instance, KEYS, Origin};
use crate::history::{History, Totals};

const MS: Duration = Duration::from_millis(1);
const BOUND: Duration = Duration::from_secs(1);
const LENGTH: Duration = Duration::from_secs(12);
const INSTANCES: usize = 3;
const READERS: usize = 3;

fn seeds() -> Range<u64> {
    let Ok(range) = std::env::var("SEAWALL_SEEDS") else { return 0..40 };
    let (first, end) = range.split_once("..").expect("SEAWALL_SEEDS is a range, such as 0..1000");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn with_delays_alone_a_load_needs_an_invalidation_before_it() {
    let totals = run_seeds(false);
    assert!(totals.remote_answers > 0 && totals.loads > 0 && totals.queued == 0, "{totals:?}");
}

#[test]
fn under_faults_no_invalidated_value_is_served_and_no_read_fails() {
    let totals = run_seeds(true);
    assert!(totals.remote_answers > 0 && totals.loads > 0, "{totals:?}");
    assert!(seeds().count() < 10 || totals.queued > 0, "{totals:?}");
}

#[test]
fn under_faults_a_loading_cache_hides_no_row_and_loses_no_refresh() {
    let totals = seeds()
        .map(|seed| run(seed, true, loading::simulate))
        .fold(Totals::default(), Totals::plus);
    assert!(seeds().count() < 10 || totals.reads > 0 && totals.queued > 0, "{totals:?}");
}

#[test]
fn a_follower_that_has_given_back_its_permit_strands_no_nested_read() {
    run_seed(1388, false);
}

#[test]
fn a_seed_always_gives_the_same_history() {
    assert_eq!(run_seed(7, true), run_seed(7, true));
}

fn run_seeds(is_stormy: bool) -> Totals {
    seeds().map(|seed| run_seed(seed, is_stormy)).fold(Totals::default(), Totals::plus)
}

fn run_seed(seed: u64, is_stormy: bool) -> Totals {
    run(seed, is_stormy, |random| simulate(random, is_stormy))
}

fn run<F: Future<Output = Arc<History>>>(
    seed: u64,
    is_stormy: bool,
    simulate: impl FnOnce(Rng) -> F,
) -> Totals {
    // Jitter and back-off draw on the thread's generator.
    fastrand::seed(seed);
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    let history = runtime.block_on(simulate(Rng::with_seed(seed)));
    history.check(is_stormy).unwrap_or_else(|breach| panic!("seed {seed}: {breach}"))
}

async fn simulate(mut random: Rng, is_stormy: bool) -> Arc<History> {
    let mut store = MemoryStore::new().with_nodes(random.usize(1..=3));
    if random.u8(..3) == 0 {
        store = store.without_channel();
    }
    let (history, delay) = (Arc::new(History::new()), MS * random.u32(..20));
    let origin = Arc::new(Origin::new(history.clone(), is_stormy));
    let ttl = if is_stormy && random.bool() { MS * random.u32(..3000) } else { Duration::MAX };
    let stale = [(); 2].map(|()| MS * 2000 * random.u32(..2));

    let mut instances = Vec::new();
    for number in 0..INSTANCES {
        let network = FaultyStore::new(Arc::new(store.clone()), random.u64(..));
        network.set(|faults| faults.delay = Some(Duration::ZERO..=delay));
        let wall =
            Seawall::builder().tokio_clock().connect_to(Arc::new(network.clone())).await.unwrap();
        let max_loads = if random.bool() { random.usize(1..=2) } else { 64 };
        wall.origin("db").max_loads(max_loads).max_wait(LENGTH * 5).build().unwrap();
        let remote_only = random.u8(..5) == 0;
        let cache = |name| {
            let cache = wall
                .cache(name)
                .origin("db")
                .ttl(ttl)
                .stale_while_revalidate(stale[0])
                .stale_if_error(stale[1]);
            if remote_only { cache.remote_only() } else { cache }.build().unwrap()
        };
        let (rows, pages) = (cache("rows"), cache("pages"));
        instances.push(Instance { number, wall, rows, pages, network, origin: origin.clone() });
    }

    let (end, mut tasks) = (Instant::now() + LENGTH, tokio::task::JoinSet::new());
    for instance in &instances {
        for _ in 0..READERS {
            tasks.spawn(instance.clone().keep_reading(random.fork(), end));
        }
        tasks.spawn(instance.clone().keep_writing(random.fork(), end));
        if is_stormy {
            tasks.spawn(storm(instance.network.clone(), store.clone(), delay, random.fork(), end));
        }
    }
    tasks.join_all().await;

    // Everything recovers by itself, and what was queued then binds everyone.
    sleep(BOUND * 5).await;
    for instance in &instances {
        instance.wall.shutdown().await.expect("the queue drains");
    }
    history.all_applied();
    sleep(BOUND + MS).await;
    for instance in &instances {
        assert!(
            instance.wall.remote_status().unwrap().nodes.iter().all(|node| node.fault.is_none())
        );
        for key in 0..KEYS {
            instance.read(key, &mut random).await;
        }
    }
    history
}

/// One fault after another on an instance's network, or at the store.
async fn storm(
    network: FaultyStore,
    store: MemoryStore,
    delay: Duration,
    mut random: Rng,
    end: Instant,
) {
    while Instant::now() < end {
        sleep(MS * random.u32(..2500)).await;
        let node = random.bool().then(|| "memory-0".to_owned());
        match random.u8(..9) {
            0 => store.restart(),
            1 => store.evict(|_| random.u8(..3) == 0),
            kind => network.set(|faults| {
                faults.node = node;
                match kind {
                    2 => faults.down = true,
                    3 => faults.frozen = true,
                    4 | 5 => faults.deaf = true,
                    6 => faults.full = true,
                    7 => faults.loss = 0.1,
                    _ => faults.delay = Some(Duration::ZERO..=MS * random.u32(50..1500)),
                }
            }),
        }
        sleep(MS * random.u32(..2500)).await;
        network.heal();
        network.set(|faults| faults.delay = Some(Duration::ZERO..=delay));
    }
}
