//! Values through the codecs, and those that a server or a codec will not take.

use std::collections::BTreeMap;
use std::net::IpAddr;

use seawall::codec::{Codec, CodecError, Json, Raw};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::fleet::*;

everywhere!(values_of_any_size_and_content_come_back_whole, junk_under_a_key_is_a_miss);

pub fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
    bytes
}

async fn values_of_any_size_and_content_come_back_whole(fleet: Fleet) {
    let forever = fleet
        .wall()
        .await
        .cache("bytes")
        .ttl(Duration::MAX)
        .remote_only()
        .codec(Raw)
        .build()
        .unwrap();
    let months = fleet
        .wall()
        .await
        .cache("bytes")
        .ttl(100 * 86_400 * SECOND)
        .remote_only()
        .codec(Raw)
        .build()
        .unwrap();
    let values =
        [vec![], b"\r\nEND\r\n".to_vec(), noise(4096), noise(900_000), b"wave ".repeat(2_000_000)];
    for (key, value) in values.into_iter().enumerate() {
        for cache in [&forever, &months] as [&Cache<usize, Vec<u8>>; 2] {
            cache.set(&key, value.clone()).await.unwrap();
            assert!(
                cache.get(&key).await.unwrap().is_some_and(|found| *found == value),
                "value {key}"
            );
        }
    }
}

async fn junk_under_a_key_is_a_miss(fleet: Fleet) {
    let a = fleet.witness().await;
    for (key, junk) in [(1, &b""[..]), (2, b"\x01"), (3, &[1; 40]), (4, &noise(5000))] {
        for name in [format!("seawall:rows:{key}"), format!("seawall:!tag:row:{key}")] {
            fleet.plant(&name, junk).await;
        }
        assert_eq!((a.read_tagged(key).await, a.cached(key).await), (Ok(Some(1)), Some(1)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_damaged_record_never_fails_a_read() {
    let fleet = Fleet::channel();
    let cache: Cache<u32, String> =
        fleet.wall().await.cache("texts").remote_only().build().unwrap();
    cache.entry(&1).tags(|| vec!["tag".into()]).set("wave ".repeat(1000)).await.unwrap();
    let record = fleet.memory().contents().remove("seawall:texts:1").unwrap();
    let mut random = fastrand::Rng::with_seed(9);
    for _ in 0..3000 {
        let mut damaged =
            record[..random.usize(record.len() / 2..=record.len() * 2).min(record.len())].to_vec();
        for _ in 0..random.u8(1..4) {
            let at = random.usize(..damaged.len());
            damaged[at] = if random.bool() { 0xff } else { random.u8(..) };
        }
        fleet.plant("seawall:texts:1", &damaged).await;
        cache.get(&1).await.unwrap();
    }
    assert!(cache.stats().undecodable > 0);
}

async fn through_remote<V, W>(value: V) -> Result<Option<Arc<W>>, Error>
where
    V: Serialize + DeserializeOwned + Send + Sync + 'static,
    W: Serialize + DeserializeOwned + Send + Sync + 'static,
{
    let fleet = Fleet::channel();
    fleet.wall().await.cache::<u32, V>("values").build()?.set(&1, value).await?;
    fleet.wall().await.cache::<u32, W>("values").build()?.get(&1).await
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Article {
    id: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    subtitle: Option<String>,
    score: f64,
    #[serde(flatten)]
    source: Either,
    rest: BTreeMap<String, serde_json::Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Either {
    Wire { address: IpAddr },
    Desk { desk: u8 },
}

#[tokio::test(start_paused = true)]
async fn the_default_codec_keeps_flattened_untagged_skipped_and_reordered_fields() {
    let rest = BTreeMap::from([("extra".into(), serde_json::json!([1, null]))]);
    let source = Either::Wire { address: "10.0.0.7".parse().unwrap() };
    let article = Article { id: u64::MAX, subtitle: None, score: 0.1 + 0.2, source, rest };
    assert_eq!(through_remote(article.clone()).await, Ok(Some(Arc::new(article.clone()))));

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Later {
        score: f64,
        added: Option<u8>,
        id: u64,
    }
    assert_eq!(
        through_remote(article).await,
        Ok(Some(Arc::new(Later { score: 0.1 + 0.2, added: None, id: u64::MAX })))
    );
    assert_eq!(
        through_remote((u128::MAX, None::<u8>)).await,
        Ok(Some(Arc::new((u128::MAX, None::<u8>))))
    );
}

#[tokio::test(start_paused = true)]
async fn a_value_that_would_come_back_as_another_is_refused() {
    let result = through_remote::<_, ()>(vec![BTreeMap::from([(1, Some(None::<u8>))])]).await;
    assert!(matches!(result, Err(Error::NotStored(why)) if why.contains("`Some` of a null")));

    let json: Cache<u32, Option<f64>> =
        Fleet::channel().wall().await.cache("json").codec(Json).build().unwrap();
    assert!(
        matches!(json.set(&1, Some(f64::INFINITY)).await, Err(Error::NotStored(why)) if why.contains("NaN"))
    );
    assert_eq!(through_remote(Some(f64::INFINITY)).await, Ok(Some(Arc::new(Some(f64::INFINITY)))));
}

#[tokio::test(start_paused = true)]
async fn another_type_version_or_codec_is_a_miss_and_is_invalidated_all_the_same() {
    assert_eq!(through_remote::<_, u32>("text".to_owned()).await, Ok(None));

    let fleet = Fleet::channel();
    let (old, new) = (fleet.join().await, fleet.join_with(|cache| cache.version(2)).await);
    let json: Cache<u32, u32> = fleet.wall().await.cache("rows").codec(Json).build().unwrap();
    old.cache.set(&1, u32::from(b'7')).await.unwrap();
    assert_eq!((new.cached(1).await, json.get(&1).await), (None, Ok(None)));
    assert_eq!(new.read(1).await, Ok(Some(1)));
    new.cache.invalidate(&1).await.unwrap();
    sleep(MS).await;
    assert_eq!(old.cached(1).await, None);
}

/// A type without serde, whose codec takes only even numbers.
#[derive(Debug, PartialEq)]
struct Even(u8);

impl Codec<Even> for Even {
    fn name(&self) -> &'static str {
        "even"
    }

    fn encode(&self, value: &Even, out: &mut Vec<u8>) -> Result<(), CodecError> {
        out.push(value.0);
        if value.0.is_multiple_of(2) { Ok(()) } else { Err("it is odd".into()) }
    }

    fn decode(&self, bytes: &[u8]) -> Result<Even, CodecError> {
        Ok(Even(bytes[0]))
    }
}

#[tokio::test(start_paused = true)]
async fn a_value_that_cannot_be_stored_is_loaded_once_per_instance_and_still_invalidated() {
    for fleet in [Fleet::channel(), Fleet::no_channel()] {
        let mut caches: Vec<Cache<u32, Even>> = Vec::new();
        for _ in 0..2 {
            caches.push(fleet.wall().await.cache("numbers").codec(Even(0)).build().unwrap());
        }
        let load = || async { fleet.db.row(1).await.map(|row| row.map(|row| Even(row as u8))) };
        for turn in 0..100 {
            assert_eq!(caches[turn % 2].get_or_load(&1, load).await, Ok(Some(Arc::new(Even(1)))));
            sleep(LATENCY).await;
        }
        assert_eq!((fleet.db.queries(), caches[0].stats().not_stored), (2, 1));

        assert!(
            matches!(caches[0].set(&1, Even(3)).await, Err(Error::NotStored(why)) if why.contains("odd"))
        );
        bound_passes().await;
        assert_eq!(caches[1].get(&1).await, Ok(None));
        caches[0].set(&1, Even(4)).await.unwrap();
        assert_eq!(caches[1].get(&1).await, Ok(Some(Arc::new(Even(4)))));
    }
}

#[tokio::test(start_paused = true)]
async fn settings_that_contradict_each_other_are_refused() {
    let (fleet, why) = (Fleet::channel(), |error: Error| error.to_string());
    let wall = fleet.wall().await;
    let cache = |name: &str| wall.cache::<u32, u32>(name);
    assert!(why(cache("a").remote_only().capacity(5).build().unwrap_err()).contains("`capacity`"));
    assert!(
        why(cache("a").remote_only().local_only().build().unwrap_err()).contains("`local_only`")
    );
    assert!(
        why(Seawall::local().cache::<u32, u32>("a").remote_only().build().unwrap_err())
            .contains("connect")
    );
    assert!(why(cache(&"a".repeat(200)).build().unwrap_err()).contains("160 bytes"));
    let _first = cache("b").build().unwrap();
    for other in [
        cache("b").local_only().build(),
        cache("b").version(1).build(),
        cache("b").codec(Json).build(),
    ] {
        assert!(why(other.unwrap_err()).contains("other settings"));
    }
    for (builder, named) in [
        (fleet.builder().namespace(""), "namespace"),
        (fleet.builder().deadline(Duration::ZERO), "`deadline`"),
        (fleet.builder().coherence_bound(MS), "`coherence_bound`"),
    ] {
        assert!(why(builder.connect_to(fleet.store.clone()).await.unwrap_err()).contains(named));
    }
}

#[tokio::test(start_paused = true)]
async fn a_local_only_cache_stays_out_of_the_remote_tier_and_its_outages() {
    let fleet = Fleet::channel();
    let a = fleet.join().await;
    let cache: Cache<u32, Even> = a.wall.cache("numbers").local_only().build().unwrap();
    cache.set(&1, Even(1)).await.unwrap();
    assert!(fleet.memory().contents().is_empty());
    a.network.set(|faults| faults.down = true);
    sleep(5 * BOUND).await;
    assert_eq!((cache.peek(&1, |one| one.0), cache.clear().await), (Some(1), Ok(())));
}

#[tokio::test(start_paused = true)]
async fn instances_load_a_value_that_cannot_be_stored_side_by_side() {
    for fleet in [Fleet::channel(), Fleet::no_channel()] {
        let mut reads = Vec::new();
        for _ in 0..12 {
            let cache = fleet.wall().await.cache("numbers").codec(Even(0)).build().unwrap();
            let db = fleet.db.clone();
            reads.push(tokio::spawn(async move {
                let load = || async { db.row_after(1, 5 * SECOND).await.map(|_| Some(Even(1))) };
                cache.get_or_load(&1_u32, load).await.unwrap();
                cache.get(&1).await.unwrap().is_some()
            }));
        }
        let (kept, took) = timed(results(reads)).await;
        assert!(kept == [true; 12] && took < 11 * SECOND, "{kept:?} after {took:?}");
    }
}
