//! A new process among older ones.

use std::time::{Duration, Instant};

use jobgate::{Defer, Enqueued, Error, Gate, Job, Performed, Rule, testing::eventually};
use serde_json::json;

use crate::{
    format_2::rules,
    snapshot::{self, REGISTRY, format_of, time_in},
    support::*,
};

const ROSTER: &str = "jobgate:{registry}:processes";
const OLDER: &str = "0123456789abcdef host/7/1a";

/// A snapshot whose processes have all said goodbye.
async fn stopped(format: &str) -> Bench {
    let bench = snapshot::open(format).await;
    redis::<()>(&bench.redis, &["DEL", ROSTER]);
    redis::<()>(&bench.redis, &["HDEL", REGISTRY, "pass", "own_pass"]);
    bench
}

async fn with_an_older_process() -> Bench {
    let bench = stopped("2").await;
    redis::<()>(&bench.redis, &["ZADD", ROSTER, &time_in(&bench, 3_600_000), OLDER]);
    bench
}

fn writes(bench: &Bench) -> u64 {
    redis::<redis::InfoDict>(&bench.redis, &["INFO", "persistence"]).get("rdb_changes_since_last_save").unwrap()
}

/// Waits until a waiting process has looked at the roster a few more times.
async fn looks_again(bench: &Bench) {
    let before = script_calls(&bench.redis);
    eventually("it has looked again", async || script_calls(&bench.redis) > before + 2).await;
}

async fn opens(gate: &Gate) {
    let is_open = async || !matches!(gate.permit("none", [0], Duration::ZERO).await, Err(Error::OlderFormat(_)));
    eventually("the process has stopped waiting", is_open).await;
}

fn mail(id: &str) -> Job {
    job(id, "Mail", json!([id, "b", "normal"]))
}

#[tokio::test]
async fn with_no_older_process_a_start_converts() {
    let bench = stopped("2").await;
    let gate = bench.gate(rules()).await;
    opens(&gate).await;
    assert_eq!(gate.enqueue(mail("new")).await.unwrap(), Enqueued::Parked);
    assert_sound(&gate).await;
}

#[tokio::test]
async fn a_new_process_writes_nothing_and_stalls_nobody_until_the_last_older_one_has_gone() {
    let bench = with_an_older_process().await;
    let (before, gate) = (writes(&bench), bench.gate(rules()).await);
    let _tending = resume_loop(&gate);
    assert_eq!(gate.enqueue(mail("new")).await.unwrap(), Enqueued::Ready);
    assert_eq!(gate.perform(job("free", "Free", json!([])), async |_| ()).await, Performed::Ran(()));
    assert_eq!(gate.permit("Sync", ["", "a"], Duration::ZERO).await.err(), Some(Error::OlderFormat(2)));
    assert_eq!(gate.defer("Mail", Defer::FULLY).await, Err(Error::OlderFormat(2)));
    gate.reload(rules().into_iter().chain([Rule::worker("Added").limit(0)])).await.unwrap();
    gate.resume_loop().pass().await.unwrap();

    let stamps = || Vec::from_iter(bench.queue.jobs().iter().map(|job| (job.id().to_owned(), job.stamp())));
    let (queued, began) = (stamps(), Instant::now());
    assert!(queued.len() == 4 && queued[3] == ("new".into(), None), "{queued:?}");
    for _ in &queued {
        assert_eq!(gate.perform(bench.pop().await, async |_| ()).await, Performed::Requeued);
    }
    assert!(began.elapsed() >= Duration::from_millis(200), "it spins");
    assert_eq!(stamps(), queued);
    looks_again(&bench).await;
    assert_eq!(writes(&bench), before);

    redis::<()>(&bench.redis, &["ZREM", ROSTER, OLDER]);
    opens(&gate).await;
    assert_eq!(bench.run(&gate, 2).await, ["Mail/ready", "Reindex/ready"]);
    assert_eq!(gate.enqueue(job("added", "Added", json!([]))).await.unwrap(), Enqueued::Parked);
}

#[tokio::test]
async fn a_resume_loop_of_format_1_is_waited_for() {
    let bench = stopped("1").await;
    let last_pass = |millis| redis::<()>(&bench.redis, &["HSET", REGISTRY, "pass", &time_in(&bench, millis)]);
    last_pass(3_600_000);
    let gate = bench.gate([by_key()]).await;
    looks_again(&bench).await;
    assert_eq!(format_of(&bench), 1);
    last_pass(-10_000);
    opens(&gate).await;
    assert_eq!(format_of(&bench), 3);
}

#[tokio::test]
async fn older_processes_that_an_outage_has_kept_away_have_time_to_return() {
    let bench = stopped("2").await;
    redis::<()>(&bench.redis, &["ZADD", ROSTER, "1", OLDER]);
    let (began, gate) = (Instant::now(), bench.gate(rules()).await);
    opens(&gate).await;
    assert!(began.elapsed() >= Duration::from_secs(3));
}

#[tokio::test]
async fn a_gate_that_only_looks_never_converts_and_follows_one_that_does() {
    let bench = stopped("2").await;
    let (before, gate) = (writes(&bench), bench.builder().connect().await.unwrap());
    assert_eq!(gate.status().await.err(), Some(Error::OlderFormat(2)));
    assert_eq!(gate.audit().await.err(), Some(Error::OlderFormat(2)));
    assert_eq!(gate.repair().await.err(), Some(Error::OlderFormat(2)));
    assert_eq!(gate.scope("Mail").pause(None).await, Err(Error::OlderFormat(2)));
    assert_eq!(writes(&bench), before);
    let _converting = bench.gate(rules()).await;
    opens(&gate).await;
    assert_eq!(gate.status().await.unwrap().ready, 2);
}

#[tokio::test]
async fn a_fleet_with_flags_and_no_rules_is_converted_by_a_consumer_once_the_older_loops_have_gone() {
    let bench = stopped("2").await;
    let last_pass = |time: &str| redis::<()>(&bench.redis, &["HSET", REGISTRY, "pass", time, "own_pass", time]);
    last_pass(&time_in(&bench, 3_600_000));
    let gate = bench.builder().connect().await.unwrap();
    assert_eq!(gate.perform(job("flagged", "Archive", json!([])), async |_| ()).await, Performed::Requeued);
    looks_again(&bench).await;
    assert_eq!(format_of(&bench), 2);
    last_pass("1");
    opens(&gate).await;
}

#[tokio::test]
async fn an_upgrade_does_not_wait() {
    let bench = with_an_older_process().await;
    let gate = bench.gate(rules()).await;
    gate.upgrade().await.unwrap();
    assert_eq!(gate.enqueue(mail("new")).await.unwrap(), Enqueued::Parked);
}
