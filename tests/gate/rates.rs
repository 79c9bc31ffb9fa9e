//! Rates. How close the achieved rate comes is a benchmark; here, that it is never exceeded.

use std::time::{Duration, Instant};

use jobgate::{Cause, Performed, Rate, Rule};

use crate::support::*;

fn rate(text: &str, burst: u32) -> Rate {
    text.parse::<Rate>().unwrap().with_burst(burst).unwrap()
}

#[tokio::test]
async fn a_job_waiting_for_a_rate_is_parked_and_holds_no_slot() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().limit(3).key_rate(rate("2/hour", 2))]).await;
    enqueue(&gate, (0..5).map(|n| keyed(n, "a"))).await;
    assert_eq!(bench.run(&gate, 2).await, ["0", "1"]);
    assert_eq!(counts(&gate).await, (0, 0, 3));
    let lane = &gate.scope("W").key("a").status().await.unwrap().lanes[0];
    assert_eq!(lane.blocked_by.as_ref().unwrap().cause, Cause::Rate);

    enqueue(&gate, ["b", "c", "d"].map(|key| keyed(key, key))).await;
    assert_eq!(bench.run(&gate, 3).await, ["b", "c", "d"]);
    assert_eq!(gate.perform(keyed("b2", "b"), async |_| ()).await, Performed::Ran(()));
    assert_eq!(gate.perform(keyed("b3", "b"), async |_| ()).await, Performed::Parked, "an idle key keeps its debt");

    gate.scope("W").key("a").override_rate(Some(rate("1000/s", 1))).await.unwrap();
    assert_eq!(bench.run(&gate, 3).await, ["2", "3", "4"]);
}

#[tokio::test]
async fn the_rate_holds_for_starts_when_a_backed_up_queue_clears_at_once() {
    let bench = Bench::new();
    let gate = bench.gate([Rule::worker("W").rate(rate("100/s", 5))]).await;
    enqueue(&gate, (0..60).map(|n| keyed(n, ""))).await;
    let stalled = async || gate.status().await.unwrap().urgency.unwrap() > Duration::from_millis(600);
    jobgate::testing::eventually("the queue has stalled for 60 starts' worth", stalled).await;
    assert_eq!(bench.queued().len(), 5);

    // With no resume loop: the process that sets a timer comes back for it.
    let began = Instant::now();
    for started in 1..=60 {
        bench.run(&gate, 1).await;
        assert!(started <= 5 + (began.elapsed().as_millis() + 21) / 10, "{started} starts in {:?}", began.elapsed());
    }
}

#[tokio::test]
async fn a_new_rate_takes_back_the_ready_jobs_that_it_does_not_allow() {
    let bench = Bench::new();
    let gate = bench.gate([Rule::worker("W")]).await;
    enqueue(&gate, (0..10).map(|n| keyed(n, ""))).await;
    gate.scope("W").override_rate(Some(rate("2/hour", 2))).await.unwrap();
    assert_eq!(counts(&gate).await, (0, 2, 8));
    gate.scope("W").override_rate(None).await.unwrap();
    assert_eq!(bench.run(&gate, 10).await, Vec::from_iter((0..10).map(|n| n.to_string())));
}

#[tokio::test]
async fn calls_that_come_just_as_tokens_do_strand_no_lane() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().key_rate(rate("10/s", 1))]).await;
    let keys = || (0..40).map(|key| key.to_string());
    let producer = async {
        for round in 0.. {
            for key in keys() {
                enqueue(&gate, [keyed(format!("{key}/{round}"), &key)]).await;
            }
        }
    };
    let consumer = async {
        let mut left = std::collections::BTreeSet::from_iter(keys().map(|key| format!("{key}/15")));
        while !left.is_empty() {
            left.remove(&bench.run(&gate, 1).await[0]);
        }
    };
    tokio::select! {
        () = producer => unreachable!(),
        ran = tokio::time::timeout(Duration::from_secs(60), consumer) => ran.expect("every lane gets to its 16th job"),
    }
    assert_sound(&gate).await;
}
