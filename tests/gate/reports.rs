//! What the reports say of back-offs, rates, weights, priorities, names and permits.

use std::time::Duration;

use jobgate::{Error, JobState, Priority, Rate, Rule};
use serde_json::json;

use crate::support::*;

const HOUR: Duration = Duration::from_secs(3600);

#[tokio::test]
async fn a_job_is_listed_with_what_it_asks_for_and_a_key_with_its_hold() {
    let bench = Bench::new();
    let rule = by_key().key_limit(1).priority(|job| Ok(job.arg::<String>(1)?.parse()?));
    let gate = bench.gate([rule.cost(|job| Ok(job.arg(2)?)).unique(|job| Ok(format!("n{}", job.id())))]).await;
    let asks = [("low", 7), ("high", 1), ("high", 2), ("normal", 1)];
    enqueue(&gate, asks.iter().zip(0..).map(|((priority, cost), id)| job(id, "W", json!(["a", priority, cost])))).await;
    let key = gate.scope("W").key("a");
    let ready = &key.jobs(JobState::Ready).list(0, 9).await.unwrap()[0];
    assert_eq!((ready.priority, ready.cost, ready.queue.as_deref()), (Some(Priority::Low), Some(7), Some("default")));

    let running = start(&gate, bench.pop().await).await.unwrap();
    running.lease.back_off(HOUR).unwrap();
    let _ = running.end().await;
    counts_become(&gate, (0, 0, 4)).await;
    let status = key.status().await.unwrap();
    assert!(status.back_off_ends_in.is_some_and(|left| left > HOUR / 2 && left <= HOUR), "{status:?}");
    assert_eq!((status.lanes[0].parked_high, status.lanes[0].parked_low), (2, 1));
    assert!(gate.scope("W").status().await.unwrap().unique);
    let parked = key.jobs(JobState::Parked).list(0, 9).await.unwrap();
    let shown =
        Vec::from_iter(parked.iter().map(|job| json!([job.unique_name, job.priority, job.cost, job.back_offs])));
    assert_eq!(
        json!(shown),
        json!([["n1", "high", null, 0], ["n2", "high", 2, 0], ["n3", null, null, 0], ["n0", "low", 7, 1]])
    );
}

#[tokio::test]
async fn every_rate_is_shown_with_its_debt() {
    let bench = Bench::new();
    let rates = [
        "10/h".parse::<Rate>().unwrap().with_burst(5).unwrap(),
        "30/h".parse::<Rate>().unwrap().with_burst(30).unwrap(),
    ];
    let gate = bench.gate([Rule::worker("W").rates(rates).cost(|job| Ok(job.arg(0)?))]).await;
    start(&gate, job(1, "W", json!([25]))).await.unwrap().finish().await;
    let shown = gate.scope("W").status().await.unwrap().rates;
    assert_eq!(
        Vec::from_iter(shown.iter().map(|of| (of.rate, of.left, of.debt))),
        [(rates[0], 0, 20), (rates[1], 5, 0)]
    );
    assert_eq!(shown[0].next_start_in.map(|wait| wait.as_secs().div_ceil(360)), Some(21));
    assert_eq!(
        json!(shown[1]),
        json!({
            "count": 30, "period": 3600.0, "burst": 30, "is_override": false,
            "left": 5, "debt": 0, "next_start_in": null, "spent": 25
        })
    );
}

#[tokio::test]
async fn permits_are_told_from_jobs() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().key_limit(2)]).await;
    let _held = (start(&gate, keyed(1, "a")).await.unwrap(), gate.permit("W", ["a"], Duration::ZERO).await.unwrap());
    let key = gate.scope("W").key("a");
    tokio::select! {
        _ = gate.permit("W", ["a"], HOUR) => unreachable!(),
        () = jobgate::testing::eventually("it waits", async || key.status().await.unwrap().lanes[0].waiting_permits == 1) => {}
    }
    for scope in [gate.scope("W"), key.clone()] {
        let status = scope.status().await.unwrap();
        assert_eq!((status.running, status.held_permits), (2, 1));
    }
    let running = key.jobs(JobState::Running).list(0, 9).await.unwrap();
    assert_eq!(running.iter().filter(|job| job.is_permit).count(), 1);
}

#[tokio::test]
async fn a_weight_is_checked_recorded_and_kept_on_an_idle_key() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().weight(2), Rule::worker("Plain")]).await;
    let key = gate.acting_as("ana", "they pay").scope("W").key("a");
    for (scope, weight) in [(&key, 0), (&key, 101), (&gate.scope("W"), 4), (&gate.scope("Plain").key("a"), 4)] {
        assert!(matches!(scope.override_weight(Some(weight)).await, Err(Error::Setting { .. })));
    }
    for _ in 0..2 {
        key.override_weight(Some(4)).await.unwrap();
    }
    let status = key.status().await.unwrap();
    assert_eq!((status.weight, &*status.controls[0].what, &*status.controls[0].why), (Some(4), "weight 4", "they pay"));
    assert_sound(&gate).await;
    enqueue(&gate, [keyed(1, "a")]).await;
    assert_eq!(key.status().await.unwrap().lanes[0].weight, 4);
    key.override_weight(None).await.unwrap();
    assert_eq!(key.status().await.unwrap().lanes[0].weight, 2);
    let changes = gate.changes(9).await.unwrap();
    assert_eq!(Vec::from_iter(changes.iter().map(|change| &*change.what)), ["clear the weight", "weight to 4"]);
}
