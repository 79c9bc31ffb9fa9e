//! Enqueues into an outage, in a process whose memory is its own to measure.

use futures_util::FutureExt;
use jobgate::{Error, Job, testing::eventually};

use super::Context;
use crate::{history::Event, workload::Worker};

fn resident() -> Event {
    let id = std::process::id().to_string();
    let listed = std::process::Command::new("ps").args(["-o", "rss=", "-p", &id]).output().expect("ps runs");
    Event::Resident(String::from_utf8_lossy(&listed.stdout).trim().parse().unwrap())
}

pub(super) async fn run(context: &Context) {
    let mut ids = 0..;
    let mut enqueue = || {
        let job = Job::new(ids.next().unwrap().to_string(), Worker::Plain.name(), "default", vec![b' '; 10_000]);
        tokio::task::unconstrained(context.gate.enqueue(job))
    };
    eventually("Redis is away", async || enqueue().await.is_err()).await;
    context.journal.write(resident());
    for _ in 0..40_000 {
        let error = enqueue().now_or_never().expect("an enqueue waits for nothing").unwrap_err();
        assert!(matches!(error.reason(), Error::Unavailable(_)), "{error}");
    }
    context.journal.write(resident());
}
