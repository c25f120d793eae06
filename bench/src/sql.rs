//! `seawall-sql` beside sqlx alone, one statement after another.

use std::time::{Duration, Instant};

use seawall::Seawall;
use seawall_sql::Db;
use seawall_testbed::{Brand, Database, Redis, table};
use serde::{Deserialize, Serialize};
use sqlx::{AssertSqlSafe, FromRow, MySql, Postgres, Sqlite};

const ARTICLES: i32 = 1000;
const ROUNDS: usize = 201;
const TURN: Duration = Duration::from_millis(4);

#[derive(FromRow, Serialize, Deserialize)]
struct Article {
    id: i32,
    author: i32,
    title: String,
}

/// Nanoseconds for each call. The clock is read once in every `stride` calls.
async fn turn(stride: u32, call: &mut impl AsyncFnMut(i32)) -> f64 {
    let (began, mut calls) = (Instant::now(), 0);
    while began.elapsed() < TURN {
        for _ in 0..stride {
            call(fastrand::i32(0..ARTICLES)).await;
        }
        calls += stride;
    }
    began.elapsed().as_nanos() as f64 / f64::from(calls)
}

/// The two take turns, each first as often as the other. The ratio is the median of the rounds'.
async fn pair(
    label: &str,
    is_hit: bool,
    mut bare: impl AsyncFnMut(i32),
    mut ours: impl AsyncFnMut(i32),
) -> Vec<String> {
    let (mut rounds, stride) = (Vec::new(), if is_hit { 100 } else { 1 });
    for round in 0..ROUNDS {
        let early = if round % 2 == 0 { Some(turn(stride, &mut ours).await) } else { None };
        let theirs = turn(1, &mut bare).await;
        let own = match early {
            Some(own) => own,
            None => turn(stride, &mut ours).await,
        };
        rounds.push([theirs, own, own / theirs]);
    }
    let [theirs, own, ratio] = [0, 1, 2].map(|at| {
        rounds.sort_by(|a, b| a[at].total_cmp(&b[at]));
        rounds[ROUNDS / 2][at]
    });
    let verdict = match is_hit {
        true => format!("{:.1}x as fast", 1.0 / ratio),
        false => format!("{:+.1}%", (ratio - 1.0) * 100.0),
    };
    table::row(label, [format!("{:.1}", theirs / 1000.0), format!("{:.2}", own / 1000.0), verdict])
}

/// `$one` is the first placeholder.
macro_rules! measure {
    ($name:ident, $DB:ty, $one:literal) => {
        async fn $name(title: &str, url: &str, redis: &str) -> anyhow::Result<()> {
            const ROW: &str = concat!("SELECT id, author, title FROM articles WHERE id = ", $one);
            const LIST: &str = concat!(
                "SELECT id, author, title FROM articles WHERE id >= ",
                $one,
                " ORDER BY id LIMIT 100"
            );
            const VOLATILE: &str = concat!(
                "SELECT id, author, title FROM articles WHERE CURRENT_DATE IS NOT NULL AND id = ",
                $one
            );
            const WRITE: &str =
                concat!("UPDATE articles SET author = author + 1 WHERE id = ", $one);

            let pool = sqlx::Pool::<$DB>::connect(url).await?;
            let rows = Vec::from_iter(
                (0..ARTICLES).map(|id| format!("({id}, 7, 'A storm nears the coast')")),
            );
            let create =
                "CREATE TABLE articles (id INT PRIMARY KEY, author INT, title VARCHAR(80))";
            sqlx::raw_sql(AssertSqlSafe(format!(
                "{create}; INSERT INTO articles VALUES {}",
                rows.join(",")
            )))
            .execute(&pool)
            .await?;
            let file = tempfile::NamedTempFile::new()?;
            std::fs::write(&file, format!("remote.url = '{redis}'\ncache.far.tiers = 'remote'"))?;
            let (wall, hour) = (Seawall::from_file(&file).await?, Duration::from_secs(3600));
            let wrap =
                async |wall, name| Db::builder(wall, name, pool.clone()).ttl(hour).build().await;
            let alone = Seawall::local();
            let (db, far, local) = (
                wrap(&wall, "near").await?,
                wrap(&wall, "far").await?,
                wrap(&alone, "local").await?,
            );

            let cached = async |db: &Db<$DB>, sql: &'static str, id| {
                _ = db.query_as::<Article>(sql).bind(id).fetch_one().await.unwrap()
            };
            let list =
                async |id| _ = db.query_as::<Article>(LIST).bind(id).fetch_all().await.unwrap();
            for id in 0..ARTICLES {
                tokio::join!(cached(&db, ROW, id), cached(&far, ROW, id), list(id));
            }
            let bare = |sql: &'static str, id| sqlx::query_as::<_, Article>(sql).bind(id);
            let pooled = async |sql, id| _ = bare(sql, id).fetch_one(&pool).await.unwrap();
            let (mut held, mut rows) = (pool.acquire().await?, Vec::new());
            let hit = async |id| cached(&db, ROW, id).await;
            rows.push(
                pair("Hit, beside a pool", true, async |id| pooled(ROW, id).await, hit).await,
            );
            let mut direct = async |id| _ = bare(ROW, id).fetch_one(&mut *held).await.unwrap();
            rows.push(pair("Hit, beside a connection that is held", true, &mut direct, hit).await);
            let all = async |id| _ = bare(LIST, id).fetch_all(&pool).await.unwrap();
            rows.push(pair("Hit on 100 rows, beside a pool", true, all, list).await);
            let remote = async |id| cached(&far, ROW, id).await;
            rows.push(
                pair("Hit in Redis, beside a pool", true, async |id| pooled(ROW, id).await, remote)
                    .await,
            );

            let volatile = async |id| cached(&db, VOLATILE, id).await;
            rows.push(
                pair(
                    "A read that is not cached",
                    false,
                    async |id| pooled(VOLATILE, id).await,
                    volatile,
                )
                .await,
            );
            let unique = |id| {
                AssertSqlSafe(format!(
                    "{} AND {} > 0",
                    VOLATILE.replace($one, &format!("{id}")),
                    fastrand::u32(1..)
                ))
            };
            let theirs = async |id: i32| {
                _ = sqlx::query_as::<_, Article>(unique(id)).fetch_one(&pool).await.unwrap()
            };
            let ours = async |id| _ = db.query_as::<Article>(unique(id)).fetch_one().await.unwrap();
            rows.push(pair("The same, with new text each time", false, theirs, ours).await);
            let (mut theirs, mut ours) = (pool.begin().await?, db.begin().await?);
            let within = async |id| _ = bare(ROW, id).fetch_one(&mut *theirs).await.unwrap();
            let own =
                async |id| _ = ours.query_as::<Article>(ROW).bind(id).fetch_one().await.unwrap();
            rows.push(pair("A read in a transaction", false, within, own).await);
            tokio::try_join!(ours.rollback(), async {
                theirs.rollback().await.map_err(|e| seawall::Error::Origin(e.into()))
            })?;

            let write = async |id| _ = sqlx::query(WRITE).bind(id).execute(&pool).await.unwrap();
            for (label, db) in [("A write, in one process", &local), ("A write, with Redis", &db)] {
                rows.push(
                    pair(label, false, write, async |id| {
                        _ = db.query(WRITE).bind(id).execute().await.unwrap()
                    })
                    .await,
                );
            }
            table::print(title, ["", "sqlx µs", "Seawall µs", ""], &rows);
            Ok(())
        }
    };
}

measure!(mysql, MySql, "?");
measure!(postgres, Postgres, "$1");
measure!(sqlite, Sqlite, "?");

pub fn compare() -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    for (title, brand) in
        [("MariaDB", Brand::MariaDb), ("MySQL", Brand::MySql), ("PostgreSQL", Brand::Postgres)]
    {
        if brand.is_installed() {
            let (server, redis) = (Database::builder(brand).stock().start(), Redis::start());
            match brand {
                Brand::Postgres => {
                    runtime.block_on(postgres(title, &server.url(), &redis.url()))?
                }
                _ => runtime.block_on(mysql(title, &server.url(), &redis.url()))?,
            }
        }
    }
    let redis = Redis::start();
    runtime.block_on(sqlite("SQLite, in memory", "sqlite::memory:", &redis.url()))
}
