//! What is unusual about a group, a worker, a key or a job, in a few words each.

use super::text::{key, name, number, plain, time};
use crate::{
    GroupStatus, JobStatus, LaneStatus, Limit, LimitSource, RateStatus, ScopeStatus,
    text::{Grouped, Rough},
};

/// A style, and the words.
type Badge = (&'static str, String);

fn counted(count: u64, what: &str) -> Option<String> {
    (count > 0).then(|| format!("{} {what}", number(count)))
}

/// Its hold, or its breaker that has tripped.
pub(super) fn hold(scope: &ScopeStatus) -> Option<Badge> {
    Some(match (scope.held_by, scope.back_off_ends_in.map(time)) {
        (Some(_), None) => ("stop", "stopped until an operator acts".into()),
        (Some(LimitSource::Breaker), Some(left)) => ("stop", format!("breaker, lets one job try in {left}")),
        (Some(LimitSource::Ordered), Some(left)) => ("stop", format!("its first job is tried again in {left}")),
        (Some(_), Some(left)) => ("stop", format!("back-off, ends in {left}")),
        (None, _) if scope.breaker_tripped => ("slow", "breaker, lets one job try".into()),
        (None, _) => return None,
    })
}

/// What holds a group's keys.
pub(super) fn of_keys(group: &GroupStatus) -> Vec<Badge> {
    let all = [
        ("slow", "keys held", group.held_keys),
        ("stop", "breakers tripped", group.tripped_keys),
        ("stop", "keys stopped", group.stopped_keys),
    ];
    all.into_iter()
        .filter(|(.., count)| *count > 0)
        .map(|(style, what, count)| (style, format!("{what}: {}", number(count))))
        .collect()
}

/// What holds it back, and then what its rule or an operator has given it.
pub(super) fn of(scope: &ScopeStatus) -> Vec<Badge> {
    let held = if scope.limit == Limit::Paused { "stop" } else { "slow" };
    let flags = scope.flags.iter().map(|flag| (if flag.drop { "stop" } else { held }, plain(&flag.to_string())));
    let ends = scope.override_ends_in.map(|left| format!(", ends in {}", time(left))).unwrap_or_default();
    let overridden = scope.override_limit.map(|limit| match limit {
        Limit::Paused => ("stop", format!("paused{ends}")),
        limit => ("plain", format!("override to {}{ends}", Grouped(limit))),
    });
    let is_lowered = matches!(scope.source, LimitSource::Health | LimitSource::Unanswered) && !scope.is_idle();
    let lowered = is_lowered.then(|| (held, scope.source.to_string()));
    let rate = |rate: &RateStatus| (if rate.debt > 0 { "slow" } else { "plain" }, format!("rate {rate}"));
    let facts = [
        scope.weight.filter(|weight| *weight != 1).map(|weight| format!("weight {weight}")),
        scope.unique.then(|| "unique jobs".into()),
        scope.debounce.map(|quiet| format!("debounced for {}", Rough(quiet))),
        scope.ordered.then(|| "ordered".into()),
        counted(scope.failures.into(), "failed in a row"),
        counted(scope.dropped, "dropped"),
    ];
    flags
        .chain([overridden, hold(scope), lowered].into_iter().flatten())
        .chain(scope.rates.iter().map(rate))
        .chain(facts.into_iter().flatten().map(|words| ("plain", words)))
        .collect()
}

/// What a key's lanes wait for.
fn blockers(key: &ScopeStatus) -> Option<String> {
    let mut blockers = Vec::from_iter(key.lanes.iter().filter_map(|lane| Some(lane.blocked_by.as_ref()?.to_string())));
    blockers.sort();
    blockers.dedup();
    (!blockers.is_empty()).then(|| format!("waits for {}", blockers.join(" and ")))
}

/// What its figures do not say: what stops its jobs, their priorities, and how many are permits.
pub(super) fn breakdown(scope: &ScopeStatus) -> String {
    let in_lanes = |count: fn(&LaneStatus) -> u64| scope.lanes.iter().map(count).sum();
    let parts = [
        blockers(scope),
        scope.lanes.iter().filter_map(|lane| lane.next_due_in).min().map(|wait| format!("next due in {}", time(wait))),
        (scope.slots_in_use > scope.running + scope.ready)
            .then(|| format!("{} slots in use", number(scope.slots_in_use))),
        counted(in_lanes(|lane| lane.parked_high), "parked at high priority"),
        counted(in_lanes(|lane| lane.parked_low), "parked at low priority"),
        counted(in_lanes(|lane| lane.waiting_permits), "waiting for a permit"),
        counted(scope.held_permits, "running under a permit"),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join(" · ")
}

/// A unique job's name is made from its arguments, so it is shown only where they are.
pub(super) fn of_job(job: &JobStatus, show_args: bool) -> Vec<String> {
    let unique = |known_as| if show_args { format!("unique as {}", name(known_as)) } else { "unique".into() };
    let badges = [
        job.is_permit.then(|| "permit".into()),
        job.priority.map(|priority| format!("{priority} priority")),
        job.cost.map(|cost| format!("cost {}", number(u64::from(cost)))),
        job.slots.map(|slots| format!("{} slots", number(u64::from(slots)))),
        job.due_in.map(|wait| format!("due in {}", time(wait))),
        job.unique_name.as_deref().map(unique),
        counted(job.back_offs.into(), if job.back_offs == 1 { "back-off" } else { "back-offs" }),
    ];
    job.per.iter().map(|(per, of)| key(Some(per), of)).chain(badges.into_iter().flatten()).collect()
}
