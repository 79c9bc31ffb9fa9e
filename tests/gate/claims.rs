//! The claim as a value.

use jobgate::{Claimed, Gate, Job, JobState, Permit, Rule};

use crate::support::*;

async fn permit(gate: &Gate, job: Job) -> Permit {
    match gate.claim(job).await {
        Claimed::Granted(permit) => permit,
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn a_permit_holds_its_slot_until_it_is_finished_or_abandoned() {
    let bench = Bench::new();
    let gate = bench.gate([Rule::worker("W").limit(1)]).await;
    let first = permit(&gate, keyed(1, "")).await;
    assert!(matches!(gate.claim(keyed(2, "")).await, Claimed::Parked));
    first.abandon().await;
    let again = bench.pop().await;
    assert_eq!(again.id(), "1");
    let first = permit(&gate, again).await;
    assert_eq!(counts(&gate).await, (1, 0, 1));
    first.finish().await;
    assert_eq!(bench.run(&gate, 1).await, ["2"]);
    assert_sound(&gate).await;
}

#[tokio::test]
async fn a_dropped_permit_uses_up_a_recovery_and_an_abandoned_one_does_not() {
    let bench = Bench::new();
    let gate = bench.gate([Rule::worker("W").limit(1).recover(1)]).await;
    enqueue(&gate, [keyed(1, "")]).await;
    for _ in 0..3 {
        permit(&gate, bench.pop().await).await.abandon().await;
    }
    for _ in 0..2 {
        drop(permit(&gate, bench.pop().await).await);
    }
    counts_become(&gate, (0, 0, 0)).await;
    let aside = gate.scope("W").jobs(JobState::SetAside).list(0, 2).await.unwrap();
    assert_eq!(Vec::from_iter(aside.iter().map(|job| job.reason.as_deref())), [Some("recoveries used")]);
}

#[tokio::test]
async fn an_abandoned_job_that_needed_no_slot_goes_back_on_its_queue() {
    let bench = Bench::new();
    permit(&bench.gate([]).await, keyed(1, "")).await.abandon().await;
    assert_eq!(bench.queued(), ["1"]);
}
