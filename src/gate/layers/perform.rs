//! The server layer.

use std::time::Duration;

use tokio::time::{sleep, sleep_until};
use tracing::Instrument;

use crate::gate::{
    Gate,
    layers::route::Route,
    session::Holding,
    session::lease::{CURRENT, Lease},
    telemetry,
};
use crate::{
    Job, OnOutage, Performed,
    store::{
        entry::Entry,
        ids::{CopyId, LaneId},
        op::{Claim, Op, Outcome, Word},
        registry::Flagged,
    },
};

/// How long a consumer waits before it puts back a job that a full Redis cannot park, and between
/// tries at that. It keeps the queue from spinning, while jobs with tickets still get through.
const REQUEUE_PAUSE: Duration = Duration::from_millis(100);

/// For this many milliseconds after a worker is unflagged, a process may not know, and stamp its jobs.
const STALE_VIEW: u64 = 5000;

impl Gate {
    /// Runs `work` if the job may start, and otherwise parks it. Call it around every job that a
    /// consumer takes from the queue.
    ///
    /// It never fails: while the state Redis is away it holds the job and retries, and after
    /// [`quiet`](Self::quiet) it puts the job back on its queue. The slots come back when `work`
    /// returns or panics, or this future is dropped.
    ///
    /// If the future is dropped before `work` starts, the job is still the runner's to deliver
    /// again, though the gate may have parked it as well.
    pub async fn perform<F: Future>(&self, job: Job, work: impl FnOnce(Lease) -> F) -> Performed<F::Output> {
        self.perform_then(job, work, true).await
    }

    /// As `perform`, but it may return with the release still on its way. That suits a runner whose
    /// worker goes straight on to fetch: the release then shares a call with a claim.
    pub(crate) async fn perform_then<F: Future>(
        &self,
        job: Job,
        work: impl FnOnce(Lease) -> F,
        wait_for_release: bool,
    ) -> Performed<F::Output> {
        let Some((route, impatient)) = self.route_to_perform(&job).await else {
            return Performed::Ran(work(Lease(None)).await);
        };
        let span = tracing::debug_span!("perform", worker = job.worker(), job = job.id());
        let gated = async move {
            let holding = match self.claim(&route, job, impatient).await {
                Ok(Some(holding)) => holding,
                Ok(None) => return Performed::Ran(work(Lease(None)).await),
                Err(outcome) => return outcome,
            };
            let lease = holding.lease();
            let result = CURRENT.scope(lease.clone(), async { work(lease).await }).await;
            // A process that is stopping may exit next, and a job whose entry is kept would then run again.
            if wait_for_release || self.core.quiet.is_cancelled() || holding.is_kept() {
                holding.release().await;
            }
            tracing::debug!("released");
            Performed::Ran(result)
        };
        gated.instrument(span).await
    }

    /// Whether `perform` has anything to do for such a job. An adapter can spare building it if not.
    pub fn is_gated(&self, worker: &str, stamp: Option<u64>) -> bool {
        stamp.is_some() || self.core.route(worker).is_some()
    }

    /// The job's group, and whether it is to run unlimited in an outage.
    async fn route_to_perform(&self, job: &Job) -> Option<(Route<'_>, bool)> {
        if let Some(route) = self.core.route(job.worker()) {
            let impatient = route.rule.is_some_and(|rule| rule.on_outage == OnOutage::RunUnlimited);
            return Some((route, impatient));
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
        Some((route, !holds))
    }

    /// The slots to run with, none to run unlimited, or else what became of the job.
    async fn claim<T>(&self, route: &Route<'_>, job: Job, impatient: bool) -> Result<Option<Holding>, Performed<T>> {
        let session = &route.session;
        let (lane, key_failure) = match route.lane(&job) {
            Ok(lane) => (lane, None),
            Err(error) => (LaneId::new(job.worker(), None), Some(error.to_string().chars().take(500).collect())),
        };
        let (now, mut stamped) = (session.store.clock.now(), job.stamp().is_some());
        let copy = CopyId::new(job.stamp().unwrap_or(now), job.id());
        loop {
            let answers = if key_failure.is_none() { route.ask(&lane, &job).await } else { Vec::new() };
            let claim = Claim {
                admission: route.admission(lane.clone(), &answers),
                entry: Entry::new(&job, now),
                copy: copy.clone(),
                stamped,
                granted: None,
                lean: false,
                key_failure: key_failure.clone(),
            };
            match session.send_as(Op::Claim(Box::new(claim)), impatient).await {
                Ok(done) if done.outcome == Outcome::Word(Word::OutOfMemory) => sleep(REQUEUE_PAUSE).await,
                Ok(done) => {
                    // Redis does not look at the answers that come with a void copy.
                    if done.outcome != Outcome::Word(Word::Void) {
                        route.answered(&job, &answers, done.stale).await;
                    }
                    tracing::debug!(key = lane.key(), outcome = ?done.outcome, "claimed");
                    if done.holding.is_some() {
                        return Ok(done.holding);
                    }
                    if done.outcome == Outcome::Word(Word::Dropped) {
                        tracing::warn!(worker = job.worker(), key = lane.key(), job = job.id(), "dropped");
                        return Err(Performed::Dropped);
                    }
                    session.tell(Op::Seen(copy));
                    return Err(match done.outcome {
                        Outcome::Word(Word::Void) => Performed::Void,
                        Outcome::Word(Word::SetAside) => Performed::SetAside,
                        _ => Performed::Parked,
                    });
                }
                Err(_) if impatient => {
                    telemetry::outside_the_gate(&session.group, &job, "ran_unlimited");
                    if stamped {
                        session.tell(Op::Ran(copy));
                    }
                    return Ok(None);
                }
                // If the claim did park the job, this copy is void. It must not get there first.
                Err(refused) => sleep_until(refused.in_doubt_until.unwrap_or_else(tokio::time::Instant::now)).await,
            }
            if self.requeue(job.clone().with_stamp(Some(copy.stamp()))).await {
                telemetry::outside_the_gate(&session.group, &job, "requeued");
                return Err(Performed::Requeued);
            }
            stamped = true;
        }
    }

    async fn requeue(&self, job: Job) -> bool {
        let pushed = match &self.core.outlet {
            Some(outlet) => outlet.push_from_outside(vec![job]).await.map_err(|error| error.to_string()),
            None => Err("this gate has no queue".into()),
        };
        if let Err(error) = &pushed {
            tracing::error!(error, "neither the state Redis nor the job queue takes a job; holding it");
            sleep(REQUEUE_PAUSE * 10).await;
        }
        pushed.is_ok()
    }
}
