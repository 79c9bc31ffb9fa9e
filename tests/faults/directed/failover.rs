//! Failovers under Sentinel and on a Cluster, and what they lose.

use std::{collections::BTreeSet, time::Duration};

use jobgate::{
    Defer, Error, Gate, Job, JobState, Rule, Sidekiq,
    testing::{MemoryQueue, eventually},
};

use super::{enqueue_in_the_end, in_the_end, waiting_for};
use crate::{
    rig::{
        cluster::{Cluster, SHARDS},
        freeze,
        sentinel::Sentinel,
        server::{ask, cut_replication, info, is_primary, mend_replication, online_replicas, order},
        thaw, wait_for, wait_until,
    },
    support::{assert_sound, counts, keyed, resume_loop, start},
};

/// With `None` for `replicas`, here and below, the setting is left at its default.
async fn gate(sentinel: &Sentinel, queue: &MemoryQueue, replicas: Option<u32>, limit: u32) -> Gate {
    let builder = Gate::builder(sentinel.url()).queue(queue.clone()).patience(Duration::from_secs(1));
    waiting_for(replicas, builder).rule(Rule::worker("W").limit(limit)).connect().await.unwrap()
}

async fn parked(gate: &Gate) -> Vec<String> {
    let mut listed = None;
    eventually("Redis answers", async || {
        listed = gate.scope("W").jobs(JobState::Parked).list(0, usize::MAX).await.ok();
        listed.is_some()
    })
    .await;
    listed.unwrap().into_iter().map(|job| job.id).collect()
}

/// A replica that has just come online may get no writes for a second.
fn wait_for_the_replicas(sentinel: &Sentinel, primary: usize) {
    let all = sentinel.nodes.len() - 1;
    let mut connection = redis::Client::open(sentinel.nodes[primary].url()).unwrap().get_connection().unwrap();
    let (replicas,): (usize,) =
        redis::pipe().set("marker", 1).ignore().cmd("WAIT").arg(all).arg(60_000).query(&mut connection).unwrap();
    assert_eq!(replicas, all);
}

/// Parks 1,000 jobs, cuts replication, enqueues 1,000 more and kills the primary. Returns how many
/// jobs were accepted and are gone, once those handed back have been enqueued again.
async fn lost_in_a_failover(replicas: Option<u32>) -> usize {
    let mut sentinel = Sentinel::start();
    let (gate, primary) = (gate(&sentinel, &MemoryQueue::default(), replicas, 0).await, sentinel.primary());
    for id in 0..10 {
        let results = gate.enqueue_all((id * 100..id * 100 + 100).map(|id| keyed(id, ""))).await;
        assert!(results.iter().all(Result::is_ok), "{results:?}");
    }
    wait_for_the_replicas(&sentinel, primary);
    cut_replication(&sentinel.nodes[1 - primary]);
    let producer = gate.clone();
    let enqueuing = tokio::spawn(async move { producer.enqueue_all((1000..2000).map(|id| keyed(id, ""))).await });
    let length = || ask::<u64>(&sentinel.nodes[primary], &["LLEN", "jobgate:group:{W}:lane:W"]).unwrap();
    eventually("the primary has jobs that its replica lacks", async || length() > 1000).await;
    if replicas == Some(0) {
        eventually("every job is accepted", async || enqueuing.is_finished()).await;
    }
    sentinel.fail_over(primary);
    let handed_back: Vec<_> = enqueuing.await.unwrap().into_iter().filter_map(Result::err).collect();

    for error in handed_back {
        assert!(matches!(error.reason(), Error::OutcomeUnknown(_) | Error::Unavailable(_)), "{error}");
        enqueue_in_the_end(&gate, error.into_job()).await;
    }
    let parked = parked(&gate).await;
    assert_eq!(BTreeSet::from_iter(&parked).len(), parked.len(), "a job is parked twice");
    assert_sound(&gate).await;
    2000 - parked.len()
}

#[tokio::test]
async fn a_failover_loses_no_job() {
    assert_eq!(lost_in_a_failover(None).await, 0);
}

#[tokio::test]
async fn with_wait_for_replicas_a_failover_loses_no_job() {
    assert_eq!(lost_in_a_failover(Some(1)).await, 0);
}

#[tokio::test]
async fn without_waiting_a_failover_loses_what_the_replica_had_not_received() {
    assert_eq!(lost_in_a_failover(Some(0)).await, 1000);
}

#[tokio::test]
async fn a_job_resumed_just_before_a_failover_runs_once() {
    let (mut sentinel, queue) = (Sentinel::start(), MemoryQueue::default());
    let (gate, primary) = (gate(&sentinel, &queue, None, 1).await, sentinel.primary());
    let running = start(&gate, keyed("first", "")).await.unwrap();
    enqueue_in_the_end(&gate, keyed("second", "")).await;
    cut_replication(&sentinel.nodes[1 - primary]);
    let finishing = tokio::spawn(running.finish());
    let length = || ask::<u64>(&sentinel.nodes[primary], &["LLEN", "jobgate:group:{W}:lane:W"]).unwrap();
    eventually("the primary has resumed the job", async || length() == 0).await;
    sentinel.nodes[primary].kill();
    assert!(queue.jobs().is_empty(), "a copy was pushed whose ticket the replica does not have");
    sentinel.fail_over(primary);
    finishing.await.unwrap();

    let _resume = resume_loop(&gate);
    let second = in_the_end("it is resumed", queue.pop()).await;
    start(&gate, second).await.unwrap().finish().await;
    assert_eq!(counts(&gate).await, (0, 0, 0));
}

#[tokio::test]
async fn the_state_and_the_queue_leave_an_old_primary_while_it_still_takes_writes() {
    let sentinel = Sentinel::with_replicas(1);
    let builder = Gate::builder(sentinel.url()).queue(Sidekiq::new(&sentinel.url()).unwrap());
    let gate = builder.rule(Rule::worker("W").limit(0)).connect().await.unwrap();
    let enqueue_both = async || {
        for worker in ["W", "Ungated"] {
            enqueue_in_the_end(&gate, Sidekiq::job(worker, "default", [0]).unwrap()).await;
        }
    };
    enqueue_both().await;
    let old = sentinel.begin_switch();
    let new = &sentinel.nodes[sentinel.successor(old)];
    let lengths =
        || ["jobgate:group:{W}:lane:W", "queue:default"].map(|list| ask::<u64>(new, &["LLEN", list]).unwrap());
    let before = lengths();
    eventually("both jobs reach the new primary", async || {
        enqueue_both().await;
        lengths().into_iter().zip(before).all(|(now, before)| now > before)
    })
    .await;
    assert!(is_primary(&sentinel.nodes[old]), "the gate stayed until it was turned away");
}

/// Enqueues from `SENTINEL FAILOVER` until the new primary has taken jobs. Returns how many are gone.
async fn lost_in_a_planned_failover(sentinel: Sentinel, replicas: Option<u32>) -> usize {
    let gate = gate(&sentinel, &MemoryQueue::default(), replicas, 0).await;
    enqueue_in_the_end(&gate, keyed("first", "")).await;
    wait_for_the_replicas(&sentinel, 0);
    let (mut accepted, mut promoted) = (1, None);
    let length = |node| ask::<u64>(node, &["LLEN", "jobgate:group:{W}:lane:W"]).unwrap_or(0);
    let old = sentinel.begin_switch();
    if replicas == Some(0) {
        // Replication is asynchronous: without `WAIT`, what is on its way as the replica leaves is lost.
        wait_until("the replica has left", || online_replicas(&sentinel.nodes[old]) == 0);
    }
    eventually("the new primary takes jobs", async || {
        enqueue_in_the_end(&gate, keyed(accepted, "")).await;
        accepted += 1;
        let new = (0..sentinel.nodes.len()).find(|&node| node != old && is_primary(&sentinel.nodes[node]));
        promoted = promoted.or(new.map(|new| (new, length(&sentinel.nodes[new]))));
        promoted.is_some_and(|(new, had)| length(&sentinel.nodes[new]) > had)
    })
    .await;
    let parked = parked(&gate).await;
    assert_eq!(BTreeSet::from_iter(&parked).len(), parked.len(), "a job is parked twice");
    accepted - parked.len()
}

#[tokio::test]
async fn a_planned_failover_loses_no_job() {
    for replicas in [1, 2] {
        assert_eq!(lost_in_a_planned_failover(Sentinel::with_replicas(replicas), None).await, 0);
    }
}

#[tokio::test]
async fn a_process_that_starts_during_a_planned_failover_loses_no_job_and_no_flag() {
    let sentinel = Sentinel::with_replicas(1);
    let old = sentinel.begin_switch();
    wait_until("the replica has left", || online_replicas(&sentinel.nodes[old]) == 0);
    let gate = Gate::builder(sentinel.url()).queue(MemoryQueue::default()).connect().await.unwrap();
    gate.defer("W", Defer::FULLY).await.unwrap();
    gate.enqueue(keyed("first", "")).await.unwrap();
    let new = &sentinel.nodes[sentinel.successor(old)];
    assert_eq!(ask(new, &["LLEN", "jobgate:group:{W}:lane:W"]), Ok(1));
    assert_eq!(ask(new, &["HEXISTS", "jobgate:{registry}", "f:W"]), Ok(true));
}

/// The replica that is not promoted goes on confirming the old primary's writes.
#[tokio::test]
async fn with_wait_for_replicas_a_planned_failover_loses_no_job() {
    assert_eq!(lost_in_a_planned_failover(Sentinel::with_replicas(2), Some(1)).await, 0);
}

#[tokio::test]
async fn a_silent_sentinel_does_not_hide_a_failover() {
    let sentinel = Sentinel::with_replicas(2);
    let gate = gate(&sentinel, &MemoryQueue::default(), None, 0).await;
    wait_for_the_replicas(&sentinel, 0);
    enqueue_in_the_end(&gate, keyed("before", "")).await;
    let old = sentinel.begin_switch();
    wait_until("a replica has left", || online_replicas(&sentinel.nodes[old]) < 2);
    freeze(sentinel.watcher.process_id().unwrap());
    let meanwhile = gate.enqueue(keyed("meanwhile", "")).await;
    let is_promoted = |node: &usize| *node != old && is_primary(&sentinel.nodes[*node]);
    let new = &sentinel.nodes[wait_for("a replica is promoted", || (0..sentinel.nodes.len()).find(is_promoted))];
    let kept = ask::<usize>(new, &["LLEN", "jobgate:group:{W}:lane:W"]).unwrap();
    assert!(kept == 2 || meanwhile.is_err(), "the job was accepted, and is lost: {meanwhile:?}");
}

#[tokio::test]
async fn with_min_replicas_to_write_no_job_is_lost_once_the_replica_has_left() {
    let sentinel = Sentinel::start();
    sentinel.nodes.iter().for_each(|node| order(node, &["CONFIG", "SET", "min-replicas-to-write", "1"]));
    assert_eq!(lost_in_a_planned_failover(sentinel, Some(0)).await, 0);
}

/// Cuts the replication of a tag's shard, begins a write, and fails the shard over once its primary has that.
async fn fail_over_during<T: Send + 'static>(
    cluster: &mut Cluster,
    tag: &str,
    write: impl Future<Output = T> + Send + 'static,
    shown_by: &[&str],
) -> T {
    let shard = cluster.shard_of(tag);
    cut_replication(&cluster.nodes[shard + SHARDS]);
    let writing = tokio::spawn(write);
    eventually("the primary has the write", async || ask(&cluster.nodes[shard], shown_by) == Ok(true)).await;
    let is_held_or_done = async || info(&cluster.nodes[shard], "blocked_clients") != "0" || writing.is_finished();
    eventually("the write waits for the replica, or is done", is_held_or_done).await;
    cluster.nodes[shard].kill();
    mend_replication(&cluster.nodes[shard + SHARDS]);
    eventually("the replica is promoted", async || is_primary(&cluster.nodes[shard + SHARDS])).await;
    writing.await.unwrap()
}

#[tokio::test]
async fn a_clusters_failover_loses_no_job() {
    let mut cluster = Cluster::replicated();
    let builder = Gate::builder(cluster.url()).queue(MemoryQueue::default());
    let gate = builder.rule(Rule::worker("W").limit(0)).connect().await.unwrap();
    let producer = gate.clone();
    let write = async move { while producer.enqueue(keyed("only", "")).await.is_err() {} };
    fail_over_during(&mut cluster, "W", write, &["EXISTS", "jobgate:group:{W}:lane:W"]).await;
    assert_eq!(parked(&gate).await, ["only"]);
}

#[tokio::test]
async fn a_failover_of_the_registrys_shard_loses_no_flag() {
    let mut cluster = Cluster::replicated();
    let shard = cluster.shard_of("registry");
    let worker = ["A", "B", "C", "D"].into_iter().find(|name| cluster.shard_of(name) != shard).unwrap();
    let builder = Gate::builder(cluster.url()).queue(MemoryQueue::default());
    let gate = builder.rule(Rule::worker(worker).limit(1)).connect().await.unwrap();
    let write = async move { while gate.defer(worker, Defer::FULLY).await.is_err() {} };
    let is_flagged = ["HEXISTS", "jobgate:{registry}", &format!("f:{worker}")];
    fail_over_during(&mut cluster, "registry", write, &is_flagged).await;
    assert_eq!(ask(&cluster.nodes[shard + SHARDS], &is_flagged), Ok(true));
}

/// The URL names one node only, and that is the first to freeze.
async fn jobs_flow_beside_a_frozen_primary_twice(replicas: Option<u32>) {
    let (cluster, queue) = (Cluster::replicated(), MemoryQueue::default());
    let shard = cluster.shard_of("W");
    let nodes = [&cluster.nodes[shard], &cluster.nodes[shard + SHARDS], &cluster.add_replica(shard)];
    let whole = || wait_for("a primary has two replicas", || nodes.into_iter().find(|node| online_replicas(node) == 2));
    let builder = Gate::builder(whole().url().replace("redis:", "redis+cluster:")).queue(queue.clone());
    let gate = waiting_for(replicas, builder).rule(Rule::worker("W").limit(9)).connect().await.unwrap();
    let _resume = resume_loop(&gate);
    let run = async |job: Job| {
        enqueue_in_the_end(&gate, job).await;
        while gate.perform(queue.pop().await, async |_| ()).await.ran().is_none() {}
    };
    for incident in 0..2 {
        let old = whole();
        cluster.wait_until_up();
        run(keyed(format!("before {incident}"), "")).await;
        freeze(old.process_id().unwrap());
        let others = || nodes.into_iter().filter(|node| node.port() != old.port());
        wait_until("a replica is promoted", || others().any(is_primary));
        in_the_end("a job runs", run(keyed(format!("after {incident}"), ""))).await;
        // This one needs a new connection.
        in_the_end("a large job runs", run(keyed(format!("large {incident}"), &"x".repeat(1 << 20)))).await;
        thaw(old.process_id().unwrap());
    }
}

#[tokio::test]
async fn jobs_flow_once_a_frozen_primarys_replica_is_promoted() {
    jobs_flow_beside_a_frozen_primary_twice(None).await;
}

#[tokio::test]
async fn with_wait_for_replicas_jobs_flow_once_a_frozen_primarys_replica_is_promoted() {
    jobs_flow_beside_a_frozen_primary_twice(Some(1)).await;
}
