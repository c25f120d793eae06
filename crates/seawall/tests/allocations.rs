//! Apart from the other tests, because counting allocations replaces the allocator.

use std::convert::Infallible;
use std::time::Duration;

use allocation_counter::measure;
use futures_util::FutureExt;
use seawall::{Cache, Seawall};

fn now<T, E: std::fmt::Debug>(work: impl Future<Output = Result<T, E>>) -> T {
    work.now_or_never().expect("no wait").unwrap()
}

#[test]
fn a_hit_allocates_nothing_and_formats_no_tag() {
    let cache: Cache<(String, u32), u32> = Seawall::local().cache("rows").build().unwrap();
    let read_all = |may_format: bool| {
        let tags = || {
            assert!(may_format);
            vec!["tag".into()]
        };
        for (key, row) in [(("present", 1), Some(7)), (("absent", 1), None)] {
            let loader = async || Ok::<_, Infallible>(row);
            now(cache.entry(&key).tags(tags).or_load(loader));
            now(cache.entry(&key).tags(tags).read(loader));
            assert_eq!(now(cache.get_or_load(&key, loader)).as_deref(), row.as_ref());
            assert_eq!(now(cache.get(&key)).as_deref(), row.as_ref());
            assert_eq!(cache.peek(&key, |row| *row), row);
        }
    };
    read_all(true);
    assert_eq!(measure(|| read_all(false)).count_total, 0);
}

#[test]
fn an_attributes_hit_allocates_nothing_either() {
    #[seawall::cached(cache = cache, skip(cache), tags = ["lang:{lang}"])]
    async fn row(cache: &Cache<(String, u32), u32>, lang: &str, id: &u32) -> u32 {
        *id
    }
    let cache = Seawall::local().cache("rows").build().unwrap();
    let read = || assert_eq!(row(&cache, "de", &7).now_or_never(), Some(7));
    // The first hit sets up this thread's counters.
    (0..2).for_each(|_| read());
    assert_eq!(measure(read).count_total, 0);
}

#[tokio::test(start_paused = true)]
async fn memory_stays_flat_as_tagged_keys_come_and_go() {
    let wall = Seawall::builder().tokio_clock().local();
    let cache: Cache<u32, u32> = wall.cache("rows").capacity(20_000).build().unwrap();
    let mut keys = 0..;
    let mut growth = Vec::new();
    for _ in 0..5 {
        let filled = measure(|| {
            for key in keys.by_ref().take(10_000) {
                now(cache.entry(&key).tags(|| vec![format!("row:{key}"), "all".into()]).set(key));
            }
        });
        tokio::time::advance(Duration::from_secs(60)).await;
        growth.push((filled.bytes_current, measure(|| wall.sweep()).bytes_current));
    }
    let (filled, swept) = growth[4];
    assert!(filled > 1_000_000 && filled + swept < filled / 50, "{growth:?}");
}
