//! The state Redis's work where it is hardest: many lanes under nested limits, and the largest calls.

use jobgate::{
    Defer, Gate, Job, JobState, Limit, Rule,
    testing::{MemoryQueue, TestRedis},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    proxy::Meter,
    stage::{enqueue, in_tasks, jobs, processor_seconds, rule},
    table::{Target, longest_call_row, ratio, rounds},
};

/// A gate on a queue in memory.
pub struct InMemory {
    pub gate: Gate,
    queue: MemoryQueue,
}

impl InMemory {
    pub async fn connect(url: &str, rules: impl IntoIterator<Item = Rule>) -> Self {
        let queue = MemoryQueue::default();
        Self { gate: Gate::builder(url).queue(queue.clone()).rules(rules).connect().await.unwrap(), queue }
    }

    /// Runs this many no-op jobs from the queue, beside a resume loop. Returns jobs per second.
    pub async fn run(&self, tasks: usize, count: usize) -> f64 {
        let (gate, queue) = (self.gate.clone(), self.queue.clone());
        let _tending = AbortOnDropHandle::new(tokio::spawn(gate.resume_loop().run(std::future::pending::<()>())));
        let each = move |()| {
            let (gate, queue) = (gate.clone(), queue.clone());
            async move { while gate.perform(queue.pop().await, async |_| ()).await.ran().is_none() {} }
        };
        in_tasks(tasks, &vec![(); count], each).await
    }
}

/// A group of limit 10. Its worker A has a limit of 5 and this many lanes, and its worker B is busy
/// too. Both have a backlog for `starts` starts.
async fn nested(url: &str, lanes: usize, starts: usize) -> InMemory {
    let member = |name| Rule::worker(name).in_group("Both").key(|job| Ok(job.arg(0)?));
    let fleet = InMemory::connect(url, [Rule::group("Both").limit(10), member("A").limit(5), member("B")]).await;
    for (worker, count, lanes) in [("A", 20_000 + starts, lanes), ("B", 100 + starts, 20)] {
        let job = |n| Job::new(format!("{worker}{n}"), worker, "default", format!(r#"["{worker}/{}"]"#, n % lanes));
        enqueue(&fleet.gate, (0..count).map(job).collect()).await;
    }
    fleet
}

pub async fn nested_limits() {
    const JOBS: usize = 1000;
    let mut fleets = Vec::new();
    for lanes in [10_000, 20] {
        let state = TestRedis::start();
        fleets.push((nested(&state.url(), lanes, JOBS * rounds()).await, state, Vec::new()));
    }
    for _ in 0..rounds() {
        for (fleet, state, costs) in &mut fleets {
            let before = processor_seconds(state).await;
            fleet.run(1, JOBS).await;
            costs.push((processor_seconds(state).await - before) * 1e6 / JOBS as f64);
        }
    }
    let workload = "state Redis's time a job, a worker's limit inside a group's, 10,000 lanes over 20";
    ratio(workload, &fleets[0].2, &fleets[1].2, "µs", Target::AtMost(1.5));
}

pub async fn longest_call() {
    let state = TestRedis::start();
    let meter = Meter::before(&state);
    let fleet = InMemory::connect(&meter.url, [rule(64, 64)]).await;
    let (gate, report) = (&fleet.gate, |during| longest_call_row(during, &meter.take(), ""));

    gate.defer("Task", Defer::FULLY).await.unwrap();
    enqueue(gate, jobs("default", 100_000, 50_000, 0)).await;
    report("parking 100,000 jobs under 50,000 keys");

    gate.defer("Task", Defer::OFF).await.unwrap();
    fleet.run(64, 20_000).await;
    report("running them at limit 64");

    gate.scope("Task").override_limit(Limit::Unlimited, None).await.unwrap();
    fleet.run(256, 20_000).await;
    report("running them with the limit lifted");

    assert!(gate.scope("Task").jobs(JobState::Parked).purge().await.unwrap() > 0);
    report("purging the rest");

    nested(&meter.url, 10_000, 500).await.run(8, 500).await;
    report("10,000 lanes under a worker's limit inside a group's");
}
