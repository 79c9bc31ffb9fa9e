//! The model of limits: the size and the rates that each has, from its rule, its controls and its holds.

use std::collections::BTreeMap;

use super::{Check, ensure};
use crate::{
    Limit, Rate,
    protocol::{
        call::{declaration::StoredRule, setting::NewControl},
        ids::{HolderId, LaneId, LimitId},
    },
};

pub const NEVER: u64 = u64::MAX;
const FIRST_ANSWER: u32 = 2;

#[derive(Clone, Debug, Default)]
pub struct Rules {
    pub group: StoredRule,
    pub workers: BTreeMap<&'static str, StoredRule>,
}

impl Rules {
    pub fn of(&self, limit: &LimitId) -> Option<&StoredRule> {
        match limit.0.split_once(':') {
            None => Some(&self.group),
            Some(("w", name)) => self.workers.get(name),
            Some((kind, _)) => self.group.keys.get(kind),
        }
    }
}

pub fn limits_of(lane: &LaneId) -> Vec<LimitId> {
    let shared = [LimitId::worker(lane.worker()), LimitId::group()];
    [lane.key_limit()].into_iter().chain(lane.further_limits()).chain(shared).collect()
}

/// A control that has an end lies over one that has none.
#[derive(Clone, Copy, Debug)]
struct Layers<T>(Option<T>, Option<(T, u64)>);

impl<T> Default for Layers<T> {
    fn default() -> Self {
        Self(None, None)
    }
}

impl<T: Copy> Layers<T> {
    fn set(&mut self, value: T, ends: u64) {
        *self = if ends == NEVER { Self(Some(value), None) } else { Self(self.0, Some((value, ends))) };
    }

    fn at(&self, now: u64) -> Option<T> {
        self.1.filter(|(_, ends)| *ends > now).map(|(value, _)| value).or(self.0)
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Overrides {
    paused_until: u64,
    size: Layers<i64>,
    /// A rate of costs, and one of jobs.
    rates: [Layers<Rate>; 2],
    held_until: u64,
    failures: u32,
    trips: u32,
}

#[derive(Clone, Debug, Default)]
pub struct Limits {
    pub rules: Rules,
    /// What the function that gives the limits of keys says, where that is not `FIRST_ANSWER`.
    pub answers: BTreeMap<LimitId, Limit>,
    overrides: BTreeMap<LimitId, Overrides>,
}

impl Limits {
    fn of(&mut self, limit: &LimitId) -> &mut Overrides {
        self.overrides.entry(limit.clone()).or_default()
    }

    pub fn is_ordered(&self, lane: &LaneId) -> bool {
        self.rules.of(&lane.key_limit()).is_some_and(|rule| rule.ordered)
    }

    /// `None` if no function gives this limit.
    pub fn answer(&self, limit: &LimitId) -> Option<Limit> {
        self.rules.of(limit)?.dynamic.then(|| self.answers.get(limit).copied().unwrap_or(FIRST_ANSWER.into()))
    }

    /// `u32::MAX` is unlimited.
    pub fn size(&self, limit: &LimitId, now: u64) -> u32 {
        let (rule, set) = (self.rules.of(limit), self.overrides.get(limit).copied().unwrap_or_default());
        let own = self.answer(limit).or(rule.and_then(|rule| rule.limit));
        let size = set.size.at(now).or(own.map(i64::from)).unwrap_or(-1);
        let is_stopped = set.paused_until.max(set.held_until) > now;
        let is_single = set.trips > 0 || rule.is_some_and(|rule| rule.ordered);
        let most = if is_stopped { 0 } else { [u32::MAX, 1][usize::from(is_single)] };
        u32::try_from(size).unwrap_or(u32::MAX).min(most)
    }

    pub fn rates(&self, limit: &LimitId, now: u64) -> Vec<Rate> {
        let set = self.overrides.get(limit).copied().unwrap_or_default().rates.map(|layers| layers.at(now));
        let declared = self.rules.of(limit).into_iter().flat_map(|rule| &rule.rates).map(|rate| Rate::from(*rate));
        declared
            .filter(|rate| set[usize::from(rate.counts_jobs())].is_none())
            .chain(set.into_iter().flatten())
            .collect()
    }

    pub fn set(&mut self, limit: &LimitId, control: &NewControl, ends: u64) {
        let set = self.of(limit);
        match *control {
            NewControl::Pause { .. } => set.paused_until = set.paused_until.max(ends),
            NewControl::Limit { limit } => set.size.set(limit.into(), ends),
            NewControl::Rate { rate } => set.rates[usize::from(Rate::from(rate).counts_jobs())].set(rate.into(), ends),
            _ => {}
        }
    }

    pub fn clear(&mut self, limit: &LimitId, subject: &str) {
        let set = self.of(limit);
        match subject {
            "pause" => set.paused_until = 0,
            "limit" => set.size = Layers::default(),
            "rate" => set.rates[0] = Layers::default(),
            "rate of jobs" => set.rates[1] = Layers::default(),
            "hold" => (set.held_until, set.failures, set.trips) = (0, 0, 0),
            _ => {}
        }
    }

    pub fn hold(&mut self, limit: &LimitId, until: u64) {
        let set = self.of(limit);
        set.held_until = set.held_until.max(until);
    }

    /// Tells a limit's breaker how a job has ended.
    pub fn count_result(&mut self, limit: &LimitId, failed: bool, now: u64) {
        let Some(breaker) = self.rules.of(limit).and_then(|rule| rule.breaker) else { return };
        let set = self.of(limit);
        if set.trips > 0 && set.held_until > now {
            return;
        }
        (set.failures, set.trips) = if failed { (set.failures + 1, set.trips) } else { (0, 0) };
        if set.failures >= breaker.failures {
            set.held_until = set.held_until.max(now + (breaker.hold << set.trips));
            set.trips += 1;
        }
    }
}

/// One start under one limit.
struct Start {
    limit: LimitId,
    holder: HolderId,
    at: u64,
    cost: u32,
    /// The longest period of the rates that were in force. A later rate need not know of it for longer.
    counts_for: u64,
}

#[derive(Default)]
pub struct Spending(Vec<Start>);

fn period(rate: &Rate) -> u64 {
    rate.period().as_millis() as u64
}

impl Spending {
    /// A job must fit the span of each rate that ends with its start, or be alone in it.
    pub fn allows(&self, limit: &LimitId, rates: &[Rate], cost: u32, now: u64) -> Check {
        for rate in rates {
            let amount = |cost| if rate.counts_jobs() { 1 } else { cost };
            let counts = |start: &&Start| start.limit == *limit && now - start.at < period(rate).min(start.counts_for);
            let spent: u32 = self.0.iter().filter(counts).map(|start| amount(start.cost)).sum();
            let fits = spent == 0 || spent + amount(cost) <= rate.count();
            ensure!(fits, "a rate is exceeded: {limit:?} allows {rate}, has spent {spent} and starts a cost of {cost}");
        }
        Ok(())
    }

    pub fn spend(&mut self, limit: &LimitId, rates: &[Rate], holder: &HolderId, cost: u32, at: u64) {
        if let Some(counts_for) = rates.iter().map(period).max() {
            self.0.push(Start { limit: limit.clone(), holder: holder.clone(), at, cost, counts_for });
        }
    }

    pub fn correct(&mut self, holder: &HolderId, cost: impl Fn(u32) -> u32) {
        self.0.iter_mut().filter(|start| start.holder == *holder).for_each(|start| start.cost = cost(start.cost));
    }
}
