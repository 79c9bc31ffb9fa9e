//! A rule's functions in Rust, each of which stands for one in Ruby.

use std::{str::FromStr, sync::Arc, time::Duration};

use jobgate::{BoxError, Health, Job, Limit, Per, Rule};
use serde::Deserialize;

use crate::{facts, host::Shared};

/// As a rules file names them.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Function {
    Key,
    Priority,
    Cost,
    Slots,
    Unique,
    LimitWith,
    KeyLimitWith,
    KeyRateWith,
    KeyWeightWith,
    Health,
}

/// Where the answers of limit functions and health signals come from.
#[derive(Clone)]
pub enum Answers {
    /// A Ruby thread is asked.
    Asked(Arc<Shared>),
    /// They are among the call's facts, each under its rule's name and its own.
    Known,
}

impl Answers {
    async fn get(self, rule: String, function: String, job: Job) -> Result<String, BoxError> {
        match self {
            Self::Asked(host) => host.ask(rule, function, job).await,
            Self::Known => facts::answer(&format!("{rule}.{function}"), &job),
        }
    }
}

/// Those of a further key.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PerFunction {
    Key,
    LimitWith,
    RateWith,
}

const RATE: &str = "a rate, such as \"10/s\"";
const LIMIT: &str = "a count, -1 or :unlimited";

/// The parser's own message would quote the answer, which may be one of the job's arguments.
fn read<T: FromStr>(answer: String, expected: &str) -> Result<T, BoxError> {
    Ok(answer.parse().map_err(|_| format!("its answer is not {expected}"))?)
}

/// A fraction is rounded up, as in a template.
fn amount(answer: String, expected: &str) -> Result<u32, BoxError> {
    read(read::<f64>(answer, expected)?.ceil().to_string(), expected)
}

fn health(answer: &str) -> Result<Health, BoxError> {
    match answer {
        "healthy" => Ok(Health::Healthy),
        "strained" => Ok(Health::Strained),
        "failing" => Ok(Health::Failing),
        _ => Err("its answer is not :healthy, :strained or :failing".into()),
    }
}

impl Function {
    /// `name` is the rule's, and `health_every` is in milliseconds.
    pub fn add_to(self, rule: Rule, name: &str, health_every: u64, answers: &Answers) -> Rule {
        let (answers, name) = (answers.clone(), name.to_owned());
        let ask = move |function: &str, job: Job| answers.get(name, function.into(), job);
        match self {
            Self::Key => rule.key(|job| facts::answer("key", job)),
            Self::Priority => rule.priority(|job| read(facts::answer("priority", job)?, ":high, :normal or :low")),
            Self::Cost => rule.cost(|job| amount(facts::answer("cost", job)?, "a number from 0 to 4294967295")),
            Self::Slots => rule.slots(|job| amount(facts::answer("slots", job)?, "a number from 1 to 4294967295")),
            Self::Unique => rule.unique(|job| facts::answer("unique", job)),
            Self::LimitWith => rule.limit_with(move |job| reading::<Limit>(ask("limit", job), LIMIT)),
            Self::KeyLimitWith => rule.key_limit_with(move |job| reading::<Limit>(ask("key_limit", job), LIMIT)),
            Self::KeyRateWith => rule.key_rate_with(move |job| reading(ask("key_rate", job), RATE)),
            Self::KeyWeightWith => rule.key_weight_with(move |job| reading(ask("key_weight", job), "a whole number")),
            // A signal is about no job, so it gets no arguments.
            Self::Health => rule.health(Duration::from_millis(health_every), async move || {
                health(&ask("health", Job::new("", "", "", "[]")).await?)
            }),
        }
    }
}

impl PerFunction {
    /// `name` is the rule's, and `per` the further key's.
    pub fn add_to(self, further: Per, name: &str, per: &str, answers: &Answers) -> Per {
        let (answers, name, prefix) = (answers.clone(), name.to_owned(), format!("per.{per}."));
        match self {
            Self::Key => {
                let function = prefix + "key";
                further.key(move |job| facts::answer(&function, job))
            }
            Self::LimitWith => {
                further.limit_with(|job| reading::<Limit>(answers.get(name, prefix + "limit", job), LIMIT))
            }
            Self::RateWith => further.rate_with(|job| reading(answers.get(name, prefix + "rate", job), RATE)),
        }
    }
}

async fn reading<T: FromStr>(
    answer: impl Future<Output = Result<String, BoxError>>,
    expected: &str,
) -> Result<T, BoxError> {
    read(answer.await?, expected)
}
