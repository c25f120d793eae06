//! Puts each scenario to the service three ways, and prints what it measured.

mod client;
mod rivals;
mod scenarios;

use anyhow::{Result, ensure};

use self::client::Client;
use self::scenarios::Scenario;
use crate::{Server, service};

#[derive(Clone, Copy, PartialEq)]
enum Caching {
    None,
    ByHand,
    Seawall,
}

const ALL: [(Caching, &str); 3] =
    [(Caching::None, "none"), (Caching::ByHand, "by hand"), (Caching::Seawall, "Seawall")];

pub async fn run() -> Result<()> {
    print_row(
        "scenario",
        "cache",
        ["requests", "queries", "p50 ms", "p99 ms", "wrong"].map(String::from),
    );
    let mut seawall_was_right = true;
    for scenario in Scenario::ALL {
        println!();
        for (caching, name) in ALL {
            let server = Server::start(|db| match caching {
                Caching::None => Ok(rivals::router(db, None)),
                Caching::ByHand => Ok(rivals::router(db, Some(scenario.ttl()))),
                Caching::Seawall => Ok(service::router(db, scenario.ttl())?),
            })
            .await?;
            let client = Client::new(&server.url)?;
            scenario.play(&client).await?;

            let seen = client.finish();
            let [p50, p99] = [50, 99].map(|at| format!("{:.2}", seen.millis_at_percentile(at)));
            let (requests, queries) = (seen.requests().to_string(), server.db.reads().to_string());
            print_row(scenario.name(), name, [requests, queries, p50, p99, seen.wrong.to_string()]);
            seawall_was_right &= caching != Caching::Seawall || seen.wrong == 0;
            server.stop().await;
        }
    }
    println!(
        "\nqueries: reads that reached SQLite. wrong: answers that contradict a finished write."
    );
    println!(
        "by hand: the usual cache-aside. Look in a map, query on a miss, delete after a write."
    );
    ensure!(seawall_was_right, "Seawall gave a wrong answer");
    Ok(())
}

fn print_row(scenario: &str, cache: &str, figures: [String; 5]) {
    let figures: String = figures.iter().map(|figure| format!("{figure:>10}")).collect();
    println!("{scenario:<24}{cache:<8}{figures}");
}
