//! The gate's way into a runner's queue.

use async_trait::async_trait;

use crate::{BoxError, Job};

/// A runner's job queue, as far as the gate needs it.
///
/// The methods run on the gate's own thread, under its time-out, and must not block. A `Queue` that
/// wraps another should pass on all of them, the provided ones too.
#[async_trait]
pub trait Queue: Send + Sync + 'static {
    /// Names the runner and, if it has one, its namespace, such as `sidekiq:myapp`. A process
    /// resumes a group's jobs only if its queue has the name of the one that last admitted any.
    fn runner(&self) -> String;

    /// Puts the jobs on their queues, in order. Where a job has a [stamp](Job::stamp), the server
    /// side must be able to read it back from what the runner delivers, and the job is due now,
    /// whatever time its payload has.
    ///
    /// Do not retry: a push that may have arrived must not be made twice. The gate sends the job
    /// again under a new stamp. If the runner ignores an id that it has seen, make each copy's id from
    /// the job's id and its stamp.
    async fn push(&self, jobs: &[Job]) -> Result<(), PushError>;

    /// As [`push`](Self::push), but ahead of the jobs that are waiting there. The gate uses it, within
    /// a bound, for a parked job that takes over a slot, which would otherwise stay idle for the length
    /// of the queue. The jobs keep their order, and an adapter may send the last of them, or all, to
    /// the back. [`locate`](Self::locate) must stay right. The default is `push`.
    async fn push_front(&self, jobs: &[Job]) -> Result<(), PushError> {
        self.push(jobs).await
    }

    /// Returns a job that a consumer has fetched to the back of its queue, under the stamp that it has.
    ///
    /// After a failure the gate calls this again with the same `attempt`, a name that no other
    /// put-back has. Queue the job at most once for each name, even if it has been fetched between two
    /// tries, or the first try arrives after the second. The default is [`push`](Self::push), with
    /// which a job can run twice if a reply is lost.
    async fn put_back(&self, job: &Job, attempt: &str) -> Result<(), PushError> {
        let _ = attempt;
        self.push(std::slice::from_ref(job)).await
    }

    /// Says, for each copy in turn, whether it is still in its queue. With the default, `Unknown`,
    /// a job that no consumer claims is pushed again after a lease, then at doubling intervals, and is
    /// set aside after a day.
    ///
    /// Never answer `Gone` for a copy that may yet arrive. This is called about once a second, so it
    /// should not download jobs.
    async fn locate(&self, copies: &[PushedCopy]) -> Result<Vec<Presence>, BoxError> {
        Ok(vec![Presence::Unknown; copies.len()])
    }

    /// How many jobs wait in a queue, for [`Rule::max_queue_depth`](crate::Rule::max_queue_depth).
    /// With the default, `None`, no backlog is held back.
    async fn depth(&self, queue: &str) -> Result<Option<u64>, BoxError> {
        let _ = queue;
        Ok(None)
    }

    /// Stores the name of the fleet beside its jobs, and returns whether it did. By that mark the gate
    /// refuses another application's queue. The default stores nothing, and then no queue is refused.
    async fn mark(&self, fleet: &str) -> Result<bool, BoxError> {
        let _ = fleet;
        Ok(false)
    }

    /// Whether the queue has this [`mark`](Self::mark). The default cannot tell, and says that it has.
    async fn has_mark(&self, fleet: &str) -> Result<bool, BoxError> {
        let _ = fleet;
        Ok(true)
    }

    /// Where the queue is, such as a host and a port, and never a password. By this the gate knows
    /// a queue that has restarted without its mark. The default is the same for every queue.
    fn address(&self) -> String {
        "unknown".into()
    }
}

/// Why [`Queue::push`], [`Queue::push_front`] or [`Queue::put_back`] failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PushError {
    /// The job at this index can never be pushed, and none of the others has been. The gate sets
    /// it aside and pushes the rest. The text must not quote the job's arguments.
    #[error("{1}")]
    Undeliverable(usize, String),
    /// This call has queued no job, and never will: the queue could not be reached, or refused.
    #[error(transparent)]
    NotPushed(BoxError),
    /// The push failed, but any of its jobs may have been queued, or may yet be.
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
