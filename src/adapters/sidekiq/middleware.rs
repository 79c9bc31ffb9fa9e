//! The server layer, as rusty-sidekiq middleware.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use sidekiq::{ChainIter, Processor, RedisPool, ServerMiddleware, WorkerRef};

use super::wire;
use crate::{Error, Gate, Job, Lease};

struct Middleware(Gate);

impl Gate {
    /// Adds the server layer to a rusty-sidekiq processor, and goes [`quiet`](Self::quiet) when
    /// that is cancelled. Middleware added later runs inside the gate, and only for jobs that start.
    /// A worker finds its lease with [`Lease::current`](crate::Lease::current).
    ///
    /// Call [`shutdown`](Self::shutdown) once the processor has stopped.
    ///
    /// If the future is dropped, the layer may not have been added.
    pub async fn attach_to_sidekiq(&self, processor: &mut Processor) {
        self.boxed_attach(processor).await;
    }

    #[inline(never)]
    fn boxed_attach<'a>(&self, processor: &'a mut Processor) -> BoxFuture<'a, ()> {
        self.quiet_on(processor.get_cancellation_token());
        Box::pin(processor.using(Middleware(self.clone())))
    }
}

/// For jobs built with rusty-sidekiq's `create_job`. Its `unique_for` is not applied.
impl TryFrom<&sidekiq::Job> for Job {
    type Error = Error;

    fn try_from(job: &sidekiq::Job) -> Result<Self, Error> {
        let json = serde_json::to_vec(job).map_err(|error| Error::InvalidJob(error.to_string()))?;
        wire::parse(json.into())
    }
}

/// So that `?` works on the gate's errors in a worker's `perform`.
impl From<Error> for sidekiq::Error {
    fn from(error: Error) -> Self {
        Self::Any(error.into())
    }
}

#[async_trait]
impl ServerMiddleware for Middleware {
    async fn call(
        &self,
        chain: ChainIter,
        job: &sidekiq::Job,
        worker: Arc<WorkerRef>,
        redis: RedisPool,
    ) -> sidekiq::Result<()> {
        let stamp = job.enqueued_at.and_then(wire::stamp_in);
        if !wire::is_active_job(&job.class) && !self.0.is_gated(&job.class, stamp) {
            return chain.next(job, worker, redis).await;
        }
        let json = Bytes::from(serde_json::to_vec(job)?);
        // The runner also takes arguments that are no array, which the gate must not lose.
        let gated = wire::parse_unchecked(json.clone())
            .unwrap_or_else(|_| Job::new(&job.jid, &job.class, &job.queue, json).with_args_at(0..0).with_stamp(stamp));
        let work =
            async |lease: Lease| chain.next(job, worker, redis).await.inspect_err(|error| lease.report_error(error));
        // To the runner, a job that does not run now has succeeded: an error would use up a retry.
        self.0.perform_then_fetch(gated, work).await.ran().unwrap_or(Ok(()))
    }
}
