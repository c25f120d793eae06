//! Puts each scenario to the service three ways, and prints what it measured.

mod client;
pub mod rivals;
mod scenarios;

use anyhow::{Result, ensure};

use self::client::Client;
use self::scenarios::Scenario;
use crate::site::{Caching, Deployment, Site};

const ALL: [(Caching, &str); 3] =
    [(Caching::None, "none"), (Caching::ByHand, "by hand"), (Caching::Seawall, "Seawall")];

pub async fn run(deployment: &Deployment) -> Result<()> {
    deployment.check().await?;
    print_row(
        "scenario",
        "cache",
        ["requests", "queries", "p50 ms", "p99 ms", "wrong"].map(String::from),
    );
    let mut seawall_was_right = true;
    for scenario in Scenario::ALL {
        println!();
        for (caching, name) in ALL {
            let site = Site::start(deployment, caching, scenario.ttl()).await?;
            let client = Client::new(&site.urls)?;
            scenario.play(&client).await?;

            let (queries, seen) = (client.queries().await?.to_string(), client.finish());
            let [p50, p99] = [50, 99].map(|at| format!("{:.2}", seen.millis_at_percentile(at)));
            let requests = seen.requests().to_string();
            print_row(scenario.name(), name, [requests, queries, p50, p99, seen.wrong.to_string()]);
            seawall_was_right &= caching != Caching::Seawall || seen.wrong == 0;
            site.stop().await?;
        }
    }
    println!(
        "\nqueries: reads that reached SQLite. wrong: answers that contradict a finished write."
    );
    println!(
        "by hand: the usual cache-aside. Look in a map, query on a miss, delete after a write."
    );
    if deployment.remote.is_some() {
        let processes = deployment.processes;
        println!("{processes} processes took the requests in turn, and had 1 s to follow a write.");
    }
    ensure!(seawall_was_right, "Seawall gave a wrong answer");
    Ok(())
}

fn print_row(scenario: &str, cache: &str, figures: [String; 5]) {
    let figures: String = figures.iter().map(|figure| format!("{figure:>10}")).collect();
    println!("{scenario:<24}{cache:<8}{figures}");
}
