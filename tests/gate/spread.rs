//! A long backlog is compressed into chunks, and every promise holds all the same.

use std::{ops::Range, time::Duration};

use jobgate::{Defer, Error, Gate, Job, JobState, Priority, Rule, testing::eventually};
use serde_json::json;

use crate::support::*;

/// So many jobs of 8 KB are a long backlog, of about ten chunks.
const LONG: u32 = 320;

fn large(id: u32) -> Job {
    job(id, "W", json!(["a", id, "x".repeat(8000)]))
}

fn ids(range: Range<u32>) -> Vec<String> {
    range.map(|id| id.to_string()).collect()
}

fn keys(bench: &Bench, pattern: &str) -> Vec<String> {
    let mut keys: Vec<String> = redis(&bench.redis, &["KEYS", pattern]);
    keys.sort();
    keys
}

/// The chunks' keys, oldest first.
fn chunks(bench: &Bench) -> Vec<String> {
    keys(bench, "jobgate:chunk:*")
}

async fn pack(bench: &Bench, gate: &Gate) {
    gate.resume_loop().pass().await.unwrap();
    assert!(chunks(bench).len() > 2, "the backlog is spread");
}

/// A paused worker whose backlog is spread.
async fn spread(rule: Rule) -> (Bench, Gate) {
    let bench = Bench::new();
    let gate = bench.gate([rule]).await;
    gate.scope("W").pause(None).await.unwrap();
    enqueue(&gate, (0..LONG).map(large)).await;
    pack(&bench, &gate).await;
    (bench, gate)
}

async fn parked(gate: &Gate, skip: usize, count: usize) -> Vec<String> {
    let listed = gate.scope("W").jobs(JobState::Parked).list(skip, count).await.unwrap();
    listed.into_iter().map(|job| job.id).collect()
}

/// Lifts the pause, and checks that just these jobs run, in this order, and that they leave nothing behind.
async fn drains_as(bench: &Bench, gate: &Gate, wanted: Vec<String>) {
    assert_sound(gate).await;
    assert_eq!(counts(gate).await.2, wanted.len() as u64);
    assert_eq!(parked(gate, 0, usize::MAX).await, wanted);
    let _tending = resume_loop(gate);
    gate.scope("W").unpause().await.unwrap();
    assert_eq!(bench.run(gate, wanted.len()).await, wanted);
    counts_become(gate, (0, 0, 0)).await;
    eventually("nothing of the backlog is left", async || {
        gate.resume_loop().pass().await.unwrap();
        ["*:chunk:*", "*:chunks-*", "*:head-*", "*:names"].iter().all(|left| keys(bench, left).is_empty())
    })
    .await;
    assert_sound(gate).await;
}

#[tokio::test]
async fn a_deferred_worker_with_no_rule_is_packed_by_the_loop_and_drains_without_one() {
    let bench = Bench::new();
    let gate = bench.gate([]).await;
    gate.defer("W", Defer::FULLY).await.unwrap();
    let tending = resume_loop(&gate);
    let small = |id: u32| job(id, "W", json!([id, "x".repeat(300)]));
    enqueue(&gate, (0..3500).map(small)).await;
    eventually("the lane is short", async || redis::<u32>(&bench.redis, &["LLEN", "jobgate:group:{W}:lane:W"]) < 64)
        .await;
    drop(tending);
    let stored: usize = chunks(&bench).iter().map(|key| redis::<usize>(&bench.redis, &["STRLEN", key])).sum();
    assert!((1..3500 * 30).contains(&stored), "{stored} bytes");
    assert_eq!(parked(&gate, 2000, 3).await, ids(2000..2003));

    gate.defer("W", Defer::OFF).await.unwrap();
    for first in (0..3500).step_by(100) {
        let mut jobs = Vec::new();
        for id in first..first + 100 {
            jobs.push(bench.pop().await);
            assert_eq!(jobs.last().unwrap().payload(), small(id).payload());
        }
        let runs = jobs.into_iter().map(|job| gate.perform(job, async |_| ()));
        assert!(futures_util::future::join_all(runs).await.into_iter().all(|run| run.ran().is_some()));
    }
    counts_become(&gate, (0, 0, 0)).await;
}

#[tokio::test]
async fn a_short_backlog_is_left_alone() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().limit(0)]).await;
    enqueue(&gate, (0..110).map(large)).await;
    gate.resume_loop().pass().await.unwrap();
    assert_eq!((keys(&bench, "*:due"), chunks(&bench)), (vec![], vec![]));
}

#[tokio::test]
async fn a_backlog_that_grows_one_job_at_a_time_behind_a_key_is_packed() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().key_limit(1)]).await;
    for id in 0..LONG {
        gate.enqueue(large(id)).await.unwrap();
    }
    pack(&bench, &gate).await;
}

#[tokio::test]
async fn order_counts_and_caps_hold_as_jobs_come_go_and_return() {
    let (bench, gate) = spread(by_key().limit(40).max_lane_backlog(u64::from(LONG) + 10)).await;
    enqueue(&gate, (LONG..LONG + 10).map(large)).await;
    assert_eq!(gate.enqueue(large(9999)).await.unwrap_err().reason(), &Error::BacklogFull);
    let odd = gate.scope("W").jobs(JobState::Parked).matching(|job| job.arg::<u32>(1).unwrap() % 2 == 1);
    assert_eq!(odd.count().await, Ok(u64::from(LONG) / 2 + 5));

    gate.scope("W").unpause().await.unwrap();
    counts_become(&gate, (0, 40, u64::from(LONG) - 30)).await;
    gate.scope("W").pause(None).await.unwrap();
    counts_become(&gate, (0, 0, u64::from(LONG) + 10)).await;
    drains_as(&bench, &gate, ids(0..LONG + 10)).await;
}

#[tokio::test]
async fn each_priority_is_spread_by_itself() {
    let priority = |job: &Job| Ok([Priority::Low, Priority::Normal, Priority::High][job.arg::<usize>(1)? / 1000]);
    let (bench, gate) = spread(by_key().priority(priority)).await;
    enqueue(&gate, (1000..1003).chain(2000..2150).map(large)).await;
    pack(&bench, &gate).await;
    assert_eq!(keys(&bench, "*:chunks-*").len(), 2);
    drains_as(&bench, &gate, [ids(2000..2150), ids(1000..1003), ids(0..LONG)].concat()).await;
}

#[tokio::test]
async fn jobs_in_chunks_are_set_aside_once_they_have_waited_too_long() {
    let (bench, gate) = spread(by_key()).await;
    drop(gate);
    let gate = bench.gate([by_key().max_wait(Duration::from_secs(1))]).await;
    let _tending = resume_loop(&gate);
    eventually("all are set aside", async || gate.status().await.unwrap().set_aside == u64::from(LONG)).await;
    let aside = gate.scope("W").jobs(JobState::SetAside).list(0, usize::MAX).await.unwrap();
    assert_eq!(Vec::from_iter(aside.into_iter().map(|job| job.id)), ids(0..LONG));
    drains_as(&bench, &gate, Vec::new()).await;
}

#[tokio::test]
async fn a_purge_discards_chunks_unread_and_spares_later_jobs() {
    let (bench, gate) = spread(by_key()).await;
    redis::<()>(&bench.redis, &["DEL", &chunks(&bench)[5]]);
    enqueue(&gate, (LONG..LONG + 5).map(large)).await;
    let doomed = gate.scope("W").jobs(JobState::Parked);
    doomed.count().await.unwrap();
    let waited = async || gate.scope("W").status().await.unwrap().oldest_wait.unwrap();
    let at_the_cutoff = waited().await;
    eventually("the clock has moved on", async || waited().await > at_the_cutoff + Duration::from_millis(100)).await;
    enqueue(&gate, (1000..1050).map(large)).await;
    pack(&bench, &gate).await;
    assert_eq!(doomed.purge().await, Ok(u64::from(LONG) + 5));
    drains_as(&bench, &gate, ids(1000..1050)).await;
}

#[tokio::test]
async fn a_filtered_purge_keeps_the_rest_in_order_and_packed_even_in_a_full_redis() {
    let (bench, gate) = spread(by_key()).await;
    enqueue(&gate, (LONG..2 * LONG).map(large)).await;
    redis::<()>(&bench.redis, &["CONFIG", "SET", "maxmemory", "1"]);
    let doomed = gate.scope("W").jobs(JobState::Parked).matching(|job| job.arg::<u32>(1).unwrap() % 10 == 0);
    assert_eq!(doomed.purge().await, Ok(u64::from(LONG) / 5));
    redis::<()>(&bench.redis, &["CONFIG", "SET", "maxmemory", "0"]);
    assert!(redis::<u32>(&bench.redis, &["LLEN", "jobgate:group:{W}:lane:W\ta"]) < LONG);
    drains_as(&bench, &gate, (0..2 * LONG).filter(|id| id % 10 != 0).map(|id| id.to_string()).collect()).await;
}

#[tokio::test]
async fn a_missing_or_damaged_chunk_stops_only_its_lane_until_it_is_written_off() {
    let (bench, gate) = spread(by_key()).await;
    let stored = chunks(&bench);
    redis::<()>(&bench.redis, &["DEL", &stored[1]]);
    redis::<()>(&bench.redis, &["SETRANGE", &stored[4], "100", "damage"]);
    let faults = gate.audit().await.unwrap().faults.join("\n");
    assert!(faults.contains("a chunk of 33 jobs is missing") && faults.contains("33 jobs is damaged"), "{faults}");

    let _tending = resume_loop(&gate);
    gate.scope("W").unpause().await.unwrap();
    assert_eq!(bench.run(&gate, 37).await, ids(0..37));
    eventually("`why` says so", async || {
        gate.scope("W")
            .why()
            .await
            .unwrap()
            .sentence
            .contains("its next chunk, of 33 jobs, is missing from the Redis at")
    })
    .await;
    enqueue(&gate, [large(LONG), keyed("other", "b")]).await;
    assert_eq!(bench.run(&gate, 1).await, ["other"]);
    let listing = gate.scope("W").jobs(JobState::Parked).list(0, 1).await;
    assert!(listing.unwrap_err().to_string().contains("33 jobs is missing"));

    gate.scope("W").pause(None).await.unwrap();
    let lost = gate.repair().await.unwrap().lost;
    assert_eq!(lost, ["W: a parked job that is gone from its lane (66 times)"]);
    assert_eq!(keys(&bench, "jobgate:damaged-chunk:*").len(), 1);
    drains_as(&bench, &gate, [ids(70..136), ids(169..LONG + 1)].concat()).await;
}

#[tokio::test]
async fn a_repair_finds_every_job_after_the_index_or_the_counts_are_lost() {
    const INDEX: &str = "jobgate:group:{W}:chunks-lane:W\ta";
    let damages: [&[&str]; 4] = [
        &["DEL", INDEX],
        &["ZREMRANGEBYRANK", INDEX, "3", "4"],
        &["SET", INDEX, "foreign"],
        &["HDEL", "jobgate:group:{W}:semaphores", "k:a"],
    ];
    let (bench, gate) = spread(by_key()).await;
    for damage in damages {
        redis::<()>(&bench.redis, damage);
        assert_ne!(gate.audit().await.unwrap().faults, [""; 0], "{damage:?}");
        gate.repair().await.unwrap();
        assert_sound(&gate).await;
        assert_eq!(parked(&gate, 0, usize::MAX).await, ids(0..LONG), "{damage:?}");
    }
    // The foreign value is kept for its owner, under another name.
    let kept = keys(&bench, "*:damaged:*");
    assert_eq!(kept.len(), 1, "{kept:?}");
    assert_eq!(redis::<String>(&bench.redis, &["GETDEL", &kept[0]]), "foreign");
    drains_as(&bench, &gate, ids(0..LONG)).await;
}

#[tokio::test]
async fn a_repair_does_not_bring_back_the_chunks_whose_jobs_have_run() {
    let (bench, gate) = spread(by_key().limit(1)).await;
    gate.scope("W").unpause().await.unwrap();
    assert_eq!(bench.run(&gate, 80).await, ids(0..80));
    gate.scope("W").pause(None).await.unwrap();
    redis::<()>(&bench.redis, &["DEL", "jobgate:group:{W}:due"]);
    assert_ne!(gate.repair().await.unwrap().mended, [""; 0]);
    drains_as(&bench, &gate, ids(80..LONG)).await;
}

#[tokio::test]
async fn a_repair_finds_the_chunks_from_before_and_after_a_filtered_purge() {
    let (bench, gate) = spread(by_key()).await;
    let doomed = gate.scope("W").jobs(JobState::Parked).matching(|job| job.id() == "0");
    assert_eq!(doomed.purge().await, Ok(1));
    enqueue(&gate, (LONG..2 * LONG).map(large)).await;
    pack(&bench, &gate).await;
    redis::<()>(&bench.redis, &["DEL", "jobgate:group:{W}:chunks-lane:W\ta"]);
    assert_eq!(gate.repair().await.unwrap().lost, [""; 0]);
    drains_as(&bench, &gate, ids(1..2 * LONG)).await;
}

#[tokio::test]
async fn a_worker_that_is_forgotten_leaves_no_chunk() {
    let (bench, gate) = spread(by_key()).await;
    assert_eq!(gate.scope("W").jobs(JobState::Parked).purge().await, Ok(LONG.into()));
    assert_eq!(gate.forget("W").await, Ok(0));
    assert_eq!(chunks(&bench), [""; 0]);
}

#[tokio::test]
async fn a_repair_finds_the_chunks_of_each_worker_under_one_key() {
    let bench = Bench::new();
    let member = |name| Rule::worker(name).in_group("G").key(|job| Ok(job.arg(0)?));
    let gate = bench.gate([Rule::group("G").limit(0), member("V"), member("W")]).await;
    for worker in ["V", "W"] {
        enqueue(&gate, (0..LONG).map(|id| job(format!("{worker}{id}"), worker, json!(["a", "x".repeat(8000)])))).await;
    }
    pack(&bench, &gate).await;
    let indexes = keys(&bench, "*:chunks-*");
    redis::<()>(&bench.redis, &["DEL", &indexes[0], &indexes[1]]);
    assert_eq!(gate.repair().await.unwrap().lost, [""; 0]);
    assert_eq!(counts(&gate).await.2, u64::from(2 * LONG));
    assert_sound(&gate).await;
}
