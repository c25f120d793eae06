//! The simulated servers, how they are joined into a pool, and the storms on the way to them.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use seawall::route::{Hashing, Member, Pairing, Pool, Read, Ring, Stage};
use seawall::testing::{FaultyStore, MemoryStore};
use seawall::{Seawall, Store};
use tokio::time::{Instant, sleep};

use crate::MS;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    OneStore,
    Ring,
    Mirror,
    /// With every instance at one stage.
    Migration,
    /// With instances at two stages that follow each other, as while a change is rolled out.
    Rollout,
}

#[derive(Clone)]
pub struct Servers {
    stores: Vec<MemoryStore>,
    /// Each instance takes one of these. The nodes are places in `stores`.
    pools: Vec<Pool<usize>>,
}

/// One instance's way to each store.
#[derive(Clone)]
pub struct Network {
    servers: Servers,
    paths: Vec<FaultyStore>,
    delay: Duration,
}

fn ring(nodes: std::ops::Range<usize>) -> Ring<usize> {
    let members = nodes.map(|node| Member { node, name: format!("store-{node}"), weight: 1 });
    Ring::new(members.collect(), Hashing::default()).unwrap()
}

impl Servers {
    pub fn new(shape: Shape, random: &mut Rng) -> Self {
        let nodes = random.usize(1..=3);
        let has_channel = random.u8(..3) != 0;
        let store = |nodes| {
            let store = MemoryStore::new().with_nodes(nodes);
            if has_channel { store } else { store.without_channel() }
        };
        if shape == Shape::OneStore {
            return Self { stores: vec![store(nodes)], pools: vec![Pool::single(0)] };
        }
        let (first, end) = (nodes.min(2), nodes.min(2) + random.usize(1..=2));
        let grows = shape != Shape::Mirror && random.bool();
        let sides = [ring(0..first), ring(if grows { 0 } else { first }..end)];
        let stages = [Stage::Prepare, Stage::Fill, Stage::Finish].map(Pairing::Migration);
        let mut steps = Vec::from(stages.map(|stage| Pool::Pair(sides.clone(), stage)));
        let pools = match shape {
            Shape::Mirror => [Read::First, Read::Second, Read::Random]
                .map(|read| Pool::Pair(sides.clone(), Pairing::Mirror(read)))
                .into(),
            Shape::Migration => vec![steps.remove([0, 1, 1, 2][random.usize(..4)])],
            Shape::Rollout => {
                let [old, new] = sides.map(Pool::Ring);
                [vec![old], steps, vec![new]].concat()[random.usize(..4)..][..2].into()
            }
            _ => vec![Pool::Ring(ring(0..end))],
        };
        Self { stores: (0..end).map(|_| store(1)).collect(), pools }
    }

    /// A new instance, whose messages take up to `delay`.
    pub async fn join(&self, delay: Duration, random: &mut Rng) -> (Seawall, Network) {
        let path = |store: &MemoryStore| FaultyStore::new(Arc::new(store.clone()), random.u64(..));
        let paths = self.stores.iter().map(path).collect();
        let network = Network { servers: self.clone(), paths, delay };
        network.calm();
        let stores = network.paths.iter().map(|path| Arc::new(path.clone()) as Arc<dyn Store>);
        let stores = Vec::from_iter(stores);
        let pool =
            &self.pools[if self.pools.len() == 1 { 0 } else { random.usize(..self.pools.len()) }];
        let pool = pool.map(|member| stores[member.node].clone());
        (Seawall::builder().tokio_clock().connect_to_pool(pool).await.unwrap(), network)
    }
}

impl Network {
    fn calm(&self) {
        for path in &self.paths {
            path.heal();
            path.set(|faults| faults.delay = Some(Duration::ZERO..=self.delay));
        }
    }

    /// One fault after another on the way to some of the stores, or at them.
    pub async fn storm(self, mut random: Rng, end: Instant) {
        while Instant::now() < end {
            sleep(MS * random.u32(..2500)).await;
            let (node, kind) = (random.bool().then(|| "memory-0".to_owned()), random.u8(..9));
            let struck = random.usize(..self.paths.len());
            let all = self.servers.stores.iter().zip(&self.paths).enumerate();
            let chosen = Vec::from_iter(all.filter(|(at, _)| *at == struck || random.u8(..5) == 0));
            for (_, (store, path)) in chosen {
                match kind {
                    0 => store.restart(),
                    1 => store.evict(|_| random.u8(..3) == 0),
                    kind => path.set(|faults| {
                        faults.node = node.clone();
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
            }
            // Long enough, with two sides, for a fence to stand and for copies to be made.
            sleep(MS * random.u32(..2500) * self.paths.len().min(2) as u32).await;
            self.calm();
        }
    }
}
