//! The proxy's metrics, hot keys and rings.

use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use seawall_monitor::{Metric, Report, RingShare, Source};
use tokio::runtime::RuntimeMetrics;

use crate::pool::{Pool, Server};
use crate::stats::{PoolStat, ServerStat};

/// What is being served, and by whom.
#[derive(Default)]
pub struct Serving {
    pub pools: ArcSwap<Vec<Arc<Pool>>>,
    pub workers: Mutex<Vec<RuntimeMetrics>>,
}

impl Source for Serving {
    fn report(&self, report: &mut Report) {
        self.pools.load().iter().for_each(|pool| of_pool(pool, report));
        let tasks: usize = self.workers.lock().iter().map(RuntimeMetrics::num_alive_tasks).sum();
        report.put(Metric::Tasks, &[], tasks as f64);
    }
}

fn is_up(server: &Server) -> bool {
    !server.node.is_out() && server.node.failures() == 0
}

fn of_pool(pool: &Pool, report: &mut Report) {
    let (name, lasting) = (&*pool.settings.name, &pool.lasting);
    report.put(Metric::Clients, &[name], lasting.clients() as f64);
    report.put(Metric::ForwardErrors, &[name], lasting.total(PoolStat::ForwardErrors) as f64);
    report.put(Metric::Ejections, &[name], lasting.total(PoolStat::Ejects) as f64);
    pool.hot.as_ref().inspect(|hot| report.put(Metric::HotHits, &[name], hot.hits() as f64));

    for server in &pool.servers {
        let (address, total) = (server.endpoint.to_string(), |stat| server.node.total(stat));
        for (metric, value) in [
            (Metric::ServerUp, is_up(server).into()),
            (Metric::ServerRequests, total(ServerStat::Requests)),
            (Metric::ServerHits, total(ServerStat::Hits)),
            (Metric::ServerMisses, total(ServerStat::Misses)),
            (
                Metric::ServerQueue,
                (total(ServerStat::InQueue) + total(ServerStat::OutQueue)).max(0),
            ),
        ] {
            report.put(metric, &[name, &address], value as f64);
        }
        if let Some(details) = report.details().filter(|_| !is_up(server)) {
            let state =
                if server.node.is_out() { "is out of use" } else { "failed its last request" };
            details.troubles.push(format!("The server {address} of the pool {name} {state}."));
        }
    }

    let Some(details) = report.details() else { return };
    details.add_sample(name, lasting.sampler.take(), |key| match str::from_utf8(key) {
        Ok(text) if !text.contains(char::is_control) => text.into(),
        _ => key.escape_ascii().to_string(),
    });
    for (side, ring) in pool.placement.rings().iter().enumerate() {
        let side = pool.pairing().map(|pairing| format!(", {}", pairing.side_name(side)));
        details.rings.push(ring.view(
            format!("Pool {name}{}", side.unwrap_or_default()),
            |member| {
                let server = &pool.servers[member.node];
                vec![RingShare { node: server.endpoint.to_string(), share: 1.0, up: is_up(server) }]
            },
        ));
    }
}
