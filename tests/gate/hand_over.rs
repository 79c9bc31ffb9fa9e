//! Tickets: retries, lost pushes, lost copies, and deploys that change a rule.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicU8, Ordering::SeqCst},
    },
    time::Duration,
};

use jobgate::{
    BoxError, Gate, Job, JobState, Performed, Presence, PushError, PushedCopy, Queue, Rule, async_trait,
    testing::{MemoryQueue, eventually},
};

use crate::support::*;

const LEASE: Duration = Duration::from_millis(300);

/// A queue whose next pushes fail, before or after they arrive, and which cannot take the job "bad".
#[derive(Clone)]
struct Unreliable {
    queue: MemoryQueue,
    failures: Arc<AtomicU8>,
    arrives: bool,
}

#[async_trait]
impl Queue for Unreliable {
    fn runner(&self) -> String {
        self.queue.runner()
    }

    async fn push(&self, jobs: &[Job]) -> Result<(), PushError> {
        if let Some(index) = jobs.iter().position(|job| job.id() == "bad") {
            return Err(PushError::Undeliverable(index, "not for this runner".into()));
        }
        let fails = self.failures.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok();
        if self.arrives || !fails {
            self.queue.push(jobs).await?;
        }
        if fails { Err(BoxError::from("no reply").into()) } else { Ok(()) }
    }

    async fn locate(&self, copies: &[PushedCopy]) -> Result<Vec<Presence>, BoxError> {
        self.queue.locate(copies).await
    }
}

async fn unreliable(bench: &Bench, failures: u8, arrives: bool) -> Gate {
    let queue = Unreliable { queue: bench.queue.clone(), failures: Arc::new(failures.into()), arrives };
    bench.builder().queue(queue).lease(LEASE).rule(Rule::worker("W").limit(1)).connect().await.unwrap()
}

async fn set_aside(gate: &Gate) -> Vec<(String, String)> {
    let jobs = gate.scope("W").jobs(JobState::SetAside).list(0, 10).await.unwrap();
    jobs.into_iter().map(|job| (job.id, job.reason.unwrap())).collect()
}

#[tokio::test]
async fn void_copies_that_never_reached_the_queue_do_not_keep_the_window_shut() {
    let bench = Bench::new();
    let failures = Arc::new(AtomicU8::new(2));
    let queue = Unreliable { queue: bench.queue.clone(), failures: failures.clone(), arrives: false };
    let builder = bench.builder().queue(queue).lease(Duration::from_secs(600));
    let gate = builder.rule(Rule::worker("W").window(1)).connect().await.unwrap();
    gate.enqueue(keyed(1, "")).await.unwrap();
    for left in [1, 0] {
        eventually("a push has failed", async || failures.load(SeqCst) == left).await;
        gate.scope("W").pause(None).await.unwrap();
        gate.scope("W").unpause().await.unwrap();
    }
    let _resume = resume_loop(&gate);
    assert_eq!(bench.run(&gate, 1).await, ["1"]);
}

#[tokio::test]
async fn a_job_that_comes_again_with_its_old_ticket_runs_again() {
    let bench = Bench::new();
    let gate = bench.gate([Rule::worker("W").limit(1)]).await;
    enqueue(&gate, [keyed(1, "")]).await;
    let ticketed = bench.pop().await;
    for _ in 0..2 {
        assert_eq!(gate.perform(ticketed.clone(), async |_| ()).await, Performed::Ran(()));
    }
    let other = start(&gate, keyed(2, "")).await.unwrap();
    assert_eq!(gate.perform(ticketed, async |_| ()).await, Performed::Parked);
    other.finish().await;
    assert_eq!(bench.run(&gate, 1).await, ["1"]);
}

#[tokio::test]
async fn a_job_parked_and_resumed_a_hundred_times_is_unchanged_and_runs_once() {
    let bench = Bench::new();
    let gate = bench.gate([Rule::worker("W")]).await;
    let original = job(1, "W", serde_json::json!({"retry": 3}));
    enqueue(&gate, [original.clone()]).await;
    for _ in 0..100 {
        gate.scope("W").pause(None).await.unwrap();
        gate.scope("W").unpause().await.unwrap();
    }
    let copies = bench.queue.jobs();
    assert!(copies.iter().all(|copy| copy.payload() == original.payload()));
    let mut outcomes = Vec::new();
    for copy in copies {
        outcomes.push(gate.perform(copy, async |_| ()).await);
    }
    assert_eq!(outcomes, [vec![Performed::Void; 100], vec![Performed::Ran(())]].concat());
}

#[tokio::test]
async fn a_lost_push_is_sent_again() {
    let bench = Bench::new();
    let gate = unreliable(&bench, 2, false).await;
    enqueue(&gate, [keyed(1, ""), keyed(2, "")]).await;
    assert!(bench.queued().is_empty());
    let patient =
        bench.builder().queue(Unreliable { queue: bench.queue.clone(), failures: Arc::new(1.into()), arrives: false });
    let other = patient.rule(Rule::worker("Other")).connect().await.unwrap();
    enqueue(&other, [job(3, "Other", serde_json::json!([]))]).await;
    assert_eq!(other.shutdown().await, Err(jobgate::Error::QueueFailed("no reply".into())));
    let _tending = resume_loop(&gate);
    assert_eq!(bench.run(&gate, 2).await, ["1", "2"]);
}

#[tokio::test]
async fn of_several_copies_the_first_claimed_wins_and_the_marks_go_in_time() {
    let bench = Bench::new();
    let gate = unreliable(&bench, 2, true).await;
    enqueue(&gate, [keyed(1, "")]).await;
    let tending = resume_loop(&gate);
    eventually("three copies are queued", async || bench.queued().len() >= 3).await;
    drop(tending);
    let _ = gate.shutdown().await;
    let mut copies = Vec::new();
    while !bench.queued().is_empty() {
        copies.push(bench.pop().await);
    }
    assert_eq!(gate.perform(copies.remove(1), async |_| ()).await, Performed::Ran(()));
    for copy in copies {
        assert_eq!(gate.perform(copy, async |_| ()).await, Performed::Void);
    }
    let _tending = resume_loop(&gate);
    eventually("the marks are gone", async || !redis::<bool>(&bench.redis, &["EXISTS", "jobgate:group:{W}:jobs"]))
        .await;
}

#[tokio::test]
async fn a_ready_job_never_claimed_is_set_aside_and_a_late_claim_takes_it_back() {
    let bench = Bench::new();
    let gate = unreliable(&bench, 0, true).await;
    enqueue(&gate, [keyed(1, ""), keyed(2, ""), keyed(3, "")]).await;
    let (_tending, late) = (resume_loop(&gate), bench.pop().await);
    eventually("the second job has the slot", async || bench.queued().contains(&"2".into())).await;
    assert_eq!(set_aside(&gate).await, [("1".into(), "never claimed".into())]);
    assert_eq!(gate.perform(late, async |_| ()).await, Performed::Parked);
    assert_eq!(bench.run(&gate, 3).await, ["2", "1", "3"]);
    assert_eq!(set_aside(&gate).await, []);
}

#[tokio::test]
async fn passes_that_come_seldom_still_free_a_lost_ticket() {
    let bench = Bench::new();
    let gate = unreliable(&bench, 0, true).await;
    enqueue(&gate, [keyed(1, ""), keyed(2, "")]).await;
    gate.shutdown().await.unwrap();
    bench.pop().await;
    let mut recurring = tokio::time::interval(LEASE * 2);
    eventually("the second job has the slot", async || {
        recurring.tick().await;
        gate.resume_loop().pass().await.unwrap();
        bench.queued() == ["2"]
    })
    .await;
}

#[tokio::test]
async fn entries_that_cannot_be_decoded_or_delivered_are_set_aside_and_the_rest_run() {
    let bench = Bench::new();
    let gate = unreliable(&bench, 0, true).await;
    gate.scope("W").pause(None).await.unwrap();
    enqueue(&gate, (0..100).map(|n| keyed(n, "")).chain([keyed("bad", ""), keyed("last", "")])).await;
    let lane = "jobgate:group:{W}:lane:W";
    redis::<()>(&bench.redis, &["LSET", lane, "0", "rubbish"]);
    let cut_short = "return redis.call('LSET', KEYS[1], 50, redis.call('LINDEX', KEYS[1], 50):sub(1, -2))";
    redis::<()>(&bench.redis, &["EVAL", cut_short, "1", lane]);
    gate.scope("W").unpause().await.unwrap();

    assert_eq!(bench.run(&gate, 99).await.last().unwrap(), "last");
    let reasons = [("", "undecodable"), ("50", "undecodable"), ("bad", "undeliverable: not for this runner")];
    assert_eq!(set_aside(&gate).await, reasons.map(|(id, reason)| (id.into(), reason.into())));
    assert_sound(&gate).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backlog_drains_under_a_deploy_with_no_rule_or_another_key() {
    let failing = Rule::worker("W").key(|_| Err("the arguments have changed".into()));
    for next in [vec![], vec![Rule::worker("W").key(|job| Ok(job.id()[..1].into())).key_limit(50)], vec![failing]] {
        let bench = Bench::new();
        let old = bench.gate([by_key().key_limit(20)]).await;
        enqueue(&old, (0..10_000).map(|n| keyed(n, &(n % 10).to_string()))).await;
        old.shutdown().await.unwrap();

        let gate = bench.gate(next).await;
        let mut ran = Vec::new();
        while ran.len() < 10_000 {
            let mut batch = vec![bench.pop().await];
            for _ in 0..bench.queued().len() {
                batch.push(bench.pop().await);
            }
            let perform = |job: Job| gate.perform(job.clone(), async move |_| job.id().to_owned());
            ran.extend(
                futures_util::future::join_all(batch.into_iter().map(perform))
                    .await
                    .into_iter()
                    .filter_map(Performed::ran),
            );
        }
        assert_eq!((BTreeSet::from_iter(&ran).len(), counts(&gate).await), (10_000, (0, 0, 0)));
    }
}

#[tokio::test]
async fn a_gate_without_the_groups_queue_leaves_the_pushing_to_a_resume_loop() {
    let bench = Bench::new();
    let gate = bench.gate([Rule::worker("W").limit(0)]).await;
    enqueue(&gate, [keyed(1, "")]).await;
    let operator = Gate::builder(bench.redis.url()).connect().await.unwrap();
    operator.scope("W").override_limit(1, None).await.unwrap();
    assert_eq!(operator.scope("W").why().await.unwrap().command.unwrap(), "jobgate resume-loop");
    gate.resume_loop().pass().await.unwrap();
    assert_eq!(bench.queued(), ["1"]);
}

#[tokio::test]
async fn a_worker_is_forgotten_only_after_its_void_copies_and_can_then_be_flagged_again() {
    let bench = Bench::new();
    let gate = bench.builder().lease(LEASE).connect().await.unwrap();
    gate.scope("W").override_limit(1, None).await.unwrap();
    enqueue(&gate, [keyed(1, "")]).await;
    gate.scope("W").pause(None).await.unwrap();
    assert_eq!(gate.scope("W").jobs(JobState::Parked).purge().await, Ok(1));
    assert_eq!(gate.forget("W").await, Ok(1));
    assert_eq!(gate.perform(bench.pop().await, async |_| ()).await, Performed::Void);
    let _tending = resume_loop(&gate);
    eventually("it is forgotten", async || gate.forget("W").await == Ok(0)).await;

    assert_eq!(gate.perform(keyed(2, ""), async |_| ()).await, Performed::Ran(()));
    gate.scope("W").pause(None).await.unwrap();
    assert_eq!(gate.perform(keyed(3, ""), async |_| ()).await, Performed::Parked);
}
