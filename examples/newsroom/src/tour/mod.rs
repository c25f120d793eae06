//! Puts the same traffic to the service at each step of docs/tour.md, and counts the queries.

mod steps;

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use seawall::Seawall;
use tokio::time::{Instant, sleep, sleep_until};

use self::steps::{Desk, Step};
use newsroom::database::Database;

const STEPS: [(Step, &str); 8] = [
    (Step::NoCache, "0 no cache"),
    (Step::Attributes, "1 attributes"),
    (Step::Batches, "2 batches"),
    (Step::Loading, "3 loading cache"),
    (Step::RefreshQueue, "4 refresh queue"),
    (Step::Filter, "5 filter"),
    (Step::WarmUp, "6 warm-up"),
    (Step::File, "7 longer TTL"),
];
/// Until the last step, so that there is expiry to see.
const CAUTIOUS: &str = "cache.'*'.ttl = '1s'";
const READERS: usize = 32;

#[derive(Clone, Copy, PartialEq)]
enum Traffic {
    /// Just after a restart, 1,000 reads of 300 articles.
    Restart,
    /// 100 reads of the three front pages.
    Fronts,
    /// 20 articles, each read 25 times in 2.5 s.
    Steady,
    /// 100 articles are edited, and a moment later each is read, one after another.
    Edits,
    /// 1,000 different ids that do not exist.
    Absent,
}

pub async fn run() -> Result<()> {
    use Traffic::*;
    println!(
        "{:<18}{:>9}{:>9}{:>9}{:>9}{:>9}",
        "queries", "restart", "fronts", "steady", "edits", "absent"
    );
    for (step, name) in STEPS {
        let folder = tempfile::tempdir()?;
        let file = if step == Step::File { include_str!("../../seawall.toml") } else { CAUTIOUS };
        std::fs::write(folder.path().join("seawall.toml"), file)?;
        Database::seed(&folder.path().join("news.sqlite")).await?;
        if step >= Step::WarmUp {
            // The run before the restart, which leaves its hot keys.
            count(step, Restart, folder.path()).await?;
        }
        let mut row = format!("{name:<18}");
        for traffic in [Restart, Fronts, Steady, Edits, Absent] {
            row += &format!("{:>9}", count(step, traffic, folder.path()).await?);
            std::fs::write(folder.path().join("hot.keys"), "")?;
        }
        println!("{row}");
    }
    Ok(())
}

/// Starts the service anew. Only a restart is charged for the queries that it makes to get ready.
async fn count(step: Step, traffic: Traffic, folder: &Path) -> Result<u64> {
    let db = Database::open(&folder.join("news.sqlite")).await?;
    let wall = Seawall::from_file(folder.join("seawall.toml")).await?;
    let desk = Desk::new(step, &wall, db.clone(), &folder.join("hot.keys"))?;
    wall.ready().await;
    let before = if traffic == Traffic::Restart { 0 } else { db.reads() };
    traffic.play(&desk).await?;
    wall.shutdown().await?;
    drop(desk);
    db.close().await;
    Ok(db.reads() - before)
}

async fn read_all(desk: &Desk, ids: impl Iterator<Item = i64>, exist: bool) -> Result<()> {
    let read = async |id| {
        ensure!(
            desk.article(id).await?.map(|article| article.id) == exist.then_some(id),
            "a wrong answer"
        );
        Ok(())
    };
    stream::iter(ids).map(read).buffer_unordered(READERS).try_collect().await
}

impl Traffic {
    async fn play(self, desk: &Desk) -> Result<()> {
        match self {
            Self::Restart => read_all(desk, (0..1000).map(|read| 1 + read % 300), true).await?,
            Self::Fronts => {
                for section in ["world", "science", "sport"].into_iter().cycle().take(100) {
                    ensure!(desk.front_page(section).await?.len() == 10, "a short front page");
                }
            }
            Self::Steady => {
                let began = Instant::now();
                for wave in 0..25 {
                    sleep_until(began + wave * Duration::from_millis(100)).await;
                    read_all(desk, 1..=20, true).await?;
                }
            }
            Self::Edits => {
                for id in 1..=100 {
                    desk.retitle(id, "Corrected").await?;
                }
                sleep(Duration::from_millis(300)).await;
                for id in 1..=100 {
                    ensure!(
                        desk.article(id).await?.is_some_and(|found| found.title == "Corrected"),
                        "an old title"
                    );
                }
            }
            Self::Absent => read_all(desk, 1_000_000..1_001_000, false).await?,
        }
        Ok(())
    }
}
