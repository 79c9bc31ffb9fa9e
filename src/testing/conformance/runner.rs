//! What the conformance suite needs of a runner.

use async_trait::async_trait;

use super::probe::Probe;
use crate::{Gate, Job, Queue};

/// A runner with its adapter, as [`check_conformance`](super::check_conformance) drives it.
///
/// Every job is of the worker [`Probe::WORKER`], has one number for its arguments, and is retried
/// when it fails. The methods panic where they cannot do their part.
#[async_trait]
pub trait Runner: Send + Sync + 'static {
    /// The adapter's queue.
    type Queue: Queue;

    /// Sets up an empty queue, apart from every other: on a [`TestRedis`](crate::testing::TestRedis)
    /// of its own, say. Each check starts one. The suite does not drop the future.
    async fn start() -> Self;

    /// The queue for one more gate, as another process would open it.
    fn queue(&self) -> Self::Queue;

    /// A new job for [`Gate::enqueue`], whose [`args`](Job::args) are `number`.
    fn job(&self, number: u32) -> Job;

    /// Enqueues such a job with the runner's own client, which knows no gate. The suite does not
    /// drop the future.
    async fn enqueue_directly(&self, number: u32);

    /// Runs a consumer with `gate`'s server layer, which takes `concurrency` jobs at once and no
    /// more, and whose handler is [`Probe::run`].
    ///
    /// On [`Probe::stopping`] it must stop as it would in production: take no more jobs, make the
    /// gate [quiet](Gate::quiet), let running jobs finish, and return. When a check is over the
    /// future is dropped, which should end the consumer.
    async fn consume(&self, gate: Gate, concurrency: usize, probe: Probe);

    /// Makes failed jobs due now, for a runner whose first retry takes more than a few seconds.
    /// It is called repeatedly while a check waits for a retry. The suite does not drop the future.
    async fn hasten_retries(&self) {}
}
