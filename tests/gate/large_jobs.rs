//! However many large jobs an operation meets, one call to Redis handles only a few.

use std::time::Duration;

use jobgate::{Job, JobState, Performed, Rule, testing::eventually};

use crate::support::*;

const LARGE_JOBS: usize = 24;

fn large() -> impl Iterator<Item = Job> {
    (0..LARGE_JOBS).map(|n| Job::new(format!("large {n}"), "W", "default", vec![b'1'; 1 << 20]))
}

/// A script's copies of the jobs count towards Redis's peak of memory.
async fn in_small_calls<T>(bench: &Bench, operation: impl Future<Output = T>) -> T {
    let peak = || redis::<redis::InfoDict>(&bench.redis, &["INFO", "memory"]).get::<u64>("used_memory_peak").unwrap();
    let (before, result) = (peak(), operation.await);
    let grown = (peak() - before) >> 20;
    assert!(grown < 10, "Redis's memory grew by {grown} MB");
    result
}

#[tokio::test]
async fn small_jobs_at_the_front_of_a_lane_do_not_bring_the_large_ones_along() {
    let bench = Bench::new();
    let gate = bench.gate([Rule::worker("W").limit(0)]).await;
    enqueue(&gate, (0..17).map(|n| keyed(n, "")).chain(large())).await;
    let parked = || gate.scope("W").jobs(JobState::Parked);

    let listed = in_small_calls(&bench, parked().list(0, 100)).await.unwrap();
    assert_eq!(listed.iter().filter(|listed| listed.job.is_some()).count(), 17 + LARGE_JOBS);
    assert_eq!(in_small_calls(&bench, parked().matching(|job| job.id().len() == 1).purge()).await, Ok(10));
    in_small_calls(&bench, gate.scope("W").override_limit(9, None)).await.unwrap();
    assert_eq!(in_small_calls(&bench, parked().purge()).await, Ok(LARGE_JOBS as u64 - 2));
    assert_sound(&gate).await;
}

#[tokio::test]
async fn a_filtered_purge_reads_few_lanes_at_once() {
    let bench = Bench::new();
    let gate = bench.gate([Rule::worker("W").key(|job| Ok(job.id().into())).limit(0)]).await;
    enqueue(&gate, large()).await;
    let server = redis::Client::open(bench.redis.url()).unwrap();
    let sent = move || {
        let stats: redis::InfoDict = redis::cmd("INFO").query(&mut server.get_connection().unwrap()).unwrap();
        stats.get::<u64>("total_net_output_bytes").unwrap()
    };
    let before = sent();
    let doomed = gate.scope("W").jobs(JobState::Parked).matching(|_| true).on_progress(move |done| {
        let ahead = ((sent() - before) >> 20).saturating_sub(done);
        assert!(ahead < 10, "it has read {ahead} MB that it has not dealt with");
    });
    assert_eq!(doomed.purge().await, Ok(LARGE_JOBS as u64));
}

#[tokio::test]
async fn large_jobs_are_replayed_a_few_at_a_time_and_in_order() {
    let bench = Bench::new();
    let gate = bench.gate([Rule::worker("W").key(|_| Err("no key".into())).limit(0)]).await;
    for job in large() {
        assert_eq!(gate.perform(job, async |_| ()).await, Performed::SetAside);
    }
    let aside = gate.scope("W").jobs(JobState::SetAside);
    assert_eq!(in_small_calls(&bench, aside.replay()).await, Ok(LARGE_JOBS as u64));
    let parked = gate.scope("W").jobs(JobState::Parked).list(0, 100).await.unwrap();
    assert!(parked.iter().map(|job| job.id.clone()).eq(large().map(|job| job.id().to_owned())));
}

#[tokio::test]
async fn large_jobs_are_recovered_and_claimed_a_few_at_a_time() {
    let bench = Bench::new();
    let builder = bench.builder().lease(Duration::from_millis(600)).rule(Rule::worker("W").limit(100).recover(100));
    let gate = builder.connect().await.unwrap();
    enqueue(&gate, large()).await;
    gate.shutdown().await.unwrap();
    for _ in 0..LARGE_JOBS {
        bench.pop().await;
    }
    let tending = resume_loop(&gate);
    in_small_calls(&bench, eventually("the lost copies are replaced", async || bench.queued().len() >= LARGE_JOBS))
        .await;
    drop(tending);
    let running = in_small_calls(&bench, start_together(&gate, bench.queue.jobs())).await;
    assert_eq!(running.len(), LARGE_JOBS);
}
