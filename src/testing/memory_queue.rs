//! A job queue in memory.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard},
};

use async_trait::async_trait;
use tokio::sync::Notify;

use crate::{BoxError, Job, Presence, PushError, PushedCopy, Queue};

/// A [`Queue`] in memory, for testing rules without a runner. Its clones share one list, which
/// holds the jobs of every queue name.
#[derive(Clone, Debug, Default)]
pub struct MemoryQueue(Arc<(Mutex<VecDeque<Job>>, Notify)>);

impl MemoryQueue {
    fn lock(&self) -> MutexGuard<'_, VecDeque<Job>> {
        self.0.0.lock().expect("no panic holds this lock")
    }

    /// The jobs in it, oldest first.
    pub fn jobs(&self) -> Vec<Job> {
        self.lock().iter().cloned().collect()
    }

    /// Takes the oldest job, waiting for one if need be. Dropping the future takes none.
    pub async fn pop(&self) -> Job {
        loop {
            let pushed = self.0.1.notified();
            if let Some(job) = self.lock().pop_front() {
                return job;
            }
            pushed.await;
        }
    }
}

#[async_trait]
impl Queue for MemoryQueue {
    fn runner(&self) -> String {
        "memory".into()
    }

    async fn push(&self, jobs: &[Job]) -> Result<(), PushError> {
        self.lock().extend(jobs.iter().cloned());
        self.0.1.notify_waiters();
        Ok(())
    }

    async fn locate(&self, copies: &[PushedCopy]) -> Result<Vec<Presence>, BoxError> {
        let jobs = self.lock();
        let here: std::collections::HashSet<_> = jobs.iter().map(|job| (job.id(), job.stamp())).collect();
        let presence = |copy: &PushedCopy| match here.contains(&(&*copy.id, Some(copy.stamp))) {
            true => Presence::Present,
            false => Presence::Gone,
        };
        Ok(copies.iter().map(presence).collect())
    }

    async fn depth(&self, queue: &str) -> Result<Option<u64>, BoxError> {
        Ok(Some(self.lock().iter().filter(|job| job.queue() == queue).count() as u64))
    }
}
