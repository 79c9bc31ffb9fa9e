//! Controls, as `lua/ops/set.lua` takes them and `lua/state/controls.lua` lists them.

use serde::{Deserialize, Serialize, Serializer};

use super::inspect::between;
use crate::{Control, ControlKind, Defer, Limit, Rate, types::rate::StoredRate};

/// A last `Option<u64>` is how many milliseconds the control lasts.
#[derive(Clone, Debug)]
pub(crate) enum Setting {
    Override(Option<Limit>, Option<u64>),
    Unpause,
    Refresh(Limit),
    Rate(Option<Rate>, Option<u64>),
    Weight(Option<u32>),
    MaxQueueDepth(Option<u64>),
    Defer(String, Option<f64>, Option<u64>),
    Ramp(String, u64),
    Drop(String, bool),
}

impl Serialize for Setting {
    fn serialize<S: Serializer>(&self, s: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Override(limit, lasts) => ("override", limit, lasts).serialize(s),
            Self::Unpause => ("unpause",).serialize(s),
            Self::Refresh(limit) => ("refresh", limit).serialize(s),
            Self::Rate(rate, lasts) => ("rate", StoredRate::of(rate), lasts).serialize(s),
            Self::Weight(weight) => ("weight", weight).serialize(s),
            Self::MaxQueueDepth(depth) => ("max_queue_depth", depth).serialize(s),
            Self::Defer(source, allow, lasts) => ("defer", source, allow, lasts).serialize(s),
            Self::Ramp(source, over) => ("ramp", source, over).serialize(s),
            Self::Drop(source, drop) => ("drop", source, drop).serialize(s),
        }
    }
}

/// Who makes a change, and why.
#[derive(Clone, Debug)]
pub(crate) struct Note {
    /// The words for the record of changes, if it is to be entered there.
    pub what: Option<String>,
    pub who: String,
    pub why: String,
    /// Whether it comes from an application that gave no name.
    pub unnamed: bool,
}

impl Serialize for Note {
    fn serialize<S: Serializer>(&self, s: S) -> Result<S::Ok, S::Error> {
        (&self.what, &self.who, &self.why, self.unnamed).serialize(s)
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub(crate) struct StoredControl {
    kind: ControlKind,
    limit: Option<Limit>,
    rate: Option<StoredRate>,
    weight: Option<u32>,
    depth: Option<u64>,
    source: Option<String>,
    allow: Option<f64>,
    ends: Option<u64>,
    by: Option<Author>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
struct Author {
    at: u64,
    who: Option<String>,
    why: Option<String>,
}

impl StoredControl {
    fn what(&self) -> Option<String> {
        Some(match self.kind {
            ControlKind::Pause => "paused".into(),
            ControlKind::Limit => format!("limit {}", self.limit?),
            ControlKind::Refresh => format!("refreshed to {}", self.limit?),
            ControlKind::Rate => format!("rate {}", Rate::from(self.rate?)),
            ControlKind::Defer => Defer::allow_percent(self.allow?).ok()?.to_string(),
            ControlKind::Ramp => format!("on a ramp, {}% allowed", self.allow?),
            ControlKind::Drop => "dropping new jobs".into(),
            ControlKind::Weight => format!("weight {}", self.weight?),
            ControlKind::QueueDepth => format!("queue depth {}", self.depth?),
        })
    }

    pub fn report(&self, now: u64) -> Control {
        let by = self.by.as_ref();
        Control {
            kind: self.kind,
            what: self.what().unwrap_or_default(),
            ends_in: self.ends.map(|at| between(now, at)),
            age: by.map(|by| between(by.at, now)),
            who: by.and_then(|by| by.who.clone()),
            why: by.and_then(|by| by.why.clone()).unwrap_or_default(),
            source: self.source.clone(),
        }
    }
}
