//! `seawall follow`.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{bail, ensure};
use seawall::Seawall;
use seawall_sql::{Follower, Following, State, Status};
use tokio::time::{Instant, sleep};
use tracing::Level;
use tracing_subscriber::fmt::writer::BoxMakeWriter;

use crate::output::Output;
use crate::service::{self, Dashboard};
use crate::signals::{Signal, Signals};

const GLANCES: Duration = Duration::from_secs(1);
/// How often it reports, when it keeps up and when it does not.
const REPORTS: Duration = Duration::from_secs(60);
const WARNINGS: Duration = Duration::from_secs(5);
const BEHIND: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(after_help = "Example:\n  seawall follow --config /etc/news/seawall.toml --dashboard")]
pub struct Args {
    /// A seawall.toml with [remote] and [follow]
    #[arg(short, long, value_name = "FILE", default_value = "seawall.toml")]
    config: PathBuf,

    #[command(flatten)]
    dashboard: Dashboard,
}

pub async fn run(Args { config, dashboard }: Args, output: Output) -> anyhow::Result<()> {
    service::log(BoxMakeWriter::new(io::stderr), Level::INFO, output);
    let mut signals = Signals::listen(false)?;
    let wall = Seawall::from_file(&config).await?;
    let follower = Follower::from_file(&wall, &config)?;
    ensure!(
        wall.remote_status().is_some(),
        "{} needs a [remote], through which the follower reaches the applications",
        config.display()
    );
    let _serving = dashboard.serve(wall.monitor()).await?;
    let following = tokio::select! {
        started = follower.start() => started?,
        () = stopped(&mut signals) => return Ok(()),
    };
    tokio::select! {
        failed = report(&wall, &following) => return failed,
        () = stopped(&mut signals) => {}
    }
    // What has not been applied is still after the saved position.
    following.stop().await;
    Ok(())
}

async fn stopped(signals: &mut Signals) {
    while signals.next().await == Signal::Reload {
        tracing::warn!(
            "the follower does not reload; restart it, and it goes on from its position"
        );
    }
}

/// Returns only if the follower has failed.
async fn report(wall: &Seawall, following: &Following) -> anyhow::Result<()> {
    let (mut last, mut was_behind) = (None::<Instant>, false);
    loop {
        sleep(GLANCES).await;
        let Status { state, lag, position, rows, fault, .. } = following.status();
        if state == State::Stopped {
            bail!("the follower has stopped");
        }
        // The follower says itself what is wrong.
        if fault.is_some() && lag <= BEHIND {
            continue;
        }
        let (is_behind, position) = (lag > BEHIND, position.unwrap_or_default());
        let pause = if is_behind { WARNINGS } else { REPORTS };
        if is_behind == was_behind && last.is_some_and(|last| last.elapsed() < pause) {
            continue;
        }
        let lag = format_args!("{:.1}s", lag.as_secs_f64());
        if is_behind {
            let nodes = wall.remote_status().into_iter().flat_map(|remote| remote.nodes);
            let remote = nodes.filter_map(|node| node.fault).next().map(tracing::field::display);
            tracing::warn!(?state, %lag, rows, position, remote, "behind");
        } else {
            tracing::info!(?state, %lag, rows, position, "up to date");
        }
        (last, was_behind) = (Some(Instant::now()), is_behind);
    }
}
