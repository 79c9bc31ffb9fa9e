//! How the templates put values into words. They escape whatever these return.

use std::{
    borrow::Borrow,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use crate::{
    Change, Limit, LimitSource, ScopeStatus,
    types::{name::Word, report::Rough},
};

/// A name or a key as the CLI takes it, so that an empty or unprintable one can be seen.
pub(super) fn name(name: &str) -> String {
    Word(name).to_string()
}

/// Free text, with what cannot be seen spelled out.
pub(super) fn plain(text: &str) -> String {
    text.chars().map(|c| if "'\"\\".contains(c) { c.to_string() } else { c.escape_debug().to_string() }).collect()
}

pub(super) fn number(number: impl Borrow<u64>) -> String {
    match *number.borrow() {
        small @ ..1000 => small.to_string(),
        large => format!("{},{:03}", self::number(large / 1000), large % 1000),
    }
}

pub(super) fn time(time: impl Borrow<Duration>) -> String {
    if time.borrow().as_secs() == 0 { "<1s".into() } else { Rough(*time.borrow()).to_string() }
}

pub(super) fn wait(wait: impl Borrow<Option<Duration>>) -> String {
    wait.borrow().map_or("–".into(), time)
}

pub(super) fn now() -> String {
    format!("{} UTC", &humantime::format_rfc3339_seconds(SystemTime::now()).to_string()[11..19])
}

pub(super) fn when(change: &Change) -> String {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(change.at)).to_string()
}

pub(super) fn limit(of: &ScopeStatus) -> String {
    u64::try_from(i64::from(of.limit)).map_or("none".into(), number)
}

pub(super) fn trend(growth: impl Borrow<Option<i64>>) -> String {
    match *growth.borrow() {
        None => String::new(),
        Some(0) => "steady".into(),
        Some(jobs @ 1..) => format!("growing by {} a minute", number(jobs.unsigned_abs())),
        Some(jobs) => format!("draining by {} a minute", number(jobs.unsigned_abs())),
    }
}

/// What is unusual about a semaphore: a style, and a few words.
pub(super) fn badges(of: &ScopeStatus) -> Vec<(&'static str, String)> {
    let held = if of.limit == Limit::Paused { "stop" } else { "slow" };
    let flags = of.flags.iter().map(|flag| (if flag.drop { "stop" } else { held }, plain(&flag.to_string())));
    let ends = of.override_ends_in.map(|left| format!(", ends in {}", time(left))).unwrap_or_default();
    let overridden = of.override_limit.map(|limit| match limit {
        Limit::Paused => ("stop", format!("paused{ends}")),
        limit => ("note", format!("override to {limit}{ends}")),
    });
    let lowered =
        matches!(of.source, LimitSource::Health | LimitSource::Unanswered).then(|| (held, of.source.to_string()));
    let rate = of.rate.map(|rate| ("note", format!("rate {rate}")));
    let dropped = (of.dropped > 0).then(|| ("note", format!("{} dropped", number(of.dropped))));
    flags.chain([overridden, lowered, rate, dropped].into_iter().flatten()).collect()
}

/// What a key's lanes wait for.
pub(super) fn blockers(key: &ScopeStatus) -> String {
    let mut blockers = Vec::from_iter(key.lanes.iter().filter_map(|lane| Some(lane.blocked_by.as_ref()?.to_string())));
    blockers.sort();
    blockers.dedup();
    blockers.join("; ")
}

pub(super) fn source(of: &ScopeStatus) -> String {
    if of.source == LimitSource::None { "nothing sets one".into() } else { format!("set by {}", of.source) }
}
