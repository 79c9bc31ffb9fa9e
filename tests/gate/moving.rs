//! A deploy may move a worker to another group.

use jobgate::{Defer, Enqueued, Limit, Performed, Rule};

use crate::support::*;

fn in_group(limit: u32) -> [Rule; 2] {
    [Rule::group("G").limit(limit), by_key().in_group("G")]
}

#[tokio::test]
async fn a_workers_backlog_follows_it_under_the_new_groups_limit() {
    let bench = Bench::new();
    let old = bench.gate([by_key().limit(3)]).await;
    enqueue(&old, (0..10).map(|n| keyed(n, "a"))).await;
    let from_before = start(&old, bench.pop().await).await.unwrap();

    let new = bench.gate(in_group(1)).await;
    let _resuming = resume_loop(&new);
    assert_eq!(new.scope("W").group_status().await.unwrap().total.name, "G");
    let first = start(&new, bench.pop().await).await.unwrap();
    assert_eq!(new.perform(bench.pop().await, async |_| ()).await, Performed::Parked);
    from_before.finish().await;
    first.finish().await;
    old.shutdown().await.unwrap();

    let mut ran = bench.run(&new, 8).await;
    ran.sort();
    assert_eq!(ran, Vec::from_iter((2..10).map(|n| n.to_string())));
    counts_become(&new, (0, 0, 0)).await;
    assert_sound(&new).await;
}

#[tokio::test]
async fn a_workers_controls_follow_it() {
    let bench = Bench::new();
    let old = bench.gate([by_key()]).await;
    old.scope("W").override_limit(2, None).await.unwrap();
    old.scope("W").key("paused").pause(None).await.unwrap();
    enqueue(&old, [keyed("old", "paused")]).await;
    old.shutdown().await.unwrap();

    let new = bench.gate(in_group(9)).await;
    let _resuming = resume_loop(&new);
    assert_eq!(new.scope("W").status().await.unwrap().limit, Limit::from(2));
    assert_eq!(enqueue(&new, [keyed("new", "paused")]).await, [Enqueued::Parked]);
    new.scope("W").key("paused").unpause().await.unwrap();
    let mut ran = bench.run(&new, 2).await;
    ran.sort();
    assert_eq!(ran, ["new", "old"]);
}

#[tokio::test]
async fn a_worker_that_was_once_deferred_can_be_given_a_group() {
    let bench = Bench::new();
    let operator = bench.gate([]).await;
    operator.defer("W", Defer::FULLY).await.unwrap();
    enqueue(&operator, [keyed(1, "a")]).await;

    let new = bench.gate(in_group(9)).await;
    let _resuming = resume_loop(&new);
    assert_eq!(enqueue(&new, [keyed(2, "a")]).await, [Enqueued::Parked]);
    operator.defer("W", Defer::OFF).await.unwrap();
    assert_eq!(bench.run(&new, 2).await.len(), 2);
}
