//! Controls and reports. A request and its answer are JSON.

use std::time::Duration;

use jobgate::{Defer, Error, Gate, Limit};
use serde::Deserialize;
use serde_json::json;

#[derive(Deserialize)]
pub struct Request {
    /// A worker or a group. Only `fleet_status` has none.
    #[serde(default)]
    name: String,
    key: Option<String>,
    /// If the key is a further key, its name.
    per: Option<String>,
    /// Who is acting, and why.
    operator: Option<[String; 2]>,
    #[serde(flatten)]
    action: Action,
}

/// Times are in milliseconds. Limits, rates, weights and percentages are text, so that the library words their errors.
#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
enum Action {
    FleetStatus,
    Status,
    Why,
    Defer { allow: String, lasts: Option<u64> },
    Undefer,
    Ramp { over: u64 },
    DropNewJobs { drop: bool },
    Refresh { limit: String },
    OverrideLimit { limit: String, lasts: Option<u64> },
    ClearOverride,
    OverrideWeight { weight: Option<String> },
    Pause { lasts: Option<u64> },
    Unpause,
    OverrideRate { rate: Option<String>, lasts: Option<u64> },
    EndHold,
}

impl Request {
    pub async fn run(self, gate: Gate) -> Result<String, Error> {
        let gate = self.operator.map(|[who, why]| gate.acting_as(who, why)).unwrap_or(gate);
        let (name, time) = (&*self.name, Duration::from_millis);
        let scope = match (self.per, self.key) {
            (Some(per), Some(key)) => gate.scope(name).per(per, key),
            (None, Some(key)) => gate.scope(name).key(key),
            (_, None) => gate.scope(name),
        };
        let answer = match self.action {
            Action::FleetStatus => json!(gate.status().await?),
            Action::Status => json!(scope.status().await?),
            Action::Why => json!(scope.why().await?.sentence),
            Action::Defer { allow, lasts: None } => json!(gate.defer(name, allow.parse()?).await?),
            Action::Defer { allow, lasts: Some(lasts) } => {
                json!(gate.defer_for(name, allow.parse()?, time(lasts)).await?)
            }
            Action::Undefer => json!(gate.defer(name, Defer::OFF).await?),
            Action::Ramp { over } => json!(gate.ramp(name, time(over)).await?),
            Action::DropNewJobs { drop } => json!(gate.drop_new_jobs(name, drop).await?),
            Action::Refresh { limit } => json!(scope.refresh(limit.parse::<Limit>()?).await?),
            Action::OverrideLimit { limit, lasts } => {
                json!(scope.override_limit(limit.parse::<Limit>()?, lasts.map(time)).await?)
            }
            Action::ClearOverride => json!(scope.clear_override().await?),
            // What is no whole number is refused as 0 is.
            Action::OverrideWeight { weight } => {
                json!(scope.override_weight(weight.map(|weight| weight.trim().parse().unwrap_or(0))).await?)
            }
            Action::Pause { lasts } => json!(scope.pause(lasts.map(time)).await?),
            Action::Unpause => json!(scope.unpause().await?),
            Action::OverrideRate { rate: Some(rate), lasts: Some(lasts) } => {
                json!(scope.override_rate_for(rate.parse()?, time(lasts)).await?)
            }
            Action::OverrideRate { rate, .. } => {
                json!(scope.override_rate(rate.as_deref().map(str::parse).transpose()?).await?)
            }
            Action::EndHold => json!(scope.end_hold().await?),
        };
        Ok(answer.to_string())
    }
}
