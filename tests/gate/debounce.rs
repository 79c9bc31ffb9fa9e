//! Unique jobs that wait for a time, and how two of them combine.

use std::time::{Duration, Instant, SystemTime};

use jobgate::{Enqueued, Gate, Job, JobState, Overflow, Performed, Rule, Rules, testing::eventually};
use serde_json::json;

use crate::support::*;

const HOUR: Duration = Duration::from_secs(3600);

/// Its arguments are a key, a name and a priority.
fn named(id: impl ToString, name: &str) -> Job {
    job(id, "W", json!(["a", name, "normal"]))
}

fn unique() -> Rule {
    by_key().unique(|job| Ok(job.arg(1)?))
}

fn scheduled(job: Job, delay: Duration) -> Job {
    job.with_scheduled_at(Some(SystemTime::now() + delay))
}

async fn survivor_of(gate: &Gate, job: Job) -> String {
    match gate.enqueue(job).await.unwrap() {
        Enqueued::Duplicate(survivor) => survivor.id().into(),
        other => panic!("it is {other:?}, and no duplicate"),
    }
}

#[tokio::test]
async fn edits_through_either_layer_give_one_run_of_the_last_after_a_quiet_time() {
    let (bench, quiet) = (Bench::new(), Duration::from_secs(2));
    let gate = bench.gate([unique().debounce(quiet)]).await;
    let _resuming = resume_loop(&gate);
    assert_eq!(gate.perform(named(0, "p"), async |_| ()).await, Performed::Parked);
    enqueue(&gate, (1..29).map(|n| named(n, "p"))).await;
    let last_edit = Instant::now();
    assert!(matches!(gate.perform(named(29, "p"), async |_| ()).await, Performed::Duplicate(_)));
    assert_eq!(bench.run(&gate, 1).await, ["29"]);
    assert!(last_edit.elapsed() >= quiet - Duration::from_millis(2));
    counts_become(&gate, (0, 0, 0)).await;
    assert_sound(&gate).await;
}

#[tokio::test]
async fn max_delay_ends_the_wait_under_a_steady_stream() {
    let bench = Bench::new();
    let file = "[workers.W]\nkey = '{0}'\nordered = true\nunique = '{1}'\ndebounce = '1s'\nmax_delay = '1500ms'";
    let gate = bench.gate(file.parse::<Rules>().unwrap()).await;
    let (_resuming, began) = (resume_loop(&gate), Instant::now());
    eventually("the job is ready", async || {
        gate.enqueue(named(began.elapsed().as_micros(), "p")).await.unwrap();
        !bench.queued().is_empty()
    })
    .await;
    assert!(began.elapsed() >= Duration::from_secs(1));
    assert_sound(&gate).await;
}

#[tokio::test]
async fn a_name_stays_taken_for_a_time_after_its_job_starts() {
    let (bench, lasts) = (Bench::new(), Duration::from_millis(1500));
    let gate = bench.gate([unique().unique_for(lasts)]).await;
    let (_resuming, began) = (resume_loop(&gate), Instant::now());
    assert_eq!(gate.perform(named("first", "p"), async |_| ()).await, Performed::Ran(()));
    assert_eq!(survivor_of(&gate, named("second", "p")).await, "first");
    eventually("the name is free", async || gate.enqueue(named("third", "p")).await.unwrap() == Enqueued::Ready).await;
    assert!(began.elapsed() >= lasts - Duration::from_millis(2));
}

#[tokio::test]
async fn scheduled_requests_give_one_run_at_the_earliest_time() {
    let (bench, soon) = (Bench::new(), Duration::from_millis(700));
    let gate = bench.gate([unique()]).await;
    let _resuming = resume_loop(&gate);
    assert_eq!(gate.enqueue(scheduled(named("first", "p"), HOUR)).await.unwrap(), Enqueued::Scheduled);
    assert_eq!(gate.enqueue(named("unrelated", "q")).await.unwrap(), Enqueued::Ready);
    assert_eq!(bench.run(&gate, 1).await, ["unrelated"]);
    let asked = Instant::now();
    for (n, delay) in [2 * HOUR, soon, 3 * HOUR].into_iter().enumerate() {
        assert_eq!(survivor_of(&gate, scheduled(named(n, "p"), delay)).await, "first");
    }
    assert_eq!(bench.run(&gate, 1).await, ["first"]);
    assert!(asked.elapsed() >= soon - Duration::from_millis(50));
    counts_become(&gate, (0, 0, 0)).await;

    gate.enqueue(scheduled(named("later", "p"), HOUR)).await.unwrap();
    assert_eq!(survivor_of(&gate, named("now", "p")).await, "later");
    assert_eq!(bench.run(&gate, 1).await, ["later"]);
    assert_sound(&gate).await;
}

#[tokio::test]
async fn a_job_for_later_is_not_discarded_for_a_limit_that_is_full_now() {
    let bench = Bench::new();
    let gate = bench.gate([unique().limit(1).overflow(Overflow::Discard)]).await;
    let outcomes = enqueue(&gate, [named(1, "p"), named(2, "q"), scheduled(named(3, "r"), HOUR)]).await;
    assert_eq!(outcomes, [Enqueued::Ready, Enqueued::Dropped, Enqueued::Scheduled]);
}

#[tokio::test]
async fn an_urgent_duplicate_hurries_the_survivor() {
    let bench = Bench::new();
    let gate = bench.gate([unique().limit(1).priority(|job| Ok(job.arg(2)?))]).await;
    enqueue(&gate, (0..5).map(|n| named(n, &n.to_string()))).await;
    assert_eq!(survivor_of(&gate, job("urgent", "W", json!(["a", "4", "high"]))).await, "4");
    assert_eq!(bench.run(&gate, 5).await, ["0", "4", "1", "2", "3"]);
}

#[tokio::test]
async fn the_newest_job_is_under_its_own_keys_and_takes_its_own_slots() {
    let bench = Bench::new();
    let rule = unique().keep_newest(true).slots(|job| Ok(job.arg(3)?));
    let gate = bench.gate([rule.per("host", |host| host.key(|job| Ok(job.arg(2)?)).limit(2))]).await;
    gate.scope("W").pause(None).await.unwrap();
    enqueue(&gate, [job("old", "W", json!(["a", "p", "x", 1])), job("new", "W", json!(["b", "p", "y", 2]))]).await;
    assert_eq!(gate.scope("W").key("a").jobs(JobState::Parked).purge().await, Ok(0));
    gate.scope("W").unpause().await.unwrap();
    assert_eq!(gate.enqueue(job("other", "W", json!(["c", "q", "y", 1]))).await.unwrap(), Enqueued::Parked);
    assert_eq!(bench.run(&gate, 2).await, ["new", "other"]);
    assert_sound(&gate).await;
}

#[tokio::test]
async fn a_debounced_job_still_runs_after_a_deploy_has_made_its_worker_plain() {
    let bench = Bench::new();
    let gate = bench.gate([unique().debounce(Duration::from_secs(1))]).await;
    let _resuming = resume_loop(&gate);
    assert_eq!(gate.enqueue(named("old", "p")).await.unwrap(), Enqueued::Parked);
    gate.reload([by_key()]).await.unwrap();
    gate.enqueue(named("new", "p")).await.unwrap();
    let mut ran = bench.run(&gate, 2).await;
    ran.sort();
    assert_eq!(ran, ["new", "old"]);
    assert_sound(&gate).await;
}
