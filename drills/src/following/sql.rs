//! The drills' tables, and one handle for either kind of database.

use seawall::Seawall;
use seawall_sql::Db;
use seawall_testbed::Brand;
use sqlx::pool::PoolOptions;
use sqlx::{AssertSqlSafe, FromRow, MySql, Postgres};

use super::AUTHORS;
use crate::clock::{Moment, now, until};

/// Ids and versions.
pub type Pairs = Vec<(i32, i32)>;

pub fn schema(brand: Brand, articles: i32) -> String {
    let digit =
        "(SELECT 0 AS d UNION SELECT 1 UNION SELECT 2 UNION SELECT 3 UNION SELECT 4 UNION SELECT 5
        UNION SELECT 6 UNION SELECT 7 UNION SELECT 8 UNION SELECT 9)";
    let places = 0..=(articles - 1).ilog10();
    let sum =
        Vec::from_iter(places.clone().map(|place| format!("{} * t{place}.d", 10_i32.pow(place))))
            .join(" + ");
    let digits = Vec::from_iter(places.map(|place| format!("{digit} t{place}"))).join(", ");
    let identity =
        if brand == Brand::Postgres { "ALTER TABLE articles REPLICA IDENTITY FULL;" } else { "" };
    format!(
        "CREATE TABLE articles (id INT PRIMARY KEY, author_id INT, version INT, title VARCHAR(80)); {identity}
        CREATE INDEX by_author ON articles (author_id);
        CREATE TABLE comments (id INT PRIMARY KEY, article INT,
            FOREIGN KEY (article) REFERENCES articles (id) ON DELETE CASCADE);
        CREATE VIEW recent AS SELECT id, article FROM comments;
        INSERT INTO articles SELECT n, n % {AUTHORS}, 0, 'A storm nears the coast, and the wall is ready'
        FROM (SELECT {sum} AS n FROM {digits}) numbers WHERE n < {articles} ORDER BY n"
    )
}

#[derive(Clone)]
pub enum Sql {
    MySql(Db<MySql>),
    Postgres(Db<Postgres>),
}

macro_rules! either {
    ($sql:expr, $db:ident => $work:expr) => {
        match $sql {
            Sql::MySql($db) => $work,
            Sql::Postgres($db) => $work,
        }
    };
}

impl Sql {
    pub async fn connect(wall: &Seawall, url: &str) -> Self {
        async fn wrap<DB: seawall_sql::Backend>(wall: &Seawall, url: &str) -> Db<DB> {
            let pool =
                PoolOptions::new().max_connections(4).connect(url).await.expect("no database");
            Db::new(wall, "news", pool).await.expect("no database")
        }
        match url.starts_with("mysql") {
            true => Self::MySql(wrap(wall, url).await),
            false => Self::Postgres(wrap(wall, url).await),
        }
    }

    pub async fn direct(&self, sql: String) -> sqlx::Result<Pairs> {
        either!(self, db => {
            let rows = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(db.pool()).await?;
            rows.iter().map(FromRow::from_row).collect()
        })
    }

    pub async fn cached(&self, sql: String, tag: Option<String>) -> Option<Pairs> {
        either!(self, db => db.query_as(AssertSqlSafe(sql)).tags(tag).fetch_all().await.ok().map(|rows| rows.to_vec()))
    }

    /// Runs each statement on one connection, and returns when each was sent.
    pub async fn write(&self, statements: impl Iterator<Item = (Moment, String)>) -> Vec<Moment> {
        either!(self, db => {
            let (mut connection, mut sent) = (db.pool().acquire().await.expect("no database"), Vec::new());
            for (at, sql) in statements {
                if !until(at).is_zero() {
                    tokio::time::sleep(until(at)).await;
                }
                sent.push(now());
                sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut *connection).await.expect("a write failed");
            }
            sent
        })
    }

    pub fn loads(&self) -> u64 {
        either!(self, db => db.stats().loads)
    }
}
