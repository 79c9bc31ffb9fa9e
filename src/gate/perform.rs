//! The server layer, around a job's work.

use futures_util::future::BoxFuture;
use tracing::Instrument;

use super::parent::RUNNING;
use crate::{
    Claimed, Gate, Job, Performed, Permit,
    runtime::session::{
        Ended,
        lease::{CURRENT, Lease},
    },
};

impl Gate {
    /// Runs `work` if the job may start, and otherwise parks it. Call it around every job that a
    /// consumer takes from the queue. It is [`claim`](Self::claim), `work` and [`finish`](crate::Permit::finish).
    ///
    /// It never fails: while the state Redis is away it holds the job and retries, and after
    /// [`quiet`](Self::quiet) it puts the job back on its queue. The slots come back when `work`
    /// returns or panics, or this future is dropped.
    ///
    /// For every outcome but `Ran`, tell the runner that the job is finished, without an error or a retry. After
    /// `Requeued`, a runner that ignores an id that it has seen must deliver the fetched message again instead.
    ///
    /// The gate does not look at the result, so `work` must [report a failure](Lease::report_failure). If the job
    /// [backs off](Lease::back_off), or fails under an ordered rule, its result is dropped and the outcome is `Parked`.
    ///
    /// Dropping the future before `work` starts is as for `claim`. Dropping it later cancels the
    /// job, which is then set aside unless its rule [recovers](crate::Rule::recover) it. So is one that panics.
    pub async fn perform<F: Future>(&self, job: Job, work: impl FnOnce(Lease) -> F) -> Performed<F::Output> {
        self.perform_and_finish(job, work, Permit::boxed_finish).await
    }

    /// As `perform`, for a runner whose worker goes straight on to fetch. It may return with the
    /// release still on its way, which then shares a call with a claim.
    #[cfg(feature = "sidekiq")]
    pub(crate) async fn perform_then_fetch<F: Future>(
        &self,
        job: Job,
        work: impl FnOnce(Lease) -> F,
    ) -> Performed<F::Output> {
        self.perform_and_finish(job, work, Permit::boxed_finish_before_fetching).await
    }

    async fn perform_and_finish<F: Future>(
        &self,
        job: Job,
        work: impl FnOnce(Lease) -> F,
        finish: fn(Permit) -> BoxFuture<'static, Ended>,
    ) -> Performed<F::Output> {
        if !self.is_gated(job.worker(), job.stamp()) {
            return Performed::Ran(work(Lease(None)).await);
        }
        let span = tracing::debug_span!("perform", worker = job.worker(), job = job.id());
        let gated = async move {
            let permit = match self.claim(job.clone()).await {
                Claimed::Granted(permit) => permit,
                Claimed::Parked => return Performed::Parked,
                Claimed::Dropped => return Performed::Dropped,
                Claimed::Void => return Performed::Void,
                Claimed::SetAside => return Performed::SetAside,
                Claimed::Requeued => return Performed::Requeued,
                Claimed::Duplicate(survivor) => return Performed::Duplicate(survivor),
            };
            let lease = permit.lease();
            let result = CURRENT.scope(lease.clone(), RUNNING.scope(job, async { work(lease.clone()).await })).await;
            if finish(permit).await == Ended::Requeued {
                return Performed::Requeued;
            }
            log!(debug, "released");
            if lease.is_backing_off() { Performed::Parked } else { Performed::Ran(result) }
        };
        gated.instrument(span).await
    }

    /// Whether `perform` has anything to do for such a job. An adapter can spare building it if not.
    pub fn is_gated(&self, worker: &str, stamp: Option<u64>) -> bool {
        stamp.is_some() || self.core.route(worker).is_some()
    }

    /// The job's key, if its rule gives it one.
    #[doc(hidden)] // It is for the Ruby gem.
    pub fn key_of(&self, job: &Job) -> Option<String> {
        crate::rules::asks::compute(self.core.plan.load().workers.get(job.worker())?.key.as_ref()?, job).ok()
    }
}
