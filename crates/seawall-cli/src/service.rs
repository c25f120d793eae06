//! What the commands that stay running have in common: a log and a dashboard.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};

use anyhow::{Context, Result};
use seawall::Monitor;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tracing::Level;
use tracing_subscriber::fmt::writer::BoxMakeWriter;

use crate::output::Output;

#[derive(clap::Args)]
pub struct Dashboard {
    /// Serve a dashboard, and Prometheus metrics at /metrics, on this port of loopback or at this
    /// HOST:PORT. It shows keys, and asks for no password
    #[arg(long, value_name = "ADDRESS", num_args = 0..=1, default_missing_value = "9480", value_parser = address)]
    dashboard: Option<SocketAddr>,
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    match text.trim_start_matches(':').parse() {
        Ok(port) => Ok((Ipv4Addr::LOCALHOST, port).into()),
        Err(_) => text
            .to_socket_addrs()
            .ok()
            .and_then(|mut all| all.next())
            .ok_or("expected a port, or HOST:PORT"),
    }
}

impl Dashboard {
    /// It is served until the result is dropped.
    pub async fn serve(&self, monitor: &Monitor) -> Result<JoinSet<std::io::Result<()>>> {
        let mut serving = JoinSet::new();
        if let Some(address) = self.dashboard {
            let refused = || {
                format!(
                    "the dashboard cannot be served on {address}; give --dashboard another port"
                )
            };
            let listener = TcpListener::bind(address).await.with_context(refused)?;
            tracing::info!(url = %format_args!("http://{}/", listener.local_addr()?), "the dashboard is up");
            serving.spawn(monitor.serve(listener));
        }
        Ok(serving)
    }
}

pub fn log(writer: BoxMakeWriter, level: Level, output: Output) {
    let log =
        tracing_subscriber::fmt().with_max_level(level).with_target(false).with_writer(writer);
    if output.json { log.json().flatten_event(true).init() } else { log.init() }
}
