//! A fleet around the group: a job queue, the holders of slots, and the calls that they make.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use fastrand::Rng;

use super::{
    Check, checks, ensure,
    ledger::{Held, Ledger, id_of},
    limits::{Limits, NEVER, Rules, limits_of},
    rig::{self, Found, LEASE, Look, Rig, State},
    shape::{Shape, one_in},
    told,
};
use crate::{
    Job,
    protocol::{
        backlog::{
            chunk::ChunkRecord,
            entry::{Asks, Entry},
        },
        call::{
            op::{Answer, Claim, Op, Says},
            outcome::{Event, EventKind, Outcome},
            reply::{Delivery, Reply},
        },
        ids::{HolderId, LaneId, LeaseId, RecordId},
    },
};

/// How many lines of its story a run that fails shows. `JOBGATE_STORY` gives another number.
const STORY: usize = 12;

/// A job in the runner's queue.
#[derive(Clone, Copy, Debug)]
pub struct Queued {
    pub id: usize,
    pub stamp: Option<u64>,
    pub needs_entry: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Life {
    /// It has asked for a permit at this time, and has not heard that it has it.
    Waiting(u64),
    Alive,
    /// It renews no lease, but may yet say how its job has ended.
    Frozen,
    Dead,
}

#[derive(Clone, Debug)]
pub struct Holder {
    pub life: Life,
    pub record: RecordId,
    pub held: Held,
    pub claim: Option<Arc<Claim>>,
}

pub struct World<'a> {
    pub rig: &'a mut Rig,
    pub random: Rng,
    pub shape: Shape,
    pub ledger: Ledger,
    /// The group after the last call, with the jobs of its chunks.
    pub look: Look,
    /// Every job that has been made, by its id, as a consumer sees it.
    pub made: Vec<(LaneId, Asks)>,
    pub queue: Vec<Queued>,
    pub holders: BTreeMap<HolderId, Holder>,
    pub chunks: HashMap<ChunkRecord, Vec<Entry>>,
    /// Operations that follow from earlier answers, and are yet to be sent.
    pub later: Vec<Op>,
    /// The rules that the next declaration has, and the jobs that the next purge names.
    pub declaring: Rules,
    pub doomed: Vec<usize>,
    /// Whether calls fail, and consumers and pushes go astray.
    pub is_rough: bool,
    pub more: bool,
    pub met: BTreeSet<String>,
    story: Vec<String>,
}

fn name_of(value: &impl std::fmt::Debug) -> String {
    format!("{value:?}").chars().take_while(char::is_ascii_alphabetic).collect()
}

pub fn entry_id(entry: &Entry) -> usize {
    id_of(entry.open("").expect("the model's entries are whole").0.id())
}

fn describe(op: &Op) -> String {
    match op {
        Op::Submit { admission, entries, delay, .. } => {
            let jobs = Vec::from_iter(entries.iter().map(|entry| (entry_id(entry), entry.asks())));
            format!("Submit {:?} {jobs:?} {delay:?}", admission.lane.0)
        }
        Op::Claim { claim, .. } => {
            let Claim { copy, stamped, holder, asks, admission, .. } = &**claim;
            format!("Claim {} stamped: {stamped} by {} {:?} {asks:?}", copy.0, holder.0, admission.lane.0)
        }
        Op::Declare { .. } => "Declare".into(),
        other => format!("{other:?}"),
    }
}

impl<'a> World<'a> {
    pub async fn new(rig: &'a mut Rig, seed: u64) -> Check<Self> {
        let mut random = Rng::with_seed(seed);
        rig.reset([48, 2, 6, 48, 48][random.usize(..5)]).await?;
        let shape = Shape::new(&mut random, seed);
        let declaring = shape.any_rules(&mut random);
        let (ledger, look, made, queue, holders, chunks, later, doomed, met, story) = Default::default();
        let (is_rough, more) = (false, false);
        let mut world = Self {
            rig,
            random,
            shape,
            ledger,
            look,
            made,
            queue,
            holders,
            chunks,
            later,
            declaring,
            doomed,
            is_rough,
            more,
            met,
            story,
        };
        world.call(vec![rig::declare(&world.declaring)]).await?;
        world.is_rough = true;
        Ok(world)
    }

    /// The last calls, and the limits.
    pub fn story(&self) -> String {
        let lines = std::env::var("JOBGATE_STORY").map_or(STORY, |lines| lines.parse().unwrap());
        let last = self.story[self.story.len().saturating_sub(lines)..].join("\n");
        super::in_short(&format!("{last}\nwith a budget of {} and {:?}", self.rig.budget, self.ledger.limits))
    }

    pub fn job(&self, id: usize) -> Job {
        Job::new(id.to_string(), self.made[id].0.worker(), "default", *b"[]")
    }

    /// Whether a mishap that comes once in so many times comes now.
    pub fn mishap(&mut self, times: u32) -> bool {
        self.is_rough && one_in(&mut self.random, times)
    }

    /// Lets time pass, in which the living renew their leases.
    pub async fn pass(&mut self, millis: u64) -> Check {
        self.rig.pass(millis).await?;
        let living = self.holders.iter().filter(|(_, holder)| holder.life == Life::Alive);
        let leases =
            Vec::from_iter(living.map(|(id, holder)| LeaseId { job: holder.record.clone(), holder: id.clone() }));
        if !leases.is_empty() && (self.rig.now - millis) / (LEASE / 4) != self.rig.now / (LEASE / 4) {
            let gone = told(self.rig.store.renew(Duration::from_millis(LEASE), &leases).await)?;
            ensure!(gone.is_empty(), "a living holder has lost its lease: {:?}", leases[gone[0]]);
        }
        Ok(())
    }

    /// Sends a call until it is answered. It may fail halfway, lose its reply, or be followed by an older one.
    async fn send(&mut self, ops: &[Op], congested: bool) -> Check<Reply> {
        self.rig.number += 1;
        let (number, mut fails) = (self.rig.number, self.mishap(6));
        let reply = loop {
            if fails {
                let position = if self.random.bool() { self.random.i32(1..20) } else { -self.random.i32(1..8) };
                self.story.push(format!("  the command at {position} fails"));
                self.rig.fail_at(position).await?;
            }
            match self.rig.send(number, ops, congested).await {
                Err(_) if fails => fails = self.random.bool(),
                reply => break reply?,
            }
        };
        if fails || !self.mishap(12) {
            return Ok(reply);
        }
        let (before, repeat) = (self.rig.look().await?, self.rig.send(number, ops, congested).await?);
        let copies = |reply: &Reply| Vec::from_iter(reply.pushes.iter().map(|push| push.copy.clone()));
        ensure!(repeat.answers.results == reply.answers.results, "a repeated call has other results: {repeat:?}");
        ensure!(copies(&repeat).iter().all(|copy| copies(&reply).contains(copy)), "a repeated call pushes more");
        ensure!(self.rig.send(number - 1, ops, congested).await.is_err(), "a call is run after a later one");
        ensure!(self.rig.look().await? == before, "a repeated call has changed the group");
        Ok(repeat)
    }

    /// Makes a call, has the model follow it, and checks the promises. Returns its results.
    pub async fn call(&mut self, ops: Vec<Op>) -> Check<Vec<Outcome>> {
        let congested = self.mishap(20);
        self.story.push(format!("at {}{}", self.rig.now % 1_000_000, if congested { ", congested" } else { "" }));
        let reply = self.send(&ops, congested).await?;
        let (results, events) = (&reply.answers.results, &reply.answers.events);
        self.story.extend(ops.iter().zip(results).map(|(op, result)| format!("  {} => {result:?}", describe(op))));
        self.story.extend(events.iter().map(|event| format!("  {:?} {} {}", event.kind, event.job_id, event.detail)));
        self.story.extend(reply.pushes.iter().map(|push| format!("  push {} {}", push.copy.0, push.job.0)));
        self.met.extend(results.iter().map(name_of).chain(events.iter().map(|event| name_of(&event.kind))));

        let after = self.look_with_chunks().await?;
        let (limits, owed) = (self.ledger.limits.clone(), self.ledger.owed.clone());
        self.ledger.now = self.rig.now;
        self.end_lapsed_permits(&after);
        let mut unplaced = events.clone();
        for (op, result) in ops.iter().zip(results) {
            self.follow(op, result, &mut unplaced)?;
        }
        self.ledger.close_call(&after)?;
        self.follow_events(&mut unplaced, &limits)?;
        self.start_served_permits(&after, &limits)?;
        for (holder, cost) in std::mem::take(&mut self.ledger.costs) {
            self.ledger.spending.correct(&holder, |_| cost);
        }

        checks::jobs_are_kept(&self.ledger, &after)?;
        checks::order_is_kept(&self.ledger, &owed, &self.look, &after)?;
        if !reply.head.more && !congested {
            checks::ready_jobs_fit(&self.ledger, &after)?;
            checks::no_slot_is_idle(&self.ledger, &after, self.shape.most_slots)?;
        }
        (self.look, self.more) = (after, reply.head.more);
        self.deliver(&reply)?;
        Ok(reply.answers.results)
    }

    async fn look_with_chunks(&self) -> Check<Look> {
        let mut look = self.rig.look().await?;
        for (lane, _, record) in &look.chunks {
            look.jobs.extend(self.chunks[record].iter().map(|entry| Found {
                id: Some(entry_id(entry)),
                lane: lane.clone(),
                state: State::Parked,
                record: None,
                holder: None,
                confirmed: None,
                copies: Vec::new(),
                listed: None,
            }));
        }
        Ok(look)
    }

    /// Pushes the copies, and loads the chunks, that a reply asks for.
    fn deliver(&mut self, reply: &Reply) -> Check {
        for push in &reply.pushes {
            let id = id_of(push.copy.job_id());
            let is_its_own = matches!(&push.entry, Delivery::Enclosed(entry) if entry_id(entry) == id);
            ensure!(is_its_own || self.look.job(id).is_none(), "{:?} comes with another job's entry", push.copy);
            if !self.mishap(20) {
                self.queue.push(Queued { id, stamp: Some(push.copy.stamp()), needs_entry: false });
                let is_confirmed = !self.mishap(8);
                self.later.extend(is_confirmed.then(|| Op::Confirm { copy: push.copy.clone() }));
            }
        }
        for wanted in reply.head.loads.iter().cloned() {
            let (lane, kind, entries) = (wanted.lane, wanted.kind, self.chunks[&wanted.record].clone());
            self.later.push(Op::Load { lane, kind, record: wanted.record, entries, trouble: None });
        }
        Ok(())
    }

    fn is_running(look: &Look, holder: &HolderId) -> bool {
        look.jobs.iter().any(|job| job.state == State::Running && job.holder.as_ref() == Some(holder))
    }

    /// A permit whose caller has fallen silent may go at any point in a call.
    fn end_lapsed_permits(&mut self, after: &Look) {
        for (id, holder) in &self.holders {
            if matches!(holder.life, Life::Waiting(asked) if asked + 1000 <= self.rig.now)
                && !Self::is_running(after, id)
            {
                self.ledger.held.remove(id);
            }
        }
    }

    /// No answer says when in a call a waiting permit started. It must fit each limit as that was `before`, or is now.
    fn start_served_permits(&mut self, after: &Look, before: &Limits) -> Check {
        let ledger = &mut self.ledger;
        for (id, Holder { held, .. }) in self.holders.iter().filter(|(_, holder)| holder.claim.is_none()) {
            if ledger.held.contains_key(id) || !Self::is_running(after, id) {
                continue;
            }
            for limit in limits_of(&held.lane) {
                ledger.fits(before, &limit, &held.asks).or_else(|_| ledger.fits(&ledger.limits, &limit, &held.asks))?;
                let mut rates = before.rates(&limit, ledger.now);
                rates.retain(|rate| ledger.limits.rates(&limit, ledger.now).contains(rate));
                ledger.spending.spend(&limit, &rates, id, held.asks.cost.unwrap_or(1), ledger.now);
            }
            ledger.held.insert(id.clone(), held.clone());
        }
        Ok(())
    }

    /// Follows the jobs that were set aside between operations, under the rules from `before` the call or after it.
    fn follow_events(&mut self, events: &mut Vec<Event>, before: &Limits) -> Check {
        for event in events.drain(..).filter(|event| event.kind == EventKind::SetAside) {
            let waits = [before, &self.ledger.limits].map(|limits| limits.rules.workers[event.lane.worker()].max_wait);
            self.ledger.set_aside(id_of(&event.job_id), &event.detail, waits.into_iter().flatten().min())?;
        }
        Ok(())
    }

    /// Follows what an operation has done to a job that it ended or found lost.
    fn follow_job(&mut self, id: Option<usize>, events: &mut Vec<Event>) -> Check {
        let is_its = |event: &mut Event| {
            event.kind == EventKind::SetAside && event.detail != "waited_too_long" && event.job_id.parse().ok() == id
        };
        events
            .extract_if(.., is_its)
            .try_for_each(|event| self.ledger.set_aside(id_of(&event.job_id), &event.detail, None))
    }

    fn follow(&mut self, op: &Op, result: &Outcome, events: &mut Vec<Event>) -> Check {
        match (op, result) {
            (_, Outcome::Failed(cause)) if !cause.contains("command called from script") => {
                return Err(format!("the Lua fails: {cause}"));
            }
            (Op::Claim { claim, .. }, Outcome::Failed(_) | Outcome::NeedsEntry) => {
                let needs_entry = *result == Outcome::NeedsEntry;
                self.queue.push(Queued { id: id_of(claim.job.id()), stamp: claim.job.stamp(), needs_entry });
            }
            (Op::Load { .. } | Op::PackEnd { .. }, Outcome::Failed(_)) => self.later.push(op.clone()),
            (_, Outcome::Failed(_)) => {}
            (Op::Submit { admission, entries, delay, .. }, Outcome::Submitted(submitted)) => {
                let at = delay.map(|delay| self.ledger.now + delay);
                for (position, entry) in entries.iter().enumerate() {
                    let (id, lane, asks) = (entry_id(entry), &admission.lane, &entry.asks());
                    match submitted.rest.as_deref() {
                        _ if position < submitted.ready + submitted.parked => {
                            self.ledger.accept(id, lane, asks, at, events)?
                        }
                        Some(Outcome::Duplicate(survivor)) => {
                            self.ledger.merge(id, lane, asks, at, id_of(survivor.id()))?
                        }
                        Some(Outcome::BacklogFull) => {}
                        other => return Err(format!("a submit is answered {other:?}")),
                    }
                }
            }
            (Op::Claim { claim, .. }, _) => self.follow_claim(claim, result, events)?,
            (Op::Permit { admission, job, holder, asks, waits }, Outcome::Granted(_) | Outcome::NoRoom(_)) => {
                let held = Held { job: None, lane: admission.lane.clone(), asks: asks.clone() };
                let is_granted = matches!(result, Outcome::Granted(_));
                if self.holders.remove(holder).is_none() && is_granted {
                    self.ledger.start(holder, held.clone())?;
                }
                let life = if is_granted { Life::Alive } else { Life::Waiting(self.rig.now) };
                if is_granted || *waits {
                    self.holders.insert(holder.clone(), Holder { life, record: job.clone(), held, claim: None });
                }
            }
            (Op::Release(release), _) => {
                let job = self.holders.remove(&release.holder).and_then(|holder| holder.held.job);
                self.ledger.released(release, job, result)?;
                self.follow_job(job, events)?;
            }
            (Op::Visit, _) => {
                for reaped in Vec::from_iter(events.extract_if(.., |event| event.kind == EventKind::Reaped)) {
                    let holder = HolderId(reaped.detail.into());
                    let is_alive = self.holders.get(&holder).is_some_and(|holder| holder.life == Life::Alive);
                    ensure!(!is_alive, "a living holder has lost its lease: {holder:?}");
                    let job = self.ledger.held.remove(&holder).and_then(|held| held.job);
                    job.iter().for_each(|id| self.ledger.cut_short(*id));
                    self.follow_job(job, events)?;
                }
            }
            (Op::Located { job, .. }, _) => {
                let id =
                    self.look.jobs.iter().find(|found| found.record.as_ref() == Some(job)).and_then(|found| found.id);
                let is_lost = |event: &Event| event.kind == EventKind::BackedOff || event.detail == "failed_too_often";
                if let Some(id) =
                    id.filter(|id| events.iter().any(|event| is_lost(event) && id_of(&event.job_id) == *id))
                {
                    self.ledger.cut_short(id);
                }
                self.follow_job(id, events)?;
            }
            (Op::Answer { answers }, Outcome::Done) => {
                for Answer { of, says, .. } in answers {
                    let Says::Limit(limit) = says else { continue };
                    self.ledger.limits.answers.insert(of.clone(), *limit);
                }
            }
            (Op::Declare { .. }, Outcome::Done) => self.ledger.limits.rules = self.declaring.clone(),
            (Op::Set { limit, control, lasts, clear, .. }, Outcome::Set { .. }) => {
                let ends = lasts.map_or(NEVER, |lasts| self.rig.now + lasts);
                control.iter().for_each(|control| self.ledger.limits.set(limit, control, ends));
                clear.iter().for_each(|subject| self.ledger.limits.clear(limit, subject));
            }
            (Op::EndRecords { jobs, state: "aside", replay }, Outcome::Cleared(count)) => {
                ensure!(*count as usize == jobs.len(), "only {count} of the jobs set aside were found");
                jobs.iter().for_each(|(_, id)| self.ledger.take_from_aside(id_of(id), *replay));
            }
            (Op::EndRecords { .. } | Op::Discard { .. } | Op::ReplaceChunk { .. }, Outcome::Cleared(1..)) => {
                self.doomed.iter().for_each(|id| self.ledger.end(*id));
            }
            _ => {}
        }
        Ok(())
    }

    fn follow_claim(&mut self, claim: &Arc<Claim>, result: &Outcome, events: &[Event]) -> Check {
        let is_dead = |holder: &HolderId| self.holders[holder].life == Life::Dead;
        self.ledger.claimed(claim, result, events, is_dead)?;
        let id = id_of(claim.job.id());
        if let Outcome::Granted(grant) = result {
            let (held, claim) = (self.ledger.held[&claim.holder].clone(), claim.clone());
            let holder = Holder { life: Life::Alive, record: grant.job.clone(), held, claim: Some(claim.clone()) };
            self.holders.insert(claim.holder.clone(), holder);
        } else if *result == Outcome::Parked && self.mishap(6) {
            // The consumer has not heard, and puts the job back.
            self.queue.push(Queued { id, stamp: Some(claim.copy.stamp()), needs_entry: false });
        } else {
            self.later.push(Op::Seen { copy: claim.copy.clone() });
        }
        Ok(())
    }
}
