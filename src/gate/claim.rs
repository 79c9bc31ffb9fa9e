//! The server layer's question: may this job start?

use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::oneshot;

use super::{
    permit::{Permit, Slots},
    route::{Answers, Route},
};
use crate::{
    Claimed, Gate, Job, Lease, OnOutage,
    protocol::{
        backlog::entry::Asks,
        call::op::{Claim, Op},
        fleet::registry::Flagged,
        ids::{CopyId, LaneId},
    },
    runtime::session::{Fate, Holding, Unanswered},
    telemetry,
};

/// For this many milliseconds after a worker is unflagged, a process may not know, and stamp its jobs.
const STALE_VIEW: u64 = 5000;
/// How long a consumer waits before it looks again for the group to which a worker has moved.
const MOVE_PAUSE: Duration = Duration::from_millis(50);

impl Gate {
    /// Asks whether a job that a consumer has fetched may start, and parks it if not. This is for a
    /// runner that cannot wrap the job's work in [`perform`](Self::perform).
    ///
    /// It never fails: while the state Redis is away it holds the job and retries, and after
    /// [`quiet`](Self::quiet) it puts the job back on its queue. So it does while the process waits
    /// for an [upgrade](Self::upgrade).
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
        self.boxed_claim(job).await
    }

    #[inline(never)]
    fn boxed_claim(&self, job: Job) -> BoxFuture<'_, Claimed> {
        Box::pin(async move {
            match self.route_to_claim(&job).await {
                Some((route, on_outage)) => self.claim_on(route, job, on_outage).await,
                None => Claimed::Granted(Permit(Slots::None(self.clone(), job))),
            }
        })
    }

    /// As [`claim`](Self::claim), but it calls none of the rule's functions. A ready job keeps the key that it
    /// has, and any other has no key. Dropping the future is as for `claim`.
    #[doc(hidden)] // It is for the Ruby gem, which then fails the job with the exception of a function.
    pub async fn claim_without_functions(&self, job: Job) -> Claimed {
        let Some((route, on_outage)) = self.route_to_claim(&job).await else {
            return Claimed::Granted(Permit(Slots::None(self.clone(), job)));
        };
        let keeps_its_place = job.stamp().is_some() && route.rule.as_ref().is_some_and(|rule| rule.ordered);
        let mut claimed = self.claim_on(Route { rule: None, ..route }, job, on_outage).await;
        if keeps_its_place && let Claimed::Granted(Permit(Slots::Held(holding))) = &mut claimed {
            holding.start(false, true);
        }
        claimed
    }

    /// The job's group, and what becomes of it in an outage.
    async fn route_to_claim(&self, job: &Job) -> Option<(Route, OnOutage)> {
        if let Some(route) = self.core.route(job.worker()) {
            let on_outage = route.rule.as_ref().map(|rule| rule.on_outage).unwrap_or_default();
            return Some((route, on_outage));
        }
        // A stamp may be a ready job's that this process's view is too old to explain, or a chance
        // likeness in the payload of a worker that must keep running through an outage.
        let stamp = job.stamp()?;
        let mut view = self.core.view.load_full();
        if !view.workers.contains_key(job.worker()) {
            view = Box::pin(self.core.read_view()).await.ok()?;
        }
        let route = Route::new(self.core.session(view.workers.get(job.worker())?), None);
        let holds = match view.flagged.get(job.worker()) {
            Some(Flagged::Until(unflagged)) => stamp <= unflagged + STALE_VIEW,
            flagged => flagged.is_some(),
        };
        Some((route, if holds { OnOutage::Hold } else { OnOutage::RunUnlimited }))
    }

    /// A stamped job may come from a group that its worker has left. Only that group knows whether this copy is to run.
    async fn claim_on(&self, mut route: Route, job: Job, on_outage: OnOutage) -> Claimed {
        let core = &self.core;
        if core.waiting.is_on() && Box::pin(core.leave_to_older(&job)).await {
            return Claimed::Requeued;
        }
        loop {
            let view = core.view.load_full();
            for group in view.former_groups(job.worker()).filter(|_| job.stamp().is_some()) {
                let former = Route { session: core.session(group), rule: None, former: true };
                match Box::pin(self.claim_in(&former, job.clone(), on_outage, None)).await {
                    Ok(claimed) => return claimed,
                    Err(Some(earlier)) => return self.pass_on(earlier, route, job.clone(), on_outage).await,
                    Err(None) => {}
                }
            }
            let earlier = match self.claim_in(&route, job.clone(), on_outage, None).await {
                Ok(claimed) => return claimed,
                Err(earlier) => earlier,
            };
            Box::pin(self.follow_move(&mut route, job.worker())).await;
            if let Some(earlier) = earlier {
                return self.pass_on(earlier, route, job, on_outage).await;
            }
        }
    }

    /// The route's group has said that the worker has left it.
    async fn follow_move(&self, route: &mut Route, worker: &str) {
        if self.core.follow_move(worker, &route.session.group).await.is_err() {
            tokio::time::sleep(MOVE_PAUSE).await;
        }
        if let Some(home) = self.core.view.load().workers.get(worker) {
            route.session = self.core.session(home);
        }
    }

    /// A group that the worker has left holds its job, and lets go only once the worker's new group has answered.
    /// That is a task of its own, which a shutdown waits for, so that a dropped future cannot come between the two.
    async fn pass_on(&self, mut earlier: Holding, mut route: Route, job: Job, on_outage: OnOutage) -> Claimed {
        let (gate, (sender, receiver)) = (self.clone(), oneshot::channel());
        let passing: BoxFuture<()> = Box::pin(async move {
            let claimed = loop {
                match gate.claim_in(&route, job.clone(), on_outage, Some(earlier.lease())).await {
                    Ok(claimed) => break claimed,
                    Err(Some(later)) => std::mem::replace(&mut earlier, later).hand_over(),
                    Err(None) => {}
                }
                gate.follow_move(&mut route, job.worker()).await;
            };
            earlier.hand_over();
            if let Err(Claimed::Granted(permit)) = sender.send(claimed) {
                permit.abandon().await;
            }
        });
        self.core.runtime.spawn(self.core.returns.track_future(passing));
        // If the task is cut short, the old group takes the job back.
        receiver.await.unwrap_or(Claimed::Parked)
    }

    /// `earlier` is the job's lease in a group that its worker has left. The error says that it has left this one.
    async fn claim_in(
        &self,
        route: &Route,
        mut job: Job,
        on_outage: OnOutage,
        earlier: Option<Lease>,
    ) -> Result<Claimed, Option<Holding>> {
        let session = &route.session;
        let ((lane, asks), key_failure) = match route.lane_and_asks(&job) {
            Ok(computed) => (computed, None),
            Err(error) => (
                (LaneId::new(job.worker(), None), Asks::default()),
                Some(error.to_string().chars().take(500).collect()),
            ),
        };
        loop {
            // A ready job has its slots, so it does not wait for a limit function.
            let answers = match key_failure {
                None => route.ask(&lane, &job, job.stamp().is_none()).await,
                Some(_) => Answers::default(),
            };
            let (admission, now) = (route.admission(lane.clone(), &answers), session.store.clock.now());
            let mut claim = Claim::new(admission, job.clone(), asks.clone(), session.new_holder(), now);
            claim.failure.clone_from(&key_failure);
            if let Some(lease) = &earlier {
                (claim.accepted, claim.arrived) = (true, now.saturating_sub(lease.parked_for().as_millis() as u64));
                claim.asks.back_offs = Some(lease.back_offs()).filter(|times| *times > 0);
            }
            let copy = claim.copy.clone();
            let stamped = || job.clone().with_stamp(Some(copy.stamp()));
            let is_back = match session.claim(claim, on_outage).await {
                Ok(verdict) => {
                    route.answered(&lane, &job, answers, verdict.stale, false).await;
                    let refused = match conclude(route, verdict.fate, &lane, &copy)? {
                        Ok(claimed) => return Ok(claimed),
                        Err(refused) => refused,
                    };
                    self.core.rounds.pace(session, &copy).await;
                    refused.put_back(session, stamped()).await
                }
                Err(unanswered) if on_outage == OnOutage::RunUnlimited => {
                    unanswered.forget();
                    telemetry::outside_the_gate(&session.group, &job, "ran_unlimited");
                    if job.stamp().is_some() {
                        session.tell(Op::Ran { copy });
                    }
                    return Ok(Claimed::Granted(Permit(Slots::None(self.clone(), job))));
                }
                Err(unanswered) => unanswered.put_back(session, stamped()).await,
            };
            if is_back {
                telemetry::outside_the_gate(&session.group, &job, "requeued");
                return Ok(Claimed::Requeued);
            }
            job = stamped();
        }
    }
}

/// What to tell the runner, or the job that has to go back on its queue.
#[allow(clippy::result_large_err, reason = "a granted claim has the same holding, and is as large")]
fn conclude(
    route: &Route,
    fate: Fate,
    lane: &LaneId,
    copy: &CopyId,
) -> Result<Result<Claimed, Unanswered>, Option<Holding>> {
    let claimed = match fate {
        Fate::Granted(mut holding) => {
            let rule = route.rule.as_deref();
            holding.start(rule.is_some_and(|rule| rule.recovers), rule.is_some_and(|rule| rule.ordered));
            Claimed::Granted(Permit(Slots::Held(holding)))
        }
        Fate::Dropped => Claimed::Dropped,
        Fate::Parked => Claimed::Parked,
        Fate::Void => Claimed::Void,
        Fate::SetAside => Claimed::SetAside,
        Fate::Duplicate(survivor) => Claimed::Duplicate(survivor),
        Fate::Moved(holding) => return Err(holding),
        Fate::Refused(refused) => return Ok(Err(refused)),
    };
    if matches!(claimed, Claimed::Parked | Claimed::Void | Claimed::SetAside | Claimed::Duplicate(_)) {
        route.session.tell(Op::Seen { copy: copy.clone() });
    }
    log!(debug, key = lane.key(), outcome = ?claimed, "claimed");
    Ok(Ok(claimed))
}
