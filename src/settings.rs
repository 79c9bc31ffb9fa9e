//! A gate's settings, and the bounds on every duration.

use std::time::Duration;

use crate::{Error, FlagStatus, redis::Replicas, text::Rough, types::name::check_name};

/// No setting or control lasts longer, which keeps every time exact in the Lua's numbers.
pub(crate) const LONGEST: Duration = Duration::from_secs(10 * 366 * 24 * 3600);

pub(crate) const OPERATOR: &str = FlagStatus::OPERATOR;

pub(crate) fn check_duration(setting: &str, value: Duration, least: Duration) -> Result<u64, Error> {
    if !(least..=LONGEST).contains(&value) {
        let given =
            if value > LONGEST { Rough(value).to_string() } else { humantime::format_duration(value).to_string() };
        return Err(Error::setting(setting, format!("{given} is not from {} to ten years", Rough(least))));
    }
    Ok(value.as_millis() as u64)
}

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub prefix: String,
    pub lease: Duration,
    pub timeout: Duration,
    pub patience: Duration,
    pub memo: Duration,
    pub replicas: Replicas,
}

impl Settings {
    pub fn check(&self) -> Result<(), Error> {
        check_name("prefix", &self.prefix)?;
        if self.prefix.contains(['{', '}']) {
            return Err(Error::setting("prefix", "braces would put every group in one Cluster slot"));
        }
        check_duration("lease", self.lease, Duration::from_millis(100))?;
        check_duration("timeout", self.timeout, Duration::from_millis(20))?;
        check_duration("patience", self.patience, Duration::ZERO)?;
        check_duration("memo", self.memo, Duration::ZERO).map(drop)
    }
}
