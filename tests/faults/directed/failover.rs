//! Failovers under Sentinel, and what they lose.

use std::{collections::BTreeSet, time::Duration};

use jobgate::{
    Error, Gate, JobState, Rule,
    testing::{MemoryQueue, eventually},
};

use super::{enqueue_in_the_end, in_the_end};
use crate::{
    rig::{
        sentinel::Sentinel,
        server::{ask, cut_replication},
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

fn wait_for_the_replica(sentinel: &Sentinel, primary: usize) {
    let mut connection = redis::Client::open(sentinel.nodes[primary].url()).unwrap().get_connection().unwrap();
    let (replicas,): (u32,) =
        redis::pipe().set("marker", 1).ignore().cmd("WAIT").arg(1).arg(60_000).query(&mut connection).unwrap();
    assert_eq!(replicas, 1);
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
    wait_for_the_replica(&sentinel, primary);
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
async fn a_gate_leaves_an_old_primary_that_still_answers() {
    let sentinel = Sentinel::start();
    let (gate, old) = (gate(&sentinel, &MemoryQueue::default(), 0, 0).await, sentinel.primary());
    enqueue_in_the_end(&gate, keyed(1, "")).await;
    wait_for_the_replica(&sentinel, old);
    sentinel.switch_over();
    enqueue_in_the_end(&gate, keyed(2, "")).await;
    assert_eq!(parked(&gate).await, ["1", "2"]);
    assert_eq!(ask(&sentinel.nodes[1 - old], &["LLEN", "jobgate:group:{W}:lane:W"]), Ok(2));
}
