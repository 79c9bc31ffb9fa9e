//! A job's slots, from its grant to its end.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, timeout};

use super::{Session, job_queue::put_back, lease::Lease};
use crate::{
    protocol::{
        call::{
            op::{Claim, Ending, Op, Release},
            outcome::Grant,
        },
        ids::LimitId,
    },
    telemetry,
};

/// The longest that a worker waits for the job that takes over its slot to reach the queue.
const HAND_ON: Duration = Duration::from_millis(20);

/// However the job ends, dropping this gives its slots back.
pub(crate) struct Holding {
    session: Arc<Session>,
    /// `None` for a permit.
    claim: Option<Arc<Claim>>,
    /// What is sent if this is dropped now. `None` once it has been sent.
    release: Option<Release>,
    lease: Lease,
    /// Whether a release that is lost would make the job run again.
    runs_again_if_lost: bool,
    is_ordered: bool,
}

/// Where a job's end has gone.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Ended {
    InTheGate,
    /// It was to return to its lane, and is back on its queue instead.
    Requeued,
}

impl Holding {
    pub(super) fn of_job(session: Arc<Session>, claim: Arc<Claim>, grant: Grant, renewed: Instant) -> Self {
        // Without a stamp, the job may still be its runner's to deliver again, so it does not return by itself.
        let how = if claim.stamped { Ending::Unstarted } else { Ending::Cancelled };
        let release = Release::of(&claim, grant.job.clone(), how);
        let lease = Lease::new(session.leases.occupy(release.lease(), renewed), &grant, claim.admission.ruled)
            .in_lane(&release.lane);
        Self {
            session,
            claim: Some(claim),
            release: Some(release),
            lease,
            runs_again_if_lost: false,
            is_ordered: false,
        }
    }

    pub(super) fn of_permit(session: Arc<Session>, release: Release, renewed: Instant) -> Self {
        let lease = Lease::new(session.leases.occupy(release.lease(), renewed), &Grant::default(), false);
        Self { session, claim: None, release: Some(release), lease, runs_again_if_lost: false, is_ordered: false }
    }

    fn if_dropped(&mut self, how: Ending) {
        self.release.iter_mut().for_each(|release| release.how = how.clone());
    }

    /// Says that the job has been handed to the application, and whether its rule `recovers` it or is `ordered`.
    pub fn start(&mut self, recovers: bool, ordered: bool) {
        (self.runs_again_if_lost, self.is_ordered) = (recovers || ordered, ordered);
        self.lease.retry_in_order(ordered);
        self.if_dropped(Ending::Cancelled);
    }

    /// Lets go of a job that another group has taken.
    pub fn hand_over(mut self) {
        self.if_dropped(Ending::Finished);
    }

    pub fn lease(&self) -> Lease {
        self.lease.clone()
    }

    /// `Ending::Finished` becomes whatever the job has told its lease.
    fn end(&mut self, how: Option<Ending>) -> Option<Release> {
        let (mut release, told) = (self.release.take()?, self.lease.close());
        self.session.leases.leave(&release.lease());
        release.cost = told.cost;
        release.how = match (how.unwrap_or(release.how), told.back_off) {
            _ if self.claim.is_none() => Ending::Finished,
            (Ending::Finished, Some(asked)) => {
                let lane = &release.lane;
                let of_key = asked.per.as_deref().map_or(lane.key().map(LimitId::key), |per| {
                    lane.further_limits().find(|limit| limit.per() == Some(per))
                });
                let limit = of_key.filter(|_| !asked.whole_worker).unwrap_or_else(|| LimitId::worker(lane.worker()));
                Ending::BackOff { limit, hold: asked.hold.as_millis() as u64 }
            }
            (Ending::Finished, None) if told.failed && told.retries_in_order => Ending::Retry,
            (Ending::Finished, None) if told.failed => Ending::Failed,
            (how, _) => how,
        };
        Some(release)
    }

    /// Waits until Redis has the release, or has failed once; it is then sent until it arrives.
    pub async fn finish(mut self) -> Ended {
        self.end_and_wait(Ending::Finished).await
    }

    /// Returns a job that has not started to its lane.
    pub async fn abandon(mut self) {
        self.end_and_wait(Ending::Unstarted).await;
    }

    async fn end_and_wait(&mut self, how: Ending) -> Ended {
        match (self.end(Some(how)), &self.claim) {
            (Some(release), Some(claim)) if release.how.returns_job() => {
                return return_job(self.session.clone(), claim.clone(), release, self.is_ordered).await;
            }
            (Some(release), _) => drop(self.session.send(Op::Release(release)).await),
            (None, _) => {}
        }
        Ended::InTheGate
    }

    /// For a worker that goes straight on to fetch. It waits only where that matters, and
    /// otherwise the release shares a call with the worker's next claim.
    pub async fn finish_before_fetching(mut self) -> Ended {
        // A process that is stopping may exit next.
        if self.session.quiet.is_cancelled() || self.runs_again_if_lost || self.lease.is_backing_off() {
            return self.finish().await;
        }
        let Some(release) = self.end(Some(Ending::Finished)).map(Op::Release) else { return Ended::InTheGate };
        // Its slot may go to a parked job, which this worker is then the one to fetch.
        let is_stamped = self.claim.as_ref().is_some_and(|claim| claim.stamped);
        if !(is_stamped && self.session.is_pressed() && !self.session.outage.is_on()) {
            self.session.tell(release);
            return Ended::InTheGate;
        }
        let (pushed, answered) = (self.session.pushes.next(), self.session.send(release));
        if let Ok(Ok(super::Answered { handed_on: true, .. })) = timeout(HAND_ON, answered).await {
            let _ = timeout(HAND_ON, pushed).await;
        }
        Ended::InTheGate
    }
}

/// Sends a release that returns a job to its lane. If the process stops before Redis has answered, the job also goes
/// back on its queue. Whichever Redis meets first counts: the release makes that copy void, and the copy's claim
/// leaves the release only the slots to free. It goes on if the future is dropped, and a shutdown waits for it.
///
/// A job that `is_ordered` needs no such copy, as the gate tries it again when its lease ends.
async fn return_job(session: Arc<Session>, claim: Arc<Claim>, release: Release, is_ordered: bool) -> Ended {
    let (runtime, returns, release) = (session.runtime.clone(), session.returns.clone(), Op::Release(release));
    let answered = session.send(release.clone());
    let returning = runtime.spawn(returns.track_future(async move {
        let Err(refused) = answered.await else { return Ended::InTheGate };
        if !is_ordered {
            refused.settled().await;
            let job = claim.job.clone().with_stamp(Some(claim.copy.stamp()));
            while !put_back(session.job_queue.as_ref(), job.clone()).await {}
            telemetry::outside_the_gate(&session.group, &job, "requeued");
        }
        session.tell(release);
        if is_ordered { Ended::InTheGate } else { Ended::Requeued }
    }));
    returning.await.unwrap_or(Ended::InTheGate)
}

impl Drop for Holding {
    fn drop(&mut self) {
        let is_cancelled = self.release.as_ref().is_some_and(|release| release.how == Ending::Cancelled);
        if let Some(release) = self.end((is_cancelled && std::thread::panicking()).then_some(Ending::Panicked)) {
            self.session.tell(Op::Release(release));
        }
    }
}
