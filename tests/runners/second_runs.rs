//! Jobs that come again: retries, jobs that enqueue themselves, and jobs that back off and fail.

use std::time::Duration;

use apalis::{layers::retry::RetryPolicy, prelude::*};
use jobgate::{
    Apalis, Enqueued, Job, Lease, Performed, Rule, Sidekiq,
    testing::{TestRedis, eventually},
};
use serde_json::json;
use tokio::sync::{Notify, mpsc::unbounded_channel};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    apalis::{gate as apalis_gate, storage, ticks},
    support::{Bench, counts_become, job, start},
};

fn unique() -> Rule {
    Rule::worker("W").unique(|job| Ok(job.arg(0)?))
}

fn sidekiq_job(id: &str, retries: Option<u32>) -> Job {
    Sidekiq::parse(json!({"class": "W", "jid": id, "args": ["p"], "retry_count": retries}).to_string()).unwrap()
}

fn active_job(id: &str, executions: u32) -> Job {
    let args = json!([{"job_class": "W", "arguments": ["p"], "executions": executions}]);
    Sidekiq::parse(json!({"class": "Sidekiq::ActiveJob::Wrapper", "jid": id, "args": args}).to_string()).unwrap()
}

#[tokio::test]
async fn a_retry_is_not_dropped_by_either_layer_and_displaces_no_newer_job() {
    for keep_newest in [false, true] {
        let bench = Bench::new();
        let gate = bench.gate([unique().limit(1).keep_newest(keep_newest)]).await;
        assert_eq!(gate.enqueue(active_job("new", 0)).await.unwrap(), Enqueued::Ready);
        for retry in [sidekiq_job("a", Some(0)), active_job("b", 1)] {
            assert_eq!(gate.enqueue(retry).await.unwrap(), Enqueued::Parked);
        }
        for retry in [sidekiq_job("c", Some(0)), active_job("d", 1)] {
            assert_eq!(gate.perform(retry, async |_| ()).await, Performed::Parked);
        }
        assert_eq!(bench.run(&gate, 5).await, ["new", "a", "b", "c", "d"]);
    }
}

#[tokio::test]
async fn a_job_that_enqueues_itself_runs_again_and_other_requests_are_still_duplicates() {
    let bench = Bench::new();
    let gate = bench.gate([unique().limit(2).unique_while_running(true)]).await;
    let named = |id, name| job(id, "W", json!([name]));
    let other = start(&gate, named("other", "q")).await.unwrap();

    let enqueues = async |_| {
        let from_elsewhere = gate.clone();
        let stranger = tokio::spawn(async move { from_elsewhere.enqueue(named("stranger", "p")).await });
        assert!(matches!(stranger.await.unwrap(), Ok(Enqueued::Duplicate(_))));
        assert!(matches!(gate.enqueue(named("again", "q")).await, Ok(Enqueued::Duplicate(_))));
        gate.enqueue(named("next", "p")).await.unwrap()
    };
    assert_eq!(gate.perform(named("first", "p"), enqueues).await, Performed::Ran(Enqueued::Parked));
    other.finish().await;
    assert_eq!(bench.run(&gate, 1).await, ["next"]);
}

#[tokio::test]
async fn a_job_that_enqueues_itself_twice_has_one_child_and_keeps_its_grandchild() {
    for (keep_newest, child) in [(false, "first child"), (true, "second child")] {
        let bench = Bench::new();
        let gate = bench.gate([unique().limit(1).unique_while_running(true).keep_newest(keep_newest)]).await;
        let ask_for = async |id| gate.enqueue(job(id, "W", json!(["p"]))).await.unwrap();

        let twice = async |_| [ask_for("first child").await, ask_for("second child").await];
        let children = gate.perform(job("parent", "W", json!(["p"])), twice).await;
        assert!(matches!(children, Performed::Ran([Enqueued::Parked, Enqueued::Duplicate(_)])), "{children:?}");
        let fetched = bench.pop().await;
        assert_eq!(fetched.id(), child);
        let grandchild = gate.perform(fetched, async |_| ask_for("grandchild").await).await;
        assert_eq!(grandchild, Performed::Ran(Enqueued::Parked));
        assert_eq!(bench.run(&gate, 1).await, ["grandchild"]);
        counts_become(&gate, (0, 0, 0)).await;
    }
}

/// With room for both, a child runs beside its parent, which then asks again.
#[tokio::test]
async fn a_grandchild_is_kept_although_its_grandparent_is_still_running() {
    let bench = Bench::new();
    let gate = bench.gate([unique().limit(2).unique_while_running(true)]).await;
    let ask_for = async |id| gate.enqueue(job(id, "W", json!(["p"]))).await.unwrap();
    let (child_runs, grandchild_due) = (Notify::new(), Notify::new());

    let parent = gate.perform(job("parent", "W", json!(["p"])), async |_| {
        assert_eq!(ask_for("first child").await, Enqueued::Ready);
        child_runs.notified().await;
        assert!(matches!(ask_for("second child").await, Enqueued::Duplicate(_)));
        grandchild_due.notify_one();
        eventually("the grandchild is ready", async || bench.queued() == ["grandchild"]).await;
    });
    let child = async {
        let work = async |_| {
            child_runs.notify_one();
            grandchild_due.notified().await;
            ask_for("grandchild").await
        };
        gate.perform(bench.pop().await, work).await
    };
    assert_eq!(tokio::join!(parent, child), (Performed::Ran(()), Performed::Ran(Enqueued::Parked)));
    assert_eq!(bench.run(&gate, 1).await, ["grandchild"]);
    counts_become(&gate, (0, 0, 0)).await;
}

#[tokio::test]
async fn an_apalis_task_that_schedules_itself_runs_although_it_is_due_before_the_first_ends() {
    let (state, queue) = (TestRedis::start(), TestRedis::start());
    let rule = Rule::worker("W").unique(|_| Ok("one".into())).unique_while_running(true);
    let (gate, storage) = (apalis_gate(&state, &queue, [rule]).await, storage::<u32>(&queue, "q").await);
    let mut seen = crate::apalis::work(&gate, "W", &storage);

    let schedules = async |_| {
        let next = Apalis::job("W", &storage, 2).unwrap().with_scheduled(true);
        assert_eq!(gate.enqueue(next).await.unwrap(), Enqueued::Scheduled);
        seen.next().await.args
    };
    assert_eq!(gate.perform(Apalis::job("W", &storage, 1).unwrap(), schedules).await, Performed::Ran(2));
}

#[tokio::test]
async fn an_apalis_retry_layer_inside_the_gate_does_not_repeat_a_task_that_has_backed_off() {
    let (state, queue) = (TestRedis::start(), TestRedis::start());
    let gate = apalis_gate(&state, &queue, [Rule::worker("W").limit(1)]).await;
    let (storage, (ran, mut runs)) = (storage::<u32>(&queue, "q").await, unbounded_channel());
    let handler = move |_: u32, lease: Lease| {
        ran.send(()).unwrap();
        lease.back_off(Duration::from_secs(600)).unwrap();
        async { Err::<(), _>(std::io::Error::other("429")) }
    };
    let worker = WorkerBuilder::new("W")
        .backend(storage.clone().poll_with_stream(ticks()))
        .layer(gate.apalis_layer("W", &storage))
        .retry(RetryPolicy::retries(3))
        .build(handler);
    let _worker = AbortOnDropHandle::new(tokio::spawn(async { worker.run().await.unwrap() }));

    gate.enqueue(Apalis::job("W", &storage, 1).unwrap()).await.unwrap();
    runs.recv().await.unwrap();
    counts_become(&gate, (0, 0, 1)).await;
    assert_eq!(runs.len(), 0);
}
