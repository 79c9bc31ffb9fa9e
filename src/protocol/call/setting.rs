//! Controls, as `lua/admin/set.lua` takes and lists them.

use serde::{Deserialize, Serialize};

use crate::{
    Control, ControlKind, Defer, FlagStatus, Limit, Rate,
    protocol::{ids::LimitId, reports::inspect::between},
    types::rate::StoredRate,
};

/// A control to set.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum NewControl {
    Pause { limit: Limit },
    Limit { limit: Limit },
    Refresh { limit: Limit },
    Rate { rate: StoredRate },
    Weight { weight: u32 },
    QueueDepth { depth: u64 },
    Defer { source: String, allow: f64 },
    Ramp { source: String },
    Drop { source: String },
}

/// Who makes a change, and why.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Note {
    /// The words for the record of changes, if it is to be entered there.
    pub what: Option<String>,
    pub who: String,
    pub why: String,
    /// Whether it comes from an application that gave no name.
    pub unnamed: bool,
    /// A limit, and the version of its controls that the author saw. With any other, the change is refused.
    pub seen: Option<(LimitId, String)>,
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
            at: by.map(|by| by.at),
            who: by.and_then(|by| by.who.clone()),
            why: by.and_then(|by| by.why.clone()).unwrap_or_default(),
            source: self.source.clone(),
            rate: self.rate.map(Rate::from),
        }
    }

    /// What each source says of a worker. `controls` has those that lie on top first.
    pub(in crate::protocol) fn flags(controls: &[Self], now: u64) -> Vec<FlagStatus> {
        let sources =
            std::collections::BTreeSet::from_iter(controls.iter().filter_map(|control| control.source.as_ref()));
        let flag = |source: &String| {
            let of_source = || controls.iter().filter(move |control| control.source.as_ref() == Some(source));
            let top = of_source().find(|control| control.allow.is_some());
            FlagStatus {
                source: source.clone(),
                defer: top.and_then(|top| Defer::allow_percent(top.allow?).ok()).unwrap_or_default(),
                ramp_ends_in: top
                    .filter(|top| top.kind == ControlKind::Ramp)
                    .and_then(|top| Some(between(now, top.ends?))),
                drop: of_source().any(|control| control.kind == ControlKind::Drop),
            }
        };
        sources.into_iter().map(flag).collect()
    }
}
