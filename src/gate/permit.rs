//! Leave to run a job, as a value.

use std::{fmt, future::ready};

use futures_util::future::BoxFuture;

use crate::{
    Gate, Job, Survivor,
    runtime::session::{Ended, Holding, job_queue::put_back, lease::Lease},
};

/// What [`Gate::claim`] did with a job. For every outcome but `Granted`, tell the runner that the
/// job is finished: it must not be retried.
#[derive(Debug)]
#[non_exhaustive]
#[must_use = "dropping a permit cancels its job"]
pub enum Claimed {
    /// It may run now.
    Granted(Permit),
    /// It waits in its lane, and will come through the queue again.
    Parked,
    /// It was discarded, by a drop flag or by its rule's overflow policy.
    Dropped,
    /// This copy is void: another copy of the job has run, or will.
    Void,
    /// Its key, priority, cost, slots or name could not be computed, and it is kept for an operator.
    SetAside,
    /// The state Redis could not take it, so it is back on its queue.
    Requeued,
    /// Another job of the same [name](crate::Rule::unique) stands for it.
    Duplicate(Survivor),
}

/// Leave to run one job, or one piece of work from [`Gate::permit`]. It holds the job's slots, and the
/// gate renews its lease, until it is [finished](Self::finish), [abandoned](Self::abandon) or dropped.
///
/// Dropping it frees the slots too, and counts as cancelling the job, which is set aside unless its rule
/// [recovers](crate::Rule::recover) it. A panic that drops it has the same effect, and counts as a failure.
#[must_use = "dropping a permit cancels its job"]
pub struct Permit(pub(super) Slots);

pub(super) enum Slots {
    Held(Holding),
    /// The job is not gated, or runs unlimited through an outage.
    None(Gate, Job),
}

impl Permit {
    /// The job's lease, which says if its slots are lost.
    pub fn lease(&self) -> Lease {
        match &self.0 {
            Slots::Held(holding) => holding.lease(),
            Slots::None(..) => Lease(None),
        }
    }

    /// Says that the job has ended, and frees its slots. If it has failed, [report that](Lease::report_failure) first.
    ///
    /// It waits until the state Redis has heard, or has failed once. The gate keeps telling it
    /// after that, and also if this future is dropped once it has been polled.
    ///
    /// A job that has [backed off](Lease::back_off) is held through an outage, as in [`Gate::claim`],
    /// and after [`Gate::quiet`] is put back on its queue.
    pub async fn finish(self) {
        self.boxed_finish().await;
    }

    #[inline(never)]
    pub(super) fn boxed_finish(self) -> BoxFuture<'static, Ended> {
        match self.0 {
            Slots::Held(holding) => Box::pin(holding.finish()),
            Slots::None(..) => Box::pin(ready(Ended::InTheGate)),
        }
    }

    /// As [`finish`](Self::finish), for a runner whose worker goes straight on to fetch its next job.
    ///
    /// It usually returns with the release still on its way, which then shares a call with a claim. If
    /// the slots go to a parked job, it waits a moment for that job to reach the queue. Call
    /// [`Gate::shutdown`] before the process exits. Dropping the future is as for `finish`.
    #[doc(hidden)] // It is for the Ruby gem.
    pub async fn finish_before_fetching(self) {
        self.boxed_finish_before_fetching().await;
    }

    #[inline(never)]
    pub(super) fn boxed_finish_before_fetching(self) -> BoxFuture<'static, Ended> {
        match self.0 {
            Slots::Held(holding) => Box::pin(holding.finish_before_fetching()),
            Slots::None(..) => Box::pin(ready(Ended::InTheGate)),
        }
    }

    /// Says that the job was not started, and gives it to the gate: it returns to the front of its
    /// lane, or to its queue if it needed no slots. Tell the runner that the job is finished.
    ///
    /// It waits until the job is there, and goes on if its future is dropped. In an outage it holds the
    /// job as [`Gate::claim`] does, and after [`Gate::quiet`] puts it back on its queue.
    pub async fn abandon(self) {
        self.boxed_abandon().await;
    }

    #[inline(never)]
    fn boxed_abandon(self) -> BoxFuture<'static, ()> {
        match self.0 {
            Slots::Held(holding) => Box::pin(holding.abandon()),
            Slots::None(gate, job) => {
                let runtime = gate.core.runtime.clone();
                let job = job.with_stamp(None);
                let returning =
                    runtime.spawn(async move { while !put_back(gate.core.job_queue.as_ref(), job.clone()).await {} });
                Box::pin(async { drop(returning.await) })
            }
        }
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permit").field("lease", &self.lease()).finish_non_exhaustive()
    }
}
