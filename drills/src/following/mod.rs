//! The drills of `seawall-sql`: a database, a Redis, a follower and two readers, each a process.

mod chaos;
mod pace;
mod roles;
mod sql;

use seawall_testbed::{Brand, Database, Redis};
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;
use tokio::runtime::Runtime;

pub use self::chaos::{chaos, soak};
pub use self::pace::{backlog, latency};
use self::roles::Order;
pub use self::roles::{follow, read};
use self::sql::Sql;
use crate::actor::Actor;
use crate::report::{Finding, Report, Trial};
use crate::rig::{Backend, Case};
use crate::subjects::Subject;

const AUTHORS: i32 = 250;

struct Stage {
    // Dropped in this order.
    readers: Vec<Actor>,
    follower: Option<Actor>,
    /// Goes round Seawall.
    sql: Sql,
    runtime: Runtime,
    database: Database,
    redis: Redis,
    file: NamedTempFile,
}

impl Stage {
    fn start(brand: Brand, articles: i32) -> Self {
        let (database, redis) = (Database::start(brand), Redis::start());
        database.run(&sql::schema(brand, articles));
        let file = NamedTempFile::new().expect("no temporary file");
        let text = format!(
            r#"remote.url = "{}"
            origin.news.cool_down = "100ms"
            cache."*" = {{ ttl = "1h", absent_ttl = "1h", origin = "news" }}
            follow.url = "{}"
            [[follow.table]]
            name = "articles"
            invalidate = [{{ cache = "articles", key = ["id"] }}]
            tags = ["author:{{author_id}}"]
            narrow = true"#,
            redis.url(),
            database.url()
        );
        std::fs::write(&file, text).expect("cannot write the file");
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .expect("no runtime");
        let sql = runtime.block_on(Sql::connect(&seawall::Seawall::local(), &database.url()));
        let mut stage =
            Self { readers: Vec::new(), follower: None, sql, runtime, database, redis, file };
        stage.start_follower();
        stage.catch_up();
        stage.readers = vec![stage.cast("reader"), stage.cast("reader")];
        stage
    }

    fn cast(&self, role: &str) -> Actor {
        let (file, url) = (self.file.path(), self.database.url());
        let mut actor = Actor::start(role, |command| command.arg(file).env(roles::DATABASE, url));
        actor.reply::<()>();
        actor
    }

    fn start_follower(&mut self) {
        self.follower = Some(self.cast("follower"));
    }

    fn catch_up(&mut self) -> roles::Progress {
        let follower = self.follower.as_mut().expect("the follower is running");
        follower.order(Order::CatchUp);
        follower.reply()
    }

    fn ask_readers<T: DeserializeOwned>(&mut self, order: Order) -> Vec<T> {
        self.readers.iter_mut().for_each(|reader| reader.order(order));
        self.readers.iter_mut().map(Actor::reply).collect()
    }
}

/// A row for each database that is installed, and each of `variants`.
fn table<V: Copy + Sync>(
    report: &mut Report,
    title: &str,
    variants: &[(&str, V)],
    run: impl Fn(Brand, V) -> Finding + Sync,
) {
    let (run, mut trials) = (&run, Vec::new());
    for (name, brand) in
        [("MariaDB", Brand::MariaDb), ("MySQL", Brand::MySql), ("PostgreSQL", Brand::Postgres)]
    {
        for &(label, variant) in variants.iter().filter(|_| brand.is_installed()) {
            let case = Case { subject: Subject::Seawall, backend: Backend::Redis, cut: None };
            let label = format!("{name}{label}");
            trials.push(Trial {
                label,
                case,
                alone: true,
                run: Box::new(move || run(brand, variant)),
            });
        }
    }
    report.table(title, trials, 1);
}
