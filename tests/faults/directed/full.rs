//! The state Redis at `maxmemory`.

use std::time::Duration;

use futures_util::FutureExt;
use jobgate::{Enqueued, Error, Performed, Queue, Rule, testing::eventually};

use crate::{
    rig::server::order,
    support::{Bench, assert_sound, counts, enqueue, keyed, start},
};

#[tokio::test]
async fn at_maxmemory_parking_fails_loudly_while_release_and_drain_work() {
    let bench = Bench::new();
    let gate = bench.gate([Rule::worker("W").limit(1)]).await;
    for id in 0..50 {
        gate.enqueue(keyed(id, "")).await.unwrap();
    }
    let running = start(&gate, bench.pop().await).await.unwrap();
    order(&bench.redis, &["CONFIG", "SET", "maxmemory", "1"]);

    let refused = gate.enqueue(keyed("refused", "")).await.unwrap_err();
    assert_eq!((refused.reason(), refused.job().id()), (&Error::OutOfMemory, "refused"));
    assert_eq!(gate.perform(keyed("no ticket", ""), async |_| ()).await, Performed::Requeued);
    assert_eq!(bench.pop().await.id(), "no ticket");
    assert_eq!(counts(&gate).await, (1, 0, 49));

    running.finish().await;
    let restarted = bench.gate([Rule::worker("W").limit(1)]).await;
    assert_eq!(bench.run(&restarted, 49).await, Vec::from_iter((1..50).map(|id| id.to_string())));
    assert_sound(&gate).await;
    order(&bench.redis, &["CONFIG", "SET", "maxmemory", "0"]);
    assert_eq!(gate.enqueue(refused.into_job()).await.unwrap(), Enqueued::Ready);
}

#[tokio::test]
async fn at_maxmemory_a_job_that_was_put_back_is_not_lost_with_the_future_of_its_next_claim() {
    let bench = Bench::new();
    let gate = bench.gate([Rule::worker("W").limit(0)]).await;
    order(&bench.redis, &["CONFIG", "SET", "maxmemory", "1"]);
    // The future is dropped before Redis has answered, or as the job waits for its next round.
    for (earlier, lives) in [(0, Duration::ZERO), (1, Duration::from_millis(50))] {
        assert_eq!(gate.perform(keyed(earlier, ""), async |_| ()).await, Performed::Requeued);
        let mut performing = Box::pin(gate.perform(bench.pop().await, async |_| ()));
        assert_eq!((&mut performing).now_or_never(), None);
        let _ = tokio::time::timeout(lives, performing).await;
        let is_kept = async || counts(&gate).await.2 + bench.queued().len() as u64 == earlier + 1;
        eventually("the job is parked or queued", is_kept).await;
    }
}

#[tokio::test]
async fn an_evicting_policy_is_reported() {
    let bench = Bench::with(&["--maxmemory-policy", "volatile-lru"]);
    let log = tempfile::NamedTempFile::new().unwrap();
    let logging = tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).finish();
    // With one subscriber only, `tracing` would go by the threads of other tests, which have none.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    let gate = tracing::instrument::WithSubscriber::with_subscriber(bench.gate([]), logging).await;

    let warnings = gate.audit().await.unwrap().warnings;
    assert!(
        matches!(&warnings[..], [one] if one.contains("volatile-lru") && one.contains("noeviction")),
        "{warnings:?}"
    );
    assert!(std::fs::read_to_string(log.path()).unwrap().contains(&warnings[0]), "start-up logs it");
    order(&bench.redis, &["CONFIG", "SET", "maxmemory-policy", "noeviction"]);
    assert_eq!(gate.audit().await.unwrap().warnings, [""; 0]);
}

#[tokio::test]
async fn at_maxmemory_a_backlog_does_not_wait_for_the_jobs_that_go_round_the_queue() {
    const JOBS: usize = 100;
    let bench = Bench::new();
    let gate = bench.gate([Rule::worker("W").limit(1)]).await;
    enqueue(&gate, (0..JOBS).map(|id| keyed(id, ""))).await;
    order(&bench.redis, &["CONFIG", "SET", "maxmemory", "1"]);
    bench.queue.push(&Vec::from_iter((JOBS..2 * JOBS).map(|id| keyed(id, "")))).await.unwrap();

    let (mut ran, mut requeued) = (Vec::new(), 0);
    while ran.len() < 2 * JOBS {
        let job = bench.pop().await;
        let id: usize = job.id().parse().unwrap();
        match gate.perform(job, async |_| ran.push(id)).await {
            Performed::Requeued => requeued += 1,
            performed => assert_eq!(performed, Performed::Ran(())),
        }
        // From the back of the queue, each job of the backlog would wait for a whole round.
        assert!(requeued < JOBS * JOBS / 5, "only {} jobs have run", ran.len());
    }
    ran[JOBS..].sort();
    assert_eq!(ran, Vec::from_iter(0..2 * JOBS));
}
