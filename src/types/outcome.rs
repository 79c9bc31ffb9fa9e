//! What became of a job. Being parked or dropped is an outcome, not an error.

/// What the client layer did with a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Enqueued {
    /// It is in the job queue, or on its way there, and holds whatever slots it needs.
    Ready,
    /// It waits in its lane.
    Parked,
    /// It was discarded, by a drop flag or by its rule's overflow policy.
    Dropped,
    /// It is scheduled for later, and went to the runner untouched.
    Scheduled,
}

/// What the server layer did with a job. For every outcome but `Ran`, tell the runner that the
/// job is finished: it must not be retried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use = "the job's own result is inside"]
pub enum Performed<T> {
    /// It ran, with this result.
    Ran(T),
    /// It waits in its lane, and will come through the queue again.
    Parked,
    /// It was discarded, by a drop flag or by its rule's overflow policy.
    Dropped,
    /// This copy is void: another copy of the job has run, or will.
    Void,
    /// Its key function failed, and it is kept for an operator.
    SetAside,
    /// The state Redis could not take it, so it is back on its queue.
    Requeued,
}

impl<T> Performed<T> {
    /// The job's result, if it ran.
    pub fn ran(self) -> Option<T> {
        match self {
            Self::Ran(result) => Some(result),
            _ => None,
        }
    }
}
