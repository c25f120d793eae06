//! Real servers on loopback, for tests, drills and benchmarks.
//!
//! Each set-up starts on free ports with a folder of its own, returns once it answers, gives the
//! URL that reaches it, and is killed when dropped. Every call blocks, and panics on failure.
//! Every server dereferences to its [`Process`], which can be frozen, killed and restarted.
//!
//! `SEAWALL_REDIS_SERVER` names the program to run as Redis, such as `valkey-server`, and
//! `SEAWALL_MYSQL_BIN` and `SEAWALL_POSTGRES_BIN` the folders with those databases' programs.
//!
//! ```no_run
//! let redis = seawall_testbed::Redis::builder().args(["--appendonly", "yes"]).start();
//! let url = redis.url();
//! redis.restart();
//! assert_eq!(redis.query::<u64>(&["DBSIZE"]), 0);
//! ```

mod certificates;
mod cluster;
mod database;
mod memcached;
mod port;
mod process;
mod proxy;
mod redis;
mod sentinel;
pub mod table;
mod twemproxy;

pub use self::certificates::Certificates;
pub use self::cluster::Cluster;
pub use self::database::{Brand, Database, DatabaseBuilder};
pub use self::memcached::{Memcached, MemcachedBuilder};
pub use self::port::Port;
pub use self::process::{Process, wait_until};
pub use self::proxy::Proxy;
pub use self::redis::{Redis, RedisBuilder};
pub use self::sentinel::Sentinel;
pub use self::twemproxy::Twemproxy;

/// How clients reach a server.
#[derive(Clone, Copy, Default, PartialEq)]
enum Transport {
    #[default]
    Tcp,
    Unix,
    Tls,
    MutualTls,
}
