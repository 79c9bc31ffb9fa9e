//! Finding rules that contradict themselves or each other.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use super::{
    asks::check_weight,
    origin::Function,
    rule::{Declared, Rule},
};
use crate::{Error, OnOutage, Overflow, settings::LONGEST, types::name::check_name};

const MOST_RATES: usize = 8;

/// Everything that is checked before a gate takes rules.
pub(crate) fn all(rules: &[Rule]) -> Result<(), Error> {
    for Rule(rule) in rules {
        alone(rule)?;
        functions_are_as_listed(rule)?;
    }
    together(rules)
}

/// The error for a setting of a rule. It names the setting's line, if the rule was in a file.
fn refuse(rule: &Declared, setting: &str, problem: impl Into<String>) -> Result<(), Error> {
    let place = rule.origin.as_ref().map(|origin| origin.place_of(setting)).unwrap_or_default();
    Err(Error::setting(format!("rule for {:?}{place}", rule.name), problem))
}

/// A message speaks of code to a rule in code, and of fields to a rule that was data.
fn worded<T>(rule: &Declared, in_code: T, in_data: T) -> T {
    if rule.origin.is_some() { in_data } else { in_code }
}

fn in_group(rule: &Declared) -> &'static str {
    worded(rule, "in_group", "group")
}

fn rule_of_group(rule: &Declared, group: &str) -> String {
    worded(rule, format!("Rule::group({group:?})"), format!("[groups.{group:?}]"))
}

fn first_set<'a>(settings: &[(&'a str, bool)]) -> Option<&'a str> {
    settings.iter().find(|(_, set)| *set).map(|(name, _)| *name)
}

/// The first setting that limits the rule's keys.
fn key_bound(rule: &Declared) -> Option<&'static str> {
    first_set(&[
        ("key_limit", rule.keys.constant.is_some()),
        ("key_limit_with", rule.expects(Function::KeyLimit)),
        ("key_rate", !rule.keys.rates.is_empty()),
        ("key_rate_with", rule.expects(Function::KeyRate)),
        (worded(rule, "key_weight_with", "key_weight"), rule.expects(Function::KeyWeight)),
    ])
}

pub(crate) fn alone(rule: &Declared) -> Result<(), Error> {
    match (check_name(if rule.is_group { "group name" } else { "worker name" }, &rule.name), &rule.origin) {
        (Err(error), Some(origin)) => Err(Error::setting(format!("rule{}", origin.place_of("")), error.to_string())),
        (checked, _) => checked,
    }?;
    placement(rule)?;
    values(rule)
}

fn placement(rule: &Declared) -> Result<(), Error> {
    let of_a_worker = first_set(&[
        (in_group(rule), rule.group.is_some()),
        ("key", rule.expects(Function::Key)),
        ("priority", rule.expects(Function::Priority)),
        ("cost", rule.expects(Function::Cost)),
        ("unique", rule.expects(Function::Unique)),
        ("weight", rule.weight.is_some()),
        ("max_back_offs", rule.max_back_offs.is_some()),
        ("max_lane_backlog", rule.max_lane_backlog.is_some()),
        ("max_wait", rule.max_wait.is_some()),
        ("overflow", rule.overflow != Overflow::Park),
        ("on_outage", rule.on_outage != OnOutage::Hold),
        ("recover", rule.recover.is_some()),
        ("ceiling", rule.ceiling.is_some()),
        ("defer_mapping", rule.expects(Function::DeferMapping)),
        ("health", rule.expects(Function::Health)),
    ]);
    let of_a_group = key_bound(rule).or(first_set(&[
        ("key_limit_until_answered", rule.keys.until_answered.is_some()),
        ("window", rule.window.is_some()),
        ("max_backlog", rule.max_backlog.is_some()),
        ("max_queue_depth", rule.max_queue_depth.is_some()),
    ]));
    match (of_a_worker, of_a_group, &rule.group) {
        (Some(setting), _, _) if rule.is_group => {
            refuse(rule, setting, format!("{setting} belongs on a worker's rule"))
        }
        (_, Some(setting), Some(group)) => {
            refuse(rule, setting, format!("{setting} is shared, so it belongs on {}", rule_of_group(rule, group)))
        }
        _ => Ok(()),
    }
}

fn values(rule: &Declared) -> Result<(), Error> {
    let require =
        |setting: &str, holds: bool, problem: &str| if holds { Ok(()) } else { refuse(rule, setting, problem) };
    let needs = |setting: &str, is_set: bool, function: Function| {
        let problem = format!("{setting} needs {}{}", function.name(), worded(rule, "", " in `functions`"));
        require(setting, !is_set || rule.expects(function), &problem)
    };
    for (setting, bound, function) in
        [("limit", &rule.own, Function::Limit), ("key_limit", &rule.keys, Function::KeyLimit)]
    {
        let both = bound.constant.is_some() && rule.expects(function);
        require(setting, !both, &format!("it has both {setting} and {}", function.name()))?;
        needs(&format!("{setting}_until_answered"), bound.until_answered.is_some(), function)?;
    }
    for function in rule.origin.iter().flat_map(|data| &data.templates) {
        let (name, listed) = (function.name(), rule.listed_functions().contains(function));
        require(name, !listed, &format!("it has both a {name} template and {name} in `functions`"))?;
    }
    for (setting, rates) in [("rate", &rule.own.rates), ("key_rate", &rule.keys.rates)] {
        require(setting, rates.len() <= MOST_RATES, &format!("{setting} can be at most {MOST_RATES} rates"))?;
    }
    for (setting, is_set) in
        [("unique_while_running", rule.unique.while_running), ("keep_newest", rule.unique.keep_newest)]
    {
        require(setting, !is_set || rule.expects(Function::Unique), &format!("{setting} needs unique"))?;
    }
    if let Some(Err(Error::Setting { problem, .. })) = rule.weight.map(check_weight) {
        return refuse(rule, "weight", format!("weight: {problem}"));
    }

    let within = |time: Duration, least| (Duration::from_millis(least)..=LONGEST).contains(&time);
    require("window", rule.window.is_none_or(|jobs| (1..=10_000).contains(&jobs)), "window must be from 1 to 10,000")?;
    require("max_queue_depth", rule.max_queue_depth != Some(0), "max_queue_depth must be at least 1")?;
    require("ceiling", rule.ceiling != Some(0), "ceiling must be at least 1")?;
    require("max_wait", rule.max_wait.is_none_or(|wait| within(wait, 1)), "max_wait must be from 1 ms to ten years")?;
    let period = rule.health.as_ref().map(|(period, _)| *period);
    require("health", period.is_none_or(|time| within(time, 50)), "the health period must be from 50 ms to ten years")?;

    needs("health_floor", rule.health_floor.is_some(), Function::Health)?;
    let own_limit = rule.own.constant.and_then(|limit| u32::try_from(i64::from(limit)).ok());
    let floor_fits = rule.health_floor.zip(own_limit).is_none_or(|(floor, limit)| floor <= limit);
    require("health_floor", floor_fits, "health_floor is above the limit")
}

fn functions_are_as_listed(rule: &Declared) -> Result<(), Error> {
    let Some(origin) = &rule.origin else { return Ok(()) };
    for function in Function::ALL {
        let from_code = rule.has(function) && !origin.templates.contains(&function);
        let (name, listed) = (function.name(), origin.functions.contains(&function));
        if listed && !from_code {
            return refuse(rule, name, format!("`functions` lists {name}, so add it with Rules::with_functions"));
        }
        if from_code && !listed {
            return refuse(rule, "functions", format!("code adds {name}, so list it: functions = [{name:?}]"));
        }
    }
    Ok(())
}

pub(crate) fn together(rules: &[Rule]) -> Result<(), Error> {
    let mut by_name = HashMap::new();
    for Rule(rule) in rules {
        if let Some(earlier) = by_name.insert(&*rule.name, rule) {
            let blamed = if rule.origin.is_some() { rule } else { earlier };
            return refuse(
                blamed,
                "",
                "the name has two rules: a worker or group has one, and they do not share names",
            );
        }
    }
    let workers = || rules.iter().map(|rule| &rule.0).filter(|rule| !rule.is_group);
    // A misspelt group is also a group without workers, and the misspelling is the better message.
    for worker in workers() {
        if let Some(group) = &worker.group
            && !by_name.get(&**group).is_some_and(|rule| rule.is_group)
        {
            let problem = format!("{} needs {}, which is missing", in_group(worker), rule_of_group(worker, group));
            return refuse(worker, "group", problem);
        }
    }
    let with_workers: HashSet<_> = workers().map(Declared::group_name).collect();
    let with_keys: HashSet<_> =
        workers().filter(|rule| rule.expects(Function::Key)).map(Declared::group_name).collect();
    for Rule(rule) in rules {
        if rule.is_group && !with_workers.contains(&*rule.name) {
            return refuse(rule, "", format!("no worker is in the group: add {} to their rules", in_group(rule)));
        }
        if let Some(setting) = key_bound(rule)
            && !with_keys.contains(&*rule.name)
        {
            let hint = worded(rule, "", ": give it a template such as key = \"{0}\", or list key in its `functions`");
            return refuse(rule, setting, format!("a key's limit, rate or weight needs a worker with a key{hint}"));
        }
    }
    Ok(())
}
