//! The life of a claim, from the consumer's question to the verdict.
//!
//! ```text
//! WithoutEntry ──Redis needs it──► WithEntry
//!      └────────────┬──────────────────┘
//!                   ├── granted by a slow call ──► Granted: does the place still stand?
//!                   ▼                                 │
//!                Verdict ◄────────────────────────────┘
//! ```

use std::sync::Arc;

use tokio::{sync::oneshot, time::Instant};

use super::{Holding, Refused, Session, Unanswered, delivery::Trouble};
use crate::{
    OnOutage, Survivor,
    gate::telemetry,
    store::{
        ids::Place,
        op::{Claim, Op, Stage},
        outcome::Claimed,
    },
};

/// A larger job's entry is never sent before Redis asks for it.
const LARGEST_UNASKED: usize = 64 << 10;

/// What became of a claim.
pub(in crate::gate) enum Fate {
    Granted(Holding),
    Parked,
    Dropped,
    Void,
    SetAside,
    Duplicate(Survivor),
    /// It cannot start, and Redis is too full to park it.
    OutOfMemory,
}

pub(in crate::gate) struct Verdict {
    pub fate: Fate,
    /// Whether one of its answers came from before a refresh.
    pub stale: bool,
}

type Waiter = oneshot::Sender<Result<Verdict, Unanswered>>;

pub(super) struct Claiming {
    claim: Arc<Claim>,
    stage: Stage,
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
        Self { claim, stage: Stage::WithoutEntry, on_outage, waiter: Some(waiter) }
    }

    /// Takes up a claim that was given up, and whose future has been dropped since.
    pub fn unheard(claim: Arc<Claim>) -> Self {
        Self { stage: Stage::Unheard(claim.entry()), ..Self::new(claim, OnOutage::Hold, oneshot::channel().0) }
    }

    pub fn op(&self) -> Op {
        Op::Claim(self.claim.clone(), self.stage.clone())
    }

    pub fn is_stamped(&self) -> bool {
        self.claim.is_stamped()
    }

    /// Redis copies a ticket's entry if the rule keeps it.
    pub fn bytes(&self) -> usize {
        if self.is_stamped() { self.claim.job.payload().len() } else { self.op().bytes() }
    }

    fn is_awaited(&self) -> bool {
        self.waiter.as_ref().is_some_and(|waiter| !waiter.is_closed())
    }

    /// If its future was dropped, a job without a ticket is still its runner's. One with a ticket is
    /// the gate's, so its claim goes on, and the job then returns to its lane.
    pub fn is_called_off(&self) -> bool {
        !self.is_awaited() && !self.is_stamped() && !matches!(self.stage, Stage::Granted(..))
    }

    /// Jobs have had to park lately. Sending the entry along then saves a round trip.
    pub fn expect_to_park(&mut self) {
        if !self.is_stamped() && self.claim.job.payload().len() <= LARGEST_UNASKED {
            self.add_entry();
        }
    }

    fn add_entry(&mut self) {
        match &mut self.stage {
            Stage::WithoutEntry => self.stage = Stage::WithEntry(self.claim.entry()),
            Stage::Granted(place, entry @ None) => *entry = Some(self.claim.entry_unstarted(place.past)),
            _ => {}
        }
    }

    /// Gives back the place that an earlier call granted, if one did.
    fn release_earlier(&mut self, session: &Session) {
        if let Stage::Granted(place, _) = &self.stage {
            session.tell(Op::Release(place.clone(), self.claim.admission.lane.clone()));
        }
    }

    /// Gives back a place whose consumer has been refused. A release would delete a kept entry, though
    /// the job may not be back on its queue yet.
    fn give_up(&self, session: &Session, place: Place) {
        let (lane, copy) = (self.claim.admission.lane.clone(), self.claim.copy.clone());
        session.tell(match place.kept && self.on_outage != OnOutage::RunUnlimited {
            true => Op::Abandon { unstarted: Some(self.claim.entry_unstarted(place.past)), place, lane, copy },
            false => Op::Release(place, lane),
        });
    }

    /// After a failed try at a call. Returns whether the claim is still to be sent.
    pub fn outlast(&mut self, session: &Session, trouble: &Trouble, in_doubt_until: Option<Instant>) -> bool {
        let stops_waiting = trouble.quiet || self.on_outage == OnOutage::RunUnlimited && trouble.past_patience;
        if !(stops_waiting && self.is_awaited()) {
            return !self.is_called_off();
        }
        if let Stage::Granted(place, _) = &self.stage {
            self.give_up(session, place.clone());
        }
        if let Some(waiter) = self.waiter.take() {
            let refused = Refused { failure: trouble.failure.clone(), in_doubt_until };
            let _ = waiter.send(Err(Unanswered::new(session, self.claim.clone(), refused)));
        }
        false
    }

    /// Takes Redis's answer, or `None` if the claim was skipped. Returns the claim if it has to go again.
    pub fn advance(mut self, session: &Arc<Session>, answer: Option<Claimed>, call: Answering) -> Option<Self> {
        let fate = match (answer, &self.stage) {
            (Some(Claimed::Held), Stage::Granted(place, _)) => {
                let place = place.clone();
                return self.granted(session, place, call);
            }
            (Some(Claimed::Granted(place)), Stage::Granted(earlier, _)) => {
                let place = Place { past: earlier.past, ..place };
                self.release_earlier(session);
                return self.granted(session, place, call);
            }
            (Some(Claimed::Granted(place)), _) => return self.granted(session, place, call),
            (Some(Claimed::NeedsEntry), _) => {
                self.add_entry();
                return self.waiter.is_some().then_some(self);
            }
            (None | Some(Claimed::Again | Claimed::Undeclared | Claimed::Held), _) => {
                return self.waiter.is_some().then_some(self);
            }
            (Some(Claimed::Parked), _) => Fate::Parked,
            (Some(Claimed::Dropped), _) => {
                telemetry::dropped(&self.claim.admission.lane, &self.claim.job);
                Fate::Dropped
            }
            (Some(Claimed::Void), _) => Fate::Void,
            (Some(Claimed::SetAside), _) => Fate::SetAside,
            (Some(Claimed::Duplicate(survivor)), _) => Fate::Duplicate(survivor),
            (Some(Claimed::OutOfMemory), _) => Fate::OutOfMemory,
        };
        self.release_earlier(session);
        let _ = self.waiter?.send(Ok(Verdict { fate, stale: call.stale }));
        None
    }

    fn granted(mut self, session: &Arc<Session>, mut place: Place, call: Answering) -> Option<Self> {
        if let Some(lane) = place.lane.take() {
            let claim = Arc::make_mut(&mut self.claim);
            (claim.admission.lane, claim.key_failure) = (lane, None);
        }
        // A lease granted this long ago may have been reaped, and its slots given to another.
        if self.is_awaited() && call.began.elapsed() > session.caller.lease / 3 {
            session.holders.reserve(&place, call.began);
            self.stage = Stage::Granted(place, None);
            return Some(self);
        }
        match self.waiter {
            // If nobody receives it, dropping the holding abandons the job.
            Some(waiter) => {
                let holding = Holding::new(session.clone(), self.claim, place, call.began);
                let _ = waiter.send(Ok(Verdict { fate: Fate::Granted(holding), stale: call.stale }));
            }
            None => self.give_up(session, place),
        }
        None
    }
}
