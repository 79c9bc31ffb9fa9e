//! What a fleet did, as each process wrote it down, and whether that keeps the promises.

pub mod check;
mod facts;
pub mod journal;
mod tests;

use serde::{Deserialize, Serialize};

use crate::workload::{Lane, Quota, Semaphore, Worker};

/// Microseconds on this machine's clock.
pub type Time = u64;

pub fn now() -> Time {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_micros() as u64
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub at: Time,
    /// The process's number; the test itself is 0.
    pub by: u32,
    pub event: Event,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    Accepted,
    /// It is the duplicate of a unique job.
    Merged,
    Dropped,
    Refused,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum NotRun {
    /// Parked or set aside.
    Kept,
    Void,
    Dropped,
    Requeued,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    Up,
    /// Written before the first try at enqueueing. With `bypass`, they go straight to the queue.
    Sending {
        lane: Lane,
        jobs: Vec<u64>,
        bypass: bool,
    },
    Answered(Vec<(u64, Answer)>),
    /// A consumer has these in hand, and has not yet shown them to the gate.
    Took(Vec<u64>),
    /// These left the queue, and no consumer is known to have got them.
    Swallowed(Vec<u64>),
    /// `asked` is a time before the claim. A run's number is its process's own.
    Started {
        job: u64,
        run: u64,
        asked: Time,
    },
    Ended(u64),
    /// The future of `perform` was dropped in this run.
    Cancelled(u64),
    /// The run has ended, and its job is to run again.
    BackedOff(u64),
    /// The run has ended with a failure. Only an ordered job is tried again, as this runner has no retries.
    Failed(u64),
    /// The future of `perform` was dropped before this job had started.
    Aborted(u64),
    /// The gate told this run that it had lost its lease.
    LostLease(u64),
    /// Redis has answered the releases of these runs.
    Released(Vec<u64>),
    NotRun(u64, NotRun),
    /// A put-back that is safe to repeat failed, and may have arrived.
    PutBackFailed(u64),
    /// The process was killed, or left without its releases answered.
    Died(u32),
    /// From `from` to `until`, the limit was certainly no higher.
    Limited {
        semaphore: Semaphore,
        to: u32,
        from: Time,
        until: Time,
    },
    /// From `from` to `until`, this rate was certainly in force.
    Rated {
        worker: Worker,
        quota: Quota,
        from: Time,
        until: Time,
    },
    /// Only from `from` to `until` may an operator's rate have replaced the worker's own.
    RateReplaced {
        worker: Worker,
        from: Time,
        until: Time,
    },
    /// Only from `from` to `until` may the drop flag have been on.
    Dropping {
        worker: Worker,
        from: Time,
        until: Time,
    },
    /// Between `from` and `until`, an operator replayed the worker's jobs that were set aside.
    Replayed {
        worker: Worker,
        from: Time,
        until: Time,
    },
    /// The jobs that a purge's filter chose, and how many it discarded, if it got to say.
    Purged {
        chosen: Vec<u64>,
        count: Option<u64>,
    },
    /// What the gate still had once the fleet had nothing more to do.
    Left {
        running: u64,
        ready: u64,
        parked: u64,
        set_aside: u64,
        audit: Vec<String>,
    },
    /// A resume loop has reached the step at which it is to stop.
    Stalled,
    /// A process's resident memory, in KiB.
    Resident(u64),
}
