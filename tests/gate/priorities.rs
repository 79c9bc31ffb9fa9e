//! High, normal and low within a lane.

use std::time::Duration;

use jobgate::{Error, Job, JobState, Performed, Rule};
use serde_json::json;

use crate::support::*;

fn rule() -> Rule {
    by_key().limit(1).priority(|job| Ok(job.arg::<String>(1)?.parse()?))
}

/// The id is the key, the priority's first letter and a number.
fn ranked(key: &str, priority: &str, number: u32) -> Job {
    job(format!("{key}{}{number}", &priority[..1]), "W", json!([key, priority]))
}

fn mixed(key: &str) -> Vec<Job> {
    (1..=2).flat_map(|number| ["low", "normal", "high"].map(|priority| ranked(key, priority, number))).collect()
}

#[tokio::test]
async fn a_lane_starts_high_then_normal_then_low_and_tenants_still_take_turns() {
    let bench = Bench::new();
    let gate = bench.gate([rule()]).await;
    gate.scope("W").pause(None).await.unwrap();
    enqueue(&gate, mixed("a")).await;
    for job in [ranked("b", "low", 1), ranked("b", "HIGH", 1)] {
        assert_eq!(gate.perform(job, async |_| ()).await, Performed::Parked);
    }
    let listed = gate.scope("W").key("a").jobs(JobState::Parked).list(1, 4).await.unwrap();
    assert_eq!(Vec::from_iter(listed.iter().map(|job| &*job.id)), ["ah2", "an1", "an2", "al1"]);
    assert_sound(&gate).await;

    gate.scope("W").unpause().await.unwrap();
    assert_eq!(bench.run(&gate, 8).await, ["ah1", "bH1", "ah2", "bl1", "an1", "an2", "al1", "al2"]);
    assert_sound(&gate).await;
}

#[tokio::test]
async fn a_ready_job_that_is_parked_again_keeps_its_priority() {
    let bench = Bench::new();
    let gate = bench.gate([rule()]).await;
    enqueue(&gate, mixed("a")).await;
    gate.scope("W").pause(None).await.unwrap();
    gate.scope("W").unpause().await.unwrap();
    assert_eq!(bench.run(&gate, 6).await, ["ah1", "ah2", "an1", "an2", "al1", "al2"]);
}

#[tokio::test]
async fn purges_reach_every_priority() {
    let bench = Bench::new();
    let gate = bench.gate([rule()]).await;
    gate.scope("W").pause(None).await.unwrap();
    enqueue(&gate, mixed("a").into_iter().chain(mixed("b"))).await;
    let parked = |key| gate.scope("W").key(key).jobs(JobState::Parked);
    assert_eq!(parked("a").matching(|job| job.id().ends_with('1')).purge().await, Ok(3));
    assert_eq!(parked("b").purge().await, Ok(6));
    assert_sound(&gate).await;
    gate.scope("W").unpause().await.unwrap();
    assert_eq!(bench.run(&gate, 3).await, ["ah2", "an2", "al2"]);
    assert_eq!(counts(&gate).await, (0, 0, 0));
}

#[tokio::test]
async fn max_wait_ends_the_wait_of_a_low_job_behind_newer_high_ones() {
    let bench = Bench::new();
    let gate = bench.gate([rule().limit(0).max_wait(Duration::from_millis(400))]).await;
    enqueue(&gate, [ranked("a", "low", 0)]).await;
    let mut number = 0;
    let is_aside = async || {
        number += 1;
        enqueue(&gate, [ranked("a", "high", number)]).await;
        let aside = gate.scope("W").jobs(JobState::SetAside).list(0, 99).await.unwrap();
        let has_low = aside.iter().any(|job| job.id == "al0");
        assert!(has_low || aside.is_empty(), "a newer job was set aside first");
        has_low
    };
    jobgate::testing::eventually("the low job is set aside", is_aside).await;
}

#[tokio::test]
async fn what_cannot_be_computed_is_handed_back_or_set_aside() {
    let bench = Bench::new();
    let rule = rule().cost(|job| Ok(job.arg(2)?)).unique(|job| Ok(job.arg(3)?));
    let gate = bench.gate([rule]).await;
    for (id, args, cause) in [
        ("1", json!(["a", "secret", 1, "n"]), "its priority cannot be computed"),
        ("2", json!(["a", "low", "secret", "n"]), "its cost cannot be computed"),
        ("3", json!(["a", "low", 1]), "its unique name cannot be computed"),
        ("4", json!(["a", "low", 1, "n".repeat(4097)]), "the unique name is 4097 bytes long"),
        (&*"5".repeat(65), json!(["a", "low", 1, "n"]), "the id of a unique job is 65 bytes long"),
    ] {
        let error = gate.enqueue(job(id, "W", args)).await.unwrap_err();
        assert!(matches!(error.reason(), Error::InvalidJob(_) | Error::TooLarge { .. }));
        assert!(error.to_string().contains(cause) && !error.to_string().contains("secret"), "{error}");
        assert_eq!(gate.perform(error.into_job(), async |_| ()).await, Performed::SetAside);
    }
    assert_eq!(gate.scope("W").jobs(JobState::SetAside).count().await, Ok(5));
}

#[tokio::test]
async fn a_payload_that_ends_like_a_job_with_asks_is_a_plain_job() {
    let bench = Bench::new();
    let gate = bench.gate([Rule::worker("W").limit(1)]).await;
    let look_alike = [b"\x81\xa8priority\xa4high".as_slice(), &[0xC1]].concat();
    enqueue(&gate, [keyed(0, ""), keyed(1, ""), Job::new("2", "W", "default", look_alike)]).await;
    assert_eq!(bench.run(&gate, 3).await, ["0", "1", "2"]);
}
