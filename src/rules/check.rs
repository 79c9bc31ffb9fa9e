//! Finding rules that contradict themselves or each other.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use super::{
    asks::check_weight,
    origin::Function,
    per::{FurtherKey, PerFunction, check_key_name},
    rule::{Declared, Rule},
};
use crate::{
    Error, OnOutage, Overflow, protocol::call::declaration::Breaker, settings::LONGEST, types::name::check_name,
};

const MOST_RATES: usize = 8;
const MOST_FURTHER_KEYS: usize = 4;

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

fn require(rule: &Declared, setting: &str, holds: bool, problem: &str) -> Result<(), Error> {
    if holds { Ok(()) } else { refuse(rule, setting, problem) }
}

/// `time` is in milliseconds.
fn require_time(rule: &Declared, setting: &str, time: Option<u64>) -> Result<(), Error> {
    let fits = time.is_none_or(|time| time > 0 && Duration::from_millis(time) <= LONGEST);
    require(rule, setting, fits, &format!("{setting} must be from 1 ms to ten years"))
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

/// The first setting that limits a further key.
fn further_bound(further: &FurtherKey) -> Option<&'static str> {
    first_set(&[
        ("limit", further.bound.constant.is_some()),
        ("limit_with", further.expects(PerFunction::Limit)),
        ("rate", !further.bound.rates.is_empty()),
        ("rate_with", further.expects(PerFunction::Rate)),
        ("breaker", further.breaker.is_some()),
    ])
}

pub(crate) fn alone(rule: &Declared) -> Result<(), Error> {
    match (check_name(if rule.is_group { "group name" } else { "worker name" }, &rule.name), &rule.origin) {
        (Err(error), Some(origin)) => Err(Error::setting(format!("rule{}", origin.place_of("")), error.to_string())),
        (checked, _) => checked,
    }?;
    placement(rule)?;
    values(rule)?;
    unique_jobs(rule)?;
    order(rule)?;
    breaker(rule, "breaker", rule.breaker)?;
    let problem = format!("a rule can have at most {MOST_FURTHER_KEYS} further keys");
    require(rule, "per", rule.per.len() <= MOST_FURTHER_KEYS, &problem)?;
    rule.per.iter().try_for_each(|(name, further)| further_key(rule, name, further))
}

fn placement(rule: &Declared) -> Result<(), Error> {
    let of_a_worker = first_set(&[
        (in_group(rule), rule.group.is_some()),
        ("key", rule.expects(Function::Key)),
        ("priority", rule.expects(Function::Priority)),
        ("cost", rule.expects(Function::Cost)),
        ("slots", rule.expects(Function::Slots)),
        ("unique", rule.expects(Function::Unique)),
        ("ordered", rule.ordered),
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
        ("breaker", rule.breaker.is_some()),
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
    let require = |setting: &str, holds: bool, problem: &str| require(rule, setting, holds, problem);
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

fn unique_jobs(rule: &Declared) -> Result<(), Error> {
    let unique = rule.unique;
    let times = [("unique_for", unique.lasts), ("debounce", unique.debounce), ("max_delay", unique.max_delay)];
    let choices = [("unique_while_running", unique.while_running), ("keep_newest", unique.keep_newest)];
    for (setting, is_set) in choices.into_iter().chain(times.map(|(setting, time)| (setting, time.is_some()))) {
        require(rule, setting, !is_set || rule.expects(Function::Unique), &format!("{setting} needs unique"))?;
    }
    times.into_iter().try_for_each(|(setting, time)| require_time(rule, setting, time))?;
    match (unique.debounce, unique.max_delay) {
        (None, Some(_)) => refuse(rule, "max_delay", "max_delay needs debounce"),
        (Some(quiet), Some(most)) if most < quiet => refuse(rule, "max_delay", "max_delay is shorter than debounce"),
        _ => Ok(()),
    }
}

/// Order is kept within a lane, so all of a key's jobs must be in one, and none may pass another there.
fn order(rule: &Declared) -> Result<(), Error> {
    let obstacle = first_set(&[
        ("needs a key, whose jobs it keeps in order", !rule.expects(Function::Key)),
        ("cannot have a priority, by which a job would pass earlier ones", rule.expects(Function::Priority)),
        ("cannot have a further key, as a job would pass an earlier one that waits for that", !rule.per.is_empty()),
        ("cannot run unlimited in an outage, which keeps no order", rule.on_outage == OnOutage::RunUnlimited),
    ]);
    obstacle.filter(|_| rule.ordered).map_or(Ok(()), |why| refuse(rule, "ordered", format!("an ordered rule {why}")))
}

fn breaker(rule: &Declared, setting: &str, breaker: Option<Breaker>) -> Result<(), Error> {
    let Some(Breaker { failures, hold }) = breaker else { return Ok(()) };
    require(rule, setting, failures > 0, &format!("{setting}.failures must be at least 1"))?;
    require_time(rule, &format!("{setting}.hold"), Some(hold))
}

fn further_key(rule: &Declared, name: &str, further: &FurtherKey) -> Result<(), Error> {
    if let Err(Error::Setting { problem, .. }) = check_key_name(name) {
        let problem = format!("a further key: {problem}");
        return refuse(rule, &format!("per.{name}"), problem);
    }
    let refuse = |field: &str, problem: &str| {
        refuse(rule, &format!("per.{name}.{field}"), format!("per.{name}.{field} {problem}"))
    };
    let (bound, has_key) = (&further.bound, further.expects(PerFunction::Key));
    match (&rule.group, further_bound(further)) {
        _ if rule.is_group && has_key => refuse("key", "belongs on a worker's rule"),
        (Some(group), Some(field)) => {
            refuse(field, &format!("is shared, so it belongs on {}", rule_of_group(rule, group)))
        }
        _ if further.key_template.is_some() && further.listed.contains(&PerFunction::Key) => {
            refuse("key", "is both a template and in `functions`")
        }
        _ if bound.constant.is_some() && further.expects(PerFunction::Limit) => {
            refuse("limit", "cannot be set beside limit_with")
        }
        _ if bound.until_answered.is_some() && !further.expects(PerFunction::Limit) => {
            refuse("limit_until_answered", &format!("needs limit_with{}", worded(rule, "", " in `functions`")))
        }
        _ if bound.rates.len() > MOST_RATES => refuse("rate", &format!("can be at most {MOST_RATES} rates")),
        _ => breaker(rule, &format!("per.{name}.breaker"), further.breaker),
    }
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
    for (per, further) in &rule.per {
        for function in PerFunction::ALL {
            let is_template = function == PerFunction::Key && further.key_template.is_some();
            let (name, setting) = (function.name(), format!("per.{per}.functions"));
            let problem = match (further.listed.contains(&function), further.has(function) && !is_template) {
                (true, false) => format!("`{setting}` lists {name}, so add it with Rules::with_functions"),
                (false, true) => format!("code adds {name} to per.{per}, so list it there: functions = [{name:?}]"),
                _ => continue,
            };
            return refuse(rule, &setting, problem);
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
    let mut members = HashMap::<_, Vec<_>>::new();
    workers().for_each(|worker| members.entry(worker.group_name()).or_default().push(worker));
    for Rule(group) in rules.iter().filter(|rule| rule.0.group.is_none()) {
        let workers = &members[&*group.name];
        within_group(group, workers)?;
        for worker in workers {
            doubts(group, worker).for_each(|doubt| log!(warn, rule = worker.name, "{doubt}"));
        }
    }
    Ok(())
}

fn within_group(group: &Declared, workers: &[&Declared]) -> Result<(), Error> {
    for worker in workers {
        if let Some((name, _)) = worker.per.iter().find(|(_, further)| !further.expects(PerFunction::Key)) {
            let hint =
                worded(worker, "", ": give it a template such as key = \"{0.host}\", or list key in its `functions`");
            return refuse(worker, &format!("per.{name}"), format!("per.{name} needs a key{hint}"));
        }
    }
    for name in group.per.keys() {
        let problem = format!("per.{name} needs a worker that has this further key");
        require(group, &format!("per.{name}"), workers.iter().any(|worker| worker.per.contains_key(name)), &problem)?;
    }
    let Some(ordered) = workers.iter().find(|worker| worker.ordered) else { return Ok(()) };
    let Some(other) = workers.iter().find(|other| other.name != ordered.name && other.expects(Function::Key)) else {
        return Ok(());
    };
    let problem =
        format!("an ordered rule cannot share its keys with {:?}, as no order is kept between workers", other.name);
    refuse(ordered, "ordered", problem)
}

/// Settings of a worker that are allowed, but have no effect.
fn doubts(group: &Declared, worker: &Declared) -> impl Iterator<Item = &'static str> {
    let further = || worker.per.keys().filter_map(|name| group.per.get(name));
    let of_keys = worker.expects(Function::Key).then_some(&group.keys);
    let bounds = [&group.own, &worker.own].into_iter().chain(of_keys).chain(further().map(|key| &key.bound));
    let is_charged = bounds.flat_map(|bound| &bound.rates).any(|rate| !rate.counts_jobs())
        || of_keys.is_some() && group.expects(Function::KeyRate)
        || further().any(|key| key.expects(PerFunction::Rate));
    let is_above_one = group.keys.constant.is_some_and(|limit| !(0..=1).contains(&i64::from(limit)));
    let all = [
        (
            "cost has no effect, as no rate counts it; for a job to take more of a limit, use slots",
            worker.expects(Function::Cost) && !is_charged,
        ),
        ("key_limit has no effect, as an ordered key runs one job at a time", worker.ordered && is_above_one),
        (
            "recover has no effect, as an ordered job is tried again up to max_back_offs times",
            worker.ordered && worker.recover.is_some(),
        ),
    ];
    all.into_iter().filter_map(|(doubt, applies)| applies.then_some(doubt))
}
