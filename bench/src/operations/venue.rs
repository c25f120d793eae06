//! The servers of one kind of pool, with an instance and a bare client on them.

use std::any::Any;

use anyhow::Result;
use futures_util::future::try_join_all;
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, IntoConnectionInfo, RedisConnectionInfo};
use seawall::Seawall;
use seawall_testbed::{Cluster, Redis, Twemproxy};

use super::TASKS;
use super::bare::Bare;
use super::ours::ROOM;
use crate::remote::{PATIENCE, roomy_memcached};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Backend {
    Embedded,
    Redis,
    Memcached,
    Twemproxy,
    Cluster,
    Ring,
    Mirror,
    Migration,
}

pub struct Venue {
    pub wall: Seawall,
    pub bare: Bare,
    _servers: Box<dyn Any>,
}

impl Backend {
    /// The bare client has the same nodes, or for a Cluster as many plain ones.
    pub async fn start(self) -> Result<Venue> {
        let nodes = [(); 3].map(|()| Redis::start());
        let [a, b, c] = nodes.each_ref().map(Redis::url);
        let mut urls = match self {
            Self::Cluster | Self::Ring => vec![vec![a.clone(), b.clone(), c.clone()]],
            Self::Mirror | Self::Migration => vec![vec![a.clone(), b.clone()], vec![c.clone()]],
            _ => vec![vec![a.clone()]],
        };
        let sides = format!("[pool.a]\nservers = ['{a}', '{b}']\n[pool.b]\nservers = ['{c}']");
        let (remote, more): (_, Box<dyn Any>) = match self {
            Self::Embedded => {
                let bare = Bare::Quick(quick_cache::sync::Cache::new(ROOM));
                return Ok(Venue { wall: Seawall::local(), bare, _servers: Box::new(()) });
            }
            Self::Memcached => {
                let (server, mut clients) = (roomy_memcached(), Vec::new());
                for _ in 0..TASKS {
                    clients.push(
                        async_memcached::Client::new(format!("tcp://{}", server.address()))
                            .await?
                            .into(),
                    );
                }
                let wall = instance(&format!("url = '{}'", server.url())).await?;
                return Ok(Venue {
                    wall,
                    bare: Bare::Memcached(clients),
                    _servers: Box::new(server),
                });
            }
            Self::Redis => (format!("url = '{a}'"), Box::new(())),
            Self::Twemproxy => {
                let proxy = Twemproxy::over_redis(&nodes[..2]);
                urls = vec![vec![proxy.url()]];
                (format!("url = '{}'", proxy.url()), Box::new(proxy))
            }
            Self::Cluster => {
                let cluster = Cluster::start();
                (format!("url = '{}'", cluster.url()), Box::new(cluster))
            }
            Self::Ring => (format!("servers = {:?}", [a, b, c]), Box::new(())),
            Self::Mirror => (format!("mirror = ['a', 'b']\n{sides}"), Box::new(())),
            Self::Migration => (
                format!("migrate_from = 'a'\nmigrate_to = 'b'\nstage = 'fill'\n{sides}"),
                Box::new(()),
            ),
        };
        let bare = Bare::Redis(
            try_join_all(urls.iter().map(|side| try_join_all(side.iter().map(|url| connect(url)))))
                .await?,
        );
        Ok(Venue { wall: instance(&remote).await?, bare, _servers: Box::new((more, nodes)) })
    }
}

async fn instance(remote: &str) -> Result<Seawall> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, format!("[remote]\ndeadline = '{}s'\n{remote}", PATIENCE.as_secs()))?;
    Ok(Seawall::from_file(&file).await?)
}

async fn connect(url: &str) -> Result<MultiplexedConnection> {
    let plain = RedisConnectionInfo::default().set_skip_set_lib_name();
    let info = url.into_connection_info()?.set_redis_settings(plain);
    let client =
        redis::Client::open(info.set_tcp_settings(TcpSettings::default().set_nodelay(true)))?;
    let config = AsyncConnectionConfig::new().set_response_timeout(Some(PATIENCE));
    Ok(client.get_multiplexed_async_connection_with_config(&config).await?)
}
