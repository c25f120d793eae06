//! Each stated limit of the remote tier, just under and far over, on a real Redis.

use seawall::Store;
use seawall::codec::Raw;
use seawall::route::{Hashing, Member, Ring};
use seawall::testing::MemoryStore;

use crate::fleet::*;

/// A test's instances, with a deadline that no busy machine reaches.
async fn two(fleet: &Fleet) -> [Seawall; 2] {
    let one = async || {
        fleet.builder().deadline(60 * SECOND).connect_to(fleet.store.clone()).await.unwrap()
    };
    [one().await, one().await]
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn a_value_may_have_64_mib_even_if_it_would_compress() {
    let fleet = Fleet::redis();
    let [here, there] = two(&fleet)
        .await
        .map(|wall| wall.cache::<u32, Vec<u8>>("bytes").remote_only().codec(Raw).build().unwrap());
    for size in [(64 << 20) + 1, 640 << 20] {
        here.set(&1, vec![1]).await.unwrap();
        let result = here.set(&1, vec![0; size]).await;
        assert!(matches!(result, Err(Error::NotStored(why)) if why.contains("64 MiB")));
        assert!(there.get(&1).await.unwrap().is_none());
    }
    here.set(&1, vec![0; 64 << 20]).await.unwrap();
    assert_eq!(there.get(&1).await.unwrap().unwrap().len(), 64 << 20);
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn keys_of_any_length_stay_apart() {
    let fleet = Fleet::redis();
    let [here, there] = two(&fleet)
        .await
        .map(|wall| wall.cache::<String, usize>("k").remote_only().build().unwrap());
    let lengths = (7985..7995).chain([800_000, 800_001]);
    for length in lengths.clone() {
        here.set(&"k".repeat(length), length).await.unwrap();
    }
    for length in lengths {
        assert_eq!(there.get(&"k".repeat(length)).await.unwrap().as_deref(), Some(&length));
    }
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn an_entry_with_100_000_tags_is_shared_and_reached_by_the_last() {
    let fleet = Fleet::redis();
    let walls = two(&fleet).await;
    let [here, there] =
        walls.each_ref().map(|wall| wall.cache::<u32, u32>("rows").remote_only().build().unwrap());
    let tags = |count: u32| move || Vec::from_iter((0..count).map(|tag| tag.to_string()));
    let read = async |cache: &Cache<u32, u32>, count| {
        cache.entry(&1).tags(tags(count)).or_load(|| fleet.db.row(1)).await.map(drop)
    };
    assert_eq!(read(&here, 1_000_000).await, Err(Error::TooManyTags));
    assert_eq!(here.entry(&1).tags(tags(1_000_000)).set(1).await, Err(Error::TooManyTags));

    read(&here, 100_000).await.unwrap();
    read(&there, 100_000).await.unwrap();
    assert_eq!(here.stats().loads + there.stats().loads, 1);
    walls[0].invalidate_tag("99999").await.unwrap();
    assert_eq!(there.get(&1).await.unwrap(), None);
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn a_batch_may_carry_a_million_inherited_tags() {
    let fleet = Fleet::redis();
    let [wall, _] = two(&fleet).await;
    let [rows, pages] =
        ["rows", "pages"].map(|name| wall.cache::<u32, u32>(name).remote_only().build().unwrap());
    let load = async |keys: Vec<u32>| {
        let tags = || Vec::from_iter((0..1000).map(|tag| tag.to_string()));
        rows.entry(&0).tags(tags).or_load(|| fleet.db.row(0)).await?;
        Ok::<_, Error<Down>>(keys.into_iter().map(|key| (key, key)))
    };
    for (keys, is_stored) in [(0..10_000, false), (10_000..10_100, true)] {
        let keys = Vec::from_iter(keys);
        assert!(pages.entries(&keys).or_load(load).await.unwrap().iter().all(Option::is_some));
        assert_eq!(pages.get(&keys[0]).await.unwrap().is_some(), is_stored);
    }
}

#[tokio::test(start_paused = true)]
async fn a_namespace_and_a_name_may_have_160_bytes() {
    let wall = Fleet::channel().wall().await;
    let build = |length| wall.cache::<u32, u32>("a".repeat(length - "seawall::".len())).build();
    build(160).unwrap().set(&1, 1).await.unwrap();
    for length in [161, 1 << 20] {
        assert!(build(length).unwrap_err().to_string().contains("160 bytes"));
    }
}

#[test]
fn a_ring_may_have_4096_members() {
    let node: Arc<dyn Store> = Arc::new(MemoryStore::new());
    let ring = |count| {
        let member = |at: u32| Member { node: node.clone(), name: at.to_string(), weight: 1 };
        Ring::new((0..count).map(member).collect(), Hashing::default())
    };
    assert_eq!(ring(4096).unwrap().members().len(), 4096);
    assert!(ring(100_000).unwrap_err().to_string().contains("4096"));
}
