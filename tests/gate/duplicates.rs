//! De-duplication: who survives, and that no name outlasts its job.

use std::time::Duration;

use jobgate::{Enqueued, Gate, Job, JobState, Performed, Rule, testing::eventually};
use serde_json::json;

use crate::support::*;

fn rule() -> Rule {
    by_key().unique(|job| Ok(job.arg(1)?))
}

fn named(id: impl ToString, name: &str) -> Job {
    job(id, "W", json!(["a", name]))
}

/// The survivor's id, if the job is a duplicate.
async fn survivor(gate: &Gate, job: Job) -> Option<String> {
    match gate.enqueue(job).await.unwrap() {
        Enqueued::Duplicate(survivor) => Some(survivor.id().into()),
        _ => None,
    }
}

fn assert_no_names(bench: &Bench) {
    let left = ["*names", "*newest"].map(|pattern| redis::<Vec<String>>(&bench.redis, &["KEYS", pattern]));
    assert_eq!(left.concat(), [""; 0]);
}

#[tokio::test]
async fn of_a_hundred_requests_the_first_runs_and_the_name_is_free_once_it_starts() {
    let bench = Bench::new();
    let gate = bench.gate([rule()]).await;
    let outcomes = enqueue(&gate, (0..100).map(|n| named(n, "p")).chain([named("other", "q")])).await;
    assert!(outcomes[1..100].iter().all(|outcome| matches!(outcome, Enqueued::Duplicate(it) if it.id() == "0")));
    assert!(matches!(gate.perform(named(100, "p"), async |_| ()).await, Performed::Duplicate(it) if it.id() == "0"));
    assert_eq!(bench.queued(), ["0", "other"]);
    assert_eq!(gate.status().await.unwrap().groups[0].workers[0].dropped, 0);

    let running = start(&gate, bench.pop().await).await.unwrap();
    assert_eq!(survivor(&gate, named("next", "p")).await, None);
    running.finish().await;
    assert_eq!(survivor(&gate, named("late", "p")).await.unwrap(), "next");
    assert_eq!(bench.run(&gate, 2).await, ["other", "next"]);
    assert_no_names(&bench);
}

#[tokio::test]
async fn a_name_can_last_while_its_job_runs() {
    let bench = Bench::new();
    let gate = bench.gate([rule().unique_while_running(true).keep_newest(true)]).await;
    enqueue(&gate, [named("ticketed", "p")]).await;
    let running = start_together(&gate, [bench.pop().await, named("fetched", "q")]).await;
    assert_eq!(survivor(&gate, named(1, "p")).await.unwrap(), "ticketed");
    assert_eq!(survivor(&gate, named(2, "q")).await.unwrap(), "fetched");
    for running in running {
        running.finish().await;
    }
    assert_no_names(&bench);
    assert_eq!(survivor(&gate, named(3, "p")).await, None);
}

#[tokio::test]
async fn running_jobs_that_share_an_id_and_a_stamp_leave_no_name_behind() {
    let bench = Bench::new();
    let gate = bench.gate([rule().unique_while_running(true)]).await;
    let twin = |key: &str, name: &str| job(1, "W", json!([key, name])).with_stamp(Some(1_800_000_000_000));
    for running in start_together(&gate, [twin("a", "p"), twin("a", "q"), twin("b", "r")]).await {
        running.finish().await;
    }
    assert_no_names(&bench);
}

#[tokio::test]
async fn the_newest_takes_the_place_of_a_parked_job() {
    let bench = Bench::new();
    let gate = bench.gate([rule().limit(1).keep_newest(true)]).await;
    enqueue(&gate, [named("ready", "x"), named(0, "p"), named("behind", "q"), named(1, "p")]).await;
    assert!(matches!(gate.perform(named(2, "p"), async |_| ()).await, Performed::Duplicate(it) if it.id() == "2"));
    let parked = gate.scope("W").jobs(JobState::Parked).list(0, 9).await.unwrap();
    assert_eq!(Vec::from_iter(parked.iter().map(|job| &*job.id)), ["2", "behind"]);
    assert_eq!(bench.run(&gate, 3).await, ["ready", "2", "behind"]);
    assert_no_names(&bench);
    assert_sound(&gate).await;
}

#[tokio::test]
async fn the_newest_takes_the_place_of_a_ready_job_and_is_not_put_off_for_ever() {
    let bench = Bench::new();
    let gate = bench.gate([rule().keep_newest(true)]).await;
    enqueue(&gate, (0..100).map(|n| named(n, "p"))).await;
    assert_eq!(bench.queued(), ["0"]);
    assert!(matches!(gate.perform(bench.pop().await, async |_| ()).await, Performed::Duplicate(it) if it.id() == "99"));
    enqueue(&gate, [named(100, "p"), named(101, "p")]).await;
    assert_eq!(bench.run(&gate, 1).await, ["99"]);

    // A pause parks the ready job again, and it is the newest that waits.
    gate.scope("W").pause(None).await.unwrap();
    gate.scope("W").unpause().await.unwrap();
    assert_eq!(bench.run(&gate, 1).await, ["101"]);
    assert_eq!(counts(&gate).await, (0, 0, 0));
    assert_no_names(&bench);
    assert_sound(&gate).await;
}

#[tokio::test]
async fn a_job_that_comes_back_is_nobodys_duplicate() {
    let bench = Bench::new();
    let gate = bench.gate([rule().limit(1).keep_newest(true)]).await;
    enqueue(&gate, [named("old", "p")]).await;
    let copy = bench.pop().await;
    let backs_off = async |lease: jobgate::Lease| {
        assert_eq!(survivor(&gate, named("new", "p")).await, None);
        lease.back_off(Duration::ZERO).unwrap();
    };
    assert_eq!(gate.perform(copy, backs_off).await, Performed::Parked);
    let copy = bench.pop().await;
    let running = start(&gate, copy.clone()).await.unwrap();
    // As a shutdown re-queues it, and as the runner retries another.
    assert_eq!(gate.perform(copy, async |_| ()).await, Performed::Parked);
    assert_eq!(gate.perform(named("retry", "p").with_retry(true), async |_| ()).await, Performed::Parked);
    running.finish().await;
    assert_eq!(bench.run(&gate, 3).await, ["old", "new", "retry"]);
    assert_no_names(&bench);
}

#[tokio::test]
async fn no_way_out_of_a_lane_leaves_a_name_behind() {
    let bench = Bench::new();
    let rule = || rule().keep_newest(true).unique_while_running(true);
    let gate = bench.gate([rule().limit(0)]).await;
    let fill = async |gate| enqueue(gate, [named(1, "p"), named(2, "p"), named(3, "q")]).await;
    let jobs = |state| gate.scope("W").jobs(state);

    fill(&gate).await;
    assert_eq!(jobs(JobState::Parked).purge().await, Ok(2));
    assert_no_names(&bench);

    fill(&gate).await;
    assert_eq!(jobs(JobState::Parked).matching(|job| job.id() != "1").purge().await, Ok(2));
    assert_no_names(&bench);

    let gate = bench.gate([rule().limit(0).max_wait(Duration::from_secs(1))]).await;
    let _resume = resume_loop(&gate);
    fill(&gate).await;
    eventually("they are set aside", async || jobs(JobState::SetAside).count().await == Ok(2)).await;
    assert_eq!(jobs(JobState::SetAside).list(0, 1).await.unwrap()[0].id, "2");
    assert_no_names(&bench);
}

#[tokio::test]
async fn a_name_whose_job_was_lost_to_damage_stops_no_later_job() {
    let bench = Bench::new();
    let gate = bench.gate([rule().limit(0)]).await;
    enqueue(&gate, [named("lost", "p")]).await;
    assert_eq!(redis::<u64>(&bench.redis, &["DEL", "jobgate:group:{W}:entries"]), 1);
    gate.repair().await.unwrap();
    assert_eq!(survivor(&gate, named("next", "p")).await, None);
    assert_eq!(survivor(&gate, named("late", "p")).await.unwrap(), "next");
}
