//! The Redis servers of a storm, and the faults that they can have.

use std::{thread::sleep, time::Duration};

use fastrand::Rng;
use jobgate::testing::TestRedis;

use super::controls::repair;
use crate::{
    rig::{
        cluster::Cluster,
        freeze,
        proxy::{Mode, Proxy},
        sentinel::Sentinel,
        server::{DURABLE, ask, is_primary, kill_ahead_of, order, reload},
        thaw, wait_until,
    },
    workload::Worker,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Topology {
    Single,
    Cluster,
    ClusterWithReplicas,
    Sentinel,
}

#[derive(Clone, Copy, Debug)]
pub enum Mishap {
    Cut,
    LostRequests,
    LostReplies,
    Restart,
    Loading,
    Hang,
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    State(Mishap),
    Queue(Mishap),
    ClientKill,
    ScriptFlush,
    MaxMemory,
    /// A full state Redis makes consumers put jobs back, and the queue's replies to that are lost.
    LostPutBackReplies,
    /// The lines in which lanes wait are deleted, until an operator runs a repair.
    DeletedLines,
    Reshard,
    /// A primary is killed.
    Failover,
    /// `SENTINEL FAILOVER`.
    PlannedFailover,
    FrozenPrimary,
}

impl Topology {
    /// What is particular to it comes first, so that the shortest storm has it.
    pub fn faults(self) -> Vec<Fault> {
        use {Fault::*, Mishap::*};
        let mishaps = [LostReplies, Restart, Cut, Loading, LostRequests, Hang];
        let replicated = [Failover, ClientKill, ScriptFlush, MaxMemory, Queue(LostReplies), Queue(Cut), Queue(Restart)];
        match self {
            Self::Single => {
                [&[MaxMemory, ScriptFlush, LostPutBackReplies][..], &mishaps.map(State), &mishaps.map(Queue)].concat()
            }
            Self::Cluster => {
                [&[Reshard, ScriptFlush, LostPutBackReplies, DeletedLines, Reshard][..], &mishaps.map(State)].concat()
            }
            Self::ClusterWithReplicas => [&[FrozenPrimary][..], &replicated].concat(),
            Self::Sentinel => [&[PlannedFailover, DeletedLines][..], &replicated].concat(),
        }
    }
}

enum State {
    Single(TestRedis, Proxy),
    Cluster(Cluster),
    Sentinel(Sentinel),
}

pub struct Servers {
    state: State,
    pub queue: TestRedis,
    pub queue_proxy: Proxy,
}

fn durable() -> (TestRedis, Proxy) {
    let server = TestRedis::start_with(&DURABLE);
    let proxy = Proxy::to(server.port());
    (server, proxy)
}

fn suffer(mishap: Mishap, server: &mut TestRedis, proxy: &Proxy, lasting: Duration) {
    match mishap {
        Mishap::Cut => proxy.cut(Mode::Refuse),
        Mishap::LostRequests => proxy.set(Mode::LoseRequests),
        Mishap::LostReplies => proxy.set(Mode::LoseReplies),
        Mishap::Restart => server.kill(),
        Mishap::Loading => return reload(server, lasting),
        Mishap::Hang => freeze(server.process_id().unwrap()),
    }
    sleep(lasting);
    match mishap {
        Mishap::Restart => server.restart(),
        Mishap::Hang => thaw(server.process_id().unwrap()),
        _ => proxy.cut(Mode::Pass),
    }
}

impl Servers {
    pub fn start(topology: Topology) -> Self {
        let state = match topology {
            Topology::Single => {
                let (server, proxy) = durable();
                State::Single(server, proxy)
            }
            Topology::Cluster => State::Cluster(Cluster::durable()),
            Topology::ClusterWithReplicas => State::Cluster(Cluster::replicated()),
            Topology::Sentinel => State::Sentinel(Sentinel::start()),
        };
        let (queue, queue_proxy) = durable();
        Self { state, queue, queue_proxy }
    }

    pub fn state_nodes(&self) -> Vec<redis::Client> {
        self.nodes().iter().map(|server| redis::Client::open(server.url()).unwrap()).collect()
    }

    pub fn state_url(&self) -> String {
        match &self.state {
            State::Single(_, proxy) => proxy.url(),
            State::Cluster(cluster) => cluster.url(),
            State::Sentinel(sentinel) => sentinel.url(),
        }
    }

    fn nodes(&self) -> &[TestRedis] {
        match &self.state {
            State::Single(server, _) => std::slice::from_ref(server),
            State::Cluster(cluster) => &cluster.nodes,
            State::Sentinel(sentinel) => &sentinel.nodes,
        }
    }

    fn on_every_node(&self, words: &[&str]) {
        for node in self.nodes() {
            order(node, words);
        }
    }

    /// Returns whether there was one.
    fn delete_lines(&self) -> bool {
        let mut deleted = 0;
        for primary in self.nodes().iter().filter(|node| is_primary(node)) {
            for line in ask::<Vec<String>>(primary, &["KEYS", "*:line:*"]).unwrap() {
                deleted += ask::<u64>(primary, &["DEL", &line]).unwrap();
            }
        }
        deleted > 0
    }

    /// Returns once the fault is over.
    pub fn inflict(&mut self, fault: Fault, lasting: Duration, random: &mut Rng) {
        let group = random.choice(Worker::IN_STORM).unwrap().group();
        match (fault, &mut self.state) {
            (Fault::Queue(mishap), _) => suffer(mishap, &mut self.queue, &self.queue_proxy, lasting),
            (Fault::State(mishap), State::Single(server, proxy)) => suffer(mishap, server, proxy, lasting),
            (Fault::State(mishap), State::Cluster(cluster)) => {
                let shard = cluster.shard_of(&group);
                suffer(mishap, &mut cluster.nodes[shard], &cluster.proxies[shard], lasting);
                cluster.wait_until_whole();
            }
            (Fault::ClientKill, _) => self.on_every_node(&["CLIENT", "KILL", "TYPE", "normal"]),
            (Fault::ScriptFlush, _) => self.on_every_node(&["SCRIPT", "FLUSH"]),
            (Fault::MaxMemory, _) => {
                self.on_every_node(&["CONFIG", "SET", "maxmemory", "1"]);
                sleep(lasting);
                self.on_every_node(&["CONFIG", "SET", "maxmemory", "0"]);
            }
            (Fault::LostPutBackReplies, _) => {
                self.queue_proxy.set(Mode::LoseRepliesAfter("jobgate-put-back"));
                self.inflict(Fault::MaxMemory, lasting, random);
                self.queue_proxy.cut(Mode::Pass);
            }
            (Fault::DeletedLines, _) => {
                wait_until("a line is deleted", || self.delete_lines());
                sleep(lasting);
                let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
                runtime.block_on(repair(&self.state_url()));
            }
            (Fault::Reshard, State::Cluster(cluster)) => cluster.reshard(&group, lasting),
            (Fault::Failover, State::Cluster(cluster)) => cluster.fail_over(cluster.shard_of(&group), lasting / 4),
            (Fault::Failover, State::Sentinel(sentinel)) => {
                let primary = sentinel.primary();
                let [old, replica] = sentinel.nodes.get_disjoint_mut([primary, 1 - primary]).unwrap();
                kill_ahead_of(replica, lasting / 4, old);
                sentinel.fail_over(primary);
            }
            (Fault::PlannedFailover, State::Sentinel(sentinel)) => {
                sentinel.successor(sentinel.begin_switch());
                sentinel.primary();
            }
            (Fault::FrozenPrimary, State::Cluster(cluster)) => {
                cluster.freeze_primary(cluster.shard_of(&group), lasting)
            }
            _ => panic!("this topology cannot have {fault:?}"),
        }
    }
}
