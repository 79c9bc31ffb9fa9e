//! The fields of rules that are data.

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};

use super::{
    asks::{AskFunctions, check_weight},
    origin::{Function, Origin},
    per::{FurtherKey, PerFunction},
    rule::{Bound, Declared, KeyFunction, asking, breaker, millis},
    template::Template,
    written::{Cost, Name, PriorityOfJob, Rates, Slots, Weight, Written, value},
};
use crate::{
    Limit, OnOutage, Overflow,
    protocol::call::{
        declaration::{Breaker, Unique},
        op::Says,
    },
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "the tables `workers` and `groups`")]
pub(crate) struct Document {
    #[serde(default)]
    groups: Named,
    #[serde(default)]
    workers: Named,
}

impl Document {
    pub fn into_rules(self) -> impl Iterator<Item = Declared> {
        let groups = self.groups.0.into_iter().map(|(name, fields)| fields.into_rule(&name, true));
        groups.chain(self.workers.0.into_iter().map(|(name, fields)| fields.into_rule(&name, false)))
    }
}

/// Each field is the method of [`Rule`](crate::Rule) of the same name, but for `group`, `key_weight`
/// and `functions`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table of one rule's settings")]
struct Fields {
    group: Option<Written<String>>,
    limit: Option<Written<Limit>>,
    limit_until_answered: Option<Written<Limit>>,
    rate: Option<Rates>,
    key: Option<Written<Template>>,
    key_limit: Option<Written<Limit>>,
    key_limit_until_answered: Option<Written<Limit>>,
    key_rate: Option<Rates>,
    key_weight: Option<Written<Weight>>,
    #[serde(default)]
    per: BTreeMap<String, PerFields>,
    ordered: Option<Written<bool>>,
    breaker: Option<BreakerFields>,
    weight: Option<Written<u32>>,
    priority: Option<Written<PriorityOfJob>>,
    cost: Option<Written<Cost>>,
    slots: Option<Written<Slots>>,
    unique: Option<Written<Name>>,
    unique_for: Option<Written<Duration>>,
    unique_while_running: Option<Written<bool>>,
    keep_newest: Option<Written<bool>>,
    debounce: Option<Written<Duration>>,
    max_delay: Option<Written<Duration>>,
    max_back_offs: Option<Written<u32>>,
    window: Option<Written<u32>>,
    max_queue_depth: Option<Written<u64>>,
    max_backlog: Option<Written<u64>>,
    max_lane_backlog: Option<Written<u64>>,
    max_wait: Option<Written<Duration>>,
    overflow: Option<Written<Overflow>>,
    on_outage: Option<Written<OnOutage>>,
    recover: Option<Written<u32>>,
    ceiling: Option<Written<u32>>,
    health_floor: Option<Written<u32>>,
    #[serde(default)]
    functions: Vec<Written<Function>>,
}

impl Fields {
    fn into_rule(self, name: &str, is_group: bool) -> Declared {
        let name_of_job = value(self.unique).and_then(|Name(function)| function);
        let given = [
            (Function::Key, self.key.is_some()),
            (Function::KeyWeight, self.key_weight.is_some()),
            (Function::Priority, self.priority.is_some()),
            (Function::Cost, self.cost.is_some()),
            (Function::Slots, self.slots.is_some()),
            (Function::Unique, name_of_job.is_some()),
        ];
        let templates = given.into_iter().filter_map(|(function, is_given)| is_given.then_some(function)).collect();
        let key_weight = value(self.key_weight).and_then(|Weight(weight)| {
            asking(move |job| std::future::ready(weight(&job)), |weight| Ok(Says::Weight(check_weight(weight)?)))
        });
        let functions = self.functions.into_iter().map(|function| function.0).collect();
        Declared {
            name: name.trim().to_owned(),
            is_group,
            origin: Some(Origin { functions, templates, ..Origin::default() }),
            group: value(self.group),
            own: bound(self.limit, self.limit_until_answered, self.rate),
            keys: bound(self.key_limit, self.key_limit_until_answered, self.key_rate),
            key_template: self.key.as_ref().map(|template| template.0.to_string()),
            key: value(self.key).map(key_function),
            per: self.per.into_iter().map(|(name, fields)| (name, fields.into_key())).collect(),
            ordered: value(self.ordered).unwrap_or_default(),
            breaker: self.breaker.map(BreakerFields::into_breaker),
            asks: AskFunctions {
                priority: value(self.priority).map(|PriorityOfJob(function)| function),
                cost: value(self.cost).map(|Cost(function)| function),
                slots: value(self.slots).map(|Slots(function)| function),
                name: name_of_job,
            },
            unique: Unique {
                while_running: value(self.unique_while_running).unwrap_or_default(),
                keep_newest: value(self.keep_newest).unwrap_or_default(),
                debounce: value(self.debounce).map(millis),
                max_delay: value(self.max_delay).map(millis),
                lasts: value(self.unique_for).map(millis),
            },
            weight: value(self.weight),
            key_weight,
            max_back_offs: value(self.max_back_offs),
            window: value(self.window),
            max_backlog: value(self.max_backlog),
            max_queue_depth: value(self.max_queue_depth),
            max_lane_backlog: value(self.max_lane_backlog),
            max_wait: value(self.max_wait),
            overflow: value(self.overflow).unwrap_or_default(),
            on_outage: value(self.on_outage).unwrap_or_default(),
            recover: value(self.recover),
            ceiling: value(self.ceiling),
            health_floor: value(self.health_floor),
            mapping: None,
            health: None,
            set_twice: Vec::new(),
        }
    }
}

/// Each field is the method of [`Per`](crate::Per) of the same name, but for `functions`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table of a further key's settings, such as [workers.Import.per.host]")]
struct PerFields {
    key: Option<Written<Template>>,
    limit: Option<Written<Limit>>,
    limit_until_answered: Option<Written<Limit>>,
    rate: Option<Rates>,
    breaker: Option<BreakerFields>,
    #[serde(default)]
    functions: Vec<Written<PerFunction>>,
}

impl PerFields {
    fn into_key(self) -> FurtherKey {
        FurtherKey {
            key_template: self.key.as_ref().map(|template| template.0.to_string()),
            key: value(self.key).map(key_function),
            bound: bound(self.limit, self.limit_until_answered, self.rate),
            breaker: self.breaker.map(BreakerFields::into_breaker),
            listed: self.functions.into_iter().map(|function| function.0).collect(),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { failures = 5, hold = \"30s\" }")]
struct BreakerFields {
    failures: Written<u32>,
    hold: Written<Duration>,
}

impl BreakerFields {
    fn into_breaker(self) -> Breaker {
        breaker(self.failures.0, self.hold.0)
    }
}

fn bound(limit: Option<Written<Limit>>, until_answered: Option<Written<Limit>>, rates: Option<Rates>) -> Bound {
    let rates = rates.map(|rates| rates.0).unwrap_or_default();
    Bound { constant: value(limit), until_answered: value(until_answered), rates, ..Bound::default() }
}

fn key_function(template: Template) -> KeyFunction {
    Arc::new(move |job| Ok(template.fill(job)?))
}

/// Rules by name. A map would silently keep the last of two rules that have one name.
#[derive(Default)]
struct Named(Vec<(String, Fields)>);

impl<'de> Deserialize<'de> for Named {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Named {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a table of rules by name, such as [workers.Import]")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(entry) = map.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}
