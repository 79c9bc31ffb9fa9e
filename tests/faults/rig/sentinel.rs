//! A primary and a replica that keep nothing on disk, and the Sentinel that watches them.

use jobgate::testing::TestRedis;

use super::{
    server::{REPLICATING, ask, is_primary, mend_replication, order, replicates},
    wait_for, wait_until,
};

pub struct Sentinel {
    pub nodes: [TestRedis; 2],
    watcher: TestRedis,
}

impl Sentinel {
    pub fn start() -> Self {
        let nodes = [(); 2].map(|()| TestRedis::start_with(&REPLICATING));
        let port = nodes[0].port().to_string();
        order(&nodes[1], &["REPLICAOF", "127.0.0.1", &port]);
        let watcher = TestRedis::start_with(&["--sentinel"]);
        // A busy machine must not send it into its 30 s of TILT.
        order(&watcher, &["SENTINEL", "DEBUG", "info-period", "300", "ping-period", "200", "tilt-trigger", "60000"]);
        order(&watcher, &["SENTINEL", "MONITOR", "state", "127.0.0.1", &port, "1"]);
        order(&watcher, &["SENTINEL", "SET", "state", "down-after-milliseconds", "1500", "failover-timeout", "2000"]);
        let sentinel = Self { nodes, watcher };
        sentinel.primary();
        sentinel
    }

    pub fn url(&self) -> String {
        format!("redis+sentinel://127.0.0.1:{}/state", self.watcher.port())
    }

    fn named(&self) -> usize {
        let (_, port): (String, u16) = ask(&self.watcher, &["SENTINEL", "GET-MASTER-ADDR-BY-NAME", "state"]).unwrap();
        self.nodes.iter().position(|node| node.port() == port).unwrap()
    }

    /// Which node is the primary, once the other is its replica and the Sentinel knows so.
    pub fn primary(&self) -> usize {
        wait_for("the Sentinel has a primary and a replica", || {
            let primary = self.named();
            let replicas: Vec<std::collections::HashMap<String, String>> =
                ask(&self.watcher, &["SENTINEL", "REPLICAS", "state"]).unwrap();
            let known = replicas.iter().any(|seen| seen["master-link-status"] == "ok" && seen["flags"] == "slave");
            (known && replicates(&self.nodes[1 - primary], &self.nodes[primary])).then_some(primary)
        })
    }

    /// Kills the primary, waits for the Sentinel to promote the replica, and brings it back as a replica.
    pub fn fail_over(&mut self, old: usize) {
        self.nodes[old].kill();
        mend_replication(&self.nodes[1 - old]);
        wait_until("the replica is promoted", || self.named() != old && is_primary(&self.nodes[1 - old]));
        self.nodes[old].restart();
        self.demote(old);
    }

    /// A planned failover: the old primary keeps running, and its clients stay connected.
    pub fn switch_over(&self) {
        let old = self.primary();
        order(&self.watcher, &["SENTINEL", "FAILOVER", "state"]);
        wait_until("the replica is promoted", || self.named() != old && is_primary(&self.nodes[1 - old]));
        self.demote(old);
    }

    /// The Sentinel would do this too, some eight seconds later.
    fn demote(&self, node: usize) {
        order(&self.nodes[node], &["REPLICAOF", "127.0.0.1", &self.nodes[1 - node].port().to_string()]);
        self.primary();
    }
}
