//! A Redis Cluster of three shards.

use std::time::Duration;

use jobgate::testing::TestRedis;

use super::{
    freeze,
    proxy::Proxy,
    server::{DURABLE, REPLICATING, ask, is_primary, kill_ahead_of, order, replicates},
    thaw, wait_for, wait_until,
};

pub const SHARDS: usize = 3;
const SLOTS: usize = 16384;

pub struct Cluster {
    /// The first primaries, then the first replica of each.
    pub nodes: Vec<TestRedis>,
    /// Without replicas, each node is known to clients by its proxy.
    pub proxies: Vec<Proxy>,
    /// The slots that have left their first shard, and where to.
    moved: std::collections::HashMap<usize, usize>,
}

fn node(options: &[&str]) -> TestRedis {
    let always = ["--cluster-enabled", "yes", "--cluster-port", "FREE_PORT", "--cluster-require-full-coverage", "no"];
    TestRedis::start_with(&[&always, options].concat())
}

fn replicating_node() -> TestRedis {
    let failover = ["--cluster-node-timeout", "1500", "--cluster-replica-validity-factor", "0"];
    node(&[&REPLICATING[..], &failover].concat())
}

fn meet(node: &TestRedis, other: &TestRedis) {
    let (_, bus): (String, String) = ask(other, &["CONFIG", "GET", "cluster-port"]).unwrap();
    order(node, &["CLUSTER", "MEET", "127.0.0.1", &other.port().to_string(), &bus]);
}

fn follow(replica: &TestRedis, primary: &TestRedis) {
    wait_until("a replica knows its primary", || ask::<()>(replica, &["CLUSTER", "REPLICATE", &id(primary)]).is_ok());
}

fn id(node: &TestRedis) -> String {
    ask(node, &["CLUSTER", "MYID"]).unwrap()
}

fn is_up(node: &TestRedis) -> bool {
    let says = |what| ask::<String>(node, &["CLUSTER", what]).unwrap_or_default();
    let (info, nodes) = (says("INFO"), says("NODES"));
    info.contains("cluster_state:ok") && info.contains("cluster_slots_ok:16384") && !nodes.contains("fail")
}

impl Cluster {
    /// Primaries that keep their data through a restart.
    pub fn durable() -> Self {
        let proxies: Vec<_> = (0..SHARDS).map(|_| Proxy::unaimed()).collect();
        let behind = |proxy: &Proxy| {
            let node = node(&[&DURABLE[..], &["--cluster-announce-port", &proxy.port().to_string()]].concat());
            proxy.aim(node.port());
            node
        };
        Self::form(proxies.iter().map(behind).collect(), proxies)
    }

    /// Primaries that keep nothing on disk, with a replica each.
    pub fn replicated() -> Self {
        Self::form((0..SHARDS * 2).map(|_| replicating_node()).collect(), Vec::new())
    }

    /// A second replica for a shard that has not failed over yet.
    pub fn add_replica(&self, shard: usize) -> TestRedis {
        let replica = replicating_node();
        self.nodes.iter().for_each(|node| meet(&replica, node));
        wait_until("the new node knows every slot's owner", || is_up(&replica));
        follow(&replica, &self.nodes[shard]);
        replica
    }

    fn form(nodes: Vec<TestRedis>, proxies: Vec<Proxy>) -> Self {
        for (index, node) in nodes.iter().enumerate() {
            order(node, &["CLUSTER", "SET-CONFIG-EPOCH", &(index + 1).to_string()]);
            if index < SHARDS {
                let [first, end] = [index, index + 1].map(|shard| (shard * SLOTS).div_ceil(SHARDS));
                order(node, &["CLUSTER", "ADDSLOTSRANGE", &first.to_string(), &(end - 1).to_string()]);
            }
            nodes[..index].iter().for_each(|earlier| meet(node, earlier));
        }
        for (replica, primary) in nodes[SHARDS..].iter().zip(&nodes) {
            follow(replica, primary);
        }
        let cluster = Self { nodes, proxies, moved: Default::default() };
        cluster.wait_until_whole();
        cluster
    }

    pub fn wait_until_up(&self) {
        wait_until("the Cluster is up", || self.nodes.iter().all(is_up));
    }

    pub fn wait_until_whole(&self) {
        self.wait_until_up();
        for (one, other) in self.nodes[SHARDS..].iter().zip(&self.nodes) {
            wait_until("a shard has its replica", || replicates(one, other) || replicates(other, one));
        }
    }

    pub fn url(&self) -> String {
        let port = |index: usize| self.proxies.get(index).map_or(self.nodes[index].port(), Proxy::port);
        let hosts: Vec<_> = (0..self.nodes.len()).map(|index| format!("127.0.0.1:{}", port(index))).collect();
        format!("redis+cluster://{}", hosts.join(","))
    }

    fn slot(&self, tag: &str) -> usize {
        ask(&self.nodes[0], &["CLUSTER", "KEYSLOT", tag]).unwrap()
    }

    /// The shard of a group, or of `registry`.
    pub fn shard_of(&self, tag: &str) -> usize {
        let slot = self.slot(tag);
        self.moved.get(&slot).copied().unwrap_or(slot * SHARDS / SLOTS)
    }

    /// Moves a group's slot to the next shard, with a pause when half of its keys have gone.
    pub fn reshard(&mut self, tag: &str, pause: Duration) {
        let (from, slot) = (self.shard_of(tag), self.slot(tag));
        let to = (from + 1) % SHARDS;
        self.moved.insert(slot, to);
        let (source, target, slot) = (&self.nodes[from], &self.nodes[to], slot.to_string());
        order(target, &["CLUSTER", "SETSLOT", &slot, "IMPORTING", &id(source)]);
        order(source, &["CLUSTER", "SETSLOT", &slot, "MIGRATING", &id(target)]);
        let migrate = |share: usize| {
            let keys: Vec<String> = ask(source, &["CLUSTER", "GETKEYSINSLOT", &slot, "1000000"]).unwrap();
            let port = target.port().to_string();
            let mut words = vec!["MIGRATE", "127.0.0.1", &port, "", "0", "60000", "KEYS"];
            words.extend(keys.iter().step_by(share).map(String::as_str));
            if !keys.is_empty() {
                order(source, &words);
            }
            keys.is_empty()
        };
        migrate(2);
        std::thread::sleep(pause);
        wait_until("the slot is empty", || migrate(1));
        for node in [target, source, &self.nodes[(to + 1) % SHARDS]] {
            order(node, &["CLUSTER", "SETSLOT", &slot, "NODE", &id(target)]);
        }
    }

    /// A shard's primary and its replica.
    fn pair(&self, shard: usize) -> (usize, usize) {
        wait_for("a shard has its replica", || {
            [(shard, shard + SHARDS), (shard + SHARDS, shard)]
                .into_iter()
                .find(|&(primary, replica)| replicates(&self.nodes[replica], &self.nodes[primary]))
        })
    }

    /// Freezes a shard's primary until its replica has been the primary for a while.
    pub fn freeze_primary(&self, shard: usize, lasting: Duration) {
        let (old, new) = self.pair(shard);
        freeze(self.nodes[old].process_id().unwrap());
        wait_until("the replica is promoted", || is_primary(&self.nodes[new]));
        std::thread::sleep(lasting);
        thaw(self.nodes[old].process_id().unwrap());
        wait_until("the old primary is a replica", || replicates(&self.nodes[old], &self.nodes[new]));
    }

    /// Kills a shard's primary while its replica is `lag` behind, and brings that back as a replica.
    pub fn fail_over(&mut self, shard: usize, lag: Duration) {
        let (old, new) = self.pair(shard);
        let [primary, replica] = self.nodes.get_disjoint_mut([old, new]).unwrap();
        kill_ahead_of(replica, lag, primary);
        wait_until("the replica is promoted", || is_primary(&self.nodes[new]));
        self.nodes[old].restart();
        wait_until("the old primary is a replica", || replicates(&self.nodes[old], &self.nodes[new]));
    }
}
