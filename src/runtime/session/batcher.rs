//! Gathers a group's operations into numbered calls, and hands out what each call answers.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use tokio::{
    sync::mpsc::{UnboundedReceiver, UnboundedSender},
    time::{Instant, timeout_at},
};

use super::{
    Answered, Session,
    claim::Answering,
    delivery::Delivery,
    inbox::{Inbox, Urgency},
    pending::{Pending, Request},
    pusher::Work,
    survive,
};
use crate::{
    log::shielded,
    protocol::call::{
        op::Op,
        outcome::{Outcome, Submitted},
        reply::{Head, Reply},
    },
    telemetry,
};

/// How long a release that nobody waits for waits for the same worker's next claim, so that a job
/// costs Redis one call and not two. It does not wait while jobs are known to need its slots.
const RELEASE_DELAY: Duration = Duration::from_millis(2);

/// How long a note waits for a call to ride along with, if that is under a tenth of a lease. In a
/// process that has work, notes then cost no call at all.
const NOTE_DELAY: Duration = Duration::from_millis(100);

/// A timer further off than this is left to the resume loop, which looks once a second.
const NEAR_TIMER: Duration = Duration::from_millis(1500);

pub(super) struct Batcher {
    session: Arc<Session>,
    inbox: Inbox,
    pusher: UnboundedSender<Work>,
    number: u64,
    /// When to call even with nothing to send.
    call_at: Option<Instant>,
}

impl Batcher {
    pub fn new(session: Arc<Session>, channel: UnboundedReceiver<Pending>, pusher: UnboundedSender<Work>) -> Self {
        let inbox = Inbox::new(channel);
        Self { session, inbox, pusher, number: 0, call_at: None }
    }

    pub async fn run(mut self) {
        let session = self.session.clone();
        loop {
            survive(&session.group, self.one_call()).await;
        }
    }

    async fn one_call(&mut self) {
        self.gather().await;
        self.number += 1;
        self.session.has_called.store(true, Ordering::Relaxed);
        let mut call = Delivery::new(self.number, self.inbox.take_batch());
        let reply = call.until_answered(&self.session, &mut self.inbox).await;
        let ops = call.batch.iter().map(Pending::op);
        shielded(|| telemetry::call_answered(&self.session.group, call.began.elapsed(), ops, &reply));
        self.note_head(&reply.head, call.began);
        self.dispatch(call, reply);
        self.session.outage.ended();
    }

    /// Returns as soon as there is a reason to call. Nothing that a caller waits for waits here.
    async fn gather(&mut self) {
        let mut at = self.call_at;
        loop {
            self.inbox.receive();
            let delay = match self.inbox.urgency() {
                Urgency::Now => return,
                Urgency::Releases if self.session.is_pressed() => return,
                Urgency::Releases => Some(RELEASE_DELAY),
                Urgency::Notes => Some(NOTE_DELAY.min(self.session.caller.lease / 10)),
                Urgency::None => None,
            };
            let now = Instant::now();
            at = at.into_iter().chain(delay.map(|delay| now + delay)).min();
            match at {
                Some(at) if at <= now => return,
                Some(at) => drop(timeout_at(at, self.inbox.arrival()).await),
                None => self.inbox.arrival().await,
            }
        }
    }

    fn note_head(&mut self, head: &Head, began: Instant) {
        let now = Instant::now();
        self.session.generation.store(head.generation, Ordering::Relaxed);
        self.session.pressed.store(head.pressed, Ordering::Relaxed);
        let timer = if head.more { Some(Duration::ZERO) } else { head.timer().filter(|timer| *timer < NEAR_TIMER) };
        // Redis names a timer only once, and one that came due during the call may not have fired in it.
        self.call_at = timer.map(|timer| now + timer).or(self.call_at.filter(|at| *at > began));
    }

    fn dispatch(&mut self, call: Delivery, Reply { head, answers, pushes }: Reply) {
        let unsettled = head.more || !head.loads.is_empty() || !pushes.is_empty() || !head.depths.is_empty();
        self.session.load_soon(head.loads);
        let handed_on = pushes.iter().any(|push| push.ahead.is_some());
        let mut work = Work::new(&self.session, pushes, head.depths);
        let mut again = Vec::new();
        if let Some(position) = answers.results.iter().position(is_undeclared) {
            let op = call.batch[position].op();
            let declaration = op.admission().and_then(|to| self.session.declaration_of(to.lane.worker()));
            again.extend(declaration.map(|op| Pending::Request(Request { op, waiter: None })));
        }
        for (position, (pending, outcome)) in call.batch.into_iter().zip(answers.results).enumerate() {
            let stale = answers.stale.contains(&position);
            again.extend(match pending {
                Pending::Claim(claiming) => {
                    claiming.advance(&self.session, outcome, Answering { began: call.began, stale }).map(Pending::Claim)
                }
                Pending::Request(request) => {
                    let answered = Answered { outcome, stale, unsettled, handed_on };
                    self.answer(request, answered, call.given_up[position], &mut work).map(Pending::Request)
                }
            });
        }
        self.inbox.repeat(again);
        if !work.is_empty() {
            let _ = self.pusher.send(work);
        }
    }

    /// Returns the request if it has to go again.
    fn answer(&mut self, request: Request, answered: Answered, given_up: bool, work: &mut Work) -> Option<Request> {
        let mut after_push = matches!(request.op, Op::Continue);
        match (&request.op, &answered.outcome) {
            (_, Outcome::Submitted(submitted)) if given_up => {
                for (job, result) in request.submitted_jobs().zip(submitted.each()) {
                    self.session.outage.doubt(&job, result.ok());
                }
            }
            (_, outcome) if !given_up && (*outcome == Outcome::Skipped || is_undeclared(outcome)) => {
                return Some(request);
            }
            (Op::Submit { admission, .. }, Outcome::Submitted(Submitted { ready, parked, .. })) => {
                self.inbox.parking = (*ready == 0 && *parked > 0).then(|| admission.lane.clone());
                after_push = *ready > 0;
            }
            (Op::Release(release), outcome) => {
                self.session.leases.released(&self.session.group, release, *outcome == Outcome::Lost);
            }
            _ => {}
        }
        match request.waiter {
            Some(waiter) if after_push => work.then.push((waiter, answered)),
            Some(waiter) => drop(waiter.send(Ok(answered))),
            None => {}
        }
        None
    }
}

fn is_undeclared(outcome: &Outcome) -> bool {
    match outcome {
        Outcome::Submitted(submitted) => submitted.rest.as_deref().is_some_and(is_undeclared),
        outcome => *outcome == Outcome::Undeclared,
    }
}
