//! The plain model: a line of jobs per lane, and a limit per semaphore. It has no rings, budgets or timers.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    Level, Limit, Rate,
    store::{
        declaration::{Declaration, SemaphoreRule, WorkerRule},
        entry::Asks,
        ids::{CopyId, HolderId, LaneId, Place, SemaphoreId},
        op::{Answer, Says},
        setting::Setting,
    },
};

pub const LEASE: u64 = 1000;

#[derive(Clone, Debug, PartialEq)]
pub enum State {
    /// The runner has it: not yet enqueued, or due for a retry.
    Outside,
    Parked,
    /// Under this ticket.
    Ready(CopyId),
    Running,
    Aside,
    /// Run, dropped, refused or purged.
    Over,
}

pub struct Job {
    pub lane: LaneId,
    pub path: [SemaphoreId; 3],
    pub state: State,
    /// The copies that a claim may present. Every other that the gate has sent is void.
    pub valid: BTreeSet<CopyId>,
    pub parked_at: u64,
    pub recoveries: u32,
    pub asks: Asks,
    pub has_its_name: bool,
}

#[derive(Default)]
pub struct Controls {
    pub answer: Option<Limit>,
    pub refreshed: Option<(u64, u64)>,
    /// When the pause ends.
    pub pause: u64,
    /// When a back-off ends.
    pub hold: u64,
    /// Each of these three has its end with it.
    pub limit: Option<(Limit, u64)>,
    pub rate: Option<(Rate, u64)>,
    pub allow: Option<(f64, u64)>,
    /// A refresh of a limit that has no function.
    pub replaced: Option<Limit>,
    /// Its start, its length, and the share from which it started.
    pub ramp: Option<(u64, u64, f64)>,
    pub drop: bool,
    /// The limit, the worst reading since it was set, when it is next set, and when it expires.
    pub health: Option<(Option<i64>, u8, u64, u64)>,
    /// The starts since its rate last changed, with their costs, and when it last owed nothing beyond one.
    pub starts: Vec<(u64, u64)>,
    pub last_start: u64,
}

impl Controls {
    fn r#override(&self, now: u64) -> Option<Limit> {
        (self.pause > now).then_some(Limit::Paused).or(unless_over(self.limit, now)).or(self.replaced)
    }

    fn allowed(&self, now: u64) -> Option<f64> {
        const STEPS: [f64; 7] = [1.0, 2.0, 5.0, 10.0, 25.0, 50.0, 100.0];
        let ramp = self.ramp.and_then(|(from, over, share)| {
            let steps = &STEPS[STEPS.iter().rposition(|step| *step <= share).unwrap_or(0)..];
            Some(steps.get(((now - from) * steps.len() as u64 / over) as usize)?.max(share))
        });
        ramp.or(unless_over(self.allow, now))
    }
}

fn unless_over<T>(control: Option<(T, u64)>, now: u64) -> Option<T> {
    control.filter(|(_, ends)| *ends > now).map(|(value, _)| value)
}

#[derive(Default)]
pub struct Plain {
    pub now: u64,
    pub rules: Declaration,
    pub jobs: BTreeMap<String, Job>,
    /// Each lane's ready and parked jobs, in the order in which they must become ready.
    pub lines: BTreeMap<LaneId, Vec<String>>,
    pub controls: BTreeMap<SemaphoreId, Controls>,
    /// The job in each place, and when its lease ends.
    pub leases: BTreeMap<Place, (String, u64)>,
    /// How many void copies the gate takes to be in the queue.
    pub strays: i64,
    pub grace_until: u64,
    pub last_call: u64,
}

pub fn path(lane: &LaneId) -> [SemaphoreId; 3] {
    [Level::Group, Level::Worker, Level::Key].map(|level| lane.semaphore(level))
}

impl Plain {
    pub fn worker_rule(&self, worker: &str) -> &WorkerRule {
        &self.rules.workers.iter().find(|declared| declared.0 == worker).unwrap().1
    }

    pub fn rule(&self, id: &SemaphoreId) -> SemaphoreRule {
        match id.level() {
            Level::Group => self.rules.group.own.clone(),
            Level::Worker => self.worker_rule(id.name()).own.clone(),
            Level::Key => self.rules.group.keys.clone(),
            Level::NoKey => SemaphoreRule::default(),
        }
    }

    pub fn controls(&mut self, id: &SemaphoreId) -> &mut Controls {
        self.controls.entry(id.clone()).or_default()
    }

    fn ceiling(&self, id: &SemaphoreId) -> i64 {
        self.rule(id).limit.map(i64::from).filter(|limit| *limit >= 0).unwrap_or(100)
    }

    /// `i64::MAX` is unlimited.
    pub fn limit(&self, id: &SemaphoreId) -> i64 {
        let number = |limit: Limit| if limit == Limit::Unlimited { i64::MAX } else { limit.into() };
        let (rule, none) = (self.rule(id), Controls::default());
        let controls = self.controls.get(id).unwrap_or(&none);
        let own = if rule.dynamic {
            controls.answer.or(rule.until_answered).unwrap_or(Limit::Paused)
        } else {
            rule.limit.unwrap_or(Limit::Unlimited)
        };
        let flag = controls.allowed(self.now).map(|percent| match percent {
            0.0 => 0,
            _ => ((percent * self.ceiling(id) as f64 / 100.0).ceil() as i64).max(1),
        });
        let health = controls.health.filter(|health| health.3 > self.now).and_then(|health| health.0);
        flag.into_iter()
            .chain(health)
            .chain((controls.hold > self.now).then_some(0))
            .fold(number(controls.r#override(self.now).unwrap_or(own)), i64::min)
    }

    pub fn rate(&self, id: &SemaphoreId) -> Option<Rate> {
        self.controls.get(id).and_then(|controls| unless_over(controls.rate, self.now)).or(self.rule(id).rate)
    }

    pub fn count(&self, id: &SemaphoreId, state: impl Fn(&State) -> bool) -> i64 {
        self.jobs.values().filter(|job| state(&job.state) && job.path.contains(id)).count() as i64
    }

    pub fn ready(&self, id: &SemaphoreId) -> i64 {
        self.count(id, |state| matches!(state, State::Ready(_)))
    }

    pub fn held(&self, id: &SemaphoreId) -> i64 {
        self.count(id, |state| matches!(state, State::Ready(_) | State::Running))
    }

    /// Whether one more job can certainly become ready here.
    pub fn has_room(&self, id: &SemaphoreId) -> bool {
        let last_start = self.controls.get(id).map_or(0, |controls| controls.last_start);
        let window = i64::from(self.rules.group.window.unwrap());
        let window = id.level() == Level::Group && self.ready(id) >= window.min(2 * window - self.strays);
        let rested = |rate: Rate| self.ready(id) == 0 && self.now > last_start + rate.period().as_millis() as u64;
        !window && self.held(id) < self.limit(id) && self.rate(id).is_none_or(rested)
    }

    pub fn parked(&self, lane: &LaneId) -> Vec<String> {
        self.lines.get(lane).into_iter().flatten().filter(|id| self.jobs[*id].state == State::Parked).cloned().collect()
    }

    pub fn add_job(&mut self, id: &str, lane: &LaneId, asks: Asks) {
        let (lane, path, valid) = (lane.clone(), path(lane), BTreeSet::new());
        let job = Job {
            lane,
            path,
            state: State::Outside,
            valid,
            parked_at: self.now,
            recoveries: 0,
            asks,
            has_its_name: false,
        };
        self.jobs.insert(id.into(), job);
    }

    /// Extends a holder's lease, if it has any job left.
    pub fn renew(&mut self, holder: &HolderId) -> bool {
        let leases = self.leases.iter_mut().filter(|(hold, _)| hold.holder == *holder);
        leases.map(|(_, lease)| lease.1 = self.now + LEASE).count() > 0
    }

    /// Takes a job out of its line, which voids its copies.
    pub fn leave(&mut self, id: &str, state: State) {
        let job = self.jobs.get_mut(id).unwrap();
        self.lines.entry(job.lane.clone()).or_default().retain(|other| other != id);
        (job.state, job.has_its_name) = (state, false);
        job.valid.clear();
    }

    pub fn park(&mut self, id: &str) {
        self.leave(id, State::Parked);
        self.lines.entry(self.jobs[id].lane.clone()).or_default().push(id.into());
    }

    pub fn answer(&mut self, lane: &LaneId, answer: &Answer) -> bool {
        let controls = self.controls(&lane.semaphore(answer.level));
        let stale = controls.refreshed.is_some_and(|(generation, _)| answer.generation < generation);
        if let Says::Limit(limit) = answer.says
            && !stale
            && (answer.fresh || controls.answer.is_none())
        {
            controls.answer = Some(limit);
        }
        stale
    }

    pub fn set(&mut self, id: &SemaphoreId, setting: &Setting, generation: u64) {
        let (now, dynamic, answers_last) = (self.now, self.rule(id).dynamic, self.rules.group.answers_last);
        let controls = self.controls(id);
        let end = |lasts: Option<u64>| lasts.map_or(u64::MAX, |lasts| now + lasts);
        match *setting {
            Setting::Override(Some(Limit::Paused), lasts) => controls.pause = controls.pause.max(end(lasts)),
            Setting::Override(Some(limit), lasts) => (controls.pause, controls.limit) = (0, Some((limit, end(lasts)))),
            Setting::Override(None, _) => (controls.pause, controls.limit, controls.replaced) = (0, None, None),
            Setting::Unpause if controls.pause > now => controls.pause = 0,
            Setting::Unpause if controls.r#override(now) == Some(Limit::Paused) => controls.replaced = None,
            Setting::Unpause => {}
            Setting::Refresh(limit) if !dynamic => controls.replaced = Some(limit),
            Setting::Refresh(limit) => {
                controls.replaced = None;
                (controls.answer, controls.refreshed) = (Some(limit), Some((generation, now + answers_last)))
            }
            Setting::Rate(rate, lasts) => {
                controls.rate = rate.map(|rate| (rate, end(lasts)));
                (controls.starts, controls.last_start) = (Vec::new(), controls.last_start.max(now));
            }
            Setting::Defer(_, allow, lasts) => {
                let standing = controls.allow.filter(|set| Some(set.0) == allow).map_or(0, |set| set.1);
                (controls.allow, controls.ramp) = (allow.map(|allow| (allow, end(lasts).max(standing))), None);
            }
            Setting::Ramp(_, over) => {
                (controls.allow, controls.ramp) = (None, Some((now, over, controls.allowed(now).unwrap_or(0.0))))
            }
            Setting::Drop(_, drop) => controls.drop = drop,
            // It changes only the order of lanes.
            Setting::Weight(_) => {}
            Setting::MaxQueueDepth(depth) => self.rules.group.max_queue_depth = depth,
        }
    }

    /// A worker that is `gone` takes its controls along.
    /// A constant that a function replaces holds until the function answers.
    pub fn declare(&mut self, rules: &Declaration) {
        let old = std::mem::replace(&mut self.rules, rules.clone()).group.keys;
        if rules.group.keys.dynamic {
            self.rules.group.keys.until_answered = old.limit.or(old.until_answered);
        }
    }

    pub fn forget(&mut self, worker: &str, gone: bool) {
        self.rules.workers.iter_mut().find(|declared| declared.0 == worker).unwrap().1 = WorkerRule::default();
        if gone {
            self.controls.remove(&SemaphoreId::worker(worker));
        }
    }

    pub fn health(&mut self, id: &SemaphoreId, reading: u8, period: u64, floor: i64) {
        let (now, ceiling) = (self.now, self.ceiling(id));
        let controls = self.controls(id);
        let (mut limit, worst, mut next, _) =
            controls.health.filter(|health| health.3 > now).unwrap_or((None, 0, now, 0));
        let mut worst = worst.max(reading);
        if next <= now {
            let from = limit.unwrap_or(ceiling).min(ceiling);
            limit = match worst {
                0 => limit.map(|limit| limit + (ceiling + 19) / 20).filter(|raised| *raised < ceiling),
                1 => Some((from * 4 / 5).max(floor)),
                _ => Some((from / 2).max(floor)),
            };
            (worst, next) = (0, now + period);
        }
        controls.health = Some((limit, worst, next, now + 3 * period));
    }

    /// Per key, its jobs up to its limit; capped by each worker's limit, and by the group's.
    pub fn width(&self, lanes: &[LaneId]) -> i64 {
        let alive = |state: &State| matches!(state, State::Parked | State::Ready(_) | State::Running);
        let keys: BTreeSet<_> = lanes.iter().map(|lane| lane.semaphore(Level::Key)).collect();
        let by_keys: i64 = keys.iter().map(|key| self.count(key, alive).min(self.limit(key))).sum();
        let of_lane = |lane: &LaneId| {
            let jobs = self.jobs.values().filter(|job| job.lane == *lane && alive(&job.state)).count() as i64;
            jobs.min(self.limit(&lane.semaphore(Level::Key)))
        };
        let of_worker = |name: &str| {
            lanes
                .iter()
                .filter(|lane| lane.worker() == name)
                .map(of_lane)
                .sum::<i64>()
                .min(self.limit(&SemaphoreId::worker(name)))
        };
        by_keys
            .min(self.rules.workers.iter().map(|worker| of_worker(&worker.0)).sum())
            .min(self.limit(&SemaphoreId::group()))
    }
}
