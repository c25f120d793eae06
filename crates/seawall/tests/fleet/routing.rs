//! Rings, mirrors and migrations.

use seawall::route::{Pairing, Pool, Read as Side, Ring, Stage};
use seawall::testing::{FaultyStore, MemoryStore};
use seawall::{Source, Store};
use seawall_testbed::{Memcached, Redis, Twemproxy};

use crate::fleet::*;
use crate::pools::from_file;

const KEYS: u32 = 200;
/// Long enough for what has been read to be copied.
const COPYING: Duration = Duration::from_secs(3);

/// Stores that a test can look into.
struct Stores(Vec<MemoryStore>, Arc<Database>);

/// An instance with no local tier, and its way to each store.
struct Instance(World, Vec<FaultyStore>);

impl Stores {
    fn new(count: usize) -> Self {
        let db = Arc::<Database>::default();
        (0..2 * KEYS).for_each(|key| db.write(key, key));
        Self((0..count).map(|_| MemoryStore::new()).collect(), db)
    }

    async fn join(&self, pool: impl FnOnce(&[Arc<dyn Store>]) -> Pool) -> Instance {
        let paths =
            Vec::from_iter(self.0.iter().map(|store| FaultyStore::new(Arc::new(store.clone()), 1)));
        let stores =
            Vec::from_iter(paths.iter().map(|path| Arc::new(path.clone()) as Arc<dyn Store>));
        let wall = Seawall::builder().tokio_clock().connect_to_pool(pool(&stores)).await.unwrap();
        let world =
            World::on(&wall, "rows", |cache| cache.remote_only().ttl(600 * SECOND).jitter(0.0));
        Instance(World { db: self.1.clone(), ..world }, paths)
    }

    async fn mirror(&self, read: Side) -> Instance {
        let sides =
            |stores: &[Arc<dyn Store>]| [0, 1].map(|side| Ring::single(stores[side].clone()));
        self.join(|stores| Pool::Pair(sides(stores), Pairing::Mirror(read))).await
    }

    /// From all but the last store to all, at one of its five steps.
    async fn growing(&self, step: usize) -> Instance {
        self.join(|stores| {
            let sides = [ring(stores[..stores.len() - 1].into()), ring(stores.into())];
            match [Stage::Prepare, Stage::Fill, Stage::Finish].get(step.wrapping_sub(1)) {
                Some(stage) => Pool::Pair(sides, Pairing::Migration(*stage)),
                None => Pool::Ring(sides[step.min(1)].clone()),
            }
        })
        .await
    }

    fn entries(&self, store: usize) -> usize {
        self.0[store].contents().keys().filter(|key| !key.contains('!')).count()
    }
}

impl Instance {
    async fn row(&self, key: u32) -> (u32, Source) {
        let load = || async {
            Ok::<_, Down>(Loaded::from(self.0.db.row_after(key, Duration::ZERO).await?))
        };
        let answer = self.0.cache.entry(&key).read(load).await.unwrap();
        (*answer.value.unwrap(), answer.source)
    }

    /// Reads every key, and returns how many it had to load.
    async fn loads(&self) -> usize {
        let mut loads = 0;
        for key in 0..KEYS {
            loads += usize::from(self.row(key).await.1 == Source::Origin);
        }
        loads
    }
}

#[tokio::test(start_paused = true)]
async fn either_side_of_a_mirror_can_be_lost_with_no_error_and_no_load() {
    for (read, lost) in [(Side::First, 0), (Side::Second, 1), (Side::Random, 0), (Side::Random, 1)]
    {
        for freezes in [false, true] {
            let stores = Stores::new(2);
            let a = stores.mirror(read).await;
            assert_eq!(a.loads().await, KEYS as usize);
            a.1[lost].set(|faults| (faults.down, faults.frozen) = (!freezes, freezes));
            let began = Instant::now();
            assert_eq!(a.loads().await, 0);
            assert!(began.elapsed() <= DEADLINE + 5 * MS, "{:?}", began.elapsed());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_side_that_restarts_fills_from_the_other_and_can_then_stand_alone() {
    for restarted in [0, 1] {
        let stores = Stores::new(2);
        let a = stores.mirror(Side::First).await;
        a.loads().await;
        stores.0[restarted].restart();
        for _ in 0..200 {
            sleep(100 * MS).await;
            assert_eq!(a.loads().await, 0);
        }
        sleep(COPYING).await;
        a.1[1 - restarted].set(|faults| faults.down = true);
        assert_eq!(a.loads().await, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn with_a_side_down_an_invalidation_is_queued_and_its_key_is_still_shared() {
    let stores = Stores::new(2);
    let (a, b) = (stores.mirror(Side::First).await, stores.mirror(Side::First).await);
    let old = a.row(1).await.0;
    // Only `a` loses the first side, so that `b` could carry the old value across.
    a.1[0].set(|faults| faults.down = true);
    a.0.db.write(1, old + 1);
    assert_eq!(a.0.cache.invalidate(&1).await, Err(Error::Queued));
    for _ in 0..100 {
        b.row(1).await;
        assert_ne!(a.0.cached(1).await, Some(old));
        sleep(100 * MS).await;
    }
    a.row(1).await;
    assert_eq!([a.row(1).await.1, b.row(1).await.1], [Source::Remote; 2]);
    assert_ne!(b.row(1).await.0, old);

    a.1[0].heal();
    sleep(10 * SECOND).await;
    assert_eq!(a.0.wall.remote_status().unwrap().queued, 0);
    assert_eq!(a.row(1).await.1, Source::Remote);
    b.1[1].set(|faults| faults.down = true);
    assert_ne!(b.row(1).await.0, old);
}

#[tokio::test(start_paused = true)]
async fn a_copy_that_began_before_an_invalidation_is_not_stored() {
    for after in (0..150).chain(1950..2150).step_by(10) {
        let stores = Stores::new(2);
        let (a, b) = (stores.mirror(Side::Second).await, stores.mirror(Side::Second).await);
        let old = a.row(1).await.0;
        stores.0[1].evict(|key| key == "seawall:rows:1");
        // The delete reaches the empty side first, and a copy begins or ends in between.
        b.1[0].set(|faults| faults.delay = Some(40 * MS..=40 * MS));
        b.0.db.write(1, old + 1);
        let invalidate = async {
            sleep(after * MS).await;
            b.0.cache.invalidate(&1).await
        };
        assert_eq!(tokio::join!(a.row(1), invalidate).1, Ok(()));
        sleep(COPYING).await;
        assert_ne!(a.row(1).await.0, old, "{after}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_fifth_node_takes_a_fifth_of_the_keys_with_no_load_at_any_step() {
    let stores = Stores::new(5);
    let mut earlier = stores.growing(0).await;
    earlier.loads().await;
    for step in 1..5 {
        let later = stores.growing(step).await;
        assert_eq!((later.loads().await, earlier.loads().await), (0, 0), "{step}");
        sleep(COPYING).await;

        // Instances at two steps in a row hear each other's invalidations.
        for (writer, reader) in [(&earlier, &later), (&later, &earlier)] {
            for key in KEYS..KEYS + 30 {
                let old = reader.row(key).await.0;
                writer.0.db.write(key, old + 1);
                writer.0.cache.invalidate(&key).await.unwrap();
                assert_ne!(reader.row(key).await.0, old, "{step}");
            }
        }
        earlier = later;
    }
    assert!((25..70).contains(&stores.entries(4)), "{}", stores.entries(4));
}

#[tokio::test(start_paused = true)]
async fn an_old_node_that_fails_while_a_pool_fills_costs_only_its_own_keys() {
    for lost in 0..3 {
        let stores = Stores::new(4);
        let old = |stores: &[Arc<dyn Store>]| ring(stores[..3].into());
        stores.join(|stores| Pool::Ring(old(stores))).await.loads().await;
        let sides = |stores: &[Arc<dyn Store>]| [old(stores), Ring::single(stores[3].clone())];
        let a =
            stores.join(|stores| Pool::Pair(sides(stores), Pairing::Migration(Stage::Fill))).await;
        a.1[lost].set(|faults| faults.down = true);
        let spare = Vec::from_iter(KEYS..KEYS + 20);
        assert_eq!(a.0.cache.entries(&spare).invalidate().await, Err(Error::Queued));
        sleep(2 * SECOND).await;
        assert_eq!(a.loads().await, stores.entries(lost));
    }
}

#[tokio::test(start_paused = true)]
async fn an_invalidation_that_can_get_no_further_is_not_sent_again_and_again() {
    let stores = Stores::new(4);
    let sides = |stores: &[Arc<dyn Store>]| [ring(stores[..2].into()), ring(stores[2..].into())];
    let mirror =
        |stores: &[Arc<dyn Store>]| Pool::Pair(sides(stores), Pairing::Mirror(Side::First));
    let (a, b) = (stores.join(mirror).await, stores.join(mirror).await);
    [0, 3].iter().for_each(|lost| a.1[*lost].set(|faults| faults.down = true));
    assert_eq!(a.0.cache.entries(&Vec::from_iter(0..KEYS)).invalidate().await, Err(Error::Queued));
    sleep(2 * SECOND).await;
    b.loads().await;
    sleep(2 * SECOND).await;
    assert_eq!(b.loads().await, 0);
}

#[tokio::test(start_paused = true)]
async fn one_server_under_two_names_is_refused() {
    let store = MemoryStore::new();
    let sides = [(); 2].map(|()| Ring::single(Arc::new(store.clone()) as Arc<dyn Store>));
    let pool = Pool::Pair(sides, Pairing::Migration(Stage::Prepare));
    let error = Seawall::builder().tokio_clock().connect_to_pool(pool).await.unwrap_err();
    assert!(error.to_string().contains("reach one server"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn copies_expire_no_later_than_their_originals() {
    let stores = Stores::new(2);
    stores.growing(0).await.loads().await;
    sleep(300 * SECOND).await;
    let filling = stores.growing(2).await;
    assert_eq!(filling.loads().await, 0);
    sleep(COPYING).await;
    assert!(stores.entries(1) > 0);
    while stores.entries(0) == KEYS as usize {
        sleep(100 * MS).await;
    }
    assert_eq!(stores.entries(1), 0);
}

#[tokio::test(start_paused = true)]
async fn keys_that_share_their_routed_part_are_read_in_one_visit_to_one_node() {
    let stores = Stores::new(8);
    let Instance(world, paths) = stores.join(|stores| Pool::Ring(ring(stores.into()))).await;
    let posts: Cache<(u32, u32), u32> =
        world.wall.cache("posts").remote_only().route_by(0).build().unwrap();
    let keys = Vec::from_iter((0..30).map(|post| (7, post)));
    posts.entries(&keys).set(0..30).await.unwrap();

    let trips = || paths.iter().map(FaultyStore::round_trips).sum::<u64>();
    let before = trips();
    assert_eq!(posts.entries(&keys).get().await.unwrap().iter().flatten().count(), 30);
    assert_eq!(trips() - before, 1);
}

#[tokio::test(start_paused = true)]
async fn the_routed_part_is_stored_in_braces() {
    #[derive(Clone, PartialEq, Eq, Hash, serde::Serialize)]
    struct Page {
        path: (String, u8),
        user: Vec<u8>,
    }
    let fleet = Fleet::channel();
    let (wall, key) = (fleet.wall().await, Page { path: ("a={b}".into(), 1), user: vec![2, 3] });
    let set =
        async |name, part| wall.cache(name).route_by(part).build().unwrap().set(&key, 1).await;
    for (name, part, stored) in [
        ("a", "user", "seawall:a:path=(a%3D%7Bb%7D:1):user={[2:3]}"),
        ("b", "0", "seawall:b:path={(a%3D%7Bb%7D:1)}:user=[2:3]"),
    ] {
        set(name, part).await.unwrap();
        assert!(
            fleet.memory().contents().contains_key(stored),
            "{:?}",
            fleet.memory().contents().keys()
        );
    }
    let lacking = Error::Invalid("the key has no part \"usr\" for `route_by`".into());
    assert_eq!(set("c", "usr").await, Err(lacking));
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn a_ring_from_a_file_finds_what_was_written_through_twemproxy() {
    let (redis, memcached) =
        ([(); 3].map(|()| Redis::start()), [(); 3].map(|()| Memcached::start()));
    for (proxy, urls) in [
        (Twemproxy::over_redis(&redis), redis.each_ref().map(Redis::url)),
        (Twemproxy::over_memcached(&memcached), memcached.each_ref().map(Memcached::url)),
    ] {
        let mut caches = Vec::new();
        for servers in [format!("url = '{}'", proxy.url()), format!("servers = {urls:?}")] {
            let wall = from_file(&format!("[remote]\n{servers}\ndeadline = '5s'")).await;
            caches.push(wall.cache::<u32, u32>("rows").remote_only().build().unwrap());
        }
        let keys = Vec::from_iter(0..KEYS);
        caches[0].entries(&keys).set(keys.clone()).await.unwrap();
        assert_eq!(
            caches[1].entries(&keys).get().await.unwrap().iter().flatten().count(),
            keys.len()
        );
    }
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn a_file_declares_a_mirror_and_a_migration_between_kinds_of_server() {
    let (redis, memcached) = (Redis::start(), Memcached::start());
    let open = async |pool: &str| {
        let pools = format!(
            "[pool.old]\nurl = '{}'\n[pool.new]\nservers = ['{}']",
            memcached.url(),
            redis.url()
        );
        let wall = from_file(&format!("[remote]\n{pool}\ndeadline = '5s'\n{pools}")).await;
        wall.cache::<u32, u32>("rows").remote_only().build().unwrap()
    };
    open(&format!("url = '{}'", memcached.url())).await.set(&1, 10).await.unwrap();
    let filling = open("migrate_from = 'old'\nmigrate_to = 'new'\nstage = 'fill'").await;
    let (new, began) = (open(&format!("url = '{}'", redis.url())).await, Instant::now());
    while new.get(&1).await.unwrap().is_none() {
        assert_eq!(filling.get(&1).await.unwrap().as_deref(), Some(&10));
        assert!(began.elapsed() < 30 * SECOND);
        sleep(100 * MS).await;
    }
    assert!((1..=59_000).contains(&redis.query::<i64>(&["PTTL", "seawall:rows:1"])));

    let mirrored = open("mirror = ['new', 'old']").await;
    mirrored.set(&2, 20).await.unwrap();
    redis.kill();
    assert_eq!(mirrored.get(&2).await.unwrap().as_deref(), Some(&20));
}
