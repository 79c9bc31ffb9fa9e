//! Purging a backlog.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::SeqCst},
};

use jobgate::{Gate, Job, JobState, Jobs};

use crate::support::*;

fn parked(gate: &Gate) -> Jobs {
    gate.scope("W").jobs(JobState::Parked)
}

fn number(job: &Job) -> u64 {
    job.id().parse().unwrap()
}

async fn ids(jobs: Jobs) -> Vec<u64> {
    jobs.list(0, usize::MAX).await.unwrap().iter().map(|job| job.id.parse().unwrap()).collect()
}

#[tokio::test]
async fn discarding_a_parked_job_starts_nothing() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().limit(2)]).await;
    enqueue(&gate, (0..7).map(|n| keyed(n, "a"))).await;
    let _running = [start(&gate, bench.pop().await).await.unwrap(), start(&gate, bench.pop().await).await.unwrap()];
    assert_eq!(parked(&gate).matching(|job| job.id() == "4").purge().await, Ok(1));
    assert_eq!((counts(&gate).await, bench.queued().len()), ((2, 0, 4), 0));
    assert_eq!(ids(parked(&gate)).await, [2, 3, 5, 6]);
}

#[tokio::test]
async fn a_count_is_a_dry_run_and_a_purge_takes_a_key_or_the_whole() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().limit(0)]).await;
    enqueue(&gate, (0..6000).map(|n| keyed(n, &(n % 2 * n % 500).to_string()))).await;
    let (one_key, progress) = (gate.scope("W").key("0").jobs(JobState::Parked), Arc::new(AtomicU64::new(0)));
    assert_eq!(
        (one_key.count().await, parked(&gate).matching(|job| number(job) < 10).count().await),
        (Ok(3000), Ok(10))
    );
    assert_eq!(counts(&gate).await, (0, 0, 6000));
    assert_eq!(one_key.purge().await, Ok(3000));

    let seen = progress.clone();
    let rest = parked(&gate).on_progress(move |done| seen.store(done, SeqCst));
    assert_eq!(rest.count().await, Ok(3000));
    let before = gate.scope("W").status().await.unwrap().oldest_wait.unwrap().as_millis();
    let later = async || gate.scope("W").status().await.unwrap().oldest_wait.unwrap().as_millis() > before + 20;
    jobgate::testing::eventually("Redis's clock has moved on", later).await;
    enqueue(&gate, [keyed(9999, "1")]).await;
    assert_eq!((rest.purge().await, progress.load(SeqCst)), (Ok(3000), 3000));
    assert_eq!(ids(parked(&gate)).await, [9999]);
    assert_sound(&gate).await;
}

#[tokio::test]
async fn a_filtered_purge_keeps_the_order_of_a_lane_that_is_draining() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().limit(1)]).await;
    enqueue(&gate, (0..3000).map(|n| keyed(n, "a"))).await;
    let late_and_odd = parked(&gate).matching(|job| number(job) > 1500 && number(job) % 2 == 1);
    let (purged, ran) = tokio::join!(late_and_odd.purge(), bench.run(&gate, 100));
    assert_eq!((purged, ran), (Ok(750), Vec::from_iter((0..100).map(|n| n.to_string()))));
    assert_eq!(ids(parked(&gate)).await, Vec::from_iter((101..3000).filter(|n| *n <= 1500 || n % 2 == 0)));
    assert_sound(&gate).await;
}

#[tokio::test]
async fn a_purge_that_was_cut_off_loses_no_order_and_the_next_sees_every_job() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().limit(0)]).await;
    enqueue(&gate, (0..3000).map(|n| keyed(n, "a"))).await;
    let (begun, mut has_begun) = tokio::sync::watch::channel(0);
    let first = parked(&gate).matching(|job| number(job) == 1).on_progress(move |done| begun.send(done).unwrap());
    tokio::select! {
        biased;
        _ = has_begun.changed() => {}
        _ = first.purge() => unreachable!("it takes many steps"),
    }
    assert_eq!(ids(parked(&gate)).await, Vec::from_iter((0..3000).filter(|n| *n != 1)));
    assert_eq!(parked(&gate).matching(|job| number(job).is_multiple_of(2)).purge().await, Ok(1500));
    assert_eq!(ids(parked(&gate)).await, Vec::from_iter((3..3000).step_by(2)));
    assert_sound(&gate).await;
}

#[tokio::test]
async fn a_ready_job_is_purged_by_id_and_hands_on_its_slot_and_its_name() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().key_limit(2).unique(|job| Ok(job.arg(1)?)).keep_newest(true)]).await;
    let named = |id: &str, name: &str| job(id, "W", serde_json::json!(["a", name]));
    enqueue(&gate, [named("0", "x"), named("1", "y"), named("2", "z"), named("newer", "y")]).await;
    let ready = || gate.scope("W").jobs(JobState::Ready);
    assert!(ready().purge().await.is_err());
    assert_eq!(ready().with_ids(["1"]).purge().await.unwrap(), 0);
    assert_eq!(ready().with_ids(["0", "newer", "2"]).purge().await.unwrap(), 2);
    assert_eq!(enqueue(&gate, [named("again", "x")]).await, [jobgate::Enqueued::Ready]);
    assert_eq!(bench.run(&gate, 2).await, ["2", "again"]);
    counts_become(&gate, (0, 0, 0)).await;
    assert_sound(&gate).await;
}
