//! One check's state Redis, runner, producer and consumers.

use std::{ops::Range, sync::Arc, time::Duration};

use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    probe::{Probe, Record},
    runner::Runner,
};
use crate::{
    Gate, Rule, Scope,
    testing::{TestRedis, eventually},
};

pub(super) struct Fleet<R> {
    check: &'static str,
    rule: Box<dyn Fn() -> Rule + Send + Sync>,
    pub state: TestRedis,
    pub runner: Arc<R>,
    /// The producer's and the operator's gate.
    pub gate: Gate,
    pub record: watch::Sender<Record>,
}

/// A consumer with its resume loop, which end when this is dropped.
#[must_use]
pub(super) struct Consumer {
    pub gate: Gate,
    pub stop: CancellationToken,
    task: AbortOnDropHandle<()>,
}

/// The time-out is long enough that a busy machine is not taken for an outage.
async fn connect(state: &TestRedis, runner: &impl Runner, rule: Rule) -> Gate {
    let builder = Gate::builder(state.url()).queue(runner.queue()).rule(rule).timeout(Duration::from_secs(5));
    builder.connect().await.expect("the gate connects")
}

impl<R: Runner> Fleet<R> {
    pub async fn start(check: &'static str, rule: impl Fn(Rule) -> Rule + Send + Sync + 'static) -> Self {
        let rule = Box::new(move || rule(Rule::worker(Probe::WORKER)));
        // It keeps its data through a kill.
        let state = TestRedis::start_with(&["--appendonly", "yes", "--appendfsync", "no"]);
        let runner = Arc::new(R::start().await);
        let gate = connect(&state, &*runner, rule()).await;
        Self { check, rule, state, runner, gate, record: watch::Sender::default() }
    }

    pub fn worker(&self) -> Scope {
        self.gate.scope(Probe::WORKER)
    }

    pub async fn another_gate(&self) -> Gate {
        connect(&self.state, &*self.runner, (self.rule)()).await
    }

    pub async fn consumer(&self, concurrency: usize) -> Consumer {
        self.consumer_on(self.another_gate().await, concurrency)
    }

    pub fn consumer_on(&self, gate: Gate, concurrency: usize) -> Consumer {
        let (runner, stop, own) = (self.runner.clone(), CancellationToken::new(), gate.clone());
        let probe = Probe { record: self.record.clone(), stop: stop.clone() };
        let task = tokio::spawn(async move {
            tokio::join!(own.resume_loop().run(probe.stopping()), runner.consume(own, concurrency, probe));
        });
        Consumer { gate, stop, task: AbortOnDropHandle::new(task) }
    }

    /// Waits for a consumer that has been told to stop.
    pub async fn stopped(&self, consumer: Consumer) -> Gate {
        self.until("the consumer has stopped", async || consumer.task.is_finished()).await;
        consumer.task.await.expect("the consumer does not panic");
        consumer.gate
    }

    /// Returns the jobs' ids.
    pub async fn enqueue(&self, numbers: Range<u32>) -> Vec<String> {
        let jobs = Vec::from_iter(numbers.map(|number| self.runner.job(number)));
        let ids = jobs.iter().map(|job| job.id().to_owned()).collect();
        for result in self.gate.enqueue_all(jobs).await {
            result.expect("the gate takes the job");
        }
        ids
    }

    pub async fn enqueue_directly(&self, numbers: Range<u32>) {
        for number in numbers {
            self.runner.enqueue_directly(number).await;
        }
    }

    pub async fn until(&self, what: &str, condition: impl AsyncFnMut() -> bool) {
        eventually(&format!("{what} (check: {})", self.check), condition).await;
    }

    pub async fn counts(&self) -> Option<(usize, u64, u64)> {
        let status = self.gate.status().await.ok().filter(|status| status.unreachable.is_empty())?;
        let running = self.record.borrow().running;
        (status.running == running as u64).then_some((running, status.ready, status.parked))
    }

    /// Waits until the gate and the handlers agree on these numbers.
    pub async fn reaches(&self, running: usize, ready: u64, parked: u64) {
        let what = format!("{running} jobs are running, {ready} ready and {parked} parked");
        self.until(&what, async || self.counts().await == Some((running, ready, parked))).await;
    }

    pub fn started(&self) -> Vec<u32> {
        self.record.borrow().starts.iter().map(|start| start.number).collect()
    }

    pub fn peak(&self) -> usize {
        self.record.borrow().peak
    }

    pub fn let_finish(&self, numbers: &[u32]) {
        self.record.send_modify(|record| record.may_finish.extend(numbers));
    }

    /// Lets every job finish, and waits until there have been so many starts and the gate is idle.
    pub async fn drain(&self, starts: usize) {
        self.record.send_modify(|record| record.all_may_finish = true);
        self.until(&format!("{starts} jobs have started"), async || self.started().len() >= starts).await;
        self.reaches(0, 0, 0).await;
        let set_aside = self.gate.status().await.expect("the gate answers").set_aside;
        let faults = self.gate.audit().await.expect("the gate answers").faults;
        assert_eq!((set_aside, faults), (0, Vec::new()), "jobs set aside, and faults (check: {})", self.check);
    }

    /// As `drain`, where each number below `jobs` must run once, as its first attempt.
    pub async fn runs_each_once(&self, jobs: u32) {
        self.drain(jobs as usize).await;
        let mut ran = Vec::from_iter(self.record.borrow().starts.iter().map(|start| (start.number, start.failures)));
        ran.sort_unstable();
        let wanted = Vec::from_iter((0..jobs).map(|number| (number, 0)));
        assert_eq!(ran, wanted, "each job runs once, with no attempt used before (check: {})", self.check);
    }
}
