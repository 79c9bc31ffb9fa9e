//! Shutting down while the state Redis is away.

use jobgate::{Gate, Performed, Rule, testing::eventually};

use super::{LEASE, Proxied, in_the_end};
use crate::{
    rig::proxy::Mode,
    support::{assert_sound, counts, counts_become, keyed, resume_loop},
};

/// Performs what reaches the queue until the gate has nothing left. Returns the ids that ran, sorted.
async fn drain(rig: &Proxied, gate: &Gate) -> Vec<String> {
    let mut ran = Vec::new();
    let _resume = resume_loop(gate);
    eventually("the gate and the queue are empty", async || {
        while !rig.bench.queued().is_empty() {
            let job = rig.bench.pop().await;
            let id = job.id().to_owned();
            ran.extend(gate.perform(job, async |_| id).await.ran());
        }
        counts(gate).await == (0, 0, 0) && rig.bench.queued().is_empty()
    })
    .await;
    assert_sound(gate).await;
    ran.sort();
    ran
}

#[tokio::test]
async fn held_jobs_go_back_on_their_queue_and_each_runs_once() {
    let (rig, rule) = (Proxied::new(), Rule::worker("W").limit(2));
    let (leaving, staying) = (rig.gate(rule.clone()).await, rig.bench.gate([rule]).await);
    for id in 1..=3 {
        staying.enqueue(keyed(id, "")).await.unwrap();
    }
    let taken = [rig.bench.pop().await, rig.bench.pop().await, keyed("no ticket", "")];

    rig.proxy.cut(Mode::Refuse);
    let held = futures_util::future::join_all(taken.map(|job| leaving.perform(job, async |_| ())));
    let stop = async {
        assert!(leaving.enqueue(keyed("refused", "")).await.is_err());
        assert_eq!(rig.bench.queued(), [""; 0], "they are held until the process is quiet");
        assert!(leaving.shutdown().await.is_err());
    };
    assert_eq!(in_the_end("they are put back", async { tokio::join!(held, stop).0 }).await, [Performed::Requeued; 3]);
    assert_eq!(drain(&rig, &staying).await, ["1", "2", "3", "no ticket"]);
}

/// A consumer claims a job, never hears the answer, puts the job back and is not heard of again.
async fn put_back_after_a_lost_reply(rule: Rule, ticketed: bool, claim_leaves: (u64, u64, u64)) {
    let rig = Proxied::new();
    let leaving = rig.builder().lease(LEASE).rule(rule.clone()).connect().await.unwrap();
    let staying = rig.bench.gate([rule]).await;
    // With the script loaded, the next call is one round trip.
    staying.enqueue(keyed("earlier", "")).await.unwrap();
    rig.bench.run(&staying, 1).await;
    let job = if ticketed {
        staying.enqueue(keyed("in-doubt", "its payload")).await.unwrap();
        rig.bench.pop().await
    } else {
        keyed("in-doubt", "its payload")
    };
    if claim_leaves.2 > 0 {
        staying.scope("W").pause(None).await.unwrap();
    }

    // Only a claim that may park carries the payload.
    rig.proxy.set(Mode::LoseRepliesAfter("its payload"));
    let stop = async {
        counts_become(&staying, claim_leaves).await;
        rig.proxy.cut(Mode::Refuse);
        leaving.quiet();
    };
    let performed = in_the_end("it is put back", async { tokio::join!(leaving.perform(job, async |_| ()), stop).0 });
    assert_eq!(performed.await, Performed::Requeued);
    staying.scope("W").unpause().await.unwrap();
    assert_eq!(drain(&rig, &staying).await, ["in-doubt"]);
}

#[tokio::test]
async fn a_job_put_back_after_an_unheard_grant_runs_once() {
    put_back_after_a_lost_reply(Rule::worker("W").limit(1), true, (1, 0, 0)).await;
}

#[tokio::test]
async fn a_job_put_back_after_an_unheard_grant_is_not_recovered_as_well() {
    put_back_after_a_lost_reply(Rule::worker("W").limit(1).recover(3), true, (1, 0, 0)).await;
}

#[tokio::test]
async fn a_job_put_back_after_it_was_parked_unheard_runs_once() {
    put_back_after_a_lost_reply(Rule::worker("W").limit(1), false, (0, 0, 1)).await;
}
