//! Jobs that fail: under an ordered rule, and under a breaker.

use std::time::{Duration, Instant};

use jobgate::{Claimed, Enqueued, Gate, Job, JobState, Lease, Limit, LimitSource, Performed, Rule, Rules, Scope};
use serde_json::json;

use crate::support::*;

const HOUR: Duration = Duration::from_secs(3600);

async fn fail(gate: &Gate, job: Job) -> Performed<()> {
    gate.perform(job, async |lease| lease.report_failure()).await
}

async fn limit_of(scope: &Scope) -> (Limit, LimitSource) {
    scope.status().await.map(|status| (status.limit, status.source)).unwrap()
}

#[tokio::test]
async fn an_ordered_job_that_fails_stays_first_through_holds_that_double() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().ordered(true)]).await;
    let _resuming = resume_loop(&gate);
    enqueue(&gate, [keyed(1, "a"), keyed(2, "a")]).await;
    assert_eq!(gate.perform(keyed(3, "a"), async |_| ()).await, Performed::Parked);
    let mut job = bench.pop().await;
    for hold in [995, 1995].map(Duration::from_millis) {
        let failed = Instant::now();
        assert_eq!(fail(&gate, job).await, Performed::Parked);
        assert_eq!(gate.perform(keyed("other", "b"), async |_| ()).await, Performed::Ran(()));
        job = bench.pop().await;
        assert!(job.id() == "1" && failed.elapsed() >= hold);
    }
    assert_eq!(gate.perform(job, async |lease| lease.back_offs()).await, Performed::Ran(2));
    assert_eq!(bench.run(&gate, 2).await, ["2", "3"]);
    assert_sound(&gate).await;
}

#[tokio::test]
async fn an_ordered_job_that_panics_or_is_cancelled_stays_first() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().ordered(true)]).await;
    let _resuming = resume_loop(&gate);
    enqueue(&gate, [keyed(1, "a"), keyed(2, "a")]).await;
    let (consumer, job) = (gate.clone(), bench.pop().await);
    let panics = async |_: Lease| panic!("the job's own failure");
    assert!(tokio::spawn(async move { consumer.perform(job, panics).await }).await.is_err());
    let job = bench.pop().await;
    assert!(job.id() == "1" && matches!(gate.claim(job).await, Claimed::Granted(_)));
    assert_eq!(bench.run(&gate, 2).await, ["1", "2"]);
}

/// Sidekiq queues a running job again at a hard stop, and another process may fetch it before the first has let go.
#[tokio::test]
async fn an_ordered_job_that_its_runner_delivers_again_stays_first() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().ordered(true)]).await;
    enqueue(&gate, [keyed(1, "a"), keyed(2, "a")]).await;
    let job = bench.pop().await;
    let stopping = start(&gate, job.clone()).await.unwrap();
    assert_eq!(gate.perform(job, async |_| ()).await, Performed::Parked);
    stopping.lease.report_failure();
    assert_eq!(stopping.end().await, Performed::Parked);
    assert_eq!(bench.run(&gate, 2).await, ["1", "2"]);
    counts_become(&gate, (0, 0, 0)).await;
    assert_sound(&gate).await;
}

#[tokio::test]
async fn a_job_that_fails_too_often_stops_its_key_until_an_operator_acts() {
    for action in ["replay", "purge", "end the hold"] {
        let bench = Bench::new();
        let gate = bench.gate([by_key().ordered(true).max_back_offs(0)]).await;
        enqueue(&gate, [keyed(1, "a"), keyed(2, "a")]).await;
        assert_eq!(fail(&gate, bench.pop().await).await, Performed::Parked);
        let key = gate.scope("W").key("a");
        assert_eq!(limit_of(&key).await, (Limit::Paused, LimitSource::Ordered));
        assert_eq!(counts(&gate).await, (0, 0, 1));
        match action {
            "replay" => {
                assert_eq!(key.jobs(JobState::SetAside).replay().await, Ok(1));
                assert_eq!(bench.run(&gate, 1).await, ["1"]);
            }
            "purge" => assert_eq!(key.jobs(JobState::SetAside).purge().await, Ok(1)),
            _ => assert_eq!(key.end_hold().await, Ok(true)),
        }
        assert_eq!(bench.run(&gate, 1).await, ["2"]);
        assert_sound(&gate).await;
    }
}

#[tokio::test]
async fn a_deploy_makes_a_backlog_ordered_and_then_free_again() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().key_limit(3)]).await;
    let _resuming = resume_loop(&gate);
    enqueue(&gate, (1..=5).map(|n| keyed(n, "a"))).await;
    gate.reload([by_key().ordered(true)]).await.unwrap();
    counts_become(&gate, (0, 1, 4)).await;
    assert_eq!(fail(&gate, bench.pop().await).await, Performed::Parked);
    assert_eq!(bench.run(&gate, 2).await, ["1", "2"]);

    gate.reload([by_key()]).await.unwrap();
    counts_become(&gate, (0, 3, 0)).await;
    assert_eq!(fail(&gate, bench.pop().await).await, Performed::Ran(()));
    assert_sound(&gate).await;
}

#[tokio::test]
async fn a_breaker_holds_its_key_lets_one_job_try_and_opens_again() {
    let (bench, hold) = (Bench::new(), Duration::from_millis(800));
    let rules: Rules = "[workers.W]\nkey = '{0}'\nbreaker = { failures = 2, hold = '800ms' }".parse().unwrap();
    let gate = bench.gate(rules).await;
    let _resuming = resume_loop(&gate);
    assert_eq!(fail(&gate, keyed("once", "a")).await, Performed::Ran(()));
    assert_eq!(gate.perform(keyed("not in a row", "a"), async |_| ()).await, Performed::Ran(()));
    assert_eq!(fail(&gate, keyed("first", "a")).await, Performed::Ran(()));
    let tripped = Instant::now();
    assert_eq!(fail(&gate, keyed("second", "a")).await, Performed::Ran(()));
    let outcomes = enqueue(&gate, (1..=4).map(|n| keyed(n, "a"))).await;
    assert_eq!(outcomes[1..], [Enqueued::Parked; 3]);
    assert_eq!(gate.perform(keyed("other", "b"), async |_| ()).await, Performed::Ran(()));

    let trial = bench.pop().await;
    assert!(tripped.elapsed() >= hold - Duration::from_millis(2));
    assert_eq!(counts(&gate).await, (0, 1, 3));
    let tripped = Instant::now();
    assert_eq!(fail(&gate, trial).await, Performed::Ran(()));
    assert_eq!(bench.run(&gate, 1).await, ["2"]);
    assert!(tripped.elapsed() >= 2 * hold - Duration::from_millis(2));
    counts_become(&gate, (0, 2, 0)).await;
    assert_sound(&gate).await;
}

#[tokio::test]
async fn a_breaker_holds_a_further_key_a_worker_or_a_group_and_ending_it_ends_no_pause() {
    let bench = Bench::new();
    let gate = bench
        .gate([
            by_key().per("host", |host| host.key(|job| Ok(job.arg(1)?)).breaker(1, HOUR)),
            Rule::worker("Plain").breaker(1, HOUR),
            Rule::group("g").breaker(1, HOUR),
            Rule::worker("Member").in_group("g"),
        ])
        .await;
    let scopes = [("W", gate.scope("W").per("host", "x")), ("Plain", gate.scope("Plain")), ("Member", gate.scope("g"))];
    for (worker, scope) in scopes {
        assert_eq!(fail(&gate, job(1, worker, json!(["a", "x"]))).await, Performed::Ran(()));
        assert_eq!(gate.enqueue(job(2, worker, json!(["b", "x"]))).await.unwrap(), Enqueued::Parked);
        assert_eq!(limit_of(&scope).await, (Limit::Paused, LimitSource::Breaker));
        scope.pause(None).await.unwrap();
        assert_eq!(scope.end_hold().await, Ok(true));
        assert_eq!(limit_of(&scope).await, (Limit::Paused, LimitSource::Override));
        scope.unpause().await.unwrap();
        assert_eq!(bench.run(&gate, 1).await, ["2"]);
    }
}

#[tokio::test]
async fn a_back_off_is_no_failure_and_a_lease_shows_no_internals() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().breaker(1, HOUR)]).await;
    let running = start(&gate, keyed(1, "a")).await.unwrap();
    assert_eq!(format!("{:?}", running.lease), "Lease { lost: false, parked_for: 0ns, back_offs: 0, .. }");
    running.lease.back_off(Duration::ZERO).unwrap();
    running.lease.report_failure();
    assert_eq!(running.end().await, Performed::Parked);
    assert_eq!(bench.run(&gate, 1).await, ["1"]);
}
