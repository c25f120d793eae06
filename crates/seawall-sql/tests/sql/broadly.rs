//! What the log does not spell out invalidates broadly, and says so.

use seawall_sql::{Follower, Following, Rule, State};
use seawall_testbed::Brand;

use crate::support::{AnyDb, Site, connect, on_servers};

on_servers! {
    [MariaDb, MySql, Postgres]: truncation_and_changes_of_schema_invalidate_broadly;
    [MariaDb]: a_cascade_counts_though_its_key_is_gone_or_its_parent_is_versioned;
    [Postgres]: a_table_that_leaves_the_publication_is_a_lasting_fault, bytes_that_are_no_text_do_not_stop_it;
    [MariaDb, MySql]: rows_that_are_logged_in_other_ways_invalidate_broadly;
}

async fn expect(site: &Site, following: &Following, sql: &str, missing: &str, cause: &str) {
    site.missing().await;
    let before = following.status().broad;
    site.write(following, sql).await;
    let status = following.status();
    assert_eq!(site.missing().await, missing, "{sql}: {status:?}");
    assert_eq!(status.broad > before, !cause.is_empty(), "{sql}: {status:?}");
    assert!(status.last_broad.as_ref().unwrap().contains(cause), "{sql}: {status:?}");
}

async fn truncation_and_changes_of_schema_invalidate_broadly(brand: Brand) {
    let site = Site::start(brand).await;
    site.server.run("CREATE VIEW words AS SELECT title AS word FROM articles");
    let following = site.follow([Site::rule()]).await;
    let (db, words) =
        (AnyDb::new(&site.wall, &site.server).await, "SELECT word FROM words ORDER BY 1");
    let cause = |verb| if brand == Brand::Postgres { "schema has changed" } else { verb };
    assert_eq!(db.texts(words).await, "Calm Flood Storm");

    let view = "CREATE OR REPLACE VIEW words AS SELECT name AS word FROM authors";
    expect(&site, &following, view, "", cause("CREATE")).await;
    assert_eq!(db.texts(words).await, "Ann Bo");
    expect(&site, &following, "DELETE FROM authors WHERE id = 1", "", "").await;
    assert_eq!(db.texts(words).await, "Bo");

    let first = if brand == Brand::Postgres { "" } else { "FIRST" };
    expect(
        &site,
        &following,
        &format!("ALTER TABLE articles ADD hits INT {first}"),
        "all",
        cause("ALTER"),
    )
    .await;
    expect(
        &site,
        &following,
        "UPDATE articles SET hits = 1 WHERE id = 3",
        "article:3 author:2",
        "",
    )
    .await;

    expect(
        &site,
        &following,
        "ALTER TABLE articles RENAME COLUMN author_id TO writer",
        "all",
        cause("ALTER"),
    )
    .await;
    let lacking = "article:3 author:1 author:2 author:3";
    expect(
        &site,
        &following,
        "UPDATE articles SET hits = 2 WHERE id = 3",
        lacking,
        "lacks a value",
    )
    .await;

    site.missing().await;
    site.write(&following, "TRUNCATE articles; TRUNCATE authors").await;
    assert_eq!((site.missing().await, db.texts(words).await), ("all".into(), "".into()));
}

async fn rows_that_are_logged_in_other_ways_invalidate_broadly(brand: Brand) {
    let site = Site::start(brand).await;
    site.server.run("CREATE DATABASE other; CREATE TABLE other.articles LIKE articles; ALTER TABLE articles ADD body TEXT");
    let following = site.follow([Site::rule()]).await;
    let update = "UPDATE articles SET title = concat(title, 'x') WHERE id = 1";
    let (by_text, tags) =
        ("SET binlog_format = STATEMENT;", "article:1 author:1 author:2 author:3");
    for (sql, missing, cause) in [
        (format!("{by_text} {update}"), "all", "(UPDATE), and not its rows"),
        (
            format!("{by_text} USE other; {}", update.replace("articles", "news.articles")),
            "all",
            "UPDATE",
        ),
        ("USE other; INSERT INTO articles VALUES (1, 1, 'x'); DROP TABLE articles".into(), "", ""),
        (format!("SET binlog_row_image = MINIMAL; {update}"), tags, "lacks a value"),
        (
            format!("XA START 'a'; {update}; XA END 'a'; XA PREPARE 'a'; XA COMMIT 'a'"),
            "all",
            "(XA)",
        ),
        (
            format!("BEGIN; SAVEPOINT s; {update}; COMMIT; ANALYZE TABLE articles; FLUSH LOGS"),
            "article:1 author:1",
            "",
        ),
        (update.into(), "article:1 author:1", ""),
        (
            "CREATE TABLE copy LIKE articles; ALTER TABLE copy COMMENT 'of articles'".into(),
            "",
            "no rule",
        ),
    ] {
        expect(&site, &following, &sql, missing, cause).await;
    }
    let large = "UPDATE articles SET body = repeat('x', 9000) WHERE id = 1";
    if brand == Brand::MySql {
        let compressed = format!("SET binlog_transaction_compression = ON; {large}");
        expect(&site, &following, &compressed, "article:1 author:1", "").await;
        let tagged = format!("SET gtid_next = 'AUTOMATIC:night'; {update}");
        expect(&site, &following, &tagged, "article:1 author:1", "").await;
        following.stop().await;
        site.server.run(&tagged);
        let again = site.follow([Site::rule()]).await;
        return assert_eq!(
            (site.missing().await, again.status().broad),
            ("article:1 author:1".into(), 0)
        );
    }
    site.server.run("SET GLOBAL log_bin_compress = ON");
    expect(&site, &following, large, "all", "compressed").await;
    let long = format!("ALTER TABLE authors COMMENT '{}'", "x".repeat(500));
    expect(&site, &following, &long, "all", "type 165").await;
}

async fn a_cascade_counts_though_its_key_is_gone_or_its_parent_is_versioned(brand: Brand) {
    let site = Site::start(brand).await;
    site.server.run(
        "CREATE TABLE desks (id INT PRIMARY KEY) WITH SYSTEM VERSIONING; INSERT INTO desks VALUES (1), (2);
        ALTER TABLE authors ADD CONSTRAINT desk FOREIGN KEY (id) REFERENCES desks (id) ON DELETE CASCADE;
        ALTER TABLE articles ADD FOREIGN KEY (author_id) REFERENCES authors (id) ON DELETE CASCADE",
    );
    let following = site.follow([Site::rule()]).await;
    expect(&site, &following, "DELETE FROM desks WHERE id = 1", "all", "a foreign key").await;
    following.stop().await;
    site.server.run("DELETE FROM desks; ALTER TABLE authors DROP FOREIGN KEY desk");
    let _again = site.follow([Site::rule()]).await;
    assert_eq!(site.missing().await, "all");
}

async fn a_table_that_leaves_the_publication_is_a_lasting_fault(brand: Brand) {
    let site = Site::start(brand).await;
    site.server.run("CREATE PUBLICATION few FOR TABLE articles, authors");
    let follower =
        site.follower().await.rule(Site::rule()).rule(Rule::table("authors").tag("author:{id}"));
    let following = site.begin(follower.publication("few")).await;
    site.write(
        &following,
        "ALTER TABLE authors RENAME TO old; CREATE TABLE authors (id int PRIMARY KEY)",
    )
    .await;
    site.server.restart();
    site.catch_up(&following).await;
    expect(&site, &following, "DELETE FROM articles WHERE id = 3", "article:3 author:2", "").await;
    let status = following.status();
    let fix = "ALTER PUBLICATION few ADD TABLE public.authors;";
    assert!(status.state == State::Following && status.fault.unwrap().to_string().contains(fix));
    site.write(&following, fix).await;
    assert_eq!(following.status().fault, None);
}

async fn bytes_that_are_no_text_do_not_stop_it(brand: Brand) {
    let site = Site::start(brand).await;
    site.server.run("CREATE DATABASE raw ENCODING SQL_ASCII TEMPLATE template0");
    site.server.run("\\c raw\nCREATE TABLE articles (id int PRIMARY KEY, title text); CREATE PUBLICATION seawall FOR ALL TABLES");
    let follower = Follower::new(
        &connect(&site.redis.url()).await,
        &site.server.url().replace("/news", "/raw"),
    );
    let following =
        site.begin(follower.rule(Rule::table("articles").invalidate("articles", ["id"]))).await;
    expect(
        &site,
        &following,
        "\\c raw\nINSERT INTO articles VALUES (1, E'caf\\351')",
        "article:1",
        "",
    )
    .await;
}
