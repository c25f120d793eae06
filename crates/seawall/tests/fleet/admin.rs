//! What a program does that knows caches only by name.

use crate::fleet::*;

everywhere!(
    a_cache_is_reached_by_its_name_and_its_keys_values,
    a_position_is_shared_and_plain_keys_go
);

async fn a_cache_is_reached_by_its_name_and_its_keys_values(fleet: Fleet) {
    let ((a, b), witness) = (fleet.pair().await, fleet.witness().await);
    for key in 0..4 {
        a.read_tagged(key).await.unwrap();
    }
    a.read(4).await.unwrap();
    let left = async || {
        witness.cache.entries(&[0, 1, 2, 3, 4]).get().await.unwrap().iter().flatten().count()
    };
    let (admin, named) = (b.wall.admin(), b.wall.admin().cache(a.cache.name()).unwrap());

    named.invalidate([0_i8]).await.unwrap();
    assert_eq!(left().await, 4);
    b.wall.invalidate_tags(&["row:1", "row:2"]).await.unwrap();
    assert_eq!(left().await, 2);
    admin.invalidate_every_tag().await.unwrap();
    assert_eq!(left().await, 1);
    named.clear().await.unwrap();
    assert_eq!(left().await, 0);
}

async fn a_position_is_shared_and_plain_keys_go(fleet: Fleet) {
    let (a, b) = fleet.pair().await;
    assert_eq!(b.wall.admin().position("news").await, Ok(None));
    a.wall.admin().save_position("news", "0-1-7".into()).await.unwrap();
    assert_eq!(b.wall.admin().position("news").await, Ok(Some("0-1-7".into())));
    assert!(a.wall.admin().delete_plain(vec!["seawall:!follow:news".into()]).await.is_empty());
    assert_eq!(b.wall.admin().position("news").await, Ok(None));
}
