//! Rules, as they are stored. What a rule does not use is left out, because every call reads the rule.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde::Serialize;
use serde_json::Value;

use crate::{
    Limit, Rate,
    protocol::{digest, ids::LimitId},
    types::rate::StoredRate,
};

/// The rule of one limit. Each field is the setting of that name, unless it is described.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct StoredRule {
    pub limit: Option<Limit>,
    /// Whether a function gives the limit.
    pub dynamic: bool,
    pub until_answered: Option<Limit>,
    pub rates: Vec<StoredRate>,
    /// Whether a function gives a rate, and whether one gives a weight.
    pub rate_with: bool,
    pub weight_with: bool,
    pub ordered: bool,
    pub breaker: Option<Breaker>,

    /// A group's: the rules of its keys, by the start of their limits' ids.
    pub keys: BTreeMap<String, StoredRule>,
    pub window: Option<u32>,
    pub max_backlog: Option<u64>,
    pub max_queue_depth: Option<u64>,
    /// How often, in milliseconds, a function that holds a backlog at 0 is asked again.
    pub ask_every: Option<u64>,
    /// The longest that a process may go on using an answer, in milliseconds.
    pub answers_last: Option<u64>,

    /// True in every worker's and further key's rule, so that an empty one can be told from none.
    pub declared: bool,
    pub ceiling: Option<u32>,
    /// The limits for a defer flag's 1% to 100%, as JSON, which only a flag has to read.
    pub mapping: Option<String>,
    pub discard: bool,
    pub max_lane_backlog: Option<u64>,
    pub max_wait: Option<u64>,
    pub recover: Option<u32>,
    pub unique: Option<Unique>,
    pub weight: Option<u32>,
    pub max_back_offs: Option<u32>,
}

/// Times are in milliseconds.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub(crate) struct Unique {
    pub while_running: bool,
    pub keep_newest: bool,
    pub debounce: Option<u64>,
    pub max_delay: Option<u64>,
    /// For how long a name stays taken after its job starts.
    pub lasts: Option<u64>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Breaker {
    pub failures: u32,
    /// The first hold, in milliseconds.
    pub hold: u64,
}

/// A rule's settings as text for people, by their names in a rules file.
pub(crate) type Settings = BTreeMap<String, String>;

/// Milliseconds as a count of the largest unit that divides them.
fn in_units(millis: u64) -> (u64, &'static str) {
    let units = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "min"), (1000, "s"), (1, "ms")];
    let (unit, name) = units.into_iter().find(|(unit, _)| millis.is_multiple_of(*unit)).expect("1 divides any number");
    (millis / unit, name)
}

fn time_text(millis: u64) -> String {
    let (count, unit) = in_units(millis);
    format!("{count}{unit}")
}

fn rate_text(rate: Rate) -> String {
    let (count, unit) = in_units(Duration::as_millis(&rate.period()) as u64);
    let period = if count == 1 { unit.into() } else { format!("{count}{unit}") };
    format!("{}{}/{period} (burst {})", rate.count(), if rate.counts_jobs() { " jobs" } else { "" }, rate.burst())
}

impl StoredRule {
    fn add_settings(&self, prefix: &str, settings: &mut Settings) {
        fn text(value: Option<impl ToString>) -> Option<String> {
            value.map(|value| value.to_string())
        }
        let (unique, function) = (self.unique.unwrap_or_default(), |has: bool| text(has.then_some("function")));
        let rates = self.rates.iter().map(|rate| rate_text((*rate).into())).chain(function(self.rate_with));
        let breaker = |breaker: Breaker| format!("{} failures, hold {}", breaker.failures, time_text(breaker.hold));
        let all = [
            ("limit", function(self.dynamic).or(text(self.limit))),
            ("limit_until_answered", text(self.until_answered)),
            ("rate", Some(Vec::from_iter(rates).join(" and ")).filter(|rates| !rates.is_empty())),
            ("weight", function(self.weight_with).or(text(self.weight))),
            ("ordered", text(self.ordered.then_some(true))),
            ("breaker", self.breaker.map(breaker)),
            ("window", text(self.window)),
            ("max_backlog", text(self.max_backlog)),
            ("max_queue_depth", text(self.max_queue_depth)),
            ("ceiling", text(self.ceiling)),
            ("defer_mapping", self.mapping.as_ref().map(|mapping| format!("#{}", &digest(mapping.as_bytes())[..8]))),
            ("overflow", text(self.discard.then_some("discard"))),
            ("max_lane_backlog", text(self.max_lane_backlog)),
            ("max_wait", self.max_wait.map(time_text)),
            ("recover", text(self.recover)),
            ("unique", text(self.unique.map(|_| "per job"))),
            ("unique_while_running", text(unique.while_running.then_some(true))),
            ("keep_newest", text(unique.keep_newest.then_some(true))),
            ("debounce", unique.debounce.map(time_text)),
            ("max_delay", unique.max_delay.map(time_text)),
            ("unique_for", unique.lasts.map(time_text)),
            ("max_back_offs", text(self.max_back_offs)),
        ];
        let in_file = |name| match (prefix, name) {
            ("key_", "ordered" | "breaker") => name.to_owned(),
            _ => [prefix, name].concat(),
        };
        settings.extend(all.into_iter().filter_map(|(name, value)| Some((in_file(name), value?))));
        for (kind, rule) in &self.keys {
            rule.add_settings(&kind.strip_prefix("k.").map_or("key_".into(), |per| format!("per.{per}.")), settings);
        }
    }
}

/// Takes out what is false, missing or empty. A map that is only a mark, such as `unique`, stays.
fn leave_out_unused(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(leave_out_unused),
        Value::Object(fields) => fields.retain(|name, value| {
            leave_out_unused(value);
            let is_empty =
                value.as_array().is_some_and(Vec::is_empty) || value.as_object().is_some_and(|map| map.is_empty());
            !(value.is_null() || *value == false || is_empty && name != "unique")
        }),
        _ => {}
    }
}

/// One version of a rule. Two with the same settings are the same version.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Version {
    digest: String,
    settings: Settings,
    rule: Value,
}

impl Version {
    /// `settings` has those that only the processes need, such as how a key is made.
    pub fn new(rule: &StoredRule, mut settings: Settings) -> Self {
        rule.add_settings("", &mut settings);
        let mut rule = serde_json::to_value(rule).expect("plain values encode as JSON");
        leave_out_unused(&mut rule);
        Self { digest: digest(format!("{settings:?}").as_bytes())[..16].into(), settings, rule }
    }
}

/// A group's rules: its own, and each of its workers'.
#[derive(Clone, Debug, Default)]
pub(crate) struct Declaration {
    pub(in crate::protocol) versions: Arc<BTreeMap<LimitId, Version>>,
}

impl Declaration {
    pub fn new(group: Version, workers: impl IntoIterator<Item = (String, Version)>) -> Self {
        let workers = workers.into_iter().map(|(name, version)| (LimitId::worker(&name), version));
        Self { versions: Arc::new(workers.chain([(LimitId::group(), group)]).collect()) }
    }

    pub fn workers(&self) -> impl Iterator<Item = &str> {
        self.versions.keys().filter_map(|id| id.0.strip_prefix("w:"))
    }
}
