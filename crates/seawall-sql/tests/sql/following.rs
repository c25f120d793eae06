//! What changed rows invalidate.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use seawall::{Batched, LoadingCache, Seawall};
use seawall_sql::{FollowError, Follower, Rule};
use seawall_testbed::{Brand, Database, Memcached};

use crate::support::{
    AnyDb, HOUR, NEWS, Site, connect, eventually, is_cached, on_servers, patiently,
};

on_servers! {
    [Postgres]: only_a_narrow_rule_spares_the_queries_that_name_other_tags;
    [MariaDb, MySql, Postgres]:
        the_old_and_the_new_row_both_count,
        an_instance_without_a_remote_tier_follows_through_its_own_caches,
        changed_keys_are_refreshed_and_a_cold_pool_is_warmed,
        a_huge_transaction_is_applied_as_it_is_read;
    [MariaDb, MySql]: cascades_that_are_not_logged_are_inferred;
    [Postgres]:
        partitions_and_large_values_are_followed,
        plain_keys_are_deleted_from_memcached_and_stay_text,
        an_invalidation_is_repeated_after_a_replicas_lag;
}

async fn the_old_and_the_new_row_both_count(brand: Brand) {
    let site = Site::start(brand).await;
    site.redis.run(&["MSET", "page:77", "old", "page:77:views", "1"]);
    let following = site.follow([Site::rule().delete("page:{id}")]).await;
    assert_eq!(site.redis.query::<Vec<String>>(&["KEYS", "page:*"]), ["page:77:views"]);
    let db = AnyDb::new(&site.wall, &site.server).await;
    let (titles, names) =
        ("SELECT title FROM articles ORDER BY id", "SELECT name FROM authors ORDER BY id");
    assert_eq!((site.missing().await, db.texts(names).await), ("all".into(), "Ann Bo".into()));

    for (sql, missing, after) in [
        (
            "UPDATE articles SET title = 'Gale' WHERE id = 1",
            "article:1 author:1",
            "Gale Flood Calm",
        ),
        (
            "UPDATE articles SET author_id = 3 WHERE id = 3",
            "article:3 author:2 author:3",
            "Gale Flood Calm",
        ),
        (
            "UPDATE articles SET id = 4 WHERE id = 1",
            "article:1 article:4 author:1",
            "Flood Calm Gale",
        ),
        ("DELETE FROM articles WHERE id = 3", "article:3 author:3", "Flood Gale"),
        ("INSERT INTO articles VALUES (1, NULL, 'New')", "article:1", "New Flood Gale"),
        ("BEGIN; DELETE FROM articles; ROLLBACK", "", "New Flood Gale"),
    ] {
        site.redis.run(&["MSET", "page:1", "x", "page:2", "x", "page:3", "x", "page:4", "x"]);
        site.write(&following, sql).await;
        assert_eq!((&*site.missing().await, &*db.texts(titles).await), (missing, after), "{sql}");
        for id in 1..=4 {
            let is_kept: bool = site.redis.query(&["EXISTS", &format!("page:{id}")]);
            assert_eq!(is_kept, !missing.contains(&format!("article:{id}")), "{sql}");
        }
    }
    let loads = db.loads();
    assert_eq!((db.texts(names).await, db.loads()), ("Ann Bo".into(), loads));
    site.write(&following, "DELETE FROM authors WHERE id = 2").await;
    assert_eq!((db.texts(names).await, site.missing().await), ("Ann".into(), "".into()));

    let status = following.status();
    assert_eq!((status.broad, status.rows, status.fault), (1, 6, None));
    assert_eq!(status.last_broad.unwrap(), "there is no saved position");
}

async fn an_instance_without_a_remote_tier_follows_through_its_own_caches(brand: Brand) {
    let (server, wall) = (Database::start(brand), Seawall::local());
    server.run(NEWS);
    let articles = wall.cache::<u16, ()>("articles").ttl(HOUR).build().unwrap();
    let follower = Follower::new(&wall, &server.url())
        .rule(Rule::table("articles").invalidate("articles", ["id"]));
    let refusal = follower.clone().start().await.unwrap_err().to_string();
    assert!(refusal.contains("give the follower the cache \"articles\""), "{refusal}");

    let following = follower.cache(&articles).start().await.unwrap();
    for (sql, kept) in
        [("SELECT 1", [false, false]), ("DELETE FROM articles WHERE id = 2", [true, false])]
    {
        server.run(sql);
        patiently("it catches up", following.caught_up()).await.unwrap();
        assert_eq!([is_cached(&articles, &1, []).await, is_cached(&articles, &2, []).await], kept);
    }
    following.stop().await;
    if brand == Brand::Postgres {
        eventually("the slot goes", async || {
            server.run("SELECT * FROM pg_replication_slots").is_empty()
        })
        .await;
    }
}

/// Its values say which load made them.
fn counting(wall: &Seawall) -> (LoadingCache<i64, u64>, Arc<AtomicU64>) {
    let loaded = Arc::new(AtomicU64::new(0));
    let counter = loaded.clone();
    let load = move |ids: Vec<i64>| {
        let values = Vec::from_iter(ids.into_iter().map(|id| (id, counter.fetch_add(1, Relaxed))));
        async { Ok::<_, std::io::Error>(values) }
    };
    (wall.cache("titles").ttl(HOUR).build_with(Batched(load)).unwrap(), loaded)
}

async fn changed_keys_are_refreshed_and_a_cold_pool_is_warmed(brand: Brand) {
    let site = Site::start(brand).await;
    let ((titles, loaded), rule) =
        (counting(&site.wall), Rule::table("articles").refresh("titles", ["id"]));
    let follower = Follower::new(&site.wall, &site.server.url()).rule(rule.clone());
    let following = site.begin(follower.loading_cache(&titles)).await;
    let since = following.status().position.unwrap();
    assert_eq!(*titles.load(&2).await.unwrap().unwrap(), 0);

    site.write(&following, "UPDATE articles SET title = 'Gale' WHERE id = 2").await;
    patiently("the key is loaded", titles.refreshed()).await;
    assert_eq!((titles.peek(&2, |load| *load), loaded.load(Relaxed)), (Some(1), 2));
    site.server.run("INSERT INTO articles VALUES (4, 1, 'New'); UPDATE authors SET name = 'Cy'");

    let cold = Seawall::local();
    let (titles, _) = counting(&cold);
    let warmer = Follower::new(&cold, &site.server.url()).rule(rule).loading_cache(&titles);
    assert_eq!(warmer.warm_since(&since).await, Ok(2));
    assert_eq!(
        [1, 2, 3, 4].map(|id| titles.peek(&id, |_| ()).is_some()),
        [false, true, false, true]
    );
    assert!(matches!(warmer.warm_since("yesterday").await, Err(FollowError::Config(_))));
}

async fn a_huge_transaction_is_applied_as_it_is_read(brand: Brand) {
    let site = Site::start(brand).await;
    let following = site.follow([Site::rule()]).await;
    let last = 39_999 + 10;
    site.missing().await;
    is_cached(&site.articles, &last, []).await;
    let digits =
        "(SELECT 0 AS d UNION SELECT 1 UNION SELECT 2 UNION SELECT 3 UNION SELECT 4 UNION SELECT 5
        UNION SELECT 6 UNION SELECT 7 UNION SELECT 8 UNION SELECT 9)";
    let insert = format!(
        "INSERT INTO articles SELECT 10 + a.d + 10 * b.d + 100 * c.d + 1000 * e.d + 10000 * f.d, 3, 'x'
        FROM {digits} a, {digits} b, {digits} c, {digits} e, {digits} f WHERE f.d < 4"
    );
    site.write(&following, &insert).await;
    assert_eq!(
        (site.missing().await, is_cached(&site.articles, &last, []).await),
        ("author:3".into(), false)
    );
    assert_eq!((following.status().rows, following.status().broad), (40_000, 1));
}

async fn cascades_that_are_not_logged_are_inferred(brand: Brand) {
    let site = Site::start(brand).await;
    site.server.run(
        "ALTER TABLE articles ADD FOREIGN KEY (author_id) REFERENCES authors (id) ON DELETE CASCADE ON UPDATE CASCADE;
        CREATE TABLE comments (id INT PRIMARY KEY, article INT, body TEXT,
            FOREIGN KEY (article) REFERENCES articles (id) ON DELETE CASCADE);
        INSERT INTO comments VALUES (1, 1, 'Good'), (2, 3, 'Bad')",
    );
    // A user with no more than it must have.
    site.server.run(
        "CREATE USER seawall IDENTIFIED BY 'secret'; GRANT REFERENCES ON news.* TO seawall;
        GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO seawall",
    );
    let follower =
        Follower::new(&connect(&site.redis.url()).await, &site.server.url_for("seawall:secret"));
    let following = site.begin(follower.rule(Site::rule())).await;
    let (db, comments) =
        (AnyDb::new(&site.wall, &site.server).await, "SELECT body FROM comments ORDER BY id");
    site.missing().await;
    db.texts(comments).await;
    let articles = "article:1 article:2 article:3 article:4";
    for (sql, missing, left) in [
        ("UPDATE authors SET name = 'Anne' WHERE id = 1", String::new(), "Good Bad"),
        (
            "UPDATE authors SET id = 3 WHERE id = 2",
            format!("{articles} author:2 author:3"),
            "Good Bad",
        ),
        ("DELETE FROM authors WHERE id = 1", format!("{articles} author:1"), "Bad"),
    ] {
        site.write(&following, sql).await;
        assert_eq!((site.missing().await, &*db.texts(comments).await), (missing, left), "{sql}");
    }
    assert_eq!(db.loads(), 2);
}

async fn partitions_and_large_values_are_followed(brand: Brand) {
    let site = Site::start(brand).await;
    site.server.run(
        "CREATE TABLE \"Posts\" (id int PRIMARY KEY, slug text, hits int) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF \"Posts\" FOR VALUES FROM (0) TO (3);
        ALTER TABLE low REPLICA IDENTITY FULL, ALTER slug SET STORAGE EXTERNAL;
        INSERT INTO low VALUES (1, repeat('x', 5000), 0)",
    );
    let following = site
        .follow([Rule::table("posts").invalidate("articles", ["id"]).invalidate("slugs", ["slug"])])
        .await;
    let (slugs, slug) = (site.wall.cache::<String, ()>("slugs").build().unwrap(), "x".repeat(5000));
    let (db, hits) = (
        AnyDb::new(&site.wall, &site.server).await,
        "SELECT hits::text FROM \"Posts\" ORDER BY id",
    );
    site.missing().await;
    assert_eq!((is_cached(&slugs, &slug, []).await, db.texts(hits).await), (false, "0".into()));
    site.write(&following, "UPDATE \"Posts\" SET hits = 1").await;
    assert_eq!((site.missing().await, db.texts(hits).await), ("article:1".into(), "1".into()));
    assert_eq!((is_cached(&slugs, &slug, []).await, following.status().broad), (false, 1));

    // The new partition lacks the replica identity, so its old slugs are not known.
    let more = "CREATE TABLE high PARTITION OF \"Posts\" FOR VALUES FROM (3) TO (9); INSERT INTO high VALUES (4, 'y', 2)";
    site.write(&following, more).await;
    assert_eq!(db.texts(hits).await, "1 2");
    site.missing().await;
    is_cached(&slugs, &"y".into(), []).await;
    site.write(&following, "UPDATE high SET slug = 'z'").await;
    assert_eq!(
        (site.missing().await, is_cached(&slugs, &"y".into(), []).await),
        ("article:4".into(), false)
    );
    assert!(following.status().last_broad.unwrap().contains("the log lacks a value"));
}

async fn plain_keys_are_deleted_from_memcached_and_stay_text(brand: Brand) {
    let (server, memcached) = (Database::start(brand), Memcached::start());
    server.run("CREATE TABLE users (name text PRIMARY KEY)");
    let follower = Follower::new(&connect(&memcached.url()).await, &server.url());
    let following =
        follower.rule(Rule::table("users").delete("user:{name}")).start().await.unwrap();
    patiently("it catches up", following.caught_up()).await.unwrap();
    for key in ["user:ann", "user:bo"] {
        memcached.command(format!("set {key} 0 0 1\r\nx"));
    }
    server.run("INSERT INTO users VALUES ('ann'), (E'x\\r\\ndelete user:bo'), (repeat('y', 300))");
    patiently("it catches up", following.caught_up()).await.unwrap();
    assert_eq!(
        ["mg user:ann", "mg user:bo"].map(|get| memcached.command(get).trim().to_owned()),
        ["EN", "HD"]
    );
}

async fn an_invalidation_is_repeated_after_a_replicas_lag(brand: Brand) {
    let site = Site::start(brand).await;
    let following = site
        .begin(site.follower().await.rule(Site::rule()).replica_lag(Duration::from_secs(3)))
        .await;
    site.missing().await;
    site.server.run("DELETE FROM articles WHERE id = 1");
    eventually("it is invalidated once", async || !is_cached(&site.articles, &1, []).await).await;
    site.catch_up(&following).await;
    assert_eq!(site.missing().await, "article:1 author:1");
}

async fn only_a_narrow_rule_spares_the_queries_that_name_other_tags(brand: Brand) {
    let site = Site::start(brand).await;
    let db = crate::support::wrap::<sqlx::Postgres>(&site.wall, &site.server.url()).await;
    let title = async || {
        let query = db.query_scalar::<String>("SELECT title FROM articles WHERE id = 3");
        query.tags(["article:3"]).fetch_one().await.unwrap()
    };
    for (rule, loads) in [(Site::rule(), 1), (Site::rule().narrow(), 0)] {
        let following = site.follow([rule]).await;
        title().await;
        let before = db.stats().loads;
        site.write(&following, "UPDATE articles SET title = title || 'x' WHERE id = 1").await;
        title().await;
        assert_eq!(db.stats().loads - before, loads);
        following.stop().await;
    }
}
