//! A news service behind Seawall. `service.rs` is the service; `demo/` drives and measures it.

mod database;
mod demo;
mod reply;
mod service;

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use clap::Parser;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use crate::database::Database;

/// Seeds a news service, drives it over HTTP with and without Seawall, and prints what happened.
#[derive(Parser)]
struct Args {
    /// Keep the service up instead, until Ctrl-C
    #[arg(long)]
    serve: bool,
}

#[tokio::main]
async fn main() -> Result<()> {
    if !Args::parse().serve {
        return demo::run().await;
    }
    let server = Server::start(|db| Ok(service::router(db, Duration::from_secs(60))?)).await?;
    let url = &server.url;
    println!("Serving on {url} until Ctrl-C. Try:");
    println!("  curl {url}/articles/1");
    println!("  curl {url}/sections/science");
    println!("  curl -X PUT {url}/articles/1 -d 'A better title'");
    println!("  curl -X DELETE {url}/authors/1/articles");
    tokio::signal::ctrl_c().await?;
    server.stop().await;
    Ok(())
}

/// A service on a free loopback port, with a database of its own in a temporary folder.
struct Server {
    url: String,
    db: Database,
    task: JoinHandle<std::io::Result<()>>,
    _folder: tempfile::TempDir,
}

impl Server {
    async fn start(service: impl FnOnce(Database) -> Result<Router>) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let db = Database::seed(folder.path()).await?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let url = format!("http://{}", listener.local_addr()?);
        let task = tokio::spawn(axum::serve(listener, service(db.clone())?).into_future());
        Ok(Self { url, db, task, _folder: folder })
    }

    async fn stop(self) {
        self.task.abort();
        self.db.close().await;
    }
}
