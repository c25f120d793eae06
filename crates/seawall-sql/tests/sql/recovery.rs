//! Positions, restarts and failovers.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::time::Duration;

use seawall::Seawall;
use seawall_sql::{FollowError, Follower, Following, Rule, State};
use seawall_testbed::{Brand, Database};
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};

use crate::support::{Site, connect, eventually, on_servers};

on_servers! {
    [MariaDb]: a_restart_that_undoes_a_setting_loses_no_invalidation, a_row_over_the_packet_limit_is_followed;
    [Postgres]: changes_that_the_publication_left_out_are_made_up_for;
    [MariaDb, MySql, Postgres]:
        a_follower_goes_on_from_its_position_unless_that_is_lost,
        the_database_and_redis_can_each_go_away,
        two_followers_do_no_harm;
    [MariaDb, MySql]: gtids_are_followed_across_a_failover, a_log_that_was_reset_is_not_trusted;
    [Postgres]: plain_keys_that_a_snapshot_brings_back_go_again, a_position_that_is_refused_is_a_fault;
}

const ONE: &str = "UPDATE articles SET title = concat(title, 'x') WHERE id = 1";

async fn free_slot(site: &Site) {
    let is_free =
        async || site.server.run("SELECT * FROM pg_replication_slots WHERE active").is_empty();
    if site.server.brand() == Brand::Postgres {
        eventually("the slot is free", is_free).await;
    }
}

/// Kills the follower, types `sql`, and starts another.
async fn restart(
    site: &Site,
    following: Following,
    sql: &str,
) -> (Following, String, Option<String>) {
    site.missing().await;
    drop(following);
    free_slot(site).await;
    site.server.run(sql);
    let following = site.follow([Site::rule()]).await;
    let cause = following.status().last_broad;
    (following, site.missing().await, cause)
}

async fn a_follower_goes_on_from_its_position_unless_that_is_lost(brand: Brand) {
    let site = Site::start(brand).await;
    let following = site.follow([Site::rule()]).await;
    let key = format!("seawall:!follow:{}/news:a40da1b00ede2a16", site.server.address());
    let saved: Vec<u8> = site.redis.query(&["GET", &key]);
    let start = String::from_utf8_lossy(&saved[8..]).into_owned();
    assert!(start.starts_with(r#"{"format":1,"server":""#), "{start}");

    let (following, missing, cause) = restart(&site, following, ONE).await;
    assert_eq!((&*missing, cause), ("article:1 author:1", None));

    let (following, missing, cause) =
        restart(&site, following, "ALTER TABLE articles ADD x INT").await;
    assert_eq!(missing, "all", "{cause:?}");

    let lose = match brand {
        Brand::Postgres => format!("{ONE}; SELECT pg_drop_replication_slot('seawall_news')"),
        // MariaDB keeps a file until its engine has let go of it.
        _ => format!(
            "{ONE}; FLUSH LOGS; DO SLEEP(2); FLUSH LOGS; PURGE BINARY LOGS BEFORE '2037-01-01'"
        ),
    };
    let (following, missing, cause) = restart(&site, following, &lose).await;
    assert_eq!(missing, "all");
    assert!(
        cause.as_ref().is_some_and(|cause| ["slot was lost", "cannot send", "not in its log"]
            .iter()
            .any(|words| cause.contains(words))),
        "{cause:?}"
    );

    let following = if brand == Brand::Postgres {
        let again =
            format!("DROP PUBLICATION seawall; {ONE}; CREATE PUBLICATION seawall FOR ALL TABLES");
        let (following, missing, _) = restart(&site, following, &again).await;
        assert_eq!(missing, "all");
        following
    } else {
        following
    };
    site.write(&following, ONE).await;
    assert_eq!(site.missing().await, "article:1 author:1");

    // Nothing was applied for a new rule.
    following.stop().await;
    free_slot(&site).await;
    let _other = site.follow([Site::rule().tag("all")]).await;
    assert_eq!(site.missing().await, "all");
}

async fn the_database_and_redis_can_each_go_away(brand: Brand) {
    let site = Site::start(brand).await;
    let own = Seawall::builder()
        .deadline(Duration::from_millis(500))
        .connect(&site.redis.url())
        .await
        .unwrap();
    let follower = Follower::new(&own, &site.server.url()).rule(Site::rule().delete("page:{id}"));
    let following = site.begin(follower.clone()).await;
    site.missing().await;

    site.server.kill();
    eventually("it notices", async || following.status().state == State::Reconnecting).await;
    eventually("it lags", async || following.status().lag > Duration::from_secs(1)).await;
    assert!(following.status().fault.is_some());
    site.server.restart();
    site.write(&following, ONE).await;
    let status = following.status();
    assert_eq!(
        (site.missing().await, status.broad),
        ("article:1 author:1".into(), 1),
        "{status:?}"
    );
    assert!(status.state == State::Following && status.lag < Duration::from_secs(1), "{status:?}");

    // Redis takes writes of the position, and refuses the deletes.
    site.redis.run(&["SET", "page:1", "old"]);
    site.redis.run(&["ACL", "SETUSER", "default", "-del"]);
    site.server.run(ONE);
    eventually("it lags", async || following.status().lag > Duration::from_secs(2)).await;
    drop((following, follower, own));
    site.redis.run(&["ACL", "SETUSER", "default", "+del"]);
    free_slot(&site).await;
    let following = site.follow([Site::rule().delete("page:{id}")]).await;
    assert_eq!((site.missing().await, following.status().broad), ("article:1 author:1".into(), 0));
    assert!(!site.redis.query::<bool>(&["EXISTS", "page:1"]));
}

async fn two_followers_do_no_harm(brand: Brand) {
    let site = Site::start(brand).await;
    let (first, second) = (site.follow([Site::rule()]).await, site.follow([Site::rule()]).await);
    assert_eq!(second.status().state == State::Standby, brand == Brand::Postgres);
    site.missing().await;
    site.write(&second, ONE).await;
    site.catch_up(&first).await;
    assert_eq!(site.missing().await, "article:1 author:1");
    drop(first);
    site.write(&second, "DELETE FROM articles WHERE id = 3").await;
    assert_eq!(site.missing().await, "article:3 author:2");
    assert_eq!((second.status().state, second.status().broad), (State::Following, 0));
}

/// Leads to whichever port is stored.
async fn virtual_address(port: u16) -> (String, Arc<AtomicU16>) {
    let (listener, port) =
        (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::new(AtomicU16::new(port)));
    let (address, target) = (listener.local_addr().unwrap().to_string(), port.clone());
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            if let Ok(mut server) = TcpStream::connect(("127.0.0.1", target.load(Relaxed))).await {
                tokio::spawn(async move { copy_bidirectional(&mut client, &mut server).await });
            }
        }
    });
    (address, port)
}

async fn gtids_are_followed_across_a_failover(brand: Brand) {
    let site = Site::start(brand).await;
    let replica = Database::builder(brand).set("log-slave-updates=ON").start();
    // So that the two servers' files and offsets differ.
    replica.run("FLUSH LOGS; FLUSH LOGS");
    let port = site.server.port();
    replica.run(&match brand {
        Brand::MariaDb => format!("CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = {port}, MASTER_USER = 'root', MASTER_USE_GTID = slave_pos"),
        _ => format!("CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {port}, SOURCE_USER = 'root', SOURCE_AUTO_POSITION = 1, SOURCE_SSL = 1"),
    });
    replica.run("START REPLICA");
    let (address, primary) = virtual_address(port).await;
    let url = site.server.url().replace(&site.server.address(), &address);
    let follower = Follower::new(&connect(&site.redis.url()).await, &url).rule(Site::rule());
    let following = site.begin(follower.clone()).await;
    site.write(&following, ONE).await;
    site.missing().await;
    let has_copied = async || {
        replica
            .try_run("SELECT title FROM articles WHERE id = 1")
            .is_ok_and(|title| title == "Stormx")
    };
    eventually("the replica has it", has_copied).await;

    site.catch_up(&following).await;
    site.server.kill();
    replica.run("STOP REPLICA; DELETE FROM articles WHERE id = 3");
    primary.store(replica.port(), Relaxed);
    site.catch_up(&following).await;
    // Readers may have seen commits that were lost.
    assert_eq!(
        (site.missing().await, following.status().broad),
        ("all".into(), 2),
        "{following:?}"
    );
    replica.run("DELETE FROM articles WHERE id = 2");
    site.catch_up(&following).await;
    assert_eq!(site.missing().await, "article:2 author:1");

    // The old primary comes back without the delete.
    following.stop().await;
    site.server.restart();
    primary.store(port, Relaxed);
    let following = site.begin(follower).await;
    assert_eq!(site.missing().await, "all");
    assert!(following.status().last_broad.unwrap().contains("lacks transactions"));
}

async fn a_log_that_was_reset_is_not_trusted(brand: Brand) {
    let site = Site::start(brand).await;
    let following = site.follow([Site::rule()]).await;
    let rotated = format!("FLUSH LOGS; FLUSH LOGS; {ONE}");
    let (following, missing, cause) = restart(&site, following, &rotated).await;
    assert_eq!((&*missing, cause), ("article:1 author:1", None));

    let reset = if brand == Brand::MySql { "RESET BINARY LOGS AND GTIDS" } else { "RESET MASTER" };
    let others = "UPDATE authors SET name = concat(name, 'x');".repeat(12);
    let (following, missing, cause) =
        restart(&site, following, &format!("{ONE}; {reset}; {others}")).await;
    assert!(
        missing == "all" && cause.as_ref().unwrap().contains("has been reset"),
        "{missing} {cause:?}"
    );

    if brand == Brand::MySql {
        site.write(
            &following,
            "SET GLOBAL gtid_purged = '+3e11fa47-71ca-11e1-9e33-c80aa9429562:1-5'",
        )
        .await;
        assert_eq!(site.missing().await, "all");
    }
}

async fn plain_keys_that_a_snapshot_brings_back_go_again(brand: Brand) {
    let site = Site::start(brand).await;
    let following = site.follow([Rule::table("articles").delete("page:{id}")]).await;
    site.redis.run(&["MSET", "page:1", "old", "other", "kept"]);
    site.redis.run(&["SAVE"]);
    site.write(&following, ONE).await;
    site.redis.restart();
    eventually("the key goes again", async || !site.redis.query::<bool>(&["EXISTS", "page:1"]))
        .await;
    assert!(site.redis.query::<bool>(&["EXISTS", "other"]));
}

async fn a_position_that_is_refused_is_a_fault(brand: Brand) {
    let site = Site::start(brand).await;
    let following = site.follow([Site::rule()]).await;
    site.redis.run(&["CONFIG", "SET", "maxmemory", "1"]);
    site.server.run(ONE);
    eventually("it says so", async || {
        matches!(following.status().fault, Some(FollowError::Unsaved(_)))
    })
    .await;
    let end = site.server.run("SELECT pg_current_wal_flush_lsn()");
    let is_released = format!("SELECT confirmed_flush_lsn >= '{end}' FROM pg_replication_slots");
    eventually("the log is let go", async || site.server.run(&is_released) == "t").await;
    site.redis.run(&["CONFIG", "SET", "maxmemory", "0"]);
    eventually("it recovers", async || following.status().fault.is_none()).await;
}

async fn a_restart_that_undoes_a_setting_loses_no_invalidation(brand: Brand) {
    let site = Site::on(Database::builder(brand).set("binlog-row-metadata=NO_LOG").start()).await;
    site.server.run("SET GLOBAL binlog_row_metadata = FULL");
    let following = site.follow([Site::rule()]).await;
    site.server.restart();
    eventually("it says so", async || {
        format!("{:?}", following.status().fault).contains("metadata")
    })
    .await;

    site.missing().await;
    site.server.run(ONE);
    eventually("the row goes", async || site.articles.peek(&1, |()| ()).is_none()).await;
    site.server.run("SET GLOBAL binlog_row_metadata = FULL");
    eventually("all is well", async || following.status().fault.is_none()).await;
}

async fn a_row_over_the_packet_limit_is_followed(brand: Brand) {
    let site = Site::on(Database::builder(brand).set("max-allowed-packet=1M").start()).await;
    site.server.run("CREATE TABLE files (id INT PRIMARY KEY, body LONGTEXT)");
    let following = site.follow([Site::rule()]).await;
    site.missing().await;
    site.server.run("INSERT INTO files VALUES (1, repeat('x', 900000)); UPDATE files SET id = 2");
    site.write(&following, ONE).await;
    assert_eq!(site.missing().await, "article:1 author:1");
}

async fn changes_that_the_publication_left_out_are_made_up_for(brand: Brand) {
    let site = Site::start(brand).await;
    let following = site.follow([Site::rule()]).await;
    site.server.run("ALTER PUBLICATION seawall SET (publish = 'insert')");
    eventually("it says so", async || following.status().fault.is_some()).await;
    site.missing().await;
    site.server.run(ONE);
    site.server.run("ALTER PUBLICATION seawall SET (publish = 'insert, update, delete, truncate')");
    eventually("the row goes", async || site.articles.peek(&1, |()| ()).is_none()).await;
}
