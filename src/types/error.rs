//! What can go wrong. No message contains a password or a job's arguments.

use std::time::Duration;

use crate::{
    Job,
    text::{Plain, Quoted},
};

/// Any error, as the functions and traits that an application supplies return it.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why a call on the gate failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A URL, rule, name or value is not allowed. Nothing was changed.
    #[error("invalid {setting}: {problem}")]
    #[non_exhaustive]
    Setting {
        /// The setting's name.
        setting: String,
        /// What is wrong, and what is allowed.
        problem: String,
    },
    /// A payload, key or name is past its stated limit.
    #[error("the {what} is {bytes} bytes long, and the limit is {limit}")]
    #[non_exhaustive]
    TooLarge {
        /// What is too large.
        what: &'static str,
        /// Its length.
        bytes: usize,
        /// The most allowed.
        limit: usize,
    },
    /// No worker or group has this name.
    #[error("no worker or group is named {}{}", Quoted(.name), suggest(.similar))]
    #[non_exhaustive]
    UnknownName {
        /// The name asked for.
        name: String,
        /// Known names that are close to it.
        similar: Vec<String>,
    },
    /// The controls are no longer those that [`Scope::if_unchanged`](crate::Scope::if_unchanged) was told of.
    #[error("its controls have changed since they were read, so nothing was done")]
    ControlsChanged,
    /// A job, or an argument of it, is not of the form asked for.
    #[error("invalid job: {0}")]
    InvalidJob(String),
    /// The rule's key function failed.
    #[error("the key function failed: {0}")]
    KeyFailed(String),
    /// The lane or the group has as many parked jobs as its rule allows.
    #[error("the backlog is at its cap")]
    BacklogFull,
    /// The state Redis is at `maxmemory`, and takes no new job.
    #[error("the state Redis is at maxmemory and takes no new job")]
    OutOfMemory,
    /// Redis could not be reached, or refused. The call had no effect.
    #[error("{0}")]
    Unavailable(String),
    /// The state Redis stopped answering after the call was sent, so it may have had its effect.
    /// It is safe to repeat on the same [`Gate`](crate::Gate): a job is known again by its id.
    #[error("the outcome is unknown, and it is safe to repeat: {0}")]
    OutcomeUnknown(String),
    /// The job queue did not confirm a push. From `enqueue`, the job needed no gating and is handed
    /// back; as with the runner's own client, a push that timed out may still have arrived. From
    /// `shutdown`, the gate has the job, and a resume loop will push it again.
    #[error("the job queue did not confirm a push: {0}")]
    QueueFailed(String),
    /// A later release of jobgate has written to this Redis.
    #[error("Redis holds jobgate storage format {0}, and this release writes format 3: upgrade jobgate")]
    NewerFormat(u32),
    /// This Redis has yet to be converted from the storage format of an earlier release of jobgate.
    #[error(
        "Redis holds jobgate storage format {0}. A process with rules converts it once those of the earlier release \
         have stopped, and `jobgate upgrade` does so at once"
    )]
    OlderFormat(u32),
    /// There was no room for a [permit](crate::Gate::permit), within the time that it could wait.
    #[error("there is no room for a permit{}", .retry_after.map(try_again).unwrap_or_default())]
    #[non_exhaustive]
    NoPermit {
        /// When to try again, if only a rate or a pause with an end is in the way.
        retry_after: Option<Duration>,
    },
}

fn try_again(after: Duration) -> String {
    format!("; try again in {}", humantime::format_duration(after))
}

fn suggest(similar: &[String]) -> String {
    match similar {
        [] => String::new(),
        names => format!("; did you mean {}?", Plain(&names.join(" or "))),
    }
}

impl Error {
    /// An [`Error::Setting`], for an adapter or a tool that checks settings of its own.
    pub fn setting(setting: impl Into<String>, problem: impl Into<String>) -> Self {
        Self::Setting { setting: setting.into(), problem: problem.into() }
    }
}

/// A job that was not enqueued, or not for certain, handed back with the reason.
#[derive(Debug, thiserror::Error)]
#[error("job {} of {}: {reason}", Quoted(.job.id()), Quoted(.job.worker()))]
pub struct EnqueueError {
    job: Job,
    reason: Error,
}

impl EnqueueError {
    pub(crate) fn new(job: Job, reason: Error) -> Self {
        Self { job, reason }
    }

    /// Why it failed.
    pub fn reason(&self) -> &Error {
        &self.reason
    }

    /// The job, as it was given.
    pub fn job(&self) -> &Job {
        &self.job
    }

    /// Takes the job back.
    pub fn into_job(self) -> Job {
        self.job
    }
}
