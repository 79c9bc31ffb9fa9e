//! A primary and replicas that keep nothing on disk, and the Sentinel that watches them.

use jobgate::testing::TestRedis;

use super::{
    server::{REPLICATING, ask, is_primary, mend_replication, online_replicas, order},
    wait_for, wait_until,
};

pub struct Sentinel {
    pub nodes: Vec<TestRedis>,
    pub watcher: TestRedis,
}

impl Sentinel {
    /// With one replica, and a Sentinel that demotes an old primary after two seconds, not eight.
    pub fn start() -> Self {
        let sentinel = Self::with_replicas(1);
        order(&sentinel.watcher, &["SENTINEL", "DEBUG", "publish-period", "500"]);
        sentinel
    }

    pub fn with_replicas(count: usize) -> Self {
        let nodes: Vec<_> = (0..=count).map(|_| TestRedis::start_with(&REPLICATING)).collect();
        let port = nodes[0].port().to_string();
        nodes[1..].iter().for_each(|replica| order(replica, &["REPLICAOF", "127.0.0.1", &port]));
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

    /// Which node is the primary, once the others are its replicas and the Sentinel knows so.
    pub fn primary(&self) -> usize {
        wait_for("the Sentinel has a primary and its replicas", || {
            let primary = self.named();
            let replicas: Vec<std::collections::HashMap<String, String>> =
                ask(&self.watcher, &["SENTINEL", "REPLICAS", "state"]).unwrap();
            let known = replicas.iter().filter(|seen| seen["master-link-status"] == "ok" && seen["flags"] == "slave");
            let wanted = self.nodes.len() - 1;
            (known.count() == wanted && online_replicas(&self.nodes[primary]) == wanted).then_some(primary)
        })
    }

    /// Waits until the Sentinel names another node than this one, and returns it.
    pub fn successor(&self, old: usize) -> usize {
        wait_for("a replica is promoted", || {
            Some(self.named()).filter(|&new| new != old && is_primary(&self.nodes[new]))
        })
    }

    /// Kills the primary, and starts it again once the Sentinel has promoted a replica.
    pub fn fail_over(&mut self, old: usize) {
        self.nodes[old].kill();
        self.nodes.iter().filter(|node| node.process_id().is_some()).for_each(mend_replication);
        self.successor(old);
        self.nodes[old].restart();
        self.primary();
    }

    /// Begins a planned failover, and returns the old primary. That keeps its clients, and takes
    /// their writes until the Sentinel demotes it.
    pub fn begin_switch(&self) -> usize {
        let old = self.primary();
        wait_until("the failover begins", || ask::<()>(&self.watcher, &["SENTINEL", "FAILOVER", "state"]).is_ok());
        old
    }
}
