//! The gate's way into a runner's queue.

use async_trait::async_trait;

use crate::{BoxError, Job};

/// A runner's job queue, as far as the gate needs it.
///
/// The methods run on the gate's own thread, under its time-out, and must not block.
#[async_trait]
pub trait Queue: Send + Sync + 'static {
    /// Names the runner and, if it has one, its namespace, such as `sidekiq:myapp`. A process
    /// resumes a group's jobs only if its queue has the name of the one that last admitted any.
    fn runner(&self) -> String;

    /// Puts the jobs on their queues, in order. Where a job has a [stamp](Job::stamp), the server
    /// side must be able to read it back from what the runner delivers.
    ///
    /// Do not retry: a push that may have arrived must not be made twice. The gate sends the job
    /// again under a new stamp.
    async fn push(&self, jobs: &[Job]) -> Result<(), PushError>;

    /// As [`push`](Self::push), but ahead of the jobs that are waiting there. The gate uses it, within
    /// a bound, for a parked job that takes over a slot, which would otherwise stay idle for the length
    /// of the queue. [`locate`](Self::locate) must stay right. The default is `push`.
    async fn push_front(&self, jobs: &[Job]) -> Result<(), PushError> {
        self.push(jobs).await
    }

    /// Says, for each copy in turn, whether it is still in its queue. With the default, `Unknown`,
    /// a job that the runner loses before it is claimed holds its slots for a day.
    async fn locate(&self, copies: &[PushedCopy]) -> Result<Vec<Presence>, BoxError> {
        Ok(vec![Presence::Unknown; copies.len()])
    }

    /// How many jobs wait in a queue, for [`Rule::max_queue_depth`](crate::Rule::max_queue_depth).
    /// With the default, `None`, no backlog is held back.
    async fn depth(&self, queue: &str) -> Result<Option<u64>, BoxError> {
        let _ = queue;
        Ok(None)
    }
}

/// Why [`Queue::push`] failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PushError {
    /// The job at this index can never be pushed, and none of the others has been. The gate sets
    /// it aside and pushes the rest. The text must not quote the job's arguments.
    #[error("{1}")]
    Undeliverable(usize, String),
    /// The push failed, or may have.
    #[error(transparent)]
    Failed(#[from] BoxError),
}

/// A copy of a job that the gate has pushed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PushedCopy {
    /// The job's id.
    pub id: String,
    /// The queue that it was pushed to.
    pub queue: String,
    /// The copy's [stamp](Job::stamp).
    pub stamp: u64,
    /// A Unix time in milliseconds by which it had been pushed.
    pub pushed_by: u64,
}

impl PushedCopy {
    /// The copy that a pushed job is, for testing [`Queue::locate`]. `None` if it has no stamp.
    pub fn of(job: &Job) -> Option<Self> {
        let stamp = job.stamp()?;
        Some(Self { id: job.id().into(), queue: job.queue().into(), stamp, pushed_by: stamp })
    }
}

/// Whether a copy is in its queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Presence {
    /// It is, or may be, still to be delivered.
    Present,
    /// It has been taken from the queue, or never got there.
    Gone,
    /// The queue cannot tell.
    Unknown,
}
