//! Rules, as they are stored.

use serde::{Serialize, Serializer};

use crate::{Limit, Rate, types::rate::StoredRate};

/// What a rule says of one semaphore.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct SemaphoreRule {
    pub limit: Option<Limit>,
    pub dynamic: bool,
    /// The limit to use until the function answers.
    pub until_answered: Option<Limit>,
    #[serde(serialize_with = "stored_rate")]
    pub rate: Option<Rate>,
    /// The rates after the first.
    #[serde(serialize_with = "stored_rates", skip_serializing_if = "Vec::is_empty")]
    pub more_rates: Vec<Rate>,
    /// Whether a function gives a rate.
    #[serde(skip_serializing_if = "is_false")]
    pub rate_with: bool,
}

// What a rule does not use is left out, because every call reads and writes the rule.
fn is_false(truth: &bool) -> bool {
    !truth
}

fn stored_rates<S: Serializer>(rates: &[Rate], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(rates.iter().map(|rate| StoredRate::of(&Some(*rate))))
}

fn stored_rate<S: Serializer>(rate: &Option<Rate>, serializer: S) -> Result<S::Ok, S::Error> {
    StoredRate::of(rate).serialize(serializer)
}

#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct GroupRule {
    #[serde(flatten)]
    pub own: SemaphoreRule,
    pub keys: SemaphoreRule,
    /// Whether a function gives the keys' weights.
    #[serde(skip_serializing_if = "is_false")]
    pub weight_with: bool,
    pub window: Option<u32>,
    pub max_backlog: Option<u64>,
    pub max_queue_depth: Option<u64>,
    /// How often, in milliseconds, a function that holds a backlog at 0 is asked again.
    pub ask_every: u64,
    /// The longest that a process may go on using an answer, in milliseconds.
    pub answers_last: u64,
}

#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct WorkerRule {
    #[serde(flatten)]
    pub own: SemaphoreRule,
    pub ceiling: Option<u32>,
    pub discard: bool,
    pub max_lane_backlog: Option<u64>,
    pub max_wait: Option<u64>,
    pub recover: Option<u32>,
    /// Whether its jobs have priorities, and costs.
    #[serde(skip_serializing_if = "is_false")]
    pub priority: bool,
    #[serde(skip_serializing_if = "is_false")]
    pub cost: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unique: Option<Unique>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weight: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_back_offs: Option<u32>,
    /// Whether it has no key function. The first release does not say.
    #[serde(skip_serializing_if = "is_false")]
    pub keyless: bool,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub(crate) struct Unique {
    pub while_running: bool,
    pub keep_newest: bool,
}

/// A group's rules: its own, and each worker's with its defer mapping from 1% to 100%.
#[derive(Clone, Debug, Default)]
pub(crate) struct Declaration {
    pub group: GroupRule,
    pub workers: Vec<(String, WorkerRule, Option<Vec<Limit>>)>,
}

impl Declaration {
    /// Whether these rules use something that the first release would get wrong.
    pub fn needs_format_2(&self) -> bool {
        let of_rates = |rule: &SemaphoreRule| rule.rate_with || !rule.more_rates.is_empty();
        let of_worker = |rule: &WorkerRule| rule.priority || rule.cost || rule.unique.is_some() || of_rates(&rule.own);
        of_rates(&self.group.own)
            || of_rates(&self.group.keys)
            || self.workers.iter().any(|worker| of_worker(&worker.1))
    }
}
