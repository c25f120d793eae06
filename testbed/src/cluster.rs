//! A Redis Cluster.

use std::ops::Range;

use redis::Value;

use crate::{Redis, RedisBuilder, wait_until};

const SLOTS: u16 = 16_384;

/// A cluster that starts with three primaries, and calls a node down after a second and a half.
pub struct Cluster {
    nodes: Vec<Redis>,
    settings: RedisBuilder,
}

impl Cluster {
    /// Starts three primaries with a third of the slots each.
    pub fn start() -> Self {
        Self::start_with(Redis::builder(), false)
    }

    /// The same, with a replica for each.
    pub fn with_replicas() -> Self {
        Self::start_with(Redis::builder(), true)
    }

    /// The same, with arguments or passwords for every node.
    pub fn start_with(node: RedisBuilder, replicas: bool) -> Self {
        let settings = node.clustered().args(["--cluster-node-timeout", "1500"]);
        let settings = settings.args(["--cluster-replica-validity-factor", "0"]);
        let settings = settings.args(["--cluster-allow-replica-migration", "no"]);
        let settings = settings.args(["--repl-diskless-sync-delay", "0"]);
        let mut cluster = Self { nodes: Vec::new(), settings };
        for third in 0..3 {
            let node = cluster.settings.clone().start();
            let [first, last] = [third * SLOTS / 3, (third + 1) * SLOTS / 3 - 1];
            node.run(&["CLUSTER", "SET-CONFIG-EPOCH", &(third + 1).to_string()]);
            node.run(&["CLUSTER", "ADDSLOTSRANGE", &first.to_string(), &last.to_string()]);
            cluster.join(node);
        }
        if replicas {
            (0..3).for_each(|_| cluster.join(cluster.settings.clone().start()));
            cluster.settle();
            let pairs = || cluster.nodes[..3].iter().zip(&cluster.nodes[3..]);
            pairs().for_each(|(primary, node)| node.run(&["CLUSTER", "REPLICATE", &id(primary)]));
            pairs().for_each(|(primary, node)| node.catch_up_with(primary));
        }
        cluster.settle();
        cluster
    }

    fn join(&mut self, node: Redis) {
        let [port, bus] = [node.port(), node.site.side_port()].map(|port| port.to_string());
        for member in &self.nodes {
            member.run(&["CLUSTER", "MEET", "127.0.0.1", &port, &bus]);
        }
        self.nodes.push(node);
    }

    /// The URL for `Seawall::connect`, with the first three nodes as seeds.
    pub fn url(&self) -> String {
        let seeds: Vec<_> = self.nodes[..3].iter().map(|node| node.address()).collect();
        format!("redis://{}{}", self.nodes[0].login(), seeds.join(","))
    }

    /// Every node, in the order of their starts.
    pub fn nodes(&self) -> &[Redis] {
        &self.nodes
    }

    /// The live primary that serves `slot`.
    pub fn owner(&self, slot: u16) -> &Redis {
        let owns = |node: &&Redis| {
            let own = |run: &Run| run.port == node.port() && (run.first..=run.last).contains(&slot);
            layout(node).is_some_and(|runs| runs.iter().any(own))
        };
        self.nodes.iter().find(owns).expect("no live node serves the slot")
    }

    /// The node that follows `primary`.
    pub fn replica_of(&self, primary: &Redis) -> &Redis {
        let port = Some(primary.port().to_string());
        let replica = self.nodes.iter().find(|node| node.info("master_port") == port);
        replica.expect("that node has no replica")
    }

    /// Swaps `primary` with its replica in good order, and returns the new primary.
    pub fn fail_over(&self, primary: &Redis) -> &Redis {
        let heir = self.replica_of(primary);
        heir.catch_up_with(primary);
        heir.run(&["CLUSTER", "FAILOVER"]);
        self.wait_for_primary(heir)
    }

    /// Kills `primary`, waits until its replica has taken over, and returns that.
    pub fn kill_primary(&self, primary: &Redis) -> &Redis {
        let heir = self.replica_of(primary);
        primary.kill();
        self.wait_for_primary(heir)
    }

    /// Waits until `heir` is a primary and the cluster has settled.
    pub fn wait_for_primary<'c>(&self, heir: &'c Redis) -> &'c Redis {
        wait_until("the replica is promoted", || heir.is_primary());
        self.settle();
        heir
    }

    /// Adds a primary with no slots, as the last of [`nodes`](Self::nodes).
    pub fn add_primary(&mut self) {
        self.join(self.settings.clone().start());
        self.settle();
    }

    /// Moves `slots`, which must have one owner, and their keys to `target` while serving.
    pub fn migrate(&self, slots: Range<u16>, target: &Redis) {
        let source = self.owner(slots.start);
        let (source_id, target_id) = (id(source), id(target));
        let (mut from, mut to) = (source.admin(), target.admin());
        // In steps, so that clients meet many slots in mid-move, and are told to ASK.
        let slots = Vec::from_iter(slots);
        for step in slots.chunks(128) {
            let mark = |node: &mut redis::Connection, state: &str, id: &str| {
                let mut marks = redis::pipe();
                for slot in step {
                    marks.cmd("CLUSTER").arg(("SETSLOT", slot, state, id));
                }
                marks.exec(node).expect("cannot set the slots' state");
            };
            mark(&mut to, "IMPORTING", &source_id);
            mark(&mut from, "MIGRATING", &target_id);
            for &slot in step {
                move_keys(&mut from, slot, target).expect("cannot migrate keys");
            }
            mark(&mut to, "NODE", &target_id);
            mark(&mut from, "NODE", &target_id);
        }
        self.settle();
    }

    /// Waits until all live nodes know each other, serve, and agree on who has which slot.
    pub fn settle(&self) {
        let known = format!("cluster_known_nodes:{}", self.nodes.len());
        let serves = |node: &Redis| {
            let (info, members) = (["CLUSTER", "INFO"], ["CLUSTER", "NODES"]);
            let (info, members): (String, String) = (node.query(&info), node.query(&members));
            let following = members.lines().filter(|line| line.contains("slave")).count();
            let ok = info.contains("cluster_state:ok") && info.contains(&known);
            (ok && !members.contains("handshake")).then(|| (following, layout(node)))
        };
        wait_until("the cluster settles", || {
            let views: Vec<_> =
                self.nodes.iter().filter(|node| node.answers()).map(serves).collect();
            views.iter().all(|view| view.is_some() && *view == views[0])
        });
    }
}

fn move_keys(from: &mut redis::Connection, slot: u16, target: &Redis) -> redis::RedisResult<()> {
    loop {
        let keys: Vec<Vec<u8>> =
            redis::cmd("CLUSTER").arg(("GETKEYSINSLOT", slot, 100)).query(from)?;
        if keys.is_empty() {
            return Ok(());
        }
        let mut migrate = redis::cmd("MIGRATE");
        migrate.arg(("127.0.0.1", target.port(), "", 0, 5000));
        migrate.arg(target.password().map(|password| ("AUTH", password)));
        migrate.arg("KEYS").arg(keys).exec(from)?;
    }
}

/// Consecutive slots, and the port of their primary.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Run {
    first: u16,
    last: u16,
    port: u16,
}

fn layout(node: &Redis) -> Option<Vec<Run>> {
    let number = |value: &Value| redis::from_redis_value_ref(value).ok();
    let run = |fields: &Value| {
        let [first, last, primary, ..] = fields.as_sequence()? else { return None };
        let port = number(primary.as_sequence()?.get(1)?)?;
        Some(Run { first: number(first)?, last: number(last)?, port })
    };
    let reply: Value = node.try_query(&["CLUSTER", "SLOTS"]).ok()?;
    let mut runs: Vec<Run> = reply.as_sequence()?.iter().map(run).collect::<Option<_>>()?;
    runs.sort();
    Some(runs)
}

fn id(node: &Redis) -> String {
    node.query(&["CLUSTER", "MYID"])
}
