//! Breakers and ordered keys: what holds a key, and how an operator ends that.

use std::time::Duration;

use serde_json::json;

use crate::{
    fleet::{Fleet, by_tenant, job},
    support::*,
};

/// Three jobs of an ordered key, of which the first has failed. Returns their ids too.
async fn after_an_ordered_failure(retries: u32) -> (Fleet, Vec<String>) {
    let fleet = Fleet::with([by_tenant("Event").ordered(true).max_back_offs(retries)]).await;
    let jobs = Vec::from_iter((0..3).map(|_| job("Event", ["acme"])));
    enqueue(&fleet.gate, jobs.clone()).await;
    fleet.fail_next().await;
    (fleet, jobs.iter().map(|job| job.id().into()).collect())
}

async fn stopped() -> (Fleet, Vec<String>) {
    let (fleet, ids) = after_an_ordered_failure(1).await;
    let _tending = resume_loop(&fleet.gate);
    fleet.fail_next().await;
    fleet.comes_to_say("status", "keys stopped: 1").await;
    (fleet, ids)
}

async fn ready_id(fleet: &Fleet) -> String {
    fleet.json("jobs Event --state ready").await[0]["id"].as_str().unwrap().into()
}

#[tokio::test]
async fn a_breaker_is_shown_with_its_failures_and_can_be_ended() {
    let fleet = Fleet::with([by_tenant("Hook").key_limit(1).breaker(2, Duration::from_secs(3600))]).await;
    enqueue(&fleet.gate, (0..4).map(|_| job("Hook", ["acme"]))).await;
    fleet.fail_next().await;
    fleet.comes_to_say("status Hook", "1 failed in a row").await;
    fleet.fail_next().await;
    fleet.comes_to_say("status", "keys held: 1; breakers tripped: 1").await;
    fleet.says("status Hook", &["tenant/acme", "the breaker lets one job try in ", "2 failed in a row"]).await;
    let key = &fleet.json("status Hook").await["largest_keys"][0];
    assert_eq!(json!([key["held_by"], key["failures"], key["breaker_tripped"]]), json!(["breaker", 2, true]));
    fleet.says("limit Hook tenant/acme --to 2", &["Still held: `jobgate why Hook tenant/acme`"]).await;
    let why = fleet.says("why Hook", &["2 jobs in a row have failed, so the breaker of the key tenant/acme"]).await;
    fleet.follow(&why).await;
    assert_eq!(counts(&fleet.gate).await, (0, 2, 0));
}

#[tokio::test]
async fn a_breaker_that_lets_one_job_try_says_so() {
    let fleet = Fleet::with([by_tenant("Hook").breaker(1, Duration::from_millis(50))]).await;
    let _tending = resume_loop(&fleet.gate);
    enqueue(&fleet.gate, [job("Hook", ["acme"])]).await;
    fleet.fail_next().await;
    fleet.gate.shutdown().await.unwrap();
    enqueue(&fleet.gate, (0..3).map(|_| job("Hook", ["acme"]))).await;
    let _trying = fleet.start_next().await;
    fleet.follow(&fleet.says("why Hook", &["has tripped, and lets one job try at a time"]).await).await;
    counts_become(&fleet.gate, (1, 2, 0)).await;
}

#[tokio::test]
async fn an_ordered_key_runs_one_job_and_no_limit_is_advised() {
    let fleet = Fleet::with([by_tenant("Event").ordered(true)]).await;
    enqueue(&fleet.gate, (0..3).map(|_| job("Event", ["acme"]))).await;
    let _running = fleet.start_next().await;
    let why =
        fleet.says("why Event", &["the jobs of the key tenant/acme are ordered, so they run one at a time"]).await;
    assert!(!why.contains("To change that"), "{why}");
    fleet.says("status Event", &["ordered", "tenant/acme", "key limit 1 (order)"]).await;
}

#[tokio::test]
async fn an_ordered_job_that_has_failed_is_shown_with_its_next_try() {
    let (fleet, ids) = after_an_ordered_failure(25).await;
    // Each failure doubles the hold, so that the last outlasts the test.
    for _ in 0..9 {
        counts_become(&fleet.gate, (0, 0, 3)).await;
        fleet.gate.scope("Event").key("tenant/acme").end_hold().await.unwrap();
        fleet.fail_next().await;
    }
    fleet.comes_to_say("status Event", "its first job is tried again in 8m").await;
    fleet.follow(&fleet.says("why Event", &["the first has failed and is tried again in 8m"]).await).await;
    assert_eq!(ready_id(&fleet).await, ids[0]);
}

#[tokio::test]
async fn a_stopped_key_is_restarted_by_a_replay_in_its_order() {
    let (fleet, ids) = stopped().await;
    let restart = "`jobgate replay Event tenant/acme` restarts it";
    fleet.says("status Event", &["stopped until an operator acts", restart]).await;
    let why = ["the key tenant/acme is stopped", "failed too often", "that: jobgate replay Event tenant/acme\n"];
    fleet.says("why Event", &why).await;
    fleet.says("replay Event tenant/acme --yes", &["Replayed 1."]).await;
    assert_eq!(ready_id(&fleet).await, ids[0]);
}

#[tokio::test]
async fn ending_the_hold_of_a_stopped_key_asks_before_jobs_pass_the_first() {
    let (fleet, ids) = stopped().await;
    let output = fleet.shell("jobgate end-hold Event tenant/acme").await;
    assert!(output.code == 1 && output.err.contains("let the others pass it"), "{output:?}");
    assert_eq!(counts(&fleet.gate).await, (0, 0, 2));
    fleet.says("end-hold Event tenant/acme --yes", &["Ended: the hold."]).await;
    assert_eq!((ready_id(&fleet).await, &fleet.json("status").await["set_aside"]), (ids[1].clone(), &json!(1)));
}
