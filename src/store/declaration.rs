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
}

fn stored_rate<S: Serializer>(rate: &Option<Rate>, serializer: S) -> Result<S::Ok, S::Error> {
    StoredRate::of(rate).serialize(serializer)
}

#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct GroupRule {
    #[serde(flatten)]
    pub own: SemaphoreRule,
    pub keys: SemaphoreRule,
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
        false
    }
}
