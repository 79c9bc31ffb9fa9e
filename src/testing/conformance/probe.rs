//! The conformance suite's handler, and its record of what ran.

use std::{collections::HashSet, time::Duration};

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{BoxError, Lease};

#[derive(Clone, Debug)]
pub(super) struct Start {
    pub number: u32,
    pub id: String,
    pub failures: usize,
}

/// What all of a check's consumers share.
#[derive(Debug, Default)]
pub(super) struct Record {
    pub starts: Vec<Start>,
    pub running: usize,
    /// The most that were running when one started.
    pub peak: usize,
    /// A job runs until its number is here, or all may finish.
    pub may_finish: HashSet<u32>,
    pub all_may_finish: bool,
    /// So many of the next jobs to finish fail.
    pub to_fail: usize,
    /// The next job to finish backs off first.
    pub backs_off: bool,
}

/// One consumer's link to the conformance suite. See [`Runner::consume`](super::runner::Runner::consume).
#[derive(Clone, Debug)]
pub struct Probe {
    pub(super) record: watch::Sender<Record>,
    pub(super) stop: CancellationToken,
}

impl Probe {
    /// The worker of every job in the suite.
    pub const WORKER: &str = "Probe";

    /// The whole of a job's work; give its result to the runner. `id` is the id that the job was
    /// enqueued with, and `failures` is how many attempts the runner has counted before this one.
    ///
    /// If the future is dropped, the suite takes the job to be running still.
    pub async fn run(&self, number: u32, id: &str, failures: usize) -> Result<(), BoxError> {
        self.record.send_modify(|record| {
            record.starts.push(Start { number, id: id.into(), failures });
            record.running += 1;
            record.peak = record.peak.max(record.running);
        });
        let may_finish = |record: &Record| record.all_may_finish || record.may_finish.contains(&number);
        drop(self.record.subscribe().wait_for(may_finish).await);
        let mut fails = false;
        self.record.send_modify(|record| {
            record.running -= 1;
            if std::mem::take(&mut record.backs_off) {
                Lease::current().back_off(Duration::ZERO).expect("the handler runs inside `Gate::perform`");
            }
            fails = record.to_fail > 0;
            record.to_fail -= usize::from(fails);
        });
        if fails { Err("the conformance suite fails this attempt".into()) } else { Ok(()) }
    }

    /// Completes when this consumer is to stop. Dropping the future has no effect.
    pub fn stopping(&self) -> impl Future<Output = ()> + Send + use<> {
        self.stop.clone().cancelled_owned()
    }
}
