//! What an apalis handler can ask for, beside its arguments.

use std::{convert::Infallible, fmt, ops::Deref};

use apalis::prelude::{FromRequest, MissingDataError, Task, TaskId};

use super::{layer::EndAttempts, wire};
use crate::Lease;

/// For an apalis handler: the id under which its task was first pushed or enqueued, which is the
/// one that the gate shows. The task's own `TaskId` is new each time the gate pushes it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct OriginalId(TaskId);

impl Deref for OriginalId {
    type Target = TaskId;

    fn deref(&self) -> &TaskId {
        &self.0
    }
}

impl fmt::Display for OriginalId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<Args: Sync> FromRequest<Task<Args>> for OriginalId {
    type Error = MissingDataError;

    async fn from_request(task: &Task<Args>) -> Result<Self, MissingDataError> {
        match wire::origin(task).and_then(|(id, _)| id.parse().ok()) {
            Some(id) => Ok(Self(id)),
            None => TaskId::from_request(task).await.map(Self),
        }
    }
}

/// An apalis handler can take its lease as an argument, even where a layer runs it on another task.
/// Once such a handler has backed off, a retry layer inside the gate's does not call it again.
impl<Args: Sync> FromRequest<Task<Args>> for Lease {
    type Error = Infallible;

    async fn from_request(task: &Task<Args>) -> Result<Self, Infallible> {
        let lease = task.data().get().cloned().unwrap_or_else(Self::current);
        // A retry layer inside the gate's is trying again a task that the gate will run again too.
        if let Some(EndAttempts(end)) = task.data().get().filter(|_| lease.is_backing_off()) {
            end.cancel();
            std::future::pending::<()>().await;
        }
        Ok(lease)
    }
}
