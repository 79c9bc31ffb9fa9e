//! How each value of a rule that is data may be written.

use std::{fmt, marker::PhantomData, sync::Arc, time::Duration};

use serde::{
    Deserialize, Deserializer,
    de::{self, SeqAccess, Visitor},
};

use super::{
    argument::Argument,
    asks::OfJob,
    origin::Function,
    per::PerFunction,
    template::{Template, Unfilled},
};
use crate::{BoxError, Error, Job, Limit, OnOutage, Overflow, Priority, Rate};

/// A value that is read from its text, so that `8` and `"8"` mean the same.
pub(super) trait Value: Sized {
    const EXPECTED: &str;
    const MAY_BE_BOOL: bool = false;

    fn read(text: &str) -> Result<Self, String>;

    fn wrong(text: &str) -> String {
        format!("{text:?} is not {}", Self::EXPECTED)
    }
}

pub(super) struct Written<T>(pub T);

pub(super) fn value<T>(field: Option<Written<T>>) -> Option<T> {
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
pub(super) struct Rates(pub Vec<Rate>);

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

/// The function that fills in a template for a job, and reads the text. A default that it could not read is an error now.
fn filled<T: 'static>(text: &str, read: fn(&str) -> Result<T, BoxError>) -> Result<OfJob<T>, String> {
    let template: Template = text.parse()?;
    if let Some(Err(problem)) = template.default_text().map(|default| read(&default)) {
        return Err(format!("the default in {text:?} cannot be used: {problem}"));
    }
    Ok(Arc::new(move |job: &Job| read(&template.fill(job)?)))
}

/// A job's argument as a cost, slots or a weight. A fraction is rounded up, and the error does not quote it.
fn read_amount<const LEAST: u32>(text: &str) -> Result<u32, BoxError> {
    let amount = text.trim().parse().ok().filter(|amount| (0.0..=f64::from(u32::MAX)).contains(amount));
    let amount = amount.map(|amount| amount.ceil() as u32).filter(|amount| *amount >= LEAST);
    Ok(amount.ok_or_else(|| format!("it is not a number from {LEAST} to 4294967295"))?)
}

/// An amount that is the same for every job, or a template.
fn amount<T: Value, const LEAST: u32>(text: &str) -> Result<OfJob<u32>, String> {
    if text.contains('{') {
        return filled(text, read_amount::<LEAST>);
    }
    let amount = u32::read(text).ok().filter(|amount| *amount >= LEAST).ok_or_else(|| T::wrong(text))?;
    Ok(Arc::new(move |_| Ok(amount)))
}

pub(super) struct Cost(pub OfJob<u32>);

impl Value for Cost {
    const EXPECTED: &str = "a whole number from 0 to 4294967295, or a template such as \"{0.tokens}\"";

    fn read(text: &str) -> Result<Self, String> {
        amount::<Self, 0>(text).map(Self)
    }
}

pub(super) struct Slots(pub OfJob<u32>);

impl Value for Slots {
    const EXPECTED: &str = "a whole number from 1 to 4294967295, or a template such as \"{0.slots}\"";

    fn read(text: &str) -> Result<Self, String> {
        amount::<Self, 1>(text).map(Self)
    }
}

pub(super) struct Weight(pub OfJob<u32>);

impl Value for Weight {
    const EXPECTED: &str = Template::EXPECTED;

    fn read(text: &str) -> Result<Self, String> {
        filled(text, read_amount::<0>).map(Self)
    }
}

/// A job that lacks the template's value has the normal priority.
pub(super) struct PriorityOfJob(pub OfJob<Priority>);

impl Value for PriorityOfJob {
    const EXPECTED: &str = Template::EXPECTED;

    fn read(text: &str) -> Result<Self, String> {
        let priority = filled(text, |text| Ok(text.parse()?))?;
        Ok(Self(Arc::new(move |job| match priority(job) {
            Err(error) if matches!(error.downcast_ref(), Some(Unfilled::Missing(_) | Unfilled::Null(_))) => {
                Ok(Priority::Normal)
            }
            computed => computed,
        })))
    }
}

/// A unique job's name, or `None` if jobs are not unique.
pub(super) struct Name(pub Option<OfJob<String>>);

impl Value for Name {
    const EXPECTED: &str = "a template such as \"{0.project}\", true (unique by all the arguments), \
        or \"worker\" (by none of them)";
    const MAY_BE_BOOL: bool = true;

    fn read(text: &str) -> Result<Self, String> {
        if text.contains(['{', '}']) {
            let template: Template = text.parse()?;
            return Ok(Self(Some(Arc::new(move |job| Ok(template.name(job)?)))));
        }
        let unfit = "the job's arguments are nested too deeply, or are not valid text";
        let by_all = Self(Some(Arc::new(move |job| Ok(Argument::all(job)?.identity().ok_or(unfit)?))));
        let by_none = Self(Some(Arc::new(|_| Ok("worker".into()))));
        choose(text, [("true", by_all), ("worker", by_none), ("false", Self(None))])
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
    const EXPECTED: &str = "a rate, such as \"10/s\", \"10 jobs/s\" or \"60/min, burst 10\"";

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
    const EXPECTED: &str = "key, limit_with, key_limit_with, key_rate_with, key_weight_with, priority, cost, slots, \
        unique, health or defer_mapping";

    fn read(text: &str) -> Result<Self, String> {
        choose(text, Self::ALL.map(|function| (function.name(), function)))
    }
}

impl Value for PerFunction {
    const EXPECTED: &str = "key, limit_with or rate_with";

    fn read(text: &str) -> Result<Self, String> {
        choose(text, Self::ALL.map(|function| (function.name(), function)))
    }
}
