//! A deploy may move a worker to another group.

use std::time::Duration;

use jobgate::{Defer, Enqueued, Limit, Performed, Rule, testing::eventually};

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

#[tokio::test]
async fn a_job_that_is_dropped_between_the_two_groups_is_not_lost() {
    let bench = Bench::new();
    let old = bench.gate([by_key()]).await;
    enqueue(&old, [keyed(1, "a")]).await;
    old.shutdown().await.unwrap();

    let new = bench.gate(in_group(9)).await;
    let set_format = |format| redis::<()>(&bench.redis, &["HSET", "jobgate:group:{G}:semaphores", "format", format]);
    set_format("4");
    let new_group_has_refused =
        async || redis::<String>(&bench.redis, &["INFO", "errorstats"]).contains("JOBGATE_FORMAT");
    tokio::select! {
        performed = new.perform(bench.pop().await, async |_| ()) => panic!("{performed:?}"),
        () = eventually("the new group is asked", new_group_has_refused) => {}
    }
    let _ = new.shutdown().await;
    drop(new);

    set_format("3");
    assert_eq!(bench.run(&bench.gate(in_group(9)).await, 1).await, ["1"]);
}

#[tokio::test]
async fn what_a_worker_has_spent_follows_it() {
    let (bench, rated) = (Bench::new(), || by_key().rate("2/h, burst 2".parse().unwrap()));
    let old = bench.gate([rated()]).await;
    enqueue(&old, [keyed(1, "a"), keyed(2, "a")]).await;
    assert_eq!(bench.run(&old, 2).await.len(), 2);
    old.shutdown().await.unwrap();

    let new = bench.gate([Rule::group("G"), rated().in_group("G")]).await;
    assert_eq!(enqueue(&new, [keyed(3, "a")]).await, [Enqueued::Parked]);
}

#[tokio::test]
async fn a_job_whose_process_dies_in_the_deploy_is_still_recovered() {
    let bench = Bench::new();
    let old = bench.builder().lease(Duration::from_millis(500)).rule(by_key().recover(1)).connect().await.unwrap();
    let mut hanging = Box::pin(old.perform(keyed(1, "a"), |_| std::future::pending::<()>()));
    tokio::select! {
        _ = &mut hanging => unreachable!(),
        () = counts_become(&old, (1, 0, 0)) => std::mem::forget(hanging),
    }
    let new = bench.gate([Rule::group("G"), by_key().recover(1).in_group("G")]).await;
    drop(old);
    let _resuming = resume_loop(&new);
    assert_eq!(bench.run(&new, 1).await, ["1"]);
}

#[tokio::test]
async fn an_ordered_worker_moves_only_once_it_has_no_jobs() {
    let (bench, moved) = (Bench::new(), || [Rule::group("G"), by_key().ordered(true).in_group("G")]);
    let old = bench.gate([by_key().ordered(true)]).await;
    enqueue(&old, [keyed(1, "a"), keyed(2, "a")]).await;
    let refusal = bench.builder().rules(moved()).connect().await.unwrap_err().to_string();
    assert!(refusal.contains("is ordered") && refusal.contains("2 jobs"), "{refusal}");
    assert_eq!(bench.run(&old, 2).await, ["1", "2"]);
    old.shutdown().await.unwrap();
    assert_eq!(bench.gate(moved()).await.scope("W").group_status().await.unwrap().total.name, "G");
}
