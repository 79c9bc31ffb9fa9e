//! A job queue in memory.

use std::{
    collections::{HashSet, VecDeque},
    sync::{Arc, Mutex, MutexGuard},
};

use async_trait::async_trait;
use tokio::sync::Notify;

use crate::{BoxError, Job, Presence, PushError, PushedCopy, Queue};

/// A [`Queue`] in memory, for testing rules without a runner. Its clones share one list, which
/// holds the jobs of every queue name.
#[derive(Clone, Debug, Default)]
pub struct MemoryQueue(Arc<(Mutex<List>, Notify)>);

#[derive(Debug, Default)]
struct List {
    jobs: VecDeque<Job>,
    /// How many of the first jobs were pushed to the front.
    at_front: usize,
    put_backs: HashSet<String>,
}

impl MemoryQueue {
    fn lock(&self) -> MutexGuard<'_, List> {
        self.0.0.lock().expect("no panic holds this lock")
    }

    fn add(&self, change: impl FnOnce(&mut List)) -> Result<(), PushError> {
        change(&mut self.lock());
        self.0.1.notify_waiters();
        Ok(())
    }

    /// The jobs in it, in the order in which they will be taken.
    pub fn jobs(&self) -> Vec<Job> {
        self.lock().jobs.iter().cloned().collect()
    }

    /// Takes the first job, waiting for one if need be. Dropping the future takes none.
    pub async fn pop(&self) -> Job {
        loop {
            let pushed = self.0.1.notified();
            if let Some(job) = self.take() {
                return job;
            }
            pushed.await;
        }
    }

    fn take(&self) -> Option<Job> {
        let mut list = self.lock();
        list.at_front = list.at_front.saturating_sub(1);
        list.jobs.pop_front()
    }
}

#[async_trait]
impl Queue for MemoryQueue {
    fn runner(&self) -> String {
        "memory".into()
    }

    async fn push(&self, jobs: &[Job]) -> Result<(), PushError> {
        self.add(|list| list.jobs.extend(jobs.iter().cloned()))
    }

    async fn push_front(&self, jobs: &[Job]) -> Result<(), PushError> {
        self.add(|list| {
            for job in jobs {
                list.jobs.insert(list.at_front, job.clone());
                list.at_front += 1;
            }
        })
    }

    async fn put_back(&self, job: &Job, attempt: &str) -> Result<(), PushError> {
        self.add(|list| {
            if list.put_backs.insert(attempt.into()) {
                list.jobs.push_back(job.clone());
            }
        })
    }

    async fn locate(&self, copies: &[PushedCopy]) -> Result<Vec<Presence>, BoxError> {
        let list = self.lock();
        let here: HashSet<_> = list.jobs.iter().map(|job| (job.id(), job.stamp())).collect();
        let presence = |copy: &PushedCopy| match here.contains(&(&*copy.id, Some(copy.stamp))) {
            true => Presence::Present,
            false => Presence::Gone,
        };
        Ok(copies.iter().map(presence).collect())
    }

    async fn depth(&self, queue: &str) -> Result<Option<u64>, BoxError> {
        Ok(Some(self.lock().jobs.iter().filter(|job| job.queue() == queue).count() as u64))
    }
}
