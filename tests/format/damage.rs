//! Damage to the old data costs only what it has destroyed, and stops no conversion.

use jobgate::{Error, JobState};

use crate::{
    snapshot::{self, REGISTRY},
    support::*,
    ways::Way,
};

#[tokio::test]
async fn a_fleet_that_has_lost_its_registry_is_found_by_an_upgrade() {
    let bench = snapshot::open("1").await;
    redis::<()>(&bench.redis, &["DEL", REGISTRY]);
    let gate = Way::InOneGo.convert(&bench).await.builder().connect().await.unwrap();
    gate.repair().await.unwrap();
    let (running, ready, parked) = counts(&gate).await;
    assert_eq!((running, ready + parked), (22, 7 + 617));
}

#[tokio::test]
async fn unreadable_records_are_left_to_a_repair() {
    let bench = snapshot::open("1").await;
    redis::<()>(&bench.redis, &["HSET", "jobgate:group:{billing}:semaphores", "k:paused", "\u{7f}"]);
    redis::<()>(&bench.redis, &["SET", "jobgate:group:{Report}:tickets", "not a hash"]);
    let gate = Way::InOneGo.convert(&bench).await.builder().connect().await.unwrap();
    gate.repair().await.unwrap();
    assert_sound(&gate).await;
    let status = gate.status().await.unwrap();
    assert_eq!(status.ready + status.parked + status.set_aside, 7 + 617 + 1);
    assert_eq!(redis::<Vec<String>>(&bench.redis, &["KEYS", "*:damaged:*"]).len(), 1);
}

#[tokio::test]
async fn a_missing_chunk_loses_only_its_own_jobs() {
    let bench = snapshot::open("2").await;
    let [record]: [String; 1] =
        redis(&bench.redis, &["ZRANGE", "jobgate:group:{Archive}:chunks-lane:Archive", "0", "0"]);
    let fields = Vec::from_iter(record.split(':'));
    assert_eq!(redis::<u32>(&bench.redis, &["DEL", &format!("jobgate:chunk:{{{}}}:Archive", fields[0])]), 1);
    let gate = Way::InOneGo.convert(&bench).await.builder().connect().await.unwrap();
    assert_eq!(gate.scope("Archive").jobs(JobState::Parked).count().await, Ok(320 - fields[1].parse::<u64>().unwrap()));
    assert_sound(&gate).await;
}

#[tokio::test]
async fn a_conversion_that_redis_stops_halfway_through_a_step_goes_on_once_it_may() {
    let bench = snapshot::open("1").await;
    let gate = bench.builder().connect().await.unwrap();
    redis::<()>(&bench.redis, &["ACL", "SETUSER", "default", "-zadd"]);
    assert!(matches!(gate.upgrade().await, Err(Error::Unavailable(why)) if why.contains("ZADD")));
    assert_eq!(gate.status().await.err(), Some(Error::OlderFormat(1)));
    redis::<()>(&bench.redis, &["ACL", "SETUSER", "default", "+zadd"]);
    gate.upgrade().await.unwrap();
    assert_eq!(counts(&gate).await, (22, 7, 617));
    assert_sound(&gate).await;
}

#[tokio::test]
async fn a_newer_format_is_left_alone() {
    let bench = Bench::new();
    let gate = bench.builder().connect().await.unwrap();
    redis::<()>(&bench.redis, &["HSET", REGISTRY, "format", "4"]);
    assert_eq!(gate.upgrade().await, Err(Error::NewerFormat(4)));
    assert_eq!(snapshot::format_of(&bench), 4);
}
