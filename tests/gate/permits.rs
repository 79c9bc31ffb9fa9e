//! Permits for work that is no job.

use std::time::Duration;

use futures_util::future::join_all;
use jobgate::{Error, Gate, Performed, Permit, testing::eventually};

use crate::support::*;

const LONG: Duration = Duration::from_secs(60);

async fn try_permit(gate: &Gate, key: &str) -> Result<Permit, Option<Duration>> {
    gate.permit("W", [key], Duration::ZERO).await.map_err(|error| match error {
        Error::NoPermit { retry_after, .. } => retry_after,
        other => panic!("{other}"),
    })
}

#[tokio::test]
async fn a_permit_shares_the_limit_with_jobs_and_is_freed_on_drop() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().key_limit(1)]).await;
    let permit = try_permit(&gate, "a").await.unwrap();
    assert_eq!(try_permit(&gate, "a").await.unwrap_err(), None);
    assert_eq!(gate.perform(keyed(1, "a"), async |_| ()).await, Performed::Parked);
    try_permit(&gate, "b").await.unwrap().abandon().await;
    assert!(permit.lease().back_off(LONG).is_err());
    assert_sound(&gate).await;
    drop(permit);
    assert_eq!(bench.run(&gate, 1).await, ["1"]);
    assert_eq!(counts(&gate).await, (0, 0, 0));
    let misspelt = gate.permit("w", ["a"], LONG).await.unwrap_err();
    assert!(misspelt.to_string().contains("did you mean W?"), "{misspelt}");
}

#[tokio::test]
async fn a_refusal_says_when_a_pause_ends() {
    let bench = Bench::new();
    let gate = bench.gate([by_key()]).await;
    gate.scope("W").pause(Some(10 * LONG)).await.unwrap();
    assert!((8 * LONG..=10 * LONG).contains(&try_permit(&gate, "a").await.unwrap_err().unwrap()));
    let waited = gate.permit("W", ["a"], Duration::from_millis(700)).await;
    assert!(waited.is_err());
    counts_become(&gate, (0, 0, 0)).await;
}

#[tokio::test]
async fn waiters_take_turns_with_a_backlog() {
    for rule in [by_key().key_limit(1), by_key().limit(1)] {
        let bench = Bench::new();
        let (gate, handlers) = (bench.gate([rule.clone()]).await, bench.gate([rule]).await);
        enqueue(&gate, (0..20_000).map(|n| keyed(n, "a"))).await;
        let calls = join_all((0..50).map(async |_| {
            let permit = handlers.permit("W", ["a"], LONG).await.unwrap();
            assert_eq!(counts(&handlers).await.0, 1);
            permit.finish().await;
        }));
        tokio::select! {
            _ = calls => assert!((1..19_975).contains(&counts(&gate).await.2), "both got their turns"),
            _ = bench.run(&gate, 20_000) => panic!("the backlog went first"),
        }
        assert_sound(&gate).await;
    }
}

#[tokio::test]
async fn a_freed_permit_goes_to_the_waiter_and_a_dropped_waiter_leaves() {
    let bench = Bench::new();
    let (first, second) = (bench.gate([by_key().limit(1)]).await, bench.gate([by_key().limit(1)]).await);
    let held = try_permit(&first, "a").await.unwrap();
    tokio::select! {
        _ = second.permit("W", ["b"], LONG) => panic!("the limit is 1"),
        () = counts_become(&first, (1, 0, 1)) => assert_sound(&first).await,
    }
    counts_become(&first, (1, 0, 0)).await;

    let release = async {
        counts_become(&first, (1, 0, 1)).await;
        held.finish().await;
        assert!(try_permit(&first, "a").await.is_err(), "the waiter was first");
    };
    let (permit, ()) = tokio::join!(second.permit("W", ["b"], LONG), release);
    permit.unwrap().finish().await;
    assert_eq!(counts(&first).await, (0, 0, 0));
    assert_sound(&first).await;
}

#[tokio::test]
async fn a_waiter_that_falls_silent_loses_its_place() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().limit(0)]).await;
    let _resume = resume_loop(&gate);
    let mut frozen = Box::pin(gate.permit("W", ["a"], LONG));
    tokio::select! {
        _ = &mut frozen => panic!("the limit is 0"),
        () = counts_become(&gate, (0, 0, 1)) => {}
    }
    eventually("it has lapsed", async || counts(&gate).await == (0, 0, 0)).await;
    assert_sound(&gate).await;
}

#[tokio::test]
async fn a_full_window_does_not_stop_a_permit() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().window(2)]).await;
    enqueue(&gate, (0..9).map(|n| keyed(n, "a"))).await;
    try_permit(&gate, "a").await.unwrap().finish().await;
}

#[tokio::test]
async fn in_an_outage_it_fails_without_waiting_for_the_patience() {
    let bench = Bench::new();
    let gate = bench.builder().timeout(Duration::from_secs(2)).patience(60 * LONG).rule(by_key());
    let gate = gate.connect().await.unwrap();
    drop(bench.redis);
    for wait in [Duration::ZERO, Duration::from_millis(100)] {
        let failed = tokio::time::timeout(LONG, gate.permit("W", ["a"], wait)).await.unwrap();
        assert!(matches!(failed, Err(Error::Unavailable(_) | Error::OutcomeUnknown(_))), "{failed:?}");
    }
}

#[tokio::test]
async fn permits_that_are_asked_for_steadily_take_turns_with_a_parked_job() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().limit(2).window(1)]).await;
    enqueue(&gate, (0..4).map(|n| keyed(n, "a"))).await;
    let ask = async || loop {
        gate.permit("W", ["a"], Duration::from_secs(60)).await.unwrap().finish().await;
    };
    tokio::select! {
        _ = futures_util::future::join_all([ask(), ask(), ask()]) => unreachable!(),
        ran = bench.run(&gate, 4) => assert_eq!(ran, ["0", "1", "2", "3"]),
    }
}
