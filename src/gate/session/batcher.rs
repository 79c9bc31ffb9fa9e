//! Sends a group's operations, one numbered call at a time, each until it is answered.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use tokio::{
    sync::mpsc::{UnboundedReceiver, UnboundedSender},
    time::{Instant, sleep, sleep_until},
};

use super::{
    Done, Holding, Pending, Refused, Session,
    batch::{Backlog, mark_lean, outlasts_outage},
    pusher::Work,
};
use crate::{
    gate::telemetry,
    link::Failure,
    store::{
        group::Reply,
        ids::Seats,
        op::{Declaration, Op, Outcome, Word},
    },
};

/// How long a note waits for a call to ride along with. Under load, notes cost no call at all.
const NOTE_DELAY: Duration = Duration::from_millis(10);

/// A timer further off than this is left to the resume loop, which looks once a second.
const NEAR_TIMER: Duration = Duration::from_millis(1500);

/// Retries back off to this: a fleet of a thousand processes tries 4,000 times a second per group.
const LONGEST_BACKOFF: Duration = Duration::from_millis(250);

/// After a claim has had to be sent again, or jobs were seen waiting for slots, claims carry their
/// entries for this long. So parking costs a second round trip once a second at most.
const FULL_CLAIMS_FOR: Duration = Duration::from_secs(1);

pub(super) struct Batcher {
    session: Arc<Session>,
    rules: Option<Arc<Declaration>>,
    inbox: UnboundedReceiver<Pending>,
    pusher: UnboundedSender<Work>,
    backlog: Backlog,
    number: u64,
    /// When to call even with nothing to send.
    call_at: Option<Instant>,
    /// From when claims are again first tried without their entries.
    lean_from: Instant,
}

struct Call {
    batch: Vec<Pending>,
    /// Which of the batch's callers have given up.
    abandoned: Vec<bool>,
    began: Instant,
    in_doubt_until: Option<Instant>,
}

impl Batcher {
    pub fn new(
        session: Arc<Session>,
        rules: Option<Arc<Declaration>>,
        inbox: UnboundedReceiver<Pending>,
        pusher: UnboundedSender<Work>,
    ) -> Self {
        Self {
            session,
            rules,
            inbox,
            pusher,
            backlog: Backlog::default(),
            number: 0,
            call_at: None,
            lean_from: Instant::now(),
        }
    }

    pub async fn run(mut self) {
        loop {
            self.gather().await;
            let mut batch = self.backlog.take_batch();
            mark_lean(&mut batch, self.lean_from <= Instant::now());
            let mut call =
                Call { abandoned: vec![false; batch.len()], batch, began: Instant::now(), in_doubt_until: None };
            let reply = self.deliver(&mut call).await;
            self.dispatch(call, reply);
            self.session.outage.ended();
        }
    }

    fn receive(&mut self) {
        while let Ok(pending) = self.inbox.try_recv() {
            self.backlog.add(pending);
        }
    }

    /// Returns as soon as there is a reason to call. Nothing waits for a batch to fill.
    async fn gather(&mut self) {
        let mut notes_at = None;
        loop {
            self.receive();
            if self.backlog.has_notes() {
                notes_at.get_or_insert_with(|| Instant::now() + NOTE_DELAY);
            }
            let at = self.call_at.into_iter().chain(notes_at).min();
            if self.backlog.is_urgent() || at.is_some_and(|at| at <= Instant::now()) {
                return;
            }
            tokio::select! {
                biased;
                Some(pending) = self.inbox.recv() => self.backlog.add(pending),
                () = async { sleep_until(at.unwrap_or_else(Instant::now)).await }, if at.is_some() => {}
            }
        }
    }

    async fn deliver(&mut self, call: &mut Call) -> Reply {
        let session = self.session.clone();
        self.number += 1;
        session.has_called.store(true, Ordering::Relaxed);
        let mut backoff = Duration::ZERO;
        loop {
            let ops: Vec<_> = call.batch.iter().map(|pending| &pending.op).collect();
            let failure = match session.store.call(&session.caller, self.number, &ops, &call.abandoned).await {
                Ok(reply) if backoff.is_zero() => return reply,
                Ok(reply) => {
                    tracing::info!(group = session.group, "the state Redis is back");
                    return reply;
                }
                Err(failure) => failure,
            };
            if backoff.is_zero() {
                tracing::warn!(group = session.group, %failure, "the state Redis is away; retrying");
            }
            telemetry::call_failed(&session.group);
            if failure.in_doubt {
                call.in_doubt_until = Some(Instant::now() + session.timeout);
            }
            session.outage.failed(call.began, &failure);
            self.turn_away(call, failure);
            sleep(backoff.mul_f32(0.5 + fastrand::f32() / 2.0)).await;
            backoff = (backoff * 2).clamp(Duration::from_millis(5), LONGEST_BACKOFF);
        }
    }

    /// After a failed try, tells the callers that wait no longer. What remains is bounded by the
    /// jobs that this process holds.
    fn turn_away(&mut self, call: &mut Call, failure: Failure) {
        self.receive();
        let session = &self.session;
        let (past_patience, quiet) = (session.outage.past_patience().is_some(), session.quiet.is_cancelled());
        let lasted = call.began.elapsed();
        let keep = |pending: &mut Pending, in_doubt_until: Option<Instant>| {
            let stays = outlasts_outage(&pending.op);
            let wanted = pending.waiter.as_ref().is_some_and(|waiter| !waiter.is_closed());
            let gives_up = match pending.op {
                Op::Claim(_) => !wanted || quiet || pending.impatient && past_patience,
                // A process that is stopping waits out a blip, but not an outage.
                Op::Continue => past_patience || quiet && lasted >= session.timeout,
                _ => stays || past_patience,
            };
            if gives_up && in_doubt_until.is_some() {
                submitted_ids(&pending.op).for_each(|id| session.outage.doubt(&id, None));
            }
            if let (Op::Claim(claim), true) = (&pending.op, gives_up)
                && let Some(hold) = &claim.granted
            {
                session.tell(Op::Release(hold.clone()));
            }
            if let Some(waiter) = pending.waiter.take_if(|_| gives_up) {
                let _ = waiter.send(Err(Refused { failure: failure.clone(), in_doubt_until }));
            }
            stays || !gives_up
        };
        for (pending, abandoned) in call.batch.iter_mut().zip(&mut call.abandoned).filter(|(_, abandoned)| !**abandoned)
        {
            *abandoned = !keep(pending, call.in_doubt_until);
        }
        self.backlog.retain(|pending| keep(pending, None));
    }

    fn dispatch(&mut self, call: Call, reply: Reply) {
        let session = &self.session;
        session.generation.store(reply.generation, Ordering::Relaxed);
        telemetry::call_answered(
            &session.group,
            call.began.elapsed(),
            call.batch.iter().map(|pending| &pending.op),
            &reply,
        );
        let now = Instant::now();
        if reply.pressed {
            self.lean_from = now + FULL_CLAIMS_FOR;
        }
        let timer = if reply.more { Some(Duration::ZERO) } else { reply.timer.filter(|timer| *timer < NEAR_TIMER) };
        self.call_at = timer.map(|timer| now + timer).or(self.call_at.filter(|at| *at > now));

        // A lease granted this long ago may have been reaped, and its slots given to another.
        let slow = call.began.elapsed() > session.caller.lease / 3;
        let unsettled = reply.more || !reply.pushes.is_empty() || !reply.depth_wanted.is_empty();
        let (mut again, mut after_push) = (Vec::new(), Vec::new());
        let mut seats = Seats::new(&session.caller.session, self.number);
        let results = call.batch.into_iter().zip(call.abandoned).zip(reply.outcomes);
        for (position, ((mut pending, abandoned), outcome)) in (1..).zip(results) {
            let mut done = Done { outcome, stale: reply.stale.contains(&position), unsettled, holding: None };
            match (&mut pending.op, outcome) {
                (op @ Op::Submit(..), _) if abandoned => {
                    for (id, result) in submitted_ids(op).zip(outcome.submitted()) {
                        session.outage.doubt(&id, result.ok());
                    }
                }
                (Op::Claim(claim), Outcome::Started(..) | Outcome::Word(Word::Held)) => {
                    if let Outcome::Started(seat, kept) = outcome
                        && let Some(reaped) = claim.granted.replace(seats.hold(seat, kept))
                    {
                        session.tell(Op::Release(reaped));
                    }
                    if let (Some(hold), true) = (&claim.granted, slow && !abandoned) {
                        session.holders.reserve(hold, call.began);
                        again.push(pending);
                        continue;
                    }
                    done.holding = claim.granted.take().map(|hold| Holding::new(session.clone(), hold, call.began));
                }
                (Op::Submit(..) | Op::Claim(_), Outcome::Word(Word::Again | Word::Undeclared | Word::Skipped))
                    if !abandoned =>
                {
                    self.lean_from = now + FULL_CLAIMS_FOR;
                    if let (Outcome::Word(Word::Undeclared), Some(rules), true) =
                        (outcome, &self.rules, again.is_empty())
                    {
                        let op = Op::Declare { rules: rules.clone(), only_missing: true };
                        again.push(Pending { op, waiter: None, impatient: false });
                    }
                    again.push(pending);
                    continue;
                }
                (Op::Claim(claim), _) => {
                    claim.granted.take().into_iter().for_each(|hold| session.tell(Op::Release(hold)))
                }
                (Op::Submit(to, _), Outcome::Split(ready, parked, _)) => {
                    self.backlog.parking = (ready == 0 && parked > 0).then(|| to.lane.clone());
                }
                (Op::Release(hold), _) => session.holders.released(&session.group, hold, outcome),
                _ => {}
            }
            let waits_for_push = match pending.op {
                Op::Continue => true,
                Op::Submit(..) => matches!(outcome, Outcome::Split(1.., ..)),
                _ => false,
            };
            match pending.waiter {
                Some(waiter) if waits_for_push => after_push.push((waiter, done)),
                Some(waiter) => drop(waiter.send(Ok(done))),
                None => {}
            }
        }
        self.backlog.repeat(again);
        if !(reply.pushes.is_empty() && reply.depth_wanted.is_empty() && after_push.is_empty()) {
            let _ = self.pusher.send(Work {
                pushes: reply.pushes,
                depth_wanted: reply.depth_wanted,
                then: after_push,
                at: now,
            });
        }
    }
}

fn submitted_ids(op: &Op) -> impl Iterator<Item = String> + '_ {
    let entries = if matches!(op, Op::Submit(..)) { op.entries() } else { &[] };
    entries.iter().map(|entry| entry.open("").map(|(job, _)| job.id().to_owned()).unwrap_or_default())
}
