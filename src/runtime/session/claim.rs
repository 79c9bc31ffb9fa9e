//! The life of a claim, from the consumer's question to the verdict.

use std::sync::Arc;

use tokio::{sync::oneshot, time::Instant};

use super::{Holding, Refused, Session, Unanswered, delivery::Trouble};
use crate::{
    OnOutage, Survivor,
    protocol::{
        backlog::entry::Entry,
        call::{
            op::{Claim, Ending, Op, Release},
            outcome::{Grant, Outcome},
        },
    },
    telemetry,
};

/// What became of a claim.
pub(crate) enum Fate {
    Granted(Holding),
    Parked,
    Dropped,
    Void,
    SetAside,
    Duplicate(Survivor),
    /// The worker is in another group now. If this one had the job, it holds it until the other has.
    Moved(Option<Holding>),
    /// Redis can neither start it nor park it, so it has to go back on its queue.
    Refused(Unanswered),
}

pub(crate) struct Verdict {
    pub fate: Fate,
    /// Whether one of its answers came from before a refresh.
    pub stale: bool,
}

type Waiter = oneshot::Sender<Result<Verdict, Unanswered>>;

pub(super) struct Claiming {
    claim: Arc<Claim>,
    /// The gate keeps every running job. It has a stamped job's entry already, and asks for it if not.
    entry: Option<Entry>,
    /// A grant that came so late that its lease may be gone. The job starts only if Redis grants it again.
    granted: Option<Grant>,
    on_outage: OnOutage,
    /// `None` once the consumer has been refused, and so deals with the job itself.
    waiter: Option<Waiter>,
}

/// The call that answered a claim.
#[derive(Clone, Copy)]
pub(super) struct Answering {
    pub began: Instant,
    pub stale: bool,
}

impl Claiming {
    pub fn new(claim: Arc<Claim>, on_outage: OnOutage, waiter: Waiter) -> Self {
        let is_new_here = !claim.stamped || claim.job.is_retry() || claim.accepted;
        let entry = (is_new_here && !claim.admission.former).then(|| claim.entry());
        Self { claim, entry, granted: None, on_outage, waiter: Some(waiter) }
    }

    /// Takes up a claim that was given up, and whose future has been dropped since.
    pub fn unheard(claim: Arc<Claim>) -> Self {
        Self::new(claim, OnOutage::Hold, oneshot::channel().0)
    }

    pub fn op(&self) -> Op {
        let job = self.granted.as_ref().map(|grant| grant.job.clone());
        Op::Claim { claim: self.claim.clone(), entries: self.entry.iter().cloned().collect(), job }
    }

    pub fn bytes(&self) -> usize {
        self.entry.as_ref().map_or(0, |entry| entry.0.len())
    }

    fn is_awaited(&self) -> bool {
        self.waiter.as_ref().is_some_and(|waiter| !waiter.is_closed())
    }

    /// If its future was dropped, a job without a stamp is still its runner's. One with a stamp is
    /// the gate's, so its claim goes on, and the job then returns to its lane.
    pub fn is_called_off(&self) -> bool {
        !self.is_awaited() && !self.claim.stamped && self.granted.is_none()
    }

    /// Gives back a grant whose consumer has been refused. That has run the job, or is putting it back on its queue.
    fn give_up(&self, session: &Session, grant: &Grant) {
        let how = if self.on_outage == OnOutage::RunUnlimited { Ending::Finished } else { Ending::Unstarted };
        session.tell(Op::Release(Release::of(&self.claim, grant.job.clone(), how)));
    }

    /// After a failed try at a call. Returns whether the claim is still to be sent.
    pub fn outlast(&mut self, session: &Session, trouble: &Trouble, in_doubt_until: Option<Instant>) -> bool {
        let stops_waiting = trouble.quiet || self.on_outage == OnOutage::RunUnlimited && trouble.past_patience;
        if !(stops_waiting && self.is_awaited()) {
            return !self.is_called_off();
        }
        self.granted.iter().for_each(|grant| self.give_up(session, grant));
        if let Some(waiter) = self.waiter.take() {
            let refused = Refused { failure: trouble.failure.clone(), in_doubt_until };
            let _ = waiter.send(Err(Unanswered::new(session, self.claim.clone(), refused)));
        }
        false
    }

    /// Takes Redis's answer. Returns the claim if it has to go again.
    pub fn advance(mut self, session: &Arc<Session>, outcome: Outcome, call: Answering) -> Option<Self> {
        let fate = match outcome {
            Outcome::Granted(grant) => return self.granted(session, grant, call),
            Outcome::NeedsEntry => {
                Arc::make_mut(&mut self.claim).accepted |= self.granted.is_some();
                self.entry = Some(self.claim.entry());
                return self.waiter.is_some().then_some(self);
            }
            Outcome::Skipped | Outcome::Undeclared => return self.waiter.is_some().then_some(self),
            Outcome::Parked => Fate::Parked,
            Outcome::Dropped => {
                telemetry::dropped(&self.claim.admission.lane, &self.claim.job);
                Fate::Dropped
            }
            Outcome::Void => Fate::Void,
            Outcome::SetAside => Fate::SetAside,
            Outcome::Duplicate(survivor) => Fate::Duplicate(survivor),
            Outcome::Moved => Fate::Moved(None),
            Outcome::OutOfMemory => Fate::Refused(Unanswered::turned_away(session, &self.claim, self.waiter.is_some())),
            other => {
                let (job, error) = (self.claim.job.id(), other.into_error());
                log!(error, group = session.group, job, %error, "a job cannot be claimed");
                Fate::Refused(Unanswered::turned_away(session, &self.claim, self.waiter.is_some()))
            }
        };
        if let Some(grant) = &self.granted {
            session.leases.released(
                &session.group,
                &Release::of(&self.claim, grant.job.clone(), Ending::Unstarted),
                false,
            );
        }
        let _ = self.waiter?.send(Ok(Verdict { fate, stale: call.stale }));
        None
    }

    fn granted(mut self, session: &Arc<Session>, mut grant: Grant, call: Answering) -> Option<Self> {
        // A lease granted this long ago may have been reaped, and its slots given to another.
        if self.is_awaited() && call.began.elapsed() > session.caller.lease / 3 {
            session.leases.reserve(Release::of(&self.claim, grant.job.clone(), Ending::Unstarted).lease(), call.began);
            (self.granted, self.entry) = (Some(grant), None);
            return Some(self);
        }
        if let Some(lane) = grant.lane.take() {
            Arc::make_mut(&mut self.claim).admission.lane = lane;
        }
        let Some(waiter) = self.waiter.take() else {
            self.give_up(session, &grant);
            return None;
        };
        // If nobody receives it, dropping the holding gives the job back.
        let (moved, holding) = (grant.moved, Holding::of_job(session.clone(), self.claim, grant, call.began));
        let fate = if moved { Fate::Moved(Some(holding)) } else { Fate::Granted(holding) };
        let _ = waiter.send(Ok(Verdict { fate, stale: call.stale }));
        None
    }
}
