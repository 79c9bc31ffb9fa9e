//! The model of jobs: those that the gate owes a run, and who holds slots. It follows the answers to operations.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Check, ensure,
    limits::{Limits, NEVER, Spending, limits_of},
    rig::{Look, State},
};
use crate::{
    Priority,
    protocol::{
        backlog::entry::Asks,
        call::{
            declaration::Unique,
            op::{Claim, Ending, Release},
            outcome::{Event, EventKind, Outcome},
        },
        ids::{HolderId, LaneId, LimitId},
    },
};

/// The first hold after an ordered job has failed.
const FIRST_HOLD: u64 = 1000;

/// A job that the gate has accepted, and that has not ended.
#[derive(Clone, Debug)]
pub struct Owed {
    pub lane: LaneId,
    pub asks: Asks,
    /// When it joins its lane. With newer arguments, it may instead count from when the `latest` came.
    pub joins: u64,
    pub latest: u64,
    /// Its order among the jobs of its kind, unique or not, that join in the same millisecond; if that is defined.
    pub tie: Option<(bool, usize)>,
    /// When a debounced job was first asked for.
    asked: Option<u64>,
    /// Whether a request with its name has to be merged into it.
    has_name: bool,
    /// Who had it last, while that one's word that it has finished is to be taken.
    last_holder: Option<HolderId>,
    back_offs: u32,
    has_moved: bool,
    pub is_aside: bool,
    stops_key: bool,
}

impl Owed {
    pub fn rank(&self) -> u8 {
        [Priority::Low, Priority::Normal].iter().take_while(|p| **p != self.asks.priority.unwrap_or_default()).count()
            as u8
    }

    /// A survivor takes the higher priority and the earlier time, unless a debounce puts it off.
    pub fn absorb(&mut self, request: &Self, rule: Unique, now: u64) {
        if request.rank() > self.rank() {
            self.asks.priority = request.asks.priority;
        }
        if self.joins > now {
            self.joins = match (self.asked, request.asked) {
                (Some(first), Some(_)) => request.joins.min(rule.max_delay.map_or(NEVER, |most| first + most)),
                _ => request.joins.min(self.joins),
            };
            self.latest = self.joins;
        }
        self.last_holder = None;
    }

    /// The same, where the request's arguments are the ones to run.
    pub fn replace(&mut self, request: Self, rule: Unique, now: u64) {
        self.absorb(&request, rule, now);
        (self.lane, self.asks) = (request.lane, Asks { priority: self.asks.priority, ..request.asks });
        (self.latest, self.tie, self.back_offs) = (self.latest.max(now), None, 0);
    }
}

/// A job or a permit that holds slots.
#[derive(Clone, Debug)]
pub struct Held {
    pub job: Option<usize>,
    pub lane: LaneId,
    pub asks: Asks,
}

#[derive(Default)]
pub struct Ledger {
    pub now: u64,
    pub limits: Limits,
    pub spending: Spending,
    pub owed: BTreeMap<usize, Owed>,
    pub held: BTreeMap<HolderId, Held>,
    /// By unique name: until when each job that has started may keep it taken, and the one that must.
    started: BTreeMap<String, BTreeMap<usize, u64>>,
    taken: BTreeMap<String, (usize, u64)>,
    arrivals: usize,
    /// Of the call in hand: requests that have replaced some job, jobs that may have ended, and reported costs.
    pub replacing: Vec<(usize, Owed)>,
    pub may_end: BTreeSet<usize>,
    pub costs: Vec<(HolderId, u32)>,
}

pub fn id_of(text: &str) -> usize {
    text.parse().expect("the model's jobs have numbers")
}

impl Ledger {
    pub fn unique(&self, lane: &LaneId) -> Unique {
        self.limits.rules.workers[lane.worker()].unique.unwrap_or_default()
    }

    fn newcomer(&mut self, lane: &LaneId, asks: &Asks, at: Option<u64>) -> Owed {
        let debounce = self.unique(lane).debounce.filter(|_| asks.name.is_some());
        let joins = at.unwrap_or(0).max(self.now + debounce.unwrap_or(0));
        self.arrivals += 1;
        Owed {
            lane: lane.clone(),
            asks: asks.clone(),
            joins,
            latest: joins,
            tie: (joins == self.now).then_some((asks.name.is_some(), self.arrivals)),
            asked: debounce.filter(|_| at.is_none()).map(|_| self.now),
            has_name: asks.name.is_some(),
            last_holder: None,
            back_offs: 0,
            has_moved: false,
            is_aside: false,
            stops_key: false,
        }
    }

    fn is_running(&self, id: usize) -> bool {
        self.held.values().any(|held| held.job == Some(id))
    }

    /// The gate has taken a job as a new one. `events` are the call's.
    pub fn accept(&mut self, id: usize, lane: &LaneId, asks: &Asks, at: Option<u64>, events: &[Event]) -> Check {
        if let Some(name) = &asks.name {
            let rivals = self.owed.iter().filter(|(_, job)| job.has_name && job.asks.name == asks.name);
            for rival in Vec::from_iter(rivals.map(|(id, _)| *id)) {
                let has_left =
                    events.iter().any(|event| event.kind == EventKind::SetAside && id_of(&event.job_id) == rival);
                ensure!(
                    has_left || at.is_some() && self.is_running(rival),
                    "a unique job is doubled: {id} and {rival}"
                );
                self.owed.entry(rival).and_modify(|job| job.has_name = false);
            }
            let (by, until) = self.taken.remove(name).unwrap_or_default();
            ensure!(until <= self.now || at.is_some(), "a unique job is doubled: {id} came too soon after {by}");
        }
        let job = self.newcomer(lane, asks, at);
        self.owed.insert(id, job);
        Ok(())
    }

    /// The gate has merged a request, and says that the `survivor` stands for it.
    pub fn merge(&mut self, id: usize, lane: &LaneId, asks: &Asks, at: Option<u64>, survivor: usize) -> Check {
        let (request, rule, now) = (self.newcomer(lane, asks, at), self.unique(lane), self.now);
        let name = asks.name.as_ref().ok_or("a job without a name is a duplicate")?;
        let is_running = self.is_running(survivor);
        let is_recent = self.started.get(name).and_then(|jobs| jobs.get(&survivor)).is_some_and(|until| *until > now);
        match self.owed.get_mut(&survivor).filter(|job| job.asks.name == asks.name && !job.is_aside) {
            _ if survivor == id => self.replacing.push((id, request)),
            Some(job) if !is_running => {
                let wants_newest = (rule.keep_newest || rule.debounce.is_some()) && !rule.while_running;
                ensure!(!wants_newest, "the newest arguments are lost: {id} is merged into {survivor}");
                job.absorb(&request, rule, now);
            }
            _ => {
                let has_run =
                    is_recent || rule.while_running && self.held.values().any(|held| held.asks.name == asks.name);
                ensure!(has_run && at.is_none(), "a job is lost: {id} is merged into {survivor}, which will not run");
            }
        }
        Ok(())
    }

    /// Whether a job fits in a limit, under these rules, controls and holds.
    pub fn fits(&self, limits: &Limits, limit: &LimitId, asks: &Asks) -> Check {
        let slots = |asks: &Asks| asks.slots.unwrap_or(1);
        let used: u32 = self.held.values().filter(|held| held.lane.needs(limit)).map(|held| slots(&held.asks)).sum();
        let size = limits.size(limit, self.now);
        let fits = used + slots(asks) <= size || used == 0 && size > 0;
        ensure!(fits, "a limit is exceeded: {limit:?} has {size} slots, {used} in use, and starts {asks:?}");
        self.spending.allows(limit, &limits.rates(limit, self.now), asks.cost.unwrap_or(1), self.now)
    }

    pub fn start(&mut self, holder: &HolderId, held: Held) -> Check {
        for limit in limits_of(&held.lane) {
            self.fits(&self.limits, &limit, &held.asks)?;
            let rates = self.limits.rates(&limit, self.now);
            self.spending.spend(&limit, &rates, holder, held.asks.cost.unwrap_or(1), self.now);
        }
        self.held.insert(holder.clone(), held);
        Ok(())
    }

    /// `is_dead` says whose process has died, so that the runner may bring its job back.
    pub fn claimed(
        &mut self,
        claim: &Claim,
        outcome: &Outcome,
        events: &[Event],
        is_dead: impl Fn(&HolderId) -> bool,
    ) -> Check {
        let (id, lane, asks) = (id_of(claim.job.id()), &claim.admission.lane, &claim.asks);
        match outcome {
            Outcome::Duplicate(survivor) if !claim.stamped => {
                return self.merge(id, lane, asks, None, id_of(survivor.id()));
            }
            // The newer arguments go to the queue in this copy's place, and nothing more is merged into them.
            Outcome::Duplicate(survivor) => {
                let (survivor, keeps_name) = (id_of(survivor.id()), self.unique(lane).while_running);
                self.owed.entry(survivor).and_modify(|job| job.has_name &= keeps_name);
                self.replacing.iter_mut().filter(|(id, _)| *id == survivor).for_each(|(_, job)| job.has_name = false);
                return Ok(());
            }
            Outcome::Granted(_) | Outcome::Parked if !claim.stamped => self.accept(id, lane, asks, None, events)?,
            Outcome::Granted(_) | Outcome::Parked => {}
            Outcome::Void if claim.stamped => return Ok(()),
            other => return Err(format!("a claim of {id} is answered {other:?}")),
        }
        for (holder, held) in self.held.iter_mut().filter(|(_, held)| held.job == Some(id)) {
            ensure!(is_dead(holder), "a job is doubled: {id} is admitted while {holder:?} runs it");
            held.job = None;
        }
        let (rule, now) = (self.unique(lane), self.now);
        let job = self.owed.get_mut(&id).ok_or(format!("a job is doubled: {id} is admitted after its end"))?;
        (job.asks.cost, job.asks.slots, job.is_aside, job.last_holder) = (asks.cost, asks.slots, false, None);
        if job.lane != *lane {
            // It has its age still, and is a newcomer to this lane.
            (job.lane, job.latest, job.tie, job.has_moved) = (lane.clone(), now, None, true);
        }
        if *outcome == Outcome::Parked {
            return Ok(());
        }
        ensure!(job.joins <= now, "{id} starts before its time");
        if let (Some(name), Some(lasts)) = (&asks.name, rule.lasts) {
            self.started.entry(name.clone()).or_default().insert(id, now + lasts);
            self.taken.extend(job.has_name.then(|| (name.clone(), (id, now + lasts))));
        }
        (job.has_name, job.last_holder) = (job.has_name && rule.while_running, Some(claim.holder.clone()));
        self.start(&claim.holder, Held { job: Some(id), lane: lane.clone(), asks: asks.clone() })
    }

    /// `job` is the one that the holder was granted.
    pub fn released(&mut self, release: &Release, job: Option<usize>, outcome: &Outcome) -> Check {
        let is_over = matches!(release.how, Ending::Finished | Ending::Failed);
        let Some(held) = self.held.remove(&release.holder) else {
            // Its lease was reaped. If it has finished all the same, the job need not run again.
            let late = job.and_then(|id| Some((id, self.owed.get_mut(&id)?)));
            if let Some((id, job)) = late.filter(|(_, job)| job.last_holder.as_ref() == Some(&release.holder)) {
                job.is_aside &= !is_over && !release.how.returns_job();
                self.may_end.extend(is_over.then_some(id));
            }
            return Ok(());
        };
        ensure!(*outcome == Outcome::Done, "the release of a lease that stands is answered {outcome:?}");
        if let Some(cost) = release.cost {
            // A permit may have started earlier in this call, so a higher cost counts only from the call's end.
            self.spending.correct(&release.holder, |estimate| estimate.min(cost));
            self.costs.push((release.holder.clone(), cost));
        }
        let failed = matches!(release.how, Ending::Failed | Ending::Retry | Ending::Panicked);
        if !held.lane.is_for_permits() && (failed || is_over) {
            limits_of(&held.lane).iter().for_each(|limit| self.limits.count_result(limit, failed, self.now));
        }
        let Some(id) = held.job else { return Ok(()) };
        match &release.how {
            Ending::Finished | Ending::Failed => drop(self.owed.remove(&id)),
            Ending::Unstarted => {}
            Ending::BackOff { limit, hold } => {
                self.limits.hold(limit, self.now + hold);
                self.owed.entry(id).and_modify(|job| job.back_offs += 1);
            }
            Ending::Retry | Ending::Cancelled | Ending::Panicked => self.cut_short(id),
        }
        Ok(())
    }

    /// A job has failed or was lost. If it is ordered, that holds its key.
    pub fn cut_short(&mut self, id: usize) {
        if let Some(job) = self.owed.get_mut(&id).filter(|job| self.limits.is_ordered(&job.lane)) {
            self.limits.hold(&job.lane.key_limit(), self.now + (FIRST_HOLD << job.back_offs));
            job.back_offs += 1;
        }
    }

    pub fn set_aside(&mut self, id: usize, reason: &str, max_wait: Option<u64>) -> Check {
        self.taken.retain(|_, (by, _)| *by != id);
        let Some(job) = self.owed.get_mut(&id) else { return Ok(()) };
        (job.is_aside, job.has_name) = (true, false);
        if reason == "waited_too_long" {
            let since = if job.has_moved { job.joins } else { job.latest };
            ensure!(max_wait.is_some_and(|most| since + most <= self.now), "{id} is set aside too soon");
        } else if self.limits.is_ordered(&job.lane) {
            job.stops_key = true;
            self.limits.hold(&job.lane.key_limit(), NEVER);
        }
        Ok(())
    }

    /// An operator has replayed or discarded a job that was set aside.
    pub fn take_from_aside(&mut self, id: usize, replay: bool) {
        let Some(job) = self.owed.get_mut(&id) else { return };
        if job.stops_key {
            self.limits.clear(&job.lane.key_limit(), "hold");
        } else {
            (job.joins, job.latest, job.tie) = (self.now, self.now, None);
        }
        (job.is_aside, job.stops_key, job.back_offs, job.last_holder) = (false, false, 0, None);
        if !replay {
            self.end(id);
        }
    }

    /// A job is discarded, and its name is free.
    pub fn end(&mut self, id: usize) {
        self.owed.remove(&id);
        self.taken.retain(|_, (by, _)| *by != id);
    }

    /// Works out which jobs have been replaced or have ended, now that the call's result can be seen.
    pub fn close_call(&mut self, after: &Look) -> Check {
        for id in std::mem::take(&mut self.may_end).into_iter().filter(|id| after.job(*id).is_none()) {
            self.end(id);
        }
        for (id, request) in std::mem::take(&mut self.replacing) {
            let gone =
                self.owed.iter().find(|(id, job)| job.asks.name == request.asks.name && after.job(**id).is_none());
            let gone = *gone.ok_or(format!("a unique job is doubled: {id} has replaced none"))?.0;
            let (mut job, rule) = (self.owed.remove(&gone).expect("it was just found"), self.unique(&request.lane));
            ensure!(rule.keep_newest || rule.debounce.is_some(), "a job is lost: {id} has replaced {gone}");
            job.has_name &= request.has_name;
            job.replace(request, rule, self.now);
            self.owed.insert(id, job);
            self.taken.retain(|_, (by, _)| *by != gone);
        }
        Ok(())
    }

    /// The parked jobs that have joined their lanes.
    pub fn waiting<'a>(&'a self, look: &'a Look) -> impl Iterator<Item = (usize, &'a Owed)> {
        let parked = look.jobs.iter().filter(|job| job.state == State::Parked).filter_map(|job| job.id);
        parked.filter_map(|id| Some((id, self.owed.get(&id)?))).filter(|(_, job)| job.joins <= self.now)
    }
}
