//! The commands that set a control. Each says what is now in force, what it replaced and what it covers.

use super::{
    Stop,
    args::{Command, Place},
    destroy::confirm,
    place::as_a_key,
    say,
    show::describe,
};
use crate::{
    Control, ControlKind, Defer, Error, Gate, GroupStatus, Limit, Rate, RateStatus, Scope, ScopeStatus, text::Word,
};

/// What a command is for, which decides what is checked before it and said after it.
#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    /// It stops jobs. It may name a worker that has not been seen yet.
    Stop,
    /// It says how many jobs run, or how often. That too may name a new worker.
    Limit,
    /// It lets jobs run that something held back.
    Free,
    Other,
}

/// Where a command applies, what it is for, and why it would change nothing.
fn read(command: &Command) -> (Place, Purpose, &'static str) {
    const SET: &str = "that is already set";
    let whole = |name: &str| Place::new(name, None);
    match command {
        Command::Defer { worker, allow, .. } => {
            let purpose = if allow.is_some_and(|allow| allow != Defer::FULLY) { Purpose::Limit } else { Purpose::Stop };
            (whole(worker), purpose, "it is already deferred so, for at least that long")
        }
        Command::Undefer { worker, source: None } => (whole(worker), Purpose::Free, "no operator has deferred it"),
        Command::Undefer { worker, .. } => (whole(worker), Purpose::Free, "that source has set no flag on it"),
        Command::Ramp { worker, .. } => (whole(worker), Purpose::Limit, SET),
        Command::Drop { worker, .. } => (whole(worker), Purpose::Stop, SET),
        Command::Undrop { worker } => (whole(worker), Purpose::Other, "no operator has told it to drop jobs"),
        Command::Pause { place, .. } | Command::Limit { place, to: Some(Limit::Paused), .. } => {
            (place.clone(), Purpose::Stop, "it is already paused for at least that long")
        }
        Command::Unpause(place) => (place.clone(), Purpose::Free, "it has no pause of its own"),
        Command::Limit { place, to: None, .. } => (place.clone(), Purpose::Free, "it has no override"),
        Command::Rate { place, to: None, .. } => (place.clone(), Purpose::Free, "no operator has set its rate"),
        Command::Limit { place, .. } | Command::Rate { place, .. } => (place.clone(), Purpose::Limit, SET),
        Command::Refresh { place, to: Limit::Paused } => (place.clone(), Purpose::Other, SET),
        Command::Refresh { place, .. } => (place.clone(), Purpose::Free, SET),
        Command::Weight { group, key, to, .. } => {
            (Place::new(group, Some(key)), Purpose::Other, to.map_or("no operator has set its weight", |_| SET))
        }
        Command::QueueDepth { group, to, .. } => {
            (whole(group), Purpose::Other, to.map_or("no operator has set its queue depth", |_| SET))
        }
        _ => unreachable!("the other commands are not controls"),
    }
}

async fn carry_out(gate: &Gate, place: &Place, command: &Command) -> Result<(), Error> {
    let (worker, scope) = (place.name(), place.scope(gate));
    match *command {
        Command::Defer { allow, lasts: None, .. } => gate.defer(worker, allow.unwrap_or(Defer::FULLY)).await,
        Command::Defer { allow, lasts: Some(lasts), .. } => {
            gate.defer_for(worker, allow.unwrap_or(Defer::FULLY), lasts).await
        }
        Command::Undefer { source: Some(ref source), .. } => gate.clear_flags_from(worker, source).await,
        Command::Undefer { .. } => gate.defer(worker, Defer::OFF).await,
        Command::Ramp { over, .. } => gate.ramp(worker, over).await,
        Command::Drop { .. } => gate.drop_new_jobs(worker, true).await,
        Command::Undrop { .. } => gate.drop_new_jobs(worker, false).await,
        Command::Pause { lasts, .. } => scope.pause(lasts).await,
        Command::Unpause(_) => scope.unpause().await,
        Command::Limit { to: Some(limit), lasts, .. } => scope.override_limit(limit, lasts).await,
        Command::Limit { .. } => scope.clear_override().await,
        Command::Refresh { to, .. } => scope.refresh(to).await,
        Command::Rate { to: Some(rate), burst, lasts, .. } => {
            let rate = burst.map_or(Ok(rate), |burst| rate.with_burst(burst))?;
            match lasts {
                Some(lasts) => scope.override_rate_for(rate, lasts).await,
                None => scope.override_rate(Some(rate)).await,
            }
        }
        Command::Rate { .. } => scope.override_rate(None).await,
        Command::Weight { to, .. } => scope.override_weight(to).await,
        Command::QueueDepth { to, .. } => scope.override_max_queue_depth(to).await,
        _ => unreachable!("the other commands are not controls"),
    }
}

/// What a command acts on, with only the controls that it can change. A queue's depth is set on the whole group.
async fn look(scope: &Scope, is_depth: bool) -> Result<ScopeStatus, Error> {
    let mut status = if is_depth { scope.group_status().await?.total } else { scope.status().await? };
    status.controls.retain(|control| (control.kind == ControlKind::QueueDepth) == is_depth);
    Ok(status)
}

/// Those of `controls` that are not among `others`.
fn without<'a>(controls: &'a [Control], others: &'a [Control]) -> impl Iterator<Item = &'a Control> {
    let identity = |control: &'a Control| (control.kind, &control.source, control.at);
    controls.iter().filter(move |control| others.iter().all(|other| identity(other) != identity(control)))
}

/// Whether two controls set the same thing, so that one replaces or covers the other.
fn is_alike(a: &Control, b: &Control) -> bool {
    (a.kind, &a.source, a.rate.map(Rate::counts_jobs)) == (b.kind, &b.source, b.rate.map(Rate::counts_jobs))
}

/// The controls that ended, and those that are set.
fn layers(before: &[Control], now: &[Control]) -> Vec<String> {
    let has = |kind| now.iter().any(|control| control.kind == kind);
    let gone = without(before, now).map(|control| match control.kind {
        _ if now.iter().any(|other| is_alike(other, control)) => format!("Replaced: {control}"),
        ControlKind::Pause => format!("Ended: the pause{}", control.details()),
        _ => format!("Ended: {control}"),
    });
    let set = now.iter().enumerate().map(|(position, control)| match control.kind {
        _ if now[..position].iter().any(|above| is_alike(above, control)) => format!("Once that ends: {control}"),
        ControlKind::Limit | ControlKind::Refresh if has(ControlKind::Pause) => format!("Beneath the pause: {control}"),
        ControlKind::Refresh if has(ControlKind::Limit) => format!("Beneath the override: {control}"),
        _ => format!("In force: {control}"),
    });
    gone.chain(set).collect()
}

/// Which kind of rate an operator's replaces, where that may not be all.
fn kind_of_rate(set: Rate, now: &[RateStatus]) -> Option<String> {
    let kept = now.iter().map(|of| of.rate).filter(|rate| rate.counts_jobs() != set.counts_jobs());
    let kept = Vec::from_iter(kept.map(|rate| rate.to_string())).join(" and ");
    let (own, other) = if set.counts_jobs() { ("jobs", "costs") } else { ("costs", "jobs") };
    match kept.is_empty() {
        true => set.counts_jobs().then(|| "It replaces only the rates that count jobs.".into()),
        false => Some(format!("It replaces only the rates that count {own}. Still counting {other}: {kept}.")),
    }
}

/// Says so if a command reaches workers that it did not name.
fn reach(place: &Place, is_depth: bool, group: &GroupStatus) -> Option<String> {
    let names_a_worker = group.workers.iter().any(|worker| worker.name == place.name());
    if names_a_worker && !((place.key.is_some() || is_depth) && group.workers.len() > 1) {
        return None;
    }
    let workers = Vec::from_iter(group.workers.iter().map(|worker| Word(&worker.name).to_string())).join(", ");
    let what = if place.key.is_some() { "that key for every worker" } else { "every worker" };
    Some(format!("This covers {what} of the group {}: {workers}.", Word(&group.total.name)))
}

/// For a command after which an operator expects jobs to run: what stops them all the same.
async fn still_in_the_way(place: &Place, scope: &Scope, now: &ScopeStatus) -> Result<Vec<String>, Error> {
    let command = |verb| place.named().command(verb, "");
    let is_paused = now.controls.iter().any(|control| control.kind == ControlKind::Pause);
    let paused = is_paused.then(|| format!("Still paused: only `{}` ends a pause.", command("unpause")));
    let held = now.held_by.map(|_| format!("Still held: `{}` says by what.", command("why")));
    let others = scope.other_stops().await?.into_iter().map(|stop| format!("Still in the way: {stop}."));
    Ok(paused.into_iter().chain(held).chain(others).collect())
}

/// A ramp on a worker that is not deferred starts at 1%.
fn warn_if_lowered(place: &Place, before: Limit, after: Limit) {
    if i64::from(after).cast_unsigned() < i64::from(before).cast_unsigned() {
        let undo = place.named().command("undefer", "");
        eprintln!(
            "jobgate: warning: this ramp lowers the limit of {place} from {before} to {after} at first; `{undo}` ends it"
        );
    }
}

/// Carries a command out, and reports what it did from how its place looked before and after.
pub(super) async fn give(gate: &Gate, command: &Command) -> Result<(), Stop> {
    let (place, purpose, why_unchanged) = read(command);
    let (scope, is_depth) = (place.scope(gate), matches!(command, Command::QueueDepth { .. }));
    let before = look(&scope, is_depth).await.map_or((Limit::Unlimited, Vec::new()), |of| (of.limit, of.controls));
    carry_out(gate, &place, command).await?;
    let (now, group) = (look(&scope, is_depth).await?, scope.group_status().await?);

    let mut lines = vec![match group.max_queue_depth {
        _ if !is_depth => describe(&now),
        Some(depth) => format!("{place}: drains while the job queue holds fewer than {depth} jobs"),
        None => format!("{place}: drains however deep the job queue is"),
    }];
    let changed = without(&before.1, &now.controls).chain(without(&now.controls, &before.1)).next().is_some();
    lines.extend((!changed).then(|| format!("Nothing changed: {why_unchanged}.")));
    lines.extend(layers(&before.1, &now.controls));
    if let Command::Rate { to: Some(rate), .. } = command {
        lines.extend(kind_of_rate(*rate, &now.rates));
    }
    lines.extend(reach(&place, is_depth, &group).filter(|_| changed));
    if matches!(purpose, Purpose::Limit | Purpose::Free) {
        lines.extend(still_in_the_way(&place, &scope, &now).await?);
    }
    lines.iter().try_for_each(say)?;
    if matches!(command, Command::Ramp { .. }) {
        warn_if_lowered(&place, before.0, now.limit);
    }
    Ok(gate.shutdown().await?)
}

pub(super) async fn run(gate: &Gate, command: Command) -> Result<(), Stop> {
    let (place, purpose, _) = read(&command);
    let is_new = match purpose {
        Purpose::Stop | Purpose::Limit => place.check_or_new(gate).await?,
        Purpose::Free | Purpose::Other => place.checked(gate).await.map(|_| false)?,
    };
    give(gate, &command).await?;
    // The search reads every group, so it comes after the control.
    if is_new && matches!(command, Command::Pause { .. } | Command::Limit { .. } | Command::Rate { .. }) {
        as_a_key(gate, place.name()).await.iter().for_each(|hint| eprintln!("jobgate: warning: {hint}"));
    }
    Ok(())
}

pub(super) async fn end_hold(gate: &Gate, place: &Place, yes: bool) -> Result<(), Stop> {
    let scope = place.checked(gate).await?;
    if scope.status().await?.is_stopped() {
        let question = format!(
            "The jobs of {place} are ordered, and the first is set aside. This will let the others pass it, whereas \
             `{}` keeps their order. Go on?",
            place.named().command("replay", "")
        );
        confirm(&question, yes)?;
    }
    let was_held = scope.end_hold().await?;
    let now = scope.status().await?;
    say(describe(&now))?;
    say(if was_held { "Ended: the hold." } else { "Nothing changed: it has no hold of its own." })?;
    still_in_the_way(place, &scope, &now).await?.iter().try_for_each(say)?;
    Ok(gate.shutdown().await?)
}
