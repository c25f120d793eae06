//! What the wrapper does about each database's own features.

use std::time::Duration;

use seawall::Seawall;
use seawall_sql::{Backend, Db, Reason};
use seawall_testbed::{Brand, Database};
use sqlx::{AssertSqlSafe, MySql, Postgres, Sqlite};

use crate::queries::sqlite_file;
use crate::support::{NEWS, eventually, on_servers, run, texts, wrap};

const NAMES: &str = "SELECT name FROM authors ORDER BY id";

async fn why<DB: Backend>(db: &Db<DB>, sql: &str) -> Option<Reason>
where
    (): for<'r> sqlx::FromRow<'r, DB::Row>,
{
    let before = db.uncached();
    let rows = db.query_as::<()>(AssertSqlSafe(sql)).fetch_all().await;
    rows.unwrap_or_else(|error| panic!("{sql}: {error}"));
    db.uncached()
        .into_iter()
        .find(|(reason, count)| before.get(reason) != Some(count))
        .map(|(reason, _)| reason)
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn postgres_features_are_cached_only_where_that_is_safe() {
    let server = Database::builder(Brand::Postgres).stock().start();
    server.run(NEWS);
    server.run(
        "CREATE TABLE secrets (x int); ALTER TABLE secrets ENABLE ROW LEVEL SECURITY;
        CREATE VIEW hidden AS SELECT * FROM secrets;
        CREATE VIEW fresh AS SELECT now();
        CREATE UNLOGGED TABLE scratch (x int);
        CREATE MATERIALIZED VIEW totals AS SELECT 1;
        CREATE FUNCTION twice(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT 2 * $1';
        CREATE FUNCTION total() RETURNS bigint LANGUAGE sql AS 'SELECT count(*) FROM authors';
        CREATE FUNCTION fire(int) RETURNS void LANGUAGE sql BEGIN ATOMIC DELETE FROM authors WHERE id = $1; END;
        CREATE FUNCTION anything(text) RETURNS void LANGUAGE plpgsql AS 'BEGIN EXECUTE $1; END';
        CREATE FUNCTION sly() RETURNS void STABLE LANGUAGE sql AS 'SELECT fire(4)';
        CREATE FUNCTION move() RETURNS void LANGUAGE plpgsql
            AS $$ BEGIN PERFORM set_config('search_path', 'other', false); END $$;
        CREATE FUNCTION dyn(text) RETURNS void LANGUAGE plpgsql
            AS $$ BEGIN EXECUTE format('SET search_path TO %I', $1); END $$;
        CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN -- Create a mark
            NEW.title := 'drop'; RETURN NEW; END $$;
        CREATE TRIGGER stamp BEFORE UPDATE ON articles FOR EACH ROW EXECUTE FUNCTION stamp();
        CREATE TABLE notes (article int REFERENCES articles ON UPDATE CASCADE, body text);
        CREATE TABLE events (day int, name text) PARTITION BY RANGE (day);
        CREATE TABLE early PARTITION OF events FOR VALUES FROM (0) TO (10);
        CREATE SCHEMA other; CREATE TABLE other.authors AS SELECT 1 AS id, 'Eve' AS name",
    );
    let db = wrap::<Postgres>(&Seawall::local(), &server.url()).await;
    for (sql, reason) in [
        (
            "SELECT twice(id), lower(name), to_char(id, '9'), count(*) OVER (), coalesce(1, 2) FROM authors",
            None,
        ),
        (
            "SELECT json_agg(a), array_agg(id) FROM authors a, generate_series(1, 2) WHERE id = ANY ('{1}')",
            None,
        ),
        ("SELECT * FROM hidden", Some(Reason::RowSecurity)),
        ("SELECT * FROM fresh", Some(Reason::Volatile)),
        ("SELECT random()", Some(Reason::Volatile)),
        ("SELECT total()", Some(Reason::UnknownFunction)),
        ("SELECT current_setting('work_mem')", Some(Reason::ConnectionState)),
        ("SELECT * FROM authors FOR UPDATE", Some(Reason::Locking)),
        ("SELECT * FROM scratch", Some(Reason::UnknownTable)),
        ("WITH totals AS (SELECT * FROM totals) SELECT * FROM totals", Some(Reason::UnknownTable)),
        ("SELECT 1 FROM pg_stat_activity", Some(Reason::UnknownTable)),
        ("SELECT * FROM authors UNION TABLE authors", Some(Reason::Unparsed)),
    ] {
        texts(&db, NAMES).await;
        assert_eq!(why(&db, sql).await, reason, "{sql}");
        let loads = db.stats().loads;
        texts(&db, NAMES).await;
        assert_eq!(db.stats().loads, loads, "{sql} is no write");
    }
    let ids = sqlx::postgres::PgBindIterExt::bind_iter([1, 2].into_iter());
    let both = db.query_scalar::<i32>("SELECT id FROM authors WHERE id = ANY ($1)").bind(ids);
    assert_eq!(both.fetch_all().await.unwrap().len(), 2);
    let since = db.query_scalar::<bool>("SELECT $1::text::date > '2000-01-01'").bind("today");
    assert!(*since.fetch_one().await.unwrap());
    assert_eq!(db.uncached()[&Reason::Volatile], 3);

    for (write, names) in [
        ("SELECT fire(1)", "Bo"),
        (
            "WITH new AS (INSERT INTO authors VALUES (3, 'Cy') RETURNING id) SELECT * FROM new",
            "Bo Cy",
        ),
        ("SELECT anything('DELETE FROM aut' || 'hors WHERE id = 2')", "Cy"),
        ("DO 'BEGIN UPDATE authors SET name = ''Di''; END'", "Di"),
        ("INSERT INTO authors VALUES (4, 'Ed')", "Di Ed"),
        ("SELECT sly()", "Di"),
    ] {
        why(&db, write).await.unwrap();
        assert_eq!(texts(&db, NAMES).await, names, "{write}");
    }
    for (write, read, names) in [("early", "events", "a"), ("events", "early", "a a")] {
        texts(&db, &format!("SELECT name FROM {read}")).await;
        run(&db, &format!("INSERT INTO {write} VALUES (1, 'a')")).await;
        assert_eq!(texts(&db, &format!("SELECT name FROM {read}")).await, names);
    }

    texts(&db, "SELECT body FROM notes").await;
    let loads = db.stats().loads;
    run(&db, "UPDATE articles SET author_id = 1").await;
    texts(&db, "SELECT body FROM notes").await;
    assert_eq!((db.stats().loads, db.broad_writes()), (loads, 2));

    // A connection with other settings must not come back to the pool.
    for round in 0..8 {
        run(&db, "SET search_path = other").await;
        run(&db, "SELECT move()").await;
        run(&db, "SELECT dyn('other')").await;
        run(&db, "DO 'BEGIN SET search_path = other; END'").await;
        let create =
            "CREATE FUNCTION newN() RETURNS void LANGUAGE sql AS 'SET search_path = other'";
        run(&db, &create.replace("newN", &format!("new{round}"))).await;
        let mut transaction = db.begin().await.unwrap();
        transaction.query(AssertSqlSafe(format!("SELECT new{round}()"))).execute().await.unwrap();
        transaction.commit().await.unwrap();
        let mut transaction = db.begin().await.unwrap();
        transaction.query("CREATE TEMP TABLE authors (id int, name text)").execute().await.unwrap();
        transaction.commit().await.unwrap();
        assert_eq!(texts(&db, &format!("{NAMES} LIMIT {}", round + 1)).await, "Di");
    }
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn a_write_that_is_cancelled_and_commits_still_invalidates() {
    let server = Database::start(Brand::Postgres);
    server.run(NEWS);
    let db = wrap::<Postgres>(&Seawall::local(), &server.url()).await;
    let mut holder = db.pool().begin().await.unwrap();
    sqlx::query("SELECT * FROM authors FOR UPDATE").execute(&mut *holder).await.unwrap();
    let is_waiting = async || server.run("SELECT count(*) FROM pg_locks WHERE NOT granted") == "1";
    tokio::select! {
        _ = db.query("DELETE FROM authors WHERE id = 1").execute() => panic!("the row is locked"),
        () = eventually("the write waits", is_waiting) => {}
    }
    assert_eq!(texts(&db, NAMES).await, "Ann Bo");
    holder.rollback().await.unwrap();
    db.settled().await;
    eventually("it commits", async || server.run(NAMES) == "Bo").await;
    assert_eq!(texts(&db, NAMES).await, "Bo");
}

async fn writes_after_a_deadlock_are_invalidated_though_the_transaction_is_dropped(brand: Brand) {
    let server = Database::start(brand);
    server.run(NEWS);
    let db = wrap::<MySql>(&Seawall::local(), &server.url()).await;
    let rename = |id: u8| AssertSqlSafe(format!("UPDATE authors SET name = 'Cy' WHERE id = {id}"));
    let (mut victim, mut winner) = (db.begin().await.unwrap(), db.pool().begin().await.unwrap());
    // The server gives up the transaction that has done less.
    sqlx::query("UPDATE articles SET title = ''").execute(&mut *winner).await.unwrap();
    sqlx::query(rename(2)).execute(&mut *winner).await.unwrap();
    victim.query(rename(1)).execute().await.unwrap();
    let (lost, won) = tokio::join!(
        victim.query(rename(2)).execute(),
        sqlx::query(rename(1)).execute(&mut *winner)
    );
    assert!(lost.is_err() && won.is_ok());
    winner.rollback().await.unwrap();

    assert_eq!(texts(&db, NAMES).await, "Ann Bo");
    victim.query(rename(2)).execute().await.unwrap();
    victim.rollback().await.unwrap();
    assert_eq!(texts(&db, NAMES).await, "Ann Cy");
}

async fn mysql_features_are_cached_only_where_that_is_safe(brand: Brand) {
    let server = Database::start(brand);
    server.run(NEWS);
    server.run(
        "CREATE TABLE notes (body VARCHAR(9)) ENGINE = MyISAM; CREATE TABLE scratch (x INT) ENGINE = MEMORY;
        CREATE TABLE history (body VARCHAR(50));
        CREATE DATABASE other; CREATE TABLE other.authors LIKE authors;
        CREATE FUNCTION total() RETURNS INT READS SQL DATA RETURN (SELECT count(*) FROM authors);
        CREATE PROCEDURE fire(who INT) DELETE FROM authors WHERE id = who;
        CREATE TRIGGER note AFTER UPDATE ON articles FOR EACH ROW INSERT INTO history VALUES (NEW.title);
        CREATE VIEW names AS SELECT id, name FROM authors;
        CREATE USER app IDENTIFIED BY 'secret'; GRANT SELECT, INSERT, UPDATE, DELETE ON news.* TO app",
    );
    let wall = Seawall::local();
    let db = wrap::<MySql>(&wall, &server.url()).await;
    for (sql, reason) in [
        (
            "SELECT ifnull(name, ''), date_format('2000-01-01', '%Y'), count(*) FROM news.`authors` GROUP BY 1",
            None,
        ),
        ("SELECT 1 FROM dual", None),
        ("SELECT * FROM names", None),
        ("SELECT now()", Some(Reason::Volatile)),
        ("SELECT unix_timestamp()", Some(Reason::Volatile)),
        ("SELECT last_insert_id()", Some(Reason::ConnectionState)),
        ("SELECT total()", Some(Reason::UnknownFunction)),
        ("SELECT * FROM scratch", Some(Reason::UnknownTable)),
        ("SELECT * FROM other.authors", Some(Reason::UnknownTable)),
    ] {
        assert_eq!(why(&db, sql).await, reason, "{sql}");
    }
    for (write, names) in [("CALL fire(1)", "Bo"), ("UPDATE names SET name = 'Cy'", "Cy")] {
        texts(&db, NAMES).await;
        run(&db, write).await;
        assert_eq!(texts(&db, NAMES).await, names, "{write}");
    }

    assert_eq!(texts(&db, "SELECT body FROM notes").await, "");
    let mut transaction = db.begin().await.unwrap();
    transaction.query("INSERT INTO notes VALUES ('kept')").execute().await.unwrap();
    transaction.rollback().await.unwrap();
    assert_eq!(texts(&db, "SELECT body FROM notes").await, "kept");

    let pool = sqlx::MySqlPool::connect(&server.url().replace("/news", "/other")).await.unwrap();
    let other = Db::new(&wall, "other", pool).await.unwrap();
    assert_eq!(texts(&other, NAMES).await, "");
    run(&db, "INSERT INTO other.authors VALUES (1, 'Eve')").await;
    assert_eq!(texts(&other, NAMES).await, "Eve");

    run(
        &db,
        "CREATE TRIGGER quoted BEFORE INSERT ON articles FOR EACH ROW BEGIN
            IF NEW.id = 0 THEN SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'It can''t be 0.'; END IF;
            INSERT INTO authors VALUES (9, 'it''s new'); END",
    )
    .await;
    let (broad, _) = (db.broad_writes(), texts(&db, NAMES).await);
    run(&db, "INSERT INTO articles VALUES (9, 1, '')").await;
    assert_eq!((&*texts(&db, NAMES).await, db.broad_writes()), ("Cy it's new", broad));

    // This user cannot see the trigger.
    let app = wrap::<MySql>(&Seawall::local(), &server.url_for("app:secret")).await;
    assert_eq!(texts(&app, "SELECT body FROM history").await, "");
    run(&app, "UPDATE articles SET title = 'Gale' WHERE id = 1").await;
    assert_eq!(texts(&app, "SELECT body FROM history").await, "Gale");
    assert_eq!(why(&app, "SELECT * FROM names").await, Some(Reason::Unparsed));
}

on_servers! {
    [MariaDb, MySql]: writes_after_a_deadlock_are_invalidated_though_the_transaction_is_dropped;
    [MariaDb, MySql]: mysql_features_are_cached_only_where_that_is_safe;
}

#[tokio::test]
async fn sqlite_features_are_cached_only_where_that_is_safe() {
    let pool = sqlx::pool::PoolOptions::<Sqlite>::new()
        .max_connections(1)
        .acquire_timeout(Duration::from_secs(5));
    let db =
        Db::new(&Seawall::local(), "news", pool.connect(":memory:").await.unwrap()).await.unwrap();
    let mut transaction = db.begin_with("BEGIN IMMEDIATE").await.unwrap();
    let more = "CREATE TABLE tags (name TEXT PRIMARY KEY ON CONFLICT REPLACE) WITHOUT ROWID;
        CREATE TABLE uses (tag TEXT REFERENCES tags ON DELETE CASCADE);
        INSERT INTO tags VALUES ('a'); INSERT INTO uses VALUES ('a');
        CREATE VIEW \"as is\"(who)AS SELECT name FROM authors;
        CREATE VIRTUAL TABLE search USING fts5(body)";
    for sql in [NEWS, more] {
        transaction.query(sql).execute().await.unwrap();
    }
    transaction.commit().await.unwrap();
    for (sql, reason) in [
        ("SELECT date('2000-01-01'), value FROM json_each('[1]')", None),
        ("SELECT date()", Some(Reason::Volatile)),
        ("SELECT changes()", Some(Reason::ConnectionState)),
        ("SELECT * FROM search", Some(Reason::UnknownTable)),
        ("SELECT * FROM sqlite_master", Some(Reason::UnknownTable)),
    ] {
        assert_eq!(why(&db, sql).await, reason, "{sql}");
    }
    assert_eq!(texts(&db, "SELECT tag FROM uses").await, "a");
    run(&db, "INSERT INTO tags VALUES ('a')").await;
    assert_eq!(texts(&db, "SELECT tag FROM uses").await, "");

    assert_eq!(texts(&db, NAMES).await, "Ann Bo");
    let returning =
        db.query_scalar::<i32>("INSERT INTO authors VALUES (3, 'Cy'), (4, 'Di') RETURNING id");
    assert_eq!(*returning.fetch_one().await.unwrap(), 3);
    assert_eq!(texts(&db, NAMES).await, "Ann Bo Cy Di");
    assert_eq!(texts(&db, "SELECT who FROM \"as is\"").await, "Ann Bo Cy Di");
    run(&db, "CREATE TEMP TABLE authors (id, name)").await;
    assert_eq!(why(&db, NAMES).await, Some(Reason::ConnectionState));
}

#[tokio::test]
async fn two_wrappers_of_one_sqlite_file_invalidate_each_other() {
    let (wall, (_folder, url)) = (Seawall::local(), sqlite_file());
    let first = wrap::<Sqlite>(&wall, &url).await;
    let second =
        Db::new(&wall, "second", sqlx::SqlitePool::connect(&url).await.unwrap()).await.unwrap();
    run(&first, NEWS).await;
    assert_eq!(texts(&second, NAMES).await, "Ann Bo");
    run(&first, "DELETE FROM authors").await;
    assert_eq!((texts(&second, NAMES).await, second.stats().loads), ("".into(), 2));
}
