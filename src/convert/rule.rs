//! Rules as formats 1 and 2 stored them.

use serde::Deserialize;

use crate::{
    Level, Limit,
    protocol::{
        call::declaration::{Settings, StoredRule, Unique, Version},
        ids::LimitId,
    },
    types::rate::StoredRate,
};

/// The old formats did not store how a key is made. `lua/admin/rules.lua` takes this for whatever is declared next.
const UNKNOWN_KEY: &str = "not recorded";

/// The rule of a group, of its keys or of a worker. `lua/convert/rules.lua` has gathered its `rates`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct OldRule {
    limit: Option<Limit>,
    dynamic: bool,
    until_answered: Option<Limit>,
    carried: bool,
    rates: Vec<StoredRate>,
    rate_with: bool,

    keys: Option<Box<OldRule>>,
    weight_with: bool,
    window: Option<u32>,
    max_backlog: Option<u64>,
    max_queue_depth: Option<u64>,
    ask_every: Option<u64>,
    answers_last: Option<u64>,

    ceiling: Option<u32>,
    discard: bool,
    max_lane_backlog: Option<u64>,
    max_wait: Option<u64>,
    recover: Option<u32>,
    unique: Option<OldUnique>,
    weight: Option<u32>,
    max_back_offs: Option<u32>,
    keyless: bool,
    priority: bool,
    cost: bool,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
struct OldUnique {
    while_running: bool,
    keep_newest: bool,
}

impl OldRule {
    /// The version that a process with this rule would declare. `mapping` is empty if it has none.
    pub fn version(&self, of: &LimitId, mapping: &[Limit]) -> Version {
        match of.level() {
            Level::Group => self.of_group(),
            _ => self.of_worker(mapping),
        }
    }

    fn of_any_limit(&self) -> StoredRule {
        StoredRule {
            limit: self.limit,
            dynamic: self.dynamic,
            until_answered: self.until_answered.filter(|_| !self.carried),
            rates: self.rates.clone(),
            rate_with: self.rate_with,
            ..StoredRule::default()
        }
    }

    fn of_group(&self) -> Version {
        let keys = self.keys.as_ref().map(|keys| keys.of_any_limit()).unwrap_or_default();
        let rule = StoredRule {
            keys: [("k".into(), StoredRule { weight_with: self.weight_with, ..keys })].into(),
            window: self.window,
            max_backlog: self.max_backlog,
            max_queue_depth: self.max_queue_depth,
            ask_every: self.ask_every,
            answers_last: self.answers_last,
            ..self.of_any_limit()
        };
        Version::new(&rule, Settings::new())
    }

    fn of_worker(&self, mapping: &[Limit]) -> Version {
        let unique =
            |OldUnique { while_running, keep_newest }| Unique { while_running, keep_newest, ..Unique::default() };
        let rule = StoredRule {
            declared: true,
            ceiling: self.ceiling,
            mapping: (!mapping.is_empty()).then(|| serde_json::to_string(mapping).expect("numbers encode as JSON")),
            discard: self.discard,
            max_lane_backlog: self.max_lane_backlog,
            max_wait: self.max_wait,
            recover: self.recover,
            unique: self.unique.map(unique),
            weight: self.weight,
            max_back_offs: self.max_back_offs,
            ..self.of_any_limit()
        };
        let settings = [
            ("key", UNKNOWN_KEY, !self.keyless),
            ("priority", "per job", self.priority),
            ("cost", "per job", self.cost),
        ];
        let used = settings.into_iter().filter(|(.., is_used)| *is_used);
        Version::new(&rule, used.map(|(name, text, _)| (name.into(), text.into())).collect())
    }
}
