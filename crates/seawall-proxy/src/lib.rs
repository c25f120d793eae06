//! A proxy for Redis and memcached, which takes twemproxy's place and its file.
//!
//! Most users want the `seawall proxy` command. This is the same as a library:
//!
//! ```no_run
//! # async fn run() -> Result<(), seawall_proxy::Error> {
//! use seawall_proxy::{Config, Options, Proxy};
//!
//! let config = Config::read("nutcracker.yml".as_ref())?;
//! let proxy = Proxy::start(config, Options::default()).await?;
//! // Until it is time to stop:
//! proxy.drain().await;
//! # Ok(()) }
//! ```

// For maintainers:
//
// client/ (parse, order the replies) → station/ (hot key, homes, copies) → link/ (one socket, shared)
//
// Each worker thread has its own clients and links, and nothing on that path waits or locks in a plain
// pool. Workers share only `pool/`.
//
// - A request is passed on only if its server must answer it exactly once (`wire/`), and a link that
//   times out or is surprised is closed. So no client gets another's reply.
// - A key is marked in a server's ledger before a write passes that server by, and is deleted there
//   before it is used again (`pool/ledger.rs`).
// - Whatever takes several steps on a key has its turn (`pool/turns.rs`): a write to two homes, a
//   copy, or a delete of something dirty.
// - A hot reply stands only while its key's stamp shows no write (`pool/stamps.rs`).

mod buffers;
mod client;
mod config;
mod limits;
mod link;
mod listen;
mod metrics;
mod pool;
mod proxy;
mod station;
mod stats;
#[doc(hidden)]
pub mod wire;
mod worker;

pub use config::Config;
pub use proxy::{Options, Proxy};
/// Why a file cannot be used, or an address cannot be listened on.
pub use seawall_remote::file::Mistake as Error;
pub use stats::describe_stats;

/// For `fuzz/`.
#[cfg(fuzzing)]
pub mod fuzz {
    pub use crate::link::fuzz::replies;

    /// Whether the file is valid in either format. It looks up no server.
    pub fn file(path: &std::path::Path) -> bool {
        crate::config::nutcracker::read(path).is_ok() || crate::config::toml::read(path).is_ok()
    }
}
