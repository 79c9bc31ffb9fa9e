//! The runner's queue, called on the gate's thread and under its time-out.

use std::{sync::Arc, time::Duration};

use tokio::{runtime::Handle, time::sleep};

use crate::{
    BoxError, Error, Job, Presence, PushError, PushedCopy, Queue,
    guard::guarded,
    protocol::ids::new_session,
    redis::{transfer_time, with_timeout},
};

const PUT_BACK_PAUSE: Duration = Duration::from_millis(250);

/// How long a consumer holds a job that its queue has refused, before it tries again.
const REFUSED_PAUSE: Duration = Duration::from_secs(1);

/// Returns whether a fetched job is back on its queue. If not, it certainly is not.
pub(crate) async fn put_back(job_queue: Option<&JobQueue>, job: Job) -> bool {
    let pushed = match job_queue {
        Some(job_queue) => job_queue.put_back(job).await.map_err(|error| error.to_string()),
        None => Err("this gate has no queue".into()),
    };
    if let Err(error) = &pushed {
        log!(error, error, "the job queue does not take a job back; holding it");
        sleep(REFUSED_PAUSE).await;
    }
    pushed.is_ok()
}

#[derive(Clone)]
pub(crate) struct JobQueue {
    queue: Arc<dyn Queue>,
    runtime: Handle,
    timeout: Duration,
}

impl JobQueue {
    pub fn new(queue: Arc<dyn Queue>, runtime: Handle, timeout: Duration) -> Self {
        Self { queue, runtime, timeout }
    }

    pub fn runner(&self) -> String {
        self.queue.runner()
    }

    /// A built-in queue may test a connection, make another, and send. Each gets the gate's time-out.
    async fn call<T, E: From<BoxError>>(
        &self,
        allowed: Duration,
        call: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        guarded(allowed, with_timeout(self.timeout / 3, call)).await
    }

    fn time_for(&self, jobs: &[Job]) -> Duration {
        self.timeout + transfer_time(jobs.iter().map(|job| job.payload().len()).sum())
    }

    pub async fn push(&self, jobs: &[Job], at_front: bool) -> Result<(), PushError> {
        let push = async { if at_front { self.queue.push_front(jobs).await } else { self.queue.push(jobs).await } };
        self.call(self.time_for(jobs), push).await
    }

    /// As `push`, from the application's runtime. It goes on if the future is dropped.
    pub async fn push_from_outside(&self, jobs: Vec<Job>) -> Result<(), PushError> {
        let job_queue = self.clone();
        self.runtime.spawn(async move { job_queue.push(&jobs, false).await }).await.map_err(BoxError::from)?
    }

    /// Returns a fetched job to its queue, from the application's runtime. It goes on if the future is dropped.
    ///
    /// An error means that the job is certainly not in the queue. After a try that may have arrived,
    /// nothing else may be done with the job, so the same put-back is repeated until the queue answers.
    async fn put_back(&self, job: Job) -> Result<(), PushError> {
        let (job_queue, attempt, mut in_doubt) = (self.clone(), new_session(), false);
        let tries = async move {
            loop {
                let put_back = async { job_queue.queue.put_back(&job, &attempt).await };
                match job_queue.call(job_queue.time_for(std::slice::from_ref(&job)), put_back).await {
                    Ok(()) => return Ok(()),
                    Err(error @ (PushError::NotPushed(_) | PushError::Undeliverable(..))) if !in_doubt => {
                        return Err(error);
                    }
                    Err(error) if !std::mem::replace(&mut in_doubt, true) => {
                        log!(error, job = job.id(), %error, "a job may not be back on its queue; trying until it is");
                    }
                    Err(_) => {}
                }
                sleep(PUT_BACK_PAUSE).await;
            }
        };
        self.runtime.spawn(tries).await.map_err(BoxError::from)?
    }

    /// Gives a presence for each copy.
    pub async fn locate(&self, copies: &[PushedCopy]) -> Result<Vec<Presence>, Error> {
        let located = self.call::<_, BoxError>(self.timeout, async { self.queue.locate(copies).await }).await;
        let mut presences = located.map_err(|error| Error::Unavailable(format!("the job queue failed: {error}")))?;
        presences.resize(copies.len(), Presence::Unknown);
        Ok(presences)
    }

    pub fn address(&self) -> String {
        self.queue.address()
    }

    pub async fn has_mark(&self, fleet: &str) -> Result<bool, BoxError> {
        self.call(self.timeout, async { self.queue.has_mark(fleet).await }).await
    }

    pub async fn mark(&self, fleet: &str) -> Result<bool, BoxError> {
        self.call(self.timeout, async { self.queue.mark(fleet).await }).await
    }

    pub async fn depth(&self, queue: &str) -> Result<Option<u64>, BoxError> {
        self.call(self.timeout, async { self.queue.depth(queue).await }).await
    }
}
