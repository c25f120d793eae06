//! Several real instances on one simulated store and clock, under seeded delays, losses, outages,
//! restarts and cancellations. Each history is checked against the first five promises.
//!
//! `SEAWALL_SEEDS=0..100000 cargo test --release -p seawall --test simulation` runs more.

mod actors;
mod history;
mod loading;
mod servers;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use tokio::time::{Instant, sleep};

use crate::actors::{Instance, KEYS, Origin};
use crate::history::{History, Totals};
use crate::servers::{Servers, Shape};

const MS: Duration = Duration::from_millis(1);
const BOUND: Duration = Duration::from_secs(1);
const LENGTH: Duration = Duration::from_secs(12);
const INSTANCES: usize = 3;
const READERS: usize = 3;
const ROUTED: [Shape; 5] =
    [Shape::Ring, Shape::Mirror, Shape::Migration, Shape::Mirror, Shape::Rollout];

fn seeds() -> Range<u64> {
    let Ok(range) = std::env::var("SEAWALL_SEEDS") else { return 0..30 };
    let (first, end) = range.split_once("..").expect("SEAWALL_SEEDS is a range, such as 0..1000");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn with_delays_alone_a_load_needs_an_invalidation_before_it() {
    let totals = run_seeds(&[Shape::OneStore], false);
    assert!(totals.remote_answers > 0 && totals.loads > 0 && totals.queued == 0, "{totals:?}");
}

#[test]
fn under_faults_no_invalidated_value_is_served_and_no_read_fails() {
    let totals = run_seeds(&[Shape::OneStore], true);
    assert!(totals.remote_answers > 0 && totals.loads > 0, "{totals:?}");
    assert!(seeds().count() < 10 || totals.queued > 0, "{totals:?}");
}

#[test]
fn under_faults_a_loading_cache_hides_no_row_and_loses_no_refresh() {
    let totals = seeds()
        .map(|seed| run(seed, true, |random| loading::simulate(random, Shape::OneStore)))
        .fold(Totals::default(), Totals::plus);
    assert!(seeds().count() < 10 || totals.reads > 0 && totals.queued > 0, "{totals:?}");
}

#[test]
fn a_ring_a_mirror_and_a_migration_need_no_more_loads_than_one_store() {
    let totals = run_seeds(&[Shape::Ring, Shape::Mirror, Shape::Migration], false);
    assert!(totals.remote_answers > 0 && totals.loads > 0 && totals.queued == 0, "{totals:?}");
}

#[test]
fn under_faults_a_ring_a_mirror_and_a_migration_serve_no_invalidated_value() {
    let totals = run_seeds(&ROUTED, true);
    assert!(seeds().count() < 10 || totals.remote_answers > 0 && totals.queued > 0, "{totals:?}");
}

#[test]
fn under_faults_a_loading_cache_on_any_pool_hides_no_row_and_loses_no_refresh() {
    let simulate =
        |seed| run(seed, true, |random| loading::simulate(random, shape_of(seed, &ROUTED)));
    let totals = seeds().map(simulate).fold(Totals::default(), Totals::plus);
    assert!(seeds().count() < 10 || totals.reads > 0 && totals.queued > 0, "{totals:?}");
}

#[test]
fn a_follower_that_has_given_back_its_permit_strands_no_nested_read() {
    run_seed(1388, Shape::OneStore, false);
}

#[test]
fn a_seed_always_gives_the_same_history() {
    for shape in [Shape::OneStore, Shape::Mirror] {
        assert_eq!(run_seed(7, shape, true), run_seed(7, shape, true));
    }
}

/// Each seed takes one of the shapes in turn.
fn shape_of(seed: u64, shapes: &[Shape]) -> Shape {
    shapes[seed as usize % shapes.len()]
}

fn run_seeds(shapes: &[Shape], is_stormy: bool) -> Totals {
    seeds()
        .map(|seed| run_seed(seed, shape_of(seed, shapes), is_stormy))
        .fold(Totals::default(), Totals::plus)
}

fn run_seed(seed: u64, shape: Shape, is_stormy: bool) -> Totals {
    run(seed, is_stormy, |random| simulate(random, shape, is_stormy))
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

async fn simulate(mut random: Rng, shape: Shape, is_stormy: bool) -> Arc<History> {
    let servers = Servers::new(shape, &mut random);
    let (history, delay) = (Arc::new(History::new()), MS * random.u32(..20));
    let origin = Arc::new(Origin::new(history.clone(), is_stormy));
    let ttl = if is_stormy && random.bool() { MS * random.u32(..3000) } else { Duration::MAX };
    let stale = [(); 2].map(|()| MS * 2000 * random.u32(..2));

    let mut instances = Vec::new();
    for number in 0..INSTANCES {
        let (wall, network) = servers.join(delay, &mut random).await;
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
            tasks.spawn(instance.network.clone().storm(random.fork(), end));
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
