//! Runs the service on free loopback ports, over a database of its own in a temporary folder.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use axum::routing::get;
use seawall::Seawall;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio::process::{Child, Command};
use tokio::task::JoinHandle;

use crate::demo::rivals;
use newsroom::database::Database;
use newsroom::service::{self, News};

/// Without a `remote`, the service runs in this process.
pub struct Deployment {
    pub remote: Option<String>,
    pub processes: usize,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Caching {
    None,
    ByHand,
    Seawall,
}

pub struct Site {
    pub urls: Vec<String>,
    here: Option<Server>,
    workers: Vec<Child>,
    _folder: tempfile::TempDir,
}

/// What a process is to serve. A worker gets it on standard input.
#[derive(Serialize, Deserialize)]
struct Orders {
    database: PathBuf,
    caching: Caching,
    ttl: Duration,
    config: PathBuf,
}

struct Server {
    url: String,
    db: Database,
    wall: Seawall,
    task: JoinHandle<std::io::Result<()>>,
}

impl Deployment {
    /// The project's file, with this run's TTL and server. The URL may hold a password, so it goes by
    /// the environment. The namespace is new, so that no run sees another's entries.
    fn config(&self, ttl: Duration) -> String {
        let (base, millis) = (newsroom::SETTINGS, ttl.as_millis());
        let remote = format!(
            "[remote]\nurl = '${{NEWSROOM_REMOTE}}'\nnamespace = 'newsroom-{:08x}'",
            fastrand::u32(..)
        );
        format!(
            "{base}\n[cache.articles]\nttl = '{millis}ms'\n{}",
            if self.remote.is_some() { &remote } else { "" }
        )
    }

    /// Fails if the remote tier is unusable or down, which would make for misleading figures.
    pub async fn check(&self) -> Result<()> {
        let Some(url) = &self.remote else { return Ok(()) };
        let nodes = Seawall::connect(url)
            .await?
            .remote_status()
            .into_iter()
            .flat_map(|status| status.nodes);
        match nodes.filter_map(|node| node.fault).next() {
            Some(fault) => bail!("the remote tier is down: {fault}"),
            None => Ok(()),
        }
    }
}

impl Site {
    pub async fn start(deployment: &Deployment, caching: Caching, ttl: Duration) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let database = folder.path().join("news.sqlite");
        Database::seed(&database).await?;
        let config = folder.path().join("seawall.toml");
        std::fs::write(&config, deployment.config(ttl))?;
        let orders = Orders { database, caching, ttl, config };

        let mut site = Self { urls: Vec::new(), here: None, workers: Vec::new(), _folder: folder };
        let Some(remote) = &deployment.remote else {
            site.urls.push(site.here.insert(Server::start(&orders).await?).url.clone());
            return Ok(site);
        };
        for _ in 0..deployment.processes {
            let mut command = Command::new(std::env::current_exe()?);
            command.env("NEWSROOM_REMOTE", remote);
            let mut worker =
                command.arg("--worker").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
            let (input, output) =
                worker.stdin.as_mut().zip(worker.stdout.as_mut()).context("no pipes")?;
            input.write_all((serde_json::to_string(&orders)? + "\n").as_bytes()).await?;
            site.urls.push(
                BufReader::new(output)
                    .lines()
                    .next_line()
                    .await?
                    .context("a worker did not start")?,
            );
            site.workers.push(worker);
        }
        Ok(site)
    }

    pub async fn stop(self) -> Result<()> {
        for mut worker in self.workers {
            // This closes its input first.
            worker.wait().await?;
        }
        match self.here {
            Some(server) => server.stop().await,
            None => Ok(()),
        }
    }
}

/// Serves as ordered on standard input, until that closes.
pub async fn work() -> Result<()> {
    let mut input = BufReader::new(tokio::io::stdin()).lines();
    let server =
        Server::start(&serde_json::from_str(&input.next_line().await?.context("no orders")?)?)
            .await?;
    println!("{}", server.url);
    input.next_line().await?;
    server.stop().await
}

impl Server {
    async fn start(orders: &Orders) -> Result<Self> {
        let db = Database::open(&orders.database).await?;
        let wall = match orders.caching {
            Caching::Seawall => Seawall::from_file(&orders.config).await?,
            _ => Seawall::local(),
        };
        let service = match orders.caching {
            Caching::None => rivals::router(db.clone(), None),
            Caching::ByHand => rivals::router(db.clone(), Some(orders.ttl)),
            Caching::Seawall => service::router(News::new(&wall, db.clone())?)
                .nest("/seawall", wall.monitor().router()),
        };
        let counted = db.clone();
        let service = service.route("/queries", get(async move || counted.reads().to_string()));

        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let url = format!("http://{}", listener.local_addr()?);
        Ok(Self { url, db, wall, task: tokio::spawn(axum::serve(listener, service).into_future()) })
    }

    async fn stop(self) -> Result<()> {
        self.task.abort();
        self.db.close().await;
        Ok(self.wall.shutdown().await?)
    }
}
