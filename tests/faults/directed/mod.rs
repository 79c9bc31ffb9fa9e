//! One test for each fault.

mod failover;
mod full;
mod hand_over;
mod holders;
mod outage;
mod production;
mod queue_mark;
mod recovery;
mod replicas;
mod restart;
mod shards;
mod shutdown;
mod slow_grant;
mod slow_link;
mod spread;

use std::time::Duration;

use jobgate::{Enqueued, Error, Gate, GateBuilder, Job, Rule, testing::eventually};

use crate::{
    rig::{proxy::Proxy, server::DURABLE},
    support::Bench,
};

const LEASE: Duration = Duration::from_millis(600);

/// A bench whose state Redis survives a restart, and has a proxy in front.
struct Proxied {
    bench: Bench,
    proxy: Proxy,
}

impl Proxied {
    fn new() -> Self {
        let bench = Bench::with(&DURABLE);
        Self { proxy: Proxy::to(bench.redis.port()), bench }
    }

    /// Its callers give up at the first failure.
    fn builder(&self) -> GateBuilder {
        Gate::builder(self.proxy.url()).queue(self.bench.queue.clone()).patience(Duration::ZERO)
    }

    async fn gate(&self, rule: Rule) -> Gate {
        self.builder().rule(rule).connect().await.unwrap()
    }
}

/// Sets `wait_for_replicas`, or leaves it at its default.
fn waiting_for(replicas: Option<u32>, builder: GateBuilder) -> GateBuilder {
    replicas.into_iter().fold(builder, GateBuilder::wait_for_replicas)
}

/// What the `jobgate` program prints for a command that must succeed.
#[cfg(feature = "cli")]
fn jobgate(state: &jobgate::testing::TestRedis, words: &[&str]) -> String {
    let mut program = std::process::Command::new(env!("CARGO_BIN_EXE_jobgate"));
    let output = program.env("JOBGATE_URL", state.url()).env("REDIS_URL", "").args(words).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// Repeats an enqueue until Redis is back.
async fn enqueue_in_the_end(gate: &Gate, job: Job) -> Enqueued {
    let mut outcome = None;
    eventually("an enqueue succeeds", async || {
        match gate.enqueue(job.clone()).await {
            Ok(enqueued) => outcome = Some(enqueued),
            Err(error) => {
                assert!(matches!(error.reason(), Error::Unavailable(_) | Error::OutcomeUnknown(_)), "{error}")
            }
        }
        outcome.is_some()
    })
    .await;
    outcome.unwrap()
}

/// Fails a test that would otherwise hang.
async fn in_the_end<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), future)
        .await
        .unwrap_or_else(|_| panic!("gave up waiting until {what}"))
}
