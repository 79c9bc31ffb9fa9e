//! Jobs that take several slots, and rates that count jobs beside rates that count their cost.

use std::time::Duration;

use jobgate::{Enqueued, Error, Job, Performed, Rate, Rule, Rules};
use serde_json::json;

use crate::support::*;

fn sized(id: impl ToString, key: &str, size: u32) -> Job {
    job(id, "W", json!([key, size]))
}

fn by_size() -> Rule {
    by_key().slots(|job| Ok(job.arg(1)?))
}

#[tokio::test]
async fn small_jobs_do_not_starve_a_large_one() {
    let bench = Bench::new();
    let gate = bench.gate([by_size().limit(4)]).await;
    let small = start_together(&gate, (0..4).map(|n| sized(n, &n.to_string(), 1))).await;
    assert_eq!(gate.enqueue(sized("large", "big", 3)).await.unwrap(), Enqueued::Parked);
    let mut small = small.into_iter();
    for (n, running) in small.by_ref().take(3).enumerate() {
        assert_eq!(gate.perform(sized(format!("later{n}"), "other", 1), async |_| ()).await, Performed::Parked);
        running.finish().await;
    }
    let large = bench.pop().await;
    assert_eq!(large.id(), "large");
    let large = start(&gate, large).await.unwrap();
    assert_eq!(counts(&gate).await, (2, 0, 3));
    large.finish().await;
    counts_become(&gate, (1, 3, 0)).await;
    assert_sound(&gate).await;
}

#[tokio::test]
async fn a_job_larger_than_its_limit_runs_alone_unless_that_is_paused() {
    let bench = Bench::new();
    let gate = bench.gate([by_size().key_limit(2)]).await;
    let huge = start(&gate, sized("huge", "a", u32::MAX)).await.unwrap();
    assert!(matches!(gate.permit("W", ("a", 1), Duration::ZERO).await, Err(Error::NoPermit { .. })));
    huge.finish().await;
    let permit = gate.permit("W", ("a", 2), Duration::ZERO).await.unwrap();
    assert_eq!(gate.enqueue(sized("small", "a", 1)).await.unwrap(), Enqueued::Parked);
    permit.finish().await;
    assert_eq!(bench.run(&gate, 1).await, ["small"]);

    gate.scope("W").pause(None).await.unwrap();
    assert_eq!(gate.enqueue(sized("paused", "a", 9)).await.unwrap(), Enqueued::Parked);
    assert!(gate.enqueue(sized("none", "a", 0)).await.unwrap_err().to_string().contains("at least 1"));
    assert_sound(&gate).await;
}

#[tokio::test]
async fn ready_jobs_take_the_slots_of_the_rule_that_a_deploy_brings() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().limit(4)]).await;
    enqueue(&gate, (0..2).map(|n| sized(n, "a", 3))).await;
    gate.reload([by_size().limit(4)]).await.unwrap();
    let first = start(&gate, bench.pop().await).await.unwrap();
    assert_eq!(start(&gate, bench.pop().await).await.unwrap_err(), Performed::Parked);
    first.finish().await;
    assert_eq!(bench.run(&gate, 1).await, ["1"]);
    assert_sound(&gate).await;
}

#[tokio::test]
async fn requests_and_tokens_are_counted_apart_and_an_operator_replaces_one_kind() {
    let bench = Bench::new();
    let file = "[workers.W]\nkey = '{0}'\ncost = '{1}'\nkey_rate = ['3 jobs/h, burst 3', '1000/h, burst 1000']";
    let gate = bench.gate(file.parse::<Rules>().unwrap()).await;
    let admitted = async |key: &str, tokens: u32| {
        let outcomes = enqueue(&gate, (0..9).map(|n| sized(format!("{key}{n}"), key, tokens))).await;
        outcomes.iter().filter(|outcome| **outcome == Enqueued::Ready).count()
    };
    assert_eq!((admitted("cheap", 10).await, admitted("dear", 400).await), (3, 2));

    let rate = |text: &str| Some(text.parse::<Rate>().unwrap());
    gate.scope("W").key("more jobs").override_rate(rate("8 jobs/h, burst 8")).await.unwrap();
    gate.scope("W").key("more tokens").override_rate(rate("9000/h, burst 9000")).await.unwrap();
    assert_eq!((admitted("more jobs", 200).await, admitted("more tokens", 400).await), (5, 3));
}

#[test]
fn a_rate_is_shown_as_it_is_read() {
    for text in ["10/s", "10 jobs/s", "60/min, burst 10", "500 jobs/min, burst 50", "1000/s, burst 1"] {
        assert_eq!(text.parse::<Rate>().unwrap().to_string(), text);
    }
}
