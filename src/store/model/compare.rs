//! After each call: were its answers right, and is every job where the model allows it to be?

use std::collections::BTreeSet;

use super::{
    Check,
    asking::{MAX_BACK_OFFS, PERMIT, rank},
    ensure,
    plain::{LEASE, State, path},
    world::{Stored, WORKERS, World},
};
use crate::{
    Level,
    store::{
        ids::{HolderId, LaneId, Place, SemaphoreId},
        op::{Claim, Op, Stage},
        outcome::{Claimed, Cleared, Event, EventKind, Forgotten, Outcome, Rest, Submitted, Vacated},
        reply::{Delivery, Reply},
    },
};

/// What one call did, as far as the checks at its end need to know.
#[derive(Default)]
pub struct Moves {
    max_waits: [Option<u64>; 2],
    /// The lanes in which a job took slots, and in which one started, with its cost.
    pub admitted: Vec<LaneId>,
    pub started: Vec<(LaneId, u64)>,
    /// The jobs that an event of this call is about, and those that are parked or ready after it.
    pub eventful: BTreeSet<String>,
    pub listed: BTreeSet<String>,
    /// Jobs that have backed off once too often.
    exhausted: Vec<String>,
    pub resumed: Vec<LaneId>,
    /// Jobs that went to the front of their lane's parked jobs.
    fronted: BTreeSet<String>,
    /// Jobs that the gate must not let go of: it is to recover them or to set them aside.
    kept: Vec<String>,
    /// Jobs that the runner could not take.
    rejected: Vec<String>,
    /// Jobs that started with no ticket, and the jobs that were parked in their lane then.
    passed: Vec<(String, Vec<String>)>,
}

fn as_stored(id: &str) -> &str {
    if id.starts_with(PERMIT) { PERMIT } else { id }
}

impl World {
    pub async fn compare(&mut self, ops: &[Op], reply: &Reply) -> Check {
        let plain = &mut self.plain;
        if (plain.now - plain.last_call) * 10 > LEASE * 6 {
            plain.grace_until = plain.now + LEASE;
        }
        (plain.last_call, self.generation) = (plain.now, reply.generation);

        // Timers fire before a call's operations, so under the rules from before them.
        let max_waits =
            WORKERS.map(|worker| plain.rules.workers.iter().find(|old| old.0 == worker).and_then(|old| old.1.max_wait));
        let (after, mut moves) = (self.read().await?, Moves { max_waits, ..Moves::default() });
        moves.eventful = reply.events.iter().map(|event| event.copy.job_id().to_owned()).collect();
        moves.listed = after.parked.values().flatten().cloned().collect();
        moves.listed.extend(after.ready.iter().map(|ticket| ticket.1.job_id().to_owned()));
        for ((position, op), outcome) in (0..).zip(ops).zip(&reply.outcomes) {
            let answers = match op {
                Op::Answer(lane, answers) => Some((lane, answers)),
                _ => op
                    .admission()
                    .filter(|_| {
                        !matches!(
                            outcome,
                            Outcome::Claimed(Claimed::Held)
                                | Outcome::Submitted(Submitted { rest: Some(Rest::Again), .. })
                        )
                    })
                    .map(|to| (&to.lane, &to.answers)),
            };
            for (lane, answer) in
                answers.into_iter().flat_map(|(lane, answers)| answers.iter().map(move |answer| (lane, answer)))
            {
                self.answered(lane, answer, reply.stale.contains(&position))?;
            }
            self.apply(op, outcome, &after, &mut moves)?;
        }
        for event in &reply.events {
            self.happened(event, &mut moves)?;
        }
        self.follow_permit(&after, 2 * LEASE, &mut moves);
        self.place_jobs(&after, reply, &mut moves)?;
        self.check_priorities(&after, reply)?;
        self.stored = after;
        self.check_strays(ops, reply).await?;
        self.settled = !reply.more;
        self.update_waits(ops, &moves, reply);
        self.check_limits(&moves)?;
        self.check_rounds(&moves)?;
        self.check_turns(&moves, reply)?;
        self.check_reports().await
    }

    fn answered(&mut self, lane: &LaneId, answer: &crate::store::op::Answer, refused: bool) -> Check {
        let now = self.plain.now;
        let controls = self.plain.controls(&lane.semaphore(answer.level));
        // Once no process can still remember an older answer, Redis may forget the refresh.
        controls.refreshed.take_if(|(generation, until)| *until <= now && !refused && answer.generation < *generation);
        ensure!(
            self.plain.answer(lane, answer) == refused,
            "an answer from before a refresh was taken, or a later one refused"
        );
        Ok(())
    }

    fn apply(&mut self, op: &Op, outcome: &Outcome, after: &Stored, moves: &mut Moves) -> Check {
        let plain = &mut self.plain;
        match (op, outcome) {
            (Op::Submit(..), Outcome::Submitted(Submitted { rest: Some(Rest::Again), .. })) => {}
            (Op::Submit(_, entries), Outcome::Submitted(Submitted { rest: Some(Rest::Duplicate(survivor)), .. })) => {
                self.found_duplicate(entries[0].open("").unwrap().0.id(), survivor.id(), moves)?
            }
            (Op::Submit(to, entries), &Outcome::Submitted(Submitted { ready, parked, rest })) => {
                let (rule, backlog) =
                    (plain.worker_rule(to.lane.worker()).clone(), after.parked.get(&to.lane).map_or(0, Vec::len));
                let dropping = plain.controls(&to.lane.semaphore(Level::Worker)).drop;
                ensure!(!dropping || ready + parked == 0, "a dropped worker took a job");
                let excused = dropping
                    || rest == Some(Rest::Dropped) && rule.discard
                    || rest == Some(Rest::BacklogFull) && rule.max_lane_backlog.is_some();
                ensure!(ready + parked == entries.len() || excused, "jobs were {rest:?} for no reason");
                // Ready jobs that are parked again may take a lane over its cap.
                let returned = self.stored.ready.iter().any(|ticket| !after.ready.contains(ticket));
                let capped = rule.max_lane_backlog.is_none_or(|cap| backlog as u64 <= cap);
                ensure!(parked == 0 || returned || capped, "a lane is over its cap");
                for (position, entry) in entries.iter().enumerate() {
                    let id = entry.open("").unwrap().0.id().to_owned();
                    if position < ready + parked { plain.park(&id) } else { plain.leave(&id, State::Over) }
                }
                if ready + parked > 0 {
                    self.took_name(entries[0].open("").unwrap().0.id(), moves)?;
                }
            }
            (Op::Claim(claim, stage), Outcome::Claimed(claimed)) => {
                self.claimed(claim, stage, claimed.clone(), moves)?
            }
            (Op::Release(hold, _), _) => {
                let stood = self.stored.running.iter().any(|(holder, _)| *holder == hold.holder);
                ensure!(
                    stood == (*outcome == Outcome::Vacated(Vacated::Done)),
                    "a release of {hold:?} answered {outcome:?}"
                );
                plain.leases.remove(hold).into_iter().for_each(|(job, _)| plain.leave(&job, State::Over));
            }
            (Op::ReleaseAgain(holder, _), Outcome::Vacated(vacated)) => {
                let stood = self.stored.running.iter().any(|running| running.0 == *holder);
                ensure!(stood == (*vacated == Vacated::Done), "a second release of {holder:?} answered {vacated:?}");
            }
            (Op::Abandon { place, copy, unstarted, .. }, Outcome::Vacated(vacated)) => {
                let (id, stood) = (copy.job_id(), plain.leases.remove(place).is_some());
                ensure!(!stood || *vacated == Vacated::Done, "{place:?} was lost before it was abandoned");
                // A kept job whose lease was reaped has been recovered already.
                if unstarted.is_some() && (stood || !place.kept) {
                    plain.park(id);
                    moves.fronted.insert(id.into());
                    if !place.kept {
                        let job = plain.jobs.get_mut(id).unwrap();
                        (job.parked_at, job.recoveries) = (plain.now, 0);
                    }
                } else if stood {
                    plain.leave(id, State::Over);
                    moves.kept.extend(place.kept.then(|| id.into()));
                }
            }
            (Op::BackOff { place, copy, semaphore, hold, .. }, Outcome::Vacated(Vacated::Done)) => {
                let (id, now) = (copy.job_id(), plain.now);
                plain.leases.remove(place);
                plain.controls(semaphore).hold = plain.controls(semaphore).hold.max(now + hold);
                plain.park(id);
                let job = plain.jobs.get_mut(id).unwrap();
                (job.parked_at, job.recoveries) = (now, if place.kept { job.recoveries } else { 0 });
                moves.fronted.insert(id.into());
                moves.exhausted.extend((place.past.back_offs >= MAX_BACK_OFFS).then(|| id.into()));
            }
            (Op::Charge(lane, more), _) => match u64::try_from(*more) {
                Ok(more) => plain.pay(lane, more),
                Err(_) => path(lane).iter().for_each(|id| plain.controls(id).starts.clear()),
            },
            (Op::Permit { waits, .. }, Outcome::Permitted(answer)) => {
                self.asked_for_permit(*waits, *answer, after, moves)?
            }
            (Op::Withdraw(..), _) => {
                let (place, id) = self.asked_permit.as_ref().unwrap();
                plain.leases.remove(place);
                plain.leave(id, State::Over);
            }
            (Op::Reject(copy, ..), Outcome::Done(_)) => {
                let job = &plain.jobs[copy.job_id()];
                if job.valid.contains(copy) && job.state != State::Aside {
                    moves.rejected.push(copy.job_id().into());
                }
            }
            (Op::Ran(copy), Outcome::Done(_)) => {
                if plain.jobs[copy.job_id()].valid.contains(copy) {
                    plain.leave(copy.job_id(), State::Over);
                }
            }
            (Op::Forget(worker), &Outcome::Forgotten(Forgotten { remaining })) => {
                let id = SemaphoreId::worker(worker);
                let jobs = plain.held(&id) + plain.count(&id, |state| *state == State::Parked);
                ensure!(remaining > 0 || jobs == 0, "{worker} was forgotten with {jobs} jobs");
                plain.forget(worker, remaining == 0);
            }
            (Op::Beat, Outcome::Beat(beat)) => {
                let running = |hold: &Place| after.running.iter().any(|(holder, _)| *holder == hold.holder);
                let dead = plain.leases.iter().any(|(hold, lease)| lease.1 <= plain.now && running(hold));
                ensure!(dead == beat.dead_leases, "a beat said {beat:?} of the dead leases");
            }
            (Op::Declare { rules, .. }, _) => plain.declare(rules),
            (Op::Set(id, setting, _), _) => plain.set(id, setting, self.generation),
            (Op::Health { worker, reading, period, floor }, _) => {
                plain.health(&SemaphoreId::worker(worker), *reading, *period, (*floor).into());
            }
            (Op::Purge { lane, .. } | Op::Sift { lane, .. }, Outcome::Cleared(Cleared { jobs: discarded, .. })) => {
                let stored = |id: &String| {
                    after.parked.get(lane).is_some_and(|parked| parked.contains(id))
                        || after
                            .ready
                            .iter()
                            .map(|ticket| &ticket.1)
                            .chain(&after.aside)
                            .any(|copy| copy.job_id() == id)
                };
                let gone: Vec<_> = plain.parked(lane).into_iter().filter(|id| !stored(id)).collect();
                let meant = |id: &String| match op {
                    Op::Sift { verdicts, .. } => {
                        verdicts.iter().any(|(entry, discard)| *discard && entry.ends_with(&format!(":{id}")))
                    }
                    Op::Purge { cutoff, .. } => plain.jobs[id].parked_at <= *cutoff,
                    _ => false,
                };
                ensure!(
                    gone.len() as u64 == *discarded && gone.iter().all(meant),
                    "a purge of {discarded} took {gone:?}"
                );
                gone.iter().for_each(|id| plain.leave(id, State::Over));
            }
            (Op::EndAside { names, replay }, Outcome::Cleared(Cleared { jobs, .. })) => {
                let aside = names.iter().map(|name| name.job_id()).filter(|id| plain.jobs[*id].state == State::Aside);
                let ended = Vec::from_iter(aside.take(*jobs as usize));
                ensure!(ended.len() as u64 == *jobs, "{jobs} of {names:?} were set aside, not {ended:?}");
                for id in ended {
                    if *replay {
                        plain.park(id);
                        let job = plain.jobs.get_mut(id).unwrap();
                        (job.parked_at, job.recoveries) = (plain.now, 0);
                    } else {
                        plain.leave(id, State::Over);
                    }
                }
            }
            (Op::PurgeReady(name, _), Outcome::Cleared(Cleared { jobs: 1, .. })) => {
                plain.leave(name.job_id(), State::Over)
            }
            (
                _,
                Outcome::Done(_) | Outcome::Tended(_) | Outcome::Moves(_) | Outcome::Packing(_) | Outcome::Moved(_),
            ) => {}
            _ => return Err(format!("{op:?} answered {outcome:?}")),
        }
        Ok(())
    }

    fn claimed(&mut self, claim: &Claim, stage: &Stage, outcome: Claimed, moves: &mut Moves) -> Check {
        let (plain, id) = (&mut self.plain, claim.copy.job_id());
        let (lane, state) = (plain.jobs[id].lane.clone(), plain.jobs[id].state.clone());
        let valid = plain.jobs[id].valid.contains(&claim.copy);
        let fresh = state == State::Outside && self.retries.contains(id);
        let granted = if let Stage::Granted(place, _) = stage { Some(place) } else { None };
        let newcomer = fresh && granted.is_none();
        let dropping = newcomer && plain.controls(&lane.semaphore(Level::Worker)).drop;
        let right = match &outcome {
            Claimed::Held => granted.is_some_and(|hold| plain.renew(&hold.holder)),
            _ if state == State::Running && granted.is_some_and(|hold| plain.leases.contains_key(hold)) => false,
            Claimed::NeedsEntry => fresh,
            Claimed::Duplicate(_) => fresh && !claim.is_stamped(),
            Claimed::Void => !valid && !fresh,
            Claimed::Granted(hold) if hold.kept != plain.worker_rule(lane.worker()).recover.is_some() => false,
            Claimed::Granted(_) | Claimed::Parked if fresh => !dropping,
            Claimed::Granted(_) => valid,
            Claimed::Parked => valid && state == State::Aside,
            Claimed::Again => {
                valid && path(&lane).iter().any(|id| plain.held(id) > plain.limit(id) || plain.rate(id).is_some())
            }
            Claimed::Dropped => newcomer && (dropping || plain.worker_rule(lane.worker()).discard),
            _ => false,
        };
        ensure!(
            right,
            "a claim of {:?} answered {outcome:?}; the job was {state:?}, and the copy valid: {valid}",
            claim.copy
        );
        if fresh {
            let job = plain.jobs.get_mut(id).unwrap();
            (job.parked_at, job.recoveries) = (plain.now, 0);
        }
        let is_new = newcomer && !claim.is_stamped();
        let while_running = self.asking.is_some_and(|unique| unique.while_running);
        match outcome {
            Claimed::Granted(hold) => {
                let had_its_name = plain.jobs[id].has_its_name;
                if !matches!(state, State::Ready(_)) {
                    moves.admitted.push(lane.clone());
                    moves.passed.push((id.into(), plain.parked(&lane)));
                }
                plain.leave(id, State::Running);
                plain.leases.insert(hold.clone(), (id.into(), plain.now + LEASE));
                self.holds.push(hold);
                moves.started.push((lane, claim.asks.cost.unwrap_or(1).into()));
                if is_new {
                    self.took_name(id, moves)?;
                }
                let job = self.plain.jobs.get_mut(id).unwrap();
                job.has_its_name = while_running && (job.has_its_name || had_its_name);
            }
            Claimed::Parked => {
                plain.park(id);
                moves.fronted.extend((!newcomer).then(|| id.into()));
                if is_new {
                    self.took_name(id, moves)?;
                }
            }
            Claimed::Duplicate(survivor) => self.found_duplicate(id, survivor.id(), moves)?,
            Claimed::Dropped => plain.leave(id, State::Over),
            _ => {}
        }
        Ok(())
    }

    fn happened(&mut self, Event { kind, lane, copy, detail }: &Event, moves: &mut Moves) -> Check {
        let (plain, id) = (&mut self.plain, copy.job_id());
        let rule = plain.worker_rule(lane.worker()).clone();
        let is_valid = |copy| plain.jobs.get(id).is_some_and(|job| job.valid.contains(copy));
        let in_queue = self.queue.iter().any(|queued| queued.copy.as_ref().is_some_and(is_valid));
        match kind {
            EventKind::Reaped => {
                let holder = HolderId(detail.as_str().into());
                let lease = plain
                    .leases
                    .extract_if(.., |hold, lease| hold.holder == holder && as_stored(&lease.0) == id)
                    .next();
                let id = &*lease.as_ref().map_or(id.into(), |(_, (id, _))| id.clone());
                moves.kept.extend(lease.iter().filter(|(place, _)| place.kept).map(|_| id.into()));
                ensure!(lease.is_some_and(|(_, (_, ends))| ends <= plain.now), "a live lease was reaped");
                ensure!(plain.grace_until <= plain.now, "a lease was reaped just after an outage");
                plain.leave(id, State::Over);
            }
            EventKind::Recovered => {
                ensure!(plain.jobs[id].recoveries < rule.recover.unwrap_or(0), "{id} was recovered once too often");
                plain.park(id);
                plain.jobs.get_mut(id).unwrap().recoveries += 1;
                moves.fronted.insert(id.into());
            }
            EventKind::SetAside => {
                let job = &plain.jobs[id];
                let (justified, keeps_copies) = match &**detail {
                    "waited_too_long" => {
                        let wait = rule.max_wait.or(moves.max_waits[usize::from(lane.worker() == WORKERS[1])]);
                        (wait.is_some_and(|wait| job.parked_at + wait <= plain.now), false)
                    }
                    "recoveries_used" => (job.recoveries >= rule.recover.unwrap_or(0), false),
                    "never_claimed" => (job.valid.len() > 1 || !in_queue, true),
                    "back_offs_used" => (moves.exhausted.iter().any(|exhausted| exhausted == id), false),
                    "undeliverable" => (moves.rejected.iter().any(|rejected| rejected == id), true),
                    _ => (false, false),
                };
                ensure!(justified, "{id} was set aside as {detail}");
                let valid = if keeps_copies { job.valid.clone() } else { BTreeSet::new() };
                plain.leave(id, State::Aside);
                plain.jobs.get_mut(id).unwrap().valid = valid;
            }
            EventKind::BackedOff => ensure!(moves.exhausted.is_empty(), "{id} has backed off once too often"),
            EventKind::Returned | EventKind::Abandoned | EventKind::Resent => {}
        }
        Ok(())
    }

    /// The model knows each lane's order. How far its ready jobs reach is taken from Redis.
    fn place_jobs(&mut self, after: &Stored, reply: &Reply, moves: &mut Moves) -> Check {
        let plain = &mut self.plain;
        for lane in &self.lanes {
            let tickets: Vec<_> =
                after.ready.iter().filter(|ticket| ticket.0 == *lane).map(|ticket| &ticket.1).collect();
            let parked = after.parked.get(lane).cloned().unwrap_or_default();
            let stored: Vec<String> =
                tickets.iter().map(|copy| copy.job_id().to_owned()).chain(parked.clone()).collect();
            let line = plain.lines.get(lane).cloned().unwrap_or_default();
            let rank = |id: &String| plain.jobs.get(id).map(|_| rank(plain.priority(id)));
            let in_turn = |jobs: &[String]| {
                let mut jobs = Vec::from_iter(jobs.iter().filter(|id| !moves.fronted.contains(*id)).cloned());
                jobs.sort_by_key(rank);
                jobs
            };
            let same_jobs = BTreeSet::from_iter(&line) == BTreeSet::from_iter(&stored) && line.len() == stored.len();
            ensure!(same_jobs && in_turn(&line) == in_turn(&stored), "{lane:?} holds {stored:?}, not {line:?}");
            let waiting = |id: &&String| {
                self.stored.parked.get(lane).is_some_and(|before| before.contains(id)) && parked.contains(id)
            };
            for (position, id) in stored.iter().enumerate().filter(|(_, id)| moves.fronted.contains(*id)) {
                let is_first = !stored[..position].iter().filter(waiting).any(|other| rank(other) == rank(id));
                ensure!(is_first, "a job did not go to the front");
            }

            for (position, id) in stored.iter().enumerate() {
                let job = plain.jobs.get_mut(id).unwrap();
                let state = tickets.get(position).map_or(State::Parked, |&ticket| State::Ready(ticket.clone()));
                if job.state != state {
                    moves.admitted.extend((state != State::Parked).then(|| lane.clone()));
                    job.valid.clear();
                    job.state = state;
                }
            }
            plain.lines.insert(lane.clone(), stored);
        }
        for push in &reply.pushes {
            let job = plain.jobs.get_mut(push.copy.job_id()).unwrap();
            ensure!(matches!(job.state, State::Ready(_)), "a job that is {:?} is to be pushed", job.state);
            ensure!(
                matches!(&push.entry, Delivery::Enclosed(entry) if entry.open("").is_some_and(|(opened, _)| opened.id() == push.copy.job_id())),
                "a push has the wrong entry"
            );
            job.valid.insert(push.copy.clone());
            moves.resumed.extend(push.resumed.then(|| push.lane.clone()));
        }
        for (id, job) in &plain.jobs {
            let aside = after.aside.iter().filter(|name| name.job_id() == id).count();
            ensure!(
                aside == usize::from(job.state == State::Aside),
                "{id} is {:?}, and set aside {aside} times",
                job.state
            );
            ensure!(
                !matches!(job.state, State::Ready(_)) || !job.valid.is_empty(),
                "{id} is ready, but no copy was sent"
            );
        }
        for id in &moves.kept {
            ensure!(plain.jobs[id].state != State::Over, "{id} was kept, but was neither recovered nor set aside");
        }
        for id in &moves.rejected {
            ensure!(plain.jobs[id].state == State::Aside, "{id} was rejected, but not set aside");
        }
        for (id, ahead) in &moves.passed {
            ensure!(ahead.iter().all(|other| plain.jobs[other].state != State::Parked), "{id} overtook {ahead:?}");
        }
        let running = BTreeSet::from_iter(
            plain.leases.iter().map(|(hold, (job, _))| (hold.holder.clone(), as_stored(job).into())),
        );
        ensure!(running == after.running, "{:?} are running, not {:?}", after.running, plain.leases);
        Ok(())
    }
}
