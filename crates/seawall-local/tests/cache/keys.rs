use std::hash::{Hash, Hasher};

use super::*;

fn holding<K: Hash + Eq + Send + Sync + 'static>(key: K) -> Cache<K, ()> {
    let cache = Cache::builder(10).sweeper(Sweeper::manual()).build();
    cache.insert(key, ());
    cache
}

#[test]
fn borrowed_forms_find_their_keys() {
    assert!(holding(String::from("a")).get("a").is_some());
    assert!(holding(Arc::<str>::from("a")).get("a").is_some());
    assert!(holding(Arc::<str>::from("a")).get(&String::from("a")).is_some());
    assert!(holding(b"a".to_vec()).get(&b"a"[..]).is_some());
    assert!(holding((String::from("a"), 7_u32)).get(&("a", 7)).is_some());
    assert!(holding((7_u32, String::from("a"), String::from("b"))).get(&(7, "a", "b")).is_some());
    assert!(holding((String::from("a:b"), String::from("c"))).get(&("a", "b:c")).is_none());
}

#[derive(Clone, PartialEq, Eq)]
struct Colliding(u32);

impl Hash for Colliding {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

#[test]
fn keys_with_one_hash_stay_distinct() {
    // Enough to saturate the buckets' counts of links that passed over.
    let cache = Cache::builder(600).sweeper(Sweeper::manual()).build();
    (0..600).for_each(|key| cache.insert(Colliding(key), key));
    (0..600).step_by(2).for_each(|key| assert!(cache.remove(&Colliding(key))));
    for key in 0..700 {
        assert_eq!(cache.get(&Colliding(key)), (key % 2 == 1 && key < 600).then_some(key));
    }
    (1000..3000).for_each(|key| cache.insert(Colliding(key), key));
    assert_eq!(cache.stats().entries, 600);
}
