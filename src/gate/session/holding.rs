//! A job's slots, from its grant to its end.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, timeout};

use super::{Session, lease::Lease, outlet::put_back};
use crate::{
    Level,
    gate::telemetry,
    store::{
        ids::{LaneId, Place},
        op::{Claim, Op},
    },
};

/// The longest that a worker waits for the job that takes over its slot to reach the queue.
const HAND_ON: Duration = Duration::from_millis(20);

/// However the job ends, dropping this gives its slots back.
pub(in crate::gate) struct Holding {
    session: Arc<Session>,
    work: Work,
    /// `None` once it has been given back.
    place: Option<Place>,
    started: bool,
    lease: Lease,
}

enum Work {
    Job(Arc<Claim>),
    /// Its lane and its cost.
    Permit(LaneId, Option<u32>),
}

/// Where a job's end has gone.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::gate) enum Ended {
    InTheGate,
    /// It was to return to its lane, and is back on its queue instead.
    Requeued,
}

#[derive(Clone, Copy, PartialEq)]
enum End {
    /// The gate has no more to do with the job.
    Finished,
    /// It panicked, and so is its runner's to retry, whatever it asked for.
    Failed,
    /// It was cut short, and is recovered if its rule says so.
    Cancelled,
    /// It returns to the front of its lane.
    NeverStarted,
}

impl Holding {
    pub(super) fn new(session: Arc<Session>, claim: Arc<Claim>, place: Place, renewed: Instant) -> Self {
        let lease = Lease::new(session.holders.occupy(&place, renewed), place.past, claim.admission.ruled);
        Self { session, work: Work::Job(claim), place: Some(place), started: false, lease }
    }

    pub(super) fn of_permit(
        session: Arc<Session>,
        lane: LaneId,
        cost: Option<u32>,
        place: Place,
        renewed: Instant,
    ) -> Self {
        let lease = Lease::new(session.holders.occupy(&place, renewed), place.past, false);
        Self { session, work: Work::Permit(lane, cost), place: Some(place), started: true, lease }
    }

    /// Says that the job has been handed to the application.
    pub fn start(&mut self) {
        self.started = true;
    }

    pub fn lease(&self) -> Lease {
        self.lease.clone()
    }

    fn is_kept(&self) -> bool {
        self.place.as_ref().is_some_and(|place| place.kept)
    }

    fn is_stamped(&self) -> bool {
        matches!(&self.work, Work::Job(claim) if claim.is_stamped())
    }

    fn end(&mut self, end: End) -> Option<Op> {
        let (place, told) = (self.place.take()?, self.lease.close());
        self.session.holders.leave(&place);
        let (lane, paid) = match &self.work {
            Work::Job(claim) => (claim.admission.lane.clone(), claim.asks.cost),
            Work::Permit(lane, cost) => (lane.clone(), *cost),
        };
        if let Some(more) = told.cost.map(|cost| i64::from(cost) - i64::from(paid.unwrap_or(1))) {
            self.session.tell(Op::Charge(lane.clone(), more));
        }
        let Work::Job(claim) = &self.work else { return Some(Op::Release(place, lane)) };
        let copy = || claim.copy.clone();
        Some(match (end, told.back_off) {
            (End::Finished, Some(asked)) => Op::BackOff {
                entry: claim.entry_after(place.past.back_offs.saturating_add(1), self.session.store.clock.now()),
                semaphore: lane.semaphore(if asked.whole_worker || lane.key().is_none() {
                    Level::Worker
                } else {
                    Level::Key
                }),
                hold: asked.hold.as_millis() as u64,
                copy: copy(),
                place,
                lane,
            },
            (End::NeverStarted, _) => {
                Op::Abandon { unstarted: Some(claim.entry_unstarted(place.past)), place, lane, copy: copy() }
            }
            (End::Cancelled, _) if place.kept => Op::Abandon { place, lane, copy: copy(), unstarted: None },
            _ => Op::Release(place, lane),
        })
    }

    /// Sends the release, and does not wait.
    fn release(mut self) {
        if let Some(release) = self.end(End::Finished) {
            self.session.tell(release);
        }
    }

    /// Waits until Redis has the release, or has failed once; it is then sent until it arrives.
    pub async fn finish(mut self) -> Ended {
        self.end_and_wait(End::Finished).await
    }

    async fn end_and_wait(&mut self, end: End) -> Ended {
        match (self.end(end), &self.work) {
            (Some(op), Work::Job(claim)) if op.returns_job() => {
                return return_job(self.session.clone(), claim.clone(), op).await;
            }
            (Some(release), _) => drop(self.session.send(release).await),
            (None, _) => {}
        }
        Ended::InTheGate
    }

    /// For a worker that goes straight on to fetch. It waits only where that matters, and
    /// otherwise the release shares a call with the worker's next claim.
    pub async fn finish_before_fetching(mut self) -> Ended {
        // A process that is stopping may exit next, and a job whose entry is kept would then run again.
        if self.session.quiet.is_cancelled() || self.is_kept() || self.lease.is_backing_off() {
            return self.finish().await;
        }
        // Its slot may go to a parked job, which this worker is then the one to fetch.
        if !(self.is_stamped() && self.session.is_pressed() && !self.session.outage.is_on()) {
            self.release();
        } else if let Some(release) = self.end(End::Finished) {
            let (pushed, answered) = (self.session.pushes.next(), self.session.send(release));
            if let Ok(Ok(super::Answered { handed_on: true, .. })) = timeout(HAND_ON, answered).await {
                let _ = timeout(HAND_ON, pushed).await;
            }
        }
        Ended::InTheGate
    }

    /// Returns a job that has not started to the front of its lane.
    pub async fn abandon(mut self) {
        self.end_and_wait(End::NeverStarted).await;
    }
}

/// Sends an operation that returns a job to its lane. If the process stops before Redis has answered,
/// the job goes back on its queue instead, as the copy that the operation makes void if it has run.
/// It goes on if the future is dropped, and a shutdown waits for it.
async fn return_job(session: Arc<Session>, claim: Arc<Claim>, op: Op) -> Ended {
    let release = op.vacates().map(|place| Op::Release(place.clone(), claim.admission.lane.clone()));
    let (runtime, returns, answered) = (session.runtime.clone(), session.returns.clone(), session.send(op));
    let returning = runtime.spawn(returns.track_future(async move {
        let Err(refused) = answered.await else { return Ended::InTheGate };
        refused.settled().await;
        let job = claim.job.clone().with_stamp(Some(claim.copy.stamp()));
        while !put_back(session.outlet.as_ref(), job.clone()).await {}
        telemetry::outside_the_gate(&session.group, &job, "requeued");
        release.into_iter().for_each(|release| session.tell(release));
        Ended::Requeued
    }));
    returning.await.unwrap_or(Ended::InTheGate)
}

impl Drop for Holding {
    fn drop(&mut self) {
        let end = match self.started {
            true if std::thread::panicking() => End::Failed,
            true => End::Cancelled,
            false if self.is_stamped() || self.is_kept() => End::NeverStarted,
            // Without a stamp, a second delivery by its runner could not be told from a new job.
            false => End::Finished,
        };
        if let Some(op) = self.end(end) {
            self.session.tell(op);
        }
    }
}
