//! What a job takes from a rate, and several rates at once. Most rates here are so slow that time plays no part.

use std::time::Duration;

use jobgate::{Error, Gate, Job, Performed, Rate, Rule};
use serde_json::json;

use crate::support::*;

fn rate(text: &str, burst: u32) -> Rate {
    text.parse::<Rate>().unwrap().with_burst(burst).unwrap()
}

fn rule(rate: Rate) -> Rule {
    by_key().rate(rate).cost(|job| Ok(job.arg(1)?))
}

fn costing(id: impl ToString, key: &str, cost: u32) -> Job {
    job(id, "W", json!([key, cost]))
}

/// In how many whole hours a job of this key could start.
async fn hours_until_room(gate: &Gate, key: &str) -> u64 {
    match gate.permit("W", (key, 0), Duration::ZERO).await {
        Err(Error::NoPermit { retry_after, .. }) => retry_after.unwrap().as_secs().div_ceil(3600),
        other => other.map(|_| 0).unwrap(),
    }
}

#[tokio::test]
async fn ready_jobs_have_their_costs_put_by_and_a_start_pays() {
    let bench = Bench::new();
    let gate = bench.gate([rule(rate("100/hour", 100))]).await;
    enqueue(&gate, (0..9).map(|n| costing(n, "a", 25))).await;
    assert_eq!(counts(&gate).await, (0, 4, 5));
    assert_eq!(bench.run(&gate, 4).await, ["0", "1", "2", "3"]);
    assert_eq!((counts(&gate).await, hours_until_room(&gate, "b").await), ((0, 0, 5), 1));
    assert_sound(&gate).await;
}

#[tokio::test]
async fn a_job_that_costs_more_than_the_count_goes_alone_and_delays_the_others_for_at_most_ten_periods() {
    for (cost, hours) in [(30, 3), (4_000_000_000, 10)] {
        let bench = Bench::new();
        let gate = bench.gate([rule(rate("10/hour", 10))]).await;
        enqueue(&gate, [costing(1, "a", cost), costing(2, "b", 1)]).await;
        assert_eq!((counts(&gate).await, bench.run(&gate, 1).await), ((0, 1, 1), vec!["1".into()]));
        assert_eq!(hours_until_room(&gate, "c").await, hours);
    }
}

#[tokio::test]
async fn a_job_waits_until_its_cost_fits() {
    let bench = Bench::new();
    let gate = bench.gate([rule(rate("1000/hour", 1000))]).await;
    enqueue(&gate, [costing(1, "a", 100), costing(2, "a", 100), costing(3, "a", 900), costing(4, "a", 100)]).await;
    assert_eq!(bench.run(&gate, 2).await, ["1", "2"]);
    assert_eq!(counts(&gate).await, (0, 0, 2));
}

#[tokio::test]
async fn what_was_spent_stays_spent_whatever_becomes_of_the_rates() {
    let (bench, hourly, fast) = (Bench::new(), |count| rate(&format!("{count}/hour"), count), rate("1000/s", 1000));
    let gate = bench.gate([by_key().rates([hourly(5), fast])]).await;
    enqueue(&gate, (0..20).map(|n| keyed(n, "a"))).await;
    bench.run(&gate, 5).await;
    for rates in [vec![fast, hourly(5)], vec![hourly(5)], vec![hourly(3)], vec![hourly(5), fast]] {
        gate.reload([by_key().rates(rates.clone())]).await.unwrap();
        assert_eq!(counts(&gate).await, (0, 0, 15), "{rates:?}");
    }
    gate.scope("W").override_rate(Some(hourly(15))).await.unwrap();
    bench.run(&gate, 10).await;
    gate.scope("W").override_rate(None).await.unwrap();
    assert_eq!((counts(&gate).await, hours_until_room(&gate, "b").await), ((0, 0, 5), 1));
}

#[tokio::test]
async fn a_reported_cost_is_charged_or_refunded() {
    let bench = Bench::new();
    let gate = bench.gate([rule(rate("50/hour", 50))]).await;
    enqueue(&gate, [costing(1, "a", 50), costing(2, "a", 1)]).await;
    assert_eq!(gate.perform(bench.pop().await, async |lease| lease.report_cost(4)).await, Performed::Ran(()));
    assert_eq!(gate.perform(bench.pop().await, async |lease| lease.report_cost(25)).await, Performed::Ran(()));
    enqueue(&gate, (3..40).map(|n| costing(n, "a", 1))).await;
    assert_eq!(counts(&gate).await, (0, 21, 16));
}

#[tokio::test]
async fn cheap_jobs_do_not_starve_a_dear_one() {
    let bench = Bench::new();
    let gate = bench.gate([rule(rate("1000/s", 5))]).await;
    enqueue(&gate, (0..500).map(|n| costing(n, "cheap", 1)).chain([costing("dear", "dear", 100)])).await;
    assert!(bench.run(&gate, 12).await.contains(&"dear".into()));
}

#[tokio::test]
async fn several_rates_all_hold_and_an_idle_key_remembers_the_slow_one() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().key_rates([rate("100/s", 2), rate("6/hour", 6)])]).await;
    enqueue(&gate, (0..6).map(|n| keyed(n, "a"))).await;
    assert_eq!(bench.queued().len(), 2);
    bench.run(&gate, 6).await;
    // The other key's jobs give the first rate the time to refill.
    enqueue(&gate, (0..9).map(|n| keyed(n, "b"))).await;
    bench.run(&gate, 6).await;
    assert_eq!((hours_until_room(&gate, "a").await, counts(&gate).await), (1, (0, 0, 3)));
    assert_sound(&gate).await;
}

#[tokio::test]
async fn a_keys_rate_comes_from_a_function_and_a_change_reaches_its_backlog() {
    let bench = Bench::new();
    let (plan, read) = tokio::sync::watch::channel(None);
    let rule = by_key().key_rate_with(move |_| std::future::ready(read.borrow().ok_or_else(|| "no plan".into())));
    let gate = bench.builder().memo(Duration::from_millis(100)).rule(rule).connect().await.unwrap();
    let _resume = resume_loop(&gate);
    enqueue(&gate, (0..5).map(|n| keyed(n, "a"))).await;
    assert_eq!(counts(&gate).await, (0, 0, 5));
    plan.send_replace(Some(rate("2/hour", 2)));
    assert_eq!(bench.run(&gate, 2).await, ["0", "1"]);
    assert_eq!(counts(&gate).await, (0, 0, 3));
    plan.send_replace(Some(rate("1000/s", 1)));
    assert_eq!(bench.run(&gate, 3).await, ["2", "3", "4"]);
}
