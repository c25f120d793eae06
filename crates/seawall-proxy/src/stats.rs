//! What the stats port tells, under twemproxy's names.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use crossbeam_utils::CachePadded;
use serde_json::{Map, Value, json};

use crate::pool::Pool;

/// Those after the semicolon are only for the metrics, so that the port keeps to twemproxy's fields.
macro_rules! stats {
    ($kind:ident, $counts:ident: $($stat:ident $name:literal $meaning:literal,)+ $(; $($unlisted:ident),+)?) => {
        #[derive(Clone, Copy, PartialEq)]
        pub enum $kind {
            $($stat,)+
            $($($unlisted,)+)?
        }

        impl $kind {
            const ALL: &[(Self, &str, &str)] = &[$((Self::$stat, $name, $meaning),)+];
        }

        /// One worker's share.
        #[derive(Default)]
        pub struct $counts(CachePadded<[AtomicI64; [$($kind::$stat,)+ $($($kind::$unlisted,)+)?].len()]>);

        impl $counts {
            #[inline]
            pub fn add(&self, stat: $kind, amount: i64) {
                if amount != 0 {
                    self.0[stat as usize].fetch_add(amount, Relaxed);
                }
            }

            pub fn get(&self, stat: $kind) -> i64 {
                self.0[stat as usize].load(Relaxed)
            }
        }
    };
}

stats! { PoolStat, PoolCounts:
    ClientEof "client_eof" "clients that have closed their connection",
    ClientErrors "client_err" "clients that were lost to an error, or turned away",
    Clients "client_connections" "clients that are connected now",
    Ejects "server_ejects" "times that a server was taken out of use",
    ForwardErrors "forward_error" "requests that got no reply from their server",
    Fragments "fragments" "parts that commands were split into",
}

stats! { ServerStat, ServerCounts:
    Eof "server_eof" "connections that the server has closed",
    Errors "server_err" "connections that have failed",
    Timeouts "server_timedout" "connections that have timed out",
    Connections "server_connections" "connections that are open now",
    EjectedAt "server_ejected_at" "when it was last taken out of use, in microseconds of Unix time",
    Requests "requests" "requests for it; each key of a retrieval is one",
    RequestBytes "request_bytes" "their bytes",
    Responses "responses" "replies from it",
    ResponseBytes "response_bytes" "their bytes",
    InQueue "in_queue" "requests that are yet to be sent",
    InQueueBytes "in_queue_bytes" "their bytes",
    OutQueue "out_queue" "requests that are sent and yet to be answered",
    OutQueueBytes "out_queue_bytes" "their bytes",
    ; Hits, Misses
}

/// The name and the meaning of each field of a pool and of a server, as text.
pub fn describe_stats() -> String {
    fn lines<S>(all: &[(S, &str, &str)]) -> String {
        all.iter().map(|(_, name, meaning)| format!("  {name:20}{meaning}\n")).collect()
    }
    format!("pool stats:\n{}\nserver stats:\n{}", lines(PoolStat::ALL), lines(ServerStat::ALL))
}

pub fn report(pools: &[Arc<Pool>], uptime: Duration) -> Value {
    let (mut report, mut open, mut closed) = (Map::new(), 0, 0);
    for pool in pools {
        let own = PoolStat::ALL
            .iter()
            .map(|(stat, name, _)| ((*name).into(), pool.lasting.total(*stat).into()));
        let mut fields = Map::from_iter(own);
        for member in pool.placement.members() {
            let server = &pool.servers[member.node];
            let own =
                ServerStat::ALL.iter().map(|(stat, name, _)| (*name, server.node.total(*stat)));
            let is_named = !member.name.is_empty() && !fields.contains_key(&member.name);
            let name = if is_named { member.name.clone() } else { server.endpoint.ring_name() };
            fields.insert(name, Value::from_iter(own));
        }
        let servers = |stat| pool.servers.iter().map(|server| server.node.total(stat)).sum::<i64>();
        open += pool.lasting.clients() + servers(ServerStat::Connections) + 1;
        closed +=
            pool.lasting.total(PoolStat::ClientEof) + pool.lasting.total(PoolStat::ClientErrors);
        closed += [ServerStat::Eof, ServerStat::Errors, ServerStat::Timeouts]
            .map(servers)
            .iter()
            .sum::<i64>();
        report.insert(pool.settings.name.clone(), fields.into());
    }
    // Collectors for twemproxy go by the service's name, and take any other field for a pool.
    let head = [
        ("service", json!("nutcracker")),
        ("source", json!(gethostname::gethostname().to_string_lossy())),
        ("version", json!(concat!("seawall-", env!("CARGO_PKG_VERSION")))),
        ("uptime", json!(uptime.as_secs())),
        ("timestamp", json!(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs())),
        ("total_connections", json!(open + closed)),
        ("curr_connections", json!(open)),
    ];
    Value::from_iter(head.map(|(name, value)| (name.to_owned(), value)).into_iter().chain(report))
}
