//! `Rule::recover` brings a job back a bounded number of times, and then sets it aside.

use jobgate::{Gate, JobState, Performed, Rule, testing::eventually};

use super::{LEASE, Proxied};
use crate::{
    rig::proxy::{Mode, Proxy},
    support::{Bench, assert_sound, keyed, resume_loop, start},
};

async fn set_aside(gate: &Gate) -> Vec<(String, String)> {
    let jobs = gate.scope("W").jobs(JobState::SetAside).list(0, 10).await.unwrap();
    jobs.into_iter().map(|job| (job.id, job.reason.unwrap())).collect()
}

/// A gate whose group has the short lease, with two jobs enqueued.
async fn two_jobs(bench: &Bench, rule: Rule) -> Gate {
    let gate = bench.builder().lease(LEASE).rule(rule).connect().await.unwrap();
    assert_eq!(gate.perform(keyed("first claim", ""), async |_| ()).await, Performed::Ran(()));
    for id in ["doomed", "next"] {
        gate.enqueue(keyed(id, "")).await.unwrap();
    }
    gate
}

#[tokio::test]
async fn a_ready_job_that_is_never_claimed_comes_back_twice_and_is_then_set_aside() {
    let bench = Bench::new();
    let gate = two_jobs(&bench, Rule::worker("W").limit(1).recover(2)).await;
    let _resume = resume_loop(&gate);
    let mut stamps = std::collections::HashSet::new();
    for _ in 0..3 {
        let lost = bench.pop().await;
        assert!(lost.id() == "doomed" && stamps.insert(lost.stamp()), "{lost:?}");
    }
    assert_eq!(bench.run(&gate, 1).await, ["next"]);
    assert_eq!(set_aside(&gate).await, [("doomed".into(), "recoveries used".into())]);
    assert_sound(&gate).await;
}

#[tokio::test]
async fn without_recover_it_is_set_aside_at_once_and_a_late_claim_takes_it_back() {
    let bench = Bench::new();
    let gate = two_jobs(&bench, Rule::worker("W").limit(1)).await;
    let (_resume, late) = (resume_loop(&gate), bench.pop().await);
    assert_eq!(bench.run(&gate, 1).await, ["next"]);
    assert_eq!(set_aside(&gate).await, [("doomed".into(), "never claimed".into())]);
    assert_eq!(gate.perform(late, async |_| ()).await, Performed::Ran(()));
    assert_eq!(set_aside(&gate).await, []);
}

#[tokio::test]
async fn a_job_whose_holders_keep_dying_comes_back_twice_and_is_then_set_aside() {
    let (bench, rule) = (Bench::new(), Rule::worker("W").limit(1).recover(2));
    let gate = two_jobs(&bench, rule.clone()).await;
    let mut rig = Proxied { proxy: Proxy::to(bench.redis.port()), bench };
    let mut dead = Vec::new();
    for _ in 0..3 {
        let consumer = rig.builder().lease(LEASE).rule(rule.clone()).connect().await.unwrap();
        let job = rig.bench.pop().await;
        assert_eq!(job.id(), "doomed");
        let running = start(&consumer, job).await.unwrap();
        rig.proxy.cut(Mode::Refuse);
        dead.push((running, std::mem::replace(&mut rig.proxy, Proxy::to(rig.bench.redis.port()))));
        let _resume = resume_loop(&gate);
        eventually("its lease is reaped", async || !rig.bench.queued().is_empty()).await;
    }
    assert_eq!(rig.bench.run(&gate, 1).await, ["next"]);
    assert_eq!(set_aside(&gate).await, [("doomed".into(), "recoveries used".into())]);
    assert_sound(&gate).await;
}
