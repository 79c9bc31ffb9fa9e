//! What the test programs share.
#![allow(dead_code, reason = "each test program uses a part of it")]

use std::time::Duration;

use jobgate::{
    Gate, GateBuilder, Job, Lease, Performed, Rule,
    testing::{MemoryQueue, TestRedis, eventually},
};
use tokio::{sync::oneshot, task::JoinHandle};
use tokio_util::task::AbortOnDropHandle;

/// Runs one command on a server.
pub fn redis<T: redis::FromRedisValue>(server: &TestRedis, words: &[&str]) -> T {
    let mut connection = redis::Client::open(server.url()).unwrap().get_connection().unwrap();
    redis::cmd(words[0]).arg(&words[1..]).query(&mut connection).unwrap()
}

/// A job whose arguments are `args`.
pub fn job(id: impl ToString, worker: &str, args: serde_json::Value) -> Job {
    Job::new(id.to_string(), worker, "default", args.to_string())
}

/// A job of the worker `W`, whose first argument is its key.
pub fn keyed(id: impl ToString, key: &str) -> Job {
    job(id, "W", serde_json::json!([key]))
}

/// The rule of `W`, keyed by the first argument.
pub fn by_key() -> Rule {
    Rule::worker("W").key(|job| Ok(job.arg(0)?))
}

pub fn resume_loop(gate: &Gate) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(gate.resume_loop().run(std::future::pending::<()>())))
}

/// Running, ready and parked, over the whole gate.
pub async fn counts(gate: &Gate) -> (u64, u64, u64) {
    let status = gate.status().await.unwrap();
    (status.running, status.ready, status.parked)
}

pub async fn counts_become(gate: &Gate, wanted: (u64, u64, u64)) {
    eventually(&format!("running, ready and parked are {wanted:?}"), async || counts(gate).await == wanted).await;
}

pub async fn assert_sound(gate: &Gate) {
    assert_eq!(gate.audit().await.unwrap().faults, Vec::<String>::new());
}

/// A state Redis and a queue in memory, for any number of gates.
pub struct Bench {
    pub redis: TestRedis,
    pub queue: MemoryQueue,
}

impl Bench {
    pub fn new() -> Self {
        Self::with(&[])
    }

    pub fn with(options: &[&str]) -> Self {
        Self { redis: TestRedis::start_with(options), queue: MemoryQueue::default() }
    }

    /// Its time-out is long, so that a busy test machine is not taken for an outage.
    pub fn builder(&self) -> GateBuilder {
        Gate::builder(self.redis.url()).queue(self.queue.clone()).timeout(Duration::from_secs(10))
    }

    pub async fn gate(&self, rules: impl IntoIterator<Item = Rule>) -> Gate {
        self.builder().rules(rules).connect().await.unwrap()
    }

    /// The ids in the queue, oldest first.
    pub fn queued(&self) -> Vec<String> {
        self.queue.jobs().iter().map(|job| job.id().to_owned()).collect()
    }

    pub async fn pop(&self) -> Job {
        tokio::time::timeout(Duration::from_secs(60), self.queue.pop()).await.expect("a job reaches the queue")
    }

    /// Performs what reaches the queue, one at a time, until `count` jobs have run. Returns their ids.
    pub async fn run(&self, gate: &Gate, count: usize) -> Vec<String> {
        let mut ran = Vec::new();
        while ran.len() < count {
            let job = self.pop().await;
            let id = job.id().to_owned();
            ran.extend(gate.perform(job, async |_| id).await.ran());
        }
        ran
    }
}

/// A job that has started, and runs until it is told to finish.
pub struct Running {
    pub lease: Lease,
    finish: oneshot::Sender<()>,
    task: JoinHandle<Performed<()>>,
}

/// Performs a job. If it does not start, returns what became of it.
pub async fn start(gate: &Gate, job: Job) -> Result<Running, Performed<()>> {
    let ((started, lease), (finish, finished), gate) = (oneshot::channel(), oneshot::channel(), gate.clone());
    let task = tokio::spawn(async move {
        let work = async |lease| {
            started.send(lease).unwrap();
            let _ = finished.await;
        };
        gate.perform(job, work).await
    });
    match lease.await {
        Ok(lease) => Ok(Running { lease, finish, task }),
        Err(_) => Err(task.await.unwrap()),
    }
}

/// Starts jobs all at once, so that many go in one call.
pub async fn start_together(gate: &Gate, jobs: impl IntoIterator<Item = Job>) -> Vec<Running> {
    let starts = futures_util::future::join_all(jobs.into_iter().map(|job| start(gate, job))).await;
    starts.into_iter().map(Result::unwrap).collect()
}

impl Running {
    pub async fn finish(self) {
        assert_eq!(self.end().await, Performed::Ran(()));
    }

    /// Lets its work return, whatever becomes of it then.
    pub async fn end(self) -> Performed<()> {
        self.finish.send(()).unwrap();
        self.task.await.unwrap()
    }
}

impl std::fmt::Debug for Running {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a running job")
    }
}

/// Enqueues jobs, none of which may fail.
pub async fn enqueue(gate: &Gate, jobs: impl IntoIterator<Item = Job>) -> Vec<jobgate::Enqueued> {
    gate.enqueue_all(jobs).await.into_iter().map(Result::unwrap).collect()
}

/// How many script calls a server has run.
pub fn script_calls(server: &TestRedis) -> u64 {
    let stats: String = redis(server, &["INFO", "commandstats"]);
    let number =
        |line: &str, name: &str| line.split(name).nth(1).unwrap().split(',').next().unwrap().parse::<u64>().unwrap();
    let scripts = stats.lines().filter(|line| line.starts_with("cmdstat_eval"));
    scripts.map(|line| number(line, ":calls=") - number(line, "failed_calls=")).sum()
}
