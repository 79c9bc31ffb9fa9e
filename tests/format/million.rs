//! A conversion at scale: a snapshot, with jobs added as its release would have stored them.

use std::time::{Duration, Instant};

use jobgate::JobState;
use serde_json::json;

use crate::{snapshot, support::*, ways::Way};

const IN_ONE_LANE: u64 = 800_000;
const WITH_A_KEY_EACH: u64 = 100_000;
const UNIQUE: u64 = 100_000;

const PARKED_AT: u64 = 1_700_000_000_000;

fn entry(id: &str, name: Option<&str>) -> Vec<u8> {
    let payload = json!([id, "x".repeat(100)]).to_string();
    let layout = (1, PARKED_AT, 0, id, "default", 0, payload.len(), serde_bytes::Bytes::new(payload.as_bytes()));
    let asks = name.map(|name| [rmp_serde::to_vec(&json!({ "name": name })).unwrap(), vec![0xC1]].concat());
    [rmp_serde::to_vec(&layout).unwrap(), asks.unwrap_or_default()].concat()
}

fn add(bench: &Bench, count: u64, write: impl Fn(&mut redis::Pipeline, &str)) {
    let mut connection = redis::Client::open(bench.redis.url()).unwrap().get_connection().unwrap();
    for first in (0..count).step_by(1000) {
        let mut pipeline = redis::pipe();
        (first..first + 1000).for_each(|n| write(&mut pipeline, &n.to_string()));
        pipeline.exec(&mut connection).unwrap();
    }
}

#[tokio::test]
#[ignore = "it takes a few minutes"]
async fn a_million_jobs_convert_in_short_calls() {
    let bench = snapshot::open("2").await;
    let key = |group: &str, name: &str| format!("jobgate:group:{{{group}}}:{name}");
    add(&bench, IN_ONE_LANE, |pipeline, id| {
        pipeline.rpush(key("Sync", "lane:Sync\ta"), entry(id, None));
    });
    add(&bench, WITH_A_KEY_EACH, |pipeline, id| {
        let (semaphore, lane) = (format!("k:{id}"), format!("Mail\t{id}"));
        // A key is nine values in a row, which is an array without its first byte.
        let record = rmp_serde::to_vec(&(1, 0, 0, 0, -1, false, PARKED_AT, "Mail", 2)).unwrap();
        pipeline.hset(key("Mail", "semaphores"), &semaphore, &record[1..]).zadd(key("Mail", "ring:w:Mail"), &lane, 1);
        pipeline.zadd(key("Mail", "keys"), &semaphore, 1).zadd(key("Mail", "waits"), &semaphore, PARKED_AT);
        pipeline.rpush(key("Mail", &format!("lane:{lane}")), entry(id, None));
    });
    add(&bench, UNIQUE, |pipeline, id| {
        let record = rmp_serde::to_vec(&json!({ "owner": id, "at": PARKED_AT })).unwrap();
        pipeline.hset(key("Reindex", "names"), format!("Reindex\t{id}"), record);
        pipeline.rpush(key("Reindex", "lane:Reindex"), entry(id, Some(id)));
    });

    let gate = bench.builder().connect().await.unwrap();
    redis::<()>(&bench.redis, &["CONFIG", "SET", "latency-tracking-info-percentiles", "50 99 100"]);
    redis::<()>(&bench.redis, &["CONFIG", "RESETSTAT"]);
    let began = Instant::now();
    gate.upgrade().await.unwrap();
    let took = began.elapsed();
    let info: redis::InfoDict = redis(&bench.redis, &["INFO", "cpu", "latencystats"]);
    let [busy, latencies] =
        ["used_cpu_user", "latency_percentiles_usec_evalsha"].map(|name| info.get::<String>(name).unwrap());
    println!("{took:?} and {} calls, in µs {latencies}. Redis has used {busy} s of CPU", script_calls(&bench.redis));
    let longest: f64 = latencies.rsplit('=').next().unwrap().parse().unwrap();
    assert!(Duration::from_micros(longest as u64) < Duration::from_secs(1));

    let gate = Way::InOneGo.convert(&bench).await.builder().connect().await.unwrap();
    assert_eq!(counts(&gate).await, (1, 2, 329 + IN_ONE_LANE + WITH_A_KEY_EACH + UNIQUE));
    let first = gate.scope("Reindex").jobs(JobState::Parked).list(0, 5).await.unwrap();
    assert_eq!(Vec::from_iter(first.iter().map(|job| &*job.id)), ["Reindex/newest", "Reindex/other", "0", "1", "2"]);
    assert_sound(&gate).await;
}
