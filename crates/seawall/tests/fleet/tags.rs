//! Tags and `clear` as versions in the remote tier.

use crate::fleet::*;

everywhere!(
    a_tag_reaches_its_entries_in_every_cache_and_no_others,
    a_page_inherits_the_tags_of_rows_that_another_instance_loaded,
    purging_a_tag_removes_the_bytes,
);

async fn a_tag_reaches_its_entries_in_every_cache_and_no_others(fleet: Fleet) {
    let ((a, b), witness) = (fleet.pair().await, fleet.witness().await);
    let (others, others_witness) = (
        World::on(&a.wall, "others", |cache| cache),
        World::on(&witness.wall, "others", |cache| cache.remote_only()),
    );
    for key in 0..20 {
        a.read_with(if key % 2 == 0 { Tagged::Declared } else { Tagged::Learnt }, key)
            .await
            .unwrap();
    }
    a.read(20).await.unwrap();
    others.read_tagged(1).await.unwrap();
    let keys = Vec::from_iter(0..=20);
    let left = async || witness.cache.entries(&keys).get().await.unwrap().iter().flatten().count();

    b.wall.invalidate_tag("row:2").await.unwrap();
    assert_eq!((left().await, others_witness.cached(1).await), (20, Some(1)));
    b.wall.invalidate_tag("all").await.unwrap();
    assert_eq!((left().await, others_witness.cached(1).await), (1, None));

    others.read_tagged(2).await.unwrap();
    b.cache.clear().await.unwrap();
    assert_eq!((left().await, others_witness.cached(2).await), (0, Some(1)));
}

async fn page(member: &Member, pages: &World) -> Option<u32> {
    plain(pages.cache.get_or_load(&1, || member.read_tagged(1)).await.unwrap())
}

async fn a_page_inherits_the_tags_of_rows_that_another_instance_loaded(fleet: Fleet) {
    let ((a, b), witness) = (fleet.pair().await, fleet.witness().await);
    let pages = World::on(&b.wall, "pages", |cache| cache);
    let stored = World::on(&witness.wall, "pages", |cache| cache.remote_only());
    a.read_tagged(1).await.unwrap();
    assert_eq!((page(&b, &pages).await, stored.cached(1).await), (Some(1), Some(1)));
    Invalidation::Tag.apply(&a).await;
    assert_eq!(stored.cached(1).await, None);
    bound_passes().await;
    assert_eq!(page(&b, &pages).await, Some(2));
}

async fn purging_a_tag_removes_the_bytes(fleet: Fleet) {
    let a = fleet.join().await;
    let keys = Vec::from_iter(0..300);
    let tags = |key: &u32| vec![format!("third:{}", key % 3)];
    a.cache.entries(&keys).tags(tags).set(keys.clone()).await.unwrap();
    match a.wall.purge_tag("third:0").await {
        Err(Error::Unavailable(why)) if fleet.is_proxied => assert!(why.contains("proxy"), "{why}"),
        purged => {
            assert_eq!(purged, Ok(100));
            assert_eq!(a.wall.purge_tag("third:0").await, Ok(0));
        }
    }
    assert_eq!(a.cache.stats().entries, 200);
    let left = fleet.witness().await.cache.entries(&keys).get().await.unwrap();
    assert_eq!(left.iter().flatten().count(), 200);
}

#[tokio::test(start_paused = true)]
async fn a_load_that_lands_after_a_purge_leaves_no_bytes() {
    let fleet = Fleet::channel();
    let (a, b) = fleet.pair().await;
    fleet.db.write(1, 0x5ec2e7);
    let holds_secret =
        || fleet.memory().contents().values().any(|raw| raw.ends_with(&[0x5e, 0xc2, 0xe7]));
    a.read_with(Tagged::Learnt, 1).await.unwrap();
    assert!(holds_secret());
    b.wall.invalidate_tag("all").await.unwrap();
    sleep(MS).await;

    let held = a.hold(Tagged::Learnt, 1).await;
    b.wall.purge_tag("row:1").await.unwrap();
    held.finish().await.unwrap();
    sleep(MS).await;
    assert!(!holds_secret());
}

#[tokio::test(start_paused = true)]
async fn a_page_built_from_a_row_that_is_not_yet_known_to_be_invalid_is_not_stored() {
    let fleet = Fleet::no_channel();
    let (a, b) = fleet.pair().await;
    let pages = World::on(&b.wall, "pages", |cache| cache);
    b.read_tagged(1).await.unwrap();
    Invalidation::Tag.apply(&a).await;
    a.read_tagged(1).await.unwrap();
    assert_eq!(page(&b, &pages).await, Some(1), "within the bound");
    bound_passes().await;
    assert_eq!(page(&b, &pages).await, Some(2));
}

#[tokio::test(start_paused = true)]
async fn in_an_outage_a_page_is_trusted_no_longer_than_its_rows() {
    let fleet = Fleet::channel();
    let (a, b) = fleet.pair().await;
    let pages = World::on(&b.wall, "pages", |cache| cache);
    b.read_tagged(1).await.unwrap();
    b.network.set(|faults| faults.down = true);
    Invalidation::Tag.apply(&a).await;
    sleep(BOUND * 6 / 10).await;
    assert_eq!(page(&b, &pages).await, Some(1));
    sleep(BOUND * 4 / 10).await;
    assert_eq!(page(&b, &pages).await, Some(2));
}

#[tokio::test(start_paused = true)]
async fn a_load_that_learns_its_tags_is_stored_amid_constant_invalidations_of_others() {
    let fleet = Fleet::channel();
    let (a, b) = fleet.pair().await;
    let _storm = b
        .start(async |b| {
            loop {
                for number in 0..100 {
                    b.wall.invalidate_tag(format!("other:{number}")).await.unwrap();
                }
                sleep(5 * MS).await;
            }
        })
        .await;
    for _ in 0..10 {
        a.read_as(Tagged::Learnt, 1, || a.db.row(1)).await.unwrap();
    }
    assert_eq!(fleet.db.queries(), 2, "the first load only leaves word of its tags");
}

#[tokio::test(start_paused = true)]
async fn reading_and_prolonging_a_version_drops_nothing() {
    let fleet = Fleet::no_channel();
    let short = fleet.join_with(|cache| cache.ttl(SECOND)).await;
    let long = fleet.join_with(|cache| cache.ttl(1000 * SECOND)).await;
    short.read_tagged(1).await.unwrap();
    long.read_tagged(2).await.unwrap();
    for _ in 0..20 {
        sleep(30 * SECOND).await;
        short.read_tagged(1).await.unwrap();
        assert_eq!(long.report(2).await.source, Source::Remote);
    }
}

#[tokio::test(start_paused = true)]
async fn an_entry_outlives_the_caches_ttl_if_its_loader_says_so() {
    let fleet = Fleet::channel();
    let a = fleet.join_with(|cache| cache.ttl(SECOND)).await;
    let load = || async { Ok::<_, Down>(Loaded::new(7).ttl(TTL).tag("own")) };
    a.cache.entry(&1).tags(|| vec!["declared".into()]).read(load).await.unwrap();
    sleep(TTL - SECOND).await;
    assert_eq!(fleet.witness().await.cached(1).await, Some(7));
}

#[tokio::test(start_paused = true)]
async fn entries_whose_version_was_evicted_are_misses() {
    for version in ["!tag:row:1", "!epoch:", "!clear:"] {
        let fleet = Fleet::channel();
        let (a, witness) = (fleet.join().await, fleet.witness().await);
        a.read_tagged(1).await.unwrap();
        fleet.memory().evict(|key| key.contains(version));
        assert_eq!(witness.cached(1).await, None, "{version}");
        a.read_tagged(2).await.unwrap();
        assert_eq!(witness.cached(1).await, None, "{version}, made anew");
    }
}

#[tokio::test(start_paused = true)]
async fn the_storage_of_tags_goes_with_their_entries() {
    let fleet = Fleet::channel();
    let a = fleet.join().await;
    let keys = Vec::from_iter(0..2000);
    let tags = |key: &u32| vec![format!("row:{key}"), "all".into()];
    a.cache.entries(&keys).tags(tags).set(keys.clone()).await.unwrap();
    assert!(fleet.memory().contents().len() > 4000);
    sleep(3 * TTL).await;
    assert_eq!(fleet.memory().contents().len(), 0);
}

#[tokio::test(start_paused = true)]
async fn an_entry_without_declared_tags_is_a_miss_for_a_read_that_declares_some() {
    let fleet = Fleet::channel();
    let (a, b) = fleet.pair().await;
    a.read(1).await.unwrap();
    Invalidation::Tag.apply(&b).await;
    let newcomer = fleet.join().await;
    assert_eq!(newcomer.read(1).await, Ok(Some(1)), "it has no tags");
    assert_eq!(newcomer.read_tagged(1).await, Ok(Some(2)));
}

#[tokio::test(start_paused = true)]
async fn losing_a_node_costs_only_its_share_of_the_entries() {
    let fleet = Fleet::three_nodes();
    let (a, keys) = (fleet.witness().await, Vec::from_iter(0..300));
    a.cache.entries(&keys).set(keys.clone()).await.unwrap();
    let mut found = 0;
    for node in 0..3 {
        a.network.set(|faults| (faults.down, faults.node) = (true, Some(format!("memory-{node}"))));
        sleep(SECOND).await;
        found += a.cache.entries(&keys).get().await.unwrap().iter().flatten().count();
    }
    assert_eq!(found, 2 * keys.len());
}

#[tokio::test(start_paused = true)]
async fn a_tag_inherited_without_a_version_still_beats_the_load() {
    let fleet = Fleet::channel();
    let a = fleet.join().await;
    let rows: Cache<u32, u32> = a.wall.cache("local rows").local_only().build().unwrap();
    let render = async |is_raced: bool| {
        let row = rows.entry(&1).tags(|| vec!["row:1".into()]).or_load(|| a.db.row(1)).await;
        if is_raced {
            Invalidation::Tag.apply(&a).await;
        }
        row.map(plain)
    };
    a.cache.get_or_load(&7, || render(true)).await.unwrap();
    assert_eq!(a.cached(7).await, None);
    a.cache.get_or_load(&7, || render(false)).await.unwrap();
    assert_eq!(fleet.witness().await.cached(7).await, Some(2));
}

#[tokio::test(start_paused = true)]
async fn pages_are_stored_again_soon_after_their_rows_lost_or_never_had_versions() {
    for was_full in [false, true] {
        let fleet = Fleet::channel();
        let (a, witness) = (fleet.join().await, fleet.witness().await);
        let pages = World::on(&a.wall, "pages", |cache| cache);
        a.network.set(|faults| faults.full = was_full);
        a.read_tagged(1).await.unwrap();
        a.network.heal();
        fleet.memory().evict(|_| true);
        page(&a, &pages).await;
        sleep(if was_full { 6 * SECOND } else { MS }).await;
        page(&a, &pages).await;
        assert_eq!(World::on(&witness.wall, "pages", |cache| cache).cached(1).await, Some(1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_page_outlives_the_short_lived_row_whose_tags_it_inherited() {
    let fleet = Fleet::no_channel();
    let a = fleet.join_with(|cache| cache.ttl(SECOND)).await;
    let pages = World::on(&a.wall, "pages", |cache| cache);
    page(&a, &pages).await;
    sleep(TTL / 2).await;
    assert_eq!(pages.cached(1).await, Some(1));
}

#[tokio::test(start_paused = true)]
async fn a_slow_load_with_a_short_ttl_does_not_shorten_a_version() {
    let fleet = Fleet::no_channel();
    let (short, long) = (fleet.join_with(|cache| cache.ttl(SECOND)).await, fleet.join().await);
    let held = short.hold(Tagged::Declared, 1).await;
    long.read_tagged(2).await.unwrap();
    sleep(8 * SECOND).await;
    held.finish().await.unwrap();
    sleep(TTL / 2).await;
    assert_eq!(long.cached(2).await, Some(1));
}
