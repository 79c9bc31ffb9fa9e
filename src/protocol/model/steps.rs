//! The random operations of producers, consumers and operators.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    Check,
    limits::limits_of,
    rig::{self, Found, State},
    shape::{any_rate, one_in, pick},
    world::{Life, Queued, World},
};
use crate::{
    Limit, Priority,
    protocol::{
        backlog::entry::{Asks, Entry},
        call::{
            op::{Admission, Answer, Claim, Ending, Op, Release, Says},
            setting::{NewControl, Note},
        },
        ids::{HolderId, LaneId, LeaseId, LimitId, RecordId},
    },
};

pub const SUBJECTS: [&str; 6] = ["pause", "limit", "rate", "rate of jobs", "weight", "hold"];

pub fn control(limit: LimitId, control: Option<NewControl>, lasts: Option<u64>, clear: &[&str]) -> Op {
    let note = Note { what: None, who: "model".into(), why: String::new(), unnamed: false, seen: None };
    Op::Set { limit, control, lasts, clear: clear.iter().map(|subject| subject.to_string()).collect(), note }
}

fn answer(limit: Limit, of: LimitId, fresh: bool) -> Answer {
    Answer { of, says: Says::Limit(limit), fresh, generation: 0 }
}

/// The operations of one call, so far.
#[derive(Default)]
struct Batch {
    ops: Vec<Op>,
    /// The holders that speak in it, and the unique names that it asks for. Each comes once.
    holders: BTreeSet<HolderId>,
    names: BTreeSet<String>,
    has_change: bool,
}

impl World<'_> {
    /// Some time passes, and one call is made.
    pub async fn step(&mut self) -> Check {
        let most = pick(&mut self.random, &[2, 2, 10, 10, 40, 40, 40, 150, 150, 900]);
        let millis = self.random.u64(1..=most);
        self.pass(millis).await?;
        match self.random.u8(..24) {
            0..=2 => self.keep_up().await?,
            3 => self.pack().await?,
            4 => self.rig.audit().await?,
            _ => {}
        }
        let mut batch = Batch::default();
        // These go first, so that they find their jobs where they were last seen.
        match self.random.u8(..14) {
            0 => batch.ops.extend(self.purge().await?),
            1 => batch.ops.extend(self.take_from_aside()),
            _ => {}
        }
        for _ in 0..pick(&mut self.random, &[1, 1, 2, 4, 8]) {
            self.add_any(&mut batch);
        }
        let sent = self.random.usize(..=self.later.len());
        let position = self.random.usize(batch.ops.len().min(1)..=batch.ops.len());
        batch.ops.splice(position..position, self.later.drain(..sent));
        self.call(batch.ops).await.map(drop)
    }

    fn add_any(&mut self, batch: &mut Batch) {
        let is_crowded = self.ledger.owed.len() > 30;
        let op = match self.random.u8(..40) {
            0..=6 if !is_crowded => self.submit(batch),
            7..=9 if !is_crowded => {
                let lane = pick(&mut self.random, &self.shape.lanes);
                let id = self.make(&lane, true);
                self.claim_in(batch, Queued { id, stamp: None, needs_entry: false })
            }
            0..=21 if !self.queue.is_empty() => {
                let queued = self.queue.remove(self.random.usize(..self.queue.len().min(3)));
                self.claim_in(batch, queued)
            }
            0..=31 => self.end_any(batch),
            32..=34 => self.ask_for_permit(batch),
            35..=37 if !std::mem::replace(&mut batch.has_change, true) => Some(self.change()),
            38 => self.upset(batch),
            _ => None,
        };
        batch.ops.extend(op);
    }

    /// It has the answers that its process remembers.
    fn admission(&self, lane: &LaneId) -> Admission {
        let remembered = |of| Some(answer(self.ledger.limits.answer(&of)?, of, false));
        Admission { answers: lane.further_limits().filter_map(remembered).collect(), ..rig::admission(lane) }
    }

    fn any_asks(&mut self) -> Asks {
        let (random, shape) = (&mut self.random, &self.shape);
        let cost = (shape.has_rates && one_in(random, 3)).then(|| pick(random, &[2, 3, 4, 7]));
        let slots = Some(random.u32(1..=shape.most_slots)).filter(|slots| *slots > 1 && random.bool());
        Asks { cost, slots, ..Asks::default() }
    }

    fn make(&mut self, lane: &LaneId, may_be_unique: bool) -> usize {
        let (asks, random) = (self.any_asks(), &mut self.random);
        let priorities = [None, None, Some(Priority::High), Some(Priority::Low)];
        let priority = pick(random, &priorities).filter(|_| self.shape.has_priorities);
        let is_unique = may_be_unique && self.declaring.workers[lane.worker()].unique.is_some() && !one_in(random, 4);
        let name = is_unique.then(|| format!("{}{}", lane.worker(), random.u8(..2)));
        self.made.push((lane.clone(), Asks { priority, name, ..asks }));
        self.made.len() - 1
    }

    fn submit(&mut self, batch: &mut Batch) -> Option<Op> {
        let (lane, count) = (pick(&mut self.random, &self.shape.lanes), pick(&mut self.random, &[1, 1, 1, 1, 2, 7]));
        let ids = Vec::from_iter((0..count).map(|_| self.make(&lane, count == 1)));
        let name = self.made[ids[0]].1.name.clone();
        let delay = (name.is_some() && one_in(&mut self.random, 4)).then(|| self.random.u64(1..600));
        let entries = ids.iter().map(|id| Entry::new(&self.job(*id), self.rig.now, &self.made[*id].1)).collect();
        let op = Op::Submit { admission: self.admission(&lane), entries, delay, parent: None };
        name.is_none_or(|name| batch.names.insert(name)).then_some(op)
    }

    fn claim_in(&mut self, batch: &mut Batch, queued: Queued) -> Option<Op> {
        let name = self.made[queued.id].1.name.clone();
        if name.is_none() && self.mishap(15) {
            // A deploy has changed what this job needs, and perhaps its keys.
            let (lane, other) = (&mut self.made[queued.id].0, pick(&mut self.random, &self.shape.lanes));
            if other.worker() == lane.worker() {
                *lane = other;
            }
            let Asks { cost, slots, .. } = self.any_asks();
            (self.made[queued.id].1.cost, self.made[queued.id].1.slots) = (cost, slots);
        }
        (queued.stamp.is_some() || name.is_none_or(|name| batch.names.insert(name))).then(|| self.claim(queued))
    }

    fn new_holder(&mut self) -> HolderId {
        HolderId::new("model", self.random.u64(..1 << 32))
    }

    pub fn claim(&mut self, Queued { id, stamp, needs_entry }: Queued) -> Op {
        let ((lane, asks), job) = (self.made[id].clone(), self.job(id).with_stamp(stamp));
        let claim = Arc::new(Claim::new(self.admission(&lane), job, asks, self.new_holder(), self.rig.now));
        let entries = Vec::from_iter((needs_entry || stamp.is_none()).then(|| claim.entry()));
        Op::Claim { claim, entries, job: None }
    }

    /// One of the holders whose life is `wanted`, and that has not spoken in this call.
    fn any_holder(&mut self, batch: &mut Batch, wanted: impl Fn(Life) -> bool) -> Option<HolderId> {
        let free = self.holders.iter().filter(|(id, holder)| wanted(holder.life) && !batch.holders.contains(*id));
        let id = self.random.choice(Vec::from_iter(free.map(|(id, _)| id.clone())))?;
        batch.holders.insert(id.clone());
        Some(id)
    }

    pub fn release(&self, id: &HolderId, how: Ending) -> Release {
        let holder = &self.holders[id];
        Release::new(LeaseId { job: holder.record.clone(), holder: id.clone() }, holder.held.lane.clone(), how)
    }

    fn end_any(&mut self, batch: &mut Batch) -> Option<Op> {
        let (thaws, now) = (one_in(&mut self.random, 8), self.rig.now);
        let speaks = |life| match life {
            Life::Waiting(asked) => thaws && now < asked + 1000,
            life => life == Life::Alive || thaws && life == Life::Frozen,
        };
        let id = self.any_holder(batch, speaks)?;
        let (lane, is_held) = (self.holders[&id].held.lane.clone(), self.ledger.held.contains_key(&id));
        let limit = pick(&mut self.random, &limits_of(&lane));
        // Whether the hold of a holder that was reaped counts is left open.
        let hold = if is_held { pick(&mut self.random, &[0, 30, 300]) } else { 0 };
        let how = match self.random.u8(..14) {
            _ if lane.is_for_permits() => Ending::Finished,
            0..=2 if self.ledger.limits.is_ordered(&lane) => Ending::Retry,
            0..=3 => Ending::Failed,
            4 => Ending::Unstarted,
            5 => pick(&mut self.random, &[Ending::Cancelled, Ending::Panicked]),
            6 | 7 => Ending::BackOff { limit, hold },
            _ => Ending::Finished,
        };
        let cost = (is_held && self.shape.has_rates && one_in(&mut self.random, 3)).then(|| self.random.u32(1..6));
        Some(Op::Release(Release { cost, ..self.release(&id, how) }))
    }

    fn ask_for_permit(&mut self, batch: &mut Batch) -> Option<Op> {
        let now = self.rig.now;
        let (holder, lane, asks) =
            match self.any_holder(batch, |life| matches!(life, Life::Waiting(asked) if now < asked + 1000)) {
                Some(id) => (id.clone(), self.holders[&id].held.lane.clone(), self.holders[&id].held.asks.clone()),
                None => (self.new_holder(), pick(&mut self.random, &self.shape.lanes).for_permits(), self.any_asks()),
            };
        let (job, waits) = (RecordId::of_permit(&holder), !one_in(&mut self.random, 4));
        Some(Op::Permit { admission: self.admission(&lane), job, holder, asks, waits })
    }

    /// A deploy, a function's new answer, or an operator's control.
    fn change(&mut self) -> Op {
        let random = &mut self.random;
        let limits = limits_of(&pick(random, &self.shape.lanes));
        let (limit, lasts) = (pick(random, &limits), random.bool().then(|| random.u64(1..1500)));
        let new = match random.u8(..12) {
            0..6 if self.ledger.limits.answer(&limit).is_some() => {
                return Op::Answer { answers: vec![answer(pick(random, &[1, 3, 5]).into(), limit, true)] };
            }
            0 | 1 => {
                self.declaring = self.shape.any_rules(random);
                return rig::declare(&self.declaring);
            }
            2 | 3 => {
                return control(limit, Some(NewControl::Pause { limit: Limit::Paused }), Some(random.u64(1..900)), &[]);
            }
            4 | 5 => NewControl::Limit { limit: pick(random, &[Limit::Unlimited, 1.into(), 2.into(), 5.into()]) },
            6 | 7 if self.shape.has_rates => NewControl::Rate { rate: any_rate(random).into() },
            8 => NewControl::Weight { weight: random.u32(1..5) },
            9 => return control(limit, None, None, &[pick(random, &SUBJECTS)]),
            _ => return control(limit, None, None, &SUBJECTS),
        };
        control(limit, Some(new), lasts, &[])
    }

    /// The queue loses a copy, or a process freezes or dies. The runner may bring a dead one's job back.
    fn upset(&mut self, batch: &mut Batch) -> Option<Op> {
        if one_in(&mut self.random, 4) {
            let position = self.queue.iter().position(|queued| queued.stamp.is_some())?;
            self.queue.remove(position);
            return None;
        }
        let id = self.any_holder(batch, |life| life == Life::Alive)?;
        let holder = self.holders.get_mut(&id)?;
        holder.life = pick(&mut self.random, &[Life::Frozen, Life::Dead]);
        let stamp = holder.claim.as_ref()?.job.stamp();
        if holder.life == Life::Dead && stamp.is_some() && self.random.bool() {
            self.queue.push(Queued { id: holder.held.job?, stamp, needs_entry: false });
        }
        None
    }

    pub fn any_job(&mut self, wanted: impl Fn(&Found) -> bool) -> Option<Found> {
        self.random.choice(Vec::from_iter(self.look.jobs.iter().filter(|job| job.id.is_some() && wanted(job)))).cloned()
    }

    fn take_from_aside(&mut self) -> Option<Op> {
        let job = self.any_job(|job| job.state == State::Aside)?;
        let replay = !one_in(&mut self.random, 3);
        Some(Op::EndRecords { jobs: vec![(job.record?, job.id?.to_string())], state: "aside", replay })
    }

    /// Discards one parked or ready job, wherever it is.
    async fn purge(&mut self) -> Check<Option<Op>> {
        let Some(job) = self.any_job(|job| matches!(job.state, State::Parked | State::Ready)) else { return Ok(None) };
        self.doomed = Vec::from_iter(job.id);
        let (id, lane, state) = (self.doomed[0], job.lane, if job.state == State::Ready { "ready" } else { "parked" });
        Ok(Some(match (job.record, job.listed) {
            (Some(record), _) => Op::EndRecords { jobs: vec![(record, id.to_string())], state, replay: false },
            (_, Some((kind, part, position, digest))) => Op::Discard {
                lane,
                kind,
                part,
                from: position.saturating_sub(1),
                to: position + 2,
                doomed: vec![digest],
            },
            _ => self.purge_from_chunk(id).await?,
        }))
    }
}
