//! Storage format 2, and the way to it.

use std::time::Duration;

use jobgate::{Defer, Gate, Rule, testing::eventually};
use serde_json::json;

use crate::support::*;

const REGISTRY: &str = "jobgate:{registry}";

fn format_of(bench: &Bench, key: &str) -> Option<u32> {
    redis(&bench.redis, &["HGET", key, "format"])
}

fn group(name: &str) -> String {
    format!("jobgate:group:{{{name}}}:semaphores")
}

/// A fleet that the first release has started.
fn at_format_1() -> Bench {
    let bench = Bench::new();
    redis::<()>(&bench.redis, &["HSET", REGISTRY, "format", "1", "version", "1"]);
    bench
}

async fn gate_with(bench: &Bench, rule: Rule) -> Gate {
    bench.builder().lease(Duration::from_secs(1)).rule(rule).connect().await.unwrap()
}

#[tokio::test]
async fn an_empty_fleet_starts_at_format_2_but_not_by_being_looked_at() {
    let bench = Bench::new();
    bench.builder().connect().await.unwrap().status().await.unwrap();
    assert_eq!(format_of(&bench, REGISTRY), None);
    gate_with(&bench, Rule::worker("W")).await;
    assert_eq!([format_of(&bench, REGISTRY), format_of(&bench, &group("W"))], [Some(2); 2]);
}

#[tokio::test]
async fn a_fleet_of_the_first_release_that_has_only_a_resume_loop_stays_at_format_1() {
    let bench = Bench::new();
    redis::<()>(&bench.redis, &["HSET", REGISTRY, "pass", "1"]);
    gate_with(&bench, Rule::worker("W")).await;
    assert_eq!([format_of(&bench, REGISTRY), format_of(&bench, &group("W"))], [Some(1); 2]);
}

#[tokio::test]
async fn a_fleet_stays_at_format_1_until_it_is_upgraded() {
    let bench = at_format_1();
    let gate = gate_with(&bench, Rule::worker("W").limit(1)).await;
    enqueue(&gate, (0..3).map(|id| keyed(id, "a"))).await;
    gate.defer("Mail", Defer::FULLY).await.unwrap();
    gate.resume_loop().pass().await.unwrap();
    let formats = || [REGISTRY, &group("W"), &group("Mail")].map(|key| format_of(&bench, key));
    assert_eq!(formats(), [Some(1); 3]);

    for _ in 0..2 {
        bench.builder().connect().await.unwrap().upgrade().await.unwrap();
        assert_eq!(formats(), [Some(2); 3]);
    }
    assert_eq!(bench.run(&gate, 3).await, ["0", "1", "2"]);
    gate.defer("Later", Defer::FULLY).await.unwrap();
    assert_eq!(format_of(&bench, &group("Later")), Some(2));
    assert_eq!(formats(), [Some(2); 3]);
    assert_sound(&gate).await;
}

#[tokio::test]
async fn a_running_process_finishes_an_upgrade_that_was_interrupted() {
    let bench = at_format_1();
    let gate = gate_with(&bench, Rule::worker("W")).await;
    redis::<()>(&bench.redis, &["HSET", REGISTRY, "format", "2", "version", "9999999999999"]);
    eventually("the group follows the registry", async || {
        gate.perform(keyed(1, "a"), async |_| ()).await.ran().unwrap();
        format_of(&bench, &group("W")) == Some(2)
    })
    .await;
}

#[tokio::test]
async fn losing_the_registry_does_not_upgrade_a_fleet() {
    let bench = at_format_1();
    let gate = gate_with(&bench, Rule::worker("W")).await;
    redis::<()>(&bench.redis, &["DEL", REGISTRY]);
    eventually("the registry is written again", async || format_of(&bench, REGISTRY).is_some()).await;
    assert_eq!(format_of(&bench, REGISTRY), Some(1));

    drop(gate);
    redis::<()>(&bench.redis, &["DEL", REGISTRY]);
    bench.builder().connect().await.unwrap().repair().await.unwrap();
    assert_eq!([format_of(&bench, REGISTRY), format_of(&bench, &group("W"))], [Some(1); 2]);
}

#[tokio::test]
async fn the_slots_of_a_process_that_is_shut_out_come_back_although_it_renews_them() {
    let bench = at_format_1();
    let gate = gate_with(&bench, Rule::worker("W").limit(2)).await;
    let ours = start(&gate, keyed("ours", "a")).await.unwrap();
    let leases = "jobgate:group:{W}:leases";
    let [our_holder]: [String; 1] = redis(&bench.redis, &["ZRANGE", leases, "0", "-1"]);

    // A second holder, which no process of this release knows, renewed as the first release does it.
    let add_holder = "local base = 'jobgate:group:{W}:'
        redis.call('HSET', base .. 'running', 'old/1/a/1.0', redis.call('HGET', base .. 'running', ARGV[1]))
        redis.call('ZADD', base .. 'leases', redis.call('ZSCORE', base .. 'leases', ARGV[1]), 'old/1/a/1.0')";
    redis::<()>(&bench.redis, &["EVAL", add_holder, "0", &our_holder]);
    gate.repair().await.unwrap();
    enqueue(&gate, [job("waiting", "W", json!([]))]).await;
    assert_eq!(counts(&gate).await, (2, 0, 1));

    gate.upgrade().await.unwrap();
    assert_eq!(redis::<u32>(&bench.redis, &["ZADD", leases, "XX", "CH", "9999999999999", "old/1/a/1.0"]), 1);
    let _tending = resume_loop(&gate);
    assert_eq!(bench.run(&gate, 1).await, ["waiting"]);
    eventually("no lease is in doubt", async || {
        !redis::<bool>(&bench.redis, &["EXISTS", "jobgate:group:{W}:unproven"])
    })
    .await;
    assert!(!ours.lease.is_lost());
    assert_eq!(gate.status().await.unwrap().groups[0].lost_leases, 1);
    ours.finish().await;
    assert_sound(&gate).await;
}
