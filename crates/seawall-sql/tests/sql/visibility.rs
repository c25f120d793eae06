//! A commit that is in the log while readers still see the old row. A primary that waits for a
//! standby, of which there is none, holds it there.

use seawall_testbed::{Brand, Database};

use crate::support::{AnyDb, Site, eventually, on_servers};

on_servers! {
    [MariaDb, MySql, Postgres]: a_row_that_is_cached_before_its_commit_is_visible_is_invalidated_again;
}

async fn a_row_that_is_cached_before_its_commit_is_visible_is_invalidated_again(brand: Brand) {
    let site = Site::on(Database::start(brand)).await;
    let following = site.follow([Site::rule()]).await;
    let (db, title) =
        (AnyDb::new(&site.wall, &site.server).await, "SELECT title FROM articles WHERE id = 1");
    let (hold, release) = match brand {
        Brand::Postgres => (
            "ALTER SYSTEM SET synchronous_standby_names = 'absent'; SELECT pg_reload_conf(); SELECT pg_sleep(0.5)",
            "ALTER SYSTEM RESET synchronous_standby_names; SELECT pg_reload_conf()",
        ),
        Brand::MariaDb => (
            "SET GLOBAL rpl_semi_sync_master_wait_point = AFTER_SYNC, GLOBAL rpl_semi_sync_master_timeout = 600000,
                GLOBAL rpl_semi_sync_master_enabled = ON",
            "SET GLOBAL rpl_semi_sync_master_enabled = OFF",
        ),
        Brand::MySql => (
            "INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so';
            SET GLOBAL rpl_semi_sync_source_timeout = 600000, GLOBAL rpl_semi_sync_source_enabled = ON",
            "SET GLOBAL rpl_semi_sync_source_enabled = OFF",
        ),
    };
    site.server.run(hold);
    site.catch_up(&following).await;
    let settled = following.status().position;
    assert_eq!(db.texts(title).await, "Storm");
    site.missing().await;

    let write = sqlx::raw_sql("UPDATE articles SET title = 'Gale' WHERE id = 1");
    let writer = match &db {
        AnyDb::MySql(db) => tokio::spawn({
            let pool = db.pool().clone();
            async move { write.execute(&pool).await.map(drop) }
        }),
        AnyDb::Postgres(db) => tokio::spawn({
            let pool = db.pool().clone();
            async move { write.execute(&pool).await.map(drop) }
        }),
    };
    let reloaded = async || db.texts(title).await == "Storm" && db.loads() == 2;
    eventually("the old row is cached after the invalidation", reloaded).await;
    eventually("the key is too", async || site.missing().await.contains("article:1")).await;
    assert!(!writer.is_finished());

    // A follower that dies now must leave the commit to the next.
    tokio::time::sleep(std::time::Duration::from_millis(1500)).await;
    let xid =
        |position: Option<String>| position.unwrap().rsplit([':', '-']).next().map(String::from);
    assert_eq!(xid(following.status().position), xid(settled));
    assert_eq!(db.texts(title).await, "Storm");
    site.missing().await;

    site.server.run(release);
    writer.await.unwrap().unwrap();
    site.catch_up(&following).await;
    assert_eq!(
        (db.texts(title).await, site.missing().await),
        ("Gale".into(), "article:1 author:1".into())
    );
}
