//! The runner's queue, called on the gate's thread and under its time-out.

use std::{sync::Arc, time::Duration};

use tokio::runtime::Handle;

use crate::gate::guard::guarded;
use crate::{BoxError, Job, Presence, PushError, PushedCopy, Queue};

#[derive(Clone)]
pub(in crate::gate) struct Outlet {
    queue: Arc<dyn Queue>,
    runtime: Handle,
    timeout: Duration,
}

impl Outlet {
    pub fn new(queue: Arc<dyn Queue>, runtime: Handle, timeout: Duration) -> Self {
        Self { queue, runtime, timeout }
    }

    pub fn runner(&self) -> String {
        self.queue.runner()
    }

    pub async fn push(&self, jobs: &[Job]) -> Result<(), PushError> {
        guarded(self.timeout, async { self.queue.push(jobs).await }).await
    }

    /// As `push`, from the application's runtime. It goes on if the future is dropped.
    pub async fn push_from_outside(&self, jobs: Vec<Job>) -> Result<(), PushError> {
        let outlet = self.clone();
        self.runtime.spawn(async move { outlet.push(&jobs).await }).await.map_err(BoxError::from)?
    }

    pub async fn locate(&self, copies: &[PushedCopy]) -> Result<Vec<Presence>, BoxError> {
        guarded(self.timeout, async { self.queue.locate(copies).await }).await
    }

    pub async fn depth(&self, queue: &str) -> Result<Option<u64>, BoxError> {
        guarded(self.timeout, async { self.queue.depth(queue).await }).await
    }
}
