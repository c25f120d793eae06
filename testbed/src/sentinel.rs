//! A primary and its replica, watched by three sentinels.

use std::collections::HashMap;

use crate::{Redis, RedisBuilder, wait_until};

type Fields = HashMap<String, String>;

/// A primary, a replica and three sentinels, which call a node down after a second.
pub struct Sentinel {
    sentinels: [Redis; 3],
    nodes: [Redis; 2],
}

impl Sentinel {
    /// The name under which the primary is watched.
    pub const NAME: &str = "main";

    /// Starts all five, and waits until they could fail over.
    pub fn start() -> Self {
        Self::start_with(Redis::builder())
    }

    /// The same, with arguments or passwords for the two nodes. The sentinels ask for no password.
    pub fn start_with(node: RedisBuilder) -> Self {
        let node = node.args(["--repl-diskless-sync-delay", "0"]);
        let nodes = [node.clone().start(), node.start()];
        let port = nodes[0].port().to_string();
        nodes[1].run(&["REPLICAOF", "127.0.0.1", &port]);
        nodes[1].run(&["CONFIG", "REWRITE"]);
        nodes[1].catch_up_with(&nodes[0]);

        let sentinels = [(); 3].map(|()| {
            let sentinel = Redis::builder().args(["--sentinel"]).start();
            sentinel.run(&["SENTINEL", "MONITOR", Self::NAME, "127.0.0.1", &port, "2"]);
            let set = |name, value| sentinel.run(&["SENTINEL", "SET", Self::NAME, name, value]);
            if let Some(password) = nodes[0].password() {
                set("auth-pass", password);
            }
            set("down-after-milliseconds", "1000");
            set("failover-timeout", "3000");
            sentinel
        });
        let group = Self { sentinels, nodes };
        group.settle();
        group
    }

    /// The URL for `Seawall::connect`.
    pub fn url(&self) -> String {
        let addresses = self.sentinels.each_ref().map(|sentinel| sentinel.address()).join(",");
        format!("redis+sentinel://{}{addresses}/{}", self.nodes[0].login(), Self::NAME)
    }

    /// The three sentinels.
    pub fn sentinels(&self) -> &[Redis] {
        &self.sentinels
    }

    /// The node that most sentinels name as the primary.
    pub fn primary(&self) -> &Redis {
        &self.nodes[usize::from(self.votes(&self.nodes[1]) > self.votes(&self.nodes[0]))]
    }

    /// The other node.
    pub fn replica(&self) -> &Redis {
        &self.nodes[usize::from(self.primary().port() == self.nodes[0].port())]
    }

    /// Promotes the replica while the primary lives, and waits until the sentinels agree.
    ///
    /// The old primary goes on taking writes for some seconds, until it is made a replica.
    pub fn fail_over(&self) {
        self.settle();
        let heir = self.replica();
        wait_until("a sentinel starts the failover", || {
            self.sentinels[0].try_query::<()>(&["SENTINEL", "FAILOVER", Self::NAME]).is_ok()
        });
        self.wait_for_primary(heir);
    }

    /// Kills the primary, waits until the replica has taken over, and returns the dead node.
    pub fn kill_primary(&self) -> &Redis {
        let (primary, heir) = (self.primary(), self.replica());
        primary.kill();
        self.wait_for_primary(heir);
        primary
    }

    /// Waits until every sentinel names `node`.
    pub fn wait_for_primary(&self, node: &Redis) {
        wait_until("the sentinels name the new primary", || self.votes(node) == 3);
    }

    /// Waits until the replica follows the primary, and every sentinel knows all the others.
    pub fn settle(&self) {
        self.replica().catch_up_with(self.primary());
        let informed = |sentinel: &Redis| {
            let list = |kind| sentinel.query::<Vec<Fields>>(&["SENTINEL", kind, Self::NAME]);
            let usable = |node: &Fields| node["flags"] == "slave" && node["master-port"] != "0";
            list("SENTINELS").len() == 2 && list("REPLICAS").iter().any(usable)
        };
        wait_until("the sentinels know everyone", || self.sentinels.iter().all(informed));
    }

    fn votes(&self, node: &Redis) -> usize {
        let names_it = |sentinel: &&Redis| {
            sentinel
                .try_query(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", Self::NAME])
                .is_ok_and(|(_, port): (String, u16)| port == node.port())
        };
        self.sentinels.iter().filter(names_it).count()
    }
}
