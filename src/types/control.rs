//! A control that is set, with who set it and why.

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};

use super::report::optional_seconds;
use crate::{
    Rate,
    text::{Grouped, Plain, Rough},
};

/// A control that is set on a group, a worker or a key. Another may cover it, as a pause covers a limit.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Control {
    /// Which control it is.
    pub kind: ControlKind,
    /// What it says, in words, such as `limit 3`.
    pub what: String,
    /// When it ends by itself.
    #[serde(serialize_with = "optional_seconds")]
    pub ends_in: Option<Duration>,
    /// How long ago it was set. It is unknown, like `who`, for a control that was stored without an author.
    #[serde(serialize_with = "optional_seconds")]
    pub age: Option<Duration>,
    /// When it was set: Unix time in milliseconds, on Redis's clock.
    pub at: Option<u64>,
    /// Who set it.
    pub who: Option<String>,
    /// The reason that they gave, if any.
    pub why: String,
    /// For a flag, the [source](crate::FlagStatus::source) that it belongs to.
    pub source: Option<String>,
    /// For an operator's rate, that rate.
    pub rate: Option<Rate>,
}

/// The kind of a [`Control`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ControlKind {
    /// [`Scope::pause`](crate::Scope::pause).
    Pause,
    /// [`Scope::override_limit`](crate::Scope::override_limit).
    Limit,
    /// [`Scope::refresh`](crate::Scope::refresh).
    Refresh,
    /// [`Scope::override_rate`](crate::Scope::override_rate).
    Rate,
    /// [`Gate::defer`](crate::Gate::defer).
    Defer,
    /// [`Gate::ramp`](crate::Gate::ramp).
    Ramp,
    /// [`Gate::drop_new_jobs`](crate::Gate::drop_new_jobs).
    Drop,
    /// [`Scope::override_max_queue_depth`](crate::Scope::override_max_queue_depth).
    QueueDepth,
    /// [`Scope::override_weight`](crate::Scope::override_weight).
    Weight,
}

impl Control {
    /// Its end, its author and their reason, in brackets after a space. Empty if none is known.
    #[doc(hidden)] // It is for the program and the dashboard.
    pub fn details(&self) -> String {
        let ends = self.ends_in.map(|left| format!("ends in {}", Rough(left)));
        let ago = self.age.filter(|age| age.as_secs() > 0).map(|age| format!(" {} ago", Rough(age)));
        let why = (!self.why.is_empty()).then(|| format!(": {}", Plain(&self.why)));
        let who = self.who.as_ref().or(self.source.as_ref());
        let by = who.map(|who| format!("set by {}{}{}", Plain(who), ago.unwrap_or_default(), why.unwrap_or_default()));
        let parts = Vec::from_iter([ends, by].into_iter().flatten());
        if parts.is_empty() { String::new() } else { format!(" ({})", parts.join("; ")) }
    }
}

/// Such as `paused (ends in 30m; set by ana 2m ago: the database lags)`.
impl fmt::Display for Control {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", Grouped(&self.what), self.details())
    }
}
