//! Sending one numbered call until it is answered, and turning away the callers that wait no longer.

use std::{borrow::Cow, time::Duration};

use tokio::time::{Instant, sleep, timeout};

use super::{
    Refused, Session,
    inbox::Inbox,
    pending::{Pending, Request, outlasts_outage},
};
use crate::{
    Job,
    protocol::call::{Call, op::Op, reply::Reply},
    redis::Failure,
    telemetry,
};

/// Retries back off to this: a fleet of a thousand processes tries 4,000 times a second per group.
const LONGEST_BACKOFF: Duration = Duration::from_millis(250);

/// While a call is slow, the operations that have been called off are dropped this often.
const TIDY_EVERY: Duration = Duration::from_millis(20);

pub(super) struct Delivery {
    pub number: u64,
    pub batch: Vec<Pending>,
    /// Which of the batch's callers have given up.
    pub given_up: Vec<bool>,
    pub began: Instant,
    in_doubt_until: Option<Instant>,
}

/// How things stand after a failed try.
pub(super) struct Trouble {
    pub failure: Failure,
    pub past_patience: bool,
    /// Whether the process is stopping.
    pub quiet: bool,
    lasted: Duration,
}

impl Delivery {
    pub fn new(number: u64, batch: Vec<Pending>) -> Self {
        Self { number, given_up: vec![false; batch.len()], batch, began: Instant::now(), in_doubt_until: None }
    }

    pub async fn until_answered(&mut self, session: &Session, inbox: &mut Inbox) -> Reply {
        let mut backoff = Duration::ZERO;
        loop {
            let failure = match self.try_once(session, inbox).await {
                Ok(reply) => {
                    if !backoff.is_zero() {
                        log!(info, group = session.group, "the state Redis is back");
                    }
                    return reply;
                }
                Err(failure) => failure,
            };
            if backoff.is_zero() {
                log!(warn, group = session.group, %failure, "the state Redis is away; retrying");
            }
            telemetry::call_failed(&session.group);
            session.outage.failed(self.began, &failure);
            self.turn_away(session, inbox, failure);
            sleep(backoff.mul_f32(0.5 + fastrand::f32() / 2.0)).await;
            backoff = (backoff * 2).clamp(Duration::from_millis(5), LONGEST_BACKOFF);
        }
    }

    async fn try_once(&mut self, session: &Session, inbox: &mut Inbox) -> Result<Reply, Failure> {
        let ops = Vec::from_iter(self.batch.iter().map(Pending::op));
        let sent = |(op, given_up): (_, &bool)| if *given_up { &Op::Skip } else { Cow::as_ref(op) };
        let ops = Vec::from_iter(ops.iter().zip(&self.given_up).map(sent));
        let congested = session.pushes.is_congested();
        let call = Call { number: self.number, ops: ops.clone(), congested };
        let mut calling = std::pin::pin!(session.store.call(&session.caller, call));
        let result = loop {
            match timeout(TIDY_EVERY, &mut calling).await {
                Ok(result) => break result,
                Err(_) => inbox.retain(|pending| !pending.is_called_off()),
            }
        };
        if result.as_ref().is_err_and(|failure| failure.in_doubt) {
            self.in_doubt_until = Some(Instant::now() + session.store.time_for(&ops));
        }
        result
    }

    /// What remains is bounded by the jobs that this process holds.
    fn turn_away(&mut self, session: &Session, inbox: &mut Inbox, failure: Failure) {
        let (past_patience, quiet) = (session.outage.past_patience().is_some(), session.quiet.is_cancelled());
        let trouble = Trouble { failure, past_patience, quiet, lasted: self.began.elapsed() };
        let outlast = |pending: &mut Pending, in_doubt_until| match pending {
            Pending::Claim(claiming) => claiming.outlast(session, &trouble, in_doubt_until),
            Pending::Request(request) => request.outlast(session, &trouble, in_doubt_until),
        };
        for (pending, given_up) in self.batch.iter_mut().zip(&mut self.given_up) {
            *given_up = *given_up || !outlast(pending, self.in_doubt_until);
        }
        inbox.retain(|pending| !pending.is_called_off() && outlast(pending, None));
    }
}

impl Request {
    /// After a failed try at a call. Returns whether the operation is still to be sent.
    fn outlast(&mut self, session: &Session, trouble: &Trouble, in_doubt_until: Option<Instant>) -> bool {
        // As for a claim: its caller holds the job until the process stops, and then puts it back on its queue.
        let holds_job = matches!(&self.op, Op::Release(release) if release.how.returns_job()) && self.waiter.is_some();
        if holds_job && !(trouble.quiet && session.job_queue.is_some()) {
            return true;
        }
        let stays = outlasts_outage(&self.op) && !holds_job;
        // A process that is stopping waits out a blip, but not an outage.
        let stopping = matches!(self.op, Op::Continue) && trouble.quiet && trouble.lasted >= session.timeout;
        if !(stays || holds_job || trouble.past_patience || stopping) {
            return true;
        }
        if in_doubt_until.is_some() {
            self.submitted_jobs().for_each(|job| session.outage.doubt(&job, None));
        }
        if let Some(waiter) = self.waiter.take() {
            let _ = waiter.send(Err(Refused { failure: trouble.failure.clone(), in_doubt_until }));
        }
        stays
    }

    pub fn submitted_jobs(&self) -> impl Iterator<Item = Job> + '_ {
        let (worker, entries) = if let Op::Submit { admission: to, entries, .. } = &self.op {
            (to.lane.worker(), &entries[..])
        } else {
            ("", &[][..])
        };
        entries.iter().map_while(move |entry| Some(entry.open(worker)?.0))
    }
}
