//! The fields of rules that are data, and how each value may be written.

use std::{fmt, marker::PhantomData, sync::Arc, time::Duration};

use serde::{
    Deserialize, Deserializer,
    de::{self, MapAccess, SeqAccess, Visitor},
};

use super::{
    asks::{AskFunctions, OfJob, check_weight},
    origin::{Function, Origin},
    rule::{Bound, Declared, asking},
    template::Template,
};
use crate::{
    BoxError, Error, Job, Limit, OnOutage, Overflow, Rate,
    protocol::call::{declaration::Unique, op::Says},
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
    key_weight: Option<Written<Template>>,
    weight: Option<Written<u32>>,
    priority: Option<Written<Template>>,
    cost: Option<Written<Cost>>,
    unique: Option<Written<Template>>,
    unique_while_running: Option<Written<bool>>,
    keep_newest: Option<Written<bool>>,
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
        let bound = |limit, until_answered, rates: Option<Rates>| Bound {
            constant: value(limit),
            function: None,
            until_answered: value(until_answered),
            rates: rates.map(|rates| rates.0).unwrap_or_default(),
            rate_function: None,
        };
        let given = [
            (Function::Key, self.key.is_some()),
            (Function::KeyWeight, self.key_weight.is_some()),
            (Function::Priority, self.priority.is_some()),
            (Function::Cost, self.cost.is_some()),
            (Function::Unique, self.unique.is_some()),
        ];
        let templates = given.into_iter().filter_map(|(function, is_given)| is_given.then_some(function)).collect();
        let key_weight = value(self.key_weight).map(|template| filled(template, read_amount)).and_then(|weight| {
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
            key: value(self.key).map(|template| filled(template, Ok)),
            asks: AskFunctions {
                priority: value(self.priority).map(|template| filled(template, |text| Ok(text.parse()?))),
                cost: value(self.cost).map(|Cost(function)| function),
                name: value(self.unique).map(|template| filled(template, Ok)),
            },
            unique: Unique {
                while_running: value(self.unique_while_running).unwrap_or_default(),
                keep_newest: value(self.keep_newest).unwrap_or_default(),
                ..Unique::default()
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

/// The function that fills in a template for a job, and reads the text.
fn filled<T: 'static>(template: Template, read: fn(String) -> Result<T, BoxError>) -> OfJob<T> {
    Arc::new(move |job: &Job| read(template.fill(job)?))
}

/// A job's argument as a cost or a weight. A fraction is rounded up, and the error does not quote it.
fn read_amount(text: String) -> Result<u32, BoxError> {
    let amount = text.trim().parse().ok().filter(|amount| (0.0..=f64::from(u32::MAX)).contains(amount));
    Ok(amount.ok_or("it is not a number from 0 to 4294967295")?.ceil() as u32)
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

/// A value that is read from its text, so that `8` and `"8"` mean the same.
trait Value: Sized {
    const EXPECTED: &str;
    const MAY_BE_BOOL: bool = false;

    fn read(text: &str) -> Result<Self, String>;

    fn wrong(text: &str) -> String {
        format!("{text:?} is not {}", Self::EXPECTED)
    }
}

struct Written<T>(T);

fn value<T>(field: Option<Written<T>>) -> Option<T> {
    field.map(|written| written.0)
}

impl<'de, T: Value> Deserialize<'de> for Written<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TextOrNumber(PhantomData)).map(Self)
    }
}

struct TextOrNumber<T>(PhantomData<T>);

impl<T: Value> Visitor<'_> for TextOrNumber<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(T::EXPECTED)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        T::read(text).map_err(E::custom)
    }

    fn visit_bool<E: de::Error>(self, truth: bool) -> Result<T, E> {
        if !T::MAY_BE_BOOL {
            return Err(E::invalid_type(de::Unexpected::Bool(truth), &self));
        }
        self.visit_str(&truth.to_string())
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }
}

/// A rate, or a list of them.
struct Rates(Vec<Rate>);

impl<'de> Deserialize<'de> for Rates {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(OneOrList).map(Self)
    }
}

struct OneOrList;

impl<'de> Visitor<'de> for OneOrList {
    type Value = Vec<Rate>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Rate::EXPECTED)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<Rate>, E> {
        Ok(vec![Rate::read(text).map_err(E::custom)?])
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Vec<Rate>, A::Error> {
        let mut rates = Vec::new();
        while let Some(Written(rate)) = list.next_element()? {
            rates.push(rate);
        }
        if rates.is_empty() {
            return Err(de::Error::custom("the list of rates is empty: give one, or leave the field out"));
        }
        Ok(rates)
    }
}

fn problem(error: Error) -> String {
    match error {
        Error::Setting { setting, problem } => format!("{setting}: {problem}"),
        other => other.to_string(),
    }
}

/// Picks one of a few words, in any case and with any separators.
fn choose<T: Value>(text: &str, choices: impl IntoIterator<Item = (&'static str, T)>) -> Result<T, String> {
    let letters = |word: &str| word.to_lowercase().replace([' ', '_', '-'], "");
    let chosen = choices.into_iter().find(|(word, _)| letters(word) == letters(text));
    chosen.map(|(_, choice)| choice).ok_or_else(|| T::wrong(text))
}

impl Value for String {
    const EXPECTED: &str = "a name";

    fn read(text: &str) -> Result<Self, String> {
        Ok(text.trim().to_owned())
    }
}

impl Value for bool {
    const EXPECTED: &str = "true or false";
    const MAY_BE_BOOL: bool = true;

    fn read(text: &str) -> Result<Self, String> {
        choose(text, [("true", true), ("false", false)])
    }
}

/// A cost is the same for every job, or a template.
struct Cost(OfJob<u32>);

impl Value for Cost {
    const EXPECTED: &str = "a whole number from 0 to 4294967295, or a template such as \"{0.tokens}\"";

    fn read(text: &str) -> Result<Self, String> {
        if text.contains('{') {
            return Ok(Self(filled(text.parse()?, read_amount)));
        }
        let cost = u32::read(text).map_err(|_| Self::wrong(text))?;
        Ok(Self(Arc::new(move |_| Ok(cost))))
    }
}

impl Value for u32 {
    const EXPECTED: &str = "a whole number from 0 to 4294967295";

    fn read(text: &str) -> Result<Self, String> {
        text.trim().parse().map_err(|_| Self::wrong(text))
    }
}

impl Value for u64 {
    const EXPECTED: &str = "a whole number from 0 up";

    fn read(text: &str) -> Result<Self, String> {
        text.trim().parse().map_err(|_| Self::wrong(text))
    }
}

impl Value for Limit {
    const EXPECTED: &str = "a limit: a whole number from 0 (paused) to 4294967295, or -1 or \"unlimited\"";

    fn read(text: &str) -> Result<Self, String> {
        text.parse().map_err(|_| Self::wrong(text))
    }
}

impl Value for Rate {
    const EXPECTED: &str = "a rate, such as \"10/s\" or \"60/min, burst 10\"";

    fn read(text: &str) -> Result<Self, String> {
        text.parse().map_err(problem)
    }
}

impl Value for Duration {
    const EXPECTED: &str = "a number and a unit, such as \"90s\", \"10m\" or \"1h30m\"";

    fn read(text: &str) -> Result<Self, String> {
        humantime::parse_duration(&text.trim().to_lowercase()).map_err(|_| Self::wrong(text))
    }
}

impl Value for Template {
    const EXPECTED: &str = "a template in quotes, such as \"tenant/{0.tenant}\"";

    fn read(text: &str) -> Result<Self, String> {
        text.parse()
    }
}

impl Value for Overflow {
    const EXPECTED: &str = "\"park\" or \"discard\"";

    fn read(text: &str) -> Result<Self, String> {
        choose(text, [("park", Self::Park), ("discard", Self::Discard)])
    }
}

impl Value for OnOutage {
    const EXPECTED: &str = "\"hold\" or \"run_unlimited\"";

    fn read(text: &str) -> Result<Self, String> {
        choose(text, [("hold", Self::Hold), ("run_unlimited", Self::RunUnlimited)])
    }
}

impl Value for Function {
    const EXPECTED: &str = "key, limit_with, key_limit_with, key_rate_with, key_weight_with, priority, cost, unique, \
        health or defer_mapping";

    fn read(text: &str) -> Result<Self, String> {
        choose(text, Self::ALL.map(|function| (function.name(), function)))
    }
}
