//! Jobs through a real runner.

use std::time::Instant;

use jobgate::{Gate, Job};

use crate::{
    peers::bullmq,
    profile::{self, Spent},
    runner::Runner,
    stage::{HIGH, Stage, enqueue, job, jobs, rule},
    table::{Target, ratio, rounds},
};

/// How the jobs get to the runner.
#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    Ungated,
    /// Straight onto the queue, and then through the server layer.
    Pushed,
    /// Through both layers.
    Enqueued,
}

impl Way {
    pub async fn send(self, stage: &Stage, gate: &Gate, jobs: Vec<Job>) {
        if self == Self::Enqueued { enqueue(gate, jobs).await } else { stage.push(&jobs).await }
    }
}

/// Times jobs that are all there when the runner starts. Returns the seconds, and those spent in jobs.
pub async fn drain(way: Way, count: usize, sleep_ms: u64, limit: u32, workers: u32) -> (f64, f64) {
    drain_on(Stage::new(), way, count, sleep_ms, limit, workers).await
}

pub async fn drain_on(stage: Stage, way: Way, count: usize, sleep_ms: u64, limit: u32, workers: u32) -> (f64, f64) {
    let gate = stage.gate(rule(limit, HIGH)).await;
    way.send(&stage, &gate, jobs("default", count, 16, sleep_ms)).await;
    Runner::start(&stage, "default", workers, Some(&gate).filter(|_| way != Way::Ungated)).await.finish(count).await
}

pub async fn no_ops() {
    const JOBS: usize = 20_000;
    let mut rates = [(); 4].map(|()| Vec::new());
    for _ in 0..rounds() {
        for (way, rates) in [Way::Ungated, Way::Pushed, Way::Enqueued].into_iter().zip(&mut rates) {
            rates.push(JOBS as f64 / drain(way, JOBS, 0, HIGH, 32).await.0);
        }
        rates[3].push(JOBS as f64 / bullmq(&Stage::new().queue, JOBS, HIGH, 0).0);
    }
    let [ungated, pushed, enqueued, bull] = &rates;
    for (layers, ours, least) in [("server layer", pushed, 0.8), ("both layers", enqueued, 0.65)] {
        let workload = format!("20,000 no-op jobs, 32 threads, {layers}");
        ratio(&format!("{workload}, over ungated"), ours, ungated, "jobs/s", Target::AtLeast(least));
        ratio(&format!("{workload}, over BullMQ"), ours, bull, "jobs/s", Target::AtLeast(1.0));
    }
}

/// What the jobs of `no_ops` cost the state Redis, from the enqueue on.
pub async fn no_op_profile() {
    const JOBS: usize = 20_000;
    for (way, how) in [(Way::Pushed, "server layer"), (Way::Enqueued, "both layers")] {
        let mut spent = Vec::new();
        for _ in 0..rounds() {
            let stage = Stage::new();
            let gate = stage.gate(rule(HIGH, HIGH)).await;
            let work = async {
                way.send(&stage, &gate, jobs("default", JOBS, 16, 0)).await;
                Runner::start(&stage, "default", 32, Some(&gate)).await.finish(JOBS).await
            };
            spent.push(Spent::by_each(JOBS, &stage.state, work).await);
        }
        profile::row(&format!("no-op jobs on 32 threads, {how}"), &spent);
    }
}

pub async fn at_limit() {
    const JOBS: usize = 2000;
    let (mut ungated, mut gated, mut bull) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..rounds() {
        ungated.push(drain(Way::Ungated, JOBS, 10, HIGH, 8).await);
        gated.push(drain(Way::Enqueued, JOBS, 10, 8, 32).await);
        bull.push(bullmq(&Stage::new().queue, JOBS, 8, 10));
    }
    let rates = |runs: &[(f64, f64)]| Vec::from_iter(runs.iter().map(|(seconds, _)| JOBS as f64 / seconds));
    let workload = "2,000 jobs of 10 ms at limit 8";
    ratio(
        &format!("{workload}, over ungated with 8 threads"),
        &rates(&gated),
        &rates(&ungated),
        "jobs/s",
        Target::AtLeast(0.9),
    );
    // The share of the eight slots' time spent inside jobs does not depend on how exact a sleep is.
    let used = |runs: &[(f64, f64)]| Vec::from_iter(runs.iter().map(|(seconds, busy)| 100.0 * busy / (8.0 * seconds)));
    ratio(&format!("{workload}, slots in use, over BullMQ"), &used(&gated), &used(&bull), "%", Target::None);
}

/// The seconds from enqueuing 100 quiet jobs, behind `noisy` others, to the end of the last.
async fn quiet_behind(noisy: usize, way: Way) -> f64 {
    let stage = Stage::new();
    let gate = stage.gate(rule(HIGH, 2)).await;
    let send = |jobs| way.send(&stage, &gate, jobs);
    let mut runner = Runner::start(&stage, "default", 32, Some(&gate)).await;
    let quiet = Vec::from_iter((0..100).map(|_| job("default", "quiet", 10)));
    send((0..noisy).map(|_| job("default", "noisy", 10)).collect()).await;
    let (began, mut left) = (Instant::now(), quiet.len());
    send(quiet).await;
    while left > 0 {
        left -= usize::from(runner.next().await.key == "quiet");
    }
    let seconds = began.elapsed().as_secs_f64();
    runner.stop().await;
    seconds
}

pub async fn quiet_tenant() {
    for (way, how, target) in
        [(Way::Enqueued, "both layers", Target::AtMost(1.2)), (Way::Pushed, "server layer only", Target::None)]
    {
        let (mut behind, mut alone) = (Vec::new(), Vec::new());
        for _ in 0..rounds() {
            behind.push(quiet_behind(10_000, way).await);
            alone.push(quiet_behind(0, way).await);
        }
        ratio(&format!("100 quiet jobs behind 10,000 noisy, {how}, over alone"), &behind, &alone, "s", target);
    }
}
