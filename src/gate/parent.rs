//! A job that a running job of the same worker enqueues has that job for its parent, and is not its duplicate.

use crate::Job;

tokio::task_local! {
    /// The job that this task is running.
    pub(super) static RUNNING: Job;
}

/// The job, with its parent if this task is running one.
pub(super) fn with_parent(job: Job) -> Job {
    match RUNNING.try_with(|running| (running.worker() == job.worker()).then(|| running.id().into())) {
        Ok(parent @ Some(_)) => job.with_parent(parent),
        _ => job,
    }
}
