//! Backlog caps, discarding, and the longest wait.

use std::time::Duration;

use jobgate::{Enqueued, Error, JobState, Overflow, Performed, Rule, testing::eventually};

use crate::support::*;

#[tokio::test]
async fn at_a_cap_enqueue_hands_the_job_back_and_the_server_layer_loses_nothing() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().max_lane_backlog(1000).max_backlog(1200).key_limit(0)]).await;
    for (key, accepted) in [("a", 1000), ("b", 200)] {
        let results = gate.enqueue_all((0..1500).map(|n| keyed(n, key))).await;
        assert!(results[..accepted].iter().all(|result| matches!(result, Ok(Enqueued::Parked))));
        for (n, refused) in results.into_iter().enumerate().skip(accepted) {
            let refused = refused.unwrap_err();
            assert_eq!(refused.reason(), &Error::BacklogFull);
            assert_eq!((refused.job().id(), refused.job().payload()), (&*n.to_string(), keyed(n, key).payload()));
        }
    }
    assert_eq!(gate.perform(keyed("popped", "a"), async |_| ()).await, Performed::Parked);
    assert_eq!(counts(&gate).await, (0, 0, 1201));
}

#[tokio::test]
async fn a_rule_may_discard_newcomers_at_once_or_at_a_cap() {
    for (rule, parks) in [(Rule::worker("W"), 0), (Rule::worker("W").max_lane_backlog(2), 2)] {
        let bench = Bench::new();
        let gate = bench.gate([rule.limit(1).overflow(Overflow::Discard)]).await;
        let wanted =
            [vec![Enqueued::Ready], vec![Enqueued::Parked; parks], vec![Enqueued::Dropped; 4 - parks]].concat();
        assert_eq!(enqueue(&gate, (0..5).map(|n| keyed(n, ""))).await, wanted);
        assert_eq!(gate.perform(keyed("popped", ""), async |_| ()).await, Performed::Dropped);
        assert_eq!(gate.scope("W").status().await.unwrap().dropped, 5 - parks as u64);
    }
}

#[tokio::test]
async fn a_job_that_has_room_is_not_discarded_with_a_larger_one() {
    let bench = Bench::new();
    let gate = bench.gate([Rule::worker("W").limit(3).slots(|job| Ok(job.arg(0)?)).overflow(Overflow::Discard)]).await;
    let jobs = [1, 3, 1, 1].into_iter().enumerate().map(|(n, slots)| job(n, "W", serde_json::json!([slots])));
    assert_eq!(enqueue(&gate, jobs).await, [Enqueued::Ready, Enqueued::Dropped, Enqueued::Ready, Enqueued::Ready]);
}

#[tokio::test]
async fn a_full_window_is_no_reason_to_discard() {
    let bench = Bench::new();
    let gate = bench.gate([Rule::worker("W").limit(10).window(2).overflow(Overflow::Discard)]).await;
    enqueue(&gate, (0..5).map(|n| keyed(n, ""))).await;
    assert_eq!(counts(&gate).await, (0, 2, 3));
}

#[tokio::test]
async fn a_job_that_waits_too_long_is_set_aside_and_can_be_replayed_or_purged() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().limit(0).max_wait(Duration::from_millis(200))]).await;
    enqueue(&gate, (0..300).map(|n| keyed(n, &(n % 3).to_string()))).await;
    let tending = resume_loop(&gate);
    eventually("all are set aside", async || gate.status().await.unwrap().set_aside == 300).await;
    drop(tending);

    let gate = bench.gate([by_key().limit(1)]).await;
    let aside = |key: &str| gate.scope("W").key(key).jobs(JobState::SetAside);
    assert_eq!(aside("1").list(1, 1).await.unwrap()[0].id, "4");
    assert_eq!(aside("1").list(0, 1).await.unwrap()[0].reason.as_deref(), Some("waited too long"));
    assert_eq!(aside("0").purge().await, Ok(100));
    assert_eq!(aside("1").matching(|job| job.id().len() == 1).replay().await, Ok(3));
    assert_eq!(bench.run(&gate, 3).await, ["1", "4", "7"]);
    assert_eq!(gate.status().await.unwrap().set_aside, 197);
    assert_sound(&gate).await;
}

#[tokio::test]
async fn a_bulk_enqueue_with_room_loses_nothing_to_a_cap_or_a_discard() {
    for overflow in [Overflow::Park, Overflow::Discard] {
        let bench = Bench::new();
        let gate = bench.gate([Rule::worker("W").limit(1000).max_lane_backlog(10).overflow(overflow)]).await;
        gate.scope("W").pause(None).await.unwrap();
        enqueue(&gate, [keyed("parks", "")]).await;
        gate.scope("W").unpause().await.unwrap();
        assert_eq!(enqueue(&gate, (0..500).map(|n| keyed(n, ""))).await, [Enqueued::Ready; 500]);
    }
}
