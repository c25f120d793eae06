//! Keys that are built from the log equal those that an application makes of what it selects.

use std::fmt::Debug;

use chrono::NaiveDate;
use seawall::{Key, Seawall};
use seawall_sql::{Follower, Following, Rule};
use seawall_testbed::Brand;
use serde::Serialize;
use sqlx::{AssertSqlSafe, Decode, MySql, MySqlPool, PgPool, Postgres, Type};
use uuid::Uuid;

use crate::support::{HOUR, Site, is_cached, on_servers};

on_servers! {
    [MariaDb, MySql]: every_supported_mysql_type_gives_the_applications_key;
    [Postgres]: every_supported_postgres_type_gives_the_applications_key, compound_and_routed_keys_match;
}

const UUIDS: [&str; 2] =
    ["'123e4567-e89b-12d3-a456-426655440000'", "'0a1b2c3d-0000-4000-8000-00000000ff00'"];

/// Each column's type, and its value in each of two rows.
type Columns<'c> = [(&'c str, [&'c str; 2])];

/// Makes `things` with columns `c0`, `c1` and so on, each with a rule and a cache of that name, and
/// with `others` before each.
async fn follow_things(site: &Site, columns: &Columns<'_>, others: &Columns<'_>) -> Following {
    let (mut definitions, mut rows) = (Vec::new(), [vec!["1"], vec!["2"]]);
    let mut rule = Rule::table("things").exact_spelling();
    for nth in 0..columns.len().max(others.len()) {
        for (name, list) in [(format!("o{nth}"), others), (format!("c{nth}"), columns)] {
            let Some((kind, values)) = list.get(nth) else { continue };
            definitions.push(format!("{name} {kind}"));
            rows.iter_mut().zip(values).for_each(|(row, value)| row.push(value));
            if name.starts_with('c') {
                rule = rule.invalidate(&name, [&name]);
            }
        }
    }
    site.server.run(&format!(
        "CREATE TABLE things (id INT PRIMARY KEY, {}, n INT DEFAULT 0)",
        definitions.join(", ")
    ));
    for row in rows {
        site.server.run(&format!("INSERT INTO things VALUES ({}, 0)", row.join(", ")));
    }
    if site.server.brand() == Brand::Postgres {
        site.server.run("ALTER TABLE things REPLICA IDENTITY FULL");
    }
    site.follow([rule]).await
}

/// A change to the first row must invalidate its key and spare the second's, and the other way round.
async fn check<K: Key + Serialize + Debug>(
    site: &Site,
    following: &Following,
    nth: usize,
    keys: Vec<K>,
) {
    let cache = site.wall.cache::<K, ()>(format!("c{nth}")).ttl(HOUR).build().unwrap();
    for key in &keys {
        is_cached(&cache, key, []).await;
    }
    for id in [1, 2] {
        site.write(following, &format!("UPDATE things SET n = n + 1 WHERE id = {id}")).await;
        let kept = [is_cached(&cache, &keys[0], []).await, is_cached(&cache, &keys[1], []).await];
        assert_eq!(kept, [id != 1, id != 2], "c{nth} {keys:?} {following:?}");
    }
}

macro_rules! select {
    ($name:ident, $DB:ty, $Pool:ty) => {
        async fn $name<K: for<'r> Decode<'r, $DB> + Type<$DB> + Send + Unpin>(
            pool: &$Pool,
            nth: usize,
            cast: &str,
        ) -> Vec<K> {
            let sql = format!("SELECT c{nth}{cast} FROM things ORDER BY id");
            sqlx::query_scalar(AssertSqlSafe(sql)).fetch_all(pool).await.unwrap()
        }
    };
}

select!(from_mysql, MySql, MySqlPool);
select!(from_postgres, Postgres, PgPool);

async fn refuses(site: &Site, rule: Rule, words: &str) {
    let refusal = site.follower().await.rule(rule).start().await.unwrap_err().to_string();
    assert!(refusal.contains(words), "{refusal}");
}

async fn every_supported_mysql_type_gives_the_applications_key(brand: Brand) {
    let site = Site::start(brand).await;
    let long = format!("'{}'", "é".repeat(200));
    let mut columns = vec![
        ("TINYINT", ["-128", "127"]),
        ("SMALLINT", ["-32768", "300"]),
        ("MEDIUMINT", ["-5", "8388607"]),
        ("INT", ["-1", "0"]),
        ("BIGINT", ["-9223372036854775808", "NULL"]),
        ("TINYINT UNSIGNED", ["255", "1"]),
        ("MEDIUMINT UNSIGNED", ["16777211", "5"]),
        ("BIGINT UNSIGNED", ["18446744073709551615", "0"]),
        ("VARCHAR(20)", ["'a:b 🌊 '", "'42'"]),
        ("VARCHAR(300)", [&long, "''"]),
        ("CHAR(5)", ["'ab '", "NULL"]),
        ("CHAR(200)", [&long, "'x'"]),
        ("VARCHAR(9) CHARACTER SET latin1", ["'é€'", "'true'"]),
        ("MEDIUMTEXT", ["'text'", "'Text'"]),
        ("ENUM('a', 'it''s', 'é') CHARACTER SET latin1", ["'é'", "'it''s'"]),
        ("ENUM('top', 'größe')", ["'größe'", "'top'"]),
        ("DATE", ["'2027-01-02'", "'1000-12-31'"]),
    ];
    columns.extend((brand == Brand::MariaDb).then_some(("UUID", UUIDS)));
    let others = [
        ("TIME(2)", ["'-01:02:03.45'", "NULL"]),
        ("DATETIME(6)", ["NOW(6)", "NOW()"]),
        ("TIMESTAMP(3) NULL", ["NOW(3)", "NULL"]),
        ("DECIMAL(30, 11)", ["-1.5", "2"]),
        ("DOUBLE", ["1.5", "0"]),
        ("BIT(11)", ["5", "0"]),
        ("SET('a', 'b')", ["'a,b'", "''"]),
        ("JSON", ["'{\"a\": [1]}'", "NULL"]),
        ("BINARY(4)", ["'a'", "''"]),
        ("LONGBLOB", ["'blob'", "''"]),
        ("POINT", ["POINT(1, 2)", "NULL"]),
        ("YEAR", ["2027", "NULL"]),
        ("BOOLEAN", ["true", "false"]),
        ("VARCHAR(5) CHARACTER SET utf16", ["'a'", "''"]),
    ];
    let following = follow_things(&site, &columns, &others).await;
    let pool = MySqlPool::connect(&site.server.url()).await.unwrap();
    for nth in 0..columns.len() {
        match nth {
            ..5 => {
                check::<Option<i64>>(&site, &following, nth, from_mysql(&pool, nth, "").await).await
            }
            5..8 => check::<u64>(&site, &following, nth, from_mysql(&pool, nth, "").await).await,
            8..16 => {
                check::<Option<String>>(&site, &following, nth, from_mysql(&pool, nth, "").await)
                    .await
            }
            16 => {
                check::<NaiveDate>(&site, &following, nth, from_mysql(&pool, nth, "").await).await
            }
            _ => {
                let keys = Vec::from_iter(
                    site.server
                        .run("SELECT c17 FROM things ORDER BY id")
                        .lines()
                        .flat_map(Uuid::parse_str),
                );
                check(&site, &following, nth, keys).await;
            }
        }
    }
    assert_eq!(following.status().broad, 1);
    refuses(&site, Rule::table("things").invalidate("a", ["c8"]), "`exact_spelling = true`").await;
    for nth in (0..others.len()).filter(|nth| !(*nth == 7 && brand == Brand::MariaDb)) {
        refuses(&site, Rule::table("things").tag(&format!("t:{{o{nth}}}")), "keys can be made of")
            .await;
    }
    refuses(
        &site,
        Rule::table("articles").invalidate("a", ["autor_id"]),
        "did you mean `author_id`?",
    )
    .await;
    refuses(&site, Rule::table("nothing").invalidate("a", ["id"]), "no such table").await;
}

async fn every_supported_postgres_type_gives_the_applications_key(brand: Brand) {
    let site = Site::start(brand).await;
    site.server.run(
        "CREATE TYPE mood AS ENUM ('calm', 'größe'); CREATE DOMAIN code AS bigint;
        ALTER DATABASE news SET DateStyle = 'German'",
    );
    let columns = [
        ("smallint", ["-32768", "1"]),
        ("integer", ["-1", "NULL"]),
        ("bigint", ["9223372036854775807", "0"]),
        ("code", ["7", "8"]),
        ("text", ["'a:b 🌊 '", "'42'"]),
        ("varchar(9)", ["''", "'true'"]),
        ("mood", ["'größe'", "'calm'"]),
        ("boolean", ["true", "false"]),
        ("date", ["'2027-01-02'", "'0900-12-31'"]),
        ("uuid", UUIDS),
    ];
    let others = [
        ("numeric", ["1.50", "NULL"]),
        ("timestamptz", ["now()", "now()"]),
        ("bytea", ["'a'", "''"]),
        ("char(3)", ["'a'", "''"]),
        ("int[]", ["'{1}'", "'{}'"]),
        ("real", ["1", "2"]),
    ];
    let following = follow_things(&site, &columns, &others).await;
    let pool = PgPool::connect(&site.server.url()).await.unwrap();
    for nth in 0..columns.len() {
        match nth {
            ..4 => {
                check::<Option<i64>>(
                    &site,
                    &following,
                    nth,
                    from_postgres(&pool, nth, "::int8").await,
                )
                .await
            }
            4..7 => {
                check::<String>(&site, &following, nth, from_postgres(&pool, nth, "::text").await)
                    .await
            }
            7 => check::<bool>(&site, &following, nth, from_postgres(&pool, nth, "").await).await,
            8 => {
                check::<NaiveDate>(&site, &following, nth, from_postgres(&pool, nth, "").await)
                    .await
            }
            _ => check::<Uuid>(&site, &following, nth, from_postgres(&pool, nth, "").await).await,
        }
    }
    assert_eq!(following.status().broad, 1);
    for nth in 0..others.len() {
        refuses(&site, Rule::table("things").tag(&format!("t:{{o{nth}}}")), "keys can be made of")
            .await;
    }
    site.server.run("CREATE VIEW names AS SELECT * FROM authors; ALTER TABLE authors ADD twice int GENERATED ALWAYS AS (2 * id) STORED");
    refuses(&site, Rule::table("names").invalidate("a", ["id"]), "it is a view").await;
    refuses(&site, Rule::table("public.authors").invalidate("a", ["twice"]), "generated column")
        .await;
}

async fn compound_and_routed_keys_match(brand: Brand) {
    #[derive(Clone, PartialEq, Eq, Hash, Serialize)]
    struct Page {
        writer: u8,
        article: u64,
    }

    let (site, other) = (Site::start(brand).await, seawall_testbed::Redis::start());
    let file = tempfile::NamedTempFile::new().unwrap();
    let text = format!(
        r#"remote = {{ url = "{}", deadline = "5s" }}
        pool.other.url = "{}"
        cache."page*" = {{ route_by = "writer", pool = "other" }}
        follow.url = "{}"
        [[follow.table]]
        name = "articles"
        exact_spelling = true
        invalidate = [
            {{ cache = "pages", key = {{ writer = "author_id", article = "id" }} }},
            {{ cache = "pairs", key = ["title", "id"] }},
            {{ cache = "front", key = [] }},
        ]"#,
        site.redis.url(),
        other.url(),
        site.server.url()
    );
    std::fs::write(&file, text).unwrap();
    let (wall, own) =
        (Seawall::from_file(&file).await.unwrap(), Seawall::from_file(&file).await.unwrap());
    let following = site.begin(Follower::from_file(&own, &file).unwrap()).await;
    let pages = wall.cache("pages").remote_only().build().unwrap();
    let pairs = wall.cache("pairs").remote_only().build().unwrap();
    let front = wall.cache("front").remote_only().build().unwrap();
    let kept = async || {
        let mut kept = vec![is_cached(&front, &(), []).await];
        for (article, title) in [(1, "Storm"), (2, "Flood")] {
            kept.push(is_cached(&pages, &Page { writer: 1, article }, []).await);
            kept.push(is_cached(&pairs, &(title.to_owned(), article), []).await);
        }
        kept
    };
    kept().await;
    site.write(&following, "DELETE FROM articles WHERE id = 1").await;
    assert_eq!(kept().await, [false, false, false, true, true]);
}
