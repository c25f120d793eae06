//! Runs the news service. `site.rs` does so as one process or
//! several, and `demo/` drives and measures it. `tour/` measures the steps of docs/tour.md, and
//! `live.rs` lets a database's own log keep the pages right.

mod demo;
mod live;
mod site;
mod tour;

use std::num::NonZero;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;

use crate::site::{Caching, Deployment, Site};

/// Seeds a news service, drives it over HTTP with and without Seawall, and prints what happened.
#[derive(Parser)]
struct Args {
    /// Keep the service up instead, until Ctrl-C
    #[arg(long)]
    serve: bool,
    /// Add caching one step at a time instead, and count the queries at each
    #[arg(long, exclusive = true)]
    tour: bool,
    /// Serve from this MySQL, MariaDB or PostgreSQL database instead, and follow its log
    #[arg(long, value_name = "URL", exclusive = true)]
    database: Option<String>,
    /// Run as several processes that share this server, such as redis://127.0.0.1:6379
    #[arg(long, value_name = "URL")]
    remote: Option<String>,
    /// How many processes to run with --remote
    #[arg(long, value_name = "COUNT", default_value = "4", requires = "remote")]
    processes: NonZero<usize>,
    /// Be one of those processes
    #[arg(long, hide = true, exclusive = true)]
    worker: bool,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Args { serve, tour, database, remote, processes, worker } = Args::parse();
    if worker {
        return site::work().await;
    }
    if tour {
        return tour::run().await;
    }
    if let Some(url) = database {
        return live::run(&url).await;
    }
    let deployment = Deployment { remote, processes: processes.get() };
    if !serve {
        return demo::run(&deployment).await;
    }
    let site = Site::start(&deployment, Caching::Seawall, Duration::from_secs(60)).await?;
    let (first, last) = (&site.urls[0], &site.urls[site.urls.len() - 1]);
    println!("Serving on {} until Ctrl-C. Try:", site.urls.join(" "));
    println!("  curl {first}/articles/1");
    println!("  curl {first}/sections/science");
    println!("  curl -X PUT {last}/articles/1 -d 'A better title'");
    println!("  curl -X DELETE {last}/authors/1/articles");
    println!("Watch the cache at {first}/seawall, or have Prometheus read {first}/seawall/metrics");
    tokio::signal::ctrl_c().await?;
    site.stop().await
}
