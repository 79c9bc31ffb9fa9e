//! The server layer's question: may this job start?

use super::{
    permit::{Permit, Slots},
    route::{Answers, Route},
};
use crate::{
    Claimed, Gate, Job, OnOutage,
    gate::{
        session::{Fate, Session, outlet::put_back},
        telemetry,
    },
    store::{
        entry::Asks,
        ids::{CopyId, LaneId},
        op::{Claim, Op},
        registry::Flagged,
    },
};

/// For this many milliseconds after a worker is unflagged, a process may not know, and stamp its jobs.
const STALE_VIEW: u64 = 5000;

impl Gate {
    /// Asks whether a job that a consumer has fetched may start, and parks it if not. This is for a
    /// runner that cannot wrap the job's work in [`perform`](Self::perform).
    ///
    /// It never fails: while the state Redis is away it holds the job and retries, and after
    /// [`quiet`](Self::quiet) it puts the job back on its queue.
    ///
    /// If the future is dropped, a job that the gate had pushed returns to the front of its lane,
    /// and the copy that was fetched is void. A job without a [stamp](Job::stamp) is still the
    /// runner's to deliver again, though the gate may have parked it as well.
    ///
    /// ```
    /// use jobgate::{Claimed, Gate, Job};
    /// # async fn run(job: &Job) {}
    ///
    /// async fn consume(gate: &Gate, job: Job, stopping: bool) {
    ///     let Claimed::Granted(permit) = gate.claim(job.clone()).await else { return };
    ///     if stopping {
    ///         return permit.abandon().await;
    ///     }
    ///     run(&job).await;
    ///     permit.finish().await;
    /// }
    /// ```
    pub async fn claim(&self, job: Job) -> Claimed {
        match self.route_to_claim(&job).await {
            Some((route, on_outage)) => self.claim_on(&route, job, on_outage).await,
            None => Claimed::Granted(Permit(Slots::None(self.clone(), job))),
        }
    }

    /// As [`claim`](Self::claim), but it calls none of the rule's functions. A ready job keeps the key of its
    /// ticket, and any other has no key. Dropping the future is as for `claim`.
    #[doc(hidden)] // It is for the Ruby gem, which then fails the job with the exception of a function.
    pub async fn claim_without_functions(&self, job: Job) -> Claimed {
        match self.route_to_claim(&job).await {
            Some((route, on_outage)) => self.claim_on(&Route { rule: None, ..route }, job, on_outage).await,
            None => Claimed::Granted(Permit(Slots::None(self.clone(), job))),
        }
    }

    /// The job's group, and what becomes of it in an outage.
    async fn route_to_claim(&self, job: &Job) -> Option<(Route, OnOutage)> {
        if let Some(route) = self.core.route(job.worker()) {
            let on_outage = route.rule.as_ref().map(|rule| rule.on_outage).unwrap_or_default();
            return Some((route, on_outage));
        }
        // A stamp may be a ticket that this process's view is too old to explain, or a chance
        // likeness in the payload of a worker that must keep running through an outage.
        let stamp = job.stamp()?;
        let mut view = self.core.view.load_full();
        if !view.workers.contains_key(job.worker()) {
            view = Box::pin(self.core.read_view()).await.ok()?;
        }
        let route = Route { session: self.core.session(view.workers.get(job.worker())?), rule: None };
        let holds = match view.flagged.get(job.worker()) {
            Some(Flagged::Until(unflagged)) => stamp <= unflagged + STALE_VIEW,
            flagged => flagged.is_some(),
        };
        Some((route, if holds { OnOutage::Hold } else { OnOutage::RunUnlimited }))
    }

    async fn claim_on(&self, route: &Route, mut job: Job, on_outage: OnOutage) -> Claimed {
        let session = &route.session;
        let ((lane, asks), key_failure) = match route.lane_and_asks(&job) {
            Ok(computed) => (computed, None),
            Err(error) => (
                (LaneId::new(job.worker(), None), Asks::default()),
                Some(error.to_string().chars().take(500).collect()),
            ),
        };
        loop {
            let fetched_at = session.store.clock.now();
            let copy = CopyId::new(job.stamp().unwrap_or(fetched_at), job.id());
            // A job with a ticket has its slots, so it does not wait for a limit function.
            let answers = match key_failure {
                None => route.ask(&lane, &job, job.stamp().is_none()).await,
                Some(_) => Answers::default(),
            };
            let (admission, key_failure) = (route.admission(lane.clone(), &answers), key_failure.clone());
            let claim =
                Claim { admission, job: job.clone(), fetched_at, copy: copy.clone(), key_failure, asks: asks.clone() };
            let stamped = || job.clone().with_stamp(Some(copy.stamp()));
            let is_back = match session.claim(claim, on_outage).await {
                Ok(verdict) => {
                    route.answered(&lane, &job, answers, verdict.stale, false).await;
                    if matches!(verdict.fate, Fate::Duplicate(of) if job.parent() == Some(of.id())) {
                        job = job.with_parent(None).with_retry(true);
                        continue;
                    }
                    if let Some(claimed) = conclude(session, verdict.fate, &lane, &copy) {
                        return claimed;
                    }
                    self.core.rounds.pace(session, &copy).await;
                    put_back(self.core.outlet.as_ref(), stamped()).await
                }
                Err(unanswered) if on_outage == OnOutage::RunUnlimited => {
                    unanswered.forget();
                    telemetry::outside_the_gate(&session.group, &job, "ran_unlimited");
                    if job.stamp().is_some() {
                        session.tell(Op::Ran(copy));
                    }
                    return Claimed::Granted(Permit(Slots::None(self.clone(), job)));
                }
                Err(unanswered) => unanswered.put_back(session, stamped()).await,
            };
            if is_back {
                telemetry::outside_the_gate(&session.group, &job, "requeued");
                return Claimed::Requeued;
            }
            job = stamped();
        }
    }
}

/// What to tell the runner; `None` if the job has to go back on its queue.
fn conclude(session: &Session, fate: Fate, lane: &LaneId, copy: &CopyId) -> Option<Claimed> {
    let claimed = match fate {
        Fate::Granted(mut holding) => {
            holding.start();
            Claimed::Granted(Permit(Slots::Held(holding)))
        }
        Fate::Dropped => Claimed::Dropped,
        Fate::Parked => Claimed::Parked,
        Fate::Void => Claimed::Void,
        Fate::SetAside => Claimed::SetAside,
        Fate::Duplicate(survivor) => Claimed::Duplicate(survivor),
        Fate::OutOfMemory => return None,
    };
    if matches!(claimed, Claimed::Parked | Claimed::Void | Claimed::SetAside | Claimed::Duplicate(_)) {
        session.tell(Op::Seen(copy.clone()));
    }
    log!(debug, key = lane.key(), outcome = ?claimed, "claimed");
    Some(claimed)
}
