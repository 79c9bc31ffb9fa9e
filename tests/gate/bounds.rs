//! What the gate reads, holds and pushes stays bounded, whatever the jobs and the controls.

use std::{collections::BTreeSet, time::Duration};

use jobgate::{
    BoxError, Defer, Job, Presence, PushError, PushedCopy, Queue, Rule, async_trait,
    testing::{MemoryQueue, eventually},
};
use tokio::sync::watch;

use crate::support::*;

fn figure(bench: &Bench, name: &str) -> u64 {
    let stats: String = redis(&bench.redis, &["INFO"]);
    stats.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.parse().ok()).unwrap()
}

fn large(id: usize, bytes: usize) -> Job {
    Job::new(id.to_string(), "W", "default", vec![b'1'; bytes])
}

#[tokio::test]
async fn thirty_pauses_leave_at_most_two_windows_in_the_queue() {
    let bench = Bench::new();
    let gate = bench.gate([Rule::worker("W").window(50)]).await;
    enqueue(&gate, (0..250).map(|n| keyed(n, ""))).await;
    for _ in 0..30 {
        gate.scope("W").pause(None).await.unwrap();
        gate.scope("W").unpause().await.unwrap();
    }
    gate.shutdown().await.unwrap();
    assert!(bench.queued().len() <= 100, "{}", bench.queued().len());
    assert_eq!(bench.run(&gate, 250).await, Vec::from_iter((0..250).map(|n| n.to_string())));
    assert_sound(&gate).await;
}

#[tokio::test]
async fn jobs_with_one_id_cost_about_one_command_more_each() {
    let commands = async |id: fn(u32) -> u32| {
        let bench = Bench::new();
        let gate = bench.gate([Rule::worker("W").limit(1000)]).await;
        let before = figure(&bench, "total_commands_processed");
        enqueue(&gate, (0..1000).map(|n| keyed(id(n), ""))).await;
        gate.shutdown().await.unwrap();
        let commands = figure(&bench, "total_commands_processed") - before;
        let copies = BTreeSet::from_iter(bench.queue.jobs().iter().map(|job| (job.id().to_owned(), job.stamp())));
        assert_eq!(copies.len(), 1000);
        commands
    };
    let (distinct, same) = (commands(|n| n).await, commands(|_| 7).await);
    assert!(same < distinct + 1500, "{same} commands against {distinct}");
}

/// A queue that takes nothing until it is opened.
struct Stalled(MemoryQueue, watch::Receiver<bool>);

#[async_trait]
impl Queue for Stalled {
    fn runner(&self) -> String {
        self.0.runner()
    }

    async fn push(&self, jobs: &[Job]) -> Result<(), PushError> {
        self.1.clone().wait_for(|open| *open).await.map_err(BoxError::from)?;
        self.0.push(jobs).await
    }

    async fn locate(&self, copies: &[PushedCopy]) -> Result<Vec<Presence>, BoxError> {
        self.0.locate(copies).await
    }
}

#[tokio::test]
async fn a_backlog_stays_in_redis_while_the_queue_stalls() {
    for (count, bytes) in [(40, 1 << 20), (200, 200 << 10)] {
        let (bench, (open, opened)) = (Bench::new(), watch::channel(false));
        let gate = bench.builder().queue(Stalled(bench.queue.clone(), opened)).connect().await.unwrap();
        let operator = jobgate::Gate::builder(bench.redis.url()).connect().await.unwrap();
        gate.defer("W", Defer::FULLY).await.unwrap();
        enqueue(&gate, (0..count).map(|n| large(n, bytes))).await;
        // Packing reads the jobs too, a chunk at a time.
        gate.resume_loop().pass().await.unwrap();
        let (_tending, before) = (resume_loop(&gate), figure(&bench, "total_net_output_bytes"));
        operator.defer("W", Defer::OFF).await.unwrap();
        let (mut ready, mut looks) = (0, tokio::time::interval(Duration::from_millis(500)));
        eventually("no more jobs become ready", async || {
            looks.tick().await;
            std::mem::replace(&mut ready, counts(&operator).await.1) == ready && ready > 0
        })
        .await;
        let read = figure(&bench, "total_net_output_bytes") - before;
        assert!(read < 10 << 20, "{read} bytes were read");
        open.send(true).unwrap();
        assert_eq!(BTreeSet::from_iter(bench.run(&gate, count).await).len(), count);
    }
}

#[tokio::test]
async fn large_jobs_that_have_records_are_resumed_a_few_at_a_time() {
    let (bench, (_open, opened)) = (Bench::new(), watch::channel(false));
    let builder = bench.builder().queue(Stalled(bench.queue.clone(), opened));
    let gate = builder.rule(Rule::worker("W").limit(0).unique(|job| Ok(job.id().into()))).connect().await.unwrap();
    enqueue(&gate, (0..24).map(|n| large(n, 1 << 20))).await;
    let operator = gate.clone();
    tokio::spawn(async move { operator.scope("W").override_limit(100, None).await });
    eventually("jobs are ready", async || counts(&gate).await.1 > 0).await;
    assert!(counts(&gate).await.1 < 10, "one call has read them all");
}

#[tokio::test]
async fn a_large_unique_job_that_is_replaced_before_it_is_pushed_runs_once() {
    let (bench, (open, opened)) = (Bench::new(), watch::channel(false));
    let rule = || jobgate::Rule::worker("W").unique(|job| Ok(job.id()[..1].to_owned())).keep_newest(true);
    let builder = || bench.builder().lease(std::time::Duration::from_secs(2)).rule(rule());
    let gate = builder().connect().await.unwrap();
    let stalled = builder().queue(Stalled(bench.queue.clone(), opened)).connect().await.unwrap();
    let large = |id| Job::new(id, "W", "default", vec![b'1'; 1 << 20]);
    gate.scope("W").pause(None).await.unwrap();
    enqueue(&gate, [large("a1"), large("b1")]).await;

    let worker = stalled.scope("W");
    let replacing = async {
        counts_become(&gate, (0, 2, 0)).await;
        enqueue(&gate, [large("b2")]).await;
        open.send_replace(true);
    };
    tokio::join!(worker.unpause(), replacing).0.unwrap();
    stalled.shutdown().await.unwrap();
    assert_eq!(bench.queued(), ["a1"]);
    let _resuming = resume_loop(&gate);
    assert_eq!(bench.run(&gate, 2).await, ["a1", "b2"]);
    counts_become(&gate, (0, 0, 0)).await;
}
