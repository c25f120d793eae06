use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use seawall::{Cache, Key, Seawall, Source};
use seawall_sql::{Backend, Db, Follower, Following, Rule};
use seawall_testbed::{Brand, Database, Redis};
use serde::Serialize;
use sqlx::AssertSqlSafe;
use sqlx::pool::PoolOptions;

pub const HOUR: Duration = Duration::from_secs(3600);
const PATIENCE: Duration = Duration::from_secs(60);

pub const NEWS: &str = "
    CREATE TABLE authors (id INT PRIMARY KEY, name VARCHAR(50));
    CREATE TABLE articles (id INT PRIMARY KEY, author_id INT, title VARCHAR(50));
    INSERT INTO authors VALUES (1, 'Ann'), (2, 'Bo');
    INSERT INTO articles VALUES (1, 1, 'Storm'), (2, 1, 'Flood'), (3, 2, 'Calm');";

/// Runs each test on each kind of server. MySQL counts only if `SEAWALL_MYSQL_BIN` is set.
macro_rules! on_servers {
    ($($brands:tt: $($test:ident),+;)+) => {
        mod on_servers { $($($crate::support::on_servers!(@one $brands $test);)+)+ }
    };
    (@one [$($brand:ident),+] $test:ident) => {
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        #[ignore = "needs real servers; scripts/test runs it"]
        async fn $test() {
            for brand in [$(seawall_testbed::Brand::$brand),+].into_iter().filter(|brand| brand.is_installed()) {
                println!("on {brand:?}");
                super::$test(brand).await;
            }
        }
    };
}
pub(crate) use on_servers;

pub async fn patiently<T>(what: &str, work: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work)
        .await
        .unwrap_or_else(|_| panic!("waited in vain until {what}"))
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    patiently(what, wait).await;
}

/// A slow machine must not look like a server that is down.
pub async fn connect(url: &str) -> Seawall {
    let builder = Seawall::builder()
        .deadline(Duration::from_secs(5))
        .coherence_bound(Duration::from_secs(20));
    builder.connect(url).await.unwrap()
}

pub async fn wrap<DB: Backend>(wall: &Seawall, url: &str) -> Db<DB> {
    let pool = PoolOptions::new().max_connections(4).connect(url).await.unwrap();
    Db::builder(wall, "news", pool).ttl(HOUR).build().await.unwrap()
}

pub async fn run<DB: Backend>(db: &Db<DB>, sql: &str) {
    db.query(AssertSqlSafe(sql)).execute().await.unwrap_or_else(|error| panic!("{sql}: {error}"));
}

/// A query's first column, with spaces between its rows.
pub async fn texts<DB: Backend>(db: &Db<DB>, sql: &str) -> String
where
    (String,): for<'r> sqlx::FromRow<'r, DB::Row>,
{
    let rows = db.query_scalar::<String>(AssertSqlSafe(sql)).fetch_all().await;
    rows.unwrap_or_else(|error| panic!("{sql}: {error}")).join(" ")
}

/// A wrapper of either kind.
pub enum AnyDb {
    MySql(Db<sqlx::MySql>),
    Postgres(Db<sqlx::Postgres>),
}

impl AnyDb {
    pub async fn new(wall: &Seawall, server: &Database) -> Self {
        match server.brand() {
            Brand::Postgres => Self::Postgres(wrap(wall, &server.url()).await),
            _ => Self::MySql(wrap(wall, &server.url()).await),
        }
    }

    pub async fn texts(&self, sql: &str) -> String {
        match self {
            Self::MySql(db) => texts(db, sql).await,
            Self::Postgres(db) => texts(db, sql).await,
        }
    }

    pub fn loads(&self) -> u64 {
        match self {
            Self::MySql(db) => db.stats().loads,
            Self::Postgres(db) => db.stats().loads,
        }
    }
}

/// A database with [`NEWS`], a Redis, and an application's instance.
pub struct Site {
    pub server: Database,
    pub redis: Redis,
    pub wall: Seawall,
    pub articles: Cache<i64, ()>,
    /// Tagged by the author whose id is the key.
    pub lists: Cache<i64, ()>,
    barriers: Cache<u32, ()>,
    barrier: Arc<AtomicU32>,
}

impl Site {
    pub async fn start(brand: Brand) -> Self {
        Self::on(Database::start(brand)).await
    }

    pub async fn on(server: Database) -> Self {
        server.run(NEWS);
        if server.brand() == Brand::Postgres {
            server.run("ALTER TABLE articles REPLICA IDENTITY FULL");
        }
        let redis = Redis::start();
        let wall = connect(&redis.url()).await;
        let cache = |name| wall.cache(name).ttl(HOUR).build().unwrap();
        let (articles, lists) = (cache("articles"), cache("lists"));
        let barriers = wall.cache("barriers").ttl(HOUR).build().unwrap();
        Self { server, redis, articles, lists, barriers, barrier: Arc::default(), wall }
    }

    pub fn rule() -> Rule {
        Rule::table("articles").invalidate("articles", ["id"]).tag("author:{author_id}")
    }

    /// In an instance of its own, as `seawall follow` is.
    pub async fn follower(&self) -> Follower {
        Follower::new(&connect(&self.redis.url()).await, &self.server.url())
    }

    pub async fn follow(&self, rules: impl IntoIterator<Item = Rule>) -> Following {
        self.begin(rules.into_iter().fold(self.follower().await, Follower::rule)).await
    }

    pub async fn begin(&self, follower: Follower) -> Following {
        let following = follower.start().await.unwrap_or_else(|error| panic!("{error}"));
        self.catch_up(&following).await;
        following
    }

    /// Also waits until the application has heard all that the follower has said. Notices come in order.
    pub async fn catch_up(&self, following: &Following) {
        let caught_up = tokio::time::timeout(PATIENCE, following.caught_up()).await;
        assert_eq!(caught_up, Ok(Ok(())), "{following:?}");
        let key = self.barrier.fetch_add(1, Relaxed);
        is_cached(&self.barriers, &key, []).await;
        let other = connect(&self.redis.url()).await;
        other.admin().cache("barriers").unwrap().invalidate([key]).await.unwrap();
        eventually("notices arrive", async || self.barriers.peek(&key, |()| ()).is_none()).await;
    }

    pub async fn write(&self, following: &Following, sql: &str) {
        self.server.run(sql);
        self.catch_up(following).await;
    }

    /// Which of articles 1 to 4 and of the lists of authors 1 to 3 were not cached. They all are afterwards.
    pub async fn missing(&self) -> String {
        let mut missing = Vec::new();
        for id in 1..=4 {
            if !is_cached(&self.articles, &id, []).await {
                missing.push(format!("article:{id}"));
            }
        }
        for id in 1..=3 {
            if !is_cached(&self.lists, &id, [format!("author:{id}")]).await {
                missing.push(format!("author:{id}"));
            }
        }
        if missing.len() == 7 { "all".into() } else { missing.join(" ") }
    }
}

/// It is afterwards.
pub async fn is_cached<K: Key + Serialize, const N: usize>(
    cache: &Cache<K, ()>,
    key: &K,
    tags: [String; N],
) -> bool {
    let answer = cache.entry(key).tags(|| tags.into()).read(async || Ok::<_, Infallible>(())).await;
    answer.unwrap().source != Source::Origin
}
