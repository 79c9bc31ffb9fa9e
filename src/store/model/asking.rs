//! What jobs ask for: priorities, costs, names, back-offs and permits. Every other seed has them.

use super::{
    Check,
    compare::Moves,
    ensure,
    plain::{LEASE, Plain, State, path},
    world::{Stored, World},
};
use crate::{
    Level, Priority,
    store::{
        entry::{Asks, Entry},
        ids::{LaneId, Place},
        op::{Admission, Op},
        outcome::{Outcome, Permitted},
        reply::Reply,
    },
};

/// The model's one rate gives a token in this many milliseconds.
pub const TOKEN: u64 = 100;

pub const MAX_BACK_OFFS: u32 = 1;
pub const MAX_WEIGHT: u32 = 3;

/// A permit's job has an id that starts with this, which is all that Redis calls it.
pub const PERMIT: &str = "permit";

impl Plain {
    fn namesakes<'a>(&'a self, id: &'a str) -> impl Iterator<Item = &'a String> {
        let name = &self.jobs[id].asks.name;
        let same =
            self.jobs.iter().filter(move |(other, job)| name.is_some() && job.asks.name == *name && *other != id);
        same.map(|(other, _)| other)
    }

    /// The job that certainly has this one's name, as it took it when it was new and has not let go.
    pub fn owner_of_name(&self, id: &str) -> Option<String> {
        self.namesakes(id).find(|other| self.jobs[*other].has_its_name).cloned()
    }

    pub fn priority(&self, id: &str) -> Priority {
        self.jobs[id].asks.priority.unwrap_or_default()
    }

    /// A start or a charge has taken so many tokens from the rates of a lane.
    pub fn pay(&mut self, lane: &LaneId, tokens: u64) {
        for id in path(lane) {
            let now = self.now;
            let controls = self.controls(&id);
            controls.last_start = controls.last_start.max(now) + tokens * TOKEN;
        }
    }
}

impl World {
    /// A's jobs have priorities and costs, and B's have names. Where the newest is kept, the model
    /// follows only a newcomer that is `alone` in its call and takes the place of a parked job.
    pub fn asks(&mut self, lane: &LaneId, alone: bool) -> Asks {
        let Some(unique) = self.asking else { return Asks::default() };
        if lane.worker() == "A" {
            let priority = self.pick(&[None, None, Some(Priority::High), Some(Priority::Low)]).unwrap();
            return Asks { priority, cost: self.pick(&[None, None, Some(2), Some(5)]).unwrap(), ..Asks::default() };
        }
        let name = Some(format!("{:?} {}", lane.key(), self.random.u8(..4)));
        let is_ready =
            self.plain.jobs.values().any(|job| job.asks.name == name && matches!(job.state, State::Ready(_)));
        let is_followed = !unique.keep_newest || alone && !is_ready;
        Asks { name: name.filter(|_| is_followed && !self.one_in(4)), ..Asks::default() }
    }

    /// A new job was told that `survivor` stands for it.
    pub fn found_duplicate(&mut self, id: &str, survivor: &str, moves: &Moves) -> Check {
        let (plain, unique) = (&mut self.plain, self.asking.unwrap_or_default());
        if survivor != id {
            let job = &plain.jobs[survivor];
            let stands = matches!(job.state, State::Parked | State::Ready(_))
                || job.state == State::Running && (unique.while_running || moves.eventful.contains(survivor));
            ensure!(stands && plain.namesakes(id).any(|other| other == survivor), "{id} is no duplicate of {survivor}");
            plain.leave(id, State::Over);
            return Ok(());
        }
        let lane = plain.jobs[id].lane.clone();
        let is_gone = |other: &&String| plain.jobs[*other].state == State::Parked && !moves.listed.contains(*other);
        let replaced = plain.namesakes(id).filter(is_gone).find(|other| !moves.eventful.contains(*other)).cloned();
        let replaced = replaced.filter(|_| unique.keep_newest).ok_or(format!("{id} is its own duplicate"))?;
        let old = plain.jobs.get_mut(&replaced).unwrap();
        let kept = (old.parked_at, old.recoveries, std::mem::take(&mut old.has_its_name));
        old.state = State::Over;
        let new = plain.jobs.get_mut(id).unwrap();
        (new.state, (new.parked_at, new.recoveries, new.has_its_name)) = (State::Parked, kept);
        plain.lines.get_mut(&lane).unwrap().iter_mut().filter(|job| **job == replaced).for_each(|job| *job = id.into());
        Ok(())
    }

    /// A new job was accepted, so no other had its name.
    pub fn took_name(&mut self, id: &str, moves: &Moves) -> Check {
        let owner = self.plain.owner_of_name(id).filter(|owner| !moves.eventful.contains(owner));
        ensure!(owner.is_none(), "{id} was accepted beside its duplicate {owner:?}");
        let job = self.plain.jobs.get_mut(id).unwrap();
        job.has_its_name = job.asks.name.is_some();
        Ok(())
    }

    /// No job became ready while one of its lane with a higher priority stayed parked.
    pub fn check_priorities(&self, after: &Stored, reply: &Reply) -> Check {
        for push in reply.pushes.iter().filter(|push| push.resumed) {
            let parked = |stored: &'_ Stored| stored.parked.get(&push.lane).cloned().unwrap_or_default();
            let (before, rank) = (parked(&self.stored), |id: &str| rank(self.plain.priority(id)));
            let passed =
                parked(after).into_iter().find(|id| before.contains(id) && rank(id) < rank(push.copy.job_id()));
            ensure!(passed.is_none(), "{:?} went before {passed:?}, whose priority is higher", push.copy);
        }
        Ok(())
    }

    /// A running job backs off, or reports what it has cost.
    pub async fn report(&mut self) -> Check {
        if self.running_job().is_none() {
            self.work(0, 3, 0).await?;
        }
        let Some((place, job)) = self.running_job().filter(|_| self.asking.is_some()) else { return Ok(()) };
        let (lane, copy) = (self.plain.jobs[&job].lane.clone(), self.spent[&job].clone());
        if self.one_in(3) {
            let more = self.random.i64(-1..4);
            return self.call(vec![Op::Charge(lane, more)]).await.map(drop);
        }
        let asks = Asks { back_offs: Some(place.past.back_offs + 1), ..self.plain.jobs[&job].asks.clone() };
        let entry = Entry::asking(&crate::Job::new(&job, "", "default", "[]"), self.plain.now, &asks);
        let semaphore = lane.semaphore(if lane.key().is_none() || self.one_in(4) { Level::Worker } else { Level::Key });
        let hold = self.pick(&[0, 100, 700]).unwrap();
        self.call(vec![Op::BackOff { place, lane, copy, entry, semaphore, hold }]).await.map(drop)
    }

    /// A caller asks for a permit while jobs end, until it has one or gives up.
    pub async fn permit(&mut self) -> Check {
        if self.asking.is_none() {
            return Ok(());
        }
        let (lane, number) = (self.lane(), self.plain.jobs.len());
        let (id, place) = (format!("{PERMIT} {number}"), Place::of_permit("p", number as u64));
        self.plain.add_job(&id, &lane, Asks::default());
        self.asked_permit = Some((place.clone(), id));
        let admission = Admission { lane: lane.clone(), ruled: true, answers: Vec::new() };
        let ask = Op::Permit { admission, holder: place.holder.clone(), cost: None, waits: !self.one_in(4) };
        let mut granted = false;
        for _ in 0..3 {
            granted = self.call(vec![ask.clone()]).await? == [Outcome::Permitted(Permitted::Granted)];
            if granted {
                break;
            }
            self.end_a_job().await?;
        }
        if !granted || self.one_in(3) {
            self.call(vec![Op::Withdraw(lane, place.holder)]).await?;
        }
        self.asked_permit = None;
        Ok(())
    }

    async fn end_a_job(&mut self) -> Check {
        let Some((place, _)) = self.running_job() else { return Ok(()) };
        let lane = self.lane();
        self.call(vec![Op::Release(place, lane)]).await.map(drop)
    }

    /// A waiter may be given its slots by any call. It then has `lease` to come back for them.
    pub fn follow_permit(&mut self, after: &Stored, lease: u64, moves: &mut Moves) {
        let Some((place, id)) = self.asked_permit.clone() else { return };
        let plain = &mut self.plain;
        if plain.jobs[&id].state != State::Running && after.running.iter().any(|running| running.0 == place.holder) {
            let lane = plain.jobs[&id].lane.clone();
            plain.leave(&id, State::Running);
            plain.leases.insert(place, (id, plain.now + lease));
            self.waits.remove(&lane);
            moves.admitted.push(lane.clone());
            moves.started.push((lane, 1));
        }
    }

    pub fn asked_for_permit(&mut self, waits: bool, answer: Permitted, after: &Stored, moves: &mut Moves) -> Check {
        self.follow_permit(after, LEASE, moves);
        let (plain, (place, id)) = (&mut self.plain, self.asked_permit.clone().unwrap());
        ensure!(plain.renew(&place.holder) == (answer == Permitted::Granted), "a permit was told {answer:?}");
        if answer != Permitted::Granted {
            plain.leave(&id, if waits { State::Parked } else { State::Over });
        }
        Ok(())
    }
}

pub fn rank(priority: Priority) -> usize {
    Priority::ALL.iter().position(|other| *other == priority).unwrap()
}
