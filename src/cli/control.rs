//! The commands that set a control. Each says what is now in force, what it replaced and what it covers.

use super::{
    Stop,
    args::{Command, Place},
    place::as_a_key,
    say,
    show::describe,
};
use crate::{
    ControlKind, Defer, Error, Gate, GroupStatus, Limit, ScopeStatus,
    admin::controls::order::{Effect, OPERATOR, Order},
    types::name::{Word, check_name, command_line},
};

/// Where a command applies, and its orders.
fn orders(command: &Command) -> Result<(Place, Vec<Order<'_>>), Error> {
    let whole = |name: &str| Place::new(name, None);
    let defer = |source, defer, lasts| Order::Defer { source, defer, lasts };
    let (place, order) = match *command {
        Command::Defer { ref worker, allow, lasts } => {
            (whole(worker), defer(OPERATOR, allow.unwrap_or(Defer::FULLY), lasts))
        }
        Command::Undefer { ref worker, source: Some(ref source) } => {
            check_name("flag source", source)?;
            return Ok((whole(worker), vec![Order::Drop { source, drop: false }, defer(source, Defer::OFF, None)]));
        }
        Command::Undefer { ref worker, .. } => (whole(worker), defer(OPERATOR, Defer::OFF, None)),
        Command::Ramp { ref worker, over } => (whole(worker), Order::Ramp(over)),
        Command::Undrop { ref worker } => (whole(worker), Order::Drop { source: OPERATOR, drop: false }),
        Command::Pause { ref place, lasts } => (place.clone(), Order::Limit { limit: Limit::Paused, lasts }),
        Command::Unpause(ref place) => (place.clone(), Order::Unpause),
        Command::Limit { ref place, to, lasts, .. } => {
            (place.clone(), to.map_or(Order::ClearLimit, |limit| Order::Limit { limit, lasts }))
        }
        Command::Refresh { ref place, to } => (place.clone(), Order::Refresh(to)),
        Command::Rate { ref place, to, burst, lasts, .. } => {
            let rate = to.map(|rate| burst.map_or(Ok(rate), |burst| rate.with_burst(burst))).transpose()?;
            (place.clone(), Order::Rate { rate, lasts })
        }
        Command::Weight { ref group, ref key, to, .. } => (Place::new(group, Some(key)), Order::Weight(to)),
        Command::QueueDepth { ref group, to, .. } => (whole(group), Order::QueueDepth(to)),
        _ => unreachable!("the other commands are not controls"),
    };
    Ok((place, vec![order]))
}

/// Why an order changed nothing.
fn why_unchanged(order: Order<'_>) -> &'static str {
    match order {
        Order::Unpause => "it has no pause of its own",
        Order::ClearLimit => "it has no override",
        Order::Rate { rate: None, .. } => "no operator has set its rate",
        Order::Weight(None) => "no operator has set its weight",
        Order::QueueDepth(None) => "no operator has set its queue depth",
        Order::Defer { defer: Defer::OFF, source: OPERATOR, .. } => "no operator has deferred it",
        Order::Defer { defer: Defer::OFF, .. } => "that source has set no flag on it",
        Order::Drop { drop: false, .. } => "no operator has told it to drop jobs",
        Order::Limit { limit: Limit::Paused, .. } => "it is already paused for at least that long",
        Order::Defer { .. } => "it is already deferred so, for at least that long",
        _ => "that is already set",
    }
}

/// The controls that ended, and those that are set.
fn layers(effect: &Effect) -> Vec<String> {
    let has = |kind| effect.now.iter().any(|control| control.kind == kind);
    let gone = effect.replaced.iter().map(|control| match control.kind {
        kind if has(kind) => format!("Replaced: {control}"),
        ControlKind::Pause => format!("Ended: the pause{}", control.details()),
        _ => format!("Ended: {control}"),
    });
    let set = effect.now.iter().map(|control| match control.kind {
        ControlKind::Limit | ControlKind::Refresh if has(ControlKind::Pause) => format!("Beneath the pause: {control}"),
        ControlKind::Refresh if has(ControlKind::Limit) => format!("Beneath the override: {control}"),
        _ => format!("In force: {control}"),
    });
    gone.chain(set).collect()
}

/// Says so if an order reaches workers that its command did not name.
fn reach(place: &Place, order: Order<'_>, group: &GroupStatus) -> Option<String> {
    let names_a_worker = group.workers.iter().any(|worker| worker.name == place.name());
    let is_shared = place.key.is_some() || matches!(order, Order::QueueDepth(_));
    if names_a_worker && !(is_shared && group.workers.len() > 1) {
        return None;
    }
    let workers = Vec::from_iter(group.workers.iter().map(|worker| Word(&worker.name).to_string())).join(", ");
    let what = if place.key.is_some() { "that key for every worker" } else { "every worker" };
    Some(format!("This covers {what} of the group {}: {workers}.", Word(&group.total.name)))
}

/// Whether whoever gives this order expects jobs to run under it.
fn is_meant_to_run_jobs(order: Order<'_>) -> bool {
    match order {
        Order::Limit { limit, .. } | Order::Refresh(limit) => limit != Limit::Paused,
        Order::Defer { defer, .. } => defer != Defer::FULLY,
        _ => matches!(order, Order::Unpause | Order::ClearLimit | Order::Ramp(_)),
    }
}

/// A ramp on a worker that is not deferred starts at 1%.
fn warn_if_lowered(place: &Place, before: Limit, after: &ScopeStatus) {
    if i64::from(after.limit).cast_unsigned() < i64::from(before).cast_unsigned() {
        let undo = command_line("undefer", &place.names(), "");
        eprintln!(
            "jobgate: warning: this ramp lowers the limit of {place} from {before} to {} at first; `{undo}` ends it",
            after.limit
        );
    }
}

/// Gives the orders, of which there is at least one, and reports on them together.
pub(super) async fn give(gate: &Gate, place: &Place, orders: &[Order<'_>]) -> Result<(), Stop> {
    let (scope, last) = (place.scope(gate), orders[orders.len() - 1]);
    let before = scope.status().await.map_or(Limit::Unlimited, |status| status.limit);
    let mut effect = Effect::default();
    for &order in orders {
        let Effect { changed, replaced, now } = scope.order(order).await?;
        effect.replaced.extend(replaced);
        (effect.changed, effect.now) = (effect.changed || changed, now);
    }
    let (status, group) = (scope.status().await?, scope.group_status().await?);
    match (last, group.max_queue_depth) {
        (Order::QueueDepth(_), Some(depth)) => {
            say(format_args!("{place}: drains while the job queue holds fewer than {depth} jobs"))
        }
        (Order::QueueDepth(_), None) => say(format_args!("{place}: drains however deep the job queue is")),
        _ => say(describe(&status)),
    }?;
    let unchanged = (!effect.changed).then(|| format!("Nothing changed: {}.", why_unchanged(last)));
    let reach = reach(place, last, &group).filter(|_| effect.changed);
    let stops = if is_meant_to_run_jobs(last) { scope.other_stops(&group) } else { Vec::new() };
    let stops = stops.iter().map(|stop| format!("Still in the way: {stop}."));
    unchanged.into_iter().chain(layers(&effect)).chain(reach).chain(stops).try_for_each(say)?;
    if matches!(last, Order::Ramp(_)) {
        warn_if_lowered(place, before, &status);
    }
    Ok(gate.shutdown().await?)
}

pub(super) async fn run(gate: &Gate, command: Command) -> Result<(), Stop> {
    let (place, orders) = orders(&command)?;
    let restricts = orders.iter().any(|order| order.restricts());
    let is_new = if restricts { place.check_or_new(gate).await } else { place.checked(gate).await.map(|_| false) }?;
    give(gate, &place, &orders).await?;
    // The search reads every group, so it comes after the control.
    if is_new && matches!(orders[0], Order::Limit { .. } | Order::Rate { .. }) {
        as_a_key(gate, place.name()).await.iter().for_each(|hint| eprintln!("jobgate: warning: {hint}"));
    }
    Ok(())
}
