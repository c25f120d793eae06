//! Every metric that Seawall has. docs/monitoring.md lists them, and a test keeps it in step.

/// How a metric's values change, and how two of them combine.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Counter,
    /// A gauge whose values add up.
    Amount,
    /// A gauge of which the highest value counts.
    Level,
    Histogram,
}

pub(crate) struct Description {
    pub name: &'static str,
    pub kind: Kind,
    pub labels: &'static [&'static str],
    pub help: &'static str,
}

macro_rules! catalogue {
    ($($metric:ident $kind:ident $name:literal [$($label:ident),*] $help:literal)+) => {
        /// A quantity that is reported.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum Metric {
            $(#[doc = $help] $metric,)+
        }

        impl Metric {
            /// All of them.
            pub const ALL: &[Self] = &[$(Self::$metric,)+];

            pub(crate) fn describe(self) -> Description {
                match self {
                    $(Self::$metric => Description {
                        name: concat!("seawall_", $name),
                        kind: Kind::$kind,
                        labels: &[$(stringify!($label)),*],
                        help: $help,
                    },)+
                }
            }
        }
    };
}

impl Metric {
    /// Its name in Prometheus and in the `metrics` facade.
    pub fn name(self) -> &'static str {
        self.describe().name
    }
}

catalogue! {
    Reads Counter "cache_reads_total" [cache] "Keys that were read."
    Hits Counter "cache_hits_total" [cache, tier] "Reads that a tier answered."
    Shared Counter "cache_shared_total" [cache] "Misses that another caller's load answered."
    Filtered Counter "cache_filtered_total" [cache] "Misses that the membership filter answered."
    LoadsSaved Counter "cache_loads_saved_total" [cache] "Reads answered with no load of their own."
    Stale Counter "cache_stale_total" [cache] "Answers that were past their TTL."
    Absent Counter "cache_absent_total" [cache] "Hits which said that the key is absent."
    Loads Counter "cache_loads_total" [cache] "Keys that a loader answered."
    Failures Counter "cache_failures_total" [cache] "Keys whose load failed, timed out or was refused."
    RemoteFaults Counter "cache_remote_faults_total" [cache] "Keys that had to do without the remote tier."
    NotStored Counter "cache_not_stored_total" [cache] "Values that could not be put in the remote tier."
    Undecodable Counter "cache_undecodable_total" [cache] "Remote entries that did not decode."
    Evictions Counter "cache_evictions_total" [cache] "Local values dropped for lack of room."
    Expirations Counter "cache_expirations_total" [cache] "Local values dropped for their age."
    Entries Amount "cache_entries" [cache] "Values in the local tier."
    AbsentEntries Amount "cache_absent_entries" [cache] "Keys that the local tier holds as absent."
    MostEntries Amount "cache_capacity_entries" [cache] "The local tier's bound, without a weigher."
    Bytes Amount "cache_size_bytes" [cache] "The local values' weight, with a weigher."
    MostBytes Amount "cache_capacity_bytes" [cache] "The local tier's bound, with a weigher."
    RefreshQueue Amount "cache_queued_refreshes" [cache] "Keys that wait for a background load."
    RefreshesDropped Counter "cache_dropped_refreshes_total" [cache] "Keys that found their queue full."

    LoadTime Histogram "origin_load_duration_seconds" [origin] "How long each call of a loader took."
    LoadErrors Counter "origin_errors_total" [origin, reason] "Calls of a loader that failed or timed out."
    Refusals Counter "origin_refusals_total" [origin, reason] "Loads that the guard did not let through."
    RunningLoads Amount "origin_running_loads" [origin] "Loads that hold a permit."
    QueuedLoads Amount "origin_queued_loads" [origin] "Loads that wait for a permit."
    MostLoads Amount "origin_max_loads" [origin] "How many loads may run at once."
    Breaker Level "origin_breaker_state" [origin] "0 if the breaker is closed, 1 if half open, 2 if open."

    QueuedInvalidations Amount "queued_invalidations" [] "Invalidations that have yet to reach a node."
    CoherenceLag Level "coherence_lag_seconds" [] "The time since every node was last heard, where there is a channel."
    CoherenceBound Level "coherence_bound_seconds" [] "The longest that an invalidated value can be served."
    Restarts Counter "node_restarts_total" [] "Times that a node was seen to restart or to be replaced."
    NodeUp Level "node_up" [node] "1 if the node is in use, and 0 if its breaker is open."
    NodeRequests Counter "node_requests_total" [node, operation] "Requests that the node answered."
    NodeErrors Counter "node_errors_total" [node] "Requests that the node refused or did not answer."
    RoundTrip Histogram "node_round_trip_seconds" [node] "How long the node took to answer each batch."

    Uncached Counter "sql_uncached_total" [cache, reason] "Queries that could not be cached."
    BroadWrites Counter "sql_broad_writes_total" [cache] "Writes that invalidated all of a database's queries."

    FollowerUp Level "follower_up" [database] "1 if the follower reads the log, or stands by for another."
    FollowerLag Level "follower_lag_seconds" [database] "How long the oldest change has waited to be invalidated."
    FollowedRows Counter "follower_rows_total" [database] "Changed rows that the follower has read."
    FollowedBroadly Counter "follower_broad_total" [database] "Times that the follower has invalidated broadly."

    Clients Amount "proxy_clients" [pool] "Clients that are connected."
    HotHits Counter "proxy_hot_hits_total" [pool] "Reads that the proxy answered from its own memory."
    ForwardErrors Counter "proxy_errors_total" [pool] "Requests that got no reply from their server."
    Ejections Counter "proxy_ejections_total" [pool] "Times that a server was taken out of use."
    Tasks Amount "proxy_tasks" [] "Tasks that are alive on the proxy's worker threads."
    ServerUp Level "proxy_server_up" [pool, server] "1 unless the server is out of use, or failed its last request."
    ServerRequests Counter "proxy_server_requests_total" [pool, server] "Requests for the server, a key at a time."
    ServerHits Counter "proxy_server_hits_total" [pool, server] "Reads of a value that the server had."
    ServerMisses Counter "proxy_server_misses_total" [pool, server] "Reads of a value that the server lacked."
    ServerQueue Amount "proxy_server_queued_requests" [pool, server] "Requests that are yet to be answered."

    Resident Level "process_resident_bytes" [] "The whole process's resident memory. It is not in the facade."
}
