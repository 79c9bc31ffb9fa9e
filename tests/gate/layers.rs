//! Controls are layers: each has its own end, and ending one uncovers the one beneath.

use std::time::Duration;

use futures_util::future::try_join_all;
use jobgate::{Defer, Gate, Limit, Rule, Scope, testing::eventually};

use crate::support::*;

const HOUR: Duration = Duration::from_secs(3600);
const MOMENT: Duration = Duration::from_millis(200);

async fn limit(scope: &Scope) -> i64 {
    scope.status().await.unwrap().limit.into()
}

async fn recorded(gate: &Gate) -> Vec<String> {
    gate.changes(2000).await.unwrap().into_iter().map(|change| change.what).collect()
}

#[tokio::test]
async fn a_pause_never_shortens_a_longer_one() {
    let bench = Bench::new();
    let gate = bench.gate([by_key()]).await;
    let key = gate.scope("W").key("a");
    let ends_in = async || key.status().await.unwrap().override_ends_in;
    for lasts in [HOUR, HOUR * 2, HOUR] {
        key.pause(Some(lasts)).await.unwrap();
    }
    assert!(ends_in().await.unwrap() > HOUR);
    key.pause(None).await.unwrap();
    key.pause(Some(HOUR)).await.unwrap();
    assert_eq!((limit(&key).await, ends_in().await), (0, None));
    assert_eq!(recorded(&gate).await, ["pause", "pause for 2h", "pause for 1h"]);
}

#[tokio::test]
async fn when_a_pause_ends_the_limit_beneath_it_is_back() {
    let bench = Bench::new();
    let gate = bench.gate([Rule::group("G").limit(9).key_limit(9), by_key().in_group("G").limit(9)]).await;
    let _resuming = resume_loop(&gate);
    for (round, scope) in [gate.scope("G"), gate.scope("W"), gate.scope("W").key("a")].into_iter().enumerate() {
        scope.override_limit(1, Some(HOUR)).await.unwrap();
        scope.pause(None).await.unwrap();
        scope.unpause().await.unwrap();
        assert_eq!((limit(&scope).await, scope.status().await.unwrap().override_ends_in.is_some()), (1, true));

        scope.pause(Some(MOMENT)).await.unwrap();
        enqueue(&gate, (0..3).map(|n| keyed(format!("{round}.{n}"), "a"))).await;
        counts_become(&gate, (0, 1, 2)).await;
        bench.run(&gate, 3).await;

        // A limit that runs out beneath a pause neither ends the pause nor comes back.
        scope.override_limit(2, Some(MOMENT)).await.unwrap();
        scope.pause(Some(MOMENT * 2)).await.unwrap();
        eventually("the pause ends", async || limit(&scope).await != 0).await;
        assert_eq!(limit(&scope).await, 9);
    }
    assert_sound(&gate).await;
}

#[tokio::test]
async fn only_unpause_ends_a_pause() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().key_limit(9)]).await;
    let key = gate.scope("W").key("a");
    key.pause(None).await.unwrap();
    key.refresh(4).await.unwrap();
    assert_eq!(limit(&key).await, 0);
    key.unpause().await.unwrap();
    assert_eq!(limit(&key).await, 4);
    key.refresh(Limit::Paused).await.unwrap();
    key.refresh(5).await.unwrap();
    assert_eq!(limit(&key).await, 5, "an application lifts its own 0");
    key.pause(None).await.unwrap();
    key.override_limit(2, None).await.unwrap();
    assert_eq!(limit(&key).await, 0);
    key.clear_override().await.unwrap();
    assert_eq!(limit(&key).await, 0);
    key.override_limit(3, None).await.unwrap();
    key.unpause().await.unwrap();
    assert_eq!(limit(&key).await, 3);
}

#[tokio::test]
async fn a_control_that_changes_nothing_is_not_recorded() {
    let bench = Bench::new();
    let gate = bench.gate([by_key()]).await;
    let worker = gate.scope("W");
    for _ in 0..2 {
        worker.unpause().await.unwrap();
        worker.override_limit(3, None).await.unwrap();
        worker.override_rate(Some("5/s".parse().unwrap())).await.unwrap();
        worker.override_max_queue_depth(None).await.unwrap();
        worker.clone().key("a").clear_override().await.unwrap();
        gate.defer("W", Defer::FULLY).await.unwrap();
        gate.drop_new_jobs("W", false).await.unwrap();
    }
    assert_eq!(recorded(&gate).await, ["defer", "rate to 5/s", "limit to 3"]);
}

#[tokio::test]
async fn a_defer_and_a_rate_end_by_themselves() {
    let bench = Bench::new();
    let gate = bench.gate([by_key()]).await;
    let _resuming = resume_loop(&gate);
    gate.defer_for("W", Defer::FULLY, MOMENT).await.unwrap();
    enqueue(&gate, (0..3).map(|n| keyed(format!("deferred{n}"), "a"))).await;
    counts_become(&gate, (0, 3, 0)).await;
    bench.run(&gate, 3).await;
    for (n, scope) in [gate.scope("W"), gate.scope("W").key("a")].iter().enumerate() {
        scope.override_rate_for("1/h".parse().unwrap(), MOMENT).await.unwrap();
        enqueue(&gate, (0..3).map(|job| keyed(format!("slow{n}.{job}"), "a"))).await;
        counts_become(&gate, (0, 3, 0)).await;
        bench.run(&gate, 3).await;
    }
    gate.defer("W", Defer::FULLY).await.unwrap();
    gate.defer_for("W", Defer::FULLY, HOUR).await.unwrap();
    assert_eq!(gate.scope("W").status().await.unwrap().controls[0].ends_in, None);
    assert_sound(&gate).await;
}

#[tokio::test]
async fn a_ramp_starts_from_the_share_now_allowed() {
    let bench = Bench::new();
    let gate = bench.gate([by_key()]).await;
    for (share, first) in [("0", 1), ("25", 25), ("30", 30), ("100", 100)] {
        gate.defer("W", share.parse().unwrap()).await.unwrap();
        gate.ramp("W", HOUR).await.unwrap();
        let status = gate.scope("W").status().await.unwrap();
        assert_eq!(status.limit, first.into());
        assert!((HOUR * 9 / 10..=HOUR).contains(&status.flags[0].ramp_ends_in.unwrap()));
    }
}

#[tokio::test]
async fn applications_do_not_push_operators_out_of_the_record() {
    let bench = Bench::new();
    let gate = bench.gate([by_key()]).await;
    gate.acting_as("on-call", "the database lags").scope("W").key("a").pause(None).await.unwrap();
    let (unnamed, named) = (gate.scope("W").key("b"), gate.acting_as("billing", "a new plan").scope("W").key("b"));
    for (application, most) in [(unnamed, 1200_u32), (named, 2400)] {
        for first in (most - 1200..most).step_by(50) {
            try_join_all((first..first + 50).map(|limit| application.override_limit(limit + 1, None))).await.unwrap();
        }
        let record = recorded(&gate).await;
        assert!((501..1200).contains(&record.len()), "{}", record.len());
        assert!(record.contains(&format!("limit to {}", most - 400)));
        assert_eq!(record.last().unwrap(), "pause");
    }
    let pause = &gate.scope("W").key("a").status().await.unwrap().controls[0];
    assert_eq!((pause.who.as_deref(), &*pause.why), (Some("on-call"), "the database lags"));
}
