//! The rules of one process, laid out for use. A reload replaces them whole.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Once},
    time::Duration,
};

use crate::gate::{
    rules::asks::AskFunctions,
    rules::check,
    rules::memo::{FUNCTION_TIMEOUT, Memo},
    rules::rule::{Asking, Bound, Declared, HealthSignal, KeyFunction, Rule},
    settings::Settings,
};
use crate::{
    Error, Level, OnOutage, Overflow,
    store::declaration::{Declaration, GroupRule, SemaphoreRule, WorkerRule},
    store::roster::set_name,
};

#[derive(Default)]
pub(in crate::gate) struct Plan {
    /// The name of its rule set, which is the same in every process that has the same rules.
    pub name: String,
    pub groups: BTreeMap<String, Arc<Declaration>>,
    pub workers: HashMap<String, Arc<WorkerPlan>>,
    /// Each worker's name by its lower case, and whether a near miss of it has been reported.
    by_lowercase: HashMap<String, (String, Once)>,
}

pub(in crate::gate) struct WorkerPlan {
    pub group: String,
    pub key: Option<KeyFunction>,
    pub asks: AskFunctions,
    /// The functions that give the limits, the rate and the weight of its group, itself and its keys.
    pub memos: Vec<Arc<Memo>>,
    pub on_outage: OnOutage,
    /// The signal, its period and its floor.
    pub health: Option<(HealthSignal, Duration, u32)>,
}

fn stored(bound: &Bound) -> SemaphoreRule {
    SemaphoreRule {
        limit: bound.constant,
        dynamic: bound.function.is_some(),
        until_answered: bound.until_answered,
        rate: bound.rates.first().copied(),
        more_rates: bound.rates.iter().skip(1).copied().collect(),
        rate_with: bound.rate_function.is_some(),
    }
}

fn millis(time: Duration) -> u64 {
    time.as_millis() as u64
}

impl Plan {
    pub fn new(rules: Vec<Rule>, settings: &Settings) -> Result<Self, Error> {
        check::all(&rules)?;
        let mut members = HashMap::<_, Vec<_>>::new();
        for Rule(rule) in &rules {
            for setting in &rule.set_twice {
                log!(warn, rule = rule.name, "{setting} is set more than once, and only the last applies");
            }
            members.entry(rule.group_name()).or_default().extend((!rule.is_group).then_some(rule));
        }
        let mut plan = Self::default();
        for Rule(group) in rules.iter().filter(|rule| rule.0.group.is_none()) {
            plan.add_group(group, &members[&*group.name], settings);
        }
        plan.name = set_name(&plan.groups);
        Ok(plan)
    }

    /// For a worker that has no rule: warns, once per rule, if one differs from it only by case.
    pub fn warn_of_near_miss(&self, worker: &str) {
        if !self.by_lowercase.is_empty()
            && let Some((rule, warned)) = self.by_lowercase.get(&worker.to_lowercase())
        {
            warned.call_once_force(|_| {
                log!(warn, worker, rule, "a rule does not apply to a job, as their names differ by case");
            });
        }
    }

    fn add_group(&mut self, group: &Declared, workers: &[&Declared], settings: &Settings) {
        let memo =
            |level, function: &Option<Asking>| Some(Arc::new(Memo::new(level, function.clone()?, settings.memo)));
        let total = if group.is_group { group.own.clone() } else { Bound::default() };
        let of_keys =
            [&group.keys.function, &group.keys.rate_function, &group.key_weight].map(|of| memo(Level::Key, of));
        let total_memo = memo(Level::Group, &total.function);
        let rule = GroupRule {
            own: stored(&total),
            keys: stored(&group.keys),
            weight_with: group.key_weight.is_some(),
            window: group.window,
            max_backlog: group.max_backlog,
            max_queue_depth: group.max_queue_depth,
            ask_every: millis(settings.memo.max(Duration::from_secs(1))),
            answers_last: millis(settings.memo + FUNCTION_TIMEOUT + settings.patience),
        };
        let mut declaration = Declaration { group: rule, workers: Vec::new() };
        for worker in workers {
            let rule = WorkerRule {
                own: stored(&worker.own),
                ceiling: worker.ceiling,
                discard: worker.overflow == Overflow::Discard,
                max_lane_backlog: worker.max_lane_backlog,
                max_wait: worker.max_wait.map(millis),
                recover: worker.recover,
                priority: worker.asks.priority.is_some(),
                cost: worker.asks.cost.is_some(),
                unique: worker.asks.name.as_ref().map(|_| worker.unique),
                weight: worker.weight,
                max_back_offs: worker.max_back_offs,
                keyless: worker.key.is_none(),
            };
            let mapping = worker.mapping.as_deref().map(|mapping| (1..=100).map(mapping).collect());
            declaration.workers.push((worker.name.clone(), rule, mapping));
            let memos = [total_memo.clone(), memo(Level::Worker, &worker.own.function)];
            let plan = WorkerPlan {
                group: group.name.clone(),
                key: worker.key.clone(),
                asks: worker.asks.clone(),
                memos: memos.into_iter().chain(of_keys.clone()).flatten().collect(),
                on_outage: worker.on_outage,
                health: worker
                    .health
                    .clone()
                    .map(|(period, signal)| (signal, period, worker.health_floor.unwrap_or(1))),
            };
            self.workers.insert(worker.name.clone(), Arc::new(plan));
            self.by_lowercase.insert(worker.name.to_lowercase(), (worker.name.clone(), Once::new()));
        }
        self.groups.insert(group.name.clone(), Arc::new(declaration));
    }
}
