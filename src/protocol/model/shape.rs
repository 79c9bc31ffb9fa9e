//! Random rules, and the lanes to go with them.

use std::time::Duration;

use fastrand::Rng;

use super::limits::Rules;
use crate::{
    Limit, Rate,
    protocol::{
        call::declaration::{Breaker, StoredRule, Unique},
        ids::{LaneId, LimitId},
    },
};

pub const WORKERS: [&str; 3] = ["A", "B", "C"];

pub fn pick<T: Clone>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())].clone()
}

/// True once in so many times.
pub fn one_in(random: &mut Rng, times: u32) -> bool {
    random.u32(..times) == 0
}

/// `further` has a host, and then perhaps a region.
pub fn lane(worker: &str, key: impl ToString, further: &[usize]) -> LaneId {
    let further =
        ["host", "region"].iter().zip(further).map(|(per, key)| LimitId::key_per(Some(per), &key.to_string()));
    LaneId::with_further(worker, Some(&key.to_string()), further)
}

pub fn limit(size: u32) -> StoredRule {
    StoredRule { limit: Some(Limit::from(size)), ..StoredRule::default() }
}

pub fn rate(count: u32, period: u64) -> Rate {
    Rate::new(count, Duration::from_millis(period)).expect("the model's rates are valid")
}

pub fn any_rate(random: &mut Rng) -> Rate {
    let count = pick(random, &[2, 5, 12]);
    let rate = rate(count, pick(random, &[100, 400, 1500])).with_burst(pick(random, &[1, 2, count, count])).unwrap();
    if one_in(random, 3) { rate.of_jobs() } else { rate }
}

/// `keys` is the rules of the keys, the hosts and the regions.
pub fn rules(group: StoredRule, keys: &[StoredRule], workers: &[StoredRule]) -> Rules {
    let keys = ["k", "k.host", "k.region"].map(String::from).into_iter().zip(keys.iter().cloned()).collect();
    let workers = workers.iter().map(|rule| StoredRule { declared: true, ..rule.clone() });
    Rules { group: StoredRule { keys, ..group }, workers: WORKERS.into_iter().zip(workers).collect() }
}

/// What stays the same throughout a run. Each seed has only some features, so that they do not hide each other.
#[derive(Debug)]
pub struct Shape {
    pub lanes: Vec<LaneId>,
    pub has_rates: bool,
    pub has_priorities: bool,
    pub most_slots: u32,
    /// Whether a function gives the limits of the hosts.
    has_function: bool,
    ordered: bool,
    breaker: Option<Breaker>,
    unique: [Option<Unique>; 3],
}

impl Shape {
    pub fn new(random: &mut Rng, seed: u64) -> Self {
        let further = random.usize(..3);
        let any_lane = |_| match (pick(random, &WORKERS), random.u8(..8)) {
            (worker, 0) => LaneId::new(worker, None),
            (worker, key) => lane(worker, key % 3, &[random.usize(..2), random.usize(..2)][..random.usize(..=further)]),
        };
        let lanes = (0..3 + seed % 5).map(any_lane).collect();
        let unique = [(); 3].map(|()| {
            let debounce = one_in(random, 3).then_some(150);
            let (max_delay, lasts) = (debounce.and(random.bool().then_some(300)), one_in(random, 3).then_some(400));
            let (while_running, keep_newest) = (one_in(random, 3), random.bool());
            (seed % 2 == 1).then_some(Unique { while_running, keep_newest, debounce, max_delay, lasts })
        });
        let ordered = seed % 6 == 4 || seed % 12 == 7;
        let breaker = one_in(random, 3).then_some(Breaker { failures: 2, hold: 100 });
        let (has_priorities, most_slots) = (!ordered && random.bool(), pick(random, &[1, 3]));
        let (has_rates, has_function) = (seed.is_multiple_of(3), seed % 4 == 2);
        Self { lanes, has_rates, has_priorities, most_slots, has_function, ordered, breaker, unique }
    }

    fn any_rule(&self, random: &mut Rng, sizes: &[u32]) -> StoredRule {
        let rates = if self.has_rates { pick(random, &[0, 0, 1, 2]) } else { 0 };
        let rates = (0..rates).map(|_| any_rate(random).into()).collect();
        StoredRule { limit: (!one_in(random, 4)).then(|| pick(random, sizes).into()), rates, ..StoredRule::default() }
    }

    pub fn any_rules(&self, random: &mut Rng) -> Rules {
        let group = StoredRule { window: one_in(random, 4).then_some(3), ..self.any_rule(random, &[3, 6, 10]) };
        let mut keys = [(); 3].map(|()| StoredRule { breaker: self.breaker, ..self.any_rule(random, &[1, 2, 4]) });
        keys[0].ordered = self.ordered;
        keys[1] = StoredRule {
            dynamic: self.has_function,
            limit: keys[1].limit.filter(|_| !self.has_function),
            ..keys[1].clone()
        };
        let workers = self.unique.map(|unique| StoredRule {
            unique,
            weight: one_in(random, 3).then_some(3),
            recover: random.bool().then_some(2),
            max_wait: one_in(random, 5).then_some(3000),
            max_lane_backlog: one_in(random, 8).then_some(6),
            max_back_offs: Some(2),
            ..self.any_rule(random, &[1, 2, 5])
        });
        rules(group, &keys, &workers)
    }
}
