//! What the wrapper does on every database.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use seawall::{Error, Seawall};
use seawall_sql::{Db, Reason};
use seawall_testbed::{Brand, Database, Redis};
use serde::{Deserialize, Serialize};
use sqlx::{FromRow, MySql, Postgres, Sqlite};

use crate::support::{HOUR, NEWS, connect, eventually, on_servers, run, texts, wrap};

#[derive(Debug, PartialEq, FromRow, Serialize, Deserialize)]
struct Article {
    id: i32,
    title: String,
}

const TITLES: &str = "SELECT title FROM articles ORDER BY id";
const NAMES: &str = "SELECT name FROM authors ORDER BY id";

/// `$one` is the first placeholder. Each step leaves the tables as it found them.
macro_rules! suite {
    ($suite:ident, $DB:ty, $one:literal, $trigger:expr) => {
        mod $suite {
            use super::*;

            const BY_ID: &str = concat!("SELECT id, title FROM articles WHERE id = ", $one);

            pub async fn all(url: &str) {
                let db = wrap::<$DB>(&Seawall::local(), url).await;
                run(&db, NEWS).await;
                rows_are_kept_by_statement_arguments_and_type(&db).await;
                arguments_are_told_apart_as_the_database_gets_them(&db).await;
                a_write_invalidates_its_table_and_no_other(&db).await;
                a_table_counts_in_a_subquery_a_cte_or_a_view(&db).await;
                a_transaction_sees_its_writes_and_caches_nothing(&db).await;
                cascades_and_triggers_are_followed(&db).await;
                narrower_tags_are_spared_only_by_writes_that_name_tags(&db).await;
                what_is_not_cached_is_counted(&db).await;
                a_bad_statement_does_not_open_the_breaker(&db).await;
                a_changed_view_is_read_anew(&db).await;
            }

            async fn loads(db: &Db<$DB>, queries: &[&str]) -> u64 {
                let before = db.stats().loads;
                for query in queries {
                    texts(db, query).await;
                }
                db.stats().loads - before
            }

            async fn rows_are_kept_by_statement_arguments_and_type(db: &Db<$DB>) {
                let article = |id: i32| db.query_as::<Article>(BY_ID).bind(id).fetch_optional();
                let all = join_all((0..50).map(|_| article(1))).await;
                assert!(all.iter().all(|one| one.as_ref().unwrap().as_ref().unwrap().title == "Storm"));
                assert_eq!(db.stats().loads, 1);
                let spawned = db.clone();
                let again = async move { spawned.query_as::<Article>(BY_ID).bind(1).fetch_one().await };
                let again = tokio::spawn(again).await.unwrap().unwrap();
                assert!(Arc::ptr_eq(&again, all[0].as_ref().unwrap().as_ref().unwrap()));

                assert_eq!(article(2).await.unwrap().unwrap().title, "Flood");
                assert_eq!((article(9).await.unwrap(), article(9).await.unwrap()), (None, None));
                let pairs = db.query_as::<(i32, String)>(BY_ID).bind(1).fetch_all().await.unwrap();
                assert_eq!(*pairs, [(1, "Storm".into())]);
                assert_eq!(*db.query_scalar::<i32>(BY_ID).bind(1).fetch_one().await.unwrap(), 1);
                let none = db.query_as::<Article>(BY_ID).bind(9).fetch_one().await;
                assert!(matches!(none, Err(Error::Origin(e)) if matches!(*e, sqlx::Error::RowNotFound)));
                assert_eq!((db.stats().loads, db.uncached()), (5, BTreeMap::new()));
            }

            async fn arguments_are_told_apart_as_the_database_gets_them(db: &Db<$DB>) {
                #[derive(sqlx::Type)]
                #[sqlx(transparent)]
                struct Secret(String);

                let by_name = concat!("SELECT id FROM authors WHERE name = ", $one);
                for (name, id) in [(Some("Ann"), Some(1)), (Some("Bo"), Some(2)), (None, None), (Some(""), None)] {
                    let (before, secret) = (db.stats().loads, name.map(|name| Secret(name.into())));
                    let found = db.query_scalar::<i32>(by_name).bind(secret).fetch_optional().await;
                    assert_eq!((found.unwrap().map(|id| *id), db.stats().loads), (id, before + 1));
                }
            }

            async fn a_write_invalidates_its_table_and_no_other(db: &Db<$DB>) {
                loads(db, &[TITLES, NAMES]).await;
                let insert = concat!("INSERT INTO articles VALUES (9, 2, ", $one, ")");
                let done = db.query(insert).bind("New").execute().await.unwrap();
                assert_eq!(done.rows_affected(), 1);
                assert_eq!(loads(db, &[NAMES]).await, 0);
                assert_eq!(texts(db, TITLES).await, "Storm Flood Calm New");
                assert!(db.query_as::<Article>(BY_ID).bind(9).fetch_optional().await.unwrap().is_some());

                let mut built = sqlx::QueryBuilder::<$DB>::new("DELETE FROM articles WHERE id = ");
                db.query(built.push_bind(9).build()).execute().await.unwrap();
                assert_eq!((texts(db, TITLES).await, loads(db, &[NAMES]).await), ("Storm Flood Calm".into(), 0));
            }

            async fn a_table_counts_in_a_subquery_a_cte_or_a_view(db: &Db<$DB>) {
                run(db, "CREATE VIEW ann AS SELECT id FROM authors WHERE name = 'Ann'").await;
                run(db, "CREATE VIEW anns AS SELECT title FROM articles JOIN ann ON ann.id = author_id").await;
                for query in [
                    "SELECT title FROM articles WHERE author_id IN (SELECT id FROM authors WHERE name = 'Ann') ORDER BY 1",
                    "WITH a AS (SELECT * FROM authors) SELECT title FROM articles JOIN a ON a.id = author_id WHERE name = 'Ann' ORDER BY 1",
                    "SELECT title FROM anns ORDER BY 1",
                ] {
                    assert_eq!(texts(db, query).await, "Flood Storm");
                    assert_eq!(loads(db, &[query]).await, 0);
                    run(db, "UPDATE authors SET name = 'Anne' WHERE id = 1").await;
                    assert_eq!(texts(db, query).await, "");
                    run(db, "UPDATE authors SET name = 'Ann' WHERE id = 1").await;
                }
                assert_eq!(db.uncached(), BTreeMap::new());
            }

            async fn a_transaction_sees_its_writes_and_caches_nothing(db: &Db<$DB>) {
                for end in ["rollback", "drop", "commit"] {
                    assert_eq!(texts(db, NAMES).await, "Ann Bo");
                    let mut transaction = db.begin().await.unwrap();
                    transaction.query("UPDATE authors SET name = 'Cy' WHERE id = 2").execute().await.unwrap();
                    let seen = transaction.query_scalar::<String>(NAMES).fetch_all().await.unwrap();
                    assert_eq!((seen.join(" "), texts(db, NAMES).await), ("Ann Cy".into(), "Ann Bo".into()));
                    assert!(matches!(transaction.query("COMMIT").execute().await, Err(Error::Invalid(_))));
                    match end {
                        "rollback" => transaction.rollback().await.unwrap(),
                        "drop" => drop(transaction),
                        _ => transaction.commit().await.unwrap(),
                    }
                    assert_eq!(loads(db, &[NAMES]).await, u64::from(end == "commit"));
                }
                assert_eq!(texts(db, NAMES).await, "Ann Cy");
                assert!(matches!(db.query("BEGIN").execute().await, Err(Error::Invalid(_))));
                assert_eq!(db.uncached(), [(Reason::Transaction, 3)].into());
                run(db, "UPDATE authors SET name = 'Bo' WHERE id = 2").await;
            }

            async fn cascades_and_triggers_are_followed(db: &Db<$DB>) {
                let child = |name, parent| {
                    format!("CREATE TABLE {name} (id INT PRIMARY KEY, up INT, body VARCHAR(9), FOREIGN KEY (up) \
                        REFERENCES {parent} (id) ON DELETE CASCADE ON UPDATE CASCADE)")
                };
                for sql in [&child("comments", "articles"), &child("likes", "comments")] {
                    run(db, sql).await;
                }
                run(db, "CREATE TABLE history (id INT PRIMARY KEY, body VARCHAR(50))").await;
                run(db, "INSERT INTO articles VALUES (9, 2, 'New')").await;
                run(db, "INSERT INTO comments VALUES (1, 9, 'Good'); INSERT INTO likes VALUES (1, 1, 'Yes')").await;
                let (comments, likes) = ("SELECT body FROM comments", "SELECT body FROM likes");
                assert_eq!(loads(db, &[comments, likes]).await, 2);
                run(db, "UPDATE articles SET title = 'Newer' WHERE id = 9").await;
                assert_eq!(loads(db, &[comments, likes]).await, 0);
                run(db, "UPDATE articles SET id = 8 WHERE id = 9").await;
                assert_eq!(texts(db, "SELECT body FROM comments WHERE up = 8").await, "Good");
                assert_eq!((loads(db, &[comments]).await, loads(db, &[likes]).await), (1, 0));
                run(db, "DELETE FROM articles WHERE id = 8").await;
                assert_eq!((texts(db, comments).await, texts(db, likes).await), ("".into(), "".into()));

                run(db, $trigger).await;
                assert_eq!(loads(db, &["SELECT body FROM history", TITLES]).await, 2);
                run(db, "INSERT INTO authors VALUES (3, 'Di')").await;
                assert_eq!(texts(db, "SELECT body FROM history").await, "Di");
                assert_eq!(loads(db, &[TITLES]).await, 0);
                run(db, "DELETE FROM authors WHERE id = 3").await;
            }

            async fn narrower_tags_are_spared_only_by_writes_that_name_tags(db: &Db<$DB>) {
                let loads = async || {
                    let before = db.stats().loads;
                    for id in [1, 2] {
                        db.query_as::<Article>(BY_ID).bind(id).tags([format!("article:{id}")]).fetch_one().await.unwrap();
                    }
                    let narrow = db.stats().loads - before;
                    (narrow, loads(db, &[TITLES]).await)
                };
                loads().await;
                let touch = "UPDATE articles SET title = title WHERE id = 1";
                db.query(touch).tags(["article:1"]).execute().await.unwrap();
                assert_eq!(loads().await, (1, 1));
                run(db, touch).await;
                assert_eq!(loads().await, (2, 1));
            }

            async fn what_is_not_cached_is_counted(db: &Db<$DB>) {
                let (before, loads_before) = (db.uncached(), db.stats().loads);
                texts(db, "SELECT title FROM articles WHERE CURRENT_DATE IS NOT NULL").await;
                texts(db, "SELECT title FROM articles WHERE CURRENT_DATE IS NOT NULL").await;
                let long = "x".repeat(70_000);
                let by_title = concat!("SELECT title FROM articles WHERE title = ", $one);
                db.query_scalar::<String>(by_title).bind(&long).fetch_all().await.unwrap();
                let added = db.uncached().into_iter().filter(|(reason, _)| !before.contains_key(reason));
                assert_eq!(Vec::from_iter(added), [(Reason::Volatile, 2), (Reason::Unencodable, 1)]);
                assert_eq!(db.stats().loads, loads_before);
            }

            async fn a_bad_statement_does_not_open_the_breaker(db: &Db<$DB>) {
                for _ in 0..30 {
                    let failed = db.query_scalar::<String>("SELECT nothing_such FROM articles").fetch_all().await;
                    assert!(matches!(failed, Err(Error::Origin(_))), "{failed:?}");
                }
            }

            async fn a_changed_view_is_read_anew(db: &Db<$DB>) {
                run(db, "CREATE VIEW words AS SELECT title AS word FROM articles").await;
                let words = "SELECT word FROM words ORDER BY 1";
                assert_eq!(texts(db, words).await, "Calm Flood Storm");
                let change = "DROP VIEW words; CREATE VIEW words AS SELECT name AS word FROM authors";
                sqlx::raw_sql(change).execute(db.pool()).await.unwrap();
                db.invalidate_all().await.unwrap();
                assert_eq!(texts(db, words).await, "Ann Bo");
                run(db, "UPDATE authors SET name = 'Al' WHERE id = 1").await;
                assert_eq!(texts(db, words).await, "Al Bo");
            }
        }
    };
}

const FOR_EACH: &str = "CREATE TRIGGER note AFTER INSERT ON authors FOR EACH ROW
    BEGIN INSERT INTO history VALUES (NEW.id, NEW.name); END";

suite!(sqlite, Sqlite, "?", FOR_EACH);
suite!(mysql, MySql, "?", FOR_EACH);
suite!(
    postgres,
    Postgres,
    "$1",
    "CREATE FUNCTION remember(a authors) RETURNS void LANGUAGE sql AS 'INSERT INTO history VALUES (a.id, a.name)';
    CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM remember(NEW); RETURN NEW; END $$;
    CREATE TRIGGER note AFTER INSERT ON authors FOR EACH ROW EXECUTE FUNCTION note()"
);

pub fn sqlite_file() -> (tempfile::TempDir, String) {
    let folder = tempfile::tempdir().unwrap();
    let url = format!("sqlite://{}?mode=rwc", folder.path().join("news").display());
    (folder, url)
}

#[tokio::test]
async fn queries_are_cached_and_invalidated_on_sqlite() {
    sqlite::all(&sqlite_file().1).await;
}

async fn queries_are_cached_and_invalidated(brand: Brand) {
    let server = Database::builder(brand).stock().start();
    match brand {
        Brand::Postgres => postgres::all(&server.url()).await,
        _ => mysql::all(&server.url()).await,
    }
}

on_servers! {
    [MariaDb, MySql, Postgres]: queries_are_cached_and_invalidated;
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn a_commit_while_redis_is_down_succeeds_and_is_queued() {
    let (redis, (_folder, url)) = (Redis::start(), sqlite_file());
    let wall = Seawall::connect(&redis.url()).await.unwrap();
    let db = wrap::<Sqlite>(&wall, &url).await;
    run(&db, NEWS).await;
    db.settled().await;
    assert_eq!(texts(&db, NAMES).await, "Ann Bo");

    redis.freeze();
    let mut transaction = db.begin().await.unwrap();
    transaction.query("DELETE FROM authors WHERE id = 1").execute().await.unwrap();
    transaction.commit().await.unwrap();
    assert!(wall.remote_status().unwrap().queued > 0);
    assert_eq!(texts(&db, NAMES).await, "Bo");
    redis.thaw();
    eventually("the queue is empty", async || wall.remote_status().unwrap().queued == 0).await;
    assert_eq!(texts(&db, NAMES).await, "Bo");
}

#[tokio::test]
async fn an_invalidation_is_repeated_after_a_replicas_lag() {
    let ((_primary, primary), (_replica, replica)) = (sqlite_file(), sqlite_file());
    let (primary, replica) = (
        sqlx::SqlitePool::connect(&primary).await.unwrap(),
        sqlx::SqlitePool::connect(&replica).await.unwrap(),
    );
    for pool in [&primary, &replica] {
        sqlx::raw_sql(NEWS).execute(pool).await.unwrap();
    }
    let lag = Duration::from_secs(2);
    let db =
        Db::builder(&Seawall::local(), "news", primary).ttl(HOUR).replica(replica.clone(), lag);
    let (db, write) = (db.build().await.unwrap(), "DELETE FROM authors WHERE id = 1");
    run(&db, write).await;
    assert_eq!(texts(&db, NAMES).await, "Ann Bo");
    sqlx::raw_sql(write).execute(&replica).await.unwrap();
    db.settled().await;
    assert_eq!(texts(&db, NAMES).await, "Bo");
}

#[tokio::test]
async fn an_entry_that_reads_a_query_inherits_its_tables() {
    let (wall, (_folder, url)) = (Seawall::local(), sqlite_file());
    let (db, pages) =
        (wrap::<Sqlite>(&wall, &url).await, wall.cache::<u8, String>("pages").build().unwrap());
    run(&db, NEWS).await;
    let page = async || {
        pages
            .get_or_load(&1, async || Ok::<_, ()>(Some(texts(&db, NAMES).await)))
            .await
            .unwrap()
            .unwrap()
    };
    assert_eq!(*page().await, "Ann Bo");
    run(&db, "DELETE FROM authors WHERE id = 1").await;
    assert_eq!(*page().await, "Bo");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs real servers; scripts/test runs it"]
async fn instances_share_rows_and_databases_of_one_name_do_not() {
    let (redis, servers) = (Redis::start(), [(); 2].map(|()| Database::start(Brand::Postgres)));
    servers[0].run(NEWS);
    servers[1].run(&NEWS.replace("Ann", "Eve"));
    let mut dbs = Vec::new();
    for server in [&servers[0], &servers[0], &servers[1]] {
        dbs.push(wrap::<Postgres>(&connect(&redis.url()).await, &server.url()).await);
    }
    for (db, names) in dbs.iter().zip(["Ann Bo", "Ann Bo", "Eve Bo"]) {
        assert_eq!(texts(db, NAMES).await, names);
    }
    assert_eq!((dbs[1].stats().loads, dbs[1].stats().remote_hits), (0, 1));
    run(&dbs[0], "DELETE FROM authors WHERE id = 1").await;
    eventually("the other instance follows", async || texts(&dbs[1], NAMES).await == "Bo").await;

    dbs[0]
        .query_as::<Article>("SELECT id, title FROM articles WHERE id = $1")
        .bind(2)
        .fetch_one()
        .await
        .unwrap();
    let keys: Vec<String> = redis.query(&["KEYS", "seawall:news:SELECT*articles*"]);
    let key = "seawall:news:SELECT%20id,%20title%20FROM%20articles%20WHERE%20id%20%3D%20$1:\
        [(i32:~:#00000002)]:[]:row:sql%3A%3Aqueries%3A%3AArticle,id,title:";
    assert!(keys[0].starts_with(key), "{keys:?}");
    for tag in [
        "sql:news",
        "sql:news:!schema",
        "sql:news:public.articles",
        "sql:news:public.articles:!rows",
    ] {
        assert!(
            redis.query::<bool>(&["EXISTS", &format!("seawall:!tag:{}", tag.replace('!', "%21"))]),
            "{tag}"
        );
    }
}

#[tokio::test]
async fn an_entry_inherits_the_tables_of_a_query_that_is_not_cached() {
    let (wall, (_folder, url)) = (Seawall::local(), sqlite_file());
    let (db, pages) =
        (wrap::<Sqlite>(&wall, &url).await, wall.cache::<u8, String>("pages").build().unwrap());
    run(&db, NEWS).await;
    let load =
        async || Ok::<_, ()>(Some(texts(&db, "SELECT name FROM authors WHERE date() > ''").await));
    assert_eq!(*pages.get_or_load(&1, load).await.unwrap().unwrap(), "Ann Bo");
    run(&db, "DELETE FROM articles").await;
    assert!(pages.get(&1).await.unwrap().is_some());
    run(&db, "DELETE FROM authors WHERE id = 1").await;
    assert_eq!(*pages.get_or_load(&1, load).await.unwrap().unwrap(), "Bo");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs real servers; scripts/test runs it"]
async fn rows_with_a_field_that_serde_skips_or_masks_stay_in_their_instance() {
    #[derive(FromRow, Serialize, Deserialize)]
    struct Hidden {
        id: i32,
        #[serde(skip)]
        title: String,
    }

    #[derive(FromRow, Serialize, Deserialize)]
    struct Masked {
        #[serde(serialize_with = "stars")]
        title: String,
    }

    fn stars<S: serde::Serializer>(_: &str, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str("***")
    }

    #[derive(FromRow, Serialize, Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Shared {
        author_id: i32,
        title: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        note: Option<i32>,
    }

    let (redis, server) = (Redis::start(), Database::start(Brand::Postgres));
    server.run(NEWS);
    for shared_loads in [1, 0] {
        let db = wrap::<Postgres>(&connect(&redis.url()).await, &server.url()).await;
        for _ in 0..2 {
            let hidden =
                db.query_as::<Hidden>("SELECT id, title FROM articles WHERE id = 1").fetch_one();
            assert_eq!(hidden.await.unwrap().title, "Storm");
            let masked =
                db.query_as::<Masked>("SELECT title FROM articles WHERE id = 1").fetch_one();
            assert_eq!(masked.await.unwrap().title, "Storm");
        }
        assert_eq!(db.stats().loads, 2);
        let shared = db
            .query_as::<Shared>("SELECT author_id, title, NULL::int AS note FROM articles")
            .fetch_all();
        assert_eq!((shared.await.unwrap().len(), db.stats().loads), (3, 2 + shared_loads));
    }
}
