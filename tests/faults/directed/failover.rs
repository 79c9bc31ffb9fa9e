//! Failovers under Sentinel and on a Cluster, and what they lose.

use std::{collections::BTreeSet, time::Duration};

use jobgate::{
    Error, Gate, Job, JobState, Rule, Sidekiq,
    testing::{MemoryQueue, eventually},
};

use super::{enqueue_in_the_end, in_the_end};
use crate::{
    rig::{
        cluster::{Cluster, SHARDS},
        freeze,
        sentinel::Sentinel,
        server::{ask, cut_replication, is_primary, online_replicas, order},
        thaw, wait_for, wait_until,
    },
    support::{assert_sound, counts, keyed, resume_loop, start},
};

async fn gate(sentinel: &Sentinel, queue: &MemoryQueue, replicas: u32, limit: u32) -> Gate {
    let builder = Gate::builder(sentinel.url()).queue(queue.clone()).patience(Duration::from_secs(1));
    builder.wait_for_replicas(replicas).rule(Rule::worker("W").limit(limit)).connect().await.unwrap()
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
async fn lost_in_a_failover(replicas: u32) -> usize {
    let mut sentinel = Sentinel::start();
    let (gate, primary) = (gate(&sentinel, &MemoryQueue::default(), replicas, 0).await, sentinel.primary());
    for id in 0..10 {
        let results = gate.enqueue_all((id * 100..id * 100 + 100).map(|id| keyed(id, ""))).await;
        assert!(results.iter().all(Result::is_ok), "{results:?}");
    }
    wait_for_the_replicas(&sentinel, primary);
    cut_replication(&sentinel.nodes[1 - primary]);
    let results = gate.enqueue_all((1000..2000).map(|id| keyed(id, ""))).await;
    let handed_back: Vec<_> = results.into_iter().filter_map(Result::err).collect();
    sentinel.fail_over(primary);

    let accepted = 1000 - handed_back.len();
    for error in handed_back {
        assert!(matches!(error.reason(), Error::OutcomeUnknown(_) | Error::Unavailable(_)), "{error}");
        enqueue_in_the_end(&gate, error.into_job()).await;
    }
    let parked = parked(&gate).await;
    assert_eq!(BTreeSet::from_iter(&parked).len(), parked.len(), "a job is parked twice");
    assert_sound(&gate).await;
    let lost = 2000 - parked.len();
    println!("wait_for_replicas({replicas}): {accepted} of 1000 jobs accepted while replication was cut, {lost} lost");
    lost
}

#[tokio::test]
async fn with_wait_for_replicas_a_failover_loses_no_job() {
    assert_eq!(lost_in_a_failover(1).await, 0);
}

#[tokio::test]
async fn without_it_a_failover_loses_what_the_replica_had_not_received() {
    assert_eq!(lost_in_a_failover(0).await, 1000);
}

#[tokio::test]
async fn with_wait_for_replicas_a_job_resumed_just_before_a_failover_runs_once() {
    let (mut sentinel, queue) = (Sentinel::start(), MemoryQueue::default());
    let (gate, primary) = (gate(&sentinel, &queue, 1, 1).await, sentinel.primary());
    let running = start(&gate, keyed("first", "")).await.unwrap();
    enqueue_in_the_end(&gate, keyed("second", "")).await;
    cut_replication(&sentinel.nodes[1 - primary]);
    running.finish().await;
    let _ = gate.scope("W").unpause().await;
    assert!(queue.jobs().is_empty(), "a copy was pushed whose ticket the replica does not have");
    sentinel.fail_over(primary);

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
async fn lost_in_a_planned_failover(sentinel: Sentinel, replicas: u32) -> usize {
    let gate = gate(&sentinel, &MemoryQueue::default(), replicas, 0).await;
    enqueue_in_the_end(&gate, keyed("first", "")).await;
    wait_for_the_replicas(&sentinel, 0);
    let (mut accepted, mut promoted) = (1, None);
    let length = |node| ask::<u64>(node, &["LLEN", "jobgate:group:{W}:lane:W"]).unwrap_or(0);
    let old = sentinel.begin_switch();
    if replicas == 0 {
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

/// The replica that is not promoted goes on confirming the old primary's writes.
#[tokio::test]
async fn with_wait_for_replicas_a_planned_failover_loses_no_job() {
    assert_eq!(lost_in_a_planned_failover(Sentinel::with_replicas(2), 1).await, 0);
}

#[tokio::test]
async fn with_wait_for_replicas_a_silent_sentinel_does_not_hide_a_failover() {
    let sentinel = Sentinel::with_replicas(2);
    let gate = gate(&sentinel, &MemoryQueue::default(), 1, 0).await;
    wait_for_the_replicas(&sentinel, 0);
    enqueue_in_the_end(&gate, keyed("before", "")).await;
    let old = sentinel.begin_switch();
    wait_until("a replica has left", || online_replicas(&sentinel.nodes[old]) < 2);
    freeze(sentinel.watcher.process_id().unwrap());
    let meanwhile = gate.enqueue(keyed("meanwhile", "")).await;
    thaw(sentinel.watcher.process_id().unwrap());
    let new = &sentinel.nodes[sentinel.successor(old)];
    let kept = ask::<usize>(new, &["LLEN", "jobgate:group:{W}:lane:W"]).unwrap();
    assert!(kept == 2 || meanwhile.is_err(), "the job was accepted, and is lost: {meanwhile:?}");
}

#[tokio::test]
async fn with_min_replicas_to_write_no_job_is_lost_once_the_replica_has_left() {
    let sentinel = Sentinel::start();
    sentinel.nodes.iter().for_each(|node| order(node, &["CONFIG", "SET", "min-replicas-to-write", "1"]));
    assert_eq!(lost_in_a_planned_failover(sentinel, 0).await, 0);
}

#[tokio::test]
async fn the_audit_warns_of_replicas_that_nothing_waits_for() {
    let (sentinel, queue) = (Sentinel::start(), MemoryQueue::default());
    let operator = Gate::builder(sentinel.url()).connect().await.unwrap();
    let warns = async || operator.audit().await.unwrap().warnings.iter().any(|text| text.contains("wait_for_replicas"));
    assert!(warns().await);
    order(&sentinel.nodes[0], &["CONFIG", "SET", "min-replicas-to-write", "1"]);
    assert!(!warns().await);
    order(&sentinel.nodes[0], &["CONFIG", "SET", "min-replicas-to-write", "0"]);
    assert!(warns().await);
    gate(&sentinel, &queue, 1, 0).await;
    assert!(!warns().await);
}

/// The URL names one node only, and that is the first to freeze.
async fn jobs_flow_beside_a_frozen_primary_twice(replicas: u32) {
    let (cluster, queue) = (Cluster::replicated(), MemoryQueue::default());
    let shard = cluster.shard_of("W");
    let nodes = [&cluster.nodes[shard], &cluster.nodes[shard + SHARDS], &cluster.add_replica(shard)];
    let whole = || wait_for("a primary has two replicas", || nodes.into_iter().find(|node| online_replicas(node) == 2));
    let builder = Gate::builder(whole().url().replace("redis:", "redis+cluster:")).queue(queue.clone());
    let gate = builder.wait_for_replicas(replicas).rule(Rule::worker("W").limit(9)).connect().await.unwrap();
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
    jobs_flow_beside_a_frozen_primary_twice(0).await;
}

#[tokio::test]
async fn with_wait_for_replicas_jobs_flow_once_a_frozen_primarys_replica_is_promoted() {
    jobs_flow_beside_a_frozen_primary_twice(1).await;
}
