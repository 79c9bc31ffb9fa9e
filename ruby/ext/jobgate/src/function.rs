//! A rule's functions in Rust, each of which stands for one in Ruby.

use std::{str::FromStr, sync::Arc};

use jobgate::{BoxError, Job, Limit, Rule};
use serde::Deserialize;

use crate::{facts, host::Shared};

/// As a rules file names them.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Function {
    Key,
    Priority,
    Cost,
    Unique,
    LimitWith,
    KeyLimitWith,
    KeyRateWith,
    KeyWeightWith,
}

const LIMIT: &str = "a count, -1 or :unlimited";

/// The parser's own message would quote the answer, which may be one of the job's arguments.
fn read<T: FromStr>(answer: String, expected: &str) -> Result<T, BoxError> {
    Ok(answer.parse().map_err(|_| format!("its answer is not {expected}"))?)
}

/// A fraction is rounded up, as in a template.
fn cost(answer: String) -> Result<u32, BoxError> {
    const COST: &str = "a number from 0 to 4294967295";
    read(read::<f64>(answer, COST)?.ceil().to_string(), COST)
}

impl Function {
    /// `name` is the rule's.
    pub fn add_to(self, rule: Rule, name: &str, host: &Arc<Shared>) -> Rule {
        let (host, name) = (host.clone(), name.to_owned());
        let ask = move |function, job: Job| host.clone().ask(name.clone(), function, job);
        match self {
            Self::Key => rule.key(|job| facts::answer("key", job)),
            Self::Priority => rule.priority(|job| read(facts::answer("priority", job)?, ":high, :normal or :low")),
            Self::Cost => rule.cost(|job| cost(facts::answer("cost", job)?)),
            Self::Unique => rule.unique(|job| facts::answer("unique", job)),
            Self::LimitWith => rule.limit_with(move |job| reading::<Limit>(ask("limit", job), LIMIT)),
            Self::KeyLimitWith => rule.key_limit_with(move |job| reading::<Limit>(ask("key_limit", job), LIMIT)),
            Self::KeyRateWith => {
                rule.key_rate_with(move |job| reading(ask("key_rate", job), "a rate, such as \"10/s\""))
            }
            Self::KeyWeightWith => rule.key_weight_with(move |job| reading(ask("key_weight", job), "a whole number")),
        }
    }
}

async fn reading<T: FromStr>(
    answer: impl Future<Output = Result<String, BoxError>>,
    expected: &str,
) -> Result<T, BoxError> {
    read(answer.await?, expected)
}
