//! A Cluster with one shard away.

use std::time::Duration;

use jobgate::{
    Error, Gate, GateBuilder, Rule,
    testing::{MemoryQueue, eventually},
};
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

use super::{enqueue_in_the_end, in_the_end};
use crate::{
    rig::{
        cluster::{Cluster, SHARDS},
        proxy::Mode,
    },
    support::{job, resume_loop},
};

struct Scene {
    cluster: Cluster,
    queue: MemoryQueue,
    jobs: u32,
    /// One worker on each shard, the first on the registry's.
    workers: [(usize, String); SHARDS],
}

impl Scene {
    fn new() -> Self {
        let cluster = Cluster::durable();
        let workers = std::array::from_fn(|offset| {
            let shard = (cluster.shard_of("registry") + offset) % SHARDS;
            (shard, (0..99).map(|n| format!("W{n}")).find(|name| cluster.shard_of(name) == shard).unwrap())
        });
        Self { cluster, queue: MemoryQueue::default(), jobs: 20, workers }
    }

    fn builder(&self) -> GateBuilder {
        let rules = self.workers.iter().map(|(_, name)| Rule::worker(name).limit(1));
        Gate::builder(self.cluster.url()).queue(self.queue.clone()).patience(Duration::from_secs(60)).rules(rules)
    }

    /// Takes jobs through a limit of 1, at three calls each, one after another.
    async fn flows(&self, gate: &Gate, worker: usize) {
        for id in 0..self.jobs {
            gate.enqueue(job(id, &self.workers[worker].1, json!([]))).await.unwrap();
        }
        for id in 0..self.jobs {
            let job = self.queue.pop().await;
            assert_eq!(job.id(), id.to_string());
            assert_eq!(gate.perform(job, async |_| ()).await.ran(), Some(()));
        }
    }

    /// While the gate keeps trying the shard that is away, the groups on the others flow.
    async fn others_flow(&self, gate: &Gate, away: usize) {
        let (_resume, trying, name) = (resume_loop(gate), gate.clone(), self.workers[away].1.clone());
        let _trying = AbortOnDropHandle::new(tokio::spawn(async move {
            trying.perform(job("held", &name, json!([])), async |_| ()).await
        }));
        assert!(gate.scope(&self.workers[away].1).status().await.is_err());
        for worker in (0..SHARDS).filter(|worker| *worker != away) {
            in_the_end("a group on another shard has run its jobs", self.flows(gate, worker)).await;
        }
    }
}

#[tokio::test]
async fn a_dead_shard_stops_neither_other_groups_nor_a_start() {
    let mut scene = Scene::new();
    let (running, (shard, name)) = (scene.builder().connect().await.unwrap(), scene.workers[1].clone());
    scene.cluster.nodes[shard].kill();
    scene.others_flow(&running, 1).await;
    assert_eq!(running.status().await.unwrap().unreachable, [&*name]);
    drop(running);

    let started = scene.builder().connect().await.unwrap();
    scene.others_flow(&started, 1).await;
    scene.cluster.nodes[shard].restart();
    enqueue_in_the_end(&started, job("back", &name, json!([]))).await;
}

#[tokio::test]
async fn a_silent_shard_stops_neither_other_groups_nor_a_start() {
    // So many groups retry at the silent shard that a connection shared with them would never be free.
    let mut scene = Scene { jobs: 150, ..Scene::new() };
    let silent = scene.workers[1].0;
    let crowd = (0..120).map(|n| format!("Crowd{n}")).filter(|name| scene.cluster.shard_of(name) == silent);
    let running = scene.builder().rules(crowd.map(Rule::worker)).connect().await.unwrap();
    scene.cluster.proxies[silent].cut(Mode::LoseRequests);
    scene.others_flow(&running, 1).await;
    drop(running);
    scene.jobs = 20;
    scene.others_flow(&scene.builder().connect().await.unwrap(), 1).await;
}

/// A new process cannot know which workers are flagged, so it does not start.
#[tokio::test]
async fn without_the_registrys_shard_other_groups_flow_and_a_start_is_refused() {
    let mut scene = Scene::new();
    let (running, shard) = (scene.builder().connect().await.unwrap(), scene.workers[0].0);
    scene.cluster.nodes[shard].kill();
    scene.others_flow(&running, 0).await;
    assert!(matches!(scene.builder().connect().await, Err(Error::Unavailable(_))));
    scene.cluster.nodes[shard].restart();
    eventually("a process starts", async || scene.builder().connect().await.is_ok()).await;
}
