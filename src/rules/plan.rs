//! The rules of one process, laid out for use. A reload replaces them whole.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Once},
    time::Duration,
};

use super::{
    asks::AskFunctions,
    check,
    memo::{FUNCTION_TIMEOUT, Memo, Subject},
    rule::{Asking, Bound, Declared, HealthSignal, KeyFunction, Rule, millis},
};
use crate::{
    Error, Limit, OnOutage, Overflow,
    protocol::{
        call::declaration::{Breaker, Declaration, StoredRule, Version},
        fleet::roster::set_name,
    },
    settings::Settings,
};

#[derive(Default)]
pub(crate) struct Plan {
    /// The name of its rule set, which is the same in every process that has the same rules.
    pub name: String,
    pub groups: BTreeMap<String, Declaration>,
    pub workers: HashMap<String, Arc<WorkerPlan>>,
    /// Each worker's name by its lower case, and whether a near miss of it has been reported.
    by_lowercase: HashMap<String, (String, Once)>,
}

pub(crate) struct WorkerPlan {
    pub group: String,
    pub key: Option<KeyFunction>,
    /// The name and the function of each further key.
    pub further_keys: Vec<(String, KeyFunction)>,
    pub asks: AskFunctions,
    /// The functions that give the limits, the rate and the weight of its group, itself and its keys.
    pub memos: Vec<Arc<Memo>>,
    pub on_outage: OnOutage,
    pub recovers: bool,
    pub ordered: bool,
    pub discards: bool,
    /// The signal, its period and its floor.
    pub health: Option<(HealthSignal, Duration, u32)>,
}

fn stored(bound: &Bound) -> StoredRule {
    StoredRule {
        limit: bound.constant,
        dynamic: bound.function.is_some(),
        until_answered: bound.until_answered,
        rates: bound.rates.iter().copied().map(Into::into).collect(),
        rate_with: bound.rate_function.is_some(),
        ..StoredRule::default()
    }
}

fn worker_version(worker: &Declared, breaker: Option<Breaker>) -> Version {
    let mapping = worker.mapping.as_deref().map(|mapping| Vec::<Limit>::from_iter((1..=100).map(mapping)));
    let rule = StoredRule {
        declared: true,
        breaker,
        ceiling: worker.ceiling,
        mapping: mapping.map(|limits| serde_json::to_string(&limits).expect("numbers encode as JSON")),
        discard: worker.overflow == Overflow::Discard,
        max_lane_backlog: worker.max_lane_backlog,
        max_wait: worker.max_wait.map(millis),
        recover: worker.recover,
        unique: worker.asks.name.as_ref().map(|_| worker.unique),
        weight: worker.weight,
        max_back_offs: worker.max_back_offs,
        ..stored(&worker.own)
    };
    let per_job = |has: bool| has.then(|| "per job".to_owned());
    let made_by = |template: &Option<String>| template.clone().unwrap_or_else(|| "function".into());
    let settings = [
        ("key", worker.key.as_ref().map(|_| made_by(&worker.key_template))),
        ("priority", per_job(worker.asks.priority.is_some())),
        ("cost", per_job(worker.asks.cost.is_some())),
        ("slots", per_job(worker.asks.slots.is_some())),
    ];
    let settings = settings.into_iter().filter_map(|(name, text)| Some((name.into(), text?)));
    let further = worker.per.iter().map(|(name, key)| (format!("per.{name}.key"), made_by(&key.key_template)));
    Version::new(&rule, settings.chain(further).collect())
}

/// The rules of a group's keys. `breaker` is that of the first.
fn key_rules(group: &Declared, workers: &[&Declared], breaker: Option<Breaker>) -> BTreeMap<String, StoredRule> {
    let ordered = workers.iter().any(|worker| worker.ordered);
    let first = StoredRule { weight_with: group.key_weight.is_some(), ordered, breaker, ..stored(&group.keys) };
    // A further key without limits is declared too, so that it can be given controls.
    let further = workers.iter().flat_map(|worker| worker.per.keys()).map(|name| {
        let key = group.per.get(name).cloned().unwrap_or_default();
        (format!("k.{name}"), StoredRule { declared: true, breaker: key.breaker, ..stored(&key.bound) })
    });
    further.chain([("k".into(), first)]).collect()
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
        let memo = |of, function: &Option<Asking>| Some(Arc::new(Memo::new(of, function.clone()?, settings.memo)));
        let total = if group.is_group { group.own.clone() } else { Bound::default() };
        let of_keys =
            [&group.keys.function, &group.keys.rate_function, &group.key_weight].map(|of| memo(Subject::Key(None), of));
        let of_further_keys = Vec::from_iter(group.per.iter().flat_map(|(name, key)| {
            [&key.bound.function, &key.bound.rate_function].map(|of| memo(Subject::Key(Some(name.clone())), of))
        }));
        let (total_memo, mut has_functions) = (memo(Subject::Group, &total.function), false);
        for worker in workers {
            let memos = [total_memo.clone(), memo(Subject::Worker, &worker.own.function)];
            let plan = WorkerPlan {
                group: group.name.clone(),
                key: worker.key.clone(),
                further_keys: worker
                    .per
                    .iter()
                    .filter_map(|(name, key)| Some((name.clone(), key.key.clone()?)))
                    .collect(),
                asks: worker.asks.clone(),
                memos: memos.into_iter().chain(of_keys.clone()).chain(of_further_keys.clone()).flatten().collect(),
                on_outage: worker.on_outage,
                recovers: worker.recover.is_some(),
                ordered: worker.ordered,
                discards: worker.overflow == Overflow::Discard,
                health: worker
                    .health
                    .clone()
                    .map(|(period, signal)| (signal, period, worker.health_floor.unwrap_or(1))),
            };
            has_functions |= !plan.memos.is_empty();
            self.workers.insert(worker.name.clone(), Arc::new(plan));
            self.by_lowercase.insert(worker.name.to_lowercase(), (worker.name.clone(), Once::new()));
        }
        // With no keys to hold, a breaker holds the worker or the group whose rule has it.
        let has_keys = workers.iter().any(|worker| worker.key.is_some());
        let own_breaker = group.breaker.filter(|_| !has_keys);
        let rule = StoredRule {
            keys: key_rules(group, workers, group.breaker.filter(|_| has_keys)),
            breaker: own_breaker.filter(|_| group.is_group),
            window: group.window,
            max_backlog: group.max_backlog,
            max_queue_depth: group.max_queue_depth,
            ask_every: has_functions.then(|| millis(settings.memo.max(Duration::from_secs(1)))),
            answers_last: has_functions.then(|| millis(settings.memo + FUNCTION_TIMEOUT + settings.patience)),
            ..stored(&total)
        };
        let workers = workers
            .iter()
            .map(|worker| (worker.name.clone(), worker_version(worker, own_breaker.filter(|_| !group.is_group))));
        self.groups.insert(group.name.clone(), Declaration::new(Version::new(&rule, Default::default()), workers));
    }
}
