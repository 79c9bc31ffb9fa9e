//! Handing every parked job back to Sidekiq.

use std::time::Duration;

use jobgate::{BoxError, Gate, Job, PushError, Queue, Rule, Sidekiq, testing::eventually};

use crate::{
    fleet::{Fleet, by_tenant, job},
    support::*,
};

fn queued(fleet: &Fleet, queue: &str) -> Vec<Job> {
    let texts: Vec<String> = redis(&fleet.queue, &["LRANGE", &format!("queue:{queue}"), "0", "-1"]);
    texts.into_iter().rev().map(|text| Sidekiq::parse(text).unwrap()).collect()
}

fn numbers(jobs: &[Job], tenant: &str) -> Vec<u32> {
    jobs.iter().filter(|job| job.arg::<String>(0).unwrap() == tenant).map(|job| job.arg(1).unwrap()).collect()
}

fn length(fleet: &Fleet) -> u64 {
    redis(&fleet.queue, &["LLEN", "queue:default"])
}

#[tokio::test]
async fn a_backlog_beyond_the_window_and_in_chunks_goes_back_in_order_however_often_the_command_is_killed() {
    let fleet = Fleet::with([by_tenant("Sync").key_limit(1)]).await;
    let padding = "x".repeat(1000);
    enqueue(&fleet.gate, (0..2500).map(|n| job("Sync", ("long", n, &padding)))).await;
    enqueue(&fleet.gate, (0..100).map(|n| job("Sync", ("short", n)))).await;
    let packing = resume_loop(&fleet.gate);
    let is_packed = async || !redis::<Vec<String>>(&fleet.state, &["KEYS", "*chunks-*"]).is_empty();
    eventually("the backlog is packed", is_packed).await;
    drop(packing);

    for _ in 0..4 {
        let before = length(&fleet);
        let mut running = fleet.command("jobgate").args(["hand-back", "--yes"]).spawn().unwrap();
        while length(&fleet) == before && running.try_wait().unwrap().is_none() {}
        running.kill().await.unwrap();
    }
    let (first, second) = tokio::join!(fleet.shell("jobgate hand-back --yes"), fleet.shell("jobgate hand-back --yes"));
    assert!(first.code == 0 || second.code == 0, "{first:?} {second:?}");

    let jobs = queued(&fleet, "default");
    assert_eq!((numbers(&jobs, "long"), numbers(&jobs, "short")), ((0..2500).collect(), (0..100).collect()));
    assert_eq!(jobs.iter().filter(|job| job.stamp().is_some()).count(), 2, "only the ready jobs are the gate's");
    assert_eq!((counts(&fleet.gate).await, fleet.gate.status().await.unwrap().set_aside), ((0, 2, 0), 0));
    assert_sound(&fleet.gate).await;
}

#[tokio::test]
async fn jobs_that_were_pushed_and_not_yet_forgotten_are_not_pushed_again() {
    let fleet = Fleet::with([by_tenant("Sync").limit(0)]).await;
    let to = |queue: &str, n: u32| Sidekiq::job("Sync", queue, ("a", n)).unwrap();
    enqueue(&fleet.gate, [to("default", 0), to("broken", 1), to("default", 2)]).await;
    redis::<()>(&fleet.queue, &["SET", "queue:broken", "no list"]);
    assert_eq!((fleet.shell("jobgate hand-back --yes").await.code, length(&fleet)), (1, 1));
    fleet.says("jobs Sync --state set-aside", &["being handed back"]).await;

    redis::<()>(&fleet.queue, &["DEL", "queue:broken"]);
    fleet.run("jobgate hand-back --yes --by ada -m leaving").await;
    assert_eq!(
        [numbers(&queued(&fleet, "default"), "a"), numbers(&queued(&fleet, "broken"), "a")],
        [vec![0, 2], vec![1]]
    );
    fleet.says("changes", &["ada", "hand back", "leaving"]).await;
}

#[tokio::test]
async fn void_copies_leave_the_queue_and_a_scheduled_job_keeps_its_time() {
    let later = Rule::worker("Later").unique(|_| Ok("one".into()));
    let fleet = Fleet::with([by_tenant("Sync").limit(3), later]).await;
    enqueue(&fleet.gate, (0..5).map(|n| job("Sync", ("a", n)))).await;
    enqueue(&fleet.gate, [Sidekiq::delay(job("Later", [0]), Duration::from_secs(600)).unwrap()]).await;
    fleet.gate.scope("Sync").pause(None).await.unwrap();
    assert_eq!((counts(&fleet.gate).await, length(&fleet)), ((0, 0, 6), 3));

    fleet.says("hand-back --yes", &["Handed back 6."]).await;
    assert_eq!(numbers(&queued(&fleet, "default"), "a"), [0, 1, 2, 3, 4]);
    assert_eq!(redis::<u64>(&fleet.queue, &["ZCARD", "schedule"]), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn beside_a_consumer_that_has_the_gate_every_job_runs_once_or_is_queued_once() {
    let fleet = Fleet::with([by_tenant("Sync").limit(1)]).await;
    enqueue(&fleet.gate, (0..600).map(|n| job("Sync", ("a", n)))).await;
    let (mut ran, mut handing) = (Vec::new(), fleet.command("jobgate").args(["hand-back", "--yes"]).spawn().unwrap());
    while handing.try_wait().unwrap().is_none() {
        let Some(job) = fleet.fetch("default") else { continue };
        ran.extend(fleet.gate.perform(job.clone(), async |_| job).await.ran());
    }
    fleet.gate.shutdown().await.unwrap();
    fleet.run("jobgate hand-back --yes").await;

    let mut all = numbers(&[ran, queued(&fleet, "default")].concat(), "a");
    all.sort();
    assert_eq!(all, Vec::from_iter(0..600));
    assert_sound(&fleet.gate).await;
}

#[tokio::test]
async fn it_asks_first_and_pushes_only_to_the_fleets_queue() {
    let fleet = Fleet::with([by_tenant("Sync").limit(0)]).await;
    enqueue(&fleet.gate, [job("Sync", ("a", 0))]).await;
    assert!(fleet.shell("jobgate hand-back").await.err.contains("nothing was changed"));
    let elsewhere = fleet.shell(&format!("jobgate hand-back --yes --queue-url {}/7", fleet.queue.url())).await;
    assert!(elsewhere.code == 2 && elsewhere.err.contains("is not this fleet's job queue"), "{elsewhere:?}");
    assert_eq!(counts(&fleet.gate).await, (0, 0, 1));
}

#[tokio::test]
async fn a_ready_job_whose_push_has_failed_is_set_aside_and_goes_once_it_is_replayed() {
    let fleet = Fleet::with([by_tenant("Sync").limit(1)]).await;
    redis::<()>(&fleet.queue, &["SET", "queue:default", "no list"]);
    let lost = job("Sync", ("a", 0));
    enqueue(&fleet.gate, [lost.clone()]).await;
    redis::<()>(&fleet.queue, &["DEL", "queue:default"]);
    fleet.gate.shutdown().await.unwrap_err();
    fleet.says("hand-back --yes", &["may not have reached its queue", lost.id(), "Still set aside: 1"]).await;
    fleet.run("env -u REDIS_URL jobgate replay Sync --yes").await;
    assert_eq!(run_around_a_hand_back(&fleet, 0).await, [0]);
}

/// The numbers that a consumer without the gate runs, if it fetches some jobs `before` the hand-back, and then the rest.
async fn run_around_a_hand_back(fleet: &Fleet, before: usize) -> Vec<u32> {
    let ran = Vec::from_iter((0..before).map(|_| fleet.fetch("default").unwrap()));
    fleet.run("jobgate hand-back --yes").await;
    numbers(&[ran, queued(fleet, "default")].concat(), "a")
}

#[tokio::test]
async fn ready_jobs_run_once_though_their_limit_has_fallen_since_the_fleet_stopped() {
    let fleet = Fleet::with([by_tenant("Sync").limit(1)]).await;
    fleet.gate.scope("Sync").override_limit(5, Some(Duration::from_secs(2))).await.unwrap();
    enqueue(&fleet.gate, (0..7).map(|n| job("Sync", ("a", n)))).await;
    fleet.gate.shutdown().await.unwrap();
    eventually("the override has ended", async || fleet.json("status").await["groups"][0]["limit"] == 1).await;
    assert_eq!(run_around_a_hand_back(&fleet, 3.min(length(&fleet) as usize)).await, Vec::from_iter(0..7));
}

#[tokio::test]
async fn the_newest_arguments_of_a_ready_unique_job_run() {
    for (before, expected) in [(0, &[2][..]), (1, &[1, 2])] {
        let fleet = Fleet::with([Rule::worker("Index").unique(|_| Ok("one".into())).keep_newest(true)]).await;
        for n in [1, 2] {
            enqueue(&fleet.gate, [job("Index", ("a", n))]).await;
        }
        assert_eq!(run_around_a_hand_back(&fleet, before).await, expected);
    }
}

/// A queue whose pushes arrive, and whose answers do not.
struct Unheard(Sidekiq);

#[jobgate::async_trait]
impl Queue for Unheard {
    fn runner(&self) -> String {
        self.0.runner()
    }

    async fn push(&self, jobs: &[Job]) -> Result<(), PushError> {
        self.0.push(jobs).await?;
        Err(BoxError::from("no answer").into())
    }

    async fn mark(&self, fleet: &str) -> Result<bool, BoxError> {
        self.0.mark(fleet).await
    }

    async fn has_mark(&self, fleet: &str) -> Result<bool, BoxError> {
        self.0.has_mark(fleet).await
    }

    fn address(&self) -> String {
        self.0.address()
    }
}

#[tokio::test]
async fn a_job_that_was_pushed_twice_stays_in_the_queue_once() {
    let fleet = Fleet::with([]).await;
    let builder = Gate::builder(fleet.state.url()).queue(Unheard(Sidekiq::new(&fleet.queue.url()).unwrap()));
    let gate = builder.lease(Duration::from_secs(1)).rule(by_tenant("Sync").limit(1)).connect().await.unwrap();
    enqueue(&gate, [job("Sync", ("a", 0))]).await;
    let resending = resume_loop(&gate);
    eventually("it is pushed again", async || length(&fleet) > 1).await;
    drop(resending);
    gate.shutdown().await.unwrap_err();
    assert_eq!(run_around_a_hand_back(&fleet, 0).await, [0]);
}
