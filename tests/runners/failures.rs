//! Each adapter tells the gate of a job's failure, and of the time for which a job is scheduled.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant, UNIX_EPOCH},
};

use apalis::prelude::*;
use jobgate::{
    Apalis, BoxError, Enqueued, Gate, Job, Lease, Performed, Rule, Sidekiq, async_trait, testing::TestRedis,
};
use sidekiq::Processor;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio_util::task::AbortOnDropHandle;
use tower::{ServiceBuilder, ServiceExt, service_fn};

use crate::{
    apalis::{gate as apalis_gate, storage, ticks},
    support::{Bench, by_key, counts_become, keyed, redis, resume_loop},
};

fn ordered(worker: &str) -> Rule {
    Rule::worker(worker).key(|_| Ok("one".into())).ordered(true)
}

async fn next(runs: &mut UnboundedReceiver<u32>, count: usize) -> Vec<u32> {
    let mut ran = Vec::new();
    while ran.len() < count {
        ran.extend(tokio::time::timeout(Duration::from_secs(60), runs.recv()).await.expect("a job runs"));
    }
    ran
}

/// Job 1 fails on its first run.
struct Flaky(UnboundedSender<u32>, AtomicBool);

#[async_trait]
impl sidekiq::Worker<u32> for Flaky {
    async fn perform(&self, number: u32) -> sidekiq::Result<()> {
        self.0.send(number).unwrap();
        if number == 1 && !self.1.swap(true, Ordering::Relaxed) {
            Lease::current().back_off_per("no such key", Duration::ZERO)?;
        }
        Ok(())
    }
}

async fn sidekiq_fleet(state: &TestRedis, queue: &TestRedis, rule: Rule) -> (Gate, UnboundedReceiver<u32>, impl Sized) {
    let builder = Gate::builder(state.url()).queue(Sidekiq::new(&queue.url()).unwrap()).rule(rule);
    let gate = builder.timeout(Duration::from_secs(10)).connect().await.unwrap();
    let mut processor = Processor::new(crate::sidekiq::pool(queue, None).await, vec!["default".into()]);
    let (ran, runs) = unbounded_channel();
    processor.register(Flaky(ran, false.into()));
    gate.attach_to_sidekiq(&mut processor).await;
    let tasks = (AbortOnDropHandle::new(tokio::spawn(processor.run())), resume_loop(&gate));
    (gate, runs, tasks)
}

#[tokio::test]
async fn rusty_sidekiq_leaves_an_ordered_jobs_retry_to_the_gate() {
    let (state, queue) = (TestRedis::start(), TestRedis::start());
    let (gate, mut runs, _tasks) = sidekiq_fleet(&state, &queue, ordered("Flaky")).await;
    for number in [1, 2] {
        gate.enqueue(Sidekiq::job("Flaky", "default", number).unwrap()).await.unwrap();
    }
    assert_eq!(next(&mut runs, 3).await, [1, 1, 2]);
    assert_eq!(redis::<u32>(&queue, &["ZCARD", "retry"]), 0);
}

#[tokio::test]
async fn ten_scheduled_sidekiq_jobs_with_one_name_run_once() {
    let (state, queue, delay) = (TestRedis::start(), TestRedis::start(), Duration::from_secs(2));
    let (gate, mut runs, _tasks) =
        sidekiq_fleet(&state, &queue, Rule::worker("Flaky").unique(|_| Ok("n".into()))).await;
    let began = Instant::now();
    let jobs = (10..20).map(|number| Sidekiq::delay(Sidekiq::job("Flaky", "default", number).unwrap(), delay).unwrap());
    let outcomes = crate::support::enqueue(&gate, jobs).await;
    assert!(outcomes[0] == Enqueued::Scheduled && outcomes[1..].iter().all(|it| matches!(it, Enqueued::Duplicate(_))));
    assert_eq!(redis::<u32>(&queue, &["ZCARD", "schedule"]), 0);
    assert_eq!(next(&mut runs, 1).await, [10]);
    assert!(began.elapsed() >= delay - Duration::from_millis(50));
    counts_become(&gate, (0, 0, 0)).await;
}

#[tokio::test]
async fn apalis_leaves_an_ordered_tasks_retry_to_the_gate() {
    let (state, queue) = (TestRedis::start(), TestRedis::start());
    let gate = apalis_gate(&state, &queue, [ordered("W")]).await;
    let (storage, (ran, mut runs)) = (storage::<u32>(&queue, "q").await, unbounded_channel());
    let handler = move |number: u32, lease: Lease| {
        ran.send(number).unwrap();
        async move { if number == 1 && lease.back_offs() == 0 { Err(std::io::Error::other("down")) } else { Ok(()) } }
    };
    let worker = WorkerBuilder::new("W")
        .backend(storage.clone().poll_with_stream(ticks()))
        .layer(gate.apalis_layer("W", &storage))
        .build(handler);
    let _tasks = (AbortOnDropHandle::new(tokio::spawn(async { worker.run().await.unwrap() })), resume_loop(&gate));
    for number in [1, 2, 3] {
        gate.enqueue(Apalis::job("W", &storage, number).unwrap()).await.unwrap();
    }
    assert_eq!(next(&mut runs, 4).await, [1, 1, 2, 3]);
    counts_become(&gate, (0, 0, 0)).await;
    assert!(runs.is_empty());
}

#[tokio::test]
async fn scheduled_apalis_tasks_with_one_name_run_once_at_the_earlier_time() {
    let (state, queue) = (TestRedis::start(), TestRedis::start());
    let gate = apalis_gate(&state, &queue, [Rule::worker("W").unique(|_| Ok("n".into()))]).await;
    let (storage, now) = (storage::<u32>(&queue, "q").await, UNIX_EPOCH.elapsed().unwrap().as_secs());
    let (mut seen, _resuming) = (crate::apalis::work(&gate, "W", &storage), resume_loop(&gate));
    let at =
        |number, time| Apalis::job_from_task("W", &storage, &TaskBuilder::new(number).run_at_timestamp(time).build());
    assert_eq!(gate.enqueue(at(1, now + 3600).unwrap()).await.unwrap(), Enqueued::Scheduled);
    assert!(matches!(gate.enqueue(at(2, now + 2).unwrap()).await.unwrap(), Enqueued::Duplicate(_)));
    assert_eq!(seen.next().await.args, 1);
    counts_become(&gate, (0, 0, 0)).await;
}

#[tokio::test]
async fn an_error_of_a_tower_service_trips_a_breaker_and_still_reaches_its_caller() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().breaker(1, Duration::from_secs(3600))]).await;
    let layer = gate.server_layer(|job: &Job| Ok::<_, BoxError>(job.clone()));
    let server = ServiceBuilder::new().layer(layer).service(service_fn(async |_: Job| Err::<(), _>("down")));
    assert_eq!(server.clone().oneshot(keyed(1, "a")).await.unwrap_err().to_string(), "down");
    assert_eq!(server.oneshot(keyed(2, "a")).await.unwrap(), Performed::Parked);
}
