//! Slots come back, and live jobs keep theirs.

use std::{collections::BTreeSet, time::Duration};

use futures_util::future::join_all;
use jobgate::{Gate, JobState, Lease, Performed, Rule, testing::eventually};

use crate::support::*;

#[tokio::test]
async fn slots_come_back_at_once_however_a_job_ends() {
    let bench = Bench::new();
    let gate =
        bench.builder().lease(Duration::from_secs(3600)).rule(Rule::worker("W").limit(1)).connect().await.unwrap();
    enqueue(&gate, ["returns", "fails", "panics", "panics early", "is dropped", "last"].map(|id| keyed(id, ""))).await;

    assert_eq!(gate.perform(bench.pop().await, async |_| 7).await, Performed::Ran(7));
    assert_eq!(gate.perform(bench.pop().await, async |_| Err::<(), _>("no")).await, Performed::Ran(Err("no")));
    let (task, job) = (gate.clone(), bench.pop().await);
    assert!(tokio::spawn(async move { task.perform(job, async |_| panic!("in the job")).await }).await.is_err());
    let (task, job) = (gate.clone(), bench.pop().await);
    let early = |_| -> std::future::Ready<()> { panic!("before its future exists") };
    assert!(tokio::spawn(async move { task.perform(job, early).await }).await.is_err());
    tokio::select! {
        _ = gate.perform(bench.pop().await, |_| std::future::pending::<()>()) => unreachable!(),
        () = counts_become(&gate, (1, 0, 1)) => {}
    }
    assert_eq!(bench.run(&gate, 1).await, ["last"]);
    assert_eq!(counts(&gate).await, (0, 0, 0));
}

#[tokio::test]
async fn a_future_dropped_during_its_claim_holds_no_slot() {
    let bench = Bench::new();
    let gate =
        bench.builder().lease(Duration::from_secs(3600)).rule(Rule::worker("W").limit(1000)).connect().await.unwrap();
    for n in 0..500 {
        let mut performing = Box::pin(gate.perform(keyed(n, ""), |_| std::future::pending::<()>()));
        for _ in 0..=n % 50 {
            assert!(futures_util::poll!(&mut performing).is_pending());
            std::thread::yield_now();
        }
    }
    gate.shutdown().await.unwrap();
    counts_become(&gate, (0, 0, 0)).await;
}

#[tokio::test(flavor = "current_thread")]
async fn a_job_that_blocks_its_runtime_keeps_its_slot() {
    let bench = Bench::new();
    let gate = bench.builder().lease(Duration::from_secs(1)).rule(Rule::worker("W").limit(1)).connect().await.unwrap();
    let _tending = resume_loop(&gate);
    enqueue(&gate, [keyed(1, ""), keyed(2, "")]).await;
    let block = async |lease: Lease| {
        std::thread::sleep(Duration::from_secs(5));
        (lease.is_lost(), Lease::current().is_lost(), bench.queued())
    };
    assert_eq!(gate.perform(bench.pop().await, block).await, Performed::Ran((false, false, vec![])));
    assert_eq!(gate.status().await.unwrap().groups[0].lost_leases, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn jobs_that_end_as_their_leases_are_renewed_lose_none_and_leave_none() {
    let bench = Bench::new();
    let gate =
        bench.builder().lease(Duration::from_secs(3)).rule(Rule::worker("W").limit(1000)).connect().await.unwrap();
    // The first renewal comes a second after the start, and these end all around it.
    let jobs = (0..1000).map(|n| {
        let work = move |lease: Lease| async move {
            tokio::time::sleep(Duration::from_micros(700_000 + n * 400)).await;
            lease
        };
        gate.perform(keyed(n, ""), work)
    });
    let leases: Vec<_> = join_all(jobs).await.into_iter().map(|performed| performed.ran().unwrap()).collect();
    gate.shutdown().await.unwrap();
    assert!(!leases.iter().any(Lease::is_lost));
    assert_eq!(counts(&gate).await, (0, 0, 0));
    assert_sound(&gate).await;
}

/// A hundred running jobs under seven keys, most of which started in one call.
async fn crowd(bench: &Bench, gate: &Gate) -> Vec<Running> {
    // Redis answers no call until all the claims are waiting.
    redis::<()>(&bench.redis, &["CLIENT", "PAUSE", "5000", "WRITE"]);
    let mut starting = Box::pin(start_together(gate, (0..100).map(|n| keyed(n, &(n % 7).to_string()))));
    assert!(futures_util::poll!(&mut starting).is_pending());
    for _ in 0..100 {
        tokio::task::yield_now().await;
    }
    redis::<()>(&bench.redis, &["CLIENT", "UNPAUSE"]);
    starting.await
}

#[tokio::test]
async fn jobs_that_started_together_end_one_by_one() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().key_limit(20)]).await;
    let mut running: Vec<_> = crowd(&bench, &gate).await.into_iter().enumerate().collect();
    fastrand::Rng::with_seed(1).shuffle(&mut running);
    while let Some((_, job)) = running.pop() {
        job.finish().await;
        let listed = gate.scope("W").jobs(JobState::Running).list(0, 100).await.unwrap();
        let listed: BTreeSet<usize> = listed.iter().map(|job| job.id.parse().unwrap()).collect();
        assert_eq!(listed, running.iter().map(|(n, _)| *n).collect());
        assert_sound(&gate).await;
    }
    assert!(!redis::<bool>(&bench.redis, &["EXISTS", "jobgate:group:{W}:running"]));
}

#[tokio::test]
async fn jobs_with_one_id_that_start_together_are_each_listed() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().key_limit(20)]).await;
    let _running = start_together(&gate, (0..20).map(|_| keyed(1, "a"))).await;
    assert_eq!(gate.scope("W").jobs(JobState::Running).list(0, 100).await.unwrap().len(), 20);
    assert_sound(&gate).await;
}

#[tokio::test]
async fn a_release_that_redis_forgot_is_not_renewed_with_the_jobs_beside_it() {
    let bench = Bench::new();
    let gate = bench.builder().lease(Duration::from_secs(3)).rule(by_key().key_limit(20)).connect().await.unwrap();
    let _tending = resume_loop(&gate);
    let running = crowd(&bench, &gate).await;
    // As a failover to a replica that is behind does.
    let copy = "for _, name in ipairs({'semaphores', 'running', 'jobs', 'entries'}) do
        redis.call('COPY', ARGV[1] .. name, ARGV[2] .. name, 'REPLACE') end";
    redis::<()>(&bench.redis, &["EVAL", copy, "0", "jobgate:group:{W}:", "behind:"]);
    let (ending, staying): (Vec<_>, Vec<_>) = running.into_iter().enumerate().partition(|(n, _)| n % 2 == 0);
    join_all(ending.into_iter().map(|(_, job)| job.finish())).await;
    assert_eq!(counts(&gate).await, (50, 0, 0));
    redis::<()>(&bench.redis, &["EVAL", copy, "0", "behind:", "jobgate:group:{W}:"]);

    counts_become(&gate, (50, 0, 0)).await;
    assert!(!staying.iter().any(|(_, job)| job.lease.is_lost()));
    assert_sound(&gate).await;
}

#[tokio::test]
async fn a_job_is_told_when_redis_no_longer_counts_it() {
    let bench = Bench::new();
    let gate =
        bench.builder().lease(Duration::from_millis(600)).rule(Rule::worker("W").limit(1)).connect().await.unwrap();
    let running = start(&gate, keyed(1, "")).await.unwrap();
    redis::<()>(&bench.redis, &["FLUSHALL"]);
    running.lease.lost().await;
    running.finish().await;

    // The rule and the registry are written again, as they are missing.
    assert_eq!(
        enqueue(&gate, [keyed(2, ""), keyed(3, "")]).await,
        [jobgate::Enqueued::Ready, jobgate::Enqueued::Parked]
    );
    eventually("the group is in the registry again", async || gate.status().await.unwrap().parked == 1).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_used_once_leave_redis_as_it_was_though_some_holders_die() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().key_limit(1)]).await;
    let stored = || -> Vec<u64> {
        let mut keys: Vec<String> = redis(&bench.redis, &["KEYS", "*"]);
        keys.retain(|key| !key.contains(":call:") && !key.contains("{registry}"));
        keys.retain(|key| !key.ends_with(":changes"));
        keys.sort();
        keys.iter().map(|key| redis(&bench.redis, &["HLEN", key])).collect()
    };
    let before = stored();
    for chunk in 0..99 {
        join_all((chunk * 1000..(chunk + 1) * 1000).map(|n| gate.perform(keyed(n, &n.to_string()), async |_| ())))
            .await;
    }
    assert_eq!(stored(), before);

    // A gate that is dropped while its jobs' futures are forgotten is, to Redis, a killed process.
    let doomed = bench.builder().lease(Duration::from_millis(500)).rule(by_key().key_limit(1)).connect().await.unwrap();
    let hanging = (0..1000).map(|n| doomed.perform(keyed(n, &format!("doomed{n}")), |_| std::future::pending::<()>()));
    let mut hanging = Box::pin(join_all(hanging));
    tokio::select! {
        _ = &mut hanging => unreachable!(),
        () = counts_become(&gate, (1000, 0, 0)) => std::mem::forget(hanging),
    }
    drop(doomed);
    let _tending = resume_loop(&gate);
    counts_become(&gate, (0, 0, 0)).await;
    assert_eq!(gate.scope("W").jobs(JobState::SetAside).purge().await, Ok(1000));
    // What is left are the void marks of the purged jobs, which go in their own time.
    let records: Vec<String> = redis(&bench.redis, &["HKEYS", "jobgate:group:{W}:semaphores"]);
    assert!(!records.iter().any(|field| field.contains("doomed")), "{records:?}");
    assert!(!redis::<bool>(&bench.redis, &["EXISTS", "jobgate:group:{W}:entries"]));
}
