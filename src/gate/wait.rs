//! Permits for work that is no job: one call to an API, or an HTTP handler.

use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::Serialize;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::{
    permit::{Permit, Slots},
    route::Route,
};
use crate::{
    Error, Gate, Job,
    protocol::{backlog::entry::Asks, ids::LaneId},
    runtime::{core::Core, session::PermitRequest},
    settings::LONGEST,
    types::name::similar,
};

/// A waiter asks again after this long, and then at growing intervals up to the second.
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(25);

/// How long the last question may take once the wait is over.
const LAST_ANSWER: Duration = Duration::from_millis(250);

impl Gate {
    /// Takes a slot under the limits and rates of `worker`, for work that is no job. `args` stands for
    /// a job's arguments, as a tuple or an array: the rule computes the keys, the slots and the cost from it.
    ///
    /// With a `wait` of zero it only tries. Otherwise it waits in the key's lane for that long, where
    /// waiters and parked jobs take turns. If there is no room, the
    /// error is [`Error::NoPermit`]. If the state Redis is away, it fails when the wait is over, or
    /// for a try after the gate's [time-out](crate::GateBuilder::timeout).
    ///
    /// One waiter in each process asks Redis again, at intervals of up to 25 ms, and reports count that process's
    /// waiters as one parked job. A refusal has `retry_after` if the wait depends only on time.
    ///
    /// The permit is leased as a job is, and dropping it frees the slot. Dropping this future gives up
    /// its place. A job that waits for a permit of its own worker may be waiting for its own slot.
    ///
    /// ```
    /// use std::time::Duration;
    /// # async fn call_api() {}
    ///
    /// async fn handler(gate: &jobgate::Gate, tenant: &str) -> Result<(), jobgate::Error> {
    ///     let _permit = gate.permit("CallApi", [tenant], Duration::from_secs(2)).await?;
    ///     call_api().await;
    ///     Ok(())
    /// }
    /// ```
    pub async fn permit(&self, worker: &str, args: impl Serialize, wait: Duration) -> Result<Permit, Error> {
        let args = serde_json::to_vec(&args).map_err(|_| Error::InvalidJob("its arguments are not JSON".into()))?;
        self.boxed_permit(Job::new("permit", worker, "", args), wait).await
    }

    #[inline(never)]
    fn boxed_permit(&self, job: Job, wait: Duration) -> BoxFuture<'_, Result<Permit, Error>> {
        Box::pin(self.permit_for(job, wait))
    }

    /// The job stands for the work, and is never enqueued.
    async fn permit_for(&self, job: Job, wait: Duration) -> Result<Permit, Error> {
        self.core.waiting.check()?;
        let worker = job.worker();
        let Some(Route { session, rule: Some(rule), .. }) = self.core.route(worker) else {
            let similar = similar(worker, self.core.plan.load().workers.keys().map(String::as_str));
            return Err(Error::UnknownName { name: worker.into(), similar });
        };
        let (asks, route) = (rule.asks.of_permit(&job)?, Route::new(session.clone(), Some(rule)));
        let (lane, wait) = (route.lane(&job)?.for_permits(), wait.min(LONGEST));
        let limit = if wait.is_zero() { self.core.settings.timeout } else { wait + LAST_ANSWER };
        let asking = ask_until(&self.core, route, &lane, &job, asks, wait);
        let late = || Error::Unavailable("the state Redis or the rule's function did not answer in time".into());
        let answer = timeout(limit, asking).await.unwrap_or_else(|_| Err(late()));
        crate::telemetry::permit_asked(&session.group, &answer);
        answer
    }
}

async fn ask_until(
    core: &Core,
    mut route: Route,
    lane: &LaneId,
    job: &Job,
    asks: Asks,
    wait: Duration,
) -> Result<Permit, Error> {
    let (deadline, mut request) = (Instant::now() + wait, PermitRequest::new(&route.session, lane, asks.clone()));
    let (mut first_in_line, mut pause) = (None, FIRST_PAUSE);
    loop {
        let is_last = Instant::now() >= deadline;
        let answers = route.ask(lane, job, wait.is_zero()).await;
        let asked = request.ask(route.admission(lane.clone(), &answers), first_in_line.is_some() && !is_last).await?;
        route.answered(lane, job, answers, asked.stale, false).await;
        match asked.holding {
            Some(holding) => return Ok(Permit(Slots::Held(holding))),
            None if asked.moved => {
                core.follow_move(lane.worker(), &route.session.group).await?;
                route = core.route(lane.worker()).unwrap_or(route);
                (first_in_line, request) = (None, PermitRequest::new(&route.session, lane, asks.clone()));
            }
            None if is_last => return Err(Error::NoPermit { retry_after: asked.retry_after }),
            // Only one of a process's waiters for a lane asks Redis, so waiting costs the same however many do.
            None if first_in_line.is_none() => first_in_line = timeout_at(deadline, request.line_up()).await.ok(),
            None => {
                sleep_until(deadline.min(Instant::now() + pause)).await;
                pause = LONGEST_PAUSE.min(pause * 2);
            }
        }
    }
}
