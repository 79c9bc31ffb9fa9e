//! Defer and drop flags, ramps, overrides, flag sources and health signals.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use jobgate::{
    BoxError, Defer, Enqueued, FlagSource, Flags, Gate, Health, Limit, LimitSource, Performed, Rule, async_trait,
    testing::eventually,
};

use crate::support::*;

async fn limit(gate: &Gate) -> i64 {
    gate.scope("W").status().await.unwrap().limit.into()
}

async fn limit_becomes(gate: &Gate, wanted: i64) {
    eventually(&format!("the limit is {wanted}"), async || {
        gate.scope("W").status().await.is_ok_and(|status| i64::from(status.limit) == wanted)
    })
    .await;
}

fn allow(percent: f64) -> Defer {
    Defer::allow_percent(percent).unwrap()
}

#[tokio::test]
async fn a_defer_flag_is_a_limit_across_all_of_a_workers_keys() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().key_limit(1)]).await;
    enqueue(&gate, (0..40).map(|n| keyed(n, &n.to_string()))).await;
    for (flag, wanted, ready) in [(Defer::OFF, -1, 40), (Defer::FULLY, 0, 0), (allow(1.0), 1, 1), (allow(25.0), 25, 25)]
    {
        gate.defer("W", flag).await.unwrap();
        assert_eq!((limit(&gate).await, counts(&gate).await), (wanted, (0, ready, 40 - ready)));
    }
}

#[tokio::test]
async fn a_share_is_of_the_ceiling_and_only_ever_lowers_the_limit() {
    let bench = Bench::new();
    let rule = || Rule::worker("W").limit(40);
    for (rule, percent, wanted) in [
        (rule(), 0.001, 1),
        (rule(), 7.5, 3),
        (rule(), 26.0, 11),
        (rule().ceiling(1000), 1.0, 10),
        (rule().ceiling(1000), 50.0, 40),
        (rule().defer_mapping(|percent| (percent * 2).into()), 2.5, 6),
        (rule().defer_mapping(|_| Limit::Unlimited), 0.0, 0),
    ] {
        let gate = bench.gate([rule]).await;
        gate.defer("W", allow(percent)).await.unwrap();
        assert_eq!(limit(&gate).await, wanted, "at {percent}%");
    }
}

#[tokio::test]
async fn a_worker_without_a_rule_is_gated_from_its_flag_until_its_lanes_are_empty() {
    let bench = Bench::new();
    let (operator, fleet) = (bench.gate([]).await, bench.gate([]).await);
    let _tending = resume_loop(&fleet);
    operator.defer("W", Defer::FULLY).await.unwrap();
    eventually("the flag reaches the fleet", async || fleet.is_gated("W", None)).await;
    assert_eq!(fleet.perform(keyed(1, ""), async |_| ()).await, Performed::Parked);
    assert_eq!(enqueue(&fleet, [keyed(2, "")]).await, [Enqueued::Parked]);
    operator.defer("W", Defer::OFF).await.unwrap();
    assert_eq!(bench.run(&fleet, 2).await, ["1", "2"]);
    eventually("the worker is free again", async || !fleet.is_gated("W", None)).await;
}

#[tokio::test]
async fn a_process_that_has_not_heard_of_a_flag_still_claims_its_tickets() {
    let bench = Bench::new();
    let (operator, stale) = (bench.gate([]).await, bench.gate([]).await);
    operator.defer("W", allow(1.0)).await.unwrap();
    enqueue(&operator, [keyed(1, ""), keyed(2, "")]).await;
    assert_eq!(bench.run(&stale, 2).await, ["1", "2"]);
}

#[tokio::test]
async fn a_job_parked_by_a_producer_without_the_rule_still_obeys_its_keys_limit() {
    let bench = Bench::new();
    let (consumer, producer) = (bench.gate([by_key().key_limit(1)]).await, bench.gate([]).await);
    producer.defer("W", allow(50.0)).await.unwrap();
    enqueue(&producer, [keyed(1, "a"), keyed(2, "a")]).await;
    let first = start(&consumer, bench.pop().await).await.unwrap();
    assert_eq!(start(&consumer, bench.pop().await).await.unwrap_err(), Performed::Parked);
    first.finish().await;
    assert_eq!(bench.run(&consumer, 1).await, ["2"]);
}

#[tokio::test]
async fn dropping_beats_deferring_and_leaves_the_backlog_alone() {
    let bench = Bench::new();
    let gate = bench.gate([]).await;
    gate.defer("W", Defer::FULLY).await.unwrap();
    enqueue(&gate, [keyed(1, ""), keyed(2, "")]).await;
    gate.drop_new_jobs("W", true).await.unwrap();
    assert_eq!(enqueue(&gate, [keyed(3, ""), keyed(4, "")]).await, [Enqueued::Dropped; 2]);
    assert_eq!(gate.perform(keyed(5, ""), async |_| ()).await, Performed::Dropped);
    gate.defer("W", Defer::OFF).await.unwrap();
    assert_eq!(bench.run(&gate, 2).await, ["1", "2"]);
    assert_eq!(gate.scope("W").status().await.unwrap().dropped, 3);
    gate.drop_new_jobs("W", false).await.unwrap();
    assert_eq!(enqueue(&gate, [keyed(6, "")]).await, [Enqueued::Ready]);
}

#[tokio::test]
async fn a_ramp_only_rises_and_outlives_the_process_that_began_it() {
    let bench = Bench::new();
    let first = bench.gate([]).await;
    first.defer("W", Defer::FULLY).await.unwrap();
    enqueue(&first, (0..150).map(|n| keyed(n, ""))).await;
    first.ramp("W", Duration::from_secs(3600)).await.unwrap();
    assert_eq!(counts(&first).await, (0, 1, 149));
    first.ramp("W", Duration::from_millis(2100)).await.unwrap();
    drop(first);

    let gate = bench.gate([]).await;
    let (_tending, mut seen) = (resume_loop(&gate), Vec::new());
    eventually("the ramp ends", async || {
        seen.push(limit(&gate).await);
        seen.last() == Some(&-1)
    })
    .await;
    seen.retain(|limit| *limit != -1);
    assert!(seen.is_sorted() && seen.iter().all(|limit| [1, 2, 5, 10, 25, 50, 100].contains(limit)), "{seen:?}");
    counts_become(&gate, (0, 150, 0)).await;
}

#[tokio::test]
async fn a_backlog_is_not_drained_into_a_deep_queue() {
    let bench = Bench::new();
    let gate = bench.gate([]).await;
    gate.defer("W", Defer::FULLY).await.unwrap();
    gate.scope("W").override_max_queue_depth(Some(10)).await.unwrap();
    enqueue(&gate, (0..50).map(|n| keyed(n, ""))).await;
    enqueue(&gate, (0..12).map(|n| job(n, "Busy", serde_json::json!([])))).await;
    gate.defer("W", Defer::OFF).await.unwrap();
    assert_eq!((counts(&gate).await, bench.queued().len()), ((0, 0, 50), 12));
    assert!(gate.scope("W").why().await.unwrap().sentence.contains("fewer than 10 jobs"));

    let _tending = resume_loop(&gate);
    bench.run(&gate, 12).await;
    for n in 0..50 {
        assert_eq!(bench.run(&gate, 1).await, [n.to_string()]);
        assert!(bench.queued().len() <= 10);
    }
}

#[tokio::test]
async fn workers_that_share_a_key_both_drain_once_the_queue_is_short() {
    let bench = Bench::new();
    let member = |name| Rule::worker(name).in_group("G").key(|job| Ok(job.arg(0)?));
    let gate = bench.gate([Rule::group("G").max_queue_depth(2), member("A"), member("B")]).await;
    gate.scope("G").pause(None).await.unwrap();
    enqueue(&gate, (0..8).map(|n| job(n, ["A", "B"][n % 2], serde_json::json!(["shared"])))).await;
    enqueue(&gate, (0..3).map(|n| job(n, "Busy", serde_json::json!([])))).await;
    gate.scope("G").unpause().await.unwrap();
    let _tending = resume_loop(&gate);
    assert_eq!(bench.run(&gate, 11).await.len(), 11);
}

fn with_health(period: Duration, reading: &Arc<Mutex<Option<Health>>>) -> Rule {
    let reading = reading.clone();
    let signal = move || std::future::ready(reading.lock().unwrap().ok_or("silent".into()));
    Rule::worker("W").limit(10).health(period, signal).health_floor(2)
}

#[tokio::test]
async fn controls_stack_and_each_ends_by_itself() {
    let (bench, failing) = (Bench::new(), Arc::new(Mutex::new(Some(Health::Failing))));
    let gate = bench.gate([with_health(Duration::from_secs(3600), &failing)]).await;
    let (scope, _tending) = (gate.scope("W"), resume_loop(&gate));
    enqueue(&gate, (0..20).map(|n| keyed(n, ""))).await;
    limit_becomes(&gate, 5).await;
    scope.pause(None).await.unwrap();
    assert_eq!((limit(&gate).await, counts(&gate).await.1), (0, 0));
    scope.unpause().await.unwrap();
    assert_eq!((limit(&gate).await, counts(&gate).await.1), (5, 5));
    scope.override_limit(3, Some(Duration::from_secs(2))).await.unwrap();
    scope.unpause().await.unwrap();
    assert_eq!((limit(&gate).await, counts(&gate).await.1), (3, 3));
    counts_become(&gate, (0, 5, 15)).await;
    assert_eq!(scope.status().await.unwrap().source, LimitSource::Health);
}

#[tokio::test]
async fn a_health_signal_decides_once_a_period_however_many_report() {
    let (bench, failing) = (Bench::new(), Arc::new(Mutex::new(Some(Health::Failing))));
    for _ in 0..5 {
        let gate = bench.gate([with_health(Duration::from_secs(3600), &failing)]).await;
        gate.resume_loop().pass().await.unwrap();
        assert_eq!(limit(&gate).await, 5);
    }
}

#[tokio::test]
async fn a_health_limit_stays_between_floor_and_rule_and_a_silent_signal_expires() {
    let (bench, reading) = (Bench::new(), Arc::new(Mutex::new(Some(Health::Failing))));
    let gate = bench.gate([with_health(Duration::from_millis(60), &reading)]).await;
    let _tending = resume_loop(&gate);
    for (health, wanted) in
        [(Some(Health::Failing), 2), (Some(Health::Healthy), 10), (Some(Health::Strained), 2), (None, 10)]
    {
        *reading.lock().unwrap() = health;
        eventually(&format!("{health:?} gives {wanted}"), async || {
            let limit = limit(&gate).await;
            assert!((2..=10).contains(&limit), "{limit}");
            limit == wanted
        })
        .await;
    }
}

/// `None` is a source that is away.
#[derive(Clone)]
struct Switch(&'static str, Arc<Mutex<Option<Defer>>>);

#[async_trait]
impl FlagSource for Switch {
    fn name(&self) -> String {
        self.0.into()
    }

    async fn flags(&self) -> Result<HashMap<String, Flags>, BoxError> {
        let mut flags = Flags::default();
        flags.defer = self.1.lock().unwrap().ok_or("away")?;
        Ok([("W".into(), flags)].into())
    }
}

#[tokio::test]
async fn the_stricter_source_wins_and_one_that_is_away_keeps_its_last_value() {
    let bench = Bench::new();
    let [one, two] = ["one", "two"].map(|name| Switch(name, Arc::new(Mutex::new(Some(allow(50.0))))));
    let gate = bench.builder().flag_source(one.clone()).flag_source(two.clone()).connect().await.unwrap();
    let after = async |first, second| {
        (*one.1.lock().unwrap(), *two.1.lock().unwrap()) = (first, second);
        assert_eq!(gate.resume_loop().pass().await.is_ok(), first.is_some());
        limit(&gate).await
    };
    assert_eq!(after(Some(allow(10.0)), Some(allow(50.0))).await, 10);
    assert_eq!(after(None, Some(allow(60.0))).await, 10);
    assert_eq!(after(Some(Defer::OFF), Some(allow(60.0))).await, 60);
    gate.defer("W", allow(5.0)).await.unwrap();
    assert_eq!(after(Some(Defer::OFF), Some(allow(70.0))).await, 5);
    gate.defer("W", Defer::OFF).await.unwrap();
    assert_eq!(limit(&gate).await, 70);
    gate.clear_flags_from("W", "two").await.unwrap();
    assert_eq!(limit(&gate).await, -1);
}

#[tokio::test]
async fn a_new_max_queue_depth_is_measured_against_at_once() {
    let bench = Bench::new();
    let gate = bench.gate([Rule::worker("W").limit(0).max_queue_depth(2)]).await;
    enqueue(&gate, (0..10).map(|n| keyed(n, ""))).await;
    gate.scope("W").override_limit(10, None).await.unwrap();
    eventually("the queue is found too deep", async || {
        gate.scope("W").why().await.unwrap().sentence.contains("last held 2")
    })
    .await;
    // The `jobgate` program exits after this call, and there may be no resume loop to measure the queue later.
    gate.scope("W").override_max_queue_depth(Some(6)).await.unwrap();
    assert_eq!(counts(&gate).await, (0, 6, 4));
}
