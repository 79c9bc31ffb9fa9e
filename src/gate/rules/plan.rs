//! The rules of one process, checked against each other and laid out for use.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use crate::gate::{
    rules::memo::{FUNCTION_TIMEOUT, Memo},
    rules::rule::{Bound, Declared, HealthSignal, KeyFunction},
    settings::{LONGEST, Settings},
};
use crate::{
    Error, Level, OnOutage, Overflow, Rule,
    store::op::{Declaration, GroupRule, SemaphoreRule, WorkerRule},
    types::name::check_name,
};

#[derive(Default)]
pub(in crate::gate) struct Plan {
    pub groups: BTreeMap<String, Arc<Declaration>>,
    pub workers: HashMap<String, WorkerPlan>,
}

pub(in crate::gate) struct WorkerPlan {
    pub group: String,
    pub key: Option<KeyFunction>,
    /// The limit functions of its group, itself and its keys.
    pub memos: Vec<Arc<Memo>>,
    pub on_outage: OnOutage,
    /// The signal, its period and its floor.
    pub health: Option<(HealthSignal, Duration, u32)>,
}

fn refuse(rule: &Declared, problem: impl Into<String>) -> Result<(), Error> {
    Err(Error::setting(format!("rule for {:?}", rule.name), problem))
}

fn first_set<'a>(settings: &[(&'a str, bool)]) -> Option<&'a str> {
    settings.iter().find(|(_, set)| *set).map(|(name, _)| *name)
}

fn check_placement(rule: &Declared) -> Result<(), Error> {
    let of_a_worker = first_set(&[
        ("in_group", rule.group.is_some()),
        ("key", rule.key.is_some()),
        ("max_lane_backlog", rule.max_lane_backlog.is_some()),
        ("max_wait", rule.max_wait.is_some()),
        ("overflow", rule.overflow != Overflow::Park),
        ("on_outage", rule.on_outage != OnOutage::Hold),
        ("recover", rule.recover.is_some()),
        ("ceiling", rule.ceiling.is_some()),
        ("defer_mapping", rule.mapping.is_some()),
        ("health", rule.health.is_some()),
    ]);
    let of_a_group = first_set(&[
        ("key_limit", rule.keys.constant.is_some()),
        ("key_limit_with", rule.keys.function.is_some()),
        ("key_rate", rule.keys.rate.is_some()),
        ("window", rule.window.is_some()),
        ("max_backlog", rule.max_backlog.is_some()),
        ("max_queue_depth", rule.max_queue_depth.is_some()),
    ]);
    match (of_a_worker, of_a_group, &rule.group) {
        (Some(setting), _, _) if rule.is_group => refuse(rule, format!("{setting} belongs on a worker's rule")),
        (_, Some(setting), Some(group)) => {
            refuse(rule, format!("{setting} is shared, so it belongs on Rule::group({group:?})"))
        }
        _ => Ok(()),
    }
}

fn check_values(rule: &Declared) -> Result<(), Error> {
    let both = |bound: &Bound| bound.constant.is_some() && bound.function.is_some();
    let outside = |time: Duration, least| !(Duration::from_millis(least)..=LONGEST).contains(&time);
    let own_limit = rule.own.constant.and_then(|limit| u32::try_from(i64::from(limit)).ok());
    let problem = first_set(&[
        ("it has both limit and limit_with", both(&rule.own)),
        ("it has both key_limit and key_limit_with", both(&rule.keys)),
        ("window must be from 1 to 10,000", rule.window.is_some_and(|jobs| !(1..=10_000).contains(&jobs))),
        ("max_queue_depth must be at least 1", rule.max_queue_depth == Some(0)),
        ("ceiling must be at least 1", rule.ceiling == Some(0)),
        ("max_wait must be from 1 ms to ten years", rule.max_wait.is_some_and(|wait| outside(wait, 1))),
        ("the health period must be from 50 ms to ten years", rule.health.as_ref().is_some_and(|h| outside(h.0, 50))),
        ("health_floor needs health", rule.health_floor.is_some() && rule.health.is_none()),
        (
            "health_floor is above the limit",
            rule.health_floor.zip(own_limit).is_some_and(|(floor, limit)| floor > limit),
        ),
    ]);
    problem.map_or(Ok(()), |problem| refuse(rule, problem))
}

fn check_together(rule: &Declared, all: &[Declared]) -> Result<(), Error> {
    if all.iter().filter(|other| other.name == rule.name).count() > 1 {
        return refuse(rule, "the name has two rules: a worker or group has one, and they do not share names");
    }
    if let Some(group) = &rule.group
        && !all.iter().any(|other| other.is_group && other.name == *group)
    {
        return refuse(rule, format!("in_group needs Rule::group({group:?}), which is missing"));
    }
    let members = || all.iter().filter(|other| !other.is_group && *group_of(other) == rule.name);
    if rule.is_group && members().next().is_none() {
        return refuse(rule, "no worker is in the group: add in_group to their rules");
    }
    if rule.keys.is_set() && members().all(|member| member.key.is_none()) {
        return refuse(rule, "a key's limit or rate needs a worker with a key");
    }
    Ok(())
}

fn group_of(worker: &Declared) -> &String {
    worker.group.as_ref().unwrap_or(&worker.name)
}

fn stored(bound: &Bound) -> SemaphoreRule {
    SemaphoreRule { limit: bound.constant, dynamic: bound.function.is_some(), rate: bound.rate }
}

fn millis(time: Duration) -> u64 {
    time.as_millis() as u64
}

impl Plan {
    pub fn new(rules: Vec<Rule>, settings: &Settings) -> Result<Self, Error> {
        let rules: Vec<_> = rules.into_iter().map(|rule| rule.0).collect();
        for rule in &rules {
            check_name(if rule.is_group { "group name" } else { "worker name" }, &rule.name)?;
            check_placement(rule)?;
            check_values(rule)?;
            check_together(rule, &rules)?;
        }
        let mut plan = Self::default();
        for group in rules.iter().filter(|rule| rule.group.is_none()) {
            plan.add_group(
                group,
                rules.iter().filter(|rule| !rule.is_group && *group_of(rule) == group.name),
                settings,
            );
        }
        Ok(plan)
    }

    fn add_group<'a>(&mut self, group: &Declared, workers: impl Iterator<Item = &'a Declared>, settings: &Settings) {
        let memo = |level, bound: &Bound| Some(Arc::new(Memo::new(level, bound.function.clone()?, settings.memo)));
        let total = if group.is_group { group.own.clone() } else { Bound::default() };
        let (total_memo, key_memo) = (memo(Level::Group, &total), memo(Level::Key, &group.keys));
        let rule = GroupRule {
            own: stored(&total),
            keys: stored(&group.keys),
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
            };
            let mapping = worker.mapping.as_deref().map(|mapping| (1..=100).map(mapping).collect());
            declaration.workers.push((worker.name.clone(), rule, mapping));
            let memos = [total_memo.clone(), memo(Level::Worker, &worker.own), key_memo.clone()];
            let plan = WorkerPlan {
                group: group.name.clone(),
                key: worker.key.clone(),
                memos: memos.into_iter().flatten().collect(),
                on_outage: worker.on_outage,
                health: worker
                    .health
                    .clone()
                    .map(|(period, signal)| (signal, period, worker.health_floor.unwrap_or(1))),
            };
            self.workers.insert(worker.name.clone(), plan);
        }
        self.groups.insert(group.name.clone(), Arc::new(declaration));
    }
}
