//! The gate alone: `perform` around jobs that do nothing.

use jobgate::{
    Gate, Job, Performed, Rule,
    testing::{MemoryQueue, TestRedis},
};

use crate::{
    peers::bare_semaphore,
    stage::{Cluster, HIGH, Stage, in_tasks, info, jobs, rule},
    table::{Target, ratio, rounds, row},
};

async fn perform(gate: &Gate, tasks: usize, jobs: &[Job]) -> f64 {
    let gate = gate.clone();
    in_tasks(tasks, jobs, move |job| {
        let gate = gate.clone();
        async move { assert_eq!(gate.perform(job, async |_| ()).await, Performed::Ran(())) }
    })
    .await
}

async fn beside_bare(workload: &str, tasks: usize, jobs: &[Job], target: Target) {
    let stage = Stage::new();
    let (gate, mut ours, mut theirs) = (stage.gate(rule(HIGH, HIGH)).await, Vec::new(), Vec::new());
    for _ in 0..rounds() {
        ours.push(perform(&gate, tasks, jobs).await);
        theirs.push(bare_semaphore(&stage.state, tasks, jobs).await);
    }
    ratio(workload, &ours, &theirs, "jobs/s", target);
}

pub async fn many_tasks() {
    for (keys, target) in [(16, Target::AtLeast(1.5)), (10_000, Target::AtLeast(1.5))] {
        let workload = format!("gate alone, 256 tasks, {keys} keys, over a bare semaphore");
        beside_bare(&workload, 256, &jobs("default", 100_000, keys, 0), target).await;
    }
}

pub async fn one_task() {
    let (stage, jobs) = (Stage::new(), jobs("default", 5000, 16, 0));
    beside_bare("gate alone, one task, over a bare semaphore", 1, &jobs, Target::None).await;
    for (name, rule, most) in
        [("with a rule", rule(HIGH, HIGH), 2.0), ("with no rule or flag", Rule::worker("Other"), 0.0)]
    {
        let gate = stage.gate(rule).await;
        perform(&gate, 1, &jobs[..1]).await;
        let before = info(&stage.state, "cmdstat_evalsha:calls=").await;
        perform(&gate, 1, &jobs).await;
        let trips = (info(&stage.state, "cmdstat_evalsha:calls=").await - before) / jobs.len() as f64;
        row(&format!("round trips a job, one task, {name}"), &[trips], "", Target::AtMost(most), "");
    }
}

pub async fn cluster() {
    let cluster = Cluster::start().await;

    // These three names fall on different nodes.
    let workers = ["b", "c", "a"];
    let template = jobs("default", 100_000, 16, 0);
    let of_worker = |(job, worker): (&Job, &&str)| Job::new(job.id(), *worker, "default", job.payload());
    let jobs: Vec<_> = template.iter().zip(workers.iter().cycle()).map(of_worker).collect();
    let single = TestRedis::start();
    let mut gates = Vec::new();
    for url in [cluster.url.clone(), single.url()] {
        let rules =
            workers.map(|name| Rule::worker(name).limit(HIGH).key(|job| Ok(job.id()[23..].into())).key_limit(HIGH));
        gates.push(Gate::builder(url).queue(MemoryQueue::default()).rules(rules).connect().await.unwrap());
    }
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..rounds() {
        ours.push(perform(&gates[0], 256, &jobs).await);
        theirs.push(perform(&gates[1], 256, &jobs).await);
    }
    ratio("gate alone, three groups on a three-node Cluster, over one server", &ours, &theirs, "jobs/s", Target::None);
}
