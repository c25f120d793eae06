//! Seeded mixes of reads, writes, failures and cancellations, checked against a plain map of the
//! oldest version that each key may still show.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use crate::world::*;

const KEYS: u32 = 6;

type Floors = Arc<Mutex<HashMap<u32, u32>>>;

async fn read(world: &World, random: &mut fastrand::Rng, keys: &[u32]) -> Vec<Option<u32>> {
    let (key, latency) = (keys[0], random.u32(..80) * MS);
    let tags = |key: &u32| vec![format!("row:{key}")];
    let values = match random.u32(..3) {
        0 => {
            let entries = world.cache.entries(keys).tags(tags);
            entries.or_load(|keys| world.db.rows(keys, latency)).await.ok()
        }
        1 => {
            let entry = world.cache.entry(&key).tags(|| tags(&key));
            entry.or_load(|| world.db.row_after(key, latency)).await.ok().map(|value| vec![value])
        }
        _ => {
            let loader = async || {
                let row = world.db.row_after(key, latency).await?;
                Ok::<_, Down>(Loaded::from(row).tag(format!("row:{key}")))
            };
            world.cache.entry(&key).read(loader).await.ok().map(|answer| vec![answer.value])
        }
    };
    values.into_iter().flatten().map(plain).collect()
}

async fn reader(world: World, floors: Floors, mut random: fastrand::Rng) -> usize {
    let mut checked = 0;
    for _ in 0..60 {
        sleep(random.u32(..30) * MS).await;
        let keys: Vec<u32> = (0..3).map(|_| random.u32(..KEYS)).collect();
        let floors = floors.lock().unwrap().clone();
        let patience = random.u32(10..400) * MS;
        let values = tokio::time::timeout(patience, read(&world, &mut random, &keys)).await;
        for (key, value) in keys.iter().zip(values.unwrap_or_default()) {
            assert!(
                value >= Some(floors.get(key).map_or(1, |floor| *floor)),
                "key {key}: {value:?}"
            );
            checked += 1;
        }
    }
    checked
}

async fn writer(world: World, floors: Floors, mut random: fastrand::Rng) -> usize {
    for version in 2..100 {
        sleep(random.u32(..60) * MS).await;
        let key = random.u32(..KEYS);
        world.db.write(key, version);
        world.db.set_down(random.u32(..8) == 0);
        sleep(random.u32(..5) * MS).await;
        match random.u32(..7) {
            0 | 1 => world.cache.invalidate(&key).await,
            2 => world.cache.entry(&key).tags(|| vec![format!("row:{key}")]).set(version).await,
            3 => world.cache.clear().await,
            _ => world.wall.invalidate_tag(format!("row:{key}")).await,
        }
        .unwrap();
        floors.lock().unwrap().insert(key, version);
        if random.bool() {
            world.wall.sweep();
        }
    }
    0
}

#[tokio::test(start_paused = true)]
async fn no_read_returns_a_value_invalidated_before_it_began() {
    for seed in 0..150 {
        println!("seed {seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        let (world, origin) =
            World::guarded(|origin| origin.max_loads(random.usize(1..5)).cool_down(MS));
        let world = World::on(&world.wall, "mixed", |cache| {
            let cache =
                cache.origin("db").capacity(random.usize(2..10)).ttl(random.u32(50..900) * MS);
            cache
                .stale_while_revalidate(random.u32(..2) * TTL)
                .stale_if_error(random.u32(..2) * TTL)
        });
        let floors = Floors::default();
        let mut tasks = vec![tokio::spawn(writer(world.clone(), floors.clone(), random.fork()))];
        tasks.extend(
            (0..8).map(|_| tokio::spawn(reader(world.clone(), floors.clone(), random.fork()))),
        );
        assert!(results(tasks).await.iter().sum::<usize>() > 100);

        // Nothing is left holding a permit or a key.
        assert_eq!((origin.stats().running, origin.stats().queued), (0, 0));
        world.db.set_down(false);
        sleep(20 * SECOND).await;
        for key in 0..KEYS {
            assert_eq!(timed(world.read(key)).await.1, LATENCY);
        }
    }
}
